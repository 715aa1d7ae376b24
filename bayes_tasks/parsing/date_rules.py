"""What training shows about a column of dates, and the reading of its values by those rules."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import ConfigDict

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.parsing import text
from bayes_tasks.parsing.dates import (
    YEAR_FIRST_PATTERN,
    Timestamps,
    convert_from_zone,
    convert_to_zone,
    parse_leading_dates,
    parse_timestamps,
)
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.parsing.time_zones import Clock

_EPOCH_YEAR = 1970
_PLAUSIBLE_YEARS = (1000, 2199)
# With more different days than this, and most of them in other years, the calendar is another one.
_MAX_IMPLAUSIBLE_DAYS = 10
# A cluster of few days is made of sentinels if it is this far from every other date, both in days
# and in multiples of the median distance between consecutive dates.
_MAX_CLUSTER_DAYS = 3
_MIN_SENTINEL_GAP_DAYS = 5 * 365
_MIN_SENTINEL_GAP_RATIO = 20
_MIN_SENTINEL_ROWS = 5
_MAX_SENTINELS = 5
# Two-digit years that are at most this far apart belong to one period.
_MAX_YEAR_GAP = 3


class DateValues(NamedTuple):
    """The values of a date column, with one entry for each of `ParsedColumn.values`.

    Attributes:
        days: Since 1970 on the model's clock; NaN for a sentinel and where there is no date.
        utc_days: The same in UTC; NaN also where the offset is unknown.
        sentinel_codes: 0 for a date, and from 1 for each of `DateRules.sentinels`; else NaN.
        unmatched_mask: The times that cannot be put on the model's clock.
        zoneless_mask: The times of day that have no zone, and get none from `DateRules.zone`.
    """

    days: Floats
    utc_days: Floats
    sentinel_codes: Floats
    unmatched_mask: Mask
    zoneless_mask: Mask


class DateRules(StoredModel):
    """How a column's dates are read, apart from their format.

    Attributes:
        clocks: How training's times were given; empty if it had only whole days. If all were in
            UTC, every time is converted to UTC, and otherwise it is read on its own clock. With
            None, every time is converted to UTC, and one without a zone is taken to be in UTC.
        zone: The IANA zone of all of training's times. Times in UTC are converted to it, and
            times without a zone are taken to be in it.
        sentinels: The days since 1970 that stand for no date, such as 9999-12-31.
        year_range: The first and the last plausible year. Any other date is unreadable.
        max_short_year: A later two-digit year is moved back by a century; None to move none.
    """

    model_config = ConfigDict(frozen=True)

    clocks: tuple[Clock, ...] | None = None
    zone: str | None = None
    sentinels: tuple[int, ...] = ()
    year_range: tuple[int, int] | None = None
    max_short_year: int | None = None

    @classmethod
    def from_timestamps(cls, timestamps: Timestamps, row_counts: Floats, date_format: str) -> Self:
        """Infer the rules of distinct `timestamps` in `date_format`, which have `row_counts`."""
        is_parsed = np.isfinite(timestamps.local_microseconds) & (row_counts > 0)
        local_days = timestamps.local_days
        max_short_year = None
        if "%y" in date_format:
            max_short_year = _choose_max_short_year(_get_years(local_days[is_parsed]))
            local_days = _move_back_century(local_days, max_short_year)
        days, day_indices = np.unique(np.floor(local_days[is_parsed]), return_inverse=True)
        day_counts = np.bincount(day_indices, row_counts[is_parsed])

        year_range: tuple[int, int] | None = _PLAUSIBLE_YEARS
        is_implausible = ~_is_in_years(days, year_range)
        if is_implausible.sum() > max(_MAX_IMPLAUSIBLE_DAYS, len(days) / 2):
            year_range = None
            is_implausible[:] = False
        is_sentinel = (is_implausible | _is_isolated(days)) & (day_counts >= _MIN_SENTINEL_ROWS)
        by_frequency = np.argsort(-day_counts[is_sentinel], kind="stable")
        sentinels = np.sort(days[is_sentinel][by_frequency[:_MAX_SENTINELS]])

        is_date = is_parsed & ~np.isin(np.floor(local_days), [*sentinels, *days[is_implausible]])
        has_time = is_date & (local_days % 1 > 0)
        zones = [timestamps.zones[index] for index in np.unique(timestamps.zone_indices[has_time])]
        zone_names = {zone.name for zone in zones}
        return cls(
            clocks=timestamps.list_clocks(has_time),
            zone=zone_names.pop() if len(zone_names) == 1 else None,
            sentinels=tuple(sentinels.astype(int).tolist()),
            year_range=year_range,
            max_short_year=max_short_year,
        )

    @property
    def is_zoned(self) -> bool:
        """Whether every time in training had a zone."""
        return bool(self.clocks) and "naive" not in (self.clocks or ())

    def read_local_days(self, column: ParsedColumn, date_format: str | None) -> Floats:
        """Return `column.values` as days on their own clocks, sentinels included; else NaN."""
        days = parse_leading_dates(column, date_format)
        return self._correct_century(days, column)

    def read_values(self, column: ParsedColumn, date_format: str | None) -> DateValues:
        """Return `column.values`, whose text is in `date_format`, on the model's clock."""
        timestamps = parse_timestamps(column, date_format)
        local_days = self._correct_century(timestamps.local_days, column)
        utc_days = timestamps.utc_days + (local_days - timestamps.local_days).round()
        is_date = _is_in_years(local_days, self.year_range)
        sentinel_codes = np.where(is_date, 0, np.nan)
        for code, sentinel in enumerate(self.sentinels, start=1):
            # A time zone may have moved the sentinel to the adjacent day.
            is_sentinel = (np.abs(np.floor(local_days) - sentinel) <= 1) & ~(sentinel_codes > 0)
            sentinel_codes[is_sentinel | (np.floor(local_days) == sentinel)] = code
        is_date = sentinel_codes == 0

        has_offset = ~np.isnan(timestamps.offset_minutes)
        days = local_days.copy()
        is_unmatched = np.zeros(len(days), bool)
        if self.clocks is None:
            days = utc_days
        elif self.clocks == ("utc",):
            days = utc_days
            is_unmatched = ~has_offset & (local_days % 1 > 0)
        elif self.clocks and "utc" not in self.clocks:
            is_utc = is_date & timestamps.get_clock_mask("utc")
            if self.zone:
                days[is_utc] = convert_to_zone(utc_days[is_utc], self.zone)
            else:
                is_unmatched = is_utc
        is_naive = is_date & timestamps.get_clock_mask("naive")
        if self.zone:
            utc_days[is_naive] = convert_from_zone(local_days[is_naive], self.zone)
            has_offset |= is_naive
        return DateValues(
            days=np.where(is_date, days, np.nan),
            utc_days=np.where(is_date & has_offset, utc_days, np.nan),
            sentinel_codes=sentinel_codes,
            unmatched_mask=is_unmatched & is_date,
            zoneless_mask=is_naive & ~has_offset & (local_days % 1 > 0),
        )

    def validate_clock(self, column: ParsedColumn, unmatched_mask: Mask) -> None:
        """Raise InputError if a row of `column` has a value in `unmatched_mask`."""
        value = find_first_text(column, unmatched_mask)
        if value is None:
            return
        if self.clocks == ("utc",):
            cause = "has no UTC offset, but the model was trained on times in UTC"
            remedy = "Add the offset, as in 2026-01-31 14:00+01:00, or Z for UTC"
        else:
            cause = "is in UTC, but the model was trained on local times"
            remedy = "Convert the times to local time, or remove the zone if they are local already"
        raise InputError(f"{column.rules.place} holds {value!r}, which {cause}. {remedy}.")

    def _correct_century(self, days: Floats, column: ParsedColumn) -> Floats:
        if self.max_short_year is None:
            return days
        has_full_year = text.match_pattern(column.raw_text, YEAR_FIRST_PATTERN)
        return np.where(has_full_year, days, _move_back_century(days, self.max_short_year))


def find_first_text(column: ParsedColumn, mask: Mask) -> str | None:
    """Return the text of the first row of `column` whose entry of `column.values` is in `mask`."""
    if not mask.any():
        return None
    row_indices = column.expand_to_rows(np.where(mask, np.arange(len(mask)), np.nan), np.nan)
    indices = row_indices[~np.isnan(row_indices)]
    return str(column.raw_text[int(indices[0])].as_py()) if len(indices) else None


def _get_years(days: Floats) -> Ints:
    dates = np.floor(np.nan_to_num(days)).astype("datetime64[D]")
    return dates.astype("datetime64[Y]").astype(np.int64) + _EPOCH_YEAR


def _is_in_years(days: Floats, year_range: tuple[int, int] | None) -> Mask:
    """Return the mask of the `days` that are in `year_range`; if that is None, are not NaN."""
    if year_range is None:
        return ~np.isnan(days)
    bounds = np.array([year_range[0], year_range[1] + 1]) - _EPOCH_YEAR
    start, stop = bounds.astype("datetime64[Y]").astype("datetime64[D]").astype(float)
    return (days >= start) & (days < stop)


def _is_isolated(days: Floats) -> Mask:
    """Return the mask of the ascending `days` in small clusters outside all the larger ones."""
    is_isolated = np.zeros(len(days), bool)
    if len(days) <= _MAX_CLUSTER_DAYS:
        return is_isolated
    gaps = np.diff(days)
    min_gap = max(_MIN_SENTINEL_GAP_DAYS, _MIN_SENTINEL_GAP_RATIO * float(np.median(gaps)))
    clusters = np.append(0, np.cumsum(gaps > min_gap))
    large_clusters = np.flatnonzero(np.bincount(clusters) > _MAX_CLUSTER_DAYS)
    if not len(large_clusters):
        return is_isolated
    return (clusters < large_clusters[0]) | (clusters > large_clusters[-1])


def _choose_max_short_year(years: Ints) -> int | None:
    """Return the year above which `years` belong to the previous century; None if none does.

    `strptime` reads 69 to 99 as 1969 to 1999, and 00 to 68 as 2000 to 2068, which splits the birth
    years 40 to 05 in two. The limit goes in the middle of the longest run of unused years instead.
    """
    years = np.unique(years)
    if len(years) < 2 or not 0 < years[0] + 100 - years[-1] <= _MAX_YEAR_GAP:
        return None
    gaps = np.diff(years)
    if gaps.max() <= _MAX_YEAR_GAP:
        return None
    return int(years[gaps.argmax()] + gaps.max() // 2)


def _move_back_century(days: Floats, max_year: int | None) -> Floats:
    """Return `days`, with those after `max_year` 100 years earlier."""
    if max_year is None:
        return days
    # The hundred years before any date from March 2000 to February 2100 have this many days.
    return np.where(_get_years(days) > max_year, days - 36_525, days)
