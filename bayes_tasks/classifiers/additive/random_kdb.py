"""Generative terms: k-dependence networks (Sahami, 1996) with random feature orders and bins.

Each table gets an exponent, fitted on leave-one-out probabilities, which discounts evidence that
other tables repeat. The networks are pooled geometrically, so the result is one sum of tables.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bayes_tasks.classifiers.additive.backoff import (
    Axis,
    Family,
    compute_entry_indices,
    count_entries,
)
from bayes_tasks.classifiers.additive.binned_data import MAX_BINS, BinnedData
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.classifiers.additive.smoothed_table import SmoothedTable
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.counting.counts import compute_mutual_information

# The families of a network, each with its exponent.
KdbStructure = list[tuple[Family, float]]

_MAX_FEATURES = 100
_MAX_PARENT_STATES = 16
_MAX_TABLE_VALUES = 30_000
# Dependence between features is measured with each numeric one in about this many bins.
_DEPENDENCE_BIN_COUNT = 4
_MIN_LEAVE_ONE_OUT_ROWS = 500
_MAX_LEAVE_ONE_OUT_ROWS = 3000
_MAX_LEAVE_ONE_OUT_VALUES = 1_500_000
_PRIOR_EXPONENT = 0.5
_EXPONENT_REGULARIZATION = 40.0


def fit_random_kdb(
    data: BinnedData, adjacency: Mask, rng: np.random.Generator, max_parents: int
) -> tuple[KdbStructure, AdditiveTables]:
    """Return a random structure with at most `max_parents` feature parents, and its tables.

    All features of a family are adjacent in `adjacency`. A feature that is not adjacent to itself
    is not used.
    """
    features = data.select_most_relevant(np.flatnonzero(adjacency.diagonal()), _MAX_FEATURES)
    axes = [
        build_coarse_axis(data, feature, _DEPENDENCE_BIN_COUNT, rng.random())
        for feature in features
    ]
    dependence = compute_conditional_dependence(data, axes)
    relevance = data.relevance[features]
    smoothed_relevance = relevance + 0.3 * relevance.sum() / max(len(features), 1)
    priorities = smoothed_relevance * rng.lognormal(0, 1, len(features))
    order = np.argsort(-priorities, kind="stable")

    tables = []
    for position, child_index in enumerate(order):
        child = features[child_index]
        scores = dependence[child_index, order[:position]] * rng.lognormal(0, 0.5, position)
        ranking = np.argsort(-scores, kind="stable")[: (scores > 0).sum()]
        parents = _select_parents(child, features[order[ranking]], adjacency, max_parents)
        tables.append(SmoothedTable(_sample_family(data, parents, child, rng), data))

    exponents = _fit_table_exponents(data, tables)
    weighted_tables = [
        (table, exponent) for table, exponent in zip(tables, exponents, strict=True) if exponent > 0
    ]
    structure = [(table.family, exponent) for table, exponent in weighted_tables]
    return structure, _sum_log_tables(weighted_tables, data.class_count)


def refit_kdb_structures(data: BinnedData, structures: Sequence[KdbStructure]) -> AdditiveTables:
    """Return the mean logits of `structures`, with their tables estimated from `data`."""
    weighted_tables = (
        (SmoothedTable(family, data), exponent / len(structures))
        for structure in structures
        for family, exponent in structure
    )
    return _sum_log_tables(weighted_tables, data.class_count)


def compute_conditional_dependence(data: BinnedData, axes: Sequence[Axis]) -> Floats:
    """Return I(X; Y | class) for each pair of `axes`, less half its mean under independence."""
    dataset = to_dataset(data, axes)
    degrees_of_freedom = dataset.cardinalities[:-1] - 1
    pair_degrees_of_freedom = np.outer(degrees_of_freedom, degrees_of_freedom) * data.class_count
    null_mean = pair_degrees_of_freedom / (2 * data.row_count)
    return compute_mutual_information(dataset, [len(axes)])[:-1, :-1] - null_mean / 2


def build_coarse_axis(
    data: BinnedData,
    feature: int,
    level_count: int,
    shift: float,
    max_states: int = _MAX_PARENT_STATES,
) -> Axis:
    """Return a coarse axis for `feature`.

    A numeric feature gets about `level_count` levels, at quantiles moved by `shift` of a level. A
    categorical feature keeps its most frequent states, and the rest share level `max_states`.
    """
    bin_count = data.bin_counts[feature]
    if not data.is_ordered[feature]:
        return Axis.from_levels(feature, np.minimum(np.arange(bin_count), max_states))
    if bin_count - 1 <= level_count:
        return Axis.from_levels(feature, np.arange(bin_count))
    starts_level = np.diff(np.floor(data.quantiles[feature] * level_count + shift)) > 0
    return Axis.from_levels(feature, np.concatenate([[0, 1], 1 + starts_level.cumsum()]))


def to_dataset(data: BinnedData, axes: Sequence[Axis]) -> Dataset:
    """Return an unweighted dataset with one variable for each of `axes`, and the class last."""
    codes = np.empty((len(axes) + 1, data.row_count), np.int16)
    for index, axis in enumerate(axes):
        codes[index] = compute_entry_indices((axis,), data.bins)
    codes[:-1] -= 1
    codes[-1] = data.labels
    state_counts = [*(axis.size - 1 for axis in axes), data.class_count]
    variables = tuple(
        Variable(str(index), ("",) * state_count) for index, state_count in enumerate(state_counts)
    )
    return Dataset(variables, [Partition(codes)])


def _select_parents(
    child: int, candidates: Iterable[int], adjacency: Mask, max_parents: int
) -> list[int]:
    """Return the first `candidates` that form a clique of `adjacency` with `child`."""
    parents: list[int] = []
    for candidate in candidates:
        if len(parents) >= max_parents:
            break
        if all(adjacency[candidate, member] for member in (child, *parents)):
            parents.append(candidate)
    return parents


def _sample_family(
    data: BinnedData, parents: Sequence[int], child: int, rng: np.random.Generator
) -> Family:
    """Return randomly coarsened axes for `child` and those `parents` that fit in the table."""
    typical_level_count = max(3, 1.2 * (data.row_count / data.class_count) ** (1 / 3))
    level_count = int(typical_level_count * rng.lognormal(0, 0.3)) + 1
    child_axis = build_coarse_axis(data, child, level_count, rng.random(), MAX_BINS - 1)
    parent_axes: list[Axis] = []
    for parent in parents:
        level_count = max(2, round(0.6 * typical_level_count * rng.lognormal(0, 0.3)))
        axis = build_coarse_axis(data, parent, level_count, rng.random())
        if count_entries((*parent_axes, axis, child_axis)) * data.class_count <= _MAX_TABLE_VALUES:
            parent_axes.append(axis)
    return (*parent_axes, child_axis)


def _fit_table_exponents(data: BinnedData, tables: Sequence[SmoothedTable]) -> list[float]:
    """Return the exponent of each of `tables`, fitted on their leave-one-out logits."""
    if not tables:
        return []
    row_budget = _MAX_LEAVE_ONE_OUT_VALUES // (data.class_count * len(tables))
    row_budget = max(_MIN_LEAVE_ONE_OUT_ROWS, row_budget)
    row_count = min(data.row_count, _MAX_LEAVE_ONE_OUT_ROWS, row_budget)
    exponents = fit_exponents(
        logits=np.array([table.compute_leave_one_out_logits(row_count) for table in tables]),
        offsets=data.log_prior[:, None],
        labels=data.labels[:row_count],
        weights=data.weights[:row_count],
        prior_exponents=np.full(len(tables), _PRIOR_EXPONENT),
        regularization=_EXPONENT_REGULARIZATION,
    )
    return exponents.tolist()


def _sum_log_tables(
    weighted_tables: Iterable[tuple[SmoothedTable, float]], class_count: int
) -> AdditiveTables:
    """Return the sum of exponent * log probabilities over the (table, exponent) pairs."""
    terms = (
        (table.family, exponent * table.compute_log_probabilities())
        for table, exponent in weighted_tables
    )
    return AdditiveTables.from_terms([((), np.zeros((1, class_count))), *terms])
