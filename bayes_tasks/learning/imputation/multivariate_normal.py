"""One multivariate normal over some columns, which is a fully connected Gaussian network.

A numeric column is one dimension, its standard score. A categorical column has one indicator for
each of its most frequent states, and the indicators' expected values serve as probabilities.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtri

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.jit import fastmath_kernel
from bayes_tasks.learning.imputation.column_marginal import ColumnMarginal, Queries

_MAX_INDICATORS = 5
# The equivalent sample size of the prior, whose dimensions are independent.
_PRIOR_ROWS_PER_DIMENSION = 0.1
# Correlations from different rows can be inconsistent; this makes their matrix positive definite.
_MIN_EIGENVALUE = 0.02
# A state's predicted probability is at least this fraction of its marginal probability.
_MIN_LIFT = 0.01


class _Indicators(NamedTuple):
    """The states that have an indicator, and each indicator's mean and standard deviation."""

    states: Ints
    means: Floats
    deviations: Floats


@dataclass(frozen=True)
class MultivariateNormalModel:
    """A normal distribution over the standardised dimensions of some columns.

    Attributes:
        columns: The indices of its columns.
        by_rank: Whether each of `columns` is standardised by its ranks.
    """

    columns: Ints
    by_rank: Mask
    mean: Floats
    covariance: Floats

    @classmethod
    def from_pairwise_cases(
        cls, values: Floats, columns: Ints, marginals: Sequence[ColumnMarginal], use_ranks: bool
    ) -> Self:
        """Return an initial model of `columns`, from the rows of `values` that observe each pair.

        If `use_ranks`, skewed columns are standardised by their ranks.
        """
        by_rank = np.array([use_ranks and marginals[column].is_skewed for column in columns])
        scores = _standardize_columns(values, columns, by_rank, marginals)
        is_observed = ~np.isnan(scores)
        scores[~is_observed] = 0
        squares = (scores**2).T @ is_observed.astype(float) + 1e-9
        correlations = scores.T @ scores / np.sqrt(squares * squares.T)
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        covariance = (eigenvectors * np.maximum(eigenvalues, _MIN_EIGENVALUE)) @ eigenvectors.T
        return cls(columns, by_rank, np.zeros(len(eigenvalues)), covariance)

    def run_em(
        self,
        values: Floats,
        weights: Floats,
        marginals: Sequence[ColumnMarginal],
        batch_sizes: Ints,
    ) -> Self:
        """Return the model after one EM iteration on the first rows for each of `batch_sizes`."""
        used_values = values[: max(batch_sizes)]
        scores = _standardize_columns(used_values, self.columns, self.by_rank, marginals)
        mean = self.mean
        covariance = self.covariance
        prior_rows = _PRIOR_ROWS_PER_DIMENSION * len(mean)
        for batch_size in batch_sizes:
            batch_weights = weights[:batch_size]
            deviations = scores[:batch_size] - mean
            precision = np.linalg.inv(covariance).astype(float)
            missing_scatter = np.zeros(covariance.shape)
            _impute_rows(deviations, precision, batch_weights, missing_scatter, np.empty((0, 0)))
            mean_shift = batch_weights @ deviations / batch_weights.sum()
            deviations = (deviations - mean_shift) * np.sqrt(batch_weights)[:, None]
            scatter = deviations.T @ deviations + missing_scatter
            prior_scatter = prior_rows * np.eye(len(mean))
            covariance = (scatter + prior_scatter) / (batch_weights.sum() + prior_rows)
            mean = mean + mean_shift
        return replace(self, mean=mean, covariance=covariance)

    def predict(
        self, values: Floats, marginals: Sequence[ColumnMarginal], queries: Queries
    ) -> dict[int, Floats]:
        """Return the prediction given `values` for each of its columns that is in `queries`."""
        deviations = _standardize_columns(values, self.columns, self.by_rank, marginals) - self.mean
        variances = np.zeros(deviations.shape)
        precision = np.linalg.inv(self.covariance).astype(float)
        _impute_rows(deviations, precision, np.empty(0), np.empty((0, 0)), variances)
        predictions = {}
        offset = 0
        for column, by_rank in zip(self.columns.tolist(), self.by_rank, strict=True):
            marginal = marginals[column]
            dimensions = slice(offset, offset + count_dimensions(marginal))
            offset = dimensions.stop
            if column not in queries:
                continue
            rows, levels = queries[column]
            means = deviations[rows, dimensions] + self.mean[dimensions]
            if marginal.is_numeric:
                scores = means + np.sqrt(variances[rows, dimensions]) * ndtri(levels)
                predictions[column] = marginal.to_values(scores, by_rank)
            else:
                predictions[column] = _to_probabilities(means, marginal)
        return predictions


def count_dimensions(marginal: ColumnMarginal) -> int:
    """Return the number of dimensions that the column with this `marginal` has in a model."""
    return 1 if marginal.is_numeric else min(marginal.state_count - 1, _MAX_INDICATORS)


def _standardize_columns(
    values: Floats, columns: Ints, by_rank: Mask, marginals: Sequence[ColumnMarginal]
) -> Floats:
    """Return the scores of `columns` in `values`, shape (rows, dimensions); NaN where missing."""
    blocks = []
    for column, uses_ranks in zip(columns, by_rank, strict=True):
        marginal = marginals[column]
        column_values = values[:, column]
        if marginal.is_numeric:
            blocks.append(marginal.to_scores(column_values, uses_ranks)[None])
        else:
            states, means, deviations = _select_indicators(marginal)
            indicators = np.where(np.isnan(column_values), np.nan, column_values == states[:, None])
            blocks.append((indicators - means[:, None]) / deviations[:, None])
    return np.vstack(blocks).T.copy()


def _select_indicators(marginal: ColumnMarginal) -> _Indicators:
    states = np.argsort(-marginal.probabilities, kind="stable")[: count_dimensions(marginal)]
    means = marginal.probabilities[states]
    return _Indicators(states, means, np.sqrt(means * (1 - means)))


def _to_probabilities(scores: Floats, marginal: ColumnMarginal) -> Floats:
    """Return state probabilities, shape (rows, states), from the indicators' expected `scores`.

    The states without an indicator divide the remaining probability in proportion to `marginal`.
    """
    states, means, deviations = _select_indicators(marginal)
    expected = means + deviations * scores
    probabilities = np.outer(1 - expected.sum(axis=1), marginal.probabilities / (1 - means.sum()))
    probabilities[:, states] = expected
    probabilities = np.maximum(probabilities, _MIN_LIFT * marginal.probabilities)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


@fastmath_kernel
def _impute_rows(
    deviations: Floats,
    precision: Floats,
    weights: Floats,
    missing_scatter: Floats,
    variances: Floats,
) -> None:
    """Replace each NaN in `deviations` by its conditional mean under N(0, inverse of `precision`).

    If `weights` is not empty, the weighted conditional covariances are added to `missing_scatter`.
    Otherwise the conditional variances are written to `variances`, in the shape of `deviations`.
    """
    dimension_count = deviations.shape[1]
    missing = np.empty(dimension_count, np.int64)
    gradient = np.empty(dimension_count)
    row_buffer = np.empty(dimension_count)
    covariance = np.empty((dimension_count, dimension_count))
    for row in range(len(deviations)):
        missing_count = 0
        for dimension in range(dimension_count):
            if np.isnan(deviations[row, dimension]):
                missing[missing_count] = dimension
                deviations[row, dimension] = 0.0
                missing_count += 1
        for i in range(missing_count):
            total = 0.0
            for dimension in range(dimension_count):
                total -= precision[missing[i], dimension] * deviations[row, dimension]
            gradient[i] = total
            for j in range(missing_count):
                covariance[i, j] = precision[missing[i], missing[j]]
        _invert_matrix(covariance, missing_count, row_buffer)
        for i in range(missing_count):
            for j in range(missing_count):
                deviations[row, missing[i]] += covariance[i, j] * gradient[j]
            if len(weights):
                for j in range(missing_count):
                    missing_scatter[missing[i], missing[j]] += weights[row] * covariance[i, j]
            else:
                variances[row, missing[i]] = covariance[i, i]


@fastmath_kernel
def _invert_matrix(matrix: Floats, size: int, row_buffer: Floats) -> None:
    """Invert `matrix[:size, :size]` in place, by Gauss-Jordan elimination.

    It is positive definite, so no pivoting is needed.
    """
    for pivot in range(size):
        reciprocal = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            row_buffer[column] = matrix[pivot, column] * reciprocal
        for row in range(size):
            factor = matrix[row, pivot]
            matrix[row, pivot] = 0.0
            for column in range(size):
                matrix[row, column] -= factor * row_buffer[column]
        for column in range(size):
            matrix[pivot, column] = row_buffer[column]
