"""Dictionary encoding of columns of a few short strings, at a quarter of the cost of Arrow's.

Arrow's hashing and comparison branch on each string's length, which the processor mispredicts, so
that encoding costs more than parsing the CSV. Here every string takes the same steps.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Hashes, as_read_only
from bayes_tasks.core.jit import nonallocating_kernel

Indices = NDArray[np.int32]

_MIN_ROWS = 1000
_MAX_DISTINCT_VALUES = 1000
_MAX_STRING_BYTES = 16
_SLOT_COUNT = np.uint64(4096)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# By byte count, the mask that keeps that many low bytes of a 64-bit word.
_BYTE_MASKS = np.array([256**byte_count - 1 for byte_count in range(9)], np.uint64)


def encode_dictionary(strings: pa.StringArray) -> pa.DictionaryArray:
    """Return `strings.dictionary_encode()`, if it is unsliced and its empty strings are null."""
    if len(strings) < _MIN_ROWS:
        return strings.dictionary_encode()
    validity, offset_buffer, data = strings.buffers()
    padded_data = b"".join([data, bytes(8)])
    # An overlapping view: element i is the 64-bit word that starts at byte i.
    words = np.ndarray(len(padded_data) - 7, "<u8", padded_data, strides=1)
    offsets = as_read_only(np.frombuffer(offset_buffer, np.uint32, len(strings) + 1))
    slots = np.zeros((_SLOT_COUNT, 4), np.uint64)
    indices = np.empty(len(strings), np.int32)
    first_rows = np.empty(_MAX_DISTINCT_VALUES, np.int32)
    distinct_count = _factorize_strings(words, offsets, slots, indices, first_rows)
    if not distinct_count:
        return strings.dictionary_encode()
    index_array = pa.Array.from_buffers(pa.int32(), len(strings), [validity, pa.py_buffer(indices)])
    dictionary = strings.take(first_rows[:distinct_count])
    return pa.DictionaryArray.from_arrays(index_array, dictionary, safe=False)


@nonallocating_kernel
def _factorize_strings(
    words: Hashes, offsets: NDArray[np.uint32], slots: Hashes, indices: Indices, first_rows: Indices
) -> int:
    """Fill `indices` by row and `first_rows` by distinct value, and return the distinct count.

    It returns 0 if a string is too long or `first_rows` is full. `slots` is a hash table with
    linear probing. A slot holds a string's length plus one, its first and last word, and its index.
    """
    one = np.uint64(1)
    distinct_count = 0
    slots[0, 0] = one  # The slot of the empty string, which is null.
    for row in range(indices.size):
        start = np.uint64(offsets[row])
        stop = np.uint64(offsets[row + 1])
        length_key = stop - start + one
        word_bytes = min(stop - start, np.uint64(8))
        head = words[start] & _BYTE_MASKS[word_bytes]
        tail = words[stop - word_bytes] & _BYTE_MASKS[word_bytes]
        slot = ((head * _HASH_MULTIPLIER + tail) * _HASH_MULTIPLIER >> np.uint64(52)) % _SLOT_COUNT
        while (slots[slot, 0] ^ length_key) | (slots[slot, 1] ^ head) | (slots[slot, 2] ^ tail):
            if slots[slot, 0]:
                slot = (slot + one) % _SLOT_COUNT
            elif distinct_count == first_rows.size or stop - start > _MAX_STRING_BYTES:
                return 0
            else:
                slots[slot, 0] = length_key
                slots[slot, 1] = head
                slots[slot, 2] = tail
                slots[slot, 3] = distinct_count
                first_rows[distinct_count] = row
                distinct_count += 1
        indices[row] = slots[slot, 3]
    return distinct_count
