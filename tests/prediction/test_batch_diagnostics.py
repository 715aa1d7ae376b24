"""What a batch shows without labels: the parts of its change in log odds, and estimated metrics."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logit, softmax
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from bayes_tasks.evaluation.drift import compute_rate_change, detect_drift
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.metric_estimates import ExpectedOutcomes
from bayes_tasks.prediction.posterior_table import score_batch
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from tests.model_factories import get_loan_model, replace_column, simulate_loans, train_model

SETTINGS = ClassifierSettings()


def compute_mean_log_odds(model, table):
    return logit(score_batch(model, table, SETTINGS).columns["p_bad"].to_numpy()).mean()


@pytest.mark.parametrize("method", ["tan", "aode"], ids=["by tables", "by masking"])
@pytest.mark.parametrize("row_count", [500, 20_000], ids=["every row", "a sample"])
@pytest.mark.parametrize("change", ["lower", "missing"])
def test_parts_add_up_and_the_changed_column_is_first(method, row_count, change):
    model = get_loan_model(method)
    batch = simulate_loans(row_count, seed=1)
    incomes = batch["Income"].to_numpy()
    incomes = incomes * 0.6 if change == "lower" else np.where(incomes < 150, np.nan, incomes)
    batch = replace_column(batch, "Income", pa.array(incomes, from_pandas=True))
    # Age drifts further than Income, but hardly affects the predictions.
    batch = replace_column(batch, "Age", batch["Age"].to_numpy() + 40)
    halves = (score_batch(model, rows, SETTINGS).statistics for rows in (batch[:99], batch[99:]))
    statistics = sum(halves, ScoringStatistics())

    parts = compute_rate_change(model, statistics)

    training_log_odds = compute_mean_log_odds(model, simulate_loans(3000))
    expected = compute_mean_log_odds(model, batch) - training_log_odds
    assert sum(parts.values()) == pytest.approx(expected, abs=1e-6)
    assert next(iter(parts)) == "Income"
    assert parts["Income"] == pytest.approx(expected, rel=0.3)
    drifted = [drift.subject for drift in detect_drift(model, statistics) if drift.drifted]
    assert drifted[:2] == ["Income", "Age"]


@pytest.mark.parametrize("method", ["tan", "aode"], ids=["by tables", "by masking"])
def test_parts_add_up_with_three_classes_and_missing_values(method):
    training = simulate_loans(1500)
    model = train_model(training, method, target="Home", positive="rent")
    batches = [simulate_loans(row_count, seed=row_count) for row_count in (300, 6000)]
    batches = [replace_column(rows, "Status", ["bad"] * len(rows)) for rows in batches]
    scored = [score_batch(model, rows, SETTINGS) for rows in (training, *batches)]
    training_log_odds, *log_odds = (logit(batch.columns["p_rent"].to_numpy()) for batch in scored)

    parts = compute_rate_change(model, scored[1].statistics + scored[2].statistics)

    expected = np.concatenate(log_odds).mean() - training_log_odds.mean()
    assert sum(parts.values()) == pytest.approx(expected, abs=1e-6)
    assert next(iter(parts)) == "Status"


@pytest.mark.parametrize("class_count", [2, 4])
def test_estimates_and_their_errors_match_simulated_outcomes(class_count):
    rng = np.random.default_rng(0)
    probabilities = softmax(rng.normal(size=(400, class_count)), axis=1)
    decided = probabilities.argmax(axis=1)
    weights = rng.uniform(0.2, 2, 400)
    first, second = (
        ExpectedOutcomes.from_probabilities(
            probabilities[rows], probabilities[rows], decided[rows], weights[rows], 1
        )
        for rows in (slice(100), slice(100, None))
    )
    actual = {"auc": [], "log_loss": [], "accuracy": []}
    for _ in range(40):
        indicators = rng.multinomial(1, probabilities)
        actual["auc"].append(roc_auc_score(indicators, probabilities, sample_weight=weights))
        labels = indicators.argmax(axis=1)
        actual["log_loss"].append(log_loss(labels, probabilities, sample_weight=weights))
        actual["accuracy"].append(accuracy_score(labels, decided, sample_weight=weights))

    estimates = (first + second).estimate_metrics()

    assert estimates.keys() == actual.keys()
    for name, values in actual.items():
        assert estimates[name].value == pytest.approx(np.mean(values), abs=0.012)
        assert estimates[name].standard_error == pytest.approx(np.std(values), rel=0.35)


def test_estimates_allow_for_an_overconfident_network():
    def simulate_copied_columns(row_count, seed):
        table = simulate_loans(row_count, seed)
        return table.append_column("Tenure", table["Home"]).append_column("Wage", table["Income"])

    model = train_model(simulate_copied_columns(5000, 0), "naive_bayes")
    batch = simulate_copied_columns(10_000, 1)
    columns, statistics = score_batch(model, batch, SETTINGS)

    estimates = statistics.expected_outcomes.estimate_metrics()

    is_bad = np.array(batch["Status"]) == "bad"
    assert estimates["auc"].value == pytest.approx(
        roc_auc_score(is_bad, columns["p_bad"]), abs=0.03
    )
    assert estimates["log_loss"].value == pytest.approx(log_loss(is_bad, columns["p_bad"]), rel=0.1)


def test_batch_without_rows_has_no_diagnostics():
    model = get_loan_model()
    statistics = score_batch(model, simulate_loans(10)[:0], SETTINGS).statistics
    assert statistics.expected_outcomes.estimate_metrics() == {}
    assert compute_rate_change(model, statistics) == {}
