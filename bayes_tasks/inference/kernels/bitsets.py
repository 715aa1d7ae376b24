"""Sets of small integers, stored as the bits of 64-bit words."""

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.jit import count_trailing_zeros, inline_function


def make_bitsets(set_count: int, set_indices: Ints, members: Ints) -> Ints:
    """Return `set_count` bitsets, (sets, words), where set `set_indices[i]` holds `members[i]`."""
    bitsets = np.zeros((set_count, count_words(set_count)), np.int64)
    np.bitwise_or.at(bitsets, (set_indices, members >> 6), 1 << (members & 63))
    return bitsets


def count_words(bit_count: int) -> int:
    """Return the number of 64-bit words that hold `bit_count` bits."""
    return (bit_count + 63) // 64


@inline_function
def get_bit_mask(member: int) -> int:
    """Return the mask of `member` within word `member >> 6`."""
    return 1 << (member & 63)


@inline_function
def find_lowest_member(word_index: int, bits: int) -> int:
    """Return the smallest member in `bits`, the nonzero word at `word_index`.

    `bits & (bits - 1)` removes that member.
    """
    return word_index * 64 + count_trailing_zeros(bits)
