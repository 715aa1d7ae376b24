"""Single-arc moves for local search: adding, deleting or reversing one arc."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.jit import kernel, kernel_function
from bayes_tasks.learning.structure.constraints import (
    ParentSet,
    add_parent,
    list_arcs,
    remove_parent,
)
from bayes_tasks.learning.structure.scorer import FamilyScorer
from bayes_tasks.network.dag import Parents


class Move(NamedTuple):
    """Adds the arc `parent` -> `child` if it is absent, and otherwise deletes or reverses it."""

    parent: int
    child: int
    is_reversal: bool
    gain: float


class LocalSearchState:
    """A mutable graph, and the score gain of every single-arc move from it.

    Attributes:
        is_tabu: `is_tabu[child, parent]` is whether `find_best_move` avoids that arc.
    """

    def __init__(self, scorer: FamilyScorer, start: Parents) -> None:
        shape = (len(start), len(start))
        self.graph = list(start)
        self.is_tabu = np.zeros(shape, bool)
        self._scorer = scorer
        self._has_arc = np.zeros(shape, bool)
        self._gains = np.empty(shape)
        self._set_parents(dict(enumerate(start)))

    def find_best_move(self, min_gain: float, aspiration: float = np.inf) -> Move | None:
        """Return the legal move with the largest gain above `min_gain`, or None if there is none.

        A tabu move qualifies only if its gain exceeds `aspiration`.
        """
        tolerance = self._scorer.tolerance
        result = _find_best_move(
            self._gains, self._has_arc, self.is_tabu, min_gain, aspiration, tolerance
        )
        move = Move(*result)
        return move if move.child >= 0 else None

    def find_covered_reversal(self, excluded_arcs: Container[tuple[int, int]]) -> Move | None:
        """Return the reversal of a covered arc outside `excluded_arcs` that loses no score, if any.

        An arc is covered if its two ends have the same other parents.
        """
        for parent, child in list_arcs(self.graph):
            is_covered = remove_parent(self.graph[child], parent) == self.graph[parent]
            if is_covered and (parent, child) not in excluded_arcs:
                gain = self._gains[child, parent] + self._gains[parent, child]
                if gain > -self._scorer.tolerance:
                    return Move(parent, child, True, gain)
        return None

    def apply_move(self, move: Move) -> None:
        """Change the graph by `move`, and update the gains of the affected families."""
        parents = self.graph[move.child]
        toggle_parent = remove_parent if move.parent in parents else add_parent
        new_parents = {move.child: toggle_parent(parents, move.parent)}
        if move.is_reversal:
            new_parents[move.parent] = add_parent(self.graph[move.parent], move.child)
        self._set_parents(new_parents)

    def _set_parents(self, parents_by_child: Mapping[int, ParentSet]) -> None:
        families = list(parents_by_child.items())
        all_gains = self._scorer.compute_gains(families)
        for (child, parents), gains in zip(families, all_gains, strict=True):
            self.graph[child] = parents
            self._gains[child] = gains
            self._has_arc[child] = False
            for parent in parents:
                self._has_arc[child, parent] = True


@kernel
def _find_best_move(
    gains: Floats,
    has_arc: Mask,
    is_tabu: Mask,
    min_gain: float,
    aspiration: float,
    tolerance: float,
) -> tuple[int, int, bool, float]:
    """Return the fields of the best `Move`, with child -1 if none gains more than `min_gain`.

    `gains`, `has_arc` and `is_tabu` are indexed [child, parent].
    """
    # Equivalent graphs tie up to rounding; `tolerance` makes the earlier column the parent.
    best = (-1, -1, False, min_gain)
    is_indirect_ancestor = _find_indirect_ancestors(has_arc)
    for child in range(len(has_arc) - 1, -1, -1):
        for parent in range(len(has_arc)):
            gain = gains[child, parent]
            threshold = aspiration if is_tabu[child, parent] else -np.inf
            if has_arc[child, parent]:
                if gain > max(threshold, best[3] + tolerance):
                    best = (parent, child, False, gain)
                gain += gains[parent, child]
                is_better = gain > max(threshold, best[3] + tolerance)
                if is_better and not is_indirect_ancestor[child, parent]:
                    best = (parent, child, True, gain)
            elif gain > max(threshold, best[3] + tolerance):
                closes_cycle = has_arc[parent, child] or is_indirect_ancestor[parent, child]
                if not closes_cycle:
                    best = (parent, child, False, gain)
    return best


@kernel_function
def _find_indirect_ancestors(has_arc: Mask) -> Mask:
    """Return whether `has_arc` has a path of two or more arcs, indexed [descendant, ancestor]."""
    node_count = len(has_arc)
    is_indirect_ancestor = np.zeros((node_count, node_count), np.bool_)
    # The depth-first search resumes at this potential parent of each node.
    next_parent = np.zeros(node_count, np.int64)
    stack = np.empty(node_count, np.int64)
    for root in range(node_count):
        stack[0] = root
        depth = 0
        while depth >= 0:
            node = stack[depth]
            parent = next_parent[node]
            while parent < node_count and not has_arc[node, parent]:
                parent += 1
            next_parent[node] = parent
            if parent == node_count:
                depth -= 1
            elif next_parent[parent] < node_count:
                depth += 1
                stack[depth] = parent
            else:
                node_row = is_indirect_ancestor[node]
                parent_row = is_indirect_ancestor[parent]
                grandparents = has_arc[parent]
                for other in range(node_count):
                    node_row[other] |= grandparents[other] | parent_row[other]
                next_parent[node] += 1
    return is_indirect_ancestor
