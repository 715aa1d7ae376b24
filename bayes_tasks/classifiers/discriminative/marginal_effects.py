"""The prior mean of the main effects: each feature's marginal effect, as in naive Bayes, scaled.

On few rows, counting each feature alone has a much lower variance than fitting all of them together
(Ng and Jordan, 2001). Shrinking the joint fit towards the counted effects, instead of towards zero,
keeps the advantage of both. The scale discounts the evidence that correlated features repeat.
"""

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedData
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.classifiers.discriminative.basis import Basis
from bayes_tasks.classifiers.discriminative.model_matrix import (
    ModelMatrix,
    gather_entries,
    scatter_entries,
)
from bayes_tasks.core.arrays import Floats

# Indexed by the function types of `basis`. Intercepts, monotone effects and pairs have no mean.
_PRIOR_VARIANCES = np.array([0.0, 1.0, 1.0, 0.3, 0.0, 0.0])
# The scale falls linearly to zero at this row count, where the joint fit needs no help.
_MAX_ROWS = 10_000
_PSEUDO_COUNT = 1.0
_FOLD_COUNT = 5
_INITIAL_SCALE = 0.5


def estimate_marginal_coefficients(basis: Basis, counts: Floats) -> Floats:
    """Return the coefficients of the marginal effects, shaped like `SmoothEffects.coefficients`.

    They are a ridge regression of each entry's log likelihood ratios on `basis`. That needs no
    solver, since the functions of one feature are uncorrelated over the rows.

    Args:
        counts: The weight of each class in each table entry of `basis`, shape (entries, classes).
    """
    totals = counts.sum(axis=1, keepdims=True)
    class_priors = (counts[0] + 1e-9) / (totals[0] + 1e-9)
    log_ratios = np.log((counts / class_priors + _PSEUDO_COUNT) / (totals + _PSEUDO_COUNT))
    if len(class_priors) == 2:
        log_ratios = log_ratios[:, 1:] - log_ratios[:, :1]
    else:
        log_ratios -= log_ratios.mean(axis=1, keepdims=True)
    weights = totals * (class_priors * (1 - class_priors)).mean()
    variances = _PRIOR_VARIANCES[basis.group_types[basis.variance_groups], None]
    shrinkage = variances / (1 + variances * (basis.squared_transposed @ weights))
    return shrinkage * (basis.transposed @ (weights * log_ratios))


def fit_marginal_scale(basis: Basis, data: BinnedData) -> float:
    """Return the factor that turns the marginal effects of `data` into the prior mean.

    Each row is predicted from the counts of other groups of rows, so that noise earns no scale.
    """
    if data.row_count >= _MAX_ROWS:
        return 0.0
    matrix = ModelMatrix(basis, data.bins)
    indicators = data.compute_label_weights()
    total_counts = matrix.sum_by_entry(indicators)
    logits = np.zeros((data.row_count, data.class_count))
    for fold_index in range(_FOLD_COUNT):
        is_held_out = data.groups % _FOLD_COUNT == fold_index
        entry_indices = matrix.entry_indices[is_held_out]
        counts = total_counts.copy()
        scatter_entries(-indicators[is_held_out], entry_indices, counts)
        entry_logits = basis.matrix @ estimate_marginal_coefficients(basis, counts.clip(0))
        logits[is_held_out, -entry_logits.shape[1] :] = gather_entries(entry_logits, entry_indices)
    [scale] = fit_exponents(
        logits=logits.T[None],
        offsets=data.log_prior[:, None],
        labels=data.labels,
        weights=data.weights,
        prior_exponents=np.array([_INITIAL_SCALE]),
        regularization=0,
    )
    return float(scale) * (1 - data.row_count / _MAX_ROWS)
