"""How the rows of one scoring run differ from training, in a form that the ledger keeps."""

from collections.abc import Mapping, Sequence
from datetime import date

from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.distribution_changes import Distribution
lazy from bayes_tasks.evaluation.drift import Drift, compute_rate_change
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.prediction.scoring_statistics import ScoringStatistics

_MAX_PARTS = 8
_MAX_SUBJECTS = 10
_MAX_DISTRIBUTIONS = 3
_MAX_CATEGORIES = 12


class DriftedSubject(StoredModel):
    """One drift, as in `Drift`.

    Attributes:
        file_name: The file in which it was found; None for all files together.
        first_day: The day on which it began, if earlier runs showed it too.
    """

    subject: str
    change: str
    file_name: str | None
    first_day: date | None
    distribution: Distribution | None


class BatchChanges(StoredModel):
    """What drifted in a scoring run, and which columns moved the mean log odds.

    Attributes:
        class_name: The class of the log odds; None if the version has no baseline for them.
        parts: The largest parts of the change since training, by column.
        remainder: The sum of the other columns' parts; None if there are no others.
        drifted: The first of the drifts, of which `omitted_count` are left out.
    """

    class_name: str | None
    parts: dict[str, float]
    remainder: float | None
    drifted: list[DriftedSubject]
    omitted_count: int

    @classmethod
    def from_drifts(
        cls,
        model: Model,
        statistics: ScoringStatistics,
        drifts: Sequence[Drift],
        drifts_by_file: Sequence[tuple[str, Drift]] = (),
        continuing: Mapping[str, date] | None = None,
    ) -> BatchChanges:
        """Return the changes of the rows that `statistics` summarizes.

        Args:
            drifts: The drift tests of all files together.
            drifts_by_file: Each drift that was found in a single file, with that file's name.
            continuing: The first day of each drift that earlier runs showed too.
        """
        located = [(None, drift) for drift in drifts if drift.drifted] + list(drifts_by_file)
        drifted = []
        plotted_subjects: set[str] = set()
        for file_name, drift in located[:_MAX_SUBJECTS]:
            distribution = None
            is_plotted = drift.subject in plotted_subjects
            if drift.distribution and not is_plotted and len(plotted_subjects) < _MAX_DISTRIBUTIONS:
                distribution = drift.distribution.limit_labels(_MAX_CATEGORIES)
                plotted_subjects.add(drift.subject)
            drifted.append(
                DriftedSubject(
                    subject=drift.subject,
                    change=drift.change,
                    file_name=file_name,
                    first_day=(continuing or {}).get(drift.subject),
                    distribution=distribution,
                )
            )
        parts = list(compute_rate_change(model, statistics).items())
        other_parts = [part for _, part in parts[_MAX_PARTS:]]
        return cls(
            class_name=model.classes[statistics.log_odds.class_index] if parts else None,
            parts=dict(parts[:_MAX_PARTS]),
            remainder=sum(other_parts) if other_parts else None,
            drifted=drifted,
            omitted_count=len(located) - len(drifted),
        )

    @property
    def total_change(self) -> float:
        """The change in the mean log odds of `class_name` since training."""
        return sum(self.parts.values()) + (self.remainder or 0)
