"""Follow each drift from the run in which it starts to the run in which it has clearly ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from bayes_tasks.batch.scoring_run import ScoringRun
from bayes_tasks.prediction.two_sample import MIN_SHIFT
from bayes_tasks.store.run_summary import list_run_summaries
from bayes_tasks.store.store import Store

# A drift near the threshold would otherwise end and start again every few runs. It ends only in a
# run of this many rows, with a p-value or a shift far from the threshold.
_MIN_ROWS_TO_END = 20
_MIN_P_VALUE_TO_END = 0.05
_MAX_SHIFT_TO_END = MIN_SHIFT / 2


@dataclass(frozen=True)
class DriftEpisodes:
    """The state of drift after one scoring run.

    Attributes:
        first_days: The day on which each subject whose drift has not ended began to drift.
        started: The subjects that began to drift in this run.
        continuing: The subjects that drifted in this run and before.
        needs_event: Whether the run is the first to show a cause. The predictions and the
            likelihood follow from the columns, so they are none while a column drifts.
    """

    first_days: dict[str, date]
    started: list[str]
    continuing: list[str]
    needs_event: bool

    @classmethod
    def from_run(cls, earlier: Mapping[str, date], run: ScoringRun, day: date) -> DriftEpisodes:
        """Return the state after `run` on `day`, given the `earlier` value of `first_days`."""
        drifted = run.drifted
        open_subjects = set(earlier)
        if run.drifts and run.statistics.row_count >= _MIN_ROWS_TO_END:
            open_subjects &= {
                drift.subject
                for drift in run.drifts
                if drift.p_value < _MIN_P_VALUE_TO_END and drift.shift > _MAX_SHIFT_TO_END
            }
        first_days = {subject: earlier.get(subject, day) for subject in drifted}
        first_days |= {subject: earlier[subject] for subject in earlier if subject in open_subjects}
        started = [subject for subject in drifted if subject not in earlier]
        columns = {drift.subject for drift in run.drifts if drift.kind == "column"}
        has_earlier_cause = not earlier.keys().isdisjoint(first_days)
        return cls(
            first_days,
            started,
            continuing=[subject for subject in drifted if subject in earlier],
            needs_event=any(subject in columns or not has_earlier_cause for subject in started),
        )


def read_open_drifts(store: Store, flow_name: str) -> dict[str, date]:
    """Return `DriftEpisodes.first_days` after the last run of `flow_name` that recorded it."""
    summaries = list_run_summaries(store, 1, flow_name, "tracked drift")
    return (summaries[0].drift_since or {}) if summaries else {}
