"""Saving, loading and updating a model, and the bins in which it reads tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.classifiers.generative import GenerativeSpec
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.ingestion.encoded_data import EncodedData
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_batch
from bayes_tasks.training import pipeline
from tests.model_factories import (
    encode_records,
    get_loan_model,
    replace_column,
    simulate_loans,
    train_model,
)

ALL_OUTPUTS = ClassifierSettings(intervals=0.9, robust=True, reasons=1)


def update_model(model, table, fading=1.0):
    schema = model.schema.extend_states([table])
    data = Dataset(schema.variables, [schema.encode(table)])
    return pipeline.update_model(model, schema, data, fading, ParameterSettings())


@pytest.mark.parametrize("method", ["tan", "discriminative"])
@pytest.mark.slow
def test_loaded_model_matches_the_saved_one_in_scores_and_drift(method, tmp_path):
    model = get_loan_model(method)
    batch = simulate_loans(100, seed=1)
    model.save(tmp_path)
    loaded = Model.load(tmp_path)
    expected = score_batch(model, batch, ALL_OUTPUTS)
    assert score_batch(loaded, batch, ALL_OUTPUTS) == expected
    assert detect_drift(loaded, expected.statistics) == detect_drift(model, expected.statistics)


@pytest.mark.parametrize(
    "file_name", ["schema.json", "scoring.json", "classifier.json", "excess_counts.json"]
)
def test_truncated_file_raises_an_input_error(tmp_path, file_name):
    get_loan_model().save(tmp_path)
    path = tmp_path / file_name
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match="missing or damaged"):
        Model.load(tmp_path)


def test_model_schema_encodes_like_ingest_followed_by_the_discretizer():
    table = simulate_loans(3000)
    classifier = get_loan_model("discriminative").classifier
    ingested_schema, _ = encode_records(table, "Status", positive="bad")
    model = Model.from_classifier(classifier, ingested_schema)
    assert model.schema.variables == classifier.network.variables != ingested_schema.variables
    expected = classifier.discretizer.transform_partition(ingested_schema.encode(table))
    assert_array_equal(model.schema.encode(table).codes, expected.codes)


def test_update_with_complete_rows_equals_one_fit_on_all_rows():
    old_table, new_table = (simulate_loans(1000, seed).drop_null() for seed in (0, 1))
    updated = update_model(train_model(old_table, "tan", ALL_OUTPUTS), new_table)

    schema = updated.schema
    data = Dataset(schema.variables, [schema.encode(old_table), schema.encode(new_table)])
    spec = GenerativeSpec(method="tan", parents=updated.classifier.network.parents)
    classifier = spec.fit(data, schema.target, ParameterSettings())
    blocks = dict.fromkeys(DataSplit, ()) | {DataSplit.TRAINING: data.partitions}
    refitted = pipeline.build_model(
        EncodedData(schema, blocks), classifier, ParameterSettings(), robust=True
    )

    batch = simulate_loans(50, seed=2)
    actual = score_batch(updated, batch, ALL_OUTPUTS).columns
    expected = score_batch(refitted, batch, ALL_OUTPUTS).columns
    for name in ("p_bad", "lower_bad", "robust_upper_bad", "conflict"):
        assert_allclose(actual[name], expected[name])
    home_index = schema.order.index("Home")
    assert updated.baseline.cells[home_index] == refitted.baseline.cells[home_index]


@pytest.mark.slow
def test_update_adds_a_new_state_and_fades_the_baseline():
    def simulate_renamed_state(seed):
        table = simulate_loans(1000, seed)
        homes = np.char.replace(table["Home"].to_pylist(), "rent", "let")
        return replace_column(table, "Home", homes)

    def has_home_drift(model):
        statistics = score_batch(model, simulate_renamed_state(2), ALL_OUTPUTS).statistics
        results = detect_drift(model, statistics)
        return any(result.drifted for result in results if result.subject == "Home")

    new_table = simulate_renamed_state(1)
    assert has_home_drift(update_model(get_loan_model(), new_table))
    assert not has_home_drift(update_model(get_loan_model(), new_table, fading=0.001))


def test_checkbox_column_is_used_and_explained_through_its_indicator():
    table = simulate_loans(600)
    is_checked = (np.array(table["Status"]) == "bad") & (np.arange(600) % 2 == 0)
    table = table.append_column("Arrears", [np.where(is_checked, "x", None)])
    model = train_model(table, "naive_bayes")
    assert "Arrears" in [model.column_by_variable[index] for index in model.used_variables]
    batch = table.filter(is_checked).select(["Arrears"])
    columns = score_batch(model, batch, ClassifierSettings(reasons=1)).columns
    assert columns["reason_1"][0].as_py().startswith("Arrears is present: +")
