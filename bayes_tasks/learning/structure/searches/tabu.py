"""Tabu search (Glover, 1989; Bouckaert, 1995)."""

from collections import deque

import numpy as np

from bayes_tasks.learning.structure.moves import LocalSearchState, Move
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.hill_climb import run_hill_climbing
from bayes_tasks.network.dag import Parents

_MIN_TENURE = 10
# At `effort` 1, the search stops after this many times the tenure in moves without improvement.
_STALLED_MOVES_PER_TENURE = 4


def run_tabu_search(problem: SearchProblem) -> Parents:
    """After hill climbing on `problem`, keep applying the best non-tabu move, even at a loss.

    A move is tabu if a recent move changed the same pair of variables, unless it leads to the best
    graph so far.
    """
    best = run_hill_climbing(problem)
    tolerance = problem.scorer.tolerance
    state = LocalSearchState(problem.scorer, best)
    tenure = max(_MIN_TENURE, problem.variable_count // 2)
    max_stalled_moves = _STALLED_MOVES_PER_TENURE * tenure * problem.options.effort
    recent_moves: deque[Move] = deque(maxlen=min(tenure, problem.variable_count))
    score_below_best = 0.0
    stalled_move_count = 0
    while stalled_move_count < max_stalled_moves:
        progress = stalled_move_count / max_stalled_moves
        if not problem.deadline.try_start_step("Tabu search", progress):
            break
        move = state.find_best_move(-np.inf, aspiration=score_below_best + tolerance)
        if move is None:
            break
        state.apply_move(move)
        recent_moves.append(move)
        state.is_tabu[:] = False
        for parent, child, *_ in recent_moves:
            state.is_tabu[child, parent] = True
            state.is_tabu[parent, child] = True
        score_below_best -= move.gain
        stalled_move_count += 1
        if score_below_best < -tolerance:
            best = tuple(state.graph)
            score_below_best = 0.0
            stalled_move_count = 0
    return best
