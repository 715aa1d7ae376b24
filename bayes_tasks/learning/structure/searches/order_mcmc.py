"""A compiled Markov chain over orders of the variables.

Each step removes one variable from the order and reinserts it at a position drawn with probability
proportional to exp(score / temperature). The score of an order is that of its best graph in the
pool. An *entry* is an index into the arrays of `RankedFamilies`.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel, kernel_function
from bayes_tasks.learning.structure.family_pool import RankedFamilies

# A position with a lower log weight than this gets the weight zero.
_MIN_LOG_WEIGHT = -30.0
# The rows of `alternatives`: the moved variable's best entry at each position, and every other
# variable's best entry when the moved variable comes before it, and after it.
_MOVED, _BEFORE, _AFTER = range(3)


class ParentIndex(NamedTuple):
    """An inverted index of `RankedFamilies`: the entries in which each variable is a parent.

    Attributes:
        offsets: Parent `v` has the items from `offsets[v]` up to `offsets[v + 1]`.
        entries: The entry of each item, in increasing order for each parent.
        children: The child of each item.
    """

    offsets: Ints
    entries: Ints
    children: Ints

    @classmethod
    def from_families(cls, ranked: RankedFamilies) -> ParentIndex:
        """Build the index of `ranked`."""
        entries, slots = np.nonzero(ranked.parents >= 0)
        parents = ranked.parents[entries, slots]
        parent_order = np.argsort(parents.astype(np.uint16), kind="stable")
        offsets = np.searchsorted(parents[parent_order], np.arange(len(ranked.offsets)))
        child_by_entry = np.repeat(np.arange(len(offsets) - 1), np.diff(ranked.offsets))
        sorted_entries = entries[parent_order]
        return cls(offsets, sorted_entries, child_by_entry[sorted_entries])


@kernel
def run_order_chain(
    ranked: RankedFamilies,
    parent_index: ParentIndex,
    order: Ints,
    uniform_draws: Floats,
    temperature: float,
) -> tuple[Ints, Floats]:
    """Move each variable once per row of `uniform_draws`, changing `order` in place.

    Returns:
        Each variable's entry in the best graph visited, and each entry's regret: the smallest
        amount by which an order that uses it scored below the best order of the same step, or inf
        if none used it.
    """
    variable_count = order.size
    positions = np.empty(variable_count, np.int64)
    for position in range(variable_count):
        positions[order[position]] = position
    current_entries = np.empty(variable_count, np.int64)
    for child in range(variable_count):
        first_entry = ranked.offsets[child]
        current_entries[child] = _find_consistent_entry(
            ranked, first_entry, positions, child, child
        )
    regrets = np.full(ranked.scores.size, np.inf)
    alternatives = np.empty((3, variable_count), np.int64)
    position_scores = np.empty(variable_count)
    best_entries = current_entries.copy()
    gain_over_best = 0.0
    for sweep_draws in uniform_draws:
        for moved in range(variable_count):
            old_position = positions[moved]
            _find_alternatives(
                ranked, parent_index, moved, positions, current_entries, alternatives
            )
            _score_positions(ranked.scores, order, old_position, alternatives, position_scores)
            _update_regrets(order, old_position, alternatives, position_scores, regrets)
            new_position = _draw_position(position_scores, temperature, sweep_draws[moved])
            gain_over_best -= position_scores[old_position]
            gain_over_best += position_scores[new_position]
            _move_variable(
                order, positions, old_position, new_position, alternatives, current_entries
            )
            if gain_over_best > 0:
                best_entries = current_entries.copy()
                gain_over_best = 0.0
    return best_entries, regrets


@kernel_function
def _find_consistent_entry(
    ranked: RankedFamilies, first_entry: int, positions: Ints, child: int, excluded_parent: int
) -> int:
    """Return the first entry from `first_entry` whose parents all precede `child`, or -1.

    Entries that contain `excluded_parent` are skipped.
    """
    parents = ranked.parents
    for entry in range(first_entry, ranked.offsets[child + 1]):
        for slot in range(parents.shape[1]):
            parent = parents[entry, slot]
            if parent < 0:
                return entry
            if parent == excluded_parent or positions[parent] > positions[child]:
                break
    return -1


@kernel_function
def _find_alternatives(
    ranked: RankedFamilies,
    parent_index: ParentIndex,
    moved: int,
    positions: Ints,
    current_entries: Ints,
    alternatives: Ints,
) -> None:
    """Fill `alternatives` for the variable `moved`; -1 where a required arc leaves no entry."""
    parents = ranked.parents
    old_position = positions[moved]
    for variable in range(positions.size):
        alternatives[_MOVED, variable] = -1
        alternatives[_BEFORE, variable] = current_entries[variable]
        alternatives[_AFTER, variable] = current_entries[variable]
    unfilled_count = positions.size
    for entry in range(ranked.offsets[moved], ranked.offsets[moved + 1]):
        min_position = 0
        for slot in range(parents.shape[1]):
            parent = parents[entry, slot]
            if parent < 0 or min_position >= unfilled_count:
                break
            min_position = max(min_position, positions[parent] + (positions[parent] < old_position))
        while unfilled_count > min_position:
            unfilled_count -= 1
            alternatives[_MOVED, unfilled_count] = entry
    for item in range(parent_index.offsets[moved], parent_index.offsets[moved + 1]):
        entry = parent_index.entries[item]
        child = parent_index.children[item]
        if entry == current_entries[child]:
            alternatives[_AFTER, child] = _find_consistent_entry(
                ranked, entry, positions, child, moved
            )
        elif entry < alternatives[_BEFORE, child] and positions[child] < old_position:
            for slot in range(parents.shape[1]):
                parent = parents[entry, slot]
                if parent < 0:
                    alternatives[_BEFORE, child] = entry
                if parent < 0 or (parent != moved and positions[parent] > positions[child]):
                    break


@kernel_function
def _score_positions(
    scores: Floats, order: Ints, old_position: int, alternatives: Ints, position_scores: Floats
) -> None:
    """Fill `position_scores` with the order's score, up to a constant, for each new position."""
    predecessor_gain = 0.0
    for position in range(order.size):
        entry = alternatives[_MOVED, position]
        position_scores[position] = predecessor_gain + scores[entry] if entry >= 0 else -np.inf
        if position < order.size - 1:
            other = order[position + (position >= old_position)]
            after = alternatives[_AFTER, other]
            before = alternatives[_BEFORE, other]
            predecessor_gain += scores[after] - scores[before] if after >= 0 else -np.inf


@kernel_function
def _update_regrets(
    order: Ints, old_position: int, alternatives: Ints, position_scores: Floats, regrets: Floats
) -> None:
    """Lower the `regrets` of the entries in `alternatives` to what `position_scores` imply."""
    best_score = -np.inf
    for score in position_scores:
        best_score = max(best_score, score)
    for position in range(order.size):
        regret = best_score - position_scores[position]
        if regret < np.inf:
            # The variable at this position is the last that the moved one passes to get there.
            passed_entry = alternatives[
                _BEFORE if position < old_position else _AFTER, order[position]
            ]
            moved_entry = alternatives[_MOVED, position]
            regrets[passed_entry] = min(regrets[passed_entry], regret)
            regrets[moved_entry] = min(regrets[moved_entry], regret)


@kernel_function
def _draw_position(position_scores: Floats, temperature: float, uniform_draw: float) -> int:
    """Return the position that `uniform_draw` selects from softmax(scores / `temperature`)."""
    best_score = -np.inf
    for score in position_scores:
        best_score = max(best_score, score)
    cumulative_weights = np.empty(position_scores.size)
    total_weight = 0.0
    weight = 0.0
    for position in range(position_scores.size):
        if position == 0 or position_scores[position] != position_scores[position - 1]:
            log_weight = (position_scores[position] - best_score) / temperature
            weight = exp(log_weight) if log_weight > _MIN_LOG_WEIGHT else 0.0
        total_weight += weight
        cumulative_weights[position] = total_weight
    threshold = uniform_draw * total_weight
    position = 0
    while cumulative_weights[position] < total_weight and cumulative_weights[position] <= threshold:
        position += 1
    return position


@kernel_function
def _move_variable(
    order: Ints,
    positions: Ints,
    old_position: int,
    new_position: int,
    alternatives: Ints,
    current_entries: Ints,
) -> None:
    """Move the variable at `old_position` to `new_position`, updating the other arguments."""
    moved = order[old_position]
    step = 1 if new_position > old_position else -1
    row = _AFTER if new_position > old_position else _BEFORE
    for position in range(old_position, new_position, step):
        other = order[position + step]
        order[position] = other
        positions[other] = position
        current_entries[other] = alternatives[row, other]
    order[new_position] = moved
    positions[moved] = new_position
    current_entries[moved] = alternatives[_MOVED, new_position]
