"""The pass that samples the code, date and text columns, in order to derive features from them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Hashes
from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.duplicates import are_equal_rows_duplicates
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import RowIndex
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit, compute_splitmix64, is_in_splits
from bayes_tasks.ingestion.stages import SAMPLING_HASH_RANGE, AssignedChunk, EncodingStage
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.dates import append_zone_name
from bayes_tasks.parsing.parsed_column import ParsedColumn, parse_weights
from bayes_tasks.preprocessing.columns import Column, DateColumn, NumericColumn
from bayes_tasks.preprocessing.feature_extraction.cross_validation import FoldedLabels
from bayes_tasks.preprocessing.feature_extraction.extractor import extract_features
from bayes_tasks.preprocessing.feature_extraction.lexicon import (
    ENCODING_FOLD_COUNT,
    find_period_folds,
)
from bayes_tasks.preprocessing.feature_extraction.sample import ExtractionSample
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline
from bayes_tasks.preprocessing.schema import Schema

_MAX_SAMPLE_ROWS = 2_000_000
_MAX_SAMPLE_BYTES = 150_000_000


class _SampledRows(NamedTuple):
    """A sample of labelled rows.

    Attributes:
        values: The candidate columns as canonical labels, with null for missing values.
        metadata: The columns `label` (the class code), `weight`, `sampling_hash`, `record_hash`
            and `split`, and `time` if the rows have one.
    """

    values: pa.Table
    metadata: pa.Table


def assign_sampling_hashes(
    chunks: Sequence[AssignedChunk],
    stages: Sequence[EncodingStage],
    row_index: RowIndex,
    group_hashes: Hashes,
) -> list[AssignedChunk]:
    """Return `chunks` with hashes and timelines, if any of `stages` has candidate columns.

    The rows of a group share their sampling hash, and so do duplicates of a row.
    """
    if not any(stage.candidates for stage in stages):
        return list(chunks)
    # With a single feature, equal rows are no evidence of duplication.
    has_several_features = len(stages[0].schema.columns) > 2
    keys = group_hashes
    if row_index.group_hashes is None and has_several_features and _has_duplicates(row_index):
        keys = row_index.content_hashes
    hashes = compute_splitmix64(keys, chunks[0].settings.seed + 1).astype(np.uint16)
    record_hashes = row_index.content_hashes if row_index.group_hashes is None else group_hashes
    timelines = _split_timeline(row_index, chunks[0].settings)
    return [
        replace(chunk, sampling_hashes=sampling, record_hashes=records, timeline=timeline)
        for chunk, sampling, records, timeline in zip(
            chunks,
            row_index.split_by_chunk(hashes),
            row_index.split_by_chunk(record_hashes),
            timelines,
            strict=True,
        )
    ]


def add_derived_features(
    chunks: Sequence[AssignedChunk], stages: Sequence[EncodingStage]
) -> list[EncodingStage]:
    """Return `stages`, each with the derived features that predict on its own training rows."""
    candidates = {column.name: column for stage in stages for column in stage.candidates}
    if not candidates:
        return list(stages)
    report_progress("Learning from codes, dates and text")
    labeled_count = sum(
        np.count_nonzero(is_in_splits(chunk.splits, LABELED_SPLITS)) for chunk in chunks
    )
    bytes_per_row = max(stage.bytes_per_row for stage in stages)
    fraction = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_BYTES / bytes_per_row) / labeled_count
    sample_chunk = partial(_sample_chunk, stages[-1].schema, list(candidates.values()), fraction)
    sample = _concatenate_samples(list(distributed_imap(sample_chunk, chunks)))
    extended_stages = []
    for stage in stages:
        pa.default_memory_pool().release_unused()
        extended_stages.append(_extract_stage_features(stage, sample, chunks[0]))
    del sample
    pa.default_memory_pool().release_unused()
    return extended_stages


def _split_timeline(row_index: RowIndex, settings: DataSettings) -> Sequence[Timeline | None]:
    """Return the timeline of each chunk of `row_index`; None without `settings.time`."""
    if row_index.times is None or row_index.time_axis is None:
        return [None] * (len(row_index.chunk_starts) - 1)
    label_delay = 0.0
    if settings.label_delay:
        label_delay = row_index.time_axis.convert_duration(settings.label_delay)
    return [Timeline(times, label_delay) for times in row_index.split_by_chunk(row_index.times)]


def _has_duplicates(row_index: RowIndex) -> bool:
    """Return whether equal rows have equal labels so often that they must be duplicates."""
    is_usable = row_index.is_kept & row_index.is_labeled
    label_hashes = row_index.label_hashes[is_usable]
    feature_hashes = row_index.content_hashes[is_usable] - label_hashes
    return are_equal_rows_duplicates(feature_hashes, label_hashes)


def _concatenate_samples(samples: Sequence[_SampledRows]) -> _SampledRows:
    values = pa.concat_tables(sample.values for sample in samples)
    return _SampledRows(values, pa.concat_tables(sample.metadata for sample in samples))


def _sample_chunk(
    schema: Schema, columns: Sequence[Column], fraction: float, chunk: AssignedChunk
) -> _SampledRows:
    """Return `columns` for about `fraction` of the labelled rows of `chunk`."""
    assert chunk.sampling_hashes is not None
    target = schema.target_column
    weight_column = schema.weight_column
    names = [column.name for column in (target, weight_column, *columns) if column]
    record_hashes = chunk.sampling_hashes if chunk.record_hashes is None else chunk.record_hashes
    samples = []
    for _, batch_table, rows in chunk.iter_batches():
        splits = chunk.splits[rows]
        hashes = chunk.sampling_hashes[rows]
        is_labeled = is_in_splits(splits, LABELED_SPLITS)
        is_sampled = is_labeled & (hashes < fraction * SAMPLING_HASH_RANGE)
        table_names = match_columns(names, batch_table.column_names)
        table = batch_table.select(list(table_names.values())).filter(is_sampled)

        labels = np.empty(table.num_rows, np.int16)
        target.encode(target.get_values(table, table_names[target.name]), out=labels)
        weights = np.ones(table.num_rows)
        if chunk.weights is not None:
            weights = chunk.weights[rows][is_sampled]
        if weight_column:
            weight_values = weight_column.get_values(table, table_names[weight_column.name])
            weights = weights * parse_weights(weight_values) / weight_column.unit
        values = {
            column.name: _read_canonical_labels(column, table, table_names.get(column.name))
            for column in columns
        }
        metadata = {
            "label": labels,
            "weight": weights,
            "sampling_hash": hashes[is_sampled],
            "record_hash": record_hashes[rows][is_sampled],
            "split": splits[is_sampled],
        }
        if chunk.timeline:
            metadata["time"] = chunk.timeline.times[rows][is_sampled]
        samples.append(_SampledRows(pa.table(values), pa.table(metadata)))
    return _concatenate_samples(samples)


def _read_canonical_labels(column: Column, table: pa.Table, name: str | None) -> pa.Array:
    """Return each row's label in the column `name` of `table`; all null if `name` is None."""
    if name is None:
        return pa.nulls(table.num_rows, pa.string())
    rules = column.rules.with_table_metadata(table, name)
    values = ParsedColumn(table[name], rules, factorize=True)
    is_numeric = isinstance(column, NumericColumn | DateColumn)
    is_missing = values.numeric_missing_mask if is_numeric else values.missing_mask
    labels = values.labels
    if isinstance(column, DateColumn) or column.role == "time":
        labels = append_zone_name(labels, values.values.type)
    return values.expand_array_to_rows(labels, is_missing)


def _extract_stage_features(
    stage: EncodingStage, sample: _SampledRows, first_chunk: AssignedChunk
) -> EncodingStage:
    """Return `stage` with the features that are extracted from its training rows in `sample`."""
    labels = sample.metadata["label"].to_numpy()
    weights = sample.metadata["weight"].to_numpy()
    hashes = sample.metadata["sampling_hash"].to_numpy()
    splits = sample.metadata["split"].to_numpy()
    is_training = is_in_splits(splits, stage.split_members[DataSplit.TRAINING])
    rows = np.flatnonzero(is_training & (labels >= 0) & (weights > 0))
    if not (stage.candidates and len(rows)):
        return stage
    # In the order of their hashes, the first rows are a random sample in any order of the files.
    rows = rows[np.argsort(hashes[rows], kind="stable")]

    schema = stage.schema
    classes = schema.target_column.states
    positive_code = classes.index(schema.positive) if schema.positive else None
    folds = hashes[rows].astype(np.int64) % ENCODING_FOLD_COUNT
    timeline = None
    if first_chunk.timeline:
        times = sample.metadata["time"].to_numpy()[rows]
        # No row of a single snapshot has an earlier one, so those keep their random folds.
        if np.ptp(times):
            timeline = first_chunk.timeline._replace(times=times)
            folds = find_period_folds(timeline.fold_starts, times)
    folded_labels = FoldedLabels.from_labels(
        labels[rows], weights[rows], folds, len(classes), positive_code
    )
    record_hashes = sample.metadata["record_hash"].to_numpy()[rows]
    settings = first_chunk.settings
    extraction_sample = ExtractionSample(
        schema, sample.values.take(rows), folded_labels, record_hashes, timeline, settings
    )
    return EncodingStage(
        extract_features(extraction_sample, stage.candidates, settings.time_format),
        stage.directory,
        stage.is_final,
        out_of_fold_weights=extraction_sample.token_weights,
    )
