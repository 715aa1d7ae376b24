"""Row weights, kept columns, and the privacy of pooled values."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import BayesClassifier
from bayes_tasks.core.arrays import UNSEEN
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.input_chunks import InputChunk
from bayes_tasks.ingestion.stage_inference import extend_stage
from bayes_tasks.ingestion.stages import AssignedChunk
from bayes_tasks.preprocessing.schema import Schema
from tests.model_factories import encode_records


def simulate_survey(row_count=600, is_continuous=True):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(row_count, 4)), columns=list("abcd"))
    y = rng.random(row_count) < 0.2 + 0.3 * X.a
    noise_scale = 1 if is_continuous else 0
    return X + noise_scale * rng.normal(size=X.shape), y


def fit_classifier(X, y, weights=None, **data_settings):
    return BayesClassifier("naive_bayes", data=data_settings).fit(X, y, weights)


@pytest.mark.parametrize("is_continuous", [True, False])
@pytest.mark.parametrize("scale", [1e-3, 50, 1e6])
def test_predictions_do_not_depend_on_the_scale_of_relative_weights(is_continuous, scale):
    X, y = simulate_survey(is_continuous=is_continuous)
    weights = np.random.default_rng(1).lognormal(7, 0.6, len(y)).round()
    expected = fit_classifier(X, y, weights / weights.mean()).predict_proba(X)
    assert_allclose(fit_classifier(X, y, weights * scale).predict_proba(X), expected)


@pytest.mark.parametrize("row_count", [300, 30_000])
def test_frequency_table_gives_the_model_of_its_records(row_count):
    X, y = simulate_survey(row_count, is_continuous=False)
    table = X.assign(y=y).value_counts().reset_index()
    actual = fit_classifier(table[X.columns], table.y, table["count"]).predict_proba(X[:99])
    assert_allclose(actual, fit_classifier(X, y).predict_proba(X[:99]))


def test_weights_declared_as_counts_equal_repeated_rows():
    X, y = simulate_survey(100)
    weighted = fit_classifier(X, y, np.full(100, 3), weights_are="counts")
    repeated = fit_classifier(pd.concat([X] * 3), pd.concat([y] * 3))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_kept_column_is_a_feature_only_with_a_declared_type():
    X, y = simulate_survey()
    assert "a" not in fit_classifier(X, y, keep=["A", "only in the inbox"]).model_.schema.order
    assert "a" in fit_classifier(X, y, keep=["a"], types={"a": "number"}).model_.schema.order


@pytest.mark.parametrize("rare_count", [1, 30])
def test_pooled_values_are_matched_but_not_stored(rare_count):
    X, y = simulate_survey()
    X["contact"] = [
        f"P{index}@example.org" if index < rare_count else "web" for index in range(len(X))
    ]
    schema = fit_classifier(X, y).model_.schema
    new_rows = pa.table({"contact": ["new@example.org", *["phone"] * 5]})

    schema_json = schema.extend_states([new_rows], min_rows=5).model_dump_json()

    assert "example.org" not in schema_json
    column = Schema.model_validate_json(schema_json).input_columns["contact"]
    assert column.states == ("web", "(other)", "phone")
    labels = ["P0@example.org", "p0@EXAMPLE.org", "new@example.org", "x@example.org"]
    assert column.encode_labels(labels).tolist() == [1, 1, 1, UNSEEN]


def simulate_orders(customer_count):
    """Return 12 orders of each customer. Only the first customer has `Kowalczyk` as a contact."""
    customers = np.arange(12 * customer_count) // 12
    contacts = np.where(customers % 2, "web", "phone").astype(object)
    contacts[:12] = ["Kowalczyk", "KOWALCZYK"] * 6
    frame = pd.DataFrame({"customer": customers, "contact": contacts})
    labels = np.random.default_rng(0).random(len(frame)) < np.where(customers % 2, 0.2, 0.6)
    return frame.assign(
        surname=[f"Surname{number}" for number in customers], line=frame.index, y=labels
    )


@pytest.mark.parametrize("role", ["group", "id"])
@pytest.mark.parametrize("customer_count", [30, 450])
def test_state_of_one_group_is_not_stored(customer_count, role):
    schema, _ = encode_records(simulate_orders(customer_count), "y", **{role: "customer"})

    stored_text = schema.model_dump_json().lower()
    assert "kowalczyk" not in stored_text
    assert not re.search(r"surname\d", stored_text)
    column = schema.input_columns["contact"]
    assert column.states == ("phone", "web", "(other)")
    assert column.encode_labels(["Kowalczyk"]).tolist() == [2]


def test_state_of_one_of_a_few_sites_is_kept():
    schema, _ = encode_records(simulate_orders(6), "y", group="customer")
    assert "Surname0" in schema.input_columns["surname"].states


def test_update_does_not_store_the_state_of_one_group():
    orders = simulate_orders(30)
    schema, _ = encode_records(orders[12:], "y", group="customer")
    orders.loc[orders["customer"] > 20, "contact"] = "chat"
    chunk = AssignedChunk(
        0,
        InputChunk.from_table(pa.Table.from_pandas(orders)),
        DataSettings(target="y", group=["customer"]),
        splits=np.zeros(len(orders), np.int8),
        groups=orders["customer"].to_numpy(np.uint64),
    )
    column = extend_stage([chunk], schema).schema.input_columns["contact"]
    assert column.states == ("phone", "web", "(other)", "chat")
    assert not column.aliases
