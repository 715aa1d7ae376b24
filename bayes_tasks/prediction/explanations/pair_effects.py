"""Summarize pairs of variables: their joint effects on the log odds, and the arcs between them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.information import compute_conditional_information
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.prediction.explanations.levels import Levels, group_rows, group_states
from bayes_tasks.prediction.explanations.one_vs_rest import compute_all_log_odds
from bayes_tasks.prediction.explanations.shapley import average_factor, get_class_factors
from bayes_tasks.prediction.model import Model

_MAX_INTERACTIONS = 4
# The smallest standard deviation of an interaction to report, in log odds.
_MIN_INTERACTION_STRENGTH = 0.02
_MAX_ROW_LEVELS = 24
_MAX_COLUMN_LEVELS = 12
_MAX_SCORE_LEVELS = 5
_EQUAL_EFFECT_TOLERANCE = 1e-8
# Finer levels would make a sample's mutual information mostly noise.
_MAX_DEPENDENCE_LEVELS = 6


class Interaction(StoredModel):
    """The joint effect of two variables beyond their main effects. The first has more levels.

    Attributes:
        levels: The names of each variable's levels, which cover all of its states.
        effects: Log odds, indexed by the level of the first and of the second variable.
    """

    names: tuple[str, str]
    levels: tuple[list[str], list[str]]
    effects: list[list[float | None]]


class Dependence(StoredModel):
    """An arc between two columns, with their mutual information given the class, in nats."""

    parent: str
    child: str
    information: float


def find_strongest_interactions(model: Model, class_index: int) -> list[Interaction]:
    """Return the strongest pairwise interactions in the log odds of one class.

    For each pair that shares a table, the class scores are averaged over all other variables.
    """
    marginals = model.marginals
    base_scores = np.zeros(len(model.classes))
    main_effects: dict[int, Floats] = {}
    table_by_pair: dict[tuple[int, ...], Floats] = {}
    for factor in get_class_factors(model.classifier.network, model.classifier.target):
        mean_scores = average_factor(factor, marginals)
        base_scores += mean_scores
        for variable in factor.variables:
            main_effect = average_factor(factor, marginals, [variable]) - mean_scores
            main_effects[variable] = main_effects.get(variable, 0) + main_effect
        for pair in combinations(sorted(factor.variables), 2):
            table = average_factor(factor, marginals, pair)
            table_by_pair[pair] = table_by_pair.get(pair, 0) + table
    candidates = []
    for (first, second), table in table_by_pair.items():
        scores = _remove_main_effects(table, marginals[first], marginals[second])
        scores += base_scores + main_effects[first][:, None] + main_effects[second]
        log_odds = compute_all_log_odds(scores)[..., class_index]
        effects = _remove_main_effects(log_odds, marginals[first], marginals[second])
        strength = np.sqrt(marginals[first] @ effects**2 @ marginals[second])
        if strength >= _MIN_INTERACTION_STRENGTH:
            candidates.append((strength, first, second, effects))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [
        _build_interaction(model, first, second, effects)
        for _, first, second, effects in candidates[:_MAX_INTERACTIONS]
    ]


def measure_dependences(
    model: Model, sample: Partition, column_names: Sequence[str]
) -> list[Dependence]:
    """Return the network's arcs among `column_names`, measured on `sample`, the strongest first.

    Of the arcs between the variables of two columns, only the strongest is returned.
    """
    input_names = [column.input_name for column in model.schema.variable_columns]
    sample = sample.take_rows(sample.codes[model.classifier.target] >= 0)
    labels = sample.codes[model.classifier.target].astype(np.int64)
    size = _MAX_DEPENDENCE_LEVELS + 1
    level_indices = {
        index: group_rows(model.schema, sample, index, _MAX_DEPENDENCE_LEVELS).indices % size
        for name in column_names
        for index in model.variables_by_column[name]
    }
    dependences = []
    for parent, child in list_arcs(model.classifier.network.parents):
        if {parent, child} <= level_indices.keys() and input_names[parent] != input_names[child]:
            cells = (labels * size + level_indices[parent]) * size + level_indices[child]
            counts = np.bincount(cells, sample.row_weights, len(model.classes) * size**2)
            [information] = compute_conditional_information(
                counts.astype(float).reshape(-1, size, size), np.array([0, size])
            )
            dependences.append(
                Dependence(
                    parent=input_names[parent], child=input_names[child], information=information
                )
            )
    strongest_by_pair: dict[frozenset[str], Dependence] = {}
    for dependence in sorted(dependences, key=lambda dependence: -dependence.information):
        strongest_by_pair.setdefault(frozenset([dependence.parent, dependence.child]), dependence)
    return list(strongest_by_pair.values())


def _build_interaction(model: Model, first: int, second: int, effects: Floats) -> Interaction:
    """Average `effects`, indexed by the states of `first` and `second`, over their levels."""
    schema = model.schema
    first_count, second_count = (
        min(count, _MAX_SCORE_LEVELS) if variable in schema.score_indices else count
        for variable, count in zip((first, second), effects.shape, strict=True)
    )
    if second_count > first_count:
        first, second, effects = second, first, effects.T

    def group_axis(variable: int, table: Floats, max_levels: int) -> tuple[Levels, Floats]:
        if variable in schema.score_indices:
            max_levels = _MAX_SCORE_LEVELS
        equals_previous = np.abs(np.diff(table, axis=0)).max(axis=1) < _EQUAL_EFFECT_TOLERANCE
        marginal = model.marginals[variable]
        levels = group_states(schema, variable, marginal, max_levels, equals_previous)
        weights = np.eye(len(levels.names))[:, levels.indices] * marginal
        return levels, weights / weights.sum(axis=1, keepdims=True)

    def get_name(variable: int) -> str:
        name = schema.order[variable]
        return f"{name}, ranked by its own effect" if variable in schema.score_indices else name

    row_levels, row_weights = group_axis(first, effects, _MAX_ROW_LEVELS)
    column_levels, column_weights = group_axis(second, effects.T, _MAX_COLUMN_LEVELS)
    return Interaction(
        names=(get_name(first), get_name(second)),
        levels=(row_levels.names, column_levels.names),
        effects=(row_weights @ effects @ column_weights.T).tolist(),
    )


def _remove_main_effects(table: Floats, row_marginal: Floats, column_marginal: Floats) -> Floats:
    """Return `table` with a weighted mean of zero along each of its first two axes."""
    centered = table - np.tensordot(row_marginal, table, axes=(0, 0))
    return centered - np.tensordot(column_marginal, centered, axes=(0, 1))[:, None]
