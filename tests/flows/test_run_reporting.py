"""A run's final state and message in Prefect, and the results and errors that callers get."""

from unittest.mock import Mock

import httpx
import pytest
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES

from bayes_tasks import InputError
from bayes_tasks.core.progress import report_progress
from bayes_tasks.flows import run, score, train
from bayes_tasks.tasks.decorators import uncached_task
from tests.flows.project import make_customers


def read_artifacts(state):
    run_filter = {"flow_run_id": {"any_": [state.state_details.flow_run_id]}}
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(run_filter))
    return {artifact.key: artifact.data for artifact in artifacts}


def test_deployment_accepts_form_and_programmatic_parameters(project):
    deployment = score.to_deployment("plain", parameters={"config": str(project.config)}).apply()
    parameter_sets = [
        {"data": None, "model": None, "overrides": None},
        {"config": project.settings},
    ]
    with get_client(sync_client=True) as client:
        for parameters in parameter_sets:
            assert client.create_flow_run_from_deployment(deployment, parameters=parameters)
        fields = client.read_deployment(deployment).parameter_openapi_schema["properties"]
    assert all(field["description"] and field["title"] != name for name, field in fields.items())
    assert [fields[name]["type"] for name in ("data", "model", "changes")] == ["string"] * 3
    assert "default" not in fields["output"]


def test_final_state_message_gives_the_summary_or_the_error(project):
    project.configure(structure={"method": "naive_bayes"})
    project.write_table("labelled/a.csv", make_customers(400))
    project.write_table("inbox/a.csv", make_customers(50, 1, 1000).drop(columns="churn"))
    state = run(project.config, return_state=True)
    assert state.message.startswith("v1 is in service. On held-out rows: log loss 0.")
    assert "50 rows in 1 file scored by v1; " in state.message
    assert state.result().training.version == "v1"
    assert score(project.config, return_state=True).message == "Nothing new for v1 to score"

    state = score(project.config, model="v9", return_state=True)
    assert state.is_failed()
    assert state.message.startswith(f"{project.store.root} has no version 'v9'")
    assert "Next: fix this" in read_artifacts(state)["churn-summary"]
    with pytest.raises(InputError, match="no version 'v9'"):
        state.result()


@pytest.mark.parametrize(
    ("error", "expected_requests"),
    [(RuntimeError("429 Too Many Requests"), "several"), (httpx.ConnectError("refused"), "one")],
)
def test_failed_artifacts_and_events_do_not_fail_training(
    project, monkeypatch, error, expected_requests
):
    artifact_types = []

    def reject_artifact(client, artifact):
        assert PREFECT_CLIENT_MAX_RETRIES.value() == PREFECT_CLIENT_MAX_RETRIES.default()
        artifact_types.append(artifact.type)
        raise error

    monkeypatch.setattr(SyncPrefectClient, "create_artifact", reject_artifact)
    monkeypatch.setattr("bayes_tasks.tasks.publishing.emit_event", Mock(side_effect=error))
    project.write_table("labelled/a.csv", make_customers(300))
    assert train(project.config).current == "v1"
    assert expected_requests == ("one" if artifact_types.count("markdown") == 1 else "several")
    assert artifact_types


def test_progress_bar_is_abandoned_after_a_failed_request(monkeypatch):
    create_artifact = Mock(side_effect=RuntimeError("429 Too Many Requests"))
    monkeypatch.setattr(SyncPrefectClient, "create_artifact", create_artifact)
    monkeypatch.setattr("bayes_tasks.tasks.run_log._PROGRESS_INTERVAL_SECONDS", 0)

    @uncached_task("Count")
    def count_steps():
        for step in range(3):
            report_progress("Counting", step / 3)
        return 3

    assert count_steps() == 3
    assert create_artifact.call_count == 1
