"""Queries and appends, against SQLite and a real PostgreSQL."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.filesystem import reject_credentials
from bayes_tasks.io.snapshots import write_snapshot
from bayes_tasks.io.sql.statements import remove_terminator
from bayes_tasks.io.sql.table_writer import AppendRequest, append_once, find_receipts
from bayes_tasks.io.sql.urls import get_database_name
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows
from tests.flows.processes import find_free_port
from tests.servers import execute_sql

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def append_tables(database, tmp_path):
    def append_tables(table, **columns_by_name):
        for name, columns in columns_by_name.items():
            pq.write_table(pa.table(columns), tmp_path / name)
        requests = [
            AppendRequest(name, tmp_path / name, f"{name} was here") for name in columns_by_name
        ]
        return append_once(f"{database}#{table}", requests, NOON)

    return append_tables


def test_postgresql_types_are_converted_or_rejected(postgresql):
    execute_sql(postgresql, "CREATE TYPE mood AS ENUM ('calm')")
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    query = f"""SELECT 1.234::numeric(9, 3) AS amount, '{key}'::uuid AS id, 'calm'::mood AS mood,
        'ab'::char(4) AS code, DATE '2026-01-02' AS day, true AS paid, NULL::int AS missing,
        12345678901234567891::numeric AS account, '5%' LIKE '%$1' AS odd -- a comment"""
    assert read_table(postgresql, query).to_pylist() == [
        {"amount": 1.234, "id": key, "mood": "calm", "code": "ab", "day": date(2026, 1, 2)}
        | {"paid": True, "missing": None, "account": "12345678901234567891", "odd": False}
    ]
    for sql_type in ("interval", "inet"):
        with pytest.raises(InputError, match=f"'x' has the type {sql_type}"):
            read_table(postgresql, f"SELECT NULL::{sql_type} AS x")


def test_sqlite_keeps_all_digits_in_a_mixed_type_column(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    execute_sql(url, "CREATE TABLE t (a, b)")
    execute_sql(url, "INSERT INTO t VALUES (123456789012, NULL), (1.23456789012, 1), ('', 2.5)")
    table = read_table(url, "SELECT * FROM t;").to_pydict()
    assert table == {"a": [123456789012, 1.23456789012, None], "b": [None, 1, 2.5]}


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_typed_numbers_do_not_depend_on_the_decimal_setting(database, decimal):
    execute_sql(database, "CREATE TABLE t (kg NUMERIC(10, 3))")
    missing_value = "''" if database.startswith("sqlite") else "NULL"
    execute_sql(database, f"INSERT INTO t VALUES (2.125), ({missing_value}), (1000)")

    actual = read_table(database, "SELECT * FROM t", decimal=decimal)

    assert actual["kg"].to_pylist() == [2.125, None, 1000]


def test_sqlite_numbers_keep_their_values_beside_text_and_floats(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    execute_sql(url, "CREATE TABLE t (kg, id)")
    execute_sql(url, f"INSERT INTO t VALUES (2.125, {2**53 + 1}), ('3,5', 1.5), (0.1 + 0.2, NULL)")

    actual = read_table(url, "SELECT * FROM t").to_pydict()

    assert actual == {"kg": [2.125, 3.5, 0.1 + 0.2], "id": [str(2**53 + 1), "1.5", None]}


def test_money_is_read_in_currency_units_and_hashed_in_cents(postgresql, tmp_path):
    amounts = "FROM (VALUES (1234.57), (-0.29), (NULL)) AS t"
    query = f"SELECT column1::money AS fee {amounts}"
    cents_query = f"SELECT (100 * column1)::bigint AS fee {amounts}"

    assert read_table(postgresql, query)["fee"].to_pylist() == [1234.57, -0.29, None]
    hashes = []
    for file in (find_files(postgresql, query=text)[0] for text in (query, cents_query)):
        digest = write_snapshot(file, tmp_path / "copy")
        row_hashes = hash_rows(pq.read_table(tmp_path / "copy"), ["fee"], ReadSettings())
        hashes.append((digest, row_hashes.tolist()))
    assert hashes[0] == hashes[1]


def test_invalid_query_is_rejected_and_modifies_nothing(database):
    execute_sql(database, "CREATE TABLE t (a INTEGER)")
    assert read_table(database, "SELECT * FROM t").to_pydict() == {"a": []}
    execute_sql(database, "INSERT INTO t VALUES (1)")
    for query, cause in {
        "SELECT * FROM nowhere": "nowhere",
        "SELECT a, a FROM t": "more than one column called 'a'",
        "DELETE FROM t RETURNING a": "read-only|syntax",
        "SELECT 1; COMMIT; DELETE FROM t": "multiple commands|one statement",
        None: "`query`",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_table(database, query)
    assert execute_sql(database, "SELECT * FROM t") == [(1,)]


def test_query_error_after_many_rows_is_raised(postgresql):
    with pytest.raises(InputError, match="division by zero"):
        read_table(
            postgresql, "SELECT 1 / (n - 5000), repeat('x', 1000) FROM generate_series(1, 5000) n"
        )


@pytest.mark.parametrize("row_number", [1, 10_000])
@pytest.mark.parametrize(
    ("expression", "expected_error"),
    [
        ("pg_cancel_backend(pg_backend_pid()) AND pg_sleep(9) IS NULL", ConnectionError),
        ("pg_terminate_backend(pg_backend_pid()) AND pg_sleep(9) IS NULL", ConnectionError),
        ("fail('40001', 'invalid permission')", ConnectionError),
        ("fail('22012', 'canceling statement, terminating connection')", InputError),
    ],
)
def test_sqlstate_decides_whether_an_error_is_transient(
    postgresql, row_number, expression, expected_error
):
    execute_sql(
        postgresql,
        "CREATE FUNCTION fail(code text, message text) RETURNS bool LANGUAGE plpgsql "
        "AS 'BEGIN RAISE USING ERRCODE = code, MESSAGE = message; END'",
    )
    query = f"""SELECT repeat('x', 1000), CASE WHEN n = {row_number} THEN {expression} END
        FROM generate_series(1, 10000) n"""
    with pytest.raises(expected_error):
        read_table(postgresql, query)


@pytest.mark.parametrize(
    "ending", [";", "; -- it's done", " -- a; b", ";\n/* a; */\n", "; -- a\r\n-- b\n"]
)
def test_query_may_end_in_semicolons_and_comments(database, ending):
    execute_sql(database, "CREATE TABLE t (a INTEGER)")
    actual = read_table(database, f"SELECT 'a; -- b' AS \"c; --\"{ending}").to_pydict()
    assert actual == {"c; --": ["a; -- b"]}


@pytest.mark.parametrize(
    "statement",
    [
        r"SELECT E'\'; -- a'",
        r"SELECT date'\', 1 AS a$b$",
        "SELECT $x$ $$; -- a$x$",
        "SELECT /* /* ' */ ; */ 1",
    ],
)
def test_terminator_is_found_after_escapes_dollar_quotes_and_nested_comments(statement):
    assert remove_terminator(f"{statement} ; /* /* a */ $b$ ' */ ; -- '") == statement


@pytest.mark.parametrize("options", ["", "?client_encoding=LATIN1"])
@pytest.mark.slow
def test_text_is_unchanged_in_a_latin1_database(postgresql, tmp_path, monkeypatch, options):
    name = f"{get_database_name(postgresql)}_latin1"
    execute_sql(postgresql, f"CREATE DATABASE {name} ENCODING LATIN1 TEMPLATE template0")
    url = f"{postgresql}_latin1"
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    pq.write_table(pa.table({"größe": ["Köln", "Bonn"]}), tmp_path / "a")

    append_once(f"{url}{options}#t", [AppendRequest("a", tmp_path / "a", "")], NOON)

    assert execute_sql(url, "SELECT größe FROM t") == [("Köln",), ("Bonn",)]
    actual = read_table(url + options, "SELECT größe FROM t WHERE größe = 'Köln'")
    assert actual.to_pydict() == {"größe": ["Köln"]}


@pytest.mark.parametrize("sql_type", ["date", "timestamp", "timestamptz"])
def test_infinite_dates_are_missing_and_logged(postgresql, caplog, sql_type):
    values = "('infinity'), ('-infinity'), (NULL), ('4714-11-24 BC'), ('9999-12-31')"
    query = f"SELECT column1::{sql_type} AS ends FROM (VALUES {values}) AS t"

    assert read_table(postgresql, query)["ends"].is_null().to_pylist() == [True] * 3 + [False] * 2
    assert "'ends' has infinite dates" in caplog.text


def test_nested_values_are_converted_like_columns(postgresql, tmp_path):
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    execute_sql(postgresql, "CREATE TYPE account AS (id uuid, ends date)")
    query = f"""SELECT ARRAY['{key}'::uuid, NULL] AS ids, ARRAY[1.50] AS rates,
        ARRAY['[]'::jsonb] AS documents, ('{key}', 'infinity')::account AS account
        UNION ALL SELECT NULL, '{{}}', NULL, NULL"""
    expected = {
        "ids": [[key, None], None],
        "rates": [["1.50"], []],
        "documents": [["[]"], None],
        "account": [{"id": key, "ends": None}, None],
    }

    assert read_table(postgresql, query).to_pydict() == expected
    write_snapshot(find_files(postgresql, query=query)[0], tmp_path / "copy")
    assert pq.read_table(tmp_path / "copy").to_pydict() == expected
    with pytest.raises(InputError, match="'x' has the type interval"):
        read_table(postgresql, "SELECT ARRAY['1 day'::interval] AS x")


def test_wrong_password_is_an_input_error_and_a_closed_port_is_transient(postgresql, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with pytest.raises(InputError, match="password authentication failed") as raised:
        read_table(postgresql, "SELECT 1")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(ConnectionError):
        read_table(f"postgresql://127.0.0.1:{find_free_port()}/bank", "SELECT 1")


@pytest.mark.parametrize(
    "address",
    ["me:hunter2@db/a", "me:1/hunter2@db/a", "db/a?password=hunter2", "db?x=1&pass%77ord=hunter2"],
)
def test_url_with_password_is_rejected_without_echoing_it(address):
    assert reject_credentials("postgresql://me@db:5432/a?sslmode=require")
    with pytest.raises(InputError, match="environment") as raised:
        reject_credentials(f"postgresql://{address}")
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_snapshot_digest_depends_on_rows_but_not_their_order(database, tmp_path):
    def compute_digest(rows, columns="column1 AS a, column2 AS b"):
        (file,) = find_files(database, query=f"SELECT {columns} FROM (VALUES {rows}) AS t")
        return write_snapshot(file, tmp_path / "copy")

    execute_sql(database, "CREATE TABLE t (a INTEGER)")
    expected = compute_digest("(0, 'x'), (2, '')")
    assert expected == compute_digest("(2, ''), (0, 'x')", "column2 AS b, column1 AS a")
    different_rows = [
        "(0, ''), (2, 'x')",
        "(NULL, 'x'), (2, '')",
        "(0, 'x'), (2, NULL)",
        "(0, 'X'), (2, '')",
    ]
    different_rows.append("(0, 'x'), (2, ''), (2, ''), (2, '')")
    assert len({expected, *map(compute_digest, different_rows)}) == 6
    assert expected == "d64ba9f64e2b7fa6de412062ac2bec49"


def test_requests_are_appended_once_with_quoted_identifiers(database, append_tables):
    table, name = 'Risk"; DROP TABLE x; --', 'p_it\'s "bad" $1 %s'
    rows = {"id": ["'); --", None], name: pa.array([0.5, 0.25], pa.float32())}
    assert append_tables(table, a=rows) == ["a was here"]
    append_tables(table, a=rows, b={"id": ["b"], name: [1.0]}, empty={"id": pa.nulls(0)})
    escaped_table = table.replace('"', '""')
    actual_rows = execute_sql(database, f'SELECT * FROM "{escaped_table}"')
    assert [row[:2] for row in actual_rows] == [("'); --", 0.5), (None, 0.25), ("b", 1)]
    assert {datetime.fromisoformat(str(row[2])) for row in actual_rows} == {NOON}
    assert find_receipts(f"{database}#{table}", ["b", "c"]) == {"b": "b was here"}


def test_target_table_is_never_altered_and_a_failure_rolls_back(database, append_tables):
    execute_sql(
        database, "CREATE TABLE scores (note TEXT, p_bad REAL CHECK (p_bad < 1), id NUMERIC)"
    )
    valid_columns = {"ID": [7], "p_bad": [0.5]}
    with pytest.raises(InputError, match="lacks the columns 'p_new'"):
        append_tables("scores", a=valid_columns, b=valid_columns | {"p_new": [0.5]})
    with pytest.raises(InputError, match=r"(?i)check constraint"):
        append_tables("scores", a=valid_columns, b=valid_columns | {"p_bad": [2.0]})
    assert execute_sql(database, "SELECT * FROM scores") == []
    assert find_receipts(f"{database}#scores", ["a"]) == {}
    append_tables("scores", a=valid_columns)
    assert execute_sql(database, "SELECT * FROM scores") == [(None, 0.5, 7)]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_values_are_cast_to_column_types_without_truncation(database, append_tables):
    execute_sql(
        database, "CREATE SCHEMA risk; CREATE TABLE risk.t (n float8, id uuid, s varchar(3))"
    )
    row = {"n": [3], "id": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"], "s": ["abc"]}
    append_tables("risk.t", a=row)
    assert execute_sql(database, "SELECT n, s FROM risk.t") == [(3, "abc")]
    with pytest.raises(InputError, match="would change 'abcd' to 'abc'"):
        append_tables("risk.t", b=row | {"s": ["abcd"]})
    append_tables("risk.u", a={"n": [1]})
    with pytest.raises(InputError, match=r"'n' of 'risk\.u' has the type bigint"):
        append_tables("risk.u", b={"n": [1.5]})
    with pytest.raises(InputError, match="63 bytes"):
        append_tables("risk.v", a={"p_" + "x" * 62: [1]})
