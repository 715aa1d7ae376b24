"""Decomposable structure scores: a fit to the counts, minus a penalty for each free parameter.

All are natural logarithms, and higher is better. In the formulas, a family has q parent
configurations j and r child states k, with counts n_jk, pseudo-counts a_jk, and their sums over k,
n_j and a_j. To add a score, write its fit function and list it in `SCORES`.
"""

from collections.abc import Callable
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel

# A prior network may give an entry zero probability, but a Dirichlet needs positive parameters.
_MIN_PSEUDO_COUNT = 1e-9


class FamilyBatch(NamedTuple):
    """The counts of several families that differ only in their last parent.

    Attributes:
        counts: Shape (configurations of the shared parents, child states, concatenated states of
            the last parents).
        offsets: Family `i` has the columns from `offsets[i]` up to `offsets[i + 1]`.
        prior_size: The equivalent sample size of the prior.
        compute_prior_joint: Returns the prior network's probabilities in the shape of `counts`.
    """

    counts: Floats
    offsets: Ints
    prior_size: float
    compute_prior_joint: Callable[[], Floats]


class Score(NamedTuple):
    """A decomposable score.

    Attributes:
        compute_fit: Returns the fit of each family in a batch, shape (families,). It must never be
            positive, because searches prune by that bound.
        compute_penalty: Returns the penalty per free parameter, given the row count.
        is_equivalent: Whether Markov equivalent graphs have equal scores.
        is_bayesian: Whether the fit is a marginal likelihood, which needs no penalty.
    """

    compute_fit: Callable[[FamilyBatch], Floats]
    compute_penalty: Callable[[float], float] = lambda row_count: 0.0
    is_equivalent: bool = True
    is_bayesian: bool = False


def compute_log_likelihood(batch: FamilyBatch) -> Floats:
    """Return Σ_jk n_jk log(n_jk / n_j) for each family in `batch`, shape (families,)."""
    return _sum_log_likelihoods(batch.counts, batch.offsets)


def compute_bdeu(batch: FamilyBatch) -> Floats:
    """Return the log marginal likelihood of each family in `batch`, shape (families,).

    The pseudo-counts are a_jk = `prior_size` / (q r) (Buntine, 1991).
    """
    shared_configuration_count, state_count, _ = batch.counts.shape
    last_parent_state_counts = np.diff(batch.offsets)
    entry_counts = shared_configuration_count * state_count * last_parent_state_counts
    pseudo_counts = np.repeat(batch.prior_size / entry_counts, last_parent_state_counts)
    return _compute_log_marginal_likelihood(batch, pseudo_counts)


def compute_k2(batch: FamilyBatch) -> Floats:
    """Return the log marginal likelihood of each family in `batch`, shape (families,).

    The pseudo-counts are a_jk = 1 (Cooper and Herskovits, 1992).
    """
    return _compute_log_marginal_likelihood(batch, np.ones(1))


def compute_bd(batch: FamilyBatch) -> Floats:
    """Return the log marginal likelihood of each family in `batch`, shape (families,).

    The pseudo-counts are a_jk = `prior_size` P(j, k) in the prior network (Heckerman et al., 1995).
    """
    pseudo_counts = batch.prior_size * batch.compute_prior_joint()
    return _compute_log_marginal_likelihood(batch, np.maximum(pseudo_counts, _MIN_PSEUDO_COUNT))


def compute_bic_penalty(row_count: float) -> float:
    """Return log(`row_count`) / 2, the penalty per free parameter (Schwarz, 1978)."""
    return log(max(row_count, 1)) / 2


SCORES = {
    "bic": Score(compute_log_likelihood, compute_bic_penalty),
    "aic": Score(compute_log_likelihood, lambda row_count: 1.0),
    "loglik": Score(compute_log_likelihood),
    "bdeu": Score(compute_bdeu, is_bayesian=True),
    "k2": Score(compute_k2, is_equivalent=False, is_bayesian=True),
    "bd": Score(compute_bd, is_bayesian=True),
}


def _compute_log_marginal_likelihood(batch: FamilyBatch, pseudo_counts: Floats) -> Floats:
    """Return Σ_j [log Γ(a_j) / Γ(a_j + n_j) + Σ_k log Γ(a_jk + n_jk) / Γ(a_jk)] for each family.

    `pseudo_counts` is broadcast to the shape of `batch.counts`.
    """
    alphas = np.empty_like(batch.counts)
    alphas[:] = pseudo_counts
    return _sum_log_marginal_likelihoods(batch.counts, alphas, batch.offsets)


@kernel
def _sum_log_likelihoods(counts: Floats, offsets: Ints) -> Floats:
    fits = np.zeros(offsets.size - 1)
    for table in counts:
        for family in range(fits.size):
            for column in range(offsets[family], offsets[family + 1]):
                total = 0.0
                for state in range(table.shape[0]):
                    total += table[state, column]
                for state in range(table.shape[0]):
                    count = table[state, column]
                    if 0 < count < total:
                        fits[family] += count * log(count / total)
    return fits


@kernel
def _sum_log_marginal_likelihoods(counts: Floats, alphas: Floats, offsets: Ints) -> Floats:
    fits = np.zeros(offsets.size - 1)
    for configuration in range(counts.shape[0]):
        for family in range(fits.size):
            for column in range(offsets[family], offsets[family + 1]):
                total = 0.0
                alpha_total = 0.0
                for state in range(counts.shape[1]):
                    count = counts[configuration, state, column]
                    alpha = alphas[configuration, state, column]
                    total += count
                    alpha_total += alpha
                    if count > 0:
                        fits[family] += lgamma(alpha + count) - lgamma(alpha)
                if total > 0:
                    fits[family] += lgamma(alpha_total) - lgamma(alpha_total + total)
    return fits
