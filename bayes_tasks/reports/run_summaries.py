"""Build each flow's run summary, and the section that opens its report."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from bayes_tasks.batch.daily_totals import DailyTotals, compute_baseline_rate
from bayes_tasks.batch.input_queue import FileResult
from bayes_tasks.batch.live_metrics import RECENT_DAYS
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.degradation import MIN_LIVE_ROWS, DegradationCheck
from bayes_tasks.evaluation.predictions import select_positive_index
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.reports.document import SUMMARY_TITLE, Block, Section, Text
from bayes_tasks.store.run_summary import RunSummary
lazy from bayes_tasks.batch.drift_episodes import DriftEpisodes
lazy from bayes_tasks.batch.outcome_join import OutcomeEvaluation
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.prediction.scoring_statistics import ScoringStatistics

_METRIC_LABELS = {"log_loss": "log loss", "auc": "AUC"}
_MAX_LINES = 5


def build_summary_section(summary: RunSummary) -> Section:
    """Return the section with the message, details, outputs and advice of `summary`."""
    blocks: list[Block] = [
        Text(text=summary.message, tone="plain" if summary.ending == "done" else "warning"),
        *(Text(text=line) for line in summary.details),
        *(Text(text=line, tone="note") for line in summary.outputs),
        *(Text(text=f"Next: {line}") for line in summary.advice or ["nothing to do."]),
    ]
    return Section(title=SUMMARY_TITLE, blocks=blocks)


def format_run_heading(config_name: str, summary: RunSummary, zone: tzinfo) -> str:
    """Return one line with the flow, `config_name`, version, time and result of `summary`."""
    fields = (
        f"{summary.flow} {config_name}",
        summary.version,
        format_timestamp(summary.time, zone),
        summary.ending,
    )
    return " · ".join(filter(None, fields))


def format_timestamp(time: datetime | str, zone: tzinfo) -> str:
    """Format `time`, a datetime or an ISO 8601 string, to the minute in `zone`."""
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return f"{time.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the regular plural of `noun`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Sequence[str], max_names: int = 3) -> str:
    """Join the first `max_names` of `names`, and add the number of those omitted."""
    listed = ", ".join(names[:max_names])
    omitted_count = len(names) - max_names
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage, with two significant digits even for a rare class."""
    if 5e-6 <= fraction < 0.01:
        return f"{100 * fraction:.2g}%"
    return f"{fraction:.1%}"


def format_holdout_metrics(metrics: dict[str, float | None]) -> str:
    """Return a sentence with the log loss and AUC in `metrics`, after a space; else ''."""
    phrases = [
        f"{label} {metrics[name]:.3f}"
        for name, label in _METRIC_LABELS.items()
        if metrics.get(name) is not None
    ]
    return f" On held-out rows: {', '.join(phrases)}." if phrases else ""


def format_output_lines(outputs: Sequence[str]) -> list[str]:
    """Return a line for each of the first few `outputs`, and one that counts the others."""
    lines = [f"Output: {output}" for output in outputs[:_MAX_LINES]]
    if len(outputs) > _MAX_LINES:
        lines.append(f"and {len(outputs) - _MAX_LINES:,} more outputs")
    return lines


def find_output_location(outputs: Sequence[str]) -> str | None:
    """Return the only file among the distinct `outputs` of a run, or their directory or table."""
    if not outputs:
        return None
    if len(outputs) == 1 and not is_database(outputs[0]):
        return outputs[0]
    return outputs[0].rpartition("/")[0]


def format_predicted_rate(
    model: Model | None,
    settings: ClassifierSettings,
    statistics: ScoringStatistics,
    earlier_days: Sequence[DailyTotals],
) -> str | None:
    """Describe the positive class's mean delivered probability; None if no row has one.

    It is compared with the mean over `earlier_days` or, if there are none, with the class's prior
    under `settings`.
    """
    if not (model and statistics.row_count):
        return None
    class_index = select_positive_index(model.classes, model.class_priors, model.schema.positive)
    moments = statistics.delivered_probabilities[class_index]
    if not moments.count:
        return None
    class_name = model.classes[class_index]
    baseline_rate = compute_baseline_rate(earlier_days, class_name)
    if baseline_rate is None:
        rule = model.build_decision_rule(settings)
        baseline_rate = rule.adjust_probabilities(model.class_priors)[class_index]
    rate = format_percentage(moments.mean)
    return f"{rate} {class_name}, usually {format_percentage(baseline_rate)}"


def build_failure_summary(flow: str, error: Exception) -> RunSummary:
    """Return the summary of a run of `flow` that raised `error`."""
    if isinstance(error, InputError):
        message = str(error)
        advice = "fix this and run again, or let the schedule do so."
    else:
        message = f"{type(error).__name__}: {error}"
        advice = "the run's log has the traceback."
    return RunSummary(flow=flow, ending="failed", message=message, advice=[advice])


def build_training_summary(
    flow: str,
    version: str | None,
    current: str | None,
    reason: str,
    directory: Path | None,
    metrics: dict[str, float | None],
) -> RunSummary:
    """Return the summary of a training run of `flow`.

    Args:
        version: The version that the run created or found; None if there was nothing to train.
        current: The version in service after the run.
        reason: The explanation of the result.
        directory: The directory of `version`.
        metrics: The held-out metrics of `version`.
    """
    service_status = f"{current} stays in service" if current else "no version serves yet"
    if version is None or directory is None:
        message = f"Nothing to train; {service_status}. {reason}"
        return RunSummary(flow=flow, message=message, version=current)
    metrics_sentence = format_holdout_metrics(metrics)
    outputs = [f"Model: {directory}", f"Report: {directory / 'report.html'}"]
    if version == current:
        message = f"{version} is in service.{metrics_sentence}"
        return RunSummary(
            flow=flow, message=message, version=version, details=[reason], outputs=outputs
        )
    return RunSummary(
        flow=flow,
        ending="needs a look",
        message=f"{version} is held back: {reason}",
        version=version,
        details=[f"{version} is registered; {service_status}.{metrics_sentence}"],
        outputs=outputs,
        advice=["read its report."],
        held_back_version=version,
    )


def build_scoring_summary(
    version: str,
    files: Sequence[FileResult],
    predicted_rate: str | None,
    drift: DriftEpisodes | None,
    error: Exception | None,
    is_trial: bool,
) -> RunSummary:
    """Return the summary of a run in which `version` scored `files`, or tried to.

    Args:
        predicted_rate: The result of `format_predicted_rate`.
        drift: None if nothing was tested for drift.
        error: The exception that the run is about to raise, if any.
    """
    scored_files = [file for file in files if file.status == "scored"]
    waiting_names = [file.name for file in files if file.status == "waiting"]
    phrases = []
    advice = []
    if scored_files:
        rows = format_count(sum(file.rows or 0 for file in scored_files), "row")
        scorer = f"{version} on trial" if is_trial else version
        phrases.append(f"{rows} in {format_count(len(scored_files), 'file')} scored by {scorer}")
        if predicted_rate:
            phrases.append(predicted_rate)
    else:
        phrases.append(f"Nothing new for {version} to score")
    has_drift = bool(drift and (drift.started or drift.continuing))
    if drift and has_drift:
        phrases += _describe_drift(drift)
        advice.append("see what drifted. If the export is correct, expect to retrain.")
    elif scored_files and drift:
        phrases.append("no drift")
    if waiting_names:
        phrases.append(f"waiting for {format_names(waiting_names)}")
        advice.append("the next run scores the waiting files, once they are complete.")

    message = "; ".join(phrases)
    failed_files = [file for file in files if file.error]
    details = []
    if error is not None:
        cause, remedy = _describe_scoring_failure(failed_files, error)
        message = f"{cause.rstrip('.')}. Otherwise: {message}" if scored_files else cause
        details = [str(file.error) for file in failed_files[1 : 1 + _MAX_LINES]]
        advice.insert(0, remedy)
    outputs = list(dict.fromkeys(str(file.output) for file in scored_files))
    summary = RunSummary(
        flow="score",
        message=message,
        version=version,
        details=details,
        outputs=format_output_lines(outputs),
        output_location=find_output_location(outputs),
        advice=advice,
    )
    if error is not None:
        summary.ending = "failed"
    elif has_drift:
        summary.ending = "needs a look"
    return summary


def _describe_drift(drift: DriftEpisodes) -> list[str]:
    """Return a phrase for the subjects that began to drift, and one for those that continue."""
    phrases = []
    if drift.started:
        phrases.append(f"drift in {format_names(drift.started)}")
    if drift.continuing:
        first_day = min(drift.first_days[subject] for subject in drift.continuing)
        phrases.append(f"continuing drift in {format_names(drift.continuing)} since {first_day}")
    return phrases


def _describe_scoring_failure(
    failed_files: Sequence[FileResult], error: Exception
) -> tuple[str, str]:
    """Return the cause and the remedy of a failure: the first of `failed_files`, or `error`."""
    if not failed_files:
        return str(error), "check the export that fills the inbox."
    first = failed_files[0]
    first_error = str(first.error).replace(first.path, first.name).removeprefix(f"{first.name}: ")
    names = format_names([file.name for file in failed_files])
    status = "held" if all(file.status == "held" for file in failed_files) else "failed"
    remedy = "fix or remove those files. The next run tries them again."
    return f"{names} {status}: {first_error}", remedy


def build_evaluation_summary(evaluation: OutcomeEvaluation) -> RunSummary:
    """Return the summary of a run that joined outcomes to predictions and got `evaluation`."""
    periods = [period for period in evaluation.slices if not period.trial] or evaluation.slices
    versions = list(dict.fromkeys(period.version for period in periods))
    if not versions:
        return RunSummary(
            flow="evaluate",
            ending="needs a look",
            message="Nothing to judge yet: no outcome matches a prediction",
            details=evaluation.notes,
            advice=["wait for outcomes. If they are there, check evaluate.labels and data.id."],
            segments=evaluation.segments,
        )
    row_count = sum(period.evaluation.rows for period in periods)
    summary = RunSummary(
        flow="evaluate",
        message=f"{format_count(row_count, 'prediction')} of {format_names(versions[::-1])} "
        f"judged; {_describe_degradation(evaluation.promise)}{_describe_shadow(evaluation)}",
        version=versions[-1],
        segments=evaluation.segments,
    )
    if evaluation.promise and evaluation.promise.is_broken:
        summary.ending = "needs a look"
        summary.advice = ["check the outcomes and the inputs, then retrain on recent records."]
    return summary


def _describe_shadow(evaluation: OutcomeEvaluation) -> str:
    """Return a sentence on the latest comparison in `evaluation`, after a full stop; else ''."""
    if not evaluation.comparisons:
        return ""
    comparison = evaluation.comparisons[-1]
    log_loss = comparison.metrics["log_loss"]
    conclusion = "no clear difference"
    if log_loss.difference.high < 0 or log_loss.difference.low > 0:
        conclusion = f"clearly {'better' if log_loss.new < log_loss.old else 'worse'}"
    return (
        f". {comparison.new} on trial: {conclusion}, log loss {log_loss.new:.3f} against "
        f"{log_loss.old:.3f} of {comparison.old} on the same {format_count(comparison.rows, 'row')}"
    )


def _describe_degradation(check: DegradationCheck | None) -> str:
    if check is None:
        return "none can be compared with training"
    if check.rows < MIN_LIVE_ROWS:
        conclusion = "too few rows to tell"
    elif check.is_broken:
        conclusion = "clearly worse than in training"
    else:
        conclusion = "no clear shortfall"
    comparisons = "; ".join(
        f"{_METRIC_LABELS[name]} {metric.live:.3f}, expected {metric.promised:.3f}"
        for name, metric in check.metrics.items()
    )
    return f"{conclusion} in the latest {RECENT_DAYS} days: {comparisons}"
