"""The registry of structure searches, `SEARCHES`, and the functions that run them."""

import logging
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import Field, model_validator

from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.structure.plan_budget import prune_to_budget
from bayes_tasks.learning.structure.problem import Deadline, SearchProblem
from bayes_tasks.learning.structure.search_options import SearchOptions, make_choice_validator
from bayes_tasks.learning.structure.searches.anneal import run_annealing
from bayes_tasks.learning.structure.searches.bound_collapse import run_bound_collapse_search
from bayes_tasks.learning.structure.searches.dynamic_programming import run_exact_search
from bayes_tasks.learning.structure.searches.from_order import build_graph_from_order
from bayes_tasks.learning.structure.searches.genetic import run_genetic_search
from bayes_tasks.learning.structure.searches.ges import run_ges
from bayes_tasks.learning.structure.searches.given import read_given_structure
from bayes_tasks.learning.structure.searches.hill_climb import (
    climb_to_local_optimum,
    run_hill_climbing,
)
from bayes_tasks.learning.structure.searches.k2 import run_k2
from bayes_tasks.learning.structure.searches.naive_bayes import build_naive_bayes
from bayes_tasks.learning.structure.searches.tabu import run_tabu_search
from bayes_tasks.learning.structure.searches.tpda import run_tpda
from bayes_tasks.learning.structure.searches.trees import build_chow_liu_tree, build_tan
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)

# Rows times variables, for the sample of a dataset that does not fit in memory.
_MAX_SAMPLE_VALUES = 75_000_000

SEARCHES: dict[str, Callable[[SearchProblem], Parents]] = {
    "anneal": run_annealing,
    "hill_climb": run_hill_climbing,
    "tabu": run_tabu_search,
    "ges": run_ges,
    "genetic": run_genetic_search,
    "exact": run_exact_search,
    "k2": run_k2,
    "bound_collapse": run_bound_collapse_search,
    "from_order": build_graph_from_order,
    "tpda": run_tpda,
    "naive_bayes": build_naive_bayes,
    "tan": build_tan,
    "chow_liu": build_chow_liu_tree,
    "given": read_given_structure,
}
DEFAULT_SEARCH = "anneal"
# These accept data with missing values.
MISSING_VALUE_SEARCHES = frozenset({"given", "naive_bayes", "bound_collapse"})
# These improve a starting graph, and may return any graph that the constraints allow.
LOCAL_SEARCHES = frozenset({"anneal", "hill_climb", "tabu", "ges", "genetic"})


class SearchSettings(SearchOptions):
    """The search method and its options."""

    method: Annotated[str, make_choice_validator(SEARCHES, "method")] = Field(
        DEFAULT_SEARCH, description=f"The search: {', '.join(f'`{name}`' for name in SEARCHES)}."
    )

    @model_validator(mode="after")
    def _reject_unused_arcs(self) -> Self:
        if self.method != "given" and (self.edges is not None or self.network is not None):
            raise ValueError(
                f"the method {self.method!r} does not use edges or network. Set method to 'given', "
                "or list the arcs under required."
            )
        return self


def search_structure(
    data: Dataset, settings: SearchSettings, target: int | None = None, start: Parents | None = None
) -> Parents:
    """Return the graph that `settings.method` learns from `data`, whose rows may be weighted.

    Args:
        data: Complete, unless the method is in `MISSING_VALUE_SEARCHES`.
        target: The index of the class variable, for the methods that use one.
        start: The initial graph, for the methods in `LOCAL_SEARCHES`.
    """
    return run_search(SearchProblem(data, settings, target, start), settings.method)


def run_search(problem: SearchProblem, method: str) -> Parents:
    """Run the search `method` on `problem`, and prune a learned graph to `plan_budget`."""
    if method == "given":
        return read_given_structure(problem)
    if method not in MISSING_VALUE_SEARCHES and problem.counter.data.has_missing_values:
        raise ValueError(
            f"The search {method!r} needs complete data. Use search_with_missing_values."
        )
    if method in LOCAL_SEARCHES and problem.counter.is_streaming:
        graph = climb_to_local_optimum(problem, _search_sample(problem, method))
    else:
        graph = SEARCHES[method](problem)
    return prune_to_budget(problem, graph)


def _search_sample(problem: SearchProblem, method: str) -> Parents:
    """Run `method` on a sample of streamed data, where each step would otherwise read every row."""
    data = problem.data
    options = problem.options
    sample = data.collect(_MAX_SAMPLE_VALUES // problem.variable_count, options.seed)
    logger.info(
        "The search runs on a sample of %d rows, followed by hill climbing on all %d.",
        sample.row_count,
        data.row_count,
    )
    deadline = Deadline(options.time_limit / 2 if options.time_limit else None)
    sample_problem = SearchProblem(
        Dataset(data.variables, [sample]), options, problem.target, problem.start, deadline
    )
    return SEARCHES[method](sample_problem)
