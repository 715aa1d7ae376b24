"""Atomic writing of CSV and Parquet files."""

import csv
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks.core.atomic_write import remove_temporary_files
from bayes_tasks.core.errors import InputError
from bayes_tasks.io.readers import read_table
from bayes_tasks.io.writers import TableWriter, write_table

EXISTING_TABLE = pa.table({"a": [1], "b": ["old"]})


@pytest.mark.parametrize("suffix", [".csv", ".CSV.gz", ".csv.zst", ".parquet"])
@pytest.mark.parametrize("seed", range(5))
def test_written_table_round_trips(suffix, seed, tmp_path):
    random = np.random.default_rng(seed)
    row_count = random.integers(5, 300)
    strings = ["a,b", 'say "x"', "two\nlines", "Zoë", "None", "x;y|z"]
    table = pa.table(
        {
            "id": [f"{n:05}" for n in range(row_count)],
            "count": pa.array(
                random.integers(-(10**12), 10**12, row_count), mask=random.random(row_count) < 0.2
            ),
            "size, net": random.normal(size=row_count) * 10.0 ** random.integers(-9, 9, row_count),
            "note": pa.array(
                random.choice(strings, row_count), mask=random.random(row_count) < 0.2
            ),
        }
    )
    with TableWriter(tmp_path / f"out{suffix}") as writer:
        writer.write(table[:2])
        writer.write(table[2:].set_column(3, "note", table[2:]["note"].dictionary_encode()))
    assert read_table(tmp_path).equals(table)


def test_formulas_are_escaped_in_csv_but_not_in_parquet(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\tx", " =A1", "-1e3-A1"]
    harmless = ["-5", "+1.5", "-1,5", "-1e-3", "+", "-", "a=b"]
    table = pa.table({"=name": formulas + harmless})
    write_table(table, tmp_path / "out.csv")
    write_table(table, tmp_path / "out.parquet")

    with (tmp_path / "out.csv").open(newline="") as file:
        actual = [value for (value,) in csv.reader(file)]
    assert actual == ["'=name", *(f"'{value}" for value in formulas), *harmless]
    assert pq.read_table(tmp_path / "out.parquet").equals(table)


def test_nested_and_binary_values_become_text_in_csv(tmp_path):
    write_table(pa.table({"tags": [["a"]], "raw": [b"\xff"]}), tmp_path / "out.csv")
    assert read_table(tmp_path).to_pylist() == [{"tags": '["a"]', "raw": "ff"}]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_failed_write_preserves_the_existing_file(name, scheme, tmp_path):
    directory = f"{scheme}{tmp_path}"
    write_table(EXISTING_TABLE, f"{directory}/{name}")
    with pytest.raises(RuntimeError), TableWriter(f"{directory}/{name}") as writer:
        writer.write(pa.table({"a": range(100_000)}))
        assert read_table(directory).equals(EXISTING_TABLE)
        raise RuntimeError
    filesystem, path = fsspec.core.url_to_fs(directory)
    assert len(filesystem.ls(path)) == 1
    assert read_table(directory).equals(EXISTING_TABLE)


FULL_DISK_SCRIPT = """
import resource, sys, pyarrow as pa
from bayes_tasks.io.writers import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for path in sys.argv[1:]:
    try:
        write_table(pa.table({"a": range(100_000)}), path)
    except OSError:
        print("failed")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.slow
def test_full_disk_preserves_the_existing_files(tmp_path):
    paths = [tmp_path / name for name in ("out.csv", "out.csv.gz", "out.parquet")]
    for path in paths:
        write_table(EXISTING_TABLE, path)
    run = subprocess.run([sys.executable, "-c", FULL_DISK_SCRIPT, *paths], capture_output=True)
    assert run.stdout.split() == [b"failed"] * 3
    assert sorted(tmp_path.iterdir()) == paths
    assert all(read_table(path).equals(EXISTING_TABLE) for path in paths)


def test_temporary_files_of_killed_runs_are_removed(tmp_path):
    write_table(EXISTING_TABLE, tmp_path / "out.csv")
    (tmp_path / ".unfinished-0").touch()
    remove_temporary_files(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


def test_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet or \.csv"):
        write_table(EXISTING_TABLE, tmp_path / "out.xlsx")
