"""Hill climbing: greedy search over single-arc moves."""

from bayes_tasks.learning.structure.moves import LocalSearchState
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.network.dag import Parents


def run_hill_climbing(problem: SearchProblem) -> Parents:
    """From `problem.start`, add, delete or reverse the arc with the largest gain until none gains.

    A local optimum is often a plateau of equivalent graphs, of which another member has an
    improving move (Castelo and Kočka, 2003). So each arc may also be reversed once without a gain.
    """
    state = LocalSearchState(problem.scorer, problem.start)
    _apply_improving_moves(problem, state)
    best = tuple(state.graph)
    reversed_arcs: set[tuple[int, int]] = set()
    while reversal := state.find_covered_reversal(reversed_arcs):
        if not problem.deadline.try_start_step("Crossing a plateau"):
            break
        state.apply_move(reversal)
        reversed_arcs.add((reversal.child, reversal.parent))
        if _apply_improving_moves(problem, state) > problem.scorer.tolerance:
            best = tuple(state.graph)
    return best


def climb_to_local_optimum(problem: SearchProblem, start: Parents) -> Parents:
    """Return the graph that greedy moves reach from `start`, without crossing plateaus."""
    state = LocalSearchState(problem.scorer, start)
    _apply_improving_moves(problem, state)
    return tuple(state.graph)


def _apply_improving_moves(problem: SearchProblem, state: LocalSearchState) -> float:
    """Apply the best move to `state` until none improves the score; return the total gain."""
    total_gain = 0.0
    while move := state.find_best_move(0.0):
        if not problem.deadline.try_start_step(f"Hill climbing: score gain {total_gain:,.0f}"):
            break
        state.apply_move(move)
        total_gain += move.gain
    return total_gain
