"""Splitting of a CSV file into chunks of whole rows, which can be parsed in parallel."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.jit import kernel, kernel_function
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.limits import MAX_ROW_BYTES
from bayes_tasks.io.source_file import SourceFile, open_file

CHUNK_BYTES = 12 << 20
# Every batch has a cost per column, so a chunk grows by `CHUNK_BYTES` for this many columns.
_COLUMNS_PER_SIZE_STEP = 200
_MAX_CHUNK_BYTES = 48 << 20
# A shorter last block is joined to the previous one, so that the last chunk has the whole footer.
_MAX_FOOTER_BYTES = 1 << 20

_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)?")
_CR, _LF, _SPACE, _BACKSLASH = b"\r\n \\"


@dataclass(frozen=True)
class Chunk:
    """Whole rows of a file, as UTF-8 `content`.

    Attributes:
        line_break_rows: The 0-based row number of each line break within a quoted field.
        has_unclosed_quote: Whether the chunk ends early, before a row whose quote is never closed.
    """

    content: memoryview
    line_break_rows: Ints
    is_last: bool
    has_unclosed_quote: bool
    is_ascii: bool


def iter_chunks(file: SourceFile, layout: Layout) -> Iterator[Chunk]:
    """Yield the lines of `file` from `layout.record_offset` on, in at least one chunk."""
    size_steps = 1 + layout.profile.field_count // _COLUMNS_PER_SIZE_STEP
    block_bytes = min(CHUNK_BYTES * size_steps, _MAX_CHUNK_BYTES)
    dialect = layout.dialect
    delimiter, quote, escape = (
        ord(character) if character else -1
        for character in (dialect.delimiter, dialect.quote, dialect.escape)
    )
    remainder = b""
    is_first = True
    for blocks, is_last in _iter_utf8_blocks(file, layout.encoding, block_bytes):
        content = bytearray().join([remainder, *blocks])
        if is_first:
            start = _find_line_start(content, layout.record_offset)
            if start == len(content) and not is_last:
                remainder = bytes(content)
                continue
            del content[:start]
            is_first = False
        stop = len(content)
        if not is_last and content.endswith(b"\r"):
            stop -= 1  # It may be the first half of a CRLF.
        if dialect.quote and quote in content:
            view = np.frombuffer(content, np.uint8, stop)
            end, line_break_rows, is_unclosed = _scan_quotes(
                view, delimiter, quote, escape, is_last
            )
        else:
            end = max(content.rfind(b"\n", 0, stop), content.rfind(b"\r", 0, stop)) + 1
            line_break_rows = np.empty(0, np.int64)
            is_unclosed = False
        if is_last and not is_unclosed:
            end = len(content)
        remainder = bytes(content[end:])
        yield Chunk(
            memoryview(content)[:end], line_break_rows, is_last, is_unclosed, content.isascii()
        )
        if is_unclosed:
            return
        if len(remainder) > MAX_ROW_BYTES:
            raise build_row_size_error(file)


def build_row_size_error(file: SourceFile) -> InputError:
    """Return the error for a row of `file` that exceeds `MAX_ROW_BYTES`."""
    return InputError(
        f"{file.path} has a row of over {MAX_ROW_BYTES >> 20} MB, which is the limit. "
        "Look for a quote that is never closed, or set `quote: ''` if fields are not quoted."
    )


def build_decoding_error(location: str, encoding: str) -> InputError:
    """Return the error for bytes at `location`, a file or a line, that `encoding` cannot decode."""
    return InputError(
        f"{location} is not valid {encoding}. Set `encoding` to the one that it was saved in."
    )


def _iter_utf8_blocks(
    file: SourceFile, encoding: str, block_bytes: int
) -> Iterator[tuple[list[pa.Buffer], bool]]:
    """Yield the transcoded blocks of each chunk of `file`, and whether that chunk is the last."""
    with open_file(file) as raw_stream:
        stream = pa.transcoding_input_stream(raw_stream, encoding.removesuffix("-sig"), "utf-8")
        try:
            blocks = [stream.read_buffer(block_bytes)]
            while next_block := stream.read_buffer(block_bytes):
                if len(next_block) < min(block_bytes, _MAX_FOOTER_BYTES):
                    blocks.append(next_block)
                else:
                    yield blocks, False
                    blocks = [next_block]
        except UnicodeError as error:
            raise build_decoding_error(file.path, f"{encoding} ({error})") from None
        yield blocks, True


def _find_line_start(content: bytearray, line_index: int) -> int:
    """Return the byte offset of the 0-based line `line_index`, after any byte order mark."""
    offset = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    for line in islice(_LINE.finditer(content, offset), line_index):
        offset = line.end()
    return offset


@kernel
def _scan_quotes(
    content: NDArray[np.uint8], delimiter: int, quote: int, escape: int, is_last: bool
) -> tuple[int, Ints, bool]:
    """Find the row boundaries of `content`, and rewrite its quotes in place as Arrow needs them.

    Spaces before an opening quote are moved inside it, and an escaped quote becomes a doubled one.
    `escape` is -1 if the dialect has none.

    Returns:
        The offset after the last whole row, `Chunk.line_break_rows`, and whether the next row has
        an unclosed quote.
    """
    rows_end = row_number = field_start = offset = whole_row_break_count = 0
    line_break_rows = [0] * 0  # Numba infers the item type from this.
    is_unclosed = False
    while offset < content.size and not is_unclosed:
        byte = content[offset]
        if byte == delimiter:
            field_start = offset + 1
        elif byte in (_CR, _LF):
            rows_end = field_start = offset + 1
            row_number += _is_line_end(content, offset)
            whole_row_break_count = len(line_break_rows)
        elif byte == quote and _has_only_spaces(content, field_start, offset):
            content[offset] = content[field_start]
            content[field_start] = quote
            offset, break_count = _find_closing_quote(content, offset + 1, delimiter, quote, escape)
            for _ in range(break_count):
                line_break_rows.append(row_number)
            if offset >= content.size:
                is_unclosed = is_last
            elif break_count:
                is_unclosed = not _is_field_end(content, offset + 1, delimiter)
        offset += 1
    if is_unclosed or not is_last:
        line_break_rows = line_break_rows[:whole_row_break_count]
    return rows_end, np.array(line_break_rows), is_unclosed


@kernel_function
def _is_line_end(content: NDArray[np.uint8], offset: int) -> bool:
    """Return whether the CR or LF at `offset` is not the first half of a CRLF."""
    return bool(content[offset] == _LF or offset + 1 == content.size or content[offset + 1] != _LF)


@kernel_function
def _is_field_end(content: NDArray[np.uint8], offset: int, delimiter: int) -> bool:
    """Return whether only spaces lie between `offset` and the end of its field."""
    while offset < content.size and content[offset] == _SPACE != delimiter:
        offset += 1
    if offset == content.size:
        return True
    return bool(content[offset] == delimiter or content[offset] in (_CR, _LF))


@kernel_function
def _has_only_spaces(content: NDArray[np.uint8], start: int, stop: int) -> bool:
    while start < stop and content[start] == _SPACE:
        start += 1
    return start == stop


@kernel_function
def _find_closing_quote(
    content: NDArray[np.uint8], offset: int, delimiter: int, quote: int, escape: int
) -> tuple[int, int]:
    """Return the offset of the first closing quote from `offset` on, and the line breaks passed."""
    break_count = 0
    while offset < content.size:
        has_next = offset + 1 < content.size
        is_before_quote = has_next and content[offset + 1] == quote
        if content[offset] == _BACKSLASH and is_before_quote:
            # Escapes may first occur after the sample, as a quote that neither closes nor doubles.
            if not _is_field_end(content, offset + 2, delimiter) and content[offset + 2] != quote:
                escape = _BACKSLASH
            if escape == _BACKSLASH:
                content[offset] = quote
        byte = content[offset]
        if byte == quote and not is_before_quote:
            break
        if byte in (_CR, _LF):
            break_count += _is_line_end(content, offset)
        is_doubled_escape = byte == escape and has_next and content[offset + 1] == escape
        offset += 2 if byte == quote or is_doubled_escape else 1
    return offset, break_count
