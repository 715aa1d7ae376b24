"""Parsing of YAML into a tree of nodes with line numbers, for config files and network files.

Every scalar stays a string, so that names such as `no`, `on` and `007` keep their raw text.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from bayes_tasks.core.errors import suggest_name
from bayes_tasks.core.parse_errors import ParseError, parse_floats

MAX_DEPTH = 12
MAX_ALIASED_ITEMS = 1_000_000
# A scalar counts as one more item for each this many characters.
_CHARACTERS_PER_ITEM = 100

NodeType = Literal["scalar", "list", "mapping"]
_TYPE_DESCRIPTIONS = {"scalar": "text", "list": "a list", "mapping": "a mapping"}


@dataclass(slots=True)
class YamlNode:
    """A scalar, a list or a mapping. The `as_` methods raise `ParseError` for another type.

    Attributes:
        value: The text of a scalar.
        children: The items of a list, or the alternating keys and values of a mapping.
        item_count: The size of the subtree with its aliases expanded.
    """

    line: int
    node_type: NodeType
    value: str = ""
    children: tuple[YamlNode, ...] = ()
    item_count: int = 1
    is_quoted: bool = False

    def as_text(self) -> str:
        self._require_type("scalar")
        return self.value

    def as_number(self) -> float:
        return parse_floats([self.as_text()], self.line)[0]

    def as_text_list(self) -> tuple[str, ...]:
        self._require_type("list")
        return tuple(child.as_text() for child in self.children)

    def as_number_list(self) -> list[float]:
        return parse_floats(self.as_text_list(), self.line)

    def as_pairs(self) -> list[tuple[YamlNode, YamlNode]]:
        """Return the (key, value) pairs of a mapping, including any with duplicate keys."""
        self._require_type("mapping")
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def as_mapping(self, allowed_keys: Collection[str] | None = None) -> dict[str, YamlNode]:
        """Return a mapping's values by key; reject duplicate keys and any not in `allowed_keys`."""
        mapping: dict[str, YamlNode] = {}
        for key_node, value_node in self.as_pairs():
            key = key_node.as_text()
            if key in mapping:
                raise ParseError(key_node.line, f"{key!r:.80} is given twice. Remove one.")
            if allowed_keys is not None and key not in allowed_keys:
                hint = suggest_name(key, allowed_keys)
                raise ParseError(key_node.line, f"unknown key {key!r:.80}. {hint}")
            mapping[key] = value_node
        return mapping

    def _require_type(self, expected_type: NodeType) -> None:
        if self.node_type == expected_type:
            return
        expected = _TYPE_DESCRIPTIONS[expected_type]
        is_scalar = self.node_type == "scalar"
        actual = repr(self.value) if is_scalar else _TYPE_DESCRIPTIONS[self.node_type]
        raise ParseError(self.line, f"expected {expected}, but found {actual:.80}.")


def parse_yaml(text: str) -> YamlNode:
    """Return the root of the single YAML document in `text`, or raise `ParseError`."""
    try:
        documents = _Composer(yaml.parse(text, yaml.CBaseLoader)).compose_children(depth=0)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Check brackets and indentation, and quote names like '>= 65'."
        raise ParseError(line, f"invalid YAML: {error.problem}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise ParseError(line, f"invalid YAML: {error.reason}.") from None
    if len(documents) != 1:
        raise ParseError(1, f"the file must hold one YAML document, not {len(documents)}.")
    return documents[0]


class _Composer:
    """Builds the tree from parser events. PyYAML's composer limits neither depth nor aliases."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, YamlNode] = {}
        self._aliased_item_count = 0

    def compose_children(self, depth: int) -> tuple[YamlNode, ...]:
        """Return the nodes up to the end of the current list or mapping, which is at `depth`."""
        children = []
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            if isinstance(event, yaml.NodeEvent):
                children.append(self._compose_node(event, depth))
        return tuple(children)

    def _compose_node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(str(event.anchor), line)
        if event.tag:
            raise ParseError(line, f"{event.tag!r:.80} is a YAML tag. Remove it, or quote it.")
        if isinstance(event, yaml.ScalarEvent):
            item_count = 1 + len(event.value) // _CHARACTERS_PER_ITEM
            node = YamlNode(line, "scalar", event.value, (), item_count, bool(event.style))
        elif depth == MAX_DEPTH:
            raise ParseError(line, f"lists and mappings are nested more than {MAX_DEPTH} deep.")
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            children = self.compose_children(depth + 1)
            item_count = 1 + sum(child.item_count for child in children)
            node = YamlNode(line, "list" if is_list else "mapping", "", children, item_count)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _resolve_alias(self, anchor: str, line: int) -> YamlNode:
        if anchor not in self._anchors:
            raise ParseError(line, f"the alias *{anchor} has no anchor &{anchor} before it.")
        node = self._anchors[anchor]
        self._aliased_item_count += node.item_count
        if self._aliased_item_count > MAX_ALIASED_ITEMS:
            message = f"aliases repeat more than {MAX_ALIASED_ITEMS:,} items. Use fewer aliases."
            raise ParseError(line, message)
        return node
