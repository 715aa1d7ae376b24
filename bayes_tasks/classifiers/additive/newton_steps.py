"""The compiled inner loop of boosting.

The step of a table entry is its gradient divided by its Hessian, shrunk towards the step of its
coarser entry, so that entries with few rows borrow strength from broader ones.
"""

from math import exp
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.classifiers.additive.backoff import (
    EntryIndices,
    accumulate_marginals,
    append_axis,
    compute_backoff_means,
)
from bayes_tasks.classifiers.additive.binned_data import Bins
from bayes_tasks.classifiers.additive.split_search import Derivatives, grow_family
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.jit import VECTOR_WIDTH, as_int, inline_function, kernel, kernel_function

# Missing, below the split, and above it.
LEVELS_PER_AXIS = 3
# Each entry is shrunk towards its coarser entry with the weight of this many average rows.
_DAMPING_ROWS = 20
_MAX_STEP = 3.0


class BoostingRows(NamedTuple):
    """Labelled rows, with their class `probabilities` under the tables so far."""

    bins: Bins
    labels: Ints
    weights: Floats
    probabilities: Floats


class SplitSearch(NamedTuple):
    """The random choices with which each table of a batch finds its family.

    If the arrays are empty, there is no search and the batch's families are used as given.

    Attributes:
        sample_size: The expected number of rows sampled for each table.
        sampling_uniforms: Uniform numbers, which each table reads from its `sampling_offsets` on.
        contrasts: Contrasts between the classes, shape (table_count, 1 or 3, class_count).
        candidates: Features, shape (table_count, max_candidates). Each table tries the first
            `candidate_counts` of its row.
        split_shifts: Uniform numbers that shift the split points to try, shape
            (table_count, max_depth, max_candidates).
    """

    bin_counts: Ints
    is_ordered: Mask
    adjacency: Mask
    sample_size: float
    sampling_uniforms: Floats
    sampling_offsets: Ints
    contrasts: Floats
    candidates: Ints
    candidate_counts: Ints
    split_shifts: Floats


class TableBatch(NamedTuple):
    """Consecutive tables of a run. Table `t` uses its first `depths[t]` features and levels."""

    learning_rates: Floats
    depths: Ints
    features: Ints
    levels: Bins
    log_odds: NDArray[np.float32]


@kernel
def run_newton_steps(
    train: BoostingRows, validation: BoostingRows, search: SplitSearch, batch: TableBatch
) -> None:
    """Fill `batch`, and update the probabilities of `train` and `validation` in place."""
    for table in range(len(batch.learning_rates)):
        features = batch.features[table]
        levels = batch.levels[table]
        if len(search.candidate_counts):
            uniforms = search.sampling_uniforms[search.sampling_offsets[table] :]
            sampled_rows, derivatives = _sample_derivatives(
                train, search.contrasts[table], search.sample_size, uniforms
            )
            batch.depths[table] = grow_family(
                train.bins,
                sampled_rows,
                search.candidates[table, : search.candidate_counts[table]],
                search.bin_counts,
                search.is_ordered,
                search.adjacency,
                derivatives.reshape(-1),
                search.split_shifts[table],
                np.float32(_compute_damping(derivatives, len(train.labels))),
                features,
                levels,
            )
        depth = batch.depths[table]
        train_entries = _compute_entry_indices(train.bins, features, levels, depth)
        odds_factors = _fit_table(
            train, train_entries, depth, batch.learning_rates[table], batch.log_odds[table]
        )
        _update_probabilities(train.probabilities, train_entries, odds_factors)
        validation_entries = _compute_entry_indices(validation.bins, features, levels, depth)
        _update_probabilities(validation.probabilities, validation_entries, odds_factors)


@kernel_function
def _compute_entry_indices(bins: Bins, features: Ints, levels: Bins, depth: int) -> EntryIndices:
    entry_indices = np.zeros(bins.shape[1], np.uint32)
    for axis in range(depth):
        append_axis(entry_indices, as_int(LEVELS_PER_AXIS), levels[axis], bins[features[axis]])
    return entry_indices


@inline_function
def _compute_damping(hessians: np.ndarray, row_count: int) -> float:
    """Return a damping in proportion to the sum of column 0 of `hessians` over `row_count`.

    With a constant damping, the steps would stall as the predictions become confident.
    """
    total = 0.0
    for index in range(len(hessians)):
        total += hessians[index, 0]
    return _DAMPING_ROWS * total / row_count + 1e-9


@kernel_function
def _fit_table(
    train: BoostingRows,
    entry_indices: EntryIndices,
    depth: int,
    learning_rate: float,
    log_odds: NDArray[np.float32],
) -> Floats:
    """Write one Newton step to `log_odds`, and return it as odds factors, (entries, classes)."""
    row_count, class_count = train.probabilities.shape
    shape = np.empty(depth, np.int64)
    entry_count = 1
    for axis in range(depth):
        shape[axis] = LEVELS_PER_AXIS
        entry_count *= LEVELS_PER_AXIS
    # With two classes, the first class's step is the negation of the second's.
    column_count = 1 if class_count == 2 else class_count
    gradients = np.zeros((entry_count, column_count))
    hessians = np.zeros((entry_count, column_count))
    if class_count == 2:
        _accumulate_derivatives(train, entry_indices, as_int(1), as_int(2), gradients, hessians)
    else:
        _accumulate_derivatives(train, entry_indices, as_int(0), class_count, gradients, hessians)
    accumulate_marginals(gradients, shape)
    accumulate_marginals(hessians, shape)
    damping = np.empty(column_count)
    damping[:] = _compute_damping(hessians[0].reshape(column_count, 1), row_count) / column_count
    steps = compute_backoff_means(gradients, hessians, shape, damping, np.zeros(column_count))
    odds_factors = np.empty((entry_count, class_count))
    for entry in range(entry_count):
        first_step = _limit_step(steps[entry, 0], class_count)
        if class_count == 2:
            first_step = -first_step
        odds_factors[entry, 0] = 1
        for class_index in range(1, class_count):
            step = _limit_step(steps[entry, min(class_index, column_count - 1)], class_count)
            change = learning_rate * (step - first_step)
            log_odds[entry, class_index - 1] = change
            odds_factors[entry, class_index] = exp(change)
    return odds_factors


@inline_function
def _limit_step(newton_step: float, class_count: int) -> float:
    """Shrink and clip `newton_step`, which overshoots because it holds the other classes fixed."""
    return min(max(newton_step * (1 - 1 / class_count), -_MAX_STEP), _MAX_STEP)


@inline_function
def _accumulate_derivatives(
    train: BoostingRows,
    entry_indices: EntryIndices,
    first_class: int,
    stop_class: int,
    gradients: Floats,
    hessians: Floats,
) -> None:
    """Add each row's derivatives for classes `first_class` to `stop_class` - 1 to its entry."""
    _, labels, weights, probabilities = train
    for row in range(len(entry_indices)):
        entry = entry_indices[row]
        weight = weights[row]
        label = labels[row]
        for class_index in range(first_class, stop_class):
            probability = probabilities[row, class_index]
            column = class_index - first_class
            gradients[entry, column] += weight * ((label == class_index) - probability)
            hessians[entry, column] += weight * probability * (1 - probability)


@kernel_function
def _update_probabilities(
    probabilities: Floats, entry_indices: EntryIndices, odds_factors: Floats
) -> None:
    class_count = probabilities.shape[1]
    if class_count == 2:  # With a constant class count, the compiler unrolls the inner loops.
        _apply_odds_factors(probabilities, entry_indices, odds_factors, as_int(2))
    else:
        _apply_odds_factors(probabilities, entry_indices, odds_factors, class_count)


@inline_function
def _apply_odds_factors(
    probabilities: Floats, entry_indices: EntryIndices, odds_factors: Floats, class_count: int
) -> None:
    """Multiply `probabilities` by each row's entry of `odds_factors`, and normalize them.

    Factors need one exponential for each entry, where logits would need one for each row.
    """
    for row in range(len(entry_indices)):
        entry = entry_indices[row]
        total = 0.0
        for class_index in range(class_count):
            total += probabilities[row, class_index] * odds_factors[entry, class_index]
        scale = 1 / total
        for class_index in range(class_count):
            product = probabilities[row, class_index] * odds_factors[entry, class_index]
            # A probability that underflowed to zero could never rise again.
            probabilities[row, class_index] = product * scale + 1e-30


@kernel_function
def _sample_derivatives(
    train: BoostingRows, contrasts: Floats, sample_size: float, uniforms: Floats
) -> tuple[Ints, Derivatives]:
    """Return the indices of about `sample_size` rows, and their derivatives along `contrasts`.

    Rows are sampled in proportion to their error, and weighted by the inverse of that probability.
    """
    _, labels, weights, probabilities = train
    row_count = len(labels)
    total_error = 0.0
    for row in range(row_count):
        total_error += 1 - probabilities[row, labels[row]]
    total_error = max(total_error, 0.0)
    error_floor = 0.1 * total_error / row_count + 1e-12
    scale = sample_size / (total_error + error_floor * row_count)

    sampled_rows = np.empty(row_count, np.int64)
    sampled_count = 0
    for row in range(row_count):
        # Written without a branch, which the CPU could not predict.
        sampled_rows[sampled_count] = row
        sampled_count += uniforms[row] < (1 - probabilities[row, labels[row]] + error_floor) * scale

    derivatives = np.zeros((sampled_count, VECTOR_WIDTH), np.float32)
    for position in range(sampled_count):
        row = sampled_rows[position]
        sampling_rate = (1 - probabilities[row, labels[row]] + error_floor) * scale
        weight = weights[row] / min(1.0, sampling_rate)
        hessian = 1.0
        for class_index in range(probabilities.shape[1]):
            hessian -= probabilities[row, class_index] * probabilities[row, class_index]
        derivatives[position, 0] = weight * max(hessian, 0.0)
        for contrast in range(len(contrasts)):
            gradient = contrasts[contrast, labels[row]]
            for class_index in range(probabilities.shape[1]):
                gradient -= contrasts[contrast, class_index] * probabilities[row, class_index]
            derivatives[position, 1 + contrast] = weight * gradient
    return sampled_rows[:sampled_count], derivatives
