"""Compare a version's trial predictions with the delivered ones, on the same outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
lazy import pandas as pd

from bayes_tasks.evaluation.paired_metrics import compare_metrics, count_decision_changes
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.lifecycle.version_comparison import VersionComparison

# On fewer rows, the normal interval of a paired difference is not reliable.
_MIN_ROWS = 20


def compare_shadow_predictions(
    matches: pd.DataFrame,
    build_predictions: Callable[[pd.DataFrame], Predictions],
    notes: list[str],
) -> Iterator[VersionComparison]:
    """Yield a comparison for each pair of versions in `matches`, the most recent last.

    The version that served is `old`, and the one on trial is `new`. Effects are not compared.

    Args:
        matches: Rows of `PastPredictions.row_index`, with the columns `outcome` and `learned`.
        build_predictions: Returns the labelled predictions of one version's rows, sorted by batch.
        notes: Receives a note for each pair that cannot be compared.
    """
    new_matches = matches[~matches["learned"]].reset_index(drop=True)
    keys = new_matches[["outcome", "version"]].reset_index()
    is_trial = new_matches["trial"]
    delivered = keys[~is_trial].drop_duplicates("outcome", keep="last")
    pairs = delivered.merge(keys[is_trial], on="outcome", suffixes=("_served", "_shadow"))

    def build_aligned_predictions(indices: pd.Series) -> Predictions:
        order = np.argsort(indices.to_numpy())
        rows = new_matches.iloc[indices.to_numpy()[order]]
        predictions = build_predictions(rows)
        predictions = replace(
            predictions,
            predicted_classes=predictions.fill_abstentions(),
            groups=rows["group"].to_numpy(),
        )
        return predictions.select_rows(np.argsort(order))

    for (served, shadow), rows in pairs.groupby(["version_served", "version_shadow"], sort=False):
        old = build_aligned_predictions(rows["index_served"])
        new = build_aligned_predictions(rows["index_shadow"])
        if old.classes != new.classes:
            notes.append(f"{shadow} is not compared with {served}, whose classes differ.")
            continue
        old, new = old.select_rows(old.is_evaluable), new.select_rows(old.is_evaluable)
        if old.row_count < _MIN_ROWS:
            notes.append(f"{shadow} and {served} share too few outcomes to be compared.")
            continue
        yield VersionComparison(
            old=served,
            new=shadow,
            rows=old.row_count,
            holdout_versions=[],
            metrics=compare_metrics(old, new),
            decision_rows=old.row_count,
            decisions=count_decision_changes(old, new),
            effects=[],
            notes=[],
        )
