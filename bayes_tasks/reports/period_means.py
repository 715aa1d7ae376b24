"""Average daily values and their intervals over the periods of a timeline."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from math import hypot, inf
from typing import NamedTuple

from bayes_tasks.reports.document import Color, Style
from bayes_tasks.reports.timelines import Timeline, TimeSeries

_Z_95 = 1.96


class Point(NamedTuple):
    """A `value` on one `day`, with its `weight` in a mean and its 95% `interval`, if known."""

    day: date
    value: float
    weight: float
    interval: tuple[float, float] | None = None

    @classmethod
    def from_error(
        cls, day: date, value: float, weight: float, standard_error: float, maximum: float = inf
    ) -> Point:
        """Return a point with a normal interval, which is kept between 0 and `maximum`."""
        margin = _Z_95 * standard_error
        return cls(day, value, weight, (max(value - margin, 0), min(value + margin, maximum)))


def average_by_period(
    timeline: Timeline,
    points: Iterable[Point],
    name: str = "",
    style: Style = "line",
    color: Color = "primary",
    scale: float = 1,
) -> TimeSeries:
    """Return the weighted mean of the `points` in each period of `timeline`, times `scale`.

    The points are taken as independent. A period has an interval if all its points have one.
    """
    points_by_period = defaultdict(list)
    for point in points:
        if timeline.first_day <= point.day <= timeline.last_day:
            points_by_period[timeline.get_period_start(point.day)].append(point)
    values = {}
    band = {}
    for period_start, members in points_by_period.items():
        factor = scale / sum(point.weight for point in members)
        mean = factor * sum(point.weight * point.value for point in members)
        values[period_start] = mean
        margins = [
            [factor * point.weight * (bound - point.value) for bound in point.interval]
            for point in members
            if point.interval
        ]
        if len(margins) == len(members):
            lower_margins, upper_margins = zip(*margins, strict=True)
            band[period_start] = (mean - hypot(*lower_margins), mean + hypot(*upper_margins))
    return TimeSeries(name, values, style, color, band)
