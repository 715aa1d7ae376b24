"""Reading of any source as a stream of Arrow tables, dispatched by format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.conversion import cast_view_types, format_uuid_columns
from bayes_tasks.io.csv.reader import read_csv
from bayes_tasks.io.file_discovery import discover_files
from bayes_tasks.io.formats.delta import read_delta
from bayes_tasks.io.formats.excel import read_workbook
from bayes_tasks.io.formats.feather import read_feather
from bayes_tasks.io.formats.json_lines import read_json_lines
from bayes_tasks.io.formats.parquet import (
    BATCH_ROWS,
    BATCH_VALUES,
    coalesce_batches,
    get_data_column_names,
    has_parquet_signature,
    read_parquet,
    read_row_group_sizes,
)
from bayes_tasks.io.formats.spooled_batches import is_spooled, read_spooled_batches
from bayes_tasks.io.read_log import get_read_notes, log_read_notes
from bayes_tasks.io.source_file import COMPRESSIONS, PARQUET_SUFFIXES, SourceFile
from bayes_tasks.io.sql.queries import read_query
from bayes_tasks.io.type_inference import concatenate_and_infer_types
from bayes_tasks.io.typed_values import resolve_tagged_columns
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import ORIGIN_KEY
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.text import to_string_array

SEGMENT_ROWS = 1_000_000

Format = Literal["csv", "parquet", "feather", "json", "workbook", "zip", "delta", "query", "spool"]

_SUFFIXES_BY_FORMAT: dict[Format, tuple[str, ...]] = {
    "csv": (".csv",),
    "parquet": PARQUET_SUFFIXES,
    "feather": (".feather", ".arrow", ".ipc"),
    "json": tuple(
        suffix + compression
        for suffix in (".jsonl", ".ndjson", ".json")
        for compression in ("", *COMPRESSIONS)
    ),
    "workbook": (".xlsx", ".xlsm"),
    "zip": (".zip",),
}
# The formats without a schema, whose text may hold numbers.
_UNTYPED_FORMATS = ("csv", "json", "workbook")


@dataclass(frozen=True)
class FileSegment:
    """The unit that one worker reads: some row groups of a Parquet file, or any other file whole.

    Attributes:
        row_groups: The indices of the row groups; None for the whole file.
        first_row: The index in the file of the segment's first row.
    """

    file: SourceFile
    row_groups: range | None = None
    first_row: int = 0


def detect_format(file: SourceFile) -> Format:
    """Return the format of `file`. With an unknown suffix it is Parquet by signature, or CSV."""
    if is_spooled(file):
        return "spool"
    if file.is_live:
        if file.pinned:
            return "parquet"
        return "delta" if file.is_delta else "query"
    for file_format, suffixes in _SUFFIXES_BY_FORMAT.items():
        if file.path.lower().endswith(suffixes):
            return file_format
    return "parquet" if has_parquet_signature(file) else "csv"


def split_into_segments(file: SourceFile) -> list[FileSegment]:
    """Split `file` into independently readable segments of about `SEGMENT_ROWS` rows."""
    if detect_format(file) != "parquet":
        return [FileSegment(file)]
    group_sizes = read_row_group_sizes(file)
    segments = []
    first_group = first_row = row_count = 0
    for group_stop, group_size in enumerate(group_sizes, start=1):
        row_count += group_size
        if row_count >= SEGMENT_ROWS or group_stop == len(group_sizes):
            segments.append(FileSegment(file, range(first_group, group_stop), first_row))
            first_group = group_stop
            first_row += row_count
            row_count = 0
    return segments or [FileSegment(file)]


def read_batches(
    source: FileSegment | SourceFile, settings: ReadSettings, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Yield the rows of `source` in at least one batch, using bounded memory.

    Values of CSV files are strings; other formats keep their types. A column of both numbers and
    text is strings, with a decimal separator under which the numbers keep their values. Strings
    may be dictionary-encoded. `get_read_notes` returns a batch's skipped lines.

    Args:
        columns: The columns to read; None for all. They are matched by `match_columns` and keep
            the file's names. Those that the file lacks are omitted.
    """
    segment = source if isinstance(source, FileSegment) else FileSegment(source)
    for table in read_tagged_batches(segment, settings, columns):
        metadata = (table.schema.metadata or {}) | {ORIGIN_KEY: segment.file.path}
        table = _append_hive_columns(table, segment.file).replace_schema_metadata(metadata)
        if columns is not None:
            table = table.select(list(match_columns(columns, table.column_names).values()))
        yield resolve_tagged_columns(table, settings)


def read_table(source: str | Path, query: str | None = None, **settings: Any) -> pa.Table:
    """Read a file, directory, glob, URL or SQL query into one Arrow table.

    Numeric CSV columns become numbers, text is trimmed, and every missing-value token becomes null.
    Skipped files and lines are logged as warnings.

    Args:
        source: A path, glob or URL. With `query`, the URL of a database.
        query: The SQL query whose result is read.
        **settings: Reading settings, such as `delimiter`, `columns` or `missing`.
    """
    read_settings = ReadSettings.parse(settings)
    tables: list[pa.Table] = []
    untyped_names: set[str] = set()
    files, notes = discover_files(source, query=query)
    for file in files:
        tables += read_batches(file, read_settings)
        notes += get_read_notes(tables[-1])
        # SQL decimals arrive as strings, as do SQLite's numbers in a column with an empty string.
        is_untyped = file.query or detect_format(file) in _UNTYPED_FORMATS
        untyped_names.update(tables[-1].column_names if is_untyped else file.hive)
    log_read_notes(notes)
    return concatenate_and_infer_types(tables, untyped_names, read_settings)


def read_tagged_batches(
    segment: FileSegment, settings: ReadSettings, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Yield the rows of `segment` as its format's reader does, with any tagged columns.

    The batches may have more columns than `columns`, and have no Hive partitions.
    """
    file = segment.file
    match detect_format(file):
        case "csv":
            yield from read_csv(file, settings, columns or ())
            return
        case "workbook":
            yield read_workbook(file, settings, columns or ())
            return
        case "spool":
            yield from read_spooled_batches(file)
            return
        case "json":
            tables = read_json_lines(file)
        case "parquet":
            tables = read_parquet(file, segment.row_groups, columns)
        case "feather":
            tables = _resize_batches(read_feather(file), file)
        case "delta":
            tables = _resize_batches(read_delta(file.path), file)
        case "query":
            tables = _resize_batches(read_query(file.path, str(file.query), file.placeholder), file)
        case "zip":
            raise InputError(
                f"{file.path} is empty, corrupt or truncated, or is inside another zip file. "
                "Create the archive again."
            )
    for table in tables:
        yield format_uuid_columns(table).replace_schema_metadata()


def _resize_batches(batches: Iterator[pa.RecordBatch], file: SourceFile) -> Iterator[pa.Table]:
    """Split the large and join the small `batches` of `file`, keeping only its data columns."""
    first_batch = next(batches)
    names = get_data_column_names(first_batch.schema, file)
    max_rows = min(BATCH_ROWS, BATCH_VALUES // max(len(names), 1)) // 2
    slices = (
        batch.slice(start, max_rows)
        for batch in chain([first_batch], batches)
        for start in range(0, len(batch), max_rows)
    )
    # A source without rows has no slices, but must still yield its schema.
    first_slice = next(slices, first_batch)
    for table in coalesce_batches(chain([first_slice], slices), min_rows=max_rows // 8):
        yield cast_view_types(table.select(names))


def _append_hive_columns(table: pa.Table, file: SourceFile) -> pa.Table:
    """Append a constant column for each Hive partition of `file` that `table` lacks."""
    for name, value in file.hive.items():
        if not match_columns([name], table.column_names):
            indices = pa.repeat(pa.scalar(None if value is None else 0, pa.int32()), table.num_rows)
            column = pa.DictionaryArray.from_arrays(indices, to_string_array([value or ""]))
            table = table.append_column(name, column)
    return table
