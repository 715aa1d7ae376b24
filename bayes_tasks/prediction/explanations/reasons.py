"""Build the reason columns: each row's largest contributions, described as text."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.data.dataset import Partition
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.prediction.explanations.contributions import compute_contributions
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import CategoricalColumn, Column, NumericColumn, TokenColumn
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import FrequencyLexicon
from bayes_tasks.preprocessing.feature_extraction.lexicon import Lexicon

# A column that the model does not use contributes zero, up to this rounding error.
_MIN_CONTRIBUTION = 1e-6
# A code may be a whole sentence that many records repeat.
_MAX_VALUE_CHARACTERS = 40


class _ColumnRows(NamedTuple):
    """The rows for which one column is a reason.

    Attributes:
        partition: Those rows, encoded, with only the column's variables.
        table: Those rows, raw, with only that column; without any if the input lacks it.
        class_indices: The class that each row's reason refers to.
        signs: 1 where the reason counts towards that class, and -1 where it counts against it.
    """

    partition: Partition
    table: pa.Table
    class_indices: Ints
    signs: Floats


def build_reason_columns(
    model: Model,
    partition: Partition,
    table: pa.Table | None,
    rule: DecisionRule,
    decided_classes: Ints,
    settings: ClassifierSettings,
) -> Iterator[tuple[str, pa.Array]]:
    """Yield the columns `reason_1`, `weight_1` and so on, up to `settings.reasons`.

    Reasons count for or against each row's class, or only towards `settings.reasons_for`.

    Args:
        table: The raw rows of `partition`, from which values are quoted.
        decided_classes: Each row's class before any abstention; -1 if the row is impossible.
    """
    class_indices = np.maximum(decided_classes, 0)
    if settings.reasons_for is not None:
        target = model.schema.target_column
        class_indices[:] = target.get_class_code(settings.reasons_for, "classifier.reasons_for")
    if not settings.reasons:
        return
    assert table is not None
    contributions = compute_contributions(model, partition, rule, class_indices).columns
    if settings.reasons_for is not None:
        contributions = np.maximum(contributions, 0)
    contributions = np.where(decided_classes >= 0, contributions, 0)
    column_indices, weights = _select_largest(contributions, settings.reasons)
    phrases = _describe_reasons(
        model, partition, table, class_indices, np.sign(weights), column_indices
    )
    row_count = partition.row_count
    for rank in range(settings.reasons):
        rank_phrases = phrases.slice(rank * row_count, row_count)
        reasons = pc.binary_join_element_wise(rank_phrases, _format_weights(weights[rank]), ": ")
        yield f"reason_{rank + 1}", reasons
        yield f"weight_{rank + 1}", pa.array(weights[rank], mask=column_indices[rank] < 0)


def _select_largest(contributions: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the column indices and values of each row's `count` largest absolute `contributions`.

    Both have shape (count, row_count). The index is -1 where the contribution is negligible.
    """
    column_count, row_count = contributions.shape
    remaining = np.pad(contributions, [(0, max(count - column_count, 0)), (0, 0)])
    rows = np.arange(row_count)
    column_indices = np.empty((count, row_count), np.int64)
    values = np.empty((count, row_count))
    for rank in range(count):
        largest = np.abs(remaining).argmax(axis=0)
        column_indices[rank] = largest
        values[rank] = remaining[largest, rows]
        remaining[largest, rows] = 0
    column_indices[~(np.abs(values) > _MIN_CONTRIBUTION)] = -1
    return column_indices, values


def _describe_reasons(
    model: Model,
    partition: Partition,
    table: pa.Table,
    class_indices: Ints,
    signs: Floats,
    column_indices: Ints,
) -> pa.Array:
    """Return a phrase for each entry of `column_indices`, flattened; null where it is -1.

    `column_indices` and `signs` have shape (reason_count, row_count).
    """
    phrases = [to_string_array([None])]
    phrase_count = 1
    phrase_indices = np.zeros(column_indices.shape, np.int64)
    for column_index, (name, variables) in enumerate(model.variables_by_column.items()):
        ranks, rows = np.nonzero(column_indices == column_index)
        if not len(rows):
            continue
        raw_column = table.select(list(match_columns([name], table.column_names).values()))
        column_rows = _ColumnRows(
            partition=partition.select_variables(variables).take_rows(rows),
            table=raw_column.take(rows),
            class_indices=class_indices[rows],
            signs=signs[ranks, rows],
        )
        phrases.append(_describe_column(model, name, column_rows).fill_null(f"{name} is missing"))
        phrase_indices[ranks, rows] = phrase_count + np.arange(len(rows))
        phrase_count += len(rows)
    return pa.concat_arrays(phrases).take(phrase_indices.ravel())


def _describe_column(model: Model, name: str, rows: _ColumnRows) -> pa.Array:
    """Return a phrase for the value of column `name` in each of `rows`; null if it is missing."""
    column = model.schema.input_columns[name]
    is_count = isinstance(column, CategoricalColumn) and column.is_count
    if is_count or (isinstance(column, TokenColumn | NumericColumn) and column.lexicon):
        return _quote_raw_values(column, name, rows)
    variables = model.variables_by_column[name]
    derivations = model.schema.derivations
    date_features = [
        index for index in variables if index in derivations and derivations[index].date_component
    ]
    phrases = [
        _describe_states(model, index, rows.partition.select_variables([variables.index(index)]))
        for index in date_features or variables[:1]
    ]
    if len(phrases) == 1:
        return phrases[0]
    # Some phrases may be null: a difference between dates is missing where the other date is.
    has_phrase = pc.coalesce(*phrases).is_valid()
    joined = pc.binary_join_element_wise(*phrases, "", ", ", null_handling="skip")
    without_trailing_comma = pc.utf8_slice_codeunits(joined, 0, -2)
    return pc.if_else(has_phrase, without_trailing_comma, None)


def _quote_raw_values(column: Column, name: str, rows: _ColumnRows) -> pa.Array:
    """Return `name = value` for a code, or `name has "word"` for a text, in each of `rows`."""
    parsed = column.get_values(rows.table, rows.table.column_names[0])
    values = parsed.expand_array_to_rows(parsed.raw_text, parsed.missing_mask)
    if not isinstance(column, TokenColumn) or column.data_type != "text":
        phrases = pc.binary_join_element_wise(name, _shorten_values(values), " = ")
        lexicon = column.lexicon if isinstance(column, TokenColumn) else None
        if isinstance(lexicon, FrequencyLexicon) and lexicon.final_time is not None:
            return pc.binary_join_element_wise(phrases, "(history)", " ")
        return phrases
    assert isinstance(column.lexicon, Lexicon)
    features = column.derived_features
    class_codes = [feature.derivation.class_code for feature in features if feature.derivation]
    if projection := column.lexicon.projection:
        class_codes = list(projection.class_codes)
    is_row_class = rows.class_indices[:, None] == class_codes
    directions = np.where(is_row_class, 1, -1 / len(class_codes)) * rows.signs[:, None]
    words = column.lexicon.find_strongest_words(values.fill_null(""), directions)
    phrases = pc.binary_join_element_wise(f'{name} has "', words, '"', "")
    return pc.if_else(values.is_valid(), phrases.fill_null(f"{name} has no words"), None)


def _shorten_values(values: pa.Array) -> pa.Array:
    """Return `values`, with an ellipsis in place of all beyond `_MAX_VALUE_CHARACTERS`."""
    return pc.replace_substring_regex(values, rf"(?s)^(.{{{_MAX_VALUE_CHARACTERS}}}).+", r"\1...")


def _describe_states(model: Model, variable_index: int, partition: Partition) -> pa.Array:
    """Return a phrase such as `Income < 90` for each row; `partition` holds only that variable."""
    column = model.schema.variable_columns[variable_index]
    variable = model.schema.variables[variable_index]
    codes = partition.codes[0]
    # The ensemble's bins are too narrow for a range to be informative.
    has_fine_bins = partition.numeric_values and model.classifier.uses_raw_numbers
    if variable.is_gaussian or has_fine_bins:
        numeric_column = model.schema.numeric_columns[variable_index]
        strings = numeric_column.format_values(partition.numeric_values[0])
        values = pc.if_else(codes < 0, None, strings)
        return pc.binary_join_element_wise(column.name, values, " = ")
    separator = " is " if variable_index in model.schema.indicator_indices else " = "
    state_phrases = []
    for state in variable.states:
        has_operator = variable.bin_edges and state.startswith(("<", ">"))
        state_phrases.append(column.name + (" " if has_operator else separator) + state)
    return to_string_array(state_phrases).take(pa.array(codes, mask=codes < 0))


def _format_weights(weights: Floats) -> pa.Array:
    """Format `weights` as `+1.2`, or as `-0.04` where one decimal place would show too little."""
    rounded = np.where(np.abs(weights) < 0.095, weights.round(2), weights.round(1))
    distinct_weights, indices = np.unique(rounded, return_inverse=True)
    strings = [
        f"{weight:+.2f}" if abs(weight) < 0.1 else f"{weight:+.1f}" for weight in distinct_weights
    ]
    return to_string_array(strings).take(indices)
