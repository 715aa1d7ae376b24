"""Parsing of one chunk with Arrow, keeping the line numbers of every row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import merge

import numpy as np
import pyarrow as pa
from pyarrow import csv

from bayes_tasks.core.arrays import Ints
from bayes_tasks.io.csv.chunks import Chunk
from bayes_tasks.io.csv.dialect import PADDING
from bayes_tasks.io.csv.dictionary_encoding import encode_dictionary
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.row import Row
from bayes_tasks.io.limits import MAX_ROW_BYTES
from bayes_tasks.parsing.arrow_arrays import decode_dictionary, to_single_array

STRING_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class OversizedRow:
    """A parse failure: a row is longer than `MAX_ROW_BYTES`."""


@dataclass(frozen=True)
class InvalidUtf8:
    """A parse failure: the row `row_number` of the chunk is not valid UTF-8."""

    row_number: int


@dataclass(frozen=True)
class OtherFailure:
    """Any other parse failure, with Arrow's `message`."""

    message: str


type ParseFailure = OversizedRow | InvalidUtf8 | OtherFailure


@dataclass
class ParsedChunk:
    """The rows of the chunk `raw`.

    A row number counts all rows of the chunk from 0. A table index counts only those in `table`.

    Attributes:
        table: The rows with the right field count, blank ones included, as nullable strings. The
            columns are named by their indices. It is empty after a failure.
        ragged_rows: The text of every other row, by row number.
        line_offset: The number of lines above the chunk. The reader sets it once it is known.
    """

    raw: Chunk
    layout: Layout
    table: pa.Table
    ragged_rows: dict[int, str]
    failure: ParseFailure | None = None
    line_offset: int = 0

    @property
    def line_count(self) -> int:
        """The number of lines in the chunk."""
        return int(self.table.num_rows + len(self.ragged_rows) + len(self.raw.line_break_rows))

    @cached_property
    def row_numbers(self) -> Ints:
        """The row number of each row of `table`."""
        numbers = np.arange(self.table.num_rows + len(self.ragged_rows))
        return np.delete(numbers, list(self.ragged_rows)) if self.ragged_rows else numbers

    @cached_property
    def _columns(self) -> list[pa.ChunkedArray]:
        return list(self.table.columns)

    def get_first_lines(self, row_numbers: Ints) -> Ints:
        """Return the 1-based line number in the file at which each of `row_numbers` starts."""
        breaks_above = np.searchsorted(self.raw.line_break_rows, row_numbers)
        return self.line_offset + 1 + row_numbers + breaks_above

    def get_line_numbers(self, row_number: int) -> range:
        """Return the 1-based numbers of the lines that the row `row_number` spans."""
        return range(*self.get_first_lines(np.array([row_number, row_number + 1])).tolist())

    def iter_rows(self, table_indices: Ints) -> Iterator[tuple[int, Row]]:
        """Yield the row number and the content of each non-blank row at `table_indices`."""
        if not len(table_indices):
            return
        if len(table_indices) == 1:
            columns = [[column[int(table_indices[0])].as_py()] for column in self._columns]
        else:
            columns = [column.take(table_indices).to_pylist() for column in self._columns]
        row_numbers = self.row_numbers[table_indices].tolist()
        for row_number, raw_fields in zip(row_numbers, zip(*columns, strict=True), strict=True):
            fields = tuple((field or "").strip(PADDING) for field in raw_fields)
            if any(fields):
                is_spaced = len(fields) > 1 and all(
                    field and field.startswith(" ") for field in raw_fields[1:]
                )
                yield row_number, Row(fields, self.get_line_numbers(row_number), is_spaced)

    def parse_ragged_row(self, row_number: int) -> Row | None:
        """Return the content of the ragged row `row_number`; None if it is blank."""
        lines = self.ragged_rows[row_number].splitlines(keepends=True) or [""]
        row = next(self.layout.dialect.parse_rows(lines), None)
        return row and row._replace(line_numbers=self.get_line_numbers(row_number))

    def iter_rows_backwards(self, table_indices: Ints) -> Iterator[tuple[int, Row]]:
        """Yield what `iter_rows` does, merged with the ragged rows, lazily and last row first."""
        table_rows = (
            numbered_row
            for position in reversed(range(len(table_indices)))
            for numbered_row in self.iter_rows(table_indices[position : position + 1])
        )
        ragged_rows = (
            (row_number, row)
            for row_number in reversed(self.ragged_rows)
            if (row := self.parse_ragged_row(row_number))
        )
        return merge(table_rows, ragged_rows, key=lambda numbered_row: -numbered_row[0])

    def take_rows(self, table_indices: Ints) -> pa.Table:
        """Return the rows at `table_indices`, with dictionaries that hold only their values."""
        if len(table_indices) == self.table.num_rows:
            return self.table
        columns = [
            decode_dictionary(column).dictionary_encode()
            if column.type == STRING_DICTIONARY
            else column
            for column in self.table.take(table_indices).itercolumns()
        ]
        return pa.Table.from_arrays(columns, self.table.column_names)


def parse_chunk(chunk: Chunk, layout: Layout) -> ParsedChunk:
    """Parse `chunk`. A failure is returned, since its line number depends on earlier chunks."""
    column_types = dict.fromkeys(map(str, range(layout.profile.field_count)), pa.string())
    ragged_rows = {}

    def collect_ragged_row(row: csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    read_options = csv.ReadOptions(
        use_threads=False, block_size=MAX_ROW_BYTES, column_names=list(column_types)
    )
    parse_options = csv.ParseOptions(
        delimiter=layout.dialect.delimiter,
        quote_char=layout.dialect.quote or False,
        newlines_in_values=bool(len(chunk.line_break_rows)),
        ignore_empty_lines=False,
        invalid_row_handler=collect_ragged_row,
    )
    convert_options = csv.ConvertOptions(
        column_types=column_types,
        null_values=[""],
        strings_can_be_null=True,
        check_utf8=not chunk.is_ascii,
    )
    table = failure = None
    if chunk.content:
        try:
            source = pa.BufferReader(chunk.content)
            table = csv.read_csv(source, read_options, parse_options, convert_options)
        except pa.ArrowInvalid as error:
            failure = _classify_failure(str(error))
    if table is None:
        table = pa.schema(column_types).empty_table()
    columns = [to_single_array(column) for column in table.columns]
    for column in layout.dictionary_columns:
        columns[column] = encode_dictionary(columns[column])
    table = pa.Table.from_arrays(columns, list(column_types))
    return ParsedChunk(chunk, layout, table, ragged_rows, failure)


def _classify_failure(message: str) -> ParseFailure:
    """Return the failure that `message` describes. Arrow raises one exception type for all."""
    if "straddl" in message:  # "straddling object straddles two block boundaries"
        return OversizedRow()
    if match := re.search(r"Row #(\d+).*UTF8", message):
        return InvalidUtf8(int(match[1]) - 1)
    return OtherFailure(message)
