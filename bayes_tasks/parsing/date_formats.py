"""Recognition of dates in text, and inference of their `strptime` format."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pandas.tseries.api import guess_datetime_format

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.parsing import text
from bayes_tasks.parsing.dates import (
    ISO_FORMAT,
    ORDINAL_SUFFIX,
    TIME_FIELDS,
    TIME_PATTERN,
    YEAR_FIRST_PATTERN,
    count_format_digits,
    has_time_directive,
    is_day_before_month,
    parse_strings,
    parse_timestamps,
    strip_times,
)
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.parsing.time_zones import ZONE_PATTERN

# Databases write these for "no date".
ZERO_DATES = ("0", "00000000", "99999999", "0000-00-00", "0000-00-00 00:00:00", "00.00.0000")
MIN_DATE_FRACTION = 0.9

_FORMAT_SAMPLE_SIZE = 20
# Among dates such as 25/01/31, the last field is the day if it has this many values, and the first
# field at most half as many.
_MIN_DISTINCT_DAYS = 28

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = "(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_EAST_ASIAN_DATE = r"\d{4}([年년] ?)\d\d?([月월] ?)\d\d?([日일])"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d{4}\. \d\d?\. \d\d?\.?|\d\d?\. \d\d?\. \d{4}",
        rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?|{_MONTH}[-/]\d\d?[-/](\d\d|\d{{4}})",
        r"\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})",
        rf"\d\d?({ORDINAL_SUFFIX})?[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}",
        rf"{_MONTH}\.? +\d\d?({ORDINAL_SUFFIX})?(,?| {TIME_PATTERN}) \d{{4}}",
        _EAST_ASIAN_DATE,
    ]
)
_COMPACT_DATE = r"((19|2\d)\d\d|4712|9999)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_TIME = rf"[T_ ]?([01]\d|2[0-3])[0-5]\d([0-5]\d)?({ZONE_PATTERN})?"
_DOTTED_TIME = rf"\d\d?\.\d\d(\.\d\d([.,]\d+)?)?(?i: [ap]m)?( {ZONE_PATTERN})?"
_DATE_PATTERN = (
    rf"^(({_WEEKDAY})?({_DATE})([T:, ]+(at )?({TIME_PATTERN}|{_DOTTED_TIME})( Uhr)?)?"
    rf"|{TIME_PATTERN}|{_COMPACT_DATE}({_COMPACT_TIME}| {TIME_PATTERN})?)$"
)
_SHORT_DATE = r"^(?P<first>\d\d?)(?P<separator>[-/.])\d\d?[-/.](?P<last>\d\d)$"


def match_dates(strings: pa.Array, time_format: str | None = None) -> Mask:
    """Return the mask of the `strings` that look like dates or times, or fit `time_format`."""
    is_date = text.match_pattern(strings, _DATE_PATTERN)
    if not time_format or is_date.all() or not re.search("%[mbBj]", time_format):
        return is_date
    fits_format = ~np.isnan(parse_strings(strings, time_format).local_microseconds)
    if digit_count := count_format_digits(time_format):
        # `strptime` also accepts fields of one digit, and so would accept most small numbers.
        fits_format &= text.match_pattern(strings, rf"^\d{{{digit_count - 1},}}$")
    return is_date | fits_format


def infer_date_formats(column: ParsedColumn, preferred_format: str | None) -> list[str]:
    """Return the formats that parse the most values of `column`, provided that is nearly all.

    Several are returned only if they give different dates and none is `preferred_format`.
    """
    strings = column.identifiers.filter(~column.missing_mask)
    dates = strings.filter(match_dates(strings, preferred_format))
    if not len(dates):
        return []
    needs_no_format = text.match_pattern(dates, rf"{YEAR_FIRST_PATTERN}|^{TIME_PATTERN}$")
    guesses = _guess_formats(dates.filter(~needs_no_format)) or [ISO_FORMAT]
    formats = list(dict.fromkeys(filter(None, [preferred_format, *guesses])))
    days_by_format = {name: parse_timestamps(column, name).local_days for name in formats}
    parsed_counts = {name: np.isfinite(days).sum() for name, days in days_by_format.items()}
    min_count = max(*parsed_counts.values(), MIN_DATE_FRACTION * len(strings))
    best_formats = [name for name in formats if parsed_counts[name] >= min_count]
    if needs_no_format.all() and not is_day_before_month(preferred_format):
        return [ISO_FORMAT] if best_formats and not preferred_format else best_formats[:1]
    all_agree = all(
        np.array_equal(days_by_format[best_formats[0]], days_by_format[name], equal_nan=True)
        for name in best_formats
    )
    return best_formats[:1] if all_agree or preferred_format in best_formats else best_formats


def parse_timestamps_by_format(
    strings: pa.Array, date_format: str | None, local: bool
) -> dict[str, Floats]:
    """Return `strings` as days in UTC under each format that parses all of them, by that format.

    Args:
        date_format: The only format to try; None to guess formats from the first strings.
        local: Whether to return whole days in each record's own time zone instead.
    """
    days_by_format = {}
    for name in [date_format] if date_format else _guess_formats(strings):
        timestamps = parse_strings(strings, name)
        days = np.floor(timestamps.local_days) if local else timestamps.utc_days
        if not np.isnan(days).any():
            days_by_format[name] = days
    return days_by_format


def infer_output_format(date_format: str | None, example: str | None, has_time: bool) -> str:
    """Return a `strftime` format that writes dates like `example`, a value in `date_format`.

    Args:
        example: None if the column has no value, in which case `has_time` adds a time of day.
    """
    example = example or ("2000-01-01 00:00:00" if has_time else "2000-01-01")
    if not date_format or date_format == ISO_FORMAT:
        separator = example[4] if re.match(YEAR_FIRST_PATTERN, example) else "-"
        date_format = separator.join(["%Y", "%m", "%d"])
    if has_time_directive(date_format):
        return re.sub(" ?%[zZ]", "", date_format).replace(".%f", "")
    time = re.search(TIME_FIELDS, example)
    if not time:
        return f"{date_format} %H:%M:%S" if has_time else date_format
    time_format = "%I:%M" if time["meridiem"] else "%H:%M"
    if time["second"]:
        time_format += ":%S"
    if time["meridiem"]:
        time_format += " %p"
    zone = re.fullmatch(rf"( ?{ZONE_PATTERN})?", example[time.end() :])
    separator = example[time.start() : time.start("hour")]
    return date_format + separator + time_format + (zone[0].replace("%", "%%") if zone else "")


def _guess_formats(strings: pa.Array) -> list[str]:
    """Return the plausible formats of the dates in `strings`, without their times of day."""
    sample = strip_times(strings[:_FORMAT_SAMPLE_SIZE]).unique().to_pylist()
    formats = list(dict.fromkeys(name for date in sample for name in _guess_date_formats(date)))
    if not any(re.match(_SHORT_DATE, date) for date in sample):
        return formats
    # Almost every 31/01/25 is also a valid date with the year first, which is the rarer order. It
    # is a candidate only where it would give fewer different years.
    fields = pc.extract_regex(strip_times(strings).unique(), _SHORT_DATE).drop_null()
    first, separators, last = (field.unique() for field in fields.flatten())
    year_first = separators[0].as_py().join(["%y", "%m", "%d"])
    if len(last) >= max(_MIN_DISTINCT_DAYS, 2 * len(first)) and max(last.to_pylist()) <= "31":
        return [year_first]
    return [*formats, year_first] if len(first) < len(last) else formats


def _guess_date_formats(date: str) -> list[str]:
    """Return the plausible formats of one `date`, month first and day first."""
    if re.match(r"\d{4}-\d", date):
        return [ISO_FORMAT]
    if units := re.fullmatch(_EAST_ASIAN_DATE, date):
        return ["%Y{}%m{}%d{}".format(*units.groups())]
    if short_date := re.match(_SHORT_DATE, date):
        orders = ["%m", "%d", "%y"], ["%d", "%m", "%y"]
        return [short_date["separator"].join(order) for order in orders]
    guesses: list[str | None]
    if named_month := re.fullmatch(r"\d\d?([-/. ]*)[A-Za-z]+([-/., ]*)(\d\d|\d{4})", date):
        year = "%y" if len(named_month[3]) == 2 else "%Y"
        guesses = [f"%d{named_month[1]}%b{named_month[2]}{year}"]
    elif named_month := re.fullmatch(r"[A-Za-z]+([-/])\d\d?[-/](\d\d|\d{4})", date):
        year = "%y" if len(named_month[2]) == 2 else "%Y"
        guesses = [named_month[1].join(["%b", "%d", year])]
    else:
        with warnings.catch_warnings(action="ignore"):
            guesses = [guess_datetime_format(date, dayfirst=flag) for flag in (False, True)]
    plausible = [guess for guess in guesses if guess and not is_day_before_month(guess)]
    # May is both a full and an abbreviated month name.
    return [re.sub("%[bB]", month, guess) for guess in plausible for month in ("%b", "%B")]
