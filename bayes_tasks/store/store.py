"""`Store`: access to the versions, ledger, locks and cache in one directory or bucket."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import Timeout
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from bayes_tasks.core.atomic_write import (
    make_temporary_path,
    remove_temporary_files,
    remove_temporary_files_for,
)
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.filesystem import is_url, location_exists, resolve_location
from bayes_tasks.io.source_file import LocalSnapshot, SourceFile
from bayes_tasks.prediction.format_version import FORMAT_VERSION
from bayes_tasks.store.cache import Artifact, Cache, compute_code_digest, compute_digest
from bayes_tasks.store.checksums import build_directory, compute_checksum
from bayes_tasks.store.journal import JOURNAL_DIRECTORY, JOURNAL_FILE
from bayes_tasks.store.ledger import Ledger, LedgerLostError
from bayes_tasks.store.ledger_connection import open_ledger
from bayes_tasks.store.location import (
    LEDGER_FILE,
    MARKER_FILE,
    MODELS_DIRECTORY,
    PREDICTIONS_DIRECTORY,
    StoreLike,
    StoreLocation,
)
from bayes_tasks.store.locks import (
    LOCKS_DIRECTORY,
    Activity,
    acquire_activity_lock,
    acquire_all_file_locks,
)
from bayes_tasks.store.migrations.version_files import migrate_model_directory
from bayes_tasks.store.version_sync import download_version, upload_version
from bayes_tasks.store.versions import Version
lazy from bayes_tasks.io.snapshots import write_snapshot

_CACHE_DIRECTORY = "cache"
_CACHED_TABLE_FILE = "table.parquet"
_RESERVED_NAMES = (
    MODELS_DIRECTORY,
    _CACHE_DIRECTORY,
    LOCKS_DIRECTORY,
    PREDICTIONS_DIRECTORY,
    MARKER_FILE,
    JOURNAL_FILE,
    JOURNAL_DIRECTORY,
)


class Store:
    """The store at `location`. Opening it creates nothing; the first write does.

    Args:
        location: A config's `store`, or the path or URL of a store.
    """

    def __init__(self, location: StoreLike) -> None:
        if not isinstance(location, StoreLocation):
            location = StoreLocation.from_uri(location)
        if location.root.is_file():
            raise InputError(f"The store {location.root} is a file. Give a directory.")
        if not location.bucket_url:
            # Rejects a corrupt marker or a later format before anything is written.
            location.read_marker()
        self.location = location

    def __repr__(self) -> str:
        return f"Store({self.uri!r})"

    @property
    def root(self) -> Path:
        """The store's directory or, for a store in a bucket, its local cache directory."""
        return self.location.root

    @property
    def uri(self) -> str:
        return self.location.uri

    @property
    def exists(self) -> bool:
        return self.location.has_file(MARKER_FILE)

    @property
    def cache(self) -> Cache:
        return Cache(self.root / _CACHE_DIRECTORY)

    @property
    def model_directory(self) -> Path:
        return self.root / MODELS_DIRECTORY

    def open_ledger(self, write: bool = False) -> AbstractContextManager[Ledger]:
        """Return a context manager for one ledger transaction, read-only unless `write`."""
        return open_ledger(self.location, write)

    def acquire_lock(self, activity: Activity) -> AbstractContextManager[None]:
        """Return a context manager that waits for other runs of `activity` and excludes them."""
        return acquire_activity_lock(self.location, activity)

    def list_versions(self) -> list[Version]:
        """Return the registered versions, oldest first. Files are downloaded when first read."""
        with self.open_ledger() as ledger:
            names = ledger.list_versions()
        return [self._open_version_lazily(name) for name in names]

    def current(self) -> Version | None:
        """Return the version in service; None before the first promotion."""
        with self.open_ledger() as ledger:
            name = ledger.get_current_version()
        return self._open_version(name) if name else None

    def get_version(self, name: str | None = None) -> Version:
        """Return the version `name` (`v3`, `V3` or `3`) or, without a name, the current one."""
        with self.open_ledger() as ledger:
            registered_names = ledger.list_versions()
            current_name = ledger.get_current_version()
        if not registered_names:
            raise InputError(f"{self.uri} holds no model. Run `train` first, or check the store.")
        name = name and name.strip()
        if not name and current_name:
            return self._open_version(current_name)
        full_name = name and f"v{name.lower().removeprefix('v')}"
        if full_name and full_name in registered_names:
            return self._open_version(full_name)
        problem = f"has no version {name!r}" if name else "has no current version"
        choices = format_items(reversed(registered_names))
        raise InputError(f"{self.uri} {problem}. Promote or choose one of {choices}.")

    def claim_version_directory(self) -> Path:
        """Reserve the next version's name in the ledger, and return its directory.

        No name is used twice, even after a crash or the deletion of a version.
        """
        names = [version.name for version in self.list_versions()]
        names += self.location.list_version_directories()
        last_number = max((int(name[1:]) for name in names), default=0)
        next_name = f"v{last_number + 1}"
        with self.open_ledger(write=True) as ledger:
            ledger.add_claims([next_name])
        return self.model_directory / next_name

    def publish_version(self, directory: Path) -> Version:
        """Return the version that was built in `directory`, after uploading it to any bucket."""
        if self.location.bucket_url:
            upload_version(self.location, directory)
        return Version(directory)

    def promote_version(
        self, name: str, reason: str, run_id: str | None = None
    ) -> Literal["promotion", "rollback"]:
        """Put the version `name` in service, and return the kind of event that was recorded.

        It is a rollback if a later version has served. A rollback blocks automatic promotion
        until it is released.
        """
        version = self.get_version(name)
        version.verify_checksums("model")
        with self.open_ledger(write=True) as ledger:
            names = ledger.list_versions()
            later_names = names[names.index(version.name) + 1 :]
            served_names = {event.version for event in ledger.list_events("promotion", "rollback")}
            is_rollback = not served_names.isdisjoint(later_names)
            kind: Literal["promotion", "rollback"] = "rollback" if is_rollback else "promotion"
            ledger.record_event(kind, version.name, reason, run_id)
        return kind

    def release_rollback(self, reason: str, run_id: str | None = None) -> None:
        """End the active rollback, so that training may replace the current version again."""
        with self.open_ledger() as ledger:
            if not ledger.is_rollback_active():
                raise InputError(f"{self.uri} has no active rollback; there is nothing to release.")
        with self.open_ledger(write=True) as ledger:
            ledger.record_event("release", ledger.get_current_version(), reason, run_id)

    def get_model_artifact(self, version: Version) -> Artifact:
        """Return an artifact that holds the `model` and `config.json` of `version`.

        A model of an earlier format is migrated into the cache, because the workers of a Dask
        cluster share the store but not this process's temporary directory.
        """
        version.verify_checksums("model")
        artifact = Artifact.from_directory(version.directory)
        if version.format_version == FORMAT_VERSION:
            return artifact

        def write_migrated_model(directory: Path) -> None:
            model_directory = migrate_model_directory(version.directory / "model")
            shutil.copytree(model_directory, directory / "model")
            shutil.copyfile(version.intact("config.json"), directory / "config.json")

        key = compute_digest("Migrate model", compute_code_digest(), artifact)
        with self.acquire_lock("receiving"):
            return Artifact.from_directory(self._ensure_cache_entry(key, write_migrated_model))

    def cache_table(self, table: pa.Table) -> Path:
        """Write `table` to the cache as a content-addressed Parquet file, and return its path."""
        with self.acquire_lock("receiving"), self._reserve_temporary_path() as temporary_path:
            pq.write_table(table, temporary_path)
            return self._move_table_to_cache(temporary_path)

    def snapshot_source(self, file: SourceFile) -> SourceFile:
        """Return `file` with a local snapshot, if it is a query or a Delta table.

        The rows are fetched once, so that every pass over them sees the same ones.
        """
        if not file.is_live:
            return file
        with self._reserve_temporary_path() as temporary_path:
            digest = write_snapshot(file, temporary_path)
            with self.acquire_lock("receiving"):
                cached_path = self._move_table_to_cache(temporary_path)
        snapshot = LocalSnapshot(path=str(cached_path), digest=digest)
        return file.model_copy(update={"pinned": snapshot, "size": cached_path.stat().st_size})

    def clean_up(self, max_cache_bytes: int) -> None:
        """Prune the cache to `max_cache_bytes`, and delete the temporary files of killed runs.

        Nothing is done while another run uses the store, or if the ledger is unavailable.
        """
        with (
            suppress(Timeout, LedgerLostError, ConnectionError),
            acquire_all_file_locks(self.location),
        ):
            remove_temporary_files(self.model_directory)
            remove_temporary_files(self.root / PREDICTIONS_DIRECTORY)
            remove_temporary_files_for(self.root / MARKER_FILE)
            with self.open_ledger() as ledger:
                claimed_outputs = [name for name in ledger.list_claims() if "/" in name]
            for output in claimed_outputs:
                path = Path(resolve_location(output))
                if path.is_absolute():
                    remove_temporary_files_for(path)
            self.cache.prune_entries(max_cache_bytes)

    def is_internal_path(self, path: str) -> bool:
        """Return whether `path` is one of this store's own files, which are never inputs."""
        resolved_path = resolve_location(path)
        store_prefix = f"{resolve_location(self.uri)}/"
        if not resolved_path.startswith(store_prefix):
            return False
        return _is_reserved_name(resolved_path.removeprefix(store_prefix).partition("/")[0])

    def resolve_recorded_path(self, path: str, recorded_uri: str | None) -> list[str]:
        """Return the possible current locations of `path`, the unchanged one first.

        Args:
            recorded_uri: The store's URI when `path` was recorded. If the store has moved since,
                the file may have moved with it.
        """
        if recorded_uri is None or recorded_uri == self.uri:
            return [path]
        if path.startswith(f"{recorded_uri}/"):
            return [path, self.uri + path.removeprefix(recorded_uri)]
        if any(map(is_url, (path, recorded_uri, self.uri))):
            return [path]
        moved_path = os.path.normpath(f"{self.root}/{os.path.relpath(path, recorded_uri)}")
        return [path, moved_path.replace(os.sep, "/")]

    def _open_version(self, name: str) -> Version:
        if self.location.bucket_url:
            download_version(self.location, name)
        return Version(self.model_directory / name)

    def _open_version_lazily(self, name: str) -> Version:
        if self.location.bucket_url:
            download = partial(download_version, self.location, name)
            return Version(self.model_directory / name, download)
        return Version(self.model_directory / name)

    @contextmanager
    def _reserve_temporary_path(self) -> Iterator[Path]:
        """Yield an unused path in the cache, and delete any file that remains there."""
        self.cache.artifact_directory.mkdir(parents=True, exist_ok=True)
        temporary_path = make_temporary_path(self.cache.artifact_directory / "table")
        try:
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)

    def _move_table_to_cache(self, table_path: Path) -> Path:
        """Move the file `table_path` into the cache under its checksum; return its new path."""

        def move_table(directory: Path) -> None:
            cached_path = table_path.rename(directory / _CACHED_TABLE_FILE)
            # A recent modification time would make a run wait, in case the file is still growing.
            os.utime(cached_path, (0, 0))

        directory = self._ensure_cache_entry(compute_checksum(table_path), move_table)
        return directory / _CACHED_TABLE_FILE

    def _ensure_cache_entry(self, key: str, write_files: Callable[[Path], None]) -> Path:
        """Return the cache directory for `key`, which `write_files` fills on a cache miss."""
        self.cache.validate_entry(key)
        directory = self.cache.get_directory(key)
        if not directory.exists():
            with build_directory(directory) as temporary_directory:
                write_files(temporary_directory)
        return directory


def is_inside_store(location: str) -> bool:
    """Return whether the path or URL `location` is among the internal files of any store."""
    resolved_location = resolve_location(location)
    components = resolved_location.split("/")
    # A URL starts with its scheme, an empty component and its bucket; a path, with its root.
    first_index = 3 if is_url(resolved_location) else 1
    return any(
        _is_reserved_name(components[index])
        and location_exists("/".join([*components[:index], MARKER_FILE]))
        for index in range(first_index, len(components))
    )


def _is_reserved_name(name: str) -> bool:
    # SQLite's rollback journal and the backups of corrupt ledgers extend the ledger's name.
    return name in _RESERVED_NAMES or name.startswith(LEDGER_FILE)
