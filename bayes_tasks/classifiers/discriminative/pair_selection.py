"""The pairs of features that get an edge: those that interact, and those that are dependent."""

import numpy as np
lazy from scipy.special import chdtrc

from bayes_tasks.classifiers.additive.backoff import Axis, compute_entry_indices
from bayes_tasks.classifiers.additive.binned_data import BinnedData, Bins
from bayes_tasks.classifiers.additive.random_kdb import build_coarse_axis, to_dataset
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.learning.counting.counts import compute_mutual_information
from bayes_tasks.learning.structure.searches.trees import build_spanning_forest

# Two feature indices, in ascending order.
Pair = tuple[int, int]

MAX_PAIRED_FEATURES = 64
# A limit on pairs times rows times classes in the score tests.
_MAX_TESTED_VALUES = 100_000_000
_MIN_TESTED_ROWS = 1000
_FALSE_DISCOVERY_RATE = 0.2
_DAMPING_ROWS = 10
_LEVEL_COUNT = 6
# A weaker dependence would add an arc to the diagram and not change any posterior noticeably.
_MIN_INFORMATION_NATS = 0.01


def find_interacting_pairs(
    data: BinnedData, probabilities: Floats, features: Ints
) -> dict[Pair, float]:
    """Return the pairs of `features` that explain the residuals of `probabilities`, best first.

    Each pair gets a score test, and the Benjamini-Hochberg procedure selects the significant ones.
    Each maps to the log likelihood that it would gain beyond chance, in nats over all rows.
    """
    if len(features) < 2:
        return {}
    axes = _build_coarse_axes(data, features)
    level_counts = np.array([axis.size for axis in axes])
    residuals = data.compute_residuals(probabilities)
    row_budget = 2 * _MAX_TESTED_VALUES // (len(axes) ** 2 * residuals.shape[1])
    rows = slice(max(row_budget, _MIN_TESTED_ROWS))
    residuals = residuals[rows]
    levels = np.array([compute_entry_indices((axis,), data.bins)[rows] for axis in axes], np.uint8)

    damping = _DAMPING_ROWS * (residuals**2).mean() + 1e-12
    results = parallel_map(
        lambda axis: _run_score_tests(levels, level_counts, residuals, axis, damping),
        range(1, len(axes)),
    )
    statistics, null_means, null_variances = np.vstack(results).T + 1e-12
    statistics /= data.estimate_design_effect(residuals)
    # Satterthwaite's approximation: a scaled chi-squared distribution with the same two moments.
    degrees_of_freedom = 2 * null_means**2 / null_variances
    p_values = chdtrc(degrees_of_freedom, 2 * statistics * null_means / null_variances)

    max_p_value = _find_significance_threshold(p_values)
    first_axes, second_axes = np.tril_indices(len(axes), -1)
    gains = (statistics - null_means) / 2 * data.row_count / len(residuals)
    return {
        _make_pair(axes[first_axes[index]], axes[second_axes[index]]): gains[index]
        for index in np.argsort(-gains, kind="stable")
        if p_values[index] <= max_p_value
    }


def find_dependent_pairs(data: BinnedData, features: Ints) -> dict[Pair, float]:
    """Return the clearly dependent pairs of `features`, which inform each other's missing values.

    The maximum spanning forest (Chow and Liu, 1968) comes first, then the strongest other pairs.
    Each pair maps to its mutual information beyond chance, in nats over all rows.
    """
    if len(features) < 2:
        return {}
    axes = _build_coarse_axes(data, features)
    dataset = to_dataset(data, axes)
    degrees_of_freedom = np.outer(dataset.cardinalities - 1, dataset.cardinalities - 1)
    penalties = (degrees_of_freedom + 6) / data.row_count
    gains = (compute_mutual_information(dataset) - penalties)[:-1, :-1]
    first_axes, second_axes = np.nonzero(np.tril(gains, -1) > _MIN_INFORMATION_NATS)
    order = np.argsort(-gains[first_axes, second_axes], kind="stable")
    edges = list(zip(first_axes[order].tolist(), second_axes[order].tolist(), strict=True))
    forest_edges = build_spanning_forest(edges, len(axes))[0]
    selected_edges = [*forest_edges, *edges[: 2 * len(axes)]]
    return {
        _make_pair(axes[first], axes[second]): gains[first, second] * data.row_count
        for first, second in selected_edges
    }


def _find_significance_threshold(p_values: Floats) -> float:
    """Return the largest of `p_values` that Benjamini-Hochberg rejects, or -1 if there is none."""
    sorted_p_values = np.sort(p_values)
    limits = _FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1) / len(p_values)
    return sorted_p_values[sorted_p_values <= limits].max(initial=-1)


def _make_pair(first: Axis, second: Axis) -> Pair:
    return min(first.feature, second.feature), max(first.feature, second.feature)


def _build_coarse_axes(data: BinnedData, features: Ints) -> list[Axis]:
    """Return a coarse axis for each of `features`, or for the most relevant if there are many."""
    if len(features) > MAX_PAIRED_FEATURES:
        features = data.select_most_relevant(features, MAX_PAIRED_FEATURES)
    return [build_coarse_axis(data, feature, _LEVEL_COUNT, shift=0) for feature in features]


@kernel
def _run_score_tests(
    levels: Bins, level_counts: Ints, residuals: Floats, axis: int, damping: float
) -> Floats:
    """Test `axis` against each earlier axis, and return the results in shape (`axis`, 3).

    The columns are the damped sum of squares, and its mean and variance under the null hypothesis.
    """
    column_count = residuals.shape[1]
    correlation_factor = 2 if column_count > 1 else 1
    results = np.zeros((axis, 3))
    for other_axis in range(axis):
        sums = np.zeros((level_counts[axis] * level_counts[other_axis], column_count))
        squares = np.zeros_like(sums)
        for row in range(len(residuals)):
            if levels[axis, row] and levels[other_axis, row]:
                entry = levels[axis, row] * level_counts[other_axis] + levels[other_axis, row]
                for column in range(column_count):
                    sums[entry, column] += residuals[row, column]
                    squares[entry, column] += residuals[row, column] ** 2
        # The main effects have used up the degrees of freedom of the margins.
        free_fraction = 1 - 1 / (level_counts[axis] - 1)
        free_fraction *= 1 - 1 / (level_counts[other_axis] - 1)
        for entry in range(len(sums)):
            for column in range(column_count):
                damped_squares = squares[entry, column] + damping
                shrinkage = squares[entry, column] / damped_squares
                results[other_axis, 0] += sums[entry, column] ** 2 / damped_squares
                results[other_axis, 1] += free_fraction * shrinkage
                results[other_axis, 2] += free_fraction * 2 * shrinkage**2 * correlation_factor
    return results
