"""Metrics of the versions in service, by day and by segment, once outcomes are known."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np

from bayes_tasks.core.arrays import Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.confidence_intervals import (
    estimate_accuracy,
    estimate_auc,
    estimate_log_loss,
    estimate_observed_rate,
)
from bayes_tasks.evaluation.degradation import DegradationCheck, LiveVersion, check_degradation
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.evaluation.segments import Segments, compute_segment_metrics
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.store.store import Store

# The number of most recent days that the degradation check covers.
RECENT_DAYS = 30


class DailyOutcome(StoredModel):
    """The metrics of one version's predictions on one day, as stored in the ledger.

    Attributes:
        event: The positive class.
        expected: Its mean predicted probability.
        observed: Its frequency among the outcomes.
        promised_log_loss: The version's log loss on its test rows, under the delivered class
            priors; likewise `promised_auc`.
        intervals: The 95% interval of `observed` and of each live metric, by its name.
    """

    day: date
    version: str
    rows: int
    event: str
    expected: float
    observed: float
    log_loss: float
    auc: float | None
    promised_log_loss: float | None
    promised_auc: float | None
    accuracy: float | None = None
    intervals: dict[str, tuple[float, float]] = {}


@dataclass(frozen=True)
class ServedPredictions:
    """One version's delivered predictions, for records that it was not trained on.

    Attributes:
        unadjusted: `predictions` as if `classifier.class_priors` had not been set.
        segments: Each row's value in each column of `data.segments`.
        is_latest: Which rows no later version has scored again.
    """

    version: str
    predictions: Predictions
    unadjusted: Predictions
    segments: Mapping[str, np.ndarray]
    is_latest: Mask

    @property
    def days(self) -> np.ndarray:
        """The date of each row."""
        assert self.predictions.times is not None
        return self.predictions.times


def evaluate_served_predictions(
    store: Store,
    served_by_version: Sequence[ServedPredictions],
    settings: DataSettings,
    is_trial: bool,
) -> tuple[DegradationCheck | None, Segments | None]:
    """Store the daily metrics of `served_by_version` in the ledger of `store`, unless `is_trial`.

    Returns:
        The comparison of the last `RECENT_DAYS` days with the held-out metrics, and the metrics by
        segment over all days. Both cover only versions with the classes of the one that served
        last, and either is None if it has no rows.
    """
    if not served_by_version:
        return None, None
    live_versions = {
        served.version: _add_holdout_metrics(store, served) for served in served_by_version
    }
    daily_outcomes = []
    for served in served_by_version:
        daily_outcomes += _compute_daily_outcomes(served, live_versions[served.version])
    if not is_trial:
        _save_daily_outcomes(store, daily_outcomes)

    newest = max(served_by_version, key=lambda served: served.days.max())
    cutoff_day = newest.days.max() - np.timedelta64(RECENT_DAYS, "D")
    comparable = [
        served
        for served in served_by_version
        if served.predictions.classes == newest.predictions.classes
    ]
    recent_predictions = []
    for served in comparable:
        live_version = live_versions[served.version]
        is_recent = served.is_latest & (served.days > cutoff_day)
        if live_version.holdout_metrics and is_recent.any():
            recent_predictions.append(live_version.select_rows(is_recent))
    degradation = check_degradation(recent_predictions) if recent_predictions else None
    return degradation, _evaluate_segments(comparable, settings)


def list_daily_outcomes(store: Store) -> list[DailyOutcome]:
    """Return the daily metrics in the ledger of `store`, oldest first."""
    with store.open_ledger() as ledger:
        return [DailyOutcome.model_validate_json(document) for document in ledger.list_outcomes()]


def _add_holdout_metrics(store: Store, served: ServedPredictions) -> LiveVersion:
    """Return `served` with its held-out metrics; an imported or deleted model has none."""
    with suppress(InputError):
        if evaluation := store.get_version(served.version).evaluation:
            return LiveVersion(
                served.predictions, served.unadjusted, evaluation.metrics, evaluation.rows
            )
    return LiveVersion(served.predictions, served.unadjusted, {}, 0)


def _compute_daily_outcomes(
    served: ServedPredictions, live_version: LiveVersion
) -> list[DailyOutcome]:
    row_order = np.argsort(served.days, kind="stable")
    days, day_starts = np.unique(served.days[row_order], return_index=True)
    daily_outcomes = []
    for day, row_indices in zip(days.tolist(), np.split(row_order, day_starts[1:]), strict=True):
        live_day = live_version.select_rows(row_indices)
        predictions = live_day.delivered
        expected_metrics = live_day.compute_expected_metrics()
        estimates = {
            "observed": estimate_observed_rate(predictions),
            "log_loss": estimate_log_loss(predictions),
            "accuracy": estimate_accuracy(predictions),
        }
        if auc := estimate_auc(predictions):
            estimates["auc"] = auc
        daily_outcomes.append(
            DailyOutcome(
                day=day,
                version=served.version,
                rows=predictions.row_count,
                event=predictions.classes[predictions.positive_index],
                expected=predictions.compute_expected_rate(),
                observed=estimates["observed"].value,
                log_loss=estimates["log_loss"].value,
                auc=auc.value if auc else None,
                promised_log_loss=expected_metrics.get("log_loss"),
                promised_auc=expected_metrics.get("auc"),
                accuracy=estimates["accuracy"].value,
                intervals={
                    name: (estimate.low, estimate.high) for name, estimate in estimates.items()
                },
            )
        )
    return daily_outcomes


def _save_daily_outcomes(store: Store, daily_outcomes: Sequence[DailyOutcome]) -> None:
    """Store each of `daily_outcomes`, unless the ledger has that day's metrics on more rows."""
    stored_outcomes = {
        (outcome.day, outcome.version): outcome for outcome in list_daily_outcomes(store)
    }
    with store.open_ledger(write=True) as ledger:
        for outcome in daily_outcomes:
            stored = stored_outcomes.get((outcome.day, outcome.version))
            if stored is None or (outcome != stored and outcome.rows >= stored.rows):
                day = outcome.day.isoformat()
                ledger.set_outcomes(day, outcome.version, outcome.model_dump_json())


def _evaluate_segments(
    served_by_version: Sequence[ServedPredictions], settings: DataSettings
) -> Segments | None:
    """Return the metrics by segment of each record's latest prediction; None without segments."""
    predictions = Predictions.concatenate(
        [served.predictions.select_rows(served.is_latest) for served in served_by_version]
    )
    segment_values = {
        name: np.concatenate(
            [served.segments[name][served.is_latest] for served in served_by_version]
        )
        for name in served_by_version[0].segments
    }
    if not (segment_values and predictions.row_count):
        return None
    return compute_segment_metrics(predictions, segment_values, settings)
