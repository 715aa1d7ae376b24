"""The PostgreSQL connection, through ADBC, which streams Arrow data by binary COPY."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

import pyarrow as pa

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.extras import import_optional_dependency
from bayes_tasks.io.sql.connection import (
    SQL_TYPE_KEY,
    format_column_list,
    format_create_statement,
    quote_identifier,
    quote_table_name,
)
from bayes_tasks.io.sql.placeholders import PlaceholderTable
from bayes_tasks.io.sql.postgresql_results import ResultConverter
from bayes_tasks.io.sql.statements import remove_terminator
from bayes_tasks.io.sql.urls import remove_driver_name
from bayes_tasks.io.sql.value_checks import ColumnTypeError, check_conversions

# For a URL without an entry, libpq reads PGPASSWORD and ~/.pgpass.
passwords_by_url: dict[str, str] = {}

_STAGING_TABLE = "bayes_tasks_stage"
_MAX_IDENTIFIER_BYTES = 63
_BATCH_BYTES = 8 << 20
_CONNECT_TIMEOUT_SECONDS = 30
# Lost connections, deadlocks, a full disk, a cancelled query or a server that is shutting down.
_TRANSIENT_SQLSTATE_CLASSES = ("08", "40", "53", "57", "58")
# A failure to connect has no SQLSTATE, so only libpq's message shows that it is permanent.
_PERMANENT_FAILURE_PHRASES = (
    "password",
    "does not exist",
    "pg_hba",
    "permission",
    "invalid",
    "authentication",
)
# A value that its column's type cannot represent, and a pair of types without a cast.
_CONVERSION_SQLSTATES = ("22", "42846")
# An invalid literal, an operator that is undefined for its operands, and a mismatch of types.
_TYPE_MISMATCH_SQLSTATES = ("22", "42883", "42804")
_CHARACTER_TYPES = ("character", "bpchar")
# A domain is resolved to its base type, with any precision or length that it sets.
_COLUMN_TYPES_QUERY = """
    WITH RECURSIVE columns (position, name, type_id, modifier) AS (
        SELECT attnum, attname, atttypid, atttypmod FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT position, name, typbasetype, typtypmod FROM columns JOIN pg_type ON oid = type_id
        WHERE typtype = 'd'
    )
    SELECT name::text, format_type(type_id, modifier) FROM columns JOIN pg_type ON oid = type_id
    WHERE typtype <> 'd' ORDER BY position
"""


def build_connection_string(url: str) -> str:
    """Return `url` with default options and its password, if known. Never log the result."""
    defaults = {"application_name": "bayes-tasks"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = str(_CONNECT_TIMEOUT_SECONDS)
    if password := passwords_by_url.get(url):
        defaults["password"] = password
    explicit_options = parse_qs(url.partition("?")[2])
    added_options = {key: value for key, value in defaults.items() if key not in explicit_options}
    # Arrow's strings are UTF-8, whatever the database's encoding. libpq takes the last value.
    added_options["client_encoding"] = "UTF8"
    separator = "&" if "?" in url else "?"
    return remove_driver_name(url) + separator + urlencode(added_options, quote_via=quote)


def translate_driver_error(url: str, error: Exception) -> Exception:
    """Return a `ConnectionError` if the driver's `error` is transient, and else an `InputError`.

    The message names `url` and has its password masked.
    """
    cause = _get_cause(error)
    if password := passwords_by_url.get(url):
        cause = cause.replace(quote(password, safe=""), "***").replace(password, "***")
    if sqlstate := getattr(error, "sqlstate", None):
        is_transient = sqlstate.startswith(_TRANSIENT_SQLSTATE_CLASSES)
        remedy = "Check the query or the table, and the user's privileges."
    else:
        is_permanent = any(phrase in cause for phrase in _PERMANENT_FAILURE_PHRASES)
        is_transient = "connect" in cause.lower() and not is_permanent
        remedy = "Check the URL, and the password in PGPASSWORD or `secrets`."
    if is_transient:
        return ConnectionError(f"{url}: {cause}.")
    return InputError(f"{url}: {cause}. {remedy}")


@contextmanager
def open_postgresql(url: str) -> Iterator[PostgresqlConnection]:
    """Connect to `url`, and translate the driver's errors within the block."""
    driver = import_optional_dependency("adbc_driver_postgresql.dbapi", "sql", url)
    try:
        with (
            closing(driver.connect(build_connection_string(url))) as connection,
            connection.cursor() as cursor,
        ):
            yield PostgresqlConnection(connection, cursor)
    except (driver.Error, pa.ArrowInvalid) as error:
        raise translate_driver_error(url, error) from None


class PostgresqlConnection:
    """The `Connection` protocol over an ADBC `connection` and its `cursor`."""

    def __init__(self, connection: Any, cursor: Any) -> None:
        self._connection = connection
        self._cursor = cursor

    def execute(self, statement: str, *parameters: str) -> list[Any]:
        self._cursor.execute(statement, parameters or None)
        return list(self._cursor.fetchall())

    def stream_query(self, query: str) -> Iterator[pa.RecordBatch]:
        self.execute("SET TRANSACTION READ ONLY")
        [(money_scale,)] = self.execute("SELECT scale(0::money::numeric)")
        self._cursor.adbc_statement.set_options(
            **{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
        )
        # The driver wraps the query in parentheses.
        reader = self._open_reader(remove_terminator(query))
        converter = ResultConverter(money_scale)
        empty_columns = [pa.nulls(0, dtype) for dtype in reader.schema.types]
        yield converter.convert_batch(pa.record_batch(empty_columns, schema=reader.schema))
        yield from map(converter.convert_batch, reader)

    def get_column_types(self, table: str) -> dict[str, str]:
        return dict(self.execute(_COLUMN_TYPES_QUERY, quote_table_name(table)))

    def create_table(self, table: str, schema: pa.Schema) -> None:
        names = [*table.split(".", 1), *schema.names]
        if long_names := [name for name in names if len(name.encode()) > _MAX_IDENTIFIER_BYTES]:
            raise InputError(
                f"PostgreSQL would truncate {format_items(long_names)} to {_MAX_IDENTIFIER_BYTES} "
                "bytes. Choose a shorter name; for a class, in data.classes."
            )
        self._ingest_rows(table, schema.empty_table(), "create")
        for field in schema:
            if sql_type := (field.metadata or {}).get(SQL_TYPE_KEY):
                self.execute(
                    f"ALTER TABLE {quote_table_name(table)} ALTER {quote_identifier(field.name)} "
                    f"TYPE {sql_type.decode()} USING NULL"
                )

    def create_placeholder(self, placeholder: PlaceholderTable, query: str) -> None:
        type_errors = []
        for column_types in placeholder.iter_column_types(query):
            self.execute(format_create_statement(placeholder.name, column_types))
            try:
                self.execute(f"SELECT 1 FROM ({remove_terminator(query)}) AS result LIMIT 0")
            except self._connection.Error as error:
                if not str(error.sqlstate).startswith(_TYPE_MISMATCH_SQLSTATES):
                    raise
                type_errors.append(error)
                self._connection.rollback()
            else:
                return
        raise type_errors[0]

    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        id_columns: Collection[str],
    ) -> None:
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        self._cursor.adbc_ingest(_STAGING_TABLE, schema.empty_table(), "create", temporary=True)
        source_types = self.get_column_types(f"pg_temp.{_STAGING_TABLE}")
        target_types = self.get_column_types(table)
        if source_types.items() <= target_types.items():
            self._ingest_rows(table, reader, "append")
        else:
            # Binary COPY converts nothing: it would reinterpret an integer's bits as a float.
            self._cursor.adbc_ingest(_STAGING_TABLE, reader, "append", temporary=True)
            self.execute("SET LOCAL datestyle TO ISO")
            self.execute("SET LOCAL extra_float_digits TO 3")
            for name, source_type in source_types.items():
                if source_type != target_types[name]:
                    self._check_cast(name, source_type, target_types[name], name in id_columns)
            casts = ", ".join(_format_cast(name, target_types[name]) for name in source_types)
            self.execute(
                f"INSERT INTO {quote_table_name(table)} ({format_column_list(source_types)}) "
                f"SELECT {casts} FROM pg_temp.{_STAGING_TABLE}"
            )
        self.execute(f"DROP TABLE pg_temp.{_STAGING_TABLE}")

    def acquire_write_lock(self) -> None:
        self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute("SELECT pg_advisory_xact_lock(hashtext('bayes_tasks_deliveries'))::text")

    def commit(self) -> None:
        self._connection.commit()

    def _open_reader(self, query: str) -> Any:
        """Execute `query`, and return a reader of its batches whose errors have a SQLSTATE."""
        self._cursor.execute(query)
        # `fetch_record_batch` returns this reader's inner one, which raises a bare `OSError`.
        return self._cursor._results.reader

    def _check_cast(self, name: str, source_type: str, target_type: str, is_id: bool) -> None:
        """Raise `ColumnTypeError` if a cast to `target_type` changes the staged column `name`."""
        # Only parsed text can differ in notation alone. Any other difference is a loss.
        is_parsed = source_type == "text" and not target_type.startswith(_CHARACTER_TYPES)
        try:
            reader = self._open_reader(_format_change_query(name, source_type, target_type))
            changes = (
                change
                for batch in reader
                for change in zip(*batch.to_pydict().values(), strict=True)
            )
            if is_parsed:
                check_conversions(name, changes, is_id)
            elif change := next(changes, None):
                raise ColumnTypeError.from_change(name, *change)
        except self._connection.Error as error:
            if not str(error.sqlstate).startswith(_CONVERSION_SQLSTATES):
                raise
            raise ColumnTypeError(name, f"rejects a value ({_get_cause(error)})") from None

    def _ingest_rows(self, table: str, rows: Any, mode: str) -> None:
        """Copy the Arrow `rows` into `table`, with the ADBC `mode` "create" or "append"."""
        schema_name: str | None = None
        if "." in table:
            schema_name, table = table.split(".", 1)
        elif mode == "append":
            # The driver would search only the first schema of the search path.
            [(schema_name,)] = self.execute(
                "SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
                "WHERE pg_class.oid = to_regclass($1)",
                quote_identifier(table),
            )
        self._cursor.adbc_ingest(table, rows, mode, db_schema_name=schema_name)


def _get_cause(error: Exception) -> str:
    """Return the message of the driver's `error` on one line, without the statement."""
    return " ".join(str(error).partition("Query was:")[0].split()).rstrip(".")


def _format_cast(name: str, sql_type: str) -> str:
    """Return the expression that converts the column `name` to `sql_type`."""
    value = quote_identifier(name)
    if sql_type.startswith(("numeric", "money")):
        # A direct cast of a float would keep only 15 digits.
        value = f"{value}::text::numeric"
    return f"CAST({value} AS {sql_type})"


def _format_change_query(name: str, source_type: str, target_type: str) -> str:
    """Return a query for the staged values of `name` that a cast to `target_type` does not keep.

    Its two columns are the original and the converted value, as text.
    """
    original = quote_identifier(name)
    stored = _format_cast(name, target_type)
    if target_type == "money":
        stored += "::numeric"
    if source_type == "text" or target_type.startswith(_CHARACTER_TYPES):
        # A cast to text removes the padding of `character(n)`, and `concat` keeps it.
        condition = f"{original}::text NOT IN ({stored}::text, concat({stored}))"
    else:
        # Local times are compared, since one hour a year has no unique conversion back.
        is_local_time = re.fullmatch("timestamp.* without time zone", target_type)
        keeps_local_time = is_local_time and source_type == "timestamp with time zone"
        common_type = "timestamp" if keeps_local_time else source_type
        condition = f"CAST({stored} AS {common_type}) <> CAST({original} AS {common_type})"
    return (
        f"SELECT DISTINCT {original}::text AS original, {stored}::text AS stored "
        f"FROM pg_temp.{_STAGING_TABLE} WHERE {condition}"
    )
