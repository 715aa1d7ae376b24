"""The data behind `status`, read from the store without loading a model or opening an input."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

from bayes_tasks.batch.cron_schedule import (
    find_next_run_time,
    find_previous_run_time,
    validate_cron_expression,
)
from bayes_tasks.batch.daily_totals import DailyTotals, compute_daily_totals
from bayes_tasks.batch.live_metrics import DailyOutcome, list_daily_outcomes
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.segments import SEGMENTS_FILE_NAME, Segments
from bayes_tasks.io.file_discovery import discover_files
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.store.ledger import FileRecord, Ledger, LedgerEvent, get_utc_now
from bayes_tasks.store.run_summary import RunSummary, list_run_summaries
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Manifest

MAX_RUNS = 10

# How long a scheduled run may take before it counts as missed.
_GRACE_PERIOD = timedelta(hours=2)
# The job that each flow performs. Only the latest run of a job describes its state.
_JOB_BY_FLOW = {"train": "train", "retrain": "train", "score": "score", "evaluate": "evaluate"}


@dataclass(frozen=True)
class FlowSchedule:
    """The schedule of one flow.

    Attributes:
        missed_run_time: When the flow was last due, if no run of it has ended since.
    """

    flow: str
    next_run_time: datetime
    missed_run_time: datetime | None


@dataclass(frozen=True)
class StoreStatus:
    """Everything that `status` shows.

    Attributes:
        current: The manifest of the version in service.
        version_changes: Every promotion and rollback.
        unpromoted_training: The newest version's training, if that version has never served and
            no version was promoted since.
        runs: The last `MAX_RUNS` runs, newest first.
        latest_runs: The last run of each job: training, scoring and evaluation.
        failed_runs: The last `MAX_RUNS` runs that failed, newest first.
        last_scored_run: The last regular scoring run that tested rows for drift.
        last_drifted_run: The last of those that found any.
        unscored_files: The names of the files in the inbox that have no output yet.
        errors: The errors that kept some of the status from being read.
        live_segments: The metrics by segment from the last `evaluate` run.
        held_out_segments: The current version's metrics by segment on its test rows.
    """

    time: datetime
    zone: ZoneInfo
    current: Manifest | None
    is_rollback_active: bool
    version_changes: list[LedgerEvent]
    unpromoted_training: LedgerEvent | None
    runs: list[RunSummary]
    latest_runs: list[RunSummary]
    failed_runs: list[RunSummary]
    last_scored_run: RunSummary | None
    last_drifted_run: RunSummary | None
    unscored_files: list[str]
    errors: list[str]
    schedules: list[FlowSchedule]
    daily_totals: list[DailyTotals]
    daily_outcomes: list[DailyOutcome]
    live_segments: Segments | None
    held_out_segments: Segments | None


def read_status(
    store: Store,
    cron_expressions: Mapping[str, str],
    zone: ZoneInfo,
    inbox: str | None,
    ready_marker: str | None,
) -> StoreStatus:
    """Return the status of `store`, from its ledger and a listing of `inbox`.

    Args:
        cron_expressions: The schedule of each scheduled flow, by flow name.
        zone: The time zone of the schedules and of the daily totals.
        ready_marker: The suffix of the files in `inbox` that only mark another as complete.
    """
    with store.open_ledger() as ledger:
        scorings = ledger.list_files("scoring")
        is_rollback_active = ledger.is_rollback_active()
        version_changes = ledger.list_events("promotion", "rollback")
        unpromoted_training = find_unpromoted_training(ledger)
    last_run_by_flow = {
        flow: summary for flow in _JOB_BY_FLOW for summary in list_run_summaries(store, 1, flow)
    }
    errors = []

    manifest = None
    held_out_segments = None
    try:
        if version := store.current():
            manifest = version.manifest
            held_out_segments = Segments.read(version.intact(SEGMENTS_FILE_NAME).parent)
    except InputError as error:
        errors.append(str(error))

    unscored_files = []
    # Listing a remote inbox could be slow, and the last run has reported what it found there.
    if inbox and "://" not in inbox:
        try:
            files = discover_files(inbox, allow_empty=True)[0]
            files = select_unscored_files(files, scorings, last_run_by_flow.get("score"))
            unscored_files = _list_input_names(store, files, ready_marker)
        except InputError as error:
            errors.append(str(error))

    now = get_utc_now().astimezone(zone)
    last_evaluation = last_run_by_flow.get("evaluate")
    return StoreStatus(
        time=now,
        zone=zone,
        current=manifest,
        is_rollback_active=is_rollback_active,
        version_changes=version_changes,
        unpromoted_training=unpromoted_training,
        runs=list_run_summaries(store, MAX_RUNS),
        latest_runs=_select_latest_run_per_job(last_run_by_flow.values()),
        failed_runs=list_run_summaries(store, MAX_RUNS, run_filter="failed"),
        last_scored_run=next(iter(list_run_summaries(store, 1, "score", "scored rows")), None),
        last_drifted_run=next(iter(list_run_summaries(store, 1, "score", "drifted")), None),
        unscored_files=unscored_files,
        errors=errors,
        schedules=[
            _build_schedule(flow, expression, now, zone, last_run_by_flow.get(flow))
            for flow, expression in cron_expressions.items()
        ],
        daily_totals=compute_daily_totals(scorings, zone),
        daily_outcomes=list_daily_outcomes(store),
        live_segments=last_evaluation.segments if last_evaluation else None,
        held_out_segments=held_out_segments,
    )


def _select_latest_run_per_job(runs: Iterable[RunSummary]) -> list[RunSummary]:
    runs_in_order = sorted(runs, key=lambda run: run.time)
    return list({_JOB_BY_FLOW[run.flow]: run for run in runs_in_order}.values())


def find_unpromoted_training(ledger: Ledger) -> LedgerEvent | None:
    """Return the last training, unless its version has served or a later change overrides it."""
    trainings = ledger.list_events("training", limit=1)
    if not trainings:
        return None
    [training] = trainings
    version_changes = ledger.list_events("promotion", "rollback")
    has_served = any(change.version == training.version for change in version_changes)
    is_overridden = any(change.id > training.id for change in version_changes)
    return None if has_served or is_overridden else training


def select_unscored_files(
    files: Sequence[SourceFile], scorings: Sequence[FileRecord], last_run: RunSummary | None
) -> list[SourceFile]:
    """Return those of `files` that `scorings` do not cover.

    Files are compared by name, size and modification time, since hashing years of them would take
    minutes.
    """
    scoring_times = {
        (PurePosixPath(entry.path).name, entry.size): datetime.fromisoformat(event.time).timestamp()
        for event, entry in scorings
    }
    # The last successful run has hashed a file that was only touched after its scoring.
    checked_until = last_run.time.timestamp() if last_run and last_run.ending != "failed" else 0

    def is_scored(file: SourceFile) -> bool:
        name = PurePosixPath(file.path).name
        # An entry's size may be unknown.
        scoring_time = scoring_times.get((name, file.size)) or scoring_times.get((name, None))
        # The ledger's times are truncated to whole seconds.
        return scoring_time is not None and file.modified < max(scoring_time + 1, checked_until)

    # Only its rows could show whether a Delta table is new.
    return [file for file in files if not (file.is_live or is_scored(file))]


def _list_input_names(
    store: Store, files: Sequence[SourceFile], ready_marker: str | None
) -> list[str]:
    """Return the names of `files`, excluding ready markers and files that a run has written."""
    if ready_marker:
        files = [file for file in files if not file.path.endswith(ready_marker)]
    if not files:
        return []
    registry = OutputRegistry(store)
    return [
        file.name
        for file in files
        if not (registry.is_known_output(file.path) or store.is_internal_path(file.path))
    ]


def _build_schedule(
    flow: str, cron_expression: str, now: datetime, zone: ZoneInfo, last_run: RunSummary | None
) -> FlowSchedule:
    validate_cron_expression(cron_expression, flow)
    next_run_time = find_next_run_time(cron_expression, now, zone)
    last_due_time = find_previous_run_time(
        cron_expression, now.astimezone(UTC) - _GRACE_PERIOD, zone
    )
    is_missed = last_run is not None and last_run.time < last_due_time
    return FlowSchedule(flow, next_run_time, last_due_time if is_missed else None)
