"""The pass that encodes the rows with each stage's schema, into blocks by split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import UNSEEN, Codes
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parallel import distributed_imap, parallel_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Partition
from bayes_tasks.ingestion.encoded_data import (
    MAX_PARTITION_VALUES,
    RESCORED_SAMPLE,
    SCHEMA_FILE,
    TESTED_SAMPLE,
    Block,
    EncodedData,
    StoredBlock,
)
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit, is_in_splits
from bayes_tasks.ingestion.stages import (
    SAMPLING_HASH_RANGE,
    AssignedChunk,
    ChunkBatch,
    EncodingStage,
)
from bayes_tasks.preprocessing.columns import VariableColumn
from bayes_tasks.preprocessing.feature_extraction.feature_reader import OutOfFoldWeights
from bayes_tasks.preprocessing.feature_extraction.lexicon import ENCODING_FOLD_COUNT
from bayes_tasks.preprocessing.row_times import read_row_times

# The approximate limits on the rows of `EncodedData.samples`.
_RESCORED_ROWS = 10_000
_TESTED_ROWS = 50_000

# The classes that occur in each file, by file index.
type ClassesByFile = dict[int, set[str]]


class _Destination(NamedTuple):
    """A stage and one of its splits, or the name of one of its samples."""

    stage_index: int
    split: DataSplit | str


class _EncodedBatch(NamedTuple):
    file_index: int
    classes: set[str]
    partitions: dict[_Destination, Partition]


def encode_stages(
    chunks: Sequence[AssignedChunk], stages: Sequence[EncodingStage]
) -> tuple[list[EncodedData], ClassesByFile]:
    """Return the rows of `chunks` in the encoding of each of `stages`, and each file's classes."""
    for stage in stages:
        if stage.directory:
            stage.directory.mkdir(exist_ok=True)
            schema_json = stage.schema.model_dump_json(indent=1)
            (stage.directory / SCHEMA_FILE).write_text(schema_json, "utf-8")
    encodings = [
        EncodedData(stage.schema, defaultdict(list), defaultdict(list)) for stage in stages
    ]
    classes_by_file: ClassesByFile = defaultdict(set)
    labeled_count = sum(
        np.count_nonzero(is_in_splits(chunk.splits, LABELED_SPLITS)) for chunk in chunks
    )
    test_count = sum(np.count_nonzero(chunk.splits == DataSplit.TEST) for chunk in chunks)
    fractions = {
        RESCORED_SAMPLE: _RESCORED_ROWS / max(labeled_count, _RESCORED_ROWS),
        TESTED_SAMPLE: _TESTED_ROWS / max(test_count, _TESTED_ROWS),
    }
    results = distributed_imap(partial(_encode_chunk, stages, fractions), chunks)
    for finished_count, (blocks, chunk_classes) in enumerate(results, start=1):
        report_progress("Encoding", finished_count / len(chunks))
        for (stage_index, split), block in blocks:
            encoding = encodings[stage_index]
            (encoding.samples[split] if isinstance(split, str) else encoding.blocks[split]).append(
                block
            )
        for file_index, classes in chunk_classes.items():
            classes_by_file[file_index] |= classes
    return encodings, classes_by_file


def _encode_chunk(
    stages: Sequence[EncodingStage], sample_fractions: dict[str, float], chunk: AssignedChunk
) -> tuple[list[tuple[_Destination, Block]], ClassesByFile]:
    """Return the blocks of `chunk`, each with its destination, and the classes of its files."""
    blocks: list[tuple[_Destination, Block]] = []
    classes_by_file: ClassesByFile = defaultdict(set)
    buffers: dict[_Destination, list[Partition]] = defaultdict(list)

    def flush_buffer(destination: _Destination) -> None:
        partition = Partition.concatenate(buffers.pop(destination))
        block: Block = partition
        if directory := stages[destination.stage_index].directory:
            split = destination.split
            prefix = split if isinstance(split, str) else split.name
            name = f"{prefix.lower()}-{chunk.index:06}-{len(blocks):06}"
            block = StoredBlock.from_partition(partition, directory / name)
        blocks.append((destination, block))

    encode_batch = partial(_encode_batch, stages, sample_fractions, chunk)
    for batch in parallel_imap(encode_batch, chunk.iter_batches()):
        classes_by_file[batch.file_index] |= batch.classes
        for destination, partition in batch.partitions.items():
            buffers[destination].append(partition)
            value_count = sum(buffered.codes.size for buffered in buffers[destination])
            if value_count >= MAX_PARTITION_VALUES:
                flush_buffer(destination)
    for destination in list(buffers):
        flush_buffer(destination)
    return blocks, classes_by_file


def _encode_batch(
    stages: Sequence[EncodingStage],
    sample_fractions: dict[str, float],
    chunk: AssignedChunk,
    batch: ChunkBatch,
) -> _EncodedBatch:
    """Return the rows of `batch` by stage and split, and the classes that occur in it."""
    splits = chunk.splits[batch.rows]
    classes: set[str] = set()
    partitions = {}
    for stage_index, stage in enumerate(stages):
        schema = stage.schema
        partition = schema.encode(batch.table, _select_weight_sets(stage, chunk, batch.rows))
        if chunk.weights is not None:
            weights = partition.row_weights * chunk.weights[batch.rows]
            partition = replace(partition, weights=weights)
        if chunk.groups is not None:
            partition = replace(partition, groups=chunk.groups[batch.rows])
        if chunk.periods is not None:
            partition = replace(partition, periods=chunk.periods[batch.rows])
        if stage is stages[-1] and schema.target is not None:
            partition = replace(partition, times=read_row_times(schema, batch.table))
            class_codes = partition.codes[schema.target][is_in_splits(splits, LABELED_SPLITS)]
            path = chunk.chunk.get_file(batch.file_index).path
            classes = _find_present_classes(class_codes, schema.target_column, path)
        for split, members in stage.split_members.items():
            is_member = is_in_splits(splits, members)
            if is_member.any():
                split_partition = partition if is_member.all() else partition.take_rows(is_member)
                partitions[_Destination(stage_index, split)] = split_partition
        if stage_index > 0:
            draws = np.random.default_rng([chunk.index, batch.rows.start]).random(len(splits))
            is_sampled = (splits == DataSplit.TEST) & (draws < sample_fractions[TESTED_SAMPLE])
            if is_sampled.any():
                partitions[_Destination(stage_index, TESTED_SAMPLE)] = partition.take_rows(
                    is_sampled
                )
    if stages[-1].out_of_fold_weights and chunk.sampling_hashes is not None:
        max_hash = sample_fractions[RESCORED_SAMPLE] * SAMPLING_HASH_RANGE
        is_sampled = chunk.sampling_hashes[batch.rows] < max_hash
        sample = batch.table.filter(is_sampled & is_in_splits(splits, LABELED_SPLITS))
        if sample.num_rows:
            destination = _Destination(len(stages) - 1, RESCORED_SAMPLE)
            partitions[destination] = stages[-1].schema.encode(sample)
    return _EncodedBatch(batch.file_index, classes, partitions)


def _select_weight_sets(
    stage: EncodingStage, chunk: AssignedChunk, rows: slice
) -> OutOfFoldWeights | None:
    """Return token weights for `rows` that were fitted without the label of a row or its group."""
    if not stage.out_of_fold_weights or chunk.sampling_hashes is None:
        return None
    is_training = is_in_splits(chunk.splits[rows], stage.split_members[DataSplit.TRAINING])
    folds = chunk.sampling_hashes[rows] % ENCODING_FOLD_COUNT
    # The set after those of the folds is fitted on all training rows.
    set_indices = np.where(is_training, folds, ENCODING_FOLD_COUNT)
    times = chunk.timeline.times[rows] if chunk.timeline else None
    return OutOfFoldWeights(stage.out_of_fold_weights, set_indices, times)


def _find_present_classes(codes: Codes, target: VariableColumn, path: str) -> set[str]:
    """Return the classes among `codes`. Raise an error that names `path` if any is UNSEEN."""
    counts = np.bincount(codes - UNSEEN, minlength=len(target.states) - UNSEEN)
    unseen_count, _, *class_counts = counts
    if unseen_count:
        raise InputError(
            f"{path}: {unseen_count:,} rows have a value of {target.name!r} other than "
            f"{format_items(target.states)}. Map it in data.classes."
        )
    return {state for state, count in zip(target.states, class_counts, strict=True) if count}
