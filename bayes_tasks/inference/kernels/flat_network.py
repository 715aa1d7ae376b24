"""Flattening of a network into the arrays that the kernels read.

A *family* is a variable with its parents, and has the index of that variable. All tables are
concatenated in one array, so the index of an entry is `table_offsets[family]` plus the sum of
`state * stride` over the family's members.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.jit import VECTOR_WIDTH, inline_function
from bayes_tasks.inference.elimination_order import find_elimination_order, flatten_ragged
from bayes_tasks.inference.kernels.bitsets import make_bitsets
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents, sort_topologically

# A Gaussian table entry is (mean, variance, log of the peak density). Its counts are (weight, sum,
# sum of squares).
GAUSSIAN_WIDTH = 3


class FlatGraph(NamedTuple):
    """The network's structure. Ragged lists have the layout of `flatten_ragged`."""

    cardinalities: Ints  # By variable; 0 for a Gaussian variable.
    member_offsets: Ints
    members: Ints  # By family: the parents, then the variable itself.
    strides: Ints  # By member: its stride in the family's table.
    table_offsets: Ints  # By family. The padding before the first table is a neutral factor.
    elimination_order: Ints  # The Gaussian variables come last.
    gaussian_indices: Ints  # By variable: its index among the Gaussian variables, or -1.


class Adjacency(NamedTuple):
    """The graph's adjacency. A variable's *rank* is its index in the elimination order."""

    bottom_up_order: Ints  # The variables, children before parents.
    child_offsets: Ints
    children: Ints
    ranks: Ints  # By variable.
    neighbor_sets: Ints  # By rank: the bitset of the ranks that share a family with it.
    family_sets: Ints  # By rank: the bitset of that rank and the ranks of its children.


class FlatTables(NamedTuple):
    """The network's parameters, concatenated."""

    values: Floats
    log_values: Floats
    min_log_values: Floats  # By table: the log of its smallest positive entry; -inf if Gaussian.
    has_zeros: Mask  # By table.


@dataclass(frozen=True)
class NetworkLayout:
    """The arrays that depend on the network's structure and not on its parameters.

    Attributes:
        elimination_cost: The result of `compute_elimination_cost`, in clique entries.
        hub_variable: The variable with the most children, such as a classifier's class. Its axis
            is stored last in every table, so that the entries for all its states are contiguous.
        axis_orders: For each table, its axes in stored order.
    """

    graph: FlatGraph
    adjacency: Adjacency
    elimination_cost: int
    hub_variable: int
    axis_orders: tuple[tuple[int, ...], ...]

    def get_strides(self, variable: int | None) -> Ints:
        """Return the stride of `variable` in each table; 0 in the tables that do not contain it."""
        graph = self.graph
        member_strides = graph.strides * (graph.members == variable)
        return np.add.reduceat(member_strides, graph.member_offsets[:-1])

    def unflatten_counts(self, network: BayesNet, flat_counts: Floats) -> tuple[Floats, ...]:
        """Split `flat_counts` into arrays with the shapes of `BayesNet.counts`."""
        counts_by_table = []
        for variable, table in enumerate(network.tables):
            width = network.cardinalities[variable] or GAUSSIAN_WIDTH
            counts = np.empty((*table.shape[:-1], width))
            stored_view = counts.transpose(self.axis_orders[variable])
            start = self.graph.table_offsets[variable]
            stored_view[...] = flat_counts[start : start + counts.size].reshape(stored_view.shape)
            counts_by_table.append(counts)
        return tuple(counts_by_table)


_layout_cache: WeakKeyDictionary[BayesNet, NetworkLayout] = WeakKeyDictionary()
_table_cache: WeakKeyDictionary[BayesNet, FlatTables] = WeakKeyDictionary()


def get_layout(network: BayesNet) -> NetworkLayout:
    """Return the layout of `network`. Networks of equal structure, as in EM, share one layout."""
    layout = _layout_cache.get(network)
    if layout is None:
        layout = _build_layout(network.cardinalities, network.parents)
        _layout_cache[network] = layout
    return layout


def get_flat_tables(network: BayesNet) -> FlatTables:
    """Return the flattened tables of `network`, which are cached for its lifetime."""
    if network not in _table_cache:
        _table_cache[network] = _flatten_tables(network)
    return _table_cache[network]


@inline_function
def compute_log_density(values: Floats, entry: int, x: float) -> float:
    """Return log N(`x`; mean, variance) for the Gaussian entry at `values[entry]`."""
    return values[entry + 2] - 0.5 * (x - values[entry]) ** 2 / values[entry + 1]


@inline_function
def add_moments(counts: Floats, entry: int, x: float, weight: float) -> None:
    """Add `weight` times (1, `x`, `x`²) to the Gaussian counts at `counts[entry]`."""
    counts[entry] += weight
    counts[entry + 1] += weight * x
    counts[entry + 2] += weight * x * x


@inline_function
def sample_state(weights: Floats, start: int, state_count: int, stride: int, uniform: float) -> int:
    """Sample a state in proportion to `weights[start + state * stride]`, by the inverse CDF."""
    total = 0.0
    for state in range(state_count):
        total += weights[start + state * stride]
    sampled_state = 0
    cumulative = 0.0
    for state in range(state_count - 1):
        cumulative += weights[start + state * stride]
        sampled_state += cumulative <= uniform * total
    return sampled_state


@lru_cache(maxsize=256)
def _build_layout(cardinalities: tuple[int, ...], parents: Parents) -> NetworkLayout:
    families = [(*child_parents, child) for child, child_parents in enumerate(parents)]
    children: list[list[int]] = [[] for _ in cardinalities]
    for child, child_parents in enumerate(parents):
        for parent in child_parents:
            children[parent].append(child)
    hub_variable = max(range(len(children)), key=lambda variable: len(children[variable]))

    axis_orders = []
    strides = []
    table_offsets = [VECTOR_WIDTH]
    for family in families:
        shape = [cardinalities[member] or GAUSSIAN_WIDTH for member in family]
        child = family[-1]
        innermost = hub_variable if cardinalities[child] else child
        is_innermost = [member == innermost for member in family]
        axis_order = tuple(sorted(range(len(family)), key=is_innermost.__getitem__))
        axis_orders.append(axis_order)
        strides += _compute_strides(shape, axis_order)
        table_offsets.append(table_offsets[-1] + prod(shape))

    cardinality_array = np.array(cardinalities, np.int64)
    is_gaussian = cardinality_array == 0
    discrete_order, elimination_cost = find_elimination_order(cardinalities, parents)
    elimination_order = np.concatenate([discrete_order, np.flatnonzero(is_gaussian)])
    member_offsets, members = flatten_ragged(families)
    graph = FlatGraph(
        cardinalities=cardinality_array,
        member_offsets=member_offsets,
        members=members,
        strides=np.array(strides, np.int64),
        table_offsets=np.array(table_offsets, np.int64),
        elimination_order=elimination_order,
        gaussian_indices=np.where(is_gaussian, np.cumsum(is_gaussian) - 1, -1),
    )
    adjacency = _build_adjacency(families, children, np.argsort(elimination_order))
    return NetworkLayout(graph, adjacency, elimination_cost, hub_variable, tuple(axis_orders))


def _compute_strides(shape: list[int], axis_order: tuple[int, ...]) -> list[int]:
    """Return the stride of each axis of `shape` when the axes are stored in `axis_order`."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(axis_order):
        strides[axis] = stride
        stride *= shape[axis]
    return strides


def _build_adjacency(
    families: list[tuple[int, ...]], children: list[list[int]], ranks: Ints
) -> Adjacency:
    top_down_order = sort_topologically(tuple(family[:-1] for family in families))
    neighbor_pairs = ranks[[(a, b) for family in families for a in family for b in family]]
    family_pairs = ranks[[(member, family[-1]) for family in families for member in family]]
    child_offsets, flat_children = flatten_ragged(children)
    return Adjacency(
        bottom_up_order=np.array(top_down_order[::-1], np.int64),
        child_offsets=child_offsets,
        children=flat_children,
        ranks=ranks,
        neighbor_sets=make_bitsets(len(ranks), *neighbor_pairs.T),
        family_sets=make_bitsets(len(ranks), *family_pairs.T),
    )


def _flatten_tables(network: BayesNet) -> FlatTables:
    layout = get_layout(network)
    # Padding at both ends keeps vector loads within the array.
    padding = np.ones(VECTOR_WIDTH)
    flat_tables = []
    for state_count, table, axis_order in zip(
        network.cardinalities, network.tables, layout.axis_orders, strict=True
    ):
        if not state_count:
            log_peaks = -0.5 * np.log(2 * np.pi * table[..., 1:])
            table = np.concatenate([table, log_peaks], axis=-1)
        flat_tables.append(table.transpose(axis_order).ravel())
    values = np.concatenate([padding, *flat_tables, padding])
    if len(values) != layout.graph.table_offsets[-1] + VECTOR_WIDTH:
        raise ValueError("The network's tables do not have the shapes of its families.")

    log_values = np.log(values, out=np.full(len(values), -np.inf), where=values > 0)
    table_starts = layout.graph.table_offsets[:-1]
    is_discrete = layout.graph.cardinalities > 0
    min_log_values = np.minimum.reduceat(np.where(values > 0, log_values, 0), table_starts)
    has_zeros = is_discrete & (np.minimum.reduceat(values, table_starts) <= 0)
    return FlatTables(values, log_values, np.where(is_discrete, min_log_values, -np.inf), has_zeros)
