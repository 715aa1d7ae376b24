"""Dask, against a real cluster on loopback."""

import logging
import signal
import sys
from contextlib import ExitStack

import pandas as pd
import pytest

from bayes_tasks.config import RunnerSettings
from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.core.progress import subscribe_to_progress
from bayes_tasks.flows import score, train
from bayes_tasks.ingestion import encoded_data, input_chunks
from bayes_tasks.io import readers
from bayes_tasks.io.read_log import log_read_notes
from bayes_tasks.tasks.runner import _LOOPBACK_CLUSTER_OPTIONS, use_runner
from tests.flows.processes import find_free_port, run_process
from tests.flows.project import make_customers

DASK_COMMAND = [sys.executable, "-m", "dask"]


@pytest.fixture
def partitioned_project(project, monkeypatch):
    """Lowers the size limits, so that 4,000 rows take the code paths of many millions."""
    monkeypatch.setattr(readers, "SEGMENT_ROWS", 500)
    monkeypatch.setattr(input_chunks, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(encoded_data, "_IN_MEMORY_BYTES", 0)
    (project.root / "labelled").mkdir()
    rows = make_customers(4000, missing_fraction=0.1)
    rows.to_parquet(project.root / "labelled/all.parquet", row_group_size=500)
    rows.drop(columns="churn").to_parquet(project.root / "inbox/all.parquet", row_group_size=500)
    return project


def train_and_score(project, name, **runner):
    """Return the parameters and the posteriors of `tan`, and those of the default method."""
    tables = []
    for method in ("tan", "auto"):
        overrides = {"store": f"{name}-{method}", "runner": runner, "structure.method": method}
        overrides |= {"parameters.max_iter": 3, "impute.rounds": 1}
        training = train(project.config, overrides=overrides)
        scoring = score(project.config, output=f"{name}-{method}.parquet", overrides=overrides)
        tables += map(pd.read_parquet, [training.folder / "parameters.parquet", *scoring.outputs])
    return tables


def test_dask_matches_threads_when_a_worker_is_killed(partitioned_project, caplog):
    distributed = pytest.importorskip("distributed")
    project = partitioned_project
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    log = project.root / "dask.log"
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    local = train_and_score(project, "local")
    with ExitStack() as stack:
        stack.enter_context(
            run_process([*DASK_COMMAND, "scheduler", "--port", str(port), *loopback_options], log)
        )
        command = [
            *DASK_COMMAND,
            "worker",
            address,
            "--nthreads",
            "1",
            "--no-nanny",
            *loopback_options,
        ]
        workers = [stack.enter_context(run_process(command, log)) for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, 120)

        def kill_worker_during_encoding(message, fraction):
            if message == "Encoding" and workers[0].poll() is None:
                workers[0].send_signal(signal.SIGKILL)

        with subscribe_to_progress(kill_worker_during_encoding):
            remote = train_and_score(project, "remote", kind="dask", address=address)
        assert workers[0].poll() == -signal.SIGKILL
        with use_runner(RunnerSettings(kind="dask", address=address)):
            assert list(distributed_imap(log_read_notes, [["first"], ["second"]])) == [
                ["first"],
                ["second"],
            ]
        assert {"first", "second"} <= set(caplog.messages)
        (executed_count,) = client.run(
            lambda dask_worker: dask_worker.state.executed_count
        ).values()
        assert executed_count > 50
    for expected, actual in zip(local, remote, strict=True):
        pd.testing.assert_frame_equal(expected, actual, check_exact=True)


@pytest.mark.slow
def test_runner_address_takes_precedence_over_a_global_client(monkeypatch):
    # Workers add a log handler, and these ones run in the test's own process.
    monkeypatch.setattr(logging.getLogger("bayes_tasks"), "handlers", [])
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", **_LOOPBACK_CLUSTER_OPTIONS}

    def get_scheduler_address(_):
        return distributed.get_worker().scheduler.address

    with (
        distributed.LocalCluster(**options) as configured_cluster,
        distributed.LocalCluster(**options) as other_cluster,
        distributed.Client(other_cluster) as global_client,
    ):
        address = configured_cluster.scheduler_address
        with use_runner(RunnerSettings(kind="dask", address=address)):
            assert list(distributed_imap(get_scheduler_address, [1, 2])) == [address, address]
        assert distributed.get_client() is global_client
