"""Least-squares estimates of a Gaussian variable's table from its moments.

Each configuration of the discrete parents has a separate linear regression.
"""

from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.network.moments import center_moments, compute_row_moments

# A fraction of the column's variance. Without it, a constant group would have infinite density.
VARIANCE_FLOOR = 1e-6
# A linear combination of the standardised parents with less variance than this gets no slope.
COLLINEARITY_TOLERANCE = 1e-10
# A variance below this fraction of the mean square is the rounding error of a subtraction.
ROUNDING_TOLERANCE = 1e-14


class Normal(NamedTuple):
    """A multivariate normal distribution over a Gaussian child and then its Gaussian parents."""

    means: Floats
    covariance: Floats


def estimate_gaussian_table(moments: Floats, unbiased: bool = False) -> Floats:
    """Return the intercept, variance and slopes for each configuration in `moments`.

    A configuration with too few rows gets the estimates over all rows. If `unbiased`, the variance
    is divided by the row count minus the number of coefficients.
    """
    weight, means, scatter = center_moments(moments)
    overall = estimate_overall_normal(moments)
    if unbiased:
        degrees_of_freedom = weight - means.shape[-1]
        has_enough_rows = (degrees_of_freedom >= 1)[..., None, None]
    else:
        degrees_of_freedom = weight
        has_enough_rows = (weight > 0)[..., None, None]
    divisor = np.where(has_enough_rows, degrees_of_freedom[..., None, None], 1)
    covariance = np.where(has_enough_rows, scatter / divisor, overall.covariance)
    means = np.where(weight[..., None] > 0, means, overall.means)
    slopes = _solve_slopes(covariance, np.sqrt(overall.covariance.diagonal()[1:]))
    intercept = means[..., 0] - (slopes * means[..., 1:]).sum(axis=-1)
    variance = covariance[..., 0, 0] - (slopes * covariance[..., 0, 1:]).sum(axis=-1)
    variance = np.maximum(variance, VARIANCE_FLOOR * overall.covariance[0, 0])
    return np.concatenate([intercept[..., None], variance[..., None], slopes], axis=-1)


def estimate_overall_normal(moments: Floats) -> Normal:
    """Return the means and covariance over all configurations in `moments`.

    A constant or empty column gets the variance 1.
    """
    weight, means, scatter = center_moments(moments.reshape(-1, moments.shape[-1]).sum(axis=0))
    covariance = scatter / (weight or 1)
    is_varying = covariance.diagonal() > ROUNDING_TOLERANCE * means**2
    covariance = np.where(np.outer(is_varying, is_varying), covariance, np.eye(len(means)))
    return Normal(means, covariance)


def build_pooled_prior(moments: Floats) -> Floats:
    """Return a prior of one row per configuration, in the shape of `moments`.

    The row has the configuration's means and the pooled within-configuration covariance.
    """
    weight, means, scatter = center_moments(moments)
    overall = estimate_overall_normal(moments)
    total_scatter = scatter.reshape(-1, *overall.covariance.shape).sum(axis=0)
    # The overall covariance counts as one more row, in case every configuration has one point.
    pooled_covariance = (total_scatter + overall.covariance) / (weight.sum() + 1)
    is_observed = weight[..., None] > 0
    covariance = np.where(is_observed[..., None], pooled_covariance, overall.covariance)
    return compute_row_moments(np.where(is_observed, means, overall.means), covariance)


def _solve_slopes(covariance: Floats, scales: Floats) -> Floats:
    """Return the minimum-norm solution of the normal equations, so that parents may be collinear.

    `covariance` is over the child and then its parents, whose standard deviations are `scales`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariance[..., 1:, 1:] / np.outer(scales, scales))
    projections = np.einsum("...i,...ij->...j", covariance[..., 0, 1:] / scales, eigenvectors)
    projections /= np.where(eigenvalues > COLLINEARITY_TOLERANCE, eigenvalues, np.inf)
    return np.einsum("...ij,...j->...i", eigenvectors, projections) / scales
