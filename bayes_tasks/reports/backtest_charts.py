"""Build the charts of a backtest: metrics, rates and drift by period, with the promotions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import pairwise

from bayes_tasks.lifecycle.backtest.results import Backtest, BacktestPeriod
from bayes_tasks.reports.document import Block, Chart, Color, LineChart, Series, Style, Text
from bayes_tasks.reports.timelines import Timeline, TimeSeries

_MAX_DRIFT_SUBJECTS = 12
_DARKEST_SHIFT = 0.2


@dataclass(frozen=True)
class _Curve:
    """A series of a chart, whose value in a period is `get_value(period)`."""

    name: str
    get_value: Callable[[BacktestPeriod], float | None]
    style: Style = "line"
    color: Color = "primary"


def build_backtest_charts(backtest: Backtest) -> list[Block]:
    """Return the charts of `backtest`; none if it has only one period."""
    periods = backtest.periods
    if len(periods) < 2:
        return []
    days = _find_start_days(backtest)
    timeline = _build_timeline(periods, days) if days else None

    def plot_curves(caption: str, curves: Sequence[_Curve], unit: str = "") -> list[Block]:
        if all(curves[0].get_value(period) is None for period in periods):
            return []
        if timeline:
            return [_plot_over_dates(timeline, periods, days, caption, curves, unit)]
        return [_plot_over_numbers(backtest, caption, curves, unit)]

    blocks = [
        *plot_curves("Log loss; lower is better", _list_log_loss_curves()),
        *plot_curves("AUC; higher is better", _list_auc_curves()),
        *plot_curves(f"The rate of {backtest.positive_class!r}", _list_rate_curves(), "%"),
    ]
    if not timeline:
        drift_counts = _Curve("", lambda period: len(period.drifted), "bars")
        return blocks + plot_curves("The number of subjects that drifted", [drift_counts])
    if any(period.drifts for period in periods):
        blocks.append(_plot_drift(timeline, periods, days))
    note = Text(text="Green marks show when a version went into service.", tone="note", detail=True)
    return [note, *blocks]


def _list_log_loss_curves() -> list[_Curve]:
    return [
        _Curve("Retrained", lambda period: period.log_loss),
        _Curve("Never retrained", lambda period: period.never_retrained.log_loss, "dashed"),
        _Curve("Baseline", lambda period: period.baseline_log_loss, color="muted"),
        _Curve(
            "Challenger held back",
            lambda period: None if period.promoted else period.log_loss,
            "points",
            "secondary",
        ),
    ]


def _list_auc_curves() -> list[_Curve]:
    return [
        _Curve("Retrained", lambda period: period.auc),
        _Curve("Never retrained", lambda period: period.never_retrained.auc, "dashed"),
    ]


def _list_rate_curves() -> list[_Curve]:
    def to_percent(rate: float | None) -> float | None:
        return None if rate is None else 100 * rate

    return [
        _Curve("Predicted", lambda period: to_percent(period.predicted_rate)),
        _Curve(
            "Never retrained",
            lambda period: to_percent(period.never_retrained.predicted_rate),
            "dashed",
        ),
        _Curve("Observed", lambda period: to_percent(period.observed_rate), color="secondary"),
    ]


def _find_start_days(backtest: Backtest) -> list[date]:
    """Return the date of each period's start; empty unless they are distinct dates."""
    if not backtest.is_dated:
        return []
    days = [datetime.fromisoformat(period.start).date() for period in backtest.periods]
    return days if len(set(days)) == len(days) else []


def _build_timeline(periods: Sequence[BacktestPeriod], days: Sequence[date]) -> Timeline:
    # Calendar months differ in length, and periods without rows are skipped.
    period_days = min((later - earlier).days for earlier, later in pairwise(days))
    promotions = [
        (day, period.version) for day, period in zip(days, periods, strict=True) if period.promoted
    ]
    return Timeline(days[0], days[-1], period_days, promotions)


def _plot_over_dates(
    timeline: Timeline,
    periods: Sequence[BacktestPeriod],
    days: Sequence[date],
    caption: str,
    curves: Sequence[_Curve],
    unit: str,
) -> Chart:
    series = []
    for curve in curves:
        points = zip(days, map(curve.get_value, periods), strict=True)
        if values := {day: value for day, value in points if value is not None}:
            series.append(TimeSeries(curve.name, values, curve.style, curve.color))
    return timeline.plot_series(caption, series, unit, from_zero=bool(unit))


def _plot_over_numbers(
    backtest: Backtest, caption: str, curves: Sequence[_Curve], unit: str
) -> Chart:
    """Plot `curves` over numeric starts or, for periods shorter than a day, over their numbers."""
    periods = backtest.periods
    series = []
    for curve in curves:
        values = list(map(curve.get_value, periods))
        if any(value is not None for value in values):
            series.append(
                Series(name=curve.name, values=values, style=curve.style, color=curve.color)
            )
    positions = [
        number if backtest.is_dated else float(period.start)
        for number, period in enumerate(periods, start=1)
    ]
    return LineChart(
        caption=caption,
        x=positions,
        series=series,
        x_title="Period" if backtest.is_dated else "Start of the period",
        y_unit=unit,
        from_zero=bool(unit) or curves[0].style == "bars",
    )


def _plot_drift(
    timeline: Timeline, periods: Sequence[BacktestPeriod], days: Sequence[date]
) -> Chart:
    """Plot a heat map of the subjects that drifted most often or, after those, shifted most."""
    drift_counts = Counter(subject for period in periods for subject in period.drifted)
    max_shifts: dict[str, float] = {}
    for drift in (drift for period in periods for drift in period.drifts):
        max_shifts[drift.subject] = max(max_shifts.get(drift.subject, 0), drift.shift)
    subjects = sorted(max_shifts, key=lambda name: (-drift_counts[name], -max_shifts[name]))
    rows: dict[str, dict[date, float]] = {name: {} for name in subjects[:_MAX_DRIFT_SUBJECTS]}
    highlights: dict[str, set[tuple[str, date]]] = {"New drift": set(), "Continuing drift": set()}

    # A cell is one day, since calendar months lie on no regular grid.
    end_days = [*days[1:], days[-1] + timedelta(timeline.period_days)]
    previously_drifted: list[str] = []
    for period, first_day, end_day in zip(periods, days, end_days, strict=True):
        period_days = [
            first_day + timedelta(offset) for offset in range((end_day - first_day).days)
        ]
        for drift in period.drifts:
            if drift.subject not in rows:
                continue
            rows[drift.subject] |= dict.fromkeys(period_days, min(drift.shift / _DARKEST_SHIFT, 1))
            if drift.subject in period.drifted:
                name = "Continuing drift" if drift.subject in previously_drifted else "New drift"
                highlights[name].update((drift.subject, day) for day in period_days)
        previously_drifted = period.drifted

    caption = "Shift from the training rows of the version in service."
    if len(subjects) > len(rows):
        caption += f" The {len(rows)} that moved most, of {len(subjects):,}."
    daily_timeline = replace(timeline, last_day=end_days[-1] - timedelta(1), period_days=1)
    return daily_timeline.plot_heat_map(caption, rows, highlights)
