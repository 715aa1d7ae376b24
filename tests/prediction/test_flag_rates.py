"""`classifier.flag_rate`: the fraction of fresh rows that it flags, and where it is rejected."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from bayes_tasks import BayesClassifier, InputError, load_model
from bayes_tasks.evaluation.evaluator import evaluate_predictions
from bayes_tasks.prediction.flag_rates import FlagRates, ModelScores, Scores
from bayes_tasks.reports.sections.flagging import build_flagging_section
from tests.evaluation.simulated_predictions import make_binary_predictions
from tests.serverless_flows import retrain, score, train


def simulate_rows(row_count, seed, shift=0.0):
    """Return rows whose `churn` depends on five numbers."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(shift, 1, (row_count, 5))
    frame = pd.DataFrame(numbers.round(3)).add_prefix("x")
    is_positive = rng.random(row_count) < expit(0.6 * numbers.sum(axis=1) - 2)
    frame["customer"] = [f"C{seed}-{index}" for index in range(row_count)]
    return frame.assign(churn=np.where(is_positive, "left", "stayed"))


def fit_estimator(rows, weights=None, **options):
    options = {"classifier": {"flag_rate": 0.05}} | options
    options["data"] = {"positive": "left", "binning": "quantile"} | options.get("data", {})
    features = rows.drop(columns=["churn", "customer"])
    return BayesClassifier("naive_bayes", **options).fit(features, rows["churn"], weights)


def measure_flag_rate(estimator, rows):
    return (estimator.predict(rows) == "left").mean()


def test_estimator_flags_any_rate_of_fresh_rows():
    estimator = fit_estimator(simulate_rows(6000, 0))
    fresh_rows = simulate_rows(20_000, 1)
    for flag_rate in (0.01, 0.05, 0.3):
        estimator.set_params(classifier={"flag_rate": flag_rate})
        assert measure_flag_rate(estimator, fresh_rows) == pytest.approx(flag_rate, rel=0.2)


def test_rates_allow_for_overfitting_and_for_a_holdout_model_of_another_scale():
    signal = np.random.default_rng(0).normal(size=20_000)

    def make_scores(log_odds):
        return Scores(expit(log_odds), np.ones(len(log_odds)))

    # Each model's log odds are 1.3 times as extreme in the rows that it was trained on.
    final = ModelScores(make_scores(1.3 * signal), make_scores(1.3 * signal[:4000]))
    holdout = ModelScores(make_scores(0.65 * signal[4000:]), make_scores(0.5 * signal[:4000]))
    threshold, _ = FlagRates.from_holdout(1, final, holdout, has_time=False).find_threshold(0.05)
    assert norm.sf(logit(threshold)) == pytest.approx(0.05, abs=0.005)


def test_rate_is_that_of_the_weighted_population():
    rows = simulate_rows(16_000, 0)
    rows = rows[(rows["churn"] == "left") | (rows.index % 4 == 0)]
    estimator = fit_estimator(rows, weights=np.where(rows["churn"] == "left", 1, 4))
    assert measure_flag_rate(estimator, simulate_rows(20_000, 1)) == pytest.approx(0.05, abs=0.01)


def test_rate_follows_the_latest_rows():
    rows = pd.concat(
        [simulate_rows(21_000, 0), simulate_rows(9000, 1, shift=0.3)], ignore_index=True
    )
    estimator = fit_estimator(rows.assign(day=rows.index // 300), data={"time": "day"})
    fresh_rows = simulate_rows(20_000, 2, shift=0.3).assign(day=100)
    assert measure_flag_rate(estimator, fresh_rows) == pytest.approx(0.05, abs=0.01)


@pytest.mark.slow
def test_flows_deliver_and_report_the_rate_also_after_an_update(project):
    project.configure(
        classifier={"flag_rate": 0.05},
        structure={"method": "naive_bayes"},
        retrain={"method": "update"},
        data={"segments": ["x0"], "binning": "quantile"},
    )
    fresh_rows = simulate_rows(10_000, 9)
    project.write_table("labelled/1.csv", simulate_rows(4000, 0))
    training = train(project.config)
    project.write_table("inbox/1.csv", fresh_rows.drop(columns="churn"))
    score(project.config)
    posteriors = project.read_posteriors()
    is_flagged = posteriors["prediction"] == "left"
    assert is_flagged.mean() == pytest.approx(0.05, abs=0.01)
    threshold, _ = project.store.current().model.flag_rates.find_threshold(0.05)
    assert is_flagged.equals(posteriors["p_left"] >= threshold)
    assert f"is at least {threshold}." in (training.folder / "report.html").read_text()

    confusion = np.array(project.store.current().evaluation.confusion)
    assert confusion[:, 0].sum() / confusion.sum() == pytest.approx(0.05, abs=0.003)
    segments = json.loads((training.folder / "segments.json").read_text())["segments"]
    flagged_count = sum(segment["rows"] * segment["flagged"]["value"] for segment in segments)
    assert flagged_count == pytest.approx(confusion[:, 0].sum())

    project.write_table("labelled/2.csv", simulate_rows(2000, 1))
    assert retrain(project.config).version == "v2"
    updated = load_model(project.root / "store", "v2")
    assert measure_flag_rate(updated, fresh_rows) == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classifier": {"flag_rate": 0.05, "threshold": 0.5}}, "Keep one of them"),
        ({"classifier": {"flag_rate": 0.05, "class_priors": {"left": 0.1}}}, "class_priors"),
        ({"classifier": {"flag_rate": 5}}, "flag_rate"),
        ({"data": {"test_share": 0}}, "no held-out rates"),
    ],
)
def test_rate_that_cannot_hold_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_estimator(simulate_rows(200, 0), **options)


def test_several_classes_need_a_positive_one():
    rows = simulate_rows(3000, 0)
    rows.loc[rows["x0"] < -1, "churn"] = "paused"
    with pytest.raises(InputError, match=r"Set data\.positive"):
        fit_estimator(rows, data={"positive": None})
    estimator = fit_estimator(rows)
    assert measure_flag_rate(estimator, simulate_rows(20_000, 1)) == pytest.approx(0.05, abs=0.01)


def test_report_warns_if_ties_keep_every_threshold_from_the_rate():
    probabilities = np.repeat([0.6, 0.1], [30, 70])
    rates = FlagRates.from_scores(1, Scores(probabilities, np.ones(100)))
    evaluation = evaluate_predictions(make_binary_predictions(probabilities, np.arange(100) < 20))
    warning = build_flagging_section(evaluation, 0.05, rates).blocks[0]
    assert warning.tone == "warning"
    assert "30.0% of the rows" in warning.text
