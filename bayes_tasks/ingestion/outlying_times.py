"""Detection of the few rows that are dated far after all others, as by 2062 typed for 2026."""

import numpy as np

from bayes_tasks.core.arrays import Floats

# An outlier follows an interval without rows that is this many times the longest recent one.
_MIN_INTERVAL_RATIO = 3
# No more than this fraction of the rows is outlying, unless it is one row.
_MAX_FRACTION = 0.05
_MIN_ROWS = 10
# After a short interval, only a few rows are outliers: more are a resumption after a pause.
_SHORT_INTERVAL_DAYS = 7
_SHORT_INTERVAL_MAX_ROWS = 3
# A long interval is that of a mistyped year, which a number of rows may share.
_LONG_INTERVAL_DAYS = 300
_LONG_INTERVAL_MAX_ROWS = 20
_LONG_INTERVAL_MAX_FRACTION = 0.005
_DISTANT_INTERVAL_FACTOR = 10
# For plain numbers, both intervals are multiples of the span of the recent times.
_SHORT_INTERVAL_SPANS = 0.5
_LONG_INTERVAL_SPANS = 10


def find_latest_regular_time(times: Floats, is_date: bool) -> float:
    """Return the latest of `times` that is no outlier; minus infinity if there are none.

    Outliers are few, and an interval without rows separates them from the rest. The result
    depends on `times` alone, not on the present date, so that a run can be repeated.

    Args:
        is_date: Whether `times` are days.
    """
    latest_time = _find_last_before_outliers(times, is_date)
    # Distant outliers count towards the limit on the number of nearer ones, and so hide them.
    if (times > latest_time).any():
        return _find_last_before_outliers(times[times <= latest_time], is_date)
    return latest_time


def _find_last_before_outliers(times: Floats, is_date: bool) -> float:
    """Return the time before the first interval of `times` that only outliers follow."""
    row_count = len(times)
    if row_count < _MIN_ROWS:
        return float(times.max(initial=-np.inf))
    median_index = row_count // 2
    later_half = np.sort(np.partition(times, median_index)[median_index:])
    candidate_count = max(int(_MAX_FRACTION * row_count), 1)
    recent_times = later_half[:-candidate_count]
    # The interval before each candidate, and the number of rows from that candidate on.
    tail_times = later_half[-candidate_count - 1 :]
    intervals = np.diff(tail_times)
    remaining_counts = np.arange(candidate_count, 0, -1)

    short_interval: float = _SHORT_INTERVAL_DAYS
    long_interval: float = _LONG_INTERVAL_DAYS
    if not is_date:
        span = recent_times[-1] - recent_times[0]
        short_interval = _SHORT_INTERVAL_SPANS * span
        long_interval = _LONG_INTERVAL_SPANS * span
    long_max_rows = max(_LONG_INTERVAL_MAX_ROWS, _LONG_INTERVAL_MAX_FRACTION * row_count)
    is_short_outlier = (intervals > short_interval) & (remaining_counts <= _SHORT_INTERVAL_MAX_ROWS)
    is_long_outlier = (intervals > long_interval) & (remaining_counts <= long_max_rows)
    # No pause is this long, so any of the candidates may follow it, as with 9999-12-31.
    is_long_outlier |= intervals > _DISTANT_INTERVAL_FACTOR * long_interval
    is_unusual = intervals > _MIN_INTERVAL_RATIO * np.diff(recent_times).max()
    starts = np.flatnonzero(is_unusual & (is_short_outlier | is_long_outlier))
    return float(tail_times[starts[0] if len(starts) else -1])
