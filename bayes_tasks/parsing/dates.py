"""Parsing of dates and timestamps in a known format, as local times with their zones."""

import re
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pandas as pd

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.parsing import text
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.parsing.time_zones import (
    CLOCKS,
    ZONE_PATTERN,
    Clock,
    TimeZone,
    parse_iso_offsets,
    parse_zone,
    split_zones,
)

ISO_FORMAT = "ISO8601"
MICROSECONDS_PER_DAY = 86_400e6
_MICROSECONDS_PER_MINUTE = 60e6

YEAR_FIRST_PATTERN = r"^\d{4}[-/.]\d\d?[-/.]\d"
_LEADING_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\w{1,3}[-/.](?:\d{4}|\d\d\b))(?s:.*)"
ORDINAL_SUFFIX = "(?:st|nd|rd|th)"
_CLOCK_DIGITS = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?"
TIME_PATTERN = rf"{_CLOCK_DIGITS}(?i: ?[ap]\.?m\.?)?( ?{ZONE_PATTERN})?"
TIME_FIELDS = (
    r"(?i)(?:T|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<meridiem>[ap])\.?m\.?)?"
)
_MIDNIGHT_PATTERN = r"(?i)[ T](0?0:00(:00(\.0+)?)?($|[^:.\d])|12[:.]00([:.]0+)* ?a)"
_TIME_DIRECTIVES = r"(?:T|,? +(?:at )?|:)?%[HI].*?(?= %Y|$)"
_ZONE_DIRECTIVE = r" ?(?:%:?z|%Z|(?<![%A-Z])(?:Z|[A-Z]{3,5})\b)"
# Each has a pattern, its replacement, and a pattern of the formats that read the original text.
_REWRITE_RULES = (
    (r"(\d \d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3", r"\.%M"),
    (r"(\d\d,? \d\d?)\.(\d\d)( |$)", r"\1:\2\3", r"\.%M"),
    (r"^(\d\d/?[A-Za-z]{3}/?\d+):", r"\1 ", ":%H"),
    (r"^(\d{8})[_ ](\d\d)(\d\d)(\d\d)\b", r"\1 \2:\3:\4", "%H%M"),
    (rf"(\d)(?:{ORDINAL_SUFFIX}| Uhr)\b", r"\1", "%dth| Uhr"),
)


class Timestamps(NamedTuple):
    """Parsed timestamps.

    Attributes:
        local_microseconds: Since 1970-01-01 on each value's own clock; NaN if it has no date.
        zone_indices: The index of each value's zone in `zones`.
    """

    local_microseconds: Floats
    zone_indices: NDArray[np.int32]
    zones: list[TimeZone]

    @classmethod
    def from_naive(cls, microseconds: Floats) -> Self:
        return cls(microseconds, np.zeros(len(microseconds), np.int32), [TimeZone("naive")])

    @property
    def local_days(self) -> Floats:
        return self.local_microseconds / MICROSECONDS_PER_DAY

    @property
    def offset_minutes(self) -> Floats:
        """Each value's offset from UTC; NaN if it is unknown."""
        return np.array([zone.offset_minutes for zone in self.zones])[self.zone_indices]

    @property
    def utc_days(self) -> Floats:
        """The days since 1970-01-01 in UTC. An unknown offset counts as 0."""
        offsets = np.nan_to_num(self.offset_minutes) * _MICROSECONDS_PER_MINUTE
        return (self.local_microseconds - offsets) / MICROSECONDS_PER_DAY

    def get_clock_mask(self, clock: Clock) -> Mask:
        """Return the mask of the values that were parsed and are given in `clock`."""
        has_clock = np.array([zone.clock == clock for zone in self.zones], bool)
        return has_clock[self.zone_indices] & ~np.isnan(self.local_microseconds)

    def list_clocks(self, mask: Mask) -> tuple[Clock, ...]:
        """Return the clocks that occur among the values in `mask`."""
        return tuple(clock for clock in CLOCKS if (self.get_clock_mask(clock) & mask).any())


def parse_timestamps(column: ParsedColumn, date_format: str | None) -> Timestamps:
    """Parse `column.values`, which are typed, strings or numbers such as 20250131.

    Typed dates, times of day and text that starts with the year need no `date_format`. The last are
    in the order year, month, day unless `date_format` has the order year, day, month.
    """
    dtype = column.values.type
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        timestamps = _convert_typed_values(column.values)
    else:
        timestamps = _parse_mixed_strings(column.identifiers, date_format)
    microseconds = np.where(column.missing_mask, np.nan, timestamps.local_microseconds)
    return timestamps._replace(local_microseconds=microseconds)


def parse_leading_dates(column: ParsedColumn, date_format: str | None) -> Floats:
    """Return `column.values` as local days. A date that other text follows is read as its day."""
    days = parse_timestamps(column, date_format).local_days
    is_unparsed = np.isnan(days) & ~column.missing_mask
    if is_unparsed.any():
        unparsed = column.identifiers.filter(is_unparsed)
        dates = pc.replace_substring_regex(unparsed, _LEADING_DATE, r"\1")
        days[is_unparsed] = _parse_mixed_strings(dates, date_format).local_days
    return days


def parse_strings(strings: pa.Array, date_format: str) -> Timestamps:
    """Parse `strings` in `date_format`. A time of day and a zone need not be part of the format."""
    if date_format == ISO_FORMAT and (timestamps := _cast_iso_strings(strings)):
        return timestamps
    if digit_count := count_format_digits(date_format):
        # As an integer, 01022025 has lost its leading zero.
        strings = pc.replace_substring_regex(strings, rf"^(\d{{{digit_count - 1}}})$", r"0\1")
    naive, zone_texts = split_zones(_normalize_notation(strings, date_format))
    zones = [parse_zone(zone_text) for zone_text in zone_texts.dictionary.to_pylist()]
    microseconds = _parse_naive_strings(naive, date_format)
    return Timestamps(microseconds, np.asarray(zone_texts.indices), zones)


def is_day_before_month(date_format: str | None) -> bool:
    """Return whether `date_format` starts with a four-digit year that the day follows."""
    return bool(re.match(r"%Y.?%d", date_format or ""))


def count_format_digits(date_format: str) -> int:
    """Return the length of a date in `date_format` if it has only digits, and otherwise 0."""
    if not re.fullmatch("(%[YymdjHMS])+", date_format):
        return 0
    return len(date_format) + 2 * date_format.count("%Y") + date_format.count("%j")


def has_time_directive(date_format: str) -> bool:
    return bool(re.search(_TIME_DIRECTIVES, date_format))


def strip_times(strings: pa.Array) -> pa.Array:
    """Return `strings` without their times of day and zones."""
    return _strip_naive_times(split_zones(_normalize_notation(strings))[0])


def collapse_times(strings: pa.Array) -> pa.Array:
    """Return `strings` with one time of day for all but midnight, so that a day has few values."""
    is_midnight = text.match_pattern(strings, _MIDNIGHT_PATTERN)
    normalized = _normalize_notation(strings)
    collapsed = pc.replace_substring_regex(normalized, _CLOCK_DIGITS, "01:00", max_replacements=1)
    return pc.if_else(is_midnight, strings, collapsed)


def append_zone_name(strings: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Return `strings`, which are values of `dtype`, with its IANA zone if it has one."""
    name = parse_zone(getattr(dtype, "tz", None) or "").name
    return pc.binary_join_element_wise(strings, f"[{name}]", "") if name else strings


def convert_to_zone(utc_days: Floats, zone_name: str) -> Floats:
    """Return the local times in the IANA zone `zone_name` of `utc_days`, which has no NaN."""
    microseconds = np.round(utc_days * MICROSECONDS_PER_DAY).astype(np.int64)
    timestamps = pa.array(microseconds, pa.timestamp("us", zone_name))
    return _convert_typed_values(timestamps).local_days


def convert_from_zone(local_days: Floats, zone_name: str) -> Floats:
    """Return in UTC the `local_days` of the IANA zone `zone_name`, which have no NaN."""
    microseconds = np.round(local_days * MICROSECONDS_PER_DAY).astype(np.int64)
    naive = pa.array(microseconds, pa.timestamp("us"))
    zoned = pc.assume_timezone(naive, zone_name, ambiguous="earliest", nonexistent="latest")
    return _to_microseconds(zoned) / MICROSECONDS_PER_DAY


def format_days(days: Floats) -> list[str]:
    """Return `days` as ISO dates, rounded up to whole days."""
    return [str(day) for day in np.ceil(days).astype("datetime64[D]")]


def _to_microseconds(values: pa.Array) -> Floats:
    integers = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(integers.cast(pa.float64(), safe=False))


def _convert_typed_values(values: pa.Array) -> Timestamps:
    zone_name = getattr(values.type, "tz", None)
    if not zone_name:
        return Timestamps.from_naive(_to_microseconds(values))
    local_microseconds = _to_microseconds(pc.local_timestamp(values))
    offsets = np.nan_to_num(local_microseconds - _to_microseconds(values))
    minutes, indices = np.unique((offsets / _MICROSECONDS_PER_MINUTE).round(), return_inverse=True)
    name = parse_zone(zone_name).name
    zones = [TimeZone("local" if name or offset else "utc", offset, name) for offset in minutes]
    return Timestamps(local_microseconds, indices.astype(np.int32), zones)


def _cast_iso_strings(strings: pa.Array) -> Timestamps | None:
    """Parse `strings` with Arrow; None unless all are ISO 8601, and all or none have an offset."""
    for zone_name in None, "UTC":
        with suppress(pa.ArrowInvalid):
            # The first string is tried alone, because a cast converts every value before it fails.
            strings[:1].cast(pa.timestamp("us", zone_name))
            microseconds = _to_microseconds(strings.cast(pa.timestamp("us", zone_name)))
            if zone_name is None:
                return Timestamps.from_naive(microseconds)
            zones, indices = parse_iso_offsets(strings)
            offsets = np.array([zone.offset_minutes for zone in zones])[indices]
            return Timestamps(microseconds + offsets * _MICROSECONDS_PER_MINUTE, indices, zones)
    return None


def _parse_mixed_strings(strings: pa.Array, date_format: str | None) -> Timestamps:
    if date_format and is_day_before_month(date_format):
        return parse_strings(strings, date_format)
    if timestamps := _cast_iso_strings(strings):
        return timestamps
    strings = pc.replace_substring_regex(strings, rf"^({TIME_PATTERN})$", r"1970-01-01 \1")
    is_iso = text.match_pattern(strings, YEAR_FIRST_PATTERN)
    microseconds = np.full(len(strings), np.nan)
    zone_indices = np.zeros(len(strings), np.int32)
    zones = [TimeZone("naive")]
    for mask, group_format in (is_iso, ISO_FORMAT), (~is_iso, date_format):
        if group_format and mask.any():
            group = parse_strings(strings.filter(mask), group_format)
            microseconds[mask] = group.local_microseconds
            zone_indices[mask] = group.zone_indices + len(zones)
            zones += group.zones
    return Timestamps(microseconds, zone_indices, zones)


def _normalize_notation(strings: pa.Array, date_format: str = "") -> pa.Array:
    """Return `strings` with times such as Oracle's `14.00.00` as `14:00:00`, and `31st` as `31`."""
    for pattern, replacement, format_pattern in _REWRITE_RULES:
        if not re.search(format_pattern, date_format):
            strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def _strip_naive_times(strings: pa.Array) -> pa.Array:
    dates = pc.utf8_trim(pc.replace_substring_regex(strings, TIME_FIELDS, " "), " ,")
    return pc.replace_substring_regex(dates, "  +", " ")


def _parse_naive_strings(strings: pa.Array, date_format: str) -> Floats:
    """Return the microseconds of `strings`, which have no zone; NaN where parsing fails."""
    date_format = re.sub(_ZONE_DIRECTIVE, "", date_format)
    microseconds = np.full(len(strings), np.nan)
    if date_format == ISO_FORMAT or has_time_directive(date_format):
        microseconds = _parse_microseconds(strings, date_format)
    # A time of day is unambiguous, so it is also read in any other form than that of the format.
    is_unparsed = np.isnan(microseconds) & text.to_mask(strings.is_valid())
    day_format = re.sub(_TIME_DIRECTIVES, "", date_format)
    if day_format and is_unparsed.any():
        unparsed = strings.filter(is_unparsed)
        dates = _strip_naive_times(unparsed).dictionary_encode()
        midnights = _parse_microseconds(dates.dictionary, day_format)[dates.indices]
        microseconds[is_unparsed] = midnights + _parse_time_of_day(unparsed)
    return microseconds


def _parse_microseconds(strings: pa.Array, date_format: str) -> Floats:
    timestamps = pd.to_datetime(strings.to_pandas(), errors="coerce", format=date_format, utc=True)
    elapsed = timestamps.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    microseconds = elapsed / np.timedelta64(1, "us")
    # pandas reads the words `now` and `today` as the current time in every format.
    return np.where(text.match_pattern(strings, r"\d"), microseconds, np.nan)


def _parse_time_of_day(strings: pa.Array) -> Floats:
    """Return microseconds since midnight: 0 if a string has no time, NaN if it is invalid."""
    fields = pc.extract_regex(strings, TIME_FIELDS)

    def get_field(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(fields, name).fill_null(""))

    def parse_field(name: str) -> Floats:
        digits = pc.utf8_lpad(pc.replace_substring(get_field(name), ",", "."), 1, "0")
        return np.asarray(digits.cast(pa.float64()))

    hour, minute, second = map(parse_field, ("hour", "minute", "second"))
    meridiem = get_field("meridiem").to_numpy(zero_copy_only=False)
    is_24_hour = meridiem == ""
    is_valid = (hour <= np.where(is_24_hour, 24, 12)) & (minute < 60) & (second < 61)
    hour = np.where(is_24_hour, hour, hour % 12 + np.where(meridiem == "p", 12, 0))
    microseconds = (60 * hour + minute) * _MICROSECONDS_PER_MINUTE + np.round(second * 1e6)
    return np.where(is_valid, microseconds, np.nan)
