"""Distinguishes duplicated records, as oversampling creates, from records equal by chance."""

import numpy as np

from bayes_tasks.core.arrays import Hashes

# Duplicates have at most this fraction of the label conflicts that chance would give.
_MAX_CONFLICT_RATIO = 0.03


def are_equal_rows_duplicates(feature_hashes: Hashes, labels: np.ndarray) -> bool:
    """Return whether rows with equal `feature_hashes` almost never differ in `labels`.

    Rows whose features are equal by chance would often have different labels.
    """
    order = np.argsort(feature_hashes)
    sorted_hashes = feature_hashes[order]
    sorted_labels = labels[order]
    is_repeat = sorted_hashes[1:] == sorted_hashes[:-1]
    conflict_count = np.count_nonzero(is_repeat & (sorted_labels[1:] != sorted_labels[:-1]))
    class_priors = np.unique(labels, return_counts=True)[1] / len(labels)
    expected_conflicts = np.count_nonzero(is_repeat) * (1 - class_priors @ class_priors)
    return bool(conflict_count < _MAX_CONFLICT_RATIO * expected_conflicts)
