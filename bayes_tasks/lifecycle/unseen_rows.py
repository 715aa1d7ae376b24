"""Find the rows that the champion was not trained on, and score them with both models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bayes_tasks.classifiers.probabilities import fill_impossible_rows
from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.outlying_times import find_latest_regular_time
from bayes_tasks.ingestion.splits import DataSplit, is_in_splits
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import get_table_origin
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.schema import Schema

# The limit for the test rows, and again for the other rows. More would not change a decision.
_MAX_ROWS = 1_000_000
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class UnseenRows:
    """The challenger's labelled rows that the champion was not trained on.

    Attributes:
        mask: Selects those rows from the challenger's row log.
        is_test: For each selected row, whether it is held out from the challenger too.
        groups: The group hash of each selected row.
        times: The time of each selected row; None without `data.time`.
    """

    mask: Mask
    is_test: Mask
    groups: Hashes
    times: Floats | None


@dataclass(frozen=True)
class UnseenPredictions:
    """Both models' predictions for `UnseenRows`, with the challenger's classes and row weights.

    Attributes:
        champion: The champion's predictions for all the rows.
        is_test: The rows of `champion` that are held out from the challenger too.
        file_indices: For each row of `champion`, the index of its file in `file_paths`.
        challenger: The challenger's predictions for the test rows.
        masked_challenger: The same, with the columns that the champion lacks treated as missing.
        sample: A sample of all the rows, encoded as the final model reads them.
    """

    champion: Predictions
    is_test: Mask
    file_indices: Ints
    file_paths: list[str]
    challenger: Predictions
    masked_challenger: Predictions
    sample: Dataset

    @property
    def paired_champion(self) -> Predictions:
        """The champion's predictions for the rows of `challenger`."""
        return self.champion.select_rows(self.is_test)


def find_unseen_rows(
    records: IngestedData, champion_records: IngestedData, trained_splits: Sequence[DataSplit]
) -> UnseenRows:
    """Return the rows of `records` whose group is new to the champion, or that are later.

    Args:
        trained_splits: The splits of `champion_records` that the champion was trained on.
    """
    splits = np.concatenate([block["side"].to_numpy() for block in records.row_log.iter_blocks()])
    is_test = splits == DataSplit.TEST
    is_fitted = is_in_splits(splits, (DataSplit.TRAINING, DataSplit.VALIDATION))
    mask = np.zeros(len(splits), bool)
    mask[np.flatnonzero(is_test)[-_MAX_ROWS:]] = True
    mask[np.flatnonzero(is_fitted)[-_MAX_ROWS:]] = True
    candidates = records.row_log.select_rows(mask)
    groups = candidates["group"].to_numpy()
    is_unseen = ~champion_records.row_log.has_seen(groups, trained_splits)
    times = candidates["time"].to_numpy() if records.summary.clock else None
    time_axis = champion_records.summary.clock
    if times is not None and time_axis is not None and time_axis == records.summary.clock:
        # A stored version may have been trained on a mistyped date.
        trained_times = champion_records.row_log.read_times(trained_splits)
        latest_time = find_latest_regular_time(trained_times, time_axis.is_date)
        is_unseen |= (times > latest_time) & ~np.isin(
            times, trained_times[trained_times > latest_time]
        )
    mask[mask.nonzero()] = is_unseen
    return UnseenRows(
        mask, is_test[mask], groups[is_unseen], None if times is None else times[is_unseen]
    )


def score_unseen_rows(
    tables: Iterable[pa.Table],
    rows: UnseenRows,
    champion: Model,
    challenger: Model,
    final_schema: Schema,
    new_columns: Sequence[str],
) -> UnseenPredictions:
    """Score `tables`, which hold the raw values of `rows`, with `champion` and `challenger`.

    Args:
        final_schema: The schema of the challenger's final model, which encodes the sample.
        new_columns: The challenger's input columns that the champion lacks.
    """
    classes = challenger.classes
    # Each list starts with an empty array, because there may be no table.
    labels = [np.empty(0, np.int64)]
    weights = [np.empty(0)]
    file_indices = [np.empty(0, np.int64)]
    champion_probabilities = [np.empty((0, len(classes)))]
    challenger_probabilities = [np.empty((0, len(classes)))]
    masked_probabilities = [np.empty((0, len(classes)))]
    index_by_path: dict[str, int] = {}
    sample = []
    sample_step = 1 + len(rows.is_test) // _SAMPLE_ROWS
    start = 0
    for table in tables:
        partition = challenger.schema.encode(table)
        labels.append(partition.codes[challenger.schema.target].astype(np.int64))
        weights.append(partition.row_weights)
        file_index = index_by_path.setdefault(get_table_origin(table), len(index_by_path))
        file_indices.append(np.full(table.num_rows, file_index))
        sample.append(final_schema.encode(table[::sample_step]))
        champion_probabilities.append(_predict_probabilities(champion, table, classes))
        test_table = table.filter(rows.is_test[start : start + table.num_rows])
        start += table.num_rows
        test_probabilities = _predict_probabilities(challenger, test_table, classes)
        challenger_probabilities.append(test_probabilities)
        if new_columns:
            masked_names = match_columns(new_columns, test_table.column_names).values()
            masked_table = test_table.drop_columns(list(masked_names))
            test_probabilities = _predict_probabilities(challenger, masked_table, classes)
        masked_probabilities.append(test_probabilities)

    def build_predictions(model: Model, batches: list[Floats], selected: Mask) -> Predictions:
        predictions = Predictions.from_probabilities(
            np.vstack(batches),
            np.concatenate(labels)[selected],
            classes,
            positive_class=challenger.schema.positive,
            class_priors=reorder_classes(model.class_priors, model, classes),
            weights=np.concatenate(weights)[selected],
            groups=rows.groups[selected],
            times=None if rows.times is None else rows.times[selected],
        )
        return predictions.select_rows(predictions.is_evaluable)

    is_evaluable = (np.concatenate(labels) >= 0) & (np.concatenate(weights) > 0)
    return UnseenPredictions(
        champion=build_predictions(champion, champion_probabilities, np.ones_like(rows.is_test)),
        is_test=rows.is_test[is_evaluable],
        file_indices=np.concatenate(file_indices)[is_evaluable],
        file_paths=list(index_by_path),
        challenger=build_predictions(challenger, challenger_probabilities, rows.is_test),
        masked_challenger=build_predictions(challenger, masked_probabilities, rows.is_test),
        sample=Dataset(final_schema.variables, sample),
    )


def _predict_probabilities(model: Model, table: pa.Table, classes: Sequence[str]) -> Floats:
    """Return `model`'s probabilities of `classes` for the raw rows in `table`."""
    probabilities = model.classifier.predict_proba(model.schema.encode(table))
    probabilities = fill_impossible_rows(probabilities, model.class_priors)
    return reorder_classes(probabilities, model, classes)


def reorder_classes(probabilities: Floats, model: Model, classes: Sequence[str]) -> Floats:
    """Reorder the last axis of `probabilities` to `classes`, with 0 where `model` lacks a class."""
    class_indices = model.schema.target_column.encode_labels(classes)
    return np.where(class_indices >= 0, probabilities[..., class_indices], 0)
