"""Build the blocks that say how a scoring run's rows differ from training, and with what effect."""

from math import exp

from bayes_tasks.evaluation.batch_changes import BatchChanges, DriftedSubject
from bayes_tasks.evaluation.distribution_changes import Distribution
from bayes_tasks.reports.document import BarChart, Block, Series, Table, Text

_OTHER_COLUMNS = "(other columns)"


def build_change_blocks(changes: BatchChanges, plots: bool) -> list[Block]:
    """Return a sentence on each drift in `changes`, and the parts of the change in log odds.

    Args:
        plots: Whether to draw the parts and the drifted columns, if anything drifted. Otherwise the
            parts are a table.
    """
    # Drawing takes a second, which an ordinary run does not spend.
    plots = plots and bool(changes.drifted)
    warnings = [_describe_drift(drift) for drift in changes.drifted]
    if changes.omitted_count:
        warnings.append(f"{changes.omitted_count:,} more drifted too.")
    blocks: list[Block] = [Text(text=warning, tone="warning") for warning in warnings]
    if not warnings:
        blocks.append(Text(text="Nothing drifted from training."))
    if changes.parts:
        blocks.append(Text(text=_describe_total_change(changes), detail=not warnings))
        blocks.append(_build_parts_block(changes, plots))
    if plots:
        blocks += [
            _plot_distribution(drift, drift.distribution)
            for drift in changes.drifted
            if drift.distribution
        ]
    return blocks


def _describe_drift(drift: DriftedSubject) -> str:
    location = f" in {drift.file_name}" if drift.file_name else ""
    sentence = f"{drift.subject} drifted{location} ({drift.change})."
    if drift.first_day:
        sentence += f" This is continuing; it began on {drift.first_day}."
    return sentence


def _describe_total_change(changes: BatchChanges) -> str:
    total = changes.total_change
    column, part = next(iter(changes.parts.items()))
    return (
        f"The mean log odds of {changes.class_name!r} moved by {total:+z.2f} since training, so a "
        f"typical row's odds are {exp(total):.2f} times what they were. The largest part, "
        f"{part:+z.2f}, comes from {column}."
    )


def _build_parts_block(changes: BatchChanges, plots: bool) -> Block:
    parts = list(changes.parts.items())
    if changes.remainder is not None:
        parts.append((_OTHER_COLUMNS, changes.remainder))
    caption = f"Each column's part of the change of {changes.total_change:+z.2f}. They add up."
    if not plots:
        records = [{"Column": name, "Part": f"{part:+z.3f}"} for name, part in parts]
        return Table.from_records(records, caption, detail=True)
    return BarChart(
        caption=caption,
        labels=[name for name, _ in parts],
        series=[Series(values=[part for _, part in parts])],
        axis_title="Change in mean log odds",
    )


def _plot_distribution(drift: DriftedSubject, distribution: Distribution) -> BarChart:
    location = f" in {drift.file_name}" if drift.file_name else ""
    expected, actual = (
        [100 * fraction for fraction in fractions]
        for fractions in (distribution.expected, distribution.actual)
    )
    return BarChart(
        caption=f"{drift.subject}{location}, beside {distribution.reference_name}",
        labels=distribution.labels,
        series=[
            Series(name="Training", values=expected, color="muted"),
            Series(name="Scored", values=actual),
        ],
        axis_title="Rows",
        unit="%",
    )
