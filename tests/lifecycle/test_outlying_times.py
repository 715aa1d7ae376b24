"""A few mistyped dates define neither the latest time of training nor that of evaluation."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from bayes_tasks.ingestion.outlying_times import find_latest_regular_time
from tests.flows.project import make_customers, shuffle_column
from tests.serverless_flows import evaluate, retrain, score

DAILY = np.repeat(np.arange(1000.0), 5)
MONTHLY = np.repeat(np.arange(12) * 31.0, 100)


def make_month(month, row_count=1000):
    """Return the same customers for each `month` of 2026, dated over its first 28 days."""
    days = [f"2026-{month:02}-{1 + index % 28:02}" for index in range(row_count)]
    return make_customers(row_count, seed=month).assign(day=days)


def mistype_year(rows, year="2062"):
    rows.loc[5, "day"] = year + rows.day[5][4:]
    return rows


@pytest.mark.parametrize("is_date", [True, False])
@pytest.mark.parametrize("regular", [DAILY, MONTHLY, np.zeros(200), np.arange(70.0)])
@pytest.mark.parametrize("offsets", [[], [365], [13_000], [365, 3650, 2e6]])
def test_times_far_after_the_others_are_outliers(regular, offsets, is_date):
    times = np.concatenate([[-20_000], regular.max() + np.array(offsets), regular])
    assert find_latest_regular_time(times, is_date) == regular.max()


@pytest.mark.parametrize("offsets", [[13_000] * 150, [30, 13_000, 13_001, 13_002]])
def test_many_distant_dates_are_outliers_and_hide_no_nearer_one(offsets):
    times = np.append(DAILY, DAILY.max() + np.array(offsets))
    assert find_latest_regular_time(times, is_date=True) == DAILY.max()


@pytest.mark.parametrize(
    "times",
    [
        np.append(DAILY, 1004),
        np.append(MONTHLY, 12 * 31),
        np.append(DAILY, np.full(10, 1060)),
        np.append(DAILY, np.full(100, 1500)),
        np.array([1.0, 2, 900]),
    ],
)
def test_usual_interval_or_resumption_after_a_pause_is_no_outlier(times):
    assert find_latest_regular_time(times, is_date=True) == times.max()


@pytest.mark.parametrize(
    ("settings", "expected_row_count"),
    [
        ({}, 1999),
        ({"retrain": {"window": "1y"}}, 1999),
        ({"retrain": {"half_life": "30d", "method": "update"}}, 1999),
        ({"data": {"mode": "snapshot"}}, 1000),
    ],
)
@pytest.mark.slow
def test_mistyped_date_is_named_and_blocks_no_promotion(project, settings, expected_row_count):
    project.configure(data={"time": "day", "group": "customer"}, retrain={"margin": 0.2})
    project.configure(structure={"method": "naive_bayes"}, **settings)
    project.write_table("labelled/1.csv", mistype_year(make_month(1)))
    report = (retrain(project.config).folder / "report.html").read_text()
    assert "row 6 of 1.csv (2062-01-06)" in report
    project.write_table("labelled/2.csv", make_month(2))
    training = retrain(project.config)
    assert training.promoted, training.why
    assert project.store.current().manifest.rows == expected_row_count


@pytest.mark.parametrize("method", ["refit", "update"])
@pytest.mark.slow
def test_version_that_was_trained_on_a_mistyped_date_is_replaced(project, method):
    project.configure(
        data={"time": "day", "group": "customer"}, retrain={"method": method, "margin": 0.2}
    )
    project.write_table("labelled/1.csv", mistype_year(make_month(1)))
    with patch("bayes_tasks.ingestion.row_selection._exclude_outlying_times"):
        retrain(project.config)
    project.write_table("labelled/2.csv", make_month(2))
    assert retrain(project.config).promoted
    latest_day = pd.Timestamp(project.store.current().records.summary.until, unit="D")
    assert latest_day == pd.Timestamp("2026-02-28")


def test_mistyped_date_does_not_silence_the_degradation_check(project):
    project.configure(data={"time": "day", "group": "customer"})
    project.write_table("labelled/1.csv", make_month(1))
    retrain(project.config)
    rows = mistype_year(shuffle_column(make_month(2)), "2027")
    project.write_table("inbox/february.csv", rows.drop(columns="churn"))
    score(project.config)
    result = evaluate(project.config, str(project.write_table("outcomes.csv", rows)))
    assert (result.promise.rows, result.promise.is_broken) == (999, True)
    assert "2027-02-06 in february.csv" in result.notes[-1]
