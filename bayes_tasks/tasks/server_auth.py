"""Authentication of the Prefect servers that this package starts.

Whoever can reach a Prefect server can run code as its owner, and loopback is open to every local
user and, through a browser, to every web page.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from prefect.settings import get_current_settings, temporary_settings
from pydantic import SecretStr

from bayes_tasks.core.atomic_write import write_atomically

HOST = "127.0.0.1"

_GROUP_AND_OTHER_PERMISSIONS = 0o077


def get_secret_path(port: int) -> Path:
    """Return the secret file for `port`. One file per port keeps a secret from other servers."""
    return get_current_settings().home / f"bayes-tasks-{port}.secret"


def get_or_create_secret(port: int) -> str:
    """Return the persistent secret of `serve` on `port`, replacing one that others could read."""
    path = get_secret_path(port)
    if not (_is_private_file(path) and _read_secret(path)):
        with write_atomically(path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(_generate_secret())
    return _read_secret(path)


def create_serving_lock(port: int) -> FileLock:
    """Return the lock that `serve` holds while its server listens on `port`."""
    return FileLock(get_current_settings().home / f"bayes-tasks-{port}.serving")


@contextmanager
def use_running_server() -> Iterator[None]:
    """If no server is configured, use that of a running `serve` with the same PREFECT_HOME."""
    settings = get_current_settings()
    port = None if settings.api.url else _find_serving_port()
    if port is None:
        yield
        return
    secret_path = get_secret_path(port)
    secret = _read_secret(secret_path) if secret_path.exists() else None
    configured_secret = settings.server.api.auth_string
    if configured_secret and configured_secret != _get_process_secret():
        secret = configured_secret.get_secret_value()
    updates: dict[Any, Any] = {"api.url": f"http://{HOST}:{port}/api", "api.auth_string": secret}
    with temporary_settings(updates):
        yield


def load_server_secret() -> None:
    """Give Prefect's client the secret of its server, if `serve` started that server."""
    api = get_current_settings().api
    address = urlsplit(api.url or "")
    if address.hostname in (HOST, "localhost") and address.port and not api.auth_string:
        path = get_secret_path(address.port)
        if path.exists():
            api.auth_string = SecretStr(_read_secret(path))


def secure_temporary_server() -> None:
    """Require a secret on Prefect's temporary server, and give it to the client.

    That server shares its database with `serve`, which would run any flow that an attacker
    scheduled there. It lasts as long as this process, so these settings are never restored.
    """
    settings = get_current_settings()
    secret = settings.server.api.auth_string or _get_process_secret()
    settings.api.auth_string = secret
    settings.server.api.auth_string = secret


def _find_serving_port() -> int | None:
    """Return the port of a running `serve`. A lock, unlike an open port, proves that it is ours."""
    for path in sorted(get_current_settings().home.glob("bayes-tasks-*.serving")):
        port = int(path.stem.rpartition("-")[2])
        try:
            create_serving_lock(port).acquire(blocking=False).lock.release()
        except Timeout:
            return port
    return None


@cache
def _get_process_secret() -> SecretStr:
    return SecretStr(_generate_secret())


def _generate_secret() -> str:
    return f"admin:{secrets.token_urlsafe(32)}"


def _is_private_file(path: Path) -> bool:
    """Return whether `path` exists and, on POSIX, is accessible only to its owner."""
    if not path.exists():
        return False
    return os.name != "posix" or not path.stat().st_mode & _GROUP_AND_OTHER_PERMISSIONS


def _read_secret(path: Path) -> str:
    return path.read_text().strip()
