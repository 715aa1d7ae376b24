"""Elimination orders by the weighted min-fill heuristic, and their costs in clique entries."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.jit import inline_function, inline_once_function, nonallocating_kernel
from bayes_tasks.inference.kernels.bitsets import count_words, find_lowest_member, get_bit_mask
from bayes_tasks.network.bayes_net import find_linear_variables
from bayes_tasks.network.dag import Parents

# Learned networks stay within this cost, so that even a row without evidence takes milliseconds.
MAX_ELIMINATION_COST = 1 << 22
# The cost of one linear Gaussian case, in clique entries per variable.
CASE_COST_PER_VARIABLE = 4

# Clique sizes saturate here, since any larger clique is equally intractable.
_MAX_CLIQUE_SIZE = 1e18
# A score packs the fill weight into its upper 32 bits and the clique size into its lower 32 bits.
_MAX_SCORED_FILL = 1 << 30
_MAX_SCORED_SIZE = 4e9
# Each clique adds at most this to a variable's load, so that the sum cannot overflow.
_MAX_CLIQUE_LOAD = 1e14
# Sentinel scores.
_STALE = -1
_ELIMINATED = np.iinfo(np.int64).max


class OrderingBuffers(NamedTuple):
    """Scratch buffers for `order_by_min_fill`, which numbers its variables as *nodes* from 0."""

    node_by_variable: Ints  # -1 for a variable that is not being ordered.
    variables: Ints  # By node.
    cardinalities: Ints  # By node.
    neighbor_sets: Ints  # By node, a bitset. An eliminated node retains the members of its clique.
    scores: Ints  # By node.
    loads: Ints  # By node: the total size of the cliques that contain it.
    neighbors: Ints  # The output of the last call of `_list_neighbors`.

    @staticmethod
    def allocate(variable_count: int) -> OrderingBuffers:
        """Allocate buffers for a network with `variable_count` variables."""
        nodes, variables, cardinalities, scores, loads, neighbors = np.full((6, variable_count), -1)
        neighbor_sets = np.empty((variable_count, count_words(variable_count)), np.int64)
        return OrderingBuffers(
            nodes, variables, cardinalities, neighbor_sets, scores, loads, neighbors
        )


def compute_elimination_cost(cardinalities: Ints | tuple[int, ...], parents: Parents) -> int:
    """Return the total number of clique entries when every variable is eliminated.

    This is an upper bound on the cost of any row. A row with few missing values costs far less,
    because only its unobserved variables are eliminated. If `parents` has arcs between Gaussian
    variables, the cost includes the cases of `linear_gaussian.py`.

    >>> compute_elimination_cost((2, 3, 4), ((), (0,), (1,)))
    22
    """
    _, cost = find_elimination_order(cardinalities, parents)
    if linear_variables := find_linear_variables(cardinalities, parents):
        linear_parents = {parent for child in linear_variables for parent in parents[child]}
        case_count = prod(int(cardinalities[parent]) or 1 for parent in linear_parents)
        cost += case_count * len(cardinalities) * CASE_COST_PER_VARIABLE
    return cost


def find_elimination_order(
    cardinalities: Ints | tuple[int, ...], parents: Parents
) -> tuple[Ints, int]:
    """Return an elimination order of the discrete variables, and its cost in clique entries."""
    cardinalities = np.array(cardinalities, np.int64)
    families = [(*child_parents, child) for child, child_parents in enumerate(parents)]
    member_offsets, members = flatten_ragged(families)
    variables = np.arange(len(cardinalities))
    order = variables[cardinalities > 0]
    buffers = OrderingBuffers.allocate(len(variables))
    cost, _ = order_by_min_fill(buffers, cardinalities, member_offsets, members, order, variables)
    return order, int(cost)


def flatten_ragged(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    """Return `(offsets, items)` such that `lists[i]` is `items[offsets[i] : offsets[i + 1]]`."""
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    return offsets, np.fromiter(chain.from_iterable(lists), np.int64, offsets[-1])


@nonallocating_kernel
def order_by_min_fill(
    buffers: OrderingBuffers,
    cardinalities: Ints,
    member_offsets: Ints,
    members: Ints,
    order: Ints,
    families: Ints,
) -> tuple[float, int]:
    """Sort `order` in place, choosing next the variable whose fill-in edges weigh least.

    Two variables are neighbours if both are members of one of `families`.

    Returns:
        The total number of clique entries, and the best variable to condition on.
    """
    node_count = len(order)
    word_count = (node_count + 63) // 64
    for node in range(node_count):
        buffers.node_by_variable[order[node]] = node
        buffers.variables[node] = order[node]
        buffers.cardinalities[node] = cardinalities[order[node]]
        buffers.scores[node] = _STALE
        buffers.loads[node] = 0
        for word in range(word_count):
            buffers.neighbor_sets[node, word] = 0
    _build_moral_graph(buffers, member_offsets, members, families)

    cost = 0.0
    for position in range(node_count):
        best_node = 0
        for node in range(node_count):
            if buffers.scores[node] == _STALE:
                buffers.scores[node] = _score_node(buffers, node, word_count)
            if buffers.scores[node] < buffers.scores[best_node]:
                best_node = node
        order[position] = buffers.variables[best_node]
        cost += _eliminate_node(buffers, best_node, word_count)

    cutset_variable = (
        _choose_cutset_variable(buffers, order, cost, word_count) if node_count else -1
    )
    for variable in order:
        buffers.node_by_variable[variable] = -1
    return cost, cutset_variable


@inline_once_function
def _build_moral_graph(
    buffers: OrderingBuffers, member_offsets: Ints, members: Ints, families: Ints
) -> None:
    for family in families:
        for i in range(member_offsets[family], member_offsets[family + 1]):
            for j in range(member_offsets[family], member_offsets[family + 1]):
                a = buffers.node_by_variable[members[i]]
                b = buffers.node_by_variable[members[j]]
                if a >= 0 and b >= 0 and a != b:
                    buffers.neighbor_sets[a, b >> 6] |= get_bit_mask(b)


@inline_function
def _list_neighbors(
    buffers: OrderingBuffers, node: int, word_count: int, max_size: float
) -> tuple[int, float]:
    """Write the neighbours of `node` to `buffers.neighbors` until their clique exceeds `max_size`.

    Returns:
        The number of neighbours written, and the size of their clique with `node`.
    """
    degree = 0
    clique_size = float(buffers.cardinalities[node])
    for word in range(word_count):
        bits = buffers.neighbor_sets[node, word]
        while bits and clique_size <= max_size:
            buffers.neighbors[degree] = find_lowest_member(word, bits)
            clique_size *= buffers.cardinalities[buffers.neighbors[degree]]
            degree += 1
            bits &= bits - 1
    return degree, min(clique_size, _MAX_CLIQUE_SIZE)


@inline_once_function
def _score_node(buffers: OrderingBuffers, node: int, word_count: int) -> int:
    """Return the weight of the fill-in edges of `node`, with its clique size as the tie-breaker."""
    degree, clique_size = _list_neighbors(buffers, node, word_count, _MAX_CLIQUE_SIZE)
    if clique_size == _MAX_CLIQUE_SIZE:
        return _ELIMINATED - 1
    fill_weight = 0
    for i in range(degree):
        for j in range(i):
            a, b = buffers.neighbors[i], buffers.neighbors[j]
            if not buffers.neighbor_sets[a, b >> 6] & get_bit_mask(b):
                fill_weight += buffers.cardinalities[a] * buffers.cardinalities[b]
    return (min(fill_weight, _MAX_SCORED_FILL) << 32) + int(min(clique_size, _MAX_SCORED_SIZE))


@inline_once_function
def _eliminate_node(buffers: OrderingBuffers, node: int, word_count: int) -> float:
    """Remove `node`, connect its neighbours and mark changed scores; return its clique size."""
    degree, clique_size = _list_neighbors(buffers, node, word_count, np.inf)
    neighbor_sets = buffers.neighbor_sets
    load = int(min(clique_size, _MAX_CLIQUE_LOAD))
    buffers.scores[node] = _ELIMINATED
    buffers.loads[node] += load
    for neighbor in buffers.neighbors[:degree]:
        neighbor_sets[neighbor, node >> 6] &= ~get_bit_mask(node)
        buffers.scores[neighbor] = _STALE
        buffers.loads[neighbor] += load
    for i in range(degree):
        for j in range(i):
            a, b = buffers.neighbors[i], buffers.neighbors[j]
            if neighbor_sets[a, b >> 6] & get_bit_mask(b):
                continue
            neighbor_sets[a, b >> 6] |= get_bit_mask(b)
            neighbor_sets[b, a >> 6] |= get_bit_mask(a)
            for word in range(word_count):
                common_neighbors = neighbor_sets[a, word] & neighbor_sets[b, word]
                while common_neighbors:
                    buffers.scores[find_lowest_member(word, common_neighbors)] = _STALE
                    common_neighbors &= common_neighbors - 1
    return clique_size


@inline_once_function
def _choose_cutset_variable(
    buffers: OrderingBuffers, order: Ints, total_cost: float, word_count: int
) -> int:
    """Return the variable with the highest load in the clique at half of `total_cost`.

    Conditioning on it shrinks a dominant clique, or else splits a long elimination in two.
    """
    cumulative_cost = 0.0
    best_node = 0
    degree = 0
    for variable in order:
        best_node = buffers.node_by_variable[variable]
        degree, clique_size = _list_neighbors(buffers, best_node, word_count, np.inf)
        cumulative_cost += clique_size
        if cumulative_cost >= total_cost / 2:
            break
    for neighbor in buffers.neighbors[:degree]:
        if buffers.loads[neighbor] > buffers.loads[best_node]:
            best_node = neighbor
    return int(buffers.variables[best_node])
