"""Shorthands of the YAML format: distributions, and OR, AND, noisy-OR and noisy-MAX gates."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.core.yaml_loader import YamlNode
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.canonical_tables import make_deterministic_table, make_noisy_max_table
from bayes_tasks.network.parsing.errors import locate_errors
from bayes_tasks.network.parsing.family import Family, get_state_code
from bayes_tasks.network.parsing.network_builder import validate_distributions

NodeFields = dict[str, YamlNode]

_ABSENT_STATE_NAMES = ("no", "false", "absent", "none", "off", "0")


def parse_distribution(node: YamlNode, family: Family) -> list[float]:
    """Return the row in `node`: a list of probabilities, a mapping by state, or a single state."""
    if node.node_type == "list":
        return node.as_number_list()
    row = [0.0] * family.column_count
    with locate_errors(node.line):
        if node.node_type == "scalar":
            row[get_state_code(family.child, node.value)] = 1.0
        else:
            for state, probability in node.as_mapping().items():
                row[get_state_code(family.child, state)] = probability.as_number()
    return row


def _build_logical_table(operator: np.ufunc, fields: NodeFields, family: Family) -> Floats:
    """Return the table of a child whose presence is `operator` of its parents' presence."""
    _require_binary_child(family)
    absent_code = _find_child_absent_code(fields, family)
    presence_masks = [_find_present_states(parent) for parent in family.parents]
    is_present = reduce(operator.outer, presence_masks, np.array(operator.identity, bool))
    return make_deterministic_table(np.where(is_present, 1 - absent_code, absent_code), 2)


def _build_noisy_or_table(fields: NodeFields, family: Family) -> Floats:
    def parse_effect(node: YamlNode) -> Floats:
        strength = node.as_number()
        if not 0 <= strength <= 1:
            raise ParseError(node.line, f"{strength:g} is not a probability between 0 and 1.")
        return np.array([1 - strength, strength])

    _require_binary_child(family)
    return _combine_effects(fields["noisy_or"], fields, family, parse_effect)


def _build_noisy_max_table(fields: NodeFields, family: Family) -> Floats:
    def parse_effect(node: YamlNode) -> Floats:
        values = parse_distribution(node, family)
        with locate_errors(node.line):
            if len(values) != family.column_count:
                raise InputError(
                    f"this row has {len(values)} numbers, but needs {family.column_count}."
                )
            (distribution,) = validate_distributions(np.array([values]), lambda _: "this row")
        return distribution[:: _find_degree_direction(fields, family)]

    return _combine_effects(fields["noisy_max"], fields, family, parse_effect)


def _combine_effects(
    causes: YamlNode, fields: NodeFields, family: Family, parse_effect: Callable[[YamlNode], Floats]
) -> Floats:
    """Return the noisy-MAX table of `causes`. `parse_effect` gives rows in increasing degree."""
    no_effect = np.eye(1, family.column_count)[0]
    effects = []
    for parent, node in zip(family.parents, causes.as_mapping().values(), strict=True):
        effect = np.tile(no_effect, (parent.state_count, 1))
        with locate_errors(node.line):
            if node.node_type == "mapping":
                for state, state_node in node.as_mapping().items():
                    effect[get_state_code(parent, state)] = parse_effect(state_node)
            else:
                effect[_find_present_states(parent)] = parse_effect(node)
        effects.append(effect)
    leak = parse_effect(fields["leak"]) if "leak" in fields else no_effect
    return make_noisy_max_table(effects, leak)[..., :: _find_degree_direction(fields, family)]


def _find_degree_direction(fields: NodeFields, family: Family) -> int:
    """Return 1 if the child of `family` lists its states in increasing degree, and else -1."""
    absent_code = _find_child_absent_code(fields, family)
    if absent_code not in (0, family.column_count - 1):
        raise InputError("the absent state must come first or last. List the states by degree.")
    return 1 if absent_code == 0 else -1


def _find_child_absent_code(fields: NodeFields, family: Family) -> int:
    if "absent" in fields:
        return get_state_code(family.child, fields["absent"].as_text())
    return _find_absent_code(family.child, remedy="Name it, as in `absent: healthy`.")


def _find_present_states(parent: Variable) -> Mask:
    remedy = "Use noisy_or with strengths by state, as in {high: 1}."
    return np.arange(parent.state_count) != _find_absent_code(parent, remedy)


def _find_absent_code(variable: Variable, remedy: str) -> int:
    """Return the code of the one state of `variable` that is in `_ABSENT_STATE_NAMES`."""
    codes = [
        code
        for code, state in enumerate(variable.states)
        if state.casefold() in _ABSENT_STATE_NAMES
    ]
    if len(codes) != 1:
        raise InputError(
            f"the absent state of {variable.name!r} is ambiguous: exactly one state must be among "
            f"{format_items(_ABSENT_STATE_NAMES)}. {remedy}"
        )
    return codes[0]


def _require_binary_child(family: Family) -> None:
    if family.column_count != 2:
        raise InputError(
            f"the node has {family.column_count} states. Give it two, or use noisy_max."
        )


GATE_BUILDERS: dict[str, Callable[[NodeFields, Family], Floats]] = {
    "any_of": partial(_build_logical_table, np.logical_or),
    "all_of": partial(_build_logical_table, np.logical_and),
    "noisy_or": _build_noisy_or_table,
    "noisy_max": _build_noisy_max_table,
}
