"""One Prefect server, shared by the tests of flows."""

import pytest


@pytest.fixture(autouse=True)
def _prefect(prefect_api):
    """Runs every flow in this directory against the shared server."""
