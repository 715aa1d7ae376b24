"""Validation of parsed nodes and tables, and their assembly into a network, for every format."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, suggest_name
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import MAX_STATES, MAX_TABLE_ENTRIES, BayesNet
from bayes_tasks.network.dag import Dag
from bayes_tasks.network.formats.identifiers import restore_variable
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family

MAX_PARENTS = 30
# A few lines of noisy-OR or default rows can define many tables that are each within their limit.
MAX_NETWORK_ENTRIES = 2 * MAX_TABLE_ENTRIES

_MAX_ROUNDED_PROBABILITY = 1.001
# Rounding to two decimals explains the row (0.33, 0.33, 0.33), but not (0.94, 0.05).
_ROUNDING_ERROR_PER_STATE = 0.005
_MAX_ROUNDING_ERROR = 0.02
# A row whose sum is this close to 1 is not normalised, so that round trips are exact.
_EXACT_SUM_TOLERANCE = 1e-13


class NodeDeclaration(NamedTuple):
    """A node and its states, as declared on `line`.

    Attributes:
        is_gaussian: Whether the node is declared continuous, so that it needs no states.
        metadata: The node's `METADATA_PROPERTY`, with its original names and bin edges.
    """

    line: int
    variable: Variable
    is_gaussian: bool = False
    metadata: str | None = None


class TableDefinition(NamedTuple):
    """A node's parents and table, as defined on `line`.

    `build_table` is called only after the states of the family and the table's size are validated.
    """

    line: int
    child: str
    parents: tuple[str, ...]
    build_table: Callable[[Family], Floats]


@dataclass
class NetworkBuilder:
    """The unvalidated content of a network file."""

    declarations: list[NodeDeclaration] = field(default_factory=list)
    definitions: list[TableDefinition] = field(default_factory=list)

    def build(self) -> BayesNet:
        """Return the network, or raise `ParseError`. Sizes are validated before any allocation."""
        variables, original_variables = self._collect_variables()
        definitions = self._match_definitions(variables)
        families = [_resolve_family(definition, variables) for definition in definitions]
        _validate_acyclic(definitions)
        _validate_table_sizes(definitions, families)
        index_by_name = {name: index for index, name in enumerate(variables)}
        parents = tuple(
            tuple(index_by_name[parent] for parent in definition.parents)
            for definition in definitions
        )
        tables = tuple(map(_build_validated_table, definitions, families, strict=True))
        return BayesNet(tuple(original_variables.values()), parents, tables)

    def _collect_variables(self) -> tuple[dict[str, Variable], dict[str, Variable]]:
        """Return the variables by name: as the file has them, and as restored from metadata."""
        if not self.declarations:
            raise ParseError(1, "the file declares no nodes. Check that it is the right file.")
        variables: dict[str, Variable] = {}
        original_variables: dict[str, Variable] = {}
        for line, variable, is_gaussian, metadata in self.declarations:
            with locate_errors(line, variable.name):
                original = restore_variable(variable, metadata)
                _validate_variable(variable, is_gaussian)
                if original is not variable:
                    _validate_variable(original, is_gaussian)
                if variable.name in variables or original.name in original_variables:
                    raise InputError("this name is declared twice. Rename one of the nodes.")
            variables[variable.name] = variable
            original_variables[original.name] = original
        return variables, original_variables

    def _match_definitions(self, variables: dict[str, Variable]) -> list[TableDefinition]:
        """Return the one definition of each of `variables`, in their order."""
        definition_by_child: dict[str, TableDefinition] = {}
        for definition in self.definitions:
            child = definition.child
            if child not in variables:
                hint = suggest_name(child, variables)
                message = f"the node has a table but is not declared. {hint}"
                raise ParseError(definition.line, message, child)
            if child in definition_by_child:
                first_line = definition_by_child[child].line
                message = f"the node has another table on line {first_line}. Remove one."
                raise ParseError(definition.line, message, child)
            definition_by_child[child] = definition
        for declaration in self.declarations:
            name = declaration.variable.name
            if name not in definition_by_child:
                message = "the node has no table. Add its probabilities."
                raise ParseError(declaration.line, message, name)
        return [definition_by_child[name] for name in variables]


def build_network(variables: Iterable[Variable], dag: Dag, tables: Mapping[str, Any]) -> BayesNet:
    """Build a network from `tables`, nested lists or arrays by name, validated like a file."""
    builder = NetworkBuilder()
    for variable in variables:
        builder.declarations.append(NodeDeclaration(0, variable, variable.is_gaussian))
    for name, table in tables.items():
        build_table = partial(Family.build_table_from_nested, values=table)
        builder.definitions.append(TableDefinition(0, name, dag.parents(name), build_table))
    try:
        return builder.build()
    except ParseError as error:
        raise InputError(f"Variable {error.node!r}: {error}") from None


def validate_nested_table(family: Family, values: Any) -> Floats:
    """Return the table of `family` from the nested lists or array `values`, validated."""
    build_table = partial(Family.build_table_from_nested, values=values)
    return _build_validated_table(TableDefinition(0, family.child.name, (), build_table), family)


def validate_distributions(rows: Floats, describe_row: Callable[[int], str]) -> Floats:
    """Return `rows`, shape (rows, states), normalised to remove rounding errors.

    Raises:
        InputError: A row is not a distribution. `describe_row` names it, given its index.
    """
    if not 0 <= rows.flat[rows.argmin()] <= rows.flat[rows.argmax()] <= _MAX_ROUNDED_PROBABILITY:
        is_valid = (rows >= 0) & (rows <= _MAX_ROUNDED_PROBABILITY)
        row, state = np.argwhere(~is_valid)[0]
        raise InputError(
            f"{describe_row(row)} holds {rows[row, state]:g}. A probability lies between 0 and 1."
        )
    sums = rows.sum(axis=1)
    errors = np.abs(sums - 1)
    max_error = errors[errors.argmax()]
    tolerance = min(_ROUNDING_ERROR_PER_STATE * (rows.shape[1] - 1), _MAX_ROUNDING_ERROR) + 1e-6
    if max_error > tolerance:
        row = int((errors > tolerance).argmax())
        raise InputError(f"{describe_row(row)} sums to {sums[row]:g}. Make it sum to 1.")
    if max_error <= _EXACT_SUM_TOLERANCE:
        return rows
    return rows / np.where(errors > _EXACT_SUM_TOLERANCE, sums, 1)[:, None]


def _validate_variable(variable: Variable, is_gaussian: bool) -> None:
    if not variable.name:
        raise InputError("a node has no name. Give it one.")
    if not variable.states and not is_gaussian:
        raise InputError("the node has no states. List them.")
    if variable.state_count > MAX_STATES:
        raise InputError(
            f"the node has {variable.state_count:,} states. Use at most {MAX_STATES:,}."
        )
    _validate_distinct_names("state", variable.states)
    bin_edges = variable.bin_edges
    if bin_edges is None:
        return
    if len(bin_edges) != variable.state_count - 1:
        raise InputError(
            f"the bin edges make {len(bin_edges) + 1} intervals, but the node has "
            f"{variable.state_count} states. Give each interval one state."
        )
    if not all(map(isfinite, bin_edges)) or any(low >= high for low, high in pairwise(bin_edges)):
        raise InputError("the bin edges must be finite and increasing.")


def _validate_distinct_names(role: str, names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        duplicate = next(name for name, count in Counter(names).items() if count > 1)
        raise InputError(f"the {role} {duplicate!r:.80} is listed twice. Remove or rename one.")


def _resolve_family(definition: TableDefinition, variables: dict[str, Variable]) -> Family:
    child = variables[definition.child]
    with locate_errors(definition.line, definition.child):
        _validate_distinct_names("parent", definition.parents)
        for name in definition.parents:
            if name not in variables:
                hint = suggest_name(name, variables)
                raise InputError(f"the parent {name!r:.80} is not declared. {hint}")
            if variables[name].is_gaussian and not child.is_gaussian:
                raise make_unsupported_error(
                    f"the continuous parent {name!r} of a discrete node",
                    "Discretize the parent, or reverse the arc.",
                )
    return Family(child, tuple(variables[name] for name in definition.parents))


def _validate_acyclic(definitions: list[TableDefinition]) -> None:
    graph = {definition.child: definition.parents for definition in definitions}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1]
        line = next(definition.line for definition in definitions if definition.child == cycle[0])
        message = f"the arcs form a cycle: {' -> '.join(cycle)}. Remove one of them."
        raise ParseError(line, message, cycle[0]) from None


def _validate_table_sizes(definitions: list[TableDefinition], families: list[Family]) -> None:
    total_entries = 0
    for definition, family in zip(definitions, families, strict=True):
        total_entries += family.entry_count
        parent_count = len(family.discrete_parents)
        if parent_count > MAX_PARENTS:
            cause = f"the node has {parent_count} parents; the limit is {MAX_PARENTS}."
        elif family.entry_count > MAX_TABLE_ENTRIES:
            cause = (
                f"the table has {family.entry_count:,} entries; the limit is {MAX_TABLE_ENTRIES:,}."
            )
        elif total_entries > MAX_NETWORK_ENTRIES:
            cause = f"with this table, the network exceeds {MAX_NETWORK_ENTRIES:,} entries."
        else:
            continue
        remedy = "Give the node fewer parents, for example by adding an intermediate node."
        raise ParseError(definition.line, f"{cause} {remedy}", definition.child)


def _build_validated_table(definition: TableDefinition, family: Family) -> Floats:
    with locate_errors(definition.line, definition.child):
        table = definition.build_table(family)
        rows = np.ascontiguousarray(table, np.float64).reshape(-1, family.column_count)
        if family.child.is_gaussian:
            _validate_gaussian_rows(rows, family)
        else:
            rows = validate_distributions(rows, family.describe_row)
        return rows.reshape(family.shape)


def _validate_gaussian_rows(rows: Floats, family: Family) -> None:
    is_valid = np.isfinite(rows).all(axis=1) & (rows[:, 1] > 0)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"{family.describe_row(row)} has mean {rows[row, 0]:g} and variance {rows[row, 1]:g}. "
            "All its numbers must be finite, and the variance above 0."
        )
