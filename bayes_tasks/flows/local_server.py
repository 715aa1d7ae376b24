"""The Prefect server that `serve` runs as a subprocess when PREFECT_API_URL is not set."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from prefect import get_client, settings

from bayes_tasks.core.errors import InputError
from bayes_tasks.tasks.server_auth import (
    HOST,
    create_serving_lock,
    get_or_create_secret,
    get_secret_path,
)
from bayes_tasks.tasks.temporary_server import STARTUP_TIMEOUT_SECONDS, create_startup_lock

_STARTUP_POLL_SECONDS = 0.25
_SHUTDOWN_TIMEOUT_SECONDS = 20


@contextmanager
def run_local_server(port: int) -> Iterator[str]:
    """Run a Prefect server on loopback at `port`, and yield the location of its password.

    Its database in PREFECT_HOME keeps the schedules and runs across restarts.
    """
    _check_port_available(port)
    ui_url = f"http://{HOST}:{port}"
    api_url = f"{ui_url}/api"
    configured_secret = settings.get_current_settings().server.api.auth_string
    if configured_secret:
        secret = configured_secret.get_secret_value()
        password_location = "PREFECT_SERVER_API_AUTH_STRING"
    else:
        secret = get_or_create_secret(port)
        password_location = str(get_secret_path(port))
    environment = {
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ui_url,
        # Relative, so that the UI also works as `localhost` and through a tunnel.
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        **os.environ,
        "PREFECT_API_URL": api_url,
        "PREFECT_SERVER_API_AUTH_STRING": secret,
    }
    client_settings: dict[Any, Any] = {
        "api.url": api_url,
        "ui_url": ui_url,
        "api.auth_string": secret,
    }
    command = [sys.executable, "-m", "bayes_tasks.server_process", "server", "start"]
    command += ["--host", HOST, "--port", str(port)]
    with settings.temporary_settings(client_settings), ExitStack() as cleanup:
        with create_startup_lock():
            # The server stops when this pipe closes, as it does even if this process is killed.
            server = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
            )
            cleanup.callback(_stop_server, server)
            _wait_until_reachable(server)
        cleanup.enter_context(create_serving_lock(port))
        yield password_location


def is_server_reachable() -> bool:
    """Return whether the server of the current Prefect settings passes its health check."""
    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


def _check_port_available(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({error.strerror}). If a Prefect server runs there, set "
            f"PREFECT_API_URL=http://{HOST}:{port}/api; otherwise pass another --port."
        ) from None


def _wait_until_reachable(server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not is_server_reachable():
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError("The Prefect server did not start. Its error output is above.")
        time.sleep(_STARTUP_POLL_SECONDS)


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(_SHUTDOWN_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
