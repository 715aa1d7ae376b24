"""One random typed table, written in every format, reads back equal or is rejected with a cause."""

import csv
import json
import random
import re
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from typing import NamedTuple

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.parsing.read_settings import ReadSettings
from tests.servers import PASSWORD

SEEDS = range(20)
SENTINEL = -999
NOTES = ["ok", "late, again", 'a 5" disk', "Köln", "a;b", "?"]
POSTGRESQL_TYPES = {"count": "bigint", "rate": "numeric", "paid": "boolean", "day": "date"}


class Value(NamedTuple):
    """A value as it is `written`, and as it is `expected` to be read."""

    written: object
    expected: object


class RandomTable:
    """Random `columns` of `Value`, and reading `settings` that are true of every file of them."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.decimal = rng.choice(".,")
        self.delimiter = rng.choice(",;\t")
        self.encoding = rng.choice(["utf-8", "utf-16"])
        self.title_rows = rng.choice([[], [["Loans"]]])
        generators = {
            "id": lambda: Value(*[f"0{rng.randrange(10**6):06}"] * 2),
            "count": lambda: self.generate_number(rng.randint(-(10**12), 10**12)),
            "rate": lambda: self.generate_number(self.generate_fraction()),
            "mixed": self.generate_mixed_value,
            "note": self.generate_note,
            "paid": lambda: Value(*[rng.random() < 0.5] * 2),
            "day": lambda: Value(*[date(2026, 1, 1) + timedelta(rng.randrange(400))] * 2),
        }
        candidates = {
            "encoding": self.encoding,
            "delimiter": self.delimiter,
            "quote": '"',
            "sheet": "loans",
            "skip_lines": len(self.title_rows),
            "header": True,
            "columns": list(generators),
            "decimal": self.decimal,
            "missing": [SENTINEL],
            "missing_in": {"rate": [SENTINEL], "mixed": [SENTINEL], "count": [SENTINEL]},
            "not_missing": ["?"],
            "skip_ragged_rows": True,
            "doubtful_rows": "keep",
        }
        assert candidates.keys() == ReadSettings.model_fields.keys()
        self.settings = {name: value for name, value in candidates.items() if rng.random() < 0.5}
        row_count = rng.choice([6, 30])
        self.columns = {
            name: [
                Value(None, None) if index and name != "id" and rng.random() < 0.1 else generate()
                for index in range(row_count)
            ]
            for name, generate in generators.items()
        }
        # Without a setting, only such a value shows the decimal separator of text.
        self.columns["mixed"][0] = Value(f"3{self.decimal}5", 3.5)

    def generate_fraction(self):
        # With three decimals, the text of a number is ambiguous.
        decimal_count = self.rng.choice([1, 3, 3, 3, 9])
        return round(self.rng.uniform(-50, 900), decimal_count)

    def generate_number(self, number):
        if self.rng.random() > 0.1:
            return Value(number, number)
        is_missing = "missing" in self.settings or "missing_in" in self.settings
        return Value(SENTINEL, None if is_missing else SENTINEL)

    def generate_mixed_value(self):
        number = self.generate_fraction()
        grouped_number = self.rng.randrange(1000, 999_000)
        group_separator = "." if self.decimal == "," else ","
        return self.rng.choice(
            [
                self.generate_number(number),
                self.generate_number(round(number)),
                Value(self.format_text(number), number),
                Value(f"{grouped_number:,}".replace(",", group_separator), grouped_number),
                Value(self.rng.choice(["", "n/a", "-"]), None),
            ]
        )

    def generate_note(self):
        note = self.rng.choice(NOTES)
        return Value(note, None if note == "?" and "not_missing" not in self.settings else note)

    def format_text(self, value):
        if isinstance(value, float):
            return str(value).replace(".", self.decimal)
        return None if value is None else str(value)

    def get_rows(self, text_columns=()):
        """Return the written values by row, as text in the `text_columns`."""
        columns = (
            [self.format_text(value) if name in text_columns else value for value, _ in values]
            for name, values in self.columns.items()
        )
        return list(zip(*columns, strict=True))

    def get_records(self, text_columns=()):
        return [dict(zip(self.columns, row, strict=True)) for row in self.get_rows(text_columns)]


def write_csv(table, directory):
    with (directory / "t.csv").open("w", encoding=table.encoding, newline="") as stream:
        rows = [*table.title_rows, list(table.columns), *table.get_rows(table.columns)]
        csv.writer(stream, delimiter=table.delimiter).writerows(rows)
    return directory / "t.csv", None


def write_parquet(table, directory):
    pq.write_table(pa.Table.from_pylist(table.get_records(["mixed"])), directory / "t.parquet")
    return directory / "t.parquet", None


def write_workbook(table, directory):
    workbook = openpyxl.Workbook()
    workbook.active.title = "loans"
    for row in [*table.title_rows, list(table.columns), *table.get_rows()]:
        workbook.active.append(row)
    workbook.save(directory / "t.xlsx")
    return directory / "t.xlsx", None


def write_json_lines(table, directory):
    lines = (json.dumps(record) + "\n" for record in table.get_records(["day"]))
    (directory / "t.jsonl").write_text("".join(lines))
    return directory / "t.jsonl", None


def write_sqlite(table, directory):
    with closing(sqlite3.connect(directory / "t.db")) as connection, connection:
        connection.execute("DROP TABLE IF EXISTS loans")
        connection.execute(f"CREATE TABLE loans ({', '.join(table.columns)})")
        placeholders = ", ".join("?" * len(table.columns))
        connection.executemany(
            f"INSERT INTO loans VALUES ({placeholders})", table.get_rows(["day"])
        )
    return f"sqlite:///{directory}/t.db", "SELECT * FROM loans"


def write_postgresql(table, url):
    definitions = (f"{name} {POSTGRESQL_TYPES.get(name, 'text')}" for name in table.columns)
    psycopg = pytest.importorskip("psycopg")
    with psycopg.connect(url, password=PASSWORD) as connection, connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE IF EXISTS loans; CREATE TABLE loans ({', '.join(definitions)})")
        with cursor.copy("COPY loans FROM STDIN") as copy:
            for row in table.get_rows(["mixed"]):
                copy.write_row(row)
    return url, "SELECT * FROM loans"


def check_round_trips(write_table, location):
    rejected_count = 0
    for seed in SEEDS:
        table = RandomTable(seed)
        try:
            actual = read_table(*write_table(table, location), **table.settings).to_pydict()
        except InputError as error:
            assert "decimal" not in table.settings, seed
            assert re.search(r"column '\w+' holds .*Set `decimal`", str(error)), seed
            rejected_count += 1
            continue
        if write_table is write_parquet:  # Its schema declares the mixed column to be text.
            actual["mixed"] = parse_text_column(actual["mixed"], table.decimal)
        # Not every format has types for these two.
        actual["day"] = [value and date.fromisoformat(str(value)) for value in actual["day"]]
        actual["paid"] = [{"True": True, "False": False}.get(flag, flag) for flag in actual["paid"]]
        expected = {
            name: [value.expected for value in values] for name, values in table.columns.items()
        }
        assert actual == expected, seed
    assert rejected_count <= len(SEEDS) / 5


def parse_text_column(strings, decimal):
    group_separator = "." if decimal == "," else ","
    return [
        None if text in (None, "-") else float(text.replace(group_separator, "").replace(",", "."))
        for text in strings
    ]


@pytest.mark.parametrize(
    "write_table", [write_csv, write_parquet, write_workbook, write_json_lines, write_sqlite]
)
@pytest.mark.slow
def test_random_table_round_trips_through_a_file(write_table, tmp_path):
    check_round_trips(write_table, tmp_path)


@pytest.mark.slow
def test_random_table_round_trips_through_postgresql(postgresql):
    check_round_trips(write_postgresql, postgresql)
