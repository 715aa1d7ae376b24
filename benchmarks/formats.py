"""Reading BIF files beside pyAgrum, and the cost of the first read in a new process."""

import gzip
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyagrum

from bayes_tasks.network.formats.files import read_network
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

NETWORKS = ("alarm", "hepar2", "link", "pathfinder", "barley", "mildew", "diabetes")

FIRST_READ_SCRIPT = """
import sys, time
from bayes_tasks.network.formats.files import read_network
start = time.perf_counter()
read_network(sys.argv[1])
print(time.perf_counter() - start)
"""


def time_first_read(path: Path) -> float:
    """Return the seconds to read `path` in a new process, including building the parser."""
    command = [sys.executable, "-c", FIRST_READ_SCRIPT, str(path)]
    return min(float(subprocess.check_output(command)) for _ in range(2))


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name in NETWORKS:
            (source,) = get_public_path("networks").glob(f"{name}.bif*")
            data = source.read_bytes()
            path = Path(directory) / f"{name}.bif"
            path.write_bytes(gzip.decompress(data) if source.suffix == ".gz" else data)
            rows.append(
                {
                    "network": name,
                    "MB": path.stat().st_size / 1e6,
                    "first read, s": time_first_read(path),
                    "later reads, s": measure_best_seconds(partial(read_network, path)),
                    "pyAgrum, s": measure_best_seconds(partial(pyagrum.loadBN, str(path))),
                }
            )
    print_table("Reading BIF files", rows)


if __name__ == "__main__":
    main()
