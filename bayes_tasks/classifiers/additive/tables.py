"""An additive model: each family of features adds the log odds in the row's table entry."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import TypeAdapter

from bayes_tasks.classifiers.additive.backoff import Family, count_entries, get_table_shape
from bayes_tasks.classifiers.additive.binned_data import MAX_BINS, Bins
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import inline_function, kernel

LogOdds = NDArray[np.float32]

# Rows are scored in blocks whose levels fit in the CPU cache.
_ROWS_PER_BLOCK = 2048
_FAMILIES_ADAPTER = TypeAdapter(list[Family])


class _AxisArrays(NamedTuple):
    """The families of an `AdditiveTables`, flattened into arrays for the scoring kernel.

    Attributes:
        features: The feature of each distinct axis.
        levels: The level of each bin on each distinct axis, shape (axis_count, MAX_BINS).
        axis_indices: The distinct axis behind each axis of each family, concatenated.
        axis_sizes: The level count for each element of `axis_indices`.
        depths: The number of axes in each family.
    """

    features: Ints
    levels: Bins
    axis_indices: Ints
    axis_sizes: Ints
    depths: Ints


@dataclass(frozen=True, eq=False)
class AdditiveTables:
    """Families and their concatenated tables. Each table has at most 65,536 entries.

    Attributes:
        values: Log odds against the first class, shape (total entry count, class_count - 1).
    """

    families: list[Family]
    values: LogOdds

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[Family, Floats]]) -> AdditiveTables:
        """Return the sum of one or more `terms`: a family and its logits, (entries, classes)."""
        families, tables = zip(*terms, strict=True)
        logits = np.concatenate(tables)
        return cls(list(families), (logits[:, 1:] - logits[:, :1]).astype(np.float32))

    @classmethod
    def from_intercept(cls, logits: Floats) -> AdditiveTables:
        """Return the model that gives every row the same `logits`, shape (class_count,)."""
        return cls.from_terms([((), logits[None])])

    @classmethod
    def from_weighted_sum(cls, summands: Iterable[tuple[AdditiveTables, float]]) -> AdditiveTables:
        """Return the sum of the (model, weight) `summands`, without those of zero weight."""
        all_summands = list(summands)
        nonzero_summands = [(tables, weight) for tables, weight in all_summands if weight]
        kept_summands = nonzero_summands or all_summands[:1]
        values = np.concatenate([tables.values for tables, _ in kept_summands])
        families: list[Family] = []
        start = 0
        for tables, weight in kept_summands:
            stop = start + len(tables.values)
            values[start:stop] *= np.float32(weight)
            families += tables.families
            start = stop
        return cls(families, values)

    def __add__(self, other: AdditiveTables) -> AdditiveTables:
        return AdditiveTables.from_weighted_sum([(self, 1), (other, 1)])

    def compact(self) -> AdditiveTables:
        """Return the stored form: tables of equal families merged, and rounded to float16."""
        merged: dict[Family, LogOdds] = {}
        for family, log_odds in self.terms:
            merged[family] = merged[family] + log_odds if family in merged else log_odds
        # Three significant digits are far finer than the noise, and halve the stored size.
        values = np.concatenate(list(merged.values()), dtype=np.float16)
        return AdditiveTables(list(merged), values.astype(np.float32))

    @property
    def features(self) -> set[int]:
        """The indices of the features that occur in any family."""
        return {axis.feature for family in self.families for axis in family}

    @property
    def terms(self) -> list[tuple[Family, LogOdds]]:
        """Each family with its slice of `values`."""
        spans = pairwise(accumulate(map(count_entries, self.families), initial=0))
        tables = (self.values[start:stop] for start, stop in spans)
        return list(zip(self.families, tables, strict=True))

    def compute_logits(self, bins: Bins) -> Floats:
        """Return the logits, shape (rows, classes), for `bins` of shape (features, rows)."""
        logits = np.zeros((bins.shape[1], self.values.shape[1] + 1))
        for start in range(0, len(logits), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            block = np.ascontiguousarray(bins[:, rows])
            logits[rows, 1:] = _sum_tables(block, *self._axis_arrays, self.values)
        return logits

    def save(self, path: Path) -> None:
        """Write the families to `path` with the suffix .json, and the values with .parquet."""
        path.with_suffix(".json").write_bytes(_FAMILIES_ADAPTER.dump_json(self.families))
        table = pa.table({"log_odds": self.values.astype(np.float16).ravel()})
        options = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
        pq.write_table(table, path.with_suffix(".parquet"), **options)

    @classmethod
    def load(cls, path: Path) -> AdditiveTables:
        """Read the two files that `save` wrote for `path`."""
        families = _FAMILIES_ADAPTER.validate_json(path.with_suffix(".json").read_bytes())
        with pq.ParquetFile(path.with_suffix(".parquet"), page_checksum_verification=True) as file:
            values = file.read()["log_odds"].to_numpy().astype(np.float32)
        return cls(families, values.reshape(sum(map(count_entries, families)), -1))

    @cached_property
    def _axis_arrays(self) -> _AxisArrays:
        all_axes = tuple(axis for family in self.families for axis in family)
        index_by_axis = {axis: index for index, axis in enumerate(dict.fromkeys(all_axes))}
        levels = bytearray().join(axis.levels.ljust(MAX_BINS, b"\0") for axis in index_by_axis)
        return _AxisArrays(
            features=np.array([axis.feature for axis in index_by_axis], np.int64),
            levels=np.frombuffer(levels, np.uint8).reshape(-1, MAX_BINS),
            axis_indices=np.array([index_by_axis[axis] for axis in all_axes], np.int64),
            axis_sizes=get_table_shape(all_axes),
            depths=np.array([len(family) for family in self.families], np.int64),
        )


@kernel
def _sum_tables(
    bins: Bins,
    features: Ints,
    levels: Bins,
    axis_indices: Ints,
    axis_sizes: Ints,
    depths: Ints,
    values: LogOdds,
) -> LogOdds:
    """Return each row's sum of `values` over all families; see `_AxisArrays` for the arguments."""
    row_count = bins.shape[1]
    column_count = values.shape[1]
    levels_by_axis = np.empty((len(features), row_count), np.uint8)
    for axis, feature in enumerate(features):
        for row in range(row_count):
            levels_by_axis[axis, row] = levels[axis, bins[feature, row]]
    log_odds = np.zeros((row_count, column_count), np.float32)
    entry_indices = np.empty(row_count, np.uint16)
    flat_values = values.reshape(-1)
    flat_log_odds = log_odds.reshape(-1)
    axis_position = 0
    table_start = 0
    for depth in depths:
        entry_count = 1
        for axis in range(depth):
            # A multiplier of zero makes the first axis overwrite the previous family's indices.
            multiplier = np.uint16(axis_sizes[axis_position] if axis else 0)
            row_levels = levels_by_axis[axis_indices[axis_position]]
            for row in range(row_count):
                entry_indices[row] = entry_indices[row] * multiplier + row_levels[row]
            entry_count *= axis_sizes[axis_position]
            axis_position += 1
        if not depth:
            entry_indices[:] = 0
        table = flat_values[table_start * column_count :]
        _add_entries(table, entry_indices, column_count, flat_log_odds)
        table_start += entry_count
    return log_odds


@inline_function
def _add_entries(
    table: LogOdds, entry_indices: NDArray[np.uint16], column_count: int, totals: LogOdds
) -> None:
    """Add each row's entry of the flat `table` to its row of the flat `totals`."""
    if column_count == 1:  # Two classes are the common case; an inner loop would triple its cost.
        for row in range(len(entry_indices)):
            totals[row] += table[entry_indices[row]]
        return
    for row in range(len(entry_indices)):
        row_totals = totals[row * column_count :]
        entry = table[entry_indices[row] * column_count :]
        for column in range(column_count):
            row_totals[column] += entry[column]
