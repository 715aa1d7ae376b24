"""Atomic writing of files and tables, to local paths and URLs."""

import ftplib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from pyarrow import csv

from bayes_tasks.core.atomic_write import make_temporary_path, write_atomically
from bayes_tasks.core.errors import InputError
from bayes_tasks.io.conversion import to_json_strings
from bayes_tasks.io.filesystem import (
    get_file_info,
    get_filesystem,
    has_directories,
    reject_credentials,
    translate_access_errors,
)
from bayes_tasks.io.source_file import COMPRESSIONS, PARQUET_SUFFIXES
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import decode_dictionary
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules

_FORMULA_START = r"^([\t\r]|\s*[-=+@])"
_NUMBER_OR_SIGN = r"^ *([-+]|[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?|[-+](?i:inf)) *$"
# Dictionaries of probabilities, row numbers and numeric ids cost time and save no space.
_HIGH_CARDINALITY_TYPES = (pa.float32(), pa.float64(), pa.int64())


def is_table_file(location: str | Path) -> bool:
    """Return whether `location` has the suffix of a writable format, unlike a directory."""
    suffixes = (*PARQUET_SUFFIXES, ".csv", *(f".csv{suffix}" for suffix in COMPRESSIONS))
    return str(location).lower().endswith(suffixes) and not is_database(location)


class TableWriter(ExitStack):
    """A context manager that writes batches to one Parquet or CSV file at `location`.

    The file is published only if the block ends without an error. `durable` is as in
    `write_atomically`. A Parquet file gets the key-value `metadata`; CSV cannot hold it.
    """

    def __init__(
        self,
        location: str | Path,
        durable: bool = True,
        metadata: Mapping[bytes, bytes] | None = None,
    ) -> None:
        super().__init__()
        self._metadata = metadata
        self._durable = durable
        self._location = reject_credentials(str(location))
        if not is_table_file(location):
            raise InputError(f"{location} has no supported suffix. End it in .parquet or .csv.")
        self._is_parquet = self._location.lower().endswith(PARQUET_SUFFIXES)
        self._schema: pa.Schema | None = None

    def write(self, table: pa.Table) -> None:
        """Append the rows of `table`, cast to the types of the first batch."""
        if not self._is_parquet:
            table = _prepare_csv_table(table)
        if self._schema is None:
            self._schema = table.schema.remove_metadata()
            self._writer = self.enter_context(self._open_writer(self._schema))
        if not table.schema.equals(self._schema):
            table = table.cast(self._schema)
        self._writer.write_table(table)

    def _open_writer(self, schema: pa.Schema) -> pq.ParquetWriter | csv.CSVWriter:
        sink = self.enter_context(open_atomic_output(self._location, self._durable))
        if self._is_parquet:
            dictionary_names = [
                field.name for field in schema if field.type not in _HIGH_CARDINALITY_TYPES
            ]
            # Without a stored Arrow schema, a dictionary array is read back as strings.
            has_dictionaries = any(map(pa.types.is_dictionary, schema.types))
            writer = pq.ParquetWriter(
                sink, schema, use_dictionary=dictionary_names, store_schema=not has_dictionaries
            )
            if self._metadata:
                writer.add_key_value_metadata(dict(self._metadata))
            return writer
        if compression := COMPRESSIONS.get(PurePosixPath(self._location).suffix.lower()):
            sink = self.enter_context(pa.CompressedOutputStream(sink, compression))
        return csv.CSVWriter(sink, schema)


def write_table(table: pa.Table, location: str | Path) -> None:
    """Write `table` atomically to `location`, whose suffix selects Parquet or CSV."""
    with TableWriter(location) as writer:
        writer.write(table)


@contextmanager
def open_atomic_output(location: str | Path, durable: bool = True) -> Iterator[pa.NativeFile]:
    """Open a stream whose content replaces `location` if the block ends without an error.

    The stream writes to a hidden file beside `location` or, for a URL, to a local temporary file.
    `durable` is as in `write_atomically`.
    """
    with (
        _stage_output(location, durable) as temporary_path,
        pa.OSFile(str(temporary_path), "wb") as sink,
    ):
        yield sink


def copy_file_atomically(path: Path, location: str | Path) -> None:
    """Copy the local file `path` to `location`, as atomically as `open_atomic_output` writes."""
    with _stage_output(location, durable=True) as temporary_path:
        shutil.copyfile(path, temporary_path)


@contextmanager
def _stage_output(location: str | Path, durable: bool) -> Iterator[Path]:
    """Yield a local temporary path that is moved or uploaded to `location` after the block."""
    filesystem, path = get_filesystem(location)
    with translate_access_errors(location):
        if isinstance(filesystem, LocalFileSystem):
            staging = _stage_local_file(Path(path), durable)
        else:
            staging = _stage_upload(filesystem, path)
        with staging as temporary_path:
            yield temporary_path


def _stage_local_file(path: Path, durable: bool) -> AbstractContextManager[Path]:
    if path.is_dir():
        raise InputError(f"{path} is a directory. Remove it, or choose another output.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{path} cannot be written ({error}). Choose another path.") from None
    return write_atomically(path, durable)


@contextmanager
def _stage_upload(filesystem: AbstractFileSystem, path: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bayes-tasks-") as directory:
        local_path = Path(directory, "upload")
        yield local_path
        if not has_directories(filesystem):
            # An object store publishes an upload only once it is complete.
            filesystem.put_file(str(local_path), path)
            return
        temporary_path = make_temporary_path(Path(path)).as_posix()
        filesystem.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
        try:
            filesystem.put_file(str(local_path), temporary_path)
            _replace_remote_file(filesystem, temporary_path, path)
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                filesystem.rm_file(temporary_path)
            raise


def _replace_remote_file(filesystem: AbstractFileSystem, source: str, destination: str) -> None:
    """Rename `source` to `destination`, also on a server that renames onto no existing file.

    There `destination` is absent for a moment, and is restored if `source` cannot be renamed.
    """
    try:
        filesystem.mv(source, destination)
    except OSError, ftplib.error_perm:
        info = get_file_info(filesystem, destination)
        if info is None or info["type"] != "file":
            raise
        backup_path = make_temporary_path(Path(destination)).as_posix()
        filesystem.mv(destination, backup_path)
        try:
            filesystem.mv(source, destination)
        except BaseException:
            filesystem.mv(backup_path, destination)
            raise
        filesystem.rm_file(backup_path)


def _prepare_csv_table(table: pa.Table) -> pa.Table:
    """Return `table` with types that CSV can hold, and with spreadsheet formulas escaped."""
    names = _escape_formulas(text.to_string_array(table.column_names)).to_pylist()
    columns = [_prepare_csv_column(column) for column in table.itercolumns()]
    return pa.Table.from_arrays(columns, names)


def _prepare_csv_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    column = decode_dictionary(column)
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    if pa.types.is_nested(column.type):
        return to_json_strings(column)
    try:
        return _escape_formulas(column.cast(pa.string()).combine_chunks())
    except pa.ArrowInvalid:
        return ParsedColumn(column, ParsingRules()).raw_text


def _escape_formulas(strings: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each of `strings` that a spreadsheet would run as a formula."""
    starts_like_formula = text.match_pattern(strings, _FORMULA_START)
    if not starts_like_formula.any():
        return strings
    is_formula = starts_like_formula & ~text.match_pattern(strings, _NUMBER_OR_SIGN)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", strings, ""), strings)
