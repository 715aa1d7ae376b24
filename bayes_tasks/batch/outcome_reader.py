"""Reading of outcome files: the true labels of records that were scored earlier."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from bayes_tasks.core.arrays import MISSING, UNSEEN, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.variable import Variable
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import read_times, require_table_column
from bayes_tasks.ingestion.time_axis import resolve_time_format
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.read_log import get_read_notes, log_read_notes
from bayes_tasks.io.readers import read_batches
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.preprocessing.schema import Schema

# The settings of `data` that also apply to outcome files. Their CSV dialect is detected anew.
_SHARED_READ_SETTINGS = {"missing", "not_missing", "doubtful_rows", "sheet"}


class NoOutcomesError(InputError):
    """No outcome matches a prediction, which is normal until the first labels arrive."""


@dataclass(frozen=True)
class Outcomes:
    """The outcomes that were read from one source.

    Attributes:
        source: Their location, for error messages.
        row_index: One row per distinct id and time, with the columns `id` (a hash), `time` (only
            if every file has one) and `outcome` (a row number in `raw_labels`).
        raw_labels: One column with the labels as text.
    """

    source: str
    row_index: pd.DataFrame
    raw_labels: pa.Table

    def encode_labels(
        self, outcome_indices: Ints, classes: tuple[str, ...], version: str, settings: DataSettings
    ) -> tuple[Ints, str | None]:
        """Return the index in `classes` of each of `outcome_indices`, and the positive class.

        The index is negative for a class in `data.accept_classes` that `classes` lacks.

        Raises:
            InputError: Another label is none of the `classes` that `version` predicts.
        """
        raw_labels = self.raw_labels.take(outcome_indices)
        labels = encode_known_labels(raw_labels, classes, settings)
        unknown_labels = raw_labels.filter(labels == UNSEEN)
        if unknown_labels.num_rows:
            raise InputError(
                f"{self.source} has the outcome "
                f"{format_items(unknown_labels[0].unique().to_pylist(), 3)}, but {version} "
                f"predicts {format_items(classes)}. Map it in data.classes or, if it is a new "
                "class, list it in data.accept_classes."
            )
        return labels, find_positive_class(classes, settings)


def encode_known_labels(
    raw_labels: pa.Table, classes: tuple[str, ...], settings: DataSettings
) -> Ints:
    """Return the index in `classes` of each of `raw_labels`, after `data.classes` has mapped it.

    It is `MISSING` for another class in `data.accept_classes`, and `UNSEEN` for any other label.
    """
    labels = _build_label_schema(classes, settings).encode(raw_labels).codes[0].astype(np.int64)
    return np.where(labels < len(classes), labels, MISSING)


def find_positive_class(classes: tuple[str, ...], settings: DataSettings) -> str | None:
    """Return the one of `classes` that `data.positive` names; None if there is none."""
    positive_class = _build_label_schema(classes, settings).positive
    return positive_class if positive_class in classes else None


def _build_label_schema(classes: tuple[str, ...], settings: DataSettings) -> Schema:
    """Return the schema of a target with `classes` and then the rest of `data.accept_classes`."""
    name = str(settings.target)
    accepted_classes = list(dict.fromkeys(settings.accept_classes))
    known_target = Schema.from_variables([Variable(name, classes)], 0).target_column
    new_classes = compress(accepted_classes, known_target.encode_labels(accepted_classes) < 0)
    label_settings = DataSettings(target=name, classes=settings.classes, positive=settings.positive)
    return Schema.from_variables([Variable(name, (*classes, *new_classes))], 0, label_settings)


def read_outcomes(source: str, query: str | None, settings: DataSettings) -> Outcomes:
    """Return the rows in `source`, or of its SQL `query`, that have both an id and a label."""
    target = str(settings.target)
    index_frames = []
    label_tables = []
    time_readings = []
    for table in _read_tables(source, query, settings):
        id_columns = [require_table_column(table, name, "data.id") for name in settings.id]
        time_columns = list(match_columns(settings.roles["time"], table.column_names).values())
        label_column = find_label_column(table, settings)
        raw_labels = pa.table({target: table[label_column].cast(pa.string())})
        id_hashes = hash_rows(table, id_columns, settings, exact=True)
        label_hashes = hash_rows(raw_labels, [target], settings)
        # A missing value hashes to 0.
        is_complete = (id_hashes != 0) & (label_hashes != 0)
        if not is_complete.any():
            continue
        hashes = {"id": id_hashes[is_complete], "label_hash": label_hashes[is_complete]}
        index_frames.append(pd.DataFrame(hashes))
        label_tables.append(raw_labels.filter(is_complete))
        if time_columns:
            time_readings.append(read_times(table.filter(is_complete), settings))
    if not index_frames:
        raise NoOutcomesError(
            f"{source} has no row with both an id and an outcome. Check the export."
        )
    row_index = pd.concat(index_frames, ignore_index=True).rename_axis("outcome").reset_index()
    if len(time_readings) == len(index_frames):
        times = resolve_time_format(time_readings, str(settings.time))[0]
        row_index["time"] = np.concatenate(times)
    row_index = _drop_duplicates(row_index, source, allow_conflicts=settings.mode == "latest")
    return Outcomes(source, row_index, pa.concat_tables(label_tables))


def get_outcome_read_settings(settings: DataSettings) -> ReadSettings:
    """Return those of `settings` with which outcome files are read."""
    return ReadSettings(**settings.model_dump(include=_SHARED_READ_SETTINGS))


def _read_tables(source: str, query: str | None, settings: DataSettings) -> Iterator[pa.Table]:
    read_settings = get_outcome_read_settings(settings)
    for file in find_files(source, allow_empty=True, query=query):
        for table in read_batches(file, read_settings):
            log_read_notes(get_read_notes(table))
            yield table


def find_label_column(table: pa.Table, settings: DataSettings) -> str:
    """Return the only column of `table` besides its ids and time, or else the target's column."""
    key_columns = [require_table_column(table, name, "data.id") for name in settings.id]
    key_columns += match_columns(settings.roles["time"], table.column_names).values()
    other_columns = [name for name in table.column_names if name not in key_columns]
    if len(other_columns) == 1:
        return other_columns[0]
    return require_table_column(table, str(settings.target), "data.target")


def _drop_duplicates(row_index: pd.DataFrame, source: str, allow_conflicts: bool) -> pd.DataFrame:
    """Keep the last row of each id and time. Without `allow_conflicts`, their labels must agree."""
    key_columns = ["id", "time"] if "time" in row_index else ["id"]
    has_repeated_key = row_index.duplicated(key_columns)
    is_conflict = has_repeated_key & ~row_index.duplicated([*key_columns, "label_hash"])
    if is_conflict.any() and not allow_conflicts:
        raise InputError(
            f"{source}: outcome {is_conflict.argmax() + 1:,} differs from an earlier one of the "
            f"same {' and '.join(key_columns)}. Keep one of them, add the column that data.time "
            "names, or set data.mode to 'latest'."
        )
    return row_index.drop_duplicates(key_columns, keep="last").drop(columns="label_hash")
