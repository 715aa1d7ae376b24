"""Divide a variable's states into the levels that a report shows, in the order that suits them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.data.dataset import Partition
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.preprocessing.binning import (
    find_quantile_splits,
    format_bin_names,
)
from bayes_tasks.preprocessing.feature_extraction.date_components import MONTHS, WEEKDAYS
from bayes_tasks.preprocessing.ranges import assign_ranges, compute_range_edges, format_edges
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.states import POOLED_STATE

# "bins" are ranges of a number, and "states" are other values with a natural order.
Order = Literal["bins", "states", "none"]

_GAUSSIAN_BIN_COUNT = 10
_MIN_CALENDAR_NAME_LENGTH = 3


class Levels(NamedTuple):
    """Named groups of states or of rows.

    Attributes:
        indices: The index in `names` of each state or row; -1 for a row without a value.
        edges: For bins, the formatted edges between them.
    """

    names: list[str]
    indices: Ints
    order: Order
    edges: Sequence[str] = ()


def list_shown_variables(schema: Schema, variables: Sequence[int]) -> list[int]:
    """Return those of a column's `variables` whose values mean something to a reader.

    A learned score does not, and a missing indicator is shown only if it is alone.
    """
    value_variables = [index for index in variables if index not in schema.indicator_indices]
    return [index for index in value_variables or variables if index not in schema.score_indices]


def group_rows(
    schema: Schema, partition: Partition, variable_index: int, max_levels: int | None = None
) -> Levels:
    """Return the level of each row of `partition`; by default, each state is one."""
    state_count = schema.variables[variable_index].state_count
    if not state_count:
        numbers = partition.numeric_values[variable_index]
        edges = compute_range_edges(numbers, max_levels or _GAUSSIAN_BIN_COUNT)
        return Levels(*assign_ranges(numbers, edges), "bins", format_edges(edges))
    codes = partition.codes[variable_index]
    is_observed = codes >= 0
    weights = np.bincount(codes[is_observed], partition.row_weights[is_observed], state_count)
    levels = group_states(schema, variable_index, weights.astype(float), max_levels or state_count)
    return levels._replace(indices=np.where(is_observed, levels.indices[codes.clip(0)], -1))


def group_states(
    schema: Schema,
    variable_index: int,
    weights: Floats,
    max_levels: int,
    equals_previous: Mask | None = None,
) -> Levels:
    """Return the level of each state of a discrete variable, of at most `max_levels`.

    Ordered states merge with their neighbours, and of the others the rarest are pooled.

    Args:
        weights: The frequency of each state.
        equals_previous: For each bin but the first, whether to merge it with the one before it.
    """
    variable = schema.variables[variable_index]
    if variable.bin_edges is not None:
        starts = np.arange(variable.state_count)
        if equals_previous is not None:
            starts = starts[np.append(True, ~equals_previous)]
        starts = _merge_ranges(starts, weights, max_levels)
        indices = np.searchsorted(starts, np.arange(variable.state_count), "right") - 1
        if variable_index in schema.score_indices:
            return Levels(_name_score_ranges(np.add.reduceat(weights, starts)), indices, "states")
        bin_edges = np.array(variable.bin_edges)[starts[1:] - 1]
        edge_names = schema.numeric_columns[variable_index].format_values(bin_edges).to_pylist()
        return Levels(list(format_bin_names(edge_names)), indices, "bins", edge_names)

    states = variable.states
    ordered_states = _find_natural_order(states)
    if ordered_states is not None:
        starts = _merge_ranges(np.arange(len(states)), weights[ordered_states], max_levels)
        names = [
            " to ".join(dict.fromkeys(states[index] for index in ordered_states[[start, stop - 1]]))
            for start, stop in pairwise([*starts, len(states)])
        ]
        indices = np.searchsorted(starts, ordered_states.argsort(), "right") - 1
        return Levels(names, indices, "states")
    if len(states) <= max_levels:
        return Levels(list(states), np.arange(len(states)), "none")
    listed_states = np.sort(np.argsort(-weights, kind="stable")[: max_levels - 1])
    indices = np.full(len(states), len(listed_states))
    indices[listed_states] = np.arange(len(listed_states))
    pooled_name = f"({len(states) - len(listed_states):,} rarer values)"
    return Levels([*(states[index] for index in listed_states), pooled_name], indices, "none")


def average_by_level(indices: Ints, level_count: int, values: Floats, weights: Floats) -> Floats:
    """Return the weighted mean of `values` in each level; NaN if it has no weight.

    `indices` is as in `Levels`. The result has one entry more, for the rows without a value.
    """
    bins = indices % (level_count + 1)
    totals = np.bincount(bins, weights * values, level_count + 1)
    level_weights = np.bincount(bins, weights, level_count + 1)
    return totals / np.where(level_weights > 0, level_weights, np.nan)


def _merge_ranges(starts: Ints, weights: Floats, max_count: int) -> Ints:
    """Return at most `max_count` of `starts`, so that the ranges have about equal `weights`."""
    if len(starts) <= max_count:
        return starts
    return starts[[0, *find_quantile_splits(np.add.reduceat(weights, starts), max_count)]]


def _name_score_ranges(weights: Floats) -> list[str]:
    """Name ascending ranges of a learned score by rank, since its numbers mean nothing."""
    percentiles = 100 * np.append(0, weights.cumsum()) / (weights.sum() or 1)
    decimal_count = 0 if np.diff(percentiles).min() >= 1 else 2
    percentiles = percentiles.round(decimal_count)
    names = [f"{low:g} to {high:g}%" for low, high in pairwise(percentiles)]
    names[-1] = f"highest {100 - percentiles[-2]:g}%"
    names[0] = f"lowest {percentiles[1]:g}%"
    return names


def _find_natural_order(states: Sequence[str]) -> Ints | None:
    """Return the indices of `states` in order if they are numbers, months or weekdays."""
    is_pooled = np.array([state == POOLED_STATE for state in states])
    candidates = [parse_numbers(to_string_array(states), ".")]
    for calendar_names in (MONTHS, WEEKDAYS):
        rank_by_prefix = {
            name[:length].casefold(): rank
            for rank, name in enumerate(calendar_names)
            for length in range(_MIN_CALENDAR_NAME_LENGTH, len(name) + 1)
        }
        candidates.append(
            np.array([rank_by_prefix.get(state.casefold(), np.nan) for state in states])
        )
    for ranks in candidates:
        if (is_pooled | ~np.isnan(ranks)).all():
            return np.argsort(ranks, kind="stable")
    return None
