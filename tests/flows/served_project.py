"""A project under `bayes-tasks serve`, with a Prefect home and a server of its own."""

import os
from contextlib import contextmanager

import httpx
from prefect.settings import temporary_settings

from tests.flows.processes import CLI_COMMAND, find_free_port, post_to_api, run_process, wait_until
from tests.flows.project import Project

# A schedule that does not fire during a test.
DISTANT_CRON = "0 0 29 2 *"


class ServedProject(Project):
    def __init__(self, root):
        super().__init__(root)
        self.port = find_free_port()
        self.ui_url = f"http://127.0.0.1:{self.port}"
        self.unauthenticated_api_url = f"{self.ui_url}/api"
        self.secret_file = root / f"prefect/bayes-tasks-{self.port}.secret"
        self.log = root / "processes.log"
        self.log.touch()
        self.environment = os.environ | {"PREFECT_HOME": str(root / "prefect")}
        del self.environment["PREFECT_SERVER_ANALYTICS_ENABLED"]

    @property
    def api_url(self):
        return f"http://{self.secret_file.read_text()}@127.0.0.1:{self.port}/api"

    @contextmanager
    def run_serve_command(self, *other_configs):
        """Yield the process of `serve`, once it has deployed the flows."""
        command = [*CLI_COMMAND, "serve", self.config, *other_configs, "--port", str(self.port)]
        start_count = self.log.read_text().count("Its password")
        with run_process(command, self.log, env=self.environment, cwd=self.root) as process:

            def has_started():
                assert process.poll() is None, self.log.read_text()
                return self.log.read_text().count("Its password") > start_count

            wait_until(has_started)
            yield process

    def use_server(self):
        """Return a context manager in which Prefect's client in this process uses the server."""
        secret = self.secret_file.read_text()
        return temporary_settings(
            {"api.url": self.unauthenticated_api_url, "api.auth_string": secret}
        )

    def get_deployment(self, flow_name, name="churn"):
        (deployment,) = post_to_api(
            self.api_url,
            "deployments/filter",
            flows={"name": {"any_": [flow_name]}},
            deployments={"name": {"any_": [name]}},
        )
        return deployment

    def list_runs(self, **run_filter):
        """Return the flow runs that match `run_filter`, in the order in which they started."""
        return post_to_api(
            self.api_url, "flow_runs/filter", flow_runs=run_filter, sort="START_TIME_ASC"
        )

    def wait_for_catch_up_runs(self, run_count):
        """Return the catch-up runs, once `run_count` of them have ended."""

        def list_ended_runs():
            runs = [run for run in self.list_runs(tags={"all_": ["catch-up"]}) if run["end_time"]]
            return runs if len(runs) >= run_count else None

        return wait_until(list_ended_runs, 600)

    def wait_for_run(self, run_id):
        """Return the flow run `run_id`, once it has ended."""

        def get_ended_run():
            run = httpx.get(f"{self.api_url}/flow_runs/{run_id}", timeout=60).json()
            return run if run["end_time"] else None

        return wait_until(get_ended_run)

    def read_artifacts(self, run_id):
        """Return the Markdown artifacts of a flow run by key, oldest first."""
        run_filter = {"flow_run_id": {"any_": [run_id]}, "type": {"any_": ["markdown"]}}
        artifacts = post_to_api(self.api_url, "artifacts/filter", artifacts=run_filter)
        artifacts.sort(key=lambda artifact: artifact["created"])
        return {artifact["key"]: artifact for artifact in artifacts}

    def list_events(self, **event_filter):
        return post_to_api(self.api_url, "events/filter", filter=event_filter)["events"]
