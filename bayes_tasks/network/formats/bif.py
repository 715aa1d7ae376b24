"""The Bayesian Interchange Format (BIF), as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parse_errors import ParseError, parse_floats
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.identifiers import (
    METADATA_PROPERTY,
    ExportedNode,
    IdentifierRules,
    find_metadata,
)
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family, TableRow, format_rows
from bayes_tasks.network.parsing.grammar import C_COMMENT, parse_with_grammar
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
)

_KEYWORD = "(?:network|variable|probability|property|type|discrete|default|table)$"
# pyAgrum rejects an identifier that starts like 1e5 or 1.5 as an invalid number.
_IDENTIFIER = rf"(?!{_KEYWORD})(?:[0-9]+(?![eE]))?[A-Za-z_][A-Za-z0-9_.-]*"
IDENTIFIER_RULES = IdentifierRules(_IDENTIFIER, f"{_IDENTIFIER}|0|-?[1-9][0-9]{{0,8}}")

_SPACE = rf"\s*+(?:(?:{C_COMMENT})\s*+)*+"
_LABELS = r'\((?:[^()";{}]++|"[^"\n]*+"|\([^()";{}]*+\))*+\)'
_NUMBERS = rf"[-+.\d](?:[^;{{}}()\/]++|{C_COMMENT})*+;"
# Consecutive rows form one token, which halves the time to parse a large file.
_GRAMMAR = rf"""
    start: (network | variable | probability)*
    network: "network" _TITLE? "{{" property* "}}"
    variable: "variable" NAME "{{" (type | property)* "}}"
    type: "type" NAME ("[" NAME "]" STATES)? ";"?
    probability: "probability" LABELS "{{" (rows | table | default | property)* "}}"
    rows: ROWS
    table: "table" NUMBERS
    default: "default" NUMBERS
    property: PROPERTY

    _TITLE: /[^{{}}\s][^{{}}]*+/
    NAME: /"[^"\n]*+"|[^\s{{}}\[\];"]++/
    STATES: /\{{(?:[^{{}}"]++|"[^"\n]*+")*+\}}/
    LABELS: /{_LABELS}/
    NUMBERS: /{_NUMBERS}/
    ROWS: /(?=\()(?:{_SPACE}{_LABELS}{_SPACE}{_NUMBERS})++/
    PROPERTY.2: /property\b(?:"[^"\n]*+"|[^;])*+;/
    COMMENT.3: /{C_COMMENT}/
    %ignore COMMENT
    %ignore /\s+/
"""
_ROW = re.compile(f"{_SPACE}(?P<labels>{_LABELS}){_SPACE}(?P<numbers>{_NUMBERS})")
# An unclosed comment extends to the end of the text, so that nothing is scanned twice.
_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_NAME = re.compile(r'"([^"\n]*)"|([^\s,|"]+)')


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the BIF `text`."""
    builder = NetworkBuilder()
    for block in parse_with_grammar(_GRAMMAR, text):
        if block.data == "variable":
            builder.declarations.append(_parse_variable_block(*block.children))
        elif block.data == "probability":
            builder.definitions.append(_parse_probability_block(*block.children))
    return builder


def _parse_variable_block(name_token: Any, *statements: Any) -> NodeDeclaration:
    name = name_token.strip('"')
    types = [tree.children for tree in statements if tree.data == "type"]
    properties = [
        tree.children[0].removeprefix("property").removesuffix(";")
        for tree in statements
        if tree.data == "property"
    ]
    with locate_errors(name_token.line, name):
        if len(types) != 1:
            raise InputError("the node needs one line like: type discrete [ 2 ] { yes, no };")
        type_name, *type_arguments = map(str, types[0])
        if type_name != "discrete" or not type_arguments:
            feature = f"the type {type_name!r} without a list of discrete states"
            raise make_unsupported_error(feature)
        declared_count, state_list = type_arguments
        states = _parse_names(state_list, declared_count)
        if declared_count != str(len(states)):
            raise InputError(
                f"the node declares {declared_count} states but lists {len(states)}. Correct one."
            )
    variable = Variable(name, tuple(states))
    return NodeDeclaration(name_token.line, variable, metadata=find_metadata(properties))


def _parse_probability_block(family_token: Any, *statements: Any) -> TableDefinition:
    child, *parents = _parse_names(family_token) or [""]
    table_statements = [tree for tree in statements if tree.data != "property"]
    build_table = partial(_build_table, table_statements)
    return TableDefinition(family_token.line, child, tuple(parents), build_table)


def _build_table(statements: list[Any], family: Family) -> Floats:
    """Return the table of `family` from its "rows", "table" and "default" `statements`."""
    rows_by_type: dict[str, list[TableRow]] = {"rows": [], "table": [], "default": []}
    for statement in statements:
        (token,) = statement.children
        if statement.data == "rows":
            rows_by_type["rows"] += _parse_labeled_rows(token, len(family.parents))
        else:
            rows_by_type[statement.data].append(_parse_row(token.line, [], token))
    flat_tables, defaults = rows_by_type["table"], rows_by_type["default"]
    if len(defaults) > 1 or (flat_tables and len(statements) > 1):
        line = rows_by_type[statements[-1].data][-1].line
        raise ParseError(line, "give either one table, or labelled rows and at most one default.")
    if not flat_tables:
        return family.build_table_from_rows(rows_by_type["rows"], *defaults)
    # Unlike in every other format, the child's state varies slowest in a flat BIF table.
    values = family.build_table_from_flat(flat_tables[0].values)
    return values.reshape(family.column_count, -1).T.reshape(family.shape)


def _parse_labeled_rows(token: Any, parent_count: int) -> Iterator[TableRow]:
    """Yield the rows in a ROWS `token`, each with the line on which its numbers start."""
    expected_count = str(parent_count)
    line = token.line
    offset = 0
    for match in _ROW.finditer(token):
        numbers_offset = match.start("numbers")
        line += token.count("\n", offset, numbers_offset)
        offset = numbers_offset
        yield _parse_row(line, _parse_names(match["labels"], expected_count), match["numbers"])


def _parse_row(line: int, labels: list[str], numbers: str) -> TableRow:
    tokens = _strip_comments(numbers[:-1]).replace(",", " ").split()
    return TableRow(line, labels, parse_floats(tokens, line))


def _parse_names(bracketed_list: str, expected_count: str | None = None) -> list[str]:
    """Return the names in `bracketed_list`, which commas or spaces separate.

    If the commas alone give `expected_count` names, those may contain unquoted spaces.
    """
    text = _strip_comments(bracketed_list[1:-1])
    if '"' not in text and str(text.count(",") + 1) == expected_count:
        return [name.strip() for name in text.split(",")]
    return [quoted or unquoted for quoted, unquoted in _NAME.findall(text)]


def _strip_comments(text: str) -> str:
    if "/" not in text:
        return text
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of a BIF file for `nodes`."""
    yield "network unknown {\n}"
    for node in nodes:
        child = node.family.child
        yield f"variable {child.name} {{"
        yield f"  type discrete [ {child.state_count} ] {{ {', '.join(child.states)} }};"
        if node.metadata:
            yield f'  property {METADATA_PROPERTY} = "{node.metadata}" ;'
        yield "}"
    for family, table, _ in nodes:
        condition = f" | {', '.join(family.parent_names)}" if family.parents else ""
        yield f"probability ( {family.child.name}{condition} ) {{"
        for labels, row in zip(family.iterate_row_labels(), format_rows(table, ", "), strict=True):
            yield f"  ({', '.join(labels)}) {row};" if labels else f"  table {row};"
        yield "}"
