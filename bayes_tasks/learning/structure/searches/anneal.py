"""The default search: simulated annealing over variable orders, on a growing pool of families.

Moving a variable in the order reverses many arcs at once, which escapes the wrong orientations of
hill climbing (Teyssier and Koller, 2005). Such a move takes microseconds if it chooses only among
families that are already scored. So the Markov chain runs on a pool, and between runs the pool is
extended with the neighbours of the families that came closest to being chosen.
"""

from collections.abc import Iterable
from itertools import islice
from math import ceil, sqrt

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.learning.structure.constraints import add_parent, remove_parent
from bayes_tasks.learning.structure.family_pool import FamilyPool
from bayes_tasks.learning.structure.orders import sort_parents_first
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.scorer import Family
from bayes_tasks.learning.structure.searches.crossover import merge_best_regions
from bayes_tasks.learning.structure.searches.ges import run_ges
from bayes_tasks.learning.structure.searches.hill_climb import (
    climb_to_local_optimum,
    run_hill_climbing,
)
from bayes_tasks.learning.structure.searches.order_mcmc import ParentIndex, run_order_chain
from bayes_tasks.network.dag import Parents

# At `effort` 1. Fewer variables need fewer rounds.
_MAX_BASE_ROUNDS = 4
_VARIABLES_PER_ROUND = 5
_TEMPERATURE_COUNT = 12
# In nats, like the scores.
_MIN_TEMPERATURE = 2.0
_SWEEPS_PER_TEMPERATURE = 8
_MAX_ADDITIONS_PER_FAMILY = 6
# Beyond this, GES would take longer than the rest of the search.
_MAX_GES_VARIABLES = 500


def run_annealing(problem: SearchProblem) -> Parents:
    """Return the best graph for `problem` over several rounds of annealing.

    Each round starts from the best graph so far. The number of rounds is proportional to `effort`,
    and up to doubles while they keep improving the score.
    """
    best = run_hill_climbing(problem)
    scorer = problem.scorer
    annealer = _OrderAnnealer(problem)
    annealer.expand_pool([*enumerate(problem.constraints.required), *enumerate(best)])
    if scorer.score.is_equivalent and problem.variable_count <= _MAX_GES_VARIABLES:
        # GES makes other errors than hill climbing, and annealing reuses its cached scores.
        best = merge_best_regions(scorer, best, run_ges(problem))
    base_round_count = min(_MAX_BASE_ROUNDS, ceil(problem.variable_count / _VARIABLES_PER_ROUND))
    min_round_count = ceil(base_round_count * problem.options.effort)
    for round_number in range(1, 2 * min_round_count + 1):
        previous_score = scorer.score_graph(best)
        annealed = annealer.run_cooling_schedule(best, f"Annealing: round {round_number}")
        candidate = climb_to_local_optimum(problem, annealed)
        best = climb_to_local_optimum(problem, merge_best_regions(scorer, best, candidate))
        has_improved = scorer.score_graph(best) > previous_score + scorer.tolerance
        if problem.deadline.has_expired or (round_number >= min_round_count and not has_improved):
            break
    return best


class _OrderAnnealer:
    """Runs the Markov chain over orders, and extends its pool of families between runs."""

    def __init__(self, problem: SearchProblem) -> None:
        self._problem = problem
        self._pool = FamilyPool(problem.variable_count)
        self._expanded: set[Family] = set()

    def run_cooling_schedule(self, graph: Parents, description: str) -> Parents:
        """Cool from a random topological order of `graph`; return the last temperature's best."""
        problem = self._problem
        self.expand_pool(enumerate(graph))
        permutation = problem.rng.permutation(problem.variable_count).tolist()
        order = np.array(sort_parents_first(permutation, graph))
        max_temperature = _MIN_TEMPERATURE + sqrt(problem.scorer.total_weight) / 2
        temperatures = np.geomspace(max_temperature, _MIN_TEMPERATURE, _TEMPERATURE_COUNT)
        for step, temperature in enumerate(temperatures):
            if not problem.deadline.try_start_step(description, step / _TEMPERATURE_COUNT):
                break
            graph = self._run_chain(order, temperature)
        return graph

    def expand_pool(self, families: Iterable[Family]) -> None:
        """Add `families` to the pool, with their one-parent removals and best additions."""
        scorer = self._problem.scorer
        new_families = [family for family in families if family not in self._expanded]
        self._expanded.update(new_families)
        all_gains = scorer.compute_gains(new_families)
        for (child, parents), gains in zip(new_families, all_gains, strict=True):
            score = scorer.score_family(child, parents)
            self._pool.add_family(child, parents, score)
            for parent in parents:
                if gains[parent] > -np.inf:
                    reduced_parents = remove_parent(parents, parent)
                    self._pool.add_family(child, reduced_parents, score + gains[parent])
            best_candidates = np.argsort(-gains, kind="stable")[:_MAX_ADDITIONS_PER_FAMILY]
            for candidate in best_candidates.tolist():
                if gains[candidate] > scorer.tolerance and candidate not in parents:
                    extended_parents = add_parent(parents, candidate)
                    self._pool.add_family(child, extended_parents, score + gains[candidate])

    def _run_chain(self, order: Ints, temperature: float) -> Parents:
        """Update `order` in place at `temperature`, extend the pool, and return the best graph."""
        ranked = self._pool.rank_families()
        uniform_draws = self._problem.rng.random((_SWEEPS_PER_TEMPERATURE, len(order)))
        best_entries, regrets = run_order_chain(
            ranked, ParentIndex.from_families(ranked), order, uniform_draws, temperature
        )
        visited_entries = np.flatnonzero(regrets < np.inf)
        entries_by_regret = visited_entries[np.argsort(regrets[visited_entries], kind="stable")]
        pool_indices = ranked.pool_indices[entries_by_regret].tolist()
        families = (self._pool.families[index] for index in pool_indices)
        unexpanded = (family for family in families if family not in self._expanded)
        self.expand_pool(islice(unexpanded, len(order) // 2 + 1))
        return self._pool.build_graph(ranked, best_entries)
