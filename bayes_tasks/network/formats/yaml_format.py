"""This package's YAML format for networks, which is designed to be written by hand."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

import yaml

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.core.yaml_loader import YamlNode, parse_yaml
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.identifiers import ExportedNode, IdentifierRules
from bayes_tasks.network.formats.interval_states import make_interval_variable
from bayes_tasks.network.formats.yaml_gates import GATE_BUILDERS, NodeFields, parse_distribution
from bayes_tasks.network.parsing.errors import locate_errors
from bayes_tasks.network.parsing.family import Family, TableRow, format_rows
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
)

IDENTIFIER_RULES = IdentifierRules(node_pattern="(?s).*", state_pattern="(?s).*")

# A node has exactly one of these keys, which is its type, and may have the keys listed for it.
_OPTIONAL_KEYS_BY_TYPE = {
    "table": ("states", "cuts", "parents", "otherwise"),
    "normal": ("parents", "otherwise"),
    "any_of": ("states", "absent"),
    "all_of": ("states", "absent"),
    "noisy_or": ("states", "absent", "leak"),
    "noisy_max": ("states", "absent", "leak", "cuts"),
}
_METADATA_KEYS = ("description", "reading")
_NODE_KEYS = dict.fromkeys(
    key
    for node_type, optional_keys in _OPTIONAL_KEYS_BY_TYPE.items()
    for key in (node_type, *optional_keys, *_METADATA_KEYS)
)
_PLAIN_SCALAR = re.compile(r"\w(?:[\w ./-]*\w)?", re.ASCII)
# YAML accepts a longer key only in the explicit form, which starts with a question mark.
_MAX_IMPLICIT_KEY_BYTES = 1000


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the YAML `text`."""
    root = parse_yaml(text)
    sections = root.as_mapping(["name", "description", "nodes"])
    if "nodes" not in sections:
        raise ParseError(root.line, "the file has no nodes key. Put the nodes under one.")
    builder = NetworkBuilder()
    for key, body in sections["nodes"].as_pairs():
        name = key.as_text()
        with locate_errors(key.line, name):
            fields = body.as_mapping(_NODE_KEYS)
            node_type = _find_node_type(fields)
            builder.definitions.append(_parse_table_definition(name, node_type, fields))
            variable = _parse_variable(name, fields)
            builder.declarations.append(NodeDeclaration(key.line, variable, node_type == "normal"))
    return builder


def _find_node_type(fields: NodeFields) -> str:
    """Return the one type key in `fields`, after checking that the other keys are valid for it."""
    type_keys = [key for key in fields if key in _OPTIONAL_KEYS_BY_TYPE]
    if len(type_keys) != 1:
        raise InputError(f"the node needs exactly one of {format_items(_OPTIONAL_KEYS_BY_TYPE)}.")
    (node_type,) = type_keys
    for key, value in fields.items():
        if key not in (node_type, *_OPTIONAL_KEYS_BY_TYPE[node_type], *_METADATA_KEYS):
            raise ParseError(value.line, f"{key} cannot be combined with {node_type}. Remove it.")
    return node_type


def _parse_variable(name: str, fields: NodeFields) -> Variable:
    states = fields["states"].as_text_list() if "states" in fields else ()
    encoding_rules = fields["reading"].as_text() if "reading" in fields else None
    if "cuts" not in fields:
        return Variable(name, states, encoding_rules=encoding_rules)
    bin_edges = tuple(fields["cuts"].as_number_list())
    if not states:
        states = make_interval_variable(name, [-inf, *bin_edges, inf]).states
    return Variable(name, states, bin_edges, encoding_rules)


def _parse_table_definition(name: str, node_type: str, fields: NodeFields) -> TableDefinition:
    body = fields[node_type]
    if node_type in GATE_BUILDERS:
        is_logical = node_type in ("any_of", "all_of")
        parents = body.as_text_list() if is_logical else tuple(body.as_mapping())
        build_table = partial(GATE_BUILDERS[node_type], fields)
    else:
        parents = fields["parents"].as_text_list() if "parents" in fields else ()
        build_table = partial(_build_table, body, fields.get("otherwise"))
    return TableDefinition(body.line, name, parents, build_table)


def _build_table(body: YamlNode, default: YamlNode | None, family: Family) -> Floats:
    """Return the table of `family` from the rows in `body`. `default` fills the omitted rows."""
    parse_values = _parse_normal if family.child.is_gaussian else parse_distribution

    def parse_row(labels: tuple[str, ...], node: YamlNode) -> TableRow:
        return TableRow(node.line, labels, parse_values(node, family))

    if not family.discrete_parents:
        return family.build_table_from_rows([parse_row((), body)])
    rows = (parse_row(_parse_row_labels(key, family), node) for key, node in body.as_pairs())
    return family.build_table_from_rows(rows, parse_row((), default) if default else None)


def _parse_row_labels(key: YamlNode, family: Family) -> tuple[str, ...]:
    if key.node_type != "scalar":
        return key.as_text_list()
    if len(family.discrete_parents) == 1:
        return (key.value,)
    return tuple(label.strip() for label in key.value.split(","))


def _parse_normal(node: YamlNode, family: Family) -> list[float]:
    """Return the mean or intercept, the variance and the slopes in `node`."""
    location_key = "intercept" if family.gaussian_parent_names else "mean"
    fields = node.as_mapping([location_key, "sd", "variance", "slopes"])
    slope_nodes = fields.pop("slopes").as_mapping() if "slopes" in fields else {}
    slopes = {parent: slope.as_number() for parent, slope in slope_nodes.items()}
    parameters = {key: value.as_number() for key, value in fields.items()}
    with locate_errors(node.line):
        if len(parameters) != 2 or location_key not in parameters or parameters.get("sd", 1) <= 0:
            raise InputError(
                f"a normal needs its {location_key}, and either its sd or its variance above 0."
            )
        if "sd" in parameters:
            parameters["variance"] = parameters["sd"] * parameters["sd"]
        return [parameters[location_key], parameters["variance"], *family.order_slopes(slopes)]


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of a YAML file for `nodes`."""
    yield "nodes:"
    for family, table, original in nodes:
        child = family.child
        yield _format_key(_format_scalar(child.name), indent="  ")
        if child.states:
            yield f"    states: {_format_list(child.states)}"
        if child.bin_edges is not None:
            yield f"    cuts: [{', '.join(repr(float(edge)) for edge in child.bin_edges)}]"
        if original.encoding_rules:
            yield f"    reading: {_format_scalar(original.encoding_rules)}"
        if family.parents:
            yield f"    parents: {_format_list(family.parent_names)}"
        node_type = "normal" if child.is_gaussian else "table"
        rows = _format_table_rows(family, table)
        if not family.discrete_parents:
            yield f"    {node_type}: {rows[0]}"
            continue
        yield f"    {node_type}:"
        for key, row in zip(_format_row_keys(family), rows, strict=True):
            yield f"{_format_key(key, indent='      ')} {row}"


def _format_table_rows(family: Family, table: Floats) -> list[str]:
    if family.gaussian_parent_names:
        parameters = table.reshape(-1, family.column_count).tolist()
        return [_format_regression(family, *row) for row in parameters]
    if family.child.is_gaussian:
        return [f"{{mean: {row}}}" for row in format_rows(table, ", variance: ")]
    return [f"[{row}]" for row in format_rows(table, ", ")]


def _format_regression(family: Family, intercept: float, variance: float, *slopes: float) -> str:
    items = []
    for parent, slope in zip(family.gaussian_parent_names, slopes, strict=True):
        key = _format_scalar(parent)
        prefix = "? " if _needs_explicit_key(key) else ""
        items.append(f"{prefix}{key}: {slope!r}")
    return f"{{intercept: {intercept!r}, slopes: {{{', '.join(items)}}}, variance: {variance!r}}}"


def _format_row_keys(family: Family) -> Iterator[str]:
    """Yield each row's key: its labels joined by commas, or a list where that is ambiguous."""
    states = (state for parent in family.parents for state in parent.states)
    are_all_plain = all(map(_PLAIN_SCALAR.fullmatch, states))
    for labels in family.iterate_row_labels():
        if are_all_plain:
            yield ", ".join(labels)
        elif len(labels) == 1 or all(
            label == label.strip() and "," not in label for label in labels
        ):
            yield _format_scalar(", ".join(labels))
        else:
            yield _format_list(labels)


def _format_key(key: str, indent: str) -> str:
    return f"{indent}? {key}\n{indent}:" if _needs_explicit_key(key) else f"{indent}{key}:"


def _needs_explicit_key(key: str) -> bool:
    return len(key.encode()) > _MAX_IMPLICIT_KEY_BYTES


def _format_list(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_format_scalar, texts))}]"


def _format_scalar(text: str) -> str:
    if _PLAIN_SCALAR.fullmatch(text):
        return text
    quoted = yaml.dump(text, Dumper=yaml.CDumper, default_style='"', allow_unicode=True, width=-1)
    return quoted.strip()
