"""Encoding of a table in memory, for the functions that learn a network without ingest."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_tasks.data.dataset import Dataset
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.parsing.row_hashes import hash_rows, mix_hashes
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.table_schema import infer_table_schema


def encode_frame(data: Any, target: str | None = None, **settings: Any) -> tuple[Schema, Dataset]:
    """Infer a network's schema for `data`, and return it with the rows as one partition.

    Args:
        data: A DataFrame, an Arrow table, or anything else that `to_arrow` accepts.
        settings: Fields of `SchemaSettings`.
    """
    table = to_arrow(data)
    schema_settings = SchemaSettings.parse({"target": target, **settings})
    schema = infer_table_schema(table, schema_settings, "network")
    partition = schema.encode(table)
    if group_columns := schema_settings.group or schema_settings.id:
        groups = hash_rows(table, group_columns, schema_settings, exact=True)
        # Rows with a missing id have the hash 0, and each is a group of its own.
        unique_groups = mix_hashes(np.arange(table.num_rows, dtype=np.uint64), 1)
        partition = replace(partition, groups=np.where(groups == 0, unique_groups, groups))
    return schema, Dataset(schema.variables, [partition])
