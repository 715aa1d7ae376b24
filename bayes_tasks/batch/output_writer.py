"""Writing of posterior tables to their outputs, and recording of them in the ledger."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from bayes_tasks.batch.appended_records import (
    AppendHistory,
    copy_selected_rows,
    hash_records,
    save_record_hashes,
)
from bayes_tasks.batch.input_queue import FileResult, RescorePolicy, is_reusable
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.batch.prediction_log import BatchSummary, describe_scored_rows, save_predictions
from bayes_tasks.batch.receipts import PendingAppend, append_to_table
from bayes_tasks.batch.scoring_history import ScoringHistory, find_superseded_outputs
from bayes_tasks.core.atomic_write import defer_directory_sync
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.evaluation.drift import Drift
from bayes_tasks.evaluation.predictions import select_positive_index
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.io.concatenation import concatenate_files
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.filesystem import location_exists
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.source_file import open_file
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.file_scorer import get_predictions_path
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import FIRST_STATE_INDEX, ScoringStatistics
from bayes_tasks.preprocessing.row_times import select_time_column
from bayes_tasks.store.ledger import EventKind, FileEntry, LedgerEvent
from bayes_tasks.store.store import Store


@dataclass(frozen=True)
class OutputJob:
    """One scored input whose posterior table, at `table_path`, is to be written to `output`."""

    input_file: InputFile
    result: FileResult
    summary: BatchSummary
    table_path: Path
    output: str


def summarize_batch(
    model: Model,
    settings: ClassifierSettings,
    statistics: ScoringStatistics,
    drifts: Sequence[Drift],
) -> BatchSummary:
    """Return the ledger's summary of one file, from its `statistics` and `drifts` under `model`."""
    if not statistics.row_count:
        return BatchSummary()
    classes = model.classes
    class_priors = model.build_decision_rule(settings).adjust_probabilities(model.class_priors)
    positive_index = select_positive_index(classes, model.class_priors, model.schema.positive)
    class_moments = zip(classes, statistics.delivered_probabilities, strict=True)
    missing_counts = {
        column_name: sum(statistics.value_counts[variable_index][:FIRST_STATE_INDEX])
        for variable_index, column_name in model.column_by_variable.items()
    }
    positive_moments = statistics.delivered_probabilities[positive_index]
    estimates = statistics.expected_outcomes.estimate_metrics()
    return BatchSummary(
        rule=settings.dump_decision_rule(),
        event=classes[positive_index],
        shares=dict(zip(classes, class_priors.tolist(), strict=True)),
        means={name: moments.mean for name, moments in class_moments if moments.count},
        rate_variance=positive_moments.variance if positive_moments.count else None,
        estimates={
            name: (round(estimate.value, 6), round(estimate.standard_error, 6))
            for name, estimate in estimates.items()
        },
        median_day=_get_median_day(model, statistics),
        predicted=dict(zip(classes, statistics.prediction_counts, strict=True)),
        gaps={name: count for name, count in missing_counts.items() if count},
        shifts={drift.subject: round(drift.shift, 4) for drift in drifts},
    )


def write_outputs(
    store: Store,
    jobs: Sequence[OutputJob],
    kind: EventKind,
    version: str,
    run_id: str | None,
    data: DataSettings | None = None,
    rescore_policy: RescorePolicy = "never",
) -> list[FileResult]:
    """Write the outputs of `jobs`, record an event of `kind`, and return each job's final result.

    An output that several jobs share is written only if none of them has an error. After a crash,
    the next run writes the same names again, so no row is delivered twice. `data` and
    `rescore_policy` determine which rows a database table already has.
    """
    blocked_outputs = {job.output for job in jobs if job.result.error}
    ready_jobs = [job for job in jobs if job.output not in blocked_outputs]
    superseded_outputs = {}
    if kind != "trial":
        ready_jobs = _mark_copies(store, ready_jobs)
        superseded_outputs = find_superseded_outputs(store, [job.input_file for job in ready_jobs])
    results = [_finalize_result(job, blocked_outputs, superseded_outputs) for job in jobs]
    if not ready_jobs:
        return results
    OutputRegistry(store).claim_outputs([job.output for job in ready_jobs])
    if is_database(ready_jobs[0].output):

        def is_relevant(event: LedgerEvent) -> bool:
            is_visible = kind == "trial" or event.kind != "trial"
            return is_visible and is_reusable(event, version, rescore_policy)

        history = AppendHistory(store, ready_jobs[0].output.rpartition("/")[0], is_relevant)
        with TemporaryDirectory(prefix="bayes-tasks-") as directory:
            appends = []
            for index, job in enumerate(ready_jobs):
                filtered_path = Path(directory, f"{index}.parquet")
                appends.append(_prepare_append(store, job, version, history, data, filtered_path))
                # With --rescore every input is appended whole, even beside a copy of itself.
                if rescore_policy != "always":
                    history.add_entry(appends[-1].entry)
            append_to_table(store, appends, data.id if data else (), kind, version, run_id)
        row_counts = {append.entry.output: append.entry.rows for append in appends}
        return [_count_appended_rows(result, row_counts) for result in results]
    entries = _write_output_files(store, ready_jobs, version)
    notes = [result.overlap_note for result in results if result.overlap_note]
    reason = " ".join([describe_scored_rows(entries), *notes])
    with store.open_ledger(write=True) as ledger:
        ledger.record_event(kind, version, reason, run_id, entries)
    return results


def _get_median_day(model: Model, statistics: ScoringStatistics) -> date | None:
    column = select_time_column(model.schema)
    if not (statistics.times and column and column.role == "time" and column.date_format):
        return None
    return date(1970, 1, 1) + timedelta(statistics.times[len(statistics.times) // 2] // 1)


def _mark_copies(store: Store, jobs: Sequence[OutputJob]) -> list[OutputJob]:
    """Return `jobs` with `is_copy` set in their summaries."""
    history = ScoringHistory(store, [job.input_file for job in jobs])
    marked_jobs = []
    for job in jobs:
        summary = job.summary
        is_copy = history.is_delivered_elsewhere(
            job.input_file, job.output, summary.has_custom_output
        )
        marked_jobs.append(replace(job, summary=summary.model_copy(update={"is_copy": is_copy})))
    return marked_jobs


def _finalize_result(
    job: OutputJob, blocked_outputs: Collection[str], superseded_outputs: Mapping[str, str]
) -> FileResult:
    """Return the result of `job` with its output, or as waiting if another job blocks that."""
    if job.result.error:
        return job.result
    if job.output in blocked_outputs:
        return job.result.model_copy(update={"status": "waiting", "rows": None})
    superseded_output = superseded_outputs.get(job.input_file.path)
    if superseded_output == job.output:
        superseded_output = None
    return job.result.model_copy(update={"output": job.output, "supersedes": superseded_output})


def _prepare_append(
    store: Store,
    job: OutputJob,
    version: str,
    history: AppendHistory,
    data: DataSettings | None,
    filtered_path: Path,
) -> PendingAppend:
    """Log the rows of `job` that `history` lacks. A subset is copied to `filtered_path`."""
    row_count = job.result.rows or 0
    hashes = hash_records(job.input_file, data, row_count) if data and row_count else None
    has_ids = bool(data and data.id)
    is_new = ~history.find_appended_rows(job.input_file, hashes, row_count, has_ids)
    new_row_count = int(is_new.sum())
    if new_row_count < row_count:
        copy_selected_rows(job.table_path, filtered_path, is_new)
        predictions_path = get_predictions_path(job.table_path)
        if predictions_path.exists():
            copy_selected_rows(predictions_path, get_predictions_path(filtered_path), is_new)
        result = job.result.model_copy(update={"rows": new_row_count})
        job = replace(job, table_path=filtered_path, result=result)
    summary_changes = {
        "skipped_rows": row_count - new_row_count,
        "record_hashes": None if hashes is None else save_record_hashes(store, hashes, job.output),
    }
    job = replace(job, summary=job.summary.model_copy(update=summary_changes))
    file = job.input_file.file
    source_schema = pq.read_schema(file.pinned.path) if file.query and file.pinned else None
    return PendingAppend(job.table_path, _log_scored_file(store, job, version), source_schema)


def _count_appended_rows(result: FileResult, row_counts: Mapping[str | None, int]) -> FileResult:
    """Return `result` with the row count of its append, which supersedes no earlier one."""
    if result.output not in row_counts:
        return result
    row_count = row_counts[result.output]
    skipped_count = (result.rows or 0) - row_count
    changes = {"rows": row_count, "skipped_rows": skipped_count, "supersedes": None}
    return result.model_copy(update=changes)


def _write_output_files(store: Store, jobs: Sequence[OutputJob], version: str) -> list[FileEntry]:
    """Write the output files and the prediction log of `jobs`, and return their ledger entries."""
    tables_by_output: dict[str, list[Path]] = defaultdict(list)
    for job in jobs:
        tables_by_output[job.output].append(job.table_path)
    has_empty_input = not all(job.result.rows for job in jobs)
    reference_schema = _find_reference_schema(store, jobs) if has_empty_input else None

    def write_output(output: str) -> None:
        concatenate_files(tables_by_output[output], output, reference_schema)

    with defer_directory_sync():
        parallel_map(write_output, list(tables_by_output))
        return parallel_map(lambda job: _log_scored_file(store, job, version), jobs)


def _find_reference_schema(store: Store, jobs: Sequence[OutputJob]) -> pa.Schema | None:
    """Return the schema of the latest table with rows, for an empty input that has no types."""
    if non_empty_tables := [job.table_path for job in jobs if job.result.rows]:
        return pq.read_schema(non_empty_tables[-1])
    with store.open_ledger() as ledger:
        earlier_outputs = [str(entry.output) for _, entry in ledger.list_scorings() if entry.rows]
    output_directory = jobs[0].output.rpartition("/")[0]
    for output in reversed(earlier_outputs):
        is_sibling = output.rpartition("/")[0] == output_directory
        if is_sibling and output.endswith(".parquet") and location_exists(output):
            with open_file(find_files(output)[0]) as stream:
                return pq.read_schema(stream)
    return None


def _log_scored_file(store: Store, job: OutputJob, version: str) -> FileEntry:
    """Add the predictions of `job`, if any, to the prediction log, and return its ledger entry."""
    input_file = job.input_file
    predictions_path = get_predictions_path(job.table_path)
    log_file_name = None
    if predictions_path.exists():
        log_file_name = save_predictions(store, predictions_path, input_file, version)
    summary = job.summary.model_copy(
        update={"drifted": job.result.drifted, "ends_a_line": input_file.ends_with_newline()}
    )
    return FileEntry(
        path=input_file.path,
        digest=input_file.digest,
        rows=job.result.rows or 0,
        output=job.output,
        size=input_file.file.size,
        predictions=log_file_name,
        summary=summary.model_dump_json(),
    )
