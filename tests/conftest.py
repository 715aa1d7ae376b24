"""Shared fixtures. Prefect's telemetry and home directory are set before anything imports it."""

import os
import tempfile

import pytest

pytest_plugins = ["tests.servers"]

_prefect_home = tempfile.TemporaryDirectory(prefix="prefect-home-", ignore_cleanup_errors=True)
os.environ.pop("PREFECT_API_URL", None)
os.environ.update(
    PREFECT_HOME=_prefect_home.name, PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1"
)


@pytest.fixture(scope="session")
def prefect_api():
    """The URL of a Prefect server with an empty database, which flows in this process use."""
    from prefect.settings import PREFECT_API_URL, temporary_settings
    from prefect.testing.utilities import prefect_test_harness

    # These services cost more time than the flows. Tests that need them start their own server.
    services = ("task_run_recorder", "event_persister", "triggers", "scheduler", "late_runs")
    disabled = {f"server.services.{service}.enabled": False for service in services}
    with (
        temporary_settings(disabled | {"logging.to_api.enabled": False}),
        prefect_test_harness(180),
    ):
        yield PREFECT_API_URL.value()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project in the working directory."""
    from tests.flows.project import Project

    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def method(request):
    """The `structure.method` to train with: the fast `tan`, unless a test parametrizes it."""
    return getattr(request, "param", "tan")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use a shared server, and start with those that wait for schedules."""
    for item in items:
        if "prefect_api" in item.fixturenames:
            item.add_marker(pytest.mark.prefect_server)
        if {"postgresql_server", "s3_server", "database"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name not in ("test_browser.py", "test_serving.py"))
