"""Execution of partitions on Dask. Tasks do not change: only `distributed_imap` is redirected."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

lazy from distributed import LocalCluster
lazy from prefect_dask.client import PrefectDaskClient

from bayes_tasks.config import RunnerSettings
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import THREAD_COUNT, use_cluster

_LOOPBACK_CLUSTER_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}
# Enough to keep the workers busy, while only a few unconsumed results are held in memory.
_PENDING_CALLS_PER_THREAD = 2

# The level and the text of each log record.
_LogMessages = list[tuple[int, str]]

_package_logger = logging.getLogger("bayes_tasks")
# A context variable, because a worker's threads may serve several runs at once.
_captured_messages: ContextVar[_LogMessages | None] = ContextVar("captured_messages", default=None)


class _CapturingHandler(logging.Handler):
    """A handler that collects the log messages of the current call on a Dask worker."""

    def emit(self, record: logging.LogRecord) -> None:
        messages = _captured_messages.get()
        if messages is not None:
            messages.append((record.levelno, record.getMessage()))


_capturing_handler = _CapturingHandler()


@contextmanager
def use_runner(settings: RunnerSettings) -> Iterator[None]:
    """Use the runner that `settings` selects in the block. A cluster starts on first use."""
    if settings.kind == "threads":
        yield
        return
    if not find_spec("prefect_dask"):
        raise InputError("runner.kind is dask, which needs the package's `dask` extra.")
    with ExitStack() as stack:
        get_client = cache(partial(_connect_to_cluster, settings, stack))
        with use_cluster(partial(_map_on_cluster, get_client)):
            yield


def _connect_to_cluster(settings: RunnerSettings, stack: ExitStack) -> PrefectDaskClient:
    """Return a client of `settings.address`, or of a new local cluster. `stack` closes both.

    prefect-dask's `DaskTaskRunner` would prefer any global client of this process to either.
    """
    cluster = settings.address or stack.enter_context(
        LocalCluster(
            n_workers=settings.workers or THREAD_COUNT,
            threads_per_worker=1,
            **_LOOPBACK_CLUSTER_OPTIONS,
        )
    )
    return stack.enter_context(closing(PrefectDaskClient(cluster, set_as_default=False)))


def _map_on_cluster(
    get_client: Callable[[], Any], function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[Any]:
    """Yield `function(item)` for each of `items`, in order, computed by `get_client()`."""
    client = get_client()
    max_pending = _PENDING_CALLS_PER_THREAD * max(1, sum(client.nthreads().values()))
    futures: deque[Any] = deque()
    for item in items:
        # `partial` hides the item from Dask, which searches lists and tuples for its own tasks.
        futures.append(client.submit(_call_on_worker, partial(function, item), pure=False))
        if len(futures) > max_pending:
            yield _collect_result(futures.popleft())
    while futures:
        yield _collect_result(futures.popleft())


def _call_on_worker(function: Callable[[], Any]) -> tuple[Any, _LogMessages]:
    """Return the result of `function` and what it logged, since a worker has no run log."""
    _package_logger.addHandler(_capturing_handler)
    messages: _LogMessages = []
    with _captured_messages.set(messages):
        return function(), messages


def _collect_result(future: Any) -> Any:
    """Wait for `future`, log the worker's messages in this process, and return the result."""
    result, messages = future.result()
    for level, message in messages:
        _package_logger.log(level, "%s", message)
    return result
