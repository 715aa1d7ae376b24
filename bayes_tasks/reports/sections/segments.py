"""Build the Segments section of a report: rates and metrics for each value of a column."""

from itertools import groupby

from bayes_tasks.evaluation.confidence_intervals import Estimate
from bayes_tasks.evaluation.segments import Segment, Segments
from bayes_tasks.reports.document import Block, Section, Table, Text

_NON_BREAKING_HYPHEN = "\u2011"


def build_segment_section(segments: Segments, row_description: str) -> Section:
    """Return three tables for each column of `segments`; one would not fit a narrow window.

    Args:
        row_description: A plural noun phrase for the evaluated rows.
    """
    note = f"On {segments.rows:,} {row_description}. In brackets, 95% intervals."
    note += (
        f" The true-positive rate is the fraction flagged of the rows that are {segments.event!r}, "
        "and the false-positive rate that of the others. The ratio compares a segment's fraction "
        "flagged with that of the largest segment."
    )
    blocks: list[Block] = [Text(text=note, tone="note")]
    for column, group in groupby(segments.segments, lambda segment: segment.column):
        column_segments = list(group)
        rates = [_build_rate_record(segment) for segment in column_segments]
        decisions = [_build_decision_record(segment) for segment in column_segments]
        metrics = [_build_metric_record(segment) for segment in column_segments]
        blocks.append(Table.from_records(rates, f"Rates of {segments.event!r} by {column}"))
        blocks.append(Table.from_records(decisions, f"Flags by {column}"))
        blocks.append(Table.from_records(metrics, f"Metrics by {column}"))
    return Section(title="Segments", blocks=blocks)


def _build_rate_record(segment: Segment) -> dict[str, object]:
    return {
        "Segment": segment.value,
        "Rows": segment.rows,
        "Flagged": _format_rate(segment.flagged),
        "Predicted": f"{segment.expected:.1%}",
        "Observed": _format_rate(segment.observed),
    }


def _build_decision_record(segment: Segment) -> dict[str, object]:
    return {
        "Segment": segment.value,
        "Flag ratio": _format_ratio(segment.flagged_ratio),
        "True-positive rate": _format_rate(segment.true_positive_rate),
        "False-positive rate": _format_rate(segment.false_positive_rate),
    }


def _build_metric_record(segment: Segment) -> dict[str, object]:
    return {
        "Segment": segment.value,
        "Accuracy": _format_rate(segment.accuracy),
        "Log loss": _format_metric(segment.log_loss),
        "AUC": _format_metric(segment.auc) if segment.auc else None,
    }


def _format_ratio(ratio: Estimate | None) -> str | None:
    if ratio is None:
        return None
    if ratio.low == ratio.high:
        return "1 (largest)"
    return f"{ratio.value:.2f} ({ratio.low:.2f}{_NON_BREAKING_HYPHEN}{ratio.high:.2f})"


def _format_rate(rate: Estimate | None) -> str | None:
    if rate is None:
        return None
    return f"{rate.value:.1%} ({100 * rate.low:.1f}{_NON_BREAKING_HYPHEN}{100 * rate.high:.1f})"


def _format_metric(metric: Estimate) -> str:
    return f"{metric.value:.3f} ({metric.low:.2f}{_NON_BREAKING_HYPHEN}{metric.high:.2f})"
