"""The rejection of batches with absent columns, unusable columns or blank rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks import BayesClassifier, InputError
from bayes_tasks.prediction.batch_validation import (
    count_unobserved_values,
    validate_required_columns,
)
from bayes_tasks.prediction.model import Model
from tests import naive
from tests.model_factories import get_loan_model, replace_column, simulate_loans, train_model


def validate_table(model, table, allow_missing=()):
    counts = count_unobserved_values(model.schema.encode(table))
    absent_columns = model.schema.find_absent_columns(table.column_names)
    validate_required_columns(model, "batch", len(table), counts, absent_columns, allow_missing)


def test_absent_column_is_rejected_unless_it_is_allowed():
    batch = simulate_loans(1).drop_columns("Home")
    with pytest.raises(InputError, match="'Home', which the model relies on, is absent"):
        validate_table(get_loan_model(), batch)
    validate_table(get_loan_model(), batch, allow_missing=["home"])


@pytest.mark.parametrize(("value", "cause"), [(None, "is missing"), ("R", "unseen in training")])
def test_unusable_column_is_rejected_only_if_that_is_significant(value, cause):
    values = pa.array([value] * 190 + ["rent"] * 10)
    batch = replace_column(simulate_loans(200, seed=4), "Home", values)
    with pytest.raises(InputError, match=f"{cause}.* 190 of 200 rows"):
        validate_table(get_loan_model(), batch)
    validate_table(get_loan_model(), batch[:2])
    validate_table(get_loan_model(), batch[180:])


def test_column_that_was_sparse_in_training_is_rejected_only_if_it_is_empty():
    def simulate_sparse_column(seed):
        table = simulate_loans(3000, seed)
        is_missing = np.random.default_rng(seed + 10).random(3000) < 0.94
        return replace_column(table, "Home", pa.array(table["Home"].to_pylist(), mask=is_missing))

    model = train_model(simulate_sparse_column(0), "naive_bayes")
    batch = simulate_sparse_column(1)
    validate_table(model, batch)
    with pytest.raises(InputError, match="'Home'"):
        validate_table(model, replace_column(batch, "Home", pa.nulls(3000)))


def test_imported_network_rejects_a_batch_only_if_no_column_matches():
    model = Model.from_network(naive.make_random_network(0), "x0")
    validate_table(model, pa.table({"X1": pa.nulls(100)}))
    with pytest.raises(InputError, match="no column is one of the model's"):
        validate_table(model, pa.table({"other": [1], "x0": ["s0"]}))


@pytest.mark.parametrize("columns", [["Home"], ["Home", "Income", "Job"]])
def test_consecutive_empty_rows_are_rejected_but_scattered_missing_values_are_not(columns):
    frame = simulate_loans(1000).to_pandas()
    features = frame[columns]
    model = BayesClassifier("naive_bayes").fit(features, frame.Status)
    for missing_fraction in (0.2, 0.5, 0.8):
        is_missing = np.random.default_rng(0).random(features.shape) < missing_fraction
        assert len(model.predict_proba(features.mask(is_missing))) == 1000
    truncated = features.copy()
    truncated.loc[600:] = None
    assert len(model.predict_proba(truncated[595:605])) == 10
    with pytest.raises(InputError, match="rows 601 to 1,000 of 1,000 have no value"):
        model.predict_proba(truncated)


def test_rows_with_nothing_but_their_time_are_empty():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(100, size=1000), "D")
    features = pd.DataFrame({"day": times, "home": rng.choice(["rent", "own"], 1000)})
    labels = rng.random(1000) < np.where(times.day_of_week >= 5, 0.8, 0.1)
    model = BayesClassifier("naive_bayes", data={"time": "day"}).fit(features, labels)
    assert "day" in model.model_.column_by_variable.values()
    features.loc[600:, "home"] = None
    with pytest.raises(InputError, match="rows 601 to 1,000 of 1,000 have no value"):
        model.predict_proba(features)
