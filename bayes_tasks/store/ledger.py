"""The ledger: the permanent SQL record of every training, promotion and scoring.

It is also the store's only mutable state: the current version is the last one promoted, and a file
counts as scored once its row is here. Each change is one transaction, so a crash leaves all of it
or none. The tables are defined in `migrations/ledger_tables.py`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from datetime import UTC, datetime
from itertools import batched
from typing import Any, Literal, NamedTuple, Protocol

from bayes_tasks.core.errors import InputError
from bayes_tasks.store.location import LEDGER_FILE, StoreLocation

EventKind = Literal[
    "training",
    "trial training",
    "promotion",
    "rollback",
    "release",
    "scoring",
    "trial",
    "imputation",
    "clustering",
    "failure",
    "rebuild",
]

# In an order that satisfies the foreign keys.
TABLE_NAMES = ("events", "inputs", "claims", "store", "runs", "outcomes")

# SQLite allows 32,766 parameters in a statement.
_MAX_PARAMETERS = 30_000
_IS_SCORING_OR_TRIAL = "kind IN ('scoring', 'trial')"


class LedgerLostError(InputError):
    """The ledger of the store at `location` cannot be trusted, because of `problem`."""

    def __init__(self, location: StoreLocation, problem: str) -> None:
        ledger_url = location.resolve_marker(location.read_marker()).ledger
        super().__init__(
            f"The ledger {ledger_url or location.get_path(LEDGER_FILE)} {problem}, so the current "
            "version and the scored files are unknown. Restore it from a backup, or run "
            f"`bayes-tasks rebuild --store {location.uri}`."
        )


class Connection(Protocol):
    """An open transaction in SQLite or PostgreSQL. The ledger's statements are valid in both."""

    def execute(self, statement: str, parameters: Any = (), /) -> Any: ...

    def list_tables(self) -> set[str]: ...


@dataclass(frozen=True)
class LedgerEvent:
    """A row of the table `events`.

    Attributes:
        time: The time in UTC, in ISO 8601 format, truncated to seconds.
        run: The id of the Prefect flow run; None for a command.
        why: The reason or result, as text for people.
    """

    id: int
    time: str
    kind: EventKind
    version: str | None
    run: str | None
    why: str


@dataclass(frozen=True)
class FileEntry:
    """A row of the table `inputs`: a file that an event read, and the output written for it.

    Attributes:
        size: The input's size in bytes.
        home: The store's URI at the time, against which the paths are resolved after a move.
        predictions: The name of the input's file in the store's prediction log.
        summary: A `BatchSummary`, as JSON.
    """

    path: str
    digest: str
    rows: int
    output: str | None = None
    size: int | None = None
    home: str | None = None
    predictions: str | None = None
    summary: str | None = None


class FileRecord(NamedTuple):
    """A file entry with the event that it belongs to."""

    event: LedgerEvent
    entry: FileEntry


class RecordedPath(NamedTuple):
    """A path from the ledger, and the store's URI when it was recorded (None if unknown)."""

    path: str
    store_uri: str | None


_EVENT_COLUMNS = ", ".join(column.name for column in fields(LedgerEvent))
_ENTRY_COLUMNS = ", ".join(column.name for column in fields(FileEntry))


def get_utc_now() -> datetime:
    """Return the current time. It is the only clock of the store, so simulations can patch it."""
    return datetime.now(UTC)


@dataclass(frozen=True)
class Ledger:
    """An open transaction on the ledger. Lists are oldest first unless stated otherwise.

    Attributes:
        store_uri: The store's current URI, which is recorded with each new file entry.
        added_events: The events that this transaction has inserted, for the journal.
    """

    connection: Connection
    store_uri: str
    added_events: list[LedgerEvent] = field(default_factory=list)

    def record_event(
        self,
        kind: EventKind,
        version: str | None,
        reason: str,
        run_id: str | None = None,
        entries: Sequence[FileEntry] = (),
        time: str | None = None,
    ) -> None:
        """Append an event and its file `entries`. `time` defaults to the current time."""
        time = time or get_utc_now().isoformat(timespec="seconds")
        event = LedgerEvent(self._get_next_id("events"), time, kind, version, run_id, reason)
        self.insert_event(event, entries)

    def insert_event(self, event: LedgerEvent, entries: Sequence[FileEntry]) -> None:
        """Insert `event` under its own id, and delete the claims on its version and outputs."""
        self._insert_row("events", astuple(event))
        for index, entry in enumerate(entries):
            located_entry = replace(entry, home=entry.home or self.store_uri)
            row = (event.id, index, *vars(located_entry).values())
            self._insert_row(f"inputs (event, place, {_ENTRY_COLUMNS})", row)
        for name in {event.version, *(entry.output for entry in entries)}:
            self.execute_sql("DELETE FROM claims WHERE name = ?", name)
        self.added_events.append(event)

    def list_events(self, *kinds: EventKind, limit: int | None = None) -> list[LedgerEvent]:
        """Return the events of `kinds`, or of every kind; with `limit`, only the latest ones."""
        query = f"SELECT {_EVENT_COLUMNS} FROM events WHERE {_format_kind_filter(kinds)}"
        rows = self._select_latest(f"{query} ORDER BY id DESC", kinds, limit)
        return [LedgerEvent(*row) for row in reversed(rows)]

    def list_entries(self, event: LedgerEvent) -> list[FileEntry]:
        """Return the file entries of `event`, in the order in which they were recorded."""
        query = f"SELECT {_ENTRY_COLUMNS} FROM inputs WHERE event = ? ORDER BY place"
        return [FileEntry(*row) for row in self.execute_sql(query, event.id)]

    def list_files(self, *kinds: EventKind) -> list[FileRecord]:
        """Return the file entries of the events of `kinds`, or of every kind."""
        return self._select_files(_format_kind_filter(kinds), kinds)

    def list_scorings(self, limit: int | None = None) -> list[FileRecord]:
        """Return the scored files, including trial runs; with `limit`, only the latest ones."""
        return self._select_files(_IS_SCORING_OR_TRIAL, limit=limit)

    def find_scorings_by_digest(self, digests: Iterable[str]) -> list[FileRecord]:
        """Return the scorings and trial runs of the files with `digests`, in order per digest."""
        records = []
        for chunk in batched(set(digests), _MAX_PARAMETERS, strict=False):
            condition = f"{_IS_SCORING_OR_TRIAL} AND digest IN ({_format_placeholders(chunk)})"
            records += self._select_files(condition, chunk)
        return records

    def find_scorings_by_path(self, paths: Collection[str]) -> list[FileRecord]:
        """Return a superset of the scorings of `paths`, without trial runs.

        It includes every entry that was recorded under another store URI, because only
        `Store.resolve_recorded_path` can map those to current paths.
        """
        if not paths:
            return []
        if len(paths) > _MAX_PARAMETERS:
            return self.list_files("scoring")
        condition = f"kind = 'scoring' AND (home <> ? OR path IN ({_format_placeholders(paths)}))"
        return self._select_files(condition, [self.store_uri, *paths])

    def get_latest_input_time(self) -> str | None:
        """Return when a non-empty input with new content was last delivered; None if never."""
        query = """SELECT MAX(time) FROM events WHERE id IN (
            SELECT MIN(id) FROM events JOIN inputs ON event = id
            WHERE rows > 0 AND kind = 'scoring'
            GROUP BY digest
        )"""
        [(time,)] = self.execute_sql(query)
        return time

    def list_paths(self, column: Literal["path", "output"]) -> list[RecordedPath]:
        """Return the distinct input paths or output paths, as `column` selects."""
        query = f"SELECT DISTINCT {column}, home FROM inputs WHERE {column} IS NOT NULL"
        return [RecordedPath(*row) for row in self.execute_sql(query)]

    def find_recorded_outputs(self, outputs: Iterable[str]) -> set[str]:
        """Return those of `outputs` that a file entry records."""
        recorded_outputs: set[str] = set()
        for chunk in batched(outputs, _MAX_PARAMETERS, strict=False):
            query = f"SELECT output FROM inputs WHERE output IN ({_format_placeholders(chunk)})"
            recorded_outputs.update(self._select_column(query, *chunk))
        return recorded_outputs

    def list_versions(self) -> list[str]:
        """Return the names of the registered versions."""
        return self._select_column(
            "SELECT version FROM events WHERE kind IN ('training', 'trial training') "
            "GROUP BY version ORDER BY MIN(id)"
        )

    def get_current_version(self) -> str | None:
        """Return the name of the version in service; None before the first promotion."""
        events = self.list_events("promotion", "rollback", limit=1)
        return events[0].version if events else None

    def is_rollback_active(self) -> bool:
        """Return whether the last rollback has been followed by neither release nor promotion."""
        events = self.list_events("promotion", "rollback", "release", limit=1)
        return bool(events) and events[0].kind == "rollback"

    def add_claims(self, names: Iterable[str]) -> None:
        """Record that the outputs or versions `names` are about to be written.

        If the run is killed while writing, the claims identify its files as the store's.
        """
        for name in set(names) - self.list_claims():
            self._insert_row("claims", [name])

    def list_claims(self) -> set[str]:
        """Return the outputs and versions that were claimed but never recorded."""
        return set(self._select_column("SELECT name FROM claims"))

    def get_store_id(self) -> str:
        """Return the store's random id, which stays the same when the store is moved."""
        [store_id] = self._select_column("SELECT identity FROM store")
        return str(store_id)

    def add_run(self, flow_name: str, summary_json: str) -> None:
        """Append the summary of a run. Even a run that recorded no event has one."""
        self._insert_row("runs", [self._get_next_id("runs"), flow_name, summary_json])

    def list_run_summaries(
        self, limit: int, flow_name: str | None = None, fragment: str = ""
    ) -> list[str]:
        """Return the JSON of the last `limit` runs of `flow_name` or of any flow, newest first.

        Args:
            fragment: Text that the JSON must contain, as part of a LIKE pattern.
        """
        condition = "flow = ?" if flow_name else "TRUE"
        query = f"SELECT summary FROM runs WHERE summary LIKE ? AND {condition} ORDER BY id DESC"
        parameters = [f"%{fragment}%", flow_name] if flow_name else [f"%{fragment}%"]
        rows = self._select_latest(query, parameters, limit)
        return [summary_json for (summary_json,) in rows]

    def set_outcomes(self, day: str, version: str, metrics_json: str) -> None:
        """Insert or replace the live metrics of the predictions of `version` on `day`."""
        self.execute_sql("DELETE FROM outcomes WHERE day = ? AND version = ?", day, version)
        self._insert_row("outcomes", [day, version, metrics_json])

    def list_outcomes(self) -> list[str]:
        """Return the JSON of the live metrics of each day and version."""
        return self._select_column("SELECT figures FROM outcomes ORDER BY day")

    def copy_from(self, source: Ledger) -> None:
        """Replace the content of this newly created ledger with that of `source`."""
        for table_name in TABLE_NAMES:
            self.execute_sql(f"DELETE FROM {table_name}")
            for row in source.execute_sql(f"SELECT * FROM {table_name}"):
                self._insert_row(table_name, row)
        self.added_events.extend(self.list_events())

    def execute_sql(self, statement: str, *parameters: object) -> list[Any]:
        """Execute `statement`, whose placeholders are `?`, and return its rows."""
        return self.connection.execute(statement, parameters).fetchall()

    def _get_next_id(self, table_name: str) -> int:
        [(next_id,)] = self.execute_sql(f"SELECT COALESCE(MAX(id), 0) + 1 FROM {table_name}")
        return next_id

    def _insert_row(self, table: str, row: Sequence[object]) -> None:
        self.execute_sql(f"INSERT INTO {table} VALUES ({_format_placeholders(row)})", *row)

    def _select_column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.execute_sql(query, *parameters)]

    def _select_latest(
        self, descending_query: str, parameters: Sequence[object], limit: int | None
    ) -> list[Any]:
        if limit is None:
            return self.execute_sql(descending_query, *parameters)
        return self.execute_sql(f"{descending_query} LIMIT ?", *parameters, limit)

    def _select_files(
        self, condition: str, parameters: Sequence[object] = (), limit: int | None = None
    ) -> list[FileRecord]:
        query = (
            f"SELECT {_EVENT_COLUMNS}, {_ENTRY_COLUMNS} FROM events JOIN inputs ON event = id "
            f"WHERE {condition} ORDER BY id DESC, place DESC"
        )
        entry_start = len(fields(LedgerEvent))
        return [
            FileRecord(LedgerEvent(*row[:entry_start]), FileEntry(*row[entry_start:]))
            for row in reversed(self._select_latest(query, parameters, limit))
        ]


def _format_placeholders(values: Collection[object]) -> str:
    return ", ".join("?" for _ in values)


def _format_kind_filter(kinds: Sequence[EventKind]) -> str:
    return f"kind IN ({_format_placeholders(kinds)})" if kinds else "TRUE"
