"""Divide the total log odds of a batch among its columns, at a bounded cost."""

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Partition
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.explanations.contributions import compute_contributions
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import LogOddsParts, sample_row_indices

# The rows to explain, times the columns. Without tables of Shapley values, each such value takes
# two predictions.
_MAX_TABLE_VALUES = 32_768
_MAX_MASKING_VALUES = 4096
_MIN_SAMPLE_ROWS = 128
# Beyond this, a probability is too near 0 or 1 to give its log odds.
_MAX_LOG_ODDS = 36.0


def sum_log_odds_parts(
    model: Model,
    partition: Partition,
    class_index: int,
    probabilities: Floats | None = None,
    sample_factor: int = 1,
) -> LogOddsParts:
    """Return each column's contribution to the log odds of a class, summed over `partition`.

    Contributions are computed on a sample. They are then regressed on the log odds, which are known
    for all rows, so that the parts add up to the exact total (the regression estimator of Cochran,
    1977). Impossible rows are left out.

    Args:
        probabilities: The classifier's for `partition`, if they are already known.
        sample_factor: Multiplies the size of the sample.
    """
    if probabilities is None:
        probabilities = model.classifier.predict_proba(partition)
    log_odds = _compute_log_odds(probabilities, class_index)
    possible_rows = np.flatnonzero(~np.isnan(log_odds))
    column_count = len(model.variables_by_column)
    if not (len(possible_rows) and column_count):
        return LogOddsParts(class_index=class_index)
    max_values = _MAX_TABLE_VALUES if model.shapley else _MAX_MASKING_VALUES
    max_rows = sample_factor * max(max_values // column_count, _MIN_SAMPLE_ROWS)
    rows = possible_rows[sample_row_indices(len(possible_rows), max_rows)]
    contributions = _compute_complete_contributions(model, partition.take_rows(rows), class_index)
    # An extreme value of a Gaussian variable must not outweigh all other rows.
    contributions *= _MAX_LOG_ODDS / np.maximum(np.abs(contributions.sum(axis=0)), _MAX_LOG_ODDS)

    means = contributions.mean(axis=1)
    deviations = contributions - means[:, None]
    covariances = deviations @ deviations.sum(axis=0)
    if covariances.sum() > 1e-12:
        sampling_error = log_odds[possible_rows].mean() - log_odds[rows].mean()
        means += covariances / covariances.sum() * sampling_error
    row_count = len(possible_rows)
    return LogOddsParts(
        class_index=class_index, row_count=row_count, totals=(means * row_count).tolist()
    )


def _compute_log_odds(probabilities: Floats, class_index: int) -> Floats:
    probability = probabilities[:, class_index]
    with np.errstate(divide="ignore"):
        log_odds = np.log(probability / np.maximum(1 - probability, 0))
    return np.asarray(log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))


def _compute_complete_contributions(model: Model, sample: Partition, class_index: int) -> Floats:
    """Return contributions, shape (column_count, row_count), that leave one base for all rows.

    An explanation adds the effect of a row's unobserved values to its base. Here that effect goes
    to the columns in which they are, in proportion to how much each column matters.
    """
    rule = model.build_decision_rule(ClassifierSettings())
    class_indices = np.full(sample.row_count, class_index)
    bases, contributions = compute_contributions(model, sample, rule, class_indices)
    is_unobserved = np.array(
        [
            (sample.codes[variables] < 0).any(axis=0)
            for variables in model.variables_by_column.values()
        ]
    )
    # Contributions by masking include that effect already.
    if not (model.shapley and is_unobserved.any()):
        return contributions
    complete_row = Partition(np.zeros_like(sample.codes[:, :1]))
    (common_base,) = compute_contributions(model, complete_row, rule, class_indices[:1]).base
    is_used = np.isin(list(model.column_by_variable), model.used_variables)
    importances = np.where(is_used, np.abs(contributions).mean(axis=1) + 1e-3, 1e-9)
    fractions = importances[:, None] * is_unobserved
    fractions /= np.maximum(fractions.sum(axis=0), 1e-12)
    return np.asarray(contributions + fractions * (bases - common_base))
