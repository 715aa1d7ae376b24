"""The ensemble's Student's t member: within each class, the numeric features are multivariate t.

It is a fully connected Gaussian network with heavy tails. It represents the oblique and curved
decision boundaries that tables can only approximate, and marginalizes missing values exactly.
"""

from collections.abc import Sequence
from functools import cached_property
from math import isqrt, log, log1p, sqrt
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import (
    BinnedData,
    Bins,
    FeatureBinning,
    standardize_bin_centers,
)
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import fastmath_kernel
from bayes_tasks.core.stored_model import StoredModel

_DEGREES_OF_FREEDOM = 6.0
_MAX_FEATURES = 40
# Over the precision matrices of all classes.
_MAX_MATRIX_VALUES = 30_000


class _ScoringArrays(NamedTuple):
    """The parameters as arrays. In `bin_values`, bin 0 is NaN."""

    bin_values: list[Floats]
    centers: Floats
    precisions: Floats
    log_constants: Floats


class StudentTMember(StoredModel):
    """Class-conditional t distributions over standardized numeric features.

    Attributes:
        bin_values: For each of `feature_indices`, the standardized value of each fine bin.
        centers: Shape (class_count, feature_count).
        precisions: The inverse scale matrices, shape (class_count, feature_count, feature_count).
    """

    feature_indices: list[int]
    bin_values: list[list[float]]
    log_prior: list[float]
    centers: list[list[float]]
    precisions: list[list[list[float]]]

    @classmethod
    def fit(cls, data: BinnedData, features: Sequence[FeatureBinning]) -> StudentTMember:
        """Fit to the numeric `features` of `data` whose class means differ most.

        Missing values add nothing to the sums.
        """
        candidates = data.select_most_relevant(np.flatnonzero(data.is_ordered), 2 * _MAX_FEATURES)
        bin_values = []
        points = np.empty((len(candidates), data.row_count))
        for position, feature in enumerate(candidates.tolist()):
            values = standardize_bin_centers(features[feature].bin_edges or [], data.bins[feature])
            bin_values.append(values)
            points[position] = values[data.bins[feature]]
        is_observed = data.bins[candidates] > 0
        rows_by_class = [np.flatnonzero(data.labels == label) for label in range(data.class_count)]

        def sum_by_class(values: np.ndarray) -> Floats:
            return np.array(
                [(values[:, rows] * data.weights[rows]).sum(axis=1) for rows in rows_by_class]
            )

        observed_weights = sum_by_class(is_observed)
        centers = sum_by_class(points) / (observed_weights + 0.1)
        separations = (observed_weights * centers**2).sum(axis=0)
        max_features = min(_MAX_FEATURES, isqrt(_MAX_MATRIX_VALUES // data.class_count))
        selected = np.argsort(-separations, kind="stable")[:max_features]

        residuals = (points[selected] - centers[data.labels][:, selected].T) * is_observed[selected]
        residuals *= np.sqrt(data.weights)
        residuals_by_class = (residuals[:, rows] for rows in rows_by_class)
        scatters = np.array([np.einsum("ir,jr->ij", block, block) for block in residuals_by_class])
        scales = _estimate_scale_matrices(scatters, observed_weights[:, selected])
        return cls(
            feature_indices=candidates[selected].tolist(),
            bin_values=[bin_values[position].tolist() for position in selected],
            log_prior=data.log_prior.tolist(),
            centers=centers[:, selected].tolist(),
            precisions=np.linalg.inv(scales).tolist(),
        )

    @property
    def features(self) -> set[int]:
        return set(self.feature_indices)

    def compute_logits(self, bins: Bins) -> Floats:
        """Return log P(class, observed values) for `bins`, up to a constant in each row."""
        arrays = self._scoring_arrays
        points = np.empty((bins.shape[1], len(self.feature_indices)))
        for position, feature in enumerate(self.feature_indices):
            points[:, position] = arrays.bin_values[position].take(bins[feature])
        log_densities = _compute_log_densities(points, arrays.centers, arrays.precisions)
        return log_densities + arrays.log_constants

    @cached_property
    def _scoring_arrays(self) -> _ScoringArrays:
        feature_count = len(self.feature_indices)
        shape = len(self.log_prior), feature_count, feature_count
        precisions = np.array(self.precisions).reshape(shape)
        return _ScoringArrays(
            bin_values=[np.array([np.nan, *values[1:]]) for values in self.bin_values],
            centers=np.array(self.centers),
            precisions=precisions,
            log_constants=self.log_prior + np.linalg.slogdet(precisions)[1] / 2,
        )


def _estimate_scale_matrices(scatters: Floats, observed_weights: Floats) -> Floats:
    """Return each class's scale matrix, shrunk towards the pooled one.

    Args:
        scatters: The sums of products of residuals, shape (classes, features, features).
        observed_weights: The weight of the rows that have each feature, shape (classes, features).
    """

    def normalize_scatter(scatter: Floats, weights: Floats) -> Floats:
        return scatter / np.sqrt(weights[..., :, None] * weights[..., None, :])

    feature_count = observed_weights.shape[1]
    pooled_scale = normalize_scatter(
        scatters.sum(axis=0) + np.eye(feature_count) / 2, observed_weights.sum(axis=0) + 1 / 2
    )
    prior_weight = feature_count / 2
    return normalize_scatter(
        scatters + prior_weight * pooled_scale, observed_weights + prior_weight
    )


@fastmath_kernel
def _compute_log_densities(points: Floats, centers: Floats, precisions: Floats) -> Floats:
    """Return the unnormalized log density of `points` in each class; NaN values are missing."""
    class_count, feature_count = centers.shape
    log_densities = np.empty((len(points), class_count))
    missing_indices = np.empty(feature_count, np.int64)
    offset = np.empty(feature_count)
    projected_offset = np.empty(feature_count)
    cholesky_buffer = np.empty((feature_count, feature_count))
    for row, point in enumerate(points):
        missing_count = 0
        for i in range(feature_count):
            missing_indices[missing_count] = i
            missing_count += np.isnan(point[i])
        for label in range(class_count):
            for i in range(feature_count):
                offset[i] = 0.0 if np.isnan(point[i]) else point[i] - centers[label, i]
            squared_distance = 0.0
            for i in range(feature_count):
                product = 0.0
                for j in range(feature_count):
                    product += precisions[label, i, j] * offset[j]
                projected_offset[i] = product
                squared_distance += product * offset[i]
            distance_correction = 0.0
            log_scale = 0.0
            if missing_count:
                distance_correction, log_scale = _marginalize_missing(
                    precisions[label],
                    projected_offset,
                    missing_indices[:missing_count],
                    cholesky_buffer,
                )
            tail = log1p(max(squared_distance - distance_correction, 0.0) / _DEGREES_OF_FREEDOM)
            log_densities[row, label] = (
                -log_scale - tail * (_DEGREES_OF_FREEDOM + feature_count - missing_count) / 2
            )
    return log_densities


@fastmath_kernel
def _marginalize_missing(
    precision: Floats, vector: Floats, missing_indices: Ints, cholesky: Floats
) -> tuple[float, float]:
    """Return b' A⁻¹ b and log |A| / 2, with A = `precision` and b = `vector` at `missing_indices`.

    `vector` and the buffer `cholesky` are overwritten.
    """
    quadratic_form = 0.0
    half_log_determinant = 0.0
    for i, index in enumerate(missing_indices):
        for j in range(i + 1):
            remainder = precision[index, missing_indices[j]]
            for k in range(j):
                remainder -= cholesky[i, k] * cholesky[j, k]
            cholesky[i, j] = sqrt(remainder) if i == j else remainder / cholesky[j, j]
        for k in range(i):
            vector[index] -= cholesky[i, k] * vector[missing_indices[k]]
        vector[index] /= cholesky[i, i]
        quadratic_form += vector[index] * vector[index]
        half_log_determinant += log(cholesky[i, i])
    return quadratic_form, half_log_determinant
