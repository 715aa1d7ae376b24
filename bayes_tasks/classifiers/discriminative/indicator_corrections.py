"""Corrections that keep an informative missing value from being counted twice.

The effects are fitted with zero for a missing value, and its missing-value indicator learns the
whole effect. But the network marginalizes over the missing value, which adds an effect too: for a
test that is ordered only for the sick, the risk of those who took it. The indicator must cancel it.
"""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.classifiers.discriminative.feature_tables import Scope
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.exact import compute_target_probabilities
from bayes_tasks.learning.parameters.estimates import normalize_counts
from bayes_tasks.network.bayes_net import BayesNet

_ROUND_COUNT = 8
# Added to both totals, so that a few confident rows do not move an indicator far.
_PSEUDO_COUNT = 0.1


def compute_indicator_corrections(
    partition: Partition,
    expected_probabilities: Floats,
    indicators: Sequence[int],
    target: int,
    network: BayesNet,
) -> dict[Scope, Floats]:
    """Return logits to add to `network` for each of `indicators`, shape (2, class_count).

    With them, the rows of `partition` in which an indicator is set have the same mean class
    probabilities as in `expected_probabilities`.
    """
    probabilities = compute_target_probabilities(network, partition, target)
    weights = partition.row_weights[:, None]
    weights = weights / weights.mean()
    class_count = expected_probabilities.shape[1]
    logits = {indicator: np.zeros((2, class_count)) for indicator in indicators}
    for _ in range(_ROUND_COUNT):
        for indicator in indicators:
            rows = np.flatnonzero(partition.codes[indicator] == 1)
            expected_totals = (expected_probabilities[rows] * weights[rows]).sum(axis=0)
            actual_totals = (probabilities[rows] * weights[rows]).sum(axis=0)
            factors = (expected_totals + _PSEUDO_COUNT) / (actual_totals + _PSEUDO_COUNT)
            probabilities[rows] = normalize_counts(probabilities[rows] * factors)
            logits[indicator][1] += np.log(factors)
    return {(indicator,): table for indicator, table in logits.items()}
