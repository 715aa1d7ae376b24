"""Build the status page's plots of scoring volume, predicted rates, drift and metrics."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from math import sqrt

from bayes_tasks.batch.daily_totals import DailyTotals
from bayes_tasks.batch.status import StoreStatus
from bayes_tasks.reports.document import Block, Chart, Section, Text
from bayes_tasks.reports.period_means import Point, average_by_period
from bayes_tasks.reports.sections.live_performance import build_performance_plots
from bayes_tasks.reports.timelines import Timeline

# A longer history is also plotted by week.
MAX_DAILY_POINTS = 90
MAX_DRIFT_SUBJECTS = 12
_DARKEST_SHIFT = 0.2


def build_trend_sections(status: StoreStatus) -> list[Section]:
    """Return plots of recent scoring and metrics by day, and of a longer history by week."""
    totals = status.daily_totals
    sections_by_period: dict[int, list[Section]] = {1: [], 7: []}
    for timeline in _iter_timelines(status, [daily.day for daily in totals], status.time.date()):
        title = "Day by day" if timeline.period_days == 1 else "Week by week"
        section = Section(title=title, blocks=_build_scoring_plots(totals, timeline))
        sections_by_period[timeline.period_days].append(section)
    estimates = [item for daily in totals for item in daily.estimates]
    days = sorted({item.day for item in estimates} | {item.day for item in status.daily_outcomes})
    for timeline in _iter_timelines(status, days, date.min):
        title = "Performance" if timeline.period_days == 1 else "Performance by week"
        blocks = build_performance_plots(estimates, status.daily_outcomes, timeline)
        sections_by_period[timeline.period_days].append(Section(title=title, blocks=blocks))
    return sections_by_period[1] + sections_by_period[7]


def _iter_timelines(status: StoreStatus, days: Sequence[date], today: date) -> Iterator[Timeline]:
    """Yield a daily timeline of the latest of `days` up to `today` and, if needed, a weekly one."""
    if not days:
        return
    promotions = [
        (datetime.fromisoformat(event.time).astimezone(status.zone).date(), str(event.version))
        for event in status.version_changes
    ]
    last_day = max(days[-1], today)
    # After a long pause, the days before it are more useful than an empty plot.
    if (last_day - days[-1]).days >= MAX_DAILY_POINTS / 2:
        last_day = days[-1]
    recent_start = max(days[0], last_day - timedelta(MAX_DAILY_POINTS - 1))
    yield Timeline(recent_start, last_day, 1, promotions)
    if days[0] < recent_start:
        yield Timeline(days[0], last_day, 7, promotions)


def _build_scoring_plots(totals: Sequence[DailyTotals], timeline: Timeline) -> list[Block]:
    row_counts = (Point(daily.day, daily.row_count, 1) for daily in totals)
    row_series = average_by_period(timeline, row_counts, style="bars")
    blocks: list[Block] = [
        Text(text=f"{timeline.first_day} to {timeline.last_day}.", tone="note", detail=True),
        timeline.plot_series("Rows scored per day", [row_series]),
    ]
    summarized = [daily for daily in totals if daily.summarized_row_count]
    if not summarized or summarized[-1].day < timeline.first_day:
        return blocks
    positive_class = summarized[-1].positive_class
    rates = (
        _get_predicted_rate(daily, positive_class)
        for daily in summarized
        if positive_class in daily.probability_sums
    )
    rate_series = average_by_period(timeline, rates, scale=100)
    if rate_series.values:
        caption = f"Predicted rate of {positive_class!r}"
        blocks.append(timeline.plot_series(caption, [rate_series], "%"))
    missing_series = average_by_period(timeline, map(_get_missing_rate, summarized), scale=100)
    blocks.append(timeline.plot_series("Missing or unseen values per 100 rows", [missing_series]))
    if any(daily.shift_sums for daily in summarized if daily.day >= timeline.first_day):
        blocks.append(_plot_drift(summarized, timeline))
    return blocks


def _get_predicted_rate(daily: DailyTotals, class_name: str) -> Point:
    row_count = daily.summarized_row_count
    rate = daily.probability_sums[class_name] / row_count
    if daily.rate_variance_sum is None or class_name != daily.positive_class:
        return Point(daily.day, rate, row_count)
    return Point.from_error(
        daily.day, rate, row_count, sqrt(daily.rate_variance_sum) / row_count, 1
    )


def _get_missing_rate(daily: DailyTotals) -> Point:
    row_count = daily.summarized_row_count
    standard_error = sqrt(daily.missing_variance_sum) / row_count
    return Point.from_error(daily.day, daily.missing_count / row_count, row_count, standard_error)


def _plot_drift(totals: Sequence[DailyTotals], timeline: Timeline) -> Chart:
    """Plot a heat map of the subjects that drifted most recently or, after those, shifted most."""
    started_cells = set()
    drifted_cells = set()
    previous_subjects: set[str] = set()
    total_shifts: dict[str, float] = {}
    for daily in totals:
        if daily.day >= timeline.first_day:
            period_start = timeline.get_period_start(daily.day)
            drifted_cells |= {(subject, period_start) for subject in daily.drifted}
            started_cells |= {
                (subject, period_start) for subject in daily.drifted - previous_subjects
            }
            for subject, shift_sum in daily.shift_sums.items():
                total_shifts[subject] = total_shifts.get(subject, 0) + shift_sum
        previous_subjects = daily.drifted
    last_drift_dates = dict(sorted(drifted_cells))

    def get_sort_key(subject: str) -> tuple[date, float, str]:
        return last_drift_dates.get(subject, date.min), total_shifts[subject], subject

    rows = {}
    for subject in sorted(total_shifts, key=get_sort_key, reverse=True)[:MAX_DRIFT_SUBJECTS]:
        shifts = (
            Point(daily.day, daily.shift_sums[subject] / row_count, row_count)
            for daily in totals
            if subject in daily.shift_sums and (row_count := daily.summarized_row_count)
        )
        rows[subject] = average_by_period(timeline, shifts, scale=1 / _DARKEST_SHIFT).values
    caption = "Shift from training; darker is further."
    if len(total_shifts) > len(rows):
        caption += f" The {len(rows)} that moved most, of {len(total_shifts):,}."
    highlights = {"Drift": started_cells, "Continuing drift": drifted_cells - started_cells}
    return timeline.plot_heat_map(caption, rows, highlights)
