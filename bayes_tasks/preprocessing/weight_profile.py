"""Distinguishing frequency weights, which count records, from relative ones such as a survey's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Hashes
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

# A larger frequency table has many weights of 1, which identifies it without the hashes.
_MAX_HASHED_ROWS = 20_000
_MIN_UNIT_WEIGHT_FRACTION = 0.02
# Distinct rows are evidence of aggregation if a sample would have had this many equal pairs.
_MIN_EXPECTED_PAIRS = 5
# A column with up to this many distinct values is never taken for continuous.
_MAX_DISCRETE_VALUES = 32


@dataclass(frozen=True, eq=False)
class WeightProfile:
    """A summary of the rows of positive weight. Profiles of batches add up.

    Attributes:
        unit_weight_count: The number of rows whose weight is 1.
        is_integer: Whether every weight is an integer.
        value_hashes: The hash of each value, shape (columns, rows); None for many rows.
    """

    row_count: int = 0
    total_weight: float = 0.0
    unit_weight_count: int = 0
    is_integer: bool = True
    value_hashes: Hashes | None = None

    @classmethod
    def from_table(
        cls, weights: Floats, table: pa.Table, names: Sequence[str], settings: SchemaSettings
    ) -> Self:
        """Return the profile of `weights`, with the hashes of the columns `names` of `table`."""
        positive_weights = weights[weights > 0]
        value_hashes = None
        if len(positive_weights) <= _MAX_HASHED_ROWS:
            table = table.filter(weights > 0)
            value_hashes = np.array([hash_rows(table, [name], settings) for name in sorted(names)])
        return cls(
            row_count=len(positive_weights),
            total_weight=float(positive_weights.sum()),
            unit_weight_count=int(np.count_nonzero(positive_weights == 1)),
            is_integer=bool((positive_weights % 1 == 0).all()),
            value_hashes=value_hashes,
        )

    def __add__(self, other: WeightProfile) -> WeightProfile:
        if not (self.row_count and other.row_count):
            return self if self.row_count else other
        row_count = self.row_count + other.row_count
        value_hashes = None
        if (
            row_count <= _MAX_HASHED_ROWS
            and self.value_hashes is not None
            and other.value_hashes is not None
            and len(self.value_hashes) == len(other.value_hashes)
        ):
            value_hashes = np.hstack([self.value_hashes, other.value_hashes])
        return WeightProfile(
            row_count=row_count,
            total_weight=self.total_weight + other.total_weight,
            unit_weight_count=self.unit_weight_count + other.unit_weight_count,
            is_integer=self.is_integer and other.is_integer,
            value_hashes=value_hashes,
        )

    def infer_unit(self, weights_are: str) -> float:
        """Return the weight of one record: 1 for counts, else the mean. See `data.weights_are`."""
        if weights_are == "counts" or not self.row_count:
            return 1.0
        if weights_are == "auto" and (self._has_unit_weights() or self._is_frequency_table()):
            return 1.0
        return self.total_weight / self.row_count

    def _has_unit_weights(self) -> bool:
        min_count = _MIN_UNIT_WEIGHT_FRACTION * self.row_count
        return self.is_integer and self.unit_weight_count >= min_count

    def _is_frequency_table(self) -> bool:
        """Return whether all rows are distinct although their values have few combinations."""
        hashes = self.value_hashes
        if hashes is None or len(np.unique(hashes.sum(axis=0))) < self.row_count:
            return False
        cardinalities = [len(np.unique(column_hashes)) for column_hashes in hashes]
        # A continuous column makes rows distinct without any aggregation.
        if max(cardinalities, default=0) > max(self.row_count // 2, _MAX_DISCRETE_VALUES):
            return False
        pair_limit = self.row_count**2 // (2 * _MIN_EXPECTED_PAIRS)
        return prod(cardinalities) <= max(2 * self.row_count, pair_limit)
