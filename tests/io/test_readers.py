"""Reading of CSV and Parquet files, directories and segments."""

import csv
import datetime as dt
import gzip
import io
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.io import readers as reading
from bayes_tasks.io.csv import chunks
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.formats import parquet
from bayes_tasks.io.readers import read_batches, read_table, split_into_segments
from bayes_tasks.parsing.read_settings import ReadSettings
from tests.model_factories import encode_records

ROWS = "".join(f"{n},a,no\n" for n in range(2000))


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="data.csv", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **settings).to_pydict()

    return read_content


@pytest.mark.parametrize("seed", range(40))
def test_output_of_the_csv_module_round_trips(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([61, 257, 1 << 20]))
    fragments = ["a", "Zoë", "déjà vu", " ", ",", ";", "\t", "|", '"', "\n", "\r\n", "7", "€"]
    names = ["key", *(f"note {n}" for n in range(rng.randint(2, 5)))]
    rows = [
        [
            f"k{n}",
            *("x" + "".join(rng.choices(fragments, k=rng.randint(0, 3))) for _ in names[1:]),
        ]
        for n in range(rng.randint(1, 60))
    ]
    content = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(content, delimiter=rng.choice(",;\t|"), quoting=quoting).writerows([names, *rows])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    (tmp_path / "data.csv").write_bytes(content.getvalue().encode(encoding))

    table = pa.concat_tables(read_batches(find_files(tmp_path)[0], ReadSettings()))

    assert table.column_names == names
    assert [list(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize(
    ("content", "settings", "expected"),
    [
        ("a,b\n1,x\n2,y", {}, {"a": [1, 2], "b": ["x", "y"]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("a\nx y\nz\n", {}, {"a": ["x y", "z"]}),
        (",a\n0,x\n1,y\n", {}, {"column_1": [0, 1], "a": ["x", "y"]}),
        ("a,b\n1,x,\n2,y,\n", {}, {"a": [1, 2], "b": ["x", "y"]}),
        ("a,b,\n1,x\n2,y\n", {}, {"a": [1, 2], "b": ["x", "y"]}),
        ("a,b\n1,x\n1,x\na,b\n1,x\n\x1a", {}, {"a": [1] * 3, "b": ["x"] * 3}),
        ('a, b\n1, "x, y"\n2, 5" disk\n', {}, {"a": [1, 2], "b": ["x, y", '5" disk']}),
        ("a,b\n1,'x, y'\n2,'z'\n", {}, {"a": [1, 2], "b": ["x, y", "z"]}),
        ('a,b\n1,"x \\"y\\""\n2,C:\\z\n', {}, {"a": [1, 2], "b": ['x "y"', "C:\\z"]}),
        ("Loans, May\na;b\n1,5;x\n2;y\n3,5;z\n", {}, {"a": [1.5, 2, 3.5], "b": ["x", "y", "z"]}),
        ("0,1\n2.5,0\n", {}, {"0": [2.5], "1": [0]}),
        ('a,b\n1,"x\n2,y\n', {"quote": ""}, {"a": [1, 2], "b": ['"x', "y"]}),
        ("1,x\n2,y\n", {}, {"column_1": [1, 2], "column_2": ["x", "y"]}),
        ("u,\nv,y\n", {"columns": ["a", "b"]}, {"a": ["u", "v"], "b": [None, "y"]}),
        ("b,a\nv,y\n", {"columns": ["a", "b"]}, {"a": ["y"], "b": ["v"]}),
        ("a,x\nv,y\n", {"columns": ["a", "b"]}, {"a": ["a", "v"], "b": ["x", "y"]}),
        ("a,a\n1,2\n", {"columns": ["p", "q"], "header": True}, {"p": [1], "q": [2]}),
        ('Say "hi,to,all\na,b\n1,x\n', {"skip_lines": 1}, {"a": [1], "b": ["x"]}),
        ("a,b\n1,x\n2\n3,z\n", {"skip_ragged_rows": True}, {"a": [1, 3], "b": ["x", "z"]}),
        ("a;b\n1.234;x\n", {"decimal": ","}, {"a": [1234], "b": ["x"]}),
        ("a;b\n1.234;2,5\n", {}, {"a": [1234], "b": [2.5]}),
        ("a,b\n007,-200.0\n1,4\n", {"missing": [-200]}, {"a": ["007", "1"], "b": [None, 4]}),
        ("a,b\n0,0\n1,1\n", {"missing_in": {"B": 0}}, {"a": [0, 1], "b": [None, 1]}),
        ("a,b\nNA,NA\nDE,x\nFR,None\n", {}, {"a": ["NA", "DE", "FR"], "b": [None, "x", "None"]}),
        ("a,b\nNA,NA\nEU,OK\n", {}, {"a": ["NA", "EU"], "b": [None, "OK"]}),
        ("a,b\n?,null\nx,y\n", {"not_missing": ["?"]}, {"a": ["?", "x"], "b": [None, "y"]}),
        ("a,b\n-,inf\n2,1.5\n", {}, {"a": [None, 2], "b": [float("inf"), 1.5]}),
        ("a,b\n12345678901234567890,TRUE\n", {}, {"a": ["12345678901234567890"], "b": ["TRUE"]}),
        ("a,b\nx,1\ny,2\nTotal,3\n", {}, {"a": ["x", "y"], "b": [1, 2]}),
        ("a,b\nBP,3\nEni,1\nTotal,2\n", {}, {"a": ["BP", "Eni", "Total"], "b": [3, 1, 2]}),
    ],
)
def test_csv_edge_cases_yield_the_expected_table(read_content, content, settings, expected):
    assert read_content(content, **settings) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,c\n1,x,no\n2,y", "line 3 has 2 fields where 3 .* truncated"),
        ("a;b;c\n1;x\n2;y;no\n3;z;no\n", "line 2 has 2 fields where 3"),
        ("a,b,c\n1,5,x,no\n2,5,y,no\n", "line 2 has 4 fields where 3"),
        (f"a,b,c\n{ROWS}1,2,3,4\n", "line 2,002 has 4 fields.*skip_ragged_rows"),
        (f'a,b,c\n1,a,"no\n{ROWS}', "quote in line 2 is never closed"),
        (f'a,b,c\n{ROWS}1,a,"no\n2,a,"yes"\n', "never closed"),
        ("a,b\n1,5,6\n2,7,8\n", "line 2 has 3 fields where 2"),
        ('{"a": 1, "b": 2}\n', "is JSON"),
        ("a,b,a\n1,2,3\n", "more than one column called 'a'.*`columns`"),
        ("a;b\n1.234;x\n", "column 'a' holds '1.234'.*`decimal`"),
        (b"PK\x03\x04" + bytes(100), "not text, but application/zip"),
        (bytes([0, 0, 0, 1, 200, 7]) * 99, "not text"),
        ("a,b\n1," + "x" * 5_000_000, "row of over 2 MB"),
        (",".join(f"c{n}" for n in range(30_000)) + "\n", "30,000 columns"),
    ],
    ids=lambda value: repr(value[:24]),
)
@pytest.mark.slow
def test_malformed_file_is_rejected_with_its_cause(read_content, content, message, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4096)
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read_content(content)


def test_truncated_files_raise_input_errors(read_content, tmp_path):
    with pytest.raises(InputError, match="truncated"):
        read_content(gzip.compress(f"a,b,c\n{ROWS}".encode())[:-200], "data.csv.gz")
    pq.write_table(pa.table({"a": range(100)}), tmp_path / "whole.parquet")
    with pytest.raises(InputError, match="not a valid Parquet file"):
        read_content((tmp_path / "whole.parquet").read_bytes()[:-20], "data.parquet")


@pytest.mark.slow
def test_delimiters_decimals_and_accents_may_first_occur_after_the_sample(read_content):
    first_lines = "a;b;c\n" + "1;;x\n" * 450_000
    table = read_content((first_lines + '2,5;7;"Crème; brûlée à Besançon"\n').encode())
    assert [values[-1] for values in table.values()] == [2.5, 7, "Crème; brûlée à Besançon"]


def test_directory_is_concatenated_by_column_name_across_formats_and_partitions(tmp_path):
    for directory in ("year=2023", "year=2024", "_temporary"):
        (tmp_path / directory).mkdir()
    (tmp_path / "year=2023/part-0.CSV").write_text("Size ,grade\n10,a\n")
    pq.write_table(pa.table({"grade": ["b"], "size": [2.5], "new": [1]}), tmp_path / "year=2024/0")
    for name in ("_SUCCESS", ".part.crc", "next.csv.tmp", "~$a.csv", "_temporary/a.csv"):
        (tmp_path / name).write_text("not data")

    assert read_table(tmp_path).to_pylist() == [
        {"Size": 10, "grade": "a", "year": 2023, "new": None},
        {"Size": 2.5, "grade": "b", "year": 2024, "new": 1},
    ]


def test_parquet_segments_cover_every_row_once(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SEGMENT_ROWS", 250)
    table = pa.table({"n": range(1000), "word": [f"w{n // 300}" for n in range(1000)]})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=100)

    segments = split_into_segments(find_files(tmp_path)[0])
    batches = [
        batch
        for segment in segments
        for batch in read_batches(segment, ReadSettings(), ["WORD", "n"])
    ]

    assert [segment.first_row for segment in segments] == [0, 300, 600, 900]
    assert pa.concat_tables(batches).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("distinct_count", [3, 3000])
def test_row_order_is_kept_for_streamed_and_whole_row_groups(tmp_path, monkeypatch, distinct_count):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 300)
    amounts = [n % distinct_count for n in range(2500)]
    pq.write_table(pa.table({"n": amounts}), tmp_path / "data.parquet", row_group_size=1000)
    batches = list(read_batches(find_files(tmp_path)[0], ReadSettings()))
    assert pa.concat_tables(batches)["n"].to_pylist() == amounts
    assert max(batch.num_rows for batch in batches) < 450


VALUES_BY_TYPE = {
    pa.bool_(): [True, False],
    pa.uint8(): [200, 3],
    pa.uint64(): [2**64 - 1, 2**64 - 2],
    pa.int64(): [-(2**62), 2**62 + 1],
    pa.float16(): [1.0, 2.0],
    pa.float32(): [0.1, 0.7],
    pa.decimal128(9, 3): [Decimal("1.500"), Decimal("2.250")],
    pa.large_string(): ["a", "b"],
    pa.string_view(): ["a", "b"],
    pa.binary(): [b"\xff", b"b"],
    pa.binary(2): [b"ab", b"cd"],
    pa.uuid(): [b"\xff" * 16, b"\xfe" * 16],
    pa.date32(): [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
    pa.timestamp("ms", "Europe/Berlin"): [0, 10**9],
    pa.time64("us"): [dt.time(1), dt.time(2)],
    pa.duration("s"): [1, 2],
    pa.dictionary(pa.int8(), pa.string()): ["a", "b"],
}


@pytest.mark.parametrize("dtype", VALUES_BY_TYPE, ids=str)
def test_every_flat_parquet_type_can_be_a_feature(dtype, tmp_path):
    table = pa.table(
        {"x": pa.array([*VALUES_BY_TYPE[dtype], None] * 4, dtype), "y": ["p", "q", "q"] * 4}
    )
    pq.write_table(table, tmp_path / "data.parquet")

    inferred, _ = encode_records(read_table(tmp_path), "y")
    schema, _ = encode_records(read_table(tmp_path), "y", types={"x": "category"})
    (batch,) = read_batches(find_files(tmp_path)[0], ReadSettings())

    is_date = pa.types.is_temporal(dtype) and not pa.types.is_duration(dtype)
    assert (inferred.columns[0].data_type == "date") == is_date
    assert sorted(schema.encode(batch).codes[0, :3]) == [-1, 0, 1]
    assert len(schema.decode_values(0, schema.encode(batch).codes[0]).unique()) == 3


def test_nested_columns_are_read_but_are_not_features(tmp_path):
    table = pa.table({"tags": [["a"], []], "no": pa.nulls(2), "y": ["p", "q"]})
    pq.write_table(table, tmp_path / "data.parquet")
    assert read_table(tmp_path).to_pydict() == table.to_pydict()
    assert [c.data_type for c in encode_records(table, "y")[0].columns] == [
        "nested",
        "empty",
        "category",
    ]
