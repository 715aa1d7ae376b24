"""Column names, ids and labels in the data types that other tools produce."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.model_selection import cross_val_predict

from bayes_tasks import BayesClassifier, InputError, Network, read_table
from bayes_tasks.api.imputation import impute_with_network
from bayes_tasks.core.arrays import UNSEEN
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import read_batches
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from tests.model_factories import encode_records

X = pd.DataFrame({"smokes": ["yes", "no"] * 20, "runs": ["no", "yes"] * 20})
Y = pd.Series(["ill", "well"] * 20)


def fit_naive_bayes(X=X, y=Y, **settings):
    return BayesClassifier("naive_bayes", **settings).fit(X, y)


class ArrowStreamFrame:
    """A DataFrame of another library, such as Polars, with only the Arrow stream interface."""

    def __init__(self, frame):
        data_type = pa.dictionary(pa.uint32(), pa.string_view())
        columns = {
            name: pa.array(frame[name], pa.string_view()).dictionary_encode().cast(data_type)
            for name in frame
        }
        self.table = pa.table(columns)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "convert_frame",
    [
        ArrowStreamFrame,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.rename(columns={"runs": 2024}),
        lambda frame: frame.rename(columns={"smokes": 2023, "runs": 2024}),
        lambda frame: frame.rename(columns={"smokes": 0, "runs": 1}),
    ],
)
def test_columns_are_matched_by_name(convert_frame):
    model = fit_naive_bayes(convert_frame(X))
    assert model.score(convert_frame(X[["runs", "smokes"]]), Y) == 1


def test_exclude_applies_beside_integer_column_name():
    model = fit_naive_bayes(X.rename(columns={"runs": 2024}), data={"exclude": ["smokes"]})
    assert set(model.model_.schema.order) == {"2024", "class"}


@pytest.mark.parametrize(
    "labels", [[True, False], [7, 3], [dt.date(2024, 1, 1), dt.date(2025, 1, 1)]]
)
def test_predictions_preserve_type_of_object_labels(labels):
    model = fit_naive_bayes(y=pd.Series(labels * 20, dtype=object))
    assert model.predict(X[:2]).tolist() == labels
    assert model.posterior_table(X[:2])["prediction"].tolist() == labels


@pytest.mark.parametrize("y", [pd.Series([1, "a"] * 20), [1, "a"] * 20])
def test_mixed_label_types_are_rejected(y):
    with pytest.raises(InputError, match="mixes labels of the types 'int', 'str'"):
        fit_naive_bayes(y=y)


def test_cross_val_predict_accepts_named_positive_class():
    model = BayesClassifier("naive_bayes", data={"positive": "ill"})
    with pytest.warns(UserWarning, match="y has numbers, not 'ill'"):
        probabilities = cross_val_predict(model, X, Y, cv=2, method="predict_proba")
    assert (probabilities[::2, 0] > 0.9).all()


def test_unknown_positive_class_is_rejected():
    with pytest.raises(InputError, match="no class 'sick'"):
        fit_naive_bayes(data={"positive": "sick"})


def test_permuted_index_is_rejected():
    for function in (fit_naive_bayes, fit_naive_bayes().score):
        with pytest.raises(InputError, match=r"y.loc\[X.index\]"):
            function(X[::-1], Y)
    assert fit_naive_bayes(X.set_axis(range(100, 140))).score(X[::-1], Y[::-1]) == 1


def test_durations_are_encoded_and_imputed_independently_of_unit():
    hours = np.arange(200) % 10
    durations = pd.DataFrame({"wait": pd.to_timedelta(hours, unit="h")})
    model = fit_naive_bayes(durations.astype("timedelta64[ns]"), hours >= 5)
    for unit in ("s", "us"):
        assert model.score(durations.astype(f"timedelta64[{unit}]"), hours >= 5) == 1
    table = pa.table({"wait": pa.array([None], pa.duration("ms"))})
    imputed = impute_with_network(model.model_.schema, model.network_.net, table)
    (duration,) = imputed["wait"].to_pylist()
    assert dt.timedelta(hours=1) < duration < dt.timedelta(hours=9)


@pytest.mark.parametrize(
    ("values", "state_count"),
    [
        (["345.1", "345.10", "V10.1"], 3),
        (["1E2", "100", "2A1"], 3),
        (["1.1", "1.10", "other"], 3),
        (["1.5", "1.50", "2", "none"], 3),
        (["1", "1.0", "many"], 2),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"types": {"x": "category"}}])
def test_numeric_strings_among_codes_are_compared_as_text(values, state_count, settings):
    table = pa.table({"x": values * 20, "y": ["p", "q"] * 10 * len(values)})
    schema, _ = encode_records(table, "y", **settings)
    assert len(set(schema.encode(table).codes[0])) == state_count


def test_unseen_code_does_not_match_numerically_equal_state():
    table = pa.table(
        {"y": ["345.1", "345.10", "V1", "250"] * 20, "x": ["345.1", "V1", "250", "V1"] * 20}
    )
    schema, _ = encode_records(table, "y")
    assert schema.target_column.states == ("250", "345.1", "345.10", "V1")
    codes = schema.input_columns["x"].encode_labels(["345.1", "345.10", "250.0"])
    assert codes.tolist() == [1, UNSEEN, 0]


def test_rows_with_missing_ids_get_distinct_groups():
    _, data = encode_frame(X[:4].assign(id=["a", "a", None, ""]), id=["id"])
    assert len(set(data.partitions[0].groups)) == 3


def test_parquet_uuid_is_read_as_canonical_string(tmp_path):
    ids = [uuid.UUID(int=base**40) for base in (3, 7)]
    column = pa.array([*(value.bytes for value in ids), None], pa.uuid())
    pq.write_table(pa.table({"id": column}), tmp_path / "ids")
    assert read_table(tmp_path)["id"].to_pylist() == [*map(str, ids), None]


def test_int96_timestamps_keep_year_and_row_hash(tmp_path):
    times = [dt.datetime(2024, 1, 2, 3, 4, 5, 678_000), dt.datetime(9999, 12, 31)]
    table = pa.table({"at": times})
    # Spark writes this format.
    path = tmp_path / "times"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    (batch,) = read_batches(find_files(tmp_path)[0], ReadSettings())
    assert batch["at"].to_pylist() == times
    in_nanoseconds = table[:1].cast(pa.schema({"at": pa.timestamp("ns")}))
    expected_hash = hash_rows(in_nanoseconds, ["at"], ReadSettings())
    assert hash_rows(batch, ["at"], ReadSettings())[0] == expected_hash


@pytest.mark.parametrize("footer_row_count", [0, 5])
def test_wrong_row_count_in_parquet_footer_is_ignored(footer_row_count, tmp_path):
    def encode_row_count(row_count):
        # In Thrift, the count is followed by the list of the one row group.
        return bytes([0x16, 2 * row_count, 0x19, 0x1C])

    path = tmp_path / "numbers.parquet"
    pq.write_table(pa.table({"n": range(37)}), path)
    content = path.read_bytes()
    path.write_bytes(content.replace(encode_row_count(37), encode_row_count(footer_row_count)))
    assert pq.read_metadata(path).num_rows == footer_row_count
    assert read_table(path)["n"].to_pylist() == list(range(37))


def test_network_is_read_from_indented_xml_and_version_directory(tmp_path):
    model = fit_naive_bayes()
    model.model_.save(tmp_path / "v1/model")
    xml_path = tmp_path / "network.xml"
    model.network_.write(xml_path)
    xml_path.write_text("\n  " + xml_path.read_text())
    for source in (xml_path, tmp_path / "v1"):
        assert Network.read(source).query("class").tolist() == pytest.approx([0.5, 0.5])
