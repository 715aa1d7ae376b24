"""A latent class model: a network in which one hidden class is the only parent of some columns.

With many classes it groups similar rows, whatever form their dependence has. An imputer fits dozens
of these models, so EM runs in one kernel, vectorised over the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats, Ints
from bayes_tasks.core.jit import fastmath_kernel
from bayes_tasks.data.information import compute_state_offsets
from bayes_tasks.learning.imputation.column_marginal import ColumnMarginal, Queries

Floats32 = NDArray[np.float32]

# The equivalent sample size of the prior of each class's table.
_PRIOR_ROWS = 1.0
_CLASS_PSEUDO_COUNT = 0.1
# The fraction of a bin's rows that each adjacent bin receives.
_SMOOTHING_FRACTION = 0.15
_MIN_BATCH_ROWS_PER_CLASS = 10
# This many lifts, each less than the row count, can be multiplied without overflow.
_COLUMNS_PER_RESCALING = 6


@dataclass(frozen=True)
class LatentClassModel:
    """The tables of a latent class model.

    Attributes:
        columns: The indices of the hidden class's children.
        class_priors: Proportional to the probability of each class.
        lifts: P(state | class) / P(state), shape (concatenated states of `columns`, classes).
    """

    columns: Ints
    class_priors: Floats32
    lifts: Floats32

    @classmethod
    def from_seeds(cls, seeds: Codes, columns: Ints, marginals: Sequence[ColumnMarginal]) -> Self:
        """Return an initial model of `columns` in which each class favours one row of `seeds`.

        `seeds` has shape (classes, all columns).
        """
        state_offsets = _compute_offsets(columns, marginals)
        probabilities = _concatenate_probabilities(columns, marginals)
        lifts = np.ones((state_offsets[-1], len(seeds)), np.float32)
        classes, positions = np.nonzero(seeds[:, columns] >= 0)
        states = state_offsets[positions] + seeds[classes, columns[positions]]
        lifts[states, classes] += 1 / probabilities[states]
        return cls(columns, np.ones(len(seeds), np.float32), lifts)

    def run_em(
        self, codes: Codes, weights: Floats, marginals: Sequence[ColumnMarginal], batch_sizes: Ints
    ) -> Self:
        """Return the model after one EM iteration for each of `batch_sizes`.

        Each iteration reads the next rows of `codes`, cyclically, and at least ten per class.
        """
        fitted = replace(self, class_priors=self.class_priors.copy(), lifts=self.lifts.copy())
        min_batch_size = _MIN_BATCH_ROWS_PER_CLASS * len(self.class_priors)
        is_numeric = [marginals[column].is_numeric for column in self.columns]
        _run_em(
            codes.take(self.columns, axis=1),
            weights,
            np.minimum(np.maximum(batch_sizes, min_batch_size), len(codes)),
            _compute_offsets(self.columns, marginals),
            _concatenate_probabilities(self.columns, marginals),
            np.where(is_numeric, _SMOOTHING_FRACTION, 0.0),
            fitted.class_priors,
            fitted.lifts,
        )
        return fitted

    def predict(
        self, codes: Codes, marginals: Sequence[ColumnMarginal], queries: Queries
    ) -> dict[int, Floats]:
        """Return P(state or bin | the row's observed `codes`) for each column in `queries`.

        Those columns must be among `columns`.
        """
        state_offsets = _compute_offsets(self.columns, marginals)
        ranges = dict(zip(self.columns.tolist(), pairwise(state_offsets.tolist()), strict=True))
        is_queried = np.zeros(len(codes), bool)
        for rows, _ in queries.values():
            is_queried[rows] = True
        queried_codes = codes[is_queried].take(self.columns, axis=1)
        posteriors = _compute_posteriors(
            queried_codes, state_offsets, self.class_priors, self.lifts
        )
        posterior_indices = is_queried.cumsum() - 1
        predictions = {}
        for column, (rows, _) in queries.items():
            lifts = self.lifts[slice(*ranges[column])]
            mean_lifts = posteriors[posterior_indices[rows]] @ lifts.T
            predictions[column] = mean_lifts * marginals[column].probabilities
        return predictions


def _compute_offsets(columns: Ints, marginals: Sequence[ColumnMarginal]) -> Ints:
    return compute_state_offsets(np.array([marginals[column].state_count for column in columns]))


def _concatenate_probabilities(columns: Ints, marginals: Sequence[ColumnMarginal]) -> Floats:
    return np.concatenate([marginals[column].probabilities for column in columns])


@fastmath_kernel
def _compute_row_posterior(
    codes: Codes,
    row: int,
    state_offsets: Ints,
    class_priors: Floats32,
    lifts: Floats32,
    posterior: Floats32,
) -> None:
    """Write the class probabilities given `codes[row]` into `posterior`."""
    for k in range(len(posterior)):
        posterior[k] = class_priors[k]
    column_count = codes.shape[1]
    for column in range(column_count):
        if codes[row, column] >= 0:
            state = state_offsets[column] + codes[row, column]
            for k in range(len(posterior)):
                posterior[k] *= lifts[state, k]
        is_rescaling_due = column % _COLUMNS_PER_RESCALING == _COLUMNS_PER_RESCALING - 1
        if is_rescaling_due or column == column_count - 1:
            total = np.float32(1e-30)
            for k in range(len(posterior)):
                total += posterior[k]
            # The small addend keeps the products out of the denormal range, which is slow.
            factor = np.float32(1) / total
            for k in range(len(posterior)):
                posterior[k] = posterior[k] * factor + np.float32(1e-15)


@fastmath_kernel
def _compute_posteriors(
    codes: Codes, state_offsets: Ints, class_priors: Floats32, lifts: Floats32
) -> Floats32:
    """Return the class probabilities given each row of `codes`, shape (rows, classes)."""
    posteriors = np.empty((len(codes), len(class_priors)), np.float32)
    for row in range(len(codes)):
        _compute_row_posterior(codes, row, state_offsets, class_priors, lifts, posteriors[row])
    return posteriors


@fastmath_kernel
def _run_em(
    codes: Codes,
    weights: Floats,
    batch_sizes: Ints,
    state_offsets: Ints,
    probabilities: Floats,
    smoothing_fractions: Floats,
    class_priors: Floats32,
    lifts: Floats32,
) -> None:
    """Update `class_priors` and `lifts` in place, by one EM iteration for each of `batch_sizes`."""
    counts = np.empty_like(lifts)
    posterior = np.empty_like(class_priors)
    class_totals = np.empty_like(class_priors)
    row = 0
    for batch_size in batch_sizes:
        counts[:] = 0
        class_totals[:] = _CLASS_PSEUDO_COUNT
        for _ in range(batch_size):
            row = row + 1 if row + 1 < len(codes) else 0
            _compute_row_posterior(codes, row, state_offsets, class_priors, lifts, posterior)
            weight = np.float32(weights[row])
            for k in range(len(posterior)):
                posterior[k] *= weight
                class_totals[k] += posterior[k]
            for column in range(codes.shape[1]):
                if codes[row, column] >= 0:
                    state = state_offsets[column] + codes[row, column]
                    for k in range(len(posterior)):
                        counts[state, k] += posterior[k]
        for k in range(len(class_totals)):
            class_priors[k] = class_totals[k] / batch_size
        for column in range(len(smoothing_fractions)):
            states = slice(state_offsets[column], state_offsets[column + 1])
            smoothing = smoothing_fractions[column]
            _estimate_lifts(
                counts[states], probabilities[states], smoothing, class_totals, lifts[states]
            )


@fastmath_kernel
def _estimate_lifts(
    counts: Floats32, probabilities: Floats, smoothing: float, totals: Floats32, lifts: Floats32
) -> None:
    """Write one column's `lifts` from its `counts`, smoothed over adjacent bins, and the prior.

    `probabilities` is the column's marginal, and `totals` is a buffer with one entry per class.
    """
    totals[:] = _PRIOR_ROWS
    for state in range(len(probabilities)):
        below = max(state - 1, 0)
        above = min(state + 1, len(probabilities) - 1)
        # The smaller of two bins bounds their exchange, so that tied values keep their mass.
        lower_flow = smoothing * min(probabilities[state], probabilities[below])
        upper_flow = smoothing * min(probabilities[state], probabilities[above])
        retained = 1 - (lower_flow + upper_flow) / probabilities[state]
        state_weight = np.float32(retained / probabilities[state])
        below_weight = np.float32(lower_flow / probabilities[below] / probabilities[state])
        above_weight = np.float32(upper_flow / probabilities[above] / probabilities[state])
        for k in range(len(totals)):
            totals[k] += counts[state, k]
            lifts[state, k] = (
                state_weight * counts[state, k]
                + below_weight * counts[below, k]
                + above_weight * counts[above, k]
                + np.float32(_PRIOR_ROWS)
            )
    for state in range(len(probabilities)):
        for k in range(len(totals)):
            lifts[state, k] /= totals[k]
