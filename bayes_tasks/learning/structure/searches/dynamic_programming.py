"""The optimal graph, by dynamic programming over subsets (Silander and Myllymäki, 2006).

A parent set is pruned if one of its subsets scores at least as well, and is not even counted if its
penalty alone implies that (de Campos and Ji, 2011). Sets of variables are bit masks throughout.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.learning.structure.constraints import ParentSet
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.anneal import run_annealing
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)

# The arrays over all subsets then take 400 MB.
_MAX_VARIABLES = 25
# At `effort` 1.
_MAX_FAMILIES = 1_000_000
_SCANS_PER_STEP = 500


def run_exact_search(problem: SearchProblem) -> Parents:
    """Return the graph with the highest score for `problem`.

    Parent sets are enumerated by increasing size. If they become too many, a warning is logged and
    the result is optimal among those scored.
    """
    if problem.variable_count > _MAX_VARIABLES:
        raise InputError(
            f"The method 'exact' handles at most {_MAX_VARIABLES} variables, and the data has "
            f"{problem.variable_count}. Exclude some columns, or use 'anneal'."
        )
    # With these families among the candidates, an interrupted search still returns a good graph.
    fallback = run_annealing(problem)
    enumerators = [
        _ParentSetEnumerator(problem, child, parents) for child, parents in enumerate(fallback)
    ]
    family_count = 0
    set_size = 0
    while proposed_count := sum(enumerator.propose_larger_sets() for enumerator in enumerators):
        family_count += proposed_count
        if family_count > _MAX_FAMILIES * problem.options.effort:
            logger.warning(
                "The exact search tried every set of up to %d parents, and only those larger ones "
                "that annealing found. Raise effort to try more, or set max_parents.",
                set_size,
            )
            break
        set_size += 1
        description = f"Exact search: sets of {set_size} parents"
        if not all(enumerator.score_proposed_sets(description) for enumerator in enumerators):
            break
    return _find_optimal_graph([enumerator.candidate_scores for enumerator in enumerators])


class _ParentSetEnumerator:
    """Enumerates and scores the parent sets of one child, one size at a time.

    Attributes:
        candidate_scores: By bit mask, the scores of the required parents, of `fallback_parents`,
            and of each set that scores higher than all its subsets.
    """

    def __init__(self, problem: SearchProblem, child: int, fallback_parents: ParentSet) -> None:
        constraints = problem.constraints
        required = constraints.required[child]
        self.candidate_scores = {
            _to_bit_mask(parents): problem.scorer.score_family(child, parents)
            for parents in (required, fallback_parents)
        }
        self._problem = problem
        self._child = child
        self._optional_parents = constraints.find_candidate_parents(child, required)
        self._remaining_parent_count = constraints.max_parents - len(required)
        # For each set of the current size, by increasing mask: the mask, the best score among the
        # set and its subsets, the parent that was added last, and the number of configurations.
        self._masks = np.array([_to_bit_mask(required)])
        self._best_scores = np.array([problem.scorer.score_family(child, required)])
        self._last_parents = np.array([-1])
        configuration_count = float(constraints.multipliers[list(required)].prod())
        self._configuration_counts = np.array([configuration_count])

    def propose_larger_sets(self) -> int:
        """Advance to the sets with one more parent that are not pruned; return their number."""
        constraints = self._problem.constraints
        can_extend = self._last_parents[:, None] < self._optional_parents
        can_extend &= self._remaining_parent_count > 0
        set_indices, parent_indices = np.nonzero(can_extend)
        last_parents = self._optional_parents[parent_indices]
        masks = self._masks[set_indices] | (1 << last_parents)
        multipliers = constraints.multipliers[last_parents]
        configuration_counts = self._configuration_counts[set_indices] * multipliers
        best_scores = self._find_best_subset_scores(masks)
        upper_bounds = self._problem.scorer.compute_upper_bounds(self._child, configuration_counts)
        entry_counts = configuration_counts * constraints.count_table_entries(self._child, ())
        is_viable = (best_scores < upper_bounds) & (entry_counts <= constraints.max_cells)
        viable = np.flatnonzero(is_viable)[np.argsort(masks[is_viable])]
        self._masks = masks[viable]
        self._best_scores = best_scores[viable]
        self._last_parents = last_parents[viable]
        self._configuration_counts = configuration_counts[viable]
        self._remaining_parent_count -= 1
        return len(viable)

    def score_proposed_sets(self, description: str) -> bool:
        """Score the current sets under the progress `description`; return False if time ran out."""
        problem = self._problem
        # One scan scores all sets that differ only in their last parent.
        prefixes = self._masks ^ (1 << self._last_parents)
        prefix_order = np.argsort(prefixes, kind="stable")
        distinct_prefixes, group_starts = np.unique(prefixes[prefix_order], return_index=True)
        groups = np.split(prefix_order, group_starts[1:])
        progress = self._child / problem.variable_count
        for batch in make_slices(len(distinct_prefixes), _SCANS_PER_STEP):
            if not problem.deadline.try_start_step(description, progress):
                return False
            batch_prefixes = distinct_prefixes[batch].tolist()
            requests = [
                ((self._child, _to_parent_set(prefix)), self._last_parents[group])
                for prefix, group in zip(batch_prefixes, groups[batch], strict=True)
            ]
            scores = np.concatenate(list(problem.scorer.score_additions(requests)))
            set_indices = np.concatenate(groups[batch])
            is_better = scores > self._best_scores[set_indices]
            better_sets = set_indices[is_better]
            self._best_scores[better_sets] = scores[is_better]
            self.candidate_scores |= zip(
                self._masks[better_sets].tolist(), scores[is_better].tolist(), strict=True
            )
        return True

    def _find_best_subset_scores(self, masks: Ints) -> Floats:
        """Return the best score among the subsets of each of `masks`; inf if one was pruned."""
        best_scores = np.full(len(masks), -np.inf)
        for parent in self._optional_parents:
            containing = np.flatnonzero((masks >> parent) & 1)
            subsets = masks[containing] ^ (1 << parent)
            indices = np.searchsorted(self._masks, subsets).clip(max=len(self._masks) - 1)
            scores = np.where(self._masks[indices] == subsets, self._best_scores[indices], np.inf)
            best_scores[containing] = np.maximum(best_scores[containing], scores)
        return best_scores


def _find_optimal_graph(candidate_scores: list[dict[int, float]]) -> Parents:
    """Return the best acyclic graph, given each child's `candidate_scores` by parent bit mask."""
    ranked = [sorted(scores.items(), key=lambda item: -item[1]) for scores in candidate_scores]
    offsets = np.cumsum([0, *map(len, ranked)])
    masks = np.array([mask for candidates in ranked for mask, _ in candidates])
    scores = np.array([score for candidates in ranked for _, score in candidates])
    sink_entries = _find_best_sinks(offsets, masks, scores)
    graph: list[ParentSet] = [()] * len(ranked)
    remaining_mask = len(sink_entries) - 1
    while remaining_mask:
        entry = sink_entries[remaining_mask]
        sink = int(np.searchsorted(offsets, entry, side="right")) - 1
        graph[sink] = _to_parent_set(int(masks[entry]))
        remaining_mask ^= 1 << sink
    return tuple(graph)


@kernel
def _find_best_sinks(offsets: Ints, masks: Ints, scores: Floats) -> NDArray[np.int32]:
    """Return, for each subset of the variables, the entry of a sink of its best graph.

    Child `v` has the entries of `masks` and `scores` from `offsets[v]` up to `offsets[v + 1]`, by
    decreasing score.
    """
    variable_count = offsets.size - 1
    subset_scores = np.full(1 << variable_count, -np.inf)
    sink_entries = np.zeros(1 << variable_count, np.int32)
    subset_scores[0] = 0.0
    for subset in range(1, 1 << variable_count):
        for sink in range(variable_count):
            if (subset >> sink) & 1:
                others = subset ^ (1 << sink)
                for entry in range(offsets[sink], offsets[sink + 1]):
                    score = subset_scores[others] + scores[entry]
                    if score <= subset_scores[subset]:
                        break
                    if masks[entry] & ~others == 0:
                        subset_scores[subset] = score
                        sink_entries[subset] = entry
                        break
    return sink_entries


def _to_bit_mask(parents: ParentSet) -> int:
    return sum(1 << parent for parent in parents)


def _to_parent_set(mask: int) -> ParentSet:
    return tuple(variable for variable in range(mask.bit_length()) if (mask >> variable) & 1)
