"""Profiling: one pass over a table that counts every column's values by class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats, as_read_only
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.jit import kernel
from bayes_tasks.io.limits import MAX_CLASSES
from bayes_tasks.parsing.arrow_arrays import (
    DictionaryIndices,
    expand_to_rows,
    is_string_type,
    map_columns,
)
from bayes_tasks.parsing.column_names import match_columns, require_column
from bayes_tasks.parsing.dates import collapse_times, is_day_before_month, parse_leading_dates
from bayes_tasks.parsing.parsed_column import (
    ParsedColumn,
    ParsingRules,
    get_table_origin,
    parse_weights,
)
from bayes_tasks.preprocessing.binning import Buckets, get_max_buckets
from bayes_tasks.preprocessing.categoricals import get_declared_categories
from bayes_tasks.preprocessing.column_profile import (
    MAX_PROFILED_STRINGS,
    ColumnProfile,
    select_most_frequent,
    sum_rows_by_index,
)
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.weight_profile import WeightProfile

# A table of counts with up to this many entries fits in the processor's cache.
_MAX_CACHED_ENTRIES = 1 << 14
_LANE_COUNT = 4
_CARDINALITY_SAMPLE_ROWS = 1000


@dataclass(frozen=True, eq=False)
class TableProfile:
    """The summary of some rows, from which a schema is inferred. Profiles of batches add up.

    Attributes:
        column_names: All columns, including those whose role needs no entry in `columns`.
        class_labels: The target's labels. In counts, label `i` has the class index `i + 1`.
        declared_categories: For each pandas categorical, its categories in their declared order.
        public_labels: For some columns, the only labels that enough groups have to be stored as
            text. They are set after profiles have been added up.
    """

    column_names: tuple[str, ...] = ()
    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    class_labels: tuple[str, ...] = ()
    row_count: int = 0
    weight_profile: WeightProfile = field(default_factory=WeightProfile)
    declared_categories: dict[str, list[str]] = field(default_factory=dict)
    public_labels: dict[str, set[str]] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: pa.Table, settings: SchemaSettings) -> Self:
        """Return the profile of the target and of every column to which `settings` give no role."""
        names = table.column_names
        role_matches = {role: match_columns(given, names) for role, given in settings.roles.items()}
        target = None
        if settings.target:
            target = require_column(settings.target, "target", names, get_table_origin(table))
        weights = None
        for name in role_matches["weight"].values():
            weights = parse_weights(ParsedColumn.from_table(table, name, settings))
        class_labels, class_indices = _encode_classes(table, target, settings)
        counter = _ValueCounter(
            class_indices, len(class_labels) + 1, weights, get_max_buckets(len(names))
        )
        declared_types = settings.declared_types
        type_by_name = {
            name: declared_types[key] for key, name in match_columns(declared_types, names).items()
        }

        def profile_column(name: str) -> ColumnProfile:
            if pa.types.is_nested(table[name].type):
                return ColumnProfile.create_empty(table[name].type, counter.class_count)
            declared_type = type_by_name.get(name)
            if name == target or declared_type in ("code", "text"):
                declared_type = "category"
            rules = ParsingRules.from_settings(settings, name).with_table_metadata(table, name)
            factorize = declared_type == "category" or _has_low_cardinality(table[name])
            values = ParsedColumn(table[name], rules, factorize)
            if declared_type == "date" and is_string_type(values.values.type):
                collapsed = collapse_times(values.raw_text)
                rows = values.expand_array_to_rows(collapsed, values.unambiguous_missing_mask)
                values = ParsedColumn(rows, rules, factorize=True)
                if is_day_before_month(settings.date_format):
                    declared_type = "category"
            return counter.build_profile(values, declared_type)

        names_with_role = {name for matches in role_matches.values() for name in matches.values()}
        profiled_names = [name for name in names if name == target or name not in names_with_role]
        profiles = map_columns(profile_column, profiled_names, table.num_rows)
        weight_profile = WeightProfile()
        if weights is not None:
            weight_profile = WeightProfile.from_table(weights, table, profiled_names, settings)
        return cls(
            column_names=tuple(names),
            columns=dict(zip(profiled_names, profiles, strict=True)),
            class_labels=class_labels,
            row_count=table.num_rows,
            weight_profile=weight_profile,
            declared_categories=get_declared_categories(table),
        )

    def __add__(self, other: TableProfile) -> TableProfile:
        class_labels = tuple(dict.fromkeys([*self.class_labels, *other.class_labels]))
        _validate_class_count(len(class_labels), "The target")
        matches = match_columns(other.column_names, self.column_names)
        columns = self._align_classes(class_labels)
        for other_name, column in other._align_classes(class_labels).items():
            name = matches.get(other_name, other_name)
            columns[name] = columns[name] + column if name in columns else column
        new_names = [name for name in other.column_names if name not in matches]
        return TableProfile(
            column_names=(*self.column_names, *new_names),
            columns=columns,
            class_labels=class_labels,
            row_count=self.row_count + other.row_count,
            weight_profile=self.weight_profile + other.weight_profile,
            declared_categories=other.declared_categories | self.declared_categories,
        )

    def _align_classes(self, class_labels: Sequence[str]) -> dict[str, ColumnProfile]:
        """Return `columns` with the class axis of `class_labels`, which include its own labels."""
        index_by_label = {label: index for index, label in enumerate(class_labels, start=1)}
        indices = np.array([0, *(index_by_label[label] for label in self.class_labels)])
        return {
            name: column.remap_classes(indices, len(class_labels) + 1)
            for name, column in self.columns.items()
        }


@dataclass(frozen=True)
class _ValueCounter:
    """The class index and the weight of each row of a batch, by which its columns are counted."""

    class_indices: Codes
    class_count: int
    weights: Floats | None
    max_buckets: int

    def build_profile(self, values: ParsedColumn, declared_type: str | None) -> ColumnProfile:
        """Return the profile of `values`, as dates or as strings if `declared_type` says so."""
        value_count = len(values.values)
        value_indices = values.index
        if value_indices is None:
            value_indices = as_read_only(np.arange(values.row_count, dtype=np.int32))
        # A few distinct values are counted by class at once, which saves a second pass.
        is_single_pass = (
            self.weights is None and value_count * self.class_count <= _MAX_CACHED_ENTRIES
        )
        value_counts = _count_values(
            value_indices,
            value_count,
            self.class_indices,
            self.class_count if is_single_pass else 1,
        )

        def count_by_slot(slots: NDArray[np.int32], slot_count: int) -> Floats:
            """Return counts by slot and class. `slots` has one entry for null, then each value."""
            if is_single_pass:
                return sum_rows_by_index(value_counts.astype(float), slots, slot_count)
            counts = np.zeros((slot_count, self.class_count))
            weights = np.ones(values.row_count) if self.weights is None else self.weights
            _cross_tabulate(slots, value_indices, self.class_indices, weights, counts)
            return counts

        row_counts = value_counts[1:].sum(axis=1)
        is_present = (row_counts > 0) & ~values.unambiguous_missing_mask
        if declared_type == "date":
            # Half a day marks a time of day. Dates that need a format are counted as strings.
            days = parse_leading_dates(values, None)
            numbers = (np.floor(days) + np.ceil(days)) / 2
            is_number = is_present & np.isfinite(numbers)
        else:
            numbers = values.numbers
            is_number = is_present & values.lossless_number_mask & (declared_type != "category")
        is_string = is_present & ~is_number
        if values.index is None and np.count_nonzero(is_string) > MAX_PROFILED_STRINGS:
            return self._build_factorized_profile(values, declared_type)
        is_listed = is_string.copy()
        is_listed[is_string] = select_most_frequent(row_counts[is_string])
        sorted_numbers = np.sort(numbers[is_number])
        buckets = Buckets.from_sorted_ranges(
            sorted_numbers, sorted_numbers, max_buckets=self.max_buckets
        )

        empty_profile = ColumnProfile.create_empty(values.values.type, self.class_count)
        noncanonical_numbers = None
        # If the buckets do not distinguish numbers, their textual forms cannot matter either.
        if not buckets.is_lossy:
            is_noncanonical = is_present & values.noncanonical_number_mask
            if is_noncanonical.any():
                if values.index is None:
                    return self._build_factorized_profile(values, declared_type)
                slots = np.append(0, is_noncanonical.cumsum() * is_noncanonical).astype(np.int32)
                counts = count_by_slot(slots, int(is_noncanonical.sum()) + 1)
                strings = values.raw_text.filter(is_noncanonical)
                noncanonical_numbers = empty_profile.with_strings(strings, counts[1:])

        # Slot 0 is for missing values and slot 1 for overflow. Listed strings and buckets follow.
        first_bucket_slot = 2 + int(is_listed.sum())
        slots = np.zeros(value_count + 1, np.int32)
        bucket_slots = first_bucket_slot + buckets.find_indices(numbers)
        slots[1:] = np.where(is_number, bucket_slots, is_string)
        slots[1:][is_listed] = np.arange(2, first_bucket_slot)
        counts = count_by_slot(slots, first_bucket_slot + len(buckets))
        has_duplicates = (row_counts[is_number] > 1).any() or (
            sorted_numbers[1:] == sorted_numbers[:-1]
        ).any()
        profile = replace(
            empty_profile,
            buckets=buckets,
            number_counts=counts[first_bucket_slot:],
            missing_counts=counts[0],
            overflow_counts=counts[1],
            non_missing_count=int(row_counts[is_present].sum()),
            is_integer=bool((sorted_numbers == np.floor(sorted_numbers)).all()),
            has_duplicate_numbers=bool(has_duplicates),
            noncanonical_numbers=noncanonical_numbers,
        )
        strings = values.select_values(is_listed).labels
        return profile.with_strings(strings, counts[2:first_bucket_slot])

    def _build_factorized_profile(
        self, values: ParsedColumn, declared_type: str | None
    ) -> ColumnProfile:
        factorized = ParsedColumn(values.values, values.rules, factorize=True)
        return self.build_profile(factorized, declared_type)


def _has_low_cardinality(column: pa.ChunkedArray) -> bool:
    """Return whether factorising `column` first is faster. The profile is the same either way."""
    if pa.types.is_floating(column.type) or pa.types.is_dictionary(column.type):
        return False
    sample = ParsedColumn(column[:_CARDINALITY_SAMPLE_ROWS], ParsingRules(), factorize=True)
    return len(sample.values) < _CARDINALITY_SAMPLE_ROWS // 2


def _encode_classes(
    table: pa.Table, target: str | None, settings: SchemaSettings
) -> tuple[tuple[str, ...], Codes]:
    """Return the labels of `target`, and each row's index among them from 1; 0 if it has none."""
    if not target:
        return (), np.zeros(table.num_rows, np.int16)
    rules = ParsingRules.from_settings(settings, target).with_table_metadata(table, target)
    values = ParsedColumn(table[target], rules, factorize=True)
    assert values.index is not None
    row_counts = _count_values(values.index, len(values.values), np.empty(0, np.int16), 1)[1:, 0]
    is_label = (row_counts > 0) & ~values.unambiguous_missing_mask
    labels = values.select_values(is_label).code_labels.dictionary_encode()
    _validate_class_count(len(labels.dictionary), rules.place)
    class_indices = np.zeros(len(is_label), np.int16)
    class_indices[is_label] = np.asarray(labels.indices) + 1
    return tuple(labels.dictionary.to_pylist()), expand_to_rows(class_indices, values.index, 0)


def _validate_class_count(class_count: int, location: str) -> None:
    if class_count > MAX_CLASSES:
        raise InputError(
            f"{location} has over {MAX_CLASSES:,} different values, which is the limit on classes. "
            "Choose a target that holds classes, or group its values into ranges first."
        )


def _count_values(
    value_indices: DictionaryIndices, value_count: int, class_indices: Codes, class_count: int
) -> NDArray[np.int32]:
    """Return the row counts of null and then each value, shape (1 + value_count, class_count).

    If `class_count` is 1, `class_indices` is not read.
    """
    lane_count = _LANE_COUNT if value_count * class_count <= _MAX_CACHED_ENTRIES else 1
    lanes = np.zeros((lane_count, (value_count + 1) * class_count), np.int32)
    _count_in_lanes(value_indices, class_indices, class_count, lanes)
    return lanes.sum(axis=0, dtype=np.int32).reshape(-1, class_count)


@kernel
def _count_in_lanes(
    value_indices: DictionaryIndices,
    class_indices: Codes,
    class_count: int,
    lanes: NDArray[np.int32],
) -> None:
    """Add each row to one of `lanes`, which are separate tables of counts; a power of 2 of them."""
    # Rows take the lanes in turn, so that a run of one value does not wait on its previous store.
    lane_mask = lanes.shape[0] - 1
    for row in range(value_indices.size):
        class_index = class_indices[row] if class_count > 1 else 0
        entry = (value_indices[row] + 1) * class_count + class_index
        lanes[np.uint64(row & lane_mask), np.uint64(entry)] += 1


@kernel
def _cross_tabulate(
    slots: NDArray[np.int32],
    value_indices: DictionaryIndices,
    class_indices: Codes,
    weights: Floats,
    counts: Floats,
) -> None:
    """Add each row's weight to `counts`, at the slot of its value and at its class index."""
    for row in range(value_indices.size):
        slot = slots[np.uint64(value_indices[row] + 1)]
        counts[np.uint64(slot), np.uint64(class_indices[row])] += weights[row]
