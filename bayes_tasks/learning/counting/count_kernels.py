"""Compiled loops that count states within a block of rows.

Both counting methods, direct accumulation and the bit scan, start from one key per row: the index
of the row's configuration of a family. They then count the states of other variables under each
key. There are no bounds checks: encoding has validated the codes, and `row_blocks` allocates the
outputs.
"""

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats, Ints
from bayes_tasks.core.jit import add_bits, kernel

BitRows = NDArray[np.uint64]
BitCounts = NDArray[np.int32]
Keys = NDArray[np.int32]

WORD_BITS = 64
# The keys of this many rows fit in the L1 cache.
_TILE_ROWS = 2048
_MAX_BYTE_COUNT = 255


@kernel
def compute_row_keys(
    codes: Codes, start: int, stop: int, family: Ints, cardinalities: Ints
) -> Keys:
    """Return the mixed-radix index of the states of `family` for rows `start` to `stop`.

    The key is -1 where a variable of `family` is missing.
    """
    keys = np.zeros(stop - start, np.int32)
    for variable in family:
        column = codes[variable, start:stop]
        state_count = np.int32(cardinalities[variable])
        for row in range(keys.size):
            # `>> 31` gives -1 for a missing value without a branch. The casts keep 32-bit lanes.
            key = keys[row]
            code = np.int32(column[row])
            keys[row] = np.int32(key * state_count + code) | np.int32(np.int32(key | code) >> 31)
    return keys


@kernel
def accumulate_counts(keys: Keys, column: Codes, weights: Floats, counts: Floats) -> None:
    """Add each row's weight to `counts[key, code]`, where `column` holds the codes.

    Empty `weights` mean a weight of one. Rows with a negative key or code are skipped.
    """
    configuration_count, state_count = counts.shape
    # Consecutive rows go to separate copies of a small table, so that no addition waits for the
    # previous one. One extra entry receives the rows that are skipped.
    shift = 2 if 16 * counts.size < keys.size else 0
    copies = np.zeros((counts.size + 1) << shift)
    entries = np.empty(_TILE_ROWS, np.uint32)
    for start in range(0, keys.size, _TILE_ROWS):
        tile_keys = keys[start : start + _TILE_ROWS]
        tile_codes = column[start : start + _TILE_ROWS]
        for row in range(tile_keys.size):
            key = tile_keys[row]
            code = tile_codes[row]
            entry = counts.size if (key | code) < 0 else key * state_count + code
            entries[row] = (entry << shift) + (row & ((1 << shift) - 1))
        if weights.size:
            tile_weights = weights[start : start + _TILE_ROWS]
            for row in range(tile_keys.size):
                copies[entries[row]] += tile_weights[row]
        else:
            for row in range(tile_keys.size):
                copies[entries[row]] += 1.0
    for key in range(configuration_count):
        for code in range(state_count):
            for copy in range(1 << shift):
                counts[key, code] += copies[((key * state_count + code) << shift) + copy]


@kernel
def pack_rows(
    codes: Codes, start: int, first_states: Ints, bit_offsets: Ints, bits: BitRows
) -> None:
    """Write the one-hot encoding of the rows from `start` into `bits`, shape (rows, words).

    State `s` of variable `v` sets bit `bit_offsets[v] + s - first_states[v]`. States below
    `first_states[v]` have no bit.
    """
    row_count, word_count = bits.shape
    tile = np.empty(_TILE_ROWS, np.uint64)
    for tile_start in range(0, row_count, _TILE_ROWS):
        tile_length = min(_TILE_ROWS, row_count - tile_start)
        for word in range(word_count):
            tile[:] = 0
            for variable in range(first_states.size):
                offset = bit_offsets[variable] - word * WORD_BITS
                first_state = first_states[variable]
                if offset >= WORD_BITS or bit_offsets[variable + 1] <= word * WORD_BITS:
                    continue
                column = codes[variable, start + tile_start : start + tile_start + tile_length]
                for row in range(tile_length):
                    bit = np.uint64(offset + column[row] - first_state)
                    is_set = (column[row] >= first_state) & (bit < np.uint64(WORD_BITS))
                    tile[row] |= np.uint64(is_set) << (bit & np.uint64(WORD_BITS - 1))
            for row in range(tile_length):
                bits[tile_start + row, word] = tile[row]


@kernel
def sum_bits(keys: Keys, bits: BitRows, skipped_key: int, sums: BitCounts) -> None:
    """Add each row of `bits` to `sums[key + 1]`, except the rows whose key is `skipped_key`.

    The last column of `sums` counts the rows. Bits accumulate in byte counters, 64 per vector
    addition, which are flushed to `sums` before they can overflow. The cost per row does not depend
    on the number of keys.
    """
    word_count = bits.shape[1]
    byte_counters = np.zeros((sums.shape[0], word_count * WORD_BITS), np.uint8)
    pending_counts = np.zeros(sums.shape[0], np.int32)
    selected_rows = np.empty(_TILE_ROWS, np.uint32)
    for start in range(0, keys.size, _TILE_ROWS):
        selected_count = np.uint64(0)
        for row in range(np.uint64(start), np.uint64(min(start + _TILE_ROWS, keys.size))):
            selected_rows[selected_count] = row
            selected_count += np.uint64(keys[row] != skipped_key)
        for index in range(selected_count):
            row = selected_rows[index]
            slot = np.uint32(keys[row] + 1)
            for word in range(word_count):
                add_bits(byte_counters, slot * word_count + word, bits[row, word])
            pending_counts[slot] += 1
            if pending_counts[slot] == _MAX_BYTE_COUNT:
                for bit in range(word_count * WORD_BITS):
                    sums[slot, bit] += byte_counters[slot, bit]
                    byte_counters[slot, bit] = 0
                sums[slot, -1] += _MAX_BYTE_COUNT
                pending_counts[slot] = 0
    for key in range(pending_counts.size):
        for bit in range(word_count * WORD_BITS):
            sums[key, bit] += byte_counters[key, bit]
        sums[key, -1] += pending_counts[key]


@kernel
def sum_bits_by_difference(keys: Keys, bits: BitRows, totals: BitCounts, sums: BitCounts) -> None:
    """Fill `sums` as `sum_bits` does, without reading the rows of the most frequent key.

    That key's sums are `totals`, the sums over all rows, minus those of the other keys.
    """
    sampled_counts = np.zeros(sums.shape[0], np.int32)
    for row in range(0, keys.size, 1 + keys.size // 256):
        sampled_counts[keys[row] + 1] += 1
    mode_slot = 0
    for slot in range(sampled_counts.size):
        if sampled_counts[slot] > sampled_counts[mode_slot]:
            mode_slot = slot
    sum_bits(keys, bits, mode_slot - 1, sums)
    remainder = totals.copy()
    for slot in range(sampled_counts.size):
        for bit in range(remainder.size):
            remainder[bit] -= sums[slot, bit]
    for bit in range(remainder.size):
        sums[mode_slot, bit] = remainder[bit]


@kernel
def unpack_sums(
    sums: BitCounts,
    first_states: Ints,
    bit_offsets: Ints,
    candidates: Ints,
    weight: float,
    counts: Floats,
) -> None:
    """Write `weight` times the `sums` of `candidates` into `counts`, shape (keys, their states).

    A first state that has no bit gets the rows that no other state accounts for.
    """
    for key in range(counts.shape[0]):
        bit_sums = sums[key + 1]
        key_counts = counts[key]
        if bit_sums[-1] == 0:
            continue
        column = 0
        for variable in candidates:
            first_column = column
            remainder = bit_sums[-1]
            column += first_states[variable]
            for bit in range(bit_offsets[variable], bit_offsets[variable + 1]):
                key_counts[column] = weight * bit_sums[bit]
                remainder -= bit_sums[bit]
                column += 1
            if first_states[variable]:
                key_counts[first_column] = weight * remainder


@kernel
def accumulate_products(
    keys: Keys, left: Floats, right: Floats, weights: Floats, sums: Floats
) -> None:
    """Add the weighted outer product of `left[row]` and `right[row]` to `sums[keys[row]]`."""
    for row in range(keys.size):
        if keys[row] >= 0:
            for i in range(left.shape[1]):
                factor = weights[row] * left[row, i]
                row_sums = sums[keys[row], i]
                for j in range(right.shape[1]):
                    row_sums[j] += factor * right[row, j]
