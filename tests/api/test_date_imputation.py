"""Imputation of dates, in the type and the format of the input."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import BayesImputer, flows
from benchmarks.unattended.lender import without_prefect

BATCHES = np.arange(240) % 6
TIMES = pd.Series(pd.Timestamp("2025-01-13 14:20") + pd.to_timedelta(BATCHES * 801, "h"))
IS_MISSING = np.arange(240) % 7 == 0


@pytest.mark.parametrize(
    "values",
    [
        TIMES,
        TIMES.dt.normalize(),
        TIMES.dt.date,
        TIMES.dt.tz_localize("Europe/Berlin"),
        TIMES.dt.strftime("%Y/%m/%d"),
        TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        TIMES.dt.strftime("%d.%m.%y %H:%M"),
        TIMES.dt.strftime("%m/%d/%Y %I:%M %p"),
        TIMES.dt.strftime("%d-%b-%y").str.upper(),
        TIMES.dt.strftime("%Y%m%d").astype("Int64"),
        TIMES.dt.strftime("%Y-%m-%d").mask(BATCHES == 5, "9999-12-31"),
    ],
    ids=lambda values: str(values[5]),
)
def test_date_that_another_column_determines_is_restored(values):
    complete = pd.DataFrame({"batch": np.array(list("abcdef"))[BATCHES], "at": values})
    incomplete = complete.assign(at=values.mask(IS_MISSING))
    pd.testing.assert_frame_equal(BayesImputer().fit_transform(incomplete), complete)


def test_fills_are_dates_in_the_observed_range_or_the_sentinel():
    rng = np.random.default_rng(0)
    days = rng.integers(700, size=600)
    is_open = rng.random(600) < 0.4
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    ends = pd.Series(np.where(is_open, "9999-12-31", dates)).mask(np.arange(600) % 4 == 0)
    rows = pd.DataFrame({"age": days + rng.normal(0, 5, 600), "ends": ends})
    for completed in BayesImputer().fit_transform(rows), *BayesImputer().draws(rows, 2):
        is_in_range = completed["ends"].between(dates.min(), dates.max())
        assert (is_in_range | (completed["ends"] == "9999-12-31")).all()


def test_ambiguous_dates_are_filled_only_with_time_format():
    rows = pd.DataFrame({"n": BATCHES, "at": [f"0{batch + 1}/02/2025" for batch in BATCHES]})
    incomplete = rows.assign(at=rows["at"].mask(IS_MISSING))
    assert BayesImputer().fit_transform(incomplete).equals(incomplete)
    assert BayesImputer(data={"time_format": "%d/%m/%Y"}).fit_transform(incomplete).equals(rows)


def test_impute_flow_fills_the_dates_of_a_csv_file(tmp_path):
    dates = TIMES.dt.strftime("%d/%m/%y")
    rows = pd.DataFrame({"row": range(240), "batch": BATCHES, "at": dates.mask(IS_MISSING)})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    config = {"store": str(tmp_path / "store"), "data": {"source": str(tmp_path / "rows.csv")}}
    (output,) = without_prefect()(flows.impute.fn)(config, output=str(tmp_path / "filled.csv"))
    filled = pd.read_csv(output)
    assert filled["at"].tolist() == dates.tolist()
    assert (filled["at_fill_probability"].notna() == IS_MISSING).all()
