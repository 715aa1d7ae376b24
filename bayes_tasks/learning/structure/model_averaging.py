"""Uncertainty about a structure: posterior weights of graphs, and bootstrap confidence of arcs."""

import logging
from collections import Counter
from dataclasses import replace
from itertools import islice
from math import exp, log

import numpy as np

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.structure.constraints import Constraints
from bayes_tasks.learning.structure.plan_budget import is_within_budget
from bayes_tasks.learning.structure.problem import Deadline, SearchProblem
from bayes_tasks.learning.structure.search import SearchSettings, run_search
from bayes_tasks.learning.structure.searches.ges import generate_neighbor_classes
from bayes_tasks.learning.structure.structural_em import search_with_missing_values
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.equivalence import Pdag

logger = logging.getLogger(__name__)

_MAX_BOOTSTRAP_ROWS = 200_000
# Occam's window: a graph whose log posterior is this far below the best one is excluded.
_OCCAM_WINDOW_NATS = log(1000)


def find_weighted_structures(
    data: Dataset, settings: SearchSettings, target: int | None = None
) -> list[tuple[Parents, float]]:
    """Return up to `settings.networks` graphs with their posterior weights, best first.

    Each equivalence class appears once. From the search's result, it repeatedly adds the best class
    that is one operator away from those selected (Madigan and Raftery, 1994). The weights are
    exp(score), normalised to sum to 1.
    """
    problem = SearchProblem(data, settings, target)
    start = tuple(tuple(sorted(parents)) for parents in run_search(problem, settings.method))
    frontier = {start: problem.scorer.score_graph(start)}
    seen_classes = {_get_class_key(start)}
    selected: dict[Parents, float] = {}
    while frontier and len(selected) < settings.networks:
        graph = max(frontier, key=frontier.__getitem__)
        score = frontier.pop(graph)
        if selected and not is_within_budget(problem, graph):
            continue
        selected[graph] = score
        if not problem.deadline.try_start_step("Averaging", len(selected) / settings.networks):
            break
        min_gain = max(selected.values()) - _OCCAM_WINDOW_NATS - score
        for neighbors in generate_neighbor_classes(problem, graph, min_gain):
            unseen = (other for other in neighbors if _get_class_key(other) not in seen_classes)
            for neighbor in islice(unseen, settings.networks - len(selected)):
                seen_classes.add(_get_class_key(neighbor))
                frontier[neighbor] = problem.scorer.score_graph(neighbor)
    best_score = max(selected.values())
    weights = {
        graph: exp(score - best_score)
        for graph, score in selected.items()
        if score >= best_score - _OCCAM_WINDOW_NATS
    }
    total_weight = sum(weights.values())
    ranked_graphs = sorted(weights, key=lambda graph: -weights[graph])
    return [(graph, weights[graph] / total_weight) for graph in ranked_graphs]


def bootstrap_arc_confidence(
    data: Dataset, settings: SearchSettings, target: int | None = None
) -> dict[tuple[int, int], float]:
    """Return the fraction of `settings.resamples` bootstrap graphs with each (parent, child) arc.

    This is the non-parametric bootstrap of Friedman et al. (1999). Missing values are imputed again
    in each resample of `data`. An edge whose direction is not identifiable counts for both
    directions. `settings.time_limit` covers all resamples; one that it interrupts counts only if it
    is the first.
    """
    rows = data.collect(_MAX_BOOTSTRAP_ROWS, settings.seed)
    if rows.row_count < data.row_count:
        logger.info(
            "Arc confidence is estimated from a sample of %d of the %d rows.",
            rows.row_count,
            data.row_count,
        )
    deadline = Deadline(settings.time_limit)
    rng = np.random.default_rng(settings.seed)
    constraints = Constraints(data.variables, settings)
    arc_counts: Counter[tuple[int, int]] = Counter()
    resample_count = 0
    while resample_count < settings.resamples:
        resample = Dataset(data.variables, [_resample_rows(rows, rng)])
        graph = search_with_missing_values(resample, settings, target, deadline)
        progress = resample_count / settings.resamples
        if not deadline.try_start_step("Bootstrapping arcs", progress) and resample_count:
            break
        pattern = constraints.build_pattern(graph)
        reversed_edges = [(second, first) for first, second in pattern.edges]
        arc_counts.update([*pattern.arcs, *pattern.edges, *reversed_edges])
        resample_count += 1
    return {arc: count / resample_count for arc, count in sorted(arc_counts.items())}


def _resample_rows(partition: Partition, rng: np.random.Generator) -> Partition:
    """Draw rows of `partition` with replacement, by weight, as many as their total weight."""
    total_weight = partition.row_weights.sum()
    draw_counts = rng.multinomial(max(round(total_weight), 1), partition.row_weights / total_weight)
    if total_weight > 2 * _MAX_BOOTSTRAP_ROWS:
        return replace(partition, weights=draw_counts.astype(float))
    row_indices = np.repeat(np.arange(partition.row_count), draw_counts)
    return replace(partition, weights=None).take_rows(row_indices)


def _get_class_key(graph: Parents) -> tuple[tuple[tuple[int, int], ...], ...]:
    """Return a hashable identifier of the Markov equivalence class of `graph`."""
    pattern = Pdag.from_dag(graph)
    return tuple(pattern.arcs), tuple(pattern.edges)
