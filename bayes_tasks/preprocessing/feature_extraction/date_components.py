"""The components of a date: its day, hour, weekday and month, and its distance from another."""

from typing import Literal

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.parsing.dates import format_days
from bayes_tasks.parsing.text import to_string_array

DateComponent = Literal["date", "hour", "weekday", "month", "distance", "sentinel"]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
# The state names of the components that are categorical.
COMPONENT_STATES = {"weekday": WEEKDAYS, "month": MONTHS}
# The state of the component `sentinel` for every real date.
_NO_SENTINEL_STATE = "none"

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400
_EPOCH_WEEKDAY = WEEKDAYS.index("Thursday")
_DISTANCE_DECIMALS = 5


def compute_date_component(days: Floats, component: DateComponent) -> Floats:
    """Return `component` of each timestamp as a number; NaN where `days` is NaN.

    Args:
        days: Days since 1970 or, for `distance`, the differences between two dates.
    """
    seconds = np.round(days * _SECONDS_PER_DAY)
    if component == "distance":
        return np.round(seconds / _SECONDS_PER_DAY, _DISTANCE_DECIMALS)
    if component == "hour":
        return seconds // _SECONDS_PER_HOUR % 24
    whole_days = seconds // _SECONDS_PER_DAY
    if component == "weekday":
        return (whole_days + _EPOCH_WEEKDAY) % 7
    if component == "month":
        months = np.nan_to_num(whole_days).astype("datetime64[D]").astype("datetime64[M]")
        return np.where(np.isnan(days), np.nan, months.astype(np.int64) % 12)
    return whole_days


def list_sentinel_states(rules: DateRules) -> tuple[str, ...]:
    """Return the states of the component `sentinel`, by `DateValues.sentinel_codes`."""
    return (_NO_SENTINEL_STATE, *format_days(np.array(rules.sentinels, float)))


def to_feature_array(numbers: Floats, component: DateComponent | None = None) -> pa.Array:
    """Return `numbers` in the Arrow type of `component`: dates, names or floats; null for NaN."""
    is_missing = np.isnan(numbers)
    if component != "date" and component not in COMPONENT_STATES:
        return pa.array(numbers, mask=is_missing)
    integers = pa.array(np.nan_to_num(numbers).astype(np.int32), mask=is_missing)
    if component == "date":
        return integers.cast(pa.date32())
    return pa.DictionaryArray.from_arrays(integers, to_string_array(COMPONENT_STATES[component]))
