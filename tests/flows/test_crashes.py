"""Killed runs, concurrent runs and a full disk neither lose nor duplicate any record."""

import errno
import os
import random
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES

from bayes_tasks.flows import retrain, score, train
from tests.flows.processes import CLI_COMMAND
from tests.flows.project import make_customers

KILL_COUNT = int(os.environ.get("BAYES_TASKS_KILLS", 3))

# A run spends most of its time on imports and on Prefect. So the script counts its writes to the
# project's files, and kills itself up to 3 ms after the write with the given index.
KILLED_RUN_SCRIPT = """
import os, pathlib, random, signal, sys, threading
from bayes_tasks.flows import retrain, score
from bayes_tasks.store.store import Store

config, root, kill_index = sys.argv[1], sys.argv[2], int(sys.argv[3])
write_count = 0

def count_write(event, arguments):
    global write_count
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event in ("os.rename", "sqlite3.connect")) and root in str(arguments[0]):
        write_count += 1
        if write_count == kill_index:
            threading.Timer(random.random() * 0.003, os.kill, (os.getpid(), signal.SIGKILL)).start()

sys.addaudithook(count_write)
Store(pathlib.Path(root, "store")).promote_version(retrain(config).version, "test")
score(config)
print(write_count)
"""


def write_daily_files(project, number):
    """Write one new file of labelled records and two new files to score."""
    project.write_table(
        f"labelled/{number}.csv", make_customers(200, number, first_id=1000 * number)
    )
    for half in (0, 1):
        rows = make_customers(20, number, first_id=40 * number + 20 * half).drop(columns="churn")
        project.write_table(f"inbox/{number}-{half}.csv", rows)


def assert_each_row_is_scored_once(project, day_count):
    table = project.read_posteriors()
    assert sorted(table.customer) == [f"C{number:06}" for number in range(40 * day_count)]
    with project.store.open_ledger() as ledger:
        assert (
            sorted(Path(entry.output) for _, entry in ledger.list_scorings())
            == project.list_outputs()
        )


def test_next_run_recovers_from_a_kill_at_any_write(project, prefect_api):
    def run_until_killed(kill_index):
        command = [
            sys.executable,
            "-c",
            KILLED_RUN_SCRIPT,
            project.config,
            project.root,
            str(kill_index),
        ]
        environment = os.environ | {"PREFECT_API_URL": prefect_api}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    write_daily_files(project, 0)
    train(project.config)
    score(project.config)
    write_daily_files(project, 1)
    write_count = int(run_until_killed(kill_index=0).stdout)
    rng = random.Random(0)
    for kill in range(KILL_COUNT):
        write_daily_files(project, 2 + kill)
        kill_index = int((kill + rng.random()) / KILL_COUNT * (write_count - 2)) + 1
        assert run_until_killed(kill_index).returncode == -signal.SIGKILL
        assert project.store.current().model.classes
        retrain(project.config)
        score(project.config)
        assert_each_row_is_scored_once(project, 3 + kill)
        assert project.store.list_versions()[-1].manifest.rows == 200 * (3 + kill)
    assert not list(project.root.rglob(".unfinished-*"))


def test_concurrent_first_runs_share_one_version_and_record_every_task(project):
    write_daily_files(project, 0)
    home = project.root / "fresh-prefect-home"
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT")
    }
    environment["PREFECT_HOME"] = str(home)
    options = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    runs = [
        subprocess.Popen([*CLI_COMMAND, "run", project.config], text=True, **options) for _ in "ab"
    ]
    logs = [process.communicate(timeout=400)[1] for process in runs]
    assert [process.returncode for process in runs] == [0, 0], logs
    assert [version.name for version in project.store.list_versions()] == ["v1"]
    assert_each_row_is_scored_once(project, 1)
    task_count = sum(line.endswith((" s", "cached")) for log in logs for line in log.splitlines())
    states = sqlite3.connect(home / "prefect.db").execute("SELECT state_type FROM task_run")
    # Prefect also records each of the four subflows as a task.
    assert states.fetchall() == [("COMPLETED",)] * (task_count + 4)


@pytest.mark.parametrize("flow", [retrain, score])
def test_full_disk_fails_the_run_and_loses_nothing(project, monkeypatch, flow):
    write_daily_files(project, 0)
    train(project.config)
    write_daily_files(project, 1)

    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patches:
        patches.setattr(os, "fsync", raise_no_space)
        with pytest.raises(Exception, match="No space left"):
            flow(project.config)
    assert [version.name for version in project.store.list_versions()] == ["v1"]
    assert not project.list_outputs()
    assert retrain(project.config).version == "v2"
    score(project.config)
    assert_each_row_is_scored_once(project, 2)


def test_lost_server_raises_one_error_and_the_next_run_recovers(project, monkeypatch):
    write_daily_files(project, 0)
    train(project.config)

    set_state = SyncPrefectClient.set_flow_run_state

    def fail_final_state(client, flow_run_id, state, **options):
        if state.is_final():
            raise httpx.ConnectError("All connection attempts failed")
        return set_state(client, flow_run_id, state, **options)

    with monkeypatch.context() as patches:
        patches.setattr(SyncPrefectClient, "set_flow_run_state", fail_final_state)
        with pytest.raises(ConnectionError, match=r"Prefect server at .* does not answer"):
            score(project.config)
    assert PREFECT_CLIENT_MAX_RETRIES.value() > 0
    assert {file.status for file in score(project.config).files} == {"scored before"}
    assert_each_row_is_scored_once(project, 1)
