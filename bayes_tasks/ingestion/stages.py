"""The encodings that ingest produces, and the chunks of rows that it encodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Floats, Hashes
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.input_chunks import InputChunk
from bayes_tasks.ingestion.splits import (
    LABELED_SPLITS,
    DataSplit,
    SplitCodes,
    is_in_splits,
)
from bayes_tasks.preprocessing.columns import Column
from bayes_tasks.preprocessing.feature_extraction.candidates import (
    estimate_bytes_per_row,
    find_candidate_columns,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import TrainingWeights
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import infer_schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

SAMPLING_HASH_RANGE = 1 << 16


class ChunkBatch(NamedTuple):
    """A `table` from the file `file_index`, and the slice of its `rows` within the chunk."""

    file_index: int
    table: pa.Table
    rows: slice


@dataclass(frozen=True)
class AssignedChunk:
    """The input chunk at position `index`, with arrays that have an entry for each of its rows.

    Attributes:
        groups: The group hashes; None if the data has neither `data.group` nor `data.id`.
        periods: As in `Partition`.
        weights: The decay by age; None without `retrain.half_life`.
        sampling_hashes: Below `SAMPLING_HASH_RANGE` and equal within a group. They determine the
            sample and the folds of feature extraction.
        record_hashes: Equal within a group or, without groups, among equal rows.
        timeline: The times of the rows; None without `data.time`.
    """

    index: int
    chunk: InputChunk
    settings: DataSettings
    splits: SplitCodes
    groups: Hashes | None = None
    periods: Hashes | None = None
    weights: Floats | None = None
    sampling_hashes: NDArray[np.uint16] | None = None
    record_hashes: Hashes | None = None
    timeline: Timeline | None = None

    def iter_batches(self) -> Iterator[ChunkBatch]:
        start = 0
        for file_index, table in self.chunk.iter_batches(self.settings):
            stop = start + table.num_rows
            yield ChunkBatch(file_index, table, slice(start, stop))
            start = stop

    def iter_split_tables(self, splits: Sequence[DataSplit]) -> Iterator[pa.Table]:
        """Yield each batch's rows that are in one of `splits`."""
        for batch in self.iter_batches():
            yield self.filter_batch(batch, splits)

    def filter_batch(self, batch: ChunkBatch, splits: Sequence[DataSplit]) -> pa.Table:
        """Return the rows of `batch` that are in one of `splits`."""
        is_selected = is_in_splits(self.splits[batch.rows], splits)
        return batch.table if is_selected.all() else batch.table.filter(is_selected)


@dataclass(frozen=True)
class EncodingStage:
    """One encoding of the rows: for the holdout model, or for the final model.

    Attributes:
        directory: Where the blocks are written; None to keep them in memory.
        is_final: Whether the held-out rows are merged into the training split.
        candidates: The columns on which feature extraction is yet to be tried.
        bytes_per_row: The approximate size of `candidates`.
        out_of_fold_weights: By column name, what scores training rows without their own labels.
    """

    schema: Schema
    directory: Path | None = None
    is_final: bool = False
    candidates: Sequence[Column] = ()
    bytes_per_row: float = 0.0
    out_of_fold_weights: Mapping[str, TrainingWeights] = field(default_factory=dict)

    @classmethod
    def from_profile(
        cls, profile: TableProfile, class_profile: TableProfile, settings: SchemaSettings
    ) -> Self:
        """Return the stage for the training rows' `profile` and the classes of `class_profile`."""
        schema = infer_schema(profile, settings, class_profile)
        candidates = find_candidate_columns(schema, profile, settings)
        bytes_per_row = estimate_bytes_per_row(candidates, profile)
        return cls(schema, candidates=candidates, bytes_per_row=bytes_per_row)

    @property
    def split_members(self) -> dict[DataSplit, Sequence[DataSplit]]:
        """For each split of this stage's output, the assigned splits whose rows it receives."""
        if not self.is_final:
            return {split: [split] for split in (*LABELED_SPLITS, DataSplit.UNLABELLED)}
        return {
            DataSplit.TRAINING: LABELED_SPLITS,
            DataSplit.UNLABELLED: (DataSplit.UNLABELLED, DataSplit.UNLABELLED_HELD_OUT),
        }
