"""Build the Performance section of a training report: metrics, errors and calibration."""

import numpy as np

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.reports.document import Block, LineChart, Section, Series, Table, Text, format_cell

# With more classes, a confusion matrix does not fit on a page.
MAX_MATRIX_CLASSES = 12
MAX_LISTED_ERRORS = 15

# Each metric's label, and the direction in which it improves.
METRICS = {
    "accuracy": ("Accuracy", "higher"),
    "balanced_accuracy": ("Balanced accuracy", "higher"),
    "log_loss": ("Log loss", "lower"),
    "brier": ("Brier score", "lower"),
    "auc": ("AUC", "higher"),
    "calibration_error": ("Calibration error", "lower"),
    "average_precision": ("Average precision", "higher"),
    "top_decile_lift": ("Top-decile lift", "higher"),
}


def build_performance_section(evaluation: Evaluation, folds: Evaluation | None = None) -> Section:
    """Return the warnings, metrics, confusion matrix and calibration of `evaluation`.

    Args:
        folds: The result of cross-validation.
    """
    blocks: list[Block] = [Text(text=warning, tone="warning") for warning in evaluation.warnings]
    blocks.append(_build_metric_table(evaluation, folds))
    blocks.append(_build_confusion_table(evaluation))
    subject = "the most probable class" if evaluation.event is None else repr(evaluation.event)
    caption = f"Calibration of {subject}. Calibrated probabilities lie on the dashed line."
    blocks.append(_plot_calibration(evaluation, caption))
    return Section(title="Performance", blocks=blocks)


def _plot_calibration(evaluation: Evaluation, caption: str) -> LineChart:
    """Plot the observed against the predicted rates; the axes end at the largest of either."""
    predicted = [100 * point.predicted for point in evaluation.calibration]
    observed = [100 * point.observed for point in evaluation.calibration]
    max_rate = max(*predicted, *observed)
    return LineChart(
        caption=caption,
        x=[0, *predicted, max_rate],
        series=[
            Series(values=[None, *observed, None]),
            Series(values=[0, *predicted, max_rate], style="dashed", color="muted"),
        ],
        x_title="Predicted probability",
        y_title="Observed rate",
        x_unit="%",
        y_unit="%",
    )


def _build_metric_table(evaluation: Evaluation, folds: Evaluation | None) -> Table:
    records = []
    for metric, value in evaluation.metrics.items():
        label, better_direction = METRICS[metric]
        record: dict[str, object] = {"Metric": label, "This model": value}
        record["Baseline"] = evaluation.baseline.get(metric)
        if folds is not None:
            record[f"{len(folds.folds)} folds"] = _format_fold_statistics(folds, metric)
        record["Better"] = better_direction
        records.append(record)
    caption = (
        f"On {evaluation.rows:,} rows that the model had not seen. The baseline always predicts "
        "the class priors of training."
    )
    return Table.from_records(records, caption)


def _format_fold_statistics(folds: Evaluation, metric: str) -> str | None:
    """Return the mean ± standard deviation of `metric`; None if under two `folds` have it."""
    values = [fold[metric] for fold in folds.folds if metric in fold]
    if len(values) < 2:
        return None
    return f"{format_cell(np.mean(values))} ± {format_cell(np.std(values, ddof=1))}"


def _build_confusion_table(evaluation: Evaluation) -> Table:
    """Return the confusion matrix or, with many classes, its largest off-diagonal entries."""
    classes = evaluation.classes
    matrix = np.array(evaluation.confusion)
    row_fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
    if len(classes) <= MAX_MATRIX_CLASSES:
        return Table(
            columns=["Actual", *classes],
            rows=[
                [name, *map(_format_weight, row)] for name, row in zip(classes, matrix, strict=True)
            ],
            shades=[[0, *row] for row in row_fractions],
            caption="The confusion matrix: the actual classes down, and the predicted ones across.",
            detail=True,
        )
    np.fill_diagonal(matrix, 0)
    largest = np.argsort(-matrix, axis=None, kind="stable")[:MAX_LISTED_ERRORS]
    records = [
        {
            "Actual": classes[actual],
            "Predicted": classes[predicted],
            "Rows": _format_weight(matrix[actual, predicted]),
            "Of the actual class": f"{row_fractions[actual, predicted]:.1%}",
        }
        for actual, predicted in zip(*np.unravel_index(largest, matrix.shape), strict=True)
        if matrix[actual, predicted]
    ]
    return Table.from_records(records, "The most frequent misclassifications.", detail=True)


def _format_weight(weight: float) -> str:
    return format_cell(int(weight) if weight.is_integer() else weight)
