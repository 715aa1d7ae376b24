"""The splits and metrics on which every classifier is evaluated, peers included."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, train_test_split

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Predict = Callable[[pd.DataFrame], Floats]
type Learner = Callable[[pd.DataFrame, Ints], Predict]
type Scores = dict[str, float]

MASKED_FRACTION = 0.2
REMOVED_FRACTION = 0.3
ONE_NETWORK = "folds with one network"
TEST_ROWS = 3000


def make_stratified_folds(labels: Ints, seed: int) -> list[tuple[Ints, Ints]]:
    """Return five (training, test) pairs of row indices, stratified by `labels`."""
    with warnings.catch_warnings(action="ignore"):  # Some classes have fewer than five rows.
        return list(StratifiedKFold(5, shuffle=True, random_state=seed).split(labels, labels))


def make_stratified_split(labels: Ints, test_fraction: float) -> list[Ints]:
    return train_test_split(
        np.arange(len(labels)), test_size=test_fraction, random_state=7, stratify=labels
    )


def make_test_folds(labels: Ints) -> list[tuple[Ints, Ints]]:
    """Return as many of the five folds as are needed to test on `TEST_ROWS` rows."""
    return make_stratified_folds(labels, seed=0)[: -(-5 * TEST_ROWS // len(labels))]


def mask_values(features: pd.DataFrame) -> pd.DataFrame:
    return features.mask(np.random.default_rng(0).random(features.shape) < MASKED_FRACTION)


def remove_training_values(features: pd.DataFrame) -> pd.DataFrame:
    return features.mask(np.random.default_rng(1).random(features.shape) < REMOVED_FRACTION)


def compute_log_loss(probabilities: Floats, labels: Ints) -> float:
    return float(-np.log(probabilities[np.arange(len(labels)), labels].clip(1e-15)).mean())


def compute_calibration_error(probabilities: Floats, labels: Ints) -> float:
    """Return the mean absolute difference of confidence and accuracy, in ten equal-width bins."""
    confidence = probabilities.max(axis=1)
    excess = confidence - (probabilities.argmax(axis=1) == labels)
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, excess)).sum() / len(labels))


def cross_validate(learner: Learner, features: pd.DataFrame, labels: Ints) -> Scores:
    """Return the metrics of `learner` over the pooled test folds.

    "blanked" masks values in the test rows, and "30% removed" in the training rows.
    """
    masked_features = mask_values(features)
    incomplete_features = remove_training_values(features)
    probabilities, masked_probabilities, incomplete_probabilities = np.zeros(
        (3, len(labels), labels.max() + 1)
    )
    is_single = []
    for train, test in make_test_folds(labels):
        seen_classes, dense_labels = np.unique(labels[train], return_inverse=True)
        predict = learner(features.iloc[train], dense_labels)
        model = getattr(getattr(predict, "__self__", None), "model_", None)
        is_single.append(bool(model and model.classifier.is_single_network))
        probabilities[np.ix_(test, seen_classes)] = predict(features.iloc[test])
        masked_probabilities[np.ix_(test, seen_classes)] = predict(masked_features.iloc[test])
        predict = learner(incomplete_features.iloc[train], dense_labels)
        incomplete_probabilities[np.ix_(test, seen_classes)] = predict(features.iloc[test])
    test_rows = np.concatenate([test for _, test in make_test_folds(labels)])
    return {
        "log loss": compute_log_loss(probabilities[test_rows], labels[test_rows]),
        "accuracy %": 100 * float((probabilities.argmax(axis=1) == labels)[test_rows].mean()),
        "calibration error": compute_calibration_error(probabilities[test_rows], labels[test_rows]),
        "log loss, blanked": compute_log_loss(masked_probabilities[test_rows], labels[test_rows]),
        "log loss, 30% removed": compute_log_loss(
            incomplete_probabilities[test_rows], labels[test_rows]
        ),
        ONE_NETWORK: float(np.mean(is_single)),
    }
