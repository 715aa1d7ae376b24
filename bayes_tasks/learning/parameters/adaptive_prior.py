"""The `adaptive` prior: hierarchical smoothing, with strengths chosen by leave-one-out."""

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.information import compute_conditional_information

_CANDIDATE_STRENGTHS = 2.0 ** np.arange(-2, 11)
# The variance of log(m) under the log-normal hyperprior on the strength m.
_LOG_STRENGTH_VARIANCE = 2


def build_adaptive_prior(counts: Floats) -> Floats:
    """Return pseudo-counts for `counts`, both of shape (*parent states, child states).

    The parents are added in decreasing mutual information with the child. The table at each level
    is the m-estimate (n + m p) / (Σn + m), where p is the table of the previous level and m
    maximises the leave-one-out likelihood. The result is m p at the last level.
    """
    axes = [*_rank_parent_axes(counts), counts.ndim - 1]
    counts = counts.transpose(axes)
    prior_mean = np.full(counts.shape[-1], 1 / counts.shape[-1])
    leave_one_out_mean = prior_mean
    strength = 1.0
    for parent_count in range(counts.ndim):
        level_counts = sum_out_parents(counts, parent_count)
        totals = level_counts.sum(axis=-1, keepdims=True)
        held_out = np.minimum(level_counts, 1)
        remaining_counts = level_counts - held_out
        remaining_totals = totals - held_out
        if parent_count:
            strength = _choose_strength(
                level_counts, remaining_counts, remaining_totals, leave_one_out_mean
            )
        prior = np.broadcast_to(strength * prior_mean, level_counts.shape)
        prior_mean = (level_counts + prior) / (totals + strength)
        smoothed_counts = remaining_counts + strength * leave_one_out_mean
        leave_one_out_mean = smoothed_counts / (remaining_totals + strength)
    return prior.transpose(np.argsort(axes)).copy()


def sum_out_parents(counts: Floats, kept_count: int) -> Floats:
    """Sum `counts` over all parent axes but the first `kept_count`, leaving axes of length one."""
    return counts.sum(axis=tuple(range(kept_count, counts.ndim - 1)), keepdims=True)


def _rank_parent_axes(counts: Floats) -> list[int]:
    """Return the parent axes of `counts` in decreasing mutual information with the child."""
    parent_axes = list(range(counts.ndim - 1))
    if len(parent_axes) < 2:
        return parent_axes

    def compute_information(axis: int) -> float:
        pair_counts = counts.sum(axis=tuple(other for other in parent_axes if other != axis))
        state_offsets = np.array([0, pair_counts.shape[1]])
        return float(compute_conditional_information(pair_counts[None], state_offsets)[0])

    return sorted(parent_axes, key=compute_information, reverse=True)


def _choose_strength(
    counts: Floats, remaining_counts: Floats, remaining_totals: Floats, prior_mean: Floats
) -> float:
    """Return the m that maximises the leave-one-out likelihood of `counts` times a hyperprior.

    `remaining_counts`, `remaining_totals` and `prior_mean` exclude one row of each entry.
    """
    is_observed = counts > 0
    m = _CANDIDATE_STRENGTHS[:, None]
    prior_means = np.broadcast_to(prior_mean, counts.shape)[is_observed]
    smoothed_counts = remaining_counts[is_observed] + m * prior_means
    probabilities = smoothed_counts / (remaining_totals[is_observed] + m)
    log_likelihoods = (np.log(probabilities) * counts[is_observed]).sum(axis=1)
    # The hyperprior is wide, so it decides only where there are few rows.
    log_ratios = np.log(_CANDIDATE_STRENGTHS / counts.shape[-1])
    log_hyperprior = -(log_ratios**2) / (2 * _LOG_STRENGTH_VARIANCE)
    return float(_CANDIDATE_STRENGTHS[np.argmax(log_likelihoods + log_hyperprior)])
