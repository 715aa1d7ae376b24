"""The flows and the command line: start-up, scoring and training at scale, and peak memory.

`python -m benchmarks.flows [start-up] [inbox] [scoring] [training] [shapes] [largest]`; by default
all but `largest`, which takes 50M rows and needs 12 GB of disk. Memory is read from Linux's /proc.
"""

import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from bayes_tasks import BayesClassifier, Network, flows
from bayes_tasks.core.atomic_write import write_atomically
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "configs/credit.yaml"
TARGET = "HYPOVOLEMIA"
MILLION = 1_000_000
COMMAND = [sys.executable, "-m", "bayes_tasks"]
EMPTY_FLOW = [sys.executable, "-c", "import prefect; prefect.flow(lambda: None, name='empty')()"]
COMMAND_WITH_MEMORY_REPORT = """
import pathlib, sys, bayes_tasks.cli
status = bayes_tasks.cli.main()
print(pathlib.Path("/proc/self/status").read_text())
sys.exit(status)
"""


def main(*names: str) -> None:
    default_sections = {
        "start-up": measure_start_up,
        "inbox": measure_inbox,
        "scoring": measure_scoring,
        "training": measure_training,
        "shapes": measure_shapes,
    }
    sections = default_sections | {"largest": measure_largest}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in names or default_sections:
            sections[name]()


def measure_start_up() -> None:
    demo = [str(DEMO), "--store", "demo", "--set", "score.output=demo/posteriors"]
    runs = {
        "Cached demo run": [*COMMAND, "run", *demo],
        "`score` of 454 rows": [*COMMAND, "score", *demo, "--rescore", "--refresh"],
    }
    query = [
        *COMMAND,
        "query",
        str(get_public_path("networks/alarm.bif")),
        TARGET,
        "--given",
        "BP=LOW",
    ]
    import_command = [sys.executable, "-c", "import prefect"]

    def compare_commands(
        work: str, measured: list[str], reference_name: str, reference_command: list[str]
    ) -> dict[str, object]:
        for warm_up in (measured, reference_command):
            run_command(warm_up)
        seconds, reference_seconds = (
            measure_best_seconds(lambda c=c: run_command(c), 3, 20)
            for c in (measured, reference_command)
        )
        return {
            "Work": work,
            "s": seconds,
            "Beside": reference_name,
            "s ": reference_seconds,
            "Ratio": seconds / reference_seconds,
        }

    def compare_with_empty_flow(where: str) -> list[dict[str, object]]:
        return [
            compare_commands(f"{work}, {where}", runs[work], "An empty flow", EMPTY_FLOW)
            for work in runs
        ]

    lines = [
        compare_commands("`--help`", [*COMMAND, "--help"], "`import prefect`", import_command),
        compare_commands("`query` on alarm", query, "`import prefect`", import_command),
        *compare_with_empty_flow("temporary server"),
    ]
    with run_prefect_server():
        lines += compare_with_empty_flow("running server")
    print_table("Start-up", lines)


def measure_inbox(few: int = 40, many: int = 540) -> None:
    """Measure the marginal cost of a file, in a run that already has its maximum task count."""
    lines = []
    settings = {"store": "inbox", "score": {"quiet_seconds": 0}}
    sources = {files: write_small_files(files) for files in (few, many)}

    def time_scoring(files: int, reasons: int) -> float:
        config, source = settings | {"classifier": {"reasons": reasons}}, str(sources[files])
        return measure_best_seconds(
            lambda: flows.score(config, source, "out", rescore=True, refresh=True), 3, 15
        )

    def read_and_write(table: pa.Table) -> None:
        for file in sources[many].iterdir():
            csv.read_csv(file)
            with write_atomically(Path("copies", f"{file.stem}.parquet")) as temporary_path:
                pq.write_table(table, temporary_path)

    with run_prefect_server():
        flows.train(DEMO, overrides={"store": "inbox"})
        for reasons in (0, 2):
            measured = (
                1000 * (time_scoring(many, reasons) - time_scoring(few, reasons)) / (many - few)
            )
            output = pq.read_table(next(Path("out").iterdir()))
            pyarrow_time = 1000 * measure_best_seconds(partial(read_and_write, output)) / many
            lines.append(
                {
                    "Reasons": reasons,
                    "Flow, ms": measured,
                    "PyArrow, ms": pyarrow_time,
                    "Ratio": measured / pyarrow_time,
                }
            )
    print_table("Each further CSV file of 20 rows, beside a read and a durable write", lines)


def measure_scoring() -> None:
    lines = []
    with run_prefect_server():
        settings = {
            "store": "scoring",
            "structure": {"method": "tan"},
            "score": {"quiet_seconds": 0},
        }
        flows.train(settings, str(write_alarm_file(0.1)), TARGET)
        for millions in (0.1, 1, 10):
            source = str(write_alarm_file(millions))
            flow = measure_best_seconds(
                lambda s=source: flows.score(settings, s, "out.parquet", refresh=True), 3, 20
            )
            output = pq.read_table("out.parquet")
            pyarrow_time = measure_best_seconds(
                lambda s=source, o=output: (pq.read_table(s), pq.write_table(o, "copy.parquet")),
                3,
                20,
            )
            seconds, peak = measure_command(
                "score",
                "--data",
                source,
                "--output",
                "out.parquet",
                "--store",
                "scoring",
                "--refresh",
            )
            lines.append(
                {
                    "Rows": f"{millions}M",
                    "Flow, s": flow,
                    "PyArrow, s": pyarrow_time,
                    "Ratio": flow / pyarrow_time,
                    "Command, s": seconds,
                    "Peak, MB": peak,
                }
            )
    print_table("Scoring Parquet: TAN, 37 columns, 10% missing values", lines)


def measure_training() -> None:
    lines = []
    with run_prefect_server():
        for millions in (0.01, 1, 10):
            source = str(write_alarm_file(millions))
            for method in ("tan", "auto"):
                options = ["--target", TARGET, "--set", f"structure.method={method}", "--refresh"]
                seconds, peak = measure_command("train", "--data", source, *options)
                line = {"Rows": f"{millions}M", "Method": method, "Command, s": seconds}
                lines.append(
                    line | {"Peak, MB": peak} | _measure_other_interfaces(source, method, millions)
                )
    print_table("Training from Parquet: 37 columns, 10% missing values", lines)


def measure_largest() -> None:
    lines = []
    source = str(write_alarm_file(50))
    with run_prefect_server():
        for step in (["train", "--target", TARGET], ["score", "--output", "out.parquet"]):
            seconds, peak = measure_command(
                *step, "--data", source, "--set", "structure.method=tan"
            )
            lines.append({"Command": f"`{step[0]}`", "s": seconds, "Peak, MB": peak})
    print_table("50M rows of Parquet: TAN, 37 columns, 10% missing values", lines)


def _measure_other_interfaces(source: str, method: str, millions: float) -> dict[str, object]:
    if millions > 1:
        return {}
    frame, settings = pq.read_table(source).to_pandas(), {"structure": {"method": method}}
    labels = frame.pop(TARGET)
    return {
        "Flow, s": measure_best_seconds(
            lambda: flows.train(settings, source, TARGET, refresh=True), 2
        ),
        "Estimator, s": measure_best_seconds(lambda: BayesClassifier(method).fit(frame, labels), 2),
    }


def measure_shapes() -> None:
    lines = []
    rng = np.random.default_rng(0)
    with run_prefect_server():
        for columns in (100, 1000):
            label = rng.integers(0, 2, 20_000)
            values = rng.normal(size=(columns, 20_000)) + rng.normal(0, 0.1, (columns, 1)) * label
            values[rng.random(values.shape) < 0.05] = np.nan
            names = [f"x{number}" for number in range(columns)]
            pq.write_table(pa.table([label, *values], ["y", *names]), "wide.parquet")
            for step in (["train", "--target", "y"], ["score", "--output", "wide-out.parquet"]):
                seconds, peak = measure_command(*step, "--data", "wide.parquet", "--store", "wide")
                work = f"`{step[0]}`, 20,000 rows of {columns:,} numbers"
                lines.append({"Work": work, "s": seconds, "Peak, MB": peak})
        measure_command("train", str(DEMO), "--store", "many")
        for files in (1000, 10_000):
            options = ["--output", f"out-{files}", "--store", "many"]
            seconds, peak = measure_command(
                "score", "--data", str(write_small_files(files)), *options
            )
            work = f"`score`, {files:,} CSV files of 20 rows"
            lines.append({"Work": work, "s": seconds, "Peak, MB": peak})
    print_table("Many columns and many files, with the default model", lines)


def write_small_files(count: int) -> Path:
    """Write a directory of `count` CSV files, each with 20 of the demo's applications."""
    header, *rows = (ROOT / "data/credit/inbox/applications.csv").read_text().splitlines(True)
    directory = Path(f"inbox-{count}")
    directory.mkdir()
    for number, sampled_lines in enumerate(np.random.default_rng(0).choice(rows, (count, 20))):
        (directory / f"{number}.csv").write_text("".join([header, *sampled_lines]))
    return directory


def write_alarm_file(millions: float) -> Path:
    """Write `millions` of rows of the alarm network, with 10% of feature values missing."""
    path, rows = Path(f"alarm-{millions}.parquet"), int(millions * MILLION)
    if not path.exists():
        network = Network.read(get_public_path("networks/alarm.bif"))

        def sample_block(seed: int) -> pa.Table:
            frame = network.sample(min(rows, MILLION), seed=seed)
            is_missing = np.random.default_rng(seed).random(frame.shape, np.float32) < 0.1
            return pa.Table.from_pandas(frame.mask(is_missing & (frame.columns != TARGET)))

        with pq.ParquetWriter(path, sample_block(0).schema) as writer:
            for seed in range(max(rows // MILLION, 1)):
                writer.write_table(sample_block(seed))
    return path


def run_command(arguments: list[str]) -> str:
    result = subprocess.run(arguments, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


def measure_command(*arguments: str) -> tuple[float, float]:
    """Run the command line with `arguments`, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    stdout = run_command(
        [
            sys.executable,
            "-c",
            COMMAND_WITH_MEMORY_REPORT,
            *arguments,
            "--set",
            "score.quiet_seconds=0",
        ]
    )
    return time.perf_counter() - start, int(re.findall(r"VmHWM:\s*(\d+)", stdout)[0]) / 1000


@contextmanager
def run_prefect_server() -> Iterator[None]:
    """Run a Prefect server with an empty database, for this process and its children."""
    from prefect.settings import PREFECT_API_URL
    from prefect.testing.utilities import prefect_test_harness

    logging.disable(logging.INFO)
    with prefect_test_harness(180):
        os.environ["PREFECT_API_URL"] = PREFECT_API_URL.value()
        try:
            yield
        finally:
            del os.environ["PREFECT_API_URL"]


if __name__ == "__main__":
    main(*sys.argv[1:])
