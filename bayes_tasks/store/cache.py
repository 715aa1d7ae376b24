"""The content-addressed cache of task results. Any part of it may be deleted."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from bayes_tasks.core.atomic_write import remove_directory_atomically, remove_temporary_files
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.store.checksums import compute_directory_digest, find_corrupt_files
from bayes_tasks.store.location import StoreLocation

# A task writes this file into a result that is valid only for the current run.
DO_NOT_REUSE_FILE = "do-not-reuse"
# The distributions whose upgrade can change the result of a cached task.
KEYED_LIBRARIES = ("chardet", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")

# Pruning deletes only names that match, since a store may share its directory with other files.
_KEY_GLOB = "[0-9a-f]" * 32


class Artifact(StoredModel):
    """A reference to a finished directory, which tasks pass to each other instead of its content.

    Attributes:
        folder: The directory, in the cache or among the store's versions.
        digest: A digest of its files.
    """

    model_config = ConfigDict(frozen=True)

    folder: Path
    digest: str

    @classmethod
    def from_directory(cls, directory: Path) -> Artifact:
        """Return a reference to `directory`, which `build_directory` must have written."""
        return cls(folder=directory, digest=compute_directory_digest(directory))


@dataclass(frozen=True)
class Cache:
    """A directory that holds, for each cache key, an artifact and Prefect's result record."""

    root: Path

    @property
    def record_directory(self) -> Path:
        return self.root / "records"

    @property
    def artifact_directory(self) -> Path:
        return self.root / "artifacts"

    def get_directory(self, key: str) -> Path:
        """Return the directory of the artifact for `key`, whether or not it exists."""
        return self.artifact_directory / key

    def validate_entry(self, key: str) -> None:
        """Mark the entry for `key` as recently used, or evict it if it cannot be reused."""
        directory = self.get_directory(key)
        if (directory / DO_NOT_REUSE_FILE).exists() or find_corrupt_files(directory):
            self.evict_entry(key)
        else:
            os.utime(directory)

    def evict_entry(self, key: str) -> None:
        """Delete the record and the artifact for `key`.

        Both must go: Prefect also records failures, which must never count as cache hits.
        """
        (self.record_directory / key).unlink(missing_ok=True)
        if self.get_directory(key).exists():
            remove_directory_atomically(self.get_directory(key))

    def prune_entries(self, max_bytes: int) -> None:
        """Delete the least recently used entries until the artifacts fit in `max_bytes`."""
        remove_temporary_files(self.artifact_directory)
        directories = self.artifact_directory.glob(_KEY_GLOB)
        total_bytes = 0
        for directory in sorted(directories, key=os.path.getmtime, reverse=True):
            files = (path for path in directory.rglob("*") if path.is_file())
            total_bytes += sum(path.stat().st_size for path in files)
            if total_bytes > max_bytes:
                remove_directory_atomically(directory)
        for record in self.record_directory.glob(_KEY_GLOB):
            if not self.get_directory(record.name).exists():
                record.unlink()


def compute_digest(*values: object) -> str:
    """Return a digest of `values`, in which inputs, artifacts and files count by their content.

    Digests of settings are stored in versions, so the result must stay the same across releases.
    """
    return hashlib.sha256(json.dumps(_to_digest_input(values)).encode()).hexdigest()[:32]


@cache
def compute_code_digest() -> str:
    """Return a digest of this package's source and of the versions of `KEYED_LIBRARIES`."""
    package_directory = Path(__file__).parents[1]
    source_hash = hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        source_hash.update(path.read_bytes())
    library_versions = [version(name) for name in KEYED_LIBRARIES]
    return compute_digest(source_hash.hexdigest(), library_versions)


def _to_digest_input(value: object) -> object:
    """Return the JSON-serializable value that represents `value` in a digest."""
    match value:
        case Artifact():
            return value.digest
        case StoreLocation():
            return str(value.root)
        case InputFile(file=file) if file.pinned:
            # The input's digest ignores row order, on which artifacts depend. The name of the
            # snapshot's directory is a checksum that covers it.
            return [file.path, file.name, Path(file.pinned.path).parent.name]
        case InputFile():
            return [value.path, value.file.name, value.digest]
        case Path():
            # A setting that names a file, such as an expert's network, counts by its content.
            return hashlib.sha256(value.read_bytes()).hexdigest() if value.is_file() else str(value)
        case BaseModel():
            # Excluding defaults keeps the digest stable when a release adds a setting.
            return _to_digest_input(value.model_dump(exclude_defaults=True))
        case Mapping():
            return [[str(key), _to_digest_input(item)] for key, item in value.items()]
        case Sequence() if not isinstance(value, str):
            return [_to_digest_input(item) for item in value]
        case _:
            return value
