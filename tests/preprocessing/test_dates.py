"""Date formats, time zones and sentinels, compared with the calendar that pandas computes."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayes_tasks import BayesClassifier, InputError, Network
from bayes_tasks.core.arrays import MISSING, UNSEEN
from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.preprocessing.schema import Schema
from tests.model_factories import encode_records

ROW_COUNT = 900
MINUTES = np.random.default_rng(0).integers(380 * 1440, size=ROW_COUNT)
TIMES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(MINUTES, "min"))
# Daylight saving time skips or repeats these hours.
TIMES = TIMES.mask(TIMES.dt.hour.isin([1, 2]), TIMES + pd.Timedelta(hours=2))
LABELS = (TIMES.dt.day_of_week >= 5) | (TIMES.dt.hour < 6)
IS_SENTINEL = np.arange(ROW_COUNT) % 6 == 0


def fit_schema(values, labels=LABELS, **settings):
    return encode_records(pd.DataFrame({"at": values, "y": labels}), "y", **settings)[0]


def read_feature(schema, name, **columns):
    """Return the numbers of the variable `name`, or its codes if it is categorical."""
    partition = schema.encode(pa.table(pd.DataFrame(columns)))
    index = schema.order.index(name)
    return partition.numeric_values.get(index, partition.codes[index])


def to_iso_text(timestamps):
    return timestamps.map(pd.Timestamp.isoformat)


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%y",
        "%m-%d-%y",
        "%y/%m/%d",
        "%d.%m.%y %H:%M",
        "%d.%m.%Y %H:%M:%S CEST",
        "%Y-%m-%d %H:%M:%S CET",
        "%m/%d/%Y %I:%M %p IST",
        "%d-%b-%y",
        "%d-%b-%y %I.%M.%S.%f %p",
        "%d%b%Y:%H:%M:%S",
        "%a, %d %b %Y %H:%M:%S +0530",
        "%a %b %d %H:%M:%S PST %Y",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)",
        "%Y-%m-%dT%H:%M+01:00[Europe/Paris]",
        "%Y年%m月%d日",
        "%Y년 %m월 %d일",
        "%d. %m. %Y %H.%M Uhr",
        "%b-%d-%y",
        "%B %dth, %Y",
        "%d/%b/%Y:%H:%M:%S +0100",
        "%Y%m%d_%H%M%S",
        "%Y%m%d",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
    ],
)
@pytest.mark.slow
def test_weekday_and_hour_are_read_from_an_inferred_format(date_format):
    strings = TIMES.dt.strftime(date_format)
    schema = fit_schema(strings.str.upper() if date_format.startswith("%d-%b") else strings)
    assert_array_equal(read_feature(schema, "at (weekday)", at=strings), TIMES.dt.day_of_week)
    if "%M" in date_format:
        assert_array_equal(read_feature(schema, "at (hour)", at=strings), TIMES.dt.hour)


@pytest.mark.parametrize(
    ("time_format", "dtype"),
    [("%Y-%d-%m", str), ("%d%m%Y", int), ("%y%m%d", float), ("%Hh%M on %Y_%j", str)],
)
def test_time_format_makes_a_column_a_date(time_format, dtype):
    values = TIMES.dt.strftime(time_format).astype(dtype)
    schema = fit_schema(values, time_format=time_format)
    assert_array_equal(read_feature(schema, "at (weekday)", at=values), TIMES.dt.day_of_week)

    declared = fit_schema(values, time_format=time_format, types={"at": "date"})
    expected = (TIMES - pd.Timestamp("1970-01-01")).dt.days
    assert_array_equal(read_feature(declared, "at", at=values), expected)


def test_integer_dates_may_be_floats_and_zero_is_missing():
    integers = TIMES.dt.strftime("%Y%m%d").astype(int).mask(IS_SENTINEL, 0)
    schema = fit_schema(integers)
    expected = TIMES.dt.day_of_week.mask(IS_SENTINEL, MISSING)
    for values in integers, integers.astype(float), integers.astype(float).astype(str):
        assert_array_equal(read_feature(schema, "at (weekday)", at=values), expected)


@pytest.mark.parametrize("start", [0, 100_000, 20_240_000])
def test_amounts_are_not_dates(start):
    amounts = np.random.default_rng(0).integers(start, start + 20_000, ROW_COUNT)
    assert fit_schema(amounts, time_format="%y%m%d").columns[0].data_type == "number"


def test_two_digit_birth_years_stay_in_order():
    days = np.random.default_rng(0).integers(60 * 365, size=ROW_COUNT)
    births = pd.Series(pd.Timestamp("1945-01-01") + pd.to_timedelta(days, "D"))
    strings = births.dt.strftime("%d/%m/%y")
    schema = fit_schema(strings, births.dt.year < 1975)
    expected = (births - pd.Timestamp("1970-01-01")).dt.days
    for values in strings, births:
        assert_array_equal(read_feature(schema, "at", at=values), expected)


LOCAL = TIMES.dt.tz_localize("America/New_York")
REPRESENTATIONS = {
    "naive": TIMES,
    "zone": LOCAL,
    "offset": to_iso_text(LOCAL),
    "abbreviation": LOCAL.dt.strftime("%Y-%m-%d %H:%M %Z"),
    "utc": LOCAL.dt.tz_convert("UTC"),
    "utc text": to_iso_text(LOCAL.dt.tz_convert("UTC")),
}


@cache
def get_schema(representation):
    """Return the schema for one of `REPRESENTATIONS`, as it is after saving and loading."""
    schema = fit_schema(REPRESENTATIONS[representation])
    return Schema.model_validate_json(schema.model_dump_json())


@pytest.mark.parametrize("scoring", REPRESENTATIONS)
@pytest.mark.parametrize("training", REPRESENTATIONS)
def test_hour_is_on_the_training_clock_or_is_rejected(training, scoring):
    schema = get_schema(training)
    values = REPRESENTATIONS[scoring]
    is_trained_in_utc = training.startswith("utc")
    if is_trained_in_utc:
        is_rejected = scoring == "naive"
    else:
        is_rejected = scoring.startswith("utc") and training != "zone"
    if is_rejected:
        with pytest.raises(InputError, match=r"column 'at' holds '2024-.*was trained on"):
            read_feature(schema, "at (hour)", at=values)
    else:
        expected = REPRESENTATIONS["utc"] if is_trained_in_utc else TIMES
        assert_array_equal(read_feature(schema, "at (hour)", at=values), expected.dt.hour)


def test_each_row_of_mixed_zones_is_read_on_its_own_clock():
    offsets = np.resize(["+09:00", "-05:00", "Z", "+05:45"], ROW_COUNT)
    strings = TIMES.dt.strftime("%Y-%m-%dT%H:%M") + offsets
    assert_array_equal(read_feature(fit_schema(strings), "at (hour)", at=strings), TIMES.dt.hour)


def test_distance_between_zoned_times_is_elapsed_time():
    hours = np.random.default_rng(0).integers(1, 13, ROW_COUNT)
    arrivals = (LOCAL + pd.to_timedelta(hours, "h")).dt.tz_convert("Asia/Tokyo")
    schema, _ = encode_records(pd.DataFrame({"a": LOCAL, "b": arrivals, "y": hours > 6}), "y")
    actual = read_feature(schema, "b (days since a)", a=LOCAL, b=arrivals)
    assert actual == pytest.approx(hours / 24, abs=1e-4)


@pytest.mark.parametrize("end_zone", ["Asia/Tokyo", "America/Chicago", "America/New_York"])
@pytest.mark.parametrize("has_zone_names", [True, False])
def test_distance_without_zones_is_elapsed_time_or_is_rejected(has_zone_names, end_zone):
    hours = np.random.default_rng(0).integers(1, 13, ROW_COUNT)
    zoned = {"a": LOCAL, "b": (LOCAL + pd.to_timedelta(hours, "h")).dt.tz_convert(end_zone)}
    training = {
        name: times if has_zone_names else to_iso_text(times) for name, times in zoned.items()
    }
    schema, _ = encode_records(pd.DataFrame(training | {"y": hours > 6}), "y")
    schema = Schema.from_variables(schema.export_variables)
    naive = {name: times.dt.tz_localize(None) for name, times in zoned.items()}

    if has_zone_names or end_zone == "America/New_York":
        actual = read_feature(schema, "b (days since a)", **naive)
        # A clock cannot tell the time around a change of daylight saving time.
        assert np.isclose(actual, hours / 24, atol=1e-4).mean() > 0.99
    else:
        with pytest.raises(InputError, match=r"'a' holds '2024-.*different zones in training"):
            read_feature(schema, "b (days since a)", **naive)


@pytest.mark.parametrize("suffix", [" (estimated)", "_7", " 25:61", " 14:00 or later", "1"])
def test_declared_date_is_read_before_other_text(suffix):
    strings = TIMES.dt.strftime("%Y/%m/%d")
    expected = (TIMES - pd.Timestamp("1970-01-01")).dt.days
    for training in strings, strings + suffix:
        schema = fit_schema(training, types={"at": "date"})
        assert_array_equal(read_feature(schema, "at", at=strings + suffix), expected)


@pytest.mark.parametrize("has_paydays", [False, True])
def test_single_days_are_selected_only_beyond_the_weekday(has_paydays):
    rng = np.random.default_rng(0)
    days = pd.Series(
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(140, size=9000), "D")
    )
    is_risky = (days.dt.day_of_week >= 5) | (has_paydays & (days.dt.day == 15))
    schema = fit_schema(days, rng.random(9000) < np.where(is_risky, 0.8, 0.05))
    expected = ["at", "at (weekday)", "at (single days)"] if has_paydays else ["at (weekday)"]
    assert list(schema.order[:-1]) == expected


def test_column_without_stored_clocks_reads_every_time_in_utc():
    schema = get_schema("naive")
    column = schema.columns[0].copy_with(date_rules=DateRules())
    schema = Schema(columns=(column, *schema.columns[1:]), order=schema.order)
    assert_array_equal(read_feature(schema, "at (hour)", at=LOCAL), REPRESENTATIONS["utc"].dt.hour)
    assert_array_equal(read_feature(schema, "at (hour)", at=TIMES), TIMES.dt.hour)


@pytest.mark.parametrize(
    "sentinel", ["9999-12-31", "4712-12-31", "2099-12-31", "1900-01-01", "0001-01-01"]
)
def test_sentinel_is_a_state_without_calendar_features(sentinel):
    strings = TIMES.dt.strftime("%Y-%m-%d").mask(IS_SENTINEL, sentinel)
    labels = IS_SENTINEL | (TIMES.dt.day_of_week == 0) | (TIMES.dt.month > 9)
    schema = fit_schema(strings, labels)
    states = {variable.name: variable.states for variable in schema.variables}
    assert states["at (sentinel)"] == ("none", sentinel)
    assert "at (month)" not in states
    assert all("202" in state for state in states["at"])
    values = ["2024-01-02", sentinel, None, "8888-08-08"]
    assert_array_equal(read_feature(schema, "at (sentinel)", at=values), [0, 1, MISSING, UNSEEN])
    actual = read_feature(schema, "at (weekday)", at=values)
    assert_array_equal(actual, [1, MISSING, MISSING, UNSEEN])


def test_declared_date_has_a_bin_for_each_sentinel():
    strings = TIMES.dt.strftime("%d.%m.%Y").mask(IS_SENTINEL, "31.12.9999")
    strings[1:60:6] = "01.01.1900"
    states = fit_schema(strings, types={"at": "date"}).variables[0].states
    assert (states[0], states[-1]) == ("< 1900-01-02", ">= 9999-12-31")
    assert all("2024" in state or "2025" in state for state in states[1:-1])


def test_exported_network_keeps_sentinels_and_clock(tmp_path):
    X = pd.DataFrame({"at": TIMES.astype(str).mask(IS_SENTINEL, "9999-12-31 23:59:59")})
    model = BayesClassifier("naive_bayes").fit(X, LABELS | IS_SENTINEL)
    reasons = model.posterior_table(X[IS_SENTINEL], reasons=1)["reason_1"]
    assert reasons.str.startswith("at (sentinel) = 9999-12-31:").all()

    model.network_.write(tmp_path / "model.bif")
    network = Network.read(tmp_path / "model.bif")
    assert network.posterior(X, "class").to_numpy() == pytest.approx(model.predict_proba(X))
    with pytest.raises(InputError, match="trained on local times"):
        network.query("class", {"at": "2024-05-01T03:00Z"})
