"""The files outside a store that its runs wrote, which they may replace and must not read."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.file_discovery import discover_files, find_files
from bayes_tasks.io.filesystem import is_url, location_exists, resolve_location
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.io.sql.urls import (
    get_sqlite_path,
    is_database,
    is_sqlite,
    split_table_location,
)
from bayes_tasks.io.writers import is_table_file
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.store.ledger import RecordedPath
from bayes_tasks.store.store import Store, is_inside_store

# The input's stem, a digest and an optional suffix, as `build_output_path` joins them.
_GENERATED_NAME_PATTERN = re.compile(r".*-[0-9a-f]{12}(-[^/]+)?\.parquet")
_MAX_STEM_LENGTH = 60

_logger = logging.getLogger(__name__)


class OutputRegistry:
    """The outputs that the ledger of `store` records or claims.

    Attributes:
        skip_notes: Notes on the files that the last call of `list_input_files` left out.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.skip_notes: list[str] = []
        with store.open_ledger() as ledger:
            outputs = ledger.list_paths("output")
            outputs += [RecordedPath(name, None) for name in ledger.list_claims()]
        # A generated name identifies an output wherever it is moved; any other needs its path.
        self._generated_names = {
            _get_file_name(output.path) for output in outputs if is_generated_name(output.path)
        }
        self._other_paths = self._resolve_paths(
            output for output in outputs if not is_generated_name(output.path)
        )

    def is_known_output(self, path: str) -> bool:
        """Return whether a run of this store wrote, or began to write, the file at `path`."""
        if _get_file_name(path) in self._generated_names:
            return True
        return bool(self._other_paths) and resolve_location(path) in self._other_paths

    def list_input_files(
        self, source: str, allow_empty: bool = False, query: str | None = None
    ) -> list[SourceFile]:
        """Return the files in `source`, excluding outputs and the store's own files.

        Args:
            allow_empty: Whether an empty result is valid instead of an `InputError`.
            query: The SQL query that selects the rows, if `source` is a database.
        """
        resolved_source = resolve_location(source)
        discovered_files, self.skip_notes = discover_files(source, allow_empty, query)
        input_files = []
        skipped_names = []
        for file in discovered_files:
            # A file that `source` names directly is an input, whoever wrote it.
            if resolve_location(file.path) == resolved_source:
                input_files.append(file)
            elif self.is_known_output(file.path):
                skipped_names.append(file.name)
            elif not self._store.is_internal_path(file.path):
                input_files.append(file)
        if skipped_names:
            self.skip_notes.append(
                f"Passed over as outputs of earlier runs: {format_items(skipped_names)}."
            )
        for note in self.skip_notes:
            _logger.info("%s", note)
        if not input_files and not allow_empty:
            raise InputError(
                f"{source} holds only files that runs have written. Set the source to the "
                "location of your records."
            )
        return input_files

    def validate_output(
        self, output: str, inputs: Sequence[SourceFile], other_sources: Sequence[str] = ()
    ) -> None:
        """Raise `InputError` if writing to `output` would overwrite records or a store's files.

        Args:
            inputs: The files that this run reads.
            other_sources: The config's other sources, which this run does not read.
        """
        url = split_table_location(output)[0]
        output_path = str(get_sqlite_path(url)) if is_sqlite(url) else output
        if is_inside_store(output_path):
            raise InputError(f"The output {output} is among a store's own files. Choose another.")
        if not (is_table_file(output) and location_exists(output)):
            return
        protected_paths = [file.path for file in inputs]
        if not self.is_known_output(output):
            protected_paths += self._find_earlier_inputs(_get_file_name(output))
            for source in other_sources:
                with suppress(InputError):
                    protected_paths += [file.path for file in find_files(source)]
        if _get_file_identity(output) in map(_get_file_identity, protected_paths):
            raise InputError(f"The output {output} is one of the inputs. Choose another name.")

    def build_output_path(
        self, output_directory: str, input_file: InputFile, suffix: str = ""
    ) -> str:
        """Return the path in `output_directory` for the output of `input_file`.

        The name has a digest of the input and of the store's id, so it never collides with the
        output of another input or store. In a database table, it names one append.
        """
        input_name = input_file.file.name
        stem = _get_file_name(input_name).partition(".")[0][:_MAX_STEM_LENGTH]
        digest = compute_digest(input_name, input_file.digest, self._store_id)[:12]
        name = "-".join(filter(None, [stem, digest, suffix]))
        extension = "" if is_database(output_directory) else ".parquet"
        return f"{output_directory.rstrip('/')}/{name}{extension}"

    def claim_outputs(self, outputs: Sequence[str]) -> None:
        """Claim `outputs` before writing them, so that a killed run's files stay known outputs."""
        for output in outputs:
            is_unknown = is_generated_name(output) and not self.is_known_output(output)
            if is_unknown and location_exists(output):
                raise InputError(
                    f"{output} already exists, and {self._store.uri} did not write it; a copy of "
                    "the store may have. Give each store its own output directory or, if the "
                    "ledger is an old backup, run `rebuild`."
                )
        with self._store.open_ledger(write=True) as ledger:
            ledger.add_claims(outputs)

    @cached_property
    def _store_id(self) -> str:
        # A write transaction, so that the id of a new or migrated ledger is persisted.
        with self._store.open_ledger(write=True) as ledger:
            return ledger.get_store_id()

    def _find_earlier_inputs(self, file_name: str) -> set[str]:
        """Return the current paths of the files called `file_name` that any run has read."""
        with self._store.open_ledger() as ledger:
            inputs = ledger.list_paths("path")
        return self._resolve_paths(
            recorded for recorded in inputs if _get_file_name(recorded.path) == file_name
        )

    def _resolve_paths(self, recorded_paths: Iterable[RecordedPath]) -> set[str]:
        return {
            resolve_location(current_path)
            for path, store_uri in recorded_paths
            for current_path in self._store.resolve_recorded_path(path, store_uri)
        }


def is_generated_name(path: str) -> bool:
    """Return whether the file name in `path` has the form that `build_output_path` produces."""
    return bool(_GENERATED_NAME_PATTERN.fullmatch(_get_file_name(path)))


def _get_file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _get_file_identity(location: str) -> object:
    """Return a key that is equal for all paths of one file, across mounts and letter case."""
    path = resolve_location(location)
    if not is_url(path):
        with suppress(OSError):
            stat = Path(path).stat()
            return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.normcase(path)
    return path
