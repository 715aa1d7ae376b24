"""Three-phase dependency analysis, the method of BN PowerConstructor (Cheng et al., 2002).

The *drafting* phase builds a tree by mutual information. *Thickening* adds an edge wherever no cut
set separates a pair, and *thinning* removes the edges that a cut set makes redundant. Colliders
then orient the edges. Dependence is decided by G-tests rather than by a fixed threshold, so that
one setting suits any number of rows.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayes_tasks.learning.structure.constraints import (
    ParentSet,
    add_parent,
    list_arcs,
    remove_parent,
)
from bayes_tasks.learning.structure.independence import (
    get_max_testable_entries,
    run_independence_tests,
)
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.k2 import add_parents_of_gaussians
from bayes_tasks.learning.structure.searches.trees import Pair, build_spanning_forest
from bayes_tasks.network.dag import Parents, find_ancestors
from bayes_tasks.network.equivalence import Pdag


class _PairTest(NamedTuple):
    """The G statistic of one pair, and its excess over the critical value."""

    statistic: float
    excess: float


class _Collider(NamedTuple):
    """The pattern x -> z <- y; conditioning on `z` raises the dependence by `strength`."""

    strength: float
    x: int
    y: int
    z: int


def run_tpda(problem: SearchProblem) -> Parents:
    """Return the graph that three-phase dependency analysis finds for `problem`."""
    analysis = _DependencyAnalysis(problem)
    remaining_pairs = analysis.build_initial_forest()
    analysis.add_dependent_edges(remaining_pairs)
    analysis.remove_separable_edges()
    analysis.orient_edges()
    return add_parents_of_gaussians(problem, analysis.build_dag())


class _DependencyAnalysis:
    """The partially directed graph of the discrete variables, and the tests run so far."""

    def __init__(self, problem: SearchProblem) -> None:
        self._problem = problem
        self._constraints = problem.constraints
        self._is_discrete = problem.data.cardinalities > 0
        self._graph = Pdag(problem.variable_count, list_arcs(problem.constraints.required))
        self._cut_sets: dict[Pair, ParentSet] = {}
        self._test_cache: dict[tuple[Pair, ParentSet], _PairTest] = {}
        # The unconditional G statistic of each pair.
        self._statistics = np.zeros((problem.variable_count, problem.variable_count))

    def build_initial_forest(self) -> list[Pair]:
        """Connect dependent pairs, strongest first; return those that would close a cycle."""
        discrete = np.flatnonzero(self._is_discrete)
        is_dependent = np.zeros(self._statistics.shape, bool)
        for x in discrete.tolist():
            result = run_independence_tests(self._problem, x, discrete, ())
            self._statistics[x, discrete] = result.statistic
            is_dependent[x, discrete] = result.excess > 0
        is_allowed = self._constraints.allowed | self._constraints.allowed.T
        xs, ys = np.nonzero(np.triu(is_dependent & is_allowed, 1))
        order = np.argsort(-self._statistics[xs, ys], kind="stable")
        pairs = zip(xs[order].tolist(), ys[order].tolist(), strict=True)
        forest_pairs, remaining_pairs = build_spanning_forest(pairs, self._problem.variable_count)
        for pair in forest_pairs:
            self._graph.add_edge(*pair)
        return remaining_pairs

    def add_dependent_edges(self, pairs: list[Pair]) -> None:
        """Add an edge for each of `pairs` that no cut set separates."""
        for pair in self._iterate_until_deadline("Thickening", pairs):
            if not self._try_separate_pair(pair, radius=1):
                self._graph.add_edge(*pair)

    def remove_separable_edges(self) -> None:
        """Remove each optional edge that a cut set separates, weakest first."""
        required = self._constraints.required
        # The second pass also conditions on neighbours' neighbours, to block opened colliders.
        for radius in (1, 2):
            edges = sorted(self._graph.edges, key=lambda pair: self._statistics[pair])
            for x, y in self._iterate_until_deadline("Thinning", edges):
                is_fixed = x in required[y] or y in required[x] or not self._statistics[x, y]
                if not is_fixed and self._try_separate_pair((x, y), radius):
                    self._graph.remove_edge(x, y)

    def orient_edges(self) -> None:
        """Orient edges by the constraints, then by the strongest colliders, then by Meek rules."""
        graph = self._graph
        constraints = self._constraints
        for x, y in graph.edges:
            for parent, child in ((x, y), (y, x)):
                if parent in constraints.required[child] or not constraints.allowed[parent, child]:
                    graph.orient_edge(parent, child)
        for _, x, y, z in sorted(self._find_colliders(), reverse=True):
            if z not in graph.parents[x] | graph.parents[y]:
                graph.orient_edge(x, z)
                graph.orient_edge(y, z)
        graph.apply_meek_rules()

    def build_dag(self) -> Parents:
        """Return a DAG in which each arc that conflicts with stronger ones is reversed or dropped.

        The same applies to an arc that the constraints forbid.
        """
        extension = self._graph.find_consistent_extension()
        arcs = list_arcs(extension) if extension else self._graph.arcs + self._graph.edges
        arcs.sort(key=lambda arc: -self._statistics[arc])
        reversed_arcs = [(child, parent) for parent, child in arcs]
        # No test covers a whole family, which could otherwise get more entries than there are rows.
        max_entries = self._problem.scorer.total_weight
        return self._constraints.build_graph(arcs + reversed_arcs, max_entries)

    def _find_colliders(self) -> Iterator[_Collider]:
        """Yield each unshielded triple x - z - y in which conditioning on z adds dependence."""
        adjacent = self._graph.adjacent
        discrete = np.flatnonzero(self._is_discrete).tolist()
        for z in self._iterate_until_deadline("Orienting", discrete):
            neighbors = [other for other in sorted(adjacent[z]) if self._is_discrete[other]]
            for x, y in combinations(neighbors, 2):
                if y in adjacent[x]:
                    continue
                cut_set = self._cut_sets.get((x, y), ())
                excess_without = self._test_pair((x, y), remove_parent(cut_set, z)).excess
                excess_with = self._test_pair((x, y), add_parent(cut_set, z)).excess
                if excess_without <= 0 and (z not in cut_set or excess_with > excess_without):
                    yield _Collider(excess_with - excess_without, x, y, z)

    def _try_separate_pair(self, pair: Pair, radius: int) -> bool:
        """Return whether a cut set within `radius` of either end separates `pair`, and store it.

        Members are removed from each initial cut set while that does not raise the dependence.
        """
        x, y = pair
        initial_sets = [self._build_cut_set(x, y, radius), self._build_cut_set(y, x, radius)]
        for cut_set in sorted(initial_sets, key=len):
            result = self._test_pair(pair, cut_set)
            while result.excess > 0 and cut_set:
                subsets = [remove_parent(cut_set, member) for member in cut_set]
                best_subset = min(subsets, key=lambda subset: self._test_pair(pair, subset).excess)
                subset_result = self._test_pair(pair, best_subset)
                if subset_result.statistic > result.statistic + self._problem.scorer.tolerance:
                    break
                cut_set = best_subset
                result = subset_result
            if result.excess <= 0:
                self._cut_sets[pair] = cut_set
                return True
        return False

    def _build_cut_set(self, x: int, y: int, radius: int) -> ParentSet:
        """Return the variables within `radius` of `x` on its other paths to `y`.

        If they are too many to test, the most informative ones are kept.
        """
        adjacent = self._graph.adjacent
        adjacent_without_x = [
            () if node == x else tuple(others) for node, others in enumerate(adjacent)
        ]
        on_paths = find_ancestors(adjacent_without_x, [y]) - {x, y}
        nearby = adjacent[x] & on_paths
        if radius > 1:
            nearby = nearby.union(*(adjacent[node] & on_paths for node in nearby))
        relevance = np.minimum(self._statistics[x], self._statistics[y])
        ranked = sorted(nearby, key=lambda node: (node not in adjacent[x], -relevance[node], node))
        max_entries = get_max_testable_entries(self._problem)
        cut_set: list[int] = []
        for node in ranked:
            entry_count = self._constraints.count_table_entries(x, (y, node, *cut_set))
            if self._is_discrete[node] and entry_count <= max_entries:
                cut_set.append(node)
        return tuple(sorted(cut_set))

    def _test_pair(self, pair: Pair, given: ParentSet) -> _PairTest:
        """Return the G-test of `pair` conditional on `given`, from the cache if possible."""
        if (pair, given) not in self._test_cache:
            statistic, excess = run_independence_tests(self._problem, pair[0], pair[1:], given)
            self._test_cache[pair, given] = _PairTest(statistic.item(), excess.item())
        return self._test_cache[pair, given]

    def _iterate_until_deadline[Item](self, phase: str, items: list[Item]) -> Iterator[Item]:
        for index, item in enumerate(items):
            if not self._problem.deadline.try_start_step(phase, index / len(items)):
                return
            yield item
