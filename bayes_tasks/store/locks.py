"""The locks that allow one run of each activity at a time. They are freed if the holder dies."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, get_args

from filelock import FileLock, Timeout

from bayes_tasks.store.location import StoreLocation
lazy from bayes_tasks.store.postgresql import acquire_advisory_lock

LOCKS_DIRECTORY = "locks"

# "receiving" covers writing a table or model into the cache outside a cached task.
Activity = Literal["training", "scoring", "receiving"]

_logger = logging.getLogger(__name__)


@contextmanager
def acquire_activity_lock(location: StoreLocation, activity: Activity) -> Iterator[None]:
    """Wait until no other run of `activity` uses the store at `location`, and exclude others."""

    def log_wait() -> None:
        _logger.info("Waiting for another %s run to finish.", activity)

    with ExitStack() as locks:
        # Receiving affects only the cache, which is local, so the file lock is enough.
        if activity != "receiving":
            marker = location.resolve_marker(location.read_marker())
            if marker.ledger:
                schema_name = str(marker.tables)
                locks.enter_context(
                    acquire_advisory_lock(marker.ledger, schema_name, activity, log_wait)
                )
        try:
            locks.enter_context(_create_file_lock(location, activity).acquire(blocking=False))
        except Timeout:
            log_wait()
            locks.enter_context(_create_file_lock(location, activity))
        yield


@contextmanager
def acquire_all_file_locks(location: StoreLocation) -> Iterator[None]:
    """Hold the file lock of every activity at `location`; raise `Timeout` if one is taken."""
    with ExitStack() as locks:
        for activity in get_args(Activity):
            locks.enter_context(_create_file_lock(location, activity).acquire(blocking=False))
        yield


def _create_file_lock(location: StoreLocation, activity: Activity) -> FileLock:
    # Every user who shares the store must be able to open the file for writing.
    return FileLock(location.root / LOCKS_DIRECTORY / activity, mode=0o666)
