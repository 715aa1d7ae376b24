"""Read access to a version: an immutable, self-contained directory with one registered model."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.prediction.format_version import FORMAT_FILE, FORMAT_VERSION, read_format_version
from bayes_tasks.store.checksums import compute_directory_digest, find_corrupt_files
from bayes_tasks.store.migrations.version_files import has_migrations, migrate_entry
lazy from bayes_tasks.ingestion.ingested_data import IngestedData
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.training.pipeline import load_holdout_model


class Manifest(StoredModel):
    """The provenance of a version, stored as manifest.json.

    Attributes:
        created: The time of registration in UTC, in ISO 8601 format.
        run: The id of the Prefect flow run that trained the version.
        recipe: A digest of its inputs, settings and results. Trainings with equal digests share
            one version.
        settings: A digest of the training settings alone.
        rows: The number of labelled rows that it was trained on.
        updates: The version whose counts it added to; None if it was fitted from scratch.
        metrics: The holdout model's metrics on the test rows.
        test_rows: The number of test rows; None in a version of an earlier format.
        test_period: The first and the last `data.time` of the test rows, if that is set.
        changed_rates: The rate of each class in its latest rows, if the champion of the time did
            not expect them. While this version serves, they count as accepted.
    """

    version: str
    created: str
    run: str | None
    recipe: str
    settings: str
    method: str
    target: str
    rows: int
    updates: str | None = None
    metrics: dict[str, float | None] = {}
    test_rows: int | None = None
    test_period: tuple[str, str] | None = None
    changed_rates: dict[str, float] = {}


@dataclass(frozen=True)
class Version:
    """A reader of a version's directory. It imports the mathematics only to load a model.

    Attributes:
        directory: The files as stored, which may have an earlier format. Read them through
            `intact`.
        download: Fetches the files with a given path prefix, if `directory` mirrors a bucket.
    """

    directory: Path
    download: Callable[[str], None] | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.directory.name

    @cached_property
    def format_version(self) -> int:
        """The storage format in which the version was written."""
        self.verify_checksums(f"model/{FORMAT_FILE}")
        return read_format_version(self.directory / "model")

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.model_validate_json(self.intact("manifest.json").read_bytes())

    @property
    def config(self) -> dict[str, Any]:
        """The settings that the user gave when the version was trained."""
        return json.loads(self.intact("config.json").read_bytes())

    @cached_property
    def model(self) -> Model:
        return Model.load(self.intact("model"))

    @property
    def holdout_model(self) -> Model:
        """The model that was fitted without the test rows and evaluated on them."""
        return load_holdout_model(self.records, self.intact("trial"))

    @cached_property
    def records(self) -> IngestedData:
        """The schema, the input digests and the row log. The rows themselves are not stored."""
        return IngestedData(self.intact("records"))

    @property
    def evaluation(self) -> Evaluation | None:
        """The holdout model's evaluation; None if there were no test rows."""
        return Evaluation.read(self.intact("evaluation.json").parent)

    def validate_target(self, target: str | None) -> None:
        """Raise InputError if `target` is set, and is not the column that this version predicts."""
        if target and not match_columns([target], [self.manifest.target]):
            raise InputError(
                f"{self.name} predicts {self.manifest.target!r}, not {target!r}. Train and promote "
                "a model for that target, or score with the settings that trained this one."
            )

    def intact(self, relative_path: str) -> Path:
        """Return the path of the file or directory `relative_path`, verified and migrated.

        If the version stores it in an earlier format, the path leads to a temporary copy in the
        current format.

        Raises:
            InputError: A file under `relative_path` is missing or does not match its checksum.
        """
        self.verify_checksums(relative_path)
        entry_name = relative_path.partition("/")[0]
        is_outdated = has_migrations(entry_name) and self.format_version < FORMAT_VERSION
        if is_outdated and (self.directory / entry_name).exists():
            digest = compute_directory_digest(self.directory)
            return _get_migrated_directory(self, digest, entry_name) / relative_path
        return self.directory / relative_path

    def find_corrupt_files(self, prefix: str = "") -> list[str]:
        """Return the missing or modified files among those whose path starts with `prefix`."""
        if self.download:
            self.download(prefix)
        return find_corrupt_files(self.directory, prefix)

    def verify_checksums(self, prefix: str = "") -> None:
        """Raise `InputError` if a file whose path starts with `prefix` is missing or modified."""
        if corrupt_files := self.find_corrupt_files(prefix):
            raise InputError(
                f"{self.directory}: {format_items(corrupt_files)} changed or went missing since "
                "this version was stored. Restore the directory from a backup, promote another "
                "version, or train again."
            )


@cache
def _get_migrated_directory(version: Version, digest: str, entry_name: str) -> Path:
    """Return a temporary version directory in which `entry_name` has the current format.

    `digest` is only part of the cache key, since a path may be reused by another store.
    """
    version.verify_checksums(entry_name)
    version.verify_checksums("config.json")
    return migrate_entry(entry_name, version.directory / entry_name, version.format_version)
