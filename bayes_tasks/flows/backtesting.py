"""The flow that replays the lifecycle of a model on past records."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from bayes_tasks import tasks
from bayes_tasks.batch.scoring_run import ScoringRun, check_run_for_drift
from bayes_tasks.config import ConfigLike, RunConfig, load_config
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.predictions import select_positive_index
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.experiments import Experiment
from bayes_tasks.flows.run_reporting import publish_run
from bayes_tasks.flows.runtime import session
from bayes_tasks.flows.training import build_challenger, find_training_inputs
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.backtest.history import History, HistoryPeriod, open_period_file
from bayes_tasks.lifecycle.backtest.period_metrics import PeriodEvaluation, evaluate_period
from bayes_tasks.lifecycle.backtest.periods import PeriodSettings
from bayes_tasks.lifecycle.backtest.results import Backtest, BacktestPeriod
from bayes_tasks.lifecycle.retraining_plan import plan_retraining
from bayes_tasks.reports.backtest import (
    build_backtest_report,
    build_backtest_summary,
    describe_period,
)
from bayes_tasks.reports.pages import validate_page_path, write_page
from bayes_tasks.reports.renderers.figures import draw_figures
from bayes_tasks.reports.run_summaries import build_summary_section
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.location import StoreLocation
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version
from bayes_tasks.tasks.backtest import show_period_progress
from bayes_tasks.tasks.scoring import ChosenModel, ClassificationResult

TimeParameter = str | float | datetime | date | None

# Inside the store's cache. It has a lock and a cache of its own, so a backtest neither delays a
# scheduled run nor evicts its results.
_WORKSPACE_DIRECTORY = "backtest"
_REGISTRY_DIRECTORY = "registry"
_PAGE_FILE = "report.html"
# These only add columns to a posterior table, which a backtest never reads.
_WITHOUT_OPTIONAL_COLUMNS: dict[str, object] = {
    "reasons": 0,
    "reasons_for": None,
    "intervals": None,
    "query": [],
}


@config_flow
def backtest(
    config: ConfigLike,
    start: TimeParameter = None,
    every: str | float = "1mo",
    end: TimeParameter = None,
    output: str | None = None,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
    changes: str | None = None,
) -> Backtest:
    """Replay the labelled records period by period: retrain, promote, score and evaluate.

    Each retraining sees only the rows before its period, less `data.label_delay`. Nothing in the
    store changes but its cache, and no event is emitted.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        start: The start of the first period: an ISO 8601 date, or a number if `data.time` holds
            numbers. By default, about half of the rows precede it.
        every: The length of a period, such as `2w`, `1mo` or a number.
        end: Rows from this time on are ignored.
        output: The .html file to write the page to. By default it is in the store's cache.
        overrides: Settings by dotted name, such as `{"retrain.window": "1y"}`.
        refresh: Whether to recompute every task instead of using the cache.
        changes: Further overrides, as one `name=value` per line, which the summary names.

    Returns:
        Each period's promotion decision, drift and metrics, beside those of never retraining.

    Raises:
        InputError: If the config has no `data.time`, no row precedes or follows `start`, or the
            first model cannot be trained.
    """
    experiment = Experiment.from_parameters("backtest", changes, apply=True)
    run_config = load_config(config, experiment.merge_overrides(overrides))
    run_config.required("data.time", "--set data.time=COLUMN")
    # A field that was cleared in the UI's form is an empty string.
    given_periods = {"start": start, "every": every, "end": end}
    period_settings = PeriodSettings.parse(
        {name: str(value) for name, value in given_periods.items() if value not in (None, "")}
    )
    if output:
        validate_page_path(output)
    replay_config = _build_replay_config(run_config)
    workspace = replay_config.store.root
    with session(replay_config, "training", refresh), _open_registry(workspace) as registry:
        inputs = find_training_inputs(run_config)
        artifact = tasks.split_history(workspace, inputs, run_config.data, period_settings)
        replay = _Replay(replay_config, registry, artifact.folder, run_config.data.mode)
        result = replay.run_periods()
        if run_config.retrain.promote == "manual":
            result.notes.append("Promotion is replayed as if retrain.promote were auto.")
        result.report = str(output or workspace / _PAGE_FILE)
        summary = experiment.annotate_summary(build_backtest_summary(result))
        result.message = summary.message
        report = draw_figures(build_backtest_report(run_config.name, result))
        sections = [build_summary_section(summary), *report.sections]
        write_page(report.model_copy(update={"sections": sections}), result.report)
        publish_run(replay_config, summary, report)
        return result


def _build_replay_config(config: RunConfig) -> RunConfig:
    """Return `config` for training on period files, with its store in the real one's cache."""
    workspace = Store(config.store).cache.root / _WORKSPACE_DIRECTORY
    # The period files hold each record once, whatever the source's files do.
    mode = "latest" if config.data.mode == "latest" else "append"
    changes = {
        "store": StoreLocation(workspace),
        "ledger": None,
        "data": config.data.model_copy(update={"mode": mode, "segments": []}),
        "retrain": config.retrain.model_copy(update={"promote": "auto"}),
    }
    return config.model_copy(update=changes)


@contextmanager
def _open_registry(workspace: Path) -> Iterator[Store]:
    """Yield an empty store in `workspace` for the replayed versions, and delete it afterwards."""
    directory = workspace / _REGISTRY_DIRECTORY
    # A killed run leaves its registry behind.
    shutil.rmtree(directory, ignore_errors=True)
    try:
        yield Store(directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@dataclass
class _Replay:
    """The state of one backtest.

    Attributes:
        config: Its `store` holds the cache of the tasks.
        registry: The store in which versions are registered and promoted.
        history_directory: The result of `split_history`.
        source_mode: The `data.mode` of the real source, which decides whether to update or refit.
        model_artifacts: Each version's model in the cache. Unlike the version, which records its
            creation time, it has the same digest in the next backtest.
    """

    config: RunConfig
    registry: Store
    history_directory: Path
    source_mode: str | None
    model_artifacts: dict[str, Artifact] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run_periods(self) -> Backtest:
        """Retrain and score for each period in turn."""
        history = History.from_directory(self.history_directory)
        known_inputs = [open_period_file(self.history_directory, history.initial_file_name)]
        periods = []
        with show_period_progress(len(history.periods)) as finish_period:
            for period in history.periods:
                promoted, reason = self._try_retraining(known_inputs, period)
                input_file = open_period_file(self.history_directory, period.file_name)
                periods.append(self._replay_scoring(period, input_file, promoted, reason))
                known_inputs = [*known_inputs, input_file]
                finish_period(describe_period(periods[-1]))
        return Backtest(
            periods=periods,
            positive_class=self._get_positive_class(),
            is_dated=history.time_axis.is_date,
            notes=[*history.notes, *self.notes],
        )

    @cached_property
    def _first_version(self) -> Version:
        return self.registry.list_versions()[0]

    def _try_retraining(self, inputs: list[InputFile], period: HistoryPeriod) -> tuple[bool, str]:
        """Retrain on `inputs`; return whether a version was promoted, and why.

        As on a schedule, a failure leaves the current version in service.
        """
        try:
            return self._retrain_model(inputs)
        except InputError as error:
            cause = self._shorten_paths(str(error))
            if not self.model_artifacts:
                raise InputError(
                    f"No model can be trained on the rows before {period.start}. {cause} If they "
                    "are too few, choose a later start."
                ) from error
            return False, f"The retraining failed: {cause}"

    def _retrain_model(self, inputs: list[InputFile]) -> tuple[bool, str]:
        config = self.config
        champion = self.registry.current()
        champion_name = champion.name if champion else None
        is_incremental = config.retrain.method == "update"
        plan = plan_retraining(
            self.registry, inputs, config.training_digest, is_incremental, self.source_mode
        )
        challenger, plan = build_challenger(config, inputs, plan, champion)
        if challenger is None:
            return False, plan.reason
        registry_config = config.model_copy(update={"store": self.registry.location})
        decision = tasks.compare(registry_config, challenger, plan, champion_name)
        training = tasks.register(
            registry_config, challenger, "", decision, champion_name, is_silent=True
        )
        self.model_artifacts[str(training.version)] = challenger.model
        return training.promoted, training.why.strip()

    def _replay_scoring(
        self, period: HistoryPeriod, input_file: InputFile, promoted: bool, reason: str
    ) -> BacktestPeriod:
        """Score and evaluate `input_file`, the rows of `period`, with the version in service."""
        version = self.registry.get_version()
        scoring_run = self._score_input(version, input_file)
        result = BacktestPeriod(
            start=period.start,
            rows=period.row_count,
            version=version.name,
            promoted=promoted,
            reason=reason,
            drifted=scoring_run.drifted,
            drifts=scoring_run.drifts,
            provisional=period.is_provisional,
        )
        if error := scoring_run.file_results[0].error:
            return result.model_copy(update={"error": self._shorten_paths(error)})

        evaluation = self._evaluate_version(version, input_file)
        first_evaluation = evaluation
        if version != self._first_version:
            first_evaluation = self._evaluate_version(self._first_version, input_file)
        if evaluation.unknown_class_count:
            self.notes.append(
                f"{period.start}: {evaluation.unknown_class_count:,} rows are not evaluated, since "
                f"{version.name} lacks their class."
            )
        degradation = evaluation.degradation
        return result.model_copy(
            update={
                **dict(evaluation.metrics),
                "never_retrained": first_evaluation.metrics,
                "degradation": degradation,
                "degraded": bool(degradation and degradation.is_broken and not result.provisional),
            }
        )

    def _score_input(self, version: Version, input_file: InputFile) -> ScoringRun:
        config = self.config
        chosen = ChosenModel(version=version.name, stored=self.model_artifacts[version.name])
        settings = config.classifier.model_copy(update=_WITHOUT_OPTIONAL_COLUMNS)
        artifact = tasks.classify(
            config.store, chosen, [input_file], config.data, settings, config.score.allow_missing
        )
        result = ClassificationResult.from_artifact(artifact)
        model = chosen.create_scorer(config.data, settings, config.score.allow_missing).model
        return check_run_for_drift(
            model, result.file_results, result.statistics, result.drifts, hold=False
        )

    def _evaluate_version(self, version: Version, input_file: InputFile) -> PeriodEvaluation:
        config = self.config
        positive_class = self._get_positive_class()
        return evaluate_period(
            version, input_file.file, config.data, config.classifier, positive_class
        )

    def _get_positive_class(self) -> str:
        model = self._first_version.model
        index = select_positive_index(model.classes, model.class_priors, model.schema.positive)
        return model.classes[index]

    def _shorten_paths(self, message: str) -> str:
        return message.replace(f"{self.history_directory}/", "")
