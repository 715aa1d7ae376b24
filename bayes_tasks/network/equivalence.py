"""Markov equivalence classes of DAGs, represented as partially directed graphs.

Two DAGs are equivalent if and only if they have the same skeleton and the same unshielded colliders
(Verma and Pearl, 1990).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from bayes_tasks.core.errors import InputError
from bayes_tasks.network.dag import Dag, Parents


@dataclass(frozen=True)
class Pattern:
    """A Markov equivalence class, also called a CPDAG.

    Attributes:
        nodes: The names of the nodes, sorted.
        arcs: The (parent, child) pairs that have the same direction in every DAG of the class.
        edges: The adjacent pairs whose direction differs among those DAGs.

    >>> pattern = Pattern.of(Dag([("a", "c"), ("b", "c"), ("c", "d"), ("e", "a")]))
    >>> pattern.arcs
    (('a', 'c'), ('b', 'c'), ('c', 'd'))
    >>> pattern.edges
    (('a', 'e'),)
    """

    nodes: tuple[str, ...]
    arcs: tuple[tuple[str, str], ...]
    edges: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, dag: Dag) -> Pattern:
        """Return the equivalence class of `dag`."""
        names = sorted(dag.nodes)
        graph = Pdag.from_dag(dag.to_parents(names))
        arcs = tuple((names[parent], names[child]) for parent, child in graph.arcs)
        edges = tuple((names[a], names[b]) for a, b in graph.edges)
        return cls(tuple(names), arcs, edges)

    def to_dag(self) -> Dag:
        """Return one DAG of the class."""
        index_by_name = {name: index for index, name in enumerate(self.nodes)}
        skeleton = [(index_by_name[a], index_by_name[b]) for a, b in (*self.arcs, *self.edges)]
        graph = Pdag(len(self.nodes), skeleton)
        for parent, child in self.arcs:
            graph.orient_edge(index_by_name[parent], index_by_name[child])
        parents = graph.find_consistent_extension()
        if parents is None:
            raise InputError("No DAG has this pattern: any orientation adds a cycle or a collider.")
        return Dag.from_parents(self.nodes, parents)


def are_equivalent(first: Dag, second: Dag) -> bool:
    """Return whether `first` and `second` encode the same conditional independences.

    No observational data can distinguish equivalent graphs.
    """
    return hamming_distance(first, second) == 0


def hamming_distance(first: Dag, second: Dag) -> int:
    """Return the number of node pairs on which the patterns of `first` and `second` differ.

    This is the structural Hamming distance (Tsamardinos et al., 2006).
    """
    first_pattern, second_pattern = Pattern.of(first), Pattern.of(second)
    differing_arcs = set(first_pattern.arcs) ^ set(second_pattern.arcs)
    differing_edges = set(first_pattern.edges) ^ set(second_pattern.edges)
    return len({frozenset(pair) for pair in differing_arcs | differing_edges})


class Pdag:
    """A mutable partially directed acyclic graph over variable indices.

    Attributes:
        adjacent: For each node, its parents, children and neighbours.
        neighbors: For each node, the nodes that share an undirected edge with it.
        parents: For each node, the nodes that have an arc into it.
    """

    def __init__(self, node_count: int, edges: Iterable[tuple[int, int]] = ()) -> None:
        self.adjacent: list[set[int]] = [set() for _ in range(node_count)]
        self.neighbors: list[set[int]] = [set() for _ in range(node_count)]
        self.parents: list[set[int]] = [set() for _ in range(node_count)]
        for a, b in edges:
            self.add_edge(a, b)

    @classmethod
    def from_dag(
        cls, dag: Sequence[Sequence[int]], required_arcs: Iterable[tuple[int, int]] = ()
    ) -> Pdag:
        """Return the pattern of the DAGs that are equivalent to `dag` and have `required_arcs`."""
        skeleton = [(parent, child) for child, parents in enumerate(dag) for parent in parents]
        graph = cls(len(dag), skeleton)
        for child, parents in enumerate(dag):
            for a, b in combinations(parents, 2):
                if a not in graph.adjacent[b]:
                    graph.orient_edge(a, child)
                    graph.orient_edge(b, child)
        for parent, child in required_arcs:
            graph.orient_edge(parent, child)
        graph.apply_meek_rules()
        return graph

    @property
    def arcs(self) -> list[tuple[int, int]]:
        """The directed edges, as sorted (parent, child) pairs."""
        return sorted(
            (parent, child) for child, parents in enumerate(self.parents) for parent in parents
        )

    @property
    def edges(self) -> list[tuple[int, int]]:
        """The undirected edges, as sorted pairs with the lower index first."""
        return sorted((a, b) for a, others in enumerate(self.neighbors) for b in others if a < b)

    def copy(self) -> Pdag:
        duplicate = Pdag(0)
        duplicate.adjacent = [set(nodes) for nodes in self.adjacent]
        duplicate.neighbors = [set(nodes) for nodes in self.neighbors]
        duplicate.parents = [set(nodes) for nodes in self.parents]
        return duplicate

    def add_edge(self, a: int, b: int) -> None:
        """Add an undirected edge between `a` and `b`."""
        for node, other in ((a, b), (b, a)):
            self.adjacent[node].add(other)
            self.neighbors[node].add(other)

    def remove_edge(self, a: int, b: int) -> None:
        """Remove any directed or undirected edge between `a` and `b`."""
        for node, other in ((a, b), (b, a)):
            for node_sets in (self.adjacent, self.neighbors, self.parents):
                node_sets[node].discard(other)

    def orient_edge(self, parent: int, child: int) -> None:
        """Replace any edge between `parent` and `child` with the arc `parent` -> `child`."""
        self.remove_edge(parent, child)
        self.adjacent[parent].add(child)
        self.adjacent[child].add(parent)
        self.parents[child].add(parent)

    def apply_meek_rules(self) -> None:
        """Orient each edge whose other direction would add a cycle or a collider (Meek, 1995)."""
        has_changed = True
        while has_changed:
            has_changed = False
            for a, b in self.edges:
                for parent, child in ((a, b), (b, a)):
                    if child in self.neighbors[parent] and self._is_compelled(parent, child):
                        self.orient_edge(parent, child)
                        has_changed = True

    def find_consistent_extension(self) -> Parents | None:
        """Return a DAG with these arcs and no new collider, or None (Dor and Tarsi, 1992)."""
        node_count = len(self.parents)
        remaining = self.copy()
        parents: dict[int, tuple[int, ...]] = {}
        candidates = list(range(node_count))
        while candidates:
            node = candidates.pop()
            if node not in parents and remaining._can_be_sink(node):
                parents[node] = tuple(sorted(remaining.adjacent[node]))
                for parent in parents[node]:
                    remaining.remove_edge(node, parent)
                candidates += parents[node]
        if len(parents) < node_count:
            return None
        return tuple(parents[node] for node in range(node_count))

    def _is_compelled(self, a: int, b: int) -> bool:
        """Return whether one of Meek's four rules orients the edge between them as `a` -> `b`."""
        adjacent, parents = self.adjacent, self.parents
        intermediates = self.neighbors[a] & parents[b]
        return (
            not parents[a] <= adjacent[b]
            or any(a in parents[c] for c in parents[b])
            or any(c not in adjacent[d] for c, d in combinations(intermediates, 2))
            or any((parents[c] & adjacent[a]) - adjacent[b] for c in parents[b] & adjacent[a])
        )

    def _can_be_sink(self, node: int) -> bool:
        """Return whether `node` is childless, and can take all its edges without a new collider."""
        adjacent, neighbors = self.adjacent[node], self.neighbors[node]
        has_children = len(adjacent) > len(neighbors) + len(self.parents[node])
        if has_children:
            return False
        return all(adjacent - {neighbor} <= self.adjacent[neighbor] for neighbor in neighbors)
