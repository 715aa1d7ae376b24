"""Conversion of a log-linear model of the class to a Bayesian network with the same posterior.

The joint distribution is exp(the model's logits) times potentials that do not involve the class,
and so leave a complete row's posterior unchanged. Iterative proportional fitting makes them match
the dependence among the features in the data, which is what marginalizing over missing values
relies on. Variable elimination then turns all potentials into conditional probability tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.discriminative.feature_tables import (
    Scope,
)
from bayes_tasks.core.arrays import Floats, marginalize_table
from bayes_tasks.core.softmax import softmax
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.inference.prior_marginals import compute_family_marginals
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.estimates import Tables, list_families, normalize_counts
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents, sort_topologically

# One for each round. A full step is exact for one clique, but would overshoot in later rounds.
_STEP_SIZES = (1.0, 0.7, 0.7, 0.7, 0.7)
_CORRECTION_ROUNDS = (1, 4)
_EPSILON = 1e-300


def build_network(
    data: Dataset,
    target: int,
    logits: Mapping[Scope, Floats],
    parent_sets: Mapping[int, Scope],
    parents: Parents,
    feature_tables: Mapping[Scope, Floats],
    compute_corrections: Callable[[BayesNet], Mapping[Scope, Floats]] | None = None,
) -> BayesNet:
    """Return the network whose posterior of `target` is the softmax of the summed `logits`.

    Args:
        logits: Tables with an axis for each variable of their scope, and a last axis of classes.
        parent_sets: The parents of `target` and of its children. Their families cover every scope.
        parents: The parents of every variable: `parent_sets` plus the user's required arcs.
        feature_tables: For each variable in order, its table by its scope from
            `list_feature_scopes`.
        compute_corrections: Returns further logits to add, given an intermediate network.
    """
    joint = _JointDistribution(data, target, parent_sets, parents, feature_tables)
    joint.add_logits(logits)
    for round_index, step_size in enumerate(_STEP_SIZES):
        joint.fit_feature_tables(step_size)
        joint.fit_class_priors(max_iterations=3, tolerance=0.1)
        if compute_corrections and round_index in _CORRECTION_ROUNDS:
            joint.add_logits(compute_corrections(joint.get_solution().network))
    joint.fit_class_priors(max_iterations=12, tolerance=1e-3)
    network, family_marginals = joint.get_solution()
    # The network's expected counts serve its parameter table and later updates.
    total_weight = count_families(data, [(target,)])[0].sum()
    counts = tuple(total_weight * marginal for marginal in family_marginals)
    return replace(network, counts=counts, priors=tuple(map(np.zeros_like, counts)))


class _Solution(NamedTuple):
    """The potentials as a network, and the joint distribution of each of its families."""

    network: BayesNet
    family_marginals: Tables


class _JointDistribution:
    """Log potentials, one for the family of the target and for that of each of its children."""

    def __init__(
        self,
        data: Dataset,
        target: int,
        parent_sets: Mapping[int, Scope],
        parents: Parents,
        feature_tables: Mapping[Scope, Floats],
    ) -> None:
        self._data = data
        self._target = target
        self._parents = parents
        self._families = list_families(parents)
        self._solution: _Solution | None = None

        elimination_order = reversed(sort_topologically(parents))
        self._scopes = {
            variable: (*parent_sets[variable], variable)
            for variable in elimination_order
            if variable in parent_sets
        }
        self._ranks = {variable: rank for rank, variable in enumerate(self._scopes)}
        self._children = [variable for variable in self._scopes if variable != target]
        self._potentials = {
            variable: np.zeros(data.cardinalities[list(scope)])
            for variable, scope in self._scopes.items()
        }

        self._feature_scopes = list(feature_tables)
        self._empirical_tables = list(feature_tables.values())
        for child in self._children:
            self._add_feature_potential(child, np.log(self._empirical_tables[child]))

    def add_logits(self, logits: Mapping[Scope, Floats]) -> None:
        """Add each table of `logits`, whose last axis is the class, to a potential."""
        for scope, table in logits.items():
            self._add_to_potentials(self._potentials, table, (*scope, self._target))
        self._solution = None

    def get_solution(self) -> _Solution:
        """Return the current network and its marginals, cached until a potential changes."""
        if self._solution is None:
            network = self._eliminate_variables()
            self._solution = _Solution(network, compute_family_marginals(network))
        return self._solution

    def fit_feature_tables(self, step_size: float) -> None:
        """Move each child's table given its feature parents towards the empirical one."""
        marginals = self.get_solution().family_marginals
        for child in self._children:
            scope = self._feature_scopes[child]
            marginal = marginalize_table(marginals[child], self._families[child], scope)
            ratios = self._empirical_tables[child] / (normalize_counts(marginal) + _EPSILON)
            self._add_feature_potential(child, step_size * np.log(ratios))

    def fit_class_priors(self, max_iterations: int, tolerance: float) -> None:
        """Take Newton steps until the log class marginals match the data within `tolerance`.

        A potential on the class would change the posterior. So each feature's potential is tilted
        towards the states that are typical of the underrepresented classes.
        """
        target = self._target
        class_priors = self._empirical_tables[target]
        class_count = len(class_priors)
        centering = np.eye(class_count) - 1 / class_count
        for _ in range(max_iterations):
            marginals = self.get_solution().family_marginals
            class_marginal = marginalize_table(marginals[target], self._families[target], (target,))
            residuals = np.log(class_priors / (class_marginal + _EPSILON))
            if np.ptp(residuals) < tolerance:
                return

            posteriors = {}
            jacobian = np.zeros_like(centering)
            for child in self._children:
                scope = (target, *self._feature_scopes[child])
                joint = marginalize_table(marginals[child], self._families[child], scope)
                likelihoods = normalize_counts(joint.reshape(class_count, -1))
                posteriors[child] = normalize_counts(likelihoods.T * class_priors)
                jacobian += np.einsum("cx,xk->ck", likelihoods, posteriors[child])
            jacobian = centering @ jacobian
            gram = jacobian.T @ jacobian
            # The ridge leaves unchanged the classes that no feature distinguishes.
            ridge = (1e-11 * gram.trace() + 1e-20) * np.eye(class_count)
            step = np.linalg.solve(gram + ridge, jacobian.T @ residuals)
            step /= max(np.ptp(step) / 2, 1)
            for child, posterior in posteriors.items():
                shape = self._empirical_tables[child].shape
                tilt = np.einsum("xk,k->x", posterior, step).reshape(shape)
                self._add_feature_potential(child, tilt)

    def _eliminate_variables(self) -> BayesNet:
        """Return the network of the potentials: each normalizer is passed on to the parents."""
        potentials = {variable: table.copy() for variable, table in self._potentials.items()}
        tables = list(self._empirical_tables)
        for variable, family in enumerate(self._families):
            scope = self._feature_scopes[variable]
            if variable not in self._scopes and scope != family:
                shape = self._data.cardinalities[list(family)]
                tables[variable] = np.ones(shape) * _align_axes(tables[variable], scope, family)
        for variable, scope in self._scopes.items():
            table = potentials[variable]
            family = self._families[variable]
            log_totals = softmax(table.reshape(-1, table.shape[-1])).reshape(table.shape[:-1])
            tables[variable] = np.empty(self._data.cardinalities[list(family)])
            np.add(_align_axes(table, scope, family), _EPSILON, out=tables[variable])
            if variable != self._target:
                self._add_to_potentials(potentials, log_totals, scope[:-1])
        contiguous_tables = tuple(map(np.ascontiguousarray, tables))
        return BayesNet(self._data.variables, self._parents, contiguous_tables)

    def _add_to_potentials(
        self, potentials: dict[int, Floats], table: Floats, scope: Scope
    ) -> None:
        """Add `table` to the potential of the first variable of `scope` to be eliminated."""
        # A parent of the target has no potential of its own.
        owner = min(self._ranks.keys() & scope, key=self._ranks.__getitem__)
        potentials[owner] += _align_axes(table, scope, self._scopes[owner])

    def _add_feature_potential(self, child: int, log_table: Floats) -> None:
        scope = self._feature_scopes[child]
        self._potentials[child] += _align_axes(log_table, scope, self._scopes[child])
        self._solution = None


def _align_axes(table: Floats, scope: Scope, superscope: Scope) -> Floats:
    """Return a view of `table` with the axes of `superscope`; those not in `scope` have size 1."""
    order, index = _plan_alignment(scope, superscope)
    return table.transpose(order)[index]


@lru_cache(maxsize=4096)
def _plan_alignment(scope: Scope, superscope: Scope) -> tuple[list[int], tuple[slice | None, ...]]:
    """Return the transposition and the index that `_align_axes` applies."""
    order = sorted(range(len(scope)), key=lambda axis: superscope.index(scope[axis]))
    return order, tuple(slice(None) if variable in scope else None for variable in superscope)
