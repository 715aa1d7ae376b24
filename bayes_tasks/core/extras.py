"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any

from bayes_tasks.core.errors import InputError


def import_optional_dependency(module: str, extra: str, needed_by: object) -> Any:
    """Import `module`, or raise an `InputError` that tells `needed_by` to install `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_by} needs the `{extra}` extra ({error}). Install bayes-tasks[{extra}]."
        ) from None
