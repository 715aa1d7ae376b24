"""The gain in log marginal likelihood from adding a pair effect to a fitted model.

Let g and H be the gradient and the Hessian of the log likelihood in the pair's coefficients, which
have prior variance v. The Laplace approximation of the gain (Tipping and Faul, 2003) is

    g' (H + I / v)^-1 g / 2 - log |I + v H| / 2.

Both come from the fitted probabilities, so what the model's other terms explain earns no gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedData, Bins
from bayes_tasks.classifiers.discriminative.basis import (
    MAX_PAIR_FUNCTIONS,
    MAX_PAIR_LEVELS,
    FeatureBasis,
)
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import VECTOR_WIDTH, add_vector, as_int, kernel
from bayes_tasks.core.parallel import make_slices, parallel_map

_VARIANCE_GRID = np.geomspace(0.001, 16, 8)
# Level 0 holds the missing values, and function 0 is the constant.
_LEVEL_COUNT = MAX_PAIR_LEVELS + 1
_FUNCTION_COUNT = MAX_PAIR_FUNCTIONS + 1
# The prior precision with which the two main effects may adjust to the pair.
_MAIN_EFFECT_PRECISION = 1.0
# A limit on pairs times rows times classes in screening.
_MAX_SCREENED_VALUES = 30_000_000
_MIN_SCREENED_ROWS = 1000
# Pairs times classes.
_TABLES_PER_BATCH = 256


class PairEvidence(NamedTuple):
    """For each pair, the highest gain in nats, and the prior variance that attains it."""

    gains: Floats
    variances: Floats


class PairScorer:
    """Scores pairs of features against the residuals of `probabilities` on `data`.

    Every `pairs` argument holds feature indices, shape (pair_count, 2). Classes are treated
    one-vs-rest; with two classes, the second stands for both.
    """

    def __init__(
        self, feature_bases: Sequence[FeatureBasis], data: BinnedData, probabilities: Floats
    ) -> None:
        self._levels = np.empty_like(data.bins)
        self._functions = np.zeros((len(feature_bases), _LEVEL_COUNT, _FUNCTION_COUNT))
        self._functions[:, 1:, 0] = 1
        for feature, basis in enumerate(feature_bases):
            basis.pair_axis.level_by_bin.take(data.bins[feature], out=self._levels[feature])
            level_count, function_count = basis.pair_functions.shape
            self._functions[feature, :level_count, 1 : 1 + function_count] = basis.pair_functions

        residuals = data.compute_residuals(probabilities)
        column_count = residuals.shape[1]
        hessians = (probabilities * (1 - probabilities))[:, -column_count:] * data.weights[:, None]
        vector_count = -(-2 * column_count // VECTOR_WIDTH)
        self._derivatives = np.zeros((data.row_count, vector_count * VECTOR_WIDTH), np.float32)
        self._derivatives[:, :column_count] = residuals
        self._derivatives[:, column_count : 2 * column_count] = hessians
        # Correlated residuals are worth proportionally fewer independent ones.
        self._design_effect = data.estimate_design_effect(residuals)
        self._derivatives /= self._design_effect
        self._column_count = column_count
        self._identified_fraction = data.identified_fraction

    def screen_pairs(self, pairs: Ints, max_count: int) -> Ints:
        """Return the `max_count` most promising `pairs`, by the diagonal of H on a row sample."""
        if len(pairs) <= max_count:
            return pairs
        row_budget = _MAX_SCREENED_VALUES // (len(pairs) * self._column_count)

        def screen_batch(batch: Ints) -> Floats:
            gradients, hessians = self._sum_derivatives(batch, max(row_budget, _MIN_SCREENED_ROWS))
            first, second = self._functions[batch.T, None, :, 1:]
            evidence = self._maximize_gains(
                first.mT @ gradients @ second, first.mT**2 @ hessians @ second**2
            )
            return evidence.gains

        gains = np.concatenate(parallel_map(screen_batch, self._split_pairs(pairs)))
        return pairs[np.argsort(-gains, kind="stable")[:max_count]]

    def compute_evidence(self, pairs: Ints) -> PairEvidence:
        """Return the evidence for each of `pairs`, with its two main effects free to adjust."""
        gains, variances = np.hstack(parallel_map(self._score_batch, self._split_pairs(pairs)))
        return PairEvidence(gains, variances / self._design_effect)

    def _score_batch(self, pairs: Ints) -> PairEvidence:
        gradient_tables, hessian_tables = self._sum_derivatives(pairs, len(self._derivatives))
        first, second = self._functions[pairs.T, None]
        batch_shape = gradient_tables.shape[:2]
        size = _FUNCTION_COUNT**2
        gradients = (first.mT @ gradient_tables @ second).reshape(*batch_shape, size, 1)
        products = _multiply_columns(first).mT @ hessian_tables @ _multiply_columns(second)
        products = products.reshape(*batch_shape, *[_FUNCTION_COUNT] * 4)
        hessians = products.swapaxes(3, 4).reshape(*batch_shape, size, size)

        # A product with a constant is a main effect. The Schur complement eliminates those.
        is_pair = np.indices((_FUNCTION_COUNT, _FUNCTION_COUNT)).all(axis=0).ravel()
        main_rows, pair_rows = hessians[..., ~is_pair, :], hessians[..., is_pair, :]
        ridge = _MAIN_EFFECT_PRECISION * np.eye(np.count_nonzero(~is_pair))
        projections = np.linalg.solve(main_rows[..., ~is_pair] + ridge, main_rows[..., is_pair]).mT
        pair_hessians = pair_rows[..., is_pair] - projections @ main_rows[..., is_pair]
        pair_gradients = gradients[..., is_pair, :] - projections @ gradients[..., ~is_pair, :]
        eigenvalues, eigenvectors = np.linalg.eigh(pair_hessians)
        return self._maximize_gains(eigenvectors.mT @ pair_gradients, eigenvalues.clip(0))

    def _maximize_gains(self, gradients: Floats, curvatures: Floats) -> PairEvidence:
        """Return the evidence if H is the diagonal `curvatures`; the first axis is the pair."""
        shape = len(gradients), -1, 1
        precision_ratios = curvatures.reshape(shape) * _VARIANCE_GRID
        fit_terms = gradients.reshape(shape) ** 2 * _VARIANCE_GRID / (1 + precision_ratios)
        gains = (fit_terms - np.log1p(precision_ratios)).sum(axis=1) * self._identified_fraction / 2
        return PairEvidence(gains.max(axis=1), _VARIANCE_GRID[gains.argmax(axis=1)])

    def _sum_derivatives(self, pairs: Ints, max_rows: int) -> tuple[Floats, Floats]:
        """Return the gradient and Hessian tables, each (pairs, columns, levels, levels)."""
        totals = _sum_by_level_pair(self._levels, pairs, self._derivatives[:max_rows])
        tables = np.moveaxis(totals, 3, 1).astype(float, order="C")
        column_count = self._column_count
        return tables[:, :column_count], tables[:, column_count : 2 * column_count]

    def _split_pairs(self, pairs: Ints) -> list[Ints]:
        batch_size = max(_TABLES_PER_BATCH // self._column_count, 1)
        return [pairs[batch] for batch in make_slices(len(pairs), batch_size)]


def _multiply_columns(functions: Floats) -> Floats:
    """Return the products of all ordered pairs of columns of `functions`, along the last axis."""
    products = functions[..., :, None] * functions[..., None, :]
    return products.reshape(*functions.shape[:-1], -1)


@kernel
def _sum_by_level_pair(levels: Bins, pairs: Ints, derivatives: np.ndarray) -> np.ndarray:
    """Return the rows of `derivatives` summed by the two `levels` of each of `pairs`."""
    row_count, width = derivatives.shape
    totals = np.zeros((len(pairs), _LEVEL_COUNT, _LEVEL_COUNT, width), np.float32)
    for pair in range(len(pairs)):
        first_levels = levels[pairs[pair, 0]]
        second_levels = levels[pairs[pair, 1]]
        table = totals[pair]
        for row in range(row_count):
            entry = as_int(first_levels[row]) * _LEVEL_COUNT + as_int(second_levels[row])
            for column in range(0, width, VECTOR_WIDTH):
                add_vector(table, entry * width + column, derivatives, row * width + column)
    return totals
