"""The join of late outcomes to logged predictions, and its evaluation by version and period."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np
lazy import pandas as pd

from bayes_tasks.batch.default_outcomes import DefaultOutcome, exclude_positives_only
from bayes_tasks.batch.live_metrics import ServedPredictions, evaluate_served_predictions
from bayes_tasks.batch.outcome_reader import NoOutcomesError, Outcomes, read_outcomes
from bayes_tasks.batch.prediction_history import PredictionBatch, load_past_predictions
from bayes_tasks.batch.shadow_comparison import compare_shadow_predictions
from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.degradation import DegradationCheck, undo_class_priors
from bayes_tasks.evaluation.evaluator import evaluate_predictions
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.evaluation.segments import Segments
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.outlying_times import find_latest_regular_time
from bayes_tasks.ingestion.splits import LABELED_SPLITS
from bayes_tasks.lifecycle.version_comparison import VersionComparison
from bayes_tasks.store.store import Store

Period = Literal["day", "month", "year"]

_PERIOD_DTYPES = {"day": "datetime64[D]", "month": "datetime64[M]", "year": "datetime64[Y]"}


class PeriodEvaluation(StoredModel):
    """The evaluation of one version's predictions in one period.

    Attributes:
        version: The name of the version that made the predictions.
        period: The day, month or year, in ISO 8601 format.
        evaluation: The metrics against the outcomes.
        learned: Whether the version was trained on these records, which makes them optimistic.
        trial: Whether none of these predictions was delivered, as under `score.shadow`.
    """

    version: str
    period: str
    evaluation: Evaluation
    learned: bool = False
    trial: bool = False


class OutcomeEvaluation(StoredModel):
    """The evaluation of logged predictions against their outcomes.

    `promise` and `segments` exclude trial runs, and records that a version was trained on.

    Attributes:
        slices: One evaluation for each period and version, in that order.
        notes: How many outcomes matched, and what was left out.
        promise: The comparison of the most recent days with the held-out metrics.
        segments: The metrics by the columns in `data.segments`.
        comparisons: Each version that scored as a trial (`new`), against the one that served the
            same rows (`old`).
    """

    slices: list[PeriodEvaluation]
    notes: list[str]
    promise: DegradationCheck | None = None
    segments: Segments | None = None
    comparisons: list[VersionComparison] = []


def evaluate_outcomes(
    store: Store,
    source: str,
    settings: DataSettings,
    period: Period,
    query: str | None = None,
    is_trial: bool = False,
    default: DefaultOutcome | None = None,
) -> OutcomeEvaluation:
    """Evaluate the predictions in `store` against the outcomes in `source`, by `period`.

    An outcome matches at most one prediction of each version. Unless `is_trial`, the daily
    metrics are stored.

    Args:
        default: The outcome of the predictions that `source` does not list.

    Raises:
        NoOutcomesError: No outcome matches a prediction.
        InputError: Without `default`, `source` lists only the positives.
    """
    if not settings.id:
        raise InputError("Outcomes are joined by id, but data.id is not set. Name the id column.")
    outcomes = read_outcomes(source, query, settings)
    id_hashes = None if default else np.unique(outcomes.row_index["id"])
    batches, prediction_index, notes = load_past_predictions(store, id_hashes, settings)
    # A default would hide ids or times that never match, so some listed outcome must.
    join_notes: list[str] = []
    matches = pd.DataFrame()
    if batches:
        matches = _match_outcomes(outcomes.row_index, prediction_index, join_notes)
    if matches.empty:
        raise _build_no_match_error(store, outcomes, notes)
    matched_count = matches["outcome"].nunique()
    match_note = f"{matched_count:,} of {len(outcomes.row_index):,} outcomes matched a prediction."
    if default:
        default.validate_label(batches[-1].classes, settings)
        outcomes, matches = _match_with_default(outcomes, prediction_index, default, notes)
    else:
        matches = exclude_positives_only(outcomes, matches, batches, settings, notes)
        notes += join_notes

    periods = matches["day"].to_numpy().astype(_PERIOD_DTYPES[period])
    matches["period"] = np.datetime_as_string(periods)
    matches["learned"] = False
    for version, rows in matches.groupby("version"):
        matches.loc[rows.index, "learned"] = _find_training_records(store, str(version), rows)
    if learned_count := matches["learned"].sum():
        notes.append(
            f"{learned_count:,} predictions were of records that their version was trained on. "
            "Their metrics are optimistic, and are listed separately."
        )

    build_predictions = partial(_build_predictions, batches, outcomes, settings)
    period_evaluations = list(_evaluate_periods(matches, build_predictions, notes))
    comparisons = list(compare_shadow_predictions(matches, build_predictions, notes))
    served_matches = _exclude_outlying_days(
        matches[~(matches["learned"] | matches["trial"])], notes
    )
    served = list(
        _select_served_predictions(served_matches, batches, build_predictions, settings.segments)
    )
    degradation, segments = evaluate_served_predictions(store, served, settings, is_trial)
    return OutcomeEvaluation(
        slices=period_evaluations,
        notes=[match_note, *notes],
        promise=degradation,
        segments=segments,
        comparisons=comparisons,
    )


def _build_no_match_error(store: Store, outcomes: Outcomes, notes: list[str]) -> NoOutcomesError:
    key = "id and time" if "time" in outcomes.row_index else "id"
    cause = f"{outcomes.source}: none of its outcomes has the {key} of a prediction in {store.uri}."
    return NoOutcomesError(" ".join([cause, *notes, "Score with data.id set to the same columns."]))


def _match_with_default(
    outcomes: Outcomes, prediction_index: pd.DataFrame, default: DefaultOutcome, notes: list[str]
) -> tuple[Outcomes, pd.DataFrame]:
    """Return `outcomes` completed by `default`, and their mature matches; append to `notes`."""
    completed = default.complete_outcomes(outcomes, prediction_index)
    matches = _match_outcomes(completed.row_index, prediction_index, notes)
    mature_matches = default.select_mature_matches(matches).copy()
    if mature_matches.empty:
        raise NoOutcomesError(
            f"No prediction is older than evaluate.default_after, {default.delay}, so their "
            "outcomes are not all known yet. Wait, or shorten it."
        )
    default_count = np.count_nonzero(mature_matches["outcome"] >= outcomes.raw_labels.num_rows)
    notes.append(f"{default_count:,} predictions without an outcome count as {default.label!r}.")
    if recent_count := len(matches) - len(mature_matches):
        notes.append(f"{recent_count:,} predictions within evaluate.default_after are left out.")
    return completed, mature_matches


def _match_outcomes(
    outcome_index: pd.DataFrame, prediction_index: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """Return the rows of `prediction_index` that have an outcome, with the column `outcome`.

    The join is on id and time where both sides have a time. Otherwise an outcome matches only the
    latest scoring of its id, and a note on ids with several scorings is appended to `notes`.
    """
    matches = []
    if "time" in outcome_index:
        has_time = prediction_index["time"].notna()
        dated_matches = prediction_index[has_time].merge(outcome_index, on=["id", "time"])
        matches.append(dated_matches)
        prediction_index = prediction_index[~has_time]
        is_matched = outcome_index["outcome"].isin(dated_matches["outcome"])
        outcome_index = outcome_index[~is_matched].sort_values("time")
        outcome_index = outcome_index.drop_duplicates("id", keep="last")

    candidates = prediction_index.merge(outcome_index[["id", "outcome"]], on="id")
    candidates["sort_time"] = candidates["time"].fillna(-np.inf)
    # A trial on a later input must not take the outcome from the delivered prediction.
    candidates = candidates.sort_values(
        ["trial", "sort_time", "input"], ascending=[False, True, True]
    )
    latest = candidates.groupby("id")[["sort_time", "input"]].transform("last")
    # All versions that scored the latest input match its outcomes.
    has_latest_time = candidates["sort_time"] == latest["sort_time"]
    has_latest_input = candidates["input"] == latest["input"]
    is_latest = has_latest_time & (candidates["time"].notna() | has_latest_input)
    if rescored_count := candidates.loc[~is_latest, "id"].nunique():
        notes.append(
            f"{rescored_count:,} ids were scored more than once, and only the latest prediction "
            "counts. To evaluate each, give outcomes and inputs the column that data.time names."
        )
    matches.append(candidates[is_latest])
    # Of one version's predictions for an outcome, the last delivered one counts.
    sorted_matches = pd.concat(matches, ignore_index=True).sort_values(
        ["trial", "batch", "row"], ascending=[False, True, True]
    )
    distinct_matches = sorted_matches.drop_duplicates(["outcome", "version"], keep="last")
    return distinct_matches.sort_values(["batch", "row"])


def _find_training_records(store: Store, version: str, rows: pd.DataFrame) -> np.ndarray:
    """Return which of `rows` the version was trained on, by group and, if both have one, time.

    All are False if the row log of `version` cannot be read.
    """
    with suppress(InputError):
        row_log = store.get_version(version).records.row_log
        return row_log.has_seen(rows["group"].to_numpy(), LABELED_SPLITS, rows["time"].to_numpy())
    return np.zeros(len(rows), bool)


def _evaluate_periods(
    matches: pd.DataFrame,
    build_predictions: Callable[[pd.DataFrame], Predictions],
    notes: list[str],
) -> Iterator[PeriodEvaluation]:
    """Yield the evaluations of `matches` by period, and within it by each version's first use.

    A note on outcomes of classes that a version lacks is appended to `notes`.
    """
    new_class_count = 0
    first_batches = matches.groupby("version")["batch"].transform("min")
    groups = matches.assign(first_batch=first_batches).groupby(
        ["period", "first_batch", "version", "learned"]
    )
    for (period, _, version, learned), rows in groups:
        predictions = build_predictions(rows)
        new_class_count += int(np.count_nonzero(predictions.labels < 0))
        if predictions.is_evaluable.any():
            evaluation = evaluate_predictions(predictions)
            yield PeriodEvaluation(
                version=version,
                period=period,
                evaluation=evaluation,
                learned=learned,
                trial=rows["trial"].all(),
            )
    if new_class_count:
        notes.append(
            f"{new_class_count:,} predictions are left out: their outcome is a class in "
            "data.accept_classes that their version does not predict."
        )


def _exclude_outlying_days(matches: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return `matches` without those dated far after the others, which are named in `notes`.

    They would define the most recent days, on which the degradation check runs.
    """
    days = matches["day"].to_numpy().astype(_PERIOD_DTYPES["day"]).astype(np.float64)
    is_outlier = days > find_latest_regular_time(days, is_date=True)
    if is_outlier.any():
        outliers = matches[is_outlier]
        descriptions = [
            f"{str(day)[: len('YYYY-MM-DD')]} in {name}"
            for day, name in zip(outliers["day"], outliers["input_name"], strict=True)
        ]
        notes.append(
            f"{len(outliers):,} predictions are dated far after all others, and are left out of "
            f"the live metrics: {format_items(dict.fromkeys(descriptions))}."
        )
    return matches[~is_outlier]


def _select_served_predictions(
    matches: pd.DataFrame,
    batches: Sequence[PredictionBatch],
    build_predictions: Callable[[pd.DataFrame], Predictions],
    segment_columns: Sequence[str],
) -> Iterator[ServedPredictions]:
    """Yield each version's predictions in `matches`."""
    served = matches.assign(is_latest=~matches.duplicated("outcome", keep="last"))
    for version, rows in served.groupby("version", sort=False):
        predictions = build_predictions(rows)
        is_evaluable = predictions.is_evaluable
        if is_evaluable.any():
            rows = rows[is_evaluable]
            predictions = predictions.select_rows(is_evaluable)
            yield ServedPredictions(
                version=str(version),
                predictions=predictions,
                unadjusted=_undo_class_priors(predictions, batches, rows["batch"].to_numpy()),
                segments={name: rows[f"segment {name}"].to_numpy() for name in segment_columns},
                is_latest=rows["is_latest"].to_numpy(),
            )


def _undo_class_priors(
    delivered: Predictions, batches: Sequence[PredictionBatch], batch_indices: Ints
) -> Predictions:
    """Return `delivered` with the class priors of training, in its probabilities and weights.

    Args:
        batch_indices: The index in `batches` of each row of `delivered`.
    """
    distinct_indices, positions = np.unique(batch_indices, return_inverse=True)
    ratios = np.array([batches[index].prior_ratios for index in distinct_indices])[positions]
    return undo_class_priors(delivered, ratios)


def _build_predictions(
    batches: Sequence[PredictionBatch],
    outcomes: Outcomes,
    settings: DataSettings,
    rows: pd.DataFrame,
) -> Predictions:
    """Return the labelled predictions for `rows`: matches of one version, sorted by batch."""
    selections = [
        (batches[batch_index], batch_rows["row"].to_numpy())
        for batch_index, batch_rows in rows.groupby("batch")
    ]
    last_batch, _ = selections[-1]
    version = str(rows["version"].iloc[0])
    labels, positive_class = outcomes.encode_labels(
        rows["outcome"].to_numpy(), last_batch.classes, version, settings
    )
    return Predictions.from_probabilities(
        np.vstack([batch.probabilities[indices] for batch, indices in selections]),
        labels,
        last_batch.classes,
        positive_class=positive_class,
        class_priors=last_batch.class_priors,
        predicted_classes=np.concatenate(
            [batch.predicted[indices] for batch, indices in selections]
        ),
        weights=rows["weight"].to_numpy(),
        times=rows["day"].to_numpy().astype(_PERIOD_DTYPES["day"]),
    )
