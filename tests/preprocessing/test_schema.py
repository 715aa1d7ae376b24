"""Schema inference and encoding, mostly of one feature `x` and the target `y`."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks.core.arrays import MISSING, UNSEEN
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import infer_schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.table_schema import infer_table_schema
from tests.model_factories import encode_records

ROW_COUNT = 600
LABELS = ["good"] * (ROW_COUNT // 2) + ["bad"] * (ROW_COUNT // 2)


def cycle_values(*values):
    return [values[index % len(values)] for index in range(ROW_COUNT)]


def map_labels(good_value, bad_value):
    return [good_value if label == "good" else bad_value for label in LABELS]


def fit_schema(values, y=LABELS, name="x", **settings):
    return encode_records({name: values, "y": y}, "y", **settings)[0]


def encode_values(schema, values, variable_index=0):
    return schema.encode(pa.table({"x": values})).codes[variable_index].tolist()


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        (cycle_values(1, 2, 3), "category"),
        (cycle_values("0", "1", "2", "3+"), "category"),
        (cycle_values(*map(str, range(90)), "V57", "V58", "E909"), "category"),
        (cycle_values(*(f"{number:05}" for number in range(9990, 10_050))), "category"),
        (cycle_values(*range(50)), "number"),
        (cycle_values(*map(str, range(200)), "unknown", "12O", "see note", "error"), "number"),
        (cycle_values(*(f"{number / 4:06.2f}" for number in range(99))), "number"),
        (np.random.default_rng(0).permutation(10**6)[:ROW_COUNT], "number"),
        (np.arange(ROW_COUNT) + 1000, "identifier"),
        ([f"C-{number}" for number in range(ROW_COUNT)], "identifier"),
        ([f"called about bill {number}" for number in range(ROW_COUNT)], "text"),
        (cycle_values("31/01/2024", "01/02/2024"), "date"),
        (cycle_values("2024-01-31T10:00:00Z", "2024-02-01 09:30"), "date"),
        (cycle_values("same", "SAME"), "constant"),
        (cycle_values("", "NA"), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_type_is_inferred(values, expected_type):
    schema = fit_schema(values)
    assert schema.columns[0].data_type == expected_type
    assert ("x" in schema.order) == (expected_type in ("category", "number", "text"))


@pytest.mark.parametrize(
    ("values", "expected_states"),
    [
        (["yes", "Yes", "YES ", "yes", "no", "N", "no"], ("no", "yes")),
        (["1", "1.0", "10", "2", "01"], ("1", "2", "10")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["None", "mild", "NA"], ("mild", "None")),
        (["NA", "DE", "FR"], ("DE", "FR", "NA")),
        (["NA", "YES", "NO"], ("NO", "YES")),
    ],
)
def test_label_variants_are_merged_but_codes_are_not(values, expected_states):
    assert fit_schema(cycle_values(*values)).variables[0].states == expected_states


def test_case_distinguishes_states_if_it_predicts_or_is_configured():
    assert fit_schema(map_labels("Polish", "polish")).variables[0].state_count == 2
    schema = fit_schema(cycle_values("Polish", "polish", "wax"), case_sensitive=["x"])
    assert encode_values(schema, ["polish", "POLISH"]) == [1, UNSEEN]


def test_booleans_match_in_any_form():
    assert encode_values(fit_schema(cycle_values("no", "yes")), [True, False]) == [1, 0]
    schema = fit_schema(cycle_values(True, False))
    assert encode_values(schema, ["TRUE", "0", "Yes", "maybe"]) == [1, 0, 1, UNSEEN]


def test_rare_states_are_pooled_but_rare_classes_are_not():
    values = ["r1", "r2", "r2", *cycle_values("a", "b")[3:]]
    schema = fit_schema(values, y=values)
    assert [variable.states for variable in schema.variables] == [
        ("a", "b", "(other)"),
        ("a", "b", "r1", "r2"),
    ]
    assert encode_values(schema, ["r1", "R2", "new", None]) == [2, 2, UNSEEN, MISSING]
    assert schema.decode_values(0, np.array([2, -1])).to_pylist() == ["(other)", None]


def test_bins_have_round_edges_and_decode_to_the_input_type():
    values = cycle_values(80, 85, 95, 115, 125, 130)
    schema = fit_schema(values, cycle_values(*"aabbcc"), types={"x": "number"})
    assert schema.variables[0].states == ("< 90", "90 to 120", ">= 120")
    codes = encode_values(schema, ["-inf", "90", "1e9", "90 to 120", "-", "oops"])
    assert codes == [0, 1, 2, 1, MISSING, UNSEEN]
    assert schema.decode_values(0, np.arange(3)).equals(pa.array([80, 95, 125]))
    assert schema.encode(pa.table({"x": [np.inf]})).numeric_values[0] == [130]


def test_float32_value_at_a_bin_edge_is_in_the_upper_bin():
    schema = Schema.from_variables([Variable("x", ("low", "high"), (0.7,))])
    assert encode_values(schema, pa.array([0.7], pa.float32())) == [1]


def test_uninformative_number_gets_quantile_bins_and_counts_unparsed_values():
    schema = fit_schema(["oops", "?", *cycle_values(*map(str, range(100)))[2:]])
    assert schema.variables[0].state_count == 4
    assert schema.columns[0].unparsed_count == 1
    assert "1 values are not numbers" in schema.columns[0].decision


def test_gaussian_column_has_numbers_and_no_states():
    schema = fit_schema(np.linspace(0, 1, ROW_COUNT), binning="gaussian")
    partition = schema.encode(pa.table({"x": [0.25, None, np.inf]}))
    assert schema.variables[0].is_gaussian
    np.testing.assert_equal(partition.codes[0], [0, MISSING, UNSEEN])
    np.testing.assert_equal(partition.numeric_values[0], [0.25, np.nan, np.nan])


def test_declared_date_is_binned():
    schema = fit_schema(map_labels("2024-01-01", "2024-01-03"), types={"x": "date"})
    assert schema.variables[0].states == ("< 2024-01-02", ">= 2024-01-02")
    assert encode_values(schema, pa.array([0, 2 * 10**9], pa.timestamp("s"))) == [0, 1]
    with pytest.raises(InputError, match="2024-02-01"):
        encode_values(schema, ["01/02/2024"])


def test_indicator_is_added_only_if_missing_values_predict():
    assert not fit_schema(cycle_values("a", "b", None)).indicator_indices
    schema = fit_schema([*cycle_values("a", "b")[:-60], *[None] * 60])
    assert schema.order == ("x", "x_missing", "y")
    assert encode_values(schema, ["a", None, "new"], 1) == [0, 1, MISSING]
    assert encode_values(schema, [None] * 95 + ["a"] * 5, 1) == [1] * 95 + [0] * 5
    assert schema.encode(pa.table({"other": [1]})).codes.ravel().tolist() == [MISSING] * 3
    assert schema.find_absent_columns(["other"]) == ["x"]


def test_checkbox_becomes_only_an_indicator():
    schema = fit_schema(map_labels("", "x"))
    assert schema.order == ("x_missing", "y")
    assert encode_values(schema, ["x", ""]) == [0, 1]


def test_schema_depends_on_neither_batches_nor_order():
    rng = np.random.default_rng(0)
    row_count = 12_000
    amounts = rng.lognormal(size=row_count)
    table = pa.table(
        {
            "amount": amounts,
            "late": [None] * 11_000 + [f"{amount:.1f}" for amount in amounts[11_000:]],
            "code": rng.choice([*map(str, range(300)), "V1", "V2", "E3"], row_count),
            "y": np.digitize(amounts + rng.normal(size=row_count), [1, 2, 30]),
        }
    )
    settings = SchemaSettings(target="y")
    shuffled = table.select([3, 2, 1, 0]).take(rng.permutation(row_count))
    batches = [shuffled.slice(start, 1700) for start in range(0, row_count, 1700)]
    summed_profile = reduce(add, (TableProfile.from_table(batch, settings) for batch in batches))

    expected = infer_schema(TableProfile.from_table(table, settings), settings)
    actual = infer_schema(pickle.loads(pickle.dumps(summed_profile)), settings)

    assert actual.variable_columns == expected.variable_columns
    assert "'amount'" in expected.notes[0]
    assert Schema.model_validate_json(expected.model_dump_json()) == expected


def test_category_with_too_many_labels_keeps_its_frequent_states():
    values = [f"shop {number}" for number in range(15_000)] + ["big", "large"] * 2500
    schema = fit_schema(values, y=["a", "b"] * 10_000, types={"x": "category"})
    assert schema.variables[0].states == ("big", "large", "(other)")
    assert encode_values(schema, ["shop 14999"]) == [2]


def test_weights_count_as_repeated_rows():
    frame = pd.DataFrame({"x": np.arange(20) / 2, "y": [*"aaaaaaabbbbbbaaaaaaa"], "n": 30})
    expected, _ = encode_records(frame.loc[frame.index.repeat(30)], "y")
    actual, dataset = encode_records(frame, "y", weight="n")
    assert actual.variables == expected.variables
    assert dataset.collect().weights.sum() == 600
    with pytest.raises(InputError, match="weight of 0 or more"):
        encode_records(frame.assign(n=-1), "y", weight="n")


def test_classes_are_mapped_and_taken_from_the_class_profile():
    settings = SchemaSettings(target="y", classes={">50K.": ">50K"}, positive=">50k")
    training_profile = TableProfile.from_table(pa.table({"y": [">50K.", "low"]}), settings)
    all_rows = pa.table({"y": [">50K.", ">50K", "low", "rare", None]})

    schema = infer_schema(training_profile, settings, TableProfile.from_table(all_rows, settings))

    assert schema.variables[0].states == (">50K", "low", "rare")
    assert schema.positive == ">50K"
    assert schema.encode(pa.table({"Y": [">50K.", ""]})).codes.tolist() == [[0, MISSING]]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [([0, 1], [0, 1]), (["0", "1"], [0, 1]), ([False, True],) * 2, (["01", "02"],) * 2],
)
def test_classes_decode_to_their_own_type(classes, expected):
    schema = fit_schema(cycle_values("a", "b"), cycle_values(*classes))
    assert schema.decode_values(1, np.arange(2)).equals(pa.array(expected))


def test_new_states_are_appended():
    new_rows = pa.table({"x": ["1", "many", "Many", "many", "3.0"]})
    schema = fit_schema(cycle_values(2, 3)).extend_states([new_rows])
    assert schema.variables[0].states == ("2", "3", "1", "many")
    assert encode_values(schema, ["MANY", "2"]) == [3, 0]
    assert schema.decode_values(0, np.array([3])).to_pylist() == ["many"]


def test_states_of_an_imported_network_are_never_missing_values():
    variables = [Variable("x", ("NA", "1.0")), Variable("z", ("a", "b")), Variable("y", ("p", "q"))]
    settings = SchemaSettings(exclude=["z"], classes={"Q!": "q"})
    schema = Schema.from_variables(variables, "Y", settings)
    table = pa.table({"x": ["NA", "1", "?"], "z": ["a"] * 3, "y": ["p", "Q!", "r"]})
    assert schema.encode(table).codes.tolist() == [[0, 1, MISSING], [MISSING] * 3, [0, 1, UNSEEN]]


def test_encode_frame_keeps_every_column_and_category():
    frame = pd.DataFrame(
        {
            "z": pd.Categorical(["NA", "b", None], ["b", "unused", "NA"]),
            "same": "c",
            7: [10, None, 2],
            "mixed": [1, "one", None],
        }
    )
    _, dataset = encode_frame(frame)
    assert dataset.names == ["z", "same", "7", "mixed"]
    assert dataset.variables[0].states == ("b", "unused", "NA")
    assert dataset.collect().codes.tolist() == [[2, 0, -1], [0, 0, 0], [1, -1, 0], [0, 1, -1]]


@pytest.mark.parametrize(
    ("purpose", "expected_order"),
    [
        ("network", ("given", "serial", "same", "name", "color")),
        ("imputer", ("given", "color", "serial", "same")),
    ],
)
def test_table_schema_keeps_the_variables_of_its_purpose(purpose, expected_order):
    table = pa.table(
        {
            "serial": np.arange(ROW_COUNT),
            "same": cycle_values("c"),
            "name": [f"C-{number}" for number in range(ROW_COUNT)],
            "color": pa.array(cycle_values("red", "blue")).dictionary_encode(),
            "GIVEN": cycle_values("a"),
        }
    )
    predefined = CategoricalColumn(name="given", states=("b", "a"))

    schema = infer_table_schema(table, SchemaSettings(), purpose, [predefined])

    assert schema.order == expected_order
    assert schema.columns[0] == predefined
    assert schema.input_columns["color"].states == ("red", "blue")


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (LABELS, {"target": "X "}, "only one class"),
        (LABELS, {"target": "yy"}, "no column 'yy'.*Did you mean 'y'"),
        ([None] * ROW_COUNT, {}, "empty in every row"),
        (np.arange(ROW_COUNT) / 7, {}, "measurements or ids"),
        (LABELS, {"positive": "god"}, "Did you mean 'good'"),
        (LABELS, {"types": {"x": "number"}}, "holds no numbers"),
        (LABELS, {"exclude": ["Y"]}, "also under `exclude`"),
        (LABELS, {"id": ["key"]}, "no column 'key', which `data.id` names"),
    ],
)
def test_invalid_target_or_setting_is_rejected(y, settings, message):
    with pytest.raises(InputError, match=message):
        encode_records({"x": ["a"] * ROW_COUNT, "y": y}, **{"target": "y"} | settings)


def test_excluded_column_may_be_absent_but_not_misspelled():
    assert "'absent'" in fit_schema(cycle_values("a", "b"), exclude=["absent"]).notes[0]
    with pytest.raises(InputError, match="Did you mean 'repaid_on'"):
        fit_schema(cycle_values("a", "b"), name="repaid_on", exclude=["repayd_on"])


def test_too_many_classes_are_rejected():
    with pytest.raises(InputError, match="limit on classes"):
        encode_records({"y": np.arange(100_000)}, "y")


@pytest.mark.parametrize("binning", ["mdl", "gaussian"])
def test_configured_bin_edges_are_kept_even_if_a_bin_is_empty(binning):
    schema = fit_schema(cycle_values(30, 31, 35, 70), cuts={"X": [25, 40, 65, 90]}, binning=binning)
    assert schema.variables[0].states == ("< 25", "25 to 40", "40 to 65", "65 to 90", ">= 90")
    assert encode_values(schema, [24.9, 25, 64, 65, 1000]) == [0, 1, 2, 3, 4]
    assert schema.variable_columns[0].state_values.to_pylist() == [24, 31, 40, 70, 90]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cuts": {"x": [2, 1]}}, "List ascending numbers"),
        ({"cuts": {"x": []}}, "List ascending numbers"),
        ({"cuts": {"y": [1]}}, "under `cuts` and `target`"),
        ({"cuts": {"x": [1]}, "types": {"x": "category"}}, "`types` as category"),
        ({"cuts": {"xx": [1]}}, "no column 'xx', which `cuts` names"),
    ],
)
def test_invalid_bin_edges_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(cycle_values(1, 2, 3), **settings)
