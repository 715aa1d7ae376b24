"""Detection of a column whose name is a misspelling of a variable in an expert's network."""

from collections.abc import Sequence
from difflib import get_close_matches

import pyarrow as pa

from bayes_tasks.core.errors import InputError
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.parsing.column_names import match_columns, normalize_column_name
from bayes_tasks.parsing.parsed_column import get_table_origin
from bayes_tasks.preprocessing.schema import Schema

# As a `difflib` ratio.
_MIN_SIMILARITY = 0.75


def reject_misspelled_columns(
    schema: Schema, table: pa.Table, settings: DataSettings, allow_missing: Sequence[str] = ()
) -> None:
    """Raise InputError if an unused column of `table` has nearly the name of an absent variable.

    Args:
        allow_missing: The columns that are expected to be absent.
    """
    absent_names = schema.find_absent_columns([*table.column_names, *allow_missing])
    absent_by_key = {normalize_column_name(name): name for name in absent_names}
    role_names = [name for names in settings.roles.values() for name in names]
    used_names = set(match_columns([*schema.order, *role_names], table.column_names).values())
    for name in table.column_names:
        if name in used_names:
            continue
        key = normalize_column_name(name)
        if similar_keys := get_close_matches(key, absent_by_key, n=1, cutoff=_MIN_SIMILARITY):
            raise InputError(
                f"{get_table_origin(table)}: the network has no variable {name!r}, and its "
                f"variable {absent_by_key[similar_keys[0]]!r} has no column. Rename the column "
                "or, if it means something else, list it in data.exclude."
            )
