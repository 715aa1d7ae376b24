"""Inference of the time column's format."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.ingestion.time_axis import (
    parse_time_candidates,
    resolve_local_dates,
    resolve_time_format,
)

# The first has neither a time of day nor a month name that can be abbreviated.
TIMESTAMPS = pd.date_range("2025-05-01", periods=300, freq="7h", tz="UTC")


def parse_days(values, time_format=None):
    candidates = parse_time_candidates(pa.chunked_array([values]), time_format)
    (days,), _ = resolve_time_format([candidates], "at")
    return days.tolist()


@pytest.mark.parametrize(
    "time_format",
    [
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %I:%M %p",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d %b %Y %H:%M",
        "%B %d, %Y, %I:%M%p",
        "%d-%b-%y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S UTC %Y",
        "%Y%m%dT%H%M%S",
    ],
)
def test_format_is_inferred_although_the_first_row_is_ambiguous(time_format):
    expected = [timestamp.timestamp() / 86_400 for timestamp in TIMESTAMPS]
    assert parse_days(list(TIMESTAMPS.strftime(time_format))) == expected


def test_time_of_day_is_optional_and_utc_offset_is_subtracted():
    days = parse_days(["1/13/1970", "1/13/1970 6:00 PM", "1/13/1970 12:00 -06:00", "12/31/9999"])
    assert days == [12, 12.75, 12.75, 2_932_896]
    assert not parse_time_candidates(pa.chunked_array([["1/13/1970 25:61"]]), None)


def test_format_in_the_ambiguity_error_resolves_it():
    with pytest.raises(InputError, match="'%d/%m/%Y'"):
        parse_days(["02/01/1970 12:00"])
    assert parse_days(["02/01/1970 12:00"], "%d/%m/%Y") == [1.5]


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        ("2025-06-01T00:00:00+02:00", None),
        ("2025-06-01 23:30:00-07", None),
        ("01.06.25 00:00 +0200", "%d.%m.%y %H:%M %z"),
        (pd.Timestamp("2025-06-01", tz="Europe/Berlin"), None),
    ],
)
def test_local_date_is_in_the_time_zone_of_the_row(value, time_format):
    candidates = parse_time_candidates(pa.chunked_array([[value]]), time_format, local=True)
    assert resolve_local_dates([candidates], "at")[0] == np.datetime64("2025-06-01")
