"""Operations on predicted class probabilities that model selection and evaluation share."""

import numpy as np

from bayes_tasks.core.arrays import Floats

# A certain and wrong prediction has a loss of 34.5, not infinity.
MIN_PROBABILITY = 1e-15


def compute_log_losses(label_probabilities: Floats) -> Floats:
    """Return -log(`label_probabilities`), clipped so that it is finite."""
    return -np.log(np.maximum(label_probabilities, MIN_PROBABILITY))


def fill_impossible_rows(probabilities: Floats, class_priors: Floats) -> Floats:
    """Return `probabilities` with `class_priors` in the impossible rows, which are NaN."""
    is_impossible = np.isnan(probabilities[:, :1])
    if not is_impossible.any():
        return probabilities
    return np.where(is_impossible, class_priors, probabilities)
