"""Choosing and applying bin edges, from a histogram that merges exactly and needs no sampling.

A split is the index of the bucket at which a new bin starts.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Hashes, Ints, as_read_only
from bayes_tasks.core.jit import kernel
from bayes_tasks.data.information import compute_code_length

MAX_BUCKETS = 4096
# A table with more columns has a quarter as many buckets, or they would be larger than its rows.
_MAX_NARROW_TABLE_COLUMNS = 256
_BLOCK_ROWS = 512
_MAX_FLOAT_DIGITS = 17
_MIN_ROUNDING_DIGITS = -307


@dataclass(frozen=True)
class Buckets:
    """Sorted, disjoint ranges from `low` to `high` that cover a column's finite numbers.

    While there are at most `max_buckets` distinct numbers, each has its own bucket. Beyond that,
    numbers share a bucket if they differ only in their lowest `dropped_bits` bits, with the fewest
    such bits that keep the limit. The buckets therefore depend neither on the order of the rows
    nor on their division into batches.
    """

    low: Floats
    high: Floats
    dropped_bits: int = 0
    max_buckets: int = MAX_BUCKETS

    @classmethod
    def from_sorted_ranges(
        cls, low: Floats, high: Floats, dropped_bits: int = 0, max_buckets: int = MAX_BUCKETS
    ) -> Self:
        """Return the buckets of ranges that are sorted by `low`, with at least `dropped_bits`."""
        if not len(low):
            return cls(low, high, dropped_bits, max_buckets)
        # Adding 0.0 turns -0.0 into 0.0.
        bits = (low + 0.0).view(np.uint64)
        differences: Hashes = bits[1:] ^ bits[:-1]
        if len(differences) >= max_buckets:
            largest_dropped = np.partition(differences, -max_buckets)[-max_buckets]
            dropped_bits = max(dropped_bits, int(largest_dropped).bit_length())
        is_boundary = differences >> np.uint64(dropped_bits) > 0
        starts = np.flatnonzero(np.concatenate([[True], is_boundary]))
        merged_high = np.maximum.reduceat(high, starts)
        return cls(low[starts] + 0.0, merged_high + 0.0, dropped_bits, max_buckets)

    @property
    def is_lossy(self) -> bool:
        """Whether different numbers may share a bucket."""
        return self.dropped_bits > 0

    def __len__(self) -> int:
        return len(self.low)

    def __add__(self, other: Buckets) -> Buckets:
        low = np.append(self.low, other.low)
        high = np.append(self.high, other.high)
        order = low.argsort(kind="stable")
        dropped_bits = max(self.dropped_bits, other.dropped_bits)
        max_buckets = min(self.max_buckets, other.max_buckets)
        return Buckets.from_sorted_ranges(low[order], high[order], dropped_bits, max_buckets)

    def find_indices(self, numbers: Floats) -> Codes:
        """Return the bucket index of each of `numbers`; MISSING for NaN."""
        return assign_bins(numbers, self.low[1:])


def get_max_buckets(column_count: int) -> int:
    """Return the limit on each column's buckets in a table of `column_count` columns."""
    return MAX_BUCKETS if column_count <= _MAX_NARROW_TABLE_COLUMNS else MAX_BUCKETS // 4


def assign_bins(numbers: Floats, bin_edges: Sequence[float] | Floats) -> Codes:
    """Return for each of `numbers` how many `bin_edges` are at or below it; MISSING for NaN."""
    padded_edges = np.full(1 << len(bin_edges).bit_length(), np.nan)
    padded_edges[: len(bin_edges)] = bin_edges
    return _search_edges(as_read_only(numbers), padded_edges)


@kernel
def _search_edges(numbers: Floats, edges: Floats) -> Codes:
    """Return the bins of `numbers` by binary search. `edges` is padded with NaN to a power of 2."""
    # Each halving step runs over a block of rows, so there is no branch to mispredict and no
    # dependency between consecutive loads.
    codes = np.empty(numbers.size, np.int16)
    indices = np.empty(_BLOCK_ROWS, np.uint64)
    for start in range(0, numbers.size, _BLOCK_ROWS):
        block = numbers[start : start + _BLOCK_ROWS]
        block_codes = codes[start : start + _BLOCK_ROWS]
        indices[:] = 0
        step = np.uint64(edges.size // 2)
        while step:
            pivots = edges[step - np.uint64(1) :]
            for row in range(block.size):
                indices[row] += step if pivots[indices[row]] <= block[row] else np.uint64(0)
            step >>= np.uint64(1)
        for row in range(block.size):
            block_codes[row] = MISSING if np.isnan(block[row]) else np.int16(indices[row])
    return codes


def find_mdl_splits(counts: Floats, max_bins: int) -> list[int]:
    """Return the sorted splits for `counts` of shape (buckets, classes), by the MDL criterion.

    A range is split where the class entropy falls most, if that saves more bits than describing
    the split costs (Fayyad and Irani, 1993). The best splits are made first, up to `max_bins`.
    """
    # Column-major, since sums along a short contiguous axis are slow.
    cumulative_counts = np.zeros((len(counts) + 1, counts.shape[1]), order="F")
    counts.cumsum(axis=0, out=cumulative_counts[1:])
    candidates: list[tuple[float, int, int, int]] = []
    splits: list[int] = []
    new_ranges = [(0, len(counts))]
    while len(splits) + 1 < max_bins:
        for start, stop in new_ranges:
            range_counts = cumulative_counts[start : stop + 1] - cumulative_counts[start]
            if best := _find_best_split(range_counts):
                split = start + best.bucket_index
                heapq.heappush(candidates, (-best.saved_bits, start, split, stop))
        if not candidates:
            break
        _, start, split, stop = heapq.heappop(candidates)
        splits.append(split)
        new_ranges = [(start, split), (split, stop)]
    return sorted(splits)


class _Split(NamedTuple):
    saved_bits: float
    bucket_index: int


def _find_best_split(cumulative_counts: Floats) -> _Split | None:
    """Return the split of lowest class entropy; None if it saves less than it costs.

    Args:
        cumulative_counts: The counts before each bucket and after the last, (buckets + 1, classes).
    """
    total = cumulative_counts[-1]
    left = cumulative_counts[1:-1]
    if not len(left) or total.sum() <= 1:
        return None
    code_lengths = compute_code_length(left) + compute_code_length(total - left)
    best_index = int(code_lengths.round(9).argmin())
    # The rows of these arrays are the whole range, its left side and its right side.
    counts = np.array([total, left[best_index], total - left[best_index]])
    bits = compute_code_length(counts) / math.log(2)
    class_counts = (counts > 1e-9).sum(axis=1)
    entropies = bits / np.maximum(counts.sum(axis=1), 1e-300)
    delta = math.log2(3 ** int(class_counts[0]) - 2) - (class_counts * entropies) @ [1, -1, -1]
    saved_bits = bits[0] - bits[1] - bits[2]
    cost_bits = max(math.log2(total.sum() - 1) + delta, 1e-9)
    return _Split(saved_bits, best_index + 1) if saved_bits > cost_bits else None


def compute_quantile_edges(numbers: Floats, bin_count: int) -> Floats:
    """Return edges midway between adjacent `numbers`, for at most `bin_count` equally full bins."""
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    midpoints = values[:-1] / 2 + values[1:] / 2
    if len(values) <= bin_count:
        return midpoints
    return midpoints[np.array(find_quantile_splits(counts.astype(float), bin_count)) - 1]


def find_quantile_splits(weights: Floats, bin_count: int) -> list[int]:
    """Return splits of the buckets' `weights` into `bin_count` bins, as equal as ties allow."""
    return _split_evenly(np.append(0.0, weights.cumsum()), bin_count).tolist()


@kernel
def _split_evenly(cumulative_weights: Floats, bin_count: int) -> Ints:
    """Return the splits for `cumulative_weights`, which start at 0."""
    # Each bin takes an equal fraction of the remaining weight, so a very frequent value uses up
    # only one bin.
    splits = np.zeros(bin_count, np.int64)
    last_bucket = len(cumulative_weights) - 2
    for bin_index in range(1, bin_count):
        start = splits[bin_index - 1]
        if start >= last_bucket:
            return splits[1:bin_index]
        remaining_weight = cumulative_weights[-1] - cumulative_weights[start]
        target = cumulative_weights[start] + remaining_weight / (bin_count - bin_index + 1)
        split = start + 1
        while (
            split < last_bucket
            and cumulative_weights[split + 1] - target < target - cumulative_weights[split]
        ):
            split += 1
        splits[bin_index] = split
    return splits[1:]


def find_median_buckets(weights: Floats, splits: Sequence[int]) -> Ints:
    """Return the index of the median bucket of each bin, given the buckets' `weights`."""
    cumulative_weights = np.concatenate([[0], weights.cumsum()])
    starts = np.array([0, *splits])
    stops = np.array([*splits, len(weights)])
    half_weights = (cumulative_weights[starts] + cumulative_weights[stops]) / 2
    medians = np.searchsorted(cumulative_weights[1:], half_weights)
    return np.clip(medians, starts, stops - 1)


def round_bin_edge(lower: float, upper: float) -> float:
    """Return a number with few digits near the midpoint, such that `lower < edge <= upper`."""
    if upper - lower == 1 and upper.is_integer():
        return upper
    midpoint = lower / 2 + upper / 2
    tolerance = upper / 4 - lower / 4
    min_digits = -math.floor(math.log10(max(abs(lower), abs(upper))))
    for digits in range(max(min_digits, _MIN_ROUNDING_DIGITS), min_digits + _MAX_FLOAT_DIGITS):
        edge = round(midpoint, digits)
        if abs(edge - midpoint) <= tolerance and edge > lower:
            return edge + 0.0
    return upper


def format_bin_names(edges: Sequence[str]) -> tuple[str, ...]:
    """Return the state names for formatted `edges`, such as `< 90`, `90 to 120` and `>= 120`."""
    if not edges:
        return ("any",)
    inner_names = (f"{low} to {high}" for low, high in pairwise(edges))
    return (f"< {edges[0]}", *inner_names, f">= {edges[-1]}")
