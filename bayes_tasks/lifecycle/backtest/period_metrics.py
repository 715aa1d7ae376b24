"""The evaluation of a version on the labelled rows of one period of a backtest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import UNSEEN
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.evaluation.degradation import (
    DegradationCheck,
    LiveVersion,
    check_degradation,
    undo_class_priors,
)
from bayes_tasks.evaluation.evaluator import evaluate_predictions
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.io.readers import read_batches
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.lifecycle.backtest.results import PeriodMetrics
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.versions import Version


class PeriodEvaluation(NamedTuple):
    """A version's `metrics` on one period.

    Attributes:
        degradation: The comparison with its held-out metrics; None if either is missing.
        unknown_class_count: The number of rows that are left out, because it lacks their class.
    """

    metrics: PeriodMetrics
    degradation: DegradationCheck | None = None
    unknown_class_count: int = 0


def evaluate_period(
    version: Version,
    file: SourceFile,
    data: DataSettings,
    settings: ClassifierSettings,
    positive_class: str,
) -> PeriodEvaluation:
    """Evaluate what `version` would deliver for the labelled rows in `file`, as `evaluate` does.

    Args:
        positive_class: The class whose rates are reported.
    """
    model = version.model
    predictions = _predict_as_delivered(model, file, data, settings)
    unknown_class_count = int(np.count_nonzero(predictions.labels == UNSEEN))
    delivered = predictions.select_rows(predictions.is_evaluable)
    if not delivered.row_count:
        return PeriodEvaluation(PeriodMetrics(), None, unknown_class_count)

    evaluation = evaluate_predictions(delivered)
    weight_column = model.schema.weight_column
    is_positive = np.array(model.classes) == positive_class
    metrics = PeriodMetrics(
        weight=delivered.weights.sum() * (weight_column.unit if weight_column else 1),
        log_loss=evaluation.metrics["log_loss"],
        baseline_log_loss=evaluation.baseline["log_loss"],
        auc=evaluation.metrics.get("auc"),
        accuracy=evaluation.metrics["accuracy"],
        predicted_rate=delivered.compute_mean(delivered.probabilities @ is_positive),
        observed_rate=delivered.compute_class_fractions() @ is_positive,
    )
    degradation = None
    if holdout := version.evaluation:
        unadjusted = undo_class_priors(delivered, delivered.class_priors / model.class_priors)
        live_version = LiveVersion(delivered, unadjusted, holdout.metrics, holdout.rows)
        degradation = check_degradation([live_version])
    return PeriodEvaluation(metrics, degradation, unknown_class_count)


def _predict_as_delivered(
    model: Model, file: SourceFile, data: DataSettings, settings: ClassifierSettings
) -> Predictions:
    """Return the predictions for `file`, with `classifier.class_priors` applied to them."""
    rule = model.build_decision_rule(settings)
    batches = parallel_map(
        lambda table: Predictions.from_model(model, model.schema.encode(table), rule),
        read_batches(file, data),
    )
    predictions = Predictions.concatenate(batches)
    return replace(
        predictions,
        probabilities=predictions.delivered_probabilities,
        class_priors=rule.adjust_probabilities(model.class_priors),
        decision_rule=DecisionRule(),
    )
