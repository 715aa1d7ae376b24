"""Cut numbers into a few named ranges, for reports."""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.preprocessing.binning import (
    compute_quantile_edges,
    format_bin_names,
    round_bin_edge,
)


def compute_range_edges(numbers: Floats, range_count: int) -> list[float]:
    """Return edges with few digits for at most `range_count` equally full ranges of `numbers`."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    indices = np.searchsorted(distinct, compute_quantile_edges(numbers, range_count)).clip(1)
    return [round_bin_edge(float(distinct[index - 1]), float(distinct[index])) for index in indices]


def format_edges(edges: Sequence[float]) -> list[str]:
    """Return `edges` as they appear in the names of ranges."""
    return [f"{edge:.12g}" for edge in edges]


def assign_ranges(numbers: Floats, edges: Sequence[float]) -> tuple[list[str], Ints]:
    """Return the names of the ranges between `edges`, and each number's index; -1 for NaN."""
    indices = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, "right"))
    return list(format_bin_names(format_edges(edges))), indices
