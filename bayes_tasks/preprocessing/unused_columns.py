"""Columns that are not features because of their content, and the reasons that reports give."""

from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    DateColumn,
    IgnoredColumn,
    TokenColumn,
)

UNUSED_REASONS = {
    "identifier": "it looks like an identifier, since its values hardly repeat",
    "text": "it is free text",
    "date": "it holds dates or times",
    "constant": "it has only one value",
    "empty": "it is empty",
    "nested": "it holds nested values",
}
_COLUMN_CLASSES = {"text": TokenColumn, "date": DateColumn, "constant": CategoricalColumn}


def build_unused_column(name: str, data_type: str) -> Column:
    """Return an unused column of `data_type`, which is a key of `UNUSED_REASONS`.

    Feature extraction may still derive features from dates, text and identifiers.
    """
    decision = f"Left out: {UNUSED_REASONS[data_type]}."
    if data_type in ("identifier", "text", "date"):
        decision += " To use it, name it in `types`."
    column_class = _COLUMN_CLASSES.get(data_type, IgnoredColumn)
    return column_class(name=name, data_type=data_type, role="unused", decision=decision)
