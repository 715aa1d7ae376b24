"""Intervals on each row's log odds, from a Laplace approximation to the smooth effects.

Around its mode the posterior is Gaussian, with precision X' W X + P. Solving that system for noise
with the same covariance gives a posterior draw without forming the matrix (Papandreou and Yuille,
2010). Each class is treated one-vs-rest; with two classes, the second stands for both.

The model's other tables add log odds that the smooth effects cannot represent. Those may be noise,
so their root mean square is added to every row's error.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
lazy from scipy.sparse.linalg import LinearOperator, cg
lazy from scipy.special import expit, logit, stdtrit

from bayes_tasks.classifiers.additive.binned_data import FeatureBinning, bin_features
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.log_linear import SmoothPrior
from bayes_tasks.classifiers.discriminative.model_matrix import ModelMatrix
from bayes_tasks.classifiers.intervals import IntervalEstimator, ProbabilityAdjustment
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.data.dataset import Partition

_MIN_DRAWS_PER_CLASS = 4
_MAX_DRAWS_PER_CLASS = 48
_TOTAL_DRAW_BUDGET = 256
_MAX_SOLVER_ITERATIONS = 25
_TABLES_STEM = "laplace_draws"
_FEATURES_FILE = "laplace_features.json"
_FEATURES_ADAPTER = TypeAdapter(list[FeatureBinning])


@dataclass(frozen=True, eq=False)
class LaplaceIntervals(IntervalEstimator):
    """Posterior draws of the smooth effects.

    Attributes:
        draws: The draws minus the mode, as tables with one column for each class and draw.
    """

    features: list[FeatureBinning]
    draws: AdditiveTables

    @classmethod
    def fit(
        cls,
        prior: SmoothPrior,
        sample: Partition,
        target: int,
        probabilities: Floats,
        weight_scale: float,
    ) -> LaplaceIntervals:
        """Draw from the posterior given `sample`, whose rows have these fitted `probabilities`.

        Each row of `sample` stands for `weight_scale` training rows.
        """
        class_count = probabilities.shape[1]
        draw_count = _get_draw_count(class_count)
        data = prior.binning.bin_partition(sample, target, class_count)
        basis = prior.build_basis()
        matrix = ModelMatrix(basis, data.bins)
        precisions = 1 / np.array(prior.variances)[basis.variance_groups, None]
        hessians = probabilities * (1 - probabilities) * data.weights[:, None] * weight_scale

        def draw_class_effects(class_index: int) -> Floats:
            rng = np.random.default_rng(class_index)
            weights = hessians[:, [class_index]]
            system = _PosteriorPrecision(matrix, weights, precisions)
            row_noise = np.sqrt(weights) * rng.normal(size=(data.row_count, draw_count))
            data_noise = matrix.multiply_transposed(row_noise)
            prior_noise = np.sqrt(precisions) * rng.normal(size=data_noise.shape)
            entry_draws = basis.matrix @ system.solve(data_noise + prior_noise)

            log_odds = logit(probabilities[:, [class_index]].clip(1e-12, 1 - 1e-12))
            projection = system.solve(matrix.multiply_transposed(weights * log_odds))
            residuals = log_odds - matrix.multiply(projection)
            residual_scale = np.sqrt((weights * residuals**2).sum() / (weights.sum() + 1e-300))
            entry_draws[0] += residual_scale * rng.normal(size=draw_count)
            return entry_draws

        draws_by_class = parallel_map(draw_class_effects, _get_drawn_classes(class_count))
        # `AdditiveTables` stores differences from the first column, so that one is zero.
        entry_draws = np.pad(np.hstack(draws_by_class), [(0, 0), (1, 0)])
        tables = np.split(entry_draws, basis.family_offsets[1:-1])
        used_features = set(prior.used_features)
        terms = (
            (family, table)
            for family, table in zip(basis.families, tables, strict=True)
            if all(axis.feature in used_features for axis in family)
        )
        return cls(prior.binning.features, AdditiveTables.from_terms(terms).compact())

    def compute_intervals(
        self,
        partition: Partition,
        probabilities: Floats,
        level: float,
        adjust: ProbabilityAdjustment,
    ) -> Floats:
        class_count = probabilities.shape[1]
        row_draws = self.draws.compute_logits(bin_features(self.features, partition))[:, 1:]
        standard_errors = _compute_standard_errors(row_draws, class_count)
        # Student's t, because the standard error is itself estimated from few draws.
        margins = stdtrit(_get_draw_count(class_count), (1 + level) / 2) * standard_errors
        return expit(logit(probabilities) + np.array([-margins, margins]))

    def compute_effect_errors(
        self, variable: int, state_count: int, class_count: int
    ) -> Floats | None:
        for family, table in self.draws.terms:
            if len(family) != 1:
                continue
            feature = self.features[family[0].feature]
            if feature.variable == variable:
                state_draws = table[feature.get_state_bins(state_count)]
                return _compute_standard_errors(state_draws, class_count)
        return None

    def save(self, directory: Path) -> None:
        self.draws.save(directory / _TABLES_STEM)
        (directory / _FEATURES_FILE).write_bytes(_FEATURES_ADAPTER.dump_json(self.features))

    @classmethod
    def load(cls, directory: Path) -> LaplaceIntervals:
        """Read the files that `save` wrote to `directory`."""
        features = _FEATURES_ADAPTER.validate_json((directory / _FEATURES_FILE).read_bytes())
        return cls(features, AdditiveTables.load(directory / _TABLES_STEM))


class _PosteriorPrecision:
    """The implicit matrix X' W X + P, for row `weights` W and prior `precisions` P."""

    def __init__(self, matrix: ModelMatrix, weights: Floats, precisions: Floats) -> None:
        self._matrix = matrix
        self._weights = weights
        self._precisions = precisions
        self._scales = 1 / np.sqrt(matrix.compute_gram_diagonal(weights) + precisions)

    def solve(self, right_hand_sides: Floats) -> Floats:
        """Solve for each column of `right_hand_sides`, by preconditioned conjugate gradients."""
        shape = right_hand_sides.shape
        size = right_hand_sides.size

        def multiply_scaled(scaled_vector: Floats) -> Floats:
            vector = scaled_vector.reshape(shape) * self._scales
            row_values = self._weights * self._matrix.multiply(vector)
            product = self._matrix.multiply_transposed(row_values) + self._precisions * vector
            return self._scales * product

        operator = LinearOperator((size, size), multiply_scaled, dtype=float)
        scaled_sides = (self._scales * right_hand_sides).ravel()
        solution, _ = cg(operator, scaled_sides, rtol=0.02, maxiter=_MAX_SOLVER_ITERATIONS)
        return solution.reshape(shape) * self._scales


def _get_drawn_classes(class_count: int) -> range:
    return range(1, 2) if class_count == 2 else range(class_count)


def _get_draw_count(class_count: int) -> int:
    draw_count = _TOTAL_DRAW_BUDGET // class_count
    return min(max(draw_count, _MIN_DRAWS_PER_CLASS), _MAX_DRAWS_PER_CLASS)


def _compute_standard_errors(draws: np.ndarray, class_count: int) -> Floats:
    """Return the root mean square of each class's columns of `draws`, shape (rows, classes)."""
    shape = len(draws), len(_get_drawn_classes(class_count)), _get_draw_count(class_count)
    standard_errors = np.sqrt((draws.reshape(shape) ** 2).mean(axis=2))
    return np.broadcast_to(standard_errors, (len(draws), class_count))
