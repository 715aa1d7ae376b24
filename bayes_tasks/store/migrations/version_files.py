"""Migration of a stored version's files to the current format, in a temporary copy.

An entry is a file or directory at the top of a version's directory, such as `model` or
`design.json`. Entries are migrated separately, so that scoring does not copy the row log, and so
that one corrupt entry leaves the others readable.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bayes_tasks.core.errors import translate_load_errors
from bayes_tasks.prediction.format_version import (
    FORMAT_VERSION,
    read_format_version,
    write_format_version,
)
from bayes_tasks.store.migrations import classifiers, networks, schemas


class FileMigration(NamedTuple):
    """One step that rewrites a version's files.

    Attributes:
        target_format: The step applies to versions of any lower format.
        pattern: A glob relative to the version's directory. Its first component names an entry.
        upgrade: Rewrites one file or directory that matches `pattern`, in place.
    """

    target_format: int
    pattern: str
    upgrade: Callable[[Path], None]

    @property
    def entry_name(self) -> str:
        return self.pattern.partition("/")[0]


# In order of application. A step to format 3 must accept formats 1 and 2: neither has a marker,
# and an update of a format-1 version has files of both.
VERSION_MIGRATIONS: list[FileMigration] = [
    FileMigration(3, "model", classifiers.upgrade_classifier),
    FileMigration(3, "model", classifiers.upgrade_intervals),
    FileMigration(3, "trial", classifiers.upgrade_classifier),
    FileMigration(3, "model", networks.upgrade_networks),
    FileMigration(3, "trial", networks.upgrade_networks),
    FileMigration(3, "design.json", classifiers.upgrade_classifier_spec),
    FileMigration(3, "model", schemas.mark_money_in_cents),
    FileMigration(3, "records", schemas.mark_money_in_cents),
    FileMigration(3, "model/schema.json", schemas.convert_flat_columns),
    FileMigration(3, "records/**/schema.json", schemas.convert_flat_columns),
]


def has_migrations(entry_name: str) -> bool:
    """Return whether the entry `entry_name` differs between any two formats."""
    return any(migration.entry_name == entry_name for migration in VERSION_MIGRATIONS)


def migrate_entry(entry_name: str, source: Path, source_format: int) -> Path:
    """Return a temporary version directory with a migrated copy of the entry `entry_name`.

    The directory is deleted when the process exits.

    Args:
        source: The stored entry, which is not modified.
        source_format: The format in which it was written.
    """
    directory = Path(tempfile.mkdtemp(prefix="bayes-tasks-migrated-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    _copy_as_writable(source, directory / entry_name)
    # A step may depend on the settings that the version was trained with.
    config_path = source.with_name("config.json")
    if config_path.exists():
        _copy_as_writable(config_path, directory / "config.json")
    with translate_load_errors(source, "model"):
        for migration in VERSION_MIGRATIONS:
            if migration.target_format > source_format:
                for path in sorted(directory.glob(migration.pattern)):
                    migration.upgrade(path)
    if entry_name == "model":
        write_format_version(directory / entry_name)
    return directory


def migrate_model_directory(model_directory: Path) -> Path:
    """Return `model_directory` if it has the current format, and otherwise a migrated copy."""
    source_format = read_format_version(model_directory)
    # Without a schema it is no model, and may be any directory. `Model.load` reports that.
    if source_format == FORMAT_VERSION or not (model_directory / "schema.json").exists():
        return model_directory
    return migrate_entry("model", model_directory, source_format) / "model"


def _copy_as_writable(source: Path, target: Path) -> None:
    """Copy a file or directory without its permissions, since a store may be read-only."""
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy_as_writable(child, target / child.name)
    else:
        shutil.copyfile(source, target)
