"""A streaming reader of Parquet files that keeps low-cardinality strings dictionary-encoded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.formats.pandas_index import append_range_index, find_range_index
from bayes_tasks.io.limits import check_column_names
from bayes_tasks.io.source_file import SourceFile, open_file
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import INT96_KEY

BATCH_ROWS = 1 << 17
BATCH_VALUES = 10_000_000
_BATCH_BYTES = 128 << 20
_PAGE_BYTES = 1 << 20
_SIGNATURE_SEARCH_BYTES = 1 << 16
# A column chunk with fewer bytes per value consists mostly of dictionary indices or packed bits.
_PACKED_BYTES_PER_VALUE = 4


def has_parquet_signature(file: SourceFile) -> bool:
    """Return whether `file` starts as a Parquet file does, whether or not it is complete."""
    with open_file(file, decompress=False) as stream:
        head = stream.read(_SIGNATURE_SEARCH_BYTES)
    # Text may start with the magic number too, but lacks the stop byte of the Thrift header.
    return bool(head.startswith(b"PAR1") and b"\0" in head)


def read_row_group_sizes(file: SourceFile) -> list[int]:
    """Return the row count of each row group of `file`."""
    with _open_parquet(file) as (_, metadata):
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def read_parquet(
    file: SourceFile, row_groups: range | None, columns: Sequence[str] | None
) -> Iterator[pa.Table]:
    """Yield `columns` of the `row_groups` of `file` in at least one batch. None selects all."""
    with _open_parquet(file) as (stream, metadata):
        reader = pq.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=_find_dictionary_columns(metadata),
            buffer_size=1 << 16,
            pre_buffer=False,
            # In nanoseconds, Spark's dates beyond the year 2262 would overflow.
            coerce_int96_timestamp_unit="us",
        )
        names = get_data_column_names(reader.schema_arrow, file)
        group_sizes = [
            metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)
        ]
        range_index = find_range_index(reader.schema_arrow, lambda: sum(group_sizes))
        if columns is not None:
            # A table without columns would lose the row count.
            names = list(match_columns(columns, names).values()) or names[:1]
        groups = range(metadata.num_row_groups) if row_groups is None else row_groups
        # The file-level row count in the footer may be wrong.
        row_index = sum(group_sizes[: groups.start])
        stop_index = sum(group_sizes[: groups.stop])
        if row_index == stop_index:
            yield append_range_index(
                reader.schema_arrow.empty_table().select(names), range_index, 0
            )
            return
        batch_rows = _choose_batch_rows(metadata)
        stored_columns = map(metadata.schema.column, range(metadata.num_columns))
        int96_names = {column.path for column in stored_columns if column.physical_type == "INT96"}
        batches = _iter_batches(reader, groups, names, batch_rows)
        for table in coalesce_batches(batches, min_rows=batch_rows // 2):
            table = append_range_index(table, range_index, row_index)
            row_index += table.num_rows
            yield _tag_int96_columns(table, int96_names) if int96_names else table
        if row_index != stop_index:
            raise InputError(f"{file.path} lacks rows that its footer counts. Export it again.")


def get_data_column_names(schema: pa.Schema, file: SourceFile) -> list[str]:
    """Return the validated column names in the `schema` of `file`, minus unnamed pandas indexes."""
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    check_column_names(names, file.path, "Rename one.")
    return names


def coalesce_batches(batches: Iterator[pa.RecordBatch], min_rows: int) -> Iterator[pa.Table]:
    """Join `batches` into tables of at least `min_rows` rows, since each has a cost per column."""
    pending: list[pa.RecordBatch] = []
    row_count = 0
    for batch in batches:
        pending.append(batch)
        row_count += batch.num_rows
        if row_count >= min_rows:
            yield pa.Table.from_batches(pending).combine_chunks()
            pending = []
            row_count = 0
    if pending:
        yield pa.Table.from_batches(pending).combine_chunks()


@contextmanager
def _open_parquet(file: SourceFile) -> Iterator[tuple[pa.NativeFile, pq.FileMetaData]]:
    with open_file(file, decompress=False) as stream:
        try:
            yield stream, pq.read_metadata(stream)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            cause = f"is not a valid Parquet file ({error})" if stream.size() else "is empty"
            raise InputError(f"{file.path} {cause}. Export it again, or remove it.") from None


def _iter_batches(
    reader: pq.ParquetFile, groups: range, names: list[str], batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """Yield the columns `names` of `groups`, by the method that needs less memory."""
    largest = max(map(reader.metadata.row_group, groups), key=lambda group: group.num_rows)
    column_bytes = largest.total_byte_size / max(largest.num_columns, 1)
    # Streaming holds several copies of a page of every column, so a row group with one page per
    # column is read whole, unless its values are packed and would grow manyfold.
    is_packed = column_bytes < _PACKED_BYTES_PER_VALUE * largest.num_rows
    if largest.num_rows > batch_rows and column_bytes <= _PAGE_BYTES and not is_packed:
        for group in groups:
            yield from reader.read_row_group(group, names).to_batches(batch_rows)
    else:
        yield from reader.iter_batches(batch_rows, groups, names)


def _tag_int96_columns(table: pa.Table, int96_names: set[str]) -> pa.Table:
    fields = [
        field.with_metadata({INT96_KEY: ""}) if field.name in int96_names else field
        for field in table.schema
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _choose_batch_rows(metadata: pq.FileMetaData) -> int:
    """Return the largest row count within the limits on a batch's rows, values and bytes."""
    first_group = metadata.row_group(0)
    byte_limit = _BATCH_BYTES * max(first_group.num_rows, 1) // max(first_group.total_byte_size, 1)
    value_limit = BATCH_VALUES // max(metadata.num_columns, 1)
    return int(max(1, min(BATCH_ROWS, value_limit, byte_limit)))


def _find_dictionary_columns(metadata: pq.FileMetaData) -> list[str]:
    """Return the top-level string columns that are stored mostly as dictionary indices."""
    if not metadata.num_row_groups:
        return []
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        chunk.path_in_schema
        for index, chunk in enumerate(chunks)
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and "DELTA" not in "".join(chunk.encodings)
        and chunk.total_uncompressed_size < _PACKED_BYTES_PER_VALUE * chunk.num_values
        and metadata.schema.column(index).name == chunk.path_in_schema
    ]
