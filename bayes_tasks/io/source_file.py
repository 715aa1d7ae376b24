"""The description of one input file, and access to its bytes."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import xxhash
from fsspec.implementations.local import LocalFileSystem
from pydantic import ConfigDict

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.io.filesystem import get_file_info, get_filesystem, is_url, translate_access_errors
from bayes_tasks.io.formats.zip_archive import open_member
from bayes_tasks.io.sql.placeholders import PlaceholderTable

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_BLOCK_BYTES = 1 << 20
# Arrow reports corrupt content as an OSError without an errno, which only its message identifies.
_CORRUPTION_MESSAGE = r"(?i)zlib|zstd|bz2|trunc|corrupt|thrift"


class LocalSnapshot(StoredModel):
    """A local file that is read instead of a source.

    Attributes:
        digest: The digest that identifies the source; None to use that of the file's bytes.
    """

    model_config = ConfigDict(frozen=True)

    path: str
    digest: str | None = None


class SourceFile(StoredModel):
    """One input: a file, a Delta table or the result of a query.

    Attributes:
        path: An absolute path, or a URL without credentials.
        name: The path relative to the source's directory.
        size: The size in bytes.
        modified: The modification time in seconds since 1970; 0 if it is unknown.
        etag: The server's identifier of the content; None if it has none.
        hive: The partition columns in `name`, as in `year=2024/part-0.parquet`.
        archive: The zip file that contains it.
        pinned: The local file to read instead of `path`.
        placeholder: A table that `query` reads, and that counts as empty if it does not exist.
    """

    model_config = ConfigDict(frozen=True)

    path: str
    name: str
    size: int
    modified: float
    etag: str | None = None
    hive: dict[str, str | None] = {}
    archive: SourceFile | None = None
    is_delta: bool = False
    query: str | None = None
    pinned: LocalSnapshot | None = None
    placeholder: PlaceholderTable | None = None

    @classmethod
    def from_file_info(cls, location: str, name: str, info: dict[str, Any]) -> SourceFile:
        """Describe the file at `location` from `info`, the result of fsspec's `info`."""
        modified = info.get("mtime") or info.get("LastModified") or info.get("created") or 0
        # A listing and a request for one object may differ in the quotes.
        etag = (info.get("ETag") or info.get("etag") or "").removeprefix("W/").strip('"')
        seconds = modified.timestamp() if isinstance(modified, datetime) else modified
        return cls(
            path=location,
            name=name,
            size=info["size"] or 0,
            # A listing may give fractions of a second that a request for one object does not.
            modified=int(seconds) if is_url(location) else seconds,
            etag=etag or None,
            hive=parse_hive_partitions(name),
        )

    @property
    def is_live(self) -> bool:
        """Whether it is a query or a Delta table, which has no fixed bytes or row order."""
        return self.is_delta or self.query is not None

    @property
    def compression(self) -> str | None:
        """Arrow's name for the codec that the suffix implies; None if there is none."""
        return COMPRESSIONS.get(f".{self.path.rpartition('.')[2].lower()}")


def parse_hive_partitions(name: str) -> dict[str, str | None]:
    """Return the value of each `column=value` directory in the relative path `name`."""
    directories = (directory.partition("=") for directory in name.split("/")[:-1])
    return {
        unquote(column): None if value == _HIVE_NULL else unquote(value)
        for column, equals_sign, value in directories
        if column and equals_sign
    }


def has_changed(file: SourceFile) -> bool:
    """Return whether `file` was deleted, or has another size or ETag or, without one, time."""
    if file.archive:
        return has_changed(file.archive)
    if file.is_live:
        return False
    filesystem, path = get_filesystem(file.path)
    with translate_access_errors(file.path):
        info = get_file_info(filesystem, path)
    if info is None:
        return True
    current = SourceFile.from_file_info(file.path, file.name, info)
    if file.etag and current.etag:
        return (current.size, current.etag) != (file.size, file.etag)
    return (current.size, current.modified) != (file.size, file.modified)


@contextmanager
def open_file(file: SourceFile, decompress: bool = True) -> Iterator[pa.NativeFile]:
    """Open `file` as a byte stream, decompressed according to its suffix if `decompress` is set.

    Corrupt content raises an `InputError`, so that an `OSError` always means an I/O failure.
    """
    try:
        with translate_access_errors(file.path), _open_raw_stream(file) as stream:
            compression = file.compression if decompress else None
            yield pa.CompressedInputStream(stream, compression) if compression else stream
    except OSError as error:
        if error.errno is None and re.search(_CORRUPTION_MESSAGE, str(error)):
            raise InputError(
                f"{file.path} is corrupt or truncated ({str(error).strip()}). Export it again."
            ) from None
        raise


def compute_file_digest(file: SourceFile) -> str:
    """Return the XXH3 digest of the raw bytes of `file`, or the digest of its snapshot."""
    if file.pinned and file.pinned.digest:
        return file.pinned.digest
    hasher = xxhash.xxh3_128()
    with open_file(file, decompress=False) as stream:
        for block in iter_blocks(stream):
            hasher.update(block)
    return hasher.hexdigest()


def iter_blocks(stream: pa.NativeFile) -> Iterator[bytes]:
    """Yield the remaining bytes of `stream` in blocks of 1 MiB."""
    while block := stream.read(_BLOCK_BYTES):
        yield block


@contextmanager
def _open_raw_stream(file: SourceFile) -> Iterator[pa.NativeFile]:
    with ExitStack() as stack:
        if file.pinned:
            stream = pa.OSFile(file.pinned.path)
        elif file.archive:
            member_name = file.path.removeprefix(f"{file.archive.path}/")
            archive = stack.enter_context(_open_raw_stream(file.archive))
            cache_key = file.archive.model_dump_json()
            member = stack.enter_context(
                open_member(archive, file.archive.path, member_name, cache_key)
            )
            if member_name.lower().endswith(PARQUET_SUFFIXES):
                # Each backward seek within a member would decompress it again from its start.
                extracted = stack.enter_context(TemporaryFile())
                shutil.copyfileobj(member, extracted)
                extracted.seek(0)
                member = extracted
            stream = pa.PythonFile(member, "r")
        else:
            filesystem, path = get_filesystem(file.path)
            is_local = isinstance(filesystem, LocalFileSystem)
            stream = pa.OSFile(path) if is_local else pa.PythonFile(filesystem.open(path), "r")
        yield stack.enter_context(stream)
