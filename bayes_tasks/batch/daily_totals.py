"""Totals of each day's scoring, computed from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.store.ledger import FileRecord

# The number of most recent scoring days over which the baseline rate is averaged.
_BASELINE_DAYS = 30


class FileEstimates(NamedTuple):
    """The estimated `metrics` of one file, as in `BatchSummary.estimates`.

    Attributes:
        day: The day of its records, under which their outcomes are kept, or else of its scoring.
    """

    day: date
    row_count: int
    metrics: dict[str, tuple[float, float]]


@dataclass
class DailyTotals:
    """Sums over the files that the versions in service scored on one day.

    Attributes:
        summarized_row_count: The rows that the sums below cover: those whose entry has a summary.
        missing_count: The number of missing or unseen values.
        missing_variance_sum: Its variance, if values go missing independently.
        rate_variance_sum: The variance of the sum of the positive class's probabilities; None if
            a file lacks it.
        probability_sums: The sum of each class's probabilities.
        shift_sums: For each subject of the drift report, the sum of each file's shift times its
            row count.
        drifted: The subjects that drifted in any file.
    """

    day: date
    row_count: int = 0
    summarized_row_count: int = 0
    positive_class: str | None = None
    missing_count: int = 0
    missing_variance_sum: float = 0
    rate_variance_sum: float | None = 0
    probability_sums: dict[str, float] = field(default_factory=Counter)  # type: ignore[arg-type]
    shift_sums: dict[str, float] = field(default_factory=Counter)  # type: ignore[arg-type]
    drifted: set[str] = field(default_factory=set)
    estimates: list[FileEstimates] = field(default_factory=list)

    def add_file(self, row_count: int, summary: BatchSummary) -> None:
        """Add a scored file with `row_count` rows to the sums."""
        self.row_count += row_count
        if not (summary.event and row_count):
            return
        self.summarized_row_count += row_count
        self.positive_class = summary.event
        for count in summary.gaps.values():
            self.missing_count += count
            self.missing_variance_sum += max(count * (1 - count / row_count), 0)
        if self.rate_variance_sum is None or summary.rate_variance is None:
            self.rate_variance_sum = None
        else:
            self.rate_variance_sum += summary.rate_variance * row_count
        self.drifted.update(summary.drifted)
        for class_name, mean_probability in summary.means.items():
            self.probability_sums[class_name] += mean_probability * row_count
        for subject, shift in summary.shifts.items():
            self.shift_sums[subject] += shift * row_count
        if summary.estimates:
            # A mistyped year must not stretch the time axis.
            day = min(summary.median_day or self.day, self.day)
            self.estimates.append(FileEstimates(day, row_count, summary.estimates))


def compute_daily_totals(scorings: Sequence[FileRecord], zone: tzinfo) -> list[DailyTotals]:
    """Return the totals of `scorings` for each day in the time zone `zone`, oldest first.

    A file that was scored twice on one day counts once. Trial runs and copies do not count.
    """
    files_by_day: dict[date, dict[tuple[str, str], tuple[int, BatchSummary]]] = defaultdict(dict)
    for event, entry in scorings:
        summary = BatchSummary.from_entry(entry)
        if event.kind == "scoring" and not summary.is_copy:
            day = datetime.fromisoformat(event.time).astimezone(zone).date()
            files_by_day[day][entry.path, entry.digest] = entry.rows, summary
    daily_totals = [DailyTotals(day) for day in sorted(files_by_day)]
    for totals in daily_totals:
        for row_count, summary in files_by_day[totals.day].values():
            totals.add_file(row_count, summary)
    return daily_totals


def compute_baseline_rate(daily_totals: Sequence[DailyTotals], class_name: str) -> float | None:
    """Return the mean probability of `class_name` over the latest days of `daily_totals`.

    The result is None if no row was scored for that class.
    """
    days_with_class = [totals for totals in daily_totals if class_name in totals.probability_sums]
    latest_days = days_with_class[-_BASELINE_DAYS:]
    row_count = sum(totals.summarized_row_count for totals in latest_days)
    if not row_count:
        return None
    return sum(totals.probability_sums[class_name] for totals in latest_days) / row_count
