"""Smooth effects on the log odds: a generalized additive model, fitted for conditional likelihood.

Each group of basis functions gets the prior variance that maximizes the marginal likelihood
(MacKay, 1992). With three or more classes it gets one for each class, since a feature often matters
for only a few of them. The prior mean comes from `marginal_effects`.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from bayes_tasks.classifiers.additive.binned_data import BinnedData
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.basis import MONOTONE, Basis
from bayes_tasks.classifiers.discriminative.marginal_effects import (
    estimate_marginal_coefficients,
    fit_marginal_scale,
)
from bayes_tasks.classifiers.discriminative.model_matrix import (
    ModelMatrix,
    gather_entries,
    scatter_entries,
)
from bayes_tasks.classifiers.discriminative.pair_selection import Pair
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import make_slices, parallel_map

# Indexed by the function types of `basis`, from INTERCEPT to PAIR.
_INITIAL_VARIANCES = np.array([100.0, 0.1, 0.1, 0.03, 0.03, 0.02])
_MAX_VARIANCE = 100.0
# In parameters: the weight with which a group's variance is shrunk towards that of its type, and a
# class's variance towards that of its group.
_TYPE_PRIOR_WEIGHT = 2.0
_GROUP_PRIOR_WEIGHT = 1.0
# Where the classes are almost separated, the rows bound a coefficient on one side only. The
# curvature then overstates how far they determine it, and is discounted by up to this fraction.
_SEPARATION_DISCOUNT = 0.3
# Enough to reach the mode from that of nearly the same rows or variances.
_MAX_ITERATIONS = 9
_ROWS_PER_CHUNK = 12_000
# Logits are clipped to this, so that sums of their exponentials are finite.
_MAX_LOGIT = 300.0


class EffectPrior(NamedTuple):
    """The Gaussian prior of the coefficients.

    Attributes:
        variances: For each variance group and each column of the coefficients. Groups beyond its
            length get the initial variance of their type.
        marginal_scale: The mean is the marginal effects times this.
    """

    variances: Floats
    marginal_scale: float


class SmoothEffects:
    """The effects while they are being fitted to `data`.

    Attributes:
        positive_class: The class whose probability monotone effects constrain.
        coefficients: Shape (coefficient_count, class_count), or one column for two classes.
        probabilities: The fitted probabilities, shape (row_count, class_count).
    """

    def __init__(
        self,
        basis: Basis,
        data: BinnedData,
        positive_class: int,
        prior: EffectPrior | None = None,
        coefficients: Floats | None = None,
    ) -> None:
        """Start from `prior` and `coefficients`, which may cover only the first families."""
        self.basis = basis
        self.data = data
        self.positive_class = positive_class
        self._model_matrix = ModelMatrix(basis, data.bins)
        if data.class_count == 2:
            intercept = data.log_prior[1:] - data.log_prior[0]
        else:
            intercept = data.log_prior - data.log_prior.mean()

        variances = np.tile(_INITIAL_VARIANCES[basis.group_types, None], len(intercept))
        if prior is None:
            self.prior = EffectPrior(variances, fit_marginal_scale(basis, data))
        else:
            variances[: len(prior.variances)] = prior.variances
            self.prior = prior._replace(variances=variances)
        self._means = np.zeros((len(basis.variance_groups), len(intercept)))
        if self.prior.marginal_scale:
            counts = self._model_matrix.sum_by_entry(data.compute_label_weights())
            self._means = self.prior.marginal_scale * estimate_marginal_coefficients(basis, counts)

        self.coefficients = self._means.copy()
        self.coefficients[0] = intercept
        if coefficients is not None:
            self.coefficients[: len(coefficients)] = coefficients
        self.probabilities = np.empty((data.row_count, data.class_count))
        self._compute_loss_and_gradient()

    def refit(self, data: BinnedData, excluded_pairs: Iterable[Pair] = ()) -> SmoothEffects:
        """Return a copy that is fitted to `data`, with `excluded_pairs` held at zero."""
        scopes = [tuple(axis.feature for axis in family) for family in self.basis.families]
        variances = self.prior.variances.copy()
        # Each pair has one family and one variance group, and both come last in their lists.
        group_offset = len(variances) - len(scopes)
        groups = [group_offset + scopes.index(pair) for pair in excluded_pairs]
        variances[groups] = 1e-9
        coefficients = self.coefficients.copy()
        coefficients[np.isin(self.basis.variance_groups, groups)] = 0
        prior = self.prior._replace(variances=variances)
        effects = SmoothEffects(self.basis, data, self.positive_class, prior, coefficients)
        effects.fit()
        return effects

    def tune_variances(self, round_count: int) -> None:
        """Fit the coefficients and then their variances, `round_count` times."""
        types = self.basis.group_types
        variances = self.prior.variances
        for _ in range(round_count):
            self.fit()
            effective_counts = self._count_effective_parameters()
            squared_norms = self._sum_by_group((self.coefficients - self._means) ** 2)
            class_factors = variances / variances.mean(axis=1, keepdims=True)
            group_counts = effective_counts.sum(axis=1)
            group_norms = (squared_norms / class_factors).sum(axis=1)
            type_variances = np.bincount(types, group_norms)[types] + _INITIAL_VARIANCES[types]
            type_variances /= np.bincount(types, group_counts)[types] + 1
            estimates = group_norms + _TYPE_PRIOR_WEIGHT * type_variances
            estimates = (estimates / (group_counts + _TYPE_PRIOR_WEIGHT))[:, None]
            if self.data.class_count > 2:
                estimates = squared_norms + _GROUP_PRIOR_WEIGHT * estimates
                estimates /= effective_counts + _GROUP_PRIOR_WEIGHT
            variances[1:] = np.minimum(estimates, _MAX_VARIANCE)[1:]

    def compute_second_moments(self) -> Floats:
        """Return the mean squared coefficient of each variance group under the prior."""
        group_sizes = np.bincount(self.basis.variance_groups)[:, None]
        squared_means = self._sum_by_group(self._means**2) / group_sizes
        return (self.prior.variances + squared_means).mean(axis=1)

    def fit(self) -> None:
        """Move the coefficients towards their posterior mode, by a few L-BFGS iterations."""
        precisions = 1 / self.prior.variances[self.basis.variance_groups]
        # A diagonal preconditioner: the scaled objective has similar curvature in all directions.
        curvatures = self.basis.squared_transposed @ self._sum_curvatures_by_entry()
        scales = 1 / np.sqrt(curvatures + precisions)

        def compute_objective(scaled_coefficients: Floats) -> tuple[float, Floats]:
            self.coefficients = scaled_coefficients.reshape(scales.shape) * scales
            loss, gradient = self._compute_loss_and_gradient()
            deviations = self.coefficients - self._means
            penalty_gradient = deviations * precisions
            penalty = (penalty_gradient * deviations).sum() / 2
            return loss + penalty, ((gradient + penalty_gradient) * scales).ravel()

        result = minimize(
            compute_objective,
            (self.coefficients / scales).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=self._build_monotone_bounds(),
            options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-5},
        )
        self.coefficients = result.x.reshape(scales.shape) * scales

    def to_tables(self, features: Collection[int]) -> AdditiveTables:
        """Return the effects of the families that lie within `features`, with a zero intercept."""
        logits = self.basis.matrix @ self.coefficients
        logits[0] = 0
        included_features = set(features)
        spans = zip(self.basis.families, pairwise(self.basis.family_offsets), strict=True)
        return AdditiveTables.from_terms(
            (family, self._expand_to_classes(logits[start:stop]))
            for family, (start, stop) in spans
            if all(axis.feature in included_features for axis in family)
        )

    def to_tables_with_intercept(self, features: Collection[int]) -> AdditiveTables:
        """Return `to_tables(features)` plus what the intercept adds to the log class priors."""
        intercept = self._expand_to_classes(self.coefficients[:1])[0] - self.data.log_prior
        return AdditiveTables.from_intercept(intercept) + self.to_tables(features)

    def compute_effect_sizes(self) -> Floats:
        """Return the standard deviation over the rows of each effect but the intercept."""
        squared_effects = ((self.basis.matrix @ self.coefficients) ** 2).sum(axis=1)
        entry_weights = self._model_matrix.sum_by_entry(self.data.weights[:, None])[:, 0]
        entry_fractions = entry_weights / self.data.row_count
        offsets = self.basis.family_offsets[:-1]
        return np.sqrt(np.add.reduceat(squared_effects * entry_fractions, offsets)[1:])

    def _compute_loss_and_gradient(self) -> tuple[float, Floats]:
        """Return the total log loss and its gradient, and update `probabilities`."""
        entry_logits = self.basis.matrix @ self.coefficients

        def evaluate_chunk(rows: slice) -> tuple[float, Floats]:
            entry_indices = self._model_matrix.entry_indices[rows]
            weights = self.data.weights[rows]
            logits = gather_entries(entry_logits, entry_indices).clip(-_MAX_LOGIT, _MAX_LOGIT)
            residuals = np.exp(logits)
            label_probabilities = _convert_odds_to_residuals(
                residuals, self.data.labels[rows], weights, self.probabilities[rows]
            )
            entry_gradient = np.zeros_like(entry_logits)
            scatter_entries(residuals, entry_indices, entry_gradient)
            return -(np.log(label_probabilities) * weights).sum(), entry_gradient

        chunks = make_slices(self.data.row_count, _ROWS_PER_CHUNK)
        losses, entry_gradients = zip(*parallel_map(evaluate_chunk, chunks), strict=True)
        return sum(losses), self.basis.transposed @ sum(entry_gradients)

    def _count_effective_parameters(self) -> Floats:
        """Return MacKay's gamma, shaped like the variances: how many coefficients the rows fix."""
        basis = self.basis
        entry_curvatures = self._sum_curvatures_by_entry()
        total_curvatures = entry_curvatures[0] + 1e-9
        # The part of a function that the intercept can replace tells nothing about its coefficient.
        curvatures = basis.squared_transposed @ entry_curvatures
        curvatures -= (basis.transposed @ entry_curvatures) ** 2 / total_curvatures
        precision_ratios = curvatures.clip(0) * self.prior.variances[basis.variance_groups]
        counts = self._sum_by_group(precision_ratios / (1 + precision_ratios))

        class_priors = np.exp(self.data.log_prior)[-len(total_curvatures) :]
        null_curvature = self.data.weights.sum() * (class_priors * (1 - class_priors)).sum()
        separation = max(1 - total_curvatures.sum() / null_curvature, 0)
        counts *= 1 - _SEPARATION_DISCOUNT * separation**4
        return counts * self.data.identified_fraction * self._estimate_design_effects()[:, None]

    def _sum_by_group(self, values: Floats) -> Floats:
        """Return `values`, shaped like `coefficients`, summed over each variance group."""
        totals = np.zeros_like(self.prior.variances)
        np.add.at(totals, self.basis.variance_groups, values)
        return totals

    def _estimate_design_effects(self) -> Floats:
        """Return, for each variance group, the factor by which grouped rows inflate its noise.

        It is Moulton's (1986) factor: 1 for a term that varies freely within groups of rows, and
        the design effect of the residuals for a term that is constant within them.
        """
        data = self.data
        repeated_rows = 1 + np.flatnonzero(np.diff(data.groups) == 0)
        if not len(repeated_rows):
            return np.ones(len(self.basis.group_types))
        design_effect = data.estimate_design_effect(data.compute_residuals(self.probabilities))
        entry_indices = self._model_matrix.entry_indices
        agreements = (entry_indices[repeated_rows] == entry_indices[repeated_rows - 1]).mean(axis=0)
        entry_counts = self._model_matrix.sum_by_entry(np.ones((data.row_count, 1)))[:, 0]
        offsets = self.basis.family_offsets[:-1]
        chance_agreements = np.add.reduceat((entry_counts / data.row_count) ** 2, offsets)
        correlations = (agreements - chance_agreements) / (1 - chance_agreements + 1e-12)
        return 1 + (design_effect - 1) * correlations.clip(0)[self.basis.group_families]

    def _expand_to_classes(self, logits: Floats) -> Floats:
        """Return `logits` with one column for each class."""
        return np.hstack([np.zeros_like(logits), logits]) if self.data.class_count == 2 else logits

    def _sum_curvatures_by_entry(self) -> Floats:
        """Return the log loss's second derivative in each table entry, for each logit column."""
        column_count = self.coefficients.shape[1]
        variances = (self.probabilities * (1 - self.probabilities))[:, -column_count:]
        return self._model_matrix.sum_by_entry(variances * self.data.weights[:, None])

    def _build_monotone_bounds(self) -> Bounds | None:
        """Return bounds under which monotone steps can only favour `positive_class`.

        The steps of all other classes are fixed at zero. Returns None if no feature is monotone.
        """
        is_monotone = self.basis.group_types[self.basis.variance_groups] == MONOTONE
        if not is_monotone.any():
            return None
        lower = np.where(is_monotone[:, None], 0.0, np.full(self.coefficients.shape, -np.inf))
        upper = -lower
        if self.data.class_count == 2 and self.positive_class == 0:
            lower[is_monotone] = -np.inf
        else:
            upper[is_monotone, min(self.positive_class, upper.shape[1] - 1)] = np.inf
        return Bounds(lower.ravel(), upper.ravel())


@kernel
def _convert_odds_to_residuals(
    odds: Floats, labels: Ints, weights: Floats, probabilities: Floats
) -> Floats:
    """Overwrite `odds` with weighted residuals, fill `probabilities`, and return P(label).

    `odds` holds exponentiated logits. If it has one column, that is the second of two classes.
    """
    row_count, column_count = odds.shape
    label_probabilities = np.empty(row_count)
    for row in range(row_count):
        if column_count == 1:
            first_probability = 1 / (1 + odds[row, 0])
            second_probability = odds[row, 0] * first_probability
            probabilities[row, 0] = first_probability
            probabilities[row, 1] = second_probability
            odds[row, 0] = weights[row] * (second_probability - labels[row])
        else:
            total = 0.0
            for column in range(column_count):
                total += odds[row, column]
            for column in range(column_count):
                probability = odds[row, column] / total
                probabilities[row, column] = probability
                odds[row, column] = weights[row] * (probability - (labels[row] == column))
        label_probabilities[row] = probabilities[row, labels[row]]
    return label_probabilities
