"""Atomic creation, replacement and removal of files and directories."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

TEMPORARY_PREFIX = ".unfinished-"

_deferred_directories: ContextVar[set[Path] | None] = ContextVar("deferred_sync", default=None)


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` when the block succeeds.

    Args:
        path: The file or directory to create or replace.
        durable: Whether to fsync the result, for data that cannot be recomputed after a power loss.
    """
    temporary_path = make_temporary_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        if durable:
            for written_path in [*temporary_path.rglob("*"), temporary_path]:
                _fsync_path(written_path)
        if temporary_path.is_dir() and path.exists():
            remove_directory_atomically(path)
        temporary_path.replace(path)
    except BaseException:
        _remove_path(temporary_path)
        raise
    if not durable:
        return
    deferred_directories = _deferred_directories.get()
    if deferred_directories is None:
        _fsync_path(path.parent)
    else:
        deferred_directories.add(path.parent)


@contextmanager
def defer_directory_sync() -> Iterator[None]:
    """Fsync each parent directory once, when the block ends, instead of after every write.

    Until then a power loss may undo a replacement, but never leaves a partial file.
    """
    directories: set[Path] = set()
    token = _deferred_directories.set(directories)
    try:
        yield
    finally:
        _deferred_directories.reset(token)
    for directory in directories:
        _fsync_path(directory)


def remove_directory_atomically(directory: Path) -> None:
    """Rename `directory` and then delete it, so that its path never holds a partial tree."""
    shutil.rmtree(directory.rename(make_temporary_path(directory)))


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary paths that killed runs left in `directory`.

    The caller must ensure that no other process is writing there.
    """
    for temporary_path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        _remove_path(temporary_path)


def remove_temporary_files_for(path: Path) -> None:
    """Delete the temporary paths of `path` alone; other processes may be writing beside it."""
    for temporary_path in path.parent.glob(f"{_make_temporary_prefix(path)}*"):
        _remove_path(temporary_path)


def make_temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the directory of `path`."""
    return path.with_name(_make_temporary_prefix(path) + uuid.uuid4().hex)


def _make_temporary_prefix(path: Path) -> str:
    name_digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return f"{TEMPORARY_PREFIX}{name_digest}-"


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _fsync_path(path: Path) -> None:
    # Windows cannot open a directory, and needs a writable handle to flush a file.
    is_posix = os.name == "posix"
    if is_posix or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if is_posix else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
