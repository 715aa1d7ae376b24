"""Appending states to a categorical column when a model is updated with new rows."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import UNSEEN
from bayes_tasks.core.errors import InputError
from bayes_tasks.io.limits import MAX_CLASSES, MAX_STATES
from bayes_tasks.parsing import text
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.columns import CategoricalColumn


def count_unseen_labels(column: CategoricalColumn, values: ParsedColumn) -> Counter[str]:
    """Return the row count of each label in `values` that matches no state of `column`."""
    assert values.index is not None
    row_counts = np.bincount(values.index[values.index >= 0], minlength=len(values.values))
    # A count would match every new number to the next lower state.
    codes = column.copy_with(is_count=False).match_states(values)
    is_unseen = (codes == UNSEEN) & (row_counts > 0)
    labels = column.matcher.get_labels(values.select_values(is_unseen)).to_pylist()
    label_counts: Counter[str] = Counter()
    for label, row_count in zip(labels, row_counts[is_unseen], strict=True):
        label_counts[label] += int(row_count)
    return label_counts


def validate_state_count(column: CategoricalColumn, added_count: int) -> None:
    """Raise InputError if `added_count` more states would take `column` over its limit."""
    max_states = MAX_CLASSES if column.role == "target" else MAX_STATES
    if len(column.states) + added_count > max_states:
        raise InputError(
            f"The new rows bring column {column.name!r} past the limit of {max_states:,} states. "
            "Check that column, or train from scratch so that rare states are pooled."
        )


def append_states(
    column: CategoricalColumn,
    label_counts: Counter[str],
    min_rows: int,
    public_labels: Collection[str] | None,
) -> CategoricalColumn:
    """Return `column` with a state for each new label in `label_counts`.

    Labels that are equal when normalised share a state, which is named after the most frequent.
    A feature's labels with fewer than `min_rows` rows are pooled instead, and so are those that are
    not in `public_labels`, if that is given.
    """
    rare_labels = set()
    if column.role != "target":
        rare_labels = {label for label, count in label_counts.items() if count < min_rows}
        if public_labels is not None:
            rare_labels.update(label for label in label_counts if label not in public_labels)
    if rare_labels:
        column = column.with_pooled_values(rare_labels)

    common_labels = label_counts.keys() - rare_labels
    labels = sorted(common_labels, key=lambda label: (-label_counts[label], label))
    keys = text.normalize_labels(text.to_string_array(labels)).to_pylist()
    # In reverse, the most frequent label of each key is assigned last.
    state_by_key = dict(zip(reversed(keys), reversed(labels), strict=True))
    new_states = sorted(state_by_key.values(), key=text.get_natural_sort_key)
    states = (*column.states, *new_states)
    code_by_state = {state: code for code, state in enumerate(states)}
    new_aliases = {
        label: code_by_state[state_by_key[key]]
        for label, key in zip(labels, keys, strict=True)
        if label not in code_by_state
    }
    values = column.representative_values
    return column.copy_with(
        states=states,
        aliases=column.aliases | new_aliases,
        representative_values=(*values, *new_states) if values else (),
        value_type=column.value_type if _can_cast(new_states, column.value_type) else "string",
    )


def _can_cast(labels: list[str], type_name: str) -> bool:
    try:
        text.to_string_array(labels).cast(pa.type_for_alias(type_name))
    except pa.ArrowInvalid:
        return False
    return True
