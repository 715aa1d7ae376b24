"""Build the report that evaluates past predictions against their outcomes."""

from bayes_tasks.batch.outcome_join import OutcomeEvaluation, PeriodEvaluation
from bayes_tasks.reports.document import Block, Report, Section, Table, Text
from bayes_tasks.reports.sections.comparison import build_shadow_section
from bayes_tasks.reports.sections.segments import build_segment_section

_TITLE = "Late outcomes"


def build_outcome_report(evaluation: OutcomeEvaluation) -> Report:
    """Return the metrics of `evaluation` by period and version, and by segment."""
    sections = []
    if evaluation.slices:
        has_training_rows = any(period.learned for period in evaluation.slices)
        records = [_build_period_record(period, has_training_rows) for period in evaluation.slices]
        caption = "The baseline is the log loss of always predicting the class priors of training."
        blocks: list[Block] = [Text(text=note) for note in evaluation.notes]
        blocks.append(Table.from_records(records, caption))
        sections.append(Section(title=_TITLE, blocks=blocks))
    if evaluation.comparisons:
        sections.append(build_shadow_section(evaluation.comparisons))
    if evaluation.segments:
        sections.append(build_segment_section(evaluation.segments, "predictions of new records"))
    return Report(title=_TITLE, sections=sections)


def _build_period_record(period: PeriodEvaluation, show_origin: bool) -> dict[str, object]:
    """Return a table row; with `show_origin`, it says whether the version trained on the rows."""
    evaluation = period.evaluation
    record: dict[str, object] = {
        "Period": period.period,
        "Version": f"{period.version} (trial)" if period.trial else period.version,
        "Rows": evaluation.rows,
    }
    if show_origin:
        record["Records"] = "learned from" if period.learned else "new"
    return record | {
        "Accuracy": evaluation.metrics.get("accuracy"),
        "AUC": evaluation.metrics.get("auc"),
        "Log loss": evaluation.metrics.get("log_loss"),
        "Baseline": evaluation.baseline["log_loss"],
        "Calibration error": evaluation.metrics.get("calibration_error"),
    }
