"""Imputation from a network, and the types and confidence columns of the filled table."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import BayesImputer, InputError, Network
from bayes_tasks.api import imputation
from bayes_tasks.api.imputation import impute_with_network
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import read_batches
from bayes_tasks.learning.structure.structural_em import learn_imputation_network
from bayes_tasks.parsing.read_settings import ReadSettings
from tests import naive
from tests.model_factories import encode_records


def learn_network(table, target=None, **settings):
    """Return the schema of `table`, and an imputation network learned from it."""
    schema, data = encode_records(table, target, **settings)
    return schema, learn_imputation_network(data, isolated=schema.indicator_indices).network


def fit_and_impute(table, target=None, **settings):
    return impute_with_network(*learn_network(table, target, **settings), table)


@pytest.fixture
def sizes():
    """400 rows whose `size` is near 500 if `group` is big, or else 100. The first 40 lack it."""
    rng = np.random.default_rng(0)
    is_big = rng.random(400) < 0.5
    size = rng.normal(np.where(is_big, 500, 100), 10).round()
    size[:40] = np.nan
    return pd.DataFrame({"group": np.where(is_big, "big", "small"), "size": size})


@pytest.mark.parametrize("seed", range(5))
def test_fills_and_probabilities_match_enumeration(seed):
    network = Network(naive.make_random_network(seed))
    codes = naive.sample_dataset(network.net, 30, seed, missing_fraction=0.4).collect().codes
    columns = {
        f"x{index}": [None if code < 0 else f"s{code}" for code in column_codes]
        for index, column_codes in enumerate(codes)
    }
    imputed = network.impute(pa.table(columns), marks=True).to_pydict()
    joint = naive.compute_joint(network.net)
    for (index, row), code in np.ndenumerate(codes):
        posterior = naive.compute_posterior(joint, codes[:, row], index)
        assert imputed[f"x{index}"][row] == f"s{posterior.argmax()}"
        expected = pytest.approx(posterior.max()) if code < 0 else None
        assert imputed[f"x{index}_fill_probability"][row] == expected


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["north", "south"]),
        pa.array(["north", "south"], pa.large_string()),
        pa.array(["007", "010"]),
        pa.array([True, False]),
        pa.array([3, 7], pa.int8()),
        pa.array([0.5, 2.25], pa.float32()),
        pa.array([Decimal("1.50"), Decimal("2.25")]),
        pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), ["low", "high"], ordered=True),
    ],
    ids=lambda values: str(values.type),
)
def test_fills_preserve_column_type_and_raw_text(values):
    indices = np.arange(100) % 2
    incomplete = values.take(pa.array(indices, mask=np.arange(100) < 10))
    table = pa.table({"predictor": np.array(["p", "q"])[indices], "value": incomplete})
    imputed = fit_and_impute(table)
    assert imputed.column_names == ["predictor", "value", "value_fill_probability"]
    assert imputed["value"].combine_chunks().equals(values.take(indices))


@pytest.mark.parametrize(("binning", "suffix"), [("quantile", "probability"), ("gaussian", "sd")])
def test_numeric_column_gets_numbers_and_keeps_observed_values(sizes, binning, suffix):
    table = pa.table(sizes.astype({"size": "Int64"}))
    imputed = fit_and_impute(table, binning=binning)
    assert imputed["size"].type == pa.int64()
    assert imputed["size"][40:].equals(table["size"][40:])
    assert_allclose(imputed["size"][:40], np.where(sizes["group"] == "big", 500, 100)[:40], atol=10)
    assert imputed[f"size_fill_{suffix}"].null_count == 360


def test_csv_with_decimal_commas_is_returned_as_numbers(sizes, tmp_path):
    sizes["size"] += 0.5
    sizes.to_csv(tmp_path / "sizes.csv", sep=";", decimal=",", index=False, na_rep="NA")
    imputed = fit_and_impute(next(read_batches(find_files(tmp_path)[0], ReadSettings())))
    assert imputed["size"].null_count == 0
    assert_allclose(imputed["size"][40:], sizes["size"][40:])


def test_target_is_neither_read_nor_filled(sizes):
    sizes.loc[[0, 50], "group"] = None
    imputed = fit_and_impute(pa.table(sizes), target="group")
    assert imputed["group"].null_count == 2
    assert len(imputed["size"][:40].unique()) == 1


def test_fills_do_not_depend_on_labels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(["a", "b", "c"], (600, 8)), columns=list("stuvwxyz"))
    frame = frame.mask(rng.random(frame.shape) < 0.3)
    labels = rng.choice(["yes", "no"], 600)
    schema, network = learn_network(frame.assign(label=labels), "label")
    expected = impute_with_network(schema, network, pa.table(frame.assign(label=labels)))
    actual = impute_with_network(schema, network, pa.table(frame.assign(label=labels[::-1])))
    assert actual.drop_columns("label").equals(expected.drop_columns("label"))


def test_pooled_state_is_never_chosen():
    towns = [f"town {index}" for index in range(150)] * 2 + ["Paris"] * 200 + ["Rome"] * 100
    imputed = fit_and_impute(pa.table({"town": [*towns, None]}), types={"town": "category"})
    assert imputed["town"][-1].as_py() == "Paris"
    assert imputed["town_fill_probability"][-1].as_py() == pytest.approx(1 / 3, abs=0.01)


def test_impute_keeps_unseen_values_and_impossible_rows_and_adds_absent_columns():
    states = dict.fromkeys("abc", ("x", "y"))
    tables = {"a": [0.6, 0.4], "b": np.eye(2), "c": np.eye(2)}
    network = Network.from_tables(states, [("a", "b"), ("a", "c")], tables)
    imputed = network.impute(pa.table({"A": ["new", "x", None], "b": ["y", "y", "y"]}))
    assert imputed.to_pydict() == {"A": ["new", "x", "y"], "b": ["y"] * 3, "c": ["y", None, "y"]}


def test_name_conflict_with_confidence_column_is_rejected(sizes):
    with pytest.raises(InputError, match="size_fill_probability"):
        fit_and_impute(pa.table(sizes.assign(size_fill_probability=1)))


def test_fills_do_not_depend_on_batch_size(sizes, monkeypatch):
    sizes.loc[30:60, "group"] = None
    table = pa.table(sizes)
    schema, network = learn_network(table)
    imputer = BayesImputer().fit(sizes)
    expected_from_network = impute_with_network(schema, network, table).to_pandas()
    expected_from_imputer = imputer.transform(sizes)

    monkeypatch.setattr(imputation, "_MAX_BATCH_FLOATS", 200)

    actual_from_network = impute_with_network(schema, network, table).to_pandas()
    pd.testing.assert_frame_equal(actual_from_network, expected_from_network)
    pd.testing.assert_frame_equal(imputer.transform(sizes), expected_from_imputer)
