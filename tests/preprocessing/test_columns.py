"""The union of column types: its stored form, and its flat form in network files."""

import json

import pyarrow as pa
import pytest
from pydantic import ValidationError

from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    DateColumn,
    Derivation,
    IgnoredColumn,
    NumericColumn,
    TokenColumn,
    WeightColumn,
)
from bayes_tasks.preprocessing.flat_columns import flatten_column, parse_flat_column
from bayes_tasks.preprocessing.schema import Schema

START = DateColumn(name="start", role="time", date_format="%d.%m.%Y")
DISTANCE = NumericColumn(
    name="end (days since start)",
    states=("< 3", ">= 3"),
    bin_edges=(3,),
    derivation=Derivation(source="end", date_component="distance", start_column=START),
)
COLUMNS = [
    CategoricalColumn(name="color", states=("(other)", "red"), catch_all_code=0, missing_rate=0),
    CategoricalColumn(name="checkbox", data_type="constant", role="unused", states=("x",)),
    NumericColumn(name="one bin", states=("any",), bin_edges=(), value_range=(1, 2)),
    NumericColumn(name="height", data_type="gaussian", max_bins=32),
    NumericColumn(name="day", data_type="binned_date", states=("a", "b"), bin_edges=(19_000,)),
    DateColumn(name="end", date_format="%d.%m.%Y", derived_features=(DISTANCE,)),
    TokenColumn(name="remark", data_type="text", role="unused"),
    WeightColumn(name="weight", unit=2.5),
    IgnoredColumn(name="customer", role="id"),
]


def test_every_column_type_survives_a_json_round_trip():
    schema = Schema.from_columns(COLUMNS, None, [])
    assert Schema.model_validate_json(schema.model_dump_json()).columns == tuple(COLUMNS)


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.name)
def test_every_column_type_survives_a_flat_round_trip(column):
    assert parse_flat_column(json.loads(json.dumps(flatten_column(column)))) == column


def test_field_of_another_column_type_is_rejected():
    with pytest.raises(ValidationError, match="bin_edges"):
        COLUMNS[0].copy_with(bin_edges=(1,))
    with pytest.raises(ValidationError, match="bin_edges"):
        parse_flat_column({"name": "color", "kind": "category", "cuts": [1]})
    with pytest.raises(KeyError, match="unknown_key"):
        parse_flat_column({"name": "color", "kind": "category", "unknown_key": None})


def test_node_metadata_in_the_released_form_is_read():
    start = {"name": "start", "role": "time", "kind": "date", "date_format": "%d.%m.%Y"}
    feature = {"name": "wait", "kind": "number", "origin": "end", "aspect": "distance"}
    date_metadata = {
        "name": "end",
        "kind": "date",
        "date_format": "%d.%m.%Y",
        "parts": [feature | {"since": start}],
    }
    category_metadata = {"aliases": {"rouge": "red"}, "catch_all": "(other)"}
    schema = Schema.from_variables(
        [
            Variable("wait", ("< 3", ">= 3"), (3,), json.dumps(date_metadata)),
            Variable("color", ("(other)", "red"), None, json.dumps(category_metadata)),
        ]
    )
    table = pa.table(
        {
            "start": ["01.05.2030", "01.05.2030"],
            "end": ["02.05.2030", "20.05.2030"],
            "color": ["rouge", "green"],
        }
    )
    assert schema.encode(table).codes.tolist() == [[0, 1], [1, 0]]
