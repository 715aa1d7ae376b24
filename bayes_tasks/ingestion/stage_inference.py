"""The profiling pass, and the inference of each stage's schema from its profile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from bayes_tasks.core.parallel import distributed_imap, parallel_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.variable import Variable
from bayes_tasks.ingestion.column_validation import reject_misspelled_columns
from bayes_tasks.ingestion.private_states import find_public_labels
from bayes_tasks.ingestion.splits import (
    HELD_OUT_SPLITS,
    LABELED_SPLITS,
    DataSplit,
    is_in_splits,
)
from bayes_tasks.ingestion.stages import AssignedChunk, ChunkBatch, EncodingStage
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema


class _SplitProfiles(NamedTuple):
    training: TableProfile
    held_out: TableProfile


def infer_stages(
    chunks: Sequence[AssignedChunk], variables: Sequence[Variable] | None, with_final: bool = True
) -> list[EncodingStage]:
    """Return the stage of the training rows and, if any rows are held out, the final stage.

    Args:
        variables: Those of an expert's network, which define the schema in place of a profile.
        with_final: If False, only the first stage is returned.
    """
    settings = chunks[0].settings
    has_held_out_rows = any(is_in_splits(chunk.splits, HELD_OUT_SPLITS).any() for chunk in chunks)
    has_final_stage = has_held_out_rows and with_final
    if variables:
        schema = Schema.from_variables(variables, settings.target, settings)
        for chunk in chunks:
            for batch in chunk.iter_batches():
                reject_misspelled_columns(schema, batch.table, settings)
        stages = [EncodingStage(schema)]
        if has_final_stage:
            stages.append(EncodingStage(schema, is_final=True))
        return stages

    report_progress("Profiling the columns")
    training, held_out = reduce(_add_profiles, distributed_imap(_profile_chunk, chunks))
    all_rows = training + held_out if has_held_out_rows else training
    profiles = [training, all_rows] if has_final_stage else [training]
    stages = [EncodingStage.from_profile(profile, all_rows, settings) for profile in profiles]
    if public_labels := find_public_labels(chunks, [stage.schema for stage in stages]):
        profiles = [replace(profile, public_labels=public_labels) for profile in profiles]
        stages = [EncodingStage.from_profile(profile, all_rows, settings) for profile in profiles]
    stages[-1] = replace(stages[-1], is_final=has_final_stage)
    return stages


def extend_stage(chunks: Sequence[AssignedChunk], schema: Schema) -> EncodingStage:
    """Return the stage of an update, in which `schema` has the new states of `chunks`."""

    def extend_schema(public_labels: dict[str, set[str]]) -> Schema:
        tables = (table for chunk in chunks for table in chunk.iter_split_tables(LABELED_SPLITS))
        return schema.extend_states(tables, chunks[0].settings.min_state_rows, public_labels)

    extended = extend_schema({})
    if extended != schema and (public_labels := find_public_labels(chunks, [extended])):
        extended = extend_schema(public_labels)
    return EncodingStage(extended)


def _add_profiles(first: _SplitProfiles, second: _SplitProfiles) -> _SplitProfiles:
    return _SplitProfiles(first.training + second.training, first.held_out + second.held_out)


def _profile_chunk(chunk: AssignedChunk) -> _SplitProfiles:
    """Return the profiles of the training rows and of the held-out rows of `chunk`."""

    def profile_batch(batch: ChunkBatch) -> _SplitProfiles:
        training_table = chunk.filter_batch(batch, [DataSplit.TRAINING])
        training = TableProfile.from_table(training_table, chunk.settings)
        if not is_in_splits(chunk.splits[batch.rows], HELD_OUT_SPLITS).any():
            return _SplitProfiles(training, TableProfile())
        held_out_table = chunk.filter_batch(batch, HELD_OUT_SPLITS)
        return _SplitProfiles(training, TableProfile.from_table(held_out_table, chunk.settings))

    return reduce(_add_profiles, parallel_imap(profile_batch, chunk.iter_batches()))
