"""A store that release 0.2.0 wrote keeps opening. Never write the files in format-2/ again.

It was trained on orders with a code, a date and a text column: v1 is `discriminative`, and v2, the
current version, is an `ensemble`. v2 scored inbox/july.csv, and outcomes.csv was evaluated.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import InputError, load_model
from bayes_tasks.flows import evaluate, retrain, score
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.store import Store
from benchmarks.unattended.lender import without_prefect

FIXTURE = Path(__file__).parent / "format-2"
EXPECTED = pd.read_parquet(FIXTURE / "expected.parquet")


@pytest.fixture
def config(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with without_prefect():
        yield tmp_path / "orders.yaml"


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_version_gives_the_released_posteriors_and_reasons(config, version):
    overrides = {"score.output": "again.parquet", "classifier.reasons": 1}
    scoring = score.fn(config, model=version, data="inbox/july.csv", overrides=overrides)

    actual = pd.read_parquet(scoring.outputs[0])
    np.testing.assert_allclose(actual["p_returned"], EXPECTED[version], rtol=0, atol=1e-9)
    assert list(actual["reason_1"]) == list(EXPECTED[f"{version}_reason"])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_load_model_gives_the_released_posteriors(config, version):
    classifier = load_model("store", version)

    actual = classifier.predict_proba(pd.read_csv("inbox/july.csv"))[:, 1]
    np.testing.assert_allclose(actual, EXPECTED[version], rtol=0, atol=1e-9)


@pytest.mark.slow
def test_version_is_checked_for_drift_with_its_stored_baseline(config):
    orders = pd.read_csv("inbox/july.csv")
    orders.assign(amount=orders["amount"] * 10).to_csv("inbox/august.csv", index=False)

    scoring = score.fn(config)

    assert scoring.drifted[0] == "amount"
    assert scoring.rate_change == {}
    assert 0.5 < scoring.estimated_metrics["auc"] < 1


def test_scored_file_is_not_scored_again(config):
    assert [file.status for file in score.fn(config).files] == ["scored before"]


def test_stored_predictions_are_evaluated(config):
    shutil.rmtree("posteriors")
    is_returned = pd.read_csv("outcomes.csv")["outcome"] == "returned"
    expected_log_loss = -np.log(np.where(is_returned, EXPECTED["v2"], 1 - EXPECTED["v2"])).mean()

    [period] = evaluate.fn(config).slices

    assert (period.version, period.evaluation.rows) == ("v2", 150)
    assert period.evaluation.metrics["log_loss"] == pytest.approx(expected_log_loss)


@pytest.mark.slow
def test_retraining_compares_with_the_stored_version(config):
    overrides = {"structure.method": "ensemble", "retrain.min_rows": 10, "retrain.min_positives": 3}
    assert retrain.fn(config, overrides=overrides).version is None
    new_orders = pd.read_csv("inbox/july.csv").merge(pd.read_csv("outcomes.csv"))
    new_orders.to_csv("labelled/july.csv", index=False)

    training = retrain.fn(config, overrides=overrides)

    assert training.version == "v3"
    assert "log loss" in training.why
    assert Store("store").get_version("v3").manifest.rows == 1050


def test_unknown_stored_key_is_an_error(config, tmp_path):
    directory = tmp_path / "saved"
    Store("store").get_version("v1").model.save(directory)
    schema = json.loads((directory / "schema.json").read_text())
    schema["columns"][0]["renamed_field"] = 1
    (directory / "schema.json").write_text(json.dumps(schema))

    with pytest.raises(InputError, match="renamed_field"):
        Model.load(directory)
