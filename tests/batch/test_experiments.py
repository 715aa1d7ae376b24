"""Trials and audit copies leave deliveries, promotions and live metrics unchanged."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError, flows
from bayes_tasks.config import load_config
from benchmarks.unattended.lender import without_prefect
from tests.flows.project import make_customers
from tests.serverless_flows import evaluate, retrain, score

LOW_THRESHOLD = "classifier.threshold=0.01"
APPLICANTS = make_customers(200, seed=1, first_id=10_000)


@pytest.fixture
def live_project(project):
    """A project with v1 in service, one file due, and that file's outcomes."""
    project.configure(
        data={"positive": "left"},
        structure={"method": "naive_bayes"},
        evaluate={"labels": "outcomes.csv"},
    )
    project.write_table("labelled/1.csv", make_customers(600))
    retrain(project.config)
    project.write_table("inbox/night.csv", APPLICANTS.drop(columns="churn"))
    project.write_table("outcomes.csv", APPLICANTS[["customer", "churn"]])
    return project


def get_status(project):
    return load_config(project.config).read_status()


def compute_live_accuracy(project):
    [period] = evaluate(project.config).slices
    return period.evaluation.metrics["accuracy"]


def compute_delivered_accuracy(project):
    return (project.read_posteriors().prediction == APPLICANTS.churn).mean()


@pytest.mark.slow
def test_scoring_with_changes_is_a_trial(live_project):
    trial = score(live_project.config, changes=LOW_THRESHOLD)
    assert trial.message.startswith(f"Trial with {LOW_THRESHOLD}: 200 rows")
    assert Path(trial.outputs[0]).is_relative_to(live_project.store.root / "trials")
    assert not live_project.list_outputs()
    status = get_status(live_project)
    assert status.unscored_files == ["night.csv"]
    assert not status.daily_totals
    assert [run.flow for run in status.latest_runs] == ["retrain"]
    assert not evaluate(live_project.config).slices

    score(live_project.config)
    score(live_project.config, changes=LOW_THRESHOLD)
    delivered = live_project.read_posteriors()
    assert (delivered.prediction == "left").tolist() == (delivered.p_left > 0.5).tolist()
    assert compute_live_accuracy(live_project) == compute_delivered_accuracy(live_project)


def test_applied_changes_are_delivered(live_project):
    scoring = score(live_project.config, changes=LOW_THRESHOLD, apply=True)
    assert scoring.message.startswith(f"With {LOW_THRESHOLD}: ")
    delivered = live_project.read_posteriors()
    assert (delivered.prediction == "left").tolist() == (delivered.p_left >= 0.01).tolist()
    assert [file.status for file in score(live_project.config).files] == ["scored before"]


@pytest.mark.slow
def test_trial_into_the_production_directory_neither_replaces_nor_prevents_a_delivery(live_project):
    options = {"changes": LOW_THRESHOLD, "output": str(live_project.root / "posteriors")}
    [trial_output] = score(live_project.config, **options).outputs
    [delivered_output] = score(live_project.config).outputs
    expected = Path(delivered_output).read_bytes()
    assert score(live_project.config, **options).outputs == [trial_output]
    assert trial_output.endswith("-trial-v1.parquet")
    assert Path(delivered_output).read_bytes() == expected


@pytest.mark.parametrize("options", [{"model": "v2"}, {"changes": LOW_THRESHOLD}])
@pytest.mark.slow
def test_trial_appends_nothing_to_the_production_table(live_project, options):
    retrain(live_project.config, changes="structure.method=tan")
    live_project.configure(score={"output": "sqlite:///bank.db", "table": "scores"})
    score(live_project.config)
    assert len(pd.read_parquet(score(live_project.config, **options).outputs[0])) == 200
    with closing(sqlite3.connect(live_project.root / "bank.db")) as connection:
        assert connection.execute("SELECT count(*) FROM scores").fetchall() == [(200,)]


@pytest.mark.slow
def test_trial_of_a_version_on_a_later_file_leaves_the_outcomes_to_the_delivery(live_project):
    score(live_project.config)
    retrain(live_project.config, changes="structure.method=tan")
    live_project.write_table("inbox/next.csv", APPLICANTS.drop(columns="churn")[::-1])
    score(live_project.config, model="v2")
    result = evaluate(live_project.config)
    assert [period.version for period in result.slices] == ["v1", "v2"]
    assert result.promise.rows == 200


@pytest.mark.parametrize(
    "options",
    [{"output": "audit.csv"}, {"output": "audit"}, {"overrides": {"score.output": "audit"}}],
)
@pytest.mark.slow
def test_audit_copy_leaves_the_live_metrics_unchanged(live_project, options):
    score(live_project.config)
    expected_totals = get_status(live_project).daily_totals
    live_project.configure(classifier={"threshold": 0.01, "class_priors": {"left": 0.9}})
    assert [file.status for file in score(live_project.config, **options).files] == ["scored"]
    assert compute_live_accuracy(live_project) == compute_delivered_accuracy(live_project)
    assert get_status(live_project).daily_totals == expected_totals


@pytest.mark.slow
def test_configured_output_counts_after_a_custom_one_and_when_it_is_replaced(live_project):
    score(live_project.config, output="preview.csv", overrides={"classifier.threshold": 0.01})
    for threshold in (0.5, 0.95):
        live_project.configure(classifier={"threshold": threshold})
        score(live_project.config, rescore=True)
        assert compute_live_accuracy(live_project) == compute_delivered_accuracy(live_project)


@pytest.mark.slow
def test_retraining_with_changes_is_ignored_by_later_runs(live_project):
    live_project.write_table("labelled/2.csv", make_customers(2000, seed=2, first_id=20_000))
    trial = retrain(live_project.config, changes="classifier.abstain_below=0.9")
    assert (trial.version, trial.current, trial.promoted) == ("v2", "v1", False)
    assert "would have been promoted" in trial.why
    status = get_status(live_project)
    assert status.unpromoted_training is None
    assert status.runs[0].message.startswith("Trial with classifier.abstain_below=0.9: ")

    assert retrain(live_project.config).current == "v3"
    assert "classifier" not in live_project.store.current().config
    retrain(live_project.config, changes="structure.method=tan")
    assert retrain(live_project.config).version is None


@pytest.mark.slow
def test_trials_emit_no_event_and_store_no_metrics(live_project):
    score(live_project.config)
    live_project.write_table("inbox/drifted.csv", APPLICANTS.assign(plan="pro"))
    with without_prefect(), patch("bayes_tasks.tasks.publishing.emit_event") as emit_event:
        assert flows.score.fn(live_project.config, changes="score.keep_predictions=1s").drifted
        flows.retrain.fn(live_project.config, changes="structure.method=tan")
        swap = "data.classes={left: stayed, stayed: left}"
        assert flows.evaluate.fn(live_project.config, changes=swap).slices
    assert not emit_event.called
    assert not get_status(live_project).daily_outcomes


@pytest.mark.slow
def test_failed_trial_does_not_replace_the_last_regular_run(live_project):
    score(live_project.config)
    with pytest.raises(InputError, match="class_priors"):
        score(live_project.config, changes="classifier.class_priors={gone: 0.1}")
    status = get_status(live_project)
    assert (status.runs[0].flow, status.runs[0].ending) == ("custom score", "failed")
    assert {run.ending for run in status.latest_runs} == {"done"}


@pytest.mark.parametrize("output", ["directory", "all.parquet"])
@pytest.mark.slow
def test_output_records_its_decision_rule_and_scoring_time(live_project, output):
    live_project.write_table("inbox/second.csv", APPLICANTS[:10])
    live_project.write_table("inbox/zero.csv", APPLICANTS[:0])
    start = datetime.now(UTC).replace(microsecond=0)
    for path in score(live_project.config, output=output, changes=LOW_THRESHOLD).outputs:
        metadata = pq.read_metadata(path).metadata
        rule = json.loads(metadata[b"bayes_tasks.decision_rule"])
        assert rule == {"decision": "map", "threshold": 0.01}
        scoring_time = datetime.fromisoformat(metadata[b"bayes_tasks.scored_at"].decode())
        assert start <= scoring_time <= datetime.now(UTC)
