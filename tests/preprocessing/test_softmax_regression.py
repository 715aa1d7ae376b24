"""The solver for token weights, compared with scikit-learn's."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from bayes_tasks.preprocessing.feature_extraction.softmax_regression import SoftmaxRegression


@pytest.mark.parametrize("class_count", [3, 40])
def test_coefficients_match_scikit_learn_along_a_path_of_penalties(class_count):
    rng = np.random.default_rng(0)
    features = random_array((400, 60), density=0.08, format="csr", rng=rng)
    logits = features @ rng.normal(0, 3, (60, class_count))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels[:class_count] = np.arange(class_count)
    weights = rng.uniform(0.2, 3, 400)
    log_priors = np.full(class_count, -np.log(class_count))
    regression = SoftmaxRegression(features, labels, weights, log_priors)

    for penalty in 10.0, 1.0, 0.3:
        peer = LogisticRegression(alpha=penalty, fit_intercept=False, tol=1e-8, max_iter=500)
        expected = peer.fit(features, labels, weights).coef_.T
        actual = regression.fit_coefficients(penalty, tolerance=1e-5)
        assert actual == pytest.approx(expected, abs=0.01)


def test_rows_with_very_large_weights_are_fitted():
    log_priors = np.log([0.9, 0.09, 0.01])
    regression = SoftmaxRegression(csr_array(np.eye(3)), np.arange(3), np.full(3, 1e6), log_priors)
    coefficients = regression.fit_coefficients(0.01).astype(float)
    residuals = np.eye(3) - softmax(coefficients + log_priors, axis=1)
    assert 1e6 * residuals == pytest.approx(0.01 * coefficients, rel=0.1)
