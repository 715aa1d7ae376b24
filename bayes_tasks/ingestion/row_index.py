"""The first pass over the input: the hashes, the time and the label status of every row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import distributed_imap, parallel_map
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.input_chunks import InputChunk
from bayes_tasks.ingestion.spill_buffer import SpillBuffer
from bayes_tasks.ingestion.splits import DataSplit, SplitCodes
from bayes_tasks.ingestion.time_axis import (
    TimeAxis,
    TimesByFormat,
    parse_time_candidates,
    resolve_time_format,
)
from bayes_tasks.io.read_log import get_read_notes, log_read_notes
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.parsing.column_names import match_columns, require_column
from bayes_tasks.parsing.parsed_column import get_table_origin, parse_table_labels
from bayes_tasks.parsing.row_hashes import hash_rows


@dataclass
class RowIndex:
    """Arrays with one entry for each input row, in input order.

    Attributes:
        file_starts: The first row of each of `files`, then the row count.
        chunk_starts: The same for the chunks.
        content_hashes: The hash of the row's normalised values.
        group_hashes: The hash of its group or id; None if the data has neither.
        id_hashes: The hash of its id, or 0 if that is missing; None unless the mode is `latest`.
        excluded_hashes: The hash of its excluded values; None without groups or such columns.
        label_hashes: The hash of its label, which is one term of the sum in `content_hashes`.
        times: Its time on `time_axis`; None without `data.time`.
        spill_directory: Where large arrays of hashes may be written; None to keep them in memory.
        notes: Sentences for the training report.
    """

    files: Sequence[SourceFile]
    file_starts: Ints
    chunk_starts: Ints
    content_hashes: Hashes
    group_hashes: Hashes | None
    id_hashes: Hashes | None
    excluded_hashes: Hashes | None
    label_hashes: Hashes
    is_labeled: Mask
    times: Floats | None
    time_axis: TimeAxis | None
    splits: SplitCodes
    spill_directory: Path | None
    notes: list[str] = field(default_factory=list)

    @property
    def is_kept(self) -> Mask:
        return self.splits != DataSplit.LEFT_OUT

    def exclude_rows(self, is_excluded: Mask, reason: str) -> None:
        """Leave out the rows that `is_excluded` marks, with a note that ends in `reason`."""
        if count := np.count_nonzero(is_excluded & self.is_kept):
            self.splits[is_excluded] = DataSplit.LEFT_OUT
            self.notes.append(f"Left out {count:,} rows {reason}.")

    def count_by_file(self, mask: Mask) -> Ints:
        """Return the number of rows that `mask` marks in each file."""
        return np.array([np.count_nonzero(file_mask) for file_mask in self.split_by_file(mask)])

    def split_by_file(self, values: np.ndarray) -> list[np.ndarray]:
        """Return a view of the per-row array `values` for each file."""
        return np.split(values, self.file_starts[1:-1])

    def split_by_chunk(self, values: np.ndarray) -> list[np.ndarray]:
        """Return a view of the per-row array `values` for each chunk."""
        return np.split(values, self.chunk_starts[1:-1])

    def expand_file_mask(self, file_mask: Sequence[bool] | Mask) -> Mask:
        """Return a mask of the rows of the files that `file_mask` marks."""
        return np.repeat(file_mask, np.diff(self.file_starts))


class _IndexedBatch(NamedTuple):
    """One batch's part of a `RowIndex`. `hashes` are keyed by that class's field names."""

    file_index: int
    hashes: dict[str, Hashes]
    is_labeled: Mask
    times: TimesByFormat


def build_row_index(
    files: Sequence[SourceFile],
    chunks: Sequence[InputChunk],
    settings: DataSettings,
    spill_directory: Path | None = None,
) -> RowIndex:
    """Read `chunks`, which cover `files`, and return their index with all rows in training."""
    buffers: dict[str, SpillBuffer] = defaultdict(partial(SpillBuffer, spill_directory))
    batches: list[_IndexedBatch] = []
    chunk_row_counts = []
    notes = []
    for chunk_batches, chunk_notes in distributed_imap(partial(_index_chunk, settings), chunks):
        for batch in chunk_batches:
            # Each array is released as soon as it has been copied to its buffer.
            for name in list(batch.hashes):
                buffers[name].append(batch.hashes.pop(name))
        batches += chunk_batches
        chunk_row_counts.append(sum(len(batch.is_labeled) for batch in chunk_batches))
        notes += chunk_notes
    # Memory use peaks in deduplication, which follows.
    pa.default_memory_pool().release_unused()
    hashes = {name: buffer.to_array() for name, buffer in buffers.items()}
    if not batches:
        raise InputError(f"{settings.source} has no rows. Point data.source at your records.")

    batch_row_counts = [len(batch.is_labeled) for batch in batches]
    file_indices = [batch.file_index for batch in batches]
    file_row_counts = np.bincount(file_indices, batch_row_counts, len(files)).astype(np.int64)
    times = None
    time_axis = None
    if settings.time:
        candidates = [batch.times for batch in batches]
        batch_times, time_axis = resolve_time_format(candidates, settings.time)
        times = np.concatenate(batch_times)
    return RowIndex(
        files,
        file_starts=np.cumsum([0, *file_row_counts]),
        chunk_starts=np.cumsum([0, *chunk_row_counts]),
        content_hashes=hashes["content_hashes"],
        group_hashes=hashes.get("group_hashes"),
        id_hashes=hashes.get("id_hashes"),
        excluded_hashes=hashes.get("excluded_hashes"),
        label_hashes=hashes["label_hashes"],
        is_labeled=np.concatenate([batch.is_labeled for batch in batches]),
        times=times,
        time_axis=time_axis,
        splits=np.zeros(sum(batch_row_counts), np.int8),
        spill_directory=spill_directory,
        notes=log_read_notes(notes),
    )


def require_table_column(table: pa.Table, name: str, setting: str) -> str:
    """Return the column of `table` that matches `name`, or raise an error that names `setting`."""
    return require_column(name, setting, table.column_names, get_table_origin(table))


def read_times(table: pa.Table, settings: DataSettings, local: bool = False) -> TimesByFormat:
    """Return the column `settings.time` of `table` in each format that fits it.

    Args:
        local: Whether dates are in each row's own time zone instead of UTC.
    """
    name = require_table_column(table, str(settings.time), "data.time")
    origin = get_table_origin(table)
    column = table[name]
    if not pa.types.is_temporal(column.type):
        column = pa.chunked_array([parse_table_labels(table, name, settings)])
    if column.null_count:
        raise InputError(
            f"{origin}: the time column {name!r} has missing values, so those rows cannot be put "
            "in order. Fill them in, or remove the rows."
        )
    if candidates := parse_time_candidates(column, settings.time_format, local):
        return candidates
    raise InputError(
        f"{origin}: the time column {name!r} cannot be read as numbers or as dates of one format "
        f"(it starts with {column[0].as_py()!r}). Set data.time_format, such as '%d.%m.%y'."
    )


def _index_chunk(
    settings: DataSettings, chunk: InputChunk
) -> tuple[list[_IndexedBatch], list[str]]:
    """Return the non-empty batches of `chunk`, indexed, and the readers' notes on its files."""
    notes: list[str] = []

    def iter_nonempty_batches() -> Iterator[tuple[int, pa.Table]]:
        for file_index, table in chunk.iter_batches(settings):
            notes.extend(get_read_notes(table))
            if table.num_rows:
                yield file_index, table

    batches = parallel_map(lambda batch: _index_batch(*batch, settings), iter_nonempty_batches())
    return batches, notes


def _index_batch(file_index: int, table: pa.Table, settings: DataSettings) -> _IndexedBatch:
    """Return the index of `table`. Its hashes are stored, so their values must never change."""

    def hash_identifiers(names: Sequence[str], setting: str) -> Hashes:
        table_names = [require_table_column(table, name, setting) for name in names]
        return hash_rows(table, table_names, settings, exact=True)

    is_labeled = np.ones(table.num_rows, bool)
    if settings.target:
        target = require_table_column(table, settings.target, "data.target")
        is_labeled = np.asarray(parse_table_labels(table, target, settings).is_valid())
    excluded_names = set(match_columns(settings.exclude, table.column_names).values())
    included_names = [name for name in table.column_names if name not in excluded_names]
    content_hashes = hash_rows(table, included_names, settings)
    hashes = {"label_hashes": hash_rows(table, settings.roles["target"], settings)}
    if settings.group_columns:
        setting = "data.group" if settings.group else "data.id"
        group_hashes = hash_identifiers(settings.group_columns, setting)
        content_hashes ^= group_hashes << np.uint64(1)
        # Rows with a missing id have the hash 0, and must not form one group.
        hashes["group_hashes"] = np.where(group_hashes == 0, content_hashes, group_hashes)
        if settings.exclude:
            hashes["excluded_hashes"] = hash_rows(table, settings.exclude, settings)
    hashes["content_hashes"] = content_hashes
    if settings.mode == "latest":
        hashes["id_hashes"] = hash_identifiers(settings.id, "data.id")
    times = read_times(table, settings) if settings.time else {}
    return _IndexedBatch(file_index, hashes, is_labeled, times)
