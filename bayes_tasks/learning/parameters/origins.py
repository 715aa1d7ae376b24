"""Shifting Gaussian variables to an origin near their values, for numerical stability.

Sums of squares lose the variance to rounding if the mean is many standard deviations from zero, as
with timestamps. So learning uses the offsets from an origin, and the tables are shifted back.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.network.bayes_net import MAX_GAUSSIAN_VALUE, BayesNet

# By variable name. A variable that is not listed has the origin zero.
Origins = Mapping[str, float]

# A column whose midpoint is within this many times its range of zero is not shifted.
_MAX_MIDPOINT_TO_RANGE_RATIO = 100


def choose_origins(data: Dataset) -> Origins:
    """Return the midpoint of each Gaussian column of `data` whose values are far from zero.

    Raises:
        InputError: The magnitude of a value exceeds `MAX_GAUSSIAN_VALUE`.
    """
    gaussians = np.flatnonzero(data.cardinalities == 0).tolist()
    if not gaussians:
        return {}
    partition_ranges = list(data.map_partitions(partial(_compute_ranges, gaussians)))
    ranges = np.array(partition_ranges).reshape(-1, len(gaussians), 2)
    minima = ranges[..., 0].min(axis=0, initial=np.inf).tolist()
    maxima = ranges[..., 1].max(axis=0, initial=-np.inf).tolist()
    origins = {}
    for variable, low, high in zip(gaussians, minima, maxima, strict=True):
        name = data.variables[variable].name
        if max(-low, high) > MAX_GAUSSIAN_VALUE:
            raise InputError(
                f"The Gaussian column {name!r} holds {max(low, high, key=abs):g}, and the limit is "
                f"±{MAX_GAUSSIAN_VALUE:g}. Rescale or bin it, or list that value under `missing`."
            )
        midpoint = (low + high) / 2
        if low <= high and abs(midpoint) > _MAX_MIDPOINT_TO_RANGE_RATIO * (high - low):
            origins[name] = midpoint
    return origins


def shift_dataset(data: Dataset, origins: Origins) -> Dataset:
    """Return `data` with `origins` subtracted from its Gaussian values."""
    offsets = {index: origins[name] for index, name in enumerate(data.names) if name in origins}
    return data.transform_partitions(partial(_subtract_offsets, offsets)) if offsets else data


def shift_network(network: BayesNet, origins: Origins) -> BayesNet:
    """Return the equivalent of `network` for values from which `origins` were subtracted."""
    if not origins:
        return network
    tables = _shift_intercepts(network, _get_offsets(network, origins))
    return replace(network, tables=tables, origins={})


def unshift_network(network: BayesNet, origins: Origins) -> BayesNet:
    """Undo `shift_network`. The counts stay shifted, so the result records `origins`."""
    if not origins:
        return network
    tables = _shift_intercepts(network, -_get_offsets(network, origins))
    return replace(network, tables=tables, origins=origins)


def _get_offsets(network: BayesNet, origins: Origins) -> Floats:
    return np.array([origins.get(name, 0.0) for name in network.names])


def _shift_intercepts(network: BayesNet, offsets: Floats) -> tuple[Floats, ...]:
    """Return the tables of `network` for values from which `offsets` were subtracted."""
    tables = list(network.tables)
    for variable in network.gaussian_variables:
        table = tables[variable].copy()
        parent_offsets = offsets[network.get_gaussian_parents(variable)]
        table[..., 0] += table[..., 2:] @ parent_offsets - offsets[variable]
        tables[variable] = table
    return tuple(tables)


def _compute_ranges(gaussians: list[int], partition: Partition) -> list[tuple[float, float]]:
    """Return the observed (minimum, maximum) of each of `gaussians`; (inf, -inf) if none is."""
    ranges: list[tuple[float, float]] = []
    for variable in gaussians:
        values = partition.numeric_values[variable]
        is_observed = partition.codes[variable] >= 0
        low = values.min(initial=np.inf, where=is_observed)
        high = values.max(initial=-np.inf, where=is_observed)
        ranges.append((low, high))
    return ranges


def _subtract_offsets(offsets: Mapping[int, float], partition: Partition) -> Partition:
    values = dict(partition.numeric_values)
    for variable, offset in offsets.items():
        values[variable] = values[variable] - offset
    return replace(partition, numeric_values=values)
