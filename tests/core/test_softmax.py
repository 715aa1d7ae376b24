import numpy as np
import pytest
from scipy import special

from bayes_tasks.core.softmax import softmax


@pytest.mark.parametrize("offset", [0, 7.9, -8.1, 900, -1e5])
def test_softmax_matches_scipy_at_any_offset(offset):
    logits = offset + np.random.default_rng(0).normal(scale=30, size=(200, 4))
    probabilities, totals = special.softmax(logits, axis=1), special.logsumexp(logits, axis=1)
    np.testing.assert_allclose(softmax(logits), totals, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(logits, probabilities, rtol=1e-12)


def test_softmax_inverts_log_exactly_for_simple_probabilities():
    probabilities = np.array([[0.25, 0.75], [0.5, 0.5], [0, 1]])
    with np.errstate(divide="ignore"):
        logits = np.log(probabilities)
    softmax(logits)
    assert logits.tolist() == probabilities.tolist()
