"""The location of a store's files and ledger, and file access at that location."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.filesystem import (
    get_filesystem,
    location_exists,
    reject_credentials,
    resolve_location,
    translate_access_errors,
)
from bayes_tasks.prediction.format_version import FORMAT_VERSION, validate_format_version
lazy from bayes_tasks.io.writers import copy_file_atomically, open_atomic_output

MARKER_FILE = "store.json"
LEDGER_FILE = "ledger.sqlite"
MODELS_DIRECTORY = "models"
PREDICTIONS_DIRECTORY = "predictions"

# Also matches a URL that has passed through `Path`, which collapses the double slash and may
# prefix the working directory.
_URL_PATTERN = re.compile(r"(?:.*?/)??(?P<scheme>[A-Za-z][\w+.-]+):(?:/+(?P<path>.*))?")
_MAX_STEM_LENGTH = 40


class StoreMarker(BaseModel):
    """The content of store.json, the file that identifies a store.

    Unknown keys are allowed, so that the `format` of a later release can still be reported.

    Attributes:
        format: The highest storage format of anything in the store.
        ledger: The URL of the PostgreSQL database that holds the ledger; None for SQLite.
        tables: The name of the ledger's schema in that database.
    """

    format: int
    ledger: str | None = None
    tables: str | None = None


@dataclass(frozen=True)
class StoreLocation:
    """Where a store's files and ledger are. `load_config` creates one as `config.store`.

    Attributes:
        root: The store's directory. For a store in a bucket, the local directory that holds the
            cache and downloaded versions.
        bucket_url: The `s3://` URL of the store; None for a directory.
        ledger_url: The configured PostgreSQL database. If None, the store's marker decides.
    """

    root: Path
    bucket_url: str | None = None
    ledger_url: str | None = None

    @classmethod
    def from_uri(cls, uri: str | Path, ledger_url: str | None = None) -> StoreLocation:
        """Return the location for `uri`: a directory, or a `file://` or `s3://` URL."""
        match = _URL_PATTERN.fullmatch(str(uri))
        if match is None:
            return cls(Path(uri).expanduser(), ledger_url=ledger_url)
        scheme = match["scheme"]
        path = (match["path"] or "").rstrip("/")
        if scheme == "file":
            return cls.from_uri(resolve_location(f"file:///{path}"), ledger_url)
        url = reject_credentials(f"{scheme}://{path}")
        if scheme != "s3" or not path:
            raise InputError(
                f"A store cannot be at the URL {url}. Give a directory, or s3://bucket/name."
            )
        return cls(_get_mirror_directory() / _make_unique_name(url), url, ledger_url)

    @property
    def uri(self) -> str:
        """The bucket's URL or the directory's path."""
        return self.bucket_url or str(self.root)

    def __str__(self) -> str:
        return self.uri

    def get_path(self, relative_path: str) -> str:
        """Return the full path or URL of `relative_path` in the store."""
        if self.bucket_url:
            return f"{self.bucket_url}/{relative_path}"
        return str(self.root / relative_path)

    def has_file(self, relative_path: str) -> bool:
        return location_exists(self.get_path(relative_path))

    def list_directory(self, relative_path: str) -> list[str]:
        """Return the sorted names in the directory `relative_path`; empty if it does not exist."""
        filesystem, path = get_filesystem(self.get_path(relative_path))
        with translate_access_errors(self.uri), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(child.rpartition("/")[2] for child in filesystem.ls(path, detail=False))
        return []

    def list_version_directories(self) -> list[str]:
        """Return the names of the version directories, registered or not, oldest first."""
        names = self.list_directory(MODELS_DIRECTORY)
        version_names = [name for name in names if re.fullmatch(r"v\d+", name)]
        return sorted(version_names, key=lambda name: int(name[1:]))

    def read_file(self, relative_path: str) -> bytes | None:
        """Return the content of the file `relative_path`; None if it does not exist."""
        filesystem, path = get_filesystem(self.get_path(relative_path))
        with translate_access_errors(self.uri), suppress(FileNotFoundError):
            return bytes(filesystem.cat_file(path))
        return None

    def write_file(self, relative_path: str, content: bytes) -> None:
        """Write `content` atomically to the file `relative_path`."""
        with open_atomic_output(self.get_path(relative_path)) as stream:
            stream.write(content)

    def upload_file(self, local_path: Path, relative_path: str) -> None:
        """Copy the file `local_path` atomically to `relative_path` in the store."""
        copy_file_atomically(local_path, self.get_path(relative_path))

    def delete_file(self, relative_path: str) -> None:
        filesystem, path = get_filesystem(self.get_path(relative_path))
        with translate_access_errors(self.uri):
            filesystem.rm_file(path)

    def read_marker(self) -> StoreMarker | None:
        """Return the stored marker; None if nothing has been written to the store."""
        content = self.read_file(MARKER_FILE)
        if content is None:
            return None
        try:
            marker = StoreMarker.model_validate_json(content)
        except ValidationError:
            raise InputError(
                f"{self.get_path(MARKER_FILE)} is corrupt. Delete it; the next run recreates it."
            ) from None
        validate_format_version(marker.format, self.uri)
        return marker

    def write_marker(self) -> None:
        """Record the current format and the ledger's location in the store's marker."""
        marker = self.resolve_marker(self.read_marker())
        self.write_file(MARKER_FILE, marker.model_dump_json(exclude_none=True).encode())

    def resolve_marker(self, stored_marker: StoreMarker | None) -> StoreMarker:
        """Return the marker in effect: `ledger_url` takes precedence over `stored_marker`."""
        stored_ledger_url = stored_marker.ledger if stored_marker else None
        if stored_marker and self.ledger_url and not stored_ledger_url:
            raise InputError(
                f"{self.uri} has its ledger in SQLite. Remove `ledger`, or move it with "
                f"`bayes-tasks copy {self.uri} NEW_STORE --ledger {self.ledger_url}`."
            )
        ledger_url = self.ledger_url or stored_ledger_url
        if not ledger_url and self.bucket_url:
            raise InputError(
                f"{self.bucket_url} has no {MARKER_FILE} that names its ledger. Check the URL, or "
                "give a config with `ledger: postgresql://...`."
            )
        if not ledger_url:
            return StoreMarker(format=FORMAT_VERSION)
        if stored_marker:
            schema_name = stored_marker.tables
        else:
            # Several stores may share a database.
            schema_name = f"bayes_{_make_unique_name(resolve_location(self.uri))}"
        return StoreMarker(format=FORMAT_VERSION, ledger=ledger_url, tables=schema_name)


# What `Store` and the tasks accept. A path or URL finds its ledger through the store's marker.
StoreLike = StoreLocation | Path | str


def _make_unique_name(uri: str) -> str:
    """Return an identifier for `uri`: its last component followed by a hash of the whole."""
    stem = re.sub(r"[^a-z0-9]+", "_", uri.rpartition("/")[2].lower())[:_MAX_STEM_LENGTH]
    return f"{stem}_{hashlib.sha256(os.fsencode(uri)).hexdigest()[:12]}"


def _get_mirror_directory() -> Path:
    """Return the parent of the local directories of stores in buckets."""
    with suppress(RuntimeError):  # The user may have no home directory.
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directory = Path(cache_home, "bayes-tasks")
        existing_ancestor = next(filter(os.path.exists, [directory, *directory.parents]))
        if os.access(existing_ancestor, os.W_OK):
            return directory.absolute()
    return _create_temporary_directory()


@cache
def _create_temporary_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="bayes-tasks-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
