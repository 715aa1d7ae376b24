"""The user's constraints on a structure: which parent sets a search may use."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import InputError, format_items, suggest_name
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.structure.search_options import SearchOptions
from bayes_tasks.network.dag import Dag, Parents, find_ancestors
from bayes_tasks.network.equivalence import Pdag

# The indices of a variable's parents, in increasing order.
ParentSet = tuple[int, ...]


class Constraints:
    """The constraints of `SearchOptions` by variable index. Contradictions raise `InputError`.

    Attributes:
        cardinalities: The number of states of each variable; 0 for a Gaussian one.
        allowed: `allowed[child, parent]` is whether that arc may be present.
        required: The graph of the arcs that must be present.
        multipliers: The factor by which each variable, as a parent, multiplies a table's size.
    """

    def __init__(self, variables: Sequence[Variable], options: SearchOptions) -> None:
        self.names = [variable.name for variable in variables]
        self.cardinalities = np.array([variable.state_count for variable in variables], np.int64)
        self.max_parents = len(variables) if options.max_parents is None else options.max_parents
        self.max_cells = options.max_cells
        self.multipliers = np.maximum(self.cardinalities, 1)
        self._multiplier_list = self.multipliers.tolist()
        self._index_by_name = {name: index for index, name in enumerate(self.names)}

        is_discrete = self.cardinalities > 0
        self.allowed = ~np.eye(len(variables), dtype=bool) & (is_discrete | ~is_discrete[:, None])
        for arc in options.forbidden:
            parent, child = self.get_indices(arc, "forbidden")
            self.allowed[child, parent] = False
        self._forbid_backward_arcs(options.tiers, "tiers")
        self._forbid_backward_arcs([[name] for name in options.order], "order")
        # Arcs at a one-state variable have no penalty, so a search would add them for no gain.
        is_varying = self.cardinalities != 1
        self._is_candidate = self.allowed & np.outer(is_varying, is_varying)
        required = self.validate_arcs(options.required, "required")
        self.required: Parents = tuple(tuple(sorted(parents)) for parents in required)

    def get_indices(self, names: Sequence[str], setting: str) -> list[int]:
        """Return the variable index of each of `names`; an error cites `setting` as its source."""
        for name in names:
            if name not in self._index_by_name:
                hint = suggest_name(name, self.names)
                raise InputError(f"{setting} names {name!r}, which is not a variable. {hint}")
        return [self._index_by_name[name] for name in names]

    def count_table_entries(self, child: int, parents: Iterable[int]) -> int:
        """Return the table size of `child` given `parents`; a Gaussian has two entries per row."""
        configuration_count = prod(self._multiplier_list[parent] for parent in parents)
        return int(self.cardinalities[child] or 2) * configuration_count

    def allows_parents(self, child: int, parents: ParentSet) -> bool:
        """Return whether `child` may have exactly `parents`, ignoring cycles."""
        return (
            len(parents) <= self.max_parents
            and (not parents or self.count_table_entries(child, parents) <= self.max_cells)
            and all(self.allowed[child, parent] for parent in parents)
            and all(parent in parents for parent in self.required[child])
        )

    def allows_graph(self, graph: Parents) -> bool:
        """Return whether every parent set in `graph` is allowed."""
        return all(self.allows_parents(child, parents) for child, parents in enumerate(graph))

    def build_pattern(self, graph: Parents) -> Pdag:
        """Return the pattern of `graph`, with every arc directed that may not be reversed."""
        irreversible_arcs = [
            (parent, child)
            for parent, child in list_arcs(graph)
            if parent in self.required[child] or not self.allowed[parent, child]
        ]
        return Pdag.from_dag(graph, irreversible_arcs)

    def find_candidate_parents(
        self, child: int, parents: ParentSet, max_states: float = np.inf
    ) -> Ints:
        """Return the variables of at most `max_states` that may join `parents`, ignoring cycles."""
        if len(parents) >= self.max_parents:
            return np.empty(0, np.int64)
        max_multiplier = min(self.max_cells // self.count_table_entries(child, parents), max_states)
        is_candidate = self._is_candidate[child] & (self.multipliers <= max_multiplier)
        for parent in parents:
            is_candidate[parent] = False
        return is_candidate.nonzero()[0]

    def validate_arcs(self, arcs: Sequence[tuple[str, str]], setting: str) -> Parents:
        """Return the graph of `arcs`, or raise `InputError` citing `setting` if it is forbidden."""
        for arc in arcs:
            parent, child = self.get_indices(arc, setting)
            if parent == child or self.allowed[child, parent]:
                continue
            if self.cardinalities[child] and not self.cardinalities[parent]:
                reason = (
                    "but a Gaussian variable cannot be a parent of a discrete one. "
                    f"Reverse it, or bin {arc[0]!r}."
                )
            else:
                reason = "which forbidden, tiers or order rules out. Remove one of the two."
            raise InputError(f"{setting} has the arc {arc[0]!r} -> {arc[1]!r}, {reason}")
        graph = Dag(arcs).to_parents(self.names)
        for child, parents in enumerate(graph):
            self._validate_table_size(child, parents, setting)
        return graph

    def build_graph(self, arcs: Iterable[tuple[int, int]], max_entries: float = np.inf) -> Parents:
        """Return the required arcs plus, in order, each (parent, child) of `arcs` that is allowed.

        An arc is also skipped if it would close a cycle, or give a table over `max_entries`.
        """
        graph = list(self.required)
        for parent, child in arcs:
            parents = add_parent(graph[child], parent)
            if (
                self.allows_parents(child, parents)
                and self.count_table_entries(child, parents) <= max_entries
                and child not in find_ancestors(graph, [parent])
            ):
                graph[child] = parents
        return tuple(graph)

    def _validate_table_size(self, child: int, parents: ParentSet, setting: str) -> None:
        name = self.names[child]
        if len(parents) > self.max_parents:
            raise InputError(
                f"{setting} gives {name!r} {len(parents)} parents, but max_parents is "
                f"{self.max_parents}. Remove an arc or raise the limit."
            )
        entry_count = self.count_table_entries(child, parents)
        if parents and entry_count > self.max_cells:
            parent_names = format_items(self.names[parent] for parent in parents)
            raise InputError(
                f"{setting} gives {name!r} the parents {parent_names} and so a table of "
                f"{entry_count:,} entries, but max_cells is {self.max_cells:,}. "
                "Remove a parent, merge states or raise the limit."
            )

    def _forbid_backward_arcs(self, tiers: Sequence[Sequence[str]], setting: str) -> None:
        """Forbid every arc from a later one of `tiers` to an earlier one."""
        earlier: list[int] = []
        for tier in tiers:
            members = self.get_indices(tier, setting)
            if duplicates := set(members).intersection(earlier):
                name = self.names[min(duplicates)]
                raise InputError(f"{setting} lists {name!r} twice. Keep one of them.")
            self.allowed[np.ix_(earlier, members)] = False
            earlier += members


def add_parent(parents: ParentSet, parent: int) -> ParentSet:
    """Return `parents` with `parent`, in increasing order."""
    return tuple(sorted({*parents, parent}))


def remove_parent(parents: ParentSet, parent: int) -> ParentSet:
    """Return `parents` without `parent`."""
    return tuple(other for other in parents if other != parent)


def list_arcs(graph: Sequence[ParentSet]) -> list[tuple[int, int]]:
    """Return the arcs of `graph` as (parent, child) pairs, ordered by child."""
    return [(parent, child) for child, parents in enumerate(graph) for parent in parents]
