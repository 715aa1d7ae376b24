"""Directed acyclic graphs, over variable names and over variable indices."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from bayes_tasks.core.errors import InputError, suggest_name

# A graph over variable indices: for each variable, the indices of its parents.
Parents = tuple[tuple[int, ...], ...]


class Dag:
    """An immutable directed acyclic graph. A node's parents are in the order of its `edges`.

    Args:
        edges: The arcs, as (parent, child) pairs of names.
        nodes: Nodes to include, in this order, before any others that `edges` names.

    >>> Dag([("wear", "noise"), ("load", "noise")]).parents("noise")
    ('wear', 'load')
    """

    def __init__(self, edges: Iterable[Sequence[str]] = (), nodes: Iterable[str] = ()) -> None:
        self._parents: dict[str, tuple[str, ...]] = dict.fromkeys(nodes, ())
        for parent, child in edges:
            self._parents.setdefault(parent, ())
            self._parents.setdefault(child, ())
            if parent not in self._parents[child]:
                self._parents[child] += (parent,)
        try:
            self.order: list[str] = list(TopologicalSorter(self._parents).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise InputError(f"The arcs form a cycle: {cycle}. Remove one of them.") from None

    @classmethod
    def from_parents(cls, names: Sequence[str], parents: Parents) -> Dag:
        """Return the graph in which `parents[i]` indexes the parents of `names[i]`."""
        arcs = [
            (names[parent], names[child])
            for child, child_parents in enumerate(parents)
            for parent in child_parents
        ]
        return cls(arcs, names)

    def to_parents(self, names: Sequence[str]) -> Parents:
        """Return the parents of each of `names` as indices; none for a name outside the graph."""
        index_by_name = {name: index for index, name in enumerate(names)}
        for node in self._parents:
            if node not in index_by_name:
                hint = suggest_name(node, names)
                raise InputError(f"The structure names {node!r}, which is not a variable. {hint}")
        return tuple(
            tuple(index_by_name[parent] for parent in self._parents.get(name, ())) for name in names
        )

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes."""
        return list(self._parents)

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The arcs, as (parent, child) pairs."""
        return [(parent, child) for child, parents in self._parents.items() for parent in parents]

    def parents(self, node: str) -> tuple[str, ...]:
        """Return the parents of `node`."""
        self._validate_node(node)
        return self._parents[node]

    def children(self, node: str) -> tuple[str, ...]:
        """Return the children of `node`."""
        self._validate_node(node)
        return tuple(child for child, parents in self._parents.items() if node in parents)

    def markov_blanket(self, node: str) -> list[str]:
        """Return the parents and children of `node`, and the other parents of those children."""
        children = self.children(node)
        blanket = {*self.parents(node), *children}.union(*map(self.parents, children))
        return [other for other in self._parents if other in blanket and other != node]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dag) and self._make_key() == other._make_key()

    def __hash__(self) -> int:
        return hash(self._make_key())

    def __repr__(self) -> str:
        return f"Dag({self.edges!r})"

    def _make_key(self) -> tuple[frozenset[str], frozenset[tuple[str, str]]]:
        return frozenset(self.nodes), frozenset(self.edges)

    def _validate_node(self, node: str) -> None:
        if node not in self._parents:
            raise InputError(f"The graph has no node {node!r}. {suggest_name(node, self._parents)}")


def sort_topologically(parents: Parents) -> list[int]:
    """Return the variable indices of `parents`, with every parent before its children."""
    return list(TopologicalSorter(dict(enumerate(parents))).static_order())


def find_ancestors(parents: Sequence[Sequence[int]], nodes: Iterable[int]) -> set[int]:
    """Return `nodes` and all their ancestors in the graph `parents`."""
    ancestors = set(nodes)
    frontier = list(ancestors)
    while frontier:
        unvisited = [parent for parent in parents[frontier.pop()] if parent not in ancestors]
        ancestors.update(unvisited)
        frontier += unvisited
    return ancestors
