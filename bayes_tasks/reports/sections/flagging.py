"""Build the section on what to flag: thresholds by the fraction flagged, gains and costs."""

from collections.abc import Iterator

import numpy as np

from bayes_tasks.classifiers.evaluation import Evaluation, ThresholdMetrics
from bayes_tasks.prediction.flag_rates import FlagRates
from bayes_tasks.reports.document import Block, LineChart, Section, Series, Table, Text
from bayes_tasks.reports.run_summaries import format_percentage

# A flag rate that ties miss by more than this fraction of it gets a warning.
_MAX_RELATIVE_RATE_ERROR = 0.2


def build_flagging_section(
    evaluation: Evaluation, flag_rate: float | None = None, rates: FlagRates | None = None
) -> Section:
    """Return what flagging each fraction of the rows of `evaluation` would catch and cost.

    Args:
        flag_rate: The value of `classifier.flag_rate`.
        rates: Those of the final model, which give `flag_rate` its threshold.
    """
    blocks: list[Block] = []
    if flag_rate is not None and rates is not None:
        blocks.append(_describe_flag_rate(evaluation, flag_rate, rates))
    if evaluation.costs:
        blocks.append(_describe_costs(evaluation))
    if evaluation.thresholds:
        blocks += [_build_threshold_table(evaluation), *_plot_curves(evaluation)]
    return Section(title="What to flag", blocks=blocks)


def _describe_flag_rate(evaluation: Evaluation, flag_rate: float, rates: FlagRates) -> Text:
    threshold, expected_rate = rates.find_threshold(flag_rate)
    text = (
        f"With classifier.flag_rate at {100 * flag_rate:g}%, this version flags a record whose "
        f"probability of {evaluation.classes[rates.class_index]!r} is at least {threshold}."
    )
    if abs(expected_rate - flag_rate) <= _MAX_RELATIVE_RATE_ERROR * flag_rate:
        return Text(text=text)
    text += (
        f" That is {format_percentage(expected_rate)} of the rows: too many have equal "
        "probabilities for a threshold to come nearer."
    )
    return Text(text=text, tone="warning")


def _describe_costs(evaluation: Evaluation) -> Text:
    costs = np.array(evaluation.costs)
    fractions = np.array(evaluation.confusion) / np.sum(evaluation.confusion)
    constant_costs = fractions.sum(axis=1) @ costs
    return Text(
        text=f"Under classifier.costs, the decisions cost {(fractions * costs).sum():,.4g} per "
        f"held-out row. Always predicting {evaluation.classes[constant_costs.argmin()]!r}, the "
        f"cheapest choice without a model, costs {constant_costs.min():,.4g}."
    )


def _build_threshold_table(evaluation: Evaluation) -> Table:
    total_weight = np.sum(evaluation.confusion)
    records = []
    for row in evaluation.thresholds:
        flagged_weight = row.flagged * total_weight
        record: dict[str, object] = {
            "Flagged": format_percentage(row.flagged),
            "Rows": round(flagged_weight),
            "Caught": round(row.precision * flagged_weight),
            "Precision": format_percentage(row.precision),
            "Recall": format_percentage(row.recall),
            "Threshold": str(row.threshold),
        }
        if _has_binary_costs(evaluation):
            record["Cost per row"] = f"{_compute_cost(evaluation, row):,.4g}"
        records.append(record)
    positive_index = evaluation.classes.index(str(evaluation.event))
    name = repr(evaluation.event)
    caption = (
        f"Flagging the held-out rows in which {name} is most probable. Caught rows are flagged and "
        f"really {name}. Precision is their fraction of the flagged rows, and recall their "
        f"fraction of all {sum(evaluation.confusion[positive_index]):,.0f} that are {name}. To "
        "flag a fraction, set classifier.flag_rate."
    )
    # If the positive class is never predicted, the table is the remedy, so the terminal shows it.
    is_ever_predicted = any(row[positive_index] for row in evaluation.confusion)
    return Table.from_records(records, caption, detail=is_ever_predicted)


def _plot_curves(evaluation: Evaluation) -> Iterator[LineChart]:
    """Yield the gains curve and, if there are costs, the cost at each fraction flagged."""
    points = [ThresholdMetrics(threshold=1, flagged=0, precision=0, recall=0), *evaluation.gains]
    percentages = [100 * point.flagged for point in points]
    yield LineChart(
        caption=f"Gains: how much of {evaluation.event!r} is caught.",
        x=percentages,
        series=[
            Series(name="This model", values=[100 * point.recall for point in points]),
            Series(name="At random", values=list(percentages), style="dashed", color="muted"),
        ],
        x_title="Rows flagged",
        y_title="Recall",
        x_unit="%",
        y_unit="%",
    )
    if _has_binary_costs(evaluation):
        yield LineChart(
            caption="The expected cost under classifier.costs.",
            x=percentages,
            series=[Series(values=[_compute_cost(evaluation, point) for point in points])],
            x_title="Rows flagged",
            y_title="Cost per row",
            x_unit="%",
        )


def _has_binary_costs(evaluation: Evaluation) -> bool:
    """Return whether a threshold determines the cost, which needs two classes."""
    return bool(evaluation.costs) and len(evaluation.classes) == 2


def _compute_cost(evaluation: Evaluation, row: ThresholdMetrics) -> float:
    """Return the mean cost of predicting the positive class in the rows that `row` flags."""
    costs = np.array(evaluation.costs)
    positive = evaluation.classes.index(str(evaluation.event))
    negative = 1 - positive
    flagged_fractions = np.empty(2)
    flagged_fractions[[positive, negative]] = row.precision, 1 - row.precision
    flagged_fractions *= row.flagged
    class_fractions = np.sum(evaluation.confusion, axis=1) / np.sum(evaluation.confusion)
    unflagged_cost = (class_fractions - flagged_fractions) @ costs[:, negative]
    return float(flagged_fractions @ costs[:, positive] + unflagged_cost)
