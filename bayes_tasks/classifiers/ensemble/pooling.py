"""Geometric pooling of the ensemble's members, with exponents that depend on missing values.

    P(class | row) ∝ P(class) * product over members of (P_member(class | row) / P(class)) ^ w

Boosted tables rely on whichever features did best in training, while generative ones find the same
evidence in other features. So the exponents w vary with a row's *missing importance*: the sum of
the importances of its missing features. A row with no observed feature gets the class priors.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedData, Bins
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.stored_model import StoredModel

# The values of missing importance at which exponents are fitted; they are interpolated in between.
_KNOTS = np.array([0, 0.12, 0.35, 0.7, 1])
# No member may rule out a class by more than this.
_MIN_LOG_ODDS = -12.0
_EXPONENT_REGULARIZATION = 8.0
_MIN_EXPONENT = 0.01
_MAX_MASKED_ROWS = 4000
_MAX_IMPORTANCE_ROWS = 128
# At this missing rate in training a feature's importance is halved, since half of its missing
# values are then likely to be of a type that the members have learned.
_HALF_IMPORTANCE_MISSING_RATE = 0.02


class EnsembleMember(Protocol):
    """A model that the ensemble pools."""

    @property
    def features(self) -> set[int]:
        """The indices of the features that it reads."""

    def compute_logits(self, bins: Bins) -> Floats:
        """Return the logits, shape (rows, classes), for `bins` of shape (features, rows)."""


class FoldMembers(NamedTuple):
    """One fold's `members`, and the `validation` rows that they were not fitted on."""

    members: Sequence[EnsembleMember]
    validation: BinnedData


class PoolingRule(StoredModel):
    """The members' exponents, as a function of a row's missing importance.

    Attributes:
        feature_importances: Each feature's fraction of the evidence.
        exponents: Shape (knot_count, member_count).
    """

    feature_importances: list[float]
    exponents: list[list[float]]

    @classmethod
    def fit(
        cls,
        folds: Sequence[FoldMembers],
        data: BinnedData,
        prior_exponents: Floats,
        rng: np.random.Generator,
    ) -> PoolingRule:
        """Fit the exponents on the validation rows of `folds`, which divide `data`.

        The first knot is fitted on the rows as they are, and the others on randomly masked copies.
        """
        log_prior = data.log_prior
        # A member without features has constant logits, and would keep its initial exponent.
        has_features = [bool(member.features) for member in folds[0].members]
        prior_exponents = prior_exponents * has_features + 1e-9
        log_ratios = _compute_validation_log_ratios(folds, log_prior)
        first_exponents = _fit_sparse_exponents(
            folds, log_ratios, log_prior[:, None], prior_exponents, max_iterations=50
        )
        importances = _compute_feature_importances(folds[0], first_exponents, data)

        rows_per_fold = _MAX_MASKED_ROWS // len(folds)
        masked_folds = [
            FoldMembers(members, _mask_random_values(validation, rows_per_fold, rng))
            for members, validation in folds
        ]
        log_ratios = _compute_validation_log_ratios(masked_folds, log_prior)
        knot_weights = np.hstack(
            [_compute_knot_weights(fold.validation.bins, importances) for fold in masked_folds]
        )
        first_knot_logits = knot_weights[0] * np.einsum("m,mcr->cr", first_exponents, log_ratios)
        log_ratios_by_knot = knot_weights[1:, None, None] * log_ratios
        other_exponents = _fit_sparse_exponents(
            masked_folds,
            log_ratios_by_knot.reshape(-1, *log_ratios.shape[1:]),
            log_prior[:, None] + first_knot_logits,
            np.tile((first_exponents + prior_exponents) / 2, len(_KNOTS) - 1),
            max_iterations=40,
        )
        exponents = np.vstack([first_exponents, other_exponents.reshape(-1, len(prior_exponents))])
        return cls(feature_importances=importances.tolist(), exponents=exponents.tolist())

    def compute_logits(
        self, members: Sequence[EnsembleMember], bins: Bins, log_prior: Floats
    ) -> Floats:
        """Return the pooled logits of `members` for `bins`, shape (row_count, class_count).

        Each member scores only the rows in which its exponent is not zero.
        """
        row_count = bins.shape[1]
        missing_importance = _sum_missing_importances(bins, np.array(self.feature_importances))
        has_evidence = bins.any(axis=0)
        logits = np.tile(log_prior, (row_count, 1))
        for member, knot_exponents in zip(members, np.transpose(self.exponents), strict=True):
            exponents = np.interp(missing_importance, _KNOTS, knot_exponents) * has_evidence
            rows = np.flatnonzero(exponents)
            member_bins = bins if len(rows) == row_count else bins.take(rows, axis=1)
            _add_log_ratios(logits, rows, member.compute_logits(member_bins), log_prior, exponents)
        return logits


def _fit_sparse_exponents(
    folds: Sequence[FoldMembers],
    log_ratios: Floats,
    offsets: Floats,
    prior_exponents: Floats,
    max_iterations: int,
) -> Floats:
    """Run `fit_exponents` on the validation rows of `folds`, and set negligible results to zero."""
    exponents = fit_exponents(
        log_ratios,
        offsets,
        labels=np.hstack([fold.validation.labels for fold in folds]),
        weights=np.hstack([fold.validation.weights for fold in folds]),
        prior_exponents=prior_exponents,
        regularization=_EXPONENT_REGULARIZATION,
        max_iterations=max_iterations,
    )
    exponents[exponents < _MIN_EXPONENT] = 0
    return exponents


def _compute_validation_log_ratios(folds: Sequence[FoldMembers], log_prior: Floats) -> Floats:
    """Return `_compute_log_ratios` for the validation rows of all `folds`, concatenated."""
    by_fold = [_compute_log_ratios(fold.members, fold.validation.bins, log_prior) for fold in folds]
    return np.concatenate(by_fold, axis=2)


def _compute_log_ratios(members: Sequence[EnsembleMember], bins: Bins, log_prior: Floats) -> Floats:
    """Return what each of `members` adds to `log_prior`, shape (members, classes, rows)."""
    row_count = bins.shape[1]
    log_ratios = np.zeros((len(members), row_count, len(log_prior)))
    for member, output in zip(members, log_ratios, strict=True):
        logits = member.compute_logits(bins)
        _add_log_ratios(output, np.arange(row_count), logits, log_prior, np.ones(row_count))
    return log_ratios.transpose(0, 2, 1)


def _compute_feature_importances(fold: FoldMembers, exponents: Floats, data: BinnedData) -> Floats:
    """Return the normalized change in the pooled logits of `fold` when each feature is masked."""
    row_count = min(fold.validation.row_count, _MAX_IMPORTANCE_ROWS)
    used_features = sorted(set().union(*(member.features for member in fold.members)))
    # One unchanged copy of the rows, then one copy for each masked feature.
    bins = np.tile(fold.validation.bins[:, :row_count], len(used_features) + 1)
    for copy_index, feature in enumerate(used_features, 1):
        bins[feature, copy_index * row_count : (copy_index + 1) * row_count] = 0
    log_ratios = _compute_log_ratios(fold.members, bins, data.log_prior)
    logits = np.einsum("m,mcr->cr", exponents, log_ratios)
    logits = (logits - logits.mean(axis=0)).reshape(data.class_count, -1, row_count)
    changes = np.zeros(len(bins))
    changes[used_features] = np.sqrt(((logits[:, 1:] - logits[:, :1]) ** 2).sum(axis=(0, 2)))
    importances = changes / (changes.sum() or 1)
    half_rate = _HALF_IMPORTANCE_MISSING_RATE
    return importances * half_rate / (half_rate + data.missing_rates)


def _mask_random_values(data: BinnedData, max_rows: int, rng: np.random.Generator) -> BinnedData:
    """Return up to three copies of the rows of `data`, each row masked at its own random rate."""
    masked = data.take_rows(np.arange(min(max_rows, 3 * data.row_count)) % data.row_count)
    uniforms = rng.random(masked.bins.shape)
    masking_rates = 0.9 * rng.random(masked.row_count) ** 1.5
    masked.bins[uniforms < masking_rates] = 0
    return masked


def _compute_knot_weights(bins: Bins, importances: Floats) -> Floats:
    """Return the interpolation weight of each knot for each row of `bins`, shape (knots, rows)."""
    missing_importance = _sum_missing_importances(bins, importances)
    unit_vectors = np.eye(len(_KNOTS))
    return np.array([np.interp(missing_importance, _KNOTS, unit) for unit in unit_vectors])


@kernel
def _sum_missing_importances(bins: Bins, importances: Floats) -> Floats:
    """Return, for each row of `bins`, the sum of `importances` over its missing features."""
    totals = np.zeros(bins.shape[1])
    for feature, importance in enumerate(importances):
        for row in range(len(totals)):
            totals[row] += importance * (bins[feature, row] == 0)
    return totals


@kernel
def _add_log_ratios(
    totals: Floats, rows: Ints, logits: Floats, log_prior: Floats, exponents: Floats
) -> None:
    """Add `exponents` * (`logits` - `log_prior`) to `totals`; `logits` covers only `rows`."""
    for position, row in enumerate(rows):
        max_logit = logits[position, 0]
        for label in range(1, len(log_prior)):
            max_logit = max(max_logit, logits[position, label])
        for label in range(len(log_prior)):
            logit = max(logits[position, label] - max_logit, _MIN_LOG_ODDS + log_prior[label])
            totals[row, label] += exponents[row] * (logit - log_prior[label])
