"""`compare`, and the section of a later version's report on what changed."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from bayes_tasks import load_model
from bayes_tasks.cli import main
from tests.flows.project import Project, make_customers
from tests.serverless_flows import retrain, train

pytestmark = pytest.mark.slow


def make_loans(row_count, seed, broker_effect):
    """Return loans of which the broker `b3` adds `broker_effect` to the log odds of churn."""
    rng = np.random.default_rng(seed)
    brokers = rng.integers(8, size=row_count)
    calls = rng.poisson(12, row_count)
    log_odds = 0.3 * (calls - 13) + broker_effect * (brokers == 3)
    return pd.DataFrame(
        {
            "customer": [f"C{seed}-{number}" for number in range(row_count)],
            "broker": [f"b{broker}" for broker in brokers],
            "calls": calls,
            "churn": np.where(rng.random(row_count) < expit(log_odds), "left", "stayed"),
        }
    )


@pytest.fixture(scope="module")
def changed_project(tmp_path_factory):
    """A store whose v2 was trained after the effect of one broker had reversed."""
    project = Project(tmp_path_factory.mktemp("comparison"))
    project.configure(structure={"method": "naive_bayes"}, data={"positive": "left"})
    project.write_table("labelled/1.csv", make_loans(1500, 1, -2))
    train(project.config)
    project.write_table("labelled/2.csv", make_loans(3000, 2, 2))
    train(project.config)
    return project


def run_compare(capsys, project, *arguments):
    assert main(["compare", *arguments, str(project.config), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_compare_names_the_effect_and_counts_the_decisions(changed_project, capsys):
    result = run_compare(capsys, changed_project, "v1", "v2")
    assert result["holdout_versions"] == ["v2"]
    assert result["rows"] == pytest.approx(0.2 * 3000, rel=0.15)
    assert result["metrics"]["log_loss"]["difference"]["high"] < 0
    effect = result["effects"][0]
    level = effect["levels"][0]
    assert (effect["column"], effect["class_name"], level["value"]) == ("broker", "left", "b3")
    assert level["old"] < -1 and level["new"] > 0.3

    loans = pd.concat(map(pd.read_csv, (changed_project.root / "labelled").iterdir()))
    old, new = (
        load_model(changed_project.root / "store", name).predict(loans) for name in ("v1", "v2")
    )
    expected = pd.Series(zip(old[old != new], new[old != new], strict=True)).value_counts()
    actual = {(change["old"], change["new"]): change["rows"] for change in result["decisions"]}
    assert actual == expected.to_dict()


def test_compare_measures_the_serving_models_on_new_rows(changed_project, capsys):
    loans = make_loans(500, 3, 2)
    path = changed_project.write_table("later.csv", loans)
    result = run_compare(capsys, changed_project, "v2", "v1", "--data", str(path))
    assert (result["rows"], result["holdout_versions"]) == (500, [])
    for key, name in (("old", "v2"), ("new", "v1")):
        probabilities = load_model(changed_project.root / "store", name).predict_proba(loans)
        expected = log_loss(loans["churn"], probabilities)
        assert result["metrics"]["log_loss"][key] == pytest.approx(expected)


def test_version_does_not_differ_from_itself(changed_project, capsys):
    result = run_compare(capsys, changed_project, "v2", "v2")
    assert (result["decisions"], result["effects"]) == ([], [])
    assert result["metrics"]["auc"]["difference"] == {"value": 0, "low": 0, "high": 0}


def test_report_and_listing_agree_with_compare(changed_project, capsys):
    metric = run_compare(capsys, changed_project, "v1", "v2")["metrics"]["log_loss"]
    first, second = (
        (changed_project.store.get_version(name).directory / "report.html").read_text()
        for name in ("v1", "v2")
    )
    assert "What changed" not in first
    for expected in ("What changed", f"{metric['old']:.3f}", f"{metric['new']:.3f}", "b3 (1"):
        assert expected in second
    assert "in service" not in first + second
    main(["models", str(changed_project.config)])
    assert "tested on its own rows" in capsys.readouterr().out


def test_comparison_uses_the_rows_of_the_promotion_decision(project, capsys):
    project.write_table("labelled/1.csv", make_customers(1500))
    train(project.config)
    project.write_table("labelled/2.csv", make_customers(400, 1, 1500))
    reason = retrain(project.config).why
    result = run_compare(capsys, project, "v1", "v2")
    loss = result["metrics"]["log_loss"]
    assert f"{loss['new']:.4f} against {loss['old']:.4f} on {result['rows']} held-out" in reason


def test_update_is_not_measured_on_rows_that_its_base_was_trained_on(project, capsys):
    project.configure(retrain={"method": "update"})
    for index in range(2):
        project.write_table(f"labelled/{index}.csv", make_customers(600, index, 600 * index))
        retrain(project.config)
    version = project.store.get_version("v2")
    assert version.manifest.updates == "v1"
    assert run_compare(capsys, project, "v2", "v2")["rows"] == version.manifest.test_rows


def test_version_of_another_target_is_stored_without_a_comparison(project, capsys):
    project.write_table("labelled/1.csv", make_customers(300))
    train(project.config)
    training = train(project.config, target="plan")
    assert "not compared with v1" in (training.folder / "report.html").read_text()
    assert main(["compare", "v1", "v2", str(project.config)]) == 2
    assert "different targets" in capsys.readouterr().err
