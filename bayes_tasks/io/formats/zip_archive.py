"""Access to the members of a zip archive, which is read like a directory."""

import copy
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from zipfile import BadZipFile, ZipFile

from bayes_tasks.core.errors import InputError

_MAX_CACHED_DIRECTORIES = 16
# Archives without a stream, by `open_member`'s `cache_key`. Parsing the central directory again
# for each member would take quadratic time.
_directories: dict[str, ZipFile] = {}


def read_member_sizes(stream: IO[bytes], location: str) -> dict[str, int]:
    """Return the uncompressed size of each file in the archive `stream`, read from `location`."""
    _directories.clear()  # The archive may have been replaced without a change in its metadata.
    with _translate_errors(location), ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    sizes = {member.filename: member.file_size for member in members}
    if len(sizes) < len(members):
        raise InputError(f"{location} holds two files of one name. Create the archive again.")
    return sizes


@contextmanager
def open_member(stream: IO[bytes], location: str, name: str, cache_key: str) -> Iterator[IO[bytes]]:
    """Open the member `name` of the archive `stream`, read from `location`.

    `cache_key` identifies the archive, and changes when it does.
    """
    with _translate_errors(location), _open_cached_archive(stream, cache_key) as archive:
        try:
            member = archive.open(name)
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"{location} cannot be extracted ({error}). Create it again, without a password."
            ) from None
        with member:
            yield member


def _open_cached_archive(stream: IO[bytes], cache_key: str) -> ZipFile:
    """Return the archive `stream`, whose central directory is parsed once for each `cache_key`."""
    directory = _directories.get(cache_key)
    if directory is None:
        directory = ZipFile(stream)
        directory.fp = None
        if len(_directories) >= _MAX_CACHED_DIRECTORIES:
            _directories.clear()
        _directories[cache_key] = directory
    archive = copy.copy(directory)
    archive.fp = stream
    return archive


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{location} is corrupt or truncated ({error}). Create the archive again."
        ) from None
