"""Splitting each row's unobserved variables into components, and grouping the rows by component.

An unobserved variable without an observed descendant is *barren*: its table sums to 1, so it is
dropped. The other unobserved variables are *relevant*. They form the connected *components* of the
moral graph, each of which can be summed out independently. Most components are small and occur in
many rows, which share one plan and are solved together.

Sets of variables and of families are bitsets, indexed by rank in the elimination order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats, Ints, Mask
from bayes_tasks.core.jit import as_int, inline_function, inline_once_function, nonallocating_kernel
from bayes_tasks.inference.kernels.bitsets import count_words, find_lowest_member, get_bit_mask
from bayes_tasks.inference.kernels.flat_network import Adjacency
from bayes_tasks.inference.kernels.request import KernelRequest

IndexPairs = NDArray[np.int32]


class Components(NamedTuple):
    """The distinct components of a block of rows.

    Attributes:
        component_count: Shape (1,). The other arrays have spare capacity.
        keys: Shape (components, 2 * words): the bitset of the variables, then that of the families.
        row_offsets: With `rows`, a ragged list of the rows in which each component occurs.
        solve_order: The components, sorted by their first variable, so that the terms of a row are
            summed in the same order whichever other rows are in the block.
    """

    component_count: Ints
    keys: Ints
    row_offsets: Ints
    rows: Ints
    solve_order: Ints


class SearchBuffers(NamedTuple):
    """Scratch buffers for `find_components`."""

    is_barren: NDArray[np.uint8]  # (variables, rows)
    relevant_sets: Ints  # (words, rows)
    barren_sets: Ints  # (words, rows)
    needed_families: Ints  # (words,)
    seeds: Ints  # (words,): the members of those families. Every search starts at one of them.
    unvisited: Ints  # (words,): the current row's relevant variables that are in no component yet.
    frontier: Ints  # (words,): variables of the current component with unexplored neighbours.
    hash_table: NDArray[np.int32]  # Component indices; -1 in an empty slot.
    first_ranks: IndexPairs  # (components, 2): the rank of its first variable, and its index.
    occurrences: IndexPairs  # (occurrences, 2): a component, and a row in which it occurs.
    first_rank_offsets: Ints


def allocate_search_buffers(
    variable_count: int, row_count: int, missing_count: int
) -> tuple[SearchBuffers, Components]:
    """Allocate buffers for a block of `row_count` rows with at most `missing_count` missing values.

    The large buffers are uninitialised, so only the pages that are written consume memory.
    """
    word_count = count_words(variable_count)
    relevant_sets, barren_sets = np.empty((2, word_count, row_count), np.int64)
    needed_families, seeds, unvisited, frontier = np.zeros((4, word_count), np.int64)
    first_ranks, occurrences = np.empty((2, missing_count + 1, 2), np.int32)
    slot_count = 1 << (missing_count + missing_count // 4).bit_length()
    buffers = SearchBuffers(
        is_barren=np.empty((variable_count, row_count), np.uint8),
        relevant_sets=relevant_sets,
        barren_sets=barren_sets,
        needed_families=needed_families,
        seeds=seeds,
        unvisited=unvisited,
        frontier=frontier,
        hash_table=np.empty(slot_count, np.int32),
        first_ranks=first_ranks,
        occurrences=occurrences,
        first_rank_offsets=np.empty(variable_count + 2, np.int64),
    )
    keys = np.empty((missing_count + 1, 2 * word_count), np.int64)
    row_offsets, rows, solve_order = np.empty((3, missing_count + 2), np.int64)
    return buffers, Components(np.zeros(1, np.int64), keys, row_offsets, rows, solve_order)


@nonallocating_kernel
def find_components(
    adjacency: Adjacency,
    request: KernelRequest,
    codes: Codes,
    log_factors: Floats,
    buffers: SearchBuffers,
    components: Components,
) -> None:
    """Write to `components` the components of `codes` that contain a needed family.

    Rows whose `log_factors` are -inf are impossible, and are skipped.
    """
    word_count = len(buffers.needed_families)
    _classify_missing_values(adjacency, request.is_kept, codes, buffers)
    buffers.needed_families[:] = 0
    buffers.seeds[:] = 0
    buffers.hash_table[:] = -1
    for family, rank in enumerate(adjacency.ranks):
        if request.is_needed[family]:
            buffers.needed_families[rank >> 6] |= get_bit_mask(rank)
    for rank in range(len(adjacency.ranks)):
        for word in range(word_count):
            if adjacency.family_sets[rank, word] & buffers.needed_families[word]:
                buffers.seeds[rank >> 6] |= get_bit_mask(rank)

    # A constant word count lets the compiler remove the loops over words.
    if word_count == 1:
        totals = _scan_rows(adjacency, buffers, components.keys, log_factors, as_int(1))
    else:
        totals = _scan_rows(adjacency, buffers, components.keys, log_factors, word_count)
    component_count, occurrence_count = totals
    components.component_count[0] = component_count
    row_offsets = components.row_offsets[: component_count + 2]
    _group_pairs(buffers.occurrences[:occurrence_count], row_offsets, components.rows)
    first_ranks = buffers.first_ranks[:component_count]
    _group_pairs(first_ranks, buffers.first_rank_offsets, components.solve_order)


@inline_once_function
def _classify_missing_values(
    adjacency: Adjacency, is_kept: Mask, codes: Codes, buffers: SearchBuffers
) -> None:
    """Fill `buffers.relevant_sets` and `buffers.barren_sets`, vectorised over the rows."""
    row_count = codes.shape[1]
    for word in range(len(buffers.needed_families)):
        for row in range(row_count):
            buffers.relevant_sets[word, row] = 0
            buffers.barren_sets[word, row] = 0
    for variable in adjacency.bottom_up_order:
        is_barren = buffers.is_barren[variable]
        column = codes[variable]
        can_drop = np.uint8(not is_kept[variable])
        for row in range(row_count):
            is_barren[row] = np.uint8(column[row] < 0) & can_drop
        for i in range(adjacency.child_offsets[variable], adjacency.child_offsets[variable + 1]):
            is_child_barren = buffers.is_barren[adjacency.children[i]]
            for row in range(row_count):
                is_barren[row] &= is_child_barren[row]
        rank = adjacency.ranks[variable]
        relevant_words = buffers.relevant_sets[rank >> 6]
        barren_words = buffers.barren_sets[rank >> 6]
        for row in range(row_count):
            is_relevant = np.uint8(column[row] < 0) ^ is_barren[row]
            relevant_words[row] |= np.int64(is_relevant) << (rank & 63)
            barren_words[row] |= np.int64(is_barren[row]) << (rank & 63)


@inline_function
def _scan_rows(
    adjacency: Adjacency, buffers: SearchBuffers, keys: Ints, log_factors: Floats, word_count: int
) -> tuple[int, int]:
    """Split each row's relevant set into components, and write the distinct ones to `keys`.

    Returns:
        The number of distinct components, and the number of their occurrences.
    """
    component_count = as_int(0)
    occurrence_count = as_int(0)
    unvisited = buffers.unvisited
    for row in range(len(log_factors)):
        for word in range(word_count):
            unvisited[word] = buffers.relevant_sets[word, row] * (log_factors[row] > -np.inf)
        for word in range(word_count):
            while unvisited[word] & buffers.seeds[word]:
                seed = find_lowest_member(word, unvisited[word] & buffers.seeds[word])
                key = keys[component_count]
                _expand_component(adjacency, seed, unvisited, buffers.frontier, key, word_count)
                needed_bits = key_hash = first_rank = as_int(0)
                for i in range(word_count - 1, -1, -1):
                    first_rank = find_lowest_member(i, key[i]) if key[i] else first_rank
                    key[word_count + i] &= ~buffers.barren_sets[i, row]
                    needed_bits |= key[word_count + i] & buffers.needed_families[i]
                    key_hash = _mix_hash(_mix_hash(key_hash + key[i]) + key[word_count + i])
                if needed_bits:
                    buffers.first_ranks[component_count, 0] = first_rank
                    buffers.first_ranks[component_count, 1] = component_count
                    component = _intern_key(
                        buffers.hash_table, keys, key_hash, component_count, 2 * word_count
                    )
                    component_count += component == component_count
                    buffers.occurrences[occurrence_count, 0] = component
                    buffers.occurrences[occurrence_count, 1] = row
                    occurrence_count += 1
    return component_count, occurrence_count


@inline_function
def _expand_component(
    adjacency: Adjacency, rank: int, unvisited: Ints, frontier: Ints, key: Ints, word_count: int
) -> None:
    """Move the component of `rank` from `unvisited` to `key`, and add its families to `key`."""
    for word in range(2 * word_count):
        key[word] = 0
    unvisited[rank >> 6] &= ~get_bit_mask(rank)
    while rank >= 0:
        key[rank >> 6] |= get_bit_mask(rank)
        frontier[rank >> 6] &= ~get_bit_mask(rank)
        neighbors = adjacency.neighbor_sets[rank]
        families = adjacency.family_sets[rank]
        rank = -1
        for word in range(word_count):
            key[word_count + word] |= families[word]
            frontier[word] |= neighbors[word] & unvisited[word]
            unvisited[word] &= ~neighbors[word]
            rank = find_lowest_member(word, frontier[word]) if frontier[word] else rank


@inline_function
def _mix_hash(value: int) -> int:
    return (value ^ (value >> 32)) * 0x2545F4914F6CDD1D


@inline_function
def _intern_key(
    hash_table: NDArray[np.int32], keys: Ints, key_hash: int, new_index: int, key_length: int
) -> int:
    """Return the index of a stored key equal to `keys[new_index]`, storing that one if needed."""
    slot = key_hash >> 32
    while True:
        slot = (slot + 1) & (len(hash_table) - 1)
        stored_index = as_int(hash_table[slot])
        if stored_index < 0:
            hash_table[slot] = new_index
            return new_index
        difference = 0
        for word in range(key_length):
            difference |= keys[stored_index, word] ^ keys[new_index, word]
        if not difference:
            return stored_index


@inline_function
def _group_pairs(pairs: IndexPairs, offsets: Ints, items: Ints) -> None:
    """Counting-sort the (group, item) `pairs` into the ragged list (`offsets`, `items`)."""
    offsets[:] = 0
    for i in range(len(pairs)):
        offsets[pairs[i, 0] + 2] += 1
    for group in range(2, len(offsets)):
        offsets[group] += offsets[group - 1]
    for i in range(len(pairs)):
        items[offsets[pairs[i, 0] + 1]] = pairs[i, 1]
        offsets[pairs[i, 0] + 1] += 1
