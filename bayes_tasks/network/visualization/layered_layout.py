"""Layered graph layout with few arc crossings (Sugiyama, Tagawa and Toda, 1981).

An arc that skips layers passes through one *dummy node* of height 0 in each of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

lazy import networkx as nx
lazy from scipy.optimize import isotonic_regression

Arc = tuple[int, int]

# One-sided sweeps consider only the previous layer, which reduces crossings. The two-sided sweeps
# that follow straighten the arcs.
_ONE_SIDED_SWEEPS = 8
_TWO_SIDED_SWEEPS = 4


class LayeredLayout(NamedTuple):
    """A layout, in which the dummy nodes are numbered after the graph's nodes."""

    layers: list[list[int]]  # The nodes of each layer, from top to bottom.
    routes: list[list[int]]  # The nodes on each arc, from parent to child.
    centers: list[float]  # The y coordinate of each node's centre.


def compute_layered_layout(
    heights: Sequence[float], arcs: Sequence[Arc], spacing: float
) -> LayeredLayout:
    """Lay out nodes of `heights`, connected by `arcs`, with at least `spacing` between them."""
    depths = _assign_layers(len(heights), arcs)
    routes = []
    for parent, child in arcs:
        skipped_depths = range(depths[parent] + 1, depths[child])
        dummy_nodes = range(len(depths), len(depths) + len(skipped_depths))
        routes.append([parent, *dummy_nodes, child])
        depths += skipped_depths
    dummy_count = len(depths) - len(heights)
    extents = [height + spacing for height in heights] + [spacing] * dummy_count
    layers = [
        [node for node, depth in enumerate(depths) if depth == layer_depth]
        for layer_depth in sorted(set(depths))
    ]
    centers = _run_barycenter_sweeps(layers, routes, depths, extents)
    top = min(
        center - (extent - spacing) / 2 for center, extent in zip(centers, extents, strict=True)
    )
    return LayeredLayout(layers, routes, [round(center - top, 1) for center in centers])


def _assign_layers(node_count: int, arcs: Sequence[Arc]) -> list[int]:
    """Return each node's layer: after its parents, and next to its children if that is shorter."""
    graph = nx.DiGraph(list(arcs))
    order = list(nx.topological_sort(graph))
    depths = [0] * node_count
    for node in order:
        depths[node] = max((depths[parent] + 1 for parent in graph.pred[node]), default=0)
    for node in reversed(order):
        if graph.out_degree(node) > graph.in_degree(node):
            depths[node] = min(depths[child] for child in graph.succ[node]) - 1
    return depths


def _run_barycenter_sweeps(
    layers: list[list[int]], routes: list[list[int]], depths: list[int], extents: list[float]
) -> list[float]:
    """Sort each of `layers` in place by its neighbours' positions; return each node's centre."""
    neighbors: dict[int, list[int]] = defaultdict(list)
    for route in routes:
        for a, b in pairwise(route):
            neighbors[a].append(b)
            neighbors[b].append(a)
    centers = [0.0] * len(depths)
    for sweep in range(_ONE_SIDED_SWEEPS + _TWO_SIDED_SWEEPS):
        direction = -1 if sweep % 2 else 1
        for layer in layers[::direction]:
            barycenters = {}
            for node in layer:
                anchors = neighbors[node]
                if sweep < _ONE_SIDED_SWEEPS:
                    previous_depth = depths[node] - direction
                    anchors = [anchor for anchor in anchors if depths[anchor] == previous_depth]
                positions = [centers[anchor] for anchor in anchors]
                barycenters[node] = fmean(positions) if positions else centers[node]
            layer.sort(key=barycenters.__getitem__)
            layer_centers = _remove_overlaps(
                [barycenters[node] for node in layer], [extents[node] for node in layer]
            )
            for node, center in zip(layer, layer_centers, strict=True):
                centers[node] = center
    return centers


def _remove_overlaps(targets: Sequence[float], extents: Sequence[float]) -> list[float]:
    """Return the centres closest to `targets` that keep their order and separate the `extents`."""
    packed = [0.0, *accumulate((a + b) / 2 for a, b in pairwise(extents))]
    target_shifts = [target - center for target, center in zip(targets, packed, strict=True)]
    shifts = isotonic_regression(target_shifts).x
    return list((shifts + packed).tolist())
