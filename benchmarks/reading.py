"""What reading and encoding cost beside PyArrow's own read, and how that scales."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import ingest_files
from bayes_tasks.ingestion.row_selection import RecencySettings, SplitOptions
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.readers import read_batches
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import infer_schema
from benchmarks.utilities import measure_best_seconds, print_table

SETTINGS = DataSettings(target="outcome", id=["id"])
WORDS = pa.array(["low", "normal", "high", "very high", "unknown", "none"])
FORMATS = {
    "CSV": (
        ".csv",
        partial(csv.write_csv, write_options=csv.WriteOptions(quoting_style="none")),
        csv.read_csv,
    ),
    "Parquet": (".parquet", pq.write_table, pq.read_table),
}


def make_table(rows: int, columns: int, numeric: bool) -> pa.Table:
    """Return an id, a target and `columns` with 10% missing: strings, and numbers if `numeric`."""
    random = np.random.default_rng(0)
    table = {"id": pa.array(np.arange(rows)), "outcome": WORDS.take(random.integers(0, 2, rows))}
    for index in range(columns):
        is_missing = random.random(rows) < 0.1
        if numeric and index % 3 == 1:
            column = pa.array(random.poisson(40, rows), mask=is_missing)
        elif numeric and index % 3 == 2:
            column = pa.array(random.lognormal(6, 1, rows).round(2), mask=is_missing)
        else:
            column = WORDS.take(pa.array(random.integers(0, 2 + index % 5, rows), mask=is_missing))
        table[f"x{index}"] = column
    return pa.table(table)


def iter_batches(source: Path) -> Iterator[pa.Table]:
    for file in find_files(source):
        yield from read_batches(file, SETTINGS)


def infer_source_schema(source: Path) -> Schema:
    profile = reduce(
        add, (TableProfile.from_table(table, SETTINGS) for table in iter_batches(source))
    )
    return infer_schema(profile, SETTINGS)


def encode_source(schema: Schema, source: Path) -> int:
    return sum(schema.encode(table).row_count for table in iter_batches(source))


def infer_and_encode(source: Path) -> int:
    return encode_source(infer_source_schema(source), source)


def read_all_files(read: Callable[[Path], pa.Table], directory: Path) -> int:
    return sum(read(path).num_rows for path in directory.iterdir())


def run_full_ingest(source: Path) -> None:
    """Fingerprint the file, split its rows, infer a schema, and store the codes."""
    with tempfile.TemporaryDirectory() as directory:
        ingest_files(
            [InputFile.from_source_file(file) for file in find_files(source)],
            SETTINGS,
            Path(directory),
            RecencySettings(),
            SplitOptions(),
        )


def list_passes(source: Path) -> dict[str, Callable[[], object]]:
    """Return each pass that training or scoring makes over `source`, including the read."""
    schema = infer_source_schema(source)
    return {
        "read": lambda: sum(table.num_rows for table in iter_batches(source)),
        "read, encode": lambda: encode_source(schema, source),
        "read, hash": lambda: [
            hash_rows(t, t.column_names, SETTINGS) for t in iter_batches(source)
        ],
        "read, infer schema": lambda: infer_source_schema(source),
        "training's whole ingest": lambda: run_full_ingest(source),
    }


def compare_with_pyarrow(directory: Path) -> Iterator[dict[str, object]]:
    for content, numeric in (("words", False), ("words and numbers", True)):
        table = make_table(500_000, 21, numeric)
        for name, (suffix, write, read) in FORMATS.items():
            path = directory / f"large{suffix}"
            write(table, path)
            pyarrow_seconds = measure_best_seconds(partial(read, path))
            our_seconds = {
                step: measure_best_seconds(work, budget=1)
                for step, work in list_passes(path).items()
            }
            ratios = {
                step: f"{seconds / pyarrow_seconds:.2f}x" for step, seconds in our_seconds.items()
            }
            yield {"File": f"{name}, {content}", "PyArrow (s)": pyarrow_seconds, **ratios}


def measure_scaling(directory: Path) -> Iterator[dict[str, object]]:
    for rows, columns in ((100_000, 21), (1_000_000, 21), (10_000, 100), (10_000, 1000)):
        table, row = (
            make_table(rows, columns, numeric=True),
            {"Rows": f"{rows:,}", "Columns": columns},
        )
        for name, (suffix, write, _) in FORMATS.items():
            path = directory / f"scaled{suffix}"
            write(table, path)
            row[f"{name} (s)"] = measure_best_seconds(partial(infer_and_encode, path), repeats=1)
        yield row


def measure_small_files(directory: Path, count: int = 200) -> Iterator[dict[str, object]]:
    table = make_table(20 * count, 14, numeric=True)
    for name, (suffix, write, read) in FORMATS.items():
        inbox = directory / name
        inbox.mkdir()
        for number in range(count):
            write(table.slice(20 * number, 20), inbox / f"{number}{suffix}")
        labelled = directory / f"labelled{suffix}"
        write(table, labelled)
        schema = infer_source_schema(labelled)
        pyarrow_seconds = measure_best_seconds(partial(read_all_files, read, inbox), repeats=1)
        our_seconds = measure_best_seconds(partial(encode_source, schema, inbox), repeats=1)
        per_file = {
            "PyArrow (ms)": 1000 * pyarrow_seconds / count,
            "read, encode (ms)": 1000 * our_seconds / count,
        }
        yield {"Format": name, **per_file}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        title = "500,000 rows x 23 columns, as a multiple of PyArrow's read"
        print_table(title, list(compare_with_pyarrow(directory)))
        print_table(
            "Inferring a schema and encoding, at ten times the size",
            list(measure_scaling(directory)),
        )
        print_table("Per file of 20 rows x 16 columns", list(measure_small_files(directory)))


if __name__ == "__main__":
    main()
