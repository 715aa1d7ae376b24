"""Build the status page: the current version, warnings, trends, recent runs and the schedule."""

from collections.abc import Iterator, Sequence

from bayes_tasks.batch.status import StoreStatus
from bayes_tasks.reports.document import Block, Report, Section, Table, Text
from bayes_tasks.reports.run_summaries import (
    format_count,
    format_holdout_metrics,
    format_names,
    format_timestamp,
)
from bayes_tasks.reports.sections.batch_changes import build_change_blocks
from bayes_tasks.reports.sections.glossary import build_glossary_section
from bayes_tasks.reports.sections.segments import build_segment_section
from bayes_tasks.reports.sections.trends import build_trend_sections
from bayes_tasks.store.run_summary import RunSummary

_MAX_FILE_NAMES = 10


def build_status_report(config_name: str, status: StoreStatus, plots: bool = True) -> Report:
    """Return the report of `status`. Without `plots`, it has what the terminal shows."""
    sections = [Section(title="Now", blocks=_build_overview_blocks(status))]
    sections += _iter_change_sections(status, plots)
    if plots:
        sections += build_trend_sections(status)
    if status.runs:
        sections.append(Section(title="Last runs", blocks=[_build_run_table(status.runs, status)]))
    if failures := [run for run in status.failed_runs if run not in status.runs]:
        sections.append(
            Section(title="Earlier failures", blocks=[_build_run_table(failures, status)])
        )
    if segments := status.live_segments:
        sections.append(build_segment_section(segments, "live predictions, as last evaluated"))
    elif segments := status.held_out_segments:
        sections.append(build_segment_section(segments, "rows that were held out in training"))
    if plots:
        sections.append(build_glossary_section())
    return Report(title=f"{config_name}: status", sections=sections)


def _iter_change_sections(status: StoreStatus, plots: bool) -> Iterator[Section]:
    """Yield why the last scored rows moved and, if they did not drift, what drifted last."""
    runs = {"Why the last run moved": status.last_scored_run}
    if plots and status.last_drifted_run != status.last_scored_run:
        runs["The latest drift"] = status.last_drifted_run
    for title, run in runs.items():
        if run and run.batch_changes and (plots or run.batch_changes.drifted):
            note = f"Scored by {run.version}, {format_timestamp(run.time, status.zone)}."
            blocks = build_change_blocks(run.batch_changes, plots)
            yield Section(title=title, blocks=[Text(text=note, tone="note"), *blocks])


def _build_overview_blocks(status: StoreStatus) -> list[Block]:
    blocks: list[Block] = [Text(text=warning, tone="warning") for warning in _iter_warnings(status)]
    if not blocks and status.current and status.runs:
        blocks.append(Text(text="Nothing needs a look."))
    blocks.append(Text(text=_describe_current_version(status)))
    for run in status.latest_runs:
        if run.flow in ("score", "evaluate") and run.ending == "done":
            blocks.append(Text(text=_describe_latest_run(run, status)))
    if status.unscored_files:
        file_count = format_count(len(status.unscored_files), "file")
        names = format_names(status.unscored_files, _MAX_FILE_NAMES)
        blocks.append(Text(text=f"{file_count} not scored yet: {names}."))
    blocks.append(Text(text=_describe_next_runs(status)))
    blocks.append(Text(text=f"As of {format_timestamp(status.time, status.zone)}.", tone="note"))
    return blocks


def _iter_warnings(status: StoreStatus) -> Iterator[str]:
    yield from status.errors
    for run in reversed(status.latest_runs):
        # A training whose version was not promoted is reported below, for as long as that holds.
        if run.ending == "failed" or (run.ending != "done" and "train" not in run.flow):
            yield _describe_latest_run(run, status)
    last_drift = status.last_scored_run.batch_changes if status.last_scored_run else None
    # A later run that had nothing to score does not end a drift.
    if last_drift and last_drift.drifted and status.last_scored_run not in status.latest_runs:
        subjects = list(dict.fromkeys(drift.subject for drift in last_drift.drifted))
        yield f"The last rows that were scored had drift in {format_names(subjects)}."
    for schedule in status.schedules:
        if schedule.missed_run_time:
            due_time = format_timestamp(schedule.missed_run_time, status.zone)
            yield (
                f"{schedule.flow} was due at {due_time}, and no run has ended since. Check that "
                "`serve` or the worker is running."
            )
    if training := status.unpromoted_training:
        yield f"{training.version} is held back: {training.why}"
    if status.is_rollback_active:
        yield "A rollback holds: no training replaces this version until `promote --release`."


def _describe_current_version(status: StoreStatus) -> str:
    manifest = status.current
    if not manifest:
        return "No version is in service."
    promotion_time = format_timestamp(status.version_changes[-1].time, status.zone)
    return (
        f"{manifest.version} is in service since {promotion_time}: {manifest.method}, from "
        f"{format_count(manifest.rows, 'row')}.{format_holdout_metrics(manifest.metrics)}"
    )


def _describe_latest_run(run: RunSummary, status: StoreStatus) -> str:
    return f"Last {run.flow} run, {format_timestamp(run.time, status.zone)}: {run.message}"


def _describe_next_runs(status: StoreStatus) -> str:
    phrases = [
        f"{schedule.flow} at {format_timestamp(schedule.next_run_time, status.zone)}"
        for schedule in sorted(status.schedules, key=lambda schedule: schedule.next_run_time)
    ]
    return f"Next: {'; '.join(phrases)}." if phrases else "Nothing is scheduled."


def _build_run_table(runs: Sequence[RunSummary], status: StoreStatus) -> Table:
    records = []
    for run in runs:
        time = run.time.astimezone(status.zone)
        year = "" if time.year == status.time.year else f" {time.year}"
        label = f"{time:%d %b}{year} {time:%H:%M} {run.flow}"
        if run.ending != "done":
            label += f", {run.ending}"
        records.append({"Run": label, "Summary": run.message})
    return Table.from_records(records)
