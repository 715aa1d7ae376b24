"""Compute exact Shapley values of a network's class scores from its tables.

A class's score is a sum of log table entries, so its Shapley values are the sums of theirs. A
variable outside a coalition is averaged over its marginal. A main effect then goes entirely to its
variable, and an interaction is divided equally among its variables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Codes, Floats
from bayes_tasks.network.bayes_net import BayesNet


class Factor(NamedTuple):
    """Log `scores` with an axis for each of `variables`, then a class axis with mean zero."""

    variables: tuple[int, ...]
    scores: Floats


def get_class_factors(network: BayesNet, target: int) -> list[Factor]:
    """Return a factor for each table of `network` that involves `target`."""
    factors = []
    for child, parents in enumerate(network.parents):
        family = (*parents, child)
        if target in family:
            scores = np.moveaxis(np.log(network.tables[child]), family.index(target), -1)
            variables = tuple(variable for variable in family if variable != target)
            factors.append(Factor(variables, scores - scores.mean(axis=-1, keepdims=True)))
    return factors


def average_factor(
    factor: Factor, marginals: Sequence[Floats], kept_variables: Sequence[int] = ()
) -> Floats:
    """Average `factor` over the `marginals` of all its variables except `kept_variables`.

    The result has an axis for each of `kept_variables`, in that order, and then the class axis.
    """
    scores = factor.scores
    for axis, variable in enumerate(factor.variables):
        if variable not in kept_variables:
            scores = _average_axis(scores, axis, marginals[variable])
    kept_axes = [factor.variables.index(variable) for variable in kept_variables]
    kept_shape = [scores.shape[axis] for axis in kept_axes]
    return np.moveaxis(scores, kept_axes, range(len(kept_axes))).reshape(*kept_shape, -1)


@dataclass(frozen=True, eq=False)
class ShapleyExplainer:
    """Precomputed Shapley values, which are looked up for each row.

    Attributes:
        base_scores: Each class's mean score.
        factors_by_variable: For each variable, its Shapley values in every factor that involves it.
    """

    base_scores: Floats
    factors_by_variable: dict[int, list[Factor]]

    @classmethod
    def from_network(
        cls, network: BayesNet, target: int, marginals: Sequence[Floats]
    ) -> ShapleyExplainer:
        """Build the explainer of `target` in a discrete `network` without zero probabilities."""
        factors = get_class_factors(network, target)
        factors_by_variable: dict[int, list[Factor]] = {}
        for factor in factors:
            for axis, variable in enumerate(factor.variables):
                values = _compute_shapley_table(factor, axis, marginals)
                variable_factors = factors_by_variable.setdefault(variable, [])
                variable_factors.append(Factor(factor.variables, values))
        base_scores = np.sum([average_factor(factor, marginals) for factor in factors], axis=0)
        return cls(base_scores, factors_by_variable)

    def compute_values(self, variable: int, codes: Codes) -> Floats:
        """Return the Shapley values of `variable` for complete `codes`, shape (rows, classes)."""
        class_count = len(self.base_scores)
        values = np.zeros((codes.shape[1], class_count))
        for variables, scores in self.factors_by_variable.get(variable, []):
            entry_indices = np.ravel_multi_index(tuple(codes[list(variables)]), scores.shape[:-1])
            values += scores.reshape(-1, class_count).take(entry_indices, axis=0)
        return values


@cache
def _get_unit_quadrature(point_count: int) -> tuple[Floats, Floats]:
    """Return `point_count` Gauss-Legendre nodes and weights for the interval [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(point_count)
    return (nodes + 1) / 2, weights / 2


def _compute_shapley_table(factor: Factor, axis: int, marginals: Sequence[Floats]) -> Floats:
    """Return the Shapley value of the variable on `axis` at every entry of `factor`.

    It is Owen's (1972) integral over the probability that each other variable is in the coalition.
    The integrand is a polynomial, which Gauss-Legendre quadrature integrates exactly.
    """
    marginal = marginals[factor.variables[axis]]
    centered_scores = factor.scores - _average_axis(factor.scores, axis, marginal)
    values = np.zeros(centered_scores.shape)
    point_count = (len(factor.variables) + 1) // 2
    for probability, weight in zip(*_get_unit_quadrature(point_count), strict=True):
        integrand = centered_scores
        for other_axis, variable in enumerate(factor.variables):
            if other_axis != axis:
                averaged = _average_axis(integrand, other_axis, marginals[variable])
                integrand = probability * integrand + (1 - probability) * averaged
        values += weight * integrand
    return values


def _average_axis(scores: Floats, axis: int, marginal: Floats) -> Floats:
    """Return the mean of `scores` along `axis`, weighted by `marginal`, keeping the axis."""
    trailing_axes = tuple(range(1, scores.ndim - axis))
    return (scores * np.expand_dims(marginal, trailing_axes)).sum(axis, keepdims=True)
