"""The schema of a table in memory: `infer_schema`, with shortcuts for self-describing columns."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from bayes_tasks.io.limits import MAX_STATES
from bayes_tasks.parsing.arrow_arrays import is_number_type
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.categoricals import get_dictionary_categories
from bayes_tasks.preprocessing.columns import CategoricalColumn, Column, NumericColumn
from bayes_tasks.preprocessing.date_inference import declare_imputable_dates
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import infer_schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.type_inference import MAX_DECLARED_CATEGORICAL_INTEGERS

# A categorical with more categories than this, all of them numbers, is treated as numeric.
_MAX_NUMERIC_CATEGORIES = 128
_CONTINUITY_SAMPLE_ROWS = 256


def infer_table_schema(
    table: pa.Table,
    settings: SchemaSettings,
    purpose: Literal["network", "imputer"],
    predefined_columns: Sequence[Column] = (),
) -> Schema:
    """Return a schema for `table`, in which no missing indicator or derived feature is inferred.

    Args:
        purpose: For a `network`, every column without a role is a variable, in table order; nothing
            is pooled, and a categorical's states are exactly its categories. For an `imputer`,
            small categoricals are treated likewise and come first. The other columns are inferred
            as for a classifier, but dates, constants and numeric identifiers are variables, because
            the next step of a pipeline may need every missing value filled.
        predefined_columns: Columns that need no inference, such as those of an expert's network.
            They come first, and need not be in `table`.
    """
    columns = list(predefined_columns)
    matches = match_columns([column.name for column in columns], table.column_names)
    if matches:
        table = table.drop_columns(list(matches.values()))
    if purpose == "imputer":
        if names := _find_small_categoricals(table, settings):
            columns += _infer_network_columns(table.select(names), SchemaSettings())
            table = table.drop_columns(names)
        if table.num_columns:
            columns += _infer_imputer_columns(table, settings)
    elif table.num_columns or not columns:
        columns += _infer_network_columns(table, settings)
    order = tuple(name for column in columns for name in column.variable_names)
    return Schema(columns=tuple(columns), order=order)


def _infer_network_columns(table: pa.Table, settings: SchemaSettings) -> list[Column]:
    """Return a column for each of `table`, profiling only those that do not describe themselves."""
    names = table.column_names
    target_names = list(match_columns(settings.roles["target"], names).values())
    columns = _build_self_describing_columns(table, settings, target_names)
    is_valid = table.num_rows and len(target_names) == len(settings.roles["target"])
    # An empty table or an absent target is reported by `infer_schema`.
    if len(columns) < len(names) or not is_valid:
        profiled_names = [name for name in names if name not in columns or name in target_names]
        profile = TableProfile.from_table(table.select(profiled_names), settings)
        for column in infer_schema(profile, settings, keep_all_columns=True).columns:
            columns.setdefault(column.name, column)
    return [columns[name] for name in names]


def _infer_imputer_columns(table: pa.Table, settings: SchemaSettings) -> Sequence[Column]:
    """Return a classifier's columns, with types declared for dates, constants and numeric ids."""
    profile = TableProfile.from_table(table, settings)
    schema = infer_schema(profile, settings)
    columns = schema.columns
    forced_types = declare_imputable_dates(schema)
    has_dates = bool(forced_types)
    for column in columns:
        if column.data_type == "constant":
            forced_types[column.name] = "category"
        elif column.data_type == "identifier" and is_number_type(table[column.name].type):
            forced_types[column.name] = "number"
    if not forced_types:
        return columns
    settings = settings.model_copy(update={"types": forced_types | settings.types})
    if has_dates:
        profile = TableProfile.from_table(table, settings)
    return infer_schema(profile, settings).columns


def _find_small_categoricals(table: pa.Table, settings: SchemaSettings) -> list[str]:
    """Return the non-empty categoricals that need no pooling and that no setting applies to."""
    if settings.missing:
        return []
    configured_names = match_columns(settings.named_columns, table.column_names).values()
    return [
        name
        for name, categories in get_dictionary_categories(table).items()
        if table[name].null_count < table.num_rows
        and len(categories.values) <= settings.max_states
        and name not in configured_names
    ]


def _build_self_describing_columns(
    table: pa.Table, settings: SchemaSettings, target_names: Sequence[str]
) -> dict[str, Column]:
    """Return by name the categoricals and Gaussians that need no pass over the rows."""
    columns: dict[str, Column] = {}
    if settings.missing:
        return columns
    configured_names = match_columns(settings.named_columns, table.column_names).values()
    for name, categories in get_dictionary_categories(table).items():
        is_target = name in target_names
        if name in configured_names and not is_target:
            continue
        if column := _build_declared_column(name, categories, is_target):
            columns[name] = column
    if settings.binning == "gaussian":
        for name, values in zip(table.column_names, table.columns, strict=True):
            if name not in configured_names and _is_continuous(values):
                decision = "A Gaussian number."
                columns[name] = NumericColumn(
                    name=name, data_type="gaussian", decision=decision, value_type="double"
                )
    return columns


def _build_declared_column(
    name: str, categories: ParsedColumn, is_target: bool
) -> CategoricalColumn | None:
    """Return a column whose states are `categories`; None if they cannot serve as states."""
    states = tuple(categories.raw_text.to_pylist())
    are_distinct_labels = len(set(states) - {"", None}) == len(states)
    if not (are_distinct_labels and 0 < len(states) <= MAX_STATES):
        return None
    if len(states) > _MAX_NUMERIC_CATEGORIES and categories.lossless_number_mask.all():
        return None
    arrow_type = categories.values.type
    keeps_type = categories.is_numeric or arrow_type == pa.bool_()
    return CategoricalColumn(
        name=name,
        role="target" if is_target else "feature",
        decision=f"A category with {len(states)} states, as declared.",
        states=states,
        value_type=str(arrow_type) if keeps_type else "string",
    )


def _is_continuous(values: pa.ChunkedArray) -> bool:
    """Return whether the first `values` have too many distinct fractions to be categories."""
    if not pa.types.is_floating(values.type):
        return False
    sample = values[:_CONTINUITY_SAMPLE_ROWS].to_numpy()
    return len(np.unique(sample[sample > np.floor(sample)])) > MAX_DECLARED_CATEGORICAL_INTEGERS
