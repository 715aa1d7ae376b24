"""Streaming of a CSV file's records as strings, with a log of every other line."""

import json
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_imap
from bayes_tasks.io.csv.chunks import Chunk, build_decoding_error, build_row_size_error, iter_chunks
from bayes_tasks.io.csv.footer import Footer
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.layout_detection import detect_layout
from bayes_tasks.io.csv.lines.body import BodyLine, RaggedLine
from bayes_tasks.io.csv.lines.rules import Decision, Skip, classify_line
from bayes_tasks.io.csv.parsed_chunk import (
    InvalidUtf8,
    OtherFailure,
    OversizedRow,
    ParsedChunk,
    parse_chunk,
)
from bayes_tasks.io.csv.prefilter import FilteredRows, filter_rows
from bayes_tasks.io.read_log import NOTES_KEY, ReadLog
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.parsing.parsed_column import DECIMAL_KEY
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.text import match_pattern

_BLANK = Skip("blank")


def read_csv(
    file: SourceFile, settings: ReadSettings, expected_names: Sequence[str]
) -> Iterator[pa.Table]:
    """Yield the records of `file` in at least one batch of strings, with empty fields as nulls.

    The metadata holds the decimal separators and, in the last batch, the notes on skipped lines.
    `expected_names` is as in `detect_layout`.
    """
    layout = detect_layout(file, settings, expected_names)
    log = _create_read_log(layout, settings)
    for table, is_last in _RecordReader(file, layout, settings).iter_batches(log):
        metadata = {DECIMAL_KEY: layout.decimal or ""}
        if is_last and (notes := log.format_notes(file.name)):
            metadata[NOTES_KEY] = json.dumps(notes)
        yield _name_columns(table, layout, settings).replace_schema_metadata(metadata)


def locate_records(
    file: SourceFile, settings: ReadSettings, expected_names: Sequence[str]
) -> tuple[Layout, ReadLog]:
    """Return the layout of `file`, and a log of all the lines that `read_csv` would skip."""
    layout = detect_layout(file, settings, expected_names)
    log = _create_read_log(layout, settings)
    for _ in _RecordReader(file, layout, settings).iter_batches(log):
        pass
    return layout, log


@dataclass(frozen=True)
class _RecordReader:
    """A reader that parses chunks in parallel, since Arrow's streaming reader uses one core."""

    file: SourceFile
    layout: Layout
    settings: ReadSettings

    def iter_batches(
        self, log: ReadLog, footer_start: int | None = None
    ) -> Iterator[tuple[pa.Table, bool]]:
        """Yield each chunk's records, and whether it is the last. Record skipped lines in `log`.

        Args:
            footer_start: The row number in the last chunk at which to stop; None to classify the
                footer, which may read the file again to check its totals.
        """
        line_offset = self.layout.record_offset
        chunks = iter_chunks(self.file, self.layout)
        for chunk, (blank, candidates) in parallel_imap(self._parse_and_filter, chunks):
            chunk.line_offset = line_offset
            self._check_parsed(chunk)
            line_offset += chunk.line_count
            indices = np.arange(chunk.table.num_rows)
            if len(blank):
                indices = np.delete(indices, blank)
                log.record_skipped_lines(
                    chunk.get_first_lines(chunk.row_numbers[blank]), _BLANK.reason
                )
            decisions: dict[int, Decision] = {}
            if chunk.raw.is_last and footer_start is None:
                footer = Footer(
                    self.file.path, self.settings, chunk, indices, self._read_records_above
                )
                decisions = dict(footer.classify_rows())
            elif chunk.raw.is_last and footer_start is not None:
                indices = indices[chunk.row_numbers[indices] < footer_start]
                candidates = np.intersect1d(candidates, indices)
                chunk.ragged_rows = {
                    number: row
                    for number, row in chunk.ragged_rows.items()
                    if number < footer_start
                }
            decisions |= self._classify_body_rows(chunk, candidates, decisions.keys())
            skipped_rows = []
            for row_number, decision in decisions.items():
                if isinstance(decision, Skip):
                    log.record_skipped_lines(chunk.get_line_numbers(row_number), decision.reason)
                    skipped_rows.append(row_number)
            if skipped_rows:
                indices = indices[~np.isin(chunk.row_numbers[indices], skipped_rows)]
            self._check_padding(chunk, indices)
            yield chunk.take_rows(indices), chunk.raw.is_last

    def _parse_and_filter(self, raw_chunk: Chunk) -> tuple[ParsedChunk, FilteredRows]:
        chunk = parse_chunk(raw_chunk, self.layout)
        return chunk, filter_rows(chunk)

    def _read_records_above(self, footer_start: int) -> Iterator[pa.Table]:
        return (table for table, _ in self.iter_batches(ReadLog(), footer_start))

    def _classify_body_rows(
        self, chunk: ParsedChunk, candidates: Ints, classified: Set[int]
    ) -> dict[int, Decision]:
        """Classify the ragged rows and the `candidates`, except the row numbers `classified`."""
        candidate_rows = dict(chunk.iter_rows(candidates))
        path = self.file.path
        decisions = {}
        for number in sorted((candidate_rows.keys() | chunk.ragged_rows.keys()) - classified):
            if row := candidate_rows.get(number):
                decisions[number] = classify_line(BodyLine(path, self.settings, row, self.layout))
            elif row := chunk.parse_ragged_row(number):
                decisions[number] = classify_line(RaggedLine(path, self.settings, row, self.layout))
            else:
                decisions[number] = _BLANK
        return decisions

    def _check_parsed(self, chunk: ParsedChunk) -> None:
        """Raise an `InputError` if `chunk` failed to parse or ends before an unclosed quote."""
        path = self.file.path
        match chunk.failure:
            case OversizedRow():
                raise build_row_size_error(self.file)
            case InvalidUtf8(row_number):
                line_number = chunk.get_line_numbers(row_number)[0]
                raise build_decoding_error(f"{path}: line {line_number:,}", self.layout.encoding)
            case OtherFailure(message):
                raise InputError(f"{path} cannot be read as CSV ({message:.80}). Export it again.")
        if chunk.raw.has_unclosed_quote:
            line_number = chunk.line_offset + chunk.line_count + 1
            raise InputError(
                f"{path}: a quote in line {line_number:,} is never closed. The file may be "
                "truncated. Fix it, or set `quote: ''` if its fields are not quoted."
            )

    def _check_padding(self, chunk: ParsedChunk, indices: Ints) -> None:
        """Raise an `InputError` if a row at `indices` has a value in an unnamed column."""
        for column in set(range(self.layout.profile.field_count)) - self.layout.column_names.keys():
            fields = chunk.table.column(column)
            if fields.null_count == len(fields):
                continue
            strings = fields.take(indices).combine_chunks().cast(pa.string())
            has_value = match_pattern(strings, r"[^\s\x1a]")
            if has_value.any():
                row_number = chunk.row_numbers[indices[has_value.argmax()]]
                raise InputError(
                    f"{self.file.path}: line {chunk.get_line_numbers(row_number)[0]:,} has a value "
                    f"in column {column + 1}, which has no name and is empty above that line. Fix "
                    "the line, or name the column."
                )


def _create_read_log(layout: Layout, settings: ReadSettings) -> ReadLog:
    """Return a log of the lines above the first record, and of the assumptions in `layout`."""
    log = ReadLog()
    skip_lines = settings.skip_lines or 0
    log.record_skipped_lines(range(1, skip_lines + 1), "`skip_lines`")
    blank_lines = set(range(skip_lines + 1, layout.record_offset + 1))
    for row, reason in layout.skipped_rows.items():
        log.record_skipped_lines(row.line_numbers, reason)
        blank_lines -= set(row.line_numbers)
    if layout.header:
        blank_lines -= set(layout.header.line_numbers)
    log.record_skipped_lines(sorted(blank_lines), _BLANK.reason)
    if not (settings.encoding or layout.encoding.startswith("utf")):
        log.assumptions.append(f"read as {layout.encoding}. If letters are wrong, set `encoding`.")
    if not (layout.header or settings.columns or settings.header is False):
        log.assumptions.append(
            f"line {layout.record_offset + 1} is read as a record. If it is a header, set `header`."
        )
    if layout.profile.field_count == 1 and not settings.delimiter:
        log.assumptions.append("read as one column. If it has more, set `delimiter`.")
    return log


def _name_columns(table: pa.Table, layout: Layout, settings: ReadSettings) -> pa.Table:
    """Return the named columns of `table`, each with its decimal separator if that is fixed."""
    has_decimals = bool(settings.decimal or layout.column_decimals)
    if not has_decimals and len(layout.column_names) == table.num_columns:
        return table.rename_columns(list(layout.column_names.values()))
    columns = []
    fields = []
    for index, name in layout.column_names.items():
        column = table.column(index)
        decimal = settings.decimal or layout.column_decimals.get(index)
        columns.append(column)
        fields.append(
            pa.field(name, column.type, metadata={DECIMAL_KEY: decimal} if decimal else None)
        )
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))
