"""The categorical columns of a table in memory, whose states and their order the user declared.

Readers also dictionary-encode repetitive text, so a dictionary in a file's batch declares nothing.
The declaration is therefore kept in the field's metadata, which Parquet preserves.
"""

import json

import pyarrow as pa

from bayes_tasks.io.limits import MAX_STATES
from bayes_tasks.parsing.arrow_arrays import to_single_array
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules

_METADATA_KEY = b"bayes_tasks.categories"


def get_dictionary_categories(table: pa.Table) -> dict[str, ParsedColumn]:
    """Return the dictionary of each dictionary-encoded column of `table`, by name."""
    categories = {}
    for name, arrow_type in zip(table.column_names, table.schema.types, strict=True):
        if pa.types.is_dictionary(arrow_type):
            array = to_single_array(table[name])
            if array.type == arrow_type:
                categories[name] = ParsedColumn(array.dictionary, ParsingRules())
    return categories


def mark_declared_categories(table: pa.Table) -> pa.Table:
    """Return `table` with its dictionaries recorded as declared categories in field metadata."""
    metadata = {
        name: {_METADATA_KEY: json.dumps(categories.labels.to_pylist())}
        for name, categories in get_dictionary_categories(table).items()
        if len(categories.values) <= MAX_STATES
    }
    fields = [field.with_metadata(metadata.get(field.name, {})) for field in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def get_declared_categories(table: pa.Table) -> dict[str, list[str]]:
    """Return the categories that `mark_declared_categories` recorded in `table`, by column name."""
    return {
        field.name: json.loads(field.metadata[_METADATA_KEY])
        for field in table.schema
        if _METADATA_KEY in (field.metadata or {})
    }
