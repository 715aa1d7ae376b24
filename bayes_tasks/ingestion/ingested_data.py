"""The directory that ingest writes: the encoded rows, a summary, and a log of row hashes."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_tasks.core.arrays import Floats, Hashes, Mask
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.ingestion.deduplication import RowHashes
from bayes_tasks.ingestion.encoded_data import EncodedData
from bayes_tasks.ingestion.row_index import RowIndex
from bayes_tasks.ingestion.spill_buffer import iter_block_slices
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit, compute_splitmix64, is_in_sorted
from bayes_tasks.ingestion.time_axis import TimeAxis
from bayes_tasks.preprocessing.schema import Schema

HOLDOUT_DIRECTORY = "trial"

_SUMMARY_FILE = "summary.json"
_ROWS_PER_BLOCK = 1 << 20


class IngestedFile(StoredModel):
    """A training file, identified by the `digest` of its content.

    Attributes:
        rows: The number of its labelled rows that were used.
        pending: Whether it has rows that `data.label_delay` excluded, and a later run may use.
    """

    path: str
    digest: str
    rows: int
    pending: bool = False


class IngestSummary(StoredModel):
    """The files and row counts of an ingest.

    Attributes:
        read: The paths that were read, in order. `files` also lists copies and older snapshots.
        rows: The row count of each split, by its name.
        clock: The axis of the time column, if there is one.
        until: The cutoff time on that axis: no later row was used.
        notes: Sentences for the training report.
    """

    files: list[IngestedFile]
    read: list[str]
    rows: dict[str, int]
    clock: TimeAxis | None = None
    until: float | None = None
    notes: list[str] = []

    @property
    def labeled_row_count(self) -> int:
        return sum(self.rows[split.name] for split in LABELED_SPLITS)


@dataclass(frozen=True)
class RowLog:
    """Parquet files with the hashes of a model's rows, from which no value can be recovered.

    They let a later run distinguish new records from those that the model has seen. The columns
    are `content`, `group`, `side` (the split) and `label`, and optionally `time` and `aside` (the
    hash of the excluded columns). Each update of the model adds a file.
    """

    directory: Path

    def write(self, row_index: RowIndex, group_hashes: Hashes) -> None:
        """Create `directory`, with one file for all rows of `row_index`."""
        columns = {
            "content": row_index.content_hashes,
            "group": group_hashes,
            "side": row_index.splits,
            "label": row_index.label_hashes,
            "time": row_index.times,
            "aside": row_index.excluded_hashes,
        }
        table = pa.table({name: values for name, values in columns.items() if values is not None})
        self.directory.mkdir()
        spilled_arrays = row_index.content_hashes, group_hashes, row_index.label_hashes
        with pq.ParquetWriter(
            self._get_path(0), table.schema, use_dictionary=["side", "label"], compression="none"
        ) as writer:
            for rows in iter_block_slices(*spilled_arrays):
                writer.write_table(table[rows])

    def prepend_log(self, earlier_log: RowLog) -> None:
        """Copy the files of `earlier_log` in front of this log's only file."""
        earlier_paths = sorted(earlier_log.directory.iterdir())
        self._get_path(0).rename(self._get_path(len(earlier_paths)))
        for path in earlier_paths:
            shutil.copy(path, self.directory)

    def iter_blocks(self, splits: Sequence[DataSplit] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `splits`, by default all rows, in input order."""
        split_codes = pa.array(splits or list(DataSplit), pa.int8())
        for path in sorted(self.directory.glob("*.parquet")):
            with pq.ParquetFile(path) as file:
                for block in file.iter_batches(_ROWS_PER_BLOCK):
                    yield block.filter(pc.is_in(block["side"], split_codes))

    def select_rows(self, row_mask: Mask) -> pa.Table:
        """Return the rows that `row_mask`, which covers the whole log, marks."""
        blocks = []
        start = 0
        for block in self.iter_blocks():
            blocks.append(block.filter(row_mask[start : start + len(block)]))
            start += len(block)
        return pa.Table.from_batches(blocks)

    def read_hashes(self, group_hashes: Hashes | None) -> RowHashes:
        """Return the hashes of the labelled rows in `group_hashes`; of all of them for None."""
        sorted_groups = None if group_hashes is None else np.sort(group_hashes)
        blocks = []
        for block in self.iter_blocks(LABELED_SPLITS):
            if sorted_groups is not None:
                block = block.filter(is_in_sorted(sorted_groups, block["group"].to_numpy()))
            blocks.append(block)

        def read_column(name: str) -> Hashes:
            return np.concatenate([_get_hashes(block, name) for block in blocks])

        return RowHashes(
            content_hashes=read_column("content"),
            group_hashes=read_column("group"),
            excluded_hashes=read_column("aside"),
            label_hashes=read_column("label"),
        )

    def find_present_hashes(self, sorted_hashes: Hashes) -> Hashes:
        """Return, sorted, the content hashes of labelled rows that are in `sorted_hashes`."""
        matches = []
        for block in self.iter_blocks(LABELED_SPLITS):
            content_hashes = block["content"].to_numpy()
            matches.append(content_hashes[is_in_sorted(sorted_hashes, content_hashes)])
        return np.sort(np.concatenate(matches))

    def read_times(self, splits: Sequence[DataSplit]) -> Floats:
        """Return the time of each row in `splits`."""
        return np.concatenate([block["time"].to_numpy() for block in self.iter_blocks(splits)])

    def has_seen(
        self, group_hashes: Hashes, splits: Sequence[DataSplit], times: Floats | None = None
    ) -> Mask:
        """Return which of `group_hashes` have a row in `splits`.

        Args:
            times: For each entry, the time that the row must have too; NaN for any time.
        """
        is_seen = np.zeros(len(group_hashes), bool)
        for block in self.iter_blocks(splits):
            logged_groups = block["group"].to_numpy()
            is_in_block = is_in_sorted(np.sort(logged_groups), group_hashes)
            if times is not None and "time" in block.schema.names:
                logged_keys = np.sort(_hash_with_time(logged_groups, block["time"].to_numpy()))
                has_same_time = is_in_sorted(logged_keys, _hash_with_time(group_hashes, times))
                is_in_block &= np.isnan(times) | has_same_time
            is_seen |= is_in_block
        return is_seen

    def _get_path(self, file_index: int) -> Path:
        return self.directory / f"{file_index:06}.parquet"


def _hash_with_time(group_hashes: Hashes, times: Floats) -> Hashes:
    return compute_splitmix64(group_hashes, times.view(np.uint64))


def _get_hashes(block: pa.RecordBatch, name: str) -> Hashes:
    """Return the column `name` of `block`, or zeros if that optional column is absent."""
    if name not in block.schema.names:
        return np.zeros(len(block), np.uint64)
    return np.asarray(block[name].cast(pa.uint64()))


@dataclass(frozen=True)
class IngestedData:
    """The `directory` that `ingest_files` wrote."""

    directory: Path

    @property
    def schema(self) -> Schema:
        return self.final.schema

    @cached_property
    def final(self) -> EncodedData:
        """The rows of the final model, which is the one that serves."""
        return EncodedData.read(self.directory)

    @cached_property
    def holdout(self) -> EncodedData:
        """The training and held-out rows of the holdout model; `final` if there is one encoding."""
        holdout_directory = self.directory / HOLDOUT_DIRECTORY
        return EncodedData.read(holdout_directory) if holdout_directory.exists() else self.final

    @property
    def stages(self) -> list[EncodedData]:
        """`holdout` and `final`, or the one encoding that is both, as in an update or a fold."""
        return [self.final] if self.holdout is self.final else [self.holdout, self.final]

    @cached_property
    def summary(self) -> IngestSummary:
        return IngestSummary.model_validate_json((self.directory / _SUMMARY_FILE).read_bytes())

    @property
    def row_log(self) -> RowLog:
        return RowLog(self.directory / "rows")

    def write_summary(self, summary: IngestSummary) -> None:
        (self.directory / _SUMMARY_FILE).write_text(summary.model_dump_json(indent=1), "utf-8")

    def add_history(self, earlier: IngestedData) -> None:
        """Extend the stored summary and row log of an update to cover the rows of `earlier`."""
        self.row_log.prepend_log(earlier.row_log)
        earlier_row_counts = {file.digest: file.rows for file in earlier.summary.files}
        current_digests = {file.digest for file in self.summary.files}
        files = [file for file in earlier.summary.files if file.digest not in current_digests]
        for file in self.summary.files:
            row_count = file.rows + earlier_row_counts.get(file.digest, 0)
            files.append(file.model_copy(update={"rows": row_count}))
        split_counts = {
            split_name: row_count + earlier.summary.rows.get(split_name, 0)
            for split_name, row_count in self.summary.rows.items()
        }
        self.write_summary(self.summary.model_copy(update={"files": files, "rows": split_counts}))
