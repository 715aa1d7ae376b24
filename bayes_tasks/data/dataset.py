"""Encoded rows, as counting, inference and EM read them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Hashes, Ints, Mask
from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.data.variable import Variable


@dataclass(frozen=True, eq=False)
class Partition:
    """A block of encoded rows in memory.

    Attributes:
        codes: State indices, shape (variable_count, row_count), C-contiguous; negative where
            unobserved. A Gaussian variable's code is 0 where its value is observed.
        numeric_values: The raw values of numeric variables, by variable index; NaN where
            unobserved.
        weights: The weight of each row; None if all are 1.
        groups: The hash of each row's group, which folds must not split; None if every row is its
            own group.
        times: Each row's time, for the drift baseline; None if the rows have no times.
        periods: Each row's period of `data.time`, which folds keep together in place of its group;
            None if they keep `groups` together.
    """

    codes: Codes
    numeric_values: Mapping[int, Floats] = field(default_factory=dict)
    weights: Floats | None = None
    groups: Hashes | None = None
    times: Floats | None = None
    periods: Hashes | None = None

    @property
    def row_count(self) -> int:
        return self.codes.shape[1]

    @property
    def row_weights(self) -> Floats:
        """`weights`, or ones if that is None."""
        return np.ones(self.row_count) if self.weights is None else self.weights

    @classmethod
    def empty(cls, variables: Sequence[Variable]) -> Partition:
        """Return a partition of `variables` with no rows."""
        numeric_values = {
            index: np.empty(0)
            for index, variable in enumerate(variables)
            if variable.is_gaussian or variable.bin_edges is not None
        }
        return cls(np.empty((len(variables), 0), np.int16), numeric_values)

    def load(self) -> Partition:
        """Return this partition, which makes it a `PartitionSource`."""
        return self

    def take_rows(self, rows: Ints | Mask | slice) -> Partition:
        """Return a partition of `rows`, given as indices, a boolean mask or a slice."""
        if isinstance(rows, slice):
            codes = np.ascontiguousarray(self.codes[:, rows])
        else:
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
            codes = self.codes.take(rows, axis=1)  # Fancy indexing would give Fortran order.
        return Partition(
            codes,
            {variable: values[rows] for variable, values in self.numeric_values.items()},
            None if self.weights is None else self.weights[rows],
            None if self.groups is None else self.groups[rows],
            None if self.times is None else self.times[rows],
            None if self.periods is None else self.periods[rows],
        )

    def select_variables(self, variables: Sequence[int]) -> Partition:
        """Return a partition of `variables` only, reindexed in that order."""
        numeric_values = {
            new_index: self.numeric_values[old_index]
            for new_index, old_index in enumerate(variables)
            if old_index in self.numeric_values
        }
        return replace(self, codes=self.codes[list(variables)], numeric_values=numeric_values)

    def mask_variables(self, variables: Sequence[int]) -> Partition:
        """Return a copy in which `variables` are missing in every row."""
        codes = self.codes.copy()
        codes[list(variables)] = MISSING
        numeric_values = dict(self.numeric_values)
        for variable in variables:
            if variable in numeric_values:
                numeric_values[variable] = np.full(self.row_count, np.nan)
        return replace(self, codes=codes, numeric_values=numeric_values)

    @staticmethod
    def concatenate(partitions: Sequence[Partition]) -> Partition:
        """Return one partition with the rows of `partitions`, in order."""
        if len(partitions) == 1:
            return partitions[0]
        codes = np.concatenate([partition.codes for partition in partitions], axis=1)
        numeric_values = {
            variable: np.concatenate([source.numeric_values[variable] for source in partitions])
            for variable in partitions[0].numeric_values
        }
        weights = None
        if any(partition.weights is not None for partition in partitions):
            weights = np.concatenate([partition.row_weights for partition in partitions])
        return Partition(
            codes,
            numeric_values,
            weights,
            _concatenate_optional([partition.groups for partition in partitions]),
            _concatenate_optional([partition.times for partition in partitions]),
            _concatenate_optional([partition.periods for partition in partitions]),
        )


class PartitionSource(Protocol):
    """A partition, or a small serializable object from which any worker can load one."""

    def load(self) -> Partition: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Variables and a list of partitions, which together may be far larger than memory."""

    variables: tuple[Variable, ...]
    partitions: Sequence[PartitionSource]

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @cached_property
    def cardinalities(self) -> Ints:
        """The state count of each variable; 0 for a Gaussian one."""
        return np.array([variable.state_count for variable in self.variables], np.int64)

    @cached_property
    def row_count(self) -> int:
        return sum(self.map_partitions(lambda partition: partition.row_count))

    @cached_property
    def has_missing_values(self) -> bool:
        return any(self.map_partitions(lambda partition: partition.codes.min(initial=0) < 0))

    def map_partitions[Result](self, function: Callable[[Partition], Result]) -> Iterator[Result]:
        """Apply `function` to the partitions in parallel, and yield the results in order."""
        return distributed_imap(partial(_load_and_apply, function), self.partitions)

    def transform_partitions(self, function: Callable[[Partition], Partition]) -> Dataset:
        """Apply `function` to each partition: now if it is in memory, or else on every load."""
        partitions = [
            function(source) if isinstance(source, Partition) else _LazyTransform(source, function)
            for source in self.partitions
        ]
        return Dataset(self.variables, partitions)

    def select_variables(self, variables: Sequence[int]) -> Dataset:
        """Return a dataset of `variables` only, reindexed in that order."""
        selected = self.transform_partitions(lambda source: source.select_variables(variables))
        return Dataset(tuple(self.variables[index] for index in variables), selected.partitions)

    def drop_binned_values(self) -> Dataset:
        """Drop the raw values of binned variables, which take four times the memory of codes."""
        gaussians = [index for index, variable in enumerate(self.variables) if variable.is_gaussian]

        def keep_gaussian_values(partition: Partition) -> Partition:
            numeric_values = {index: partition.numeric_values[index] for index in gaussians}
            return replace(partition, numeric_values=numeric_values)

        return self.transform_partitions(keep_gaussian_values)

    def collect(self, max_rows: int | None = None, seed: int = 0) -> Partition:
        """Return all rows as one partition, or a sample of about `max_rows` if there are more."""
        if max_rows is None or self.row_count <= max_rows:
            return Partition.concatenate(list(self.map_partitions(Partition.load)))
        fraction = max_rows / self.row_count

        def sample_partition(indexed_source: tuple[int, PartitionSource]) -> Partition:
            index, source = indexed_source
            partition = source.load()
            rng = np.random.default_rng([seed, index])
            return partition.take_rows(rng.random(partition.row_count) < fraction)

        samples = distributed_imap(sample_partition, list(enumerate(self.partitions)))
        return Partition.concatenate(list(samples))

    def __add__(self, other: Dataset) -> Dataset:
        return Dataset(self.variables, [*self.partitions, *other.partitions])


@dataclass(frozen=True)
class _LazyTransform:
    """A `PartitionSource` that applies `function` to `source` on every load."""

    source: PartitionSource
    function: Callable[[Partition], Partition]

    def load(self) -> Partition:
        return self.function(self.source.load())


def _concatenate_optional(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Return the concatenation of `arrays`; None if any of them is None."""
    present_arrays = [array for array in arrays if array is not None]
    return np.concatenate(present_arrays) if len(present_arrays) == len(arrays) else None


def _load_and_apply[Result](
    function: Callable[[Partition], Result], source: PartitionSource
) -> Result:
    return function(source.load())
