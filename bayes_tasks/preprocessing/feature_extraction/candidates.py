"""The choice, from their profiles, of the columns on which feature extraction is tried."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.column_profile import ColumnProfile
from bayes_tasks.preprocessing.columns import CategoricalColumn, Column
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.states import POOLED_STATE
from bayes_tasks.preprocessing.type_inference import ClassHeterogeneity

# A category with more of its rows in the pooled state may be better encoded as a code.
_MAX_POOLED_FRACTION = 0.1
_OVERHEAD_BYTES_PER_VALUE = 12


def find_candidate_columns(
    schema: Schema, profile: TableProfile, settings: SchemaSettings
) -> list[Column]:
    """Return the columns of `schema` that may predict better as codes, dates or text.

    A column with a declared type is a candidate only if that type is `code` or `text`. With
    `settings.time`, that column and those of `settings.group` are candidates too.
    """
    if schema.target is None:
        return []
    declared_types = settings.declared_types
    matches = match_columns(declared_types, profile.column_names)
    type_by_name = {name: declared_types[key] for key, name in matches.items()}

    def is_candidate(column: Column) -> bool:
        if column.role not in ("feature", "unused"):
            has_history = settings.time and match_columns([column.name], settings.group)
            is_excluded = match_columns([column.name], settings.exclude)
            return bool(column.role == "time" or has_history) and not is_excluded
        column_profile = profile.columns[column.name]
        if column.name in type_by_name:
            has_values = column_profile.non_missing_count > 0
            return type_by_name[column.name] in ("code", "text") and has_values
        if isinstance(column, CategoricalColumn):
            return column.is_variable and _is_heavily_pooled(column, column_profile, settings)
        if column.data_type in ("number", "gaussian"):
            return ClassHeterogeneity.from_profile(column_profile).is_significant
        if column.data_type == "identifier":
            return column_profile.has_duplicate_numbers or len(column_profile.strings) > 0
        return column.data_type in ("date", "text")

    return list(filter(is_candidate, schema.columns))


def estimate_bytes_per_row(columns: Sequence[Column], profile: TableProfile) -> float:
    """Return the approximate size of one row of `columns` as Arrow strings."""
    mean_lengths = [
        pc.mean(pc.binary_length(profile.columns[column.name].strings)).as_py() or 0
        for column in columns
        if column.name in profile.columns
    ]
    return float(sum(mean_lengths) + _OVERHEAD_BYTES_PER_VALUE * len(columns))


def _is_heavily_pooled(
    column: CategoricalColumn, profile: ColumnProfile, settings: SchemaSettings
) -> bool:
    """Return whether `column` reached `settings.max_states`, or has many rows in its pool."""
    if POOLED_STATE not in column.states:
        return False
    if len(column.states) >= settings.max_states:
        return True
    row_counts = np.concatenate([profile.string_counts, profile.number_counts]).sum(axis=1)
    unpooled_rows = np.sort(row_counts)[::-1][: len(column.states) - 1].sum()
    return bool(unpooled_rows < (1 - _MAX_POOLED_FRACTION) * profile.present_counts.sum())
