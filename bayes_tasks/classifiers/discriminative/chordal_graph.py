"""The discriminative network's graph, grown one edge at a time within the user's constraints.

A log-linear model of the class is a Bayesian network if the variables that share a term are
adjacent and the graph is chordal (Roos et al., 2005). Variable elimination triangulates the graph,
and each variable's neighbours at the time of its elimination become its parents.
"""

from collections.abc import Iterable
from math import inf, prod
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Mask
from bayes_tasks.learning.structure.constraints import Constraints, ParentSet, add_parent
from bayes_tasks.network.dag import Parents, find_ancestors

# After this many rejected edges the network is taken to be full, and weaker edges are not tried.
_MAX_REJECTED_EDGES = 40
_MAX_PARENTS = 10


class Edge(NamedTuple):
    """Two variables to connect, unless the tables would grow by over `max_added_entries`."""

    first: int
    second: int
    max_added_entries: float = inf


class _EliminationCost(NamedTuple):
    """The sort key by which the next variable to eliminate is chosen, lowest first."""

    has_forbidden_parent: bool
    adds_fill_edges: bool
    entry_count: int
    variable: int


class ChordalGraph:
    """A graph in which each variable is the target's child or, if that is forbidden, its parent.

    Attributes:
        parent_sets: The parents of the target and of each of its children, without the required
            arcs that the log-linear model does not need.
    """

    def __init__(self, constraints: Constraints, target: int) -> None:
        self._constraints = constraints
        self._target = target
        self._variables = range(len(constraints.required))
        self._required_ancestors = [
            find_ancestors(constraints.required, [variable]) - {variable}
            for variable in self._variables
        ]
        self._forbidden_parents: dict[int, set[int]] = {}
        self._neighbors: dict[int, set[int]] = {}
        self.parent_sets: dict[int, ParentSet] = {target: ()}
        self._entry_count = constraints.count_table_entries(target, ())

    @property
    def parents(self) -> Parents:
        """The parents of every variable, including the required arcs."""
        return self._build_parents(self.parent_sets)

    def add_variables(self, variables: Iterable[int], max_entries: float) -> list[int]:
        """Connect each of `variables` to the target in turn, and return those that were connected.

        `max_entries` limits the total size of all tables.
        """
        constraints = self._constraints
        target = self._target
        variables = list(variables)
        forbidden_children = (
            variable
            for variable in variables
            if not constraints.allowed[variable, target]
            and target not in self._required_ancestors[variable]
        )
        target_ancestors = find_ancestors(constraints.required, [target, *forbidden_children])
        for variable in variables:
            if variable in target_ancestors:
                child, parent = target, variable
            else:
                child, parent = variable, target
            parent_set = add_parent(self.parent_sets.get(child, ()), parent)
            if self._try_update({child: parent_set}, max_entries):
                self._neighbors[variable] = set()
                forbidden_parents = np.flatnonzero(~constraints.allowed[variable])
                self._forbidden_parents[variable] = set(forbidden_parents.tolist())
        return list(self._neighbors)

    def add_edges(self, edges: Iterable[Edge], max_entries: float) -> None:
        """Add each of `edges` in turn, unless it breaks a constraint or `max_entries`."""
        # Existing arcs must stay, including the fill edges that only made the graph chordal.
        for child in self.parent_sets.keys() - {self._target}:
            for parent in set(self.parent_sets[child]) - {self._target}:
                self._connect_variables(child, parent)
        rejected_count = 0
        for first, second, max_added_entries in edges:
            if first not in self._neighbors or second not in self._neighbors:
                continue
            self._connect_variables(first, second)
            if self._has_arc(first, second) or self._has_arc(second, first):
                continue
            parent_sets = self._triangulate_component(first)
            entry_limit = min(max_entries, self._entry_count + max_added_entries)
            if parent_sets is None or not self._try_update(parent_sets, entry_limit):
                self._neighbors[first].remove(second)
                self._neighbors[second].remove(first)
                rejected_count += 1
                if rejected_count > _MAX_REJECTED_EDGES:
                    return

    def get_adjacency(self, variables: list[int]) -> Mask:
        """Return which pairs of `variables` share a family.

        The diagonal is False for a variable that is not in the graph.
        """
        adjacency = np.zeros((len(variables), len(variables)), bool)
        positions = {variable: position for position, variable in enumerate(variables)}
        for child, parents in self.parent_sets.items():
            members = [positions[member] for member in (child, *parents) if member in positions]
            adjacency[np.ix_(members, members)] = True
        return adjacency

    def _has_arc(self, parent: int, child: int) -> bool:
        return parent in self.parent_sets.get(child, ())

    def _connect_variables(self, first: int, second: int) -> None:
        self._neighbors[first].add(second)
        self._neighbors[second].add(first)

    def _try_update(self, parent_sets: dict[int, ParentSet], max_entries: float) -> bool:
        """Apply `parent_sets` if they are within all limits, and return whether they were."""
        constraints = self._constraints
        entry_count = self._entry_count
        for child, parents in parent_sets.items() - self.parent_sets.items():
            if len(parents) > _MAX_PARENTS:
                return False
            if not constraints.allows_parents(child, self._add_required_parents(child, parents)):
                return False
            entry_count += constraints.count_table_entries(child, parents)
            if child in self.parent_sets:
                entry_count -= constraints.count_table_entries(child, self.parent_sets[child])
        if entry_count > max_entries:
            return False
        self.parent_sets = self.parent_sets | parent_sets
        self._entry_count = entry_count
        return True

    def _triangulate_component(self, start: int) -> dict[int, ParentSet] | None:
        """Return parents for the target's children in the connected component of `start`.

        Returns None if the elimination order would need a forbidden arc or close a cycle.
        """
        component = find_ancestors(self._neighbors, [start])  # type: ignore[arg-type]
        neighbors = {variable: set(self._neighbors[variable]) for variable in component}
        cardinalities = self._constraints.cardinalities.tolist()

        def compute_cost(variable: int) -> _EliminationCost:
            adjacent = neighbors[variable]
            return _EliminationCost(
                not adjacent.isdisjoint(self._forbidden_parents[variable]),
                any(len(adjacent - neighbors[neighbor]) > 1 for neighbor in adjacent),
                cardinalities[variable] * prod(map(cardinalities.__getitem__, adjacent)),
                variable,
            )

        pending_costs = {
            variable: compute_cost(variable)
            for variable in component
            if variable in self.parent_sets
        }
        parent_sets = {}
        while pending_costs:
            # A required ancestor must be eliminated after its descendants.
            blocked = set().union(*map(self._required_ancestors.__getitem__, pending_costs))
            cost = min(cost for variable, cost in pending_costs.items() if variable not in blocked)
            if cost.has_forbidden_parent:
                return None
            eliminated = cost.variable
            del pending_costs[eliminated]
            clique = neighbors[eliminated]
            parent_sets[eliminated] = tuple(sorted([*clique, self._target]))
            for neighbor in clique:
                neighbors[neighbor] = (neighbors[neighbor] | clique) - {neighbor, eliminated}
            for neighbor in clique:
                if neighbor in pending_costs:
                    pending_costs[neighbor] = compute_cost(neighbor)
        return parent_sets if self._is_acyclic(parent_sets) else None

    def _is_acyclic(self, parent_sets: dict[int, ParentSet]) -> bool:
        """Return whether the graph stays acyclic under `parent_sets`.

        Required arcs between two components can close a cycle that neither has alone.
        """
        if not any(self._required_ancestors):
            return True
        graph = self._build_parents(self.parent_sets | parent_sets)
        return not any(child in find_ancestors(graph, graph[child]) for child in parent_sets)

    def _build_parents(self, parent_sets: dict[int, ParentSet]) -> Parents:
        return tuple(
            self._add_required_parents(variable, parent_sets.get(variable, ()))
            for variable in self._variables
        )

    def _add_required_parents(self, child: int, parents: ParentSet) -> ParentSet:
        return tuple(sorted({*parents, *self._constraints.required[child]}))
