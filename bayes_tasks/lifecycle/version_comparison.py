"""Compare two versions on the same rows: their metrics, their decisions and their effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Hashes, Mask
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.effect_changes import EffectChange, find_effect_changes
from bayes_tasks.evaluation.model_comparison import PromotionRule
from bayes_tasks.evaluation.paired_metrics import (
    DecisionChange,
    PairedMetric,
    compare_metrics,
    count_decision_changes,
)
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.pipeline import iter_raw_batches
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit, is_in_splits
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.unseen_rows import find_unseen_rows, reorder_classes
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.explanations.effect_summary import compute_sample_size
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version

# More rows would hardly narrow the intervals.
_MAX_METRIC_ROWS = 50_000
_MAX_DECISION_ROWS = 5000
# Fewer rows give no usable interval.
_MIN_METRIC_ROWS = 10
# The models that serve are measured if they leave this fraction of the rows that others would.
_MIN_ROW_FRACTION = 0.5
# One holdout model is measured from this many rows, as in promotion, which the report must match.
_MIN_PROMOTION_ROWS = PromotionRule().min_rows
_HOLDOUT_SPLITS = (DataSplit.TRAINING, DataSplit.VALIDATION)


class VersionComparison(StoredModel):
    """How the version `new` differs from the version `old`.

    Attributes:
        rows: The number of rows behind `metrics`, on which neither measured model was trained.
        holdout_versions: Those whose holdout model stands in for them in `metrics`.
        decision_rows: The size of the sample of all labelled rows behind `decisions`. Those,
            and `effects`, are of the models that serve.
    """

    old: str
    new: str
    rows: int
    holdout_versions: list[str]
    metrics: dict[str, PairedMetric]
    decision_rows: int
    decisions: list[DecisionChange]
    effects: list[EffectChange]
    notes: list[str]


@dataclass(frozen=True)
class ComparedVersion:
    """What a comparison needs of a version, which need not be registered yet.

    Attributes:
        base_records: For an update, the rows of the version that it added to.
    """

    name: str
    model: Model
    holdout_model: Model
    records: IngestedData
    base_records: IngestedData | None
    settings: ClassifierSettings

    @classmethod
    def from_version(
        cls, store: Store, version: Version, settings: ClassifierSettings
    ) -> ComparedVersion:
        """Load `version`. If `settings` do not suit it, it keeps those of its own training."""
        try:
            version.model.build_decision_rule(settings)
        except InputError:
            settings = ClassifierSettings.parse(version.config.get("classifier", {}), "classifier")
        base_name = version.manifest.updates
        base_records = store.get_version(base_name).records if base_name else None
        return cls(
            version.name,
            version.model,
            version.holdout_model,
            version.records,
            base_records,
            settings,
        )

    def find_unseen_rows(self, records: IngestedData, is_holdout: bool) -> Mask:
        """Return the rows of `records` that are new to the model, or to the holdout model."""
        splits = _HOLDOUT_SPLITS if is_holdout else LABELED_SPLITS
        mask = find_unseen_rows(records, self.records, splits).mask
        if is_holdout and self.base_records:
            mask &= find_unseen_rows(records, self.base_records, LABELED_SPLITS).mask
        return mask

    def predict(self, table: pa.Table, is_holdout: bool, reference: Model) -> Predictions:
        """Score the raw rows `table`, with the classes, labels and weights of `reference`."""
        model = self.holdout_model if is_holdout else self.model
        rule = self.model.build_decision_rule(self.settings)
        predictions = Predictions.from_model(model, model.schema.encode(table), rule)
        partition = reference.schema.encode(table)
        class_codes = reference.schema.target_column.encode_labels(model.classes)
        return Predictions.from_probabilities(
            reorder_classes(predictions.probabilities, model, reference.classes),
            partition.codes[reference.classifier.target].astype(np.int64),
            reference.classes,
            predicted_classes=class_codes[predictions.predicted_classes].astype(np.int64),
            weights=partition.row_weights,
        )


def compare_versions(
    old: ComparedVersion,
    new: ComparedVersion,
    records: IngestedData,
    inputs: Sequence[InputFile],
    settings: DataSettings,
) -> VersionComparison:
    """Compare `old` and `new` on the labelled rows of `inputs`, which `records` describes.

    Raises:
        InputError: If the versions predict different things.
    """
    reference = _select_reference_model(old, new)
    (is_old_holdout, is_new_holdout), is_measured = _select_metric_rows(old, new, records)
    splits = np.concatenate([block["side"].to_numpy() for block in records.row_log.iter_blocks()])
    is_sampled = _sample_rows(is_in_splits(splits, LABELED_SPLITS), _MAX_DECISION_ROWS)
    is_explained = _sample_rows(is_sampled, min(map(compute_sample_size, (old.model, new.model))))
    is_read = is_measured | is_sampled
    tables = list(iter_raw_batches(records, inputs, settings, is_read))
    notes = [
        f"{version.name} uses {format_items(absent)}, which is missing from some files."
        for version in (old, new)
        if (absent := _find_absent_columns(version.model, tables))
    ]

    def select_tables(mask: Mask) -> tuple[list[pa.Table], Hashes]:
        stops = np.cumsum([table.num_rows for table in tables])
        masks = np.split(mask[is_read], stops[:-1])
        selected = [
            table.filter(rows) for table, rows in zip(tables, masks, strict=True) if rows.any()
        ]
        return selected, records.row_log.select_rows(mask)["group"].to_numpy()

    def predict(version: ComparedVersion, is_holdout: bool, mask: Mask) -> Predictions:
        selected, groups = select_tables(mask)
        batches = [version.predict(table, is_holdout, reference) for table in selected]
        predictions = replace(Predictions.concatenate(batches), groups=groups)
        return predictions.select_rows(predictions.is_evaluable)

    metrics = {}
    row_count = 0
    if np.count_nonzero(is_measured) >= _MIN_METRIC_ROWS:
        measured = predict(new, is_new_holdout, is_measured)
        row_count = measured.row_count
        if row_count >= _MIN_METRIC_ROWS:
            metrics = compare_metrics(predict(old, is_old_holdout, is_measured), measured)
    decided = predict(new, False, is_sampled)
    holdout_names = list(compress([old.name, new.name], [is_old_holdout, is_new_holdout]))
    return VersionComparison(
        old=old.name,
        new=new.name,
        rows=row_count,
        holdout_versions=holdout_names,
        metrics=metrics,
        decision_rows=decided.row_count,
        decisions=count_decision_changes(predict(old, False, is_sampled), decided),
        effects=find_effect_changes(old.model, new.model, *select_tables(is_explained), settings),
        notes=notes,
    )


def _select_reference_model(old: ComparedVersion, new: ComparedVersion) -> Model:
    """Return the model that has all the classes of the other one, the new one if both do."""
    if match_columns([old.model.target_name], [new.model.target_name]):
        for model, other in ((new.model, old.model), (old.model, new.model)):
            if (model.schema.target_column.encode_labels(other.classes) >= 0).all():
                return model
    raise InputError(
        f"{old.name} and {new.name} predict different targets or classes, so they cannot be "
        "compared. `models` lists the versions."
    )


def _find_absent_columns(model: Model, tables: Sequence[pa.Table]) -> list[str]:
    schema = model.schema
    return sorted(
        {name for table in tables for name in schema.find_absent_columns(table.column_names)}
    )


def _select_metric_rows(
    old: ComparedVersion, new: ComparedVersion, records: IngestedData
) -> tuple[tuple[bool, bool], Mask]:
    """Return whether to measure the holdout model of each version, and the rows new to both."""
    old_masks, new_masks = (
        {is_holdout: version.find_unseen_rows(records, is_holdout) for is_holdout in (False, True)}
        for version in (old, new)
    )
    masks = {
        (is_old_holdout, is_new_holdout): old_masks[is_old_holdout] & new_masks[is_new_holdout]
        for is_old_holdout, is_new_holdout in product((False, True), repeat=2)
    }
    row_counts = {key: np.count_nonzero(mask) for key, mask in masks.items()}
    min_row_count = _MIN_ROW_FRACTION * max(row_counts.values())
    choice = next(
        key
        for key, row_count in row_counts.items()
        if row_count >= min_row_count or (any(key) and row_count >= _MIN_PROMOTION_ROWS)
    )
    return choice, _sample_rows(masks[choice], _MAX_METRIC_ROWS)


def _sample_rows(mask: Mask, max_count: int) -> Mask:
    """Return a mask of at most `max_count` random rows of `mask`."""
    rows = np.flatnonzero(mask)
    sample = np.zeros_like(mask)
    sample[np.random.default_rng(0).choice(rows, min(len(rows), max_count), replace=False)] = True
    return sample
