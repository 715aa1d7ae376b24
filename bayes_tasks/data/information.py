"""Mutual information of contingency tables, and the G-test of independence."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtri

from bayes_tasks.core.arrays import Floats, Ints


class GTestResult(NamedTuple):
    """The results of G-tests of one variable X against several variables Y.

    Attributes:
        statistic: G = 2 N I(X; Y | Z), for each Y.
        excess: G minus its critical value; positive where independence is rejected.
    """

    statistic: Floats
    excess: Floats


def compute_state_offsets(cardinalities: Ints) -> Ints:
    """Return the cumulative sums of `cardinalities`, starting at 0, shape (variable_count + 1,)."""
    offsets = np.zeros(len(cardinalities) + 1, np.int64)
    cardinalities.cumsum(out=offsets[1:])
    return offsets


def compute_conditional_information(counts: Floats, offsets: Ints) -> Floats:
    """Return I(X; Y | Z) in nats for each of several variables Y.

    Args:
        counts: Shape (states of Z, states of X, concatenated states of all Y).
        offsets: Where each Y starts on the last axis, from `compute_state_offsets`.
    """
    starts = offsets[:-1]
    zx_counts = np.add.reduceat(counts, starts, axis=2)
    z_counts = zx_counts.sum(axis=1)
    zy_counts = counts.sum(axis=1)
    joint_terms = _compute_xlogx(counts).sum(axis=(0, 1)) - _compute_xlogx(zy_counts).sum(axis=0)
    margin_terms = _compute_xlogx(zx_counts).sum(axis=(0, 1)) - _compute_xlogx(z_counts).sum(axis=0)
    totals = z_counts.sum(axis=0)
    information = np.maximum(np.add.reduceat(joint_terms, starts) - margin_terms, 0)
    return information / np.where(totals, totals, 1)


def run_g_test(counts: Floats, offsets: Ints, significance: float) -> GTestResult:
    """Test X against each Y given Z, at the level `significance`.

    `counts` and `offsets` are as for `compute_conditional_information`. Only the states observed
    in a stratum of Z add degrees of freedom.
    """
    counts = counts[counts.any(axis=(1, 2))]
    x_state_counts = np.count_nonzero(counts.sum(axis=2), axis=1)
    y_state_counts = np.add.reduceat(counts.any(axis=1), offsets[:-1], axis=1, dtype=np.int64)
    degrees_of_freedom = (x_state_counts - 1) @ (y_state_counts - 1)
    row_counts = np.add.reduceat(counts.sum(axis=(0, 1)), offsets[:-1])
    statistic = 2 * row_counts * compute_conditional_information(counts, offsets)
    critical_values = chdtri(np.maximum(degrees_of_freedom, 1), significance)
    return GTestResult(statistic, statistic - critical_values)


def compute_code_length(counts: Floats) -> Floats:
    """Return the total times the entropy, in nats, of `counts` along their last axis."""
    return np.asarray(_compute_xlogx(counts.sum(axis=-1)) - _compute_xlogx(counts).sum(axis=-1))


def _compute_xlogx(counts: Floats) -> Floats:
    return counts * np.log(np.where(counts > 0, counts, 1))
