"""Forwarding of the package's log records and progress to Prefect and to the run's observer."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging import get_run_logger

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.progress import report_progress, subscribe_to_progress
from bayes_tasks.reports.run_observer import current_observer
from bayes_tasks.reports.wording import to_plain_text
from bayes_tasks.tasks.errors import PartialFailureError

logger = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 3

# The latest task runs, whose records a temporary server must have stored before it stops.
finished_task_run_ids: deque[UUID] = deque(maxlen=200)


@contextmanager
def warn_on_error(action: str) -> Iterator[None]:
    """Log an exception from the optional `action` as a warning, instead of failing the work."""
    try:
        yield
    except Exception as error:
        logger.warning("%s failed: %s", action, error)


def record_task_end(task: Any, task_run: Any, state: Any) -> None:
    """Remember `task_run` and report its final `state` to the observer. It is a Prefect hook."""
    finished_task_run_ids.append(task_run.id)
    if observer := current_observer.get():
        observer.show_task_result(
            task_run.name, state.name, task_run.total_run_time.total_seconds()
        )


class _RunLogHandler(logging.Handler):
    """A handler that sends the package's log records to the log of the current Prefect run.

    As a context manager it is reentrant: it stays installed until the last run has exited.
    """

    def __init__(self) -> None:
        super().__init__()
        self._package_logger = logging.getLogger("bayes_tasks")
        self._active_run_count = 0
        self._count_lock = Lock()

    def __enter__(self) -> None:
        with self._count_lock:
            self._active_run_count += 1
            if self._active_run_count == 1:
                self._install_handler()

    def __exit__(self, *exception_info: object) -> None:
        with self._count_lock:
            self._active_run_count -= 1
            if not self._active_run_count:
                self._uninstall_handler()

    def emit(self, record: logging.LogRecord) -> None:
        if TaskRunContext.get() or FlowRunContext.get():
            get_run_logger().log(record.levelno, "%s", to_plain_text(record.getMessage()))
        elif logging.root.isEnabledFor(record.levelno):
            logging.root.handle(record)

    def _install_handler(self) -> None:
        logger = self._package_logger
        self._original_level = logger.level
        self._original_propagate = logger.propagate
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.propagate = False
        logger.addHandler(self)
        logging.getLogger("prefect.task_runs").addFilter(_filter_hook_messages)

    def _uninstall_handler(self) -> None:
        logger = self._package_logger
        logger.setLevel(self._original_level)
        logger.propagate = self._original_propagate
        logger.removeHandler(self)
        logging.getLogger("prefect.task_runs").removeFilter(_filter_hook_messages)


def _filter_hook_messages(record: logging.LogRecord) -> bool:
    """Return False for the two lines that Prefect logs per hook, which would dominate a log."""
    return repr(record_task_end.__name__) not in str(record.msg)


def _filter_expected_errors(record: logging.LogRecord) -> bool:
    """Remove the traceback from Prefect's `record` of an error that explains itself.

    Returns:
        False for the line in which a deployment's process calls such an error unexpected.
    """
    error = record.exc_info[1] if record.exc_info else None
    if not isinstance(error, InputError | PartialFailureError):
        return True
    record.exc_info = None
    record.msg = to_plain_text(record.getMessage())
    record.args = ()
    return not record.msg.startswith("Engine execution exited")


run_log_handler = _RunLogHandler()
# Prefect logs a flow's error after the flow's body has returned, so these filters stay installed.
logging.getLogger("prefect.flow_runs").addFilter(_filter_expected_errors)
logging.getLogger("prefect.task_runs").addFilter(_filter_expected_errors)


class ProgressBar:
    """A progress artifact, which is created by the first update and abandoned after a failed one.

    Each failed request has been through the client's retries, during which the work waits.
    """

    def __init__(self, description: str) -> None:
        self.artifact_id: UUID | None = None
        self._description = description
        self._is_abandoned = False

    def set_percent(self, percent: float) -> None:
        if self._is_abandoned:
            return
        self._is_abandoned = True
        with warn_on_error("Updating the progress bar"):
            if self.artifact_id is None:
                self.artifact_id = create_progress_artifact(  # type: ignore[call-arg,assignment]
                    percent, description=self._description, _sync=True
                )
            else:
                update_progress_artifact(self.artifact_id, percent, _sync=True)  # type: ignore[call-arg]
            self._is_abandoned = False


@contextmanager
def show_progress(task_name: str) -> Iterator[None]:
    """Log the progress that the block reports, and show it as a bar called `task_name` in the UI.

    A block that ends within `_PROGRESS_INTERVAL_SECONDS` gets neither.
    """
    progress_bar = ProgressBar(task_name)
    last_update_time = time.monotonic()

    def update_progress(message: str, fraction: float | None) -> None:
        nonlocal last_update_time
        elapsed_seconds = time.monotonic() - last_update_time
        if elapsed_seconds < _PROGRESS_INTERVAL_SECONDS or not TaskRunContext.get():
            return
        last_update_time = time.monotonic()
        get_run_logger().info("%s", message)
        if fraction is not None:
            progress_bar.set_percent(100 * fraction)

    report_progress(task_name)
    with subscribe_to_progress(update_progress):
        yield
    if progress_bar.artifact_id is not None:
        progress_bar.set_percent(100.0)
