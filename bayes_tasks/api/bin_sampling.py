"""Sampling of numbers and dates within the bins of a discretized column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.network.bayes_net import MAX_GAUSSIAN_VALUE
from bayes_tasks.preprocessing.columns import NumericColumn


def sample_within_bins(
    column: NumericColumn, codes: Codes, rng: np.random.Generator
) -> NDArray[Any]:
    """Return a random value in each bin of `codes`, in the data type of `column`.

    Each value encodes to its bin again. Half are uniform below the bin's representative value, and
    half are uniform above it.
    """
    is_date = column.is_date
    bounds = _compute_bin_bounds(column)
    if column.representative_values:
        dtype = "datetime64[D]" if is_date else float
        representatives = np.array(column.representative_values, dtype)
    else:
        representatives = (bounds[:-1] + bounds[1:]) / 2
    lower = bounds[codes]
    center = representatives.astype(float)[codes]
    upper = bounds[codes + 1]
    offsets = rng.uniform(-1, 1, len(codes))
    numbers = center + offsets * np.where(offsets < 0, center - lower, upper - center)

    # Every bin but the last excludes its upper bound.
    max_values = np.append(np.nextafter(bounds[1:-1], -np.inf), bounds[-1])[codes]
    is_integer = is_date or "int" in column.value_type
    has_bin_without_integer = (np.ceil(bounds[1:-2]) >= bounds[2:-1]).any()
    if not is_integer or has_bin_without_integer:
        return np.clip(numbers, lower, max_values)
    integers = np.clip(numbers.round(), np.ceil(lower), np.floor(max_values)).astype(np.int64)
    if sentinels := column.date_rules.sentinels:
        dates = np.clip(integers, *column.value_range)
        integers = np.where(np.isin(center, sentinels), center, dates).astype(np.int64)
    return integers.astype("datetime64[D]") if is_date else integers


def _compute_bin_bounds(column: NumericColumn) -> Floats:
    """Return the bin edges of `column` with finite outer bounds, shape (bin_count + 1,).

    The outer bins span the range of the training rows. If that range is unknown, as in a network
    file, they are as wide as their neighbours.
    """
    bin_edges = np.array(column.bin_edges)
    minimum, maximum = column.value_range
    is_range_unknown = max(-minimum, maximum) > MAX_GAUSSIAN_VALUE
    if not len(bin_edges):
        if is_range_unknown:
            raise InputError(
                f"{column.name!r} has one bin and no known range. Sample with numbers=False."
            )
        return np.array([minimum, maximum])
    if is_range_unknown:
        widths = np.diff(bin_edges) if len(bin_edges) > 1 else [abs(bin_edges[0]) or 1]
        minimum = bin_edges[0] - widths[0]
        maximum = bin_edges[-1] + widths[-1]
    if minimum >= bin_edges[0]:
        minimum = bin_edges[0] - 1
    return np.array([minimum, *bin_edges, max(maximum, bin_edges[-1])])
