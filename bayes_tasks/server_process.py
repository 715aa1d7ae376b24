"""The process of the Prefect server that `serve` starts. Its arguments are those of `prefect`.

It is outside `flows`, whose import would load the numerical libraries into the server.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from threading import Thread

from prefect.cli import app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import provide_database_interface, set_database_config
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction

_QUEUE_TIMEOUT_SECONDS = 300
_SHUTDOWN_TIMEOUT_SECONDS = 20


class _SerialSqliteConfiguration(AioSqliteConfiguration):
    """A SQLite configuration whose transactions run one at a time, in the order of their arrival.

    Prefect creates a flow run in a deferred transaction that first reads the deployment. If another
    connection writes in between, SQLite fails the upgrade to a write lock at once, ignoring the
    busy timeout, and the API answers 503. So each transaction starts with `BEGIN IMMEDIATE`.

    They queue for that in this process. In SQLite, a waiting transaction would occupy a connection
    of the pool and could be overtaken until it timed out, which gives 503 too.
    """

    def __init__(self, connection_url: str) -> None:
        super().__init__(connection_url)
        self._transaction_lock = asyncio.Lock()
        self._owner_task: asyncio.Task[object] | None = None

    @asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction]:
        async with (
            self._acquire_transaction_lock(),
            super().begin_transaction(session, with_for_update=True) as transaction,
        ):
            yield transaction

    @asynccontextmanager
    async def _acquire_transaction_lock(self) -> AsyncGenerator[None]:
        """Hold the lock, unless this task does already or the wait times out."""
        is_acquired = False
        if self._owner_task is not asyncio.current_task():
            # SQLite's own lock still protects the data, so a timeout only prevents a deadlock.
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUEUE_TIMEOUT_SECONDS):
                    is_acquired = await self._transaction_lock.acquire()
        if not is_acquired:
            yield
            return
        self._owner_task = asyncio.current_task()
        try:
            yield
        finally:
            self._owner_task = None
            self._transaction_lock.release()


def _exit_with_parent() -> None:
    """Stop this process when stdin, a pipe that only the parent holds open, reaches its end."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    Thread(target=_exit_with_parent, daemon=True).start()
    database_config = provide_database_interface().database_config
    if isinstance(database_config, AioSqliteConfiguration):
        set_database_config(_SerialSqliteConfiguration(database_config.connection_url))
    app()
