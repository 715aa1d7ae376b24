"""The ingest pipeline: streaming passes that index, profile and encode files or a table.

Code, date and text columns need one more pass, which samples them before the encoding.

If rows are held out, the data is encoded twice. The holdout model's schema is inferred from the
training rows alone, so that its metrics are unbiased. The final schema is inferred from all rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Hashes, Mask
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.variable import Variable
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.deduplication import deduplicate_files
from bayes_tasks.ingestion.encoded_data import EncodedData
from bayes_tasks.ingestion.encoder import ClassesByFile, encode_stages
from bayes_tasks.ingestion.feature_sampling import add_derived_features, assign_sampling_hashes
from bayes_tasks.ingestion.ingested_data import (
    HOLDOUT_DIRECTORY,
    IngestedData,
    IngestedFile,
    IngestSummary,
)
from bayes_tasks.ingestion.input_chunks import InputChunk, group_into_chunks
from bayes_tasks.ingestion.row_index import RowIndex, build_row_index
from bayes_tasks.ingestion.row_selection import RecencySettings, SplitOptions, select_rows
from bayes_tasks.ingestion.splits import (
    LABELED_SPLITS,
    DataSplit,
    assign_periods,
    compute_splitmix64,
    is_in_splits,
)
from bayes_tasks.ingestion.stage_inference import extend_stage, infer_stages
from bayes_tasks.ingestion.stages import AssignedChunk, EncodingStage
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.read_log import get_read_notes, log_read_notes
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings


def ingest_files(
    inputs: Sequence[InputFile],
    settings: DataSettings,
    output_directory: Path,
    recency: RecencySettings,
    split_options: SplitOptions,
    variables: Sequence[Variable] | None = None,
    previous: IngestedData | None = None,
) -> IngestedData:
    """Split the rows of `inputs`, infer the schemas, and encode the rows into `output_directory`.

    Args:
        variables: Those of an expert's network, which define the schema in place of inference.
        previous: The data that a model has been trained on, if `inputs` only add to it.
    """
    report_progress("Reading")
    distinct_inputs, input_chunks, row_index, group_hashes, cutoff_time = _select_file_rows(
        inputs, settings, output_directory.parent, recency, split_options, previous
    )
    chunks = _assign_chunks(row_index, input_chunks, settings)
    if recency.half_life and row_index.times is not None:
        chunk_ages = row_index.split_by_chunk(cutoff_time - row_index.times)
        chunks = [
            replace(chunk, weights=recency.compute_decay(row_index.time_axis, ages))
            for chunk, ages in zip(chunks, chunk_ages, strict=True)
        ]

    if previous:
        stages = [extend_stage(chunks, previous.schema)]
    else:
        stages = infer_stages(chunks, variables, with_final=not split_options.fold)
        chunks = assign_sampling_hashes(chunks, stages, row_index, group_hashes)
        stages = add_derived_features(chunks, stages)
    if len(stages) > 1:
        stages[0] = replace(stages[0], directory=output_directory / HOLDOUT_DIRECTORY)
    stages[-1] = replace(stages[-1], directory=output_directory)
    _, classes_by_file = encode_stages(chunks, stages)
    _validate_shared_classes(classes_by_file, row_index, settings)
    for input_file in distinct_inputs:
        input_file.check_unchanged()

    ingested = IngestedData(output_directory)
    ingested.row_log.write(row_index, group_hashes)
    ingested.write_summary(_build_summary(inputs, distinct_inputs, row_index, cutoff_time))
    return ingested


def index_files(
    inputs: Sequence[InputFile], settings: DataSettings, directory: Path, recency: RecencySettings
) -> IngestedData:
    """Write only the row log and the summary of `ingest_files` into the empty `directory`."""
    distinct_inputs, _, row_index, group_hashes, cutoff_time = _select_file_rows(
        inputs, settings, directory, recency, SplitOptions(), None
    )
    ingested = IngestedData(directory)
    ingested.row_log.write(row_index, group_hashes)
    ingested.write_summary(_build_summary(inputs, distinct_inputs, row_index, cutoff_time))
    return ingested


def ingest_table(
    table: pa.Table, settings: DataSettings, variables: Sequence[Variable] | None = None
) -> list[EncodedData]:
    """Ingest `table` in memory. Return its holdout encoding, if any, and then its final one.

    Args:
        variables: Those of an expert's network, which define the schema in place of inference.
    """
    input_chunk = InputChunk.from_table(table)
    stages = None
    # Hashing every value costs more than fitting a simple model, so it is skipped if possible.
    has_holdout = settings.test_share or settings.validation_share
    if not (has_holdout or settings.group_columns or settings.time):
        chunks = [_assign_to_training(input_chunk, table.num_rows, settings)]
        stages = infer_stages(chunks, variables)
        if not stages[0].candidates:
            return encode_stages(chunks, stages)[0]

    row_index = build_row_index([input_chunk.get_file(0)], [input_chunk], settings)
    group_hashes, _ = select_rows(row_index, settings, RecencySettings(), SplitOptions(), None)
    chunks = _assign_chunks(row_index, [input_chunk], settings)
    if stages is None or (row_index.splits != DataSplit.TRAINING).any():
        stages = infer_stages(chunks, variables)
    chunks = assign_sampling_hashes(chunks, stages, row_index, group_hashes)
    return encode_stages(chunks, add_derived_features(chunks, stages))[0]


def preview_schema(files: Sequence[SourceFile], settings: SchemaSettings) -> tuple[Schema, int]:
    """Return the schema for training on all rows of `files`, duplicates too, and the row count."""
    data_settings = DataSettings.parse(settings.model_dump(exclude_unset=True))
    segments = [segment for chunk in group_into_chunks(files) for segment in chunk.segments]
    input_chunk = InputChunk(segments, cache_capacity=0)
    profile = TableProfile()
    for _, table in input_chunk.iter_batches(settings):
        log_read_notes(get_read_notes(table))
        profile += TableProfile.from_table(table, settings)

    row_count = profile.row_count
    hashes = compute_splitmix64(np.arange(row_count, dtype=np.uint64), 0).astype(np.uint16)
    chunk = _assign_to_training(input_chunk, row_count, data_settings)
    stage = EncodingStage.from_profile(profile, profile, settings)
    (stage,) = add_derived_features([replace(chunk, sampling_hashes=hashes)], [stage])
    return stage.schema, row_count


def iter_raw_batches(
    ingested: IngestedData, inputs: Sequence[InputFile], settings: DataSettings, row_mask: Mask
) -> Iterator[pa.Table]:
    """Read `inputs` again, and yield the rows that `row_mask` marks in the log of `ingested`."""
    input_by_path = {input_file.path: input_file for input_file in inputs}
    read_inputs = [input_by_path[path] for path in ingested.summary.read]
    start = 0
    for chunk in group_into_chunks([input_file.file for input_file in read_inputs]):
        for _, table in chunk.iter_batches(settings):
            batch_mask = row_mask[start : start + table.num_rows]
            start += table.num_rows
            if batch_mask.any():
                yield table.filter(batch_mask)
    for input_file in read_inputs:
        input_file.check_unchanged()


def _select_file_rows(
    inputs: Sequence[InputFile],
    settings: DataSettings,
    spill_directory: Path,
    recency: RecencySettings,
    split_options: SplitOptions,
    previous: IngestedData | None,
) -> tuple[list[InputFile], list[InputChunk], RowIndex, Hashes, float]:
    """Return the distinct `inputs`, their chunks and row index, and the result of `select_rows`."""
    distinct_inputs, notes = deduplicate_files(inputs, settings)
    files = [input_file.file for input_file in distinct_inputs]
    input_chunks = group_into_chunks(files)
    row_index = build_row_index(files, input_chunks, settings, spill_directory)
    row_index.notes += notes
    digests = [input_file.digest for input_file in distinct_inputs]
    group_hashes, cutoff_time = select_rows(
        row_index, settings, recency, split_options, previous, digests
    )
    return distinct_inputs, input_chunks, row_index, group_hashes, cutoff_time


def _assign_to_training(chunk: InputChunk, row_count: int, settings: DataSettings) -> AssignedChunk:
    return AssignedChunk(0, chunk, settings, np.full(row_count, DataSplit.TRAINING, np.int8))


def _assign_chunks(
    row_index: RowIndex, input_chunks: Sequence[InputChunk], settings: DataSettings
) -> list[AssignedChunk]:
    """Return each of `input_chunks` with its rows' splits, groups and periods from `row_index`."""
    all_periods = None
    if row_index.times is not None:
        is_labeled = is_in_splits(row_index.splits, LABELED_SPLITS)
        all_periods = assign_periods(row_index.times, is_labeled, row_index.group_hashes)
    chunks = []
    for index, (start, stop) in enumerate(pairwise(row_index.chunk_starts)):
        splits = row_index.splits[start:stop]
        groups = None if row_index.group_hashes is None else row_index.group_hashes[start:stop]
        periods = None if all_periods is None else all_periods[start:stop]
        chunks.append(AssignedChunk(index, input_chunks[index], settings, splits, groups, periods))
    return chunks


def _validate_shared_classes(
    classes_by_file: ClassesByFile, row_index: RowIndex, settings: DataSettings
) -> None:
    """Reject a file that no chain of shared classes connects to the largest file.

    Such files usually label the same classes differently.
    """
    row_counts = np.diff(row_index.file_starts)
    file_indices = [index for index, classes in classes_by_file.items() if classes]
    file_indices.sort(key=lambda index: -row_counts[index])
    if not file_indices:
        return
    connected = set(classes_by_file[file_indices[0]])
    while overlapping := [
        classes
        for classes in classes_by_file.values()
        if classes & connected and not classes <= connected
    ]:
        connected = connected.union(*overlapping)

    largest_file = row_index.files[file_indices[0]]
    for index in file_indices:
        isolated = sorted(classes_by_file[index] - connected - set(settings.accept_classes))
        if isolated:
            raise InputError(
                f"{row_index.files[index].path} has the classes {format_items(isolated)}, but "
                f"{largest_file.name} has {format_items(sorted(connected))}. If they are other "
                "spellings, map them in data.classes, as in "
                f"{{{isolated[0]!r}: {min(connected)!r}}}; if they really differ, list them in "
                "data.accept_classes."
            )


def _build_summary(
    inputs: Sequence[InputFile],
    read_inputs: Sequence[InputFile],
    row_index: RowIndex,
    cutoff_time: float,
) -> IngestSummary:
    """Return the summary of all `inputs`, of which `row_index` covers `read_inputs`."""
    read_paths = [input_file.path for input_file in read_inputs]
    labeled_counts = row_index.count_by_file(row_index.is_kept & row_index.is_labeled)
    labeled_count_by_path = dict(zip(read_paths, labeled_counts.tolist(), strict=True))
    pending_paths = set()
    if row_index.times is not None:
        recent_counts = row_index.count_by_file(row_index.times > cutoff_time)
        pending_paths = {read_paths[index] for index in np.flatnonzero(recent_counts)}
    files = [
        IngestedFile(
            path=input_file.path,
            digest=input_file.digest,
            rows=labeled_count_by_path.get(input_file.path, 0),
            pending=input_file.path in pending_paths,
        )
        for input_file in inputs
    ]
    return IngestSummary(
        files=files,
        read=read_paths,
        rows={split.name: np.count_nonzero(row_index.splits == split) for split in DataSplit},
        clock=row_index.time_axis,
        until=None if row_index.times is None else cutoff_time,
        notes=row_index.notes,
    )
