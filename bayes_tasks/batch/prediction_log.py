"""The store's log of predictions, which outlives the output tables, and its summaries."""

import fnmatch
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.ingestion.time_axis import parse_duration_days
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.store.checksums import compute_checksum
from bayes_tasks.store.ledger import FileEntry, get_utc_now
from bayes_tasks.store.location import PREDICTIONS_DIRECTORY
lazy from bayes_tasks.io.input_files import InputFile
lazy from bayes_tasks.store.store import Store

# A log file's name starts with the date of its scoring.
_LOG_FILE_GLOB = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]-*.parquet"


class BatchSummary(StoredModel):
    """Statistics of one scored file, which the ledger retains permanently.

    Attributes:
        rule: The settings of the decision rule.
        event: The positive class, to which rates refer.
        shares: Each class's prior in training, adjusted by the rule's class priors.
        means: Each class's mean probability as delivered, after the rule's class priors.
        rate_variance: The variance of the rows' probabilities of `event`.
        estimates: The value and the standard error of each metric that the probabilities imply.
        median_day: The median of the rows' dates in `data.time`, if they have any.
        predicted: The number of rows assigned to each class.
        gaps: The number of missing or unseen values in each column that has any.
        shifts: The distance from training of each subject of the drift report.
        drifted: The subjects that drifted.
        ends_a_line: Whether the file ended with a newline; None if it is not a text file.
        changes: The run's one-off changes to the config, as `name=value`.
        has_custom_output: Whether the output was named for this run alone.
        is_copy: Whether the file had been delivered to another output, as when it is scored again
            for an audit. Only that delivery counts in `status` and in the live metrics.
        skipped_rows: The number of rows that were left out because their table already had them.
            The statistics above include them.
        record_hashes: For a table, the file in the log that has a hash of each of the input's rows.
    """

    rule: dict[str, Any] = {}
    event: str | None = None
    shares: dict[str, float] = {}
    means: dict[str, float] = {}
    rate_variance: float | None = None
    estimates: dict[str, tuple[float, float]] = {}
    median_day: date | None = None
    predicted: dict[str, int] = {}
    gaps: dict[str, int] = {}
    shifts: dict[str, float] = {}
    drifted: list[str] = []
    ends_a_line: bool | None = None
    changes: list[str] = []
    has_custom_output: bool = False
    is_copy: bool = False
    skipped_rows: int = 0
    record_hashes: str | None = None

    @classmethod
    def from_json(cls, document: str) -> BatchSummary:
        return cls.model_validate_json(document)

    @classmethod
    def from_entry(cls, entry: FileEntry) -> BatchSummary:
        """Return the summary of `entry`; an empty one if it has none."""
        return cls.from_json(entry.summary or "{}")


def describe_scored_rows(entries: Iterable[FileEntry]) -> str:
    """Return the ledger's description of an event that scored `entries`."""
    return f"Scored {sum(entry.rows for entry in entries):,} rows."


def save_predictions(store: Store, table_path: Path, input_file: InputFile, version: str) -> str:
    """Copy `table_path`, the predictions of `version` for `input_file`, into the log.

    Returns:
        The name of the file in the log.
    """
    # With the checksum, a later scoring under other settings cannot replace these predictions.
    checksum = compute_checksum(table_path)
    digest = compute_digest(input_file.path, input_file.digest, version, checksum)
    file_name = f"{get_utc_now():%Y-%m-%d}-{digest}.parquet"
    store.location.upload_file(table_path, f"{PREDICTIONS_DIRECTORY}/{file_name}")
    return file_name


def delete_expired_predictions(store: Store, retention: str) -> None:
    """Delete the files in the log that are older than the duration `retention`, such as `3y`."""
    today = get_utc_now().date()
    retention_days = parse_duration_days(retention)
    file_names = store.location.list_directory(PREDICTIONS_DIRECTORY)
    for file_name in fnmatch.filter(file_names, _LOG_FILE_GLOB):
        scoring_date = date.fromisoformat(file_name[: len("YYYY-MM-DD")])
        if (today - scoring_date).days > retention_days:
            store.location.delete_file(f"{PREDICTIONS_DIRECTORY}/{file_name}")
