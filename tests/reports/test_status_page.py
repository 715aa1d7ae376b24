"""The status page's intervals, and the distributions that it shows."""

from datetime import date, timedelta
from math import sqrt

import pytest

from bayes_tasks.evaluation.distribution_changes import Distribution, describe_change
from bayes_tasks.reports.period_means import Point, average_by_period
from bayes_tasks.reports.timelines import Timeline

MONDAY = date(2026, 1, 5)


def test_interval_of_a_week_narrows_with_the_square_root_of_its_days():
    points = [Point.from_error(MONDAY + timedelta(day), 0.3, 100, 0.02) for day in range(8)]
    points.append(Point(MONDAY + timedelta(8), 0.6, 200))

    series = average_by_period(Timeline(MONDAY, MONDAY + timedelta(13), 7, []), points, scale=100)

    assert list(series.values.values()) == pytest.approx([30, 50])
    margin = 1.96 * 2 / sqrt(7)
    assert series.band == {MONDAY: pytest.approx((30 - margin, 30 + margin))}


@pytest.mark.parametrize(
    ("bin_fractions", "missing_fraction", "expected"),
    [
        (
            [0.25, 0.25, 0.2, 0.1, 0.1, 0.1, 0, 0, 0, 0],
            0,
            "lower by about 60%: the median is about 50 in training, 20 now",
        ),
        ([0] * 9 + [1], 0, "higher: 10.0% of values are >= 90 in training, 100.0% now"),
        ([0.05] * 10, 0.5, "missing: 0.0% of rows in training, 50.0% now"),
    ],
)
def test_change_of_a_number_has_a_direction_and_a_size(bin_fractions, missing_fraction, expected):
    distribution = Distribution(
        labels=["unseen", "missing", *"abcdefghij"],
        expected=[0, 0] + [0.1] * 10,
        actual=[0, missing_fraction, *bin_fractions],
        reference_name="training",
        bin_edges=list(range(10, 100, 10)),
    )
    assert describe_change(distribution) == expected


def test_categories_that_changed_least_are_merged():
    distribution = Distribution(
        labels=["unseen", "missing", *"abcd"],
        expected=[0, 0, 0.4, 0.1, 0.3, 0.2],
        actual=[0, 0, 0.1, 0.1, 0.25, 0.55],
        reference_name="training",
    )

    limited = distribution.limit_labels(2)

    assert limited.labels == ["a", "d", "(all others)"]
    assert (limited.expected, limited.actual) == ([0.4, 0.2, 0.4], [0.1, 0.55, 0.35])
