"""Compute each feature's effects on the log odds of one of three or more classes.

Those log odds are no sum of table entries: a feature can move two other classes' scores and leave
their total unchanged. So every effect is a difference between log odds, before and after the
feature alone is changed, and is zero for a feature on which they do not depend.

A *feature* is one variable, or several that change together, such as the class scores of one code.
Its *values* are combinations of their states, shape (variable_count, value_count).
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Codes, Floats, Ints
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.softmax import softmax
from bayes_tasks.inference.sampling import sample_network
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.explanations.shapley import Factor, get_class_factors

# The background has about this many rows times states times classes, within the limits on its rows.
_BACKGROUND_SCORES = 5_000_000
_MIN_BACKGROUND_ROWS = 64
_MAX_BACKGROUND_ROWS = 1024
# A feature with more values is averaged over this many of its quantiles.
_MAX_REFERENCE_VALUES = 8
_SCORES_PER_BATCH = 1_000_000


class FeatureEffects(NamedTuple):
    """Two measures of each feature's effect on `log_odds`, both (feature_count, row_count).

    Attributes:
        solo: The effect of giving the background rows this row's value.
        conditional: The effect of this row's value, against the feature's marginal, in this row.
        log_odds: Each row's log odds of its class.
    """

    solo: Floats
    conditional: Floats
    log_odds: Floats


class _ScoredRows(NamedTuple):
    """Complete `codes` with their class `scores`, shape (row_count, class_count)."""

    codes: Codes
    scores: Floats


class _ReferenceTable(NamedTuple):
    """A factor at a feature's reference values, by the entry of its other `variables`.

    Attributes:
        shape: The state count of each of `variables`.
        exponentials: Of the scores, shape (entry_count, value_count, class_count).
        mean_scores: Their mean over the values, shape (entry_count, class_count).
    """

    variables: list[int]
    shape: list[int]
    exponentials: Floats
    mean_scores: Floats


class OneVsRestExplainer:
    """Measures effects against *background* rows, a fixed sample from a discrete network.

    Args:
        features: The variable indices of each feature. Each must share a table with `target`.

    Attributes:
        base_log_odds: Each class's mean log odds.
    """

    def __init__(
        self,
        network: BayesNet,
        target: int,
        features: list[list[int]],
        marginals: Sequence[Floats],
        log_prior_ratios: Floats,
    ) -> None:
        self.features = features
        self._factors = [
            factor._replace(scores=np.ascontiguousarray(factor.scores))
            for factor in get_class_factors(network, target)
        ]
        self._log_prior_ratios = log_prior_ratios
        row_count = _BACKGROUND_SCORES // (sum(network.cardinalities) * len(log_prior_ratios))
        row_count = min(max(row_count, _MIN_BACKGROUND_ROWS), _MAX_BACKGROUND_ROWS)
        background = self._score_rows(sample_network(network, row_count).codes)
        self._explainers = [
            _FeatureExplainer(variables, self._factors, marginals, background)
            for variables in features
        ]
        self.base_log_odds = compute_all_log_odds(background.scores).mean(axis=0)
        for explainer in self._explainers:
            self.base_log_odds += explainer.sampling_error

    def compute_effects(self, codes: Codes, class_indices: Ints) -> FeatureEffects:
        """Return the effects on the log odds of each row's class, for complete `codes`."""
        rows = self._score_rows(codes)
        log_odds = compute_log_odds(rows.scores, class_indices)
        solo, conditional = np.empty((2, len(self.features), len(log_odds)))
        for index, explainer in enumerate(self._explainers):
            solo[index] = explainer.compute_solo_effects(codes, class_indices)
            conditional[index] = log_odds - explainer.average_log_odds(rows, class_indices)
        return FeatureEffects(solo, conditional, log_odds)

    def _score_rows(self, codes: Codes) -> _ScoredRows:
        return _ScoredRows(codes, _sum_factors(self._factors, codes) + self._log_prior_ratios)


class _FeatureExplainer:
    """The effects of the feature that consists of `variables`.

    Attributes:
        sampling_error: By class, its mean effect minus the mean in the rows of `background`.
    """

    def __init__(
        self,
        variables: list[int],
        factors: Sequence[Factor],
        marginals: Sequence[Floats],
        background: _ScoredRows,
    ) -> None:
        self._variables = variables
        members = set(variables)
        self._factors = [factor for factor in factors if not members.isdisjoint(factor.variables)]
        self._background = background
        if len(variables) == 1:
            marginal = marginals[variables[0]]
            values = np.arange(len(marginal))[None]
            value_indices = background.codes[variables[0]]
        else:
            values, value_indices = _find_distinct_values(background.codes[variables])
            marginal = np.bincount(value_indices) / len(value_indices)
            # Its values are too many to tabulate, so their effects are computed for each batch.
            self._background = _ScoredRows(
                background.codes[:, :_MIN_BACKGROUND_ROWS], background.scores[:_MIN_BACKGROUND_ROWS]
            )
        log_odds = self._compute_partial_dependence(values)
        mean_log_odds = marginal @ log_odds
        self.sampling_error = mean_log_odds - log_odds[value_indices].mean(axis=0)

        # The mean solo effect is not zero if the feature interacts with a correlated one.
        own_indices = value_indices[: len(self._background.scores)]
        original_log_odds = compute_all_log_odds(self._background.scores)
        mean_effect = (log_odds[own_indices] - original_log_odds).mean(axis=0)
        self._offsets = mean_log_odds - mean_effect
        self._effects_by_state = log_odds - self._offsets if len(variables) == 1 else None

        reference_indices, self._reference_weights = _select_reference_values(marginal)
        self._reference_tables = [
            self._tabulate_references(factor, values[:, reference_indices])
            for factor in self._factors
        ]
        reference_log_odds = self._reference_weights @ log_odds[reference_indices]
        self._reference_error = reference_log_odds - mean_log_odds

    def compute_solo_effects(self, codes: Codes, class_indices: Ints) -> Floats:
        """Return the effect on each row's class of giving the background that row's value."""
        if self._effects_by_state is not None:
            return self._effects_by_state[codes[self._variables[0]], class_indices]
        values, value_indices = _find_distinct_values(codes[self._variables])
        effects = self._compute_partial_dependence(values) - self._offsets
        return effects[value_indices, class_indices]

    def average_log_odds(self, rows: _ScoredRows, class_indices: Ints) -> Floats:
        """Return each row's log odds of its class, averaged over the feature's marginal."""
        row_indices = np.arange(len(class_indices))
        other_scores = rows.scores - _sum_factors(self._factors, rows.codes)
        means = other_scores[row_indices, class_indices]
        other_scores[row_indices, class_indices] = -np.inf
        means -= softmax(other_scores)
        # Products of tabulated exponentials take a fraction of the time of one for each score.
        products = other_scores[:, None]
        for table in self._reference_tables:
            entry_indices = _compute_entry_indices(table.shape, rows.codes[table.variables])
            means += table.mean_scores[entry_indices, class_indices]
            products = products * table.exponentials.take(entry_indices, axis=0)
        rest_totals = np.einsum("rvc->rv", products)
        means -= np.log(rest_totals + 1e-300) @ self._reference_weights
        return means - self._reference_error[class_indices]

    def _tabulate_references(self, factor: Factor, values: Ints) -> _ReferenceTable:
        """Return `factor` at each of the reference `values` of the feature."""
        states_by_variable = dict(zip(self._variables, values, strict=True))
        sizes = dict(zip(factor.variables, factor.scores.shape, strict=False))
        variables = [variable for variable in sizes if variable not in states_by_variable]
        shape = [sizes[variable] for variable in variables]
        other_states = np.indices(shape).reshape(len(shape), prod(shape), 1)
        states_by_variable |= dict(zip(variables, other_states, strict=True))
        scores = _look_up_scores(factor, [states_by_variable[variable] for variable in sizes])
        scores = scores.reshape(prod(shape), values.shape[1], -1)
        scores -= scores.max(axis=2, keepdims=True)
        return _ReferenceTable(variables, shape, np.exp(scores), self._reference_weights @ scores)

    def _compute_partial_dependence(self, values: Ints) -> Floats:
        """Return the background's mean log odds with each of `values`: (values, classes)."""
        batch_size = 1 + _SCORES_PER_BATCH // self._background.scores.size
        means = []
        for batch in make_slices(values.shape[1], batch_size):
            scores = self._replace_values(self._background, values[:, batch])
            means.append(compute_all_log_odds(scores).mean(axis=0))
        return np.concatenate(means)

    def _replace_values(self, rows: _ScoredRows, values: Ints) -> Floats:
        """Return the scores of `rows` with each of `values`, shape (rows, values, classes)."""
        other_scores = rows.scores - _sum_factors(self._factors, rows.codes)
        total = other_scores[:, None].repeat(values.shape[1], axis=1)
        states_by_variable = dict(zip(self._variables, values, strict=True))
        for factor in self._factors:
            states = [
                states_by_variable.get(variable, rows.codes[variable, :, None])
                for variable in factor.variables
            ]
            total += _look_up_scores(factor, states)
        return total


def compute_log_odds(scores: Floats, class_indices: Ints) -> Floats:
    """Return each row's log odds of its class, from log `scores` of shape (rows, classes).

    The computation stays in log space, since 1 - p rounds to zero long before the odds overflow.
    """
    rows = np.arange(len(scores))
    other_scores = scores.copy()
    other_scores[rows, class_indices] = -np.inf
    with np.errstate(invalid="ignore"):
        log_other_total = softmax(other_scores)
        return scores[rows, class_indices] - log_other_total


def compute_all_log_odds(scores: Floats) -> Floats:
    """Return the log odds of every class, from finite log `scores` with the classes last."""
    flat_scores = scores.reshape(-1, scores.shape[-1])
    probabilities = flat_scores.copy()
    log_totals = softmax(probabilities)
    # Only the most probable class can be so near 1 that 1 - p loses precision.
    rows = np.arange(len(flat_scores))
    top_classes = flat_scores.argmax(axis=1)
    probabilities[rows, top_classes] = 0
    log_odds = flat_scores - log_totals[:, None] - np.log1p(-probabilities)
    log_odds[rows, top_classes] = compute_log_odds(flat_scores, top_classes)
    return log_odds.reshape(scores.shape)


def _find_distinct_values(codes: Codes) -> tuple[Ints, Ints]:
    """Return the distinct columns of `codes`, sorted, and the index among them of each column."""
    values, value_indices = np.unique(codes, axis=1, return_inverse=True)
    return values.astype(np.int64), value_indices


def _select_reference_values(marginal: Floats) -> tuple[Ints, Floats]:
    """Return at most `_MAX_REFERENCE_VALUES` indices, and weights that approximate `marginal`."""
    if len(marginal) <= _MAX_REFERENCE_VALUES:
        return np.arange(len(marginal)), marginal
    levels = (np.arange(_MAX_REFERENCE_VALUES) + 0.5) / _MAX_REFERENCE_VALUES
    indices, counts = np.unique(marginal.cumsum().searchsorted(levels), return_counts=True)
    return indices, counts / _MAX_REFERENCE_VALUES


def _sum_factors(factors: Sequence[Factor], codes: Codes) -> Floats:
    """Return the sum of `factors` in each row of `codes`, shape (row_count, class_count)."""
    total = np.zeros((codes.shape[1], factors[0].scores.shape[-1]))
    for factor in factors:
        total += _look_up_scores(factor, [codes[variable] for variable in factor.variables])
    return total


def _look_up_scores(factor: Factor, states: Sequence[Ints | Codes]) -> Floats:
    """Return the scores of `factor` at `states`, one broadcastable array for each variable."""
    *shape, class_count = factor.scores.shape
    entry_indices = _compute_entry_indices(shape, states)
    return factor.scores.reshape(-1, class_count).take(entry_indices, axis=0)


def _compute_entry_indices(shape: Sequence[int], states: Iterable[Ints | Codes]) -> Ints:
    """Return the flat indices of `states` in a table of `shape`; one zero if it has no axis."""
    entry_indices = np.zeros(1, np.int64)
    for state_count, variable_states in zip(shape, states, strict=True):
        entry_indices = entry_indices * state_count + variable_states
    return entry_indices
