"""Greedy equivalence search (GES): hill climbing over Markov equivalence classes.

The operators are Chickering's (2002) insertion and deletion, and Hauser and Bühlmann's (2012) turn.
Deletions are tried first, then turns, then insertions, as in Nazaret and Blei (2024).

Each operator picks a child y and a clique of its neighbours, which fixes the parents of y in some
member of the class, and then changes one arc between y and another variable x.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.errors import InputError
from bayes_tasks.learning.structure.constraints import ParentSet, add_parent, list_arcs
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.scorer import Family, FamilyScorer
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.equivalence import Pdag


class _Operator(NamedTuple):
    """Gives `y` exactly `parents`, and then adds `x` to them or, if it is one, removes it."""

    x: int
    y: int
    parents: ParentSet


def run_ges(problem: SearchProblem) -> Parents:
    """From `problem.start`, apply the first operator that improves the score until none does."""
    scorer = problem.scorer
    if not scorer.score.is_equivalent:
        raise InputError(
            "The method 'ges' needs a score that is equal for equivalent graphs, and "
            f"{problem.options.score!r} is not. Use 'bic' or 'bdeu'."
        )
    graph = problem.start
    while problem.deadline.try_start_step(f"Equivalence search: {len(list_arcs(graph))} arcs"):
        min_score = scorer.score_graph(graph) + scorer.tolerance
        neighbors = chain.from_iterable(generate_neighbor_classes(problem, graph, scorer.tolerance))
        better = next((other for other in neighbors if scorer.score_graph(other) > min_score), None)
        if better is None:
            break
        graph = better
    return graph


def generate_neighbor_classes(
    problem: SearchProblem, graph: Parents, min_gain: float
) -> Iterator[Iterator[Parents]]:
    """Yield one iterator each for the deletions, turns and insertions on the class of `graph`.

    Each gives one graph from every class that it reaches with more than `min_gain`, best first.
    """
    constraints = problem.constraints
    pattern = constraints.build_pattern(graph)
    families = [
        (y, parents)
        for y in range(problem.variable_count)
        for parents in _list_parent_sets(problem, pattern, y)
    ]
    for propose_operators in (_propose_deletions, _propose_turns, _propose_insertions):
        operators = propose_operators(problem.scorer, pattern, families, min_gain)
        neighbors = (_apply_operator(pattern, operator) for operator in operators)
        yield (other for other in neighbors if other and constraints.allows_graph(other))


def _list_parent_sets(problem: SearchProblem, pattern: Pdag, y: int) -> list[ParentSet]:
    """Return the parents of `y` in `pattern`, joined with each allowed clique of its neighbours."""
    parent_sets = [tuple(sorted(pattern.parents[y]))]
    for neighbor in sorted(pattern.neighbors[y]):
        compatible = pattern.adjacent[neighbor] | pattern.parents[y]
        extended = [
            add_parent(parents, neighbor)
            for parents in parent_sets
            if compatible.issuperset(parents)
        ]
        parent_sets += [
            parents for parents in extended if problem.constraints.allows_parents(y, parents)
        ]
    return parent_sets


def _propose_deletions(
    scorer: FamilyScorer, pattern: Pdag, families: list[Family], min_gain: float
) -> Iterator[_Operator]:
    """Return the removals of a parent from `families` that exceed `min_gain`, best first."""
    operator_gains = {
        _Operator(x, y, parents): gains[x]
        for (y, parents), gains in zip(families, scorer.compute_gains(families), strict=True)
        for x in parents
    }
    return _rank_operators(operator_gains, min_gain)


def _propose_turns(
    scorer: FamilyScorer, pattern: Pdag, families: list[Family], min_gain: float
) -> Iterator[_Operator]:
    """Return the reversals of an arc y -> x that exceed `min_gain`, best first.

    Each applies to the member of `pattern` in which x has the fewest other parents.
    """
    addition_gains: dict[_Operator, float] = {}
    x_families = []
    for (y, parents), gains in zip(families, scorer.compute_gains(families), strict=True):
        for x in sorted(pattern.adjacent[y].difference(parents)):
            if gains[x] > -np.inf:
                x_parents = {*pattern.parents[x], y}
                if x in pattern.neighbors[y]:
                    x_parents |= pattern.neighbors[x].intersection(parents)
                addition_gains[_Operator(x, y, parents)] = gains[x]
                x_families.append((x, tuple(sorted(x_parents))))
    operator_gains = {
        operator: addition_gains[operator] + x_gains[operator.y]
        for operator, x_gains in zip(addition_gains, scorer.compute_gains(x_families), strict=True)
    }
    return _rank_operators(operator_gains, min_gain)


def _propose_insertions(
    scorer: FamilyScorer, pattern: Pdag, families: list[Family], min_gain: float
) -> Iterator[_Operator]:
    """Yield the acyclic additions of a parent to `families` that exceed `min_gain`, best first."""
    gains = np.array(scorer.compute_gains(families))
    family_indices, candidates = np.nonzero(gains > min_gain)
    for index in np.argsort(-gains[family_indices, candidates], kind="stable"):
        y, parents = families[family_indices[index]]
        x = int(candidates[index])
        if x not in pattern.adjacent[y] and not _has_semi_directed_path(pattern, y, x, parents):
            yield _Operator(x, y, parents)


def _rank_operators(gains: dict[_Operator, float], min_gain: float) -> Iterator[_Operator]:
    operators = [operator for operator, gain in gains.items() if gain > min_gain]
    return iter(sorted(operators, key=lambda operator: -gains[operator]))


def _has_semi_directed_path(pattern: Pdag, y: int, x: int, blocked: ParentSet) -> bool:
    """Return whether arcs and edges lead from `y` to `x` avoiding `blocked`.

    If so, the arc x -> y would close a cycle.
    """
    visited = {x, *blocked}
    frontier = [x]
    while frontier and y not in visited:
        node = frontier.pop()
        unvisited = (pattern.parents[node] | pattern.neighbors[node]) - visited
        visited |= unvisited
        frontier += unvisited
    return y in visited


def _apply_operator(pattern: Pdag, operator: _Operator) -> Parents | None:
    """Return a graph of the class that `operator` makes of `pattern`, or None if there is none."""
    x, y, parents = operator
    result = pattern.copy()
    for neighbor in pattern.neighbors[y]:
        if neighbor in parents:
            result.orient_edge(neighbor, y)
        else:
            result.orient_edge(y, neighbor)
    if x in parents:
        # A common neighbour that has become a child of y becomes a child of x as well.
        for neighbor in (pattern.neighbors[y] & pattern.neighbors[x]).difference(parents):
            result.orient_edge(x, neighbor)
        result.remove_edge(x, y)
    else:
        result.orient_edge(x, y)
    return result.find_consistent_extension()
