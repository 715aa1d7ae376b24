"""`RowEncoder`, against `Schema.encode` on the same rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayes_tasks import BayesClassifier, InputError
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.preprocessing.row_encoder import RowEncoder

EDGE_VALUES = [
    *(None, np.nan, np.inf, -0.0, 0.7, 1, 2.0, 9, 1e20, True),
    *("a", " A", "new", "NA", "0.7"),
]
DTYPES = [object, "category", "string", float, "float32", "Float32", "Int64", "boolean", "int8"]


@pytest.fixture(scope="module")
def training_data():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.5
    X = pd.DataFrame(
        {
            "word": np.where(rng.random(600) < 0.2, "c", np.where(y, "a", "b")),
            "number": np.where(rng.random(600) < 0.5 * y, np.nan, rng.normal(y, 1).round(1)),
            "count": rng.integers(0, 3, 600) + y,
            "flag": y ^ (rng.random(600) < 0.2),
            "checkbox": np.where(rng.random(600) < 0.2 + 0.6 * y, "x", None),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 600), "D"),
        }
    )
    return X, y


@pytest.fixture(scope="module")
def binned_schema(training_data):
    classifier = BayesClassifier("naive_bayes", data={"cuts": {"number": [0.7]}})
    return classifier.fit(*training_data).model_.schema


def assert_same_encoding(schema, frame):
    actual = RowEncoder(schema, list(frame.columns)).encode(frame)
    expected = schema.encode(to_arrow(frame))
    assert_array_equal(actual.codes, expected.codes)
    assert actual.numeric_values.keys() == expected.numeric_values.keys()
    for index, numbers in expected.numeric_values.items():
        assert_array_equal(actual.numeric_values[index], numbers)


@pytest.mark.parametrize(
    "data_settings",
    [{"cuts": {"number": [0, 0.7]}}, {"binning": "gaussian"}, {"missing": ["9", "c"]}],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.slow
def test_scalar_encoding_matches_arrow_encoding(training_data, data_settings):
    X, y = training_data
    schema = BayesClassifier("naive_bayes", data=data_settings).fit(X, y).model_.schema
    assert schema.indicator_indices
    assert_same_encoding(schema, X[:16])
    assert_same_encoding(schema, X[:3].drop(columns="count").rename(columns=str.upper))
    for value in EDGE_VALUES:
        for dtype in DTYPES:
            try:
                series = pd.Series([value], dtype=dtype)
            except TypeError, ValueError, OverflowError:
                continue
            assert_same_encoding(schema, pd.DataFrame(dict.fromkeys(X.columns[:-1], series)))


@pytest.mark.parametrize(
    "values",
    [
        pd.cut([0.5, 9], [0, 1, 2]),
        pd.Categorical([1, None], range(2000)),
        pd.Categorical([1, None]),
        pd.Categorical([True, None]),
        pd.period_range("2024", periods=2, freq="Y"),
        pd.to_timedelta([1, None], "s"),
        pd.arrays.SparseArray([1.0, np.nan]),
        pd.array([0.7, None], pd.ArrowDtype(pa.float32())),
        pd.array([0.7, None], pd.ArrowDtype(pa.float64())),
        pd.array(["a", None], pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        np.array([0.7, np.nan], np.float16),
        np.array([1, 2**63], np.uint64),
    ],
)
def test_scalar_encoding_matches_arrow_encoding_for_uncommon_dtypes(binned_schema, values):
    frame = pd.DataFrame(dict.fromkeys(["word", "number", "count", "flag", "checkbox"], values))
    nested_values = pd.array([[1, 2], [3, 4]], pd.ArrowDtype(pa.list_(pa.int8())))
    assert_same_encoding(binned_schema, frame.assign(unused=nested_values))
    assert_same_encoding(binned_schema, frame[["count"]])


@pytest.mark.parametrize("method", ["discriminative", "ensemble"])
@pytest.mark.slow
def test_single_row_prediction_equals_batch_prediction(training_data, method):
    X, y = training_data
    model = BayesClassifier(method).fit(X, y)
    X = X[:40].mask(np.random.default_rng(1).random((40, 6)) < 0.2)

    # Every other row has its columns in reverse order.
    rows = [X.iloc[[index], :: 1 if index % 2 else -1] for index in range(40)]
    actual = np.vstack([model.predict_proba(row) for row in rows])

    assert_array_equal(actual, model.predict_proba(X))
    with pytest.raises(InputError, match="'word', which the model relies on, is absent"):
        model.predict_proba(X[:1].drop(columns="word"))
    with pytest.raises(InputError, match="more than one column called"):
        model.predict_proba(X[:1][[*X.columns, "word"]])
