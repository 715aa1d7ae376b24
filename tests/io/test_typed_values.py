"""Typed values keep their meaning beside text, and under every decimal separator."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.io import readers
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.snapshots import write_snapshot
from bayes_tasks.io.source_file import LocalSnapshot, SourceFile
from bayes_tasks.io.typed_values import tag_numbers
from bayes_tasks.parsing.parsed_column import parse_column_numbers, parse_table_labels
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows


def write_json_lines(directory, values):
    path = directory / "t.jsonl"
    records = ({"id": f"r{index}", "x": value} for index, value in enumerate(values))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_workbook(directory, values):
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "x"])
    for index, value in enumerate(values):
        workbook.active.append([f"r{index}", value])
    workbook.save(directory / "t.xlsx")
    return directory / "t.xlsx"


WRITERS = [write_json_lines, write_workbook]


@pytest.mark.parametrize("write_file", WRITERS)
@pytest.mark.parametrize(
    ("values", "decimal", "expected"),
    [
        ([2.125, "3,5", "4,25"], None, [2.125, 3.5, 4.25]),
        ([2.125, 2.5, "3,5", "1,250", "1.250"], None, [2.125, 2.5, 3.5, 1.25, 1250]),
        ([2.125, "1,250"], None, [2.125, 1250]),
        ([2.125, "1,250", "2.125"], ",", [2.125, 1.25, 2125]),
        ([2.125, "1,250", "3,5"], ".", [2.125, 1250, 3.5]),
        ([2.125, "n/a", None, -1e-7], ",", [2.125, None, None, -1e-7]),
        ([2.125, "heavy", 7], ",", ["2.125", "heavy", "7"]),
        ([2.125, "heavy", "3,5"], None, ["2,125", "heavy", "3,5"]),
    ],
)
def test_only_text_depends_on_the_decimal_separator(
    write_file, values, decimal, expected, tmp_path
):
    table = read_table(write_file(tmp_path, values), decimal=decimal)
    assert table["x"].to_pylist() == expected


@pytest.mark.parametrize("write_file", WRITERS)
def test_typed_numbers_do_not_resolve_ambiguous_text(write_file, tmp_path):
    path = write_file(tmp_path, [*[0.5] * 40, "3,5", "2.5", "1,250"])
    with pytest.raises(InputError, match=r"column 'x' holds '1,250'.*`decimal`"):
        read_table(path)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None, 2**62 + 1], pa.int64(), [1, None, 2**62 + 1]),
        ([1, 1e20, 0.1], pa.float64(), [1, 1e20, 0.1]),
        ([2**62 + 1, 0.5], pa.string(), [str(2**62 + 1), "0.5"]),
        ([True, {}, False], pa.bool_(), [True, None, False]),
        ([True, "maybe"], pa.string(), ["True", "maybe"]),
        ([1.5, [], {}, 2.5], pa.float64(), [1.5, None, None, 2.5]),
        (["a", [], "b"], pa.string(), ["a", None, "b"]),
        ([1.5, [1, 2], 2.5], pa.string(), ["1.5", "[1, 2]", "2.5"]),
        ([[]], pa.string(), [None]),
    ],
)
def test_json_column_gets_a_type_that_holds_every_value(values, dtype, expected, tmp_path):
    column = read_table(write_json_lines(tmp_path, values))["x"]
    assert (column.type, column.to_pylist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("values", "decimal", "expected"),
    [
        ([2.125, "3,5", None], None, [2.125, 3.5, np.nan]),
        ([2.125, "n/a", 7], ",", [2.125, np.nan, 7]),
        ([2.125, "1,250", "2.125"], ",", [2.125, 1.25, 2125]),
        ([2.125, "1,250"], None, [2.125, 1250]),
        (["2.125", np.nan], ",", [2125, np.nan]),
    ],
)
def test_numbers_keep_their_values_in_an_object_column(values, decimal, expected):
    table = to_arrow(pd.DataFrame({"x": values}, dtype=object))
    actual = parse_column_numbers(table, "x", ReadSettings(decimal=decimal))
    np.testing.assert_array_equal(actual, expected)


def test_decimal_setting_does_not_change_the_label_of_a_typed_number(tmp_path):
    settings = ReadSettings(decimal=",")
    (file,) = find_files(write_json_lines(tmp_path, [2.125, "other"]))
    (table,) = readers.read_batches(file, settings)
    assert parse_table_labels(table, "x", settings).to_pylist() == ["2.125", "other"]


def test_json_column_of_mostly_containers_is_nested(tmp_path):
    column = read_table(write_json_lines(tmp_path, [["a"], [], "none", {"b": 1}]))["x"]
    assert [json.loads(value["json"]) for value in column.to_pylist()] == [
        ["a"],
        [],
        "none",
        {"b": 1},
    ]


@pytest.mark.parametrize("line", [r'{"a": "x\ud83d"}', r'{"a": 1, "\udc00": 2}'])
def test_unpaired_surrogate_is_rejected_with_its_line(line, tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text(r'{"a": "\ud83d\ude00"}' + f"\n\n{line}\n")
    with pytest.raises(InputError, match=r"t.jsonl: line 3 has the unpaired surrogate '\\ud"):
        read_table(path)


@pytest.mark.parametrize("write_file", WRITERS)
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("values", [[7, 2.125, None], [7, 2.125, "heavy"], [True, False]])
def test_row_hashes_equal_those_of_the_same_values_in_csv(write_file, exact, values, tmp_path):
    csv_path = tmp_path / "t.csv"
    lines = (f"r{index},{'' if value is None else value}\n" for index, value in enumerate(values))
    csv_path.write_text("id,x\n" + "".join(lines))
    settings = ReadSettings(header=True)

    def hash_file(path):
        (table,) = readers.read_batches(find_files(path)[0], settings)
        return hash_rows(table, ["id", "x"], settings, exact).tolist()

    assert hash_file(write_file(tmp_path, values)) == hash_file(csv_path)


def test_snapshot_keeps_tags_and_has_the_digest_of_the_untagged_strings(tmp_path, monkeypatch):
    strings = pa.array(["2.125", None, "2.125"])
    file = SourceFile(path="sqlite:///t.db", name="t", size=0, modified=0, query="SELECT 1")
    path = tmp_path / "snapshot.parquet"

    def take_snapshot(column):
        monkeypatch.setattr(
            readers, "read_query", lambda *_: iter([pa.record_batch({"x": column})])
        )
        return write_snapshot(file, path)

    expected_digest = take_snapshot(strings)
    assert take_snapshot(tag_numbers(strings, pa.array([True, None, False]))) == expected_digest
    pinned_file = file.model_copy(update={"pinned": LocalSnapshot(path=str(path))})
    (table,) = readers.read_batches(pinned_file, ReadSettings(decimal=","))
    assert table["x"].to_pylist() == ["2,125", None, "2.125"]
