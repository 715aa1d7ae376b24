"""A bounded summary of one column's values by class, which can be added across batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats, Ints, Mask
from bayes_tasks.io.limits import MAX_STATES
from bayes_tasks.parsing import text
from bayes_tasks.preprocessing.binning import Buckets

# One more than a column may have as states, so that exceeding that limit can be detected.
MAX_PROFILED_STRINGS = MAX_STATES + 1

_EMPTY_BUCKETS = Buckets(np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The weighted row counts of a column's values.

    The last axis of all counts is the class: index 0 for rows without a class, then each class.

    Attributes:
        arrow_types: The types of its batches; for a dictionary, the type of its values.
        strings: Its most frequent values that are not lossless numbers.
        string_counts: Shape (strings, classes).
        buckets: Its numbers.
        number_counts: Shape (buckets, classes).
        missing_counts: The counts of missing values, shape (classes,).
        overflow_counts: The counts of strings beyond `MAX_PROFILED_STRINGS`, shape (classes,).
        non_missing_count: The unweighted number of rows that have a value.
        is_integer: Whether every number is an integer.
        has_duplicate_numbers: Whether any number occurs twice.
        noncanonical_numbers: A profile, as strings, of the numbers that are not written in their
            shortest form; None if there are none.
    """

    arrow_types: frozenset[pa.DataType]
    strings: pa.Array
    string_counts: Floats
    buckets: Buckets
    number_counts: Floats
    missing_counts: Floats
    overflow_counts: Floats
    non_missing_count: int = 0
    is_integer: bool = True
    has_duplicate_numbers: bool = False
    noncanonical_numbers: ColumnProfile | None = None

    @classmethod
    def create_empty(cls, arrow_type: pa.DataType, class_count: int) -> Self:
        """Return the profile of no rows, with a class axis of length `class_count`."""
        return cls(
            arrow_types=frozenset([arrow_type]),
            strings=text.to_string_array([]),
            string_counts=np.zeros((0, class_count)),
            buckets=_EMPTY_BUCKETS,
            number_counts=np.zeros((0, class_count)),
            missing_counts=np.zeros(class_count),
            overflow_counts=np.zeros(class_count),
        )

    @property
    def present_counts(self) -> Floats:
        """The counts of the rows that have a value, shape (classes,)."""
        listed_counts = self.string_counts.sum(axis=0) + self.number_counts.sum(axis=0)
        return np.asarray(listed_counts + self.overflow_counts)

    @property
    def distinct_count(self) -> int:
        """The number of distinct values; a lower bound if the profile `is_truncated`."""
        return len(self.strings) + len(self.buckets)

    @property
    def is_truncated(self) -> bool:
        """Whether the column has too many distinct strings or numbers to list each."""
        return bool(self.overflow_counts.any()) or self.buckets.is_lossy

    def remap_classes(
        self, class_indices: Ints | Codes, class_count: int, scale: float = 1.0
    ) -> Self:
        """Return a copy with the counts of class `i`, times `scale`, at `class_indices[i]`."""
        if scale == 1 and np.array_equal(class_indices, np.arange(class_count)):
            return self

        def remap_counts(counts: Floats) -> Floats:
            return sum_rows_by_index(counts.T, class_indices, class_count).T * scale

        unlisted_counts = remap_counts(np.array([self.missing_counts, self.overflow_counts]))
        noncanonical = self.noncanonical_numbers
        if noncanonical:
            noncanonical = noncanonical.remap_classes(class_indices, class_count, scale)
        return replace(
            self,
            string_counts=remap_counts(self.string_counts),
            number_counts=remap_counts(self.number_counts),
            missing_counts=unlisted_counts[0],
            overflow_counts=unlisted_counts[1],
            noncanonical_numbers=noncanonical,
        )

    def with_strings(self, strings: pa.Array, counts: Floats) -> Self:
        """Return a copy with `strings`, of which duplicates are summed and the rarest overflow."""
        if not len(strings):
            return replace(self, strings=strings, string_counts=counts)
        encoded = strings.dictionary_encode()
        distinct_strings = encoded.dictionary
        counts = sum_rows_by_index(counts, np.asarray(encoded.indices), len(distinct_strings))
        is_listed = select_most_frequent(counts.sum(axis=1))
        return replace(
            self,
            strings=distinct_strings.filter(is_listed),
            string_counts=counts[is_listed],
            overflow_counts=self.overflow_counts + counts[~is_listed].sum(axis=0),
        )

    def add_numbers(self, buckets: Buckets, counts: Floats) -> Self:
        """Return a copy with `buckets` and their `counts` merged into its own."""
        merged_buckets = self.buckets + buckets
        indices = merged_buckets.find_indices(np.append(self.buckets.low, buckets.low))
        stacked_counts = np.vstack([self.number_counts, counts])
        merged_counts = sum_rows_by_index(stacked_counts, indices, len(merged_buckets))
        return replace(self, buckets=merged_buckets, number_counts=merged_counts)

    def __add__(self, other: ColumnProfile) -> Self:
        shared_numbers = np.intersect1d(self.buckets.low, other.buckets.low, assume_unique=True)
        has_duplicates = self.has_duplicate_numbers or other.has_duplicate_numbers
        noncanonical = self.noncanonical_numbers or other.noncanonical_numbers
        if self.noncanonical_numbers and other.noncanonical_numbers:
            noncanonical = self.noncanonical_numbers + other.noncanonical_numbers
        total = replace(
            self,
            arrow_types=self.arrow_types | other.arrow_types,
            missing_counts=self.missing_counts + other.missing_counts,
            overflow_counts=self.overflow_counts + other.overflow_counts,
            non_missing_count=self.non_missing_count + other.non_missing_count,
            is_integer=self.is_integer and other.is_integer,
            has_duplicate_numbers=has_duplicates or len(shared_numbers) > 0,
            noncanonical_numbers=noncanonical,
        )
        if len(other.strings):
            strings = pa.concat_arrays([self.strings, other.strings])
            counts = np.vstack([self.string_counts, other.string_counts])
            total = total.with_strings(strings, counts)
        if len(other.buckets):
            total = total.add_numbers(other.buckets, other.number_counts)
        return total


def sum_rows_by_index(counts: Floats, indices: NDArray[Any], row_count: int) -> Floats:
    """Return `row_count` rows, of which row `i` is the sum of `counts[indices == i]`."""
    width = counts.shape[1]
    flat_indices = (indices.astype(np.int64)[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(flat_indices, counts.ravel(), row_count * width)
    return sums.reshape(row_count, width).astype(float)


def select_most_frequent(totals: Floats | Ints) -> Mask:
    """Return a mask of the `MAX_PROFILED_STRINGS` largest `totals`; ties go to the earlier."""
    is_selected = np.ones(len(totals), bool)
    if len(totals) > MAX_PROFILED_STRINGS:
        is_selected[np.argsort(-totals, kind="stable")[MAX_PROFILED_STRINGS:]] = False
    return is_selected
