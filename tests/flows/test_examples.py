"""The scripts in flows/, which users copy."""

import runpy
from pathlib import Path

import pytest
from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from tests.flows.project import REPOSITORY_ROOT, make_customers, record_run


def load_example(name):
    return runpy.run_path(str(REPOSITORY_ROOT / "flows" / name))


def test_best_prior_example_learns_one_structure_and_registers_the_best_prior(project):
    project.write_table("labelled/a.csv", make_customers(500, missing_fraction=0.1))
    with record_run() as recorder:
        training = load_example("best_prior.py")["best_prior"](str(project.config))
    steps = [name for name, _ in recorder.steps]
    assert (steps.count("Learn structure"), steps.count("Evaluate")) == (1, 3)
    assert project.store.current().config["parameters"]["prior"] in training.why


def test_promotion_event_triggers_the_scoring_deployment(project):
    deployment = load_example("score_on_promotion.py")["create_deployment"](project.config).apply()
    with get_client(sync_client=True) as client:
        (automation,) = client.read_resource_related_automations(f"prefect.deployment.{deployment}")
    assert automation.trigger.expect == {"bayes-tasks.model.promoted"}
    assert automation.actions[0].deployment_id == deployment


def test_notify_example_covers_package_events_and_failed_runs():
    block = CustomWebhookNotificationBlock(name="ops", url="http://127.0.0.1:1/").save("ops")
    automation = load_example("notify.py")["create_automation"]("custom-webhook/ops")
    automation.delete()
    assert automation.actions[0].block_document_id == block
    assert {"bayes-tasks.*", "prefect.flow-run.Failed"} <= automation.trigger.expect


def test_current_version_is_logged_to_mlflow_once(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.root}/mlflow.db")
    client = pytest.importorskip("mlflow").MlflowClient()
    project.write_table("labelled/a.csv", make_customers(300))
    flow = load_example("log_to_mlflow.py")["retrain_and_log"]
    run = flow(str(project.config))
    assert flow(str(project.config)) == run
    logged, version = client.get_run(run).data, project.store.current()
    assert logged.params["version"] == "v1"
    assert logged.metrics["auc"] == version.manifest.metrics["auc"]
    downloaded_model = Path(client.download_artifacts(run, "model"))
    assert (downloaded_model / "schema.json").read_text() == (
        version.directory / "model/schema.json"
    ).read_text()
