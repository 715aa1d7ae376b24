"""Files, tables in memory, the estimator and a loaded model all give the same predictions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import BayesClassifier, InputError, load_model
from bayes_tasks.flows import evaluate, score, train
from tests.flows.project import make_customers


def read_churn_probabilities(scoring):
    return pd.read_parquet(scoring.outputs[0]).p_left


@pytest.mark.parametrize(
    ("method", "ids"), [("tan", ["customer"]), ("auto", ["customer"]), ("auto", [])]
)
def test_files_frames_estimator_and_loaded_model_predict_alike(project, method, ids):
    rows = make_customers(900, missing_fraction=0.1)
    new_rows = make_customers(50, seed=1, missing_fraction=0.1).drop(columns="churn")
    project.write_table("labelled/a.csv", rows[:300])
    project.write_table("labelled/b.parquet", rows[300:])
    project.write_table("inbox/batch.csv", new_rows)
    project.configure(structure={"method": method}, data={"id": ids})
    train(project.config)
    expected = read_churn_probabilities(score(project.config))

    train(project.config, data=rows, overrides={"store": "other"})
    from_frames = score(
        project.config, pa.table(new_rows), "other.parquet", overrides={"store": "other"}
    )
    estimator = BayesClassifier(method, data={"id": ids}).fit(
        rows.drop(columns="churn"), rows.churn
    )
    assert_allclose(read_churn_probabilities(from_frames), expected, atol=1e-9)
    for model in (estimator, load_model("store")):
        assert_allclose(model.predict_proba(new_rows)[:, 0], expected, atol=1e-9)


def test_large_frame_keeps_its_categories_and_is_identified_by_content(project):
    rows = make_customers(60_000)
    rows["calls"] = pd.Categorical(rows.calls.clip(0, 20), range(20, -1, -1))
    first, second = (train(project.config, data=rows) for _ in range(2))
    assert first.version == second.version
    estimator = BayesClassifier("tan", data={"id": "customer"}).fit(
        rows.drop(columns="churn"), rows.churn
    )
    assert load_model("store").network_.states == estimator.network_.states
    assert estimator.network_.states["calls"][:2] == ("20", "19")
    score({**project.settings, "score": {"source": rows[:100].drop(columns="churn")}})
    assert evaluate(project.config, rows[["customer", "churn"]]).slices[0].evaluation.rows == 100


def test_final_model_learns_states_that_occur_only_in_held_out_rows(project):
    rows = make_customers(2000).assign(day=range(2000))
    launched = (rows.day >= 1400) & (rows.day % 2 == 0)
    rows.loc[launched, "plan"] = "family"
    rows.loc[launched, "churn"] = np.where(np.arange(launched.sum()) % 10, "left", "stayed")
    train(project.config, data=rows, overrides={"data.time": "day"})
    assert load_model("store").predict_proba(rows[launched])[:, 0].mean() == pytest.approx(
        0.9, abs=0.03
    )
    assert (
        "family"
        not in project.store.get_version().holdout_model.schema.input_columns["plan"].states
    )


def test_loaded_model_uses_its_stored_decision_rule(project):
    rows = make_customers(600)
    train(project.config, data=rows)
    train(project.config, data=rows, overrides={"classifier.threshold": {"left": 0.1}})
    default_model = load_model("store", "v1")
    threshold_model = load_model(project.root / "store")
    risk = default_model.predict_proba(rows)[:, 0]
    assert (default_model.predict(rows) == np.where(risk >= 0.5, "left", "stayed")).all()
    assert (threshold_model.predict(rows) == np.where(risk >= 0.1, "left", "stayed")).all()
    with pytest.raises(InputError, match="no version 'v9'"):
        load_model("store", "v9")
