"""The environment of a run, without a server: secrets, names, profiles and systemd."""

import shutil
import subprocess
import sys

import pytest
from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings, temporary_settings

from bayes_tasks import InputError, tasks
from bayes_tasks.flows import score
from bayes_tasks.tasks.publishing import publish_command_event, slugify
from bayes_tasks.tasks.secrets import load_secrets
from bayes_tasks.tasks.server_auth import get_or_create_secret, get_secret_path, load_server_secret
from tests.flows.project import REPOSITORY_ROOT


@pytest.fixture(autouse=True)
def _prefect():
    """Overrides the shared server, which these tests do not need."""


def test_secret_is_reused_unless_others_can_read_it(tmp_path):
    with temporary_settings({"home": tmp_path}):
        first = get_or_create_secret(4200)
        assert get_or_create_secret(4200) == first != get_or_create_secret(4201)
        get_secret_path(4200).chmod(0o644)
        assert get_or_create_secret(4200) != first
        assert get_secret_path(4200).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("host", "is_used"),
    [
        ("127.0.0.1:4200", True),
        ("localhost:4200", True),
        ("127.0.0.1:4201", False),
        ("prefect.example:4200", False),
    ],
)
def test_secret_is_used_only_for_its_own_server(tmp_path, host, is_used):
    with temporary_settings({"home": tmp_path, "api.url": f"http://{host}/api"}):
        secret = get_or_create_secret(4200)
        load_server_secret()
        auth_string = get_current_settings().api.auth_string
    assert (auth_string and auth_string.get_secret_value()) == (secret if is_used else None)


def test_distinct_names_get_distinct_slugs():
    names = ["кредит", "заём", "贷款", "a-b", "a_b", "a.b", "A-b", "default", "", "!"]
    slugs = list(map(slugify, names))
    assert len(set(slugs)) == len(names)
    assert all(slug.isascii() and slug.replace("-", "").isalnum() for slug in slugs)
    assert slugify("credit-2") == "credit-2"


def test_disabled_temporary_server_raises_an_input_error(project):
    forbidden = temporary_settings({"api.url": None, "server.ephemeral.enabled": False})
    with forbidden, pytest.raises(InputError, match="PREFECT_API_URL is not set"):
        score(project.config)


@pytest.mark.parametrize(
    "call",
    [
        lambda: score.with_options(retries=0)(),
        lambda: score.to_deployment("unserved").apply(),
        lambda: tasks.find_inputs("store", "labelled"),
        lambda: tasks.find_inputs.with_options(retries=0)("store", "labelled"),
        lambda: load_secrets({"TOKEN": "block"}),
    ],
    ids=["flow", "deployment", "task", "task copy", "secrets"],
)
def test_temporary_server_starts_only_with_a_password(project, monkeypatch, call):
    def report_password(server):
        raise RuntimeError(f"has password: {bool(get_current_settings().server.api.auth_string)}")

    monkeypatch.setattr(SubprocessASGIServer, "start", report_password)
    with (
        temporary_settings({"api.url": None, "server.ephemeral.enabled": True}),
        pytest.raises(RuntimeError, match="has password: True"),
    ):
        call()


def test_event_of_a_command_starts_no_server(monkeypatch, caplog):
    monkeypatch.setattr(SubprocessASGIServer, "start", pytest.fail)
    with temporary_settings({"api.url": None, "server.ephemeral.enabled": True}):
        publish_command_event("model.promoted", "churn")
    assert not caplog.records


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit_file(tmp_path):
    unit = (REPOSITORY_ROOT / "deploy/bayes-tasks.service").read_text()
    unit_path = tmp_path / "bayes-tasks.service"
    unit_path.write_text(unit.replace("/opt/bayes-tasks/.venv/bin/bayes-tasks", sys.executable))
    result = subprocess.run(
        ["systemd-analyze", "verify", unit_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert unit_path.name not in result.stderr
