"""Public tables and networks, which are too large or not ours to ship.

Point BAYES_TASKS_PUBLIC_DATA at a directory with `tables`, `networks`, `formats` and `raw` inside.
Tests that need it are skipped without it.
"""

import os
from pathlib import Path

import pytest


def get_public_path(name):
    """Return the path of the public file or directory `name`, or skip the test if it is absent."""
    directory = os.environ.get("BAYES_TASKS_PUBLIC_DATA")
    if not directory or not (Path(directory) / name).exists():
        pytest.skip(f"{name} is not under BAYES_TASKS_PUBLIC_DATA")
    return Path(directory) / name
