"""Score a whole file into a posterior table, streaming it in bounded memory."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parallel import get_cluster_map, parallel_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.ingestion.column_validation import reject_misspelled_columns
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import require_table_column
from bayes_tasks.io.read_log import get_read_notes
from bayes_tasks.io.readers import FileSegment, read_batches, split_into_segments
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.io.writers import TableWriter
from bayes_tasks.parsing.arrow_arrays import decode_dictionary
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import parse_column_numbers
from bayes_tasks.prediction.batch_validation import (
    find_empty_rows,
    validate_empty_rows,
    validate_required_columns,
)
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import get_posterior_column_names, score_partition
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from bayes_tasks.preprocessing.row_times import select_time_column

# The column of the prediction log that holds `data.weight`, in units of one record.
WEIGHT_COLUMN = "(weight)"


@dataclass(frozen=True)
class _BatchResult:
    """The result of scoring one batch of a file.

    Attributes:
        output: The passthrough columns and the posterior columns.
        prediction_log: The key columns, predicted class and probabilities, which `evaluate` needs.
        absent_columns: The model's columns that the batch lacks.
        empty_rows: The indices, within the batch, of the rows without any feature value.
    """

    output: pa.Table
    prediction_log: pa.Table
    statistics: ScoringStatistics
    absent_columns: Sequence[str]
    empty_rows: Ints


@dataclass(frozen=True)
class FileScorer:
    """A reference to a stored model, with its scoring settings; small enough to send to a worker.

    Attributes:
        digest: The hash of `model_directory`'s content, by which each process caches the model.
        version: The value of the output column `model_version`.
        allow_missing: The model's columns that a file may lack.
    """

    model_directory: Path
    digest: str
    version: str
    data: DataSettings
    settings: ClassifierSettings
    allow_missing: Sequence[str] = ()

    @property
    def model(self) -> Model:
        return _load_model(self.model_directory, self.digest)

    def validate_settings(self) -> None:
        """Raise InputError if no file could be scored with `data` and `settings`."""
        list_output_columns(self.model, self.data, self.settings)

    def score_file(self, file: SourceFile, output_path: Path) -> ScoringStatistics:
        """Write the posterior table of `file` to `output_path`, and return its statistics.

        If `data.id` is set, the prediction log is written to `get_predictions_path(output_path)`.

        Raises:
            InputError: If the file is a broken export. No output is left behind.
        """
        statistics = ScoringStatistics()
        empty_rows = [np.empty(0, np.int64)]
        absent_columns: Sequence[str] = ()
        # Both files go to the cache, whose checksums detect corruption by a power failure.
        with (
            TableWriter(
                output_path, durable=False, metadata=self._build_metadata()
            ) as output_writer,
            TableWriter(get_predictions_path(output_path), durable=False) as log_writer,
        ):
            for batch in self._iter_batch_results(file):
                first_row = statistics.row_count
                output = prepend_source_columns(batch.output, file, first_row)
                version = _make_constant_array(self.version, output.num_rows)
                output_writer.write(output.append_column("model_version", version))
                if self.data.id:
                    log_writer.write(batch.prediction_log)
                empty_rows.append(first_row + batch.empty_rows)
                absent_columns = batch.absent_columns
                statistics += batch.statistics
            row_count = statistics.row_count
            validate_required_columns(
                self.model,
                file.path,
                row_count,
                statistics.value_counts,
                absent_columns,
                self.allow_missing,
            )
            validate_empty_rows(
                self.model, file.path, row_count, np.concatenate(empty_rows), self.allow_missing
            )
        return statistics

    @property
    def _key_columns(self) -> list[str]:
        """The columns that hold a row's id, group, time and segments."""
        return [*self.data.id, *self.data.group, *self.data.roles["time"], *self.data.segments]

    def _build_metadata(self) -> dict[bytes, bytes]:
        """Return the Parquet metadata that records how and when a posterior table was computed."""
        metadata = {
            "bayes_tasks.model_version": self.version,
            "bayes_tasks.decision_rule": json.dumps(self.settings.dump_decision_rule()),
            "bayes_tasks.scored_at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        return {key.encode(): value.encode() for key, value in metadata.items()}

    def _iter_batch_results(self, file: SourceFile) -> Iterator[_BatchResult]:
        """Score the batches of `file` on a cluster or on threads, and yield them in order."""
        segments = split_into_segments(file)

        def track_progress[Item](items: Iterable[Item]) -> Iterator[Item]:
            for completed_count, item in enumerate(items):
                if completed_count:
                    report_progress(f"Scoring {file.name}", completed_count / len(segments))
                yield item

        if cluster_map := get_cluster_map(segments):
            return chain.from_iterable(track_progress(cluster_map(self._score_segment, segments)))
        # Threads take single batches, so that no whole segment's results wait in memory.
        tables = chain.from_iterable(map(self._read_segment, track_progress(segments)))
        return parallel_imap(self._score_table, tables)

    def _score_segment(self, segment: FileSegment) -> list[_BatchResult]:
        return [self._score_table(table) for table in self._read_segment(segment)]

    def _read_segment(self, segment: FileSegment) -> Iterator[pa.Table]:
        if self.model.baseline is None:
            # A misspelled variable of an imported network can be found only among all columns.
            return read_batches(segment, self.data, None)
        model_columns = self.model.schema.input_columns
        columns = [*model_columns, *self.data.passthrough_columns, *self._key_columns]
        columns += self.data.roles["weight"]
        if time_column := select_time_column(self.model.schema):
            columns.append(time_column.name)
        return read_batches(segment, self.data, columns)

    def _read_weights(self, table: pa.Table) -> Floats | None:
        """Return the row weights in `table`, with 1 for an invalid one; None if it has none."""
        column = self.model.schema.weight_column
        names = match_columns([column.name], table.column_names) if column else {}
        if not (column and names):
            return None
        weights = parse_column_numbers(table, names[column.name], self.data) / column.unit
        return np.where(np.isfinite(weights) & (weights >= 0), weights, 1.0)

    def _score_table(self, table: pa.Table) -> _BatchResult:
        model = self.model
        column_names = table.column_names
        if model.baseline is None:
            reject_misspelled_columns(model.schema, table, self.data, self.allow_missing)
        # Training rejects an invalid weight, but it has no effect on a prediction.
        weight_names = match_columns(self.data.roles["weight"], column_names).values()
        partition = model.schema.encode(table.drop_columns(list(weight_names)))
        weights = self._read_weights(table)
        partition = replace(partition, weights=weights)
        posteriors, statistics = score_partition(model, partition, self.settings, table)
        log_columns = {
            name: decode_dictionary(table[matched_name])
            for name, matched_name in match_columns(self._key_columns, column_names).items()
        }
        if weights is not None:
            log_columns[WEIGHT_COLUMN] = pa.array(weights)
        for name in ["prediction", *(f"p_{class_name}" for class_name in model.classes)]:
            log_columns[name] = posteriors[name]
        return _BatchResult(
            output=prepend_passthrough_columns(table, self.data, posteriors),
            prediction_log=pa.table(log_columns),
            statistics=statistics.model_copy(update={"notes": get_read_notes(table)}),
            absent_columns=model.schema.find_absent_columns(column_names),
            empty_rows=find_empty_rows(model, partition),
        )


def get_predictions_path(output_path: Path) -> Path:
    """Return the path of the prediction log that accompanies the table at `output_path`."""
    return output_path.with_suffix(".predictions.parquet")


def list_output_columns(
    model: Model, data: DataSettings, settings: ClassifierSettings
) -> list[str]:
    """Return the column names of a posterior table; raise InputError if a setting is invalid."""
    output_names = [*get_posterior_column_names(model, settings), "model_version"]
    validate_output_names(data, output_names)
    return ["source", "row", *data.passthrough_columns, *output_names]


def validate_output_names(settings: DataSettings, output_names: Sequence[str]) -> None:
    """Raise InputError if a passthrough column is named `source`, `row` or in `output_names`."""
    reserved_names = ["source", "row", *output_names]
    if conflicts := match_columns(settings.passthrough_columns, reserved_names):
        raise InputError(
            f"data.id or data.keep names {format_items(conflicts)}, which the output uses for a "
            "column of its own. Rename it in the input, or do not keep it."
        )


def prepend_passthrough_columns(
    input_table: pa.Table, settings: DataSettings, output: pa.Table
) -> pa.Table:
    """Return `output` preceded by the `data.id` and `data.keep` columns of `input_table`."""
    for index, name in enumerate(settings.passthrough_columns):
        setting = "data.id" if name in settings.id else "data.keep"
        values = decode_dictionary(input_table[require_table_column(input_table, name, setting)])
        # A column without any value may have the null type, which could not be read together with
        # the outputs of other runs.
        if pa.types.is_null(values.type):
            values = values.cast(pa.string())
        output = output.add_column(index, name, values)
    return output


def prepend_source_columns(output: pa.Table, file: SourceFile, first_row: int) -> pa.Table:
    """Return `output` preceded by the path of `file` and row numbers that start at `first_row`."""
    row_count = output.num_rows
    output = output.add_column(0, "source", _make_constant_array(file.path, row_count))
    return output.add_column(1, "row", pa.array(np.arange(first_row, first_row + row_count)))


@lru_cache(maxsize=2)
def _load_model(directory: Path, digest: str) -> Model:
    """Load the model in `directory`. `digest` serves only as a part of the cache key."""
    return Model.load(directory)


def _make_constant_array(value: str, length: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(length, np.int32), [value], safe=False)
