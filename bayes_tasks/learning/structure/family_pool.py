"""Candidate families with their scores, for searches over variable orders.

Given an order, each variable takes its best candidate whose parents all precede it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.learning.structure.constraints import ParentSet
from bayes_tasks.learning.structure.scorer import Family
from bayes_tasks.network.dag import Parents


class RankedFamilies(NamedTuple):
    """A pool's families as flat arrays for kernels, sorted by child and then by decreasing score.

    Attributes:
        offsets: Child `v` has the entries from `offsets[v]` up to `offsets[v + 1]`.
        parents: Shape (entries, maximum parent count + 1), padded with -1.
        pool_indices: The index of each entry in `FamilyPool.families`.
    """

    offsets: Ints
    scores: Floats
    parents: Ints
    pool_indices: Ints


class FamilyPool:
    """A growing list of scored families."""

    def __init__(self, variable_count: int) -> None:
        self.families: list[Family] = []
        self._variable_count = variable_count
        self._scores: dict[Family, float] = {}
        # One row for each family ranked so far: the child, then the parents, padded with -1.
        self._members = np.empty((0, 2), np.int64)

    def add_family(self, child: int, parents: ParentSet, score: float) -> None:
        """Add `child` with `parents` and `score`, unless the pool already has that family."""
        if (child, parents) not in self._scores:
            self._scores[child, parents] = score
            self.families.append((child, parents))

    def rank_families(self) -> RankedFamilies:
        """Return all families of the pool as sorted arrays."""
        self._extend_members()
        scores = np.fromiter(self._scores.values(), float, len(self.families))
        order = np.lexsort((-scores, self._members[:, 0]))
        offsets = np.searchsorted(self._members[order, 0], np.arange(self._variable_count + 1))
        parents = np.ascontiguousarray(self._members[order, 1:])
        return RankedFamilies(offsets, scores[order], parents, order)

    def build_graph(self, ranked: RankedFamilies, entries: Sequence[int] | Ints) -> Parents:
        """Return the graph made of `entries` of `ranked`, one per variable."""
        return tuple(self.families[index][1] for index in ranked.pool_indices[entries].tolist())

    def _extend_members(self) -> None:
        """Append a row to `_members` for each family added since the last ranking."""
        old_count, old_width = self._members.shape
        new_families = self.families[old_count:]
        width = max([old_width, *(len(parents) + 2 for _, parents in new_families)])
        old_rows = np.full((old_count, width), -1)
        old_rows[:, :old_width] = self._members
        new_rows = [
            (child, *parents) + (-1,) * (width - 1 - len(parents))
            for child, parents in new_families
        ]
        self._members = np.vstack([old_rows, np.array(new_rows, np.int64).reshape(-1, width)])
