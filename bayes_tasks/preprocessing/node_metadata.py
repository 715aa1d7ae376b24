"""Conversion between columns and the nodes of a network file.

A node's `encoding_rules` hold, as JSON in the form of `flat_columns`, whatever its name, states and
bin edges do not say. An exported network therefore encodes tables as the original model does.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.parsing.parsed_column import ParsingRules
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    NumericColumn,
    SourceColumn,
    VariableColumn,
)
from bayes_tasks.preprocessing.flat_columns import FlatColumn, flatten_column, parse_flat_column
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.states import POOLED_STATE

INDICATOR_SUFFIX = "_missing"
INDICATOR_STATES = ("present", "missing")

_ENCODING_KEYS = frozenset(
    {"kind", "aliases", "pooled", "holds_codes", "catch_all", "is_count", "indicator", "rules"}
    | {"lexicon", "time_column", "date_format", "date_rules", "parts"}
)
# A column that is not a variable has no node. Its metadata is attached to its first derived
# feature, or else to its indicator, and has these keys too.
_IDENTITY_KEYS = frozenset({"name", "role", "states"})
_DERIVED_FEATURE_KEYS = frozenset(
    {"name", "kind", "origin", "aspect", "since", "spans_zones", "towards"}
)


def attach_encoding_metadata(variable: Variable, column: Column) -> Variable:
    """Return `variable`, with the metadata of its input `column` if it is that column's node."""
    node_name = next(iter(column.variable_names), column.indicator)
    if variable.name != node_name:
        return variable

    flat = flatten_column(column)
    if column.is_variable:
        implied = flatten_column(_build_default_column(variable, SchemaSettings()))
        metadata = {
            key: value
            for key, value in _select_keys(flat, _ENCODING_KEYS).items()
            if value != implied.get(key)
        }
    else:
        metadata = _select_keys(flat, _ENCODING_KEYS | _IDENTITY_KEYS)
    if column.indicator == column.name + INDICATOR_SUFFIX:
        del metadata["indicator"]
    # States are referred to by name, since another program may reorder them.
    if "aliases" in metadata:
        aliases = metadata["aliases"]
        metadata["aliases"] = {label: flat["states"][code] for label, code in aliases.items()}
    if "catch_all" in metadata:
        metadata["catch_all"] = flat["states"][metadata["catch_all"]]
    if "parts" in metadata:
        features = metadata["parts"]
        metadata["parts"] = [_select_keys(feature, _DERIVED_FEATURE_KEYS) for feature in features]
    return replace(variable, encoding_rules=json.dumps(metadata) if metadata else None)


def build_columns_from_variables(
    variables: Sequence[Variable], settings: SchemaSettings
) -> dict[str, Column]:
    """Return the input columns, by name, from which a network's `variables` are encoded."""
    default_columns = {
        variable.name: _build_default_column(variable, settings) for variable in variables
    }
    indicator_names = {
        variable.name for variable in variables if variable.states == INDICATOR_STATES
    }
    columns = []
    dependent_names: set[str] = set()
    for variable in variables:
        column = _build_column(variable, default_columns)
        indicator = column.indicator or column.name + INDICATOR_SUFFIX
        has_indicator = indicator in indicator_names and column.name not in indicator_names
        columns.append(column.copy_with(indicator=indicator if has_indicator else None))
        if has_indicator:
            dependent_names.add(indicator)
        dependent_names.update(feature.name for feature in column.get_derived_features())
    # A source may share its name with its only derived feature.
    return {
        column.name: column
        for column in columns
        if column.get_derived_features() or column.name not in dependent_names
    }


def _select_keys(flat: FlatColumn, keys: Collection[str]) -> FlatColumn:
    return {key: value for key, value in flat.items() if key in keys}


def _build_default_column(variable: Variable, settings: SchemaSettings) -> VariableColumn:
    """Return the column that the name, states and bin edges of `variable` imply."""
    name = variable.name
    decision = "A node of the given network."
    rules = ParsingRules.from_settings(settings, name)
    if not variable.is_gaussian and variable.bin_edges is None:
        return CategoricalColumn(name=name, decision=decision, rules=rules, states=variable.states)
    return NumericColumn(
        name=name,
        data_type="gaussian" if variable.is_gaussian else "number",
        decision=decision,
        rules=rules,
        states=variable.states,
        bin_edges=variable.bin_edges,
        value_type="double" if variable.is_gaussian else "string",
    )


def _build_column(variable: Variable, default_columns: Mapping[str, Column]) -> Column:
    """Return the column that the metadata of `variable` describes, or else its default column."""
    if variable.encoding_rules is None:
        return default_columns[variable.name]
    try:
        metadata = json.loads(variable.encoding_rules)
        flat = {} if "name" in metadata else flatten_column(default_columns[variable.name])
        flat |= _select_keys(metadata, _ENCODING_KEYS | _IDENTITY_KEYS)
        states = list(flat.get("states", ()))
        aliases = flat.get("aliases", {})
        flat["aliases"] = {label: states.index(state) for label, state in aliases.items()}
        if "catch_all" in flat:
            flat["catch_all"] = states.index(flat["catch_all"])
        flat["parts"] = [
            flatten_column(default_columns[feature["name"]]) | feature
            for feature in flat.get("parts", ())
        ]
        column = parse_flat_column(flat)
        _validate_column(column)
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise InputError(
            f"Node {variable.name!r}: the metadata on how its values are encoded is corrupt, or "
            "names a node or state that does not exist. Export the network again, or remove that "
            "metadata."
        ) from None
    return column


def _validate_column(column: Column) -> None:
    """Raise ValueError unless `column` is consistent with the states and nodes in the file."""
    if isinstance(column, CategoricalColumn):
        if column.pooled_hashes and POOLED_STATE not in column.states:
            raise ValueError(f"{column.name!r} has pooled labels but no pooled state")
    elif isinstance(column, SourceColumn):
        derivations = [feature.derivation for feature in column.derived_features]
        if None in derivations:
            raise ValueError(f"{column.name!r} has a derived feature without a derivation")
        score_count = sum(not derivation.date_component for derivation in derivations if derivation)
        expected_count = column.lexicon.score_count if column.lexicon else 0
        if score_count != expected_count:
            raise ValueError(f"{column.name!r} has {score_count} scores, not {expected_count}")
