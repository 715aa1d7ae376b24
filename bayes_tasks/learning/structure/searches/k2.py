"""K2: greedy parent selection along a variable order (Cooper and Herskovits, 1992)."""

import numpy as np

from bayes_tasks.learning.structure.constraints import add_parent
from bayes_tasks.learning.structure.orders import build_variable_order
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.network.dag import Parents


def run_k2(problem: SearchProblem) -> Parents:
    """Greedily give each variable of `problem` the predecessors that improve its score."""
    children = list(range(problem.variable_count))
    return _add_parents_greedily(problem, problem.constraints.required, children)


def add_parents_of_gaussians(problem: SearchProblem, graph: Parents) -> Parents:
    """Return `graph` with parents chosen by K2 for its Gaussian variables, which have no G-test."""
    gaussians = np.flatnonzero(problem.data.cardinalities == 0).tolist()
    return _add_parents_greedily(problem, graph, gaussians)


def _add_parents_greedily(problem: SearchProblem, start: Parents, children: list[int]) -> Parents:
    """From `start`, give each of `children` its best predecessor until none improves its score."""
    positions = np.argsort(build_variable_order(problem))
    graph = list(start)
    while children:
        progress = 1 - len(children) / problem.variable_count
        if not problem.deadline.try_start_step("Choosing parents", progress):
            break
        families = [(child, graph[child]) for child in children]
        all_gains = problem.scorer.compute_gains(families)
        children = []
        for (child, parents), gains in zip(families, all_gains, strict=True):
            addition_gains = np.where(positions < positions[child], gains, -np.inf)
            addition_gains[list(parents)] = -np.inf
            if addition_gains.max() > problem.scorer.tolerance:
                graph[child] = add_parent(parents, int(addition_gains.argmax()))
                children.append(child)
    return tuple(graph)
