"""Hashes of values and rows. Stores hold them, so they are implemented here and never change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Floats, Hashes, as_read_only
from bayes_tasks.core.jit import kernel
from bayes_tasks.parsing import text
from bayes_tasks.parsing.column_names import match_columns, normalize_column_name
from bayes_tasks.parsing.money import convert_money_to_cents
from bayes_tasks.parsing.parsed_column import INT96_KEY, MAX_EXACT_INTEGER, ParsedColumn
from bayes_tasks.parsing.read_settings import ReadSettings


def hash_rows(
    table: pa.Table, columns: Sequence[str], settings: ReadSettings, exact: bool = False
) -> Hashes:
    """Return a hash of each row's values in `columns`, independent of file format and column order.

    Missing values and absent or nested columns contribute nothing, so a row without values has the
    hash 0. With `exact`, which is for ids, `007` differs from `7` and `a` from `A`.
    """
    row_hashes = np.zeros(table.num_rows, np.uint64)
    names = match_columns(columns, table.column_names).values()
    table = convert_money_to_cents(table, names)
    for name in names:
        if pa.types.is_nested(table[name].type):
            continue
        column = ParsedColumn.from_table(table, name, settings)
        if INT96_KEY in (table.field(name).metadata or {}):
            # The stored hashes of INT96 timestamps are those of their text with nine decimals.
            padded = pc.replace_substring_regex(column.raw_text, r"\.\d{6}$", r"\0000")
            column = ParsedColumn(padded, column.rules)
        hashes = hash_strings(column.identifiers) if exact else hash_normalized_values(column)
        hashes = mix_hashes(hashes, xxhash.xxh64_intdigest(normalize_column_name(name).encode()))
        hashes[column.missing_token_mask if exact else column.missing_mask] = 0
        row_hashes += column.expand_to_rows(hashes, 0)
    return row_hashes


def hash_normalized_values(column: ParsedColumn) -> Hashes:
    """Return a hash of each of `column.values` that ignores case and the format of numbers."""
    hashes = hash_numbers(as_read_only(column.numbers))
    is_label = ~column.lossless_number_mask & ~column.missing_mask
    if is_label.any():
        labels = column.select_values(is_label)
        keys = text.normalize_labels(labels.raw_text)
        numbers = np.where(np.abs(labels.numbers) < MAX_EXACT_INTEGER, labels.numbers, np.nan)
        numbers[text.is_in(keys, text.TRUE_TOKENS)] = 1
        numbers[text.is_in(keys, text.FALSE_TOKENS)] = 0
        number_hashes = hash_numbers(as_read_only(numbers))
        hashes[is_label] = np.where(np.isnan(numbers), hash_strings(keys), number_hashes)
    return hashes


def hash_strings(strings: pa.Array) -> Hashes:
    """Return the 64-bit FNV-1a hash of the UTF-8 bytes of each of `strings`."""
    if not len(strings):
        return np.zeros(0, np.uint64)
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, strings.offset + len(strings) + 1)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    return _compute_fnv1a(as_read_only(data), as_read_only(offsets[strings.offset :]))


def mix_hashes(hashes: Hashes, salt: int) -> Hashes:
    """Mix `salt` into `hashes` in place and return them, so that sums over columns differ."""
    _apply_splitmix64(hashes, np.uint64(salt))
    return hashes


@kernel
def hash_numbers(numbers: Floats) -> Hashes:
    """Return the bits of `numbers`, non-integers rounded to single precision as re-saving may."""
    rounded = np.empty(numbers.size)
    for index in range(numbers.size):
        number = numbers[index] + 0.0  # Turns -0.0 into 0.0.
        rounded[index] = number if number == np.floor(number) else np.float32(number)
    return rounded.view(np.uint64)


@kernel
def _compute_fnv1a(data: NDArray[np.uint8], offsets: NDArray[np.int32]) -> Hashes:
    hashes = np.empty(offsets.size - 1, np.uint64)
    for index in range(hashes.size):
        state = np.uint64(0xCBF29CE484222325)
        for byte in data[offsets[index] : offsets[index + 1]]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[index] = state
    return hashes


@kernel
def _apply_splitmix64(hashes: Hashes, salt: np.uint64) -> None:
    for index in range(hashes.size):
        state = hashes[index] ^ salt
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[index] = state ^ (state >> np.uint64(31))
