"""The division of a time axis into the consecutive periods of a backtest."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from math import isfinite
from typing import Self

import numpy as np
from pydantic import Field
lazy import pandas as pd

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.settings import Settings
from bayes_tasks.ingestion.time_axis import Duration, TimeAxis

# Each period costs a training, so more than this is a mistake in `every`.
MAX_PERIODS = 1000

_CALENDAR_DURATION = re.compile(r"(\d+) ?(mo|y)[a-z]*")
_MONTHS_PER_UNIT = {"mo": 1, "y": 12}
_SECONDS_PER_DAY = 86_400
# Period boundaries are rounded to this many decimals, so that 0.1 + 2 * 0.1 is the time 0.3.
_NUMERIC_DECIMALS = 9


class PeriodSettings(Settings):
    """The periods that a backtest replays."""

    start: str | None = Field(None, description="The start of the first period.")
    every: Duration = Field("1mo", description="The length of a period.")
    end: str | None = Field(None, description="Rows from this time on are ignored.")


@dataclass(frozen=True)
class PeriodGrid:
    """Periods of `length` in the units of `time_axis` or, if it is set, of `month_count` months."""

    time_axis: TimeAxis
    length: float
    month_count: int | None

    @classmethod
    def from_duration(cls, time_axis: TimeAxis, duration: str) -> Self:
        """Return the grid of `duration`. Whole months and years follow the calendar."""
        match = _CALENDAR_DURATION.fullmatch(duration)
        month_count = int(match[1]) * _MONTHS_PER_UNIT[match[2]] if match else None
        return cls(time_axis, time_axis.convert_duration(duration), month_count)

    def parse_time(self, text: str, parameter_name: str) -> float:
        """Return `text`, an ISO 8601 date or else a number, as a time on the axis.

        A date without a time zone is in UTC, as the times of the rows are.
        """
        try:
            time = _parse_iso_days(text) if self.time_axis.is_date else float(text)
        except ValueError:
            time = np.nan
        if not isfinite(time):
            example = "a date, such as 2026-01-31" if self.time_axis.is_date else "a number"
            raise InputError(
                f"{parameter_name}: {text!r} is not a time of the column "
                f"{self.time_axis.column!r}. Give {example}."
            )
        return time

    def choose_start(self, times: Floats) -> float:
        """Return the start of the day or calendar month that has the median of `times`."""
        median = float(np.quantile(times, 0.5, method="higher"))
        if not self.time_axis.is_date:
            return median
        if self.month_count:
            month = np.datetime64(int(np.floor(median)), "D").astype("datetime64[M]")
            month_start = float(month.astype("datetime64[D]").astype(np.int64))
            if month_start > times.min():
                return month_start
        return float(np.floor(median))

    def list_starts(self, start: float, latest_time: float) -> Floats:
        """Return the start of each period, from `start` to the one that has `latest_time`."""
        full_period_count = int((latest_time - start) / self.length)
        if full_period_count >= MAX_PERIODS:
            raise InputError(
                f"every: that length makes {full_period_count + 1:,} periods from "
                f"{self.time_axis.format_time(start)}, each with a training; the limit is "
                f"{MAX_PERIODS:,}. Choose longer periods or a later start."
            )
        # A calendar month may be shorter than `length`, so one more period may fit.
        indices = np.arange(full_period_count + 2)
        if self.time_axis.is_date:
            starts = self._compute_dated_starts(start, indices)
        else:
            starts = np.append(start, (start + indices[1:] * self.length).round(_NUMERIC_DECIMALS))
        return starts[starts <= latest_time]

    def _compute_dated_starts(self, start: float, indices: np.ndarray) -> Floats:
        """Return the start of the periods at `indices`, in days, computed in whole seconds."""
        start_seconds = round(start * _SECONDS_PER_DAY)
        if not self.month_count:
            length_seconds = max(round(self.length * _SECONDS_PER_DAY), 1)
            return (start_seconds + indices * length_seconds) / _SECONDS_PER_DAY
        first = pd.Timestamp(start_seconds, unit="s")
        starts = [first + pd.DateOffset(months=self.month_count * int(index)) for index in indices]
        return np.array([timestamp.timestamp() for timestamp in starts]) / _SECONDS_PER_DAY


def _parse_iso_days(text: str) -> float:
    """Return the ISO 8601 date or timestamp `text` in days since 1970."""
    timestamp = datetime.fromisoformat(text.strip())
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() / _SECONDS_PER_DAY
