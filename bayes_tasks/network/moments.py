"""Sufficient statistics of a Gaussian variable y with Gaussian parents x.

The *moments* are the weighted sums of the outer product zz' for z = (1, y, x), packed as its upper
triangle in row-major order. Without parents they are the weight, the sum and the sum of squares.
Like counts, the moments of several partitions can be added.
"""

from math import isqrt

import numpy as np

from bayes_tasks.core.arrays import Floats


def count_moments(member_count: int) -> int:
    """Return the number of moments of a family with `member_count` Gaussian members."""
    return (member_count + 1) * (member_count + 2) // 2


def pack_moments(products: Floats) -> Floats:
    """Pack the symmetric matrices on the last two axes of `products` into moments on one axis."""
    rows, columns = np.triu_indices(products.shape[-1])
    return np.ascontiguousarray(products[..., rows, columns])


def unpack_moments(moments: Floats) -> Floats:
    """Expand the last axis of `moments` into symmetric matrices; the inverse of `pack_moments`."""
    size = isqrt(2 * moments.shape[-1])
    rows, columns = np.triu_indices(size)
    products = np.empty((*moments.shape[:-1], size, size))
    products[..., rows, columns] = moments
    products[..., columns, rows] = moments
    return products


def center_moments(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weight of `moments`, the means of (y, x), and their scatter matrix."""
    products = unpack_moments(moments)
    weight = products[..., 0, 0]
    sums = products[..., 0, 1:]
    means = sums / np.where(weight > 0, weight, 1)[..., None]
    scatter = products[..., 1:, 1:] - means[..., None] * sums[..., None, :]
    return weight, means, scatter


def compute_row_moments(means: Floats, covariance: Floats) -> Floats:
    """Return the expected moments of one row in which (y, x) has `means` and `covariance`."""
    z = np.insert(means, 0, 1.0, axis=-1)
    products = z[..., None] * z[..., None, :]
    products[..., 1:, 1:] += covariance
    return pack_moments(products)


def compute_residual_products(moments: Floats, table: Floats) -> tuple[Floats, Floats]:
    """Return Σ r² and Σ r (1, y, x) from `moments`, where r is the residual of y under `table`."""
    coefficients = -np.array(table)
    coefficients[..., 1] = 1
    cross_products = np.einsum("...ij,...j->...i", unpack_moments(moments), coefficients)
    return (cross_products * coefficients).sum(axis=-1), cross_products
