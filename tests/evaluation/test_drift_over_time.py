"""Drift of dated rows, which are compared with the training rows of comparable times."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from scipy.stats import chi2_contingency, ttest_ind

from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.posterior_table import score_batch
from bayes_tasks.prediction.scoring_statistics import Moments
from bayes_tasks.prediction.two_sample import CountTest, MeanTest
from bayes_tasks.preprocessing.row_times import read_row_times
from bayes_tasks.training.pipeline import update_model
from tests.model_factories import train_model

MONDAY = pd.Timestamp("2026-01-05")
TRAINING_DAYS = 140


def simulate_orders(days, rows_per_day, seed=0):
    """Return the orders of `days`, which count from a Monday.

    Weekends have larger amounts and more risk, `device` is recorded from day 120 on, and the rows
    of one day share a part of their `wait`.
    """
    rng = np.random.default_rng([seed, days[0]])
    row_days = np.repeat(days, rows_per_day)
    row_count = len(row_days)
    is_weekend = row_days % 7 >= 5
    amount = rng.normal(is_weekend * 1.0)
    age = rng.normal(size=row_count)
    risk = expit(amount / 2 + age + 1.5 * is_weekend + row_days / 100 - 3)
    return pd.DataFrame(
        {
            "at": MONDAY + pd.to_timedelta(row_days + rng.random(row_count), "D").floor("min"),
            "amount": amount,
            "age": age,
            "wait": rng.normal(np.repeat(rng.normal(0, 0.4, len(days)), rows_per_day)),
            "device": pd.Series(rng.choice(["phone", "desk"], row_count)).where(row_days >= 120),
            "y": rng.random(row_count) < risk,
        }
    )


def to_table(rows):
    return pa.Table.from_pandas(rows, preserve_index=False)


@cache
def get_order_model(time="at"):
    rows = simulate_orders(range(TRAINING_DAYS), 60)
    return train_model(to_table(rows), "tan", target="y", time=time)


def find_drifted(model, rows):
    statistics = score_batch(model, to_table(rows), ClassifierSettings()).statistics
    return [drift.subject for drift in detect_drift(model, statistics) if drift.drifted]


def test_two_sample_tests_match_scipy():
    counts = np.array([[400.0, 250, 350], [30, 40, 30]])
    expected = chi2_contingency(counts).pvalue
    assert CountTest().compare(*counts).compute_p_value() == pytest.approx(expected)

    first = np.random.default_rng(0).normal(size=500)
    samples = first, first + 0.2
    moments = [Moments.from_values(sample).to_array() for sample in samples]
    expected = ttest_ind(*samples).pvalue
    assert MeanTest().compare(*moments).compute_p_value() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("time", ["at", None], ids=["data.time", "a date column"])
@pytest.mark.slow
def test_ordinary_days_do_not_drift(time):
    model = get_order_model(time)
    assert model.baseline.calendar_variables
    days = range(TRAINING_DAYS, TRAINING_DAYS + 21)
    assert [find_drifted(model, simulate_orders([day], 400)) for day in days] == [[]] * 21


@pytest.mark.parametrize("days", [range(140), range(30), [3], [125]], ids=str)
def test_training_rows_do_not_drift(days):
    rows = simulate_orders(range(TRAINING_DAYS), 60)
    assert find_drifted(get_order_model(), rows[(rows["at"] - MONDAY).dt.days.isin(days)]) == []


def test_rows_without_times_may_be_of_any_weekday():
    saturday = simulate_orders([TRAINING_DAYS + 5], 400)
    assert find_drifted(get_order_model(), saturday.drop(columns="at")) == ["at"]


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("age", lambda rows: rows.age + 0.5),
        ("amount", lambda rows: rows.amount + 1),
        ("wait", lambda rows: rows.wait + 3),
        ("device", lambda rows: None),
    ],
    ids=["a small shift", "a weekend's values", "beyond the daily variation", "no longer recorded"],
)
def test_changed_column_drifts_on_a_monday(column, change):
    monday = simulate_orders([TRAINING_DAYS], 400)
    assert find_drifted(get_order_model(), monday.assign(**{column: change}))[0] == column


def test_daily_variation_averages_out_over_a_month():
    month = simulate_orders(range(TRAINING_DAYS, TRAINING_DAYS + 28), 100)
    assert find_drifted(get_order_model(), month) == []
    assert find_drifted(get_order_model(), month.assign(wait=month.wait + 0.7)) == ["wait"]


def test_update_accepts_the_change_that_its_rows_show():
    def simulate_older_customers(days, rows_per_day):
        return simulate_orders(days, rows_per_day).assign(age=lambda rows: rows.age + 1)

    model = get_order_model()
    table = to_table(simulate_older_customers(range(140, 147), 60))
    partition = replace(model.schema.encode(table), times=read_row_times(model.schema, table))
    data = Dataset(model.schema.variables, [partition])
    updated = update_model(model, model.schema, data, 1, ParameterSettings())

    saturday = simulate_older_customers([152], 400)
    assert "age" in find_drifted(model, saturday)
    assert find_drifted(updated, saturday) == []


@pytest.mark.slow
def test_numeric_time_finds_the_latest_rows():
    rows = simulate_orders(range(TRAINING_DAYS), 20).drop(columns=["amount", "wait"])
    model = train_model(to_table(rows.assign(at=rows.index)), "tan", target="y", time="at")
    batch = simulate_orders([TRAINING_DAYS], 400).assign(at=10_000)
    assert find_drifted(model, batch) == []
    assert "device" in find_drifted(model, batch.assign(device=None))


@pytest.mark.slow
def test_training_rows_with_sparse_codes_and_a_rare_class_do_not_drift():
    rng = np.random.default_rng(0)
    merchants = rng.integers(1500, size=6000)
    is_fraud = rng.random(6000) < np.where(merchants < 60, 0.6, 0.003)
    rows = pd.DataFrame({"merchant": [f"M{index}" for index in merchants], "y": is_fraud})
    rows = rows.assign(at=rows.index, amount=rng.normal(size=6000))
    model = train_model(to_table(rows), "tan", target="y", time="at", types={"merchant": "code"})

    assert find_drifted(model, rows) == []
    assert "Predictions" in find_drifted(model, rows[merchants < 150])


@pytest.mark.slow
def test_population_that_the_weights_describe_does_not_drift():
    population = simulate_orders(range(5), 4000)[["age", "y"]]
    sample = population[population.y | (population.index % 10 == 0)]
    sample = sample.assign(count=np.where(sample.y, 1, 10))
    model = train_model(to_table(sample), "naive_bayes", target="y", weight="count")

    assert find_drifted(model, population) == find_drifted(model, sample) == []
    assert "age" in find_drifted(model, population.assign(age=population.age - 1))
