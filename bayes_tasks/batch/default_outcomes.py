"""Outcome files that list only the positives, such as chargebacks: detection and completion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from bayes_tasks.batch.outcome_reader import Outcomes, encode_known_labels, find_positive_class
from bayes_tasks.batch.prediction_history import PredictionBatch
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.time_axis import parse_duration_days
from bayes_tasks.store.ledger import get_utc_now

# Outcomes without the negative class are rejected if a random sample would be so this rarely.
_SIGNIFICANCE_LEVEL = 1e-3


@dataclass(frozen=True)
class DefaultOutcome:
    """The `label` of a prediction that has no outcome once it is `delay` old; None for at once."""

    label: str
    delay: str | None = None

    def validate_label(self, classes: tuple[str, ...], settings: DataSettings) -> None:
        """Raise `InputError` unless `label` is one of `classes`."""
        raw_labels = pa.table({str(settings.target): [self.label]})
        if encode_known_labels(raw_labels, classes, settings)[0] < 0:
            raise InputError(
                f"evaluate.default_outcome: {self.label!r} is not a class. Choose one of "
                f"{format_items(classes)}."
            )

    def complete_outcomes(self, outcomes: Outcomes, prediction_index: pd.DataFrame) -> Outcomes:
        """Return `outcomes` with `label` added for each key of `prediction_index` that it lacks."""
        listed = outcomes.row_index
        key_columns = ["id", "time"] if "time" in listed else ["id"]
        keys = prediction_index[key_columns].drop_duplicates()
        is_listed = keys["id"].isin(listed["id"]).to_numpy()
        if "time" in listed:
            has_listed_time = pd.MultiIndex.from_frame(keys).isin(
                pd.MultiIndex.from_frame(listed[key_columns])
            )
            is_listed = np.where(keys["time"].isna(), is_listed, has_listed_time)
        added = keys[~is_listed]
        added = added.assign(outcome=outcomes.raw_labels.num_rows + np.arange(len(added)))
        added_labels = pa.table([pa.repeat(self.label, len(added))], outcomes.raw_labels.schema)
        return replace(
            outcomes,
            row_index=pd.concat([listed, added], ignore_index=True),
            raw_labels=pa.concat_tables([outcomes.raw_labels, added_labels]),
        )

    def select_mature_matches(self, matches: pd.DataFrame) -> pd.DataFrame:
        """Return the `matches` that are at least `delay` old.

        Younger ones are dropped even if they have an outcome, since only positives would remain.
        """
        if self.delay is None:
            return matches
        delay_seconds = parse_duration_days(self.delay) * 86_400
        return matches[matches["timestamp"] + delay_seconds <= get_utc_now().timestamp()]


def exclude_positives_only(
    outcomes: Outcomes,
    matches: pd.DataFrame,
    batches: Sequence[PredictionBatch],
    settings: DataSettings,
    notes: list[str],
) -> pd.DataFrame:
    """Return `matches` without the latest ones if only their positives have an outcome yet.

    Those follow the last negative outcome, are too many for chance, and cover only some of their
    inputs' rows. A note on them is appended to `notes`. The negative class is the most frequent
    one in training, apart from `data.positive`.

    Raises:
        InputError: If that applies to all of `matches`.
    """
    batch = batches[matches["batch"].max()]
    if batch.class_priors is None:
        return matches
    priors = batch.class_priors.copy()
    if positive_class := find_positive_class(batch.classes, settings):
        priors[batch.classes.index(positive_class)] = 0
    negative_index = int(priors.argmax())
    raw_labels = outcomes.raw_labels.take(matches["outcome"].to_numpy())
    is_negative = encode_known_labels(raw_labels, batch.classes, settings) == negative_index
    ranks = matches.groupby(["day", "input"]).ngroup().to_numpy()
    is_later = ranks > ranks[is_negative].max(initial=-1)

    later_count = matches.loc[is_later, "outcome"].nunique()
    later_inputs = matches[matches["input"].isin(matches.loc[is_later, "input"])]
    scored_count = later_inputs.groupby("input")["input_row_count"].first().sum()
    is_complete = later_inputs["outcome"].nunique() >= scored_count
    if is_complete or (1 - priors[negative_index]) ** later_count >= _SIGNIFICANCE_LEVEL:
        return matches
    negative_class = batch.classes[negative_index]
    remedy = (
        f"Add the other outcomes, or set evaluate.default_outcome to {negative_class!r} and "
        "evaluate.default_after to the delay of an outcome."
    )
    if is_later.all():
        raise InputError(
            f"{outcomes.source}: none of its {later_count:,} outcomes of {scored_count:,} scored "
            f"rows is {negative_class!r}, so it seems to list only the positives, and metrics on "
            f"those would be wrong. {remedy}"
        )
    notes.append(
        f"The latest {later_count:,} outcomes are left out: none is {negative_class!r}, so they "
        f"seem to be only the positives. {remedy}"
    )
    return matches[~is_later].copy()
