"""Runs a peer in a subprocess with a timeout, under the Python that `PEERS_PYTHON` names.

CatBoost and PyBNesian have no build for this Python, so such code must not import `bayes_tasks`.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def run_in_peer_process[Result](
    function: Callable[[], Result], timeout: float | None = None
) -> Result | None:
    """Return the result of `function`, or None if it exceeds `timeout` seconds."""
    python = Path(os.environ.get("PEERS_PYTHON", ".venv/peers/bin/python"))
    if not python.exists():
        raise SystemExit(f"The peers' Python is not at {python}. Run `make peers`.")
    with tempfile.TemporaryDirectory() as directory:
        payload_path = Path(directory, "payload")
        payload_path.write_bytes(pickle.dumps(function))
        try:
            subprocess.run([python, "-m", __name__, payload_path], check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        return pickle.loads(payload_path.read_bytes())


if __name__ == "__main__":
    payload_path = Path(sys.argv[1])
    payload_path.write_bytes(pickle.dumps(pickle.loads(payload_path.read_bytes())()))
