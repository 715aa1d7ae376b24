"""Selection of the files that a scoring run reads, and of the output for each."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal

from pydantic import Field

from bayes_tasks.batch.appended_records import reads_table
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.batch.receipts import recover_receipts
from bayes_tasks.batch.scoring_history import EarlierOutput, ScoringHistory
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.settings import Settings
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.ingestion.time_axis import Duration
from bayes_tasks.io.filesystem import location_exists
from bayes_tasks.io.input_files import InputFile, wait_for_stable_files
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.io.sql.placeholders import PlaceholderTable
from bayes_tasks.io.sql.table_writer import has_table
from bayes_tasks.io.sql.urls import is_database, split_table_location
from bayes_tasks.io.writers import is_table_file
from bayes_tasks.store.ledger import LedgerEvent
from bayes_tasks.store.store import Store

# When a file that was scored before is scored again.
RescorePolicy = Literal["never", "new version", "always"]


class ScoreSettings(Settings):
    """The input, model and output of batch scoring."""

    source: str | None = Field(
        None, description="The inbox: a file, directory, glob, URL or database."
    )
    query: str | None = Field(
        None, description="The SQL query that selects the rows from a database."
    )
    output: str | None = Field(
        None,
        description="A directory that gets one Parquet file per input, one `.parquet` or `.csv` "
        "file for all inputs, or a database. By default, `posteriors` in the store.",
    )
    table: str | None = Field(
        None,
        pattern=r"^[^#/\x00]+$",
        description="The table to append to in that database, such as `scores` or `risk.scores`.",
    )
    model: str | None = Field(
        None, description="A version or a network file to use instead of the current version."
    )
    shadow: bool = Field(
        False,
        description="Also score each delivered input, as a trial, with the newest version that "
        "does not serve. `evaluate` then compares the two.",
    )
    allow_missing: list[str] = Field(
        [], description="Columns that may be absent or empty although the model relies on them."
    )
    on_drift: Literal["deliver", "hold"] = Field(
        "deliver", description="With `hold`, a file that drifted gets no output, and fails the run."
    )
    quiet_seconds: float = Field(
        3,
        ge=0,
        description="A file that changes within this many seconds counts as still being copied, "
        "and waits for a later run.",
    )
    ready_marker: str | None = Field(
        None,
        description="The suffix of marker files. With `.done`, `a.csv` waits until `a.csv.done` "
        "exists.",
    )
    expect_every: Duration | None = Field(
        None, description="Fail when no new row has been scored for this long, such as `1d`."
    )
    keep_predictions: Duration = Field(
        "3y", description="How long the store retains its prediction log, which `evaluate` reads."
    )


class FileResult(StoredModel):
    """The result of a scoring run for one input file.

    Attributes:
        unexpected: Whether `error` has a cause other than the file's content.
        drifted: The subjects of the drift report that drifted in this file.
        supersedes: The earlier output for this file, if rows were appended to it since.
        skipped_rows: The number of rows, not counted in `rows`, that the output table already had.
    """

    path: str
    status: Literal["scored", "scored before", "waiting", "held", "failed"]
    rows: int | None = None
    output: str | None = None
    error: str | None = None
    unexpected: bool = False
    drifted: list[str] = []
    supersedes: str | None = None
    skipped_rows: int = 0

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def overlap_note(self) -> str | None:
        """A note on the rows that were scored before, if the file has any."""
        if self.skipped_rows:
            return f"{self.name}: {self.skipped_rows:,} rows were already in the table."
        if not self.supersedes:
            return None
        return f"{self.name} grew after it was scored: {self.output} supersedes {self.supersedes}."


class InputQueue(StoredModel):
    """The work of one scoring run.

    Attributes:
        due: The files to score.
        outputs: The output of each of `due`.
        others: The results of the files that are not scored in this run.
        passed_over: Notes on the files in the source that are not inputs.
    """

    due: list[InputFile] = []
    outputs: list[str] = []
    others: list[FileResult] = []
    passed_over: list[str] = []


def build_input_queue(
    store: Store,
    source: str,
    output: str,
    settings: ScoreSettings,
    version: str,
    rescore_policy: RescorePolicy,
    is_trial: bool = False,
    other_sources: Sequence[str] = (),
    copied_columns: Sequence[str] = (),
) -> InputQueue:
    """Classify each file in `source` as due, scored before, incomplete or unreadable.

    Args:
        output: The output directory, file or database table.
        version: The name of the model that will score.
        is_trial: Whether the run is a trial, whose outputs have names of their own and leave
            their inputs due.
        other_sources: Further locations of records, which `output` must not overwrite.
        copied_columns: The columns that the output takes from the input, ids first.
    """
    if is_database(output):
        recover_receipts(store, output)
    registry = OutputRegistry(store)
    is_single_output = is_table_file(output)
    files = registry.list_input_files(source, not is_single_output, settings.query)
    if is_database(output):
        files = [add_placeholder(file, output, copied_columns) for file in files]
    files = [store.snapshot_source(file) for file in files]
    registry.validate_output(output, files, other_sources)

    ready_files, waiting_files = _split_by_readiness(files, settings)
    queue = InputQueue(
        others=[FileResult(path=file.path, status="waiting") for file in waiting_files],
        passed_over=registry.skip_notes,
    )
    hash_results = parallel_map(_hash_file, ready_files)
    history = ScoringHistory(store, [item for item in hash_results if isinstance(item, InputFile)])
    for item in hash_results:
        if isinstance(item, FileResult):
            queue.others.append(item)
            continue
        # A single output file is rewritten by every run, so all its inputs are always due.
        earlier_outputs = [] if is_single_output else history.find_outputs(item, output)
        if not is_trial:
            earlier_outputs = [
                earlier for earlier in earlier_outputs if earlier.event.kind != "trial"
            ]
        # A ready marker, or naming the file as the source, confirms that it is complete.
        is_confirmed = bool(settings.ready_marker) or item.path == source
        if reused_output := _find_reusable_output(earlier_outputs, version, rescore_policy):
            result = FileResult(path=item.path, status="scored before", output=reused_output)
            queue.others.append(result)
        elif not is_confirmed and history.is_probably_truncated(item):
            queue.others.append(_build_truncation_result(item))
        else:
            queue.due.append(item)
            queue.outputs.append(
                _choose_output_path(registry, item, output, earlier_outputs, version, is_trial)
            )
    return queue


def is_reusable(event: LedgerEvent, version: str, rescore_policy: RescorePolicy) -> bool:
    """Return whether the scoring `event` makes it unnecessary to score its rows with `version`."""
    if rescore_policy == "always":
        return False
    # A trial run of one version does not count as a scoring for another.
    return event.version == version or (rescore_policy == "never" and event.kind != "trial")


def add_placeholder(
    file: SourceFile, table_location: str, copied_columns: Sequence[str]
) -> SourceFile:
    """Return `file` with a placeholder if its query reads an output table that does not exist."""
    if not reads_table(file, table_location) or has_table(table_location):
        return file
    _, table = split_table_location(table_location)
    placeholder = PlaceholderTable(name=table, copied_columns=list(copied_columns))
    return file.model_copy(update={"placeholder": placeholder})


def _split_by_readiness(
    files: Sequence[SourceFile], settings: ScoreSettings
) -> tuple[list[SourceFile], list[SourceFile]]:
    """Return the complete `files` and the incomplete ones. Ready markers are in neither list."""
    marked_files = files
    if marker := settings.ready_marker:
        files = [file for file in files if not file.path.endswith(marker)]
        marked_files = [
            file
            for file in files
            if file.is_live or location_exists((file.archive or file).path + marker)
        ]
    stable_files = wait_for_stable_files(marked_files, settings.quiet_seconds)
    ready_by_path = {file.path: file for file in stable_files}
    waiting_files = [file for file in files if file.path not in ready_by_path]
    return list(ready_by_path.values()), waiting_files


def _hash_file(file: SourceFile) -> InputFile | FileResult:
    """Return `file` with its digest, or a failed result if it cannot be read."""
    try:
        return InputFile.from_source_file(file)
    except (OSError, InputError) as error:
        return FileResult(path=file.path, status="failed", error=f"{file.path}: {error}")


def _find_reusable_output(
    earlier_outputs: Sequence[EarlierOutput], version: str, rescore_policy: RescorePolicy
) -> str | None:
    """Return the earlier output that makes scoring with `version` unnecessary, if there is one."""
    reusable_outputs = [
        earlier
        for earlier in earlier_outputs
        if is_reusable(earlier.event, version, rescore_policy)
    ]
    paths = [path for event, path in reusable_outputs if event.version == version]
    paths = paths or [earlier.path for earlier in reusable_outputs]
    return paths[-1] if paths else None


def _choose_output_path(
    registry: OutputRegistry,
    input_file: InputFile,
    output: str,
    earlier_outputs: Sequence[EarlierOutput],
    version: str,
    is_trial: bool,
) -> str:
    """Return the output path for `input_file`. `version` replaces only its own earlier output."""
    if is_table_file(output):
        return output
    label = f"trial-{version}" if is_trial else version
    same_version_paths = [
        path
        for event, path in earlier_outputs
        if event.version == version and (event.kind == "trial") == is_trial
    ]
    if not same_version_paths:
        suffix = label if earlier_outputs or is_trial else ""
        return registry.build_output_path(output, input_file, suffix)
    if is_database(output):
        # Rows in a database are never replaced, so each rescoring is a separate append.
        suffix = f"{label}-{len(same_version_paths) + 1}"
        return registry.build_output_path(output, input_file, suffix)
    return same_version_paths[-1]


def _build_truncation_result(input_file: InputFile) -> FileResult:
    error = (
        f"{input_file.path} ends in the middle of a line, unlike the files before it, so its copy "
        "may be incomplete. Copy it again or, if it is complete, add a final line break."
    )
    return FileResult(path=input_file.path, status="held", error=error)
