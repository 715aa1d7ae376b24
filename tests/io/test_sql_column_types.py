"""Posteriors appended to columns of any type read back equal, or are rejected with their column."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError
from bayes_tasks.io.sql.table_writer import AppendRequest, append_once
from tests.servers import execute_sql

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
KEY = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

DOMAINS = """CREATE DOMAIN whole AS integer; CREATE DOMAIN cents AS numeric(12, 2);
    CREATE DOMAIN price AS cents; CREATE DOMAIN code AS varchar(4); CREATE DOMAIN exact AS float8"""
SQLITE_TYPES = ["INTEGER", "REAL", "TEXT", "BLOB", "NUMERIC", "", "varchar(4)", "DATE", "ANY"]
POSTGRESQL_TYPES = [
    *("smallint", "integer", "bigint", "real", "float8", "numeric", "numeric(10)", "numeric(9, 4)"),
    *("text", "varchar(4)", "boolean", "uuid", "date", "timestamp(0)", "timestamptz"),
    *("whole", "price", "code", "exact"),
]
# For each type of output column, a function that draws one value.
GENERATORS = {
    "probability": lambda rng: rng.random() ** rng.choice([1, 40]),
    "rounded probability": lambda rng: round(rng.random(), int(rng.integers(3))),
    "row": lambda rng: int(rng.integers(10 ** rng.integers(1, 19))),
    "flag": lambda rng: bool(rng.integers(2)),
    "numeric id": lambda rng: str(rng.integers(10**4)),
    "padded id": lambda rng: f"{rng.integers(100):05}",
    "long id": lambda rng: f"{rng.integers(10**17, 10**18)}{rng.integers(100)}",
    "decimal id": lambda rng: f"{rng.integers(100)}.{rng.integers(10)}0",
    "class": lambda rng: str(rng.choice(["yes", "no", "1e3", "bad ", "Köln", "today"])),
    "uuid": lambda rng: str(UUID(bytes=rng.bytes(16))),
    "date": lambda rng: date(2026, 1, 1) + timedelta(days=int(rng.integers(999))),
    "time": lambda rng: NOON + timedelta(microseconds=int(rng.integers(10**12))),
}


@pytest.fixture
def append_column(database, tmp_path):
    """A function that writes `values` to a new column of `sql_type`, and reads them back."""
    table_names = (f"t{index}" for index in range(10_000))

    def append_values(values, sql_type, is_id=False, table_options=""):
        table = next(table_names)
        execute_sql(database, f"CREATE TABLE {table} (value {sql_type}) {table_options}")
        pq.write_table(pa.table({"value": values}), tmp_path / "rows")
        request = AppendRequest("a", tmp_path / "rows", "", ["value"] if is_id else [])
        try:
            append_once(f"{database}#{table}", [request], NOON)
        except InputError as error:
            assert "column 'value'" in str(error)
            assert execute_sql(database, f"SELECT * FROM {table}") == []
            return None
        return [value for (value,) in execute_sql(database, f"SELECT * FROM {table}")]

    return append_values


def convert_back(stored, original):
    """Return `stored`, from any column, in the Python type of `original` without rounding it."""
    match original:
        case None:
            return stored
        case str():
            return str(stored).removesuffix(".0") if isinstance(stored, float) else str(stored)
        case bool():
            return {"true": True, "false": False, "1": True, "0": False}.get(stored, stored)
        case int():
            return Decimal(stored)
        case float():
            return float(stored)
        case datetime():
            time = datetime.fromisoformat(str(stored))
            return time if time.tzinfo else time.replace(tzinfo=UTC)
        case date():
            time = datetime.fromisoformat(str(stored))
            return time.date() if not (time.hour or time.minute) else time


@pytest.mark.slow
def test_random_values_read_back_equal_or_are_rejected(database, append_column, monkeypatch):
    monkeypatch.setenv("PGTZ", "UTC")
    rng = np.random.default_rng(0)
    sql_types = SQLITE_TYPES
    if not database.startswith("sqlite"):
        sql_types = POSTGRESQL_TYPES
        execute_sql(database, DOMAINS)
    accepted = set()

    for name, generate_value in GENERATORS.items():
        for sql_type in sql_types:
            expected = [*(generate_value(rng) for _ in range(rng.integers(1, 6))), None]
            stored = append_column(expected, sql_type, is_id=name.endswith("id"))
            if stored is not None:
                accepted.add((name, sql_type.lower()))
                actual = list(map(convert_back, stored, expected, strict=True))
                assert actual == expected, (name, sql_type)

    assert {(name, "text") for name in GENERATORS} <= accepted
    assert {("probability", "numeric"), ("row", "numeric"), ("numeric id", "integer")} <= accepted


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_text_may_change_its_notation_but_not_its_value(append_column):
    for text, sql_type, expected in [
        ("12.50", "float8", 12.5),
        ("12.5", "numeric(9, 3)", Decimal("12.5")),
        ("12.50", "money", "$12.50"),
        ("True", "boolean", True),
        (KEY.upper(), "uuid", UUID(KEY)),
        ("2026-01-02T10:00", "timestamp", datetime(2026, 1, 2, 10)),
        ("2026-01-01T14:00+02:00", "timestamptz", NOON),
        ('{"b":1, "a":[2]}', "jsonb", {"a": [2], "b": 1}),
        ("ab", "char(3)", "ab "),
    ]:
        assert append_column([text], sql_type) == [expected]
    for text, sql_type in [
        ("00007", "numeric"),
        ("12.345", "money"),
        ("0.123456789", "real"),
        ("1.500", "varchar(4)"),
        ("01/02/2026", "date"),
        ("2026-01-02T10:00", "date"),
        ("2026-01-02T10:00+02:00", "timestamp"),
        ("2026-01-02T10:00:00.0000001", "timestamp"),
    ]:
        assert append_column([text], sql_type) is None, text
    assert append_column(pa.array([1], pa.timestamp("ns")), "timestamp") is None


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_any_column_converts_text_unless_its_table_is_strict(append_column):
    assert append_column(["007"], "ANY", table_options="STRICT") == ["007"]
    assert append_column(["007"], "ANY") is None
