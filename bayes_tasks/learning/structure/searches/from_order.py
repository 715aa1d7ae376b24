"""The construction of a graph from a variable order (Pearl, 1988), with G-tests of independence."""

from bayes_tasks.learning.structure.constraints import ParentSet, add_parent, remove_parent
from bayes_tasks.learning.structure.independence import (
    get_max_testable_entries,
    run_independence_tests,
)
from bayes_tasks.learning.structure.orders import build_variable_order
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.k2 import add_parents_of_gaussians
from bayes_tasks.network.dag import Parents


def build_graph_from_order(problem: SearchProblem) -> Parents:
    """Give each variable of `problem` the predecessors that make it independent of the others."""
    graph = list(problem.constraints.required)
    cardinalities = problem.data.cardinalities
    order = [variable for variable in build_variable_order(problem) if cardinalities[variable]]
    for position, child in enumerate(order):
        if not problem.deadline.try_start_step("Testing predecessors", position / len(order)):
            break
        parents = _select_dependent_parents(problem, child, set(order[:position]))
        graph[child] = _remove_redundant_parents(problem, child, parents)
    return add_parents_of_gaussians(problem, tuple(graph))


def _select_dependent_parents(
    problem: SearchProblem, child: int, predecessors: set[int]
) -> ParentSet:
    """Add the most dependent of `predecessors` to the parents of `child` until none is left."""
    constraints = problem.constraints
    parents = constraints.required[child]
    max_entries = get_max_testable_entries(problem)
    while True:
        max_states = max_entries / constraints.count_table_entries(child, parents)
        allowed = constraints.find_candidate_parents(child, parents, max_states).tolist()
        candidates = sorted(predecessors.intersection(allowed))
        if not candidates:
            return parents
        excess = run_independence_tests(problem, child, candidates, parents).excess
        if excess.max() <= 0:
            return parents
        parents = add_parent(parents, candidates[excess.argmax()])


def _remove_redundant_parents(problem: SearchProblem, child: int, parents: ParentSet) -> ParentSet:
    """Remove each optional one of `parents` that is independent of `child` given the others."""
    for parent in parents:
        if parent not in problem.constraints.required[child]:
            other_parents = remove_parent(parents, parent)
            if run_independence_tests(problem, child, [parent], other_parents).excess[0] <= 0:
                parents = other_parents
    return parents
