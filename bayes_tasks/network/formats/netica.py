"""Netica's DNET text format, with nature nodes that are discrete or discretized."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parse_errors import ParseError, parse_floats
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.identifiers import METADATA_PROPERTY, ExportedNode, IdentifierRules
from bayes_tasks.network.formats.interval_states import format_number_label, make_interval_variable
from bayes_tasks.network.parsing.block_syntax import AttributeValue, Block, BlockParser
from bayes_tasks.network.parsing.errors import locate_errors, make_unsupported_error
from bayes_tasks.network.parsing.family import Family, format_rows, get_state_code
from bayes_tasks.network.parsing.grammar import C_COMMENT
from bayes_tasks.network.parsing.network_builder import (
    NetworkBuilder,
    NodeDeclaration,
    TableDefinition,
)
from bayes_tasks.network.visualization.graph_export import compute_node_positions

_IDENTIFIER = "[A-Za-z][A-Za-z0-9_]{0,29}"
IDENTIFIER_RULES = IdentifierRules(_IDENTIFIER, _IDENTIFIER, max_length=30)

_PARSER = BlockParser(comment=C_COMMENT, comment_start=r"\/")
# `numstates` is a single number, so the file's size does not limit the states that it declares.
_MAX_UNNAMED_STATES = 100


@dataclass(frozen=True)
class _NatureNode:
    """A chance node, which Netica calls a nature node.

    Attributes:
        levels: The interval edges of a continuous node, or the numeric value of each state.
        is_descending: Whether the file lists the intervals in descending order. Those of `variable`
            are always ascending.
    """

    block: Block
    variable: Variable
    levels: list[float]
    is_descending: bool = False

    @classmethod
    def from_block(cls, block: Block) -> Self:
        name = block.header[-1]
        with locate_errors(block.line, name):
            _reject_unsupported_node(block)
            states = block.get_tokens("states")
            levels = block.get_numbers("levels")
            if block.get_text("discrete") != "FALSE":
                variable = Variable(name, states or _generate_state_names(block, levels))
                return cls(block, variable, levels)
            if not levels:
                remedy = "Discretize it in Netica."
                raise make_unsupported_error("a continuous node without intervals", remedy)
            is_descending = levels[0] > levels[-1]
            step = -1 if is_descending else 1
            variable = make_interval_variable(name, levels[::step], states[::step])
            return cls(block, variable, levels, is_descending)

    def find_state_index(self, token: str) -> int:
        """Return the index, in the file's order, of `token`: a state name, `#index` or a value."""
        state_count = self.variable.state_count
        if token.startswith("#") and token[1:].isdecimal() and float(token[1:]) < state_count:
            return int(float(token[1:]))
        if not self.levels or token[:1].isalpha():
            code = get_state_code(self.variable, token)
        else:
            (value,) = parse_floats([token], self.block.line)
            if self.variable.bin_edges is not None:
                code = bisect_right(self.variable.bin_edges, value)
            elif value in self.levels[:state_count]:
                code = self.levels.index(value)
            else:
                raise InputError(f"no state of the node has the value {token:.80}.")
        return state_count - 1 - code if self.is_descending else code


def parse_network(text: str) -> NetworkBuilder:
    """Return the nodes and tables in the Netica DNET `text`."""
    root_blocks = _PARSER.parse_blocks(text)
    if [block.header[0] for block in root_blocks] != ["bnet"]:
        raise ParseError(1, "a Netica file must hold one bnet block. Save the network on its own.")
    blocks = [block for block in root_blocks[0].nested_blocks if "node" in block.header[:2]]
    parent_names = {parent for block in blocks for parent in block.get_tokens("parents")}
    # Netica stores a diagram's titles and notes as constant nodes without children.
    nodes = [
        _NatureNode.from_block(block)
        for block in blocks
        if block.get_text("kind") != "CONSTANT" or block.header[-1] in parent_names
    ]
    descending_names = {node.variable.name for node in nodes if node.is_descending}
    declarations = [
        NodeDeclaration(node.block.line, node.variable, metadata=_find_metadata(node.block))
        for node in nodes
    ]
    definitions = [_make_table_definition(node, descending_names) for node in nodes]
    return NetworkBuilder(declarations, definitions)


def _find_metadata(block: Block) -> str | None:
    for nested_block in block.nested_blocks:
        if nested_block.header[0] != "user":
            continue
        if metadata := nested_block.get_text(METADATA_PROPERTY):
            return metadata
    return None


def _reject_unsupported_node(block: Block) -> None:
    node_type = block.get_text("kind")
    if node_type not in ("NATURE", ""):
        raise make_unsupported_error(f"a {node_type.lower()} node")
    if len(block.header) != 2 or block.arguments:
        raise make_unsupported_error("a node class", "Open the file in Netica and save it again.")
    if set(block.get_tokens("delays")) - {"0"}:
        remedy = "Expand the network over time in Netica."
        raise make_unsupported_error("a link with a time delay", remedy)


def _generate_state_names(block: Block, levels: list[float]) -> tuple[str, ...]:
    """Return names for unnamed states: their titles, else their `levels`, else their indices."""
    titles = block.get_tokens("statetitles")
    declared_counts = block.get_numbers("numstates")
    if levels:
        state_count = len(levels)
    elif declared_counts and 0 < declared_counts[0] <= _MAX_UNNAMED_STATES:
        state_count = int(declared_counts[0])
    else:
        state_count = len(titles)
    if len(titles) == state_count and all(titles):
        return titles
    if levels:
        return tuple(map(format_number_label, levels))
    return tuple(f"s{index}" for index in range(state_count))


def _make_table_definition(node: _NatureNode, descending_names: set[str]) -> TableDefinition:
    """Return the table definition of `node`, with the axes of `descending_names` reversed."""
    child = node.variable.name
    parents = node.block.get_tokens("parents")
    members = (*parents, child)
    reversed_axes = tuple(axis for axis, name in enumerate(members) if name in descending_names)

    def build_ascending_table(family: Family) -> Floats:
        return np.flip(_build_table(node, family), reversed_axes)

    return TableDefinition(node.block.line, child, parents, build_ascending_table)


def _build_table(node: _NatureNode, family: Family) -> Floats:
    probabilities = node.block.get_value("probs")
    function_table = node.block.get_value("functable")
    if probabilities and "#" not in probabilities.text:
        return _build_probability_table(probabilities, family)
    if outcomes := probabilities or function_table:
        codes = [node.find_state_index(token) for token in outcomes.split_tokens()]
        return family.build_table_from_outcomes(codes)
    if node.block.get_value("equation"):
        remedy = "Use Equation to Table in Netica, and save the network again."
        raise make_unsupported_error("an equation without its table", remedy)
    raise InputError("the node has no table. Add its probabilities.")


def _build_probability_table(probabilities: AttributeValue, family: Family) -> Floats:
    tokens = probabilities.split_tokens()
    is_impossible = family.build_table_from_flat([token == "@imposs" for token in tokens])
    tokens = ["0" if token == "@imposs" else token for token in tokens]
    table = family.build_table_from_flat(parse_floats(tokens, probabilities.line))
    # The parent states of an impossible row cannot occur together, so any distribution is valid.
    table[is_impossible.all(axis=-1)] = 1 / family.column_count
    return table


def format_network(nodes: list[ExportedNode]) -> Iterator[str]:
    """Yield the lines of a Netica DNET file for `nodes`, in topological order."""
    node_by_name = {node.family.child.name: node for node in nodes}
    parents = {name: node.family.parent_names for name, node in node_by_name.items()}
    yield "// ~->[DNET-1]->~\n\nbnet Network {"
    for name, (x, y) in compute_node_positions(parents).items():
        node = node_by_name[name]
        family = node.family
        bin_edges = family.child.bin_edges
        yield f"\nnode {name} {{\n\tkind = NATURE;"
        yield f"\tdiscrete = {'FALSE' if bin_edges else 'TRUE'};\n\tchance = CHANCE;"
        yield f"\tstates = ({', '.join(family.child.states)});"
        if bin_edges:
            levels = ", ".join(repr(float(edge)) for edge in bin_edges)
            yield f"\tlevels = (-INFINITY, {levels}, INFINITY);"
        yield f"\tparents = ({', '.join(family.parent_names)});"
        rows = [f"({row})" for row in format_rows(node.table, ", ")]
        yield "\tprobs =\n\t\t" + family.format_nested_rows(rows, ",\n\t\t") + ";"
        if node.metadata:
            yield f'\tuser U1 {{\n\t\t{METADATA_PROPERTY} = "{node.metadata}";\n\t\t}};'
        yield f"\tvisual V1 {{\n\t\tcenter = ({x + 60}, {y + 20});\n\t\t}};\n\t}};"
    yield "};"
