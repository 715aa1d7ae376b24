"""The tasks that score input files, write their posteriors and evaluate them later."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prefect.runtime import flow_run, task_run

from bayes_tasks.batch.default_outcomes import DefaultOutcome
from bayes_tasks.batch.input_queue import (
    FileResult,
    InputQueue,
    RescorePolicy,
    ScoreSettings,
    build_input_queue,
)
from bayes_tasks.batch.outcome_join import (
    OutcomeEvaluation,
    Period,
    evaluate_outcomes,
)
from bayes_tasks.batch.outcome_reader import NoOutcomesError
from bayes_tasks.batch.output_writer import OutputJob, summarize_batch, write_outputs
from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.drift import Drift, detect_drift
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.network.formats.files import READABLE_FORMATS, get_network_suffix, read_network
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.file_scorer import FileScorer
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from bayes_tasks.store.cache import DO_NOT_REUSE_FILE, Artifact, compute_digest
from bayes_tasks.store.ledger import EventKind
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store
from bayes_tasks.tasks.decorators import IO_RETRIES, cached_task, uncached_task
from bayes_tasks.tasks.source_tables import Source, resolve_source

_RESULT_FILE = "classified.json"


class ChosenModel(StoredModel):
    """The model that a whole scoring run uses.

    Attributes:
        version: The name that its outputs carry.
        stored: The artifact that holds its `model` directory.
        imported: Whether it comes from a network file rather than from a version.
    """

    version: str
    stored: Artifact
    imported: bool = False

    def create_scorer(
        self, data: DataSettings, settings: ClassifierSettings, allow_missing: list[str]
    ) -> FileScorer:
        """Return a scorer that reads files with `data` and decides with `settings`."""
        model_directory = self.stored.folder / "model"
        return FileScorer(
            model_directory, self.stored.digest, self.version, data, settings, allow_missing
        )


class ClassificationResult(StoredModel):
    """What `classify` stores beside its posterior tables. Each list has one item per input."""

    file_results: list[FileResult] = []
    statistics: list[ScoringStatistics] = []
    drifts: list[list[Drift]] = []
    summaries: list[BatchSummary] = []

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> ClassificationResult:
        return cls.model_validate_json((artifact.folder / _RESULT_FILE).read_bytes())


@cached_task("Import network")
def import_network(directory: Path, network: Path, data: DataSettings) -> None:
    """Convert the network file `network` to a model that predicts `data.target`."""
    Model.from_network(read_network(network), str(data.target), data).save(directory / "model")


@uncached_task("Choose model")
def choose_model(store: StoreLike, data: DataSettings, model: str | None = None) -> ChosenModel:
    """Return the model to score with, after checking that it predicts `data.target`.

    Args:
        store: The store, such as a config's `store`.
        data: The config's `data` section.
        model: A version's name or a network file's path; None for the current version.

    Returns:
        The model, with the name that its outputs will carry.
    """
    target = data.target
    if model and get_network_suffix(model) in READABLE_FORMATS:
        if target is None:
            raise InputError(f"{model}: a network file does not name a target. Pass --target.")
        path = Path(model)
        name = f"{path.name.partition('.')[0]}@{compute_digest(path, target)[:8]}"
        return ChosenModel(version=name, stored=import_network(store, path, data), imported=True)
    opened_store = Store(store)
    version = opened_store.get_version(model)
    artifact = opened_store.get_model_artifact(version)
    version.validate_target(target)
    return ChosenModel(version=version.name, stored=artifact)


@uncached_task("Find files to score")
def find_due_files(
    store: StoreLike,
    source: Source,
    output: str,
    settings: ScoreSettings,
    model: ChosenModel,
    again: RescorePolicy = "never",
    is_trial: bool = False,
    other_sources: Sequence[str] = (),
    data: DataSettings | None = None,
) -> InputQueue:
    """Return the complete, unscored files in `source`, each with its path under `output`.

    Args:
        store: The store, such as a config's `store`.
        source: The inbox: a file, directory, glob, URL, database, DataFrame or Arrow table.
        output: The output directory, file or database table.
        settings: The config's `score` section.
        model: The result of `choose_model`.
        again: When a file that was scored before is scored again.
        is_trial: Whether the run is a trial, whose outputs have names of their own and leave
            their inputs due.
        other_sources: Further locations of records, which `output` must not overwrite.
        data: The config's `data` section. With it, `score.query` may read the id and kept columns
            of an output table that does not exist yet.

    Returns:
        The files to score in `due`, their `outputs`, and the results of the other files in
        `others`.
    """
    copied_columns = data.passthrough_columns if data else ()
    return build_input_queue(
        Store(store),
        resolve_source(store, source),
        output,
        settings,
        model.version,
        again,
        is_trial,
        other_sources,
        copied_columns,
    )


@cached_task("Classify")
def classify(
    directory: Path,
    model: ChosenModel,
    inputs: list[InputFile],
    data: DataSettings,
    settings: ClassifierSettings,
    allow_missing: list[str] | None = None,
    strict: bool = False,
) -> str | None:
    """Score each of `inputs`. A failed file does not stop the others, and is not cached.

    Args:
        model: The result of `choose_model`.
        inputs: The files to score, from `find_due_files`.
        data: The config's `data` section.
        settings: The config's `classifier` section.
        allow_missing: Columns that may be absent or empty although `model` relies on them.
        strict: Whether a failed file fails the task, with `PartialFailureError`.
    """
    scorer = model.create_scorer(data, settings, allow_missing or [])
    scorer.validate_settings()
    will_retry = task_run.run_count <= IO_RETRIES
    score_input = partial(_score_input, scorer, directory, will_retry)
    result = ClassificationResult()
    for file_result, statistics in distributed_imap(score_input, list(enumerate(inputs))):
        drifts = detect_drift(scorer.model, statistics)
        has_drifted = any(drift.drifted for drift in drifts)
        result.file_results.append(file_result)
        result.statistics.append(statistics)
        # The checks of a file without drift are never read, and thousands would fill memory.
        result.drifts.append(drifts if has_drifted else [])
        result.summaries.append(summarize_batch(scorer.model, settings, statistics, drifts))
        report_progress("Scoring files", len(result.file_results) / len(inputs))
    errors = [file_result.error for file_result in result.file_results if file_result.error]
    if errors:
        (directory / DO_NOT_REUSE_FILE).touch()
    (directory / _RESULT_FILE).write_text(result.model_dump_json(), "utf-8")
    return "\n".join(errors) if strict else None


@uncached_task("Write posteriors")
def write_posteriors(
    store: StoreLike,
    model: ChosenModel,
    inputs: list[InputFile],
    classified: Artifact,
    outputs: list[str],
    outcomes: list[FileResult] | None = None,
    is_trial: bool = False,
    changes: Sequence[str] = (),
    has_custom_output: bool = False,
    data: DataSettings | None = None,
    again: RescorePolicy = "never",
) -> list[FileResult]:
    """Write the posterior tables in `classified` to `outputs`, then record them in the ledger.

    Args:
        store: The store, such as a config's `store`.
        model: The result of `choose_model`.
        inputs: The files that were passed to `classify`.
        classified: The result of `classify`.
        outputs: The output of each of `inputs`. Several inputs may share one.
        outcomes: The file results after the drift check; by default, those of `classify`.
        is_trial: Whether to record a trial run instead of a scoring.
        changes: The run's one-off changes to the config, as `name=value`, for the ledger.
        has_custom_output: Whether `outputs` were named for this run instead of by the config.
        data: The config's `data` section, with which a database table gets each record once.
            Without it, only a file that grew at its end is recognized.
        again: As in `find_due_files`.

    Returns:
        The final result of each of `inputs`.
    """
    result = ClassificationResult.from_artifact(classified)
    file_results = outcomes or result.file_results
    table_paths = [_get_table_path(classified.folder, index) for index in range(len(inputs))]
    run_details = {"changes": list(changes), "has_custom_output": has_custom_output}
    summaries = [summary.model_copy(update=run_details) for summary in result.summaries]
    jobs = list(map(OutputJob, inputs, file_results, summaries, table_paths, outputs, strict=True))
    event_kind: EventKind = "trial" if is_trial else "scoring"
    return write_outputs(Store(store), jobs, event_kind, model.version, flow_run.id, data, again)


@uncached_task("Join outcomes")
def join_outcomes(
    store: StoreLike,
    labels: Source,
    data: DataSettings,
    period: Period = "month",
    query: str | None = None,
    may_wait: bool = False,
    is_trial: bool = False,
    default_outcome: str | None = None,
    default_after: str | None = None,
) -> OutcomeEvaluation:
    """Evaluate the logged predictions against the outcomes in `labels`, by version and `period`.

    Args:
        store: The store, such as a config's `store`.
        labels: The ids and outcomes, in any source that `find_inputs` takes.
        data: The config's `data` section.
        period: The unit of time by which predictions are grouped.
        query: The SQL query that selects the outcomes, if `labels` is a database.
        may_wait: If no outcome matches a prediction yet, return a note instead of raising.
        is_trial: Whether to leave the daily metrics in the store unchanged.
        default_outcome: The class of the predictions that `labels` does not list.
        default_after: The age, such as `90d`, from which predictions count with that default.

    Returns:
        The evaluations, with notes on what was matched.
    """
    labels = resolve_source(store, labels)
    default = DefaultOutcome(default_outcome, default_after) if default_outcome else None
    try:
        return evaluate_outcomes(Store(store), labels, data, period, query, is_trial, default)
    except NoOutcomesError as error:
        if not may_wait:
            raise
        return OutcomeEvaluation(slices=[], notes=[str(error)])


def _get_table_path(directory: Path, input_index: int) -> Path:
    return directory / f"{input_index}.parquet"


def _score_input(
    scorer: FileScorer, directory: Path, will_retry: bool, indexed_input: tuple[int, InputFile]
) -> tuple[FileResult, ScoringStatistics]:
    """Score one input into `directory`, and return any error as a failed result.

    With `will_retry`, an `OSError` is raised instead, so that Prefect retries the task.
    """
    input_index, input_file = indexed_input
    try:
        statistics = scorer.score_file(input_file.file, _get_table_path(directory, input_index))
        input_file.check_unchanged()
    except Exception as error:
        if isinstance(error, OSError) and will_retry:
            raise
        return _build_failure_result(input_file.path, error), ScoringStatistics()
    return FileResult(path=input_file.path, status="scored", rows=statistics.row_count), statistics


def _build_failure_result(path: str, error: Exception) -> FileResult:
    is_unexpected = not isinstance(error, InputError)
    cause = f"{type(error).__name__}: {error}" if is_unexpected else str(error)
    message = cause if path in cause else f"{path}: {cause}"
    return FileResult(path=path, status="failed", error=message, unexpected=is_unexpected)
