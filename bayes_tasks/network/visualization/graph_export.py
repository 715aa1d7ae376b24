"""Export of a graph as Mermaid, Graphviz DOT or SVG, and node positions for graphical editors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from bayes_tasks.network.dag import Dag
from bayes_tasks.network.visualization.node_boxes import (
    make_name_box,
    replace_unprintable_characters,
)
lazy from bayes_tasks.network.visualization.diagram import render_network_svg

_TARGET_COLOR = "#ffe08a"

# The grid on which nodes are placed for editors, in pixels.
_GRID_MARGIN = 20
_GRID_COLUMN_WIDTH = 150
_GRID_ROW_HEIGHT = 100


def to_mermaid(dag: Dag, target: str | None = None) -> str:
    """Return `dag` as a Mermaid flowchart, with `target` highlighted and all names escaped.

    >>> print(to_mermaid(Dag([("wear", "noise")])))
    flowchart TD
        n0["wear"]
        n1["noise"]
        n0 --> n1
    """
    indices = _index_nodes(dag, target)
    lines = [f'n{index}["{_escape_mermaid(name)}"]' for name, index in indices.items()]
    lines += [f"n{indices[parent]} --> n{indices[child]}" for parent, child in dag.edges]
    if target is not None:
        lines.append(f"style n{indices[target]} fill:{_TARGET_COLOR},color:#000,stroke-width:2px")
    return "\n    ".join(["flowchart TD", *lines])


def to_dot(dag: Dag, target: str | None = None) -> str:
    """Return `dag` as a Graphviz digraph, with `target` highlighted and all names escaped."""
    indices = _index_nodes(dag, target)
    lines = []
    for name, index in indices.items():
        style = f', style=filled, fillcolor="{_TARGET_COLOR}"' if name == target else ""
        lines.append(f'n{index} [label="{_escape_dot(name)}"{style}];')
    lines += [f"n{indices[parent]} -> n{indices[child]};" for parent, child in dag.edges]
    return "\n    ".join(["digraph network {", *lines]) + "\n}"


def to_svg(dag: Dag, target: str | None = None) -> str:
    """Return `dag` as an SVG diagram, with `target` highlighted."""
    indices = _index_nodes(dag, target)
    boxes = [make_name_box(name, name == target) for name in indices]
    arcs = [(indices[parent], indices[child]) for parent, child in dag.edges]
    return str(render_network_svg(boxes, arcs))


def compute_node_positions(parents: Mapping[str, Sequence[str]]) -> dict[str, tuple[int, int]]:
    """Return the top left pixel of each node of `parents`, one grid row below its lowest parent.

    The result is in topological order.
    """
    depths: dict[str, int] = {}
    node_counts: Counter[int] = Counter()
    positions = {}
    for name in TopologicalSorter(parents).static_order():
        depth = max((depths[parent] + 1 for parent in parents[name]), default=0)
        x = _GRID_MARGIN + _GRID_COLUMN_WIDTH * node_counts[depth]
        y = _GRID_MARGIN + _GRID_ROW_HEIGHT * depth
        positions[name] = (x, y)
        depths[name] = depth
        node_counts[depth] += 1
    return positions


def _index_nodes(dag: Dag, target: str | None) -> dict[str, int]:
    if target is not None:
        dag.parents(target)  # Raises InputError if `target` is not a node.
    return {name: index for index, name in enumerate(dag.nodes)}


def _escape_mermaid(text: str) -> str:
    """Replace each character of `text` that could be Mermaid, Markdown or HTML with an entity."""
    escaped = "".join(
        character if character.isalnum() or character == " " else f"#{ord(character)};"
        for character in replace_unprintable_characters(text)
    )
    return escaped or " "


def _escape_dot(text: str) -> str:
    printable = replace_unprintable_characters(text)
    return printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
