"""GeNIe's XDSL format, with table, deterministic and noisy-MAX nodes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.canonical_tables import make_noisy_max_table
from bayes_tasks.network.formats.identifiers import METADATA_PROPERTY, ExportedNode, IdentifierRules
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family, format_rows, get_state_code
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
    validate_distributions,
)
from bayes_tasks.network.parsing.xml_tree import XML_DECLARATION, Element, parse_xml
from bayes_tasks.network.visualization.graph_export import compute_node_positions

_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]*"
IDENTIFIER_RULES = IdentifierRules(_IDENTIFIER, _IDENTIFIER)


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the XDSL `text`."""
    root = parse_xml(text, "smile")
    applications = [genie.get("app", "") for genie in root.iterfind("extensions/genie")]
    agrum_version = next((name for name in applications if name.startswith("aGrUM")), None)
    builder = NetworkBuilder()
    for element in root.get_only_child("nodes").get_children():
        name = element.get("id", "")
        with locate_errors(element.line, name):
            _reject_unsupported_node(element)
            states = tuple(state.get("id", "") for state in element.get_children("state"))
            parents = " ".join(child.content for child in element.get_children("parents")).split()
            properties = {
                child.get("id"): child.content for child in element.get_children("property")
            }
        if agrum_version and len(parents) > 1:
            build_table = partial(_build_agrum_table, agrum_version, element)
        else:
            build_table = partial(_TABLE_BUILDERS[element.tag], element)
        metadata = properties.get(METADATA_PROPERTY)
        variable = Variable(name, states)
        builder.declarations.append(NodeDeclaration(element.line, variable, metadata=metadata))
        builder.definitions.append(TableDefinition(element.line, name, tuple(parents), build_table))
    for dynamic in root.get_children("dynamic"):
        with locate_errors(dynamic.line):
            if dynamic.get_children():
                raise make_unsupported_error("a dynamic network", "Unroll it in GeNIe.")
    return builder


def _reject_unsupported_node(element: Element) -> None:
    if element.tag in ("equation", "noisyadder"):
        remedy = "Convert it to a chance node in GeNIe."
        raise make_unsupported_error(f"the node type {element.tag}", remedy)
    if element.tag not in _TABLE_BUILDERS:
        raise make_unsupported_error(f"a {element.tag} node")
    if element.get_children("intervals"):
        remedy = "Give it named outcomes in GeNIe."
        raise make_unsupported_error("a node with outcome intervals", remedy)
    if element.get("dynamic"):
        raise make_unsupported_error("a node of a dynamic network", "Unroll the network in GeNIe.")


def _build_probability_table(element: Element, family: Family) -> Floats:
    return family.build_table_from_flat(element.get_only_child("probabilities").parse_numbers())


def _build_agrum_table(agrum_version: str, element: Element, family: Family) -> Floats:
    """Return the table in `element`, correcting the row order of `agrum_version`.

    In pyAgrum 3.3.1 the first parent varies fastest, whereas in GeNIe the last does. The rows sum
    to 1 in either order, so no validation would detect the difference.
    """
    if agrum_version != "aGrUM 3.3.1":
        raise InputError(
            f"{agrum_version} saved this file, and the order of its rows is uncertain, since "
            "version 3.3.1 differs from GeNIe. Save the network as BIF instead."
        )
    reversed_table = _build_probability_table(element, Family(family.child, family.parents[::-1]))
    return np.moveaxis(reversed_table.T, 0, -1)


def _build_deterministic_table(element: Element, family: Family) -> Floats:
    states = element.get_only_child("resultingstates").content.split()
    codes = [get_state_code(family.child, state) for state in states]
    return family.build_table_from_outcomes(codes)


def _build_noisy_max_table(element: Element, family: Family) -> Floats:
    """Return the full table of the noisy-MAX node in `element`.

    <strengths> orders each parent's states, and <parameters> has their rows, then the leak's. GeNIe
    lists the child's states in decreasing degree.
    """
    cardinalities = family.shape[:-1]
    parent_stops = np.cumsum(cardinalities, dtype=int)
    parameters = element.get_only_child("parameters").parse_numbers()
    expected_count = (sum(cardinalities) + 1) * family.column_count
    if len(parameters) != expected_count:
        raise InputError(
            f"the noisy-MAX node has {len(parameters)} parameters, but needs {expected_count}."
        )
    rows = np.reshape(parameters, (-1, family.column_count))
    rows = validate_distributions(rows, lambda row: f"row {row + 1} of the noisy-MAX parameters")
    *rows_by_parent, (leak,) = np.split(rows[:, ::-1], parent_stops)

    strengths = element.get_only_child("strengths").parse_numbers() if cardinalities else []
    *state_orders, surplus = np.split(np.array(strengths), parent_stops)
    expected_states = [list(range(state_count)) for state_count in cardinalities]
    if surplus.size or [sorted(order) for order in state_orders] != expected_states:
        raise InputError("the noisy-MAX strengths must list each state of each parent once.")
    effects = [
        parent_rows[order.argsort()]
        for parent_rows, order in zip(rows_by_parent, state_orders, strict=True)
    ]
    return make_noisy_max_table(effects, leak)[..., ::-1]


_TABLE_BUILDERS = {
    "cpt": _build_probability_table,
    "deterministic": _build_deterministic_table,
    "noisymax": _build_noisy_max_table,
}


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of an XDSL file for `nodes`, in the topological order that GeNIe requires."""
    node_by_name = {node.family.child.name: node for node in nodes}
    parents = {name: node.family.parent_names for name, node in node_by_name.items()}
    positions = compute_node_positions(parents)
    yield XML_DECLARATION
    yield '<smile version="1.0" id="Network" numsamples="10000">\n  <nodes>'
    for name in positions:
        node = node_by_name[name]
        yield f'    <cpt id="{name}">'
        for state in node.family.child.states:
            yield f'      <state id="{state}" />'
        if parents[name]:
            yield f"      <parents>{' '.join(parents[name])}</parents>"
        yield f"      <probabilities>{' '.join(format_rows(node.table))}</probabilities>"
        if node.metadata:
            yield f'      <property id="{METADATA_PROPERTY}">{node.metadata}</property>'
        yield "    </cpt>"
    yield "  </nodes>\n  <extensions>"
    yield '    <genie version="1.0" app="bayes-tasks" name="Network">'
    for name, (x, y) in positions.items():
        yield f'      <node id="{name}">'
        yield f"        <name>{name}</name>"
        yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{x} {y} {x + 120} {y + 40}</position>"
        yield "      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"
