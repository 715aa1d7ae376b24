"""The checks that keep a challenger with faulty labels or target leakage out of service."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from bayes_tasks.evaluation.evaluator import evaluate_predictions
from bayes_tasks.lifecycle.promotion_checks import (
    check_beats_baseline,
    check_class_rates,
    check_implausible_gain,
    check_new_column_gain,
    check_reversed_labels,
)
from tests.evaluation.simulated_predictions import make_binary_predictions


def simulate_model(row_count, separation, seed=0):
    """Return predictions for balanced classes whose scores are `separation` deviations apart."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    log_odds = max(separation, 0.1) * (rng.normal(size=row_count) + separation * (labels - 0.5))
    return make_binary_predictions(expit(log_odds), labels)


def evaluate_simulated_model(row_count, separation, seed=0):
    return evaluate_predictions(simulate_model(row_count, separation, seed))


def test_uninformative_model_never_replaces_a_significant_champion():
    champion = evaluate_simulated_model(1000, 1)
    uninformative_models = [evaluate_simulated_model(400, 0, seed) for seed in range(100)]
    assert not all(check_beats_baseline(model, None) for model in uninformative_models)
    assert all(check_beats_baseline(model, champion) for model in uninformative_models)


def test_informative_model_beats_the_baseline_on_few_rows():
    champion = evaluate_simulated_model(30, 1.5)
    assert check_beats_baseline(evaluate_simulated_model(30, 1.5, seed=1), champion) is None


def test_reversed_labels_are_detected():
    champion = simulate_model(400, 1)
    assert check_reversed_labels(champion) is None
    assert "contradict" in check_reversed_labels(replace(champion, labels=1 - champion.labels))


def test_class_rate_check_uses_row_weights():
    champion = simulate_model(2000, 0.5)
    assert check_class_rates(champion, "the new rows", 1.5) is None
    weighted = replace(champion, weights=np.where(champion.labels, 1.0, 9.0))
    message = check_class_rates(weighted, "the new rows", 1.5)
    assert "'yes' broke: it is 10.00%" in message or "'no' broke: it is 90.00%" in message


def test_class_rate_check_allows_for_days_that_differ_but_not_for_a_step():
    """Each of 16 days has 250 rows. The model predicts 20%, and about 33% are observed."""
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(16.0), 250)

    def check_daily_rates(rates):
        labels = rng.random(len(days)) < np.repeat(rates, 250)
        predictions = make_binary_predictions(
            np.full(len(days), 0.2), labels, class_priors=np.array([0.8, 0.2]), times=days
        )
        return check_class_rates(predictions, "the new rows", 1.5)

    assert check_daily_rates([0.2, 0.1, 0.8, 0.2] * 4) is None
    assert "broke" in check_daily_rates([0.33] * 16)
    assert "broke" in check_daily_rates([0.2] * 8 + [0.46] * 8)


def test_gain_checks_use_row_weights():
    champion = simulate_model(2000, 1)
    has_leak = np.arange(2000) < 100
    leaked_probabilities = np.where(champion.labels, 0.99, 0.01)
    probabilities = np.where(has_leak, leaked_probabilities, champion.probabilities[:, 1])
    challenger = make_binary_predictions(probabilities, champion.labels)
    evaluation = evaluate_predictions(champion)
    assert check_implausible_gain(champion, challenger, evaluation, 0.2) is None
    assert check_new_column_gain(["leak"], champion, challenger, champion, 0.2) is None

    weights = np.where(has_leak, 50.0, 1.0)
    champion = replace(champion, weights=weights)
    challenger = replace(challenger, weights=weights)
    assert "too good" in check_implausible_gain(champion, challenger, evaluation, 0.2)
    assert "'leak'" in check_new_column_gain(["leak"], champion, challenger, champion, 0.2)


def test_gain_over_a_degraded_champion_is_plausible():
    champion_evaluation = evaluate_simulated_model(2000, 2)
    degraded_champion = simulate_model(2000, 0, seed=1)
    challenger = simulate_model(2000, 2, seed=2)
    assert check_implausible_gain(degraded_champion, challenger, champion_evaluation, 0.2) is None
