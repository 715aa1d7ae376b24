"""The greedy search for a boosted table's family, one binary split at a time.

A table is an oblivious tree: each axis splits all the leaves so far on the same feature. Candidate
splits are scored on histograms, whose *slots* each hold one or more consecutive bins.
"""

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.classifiers.additive.binned_data import MAX_BINS, Bins
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.jit import (
    VECTOR_WIDTH,
    add_vector,
    as_int,
    fastmath_kernel,
    inline_function,
    kernel_function,
)

# One SIMD vector for each row or leaf: the Hessian, then the gradients along three contrasts.
Derivatives = NDArray[np.float32]

# A numeric feature gets at least this many split points, and more if there are enough rows.
_MIN_SPLIT_POINTS = 8
# With up to three states and the missing slot, every split is tried in any order.
_MAX_UNSORTED_SLOTS = 4


@kernel_function
def grow_family(
    bins: Bins,
    sampled_rows: Ints,
    candidates: Ints,
    bin_counts: Ints,
    is_ordered: Mask,
    adjacency: Mask,
    derivatives: Derivatives,
    split_shifts: Floats,
    damping: np.float32,
    features: Ints,
    levels: Bins,
) -> int:
    """Choose each axis to maximize the sum over leaves of gradient² / (Hessian + `damping`).

    Args:
        bins: Shape (feature_count, row_count). Only `sampled_rows` are read.
        candidates: The features to try.
        adjacency: Which pairs of features may share a family.
        derivatives: Those of `sampled_rows`, flattened.
        split_shifts: Uniform numbers that shift the split points, shape (max_depth, candidates).
        features: Output: each axis's feature.
        levels: Output: each axis's level for each bin.

    Returns:
        The number of axes chosen.
    """
    sampled_count = len(sampled_rows)
    sampled_bins = np.empty((sampled_count, len(candidates)), np.uint8)
    for candidate in range(len(candidates)):
        feature_bins = bins[candidates[candidate]]
        for position in range(sampled_count):
            sampled_bins[position, candidate] = feature_bins[np.uint64(sampled_rows[position])]
    leaves = np.zeros(sampled_count, np.uint32)
    slots = np.empty((len(candidates), MAX_BINS), np.uint32)
    active = np.arange(len(candidates))
    active_count = len(candidates)
    for axis in range(len(split_shifts)):
        slot_count = 0
        split_point_count = max(_MIN_SPLIT_POINTS, sampled_count >> (axis + 2))
        for candidate in active[:active_count]:
            feature = candidates[candidate]
            bin_count = bin_counts[feature]
            stride = 1 + (bin_count - 2) // split_point_count if is_ordered[feature] else 1
            shift = int(split_shifts[axis, candidate] * stride)
            slot_count = _assign_slots(slots[candidate, :bin_count], slot_count, stride, shift)
        histogram = _build_histogram(
            sampled_bins, active[:active_count], slots, slot_count, leaves, 1 << axis, derivatives
        )

        best_gain = 1e-12
        best_candidate = -1
        for candidate in active[:active_count]:
            feature = candidates[candidate]
            first_slot = slots[candidate, 0]
            last_slot = slots[candidate, bin_counts[feature] - 1]
            gain, is_upper = _find_best_split(
                histogram[first_slot : last_slot + 1], is_ordered[feature], damping
            )
            if gain > best_gain:
                best_gain = gain
                best_candidate = candidate
                features[axis] = feature
                for bin_index in range(1, bin_counts[feature]):
                    levels[axis, bin_index] = 1 + is_upper[slots[candidate, bin_index] - first_slot]
        if best_candidate < 0:
            return axis

        # Only candidates that are adjacent to the chosen feature stay active.
        previous_count = active_count
        active_count = 0
        for candidate in active[:previous_count]:
            active[active_count] = candidate
            active_count += adjacency[features[axis], candidates[candidate]]
        for position in range(sampled_count):
            level = levels[axis, sampled_bins[position, best_candidate]]
            leaves[position] = 2 * leaves[position] + (level >> 1)
    return len(split_shifts)


@inline_function
def _assign_slots(slots: np.ndarray, first_slot: int, stride: int, shift: int) -> int:
    """Fill `slots` with each bin's histogram slot, and return the next free slot.

    Bin 0 gets `first_slot`. Each later slot holds `stride` bins, the first of them `shift` fewer.
    """
    slots[0] = first_slot
    slot = first_slot + 1
    for bin_index in range(1, len(slots)):
        slots[bin_index] = slot
        shift += 1
        if shift == stride:
            slot += 1
            shift = 0
    return as_int(slots[-1]) + 1


@kernel_function
def _build_histogram(
    sampled_bins: Bins,
    candidates: Ints,
    slots: np.ndarray,
    slot_count: int,
    leaves: np.ndarray,
    leaf_count: int,
    derivatives: Derivatives,
) -> Derivatives:
    """Return `derivatives` summed by slot and leaf, for the `candidates` columns of the bins."""
    histogram = np.zeros((slot_count, leaf_count * VECTOR_WIDTH), np.float32)
    # Rows are the outer loop, or each addition to a frequent slot would wait for the previous one.
    for row in range(len(sampled_bins)):
        leaf = as_int(leaves[row])
        for position in range(len(candidates)):
            candidate = np.uint64(candidates[position])
            entry = as_int(slots[candidate, sampled_bins[row, candidate]]) * leaf_count + leaf
            add_vector(histogram, entry * VECTOR_WIDTH, derivatives, row * VECTOR_WIDTH)
    return histogram


@kernel_function
def _find_best_split(
    histogram: Derivatives, is_ordered: bool, damping: np.float32
) -> tuple[float, Bins]:
    """Return the gain of the best split of the slots of `histogram`, and 1 for each upper slot.

    Numbers are split in their order. States are split in the order of their mean residual, or one
    against the rest. Slot 0 holds the missing values and is ignored.
    """
    slot_count = len(histogram)
    total = np.zeros(histogram.shape[1], np.float32)
    lower_sum = np.zeros(histogram.shape[1], np.float32)
    for slot in range(1, slot_count):
        _add_derivatives(total, histogram[slot])
    unsplit_score = _score_split(lower_sum, total, damping)
    if is_ordered or slot_count <= _MAX_UNSORTED_SLOTS:
        order = np.arange(1, slot_count)
    else:
        order = _sort_slots_by_residual(histogram, total, damping)

    best_score = unsplit_score
    lower_start = 0
    lower_stop = 0
    for position in range(slot_count - 2):
        _add_derivatives(lower_sum, histogram[order[position]])
        score = _score_split(lower_sum, total, damping)
        if score > best_score:
            best_score = score
            lower_stop = position + 1
    if not is_ordered:
        for position in range(1, slot_count - 2):
            score = _score_split(histogram[order[position]], total, damping)
            if score > best_score:
                best_score = score
                lower_start = position
                lower_stop = position + 1

    is_upper = np.ones(slot_count, np.uint8)
    for position in range(lower_start, lower_stop):
        is_upper[order[position]] = 0
    return float(best_score - unsplit_score), is_upper


@inline_function
def _add_derivatives(total: Derivatives, addend: Derivatives) -> None:
    for index in range(len(total)):
        total[index] += addend[index]


@fastmath_kernel
def _score_split(lower_sum: Derivatives, total: Derivatives, damping: np.float32) -> np.float32:
    """Return the sum of gradient² / (Hessian + `damping`) over both halves of every leaf."""
    score = np.float32(0)
    for leaf in range(len(total) // VECTOR_WIDTH):
        start = leaf * VECTOR_WIDTH
        lower_squares = np.float32(0)
        upper_squares = np.float32(0)
        for contrast in range(1, VECTOR_WIDTH):
            lower_gradient = lower_sum[start + contrast]
            upper_gradient = total[start + contrast] - lower_gradient
            lower_squares += lower_gradient * lower_gradient
            upper_squares += upper_gradient * upper_gradient
        lower_score = lower_squares / (lower_sum[start] + damping)
        upper_score = upper_squares / (abs(total[start] - lower_sum[start]) + damping)
        score += lower_score + upper_score
    return score


@kernel_function
def _sort_slots_by_residual(
    histogram: Derivatives, total: Derivatives, damping: np.float32
) -> Ints:
    """Return slots 1, 2, ... sorted by their mean gradient beyond what their leaves explain."""
    order = np.arange(1, len(histogram))
    mean_residuals = np.zeros(len(histogram))
    for slot in range(1, len(histogram)):
        residual = 0.0
        weight = 0.0
        for start in range(0, len(total), VECTOR_WIDTH):
            expected = histogram[slot, start] * total[start + 1] / (total[start] + damping)
            residual += histogram[slot, start + 1] - expected
            weight += histogram[slot, start]
        mean_residuals[slot] = residual / (weight + 4 * damping)
        # An insertion sort compiles in a fraction of the time that NumPy's sort takes.
        position = slot - 1
        while position and mean_residuals[order[position - 1]] > mean_residuals[slot]:
            order[position] = order[position - 1]
            position -= 1
        order[position] = slot
    return order
