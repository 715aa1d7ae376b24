"""Metrics for each segment of the rows, such as each region, as `data.segments` requests."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.confidence_intervals import (
    Estimate,
    estimate_accuracy,
    estimate_auc,
    estimate_flagged_rate,
    estimate_flagged_rate_among,
    estimate_log_loss,
    estimate_observed_rate,
    estimate_ratio,
)
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import require_table_column
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.parsed_column import parse_column_numbers, parse_table_labels
from bayes_tasks.parsing.text import match_pattern
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.ranges import assign_ranges, compute_range_edges

MAX_SEGMENTS = 20
# A smaller segment says nothing about the model, and its value may identify a person.
MIN_SEGMENT_ROWS = 20
OTHER_SEGMENT = "(other)"
MISSING_SEGMENT = "(missing)"
NOT_RECORDED_SEGMENT = "(not recorded)"
SEGMENTS_FILE_NAME = "segments.json"

# A column of numbers with more distinct values than this is cut into ranges.
_MAX_LISTED_NUMBERS = 12
_MAX_RANGES = 5
# Up to this fraction of its values may be something else, such as "unknown".
_MAX_NON_NUMERIC_FRACTION = 0.1
_LEADING_ZERO_PATTERN = r"^0\d+$"


class Segment(StoredModel):
    """The metrics of the `rows` rows that have one `value` in one `column`.

    Attributes:
        flagged: The fraction of rows that were assigned the positive class.
        expected: The mean probability of the positive class.
        observed: The rate of the positive class. If the probabilities are calibrated, its
            interval covers `expected`.
        auc: None if all labels are of one class.
        true_positive_rate: The fraction of its positive rows that were flagged, if it has any.
        false_positive_rate: The fraction of its other rows that were flagged, if it has any.
        flagged_ratio: `flagged` over that of the column's largest segment, unless that is zero.
    """

    column: str
    value: str
    rows: int
    flagged: Estimate
    expected: float
    observed: Estimate
    accuracy: Estimate
    log_loss: Estimate
    auc: Estimate | None
    true_positive_rate: Estimate | None = None
    false_positive_rate: Estimate | None = None
    flagged_ratio: Estimate | None = None


class Segments(StoredModel):
    """The `segments` of `rows` rows. `event` is the positive class, which their rates refer to."""

    event: str
    rows: int
    segments: list[Segment]

    @classmethod
    def read(cls, directory: Path) -> Segments | None:
        """Read the segments file in `directory`; return None if there is none."""
        path = directory / SEGMENTS_FILE_NAME
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None


def get_segment_values(table: pa.Table, name: str, settings: DataSettings) -> np.ndarray:
    """Return each row's value in the column `name`, or its bin if `data.cuts` has that column."""
    column_name = match_columns([name], table.column_names).get(name)
    if column_name is None:
        return np.full(table.num_rows, NOT_RECORDED_SEGMENT, object)
    cuts_key = match_columns([name], settings.cuts).get(name)
    if cuts_key is None:
        labels = parse_table_labels(table, column_name, settings)
        return labels.cast(pa.string()).fill_null(MISSING_SEGMENT).to_numpy(zero_copy_only=False)
    numbers = parse_column_numbers(table, column_name, settings)
    range_names, indices = assign_ranges(numbers, settings.cuts[cuts_key])
    return np.array([*range_names, MISSING_SEGMENT], object)[indices]


def compute_segment_metrics(
    predictions: Predictions, values_by_column: Mapping[str, np.ndarray], settings: DataSettings
) -> Segments:
    """Return each column's ranges in order, its largest values, and then its other rows as one.

    Args:
        values_by_column: For each segment column, the value in each row of `predictions`.
    """
    segments = []
    for column, raw_values in values_by_column.items():
        values, range_names = _cut_into_ranges(raw_values, column, settings)
        is_case_sensitive = bool(match_columns([column], settings.case_sensitive))
        names, codes = _encode_segment_values(values, is_case_sensitive)
        row_counts = np.bincount(codes)
        large_codes = np.flatnonzero(row_counts >= MIN_SEGMENT_ROWS)
        by_size = sorted(large_codes, key=lambda code: (-row_counts[code], names[code]))
        listed = [
            _evaluate_segment(column, names[code], predictions.select_rows(codes == code))
            for code in by_size[:MAX_SEGMENTS]
        ]
        other_predictions = predictions.select_rows(~np.isin(codes, by_size[:MAX_SEGMENTS]))
        if other_predictions.row_count:
            listed.append(_evaluate_segment(column, OTHER_SEGMENT, other_predictions))
        largest = listed[0]
        for segment in listed[1:]:
            segment.flagged_ratio = estimate_ratio(segment.flagged, largest.flagged)
        if largest.flagged.value:
            largest.flagged_ratio = Estimate(value=1, low=1, high=1)
        rank_by_name = {name: rank for rank, name in enumerate(range_names)}
        segments += sorted(listed, key=lambda segment: rank_by_name.get(segment.value, np.inf))
    positive_class = predictions.classes[predictions.positive_index]
    return Segments(event=positive_class, rows=predictions.row_count, segments=segments)


def evaluate_model_by_segment(
    model: Model,
    tables: Iterable[pa.Table],
    data_settings: DataSettings,
    classifier_settings: ClassifierSettings,
) -> Segments:
    """Score the raw rows in `tables` with `model`, and return the labelled rows' segments."""
    decision_rule = model.build_decision_rule(classifier_settings)
    batches = []
    value_batches: dict[str, list[np.ndarray]] = {name: [] for name in data_settings.segments}
    for table in tables:
        predictions = Predictions.from_model(model, model.schema.encode(table), decision_rule)
        is_evaluable = predictions.is_evaluable
        batches.append(predictions.select_rows(is_evaluable))
        for name, arrays in value_batches.items():
            require_table_column(table, name, "data.segments")
            arrays.append(get_segment_values(table, name, data_settings)[is_evaluable])
    values_by_column = {name: np.concatenate(arrays) for name, arrays in value_batches.items()}
    return compute_segment_metrics(
        Predictions.concatenate(batches), values_by_column, data_settings
    )


def _cut_into_ranges(
    values: np.ndarray, column: str, settings: DataSettings
) -> tuple[np.ndarray, list[str]]:
    """Return `values` with ranges in place of a quantity's numbers, and the ranges in order."""
    if cuts_key := match_columns([column], settings.cuts).get(column):
        return values, assign_ranges(np.empty(0), settings.cuts[cuts_key])[0]
    types_key = match_columns([column], settings.types).get(column)
    if types_key and settings.types[types_key] not in ("number", "gaussian"):
        return values, []
    labels = pa.array(values, pa.string())
    numbers = parse_numbers(labels, ".")
    is_number = np.isfinite(numbers)
    present_count = np.count_nonzero((values != MISSING_SEGMENT) & (values != NOT_RECORDED_SEGMENT))
    is_quantity = (
        len(np.unique(numbers[is_number])) > _MAX_LISTED_NUMBERS
        and np.count_nonzero(is_number) >= (1 - _MAX_NON_NUMERIC_FRACTION) * present_count
        and not match_pattern(labels, _LEADING_ZERO_PATTERN).any()
    )
    if not is_quantity:
        return values, []
    # Ranges are only about equally full, and each must reach the size at which it is listed.
    range_count = np.clip(np.count_nonzero(is_number) // (2 * MIN_SEGMENT_ROWS), 2, _MAX_RANGES)
    range_names, indices = assign_ranges(numbers, compute_range_edges(numbers, int(range_count)))
    return np.where(is_number, np.array(range_names, object)[indices], values), range_names


def _encode_segment_values(values: np.ndarray, is_case_sensitive: bool) -> tuple[list[str], Ints]:
    """Return the distinct strings in `values`, and each row's index among them.

    Unless `is_case_sensitive`, strings that differ only in case get the most frequent one's index.
    """
    encoded = pa.array(values, pa.string()).dictionary_encode()
    names = encoded.dictionary.to_pylist()
    codes = encoded.indices.to_numpy()
    keys = names if is_case_sensitive else [name.casefold() for name in names]
    codes_by_frequency = np.argsort(np.bincount(codes), kind="stable")
    most_frequent_code = {keys[code]: code for code in codes_by_frequency}
    return names, np.array([most_frequent_code[key] for key in keys])[codes]


def _evaluate_segment(column: str, value: str, predictions: Predictions) -> Segment:
    return Segment(
        column=column,
        value=value,
        rows=predictions.row_count,
        flagged=estimate_flagged_rate(predictions),
        expected=predictions.compute_expected_rate(),
        observed=estimate_observed_rate(predictions),
        accuracy=estimate_accuracy(predictions),
        log_loss=estimate_log_loss(predictions),
        auc=estimate_auc(predictions),
        true_positive_rate=estimate_flagged_rate_among(predictions, is_positive=True),
        false_positive_rate=estimate_flagged_rate_among(predictions, is_positive=False),
    )
