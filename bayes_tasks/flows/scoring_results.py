"""What a scoring run returns, reports and raises."""

from datetime import date
from typing import NamedTuple

from pydantic import BaseModel

from bayes_tasks.batch.drift_episodes import DriftEpisodes
from bayes_tasks.batch.input_queue import (
    FileResult,
)
from bayes_tasks.batch.scoring_run import ScoringRun
from bayes_tasks.config import RunConfig
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.batch_changes import BatchChanges
from bayes_tasks.evaluation.drift import compute_rate_change
from bayes_tasks.reports.document import Report, Text
from bayes_tasks.reports.scoring import build_scoring_report
from bayes_tasks.tasks.registry import Training
from bayes_tasks.tasks.scoring import ChosenModel

_MAX_LISTED_ERRORS = 10
_STATUS_ORDER = ("failed", "held", "waiting", "scored", "scored before")


class Scoring(BaseModel):
    """The result of the `score` and `run` flows.

    Attributes:
        version: The name of the version or network file that scored.
        files: The status, row count and output of each input file.
        drifted: The names of the columns that have drifted since training, those that moved the
            log odds most first, and then `Predictions` and `Likelihood` if they have.
        drift_since: For each of `drifted`, the day of the first run that showed this drift.
        rate_change: Each column's part of the change in the positive class's mean log odds since
            training, largest first. It is empty for a version that release 0.2.0 trained.
        estimated_metrics: The `auc`, `log_loss` and `accuracy` that the probabilities imply.
        message: The one-line summary of the run.
        training: The result of the preceding training in `run`, and otherwise None.
    """

    version: str
    files: list[FileResult]
    drifted: list[str]
    drift_since: dict[str, date] = {}
    rate_change: dict[str, float] = {}
    estimated_metrics: dict[str, float] = {}
    message: str = ""
    training: Training | None = None

    @property
    def outputs(self) -> list[str]:
        """The distinct output locations of `files`."""
        return list(dict.fromkeys(file.output for file in self.files if file.output))


class QueueResult(NamedTuple):
    """The result of scoring an input queue.

    Attributes:
        files: The result of every input, including those that were not due.
        scoring_run: The statistics and drift of the inputs that were scored.
        notes: Messages about skipped files and about how the others were read.
    """

    files: list[FileResult]
    scoring_run: ScoringRun
    notes: list[str]


def build_result(version: str, result: QueueResult, drift: DriftEpisodes, message: str) -> Scoring:
    """Return the flow's result for the inputs that `version` scored."""
    files, scoring_run, _ = result
    model, statistics = scoring_run.model, scoring_run.statistics
    estimates = statistics.expected_outcomes.estimate_metrics()
    return Scoring(
        version=version,
        files=files,
        drifted=scoring_run.drifted,
        drift_since={subject: drift.first_days[subject] for subject in scoring_run.drifted},
        rate_change=compute_rate_change(model, statistics) if model else {},
        estimated_metrics={name: estimate.value for name, estimate in estimates.items()},
        message=message,
    )


def summarize_changes(scoring_run: ScoringRun, drift: DriftEpisodes) -> BatchChanges | None:
    """Return how the rows of `scoring_run` differ from training; None if none was tested."""
    if not (scoring_run.model and scoring_run.drifts):
        return None
    return BatchChanges.from_drifts(
        scoring_run.model,
        scoring_run.tested_statistics,
        scoring_run.drifts,
        scoring_run.drifts_by_file,
        {subject: drift.first_days[subject] for subject in drift.continuing},
    )


def build_report(
    config: RunConfig, chosen: ChosenModel, result: QueueResult, changes: BatchChanges | None
) -> Report:
    """Return the report of `result`, with its notes on the files."""
    files, scoring_run, notes = result
    file_rows = [
        {
            "File": file.name,
            "Status": file.status,
            "Rows": file.rows,
            # The summary has the full paths, which would make this table too wide.
            "Output": file.output and file.output.rpartition("/")[2],
        }
        for file in sorted(files, key=lambda file: _STATUS_ORDER.index(file.status))
    ]
    report = build_scoring_report(
        scoring_run.model,
        file_rows,
        scoring_run.statistics,
        scoring_run.drifts,
        f"{config.name}: scoring with {chosen.version}",
        changes,
    )
    notes = _list_file_notes(files) + notes
    report.sections[0].blocks += [Text(text=note, tone="note") for note in notes]
    return report


def _list_file_notes(files: list[FileResult]) -> list[str]:
    if not files:
        return ["The inbox is empty."]
    if all(file.status == "scored before" for file in files):
        return ["Nothing is new. To score these files again, pass --rescore."]
    return [file.overlap_note for file in files if file.overlap_note]


def combine_file_errors(files: list[FileResult]) -> Exception | None:
    """Return one exception that lists the errors of `files`, or None if none failed."""
    failed = [file for file in files if file.error]
    if not failed:
        return None
    lines = [str(file.error) for file in failed[:_MAX_LISTED_ERRORS]]
    if len(failed) > _MAX_LISTED_ERRORS:
        lines.append(f"{len(failed) - _MAX_LISTED_ERRORS:,} more files failed too.")
    error_type = RuntimeError if any(file.unexpected for file in failed) else InputError
    return error_type("\n".join(lines))
