"""Conversion of connection and authentication errors from the Prefect server to one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import settings

from bayes_tasks.core.errors import InputError
from bayes_tasks.tasks.server_auth import load_server_secret


@contextmanager
def handle_server_errors(setting_updates: dict[Any, Any] | None = None) -> Iterator[None]:
    """Raise ConnectionError if the server stops responding in the block.

    The block runs under a copy of the Prefect settings, with `setting_updates`.
    """
    try:
        with settings.temporary_settings(setting_updates):
            load_server_secret()
            with translate_auth_errors():
                yield
    except Exception as error:
        if not _is_transport_error(error):
            raise
        address = settings.PREFECT_API_URL.value() or "a temporary address"
        raise ConnectionError(
            f"The Prefect server at {address} does not answer. Completed steps are kept, and the "
            "next run resumes from them. Start the server, or unset PREFECT_API_URL."
        ) from None


@contextmanager
def translate_auth_errors() -> Iterator[None]:
    """Convert an HTTP 401 response from the server to an InputError that names the settings."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.UNAUTHORIZED:
            raise
        raise InputError(
            f"The Prefect server at {settings.PREFECT_API_URL.value()} requires a password that "
            "this run lacks. Run as the user of `serve`, with the same PREFECT_HOME, or set "
            "PREFECT_API_AUTH_STRING (for Prefect Cloud, PREFECT_API_KEY)."
        ) from None


def disable_retries_if_disconnected(error: Exception) -> None:
    """If `error` is a lost connection, let the requests that report the run's end fail at once."""
    if _is_transport_error(error):
        # This modifies only the copy of the settings that `handle_server_errors` made.
        settings.get_current_settings().client.max_retries = 0


def _is_transport_error(error: BaseException | None) -> bool:
    """Return whether `error` or any exception in its chain of causes is a transport error."""
    while error and not isinstance(error, httpx.TransportError):
        error = error.__cause__
    return error is not None
