"""The version of the storage format, which every saved model and every store records."""

import json
from pathlib import Path

from bayes_tasks.core.errors import InputError, translate_load_errors

# A change to a stored key or file increments this and adds a step in `store/migrations/`.
FORMAT_VERSION = 3
FORMAT_FILE = "format.json"

# Models of formats 1 and 2 have no FORMAT_FILE, and are migrated by the same steps.
_UNMARKED_FORMAT_VERSION = 2


def write_format_version(model_directory: Path) -> None:
    """Record in `model_directory` that its files have the current format."""
    (model_directory / FORMAT_FILE).write_text(json.dumps({"format": FORMAT_VERSION}), "utf-8")


def read_format_version(model_directory: Path) -> int:
    """Return the format of the model in `model_directory`; raise if it is from a later release."""
    path = model_directory / FORMAT_FILE
    if not path.exists():
        return _UNMARKED_FORMAT_VERSION
    with translate_load_errors(model_directory, "model"):
        format_version = int(json.loads(path.read_bytes())["format"])
    validate_format_version(format_version, str(model_directory))
    return format_version


def validate_format_version(format_version: int, location: str) -> None:
    """Raise `InputError` if `format_version`, read from `location`, is from a later release."""
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{location} was written by a newer bayes-tasks, in format {format_version}; this "
            f"release reads formats up to {FORMAT_VERSION}. Upgrade bayes-tasks to open it."
        )
