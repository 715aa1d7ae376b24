"""The time column as numbers: days since 1970 for dates, or its own values if it is numeric."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.parsing.date_formats import parse_timestamps_by_format
from bayes_tasks.parsing.dates import ISO_FORMAT, MICROSECONDS_PER_DAY

# Each row's time, for each format in which a batch's time column can be parsed.
type TimesByFormat = dict[str, Floats]

# The key in `TimesByFormat` for a column of numbers.
NUMERIC_TIME_FORMAT = "a plain number"

_DAYS_PER_UNIT = {
    "s": 1 / 86_400,
    "min": 1 / 1440,
    "h": 1 / 24,
    "d": 1.0,
    "w": 7.0,
    "mo": 365.25 / 12,
    "y": 365.25,
}
_DURATION = re.compile(
    r"(\d+(?:\.\d+)?) ?(?:(s|min|h|d|w|mo|y)(?:econds?|utes?|ours?|ays?|eeks?|nths?|ears?)?)?"
)
# The date formats that are also numbers.
_COMPACT_DATE_PATTERNS = {"%Y%m%d": r"^(19|20)\d{6}$", "%Y%m": r"^(19|20)\d\d(0[1-9]|1[0-2])$"}


def _validate_duration(duration: str) -> str:
    match = _DURATION.fullmatch(duration)
    if not match or float(match[1]) == 0:
        raise ValueError(f"{duration!r} is not a length of time. Write 36h, 90d, 8w, 6mo or 2y.")
    return duration


Duration = Annotated[str, AfterValidator(_validate_duration)]


def parse_duration_days(duration: str) -> float:
    """Return a valid `duration` such as `8w` in days. A number without a unit is unchanged."""
    match = _DURATION.fullmatch(duration)
    assert match
    return float(match[1]) * _DAYS_PER_UNIT[match[2] or "d"]


@dataclass(frozen=True)
class TimeAxis:
    """The name of the time `column`, and whether its numbers are days since 1970."""

    column: str
    is_date: bool

    def convert_duration(self, duration: str) -> float:
        """Return `duration`, such as `90d`, in the column's units, which a bare number is in."""
        if duration[-1].isalpha() and not self.is_date:
            raise InputError(
                f"data.time: column {self.column!r} holds plain numbers, so {duration!r} has no "
                "meaning there. Give the length as a number in the column's own units."
            )
        return parse_duration_days(duration)

    def format_time(self, time: float) -> str:
        """Return `time` as a number, or as an ISO date with the minutes unless it is midnight."""
        if not self.is_date:
            return f"{time:.15g}"
        timestamp = datetime(1970, 1, 1) + timedelta(days=time)
        return timestamp.isoformat(" ", "minutes").removesuffix(" 00:00")


def parse_time_candidates(
    column: pa.ChunkedArray, time_format: str | None, local: bool = False
) -> TimesByFormat:
    """Return `column`, which has no missing values, parsed in each format that fits all of it.

    One batch may fit both day-first and month-first; `resolve_time_format` decides over all.

    Args:
        time_format: The only format to try; None to infer the candidates.
        local: Whether dates are in each row's own time zone instead of UTC.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        if local and getattr(column.type, "tz", None):
            column = pc.local_timestamp(column)
        microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return {ISO_FORMAT: microseconds.to_numpy() / MICROSECONDS_PER_DAY}

    encoded = pc.utf8_trim_whitespace(column.cast(pa.string())).combine_chunks().dictionary_encode()
    strings = encoded.dictionary
    indices = encoded.indices.to_numpy()

    def parse_dates(date_format: str | None) -> TimesByFormat:
        days_by_format = parse_timestamps_by_format(strings, date_format, local)
        return {name: days[indices] for name, days in days_by_format.items()}

    if time_format is not None:
        return parse_dates(time_format)
    try:
        numeric_times = {NUMERIC_TIME_FORMAT: strings.cast(pa.float64()).to_numpy()[indices]}
        for date_format, pattern in _COMPACT_DATE_PATTERNS.items():
            if pc.all(pc.match_substring_regex(strings, pattern)).as_py():
                return parse_dates(date_format) | numeric_times
    except pa.ArrowInvalid:
        return parse_dates(None)
    return numeric_times


def resolve_time_format(
    batches: Sequence[TimesByFormat], column_name: str
) -> tuple[list[Floats], TimeAxis]:
    """Return the times of each of `batches` in the one format that fits them all, and the axis."""
    common_formats = [name for name in batches[0] if all(name in batch for batch in batches)]
    formats = [name for name in common_formats if name != NUMERIC_TIME_FORMAT] or common_formats
    if not formats:
        return _resolve_mixed_formats(batches, column_name), TimeAxis(column_name, is_date=True)
    chosen_format, *other_formats = formats
    for other_format in other_formats:
        if not all(np.array_equal(batch[chosen_format], batch[other_format]) for batch in batches):
            raise InputError(
                f"data.time: the dates in column {column_name!r} are ambiguous: they fit "
                f"{format_items(formats)}. Set data.time_format to the right one."
            )
    time_axis = TimeAxis(column_name, is_date=chosen_format != NUMERIC_TIME_FORMAT)
    return [batch[chosen_format] for batch in batches], time_axis


def resolve_local_dates(
    batches: Sequence[TimesByFormat], column_name: str
) -> list[np.ndarray] | None:
    """Return each row's calendar date for `batches` parsed with `local`; None for numeric times."""
    batch_days, time_axis = resolve_time_format(batches, column_name)
    if not time_axis.is_date:
        return None
    return [np.floor(days).astype(np.int64).astype("datetime64[D]") for days in batch_days]


def _resolve_mixed_formats(batches: Sequence[TimesByFormat], column_name: str) -> list[Floats]:
    """Return the times of `batches` if some have typed or ISO dates and the rest share a format."""
    other_batches = [batch for batch in batches if ISO_FORMAT not in batch]
    has_numeric_times = any(NUMERIC_TIME_FORMAT in batch for batch in other_batches)
    if len(other_batches) == len(batches) or has_numeric_times:
        raise InputError(
            f"data.time: column {column_name!r} does not have the same format throughout. Export "
            "it in one format, such as 2026-01-31."
        )
    other_times = iter(resolve_time_format(other_batches, column_name)[0])
    return [batch[ISO_FORMAT] if ISO_FORMAT in batch else next(other_times) for batch in batches]
