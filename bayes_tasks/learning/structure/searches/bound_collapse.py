"""K2 on Bound and Collapse estimates, as in Bayesian Knowledge Discoverer.

It accepts missing values without imputing them or iterating (Ramoni and Sebastiani, 1997).
"""

from math import prod

from bayes_tasks.learning.counting.counts import MAX_BATCH_ENTRIES
from bayes_tasks.learning.parameters.bounds import compute_collapsed_counts
from bayes_tasks.learning.structure.constraints import ParentSet, add_parent
from bayes_tasks.learning.structure.orders import build_variable_order
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.scorer import FamilyScorer
from bayes_tasks.network.dag import Parents


def run_bound_collapse_search(problem: SearchProblem) -> Parents:
    """Greedily give each variable of `problem` the predecessors that improve its score.

    The default score is `k2`.
    """
    scorer = problem.build_scorer("k2")
    graph = list(problem.constraints.required)
    order = build_variable_order(problem)
    for position, child in enumerate(order):
        predecessors = set(order[:position])
        while problem.deadline.try_start_step("Choosing parents", position / len(order)):
            gains = _compute_addition_gains(problem, scorer, child, graph[child], predecessors)
            if max(gains.values(), default=0) <= scorer.tolerance:
                break
            graph[child] = add_parent(graph[child], max(gains, key=gains.__getitem__))
    return tuple(graph)


def _compute_addition_gains(
    problem: SearchProblem,
    scorer: FamilyScorer,
    child: int,
    parents: ParentSet,
    predecessors: set[int],
) -> dict[int, float]:
    """Return the score gain of adding each allowed one of `predecessors` to `parents`.

    Families differ in how many rows observe them, so their scores are not comparable. Each gain
    therefore compares the extended family's counts with the same counts summed over the candidate.
    """
    # The axis of each discrete variable has an extra entry for missing values.
    entry_count = prod(problem.data.cardinalities[member] + 1.0 for member in (*parents, child))
    max_states = MAX_BATCH_ENTRIES / entry_count - 1
    candidates = problem.constraints.find_candidate_parents(child, parents, max_states).tolist()
    extended_parents = {
        candidate: add_parent(parents, candidate)
        for candidate in candidates
        if candidate in predecessors
    }
    families = [(*parent_set, child) for parent_set in extended_parents.values()]
    tables = compute_collapsed_counts(problem.counter.data, families, [1.0] * len(families))
    return {
        candidate: scorer.compute_arc_gain((child, parent_set), candidate, counts)
        for (candidate, parent_set), counts in zip(extended_parents.items(), tables, strict=True)
    }
