"""Validation of `structure.monotone` against the schema."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.parsing.column_names import require_column
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.preprocessing.columns import CategoricalColumn, NumericColumn
from bayes_tasks.preprocessing.schema import Schema


def resolve_monotone_directions(schema: Schema, monotone: Mapping[str, str]) -> dict[int, int]:
    """Return 1 (increasing) or -1 (decreasing) for each column of `monotone`, by variable index.

    Each must be a feature that is numeric or has numbers as its states. Constant ones are skipped.
    """
    if monotone and schema.positive is None:
        raise InputError(
            "structure.monotone needs the class whose probability must increase or decrease. "
            f"Set data.positive to one of {format_items(schema.target_column.states)}."
        )
    columns = {column.name: column for column in schema.columns}
    directions = {}
    for name, direction in monotone.items():
        column = columns[require_column(name, "structure.monotone", list(columns))]
        if column.data_type in ("constant", "empty"):
            continue
        is_ordered = isinstance(column, NumericColumn) or (
            isinstance(column, CategoricalColumn) and _are_ascending_numbers(column.states)
        )
        if not (column.role == "feature" and is_ordered):
            raise InputError(
                f"structure.monotone: {column.name!r} is not a numeric feature. {column.decision} "
                "Give it the type `number` in data.types, or remove it from monotone."
            )
        directions[schema.order.index(column.name)] = 1 if direction == "increasing" else -1
    return directions


def _are_ascending_numbers(states: Sequence[str]) -> bool:
    numbers = parse_numbers(to_string_array(states), ".")
    return bool(np.isfinite(numbers).all() and (np.diff(numbers) > 0).all())
