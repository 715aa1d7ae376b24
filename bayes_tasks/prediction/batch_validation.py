"""Reject a batch as a whole if it looks like a broken export: absent columns or blank rows."""

from collections.abc import Collection, Sequence

import numpy as np
lazy from scipy.special import bdtrc

from bayes_tasks.core.arrays import MISSING, UNSEEN, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.dataset import Partition
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import Column

# A column is broken if this fraction of its values is unusable, it retains at most a quarter of its
# usual fraction of usable values, and that is significant even at _MIN_ASSUMED_MISSING_RATE. So a
# column that was always complete needs four rows without a value.
MIN_BROKEN_FRACTION = 0.9
_MAX_RETAINED_FRACTION = 0.25
_MIN_ASSUMED_MISSING_RATE = 0.05
_SIGNIFICANCE_LEVEL = 1e-5
# A run of empty rows is a blank section of an export if it has this many rows, and this fraction.
_MIN_BLANK_ROWS = 20
_MIN_BLANK_FRACTION = 0.05


def count_unobserved_values(partition: Partition) -> Ints:
    """Return each variable's counts of unseen and missing values, shape (variable_count, 2)."""
    counts = np.zeros((len(partition.codes), 2), np.int64)
    for variable_index in np.flatnonzero(partition.codes.min(axis=1, initial=0) < 0):
        codes = partition.codes[variable_index]
        counts[variable_index] = [np.count_nonzero(codes == code) for code in (UNSEEN, MISSING)]
    return counts


def validate_required_columns(
    model: Model,
    source_name: str,
    row_count: int,
    value_counts: Ints | Sequence[Sequence[int]],
    absent_columns: Collection[str],
    allow_missing: Sequence[str],
) -> None:
    """Raise InputError if a column that `model` relies on is absent or almost entirely unusable.

    Args:
        source_name: The name of the batch, for the error message.
        value_counts: For each variable, counts that start with its unseen and missing values.
        absent_columns: The model's columns that the batch lacks.
        allow_missing: The columns that are exempt.
    """
    column_names = model.column_by_variable.values()
    if column_names and absent_columns and set(column_names) <= set(absent_columns):
        raise InputError(
            f"{source_name}: no column is one of the model's. Name them as in "
            f"{format_items(column_names)}."
        )
    errors = []
    for variable_index in model.used_variables:
        unseen_count, missing_count = value_counts[variable_index][:2]
        if not (absent_columns or unseen_count or missing_count):
            continue
        column = model.schema.variable_columns[variable_index]
        # An imported network has no training rows that show the usual missing rate.
        if column.missing_rate is None:
            continue
        name = column.input_name
        problem: str | None = "is absent"
        if name not in absent_columns:
            problem = _check_unusable_fraction(column, row_count, unseen_count, missing_count)
        if problem and name not in match_columns(column_names, allow_missing):
            errors.append(f"Column {name!r}, which the model relies on, {problem}.")
    if errors:
        remedy = "Fix the export, or list the column in `allow_missing`."
        raise InputError(f"{source_name}: {' '.join(errors)} {remedy}")


def find_empty_rows(model: Model, partition: Partition) -> Ints:
    """Return the indices of the rows of `partition` in which no feature column has a value."""
    rows = None
    for variable_index in _select_feature_columns(model):
        codes = partition.codes[variable_index]
        if rows is not None:
            codes = codes[rows]
        # A checkbox column has only its missing indicator, whose state 0 is "present".
        is_indicator = variable_index in model.schema.indicator_indices
        is_empty = codes != 0 if is_indicator else codes == MISSING
        rows = np.flatnonzero(is_empty) if rows is None else rows[is_empty]
        if not len(rows):
            break
    return np.empty(0, np.int64) if rows is None else rows


def validate_empty_rows(
    model: Model, source_name: str, row_count: int, empty_rows: Ints, allow_missing: Sequence[str]
) -> None:
    """Raise InputError if so many `empty_rows` are consecutive that part of the batch was lost.

    Nothing is checked if `allow_missing` lists every feature column of `model`.
    """
    if len(empty_rows) < _MIN_BLANK_ROWS:
        return
    name_by_variable = _select_feature_columns(model)
    column_names = list(name_by_variable.values())
    if len(match_columns(column_names, allow_missing)) == len(column_names):
        return
    run_starts = np.flatnonzero(np.diff(empty_rows) > 1) + 1
    longest_run = max(np.split(empty_rows, run_starts), key=len)
    run_length = len(longest_run)
    # The lowest missing rate of any column bounds the rate of empty rows in training.
    columns = model.schema.variable_columns
    missing_rates = [columns[index].missing_rate for index in name_by_variable]
    training_rate = min(1 if rate is None else rate for rate in missing_rates)
    rate_outside_run = (len(empty_rows) - run_length + 1) / (row_count - run_length + 2)
    p_value = row_count * max(training_rate, rate_outside_run) ** run_length
    min_run_length = max(_MIN_BLANK_ROWS, max(_MIN_BLANK_FRACTION, 2 * training_rate) * row_count)
    if run_length >= min_run_length and p_value < _SIGNIFICANCE_LEVEL:
        raise InputError(
            f"{source_name}: rows {longest_run[0] + 1:,} to {longest_run[-1] + 1:,} of "
            f"{row_count:,} have no value in any of the model's columns, so a section of the "
            "export is blank. Fix the export, or remove those rows."
        )


def _select_feature_columns(model: Model) -> dict[int, str]:
    """Return `model.column_by_variable` without the time and the group.

    The model may read those too, but a join that found no match still fills them in.
    """
    key_names = {column.name for column in model.schema.columns if column.role != "feature"}
    columns = model.column_by_variable.items()
    return {variable_index: name for variable_index, name in columns if name not in key_names}


def _check_unusable_fraction(
    column: Column, row_count: int, unseen_count: int, missing_count: int
) -> str | None:
    """Return a description of how `column` is broken in this batch, or None if it is not."""
    training_rate = (column.missing_rate or 0) + column.unseen_rate
    unusable_count = unseen_count + missing_count
    min_fraction = max(MIN_BROKEN_FRACTION, 1 - (1 - training_rate) * _MAX_RETAINED_FRACTION)
    if not unusable_count or unusable_count / row_count < min_fraction:
        return None
    p_value = bdtrc(unusable_count - 1, row_count, max(training_rate, _MIN_ASSUMED_MISSING_RATE))
    if p_value >= _SIGNIFICANCE_LEVEL:
        return None
    problem = "is missing or unreadable"
    if unseen_count > missing_count:
        problem = "holds values unseen in training"
    return (
        f"{problem} in {unusable_count:,} of {row_count:,} rows, against {training_rate:.0%} of "
        "the training rows"
    )
