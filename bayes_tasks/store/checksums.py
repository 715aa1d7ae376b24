"""Directories that are written atomically with checksums, and detection of their corruption."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from bayes_tasks.core.atomic_write import write_atomically

CHECKSUMS_FILE = "checksums.json"


@contextmanager
def build_directory(directory: Path, durable: bool = False) -> Iterator[Path]:
    """Yield an empty temporary directory that replaces `directory` if the block succeeds.

    The checksums of its files are written with it. `durable` also flushes it to disk.
    """
    with write_atomically(directory, durable) as temporary_directory:
        temporary_directory.mkdir()
        yield temporary_directory
        checksums = _compute_checksums(temporary_directory)
        (temporary_directory / CHECKSUMS_FILE).write_text(json.dumps(checksums, indent=1))


def compute_directory_digest(directory: Path) -> str:
    """Return one digest of all files that `build_directory` wrote to `directory`."""
    return hashlib.sha256((directory / CHECKSUMS_FILE).read_bytes()).hexdigest()[:32]


def find_corrupt_files(directory: Path, prefix: str = "") -> list[str]:
    """Return the relative paths in `directory` that start with `prefix` and fail their checksum.

    A missing file fails. If the checksums cannot be read, the result is `[CHECKSUMS_FILE]`.
    """
    try:
        expected_checksums = dict(json.loads((directory / CHECKSUMS_FILE).read_bytes()))
    except OSError, ValueError, TypeError:
        return [CHECKSUMS_FILE]
    return [
        relative_path
        for relative_path, expected in expected_checksums.items()
        if relative_path.startswith(prefix)
        and not _matches_checksum(directory / relative_path, expected)
    ]


def compute_checksum(path: Path) -> str:
    """Return the XXH3-128 hash of the file at `path`, as 32 hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _matches_checksum(path: Path, expected: str) -> bool:
    return path.is_file() and compute_checksum(path) == expected


def _compute_checksums(directory: Path) -> dict[str, str]:
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): compute_checksum(path) for path in paths}
