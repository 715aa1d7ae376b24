"""The false alarm rate and the power of the degradation check."""

import numpy as np
import pytest
from scipy.special import expit

from bayes_tasks.evaluation.degradation import LiveVersion, check_degradation
from bayes_tasks.evaluation.evaluator import evaluate_predictions
from tests.evaluation.simulated_predictions import make_binary_predictions, simulate_predictions


@pytest.mark.parametrize(("signal", "min_rate", "max_rate"), [(1, 0, 0.01), (0.4, 0.9, 1)])
@pytest.mark.slow
def test_degradation_is_distinguished_from_sampling_error(signal, min_rate, max_rate):
    rng = np.random.default_rng(2)
    alarms = []
    for _ in range(200):
        holdout = evaluate_predictions(simulate_predictions(rng, 800))
        live = simulate_predictions(rng, 1500, signal)
        version = LiveVersion(live, live, holdout.metrics, holdout.rows)
        alarms.append(check_degradation([version]).is_broken)
    assert min_rate <= np.mean(alarms) <= max_rate


@pytest.mark.parametrize("is_predicted", [True, False])
def test_riskier_rows_are_a_degradation_only_if_the_model_misses_them(is_predicted):
    rng = np.random.default_rng(0)
    holdout = evaluate_predictions(simulate_predictions(rng, 3000))
    scores = rng.normal(0, 1.5, 3000)
    labels = rng.random(3000) < expit(scores - 0.5)
    live = make_binary_predictions(expit(scores - (0.5 if is_predicted else 2)), labels)
    check = check_degradation([LiveVersion(live, live, holdout.metrics, holdout.rows)])
    assert check.metrics["log_loss"].live > 1.2 * holdout.metrics["log_loss"]
    assert check.is_broken != is_predicted
