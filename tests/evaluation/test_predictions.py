"""`Predictions` keeps its row arrays aligned, and applies weights and the decision rule."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.posterior_table import score_batch
from tests.evaluation.simulated_predictions import make_binary_predictions, simulate_predictions
from tests.model_factories import get_loan_model, simulate_loans


def test_predictions_from_a_model_match_the_posterior_table():
    model = get_loan_model()
    table = simulate_loans(300, seed=1)
    settings = ClassifierSettings(class_priors={"bad": 0.05}, threshold=0.1)
    rule = model.build_decision_rule(settings)
    actual = Predictions.from_model(model, model.schema.encode(table), rule)
    expected = score_batch(model, table, settings).columns
    class_names = np.array(actual.classes)
    assert_allclose(actual.delivered_probabilities[:, actual.positive_index], expected["p_bad"])
    assert class_names[actual.predicted_classes].tolist() == expected["prediction"].to_pylist()
    assert class_names[actual.labels].tolist() == table["Status"].to_pylist()


def test_selection_and_concatenation_keep_every_row_array():
    rng = np.random.default_rng(0)
    expected = replace(
        simulate_predictions(rng, 20),
        weights=rng.random(20),
        groups=rng.integers(5, size=20).astype(np.uint64),
        times=np.datetime64("2026-01-01") + np.arange(20).astype("timedelta64[D]"),
    )
    is_first = np.arange(20) < 7
    batches = [expected.select_rows(is_first), expected.select_rows(~is_first)]
    assert {len(batches[0].weights), len(batches[0].groups), len(batches[0].times)} == {7}
    actual = Predictions.concatenate(batches)
    for name, value in vars(expected).items():
        assert_array_equal(getattr(actual, name), value, err_msg=name)


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    unweighted = simulate_predictions(rng, 200)
    weights = rng.integers(1, 6, size=200)
    weighted = replace(unweighted, weights=weights.astype(float))
    repeated = unweighted.select_rows(np.repeat(np.arange(200), weights))
    assert weighted.compute_log_loss() == pytest.approx(repeated.compute_log_loss())
    assert weighted.compute_expected_rate() == pytest.approx(repeated.compute_expected_rate())
    assert_allclose(weighted.compute_class_fractions(), repeated.compute_class_fractions())


def test_rows_without_a_label_or_a_weight_are_not_evaluable():
    weights = np.array([1.0, 1.0, 0.0])
    predictions = make_binary_predictions(np.full(3, 0.5), [1, -1, 0], weights=weights)
    assert predictions.is_evaluable.tolist() == [True, False, False]


def test_abstention_is_filled_with_the_most_probable_class():
    predictions = make_binary_predictions(
        np.array([0.3, 0.6, 0.4]), [1, 1, 1], predicted_classes=np.array([1, -1, -1])
    )
    assert predictions.fill_abstentions().tolist() == [1, 1, 0]
