"""Naive Bayes: the target is the only parent of every other variable."""

import logging

from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)


def build_naive_bayes(problem: SearchProblem, method: str = "naive_bayes") -> Parents:
    """Return the required arcs of `problem`, and every allowed arc from its target.

    `method` is the name that errors and warnings cite.
    """
    target = problem.require_target(method)
    target_arcs = [(target, child) for child in range(problem.variable_count)]
    graph = problem.constraints.build_graph(target_arcs)
    if problem.variable_count > 1 and not any(target in parents for parents in graph):
        logger.warning(
            "The constraints allow no arc from the target, so %r learns nothing about it. "
            "Relax them, or use a search such as 'anneal'.",
            method,
        )
    return graph
