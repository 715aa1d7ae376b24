"""Detect drift between a scored batch and the training rows, by two-sample tests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.distribution_changes import (
    Distribution,
    compare_distributions,
    describe_change,
)
from bayes_tasks.prediction.drift_baseline import DriftBaseline, RowSummary
from bayes_tasks.prediction.drift_history import DriftHistory, Reference, compute_design_effect
from bayes_tasks.prediction.drift_summary import has_compared_states
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import (
    FIRST_STATE_INDEX,
    UNSEEN_INDEX,
    Moments,
    ScoringStatistics,
)
from bayes_tasks.prediction.two_sample import (
    MIN_SHIFT,
    CountTest,
    MeanTest,
    RateTest,
    TwoSampleTest,
)

# Drift is a shift that is statistically significant and at least `MIN_SHIFT`. The first condition
# prevents false alarms in small batches, the second in large ones.
FALSE_ALARM_RATE = 0.002
# At this p-value a reference explains the batch, and the remaining ones are not tested.
_MATCHING_P_VALUE = 0.05

_PREDICTIONS_SUBJECT = "Predictions"
_LIKELIHOOD_SUBJECT = "Likelihood"


class Drift(StoredModel):
    """The result of one test of a batch against the training rows.

    Attributes:
        subject: A column name, "Predictions" or "Likelihood".
        shift: A column's population stability index. For a mean, its squared change in standard
            deviations, which equals that index for a normal variable.
        p_value: The probability of so large a difference between two samples of one population.
        change: A description of the direction and size of the difference.
        distribution: A drifted column's values, beside those that were expected.
        rate_change: A column's part of the change in the mean log odds since training.
    """

    kind: Literal["column", "predictions", "likelihood"]
    subject: str
    shift: float
    p_value: float
    change: str
    drifted: bool = False
    distribution: Distribution | None = None
    rate_change: float | None = None


class _TestResult(NamedTuple):
    """The test of a batch against `reference`."""

    shift: float
    p_value: float
    reference: Reference


@dataclass(frozen=True)
class _Subject:
    """A quantity that is tested for drift.

    Attributes:
        get_summary: Selects its summary from that of some training rows.
        history: None if the training rows had no times.
    """

    test: TwoSampleTest
    get_summary: Callable[[RowSummary], Floats]
    history: DriftHistory | None

    def iter_references(self, baseline: DriftBaseline, times: Floats) -> Iterator[Reference]:
        """Yield each summary of training rows that a batch at `times` may resemble."""
        if self.history:
            yield from self.history.iter_references(times, self.test)
        if not self.history or self.history.may_resemble_all_rows(times):
            yield Reference(self.get_summary(baseline), "training")
        if baseline.weighted:
            yield Reference(self.get_summary(baseline.weighted), "weighted training")

    def compare(self, reference: Reference, batch: Floats, times: Floats) -> _TestResult:
        """Test the summary `batch` of rows at `times`, allowing for the correlation within days."""
        difference = self.test.compare(reference.summary, batch)
        design_effect = 1.0
        if self.history and self.history.correlation:
            sizes = np.maximum(self.test.count_rows(np.array([reference.summary, batch])), 1)
            _, day_counts = np.unique(np.floor(times), return_counts=True)
            same_day_probability = day_counts @ day_counts / len(times) ** 2 if len(times) else 1
            design_effects = [
                compute_design_effect(self.history.correlation, rows_per_day)
                for rows_per_day in (self.history.rows_per_day, sizes[1] * same_day_probability)
            ]
            design_effect = np.average(design_effects, weights=1 / sizes)
        p_value = difference.compute_p_value(design_effect)
        return _TestResult(float(difference.shift), float(p_value), reference)


def detect_drift(model: Model, statistics: ScoringStatistics) -> list[Drift]:
    """Test each column, the predictions and the likelihood in `statistics` against training.

    Each subject is compared with the nearest of its references, such as the latest training rows
    on the same weekdays. Those are samples too, so every test is a two-sample test, and the tests
    share the false alarm rate (Bonferroni).

    Returns:
        The subjects that drifted and then the others, each by how far they moved the log odds, and
        then by shift. The list is empty if `model` is an imported network, which has no baseline.
    """
    baseline = model.baseline
    if baseline is None or not statistics.row_count:
        return []
    rate_change = compute_rate_change(model, statistics)
    drifts = []
    for variable_index, name in model.column_by_variable.items():
        if any(statistics.value_counts[variable_index]):
            drifts.append(_test_column(model, baseline, statistics, variable_index))
            drifts[-1].rate_change = rate_change.get(name)
    if statistics.log_likelihood.count:
        drifts.append(_test_predictions(model.classes, baseline, statistics))
        if baseline.likelihood.count:
            drifts.append(_test_likelihood(baseline, statistics))
    for drift in drifts:
        drift.drifted = drift.p_value < FALSE_ALARM_RATE / len(drifts) and drift.shift >= MIN_SHIFT
        if not drift.drifted:
            drift.distribution = None
    return sorted(drifts, key=_get_rank)


def compute_rate_change(model: Model, statistics: ScoringStatistics) -> dict[str, float]:
    """Return each column's part of the change in the mean log odds since training, largest first.

    The result is empty if no row has a probability, or if the baseline lacks the parts.
    """
    training = model.baseline.log_odds if model.baseline else None
    batch = statistics.log_odds
    if not (training and training.row_count and batch.row_count):
        return {}
    changes = np.divide(batch.totals, batch.row_count)
    changes -= np.divide(training.totals, training.row_count)
    parts = zip(model.variables_by_column, changes.tolist(), strict=True)
    return dict(sorted(parts, key=lambda part: -abs(part[1])))


def select_drift_by_file(
    model: Model,
    file_statistics: Sequence[ScoringStatistics],
    file_drifts: Sequence[Sequence[Drift]],
) -> list[list[Drift]]:
    """Return the `file_drifts` that stay significant when all files share the false alarm rate.

    Files that are partitioned by a column, such as a region, differ in that column by design, and
    hence in their predictions and likelihood. Those subjects are excluded.
    """
    nonempty_files = [statistics for statistics in file_statistics if statistics.row_count]
    excluded_subjects = {
        name
        for variable_index, name in model.column_by_variable.items()
        if _is_partition_key(nonempty_files, variable_index)
    }
    if excluded_subjects:
        excluded_subjects |= {_PREDICTIONS_SUBJECT, _LIKELIHOOD_SUBJECT}
    return [
        [
            drift
            for drift in drifts
            if drift.drifted
            and drift.p_value < FALSE_ALARM_RATE / len(drifts) / len(nonempty_files)
            and drift.subject not in excluded_subjects
        ]
        for drifts in file_drifts
    ]


def _is_partition_key(file_statistics: Sequence[ScoringStatistics], variable_index: int) -> bool:
    """Return whether the variable has one known state in each file, and differs between files."""
    categories_by_file = [
        np.flatnonzero(statistics.value_counts[variable_index]) for statistics in file_statistics
    ]
    is_constant_in_each_file = all(
        len(categories) == 1 and categories[0] >= FIRST_STATE_INDEX
        for categories in categories_by_file
    )
    if not is_constant_in_each_file:
        return False
    return len({categories[0] for categories in categories_by_file}) > 1


def _get_rank(drift: Drift) -> tuple[bool, bool, float, float]:
    # Rounding lets the shift decide among the columns that the model does not use.
    rate_change = round(abs(drift.rate_change or 0), 6)
    return not drift.drifted, drift.kind != "column", -rate_change, -drift.shift


def _select_nearest(results: Iterable[_TestResult]) -> _TestResult:
    """Return the first of `results` that explains the batch, or else that of the smallest shift."""
    rejected = []
    for result in results:
        if result.p_value >= _MATCHING_P_VALUE:
            return result
        rejected.append(result)
    return min(rejected, key=lambda result: result.shift)


def _test_column(
    model: Model, baseline: DriftBaseline, statistics: ScoringStatistics, variable_index: int
) -> Drift:
    """Return the chi-squared test of one variable's counts in `statistics` against `baseline`."""

    def select_compared(counts: Sequence[float]) -> Floats:
        if not has_compared_states(model.schema, variable_index):
            counts = [*counts[:FIRST_STATE_INDEX], sum(counts[FIRST_STATE_INDEX:])]
        return np.array(counts, np.float64)

    subject = _Subject(
        CountTest(),
        lambda rows: select_compared(rows.cells[variable_index]),
        baseline.column_histories.get(variable_index),
    )
    batch = select_compared(statistics.value_counts[variable_index])
    times = np.array(statistics.times)
    references = (
        Reference(_limit_unseen_values(counts, batch), name)
        for counts, name in subject.iter_references(baseline, times)
    )
    shift, p_value, reference = _select_nearest(
        subject.compare(reference, batch, times) for reference in references
    )
    distribution = compare_distributions(model, variable_index, reference, batch)
    return Drift(
        kind="column",
        subject=model.column_by_variable[variable_index],
        shift=shift,
        p_value=p_value,
        change=describe_change(distribution),
        distribution=distribution,
    )


def _limit_unseen_values(expected: Floats, batch: Floats) -> Floats:
    """Return the counts `expected`, with no larger a fraction of unseen values than `batch`.

    Fewer unseen values are no drift: a copy of the training rows has none. The excess is spread
    over the states.
    """
    excess = expected[UNSEEN_INDEX] - batch[UNSEEN_INDEX] * expected.sum() / batch.sum()
    if excess <= 0:
        return expected
    limited = expected.copy()
    limited[UNSEEN_INDEX] -= excess
    state_weights = expected[FIRST_STATE_INDEX:] + 1e-9
    limited[FIRST_STATE_INDEX:] += excess * state_weights / state_weights.sum()
    return limited


def _test_predictions(
    classes: Sequence[str], baseline: DriftBaseline, statistics: ScoringStatistics
) -> Drift:
    """Test each class's mean probability, and return the most significant of the large shifts."""
    times = np.array(statistics.times)

    def test_class(class_index: int) -> _TestResult:
        subject = _Subject(
            RateTest(),
            lambda rows: rows.probabilities[class_index].to_array(),
            baseline.class_histories.get(class_index),
        )
        batch = statistics.probabilities[class_index].to_array()
        references = list(subject.iter_references(baseline, times))
        if rescored := baseline.rescored_probabilities:
            references.append(Reference(rescored[class_index].to_array(), "rescored training"))
        return _select_nearest(subject.compare(reference, batch, times) for reference in references)

    class_indices = list(range(len(classes)))
    if len(classes) == 2:
        # The other class has the same p-value, and a smaller ratio.
        class_indices = [int(np.argmin([moments.total for moments in baseline.probabilities]))]
    results = {class_index: test_class(class_index) for class_index in class_indices}
    class_index = min(
        results, key=lambda index: (results[index].shift < MIN_SHIFT, results[index].p_value)
    )
    shift, p_value, reference = results[class_index]
    expected_rate = Moments.from_array(reference.summary).mean
    batch_rate = statistics.probabilities[class_index].mean
    qualifier = ", apart from dates" if baseline.calendar_variables else ""
    independent_test_count = max(len(results) - 1, 1)
    return Drift(
        kind="predictions",
        subject=_PREDICTIONS_SUBJECT,
        shift=shift,
        p_value=min(p_value * independent_test_count, 1),
        change=f"mean probability of {classes[class_index]}{qualifier}: "
        f"{100 * expected_rate:.3g}% in {reference.name}, {100 * batch_rate:.3g}% now",
    )


def _test_likelihood(baseline: DriftBaseline, statistics: ScoringStatistics) -> Drift:
    """Test whether the mean log-likelihood fell. It rises for rows that the model has seen."""
    subject = _Subject(
        MeanTest(), lambda rows: rows.likelihood.to_array(), baseline.likelihood_history
    )
    times = np.array(statistics.times)
    references = list(subject.iter_references(baseline, times))
    candidates = [Moments.from_array(reference.summary) for reference in references]
    lowest = min((moments for moments in candidates if moments.count), key=attrgetter("mean"))
    # No reference is more certain than the test rows, which measure the optimism.
    expected = lowest * min(baseline.likelihood.count / lowest.count, 1)
    reference = Reference(expected.to_array(), references[candidates.index(lowest)].name)
    batch = statistics.log_likelihood
    shift, p_value, _ = subject.compare(reference, batch.to_array(), times)
    has_fallen = batch.mean < expected.mean
    return Drift(
        kind="likelihood",
        subject=_LIKELIHOOD_SUBJECT,
        shift=shift if has_fallen else 0,
        p_value=p_value if has_fallen else 1,
        change=f"mean log-likelihood: {expected.mean:.2f} expected from {reference.name}, "
        f"{batch.mean:.2f} now",
    )
