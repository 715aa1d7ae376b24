"""How one quantity varied over the training period, and hence what to expect at given times.

Three kinds of variation are estimated, each only where it is significant: a weekly or yearly cycle,
lasting changes, which divide the period into segments, and the correlation of one day's rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.special import bdtrc, chdtri

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.prediction.two_sample import Difference, TwoSampleTest
from bayes_tasks.preprocessing.feature_extraction.date_components import (
    COMPONENT_STATES,
    compute_date_component,
)

type Cycle = Literal["weekday", "month"]

# A cycle or a change is modelled if it has this significance and this shift.
_SIGNIFICANCE_LEVEL = 1e-3
_MIN_MODELLED_SHIFT = 0.03
_MAX_SEGMENTS = 12
_MIN_SEGMENT_ROWS = 50
# A stratum with fewer rows in a segment is represented by the whole segment.
_MIN_STRATUM_ROWS = 20
_CYCLE_DAYS: dict[Cycle, int] = {"weekday": 7, "month": 365}
# A day is compared with this many comparable days before it, and as many after it.
_NEIGHBOR_DAYS = 7
# The correlation is such that this fraction of the training days is significant at that level.
_UNUSUAL_DAY_FRACTION = 0.03
_MIN_DAY_ROWS = 10


class Reference(NamedTuple):
    """A `summary` of training rows that a batch may resemble, and a `name` for messages."""

    summary: Floats
    name: str


@dataclass(frozen=True)
class PeriodSummaries:
    """The summaries of consecutive periods: days, or ranges of a numeric time.

    Attributes:
        starts: Each period's start, ascending.
        summaries: Shape (period_count, summary_size).
        is_date: Whether `starts` are days since 1970.
    """

    starts: Floats
    summaries: Floats
    is_date: bool


class DriftHistory(StoredModel):
    """The variation of one subject of the drift report over the training period.

    Attributes:
        cycle: The date component on which the subject depends; each of its values is a stratum.
        starts: The time at which each segment starts, ascending.
        summaries: By segment and stratum. Without a cycle there is one stratum.
        correlation: The correlation between two rows of one day, given the segment and stratum.
        rows_per_day: The size of the day of an average training row.
    """

    cycle: Cycle | None
    starts: list[float]
    summaries: list[list[list[float]]]
    correlation: float
    rows_per_day: float

    @classmethod
    def from_periods(
        cls, periods: PeriodSummaries, test: TwoSampleTest, known_cycle: Cycle | None = None
    ) -> DriftHistory:
        """Estimate the history of `periods`, whose summaries `test` compares.

        Args:
            known_cycle: The cycle to use if `periods` show none.
        """
        sizes = test.count_rows(periods.summaries)
        rows_per_day = float(sizes @ sizes / max(sizes.sum(), 1))
        # This correlation includes any cycle, so that a last weekend is no lasting change.
        correlation = _estimate_correlation(periods, test, None)
        design_effect = compute_design_effect(correlation, rows_per_day)
        first_indices = _find_segments(periods.summaries, test, design_effect)
        cycle = _select_cycle(periods, test, rows_per_day)
        if cycle is None and (latest_index := first_indices[-1]):
            # A lasting change can hide a cycle.
            latest = PeriodSummaries(
                periods.starts[latest_index:], periods.summaries[latest_index:], periods.is_date
            )
            cycle = _select_cycle(latest, test, rows_per_day)
        if cycle := cycle or known_cycle:
            correlation = _estimate_correlation(periods, test, cycle)
        summaries = np.add.reduceat(_stratify(periods, cycle), first_indices)
        return cls(
            cycle=cycle,
            starts=periods.starts[first_indices].tolist(),
            summaries=summaries.tolist(),
            correlation=correlation,
            rows_per_day=rows_per_day,
        )

    def extend(self, periods: PeriodSummaries, test: TwoSampleTest, fading: float) -> DriftHistory:
        """Return this history, weighted by `fading`, followed by `periods`.

        The summaries of `periods` may have further categories at their end.
        """
        earlier = np.array(self.summaries) * fading
        added_size = periods.summaries.shape[-1] - earlier.shape[-1]
        earlier = np.pad(earlier, [(0, 0), (0, 0), (0, added_size)])
        summaries = np.concatenate([earlier, _stratify(periods, self.cycle)])
        # Rows that arrive late count as the latest.
        starts = np.maximum.accumulate(np.concatenate([self.starts, periods.starts]))
        design_effect = compute_design_effect(self.correlation, self.rows_per_day)
        first_indices = _find_segments(summaries.sum(axis=1), test, design_effect)
        changes = {
            "starts": starts[first_indices].tolist(),
            "summaries": np.add.reduceat(summaries, first_indices).tolist(),
        }
        return self.model_copy(update=changes)

    def may_resemble_all_rows(self, times: Floats) -> bool:
        """Return whether a batch at `times` may be a sample of the whole training period."""
        if not len(times):
            return True
        cycle_days = _CYCLE_DAYS[self.cycle] if self.cycle else 0
        has_every_stratum = np.ptp(np.floor(times)) + 1 >= cycle_days
        spans_segments = len(self.starts) == 1 or times.min() < self.starts[-1]
        return bool(has_every_stratum and spans_segments)

    def iter_references(self, times: Floats, test: TwoSampleTest) -> Iterator[Reference]:
        """Yield what the training rows show for a batch whose rows have `times`.

        That is the segment of each time, where a later time belongs to the last, and the last two
        segments together, since the last may be brief. A batch without `times` counts as later,
        and may be of any stratum.
        """
        summaries = np.array(self.summaries)
        segment_count, stratum_count, _ = summaries.shape
        if len(times):
            segments = np.maximum(np.searchsorted(self.starts, times, "right") - 1, 0)
            strata_options = [_get_strata(times, self.cycle)]
        else:
            segments = np.array([segment_count - 1])
            strata_options = list(np.arange(stratum_count)[:, None])
        suffix = f" for these {self.cycle}s" if self.cycle and len(times) else ""

        def merge_segments(first_segment: int, strata: Ints) -> Reference:
            merged = summaries[first_segment:].sum(axis=0, keepdims=True)
            name = "recent training" if first_segment else "training"
            return Reference(_mix(merged, np.zeros_like(strata), strata, test), name + suffix)

        for strata in strata_options:
            if segments.min() < segment_count - 1:
                yield Reference(_mix(summaries, segments, strata, test), "training at these times")
            else:
                yield merge_segments(segment_count - 1, strata)
            if segment_count > 1:
                yield merge_segments(segment_count - 2, strata)
            # The last segments seldom have every month.
            if segment_count > 2 and self.cycle == "month":
                yield merge_segments(0, strata)


def compute_design_effect(correlation: float, rows_per_day: float) -> float:
    """Return the factor by which `correlation` within days multiplies a variance (Kish, 1965)."""
    return 1 + correlation * max(rows_per_day - 1, 0)


def _get_strata(days: Floats, cycle: Cycle | None) -> Ints:
    if cycle is None:
        return np.zeros(len(days), np.int64)
    return compute_date_component(days, cycle).astype(np.int64)


def _stratify(periods: PeriodSummaries, cycle: Cycle | None) -> Floats:
    """Return the summaries of `periods`, shape (period_count, stratum_count, summary_size)."""
    period_count, summary_size = periods.summaries.shape
    stratum_count = len(COMPONENT_STATES[cycle]) if cycle else 1
    stratified = np.zeros((period_count, stratum_count, summary_size))
    stratified[np.arange(period_count), _get_strata(periods.starts, cycle)] = periods.summaries
    return stratified


def _mix(summaries: Floats, segments: Ints, strata: Ints, test: TwoSampleTest) -> Floats:
    """Return the mixture of `summaries[segments, strata]`, scaled to its effective row count."""
    fractions = np.zeros(summaries.shape[:2])
    np.add.at(fractions, (segments, strata), 1 / len(strata))
    is_sparse = test.count_rows(summaries) < _MIN_STRATUM_ROWS
    pooled_fractions = (fractions * is_sparse).sum(axis=1, keepdims=True)
    fractions = np.hstack([fractions * ~is_sparse, pooled_fractions]).ravel()
    components = np.concatenate([summaries, summaries.sum(axis=1, keepdims=True)], axis=1)
    components = components.reshape(len(fractions), -1)
    row_weights = fractions / np.maximum(test.count_rows(components), 1e-12)
    return np.asarray(row_weights @ components / (row_weights @ fractions))


def _estimate_correlation(
    periods: PeriodSummaries, test: TwoSampleTest, cycle: Cycle | None
) -> float:
    """Return the correlation within days that explains how they differ from their neighbors.

    Each day is compared with the days of its stratum before it and with those after it. The nearer
    side counts, so that a lasting change adds nothing. A quantile is matched instead of a mean,
    since an alarm depends on the tail, and since one broken export in training must not count.
    """
    if not periods.is_date:
        return 0.0
    strata = _get_strata(periods.starts, cycle)
    days, sides = [], []
    for stratum in np.unique(strata):
        summaries = periods.summaries[strata == stratum]
        totals = np.vstack([np.zeros_like(summaries[:1]), summaries.cumsum(axis=0)])
        indices = np.arange(1, len(summaries) - 1)
        indices = indices[test.count_rows(summaries[indices]) >= _MIN_DAY_ROWS]
        before = totals[indices] - totals[np.maximum(indices - _NEIGHBOR_DAYS, 0)]
        after_stops = np.minimum(indices + 1 + _NEIGHBOR_DAYS, len(summaries))
        days.append(summaries[indices])
        sides.append(np.stack([before, totals[after_stops] - totals[indices + 1]]))
    day_summaries = np.concatenate(days)
    if not len(day_summaries):
        return 0.0
    difference = test.compare(np.concatenate(sides, axis=1), day_summaries)
    critical_value = chdtri(max(difference.degrees_of_freedom, 1), _UNUSUAL_DAY_FRACTION)
    design_effects = difference.statistic.min(axis=0) / critical_value
    unusual_count = np.count_nonzero(design_effects > 1)
    if bdtrc(unusual_count - 1, len(design_effects), _UNUSUAL_DAY_FRACTION) > _UNUSUAL_DAY_FRACTION:
        return 0.0
    correlations = (design_effects - 1) / (test.count_rows(day_summaries) - 1)
    return float(np.quantile(correlations, 1 - _UNUSUAL_DAY_FRACTION, method="lower").clip(0, 1))


def _select_cycle(
    periods: PeriodSummaries, test: TwoSampleTest, rows_per_day: float
) -> Cycle | None:
    """Return the significant cycle with the largest shift, if there is one."""
    shifts: dict[Cycle, float] = {}
    for cycle, cycle_days in _CYCLE_DAYS.items():
        # A cycle differs from a trend only once it repeats.
        if not periods.is_date or np.ptp(periods.starts) + 1 < 2 * cycle_days:
            continue
        strata = _stratify(periods, cycle).sum(axis=0)
        strata = strata[test.count_rows(strata) >= _MIN_STRATUM_ROWS]
        if len(strata) < 2:
            continue
        correlation = _estimate_correlation(periods, test, cycle)
        difference = test.compare(strata.sum(axis=0) - strata, strata)
        is_modelled = _is_modelled(difference, compute_design_effect(correlation, rows_per_day))
        if is_modelled.any():
            shifts[cycle] = difference.shift[is_modelled].max()
    return max(shifts, key=shifts.__getitem__, default=None)


def _find_segments(summaries: Floats, test: TwoSampleTest, design_effect: float) -> list[int]:
    """Return the index in `summaries` at which each segment starts, by binary segmentation.

    Later periods are divided first, so that `_MAX_SEGMENTS` limits only the detail of the past.
    """
    first_indices = [0]
    ranges = [(0, len(summaries))]
    while ranges and len(first_indices) < _MAX_SEGMENTS:
        start, stop = ranges.pop()
        before = summaries[start:stop].cumsum(axis=0)
        after = before[-1] - before
        sizes = np.minimum(test.count_rows(before), test.count_rows(after))
        candidates = np.flatnonzero(sizes >= _MIN_SEGMENT_ROWS)
        if not len(candidates):
            continue
        difference = test.compare(before[candidates], after[candidates])
        statistics = difference.statistic * _is_modelled(difference, design_effect)
        if statistics.any():
            change_index = start + int(candidates[statistics.argmax()]) + 1
            first_indices.append(change_index)
            ranges += pairwise([start, change_index, stop])
    return sorted(first_indices)


def _is_modelled(differences: Difference, design_effect: float) -> np.ndarray:
    """Return which of `differences` are large, and significant when they share the level."""
    p_values = differences.compute_p_value(design_effect)
    is_significant = p_values < _SIGNIFICANCE_LEVEL / len(p_values)
    return is_significant & (differences.shift >= _MIN_MODELLED_SHIFT)
