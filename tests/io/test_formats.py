"""Excel, JSON Lines, Feather, zip and Delta sources yield the same table as CSV."""

import gzip
import json
import sys
import zipfile
from datetime import date
from unittest.mock import Mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.io import readers
from bayes_tasks.io.file_discovery import discover_files, find_files
from bayes_tasks.io.formats import zip_archive
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.source_file import has_changed
from bayes_tasks.parsing.read_settings import ReadSettings

NAMES = ["id", "amount", "town"]
ROWS = [["007", 1250.5, "Köln"], ["008", None, "Bonn, Beuel"], ["009", 1.234, None]]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
FRAME = pd.DataFrame(RECORDS)


def write_workbook(path, **sheets):
    workbook = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "lookups" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write_delta(path, frame=FRAME, **options):
    pytest.importorskip("deltalake").write_deltalake(path, pa.table(frame), **options)


WRITERS = {
    "t.xlsx": lambda path: write_workbook(path, loans=[NAMES, *ROWS]),
    "t.jsonl": lambda path: path.write_bytes(to_json_lines(RECORDS)),
    "t.ndjson.gz": lambda path: path.write_bytes(gzip.compress(to_json_lines(RECORDS))),
    "t.feather": lambda path: FRAME.set_axis([5, 1, 9]).to_feather(path),
    "t.zip": lambda path: write_zip(path, {"t.csv": FRAME.to_csv(index=False)}),
    "parquet.zip": lambda path: write_zip(path, {"t.parquet": FRAME.to_parquet()}),
    "delta": write_delta,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("settings", [{}, {"decimal": ","}])
def test_every_format_yields_the_same_table(name, settings, tmp_path):
    WRITERS[name](tmp_path / name)
    # `decimal` applies to text, and must not change a value that a format stores as a number.
    settings = {} if name == "t.zip" else settings
    assert read_table(tmp_path / name, **settings).to_pylist() == RECORDS


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"delta"}))
def test_truncated_file_is_rejected(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=name):
        read_table(path)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("t.xlsx", "python_calamine", "excel"), ("delta", "deltalake", "delta")],
)
def test_error_names_the_missing_extra(name, module, extra, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"Install bayes-tasks\[{extra}\]"):
        read_table(tmp_path / name)


def test_sheet_title_margin_and_total_are_skipped(tmp_path, caplog):
    records = [
        [None, f"L{n}", 10 * n, date(2026, 1, n), "n/a" if n == 2 else 0.5] for n in (1, 2, 3)
    ]
    head = [["Loans, March"], [], [None, "id", "amount", "day", "rate"]]
    table = read_table(
        write_workbook(tmp_path / "t.xlsx", a=[*head, *records, [None, "Total", 60]])
    )
    assert table.to_pydict() == {
        "column_1": [None] * 3,
        "id": ["L1", "L2", "L3"],
        "amount": [10, 20, 30],
        "day": [date(2026, 1, day) for day in (1, 2, 3)],
        "rate": [0.5, None, 0.5],
    }
    assert "t.xlsx: left out line 1 (above the table)" in caplog.text
    assert "line 7" in caplog.text


def test_workbook_with_several_sheets_requires_the_sheet_setting(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", loans=[NAMES, *ROWS], lookups=[["a"], [1]])
    assert read_table(path).to_pylist() == RECORDS
    write_workbook(path, notes=[["a"], [1]], loans=[NAMES, *ROWS])
    assert read_table(path, sheet="Loans").to_pylist() == RECORDS
    with pytest.raises(InputError, match=r"sheets 'notes', 'loans'.*`sheet`"):
        read_table(path)
    with pytest.raises(InputError, match="Did you mean 'loans'"):
        read_table(path, sheet="loan")


def test_json_lines_may_change_types_and_keys_in_a_later_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("bayes_tasks.io.formats.json_lines._BATCH_VALUES", 8)
    records = [{"id": 10**19 + n, "amount": n} for n in range(5)]
    records.append({"id": 1, "amount": "n/a", "paid": True, "tags": ["a"]})
    (path := tmp_path / "t.jsonl").write_bytes(to_json_lines(records) + b"\n")
    table = read_table(path).to_pydict()
    assert table["id"][1] == "10000000000000000001"
    assert (table["amount"], table["paid"]) == ([0, 1, 2, 3, 4, None], [None] * 5 + [True])
    path.write_bytes(to_json_lines([*records, [1, 2]]))
    with pytest.raises(InputError, match="line 7 is not one complete JSON object"):
        read_table(path)


def test_zip_file_is_listed_like_a_directory_and_a_corrupt_one_is_kept(tmp_path):
    members = {"y=2/10.csv": "a\n2\n", "y=1/9.jsonl": '{"a": 1}', "__MACOSX/x": "", "README": ""}
    path = write_zip(tmp_path / "t.zip", members)
    assert read_table(path).to_pydict() == {"a": [1, 2], "y": [1, 2]}
    (tmp_path / "u.zip").write_bytes(path.read_bytes()[:50])
    files, notes = discover_files(tmp_path)
    assert [file.name for file in files] == ["t.zip/y=1/9.jsonl", "t.zip/y=2/10.csv", "u.zip"]
    assert "t.zip/README" in " ".join(notes)
    original_input = InputFile.from_source_file(files[0])
    write_zip(path, members | {"more.csv": "a\n3\n"})
    assert has_changed(files[0])
    assert InputFile.from_source_file(find_files(path)[1]).digest == original_input.digest
    with pytest.raises(InputError, match="Delta table"):
        find_files(write_zip(path, {"t/_delta_log/0.json": "{}", "t/a.parquet": ""}))


def test_zip_member_below_a_dot_segment_is_not_hidden(tmp_path):
    members = {"./1.csv": "a\n1\n", "x/../2.csv": "a\n2\n", "./.3.csv": "a\n3\n", ".x/4.csv": ""}
    assert read_table(write_zip(tmp_path / "t.zip", members)).to_pydict() == {"a": [1, 2]}


def test_zip_directory_is_not_parsed_again_for_each_member(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "t.zip", {f"{n}.csv": f"a\n{n}\n" for n in range(20)})
    create_archive = Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zip_archive, "ZipFile", create_archive)
    assert read_table(path)["a"].to_pylist() == list(range(20))
    assert create_archive.call_count == 2
    write_zip(path, {f"{n}.csv": f"a\n{19 - n}\n" for n in range(20)})
    assert read_table(path)["a"].to_pylist() == list(reversed(range(20)))


@pytest.mark.parametrize("name", ["PAR1", "PAR1_level"])
def test_text_that_starts_with_the_parquet_magic_number_is_csv(name, tmp_path):
    (tmp_path / "t.tsv").write_text(f"{name}\tgene\n1.5\tPAR1")
    assert read_table(tmp_path / "t.tsv").to_pydict() == {name: [1.5], "gene": ["PAR1"]}


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(20, 0, -2, name="id"), pd.RangeIndex(0, name="id")]
)
def test_named_range_index_is_a_column(index, tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "SEGMENT_ROWS", 4)
    frame = pd.DataFrame({"x": range(len(index))}, index)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=3)
    frame.to_feather(tmp_path / "t.feather", chunksize=3)
    for file in find_files(tmp_path):
        batches = [
            batch
            for segment in readers.split_into_segments(file)
            for batch in readers.read_batches(segment, ReadSettings(), ["ID"])
        ]
        assert pa.concat_tables(batches).to_pydict() == {"id": list(index)}
        assert read_table(file.path).to_pydict() == frame.reset_index().to_dict("list")


def test_range_index_that_is_unnamed_stale_or_already_a_column_is_ignored(tmp_path):
    frame = pd.DataFrame({"x": [5, 6, 7]})
    tables = [frame, frame.rename_axis("x"), frame.reindex(range(9)).rename_axis("id")]
    for table in map(pa.Table.from_pandas, tables):
        pq.write_table(table[:3], tmp_path / "t.parquet")
        assert read_table(tmp_path).to_pydict() == {"x": [5, 6, 7]}


def test_delta_table_yields_only_current_rows(tmp_path):
    write_delta(tmp_path, FRAME.assign(id="old"), partition_by="town")
    write_delta(tmp_path, mode="overwrite")
    pytest.importorskip("deltalake").DeltaTable(tmp_path).delete("id = '008'")
    assert read_table(tmp_path).sort_by("id").to_pylist() == [RECORDS[0], RECORDS[2]]
