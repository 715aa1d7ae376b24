"""Loading of past predictions from the prediction log, for the join with their outcomes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.evaluation.segments import get_segment_values
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import read_times
from bayes_tasks.ingestion.splits import is_in_sorted
from bayes_tasks.ingestion.time_axis import resolve_local_dates, resolve_time_format
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import read_batches
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import parse_column_labels, parse_column_numbers
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.prediction.file_scorer import WEIGHT_COLUMN
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.store.ledger import FileEntry, FileRecord
from bayes_tasks.store.location import PREDICTIONS_DIRECTORY
from bayes_tasks.store.migrations import output_tables
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version

# The dialect in which this package writes CSV files.
_READ_SETTINGS = ReadSettings(
    delimiter=",", decimal=".", encoding="utf-8", header=True, skip_lines=0
)


@dataclass(frozen=True)
class PredictionBatch:
    """Some rows that one version scored.

    Attributes:
        class_priors: Shape (class_count,); None if they are unknown.
        prior_ratios: `class_priors` divided by those of training; 1 unless the rule changed them.
        probabilities: Shape (row_count, class_count).
        predicted: The index of each row's predicted class; negative if it has none.
    """

    classes: tuple[str, ...]
    class_priors: Floats | None
    prior_ratios: Floats
    probabilities: Floats
    predicted: Ints


class PastPredictions(NamedTuple):
    """Predictions loaded from a store.

    Attributes:
        row_index: One row per prediction, with the columns `batch` and `row` (its position in
            `batches`), `id` and `group` (hashes), `time` (NaN if unknown), `day` and `timestamp`
            (in Unix seconds; of the row's date, or else of its scoring), `weight`, `version`,
            `input` (the input's rank by first scoring), `input_name`, `input_row_count`, `trial`
            (whether it is from a trial or a copy), and `segment <name>` for each segment column.
        notes: Notes on predictions or times that could not be loaded.
    """

    batches: list[PredictionBatch]
    row_index: pd.DataFrame
    notes: list[str]


class _DatedRows(NamedTuple):
    """The rows of one batch that have a time: their `mask` in `row_index`, and their `table`."""

    row_index: pd.DataFrame
    mask: Mask
    table: pa.Table


def load_past_predictions(
    store: Store, id_hashes: Hashes | None, settings: DataSettings
) -> PastPredictions:
    """Return the predictions in `store` for the sorted `id_hashes`, or for all ids if None."""
    batches: list[PredictionBatch] = []
    index_frames = []
    dated_rows = []
    located_scorings, notes = _locate_predictions(store)
    deliveries_first = sorted((record for record, _ in located_scorings), key=_is_trial_or_copy)
    digests = dict.fromkeys(record.entry.digest for record in deliveries_first)
    input_ranks = {digest: rank for rank, digest in enumerate(digests)}
    for record, path in located_scorings:
        input_rank = input_ranks[record.entry.digest]
        for table, row_hashes in _read_matching_rows(path, record.entry, id_hashes, settings):
            columns = _build_index_columns(table, row_hashes, record, settings)
            frame = pd.DataFrame({"batch": len(batches), "input": input_rank, **columns})
            index_frames.append(frame)
            batches.append(_parse_batch(table, *_get_class_priors(store, record)))
            has_time = _find_dated_rows(table, settings)
            if has_time.any():
                dated_rows.append(_DatedRows(frame, has_time, table.filter(has_time)))
    if unreadable_count := _fill_times(dated_rows, settings):
        notes.append(
            f"The times in {unreadable_count:,} files cannot be read, so they count as undated."
        )
    row_index = pd.concat(index_frames, ignore_index=True) if index_frames else pd.DataFrame()
    return PastPredictions(batches, row_index, notes)


def _is_trial_or_copy(record: FileRecord) -> bool:
    return record.event.kind == "trial" or BatchSummary.from_entry(record.entry).is_copy


def _locate_predictions(store: Store) -> tuple[list[tuple[FileRecord, str]], list[str]]:
    """Return each scored file with the path of its predictions, and notes on missing ones."""
    with store.open_ledger() as ledger:
        scorings = ledger.list_scorings()
    log_file_names = set(store.location.list_directory(PREDICTIONS_DIRECTORY))
    unlogged_scorings = output_tables.select_unlogged_scorings(scorings)
    located_scorings = []
    expired_count = 0
    deleted_outputs = []
    for record in scorings:
        if record.event.kind == "trial" and BatchSummary.from_entry(record.entry).changes:
            # These predictions would be taken for those of the version under its own settings.
            continue
        log_file_name = record.entry.predictions
        if log_file_name in log_file_names:
            log_path = store.location.get_path(f"{PREDICTIONS_DIRECTORY}/{log_file_name}")
            located_scorings.append((record, log_path))
        elif log_file_name:
            expired_count += 1
        elif record in unlogged_scorings:
            if output_path := output_tables.find_output_table(store, record.entry):
                located_scorings.append((record, output_path))
            else:
                deleted_outputs.append(record.entry.output)
    notes = []
    if expired_count:
        notes.append(f"{expired_count:,} files were scored longer ago than score.keep_predictions.")
    if deleted_outputs:
        notes.append(f"These posterior tables are missing: {format_items(deleted_outputs, 3)}.")
    return located_scorings, notes


def _read_matching_rows(
    path: str, entry: FileEntry, id_hashes: Hashes | None, settings: DataSettings
) -> Iterator[tuple[pa.Table, Hashes]]:
    """Yield the rows at `path` whose id is in `id_hashes`, in batches with their id hashes."""
    for table in read_batches(find_files(path)[0], _READ_SETTINGS):
        id_columns = list(match_columns(settings.id, table.column_names).values())
        if len(id_columns) < len(settings.id):
            return
        if not entry.predictions:
            table = output_tables.restore_log_columns(table, path, id_columns)
        row_hashes = hash_rows(table, id_columns, settings, exact=True)
        # A missing id hashes to 0, and can have no outcome.
        is_requested = row_hashes != 0 if id_hashes is None else is_in_sorted(id_hashes, row_hashes)
        if is_requested.any():
            yield table.filter(is_requested), row_hashes[is_requested]


def _build_index_columns(
    table: pa.Table, id_hashes: Hashes, record: FileRecord, settings: DataSettings
) -> dict[str, object]:
    """Return the columns of `PastPredictions.row_index` that `table` and `record` determine."""
    event = record.event
    has_groups = len(match_columns(settings.group, table.column_names)) == len(settings.group)
    group_columns = settings.group_columns if has_groups else []
    scoring_date = event.time.partition("T")[0]
    columns: dict[str, object] = {
        "row": np.arange(len(id_hashes)),
        "id": id_hashes,
        "group": hash_rows(table, group_columns, settings, exact=True),
        "time": np.nan,
        "day": np.datetime64(scoring_date, "s"),
        "weight": table[WEIGHT_COLUMN].to_numpy() if WEIGHT_COLUMN in table.column_names else 1.0,
        "timestamp": datetime.fromisoformat(event.time).timestamp(),
        "input_name": record.entry.path.rpartition("/")[2],
        "input_row_count": record.entry.rows,
        "version": event.version,
        "trial": _is_trial_or_copy(record),
    }
    for name in settings.segments:
        columns[f"segment {name}"] = get_segment_values(table, name, settings)
    return columns


def _parse_batch(
    table: pa.Table, class_priors: dict[str, float], training_priors: dict[str, float]
) -> PredictionBatch:
    """Return the predictions in `table`, whose last columns are `prediction` and `p_<class>`.

    `class_priors` and `training_priors` are the result of `_get_class_priors`.
    """
    probability_columns = table.column_names[table.column_names.index("prediction") + 1 :]
    classes = tuple(name.removeprefix("p_") for name in probability_columns)
    target = CategoricalColumn(name="prediction", states=classes)
    predicted = np.empty(table.num_rows, np.int16)
    target.encode(target.get_values(table, "prediction"), predicted)
    probabilities = [
        parse_column_numbers(table, name, _READ_SETTINGS) for name in probability_columns
    ]
    prior_ratios = [
        class_priors[name] / training_priors[name] if training_priors.get(name) else 1.0
        for name in classes
    ]
    return PredictionBatch(
        classes=classes,
        class_priors=np.array([class_priors[name] for name in classes]) if class_priors else None,
        prior_ratios=np.array(prior_ratios),
        probabilities=np.column_stack(probabilities),
        predicted=predicted.astype(np.int64),
    )


def _get_class_priors(
    store: Store, record: FileRecord
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the class priors under which `record` was scored, and those of training.

    Either is empty if it is unknown, as for a deleted version.
    """
    summary = BatchSummary.from_entry(record.entry)
    if summary.shares and "class_priors" not in summary.rule:
        return summary.shares, summary.shares
    training_priors = {}
    with suppress(InputError):
        training_priors = _load_training_priors(store.get_version(record.event.version))
    return summary.shares or training_priors, training_priors


@lru_cache(maxsize=64)
def _load_training_priors(version: Version) -> dict[str, float]:
    model = version.model
    return dict(zip(model.classes, model.class_priors.tolist(), strict=True))


def _find_dated_rows(table: pa.Table, settings: DataSettings) -> Mask:
    """Return which rows of `table` have a value in the column `data.time`."""
    time_columns = list(match_columns(settings.roles["time"], table.column_names).values())
    if not time_columns:
        return np.zeros(table.num_rows, bool)
    name = time_columns[0]
    return np.asarray(parse_column_labels(table[name], settings, name).is_valid())


def _fill_times(dated_rows: list[_DatedRows], settings: DataSettings) -> int:
    """Set `time`, `day` and `timestamp` for `dated_rows`; return how many are unreadable.

    All batches are parsed together, because the dates of a single one may fit two formats.
    """
    readable_rows = []
    utc_readings = []
    local_readings = []
    for rows in dated_rows:
        try:
            utc_readings.append(read_times(rows.table, settings))
        except InputError:
            continue
        local_readings.append(read_times(rows.table, settings, local=True))
        readable_rows.append(rows)
    if readable_rows:
        times = resolve_time_format(utc_readings, str(settings.time))[0]
        days = resolve_local_dates(local_readings, str(settings.time))
        for batch_index, rows in enumerate(readable_rows):
            rows.row_index.loc[rows.mask, "time"] = times[batch_index]
            if days:
                rows.row_index.loc[rows.mask, "day"] = days[batch_index]
                rows.row_index.loc[rows.mask, "timestamp"] = times[batch_index] * 86_400
    return len(dated_rows) - len(readable_rows)
