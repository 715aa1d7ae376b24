"""Size limits of input tables. Input that exceeds one is rejected before it is processed."""

from collections import Counter
from collections.abc import Sequence

from bayes_tasks.core.errors import InputError, format_items

MAX_COLUMNS = 20_000
MAX_CLASSES = 1_000
MAX_STATES = 10_000
MAX_ROW_BYTES = 2 << 20
# The cells of a sheet from A1 to its last value may number the larger of these two limits.
MAX_SPARSE_SHEET_AREA = 1_000_000
MAX_SHEET_AREA_PER_VALUE = 20


def check_column_count(column_count: int, origin: str) -> None:
    """Raise an `InputError` that names `origin` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save it with one record per row and only the relevant columns."
        )


def check_column_names(names: Sequence[str], origin: str, remedy: str) -> None:
    """Raise an `InputError` if `origin` has too many `names`, or duplicates that `remedy` fixes."""
    check_column_count(len(names), origin)
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has more than one column called {format_items(duplicates)}. {remedy}"
        )
