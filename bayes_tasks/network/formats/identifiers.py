"""Conversion of node and state names to the identifiers that a file format allows, and back.

A name that the format cannot hold is replaced with an identifier that other programs can read. The
original names, the bin edges and the encoding rules are stored as metadata in a user property of
the node, which other programs ignore.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.parsing.family import Family

METADATA_PROPERTY = "bayes_tasks"

_OPERATOR_NAMES = {">=": " ge ", "<=": " le ", ">": " gt ", "<": " lt ", "+": " plus "}


class IdentifierRules(NamedTuple):
    """The regular expressions and the length limit for a format's node and state names."""

    node_pattern: str
    state_pattern: str
    max_length: int = 10_000


class ExportedNode(NamedTuple):
    """A node to write. `family` has the format's identifiers; `original` has the original names."""

    family: Family
    table: Floats
    original: Variable

    @property
    def metadata(self) -> str | None:
        """The value of `METADATA_PROPERTY` as percent-encoded JSON; None if it is not needed."""
        exported, original = self.family.child, self.original
        if exported == original and original.bin_edges is None and original.encoding_rules is None:
            return None
        fields: dict[str, object] = {
            "name": {exported.name: original.name},
            "states": dict(zip(exported.states, original.states, strict=True)),
            "cuts": original.bin_edges,
        }
        if original.encoding_rules:
            fields["reading"] = original.encoding_rules
        return quote(json.dumps(fields, separators=(",", ":")), safe=":")


def export_nodes(network: BayesNet, rules: IdentifierRules) -> list[ExportedNode]:
    """Return the nodes of `network`, with names and states that satisfy `rules`."""
    names = _assign_identifiers(network.names, rules.node_pattern, rules.max_length)
    exported = []
    for name, variable in zip(names, network.variables, strict=True):
        states = _assign_identifiers(variable.states, rules.state_pattern, rules.max_length)
        exported.append(Variable(name, states, variable.bin_edges))
    nodes = []
    for index, original in enumerate(network.variables):
        parents = tuple(exported[parent] for parent in network.parents[index])
        nodes.append(
            ExportedNode(Family(exported[index], parents), network.tables[index], original)
        )
    return nodes


def restore_variable(exported: Variable, metadata: str | None) -> Variable:
    """Return the original of `exported` from its `metadata`. Names edited in the file are kept."""
    if metadata is None:
        return exported
    remedy = f"Remove the node's {METADATA_PROPERTY} property."
    try:
        fields = json.loads(unquote(metadata))
        name = str(fields["name"].get(exported.name, exported.name))
        states = tuple(str(fields["states"].get(state, state)) for state in exported.states)
        bin_edges = None if fields["cuts"] is None else tuple(map(float, fields["cuts"]))
        encoding_rules = str(fields["reading"]) if "reading" in fields else None
    except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
        raise InputError(f"the metadata with the original names is corrupt. {remedy}") from None
    if bin_edges is None:
        return Variable(name, states, exported.bin_edges, encoding_rules)
    if tuple(fields["states"]) != exported.states:
        raise InputError(f"the states were edited after the bin edges were written. {remedy}")
    return Variable(name, states, bin_edges, encoding_rules)


def find_metadata(properties: Sequence[str]) -> str | None:
    """Return the value of `METADATA_PROPERTY` among `properties` of the form `key = value`."""
    for text in properties:
        key, _, value = text.partition("=")
        if key.strip() == METADATA_PROPERTY:
            return value.strip().strip('"')
    return None


def _assign_identifiers(names: Sequence[str], pattern: str, max_length: int) -> tuple[str, ...]:
    """Keep the `names` that match `pattern`, and replace the others with unique identifiers."""
    valid_names = {name for name in names if re.fullmatch(pattern, name)}
    used_identifiers = set(valid_names)
    identifiers = []
    for position, name in enumerate(names, start=1):
        if name in valid_names:
            identifiers.append(name)
            continue
        stem = _to_ascii_identifier(name)[:max_length]
        if not (stem[:1].isalpha() and re.fullmatch(pattern, stem)):
            stem = f"x_{stem or position}"[:max_length]
        identifier = stem
        suffix_number = position
        while identifier in used_identifiers:
            suffix = f"_{suffix_number}"
            identifier = stem[: max_length - len(suffix)] + suffix
            suffix_number += 1
        used_identifiers.add(identifier)
        identifiers.append(identifier)
    return tuple(identifiers)


def _to_ascii_identifier(name: str) -> str:
    """Reduce `name` to letters, digits and underscores: `< 90` becomes `lt_90`."""
    text = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    text = re.sub(r"(?<!\w)-(?=\d|inf)", " minus ", text)
    text = re.sub("[<>]=?|[+]", lambda match: _OPERATOR_NAMES[match[0]], text)
    return "_".join(re.findall("[A-Za-z0-9]+", text))
