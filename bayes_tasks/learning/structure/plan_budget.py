"""Pruning a learned graph until the cost of exact inference is within `plan_budget`."""

import logging

from bayes_tasks.core.errors import InputError
from bayes_tasks.inference.elimination_order import compute_elimination_cost
from bayes_tasks.learning.structure.constraints import add_parent, list_arcs, remove_parent
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.trees import build_spanning_forest
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)

# After this many arcs have exceeded the budget, weaker ones are not tried.
_MAX_REJECTED_ARCS = 20


def is_within_budget(problem: SearchProblem, graph: Parents) -> bool:
    """Return whether the elimination cost of `graph` is within the `plan_budget` of `problem`."""
    budget = problem.options.plan_budget
    if budget is None:
        return True
    return compute_elimination_cost(tuple(problem.data.cardinalities.tolist()), graph) <= budget


def prune_to_budget(problem: SearchProblem, graph: Parents) -> Parents:
    """Return `graph` with only the strongest arcs that fit the `plan_budget` of `problem`.

    Required arcs always stay. The arcs at the target, which a classifier needs, are tried first.
    """
    if is_within_budget(problem, graph):
        return graph
    pruned = problem.constraints.required
    if not is_within_budget(problem, pruned):
        raise InputError(
            "Even with only the required arcs, exact inference needs more table entries than the "
            f"plan_budget of {problem.options.plan_budget:,}. Require fewer arcs or raise it."
        )
    # Computing the cost is slow, so arcs are added in groups, and a group that fails is bisected.
    groups = [_rank_optional_arcs(problem, graph)]
    rejected_count = 0
    while groups and rejected_count < _MAX_REJECTED_ARCS:
        arcs = groups.pop()
        candidate = list(pruned)
        for parent, child in arcs:
            candidate[child] = add_parent(candidate[child], parent)
        if is_within_budget(problem, tuple(candidate)):
            pruned = tuple(candidate)
        elif len(arcs) > 1:
            middle = len(arcs) // 2
            groups += [arcs[middle:], arcs[:middle]]
        else:
            rejected_count += 1
    removed_count = len(list_arcs(graph)) - len(list_arcs(pruned))
    logger.info("Removed %d weak arcs to keep exact inference within plan_budget.", removed_count)
    return pruned


def _rank_optional_arcs(problem: SearchProblem, graph: Parents) -> list[tuple[int, int]]:
    """Return the optional arcs of `graph` by decreasing score gain, those at the target first."""
    required = problem.constraints.required
    arcs = [(parent, child) for parent, child in list_arcs(graph) if parent not in required[child]]
    scores_with = problem.scorer.score_families([(child, graph[child]) for _, child in arcs])
    scores_without = problem.scorer.score_families(
        [(child, remove_parent(graph[child], parent)) for parent, child in arcs]
    )
    gains = {
        arc: score_with - score_without
        for arc, score_with, score_without in zip(arcs, scores_with, scores_without, strict=True)
    }
    arcs.sort(key=lambda arc: -gains[arc])
    target_arcs = [arc for arc in arcs if problem.target in arc]
    other_arcs = [arc for arc in arcs if problem.target not in arc]
    # Only undirected cycles make inference costly, so arcs that close none come first.
    forest_arcs, cycle_arcs = build_spanning_forest(other_arcs, problem.variable_count)
    return target_arcs + forest_arcs + cycle_arcs
