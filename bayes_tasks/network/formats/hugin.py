"""Hugin's NET format, with discrete nodes and linear Gaussian nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parse_errors import parse_floats
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.identifiers import METADATA_PROPERTY, ExportedNode, IdentifierRules
from bayes_tasks.network.formats.interval_states import format_number_label, make_interval_variable
from bayes_tasks.network.parsing.block_syntax import AttributeValue, Block, BlockParser
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family, format_rows
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
)
from bayes_tasks.network.visualization.graph_export import compute_node_positions

_KEYWORD = (
    "(?:net|node|class|instance|discrete|continuous|decision|utility|function|potential|temporal"
    "|states|data|experience|normal)$"
)
# pyAgrum misreads escape sequences in states, and drops non-ASCII characters.
IDENTIFIER_RULES = IdentifierRules(
    node_pattern=f"(?!{_KEYWORD})[A-Za-z_][A-Za-z0-9_]*", state_pattern=r"[ !#-\[\]-~]+"
)

_PARSER = BlockParser(comment=r"%[^\n]*+", comment_start="%")
_NORMAL = re.compile(r"normal\s*+\(([^(),]*+),([^()]*+)\)")
# One term of a mean such as `1.5 - 2e-3 * Height + Age`.
_TERM = re.compile(
    r"(?P<signs>[-+\s]*+)"
    r"(?P<coefficient>[\d.]++(?:[eE][-+]?\d++)?)?+"
    r"(?:(?(coefficient)\s*+\*\s*+)(?P<parent>[A-Za-z_]\w*+))?+"
    r"\s*+(?=[-+]|$)"
)
_INTERCEPT_KEY = ""


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the Hugin NET `text`."""
    blocks = _PARSER.parse_blocks(text)
    if len(blocks) == 1 and blocks[0].header[0] == "class":
        blocks = blocks[0].nested_blocks
    builder = NetworkBuilder()
    for block in blocks:
        if block.header == ["potential"]:
            builder.definitions.append(_parse_potential_block(block))
        elif block.header != ["net"]:
            builder.declarations.append(_parse_node_block(block))
    return builder


def _parse_node_block(block: Block) -> NodeDeclaration:
    *type_keywords, name = block.header[:2] if block.header[0] == "instance" else block.header
    node_type = " ".join(type_keywords)
    with locate_errors(block.line, name):
        if node_type not in ("node", "discrete node", "continuous node"):
            raise make_unsupported_error(f"a block of the type {node_type or name!r}")
        is_gaussian = node_type == "continuous node"
        variable = Variable(name) if is_gaussian else _parse_discrete_variable(name, block)
        metadata = block.get_text(METADATA_PROPERTY) or None
    return NodeDeclaration(block.line, variable, is_gaussian, metadata)


def _parse_discrete_variable(name: str, block: Block) -> Variable:
    states = block.get_tokens("states")
    subtype = block.get_text("subtype")
    state_values = block.get_numbers("state_values")
    if subtype == "interval":
        return make_interval_variable(name, state_values, states)
    if subtype == "number" and not any(states):
        return Variable(name, tuple(map(format_number_label, state_values)))
    if subtype == "boolean" and not any(states):
        return Variable(name, ("false", "true"))
    return Variable(name, states)


def _parse_potential_block(block: Block) -> TableDefinition:
    child_text, _, parent_text = block.arguments.partition("|")
    children = child_text.split()
    with locate_errors(block.line):
        if len(children) != 1:
            remedy = "Give each node its own potential."
            raise make_unsupported_error(f"a potential over {children}", remedy)
    parents = tuple(parent_text.split())
    return TableDefinition(block.line, children[0], parents, partial(_build_table, block))


def _build_table(block: Block, family: Family) -> Floats:
    data = block.get_value("data")
    if data is None:
        if block.get_value("model_data"):
            remedy = "Generate the table in Hugin, and save the network with it."
            raise make_unsupported_error("an expression without its table", remedy)
        raise InputError("the potential has no data. Add its probabilities.")
    if family.child.is_gaussian:
        return _build_gaussian_table(data, family)
    return family.build_table_from_flat(data.parse_numbers())


def _build_gaussian_table(data: AttributeValue, family: Family) -> Floats:
    if _NORMAL.sub("", data.text).strip("() \t\n"):
        raise InputError("each row of a continuous node must be: normal (mean, variance)")
    values = []
    for mean, variance in _NORMAL.findall(data.text):
        coefficients = _parse_linear_expression(mean.strip(), data.line)
        values.append(coefficients.pop(_INTERCEPT_KEY, 0.0))
        values += parse_floats([variance], data.line)
        values += family.order_slopes(coefficients)
    return family.build_table_from_flat(values)


def _parse_linear_expression(expression: str, line: int) -> dict[str, float]:
    """Return the coefficient of each parent in `expression`, and of `_INTERCEPT_KEY`."""
    coefficients: dict[str, float] = defaultdict(float)
    start = 0
    while start < len(expression) or not coefficients:
        term = _TERM.match(expression, start)
        if not term or not (term["coefficient"] or term["parent"]):
            raise InputError(
                f"cannot parse the mean {expression!r:.80}. Write it like 1 + 0.5 * Parent."
            )
        sign = (-1) ** term["signs"].count("-")
        (magnitude,) = parse_floats([term["coefficient"] or "1"], line)
        coefficients[term["parent"] or _INTERCEPT_KEY] += sign * magnitude
        start = term.end()
    return coefficients


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of a Hugin NET file for `nodes`."""
    parents = {node.family.child.name: node.family.parent_names for node in nodes}
    positions = compute_node_positions(parents)
    max_y = max(y for _, y in positions.values())
    yield "net\n{\n  node_size = (120 40);\n}"
    for node in nodes:
        child = node.family.child
        node_type = "continuous node" if child.is_gaussian else "node"
        yield f"{node_type} {child.name}\n{{"
        if child.states:
            quoted_states = (f'"{state}"' for state in child.states)
            yield f"  states = ({' '.join(quoted_states)});"
        x, y = positions[child.name]
        # Hugin's y axis points up.
        yield f"  position = ({x} {max_y - y});"
        if node.metadata:
            yield f'  {METADATA_PROPERTY} = "{node.metadata}";'
        yield "}"
    for family, table, _ in nodes:
        condition = f" | {' '.join(family.parent_names)}" if family.parents else ""
        yield f"potential ({family.child.name}{condition})\n{{"
        yield f"  data = {_format_table(family, table)};\n}}"


def _format_table(family: Family, table: Floats) -> str:
    if family.child.is_gaussian:
        parameters = table.reshape(-1, family.column_count).tolist()
        rows = [_format_normal(family, *row) for row in parameters]
    else:
        rows = [f"({row})" for row in format_rows(table)]
    return family.format_nested_rows(rows, "\n    ")


def _format_normal(family: Family, intercept: float, variance: float, *slopes: float) -> str:
    mean = repr(intercept)
    for slope, parent in zip(slopes, family.gaussian_parent_names, strict=True):
        sign = "-" if slope < 0 else "+"
        mean += f" {sign} {abs(slope)!r} * {parent}"
    return f"normal ({mean}, {variance!r})"
