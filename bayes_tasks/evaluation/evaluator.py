"""Build an `Evaluation`: metrics, a baseline, calibration, a threshold table and warnings."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress

import numpy as np

from bayes_tasks.classifiers.evaluation import CalibrationPoint, Evaluation, ThresholdMetrics
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.evaluation.metrics import MetricStatistics
from bayes_tasks.evaluation.mutual_information import rank_informative_columns
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.evaluation.ranking import CALIBRATION_BIN_COUNT, Ranking
from bayes_tasks.prediction.decision_rule import (
    ClassifierSettings,
    ClassThreshold,
    DecisionRule,
    build_cost_matrix,
    resolve_threshold,
)
from bayes_tasks.prediction.flag_rates import (
    find_nearest_indices,
    round_threshold,
    select_flagged_class,
)
from bayes_tasks.prediction.model import Model

FLAGGED_FRACTIONS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_GAINS_FRACTIONS = np.union1d(FLAGGED_FRACTIONS, np.linspace(0.02, 1, 50))
# A fraction that stands for fewer rows is omitted from the table.
_MIN_FLAGGED_ROWS = 5
# The number of probabilities that each thread holds in memory at once.
_PROBABILITIES_PER_CHUNK = 2_000_000


def evaluate_models(
    folds: Sequence[tuple[Model, Dataset]], settings: ClassifierSettings | None = None
) -> Evaluation:
    """Evaluate each model on its labelled rows, in bounded memory, and pool the results.

    Args:
        folds: One (model, test rows) pair, or one for each fold of a cross-validation. The models
            need share only their classes.
        settings: The decision rule; by default, the most probable class.
    """
    settings = settings or ClassifierSettings()
    class_priors = np.mean([model.class_priors for model, _ in folds], axis=0)
    fold_statistics = [_summarize_dataset(model, dataset, settings) for model, dataset in folds]
    model, dataset = folds[0]
    schema = model.schema
    threshold = resolve_threshold(settings.threshold, schema.target_column, schema.positive)
    evaluation = _build_evaluation(
        _sum_statistics(fold_statistics), model.classes, schema.positive, class_priors, threshold
    )
    if settings.costs is not None:
        evaluation.costs = build_cost_matrix(settings.costs, schema.target_column).tolist()
    if len(folds) > 1:
        positive_index = _find_class_index(model.classes, schema.positive)
        evaluation.folds = [fold.compute_metrics(positive_index) for fold in fold_statistics]
        return evaluation
    evaluation.informative = rank_informative_columns(dataset, model.classifier.target)
    evaluation.warnings += [
        f"{column.name!r} may leak the target: alone it removes {column.share:.0%} of the "
        "uncertainty. If it is not known before the outcome, list it in data.exclude."
        for column in evaluation.informative
        if column.gives_away
    ]
    return evaluation


def evaluate_predictions(predictions: Predictions) -> Evaluation:
    """Evaluate the rows of `predictions` that have a label and a positive weight."""
    statistics = _sum_statistics([_summarize_evaluable_rows(predictions)])
    return _build_evaluation(
        statistics, predictions.classes, predictions.positive_class, predictions.class_priors
    )


def _summarize_dataset(
    model: Model, dataset: Dataset, settings: ClassifierSettings
) -> MetricStatistics:
    decision_rule = model.with_test_flag_rates(dataset, settings).build_decision_rule(settings)
    summarize = partial(_summarize_partition, model, decision_rule)
    return _sum_statistics(dataset.map_partitions(summarize))


def _summarize_partition(
    model: Model, decision_rule: DecisionRule, partition: Partition
) -> MetricStatistics | None:
    """Score `partition` in chunks and return its statistics; None if no row is evaluable."""
    chunk_size = _PROBABILITIES_PER_CHUNK // len(model.classes)
    chunks = map(partition.take_rows, make_slices(partition.row_count, chunk_size))
    return _merge_statistics(
        _summarize_evaluable_rows(Predictions.from_model(model, chunk, decision_rule))
        for chunk in chunks
    )


def _summarize_evaluable_rows(predictions: Predictions) -> MetricStatistics | None:
    evaluable = predictions.select_rows(predictions.is_evaluable)
    return MetricStatistics.from_predictions(evaluable) if evaluable.row_count else None


def _merge_statistics(summaries: Iterable[MetricStatistics | None]) -> MetricStatistics | None:
    """Return the sum of the `summaries` that are not None, in order; None if there is none."""
    total = None
    for summary in filter(None, summaries):
        total = summary if total is None else total + summary
    return total


def _sum_statistics(summaries: Iterable[MetricStatistics | None]) -> MetricStatistics:
    """Return the sum of `summaries`, and raise InputError if they cover no row."""
    total = _merge_statistics(summaries)
    if total is None:
        raise InputError("There is no labelled row to evaluate on. Provide more labelled rows.")
    return total


def _find_class_index(classes: Sequence[str], name: str | None) -> int | None:
    return None if name is None else classes.index(name)


def _build_evaluation(
    statistics: MetricStatistics,
    classes: Sequence[str],
    positive_class: str | None,
    class_priors: Floats,
    threshold: ClassThreshold | None = None,
) -> Evaluation:
    """Return the evaluation of `statistics`, against a baseline that predicts `class_priors`."""
    positive_index = _find_class_index(classes, positive_class)
    metrics = statistics.compute_metrics(positive_index)
    baseline = statistics.summarize_baseline(classes, class_priors).compute_metrics(positive_index)
    positive_index = select_flagged_class(class_priors, positive_index)
    if positive_index is None:
        calibration = _build_calibration_curve(statistics.confidence_ranking)
        thresholds, gains = [], []
    else:
        # A change of class priors calibrates the model for another population than these rows, so
        # calibration is measured before it. A threshold applies after it.
        calibration = _build_calibration_curve(statistics.rankings[positive_index])
        ranking = statistics.delivered_rankings[positive_index]
        fractions = np.array(FLAGGED_FRACTIONS)
        fractions = fractions[fractions * statistics.row_count >= _MIN_FLAGGED_ROWS]
        thresholds = _build_threshold_table(ranking, fractions)
        if threshold is not None and threshold.class_index == positive_index:
            thresholds = _insert_threshold(thresholds, ranking, threshold.probability)
        gains = _build_threshold_table(ranking, _GAINS_FRACTIONS)
    return Evaluation(
        rows=statistics.row_count,
        classes=list(classes),
        event=None if positive_index is None else classes[positive_index],
        metrics=metrics,
        baseline=baseline,
        confusion=statistics.confusion.tolist(),
        calibration=calibration,
        thresholds=thresholds,
        gains=gains,
        warnings=list(_iter_warnings(statistics.confusion, classes, metrics, baseline)),
    )


def _build_calibration_curve(ranking: Ranking) -> list[CalibrationPoint]:
    bins = ranking.merge_into_bins(CALIBRATION_BIN_COUNT)
    return [
        CalibrationPoint(predicted=score, observed=positive_weight / weight, weight=weight)
        for score, weight, positive_weight in zip(
            bins.scores, bins.weights, bins.positive_weights, strict=True
        )
    ]


def _build_threshold_table(ranking: Ranking, fractions: Floats) -> list[ThresholdMetrics]:
    """Return the precision and recall of flagging each of `fractions` of the rows of `ranking`.

    Rows of equal score are flagged together, so each fraction is the nearest that ties allow.
    """
    if not ranking.has_both_outcomes:
        return []
    flagged_weights = ranking.weights[::-1].cumsum()
    true_positive_weights = ranking.positive_weights[::-1].cumsum()
    flagged_fractions = flagged_weights / flagged_weights[-1]
    return [
        ThresholdMetrics(
            threshold=round_threshold(ranking.scores[::-1], index),
            flagged=flagged_fractions[index],
            precision=true_positive_weights[index] / flagged_weights[index],
            recall=true_positive_weights[index] / true_positive_weights[-1],
        )
        for index in np.unique(find_nearest_indices(flagged_fractions, fractions))
    ]


def _insert_threshold(
    table: list[ThresholdMetrics], ranking: Ranking, threshold: float
) -> list[ThresholdMetrics]:
    """Return `table` with an entry at exactly `threshold`, if that flags any row of `ranking`."""
    flagged_fraction = ranking.weights[ranking.scores >= threshold].sum() / ranking.weights.sum()
    if flagged_fraction == 0:
        return table
    entries = {entry.flagged: entry for entry in table}
    for entry in _build_threshold_table(ranking, np.array([flagged_fraction])):
        entries[entry.flagged] = entry.model_copy(update={"threshold": threshold})
    return [entries[fraction] for fraction in sorted(entries)]


def _iter_warnings(
    confusion: Floats, classes: Sequence[str], metrics: dict[str, float], baseline: dict[str, float]
) -> Iterator[str]:
    actual_weights = confusion.sum(axis=1)
    predicted_weights = confusion.sum(axis=0)
    never_predicted = list(compress(classes, (actual_weights > 0) & (predicted_weights == 0)))
    if never_predicted:
        verb = "is" if len(never_predicted) == 1 else "are"
        yield (
            f"{format_items(never_predicted)} {verb} never predicted. Rank records by probability "
            "instead, or set classifier.threshold or classifier.costs."
        )
    absent_classes = list(compress(classes, actual_weights == 0))
    if absent_classes:
        yield (
            f"No evaluated row is of class {format_items(absent_classes)}, so the metrics do not "
            "cover it."
        )
    if np.count_nonzero(actual_weights) > 1 and metrics["log_loss"] >= baseline["log_loss"]:
        yield "By log loss, the probabilities are no better than the class priors alone."
