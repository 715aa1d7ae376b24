"""Topological orders of the variables, for the searches that work along an order."""

from collections.abc import Iterable, Sequence

from bayes_tasks.learning.structure.constraints import ParentSet
from bayes_tasks.learning.structure.problem import SearchProblem


def build_variable_order(problem: SearchProblem) -> list[int]:
    """Return the variables of `problem` in the order of the settings `order` and `tiers`.

    The target and then the other columns follow them. Gaussian variables come after all discrete
    ones, and required parents come before their children.
    """
    constraints = problem.constraints
    preferred_order = constraints.get_indices(problem.options.order, "order")
    for tier in problem.options.tiers:
        preferred_order += constraints.get_indices(tier, "tiers")
    if problem.target is not None:
        preferred_order.append(problem.target)
    preferred_order += range(problem.variable_count)
    preferred_order.sort(key=lambda variable: problem.data.variables[variable].is_gaussian)
    return sort_parents_first(preferred_order, constraints.required)


def sort_parents_first(preferred_order: Iterable[int], graph: Sequence[ParentSet]) -> list[int]:
    """Return `preferred_order` without repeats, and with ancestors in `graph` moved forward."""
    order: dict[int, None] = {}
    for variable in preferred_order:
        stack = [variable]
        while stack:
            if pending_parents := [parent for parent in graph[stack[-1]] if parent not in order]:
                stack += pending_parents
            else:
                order[stack.pop()] = None
    return list(order)
