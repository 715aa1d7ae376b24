"""Summarize the training rows as a `DriftBaseline`, and add new rows to one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import UNSEEN, Codes, Floats, Ints
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.prediction.drift_baseline import DriftBaseline, RowSummary
from bayes_tasks.prediction.drift_history import Cycle, DriftHistory, PeriodSummaries
from bayes_tasks.prediction.drift_summary import (
    compute_log_likelihoods,
    find_calendar_variables,
    find_score_variables,
    has_compared_states,
)
from bayes_tasks.prediction.log_odds_parts import sum_log_odds_parts
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.recalibration import fit_calibration_exponent
from bayes_tasks.prediction.scoring_statistics import (
    FIRST_STATE_INDEX,
    MAX_MAGNITUDE,
    UNSEEN_INDEX,
    Moments,
)
from bayes_tasks.prediction.two_sample import CountTest, MeanTest, RateTest, TwoSampleTest
from bayes_tasks.preprocessing.binning import compute_quantile_edges
from bayes_tasks.preprocessing.row_times import select_time_column

# The sampling error at this size is far below the smallest shift that counts as drift.
SAMPLE_ROWS = 50_000
BIN_COUNT = 10
# Histories cover this many of the latest days, or divide a numeric time into this many ranges.
_MAX_DAYS = 4000
_MAX_NUMERIC_PERIODS = 200
# The training rows are explained once, so their sample is this much larger than a batch's.
_EXPLANATION_SAMPLE_FACTOR = 4
_CALIBRATION_ROWS = 5000


class HoldoutRows(NamedTuple):
    """The holdout `model`, with its `training` rows and its `test` rows."""

    model: Model
    training: Dataset
    test: Dataset


@dataclass(frozen=True)
class _RowValues:
    """What the drift tests measure, for each row of `sample`.

    Attributes:
        categories: Each value's index in its variable's value counts, shaped like `sample.codes`.
        category_counts: For each variable, the length of its value counts.
        probabilities: Shape (class_count, row_count).
        log_likelihoods: Less the baseline's `optimism`.
    """

    sample: Partition
    categories: Codes
    category_counts: list[int]
    probabilities: Floats
    log_likelihoods: Floats

    @classmethod
    def from_sample(cls, model: Model, baseline: DriftBaseline, sample: Partition) -> _RowValues:
        """Return the values of `sample` under `model`, in the bins and masks of `baseline`."""
        classifier = model.classifier
        categories = sample.codes - UNSEEN
        state_counts = list(classifier.network.cardinalities)
        for index, edges in baseline.edges.items():
            bins = np.searchsorted(edges, sample.numeric_values[index], "right")
            is_observed = sample.codes[index] >= 0
            categories[index] = np.where(is_observed, FIRST_STATE_INDEX + bins, categories[index])
            state_counts[index] = len(edges) + 1
        masked_variables = baseline.calendar_variables + baseline.score_variables
        return cls(
            sample,
            categories,
            [FIRST_STATE_INDEX + count for count in state_counts],
            classifier.predict_proba(sample.mask_variables(baseline.calendar_variables)).T,
            compute_log_likelihoods(classifier, sample, masked_variables) - baseline.optimism,
        )

    def summarize(self, weights: Floats, unseen_rates: Sequence[float]) -> RowSummary:
        """Return the summary of the rows under `weights`, with `unseen_rates` by variable added."""
        one_period = np.zeros(len(weights), np.int64)
        cells = [
            np.bincount(categories, weights, count).astype(np.float64)
            for categories, count in zip(self.categories, self.category_counts, strict=True)
        ]
        for counts, unseen_rate in zip(cells, unseen_rates, strict=True):
            counts[UNSEEN_INDEX] += unseen_rate * weights.sum()
        *probabilities, likelihood = (
            Moments.from_array(_sum_moments(values, one_period, 1, weights)[0])
            for values in (*self.probabilities, self.log_likelihoods)
        )
        return RowSummary(
            cells=[counts.tolist() for counts in cells],
            probabilities=probabilities,
            likelihood=likelihood,
        )


def fit_drift_baseline(
    model: Model,
    dataset: Dataset,
    rescored: Dataset,
    holdout: HoldoutRows | None,
    positive_index: int,
) -> DriftBaseline:
    """Summarize `dataset`, the rows that `model` was trained on.

    Args:
        rescored: A sample of those rows as scoring encodes them; empty if that makes no difference.
        holdout: A network gives its training rows a higher likelihood than new rows, and these
            measure the difference. With None, the likelihood is not tested for drift.
        positive_index: The class whose log odds are divided among the columns.
    """
    sample = dataset.collect(SAMPLE_ROWS)
    optimism, test_row_count = _estimate_optimism(holdout) if holdout else (0.0, 0.0)
    baseline = DriftBaseline(
        cells=[],
        probabilities=[],
        likelihood=Moments(),
        edges={
            index: compute_quantile_edges(values, BIN_COUNT).tolist()
            for index, values in sample.numeric_values.items()
        },
        calendar_variables=find_calendar_variables(model.schema),
        score_variables=find_score_variables(model.schema),
        optimism=optimism,
    )
    values = _RowValues.from_sample(model, baseline, sample)
    unseen_rates = _get_unseen_rates(model)
    scale = dataset.row_count / max(sample.row_count, 1)
    summary = values.summarize(np.full(sample.row_count, scale), unseen_rates)
    # The expected likelihood is only as certain as the test rows make `optimism`.
    summary.likelihood *= test_row_count / (summary.likelihood.count or 1)
    baseline = baseline.model_copy(update=dict(summary))

    weights = sample.weights
    if weights is not None and np.ptp(weights):
        # These add up to Kish's effective sample size.
        effective_weights = weights * scale * weights.sum() / (weights @ weights)
        baseline.weighted = values.summarize(effective_weights, unseen_rates)
    if rescored.row_count:
        masked = rescored.collect(SAMPLE_ROWS).mask_variables(baseline.calendar_variables)
        probabilities = model.classifier.predict_proba(masked)
        baseline.rescored_probabilities = [
            Moments.from_values(column) for column in probabilities.T
        ]
    _add_histories(model, baseline, values, None)
    parts = sum_log_odds_parts(model, sample, positive_index, None, _EXPLANATION_SAMPLE_FACTOR)
    baseline.log_odds = parts * scale
    if holdout:
        test_rows = holdout.test.collect(_CALIBRATION_ROWS)
        baseline.calibration_exponent = fit_calibration_exponent(holdout.model, test_rows)
    return baseline


def update_drift_baseline(model: Model, dataset: Dataset, fading: float) -> DriftBaseline | None:
    """Return the baseline of `model`, weighted by `fading`, with the rows in `dataset` added."""
    earlier = model.baseline
    if earlier is None:
        return None
    sample = dataset.collect(SAMPLE_ROWS)
    values = _RowValues.from_sample(model, earlier, sample)
    scale = dataset.row_count / max(sample.row_count, 1)
    no_unseen_values = [0.0] * len(sample.codes)
    increment = values.summarize(np.full(sample.row_count, scale), no_unseen_values)
    if not earlier.likelihood.count:
        increment.likelihood = Moments()
    baseline = earlier.model_copy(update=dict(earlier.merge(increment, fading)), deep=True)
    if earlier.weighted:
        weighted_increment = values.summarize(sample.row_weights * scale, no_unseen_values)
        baseline.weighted = earlier.weighted.merge(weighted_increment, fading)
    _add_histories(model, baseline, values, fading)
    if log_odds := earlier.log_odds:
        parts = sum_log_odds_parts(
            model, sample, log_odds.class_index, None, _EXPLANATION_SAMPLE_FACTOR
        )
        baseline.log_odds = log_odds * fading + parts * scale
    return baseline


def _get_unseen_rates(model: Model) -> list[float]:
    """Return for each variable the expected fraction of unseen values that its rows lack.

    A derived feature's training rows were encoded out of fold, so they have their unseen values.
    """
    schema = model.schema
    return [
        0
        if index in schema.indicator_indices or index in schema.derivations
        else column.unseen_rate
        for index, column in enumerate(schema.variable_columns)
    ]


def _estimate_optimism(holdout: HoldoutRows) -> tuple[float, float]:
    """Return `DriftBaseline.optimism` of the holdout model, and the number of rows that test it."""
    schema = holdout.model.schema
    masked_variables = find_calendar_variables(schema) + find_score_variables(schema)
    on_training, on_test = (
        Moments.from_values(
            compute_log_likelihoods(
                holdout.model.classifier, dataset.collect(SAMPLE_ROWS), masked_variables
            )
        )
        for dataset in (holdout.training, holdout.test)
    )
    if not (on_training.count and on_test.count):
        return 0.0, 0.0
    return max(on_training.mean - on_test.mean, 0), holdout.test.row_count


def _add_histories(
    model: Model, baseline: DriftBaseline, values: _RowValues, fading: float | None
) -> None:
    """Set the histories of `baseline` from `values` or, with a `fading`, extend them."""
    time_column = select_time_column(model.schema)
    times = values.sample.times
    if time_column is None or times is None or np.isnan(times).all():
        return
    is_date = bool(time_column.date_format)
    starts = _get_period_starts(times[~np.isnan(times)], is_date)
    rows = np.flatnonzero(times >= starts[0])
    period_indices = np.searchsorted(starts, times[rows], "right") - 1

    def build_history(
        earlier: DriftHistory | None,
        summaries: Floats,
        test: TwoSampleTest,
        cycle: Cycle | None = None,
    ) -> DriftHistory:
        periods = PeriodSummaries(starts, summaries, is_date)
        if earlier is None or fading is None:
            return DriftHistory.from_periods(periods, test, cycle)
        return earlier.extend(periods, test, fading)

    def sum_moments(row_values: Floats) -> Floats:
        return _sum_moments(row_values[rows], period_indices, len(starts), np.ones(len(rows)))

    unseen_rates = _get_unseen_rates(model)
    for index in model.column_by_variable:
        category_count = values.category_counts[index]
        if not has_compared_states(model.schema, index):
            category_count = FIRST_STATE_INDEX + 1
        categories = np.minimum(values.categories[index][rows], category_count - 1)
        cells = period_indices * category_count + categories
        flat_counts = np.bincount(cells, minlength=len(starts) * category_count)
        counts = flat_counts.reshape(len(starts), category_count).astype(np.float64)
        counts[:, UNSEEN_INDEX] += unseen_rates[index] * counts.sum(axis=1)
        earlier = baseline.column_histories.get(index)
        baseline.column_histories[index] = build_history(earlier, counts, CountTest())
    # The means follow from the columns, so they have their cycle even where it is too weak to find.
    cycles = Counter(history.cycle for history in baseline.column_histories.values())
    cycle = max(filter(None, cycles), key=cycles.__getitem__, default=None)
    for index, probabilities in enumerate(values.probabilities):
        earlier = baseline.class_histories.get(index)
        moments = sum_moments(probabilities)
        baseline.class_histories[index] = build_history(earlier, moments, RateTest(), cycle)
    baseline.likelihood_history = build_history(
        baseline.likelihood_history, sum_moments(values.log_likelihoods), MeanTest(), cycle
    )


def _get_period_starts(times: Floats, is_date: bool) -> Floats:
    """Return the ascending starts of the periods of `times`: days, or ranges of equal size."""
    if is_date:
        return np.unique(np.floor(times))[-_MAX_DAYS:]
    levels = np.arange(_MAX_NUMERIC_PERIODS) / _MAX_NUMERIC_PERIODS
    return np.unique(np.quantile(times, levels, method="lower"))


def _sum_moments(
    values: Floats, period_indices: Ints, period_count: int, weights: Floats
) -> Floats:
    """Return the (count, total, squares) of `values` in each period, as `Moments.from_values`."""
    is_usable = np.abs(values) < MAX_MAGNITUDE
    values, weights = values[is_usable], weights[is_usable]
    sums = [
        np.bincount(period_indices[is_usable], weights * values**power, period_count)
        for power in range(3)
    ]
    return np.column_stack(sums).astype(np.float64)
