"""Measure a batch for its drift tests, in the way that the baseline measured the training rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.exact import compute_row_log_likelihoods
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import (
    Moments,
    compute_time_quantiles,
    sample_row_indices,
)
from bayes_tasks.preprocessing.row_times import read_row_times
from bayes_tasks.preprocessing.schema import Schema

# Inference is repeated with masked variables on at most this many rows of a batch. The
# probabilities need more, since a few rows determine the mean of a rare class.
_MAX_PROBABILITY_ROWS = 16_384
_MAX_LIKELIHOOD_ROWS = 2048
_MAX_TIME_ROWS = 2048


def find_calendar_variables(schema: Schema) -> list[int]:
    """Return the derived features that depend on a date, except distances between two dates."""
    return [
        index
        for index, derivation in schema.derivations.items()
        if schema.input_columns[derivation.source].data_type == "date"
        and derivation.date_component not in ("distance", "sentinel")
    ]


def find_score_variables(schema: Schema) -> list[int]:
    """Return the derived features of codes and texts."""
    return [
        index
        for index, derivation in schema.derivations.items()
        if schema.input_columns[derivation.source].data_type != "date"
    ]


def has_compared_states(schema: Schema, variable_index: int) -> bool:
    """Return whether the variable's states are tested, and not only how many values are present.

    Most derived features differ by design: each batch has its own dates, and the training rows'
    codes were encoded out of fold. The predictions reveal a shift of codes or texts.
    """
    derivation = schema.derivations.get(variable_index)
    return derivation is None or derivation.start_column is not None


def compute_log_likelihoods(
    classifier: Classifier, partition: Partition, masked_variables: Sequence[int]
) -> Floats:
    """Return the log-likelihood of each row's feature values, except `masked_variables`."""
    evidence = classifier.missing_patterns.mask_unseen_patterns(partition)
    evidence = evidence.mask_variables([classifier.target, *masked_variables])
    return compute_row_log_likelihoods(classifier.network, evidence)


def summarize_probabilities(
    model: Model, partition: Partition, probabilities: Floats
) -> list[Moments]:
    """Return `ScoringStatistics.probabilities`, given the `probabilities` of `partition`."""
    if model.baseline and (masked_variables := model.baseline.calendar_variables):
        sample = partition.take_rows(sample_row_indices(partition.row_count, _MAX_PROBABILITY_ROWS))
        probabilities = model.classifier.predict_proba(sample.mask_variables(masked_variables))
    return [Moments.from_values(column) for column in probabilities.T]


def summarize_likelihood(model: Model, partition: Partition, log_likelihoods: Floats) -> Moments:
    """Return `ScoringStatistics.log_likelihood`, given the `log_likelihoods` of `partition`."""
    baseline = model.baseline
    if baseline and (masked_variables := baseline.calendar_variables + baseline.score_variables):
        sample = partition.take_rows(sample_row_indices(partition.row_count, _MAX_LIKELIHOOD_ROWS))
        log_likelihoods = compute_log_likelihoods(model.classifier, sample, masked_variables)
    return Moments.from_values(log_likelihoods)


def summarize_times(model: Model, table: pa.Table | None) -> list[float]:
    """Return `ScoringStatistics.times` of the raw rows in `table`."""
    if not (table and model.baseline and model.baseline.class_histories):
        return []
    sample = table.take(sample_row_indices(table.num_rows, _MAX_TIME_ROWS))
    times = read_row_times(model.schema, sample)
    assert times is not None
    times = times[~np.isnan(times)]
    return compute_time_quantiles(times, np.ones(len(times)))
