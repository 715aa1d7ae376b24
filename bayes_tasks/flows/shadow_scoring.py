"""Score a run's delivered inputs once more, as a trial of a version that does not serve."""

import logging
from collections.abc import Sequence

from bayes_tasks import tasks
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.config import RunConfig
from bayes_tasks.flows.experiments import get_trial_directory
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.reports.run_summaries import format_count
from bayes_tasks.store.store import Store

_logger = logging.getLogger(__name__)


def score_shadow(
    config: RunConfig, store: Store, serving_version: str, inputs: Sequence[InputFile]
) -> str:
    """Score `inputs` with the newest version but `serving_version`, and describe the result.

    The real outputs are already delivered, so a failure is described and logged, not raised.
    """
    names = [version.name for version in store.list_versions() if version.name != serving_version]
    if not names:
        return "No shadow scoring: the store has no other version."
    shadow_name = names[-1]
    try:
        row_count, errors = _score_trial(config, store, shadow_name, list(inputs))
    except Exception as error:
        row_count, errors = 0, [str(error)]
    sentence = f"Shadow: {shadow_name} scored {format_count(row_count, 'row')} as a trial."
    if errors:
        sentence += f" It failed: {errors[0]}"
        _logger.warning("%s", sentence)
    return sentence


def _score_trial(
    config: RunConfig, store: Store, version: str, inputs: list[InputFile]
) -> tuple[int, list[str]]:
    """Return the number of rows of `inputs` that `version` scored, and the errors of the others."""
    chosen = tasks.choose_model(config.store, config.data, version)
    classified = tasks.classify(
        config.store, chosen, inputs, config.data, config.classifier, config.score.allow_missing
    )
    registry = OutputRegistry(store)
    directory = get_trial_directory(store, version)
    outputs = [
        registry.build_output_path(directory, input_file, f"trial-{version}")
        for input_file in inputs
    ]
    results = tasks.write_posteriors(
        config.store, chosen, inputs, classified, outputs, is_trial=True
    )
    errors = [result.error for result in results if result.error]
    return sum(result.rows or 0 for result in results), errors
