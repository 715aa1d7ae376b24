"""Concatenation of Parquet files into one output file."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bayes_tasks.io.source_file import PARQUET_SUFFIXES
from bayes_tasks.io.writers import TableWriter, copy_file_atomically


def concatenate_files(
    paths: Sequence[Path], output: str, fallback_schema: pa.Schema | None = None
) -> None:
    """Write the rows of the Parquet files `paths`, in order, atomically to Parquet or CSV `output`.

    A file without rows does not affect the column types. If no file has rows, the types come from
    `fallback_schema`. The key-value metadata is that of the last file.
    """
    nonempty_paths = [path for path in paths if pq.read_metadata(path).num_rows]
    if len(nonempty_paths) == 1 and output.lower().endswith(PARQUET_SUFFIXES):
        copy_file_atomically(nonempty_paths[0], output)
        return
    schema = _merge_schemas([pq.read_schema(path) for path in nonempty_paths or paths])
    if fallback_schema and not nonempty_paths:
        schema = pa.schema(
            fallback_schema.field(field.name) if field.name in fallback_schema.names else field
            for field in schema
        )
    metadata = pq.read_schema(paths[-1]).metadata
    with TableWriter(output, metadata=metadata) as writer:
        writer.write(schema.empty_table())
        for path in nonempty_paths:
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches():
                    writer.write(_cast_to_schema(batch, schema))


def _merge_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return the union of `schemas`. A column with several types, as an id may have, is text."""
    dtypes_by_name: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for field in schema:
            dtypes_by_name.setdefault(field.name, set()).add(field.type)
    return pa.schema(
        (name, dtypes.pop() if len(dtypes) == 1 else pa.string())
        for name, dtypes in dtypes_by_name.items()
    )


def _cast_to_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """Return `batch` with the columns and types of `schema`; absent columns are null."""
    present = set(batch.schema.names)
    columns = [batch[name] if name in present else pa.nulls(len(batch)) for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)
