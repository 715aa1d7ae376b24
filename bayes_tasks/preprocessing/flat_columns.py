"""The flat JSON form of a column, with one set of keys for all types of column.

Exported network files contain it, so its keys and defaults must never change.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.preprocessing.columns import (
    MAX_FLOAT,
    AnyColumn,
    Column,
    Derivation,
    VariableColumn,
)

type FlatColumn = dict[str, Any]


class _Key(NamedTuple):
    field_name: str
    default: Any


_COLUMN_KEYS = {
    "name": _Key("name", None),
    "role": _Key("role", "feature"),
    "decision": _Key("decision", ""),
    "states": _Key("states", []),
    "cuts": _Key("bin_edges", None),
    "most_bins": _Key("max_bins", 0),
    "aliases": _Key("aliases", {}),
    "pooled": _Key("pooled_hashes", []),
    "holds_codes": _Key("has_textual_numbers", False),
    "catch_all": _Key("catch_all_code", None),
    "values": _Key("representative_values", []),
    "value_type": _Key("value_type", "string"),
    "limits": _Key("value_range", [-MAX_FLOAT, MAX_FLOAT]),
    "gap_rate": _Key("missing_rate", None),
    "unseen_rate": _Key("unseen_rate", 0.0),
    "discarded": _Key("unparsed_count", 0),
    "indicator": _Key("indicator", None),
    "hidden": _Key("is_hidden", False),
    "unit": _Key("unit", 1.0),
    "rules": _Key("rules", None),
    "is_count": _Key("is_count", False),
    "lexicon": _Key("lexicon", None),
    "time_column": _Key("time_column", None),
    "date_format": _Key("date_format", None),
    "date_rules": _Key("date_rules", DateRules().model_dump(mode="json")),
    "keeps_time_of_day": _Key("keeps_time_of_day", False),
}
_KIND_BY_DATA_TYPE = {"binned_date": "date", "weight": None, "untyped": None}
_COLUMN_ADAPTER: TypeAdapter[Column] = TypeAdapter(AnyColumn, config={"defer_build": True})


def flatten_column(column: Column) -> FlatColumn:
    """Return the flat form of `column`, without the keys that have their default."""
    fields = column.model_dump(mode="json", exclude={"derived_features", "derivation"})
    flat: FlatColumn = {"kind": _KIND_BY_DATA_TYPE.get(column.data_type, column.data_type)}
    for key, (field_name, default) in _COLUMN_KEYS.items():
        if fields.get(field_name, default) != default:
            flat[key] = fields[field_name]
    if features := column.get_derived_features():
        flat["parts"] = [flatten_column(feature) for feature in features]
    if isinstance(column, VariableColumn) and column.derivation:
        flat |= _flatten_derivation(column.derivation)
    return flat


def parse_flat_column(flat: Mapping[str, Any]) -> Column:
    """Return the typed column that `flat` describes.

    Raises:
        KeyError: If `flat` has an unknown key.
        ValueError: If a value is invalid, or is set although the column's type has no such field.
    """
    remaining = dict(flat)
    fields: dict[str, Any] = {"data_type": _infer_data_type(flat)}
    remaining.pop("kind", None)
    if features := remaining.pop("parts", None):
        fields["derived_features"] = [parse_flat_column(feature) for feature in features]
    if derivation := _pop_derivation(remaining):
        fields["derivation"] = derivation
    for key, value in remaining.items():
        field_name, default = _COLUMN_KEYS[key]
        if value != default:
            fields[field_name] = value
    return _COLUMN_ADAPTER.validate_python(fields)


def _infer_data_type(flat: Mapping[str, Any]) -> str:
    kind = flat.get("kind")
    if kind is None:
        return "weight" if flat.get("role") == "weight" else "untyped"
    return "binned_date" if kind == "date" and flat.get("states") else str(kind)


def _flatten_derivation(derivation: Derivation) -> FlatColumn:
    flat = {
        "origin": derivation.source,
        "aspect": derivation.date_component,
        "since": derivation.start_column and flatten_column(derivation.start_column),
        "spans_zones": derivation.spans_zones or None,
        "towards": derivation.class_code,
    }
    return {key: value for key, value in flat.items() if value is not None}


def _pop_derivation(flat: FlatColumn) -> Derivation | None:
    """Remove the keys of a derivation from `flat`, and return it if there is one."""
    start_column = flat.pop("since", None)
    fields = {
        "source": flat.pop("origin", None),
        "date_component": flat.pop("aspect", None),
        "start_column": start_column and parse_flat_column(start_column),
        "spans_zones": flat.pop("spans_zones", None),
        "class_code": flat.pop("towards", None),
    }
    given_fields = {name: value for name, value in fields.items() if value is not None}
    return Derivation.model_validate(given_fields) if given_fields else None
