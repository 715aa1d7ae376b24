"""Build the report of one scoring run."""

from collections.abc import Mapping, Sequence

from bayes_tasks.evaluation.batch_changes import BatchChanges
from bayes_tasks.evaluation.drift import Drift
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.scoring_statistics import MISSING_INDEX, UNSEEN_INDEX, ScoringStatistics
from bayes_tasks.prediction.two_sample import MIN_SHIFT
from bayes_tasks.reports.document import Block, Report, Section, Table, Text, build_truncated_table
from bayes_tasks.reports.sections.batch_changes import build_change_blocks
from bayes_tasks.reports.sections.live_performance import ESTIMATE_CAVEAT

MAX_FILES = 200
MAX_COLUMNS = 50
_METRIC_LABELS = {"auc": "AUC", "log_loss": "Log loss", "accuracy": "Accuracy"}


def build_scoring_report(
    model: Model | None,
    files: Sequence[Mapping[str, object]],
    statistics: ScoringStatistics,
    drifts: Sequence[Drift],
    title: str = "Scoring report",
    changes: BatchChanges | None = None,
) -> Report:
    """Return a report of the scored files, the predictions, missing values and drift.

    Args:
        model: None if no file was scored.
        files: A table row for each input. A long list is truncated, so put failures first.
        drifts: The drift tests of all files together.
        changes: What drifted and moved; by default, what `drifts` and `statistics` show.
    """
    sections = [Section(title="Files", blocks=build_truncated_table(files, MAX_FILES))]
    if model and statistics.row_count:
        prediction_blocks = _build_prediction_blocks(model, statistics)
        sections.append(Section(title="Predictions", blocks=prediction_blocks))
        if missing_value_blocks := _build_missing_value_blocks(model, statistics):
            # The title is part of a Prefect artifact key, which users' automations depend on.
            sections.append(Section(title="Gaps", blocks=missing_value_blocks))
    if model and drifts:
        changes = changes or BatchChanges.from_drifts(model, statistics, drifts)
        blocks = build_change_blocks(changes, plots=True)
        sections.append(Section(title="Drift", blocks=blocks + _build_drift_table(drifts)))
    return Report(title=title, sections=sections)


def _build_prediction_blocks(model: Model, statistics: ScoringStatistics) -> list[Block]:
    row_count = statistics.row_count
    blocks: list[Block] = [Text(text=f"{row_count:,} rows scored by {model.classifier.method}.")]
    if statistics.impossible_count:
        warning = (
            f"{statistics.impossible_count:,} of them are impossible under the model, and have no "
            "probabilities. Check them against the network's zeros, or train with a prior."
        )
        blocks.append(Text(text=warning, tone="warning"))
    if statistics.approximate_count:
        note = (
            f"{statistics.approximate_count:,} were simulated; the table gives their standard "
            "errors."
        )
        blocks.append(Text(text=note))
    if statistics.abstained_count:
        blocks.append(Text(text=f"The model abstained on {statistics.abstained_count:,} of them."))
    records = [
        {
            "Class": name,
            "Rows": count,
            "Share": f"{count / row_count:.1%}",
            "Mean probability": moments.mean if moments.count else None,
        }
        for name, count, moments in zip(
            model.classes,
            statistics.prediction_counts,
            statistics.delivered_probabilities,
            strict=True,
        )
    ]
    return [*blocks, Table.from_records(records), *_build_estimate_blocks(statistics)]


def _build_estimate_blocks(statistics: ScoringStatistics) -> list[Block]:
    records = [
        {
            "Metric": _METRIC_LABELS[name],
            "Estimate": estimate.value,
            "Standard error": estimate.standard_error,
        }
        for name, estimate in statistics.expected_outcomes.estimate_metrics().items()
    ]
    return [Table.from_records(records, ESTIMATE_CAVEAT, detail=True)] if records else []


def _build_missing_value_blocks(model: Model, statistics: ScoringStatistics) -> list[Block]:
    """Return a table of the columns with unseen or missing values; no block if there is none."""
    columns = []
    for variable_index, name in model.column_by_variable.items():
        counts = statistics.value_counts[variable_index]
        if counts[UNSEEN_INDEX] or counts[MISSING_INDEX]:
            columns.append((name, counts[UNSEEN_INDEX], counts[MISSING_INDEX]))
    if not columns:
        return []
    columns.sort(key=lambda column: column[1:], reverse=True)
    records = [
        {
            "Column": name,
            "Missing": missing_count,
            "Unseen": unseen_count,
            "Share of rows": f"{(missing_count + unseen_count) / statistics.row_count:.1%}",
        }
        for name, unseen_count, missing_count in columns
    ]
    caption = "Values that were summed over: missing values, and values unseen in training."
    has_unseen_values = any(record["Unseen"] for record in records)
    return build_truncated_table(records, MAX_COLUMNS, caption, detail=not has_unseen_values)


def _build_drift_table(drifts: Sequence[Drift]) -> list[Block]:
    records = [
        {
            "Subject": drift.subject,
            "Drifted": drift.drifted,
            "Log odds": None if drift.rate_change is None else f"{drift.rate_change:+z.3f}",
            "Shift": drift.shift,
            "p": "<0.001" if drift.p_value < 0.001 else drift.p_value,
            "Largest change": drift.change,
        }
        for drift in drifts
    ]
    caption = (
        "Columns are ranked by their part of the change in log odds. "
        "The shift is the population stability index. Drift is a shift of at least "
        f"{MIN_SHIFT} that the size of the batch does not explain."
    )
    return build_truncated_table(records, MAX_COLUMNS, caption, detail=True)
