"""The drift check of one scoring run, on all its files together and on each one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bayes_tasks.batch.input_queue import FileResult
from bayes_tasks.evaluation.drift import Drift, detect_drift, select_drift_by_file
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics


@dataclass(frozen=True)
class ScoringRun:
    """The results of one scoring run after its drift check.

    Attributes:
        model: None if no file was due, since loading it would be most of such a run's work.
        statistics: The sum over the files that have no error.
        drifts: The drift checks of all files together.
        drifts_by_file: The file's name and the drift, for each drift in one of several files.
        tested_statistics: The sum over the files that were tested, including those that are held.
    """

    model: Model | None
    file_results: list[FileResult]
    statistics: ScoringStatistics
    drifts: list[Drift]
    drifts_by_file: list[tuple[str, Drift]]
    tested_statistics: ScoringStatistics = field(default_factory=ScoringStatistics)

    @property
    def drifted(self) -> list[str]:
        """The distinct subjects that drifted, in the whole run or in one file."""
        drifts = [*self.drifts, *(drift for _, drift in self.drifts_by_file)]
        return list(dict.fromkeys(drift.subject for drift in drifts if drift.drifted))


def check_run_for_drift(
    model: Model,
    file_results: Sequence[FileResult],
    file_statistics: Sequence[ScoringStatistics],
    file_drifts: Sequence[Sequence[Drift]],
    hold: bool,
) -> ScoringRun:
    """Mark the files that drifted from the training data of `model`.

    Args:
        file_statistics: The statistics of each of `file_results`.
        file_drifts: The drift checks of each file on its own.
        hold: Whether a file that drifted is held, and so gets no output.
    """
    tested_statistics = sum(file_statistics, ScoringStatistics())
    run_drifts = detect_drift(model, tested_statistics)
    attributed_drifts: list[list[Drift]] = [[] for _ in file_statistics]
    if sum(statistics.row_count > 0 for statistics in file_statistics) > 1:
        attributed_drifts = select_drift_by_file(model, file_statistics, file_drifts)
    drifts_by_file = [
        (result.name, drift)
        for result, drifts in zip(file_results, attributed_drifts, strict=True)
        for drift in drifts
    ]
    if not drifts_by_file:
        # Drift that shows only in all files together is attributed to each file with rows.
        shared_drifts = [drift for drift in run_drifts if drift.drifted]
        attributed_drifts = [
            shared_drifts if statistics.row_count else [] for statistics in file_statistics
        ]
    checked_results = [
        _apply_drift_policy(result, drifts, hold)
        for result, drifts in zip(file_results, attributed_drifts, strict=True)
    ]
    delivered_statistics = (
        statistics
        for result, statistics in zip(checked_results, file_statistics, strict=True)
        if not result.error
    )
    total_statistics = sum(delivered_statistics, ScoringStatistics())
    return ScoringRun(
        model, checked_results, total_statistics, run_drifts, drifts_by_file, tested_statistics
    )


def _apply_drift_policy(result: FileResult, drifts: Sequence[Drift], hold: bool) -> FileResult:
    """Return `result` with the subjects of `drifts` and, with `hold`, as held if there are any."""
    changes: dict[str, object] = {"drifted": [drift.subject for drift in drifts]}
    if drifts and hold:
        changes["status"] = "held"
        changes["error"] = (
            f"{result.path} is held, since {drifts[0].subject} drifted ({drifts[0].change}). "
            "Fix it, or deliver it with --set score.on_drift=deliver."
        )
    return result.model_copy(update=changes)
