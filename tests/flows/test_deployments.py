"""What `serve` does to a server, and the names of runs, without starting any process."""

from datetime import UTC, datetime, timedelta

import pytest
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.flow_engine import run_flow
from prefect.schedules import Cron
from prefect.states import Scheduled
from prefect.utilities.names import generate_slug

from bayes_tasks.cli import main
from bayes_tasks.flows import heartbeats, score
from bayes_tasks.flows.deployments import delete_config_schedule, delete_missed_runs


@pytest.fixture
def client():
    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def deployment(project):
    return score.to_deployment(
        project.root.name, parameters={"config": str(project.config)}
    ).apply()


def test_missed_runs_are_deleted_beyond_the_first_page(client, deployment, monkeypatch):
    def create_run(hours_ago, tags):
        state = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours_ago))
        return client.create_flow_run_from_deployment(deployment, state=state, tags=tags).id

    missed_ids = {create_run(1, ["catch-up"]) for _ in range(5)}
    kept_ids = {create_run(1, []), create_run(1, []), create_run(-1, ["catch-up"])}
    read_flow_runs = SyncPrefectClient.read_flow_runs
    with monkeypatch.context() as patches:
        patches.setattr(
            SyncPrefectClient,
            "read_flow_runs",
            lambda client, **options: read_flow_runs(client, limit=2, **options),
        )
        delete_missed_runs(deployment)
    remaining_ids = {run.id for run in client.read_flow_runs(sort="EXPECTED_START_TIME_DESC")}
    assert remaining_ids & (missed_ids | kept_ids) == kept_ids


def test_schedule_of_the_config_is_deleted_but_one_from_the_ui_is_kept(client):
    schedules = [Cron("0 2 * * *", slug="score"), Cron("0 14 * * *", slug="afternoon")]
    deployment = score.to_deployment("rescheduled", schedules=schedules).apply()
    delete_config_schedule("score", "rescheduled")
    delete_config_schedule("score", "never-deployed")
    assert [each.slug for each in client.read_deployment_schedules(deployment)] == ["afternoon"]


def test_refused_automation_is_only_a_warning(monkeypatch, caplog):
    def refuse_automation(client, automation):
        raise RuntimeError("403: the plan allows no more automations")

    monkeypatch.setattr(heartbeats, "AUTOMATION_NAME", "refused")
    monkeypatch.setattr(SyncPrefectClient, "create_automation", refuse_automation)
    heartbeats.ensure_crash_automation()
    assert "no more automations" in caplog.text


@pytest.mark.parametrize(
    ("given_name", "expected_name"),
    [
        (None, "score churn 2026-07-01 02:00"),
        (generate_slug(2), "score churn 2026-07-01 02:00"),
        ("month-end", "month-end"),
        ("Rerun for the audit", "Rerun for the audit"),
    ],
    ids=["none", "random", "slug", "words"],
)
def test_run_keeps_a_given_name_or_gets_the_time_of_its_schedule(
    project, client, deployment, given_name, expected_name
):
    project.configure(schedule={"timezone": "Europe/Berlin"})
    state = Scheduled(scheduled_time=datetime(2026, 7, 1, tzinfo=UTC))
    run = client.create_flow_run_from_deployment(deployment, name=given_name, state=state)
    run_flow(score, flow_run=run, return_type="state")
    assert client.read_flow_run(run.id).name == expected_name


def test_serve_rejects_configs_that_share_a_name_or_lack_a_schedule(project, capsys):
    unscheduled = project.config.copy(project.root / "other.yaml")
    project.configure(schedule={"score": "0 2 * * *"})
    assert main(["serve", str(project.config), str(unscheduled)]) == 2
    assert f"{unscheduled}: The config has no schedule" in capsys.readouterr().err
    assert main(["serve", str(project.config), str(project.config)]) == 2
    assert "both have the name 'churn'" in capsys.readouterr().err
    assert main(["serve"]) == 2
