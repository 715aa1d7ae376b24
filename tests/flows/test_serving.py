"""`serve` with its own Prefect server: schedules, a kill and a restart, load, and notifications.

Each run of a deployment costs a process, so the fixture plays one story that the tests inspect.
"""

import runpy
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from threading import Event

import httpx
import pytest
import yaml
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import temporary_settings

from bayes_tasks import InputError
from bayes_tasks.flows import heartbeats, score
from tests.flows.processes import (
    CLI_COMMAND,
    PREFECT_COMMAND,
    post_to_api,
    run_process,
    serve_webhook,
    wait_until,
)
from tests.flows.project import REPOSITORY_ROOT, make_customers
from tests.flows.served_project import DISTANT_CRON, ServedProject

pytestmark = pytest.mark.prefect_server

ROW_COUNT = 300


@pytest.fixture(autouse=True)
def _prefect():
    """Overrides the shared server, which these tests do not need."""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A project that is served, killed while a file arrives, and served again beside another."""
    served = ServedProject(tmp_path_factory.mktemp("site"))
    served.configure(schedule={"retrain": DISTANT_CRON}, evaluate={"labels": "outcomes"})
    (served.root / "outcomes").mkdir()
    served.write_table("labelled/1.parquet", make_customers(200, 1))
    write_inbox_file(served, 1)
    with ExitStack() as stack:
        webhook_url, served.notifications = stack.enter_context(serve_webhook())
        # This process group is not killed until the end, so its server has to stop by itself.
        first_process = stack.enter_context(served.run_serve_command())
        served.wait_for_catch_up_runs(3)
        served.write_table("labelled/2.parquet", make_customers(1500, 2, 10_000))
        served.scheduled_training = run_on_schedule(served, served.get_deployment("retrain"))
        create_notifications(served, webhook_url)

        first_process.kill()
        wait_until(lambda: not is_listening(served.port))
        write_inbox_file(served, 2)
        served.configure(
            schedule={"retrain": None, "score": DISTANT_CRON}, evaluate={"labels": None}
        )
        untrained_config = served.root / "untrained.yaml"
        untrained_settings = {"score": {"source": "inbox"}, "schedule": {"score": DISTANT_CRON}}
        untrained_config.write_text(yaml.safe_dump(untrained_settings))
        second_process = stack.enter_context(served.run_serve_command(untrained_config))
        served.score_deployment = served.get_deployment("score")
        served.catch_up_runs = served.wait_for_catch_up_runs(6)
        write_inbox_file(served, 3, extra_calls=6)
        served.scheduled_scoring = run_on_schedule(served, served.score_deployment)
        yield served
    assert second_process.returncode == 0, served.log.read_text()


def write_inbox_file(served, number, extra_calls=0):
    rows = make_customers(ROW_COUNT, 90 + number, 100_000 + 1000 * number).drop(columns="churn")
    served.write_table(f"inbox/{number}.parquet", rows.assign(calls=rows.calls + extra_calls))


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def run_on_schedule(served, deployment):
    """Let the cron of `deployment` fire once, and return that run after it has ended.

    A cron that repeats would pile up runs on a loaded machine, so it is moved to a single second.
    """
    (schedule,) = deployment["schedules"]
    path = f"deployments/{deployment['id']}"
    for lead_seconds in (7, 20, 60, 180):
        due_time = datetime.now(UTC) + timedelta(seconds=lead_seconds)
        # Prefect's cron takes seconds as a sixth field.
        cron = {"cron": f"{due_time:%-M %-H %-d %-m * %-S}", "timezone": "UTC"}
        post_to_api(served.api_url, f"{path}/pause_deployment")
        url = f"{served.api_url}/{path}/schedules/{schedule['id']}"
        httpx.patch(url, json={"schedule": cron}, timeout=60).raise_for_status()
        # The scheduler looks at a deployment within five seconds of such a change.
        post_to_api(served.api_url, f"{path}/resume_deployment")
        wait_until(lambda due_time=due_time: datetime.now(UTC) > due_time + timedelta(seconds=1))
        runs = served.list_runs(
            deployment_id={"any_": [deployment["id"]]},
            expected_start_time={"before_": due_time.isoformat()},
        )
        if scheduled_runs := [run for run in runs if run["auto_scheduled"]]:
            return served.wait_for_run(scheduled_runs[0]["id"])
    pytest.fail("The scheduler created no run.")


def create_notifications(served, url):
    body = {"subject": "{{subject}}", "body": "{{body}}"}
    with served.use_server():
        CustomWebhookNotificationBlock(name="ops", url=url, json_data=body).save("ops", _sync=True)
        example = runpy.run_path(str(REPOSITORY_ROOT / "flows/notify.py"))
        example["create_automation"]("custom-webhook/ops")


def test_cron_fires_runs_before_and_after_a_kill(served):
    assert served.scheduled_training["state"]["message"].startswith("v2 is in service")
    message = served.scheduled_scoring["state"]["message"]
    assert message.startswith(f"{ROW_COUNT} rows in 1 file scored by v2")
    assert message.endswith(f"Output: {served.list_outputs()[-1]}")
    posteriors = served.read_posteriors()
    assert len(posteriors) == posteriors.customer.nunique() == 3 * ROW_COUNT


def test_restart_takes_the_schedules_from_the_edited_config(served):
    assert served.score_deployment["schedules"][0]["schedule"]["cron"] == DISTANT_CRON
    assert served.get_deployment("retrain")["schedules"] == []


def test_status_page_follows_the_scheduled_run(served):
    page = served.read_artifacts(served.scheduled_scoring["id"])["churn-status"]["data"]
    assert "v2 is in service since" in page
    assert f"{ROW_COUNT} rows in 1 file scored by v2" in page
    assert "Next: score at" in page
    assert "was due" not in page


def test_catch_up_runs_execute_in_order_through_the_same_deployments(served):
    runs = [run for run in served.catch_up_runs if run["name"].split()[1] == "churn"]
    flow_names = ["retrain", "score", "evaluate", "retrain", "score"]
    assert [run["name"].split()[0] for run in runs] == flow_names
    assert [run["deployment_id"] for run in runs] == [
        served.get_deployment(name)["id"] for name in flow_names
    ]
    assert {run["state_type"] for run in runs} == {"COMPLETED"}
    assert runs[0]["end_time"] < runs[1]["start_time"]


def test_expected_failure_of_the_second_config_has_no_traceback(served):
    (run,) = [run for run in served.catch_up_runs if "untrained" in run["name"]]
    assert "holds no model. Run the retrain deployment first" in run["state"]["message"]

    def read_complete_log():
        logs = post_to_api(
            served.api_url, "logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}}
        )
        text = "\n".join(log["message"] for log in logs)
        return "Finished in state Failed" in text and text

    assert "Traceback" not in wait_until(read_complete_log)
    assert "InputError: " not in served.log.read_text().partition("Traceback")[2]


def test_server_requires_its_secret_and_its_own_origin(served):
    deployment = served.get_deployment("score")
    start = f"{served.unauthenticated_api_url}/deployments/{deployment['id']}/create_flow_run"
    for auth in (None, ("admin", "guess")):
        assert httpx.post(start, json={}, auth=auth, timeout=60).status_code == 401
    for origin, allowed in ((served.ui_url, served.ui_url), ("http://elsewhere.example", None)):
        preflight_headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        response = httpx.options(start, headers=preflight_headers, timeout=60)
        assert response.headers.get("access-control-allow-origin") == allowed
    assert served.secret_file.stat().st_mode & 0o777 == 0o600
    log = served.log.read_text()
    assert served.secret_file.read_text() not in log
    assert f"The Prefect UI: {served.ui_url}" in log
    assert f"{served.secret_file}. Paste the whole line" in log


def test_run_without_the_secret_raises_an_input_error(served, project):
    with (
        temporary_settings({"api.url": served.unauthenticated_api_url}),
        pytest.raises(InputError, match="password"),
    ):
        score(project.config)


def test_server_sends_no_telemetry(served):
    settings = httpx.get(f"{served.api_url}/admin/settings", timeout=60).json()
    assert settings["server"]["analytics_enabled"] is False


def test_fifty_runs_are_created_without_a_retry_while_another_run_writes(served):
    deployment = served.get_deployment("promote")
    # They are due in the far future, since each would cost a process.
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    artifact = {"type": "markdown", "data": "x", "flow_run_id": served.scheduled_training["id"]}
    stop_event = Event()
    with httpx.Client(base_url=served.api_url, timeout=120) as client:

        def write_artifacts():
            while not stop_event.is_set():
                client.post("artifacts/", json=artifact).raise_for_status()

        def create_run(_):
            path = f"deployments/{deployment['id']}/create_flow_run"
            return client.post(path, json={"state": state}).status_code

        with ThreadPoolExecutor(11) as pool:
            writer = pool.submit(write_artifacts)
            try:
                status_codes = list(pool.map(create_run, range(50)))
            finally:
                stop_event.set()
            writer.result()
    assert status_codes == [201] * 50


def test_promote_command_sends_its_event_to_the_running_server(served):
    command = [*CLI_COMMAND, "promote", "v1", served.config, "--why", "beside serve"]
    result = subprocess.run(command, env=served.environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("v1 is in service.")
    wait_until(lambda: "beside serve" in str(served.notifications))


def test_promotion_drift_and_failure_reach_a_webhook_or_the_event_log(served):
    events = served.list_events(event={"name": ["bayes-tasks.model.promoted"]})
    assert {event["payload"]["version"] for event in events} == {"v1", "v2"}
    for text in ("bayes-tasks.drift", "holds no model"):
        wait_until(lambda text=text: text in str(served.notifications))


def test_process_worker_runs_the_deployments_of_prefect_yaml(served, project):
    project.write_table("labelled/1.parquet", make_customers(300))
    deployments = (REPOSITORY_ROOT / "prefect.yaml").read_text()
    for cron in ("0 1 * * 0", "0 2 * * *", "0 6 * * 1"):
        deployments = deployments.replace(cron, DISTANT_CRON)
    (project.root / "prefect.yaml").write_text(deployments)
    variables = {
        "PREFECT_API_URL": served.unauthenticated_api_url,
        "PREFECT_API_AUTH_STRING": served.secret_file.read_text(),
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "BAYES_TASKS_CONFIG": str(project.config),
    }
    options = {"env": served.environment | variables, "cwd": project.root}
    worker = [*PREFECT_COMMAND, "worker", "start", "--pool", "bayes-tasks", "--type", "process"]
    with run_process(worker, project.root / "worker.log", **options):
        wait_until(lambda: post_to_api(served.api_url, "work_pools/filter"))
        subprocess.run([*PREFECT_COMMAND, "--no-prompt", "deploy", "--all"], check=True, **options)
        run = run_on_schedule(served, served.get_deployment("retrain", "credit"))
    assert run["state_type"] == "COMPLETED"
    assert project.store.current().name == "v1"
    forms = {
        name: served.get_deployment(name, "credit")["parameter_openapi_schema"]["properties"]
        for name in ("retrain", "score", "evaluate", "promote")
    }
    assert forms.pop("promote")["version"]["title"] == "Version to serve"
    assert [form["changes"]["title"] for form in forms.values()] == ["Settings to change"] * 3


# This must run last, since it shortens the heartbeat timeout.
def test_killed_run_is_marked_as_crashed_and_reported(served):
    shorten_heartbeat_timeout(served)
    # The command is given the server's address, and finds the secret by itself.
    environment = served.environment | {"PREFECT_API_URL": served.unauthenticated_api_url}
    with (
        served.store.acquire_lock("scoring"),
        run_process([*CLI_COMMAND, "score", served.config], served.log, env=environment) as process,
    ):
        run_filter = {"state": {"type": {"any_": ["RUNNING"]}}, "deployment_id": {"is_null_": True}}
        (run,) = wait_until(lambda: served.list_runs(**run_filter))
        heartbeat_filter = {
            "event": {"name": ["prefect.flow-run.heartbeat"]},
            "resource": {"id": [f"prefect.flow-run.{run['id']}"]},
        }
        wait_until(lambda: served.list_events(**heartbeat_filter))
        process.kill()
    assert served.wait_for_run(run["id"])["state_type"] == "CRASHED"
    wait_until(lambda: "No heartbeat" in str(served.notifications))


def shorten_heartbeat_timeout(served):
    """Set the timeout to Prefect's minimum, so that the test need not wait for three heartbeats."""
    (automation,) = [
        automation
        for automation in post_to_api(served.api_url, "automations/filter")
        if automation["name"] == heartbeats.AUTOMATION_NAME
    ]
    changed = {key: automation[key] for key in ("name", "actions")}
    changed["trigger"] = automation["trigger"] | {"within": 10}
    httpx.put(
        f"{served.api_url}/automations/{automation['id']}", json=changed, timeout=60
    ).raise_for_status()
