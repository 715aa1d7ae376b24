"""The fraction of a training run that its report takes: `python -m benchmarks.reports`.

Each run is a new process, so that it pays for importing Matplotlib. The report of the second
version compares it with the first. Prefect is left out, which makes the run shorter.
"""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from benchmarks.utilities import get_public_path, print_table

TARGET_BY_TABLE = {
    "business/birds.csv.gz": "several",
    "business/flights.csv.gz": "late",
    "tables/soybean-large.csv": "class",
    "tables/spambase.csv.gz": "class",
}


def measure_training(config: dict) -> tuple[float, float]:
    """Return the CPU seconds of this process after training on `config`, and of the report."""
    from bayes_tasks import flows
    from bayes_tasks.tasks import training
    from bayes_tasks.tasks.version_documents import VersionDocuments
    from benchmarks.unattended.lender import without_prefect

    durations = []

    def time_calls(function: Callable) -> Callable:
        def call(*arguments: object) -> object:
            start = time.process_time()
            result = function(*arguments)
            durations.append(time.process_time() - start)
            return result

        return call

    with (
        without_prefect(),
        patch.object(training, "summarize_effects", time_calls(training.summarize_effects)),
        patch.object(VersionDocuments, "write_files", time_calls(VersionDocuments.write_files)),
    ):
        flows.train.fn(config)
    return time.process_time(), sum(durations)


def measure_table(name: str, rows: pd.DataFrame, target: str) -> dict[str, object]:
    """Train on nine tenths of `rows` and then on all, and return the times of both runs."""
    result: dict[str, object] = {"Table": name}
    with TemporaryDirectory() as directory:
        source = Path(directory, "rows.csv")
        config = {"store": f"{directory}/store", "data": {"source": str(source), "target": target}}
        for version, fraction in (("v1", 0.9), ("v2", 1)):
            rows.sample(frac=fraction, random_state=0).to_csv(source, index=False)
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                total, report = executor.submit(measure_training, config).result()
            result[version] = f"{report:.1f} of {total:.1f} s, {report / total:.0%}"
    return result


def main() -> None:
    loans = pd.concat(map(pd.read_csv, sorted(Path("data/credit/labelled").iterdir())))
    results = [measure_table("credit", loans.drop(columns="applicant"), "Status")]
    for name, target in TARGET_BY_TABLE.items():
        rows = pd.read_csv(get_public_path(name), dtype=str)
        results.append(measure_table(Path(name).name.partition(".")[0], rows, target))
    print_table("CPU time of the report, within a training run", results)


if __name__ == "__main__":
    main()
