"""Prefect's temporary server, which runs until this process exits if PREFECT_API_URL is not set.

Prefect would start it without a password, so everything that needs it starts it from here.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from prefect import get_client, settings
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import FlowRunContext, TaskRunContext

from bayes_tasks.core.errors import InputError
from bayes_tasks.tasks.run_log import finished_task_run_ids, warn_on_error
from bayes_tasks.tasks.server_auth import secure_temporary_server

STARTUP_TIMEOUT_SECONDS = 180

_TASK_RECORD_TIMEOUT_SECONDS = 60
_TASK_RECORD_POLL_SECONDS = 0.05


def needs_temporary_server() -> bool:
    """Return whether no server is configured, and no enclosing run has started one."""
    return not (settings.PREFECT_API_URL.value() or FlowRunContext.get() or TaskRunContext.get())


def enable_temporary_server() -> None:
    """If a temporary server is needed, allow it and give it a password, without starting it.

    Only Prefect's default profile allows one by itself.
    """
    if not needs_temporary_server():
        return
    ephemeral = settings.get_current_settings().server.ephemeral
    if not ephemeral.enabled and "enabled" in ephemeral.model_fields_set:
        raise InputError(
            "PREFECT_API_URL is not set, and PREFECT_SERVER_EPHEMERAL_ENABLED forbids a temporary "
            "server. Set the first to your server's address, or unset the second."
        )
    ephemeral.enabled = True
    secure_temporary_server()


@contextmanager
def ensure_server() -> Iterator[None]:
    """Start the temporary server if it is needed, and on exit let it store the block's tasks."""
    if not needs_temporary_server():
        yield
        return
    enable_temporary_server()
    server_settings = settings.temporary_settings(
        set_defaults={
            "server.ephemeral.startup_timeout_seconds": STARTUP_TIMEOUT_SECONDS,
            # Without batching, writing a cached run's task records takes longer than the run.
            "server.services.task_run_recorder.batch_size": 200,
            # Prefect truncates it to whole seconds, and with 0 the server would occupy a core.
            "server.services.task_run_recorder.flush_interval": 1,
        }
    )
    with create_startup_lock(), server_settings:
        get_client(sync_client=True)
    try:
        yield
    finally:
        with warn_on_error("Storing the task runs"):
            _wait_for_task_records()


def create_startup_lock() -> FileLock:
    """Return the lock that keeps two starting servers from both creating the database."""
    return FileLock(settings.PREFECT_HOME.value() / "bayes-tasks-start.lock")


def _wait_for_task_records() -> None:
    """Wait until the server has stored the final state of each finished task run.

    It stores them in the background, so a temporary server would lose them when the process exits.
    """
    task_run_ids = list(finished_task_run_ids)
    id_filter = TaskRunFilter(id=TaskRunFilterId(any_=task_run_ids))
    deadline = time.monotonic() + _TASK_RECORD_TIMEOUT_SECONDS
    with get_client(sync_client=True) as client:
        while task_run_ids and time.monotonic() < deadline:
            states = [run.state for run in client.read_task_runs(task_run_filter=id_filter)]
            final_count = sum(state is not None and state.is_final() for state in states)
            if final_count == len(task_run_ids):
                break
            time.sleep(_TASK_RECORD_POLL_SECONDS)
    finished_task_run_ids.clear()
