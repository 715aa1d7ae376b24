"""An ensemble of networks, weighted for each column by how well they predict masked values.

There are four model types, which make different errors: latent class models over all columns, one
over each column and its closest neighbours, and multivariate normals on ranks and on raw values.
Their probabilities are averaged for a categorical column, and their quantiles for a numeric one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Ints, Mask
from bayes_tasks.core.errors import translate_load_errors
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.learning.imputation.column_marginal import ColumnMarginal, Queries
from bayes_tasks.learning.imputation.initial_models import build_initial_models
from bayes_tasks.learning.imputation.latent_class import LatentClassModel
from bayes_tasks.learning.imputation.multivariate_normal import MultivariateNormalModel

MEDIAN_LEVEL = np.full((1, 1), 0.5)

# To fit the weights, this fraction of the values is masked, in at most this many rows.
_MASKED_FRACTION = 0.1
_MAX_VALIDATION_ROWS = 2_000
# The first EM iterations read this many rows, and the last ones all.
_WARM_UP_ROWS = 500
# Weights are multiples of one over this.
_WEIGHT_GRID_STEPS = 8
# Values in one row are not independent, so the weights' likelihood is raised to this power.
_LIKELIHOOD_EXPONENT = 0.5
# Latent class models are shrunk towards independence, which would weaken the correlations of draws.
# So for draws they get weight only where they improve the log-likelihood by about this much.
_NORMAL_MODEL_BONUS = 25.0
# The latent class types come first along the axis of model types.
_LATENT_CLASS_TYPE_COUNT = 2

_Model = LatentClassModel | MultivariateNormalModel

# The element type of each list field of `Imputer`, for saving and loading.
_ELEMENT_TYPES: dict[str, Any] = {
    "marginals": ColumnMarginal,
    "global_models": LatentClassModel,
    "local_models": LatentClassModel,
    "rank_models": MultivariateNormalModel,
    "value_models": MultivariateNormalModel,
}


@dataclass(frozen=True)
class Imputer:
    """Predicts the NaN entries of `values`: numbers and state codes, shape (rows, columns).

    Attributes:
        marginals: The marginal distribution of each column.
        global_models: Models over all columns.
        local_models: One model for each column.
        rank_models: Models over disjoint groups of columns, using the ranks of skewed columns.
        value_models: The same groups without ranks; empty if no column is skewed.
        weights: The weight of each model type in that order, shape (columns, model types).
    """

    marginals: list[ColumnMarginal]
    global_models: list[LatentClassModel]
    local_models: list[LatentClassModel]
    rank_models: list[MultivariateNormalModel]
    value_models: list[MultivariateNormalModel]
    weights: Floats

    @classmethod
    def fit(
        cls,
        values: Floats,
        state_counts: Sequence[int | None],
        row_weights: Floats,
        rng: np.random.Generator,
        for_draws: bool = False,
    ) -> Imputer:
        """Fit the models with some of `values` masked, weight them, and continue on all `values`.

        Args:
            state_counts: The number of states of each column; None for a numeric one.
            for_draws: Choose the weights for random draws rather than for point estimates.
        """
        row_count = len(values)
        order = rng.permutation(row_count)
        values = values[order]
        row_weights = row_weights[order] / row_weights.mean()
        marginals = list(map(ColumnMarginal.from_values, values.T, state_counts, strict=True))
        codes = _encode_values(values, marginals)

        is_masked = (rng.random(values.shape) < _MASKED_FRACTION) & ~np.isnan(values)
        is_masked[_MAX_VALIDATION_ROWS:] = False
        masked_values = np.where(is_masked, np.nan, values)
        masked_codes = np.where(is_masked, np.int16(MISSING), codes)
        models = build_initial_models(masked_values, masked_codes, marginals, rng)
        holdout_imputer = cls(marginals, *models, weights=np.empty(0))._run_em(
            masked_values,
            masked_codes,
            row_weights,
            latent_class_batch_sizes=[_WARM_UP_ROWS] * 5 + [row_count],
            normal_batch_sizes=[2 * _WARM_UP_ROWS] * 2 + [max(2 * _WARM_UP_ROWS, row_count // 3)],
        )
        weights = holdout_imputer._fit_weights(
            values[:_MAX_VALIDATION_ROWS],
            is_masked[:_MAX_VALIDATION_ROWS],
            normal_bonus=_NORMAL_MODEL_BONUS if for_draws else 0.0,
        )
        imputer = holdout_imputer._run_em(
            values,
            codes,
            row_weights,
            latent_class_batch_sizes=[row_count, row_count],
            normal_batch_sizes=[row_count],
        )
        return replace(imputer, weights=weights)

    def predict(self, values: Floats, queries: Queries) -> dict[int, Floats]:
        """Return the prediction given `values` for each column in `queries`; see `Queries`."""
        predictions = {}
        for column, by_type in self._predict_by_type(values, queries).items():
            marginal = self.marginals[column]
            average = np.tensordot(self.weights[column], by_type, 1)
            predictions[column] = (
                marginal.round_to_observed(average) if marginal.is_numeric else average
            )
        return predictions

    def draw_missing_values(
        self,
        values: Floats,
        is_missing: Mask,
        allowed_states: Sequence[Mask],
        rng: np.random.Generator,
    ) -> Floats:
        """Return `values` with the `is_missing` entries drawn, each given its row's earlier draws.

        `allowed_states` marks the states that may be drawn in each categorical column.
        """
        values = values.copy()
        draw_steps = np.where(is_missing, is_missing.cumsum(axis=1), 0)
        for step in range(1, draw_steps.max(initial=0) + 1):
            step_rows = np.flatnonzero((draw_steps == step).any(axis=1))
            queries = {
                column: (rows, rng.uniform(1e-9, 1, (len(rows), 1)))
                for column, rows in group_rows_by_column(draw_steps[step_rows] == step).items()
            }
            for column, prediction in self.predict(values[step_rows], queries).items():
                rows, levels = queries[column]
                if self.marginals[column].is_numeric:
                    values[step_rows[rows], column] = prediction[:, 0]
                else:
                    cumulative = (prediction * allowed_states[column]).cumsum(axis=1)
                    states = (cumulative < levels * cumulative[:, -1:]).sum(axis=1)
                    values[step_rows[rows], column] = states
        return values

    def save(self, path: Path) -> None:
        """Write the imputer to `path` as a NumPy `.npz` archive."""
        arrays: dict[str, Any] = {
            f"{name}/{index}/{field.name}": getattr(element, field.name)
            for name in _ELEMENT_TYPES
            for index, element in enumerate(getattr(self, name))
            for field in fields(element)
        }
        np.savez(path, weights=self.weights, **arrays)

    @classmethod
    def load(cls, path: Path) -> Imputer:
        """Read the imputer that `save` wrote to `path`."""
        with translate_load_errors(path, "imputer"), np.load(path, allow_pickle=False) as arrays:
            lists = {name: _load_elements(arrays, name) for name in _ELEMENT_TYPES}
            return cls(**lists, weights=arrays["weights"])

    def _run_em(
        self,
        values: Floats,
        codes: Codes,
        row_weights: Floats,
        latent_class_batch_sizes: list[int],
        normal_batch_sizes: list[int],
    ) -> Imputer:
        """Return the imputer after EM on all its models in parallel, one iteration per batch."""

        def fit_model(model: _Model) -> Any:
            if isinstance(model, LatentClassModel):
                batch_sizes = np.array(latent_class_batch_sizes)
                return model.run_em(codes, row_weights, self.marginals, batch_sizes)
            return model.run_em(values, row_weights, self.marginals, np.array(normal_batch_sizes))

        models: list[_Model] = [*self.rank_models, *self.value_models]
        models += [*self.global_models, *self.local_models]
        fitted = iter(parallel_map(fit_model, models))
        return replace(
            self,
            rank_models=[next(fitted) for _ in self.rank_models],
            value_models=[next(fitted) for _ in self.value_models],
            global_models=[next(fitted) for _ in self.global_models],
            local_models=[next(fitted) for _ in self.local_models],
        )

    def _predict_by_type(self, values: Floats, queries: Queries) -> dict[int, Floats]:
        """Return the predictions for each column in `queries`, stacked by model type."""
        marginals = self.marginals
        codes = _encode_values(values, marginals)
        global_results = [model.predict(codes, marginals, queries) for model in self.global_models]
        predictions = {}
        for column, query in queries.items():
            global_prediction = np.mean([result[column] for result in global_results], axis=0)
            local_result = self.local_models[column].predict(codes, marginals, {column: query})
            predictions[column] = [global_prediction, local_result[column]]
            if marginals[column].is_numeric:
                _, levels = query
                predictions[column] = [
                    marginals[column].compute_quantiles(bin_probabilities, levels)
                    for bin_probabilities in predictions[column]
                ]
        normal_results = parallel_map(
            lambda model: model.predict(values, marginals, queries),
            self.rank_models + self.value_models,
        )
        for result in normal_results:
            for column, prediction in result.items():
                predictions[column].append(prediction)
        return {column: np.array(by_type) for column, by_type in predictions.items()}

    def _fit_weights(self, values: Floats, is_masked: Mask, normal_bonus: float) -> Floats:
        """Return the posterior mean of each column's weights, given its `is_masked` `values`.

        With few masked values the weights stay nearly equal. Numeric errors are assumed to have a
        Laplace distribution of unknown scale. `normal_bonus` is added to the log-likelihood in
        proportion to the weight of the normal models.
        """
        normal_type_count = 2 if self.value_models else 1
        grid = _build_weight_grid(_LATENT_CLASS_TYPE_COUNT + normal_type_count)
        weights = np.tile(grid.mean(axis=0), (len(self.marginals), 1))
        masked_rows = group_rows_by_column(is_masked)
        queries = {column: (rows, MEDIAN_LEVEL) for column, rows in masked_rows.items()}
        predictions = self._predict_by_type(np.where(is_masked, np.nan, values), queries)
        for column, by_type in predictions.items():
            true_values = values[masked_rows[column], column]
            if self.marginals[column].is_numeric:
                total_errors = np.abs(grid @ (by_type[..., 0] - true_values)).sum(axis=1)
                log_likelihoods = -len(true_values) * np.log(total_errors + np.finfo(float).tiny)
            else:
                probabilities = by_type[:, np.arange(len(true_values)), true_values.astype(int)]
                log_likelihoods = np.log(grid @ probabilities).sum(axis=1)
            log_likelihoods += normal_bonus * grid[:, _LATENT_CLASS_TYPE_COUNT:].sum(axis=1)
            posterior = np.exp(_LIKELIHOOD_EXPONENT * (log_likelihoods - log_likelihoods.max()))
            weights[column] = posterior @ grid / posterior.sum()
        return weights


def to_value_matrix(partition: Partition) -> Floats:
    """Return `partition` as the `values` of an `Imputer`; a binned variable gives its numbers."""
    columns = [
        partition.numeric_values.get(variable, codes)
        for variable, codes in enumerate(partition.codes)
    ]
    return np.where(partition.codes < 0, np.nan, columns).T


def group_rows_by_column(mask: Mask) -> dict[int, Ints]:
    """Return the indices of the true rows in each column of `mask` that has any."""
    columns = np.flatnonzero(mask.any(axis=0)).tolist()
    return {column: np.flatnonzero(mask[:, column]) for column in columns}


def _encode_values(values: Floats, marginals: Sequence[ColumnMarginal]) -> Codes:
    columns = list(map(ColumnMarginal.to_codes, marginals, values.T, strict=True))
    return np.array(columns).T.copy()


def _load_elements(arrays: Any, name: str) -> list[Any]:
    """Return the list field `name` of an `Imputer`, from the `arrays` that `save` wrote."""
    element_type = _ELEMENT_TYPES[name]
    elements: list[Any] = []
    while True:
        keys = [f"{name}/{len(elements)}/{field.name}" for field in fields(element_type)]
        if keys[0] not in arrays:
            return elements
        elements.append(element_type(*(arrays[key] for key in keys)))


@cache
def _build_weight_grid(type_count: int) -> Floats:
    """Return the grid of weight vectors that sum to one, shape (points, `type_count`)."""
    steps = np.array(list(product(range(_WEIGHT_GRID_STEPS + 1), repeat=type_count)))
    return steps[steps.sum(axis=1) == _WEIGHT_GRID_STEPS] / _WEIGHT_GRID_STEPS
