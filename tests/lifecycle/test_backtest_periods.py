"""The boundaries of a backtest's periods."""

import numpy as np
import pytest

from bayes_tasks import InputError
from bayes_tasks.ingestion.time_axis import TimeAxis
from bayes_tasks.lifecycle.backtest.periods import PeriodGrid


def list_start_texts(start, every, latest, is_date=True):
    axis = TimeAxis("time", is_date)
    grid = PeriodGrid.from_duration(axis, every)
    starts = grid.list_starts(grid.parse_time(start, "start"), grid.parse_time(latest, "end"))
    return [axis.format_time(time) for time in starts]


@pytest.mark.parametrize(
    ("start", "every", "latest", "expected"),
    [
        ("2026-02-01", "1mo", "2026-03-01", ["2026-02-01", "2026-03-01"]),
        ("2024-01-31", "1 month", "2024-04-29", ["2024-01-31", "2024-02-29", "2024-03-31"]),
        ("2023-03-01", "1y", "2025-02-28", ["2023-03-01", "2024-03-01"]),
        ("2026-01-01", "2w", "2026-01-29", ["2026-01-01", "2026-01-15", "2026-01-29"]),
        ("2026-01-01T02:00+02:00", "8h", "2026-01-01T15:00", ["2026-01-01", "2026-01-01 08:00"]),
    ],
)
def test_dated_periods_follow_the_calendar(start, every, latest, expected):
    assert list_start_texts(start, every, latest) == expected


def test_numeric_boundary_equals_the_time_that_a_row_would_have():
    assert list_start_texts("0.1", "0.1", "0.3", is_date=False) == ["0.1", "0.2", "0.3"]


@pytest.mark.parametrize(("every", "expected"), [("1mo", "2026-02-01"), ("1w", "2026-02-20")])
def test_default_start_is_the_day_or_month_of_the_median(every, expected):
    axis = TimeAxis("time", is_date=True)
    grid = PeriodGrid.from_duration(axis, every)
    times = grid.parse_time("2026-01-01T12:00", "start") + np.arange(101)
    assert axis.format_time(grid.choose_start(times)) == expected


@pytest.mark.parametrize(
    ("start", "every", "is_date", "message"),
    [
        ("01/02/2026", "1mo", True, "start: '01/02/2026' is not a time"),
        ("nan", "1", False, "Give a number"),
        ("2026-01-01", "1h", True, "the limit is 1,000"),
        ("5", "1mo", False, "holds plain numbers"),
    ],
)
def test_invalid_periods_are_rejected(start, every, is_date, message):
    with pytest.raises(InputError, match=message):
        list_start_texts(start, every, "2027-01-01" if is_date else "9", is_date)
