"""The XMLBIF 0.3 format, in the dialects of JavaBayes, Weka, pgmpy and pyAgrum."""

from collections.abc import Iterator
from functools import partial
from html import escape

from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.identifiers import (
    METADATA_PROPERTY,
    ExportedNode,
    IdentifierRules,
    find_metadata,
)
from bayes_tasks.network.formats.interval_states import parse_weka_bin_edges
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family, format_rows
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
)
from bayes_tasks.network.parsing.xml_tree import XML_DECLARATION, Element, parse_xml

# XML readers trim and collapse whitespace, and XML cannot represent most control characters.
_TOKEN = r"[^\s\x00-\x1f\ud800-\udfff\ufffe\uffff]+"
_NAME = f"{_TOKEN}(?: {_TOKEN})*"
IDENTIFIER_RULES = IdentifierRules(_NAME, _NAME)


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the XMLBIF `text`."""
    network = parse_xml(text, "bif").get_only_child("network")
    declarations = map(_parse_variable_element, network.get_children("variable"))
    definitions = map(_parse_definition_element, network.get_children("definition", "probability"))
    return NetworkBuilder(list(declarations), list(definitions))


def _parse_variable_element(element: Element) -> NodeDeclaration:
    name = element.get_only_child("name").content
    with locate_errors(element.line, name):
        node_type = element.get("type", "nature").lower()
        if node_type not in ("nature", "chance", "discrete"):
            raise make_unsupported_error(f"a {node_type} node")
        states = tuple(outcome.content for outcome in element.get_children("outcome", "value"))
        metadata = find_metadata([child.content for child in element.get_children("property")])
    variable = Variable(name, states, parse_weka_bin_edges(states))
    return NodeDeclaration(element.line, variable, metadata=metadata)


def _parse_definition_element(element: Element) -> TableDefinition:
    child = element.get_only_child("for").content
    with locate_errors(element.line, child):
        parents = tuple(parent.content for parent in element.get_children("given"))
        values = element.get_only_child("table").parse_numbers()
    build_table = partial(Family.build_table_from_flat, values=values)
    return TableDefinition(element.line, child, parents, build_table)


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of an XMLBIF file for `nodes`."""
    yield XML_DECLARATION
    yield '<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for node in nodes:
        yield '<VARIABLE TYPE="nature">'
        yield _format_element("NAME", node.family.child.name)
        for state in node.family.child.states:
            yield _format_element("OUTCOME", state)
        if node.metadata:
            yield _format_element("PROPERTY", f"{METADATA_PROPERTY} = {node.metadata}")
        yield "</VARIABLE>"
    for family, table, _ in nodes:
        yield "<DEFINITION>"
        yield _format_element("FOR", family.child.name)
        for parent in family.parent_names:
            yield _format_element("GIVEN", parent)
        yield _format_element("TABLE", "\n    ".join(format_rows(table)))
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"


def _format_element(tag: str, text: str) -> str:
    return f"  <{tag}>{escape(text, quote=False)}</{tag}>"
