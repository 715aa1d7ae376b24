"""Build the status page's plots of the metrics: estimated without labels, and then actual."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from bayes_tasks.batch.daily_totals import FileEstimates
from bayes_tasks.batch.live_metrics import DailyOutcome
from bayes_tasks.reports.document import Block, Chart, Text
from bayes_tasks.reports.period_means import Point, average_by_period
from bayes_tasks.reports.timelines import Timeline

ESTIMATE_CAVEAT = (
    "Estimates come from the probabilities alone, before any label is known. They see a changed "
    "population, not a changed relation between the columns and the outcome."
)
_CAPTIONS = {
    "auc": "AUC; higher is better",
    "log_loss": "Log loss; lower is better",
    "accuracy": "Accuracy; higher is better",
}


def build_performance_plots(
    estimates: Sequence[FileEstimates], outcomes: Sequence[DailyOutcome], timeline: Timeline
) -> list[Block]:
    """Return a plot of each metric over `timeline`, and one of calibration if it has `outcomes`."""
    outcomes = [outcome for outcome in outcomes if outcome.day >= timeline.first_day]
    row_count = sum(outcome.rows for outcome in outcomes)
    note = f"{timeline.first_day} to {timeline.last_day}, with {row_count:,} known outcomes."
    if estimates:
        note += f" {ESTIMATE_CAVEAT} Actual values that keep leaving the band show the latter."
    blocks: list[Block] = [Text(text=note, tone="note", detail=True)]
    blocks += filter(
        None, (_plot_metric(name, estimates, outcomes, timeline) for name in _CAPTIONS)
    )
    if outcomes:
        blocks.append(_plot_outcome_rates(outcomes, timeline))
    return blocks


def _plot_metric(
    name: str,
    estimates: Sequence[FileEstimates],
    outcomes: Sequence[DailyOutcome],
    timeline: Timeline,
) -> Chart | None:
    maximum = inf if name == "log_loss" else 1
    estimated = []
    for day, row_count, metrics in estimates:
        if name in metrics:
            value, standard_error = metrics[name]
            estimated.append(Point.from_error(day, value, row_count, standard_error, maximum))
    actual = []
    held_out = []
    for outcome in outcomes:
        if (live_value := getattr(outcome, name)) is not None:
            actual.append(Point(outcome.day, live_value, outcome.rows, outcome.intervals.get(name)))
        if (holdout_value := getattr(outcome, f"promised_{name}", None)) is not None:
            held_out.append(Point(outcome.day, holdout_value, outcome.rows))
    estimated_series = average_by_period(timeline, estimated, "Estimated")
    actual_series = average_by_period(timeline, actual, "Actual", "points", "secondary")
    # A band already shows how far the actual value varies by chance, and whiskers would hide it.
    whiskers = {
        day: bounds
        for day, bounds in actual_series.band.items()
        if day not in estimated_series.band
    }
    all_series = [
        estimated_series,
        replace(actual_series, band=whiskers),
        average_by_period(timeline, held_out, "Held out in training", "dashed", "muted"),
    ]
    series = [candidate for candidate in all_series if candidate.values]
    if not series:
        return None
    # A single series has no legend.
    caption = _CAPTIONS[name] if len(series) > 1 else f"{_CAPTIONS[name]}. {series[0].name} only"
    return timeline.plot_series(caption, series, from_zero=False)


def _plot_outcome_rates(outcomes: Sequence[DailyOutcome], timeline: Timeline) -> Chart:
    """Plot the predicted and observed rates of the latest positive class in `outcomes`."""
    positive_class = outcomes[-1].event
    comparable = [outcome for outcome in outcomes if outcome.event == positive_class]
    predicted = [Point(outcome.day, outcome.expected, outcome.rows) for outcome in comparable]
    observed = [
        Point(outcome.day, outcome.observed, outcome.rows, outcome.intervals.get("observed"))
        for outcome in comparable
    ]
    series = [
        average_by_period(timeline, predicted, "Predicted", scale=100),
        average_by_period(timeline, observed, "Observed", "points", "secondary", scale=100),
    ]
    return timeline.plot_series(f"Calibration: the rate of {positive_class!r}", series, "%")
