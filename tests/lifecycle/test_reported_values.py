"""Flows decide and report with the row weights, class priors and decision rule that apply."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from bayes_tasks.config import load_config
from tests.flows.project import make_customers, shuffle_column, with_tan_and_default
from tests.serverless_flows import evaluate, retrain, score, train


def test_promotion_compares_weighted_log_loss(project):
    """Churn depends on a XOR b, which naive Bayes cannot represent, only in the heavy rows."""
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(2, size=(3, 6000))
    is_heavy = rng.random(6000) < 0.2
    log_odds = 2 * (2 * c - 1) + 3 * (2 * (a ^ b) - 1) * is_heavy
    frame = pd.DataFrame({"customer": range(6000), "a": a, "b": b, "c": c})
    frame["weight"] = np.where(is_heavy, 50, 1)
    frame["churn"] = np.where(rng.random(6000) < expit(log_odds), "left", "stayed")
    project.write_table("labelled/1.csv", frame)
    project.configure(data={"weight": "weight", "weights_are": "counts"})
    champion_loss = retrain(project.config).metrics["log_loss"]
    project.configure(structure={"method": "naive_bayes"})
    training = retrain(project.config)
    challenger_loss = training.metrics["log_loss"]
    assert training.current == "v1"
    assert f"worse: log loss {challenger_loss:.4f} against {champion_loss:.4f}" in training.why


@with_tan_and_default
@pytest.mark.slow
def test_holdout_baseline_ignores_a_change_of_class_rates_in_the_test_rows(project, method):
    rng = np.random.default_rng(0)
    times = np.arange(3000)
    usage = rng.normal(size=3000).round(3)
    has_churned = rng.random(3000) < expit(np.where(times < 2400, -3.0, -1.5) + usage)
    frame = pd.DataFrame({"customer": times, "time": times, "usage": usage})
    frame["churn"] = np.where(has_churned, "left", "stayed")
    project.write_table("labelled/1.csv", frame)
    project.configure(data={"time": "time"}, structure={"method": method})
    train(project.config)
    evaluation = project.store.current().evaluation
    training_rate = has_churned[: -evaluation.rows].mean()
    expected = log_loss(has_churned[-evaluation.rows :], np.full(evaluation.rows, training_rate))
    assert evaluation.baseline["log_loss"] == pytest.approx(expected, rel=0.01)


def test_reported_rates_are_the_delivered_ones_under_class_priors(project):
    project.write_table("labelled/1.csv", make_customers(1500))
    project.configure(data={"positive": "left"}, classifier={"class_priors": {"left": 0.05}})
    train(project.config)
    project.write_table("inbox/1.csv", make_customers(400, seed=1).drop(columns="churn"))
    first_message = score(project.config).message
    first_rate = project.read_posteriors().p_left.mean()
    assert f"{first_rate:.1%} left, usually 5.0%" in first_message

    project.write_table("inbox/2.csv", make_customers(400, seed=2).drop(columns="churn"))
    assert f"% left, usually {first_rate:.1%}" in score(project.config).message
    daily_totals = load_config(project.config).read_status().daily_totals
    probability_sum = sum(daily.probability_sums["left"] for daily in daily_totals)
    assert probability_sum == pytest.approx(project.read_posteriors().p_left.sum())


def sample_customers(churn_rate, row_count, seed):
    """Return customers of whom `churn_rate` left, with each class's usual feature values."""
    population = make_customers(4 * row_count, seed, first_id=100_000 * seed)
    left_count = round(churn_rate * row_count)
    left = population[population.churn == "left"][:left_count]
    stayed = population[population.churn == "stayed"][: row_count - left_count]
    return pd.concat([left, stayed])


@pytest.mark.parametrize(("training_rate", "live_rate"), [(0.05, 0.5), (0.5, 0.05)])
@pytest.mark.slow
def test_degradation_check_allows_for_class_priors(project, training_rate, live_rate):
    project.write_table("labelled/1.csv", sample_customers(training_rate, 8000, seed=0))
    train(project.config)
    project.configure(classifier={"class_priors": {"left": live_rate}})
    rows = sample_customers(live_rate, 3000, seed=1)
    project.write_table("inbox/1.csv", rows.drop(columns="churn"))
    score(project.config)

    check = evaluate(project.config, str(project.write_table("outcomes.csv", rows))).promise
    delivered_loss = log_loss(rows.churn == "left", project.read_posteriors().p_left)
    assert not check.is_broken
    assert check.metrics["log_loss"].live == pytest.approx(delivered_loss)
    assert check.metrics["log_loss"].promised == pytest.approx(delivered_loss, rel=0.2)
    [day] = load_config(project.config).read_status().daily_outcomes
    assert day.promised_log_loss == pytest.approx(check.metrics["log_loss"].promised)

    shuffled_path = project.write_table("outcomes.csv", shuffle_column(rows))
    assert evaluate(project.config, str(shuffled_path)).promise.metrics["log_loss"].falls_short


def test_live_metrics_use_the_row_weights_of_the_scored_file(project):
    project.configure(data={"weight": "weight", "weights_are": "counts"})
    project.write_table("labelled/1.csv", make_customers(1000).assign(weight=2))
    train(project.config)
    rows = make_customers(400, seed=1, first_id=10_000)
    rows["weight"] = np.where(rows.plan == "basic", 9, np.nan)
    project.write_table("inbox/1.csv", rows.drop(columns="churn"))
    score(project.config)
    result = evaluate(project.config, str(project.write_table("outcomes.csv", rows)))
    probabilities = project.read_posteriors().p_left
    expected = log_loss(rows.churn == "left", probabilities, sample_weight=rows.weight.fillna(1))
    assert result.slices[0].evaluation.metrics["log_loss"] == pytest.approx(expected)
    assert result.promise.metrics["log_loss"].live == pytest.approx(expected)
