"""A genetic algorithm over graphs (Larrañaga et al., 1996), with hill climbing on all offspring."""

from math import ceil

from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.crossover import find_differing_regions, replace_region
from bayes_tasks.learning.structure.searches.hill_climb import (
    climb_to_local_optimum,
    run_hill_climbing,
)
from bayes_tasks.network.dag import Parents

_POPULATION_SIZE = 10
# At `effort` 1.
_GENERATION_COUNT = 20
_MAX_MUTATED_VARIABLES = 3
# Graphs whose scores agree to this many decimals are duplicates.
_SCORE_DECIMALS = 4


def run_genetic_search(problem: SearchProblem) -> Parents:
    """Return the best graph for `problem` from tournament selection, crossover and mutation."""
    population = [run_hill_climbing(problem)]
    generation_count = ceil(_GENERATION_COUNT * problem.options.effort)
    for generation in range(generation_count):
        description = f"Genetic search: generation {generation + 1}"
        offspring: list[Parents] = []
        for _ in range(_POPULATION_SIZE):
            if not problem.deadline.try_start_step(description, generation / generation_count):
                break
            first = _select_by_tournament(problem, population)
            second = _select_by_tournament(problem, population)
            graph = _mutate_graph(problem, _cross_graphs(problem, first, second))
            offspring.append(climb_to_local_optimum(problem, graph))
        population = _select_survivors(problem, population + offspring)
    return population[0]


def _select_by_tournament(problem: SearchProblem, population: list[Parents]) -> Parents:
    """Return the better of two random graphs from `population`, which is sorted best first."""
    return population[problem.rng.integers(len(population), size=2).min()]


def _cross_graphs(problem: SearchProblem, first: Parents, second: Parents) -> Parents:
    """Take each region in which `first` and `second` differ from either one, at random."""
    graph = list(first)
    for region in find_differing_regions(first, second):
        if problem.rng.random() < 0.5:
            graph = replace_region(graph, second, region)
    return tuple(graph)


def _mutate_graph(problem: SearchProblem, graph: Parents) -> Parents:
    """Reverse every arc of `graph` at a few variables; hill climbing would undo a single change."""
    mutated_count = problem.rng.integers(_MAX_MUTATED_VARIABLES) + 1
    mutated = set(problem.rng.integers(problem.variable_count, size=mutated_count).tolist())
    arcs = list_arcs(graph)
    kept_arcs = [arc for arc in arcs if mutated.isdisjoint(arc)]
    reversed_arcs = [(child, parent) for parent, child in arcs if mutated & {parent, child}]
    return problem.constraints.build_graph(kept_arcs + reversed_arcs)


def _select_survivors(problem: SearchProblem, graphs: list[Parents]) -> list[Parents]:
    """Return the best of `graphs`, best first, with one per score so that they stay diverse."""
    graph_by_score = {
        round(problem.scorer.score_graph(graph), _SCORE_DECIMALS): graph
        for graph in reversed(graphs)
    }
    best_scores = sorted(graph_by_score, reverse=True)[:_POPULATION_SIZE]
    return [graph_by_score[score] for score in best_scores]
