"""G-tests of conditional independence between discrete variables."""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.data.information import GTestResult, compute_state_offsets, run_g_test
from bayes_tasks.learning.counting.row_blocks import ScanRequest
from bayes_tasks.learning.structure.problem import SearchProblem

# In sparser tables, the G statistic does not follow the chi-squared distribution.
_MIN_ROWS_PER_ENTRY = 5


def get_max_testable_entries(problem: SearchProblem) -> float:
    """Return the size of the largest contingency table that the data of `problem` can test."""
    return min(problem.scorer.total_weight / _MIN_ROWS_PER_ENTRY, problem.constraints.max_cells)


def run_independence_tests(
    problem: SearchProblem, variable: int, others: Sequence[int] | Ints, given: Sequence[int]
) -> GTestResult:
    """Test whether `variable` is independent of each of `others`, conditional on `given`."""
    cardinalities = problem.data.cardinalities
    candidates = np.array(others, np.int64)
    state_offsets = compute_state_offsets(cardinalities[candidates])
    (counts,) = problem.counter.run_scans([ScanRequest((*given, variable), candidates)])
    counts = counts.reshape(-1, cardinalities[variable], state_offsets[-1])
    return run_g_test(counts, state_offsets, problem.options.significance)
