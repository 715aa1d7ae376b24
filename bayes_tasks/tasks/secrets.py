"""Loading of the secrets that a config takes from Prefect's Secret blocks."""

import os
from collections.abc import Mapping
from typing import Any

import fsspec.config
from prefect.blocks.system import Secret

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.sql.postgresql import passwords_by_url
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.tasks.server_auth import use_running_server
from bayes_tasks.tasks.temporary_server import ensure_server


def load_secrets(block_names: Mapping[str, str]) -> None:
    """Make each secret available to its driver, in this process's memory only.

    Args:
        block_names: The name of each Secret block, keyed by the environment variable that it sets
            or by the database URL whose password it holds.
    """
    if not block_names:
        return
    with use_running_server(), ensure_server():
        for key, block_name in block_names.items():
            destination = passwords_by_url if is_database(key) else os.environ
            destination[key] = _read_secret_block(key, block_name)
    # fsspec reads its environment variables only on import.
    fsspec.config.set_conf_env(fsspec.config.conf)


def _read_secret_block(key: str, block_name: str) -> str:
    try:
        block: Any = Secret.load(block_name.removeprefix("secret/"), _sync=True)  # type: ignore[call-arg]
    except ValueError:
        # The message omits `block_name`, which may be a password entered by mistake.
        raise InputError(
            f"secrets: the Secret block for {key} does not exist on this Prefect server. "
            "Create it, and give its name."
        ) from None
    return str(block.get())
