"""The models that an `Imputer` averages: their columns, and the parameters that EM starts from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from bayes_tasks.core.arrays import Codes, Floats, Ints
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.information import compute_code_length
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.counting.counts import compute_mutual_information, count_jointly_observed
from bayes_tasks.learning.imputation.column_marginal import ColumnMarginal
from bayes_tasks.learning.imputation.latent_class import LatentClassModel
from bayes_tasks.learning.imputation.multivariate_normal import (
    MultivariateNormalModel,
    count_dimensions,
)

_GLOBAL_MODEL_COUNT = 2
_MAX_GLOBAL_CLASSES = 160
_MAX_LOCAL_CLASSES = 24
_MIN_ROWS_PER_CLASS = 14
_NEIGHBOR_COUNT = 5
# The cost of a normal model is cubic in its dimension. Two numeric columns count as one indicator.
_MAX_GROUP_INDICATORS = 64
_MAX_ASSOCIATION_ROWS = 5_000


class InitialModels(NamedTuple):
    """The unfitted models of each type, which `Imputer` describes."""

    global_models: list[LatentClassModel]
    local_models: list[LatentClassModel]
    rank_models: list[MultivariateNormalModel]
    value_models: list[MultivariateNormalModel]


def build_initial_models(
    values: Floats, codes: Codes, marginals: Sequence[ColumnMarginal], rng: np.random.Generator
) -> InitialModels:
    """Return the initial models for `values` and their `codes`, whose rows are in random order."""
    associations = _compute_associations(codes[:_MAX_ASSOCIATION_ROWS], marginals)
    all_columns = np.arange(len(marginals))
    global_models = []
    for _ in range(_GLOBAL_MODEL_COUNT):
        seed_rows = _draw_seed_rows(len(codes), _MAX_GLOBAL_CLASSES, rng)
        global_models.append(LatentClassModel.from_seeds(codes[seed_rows], all_columns, marginals))
    local_models = [
        _build_local_model(codes, marginals, column_associations, rng)
        for column_associations in associations
    ]
    groups = _group_columns(associations, marginals)
    rank_models = [
        MultivariateNormalModel.from_pairwise_cases(values, group, marginals, use_ranks=True)
        for group in groups
    ]
    value_models = []
    if any(marginal.is_skewed for marginal in marginals):
        value_models = [
            MultivariateNormalModel.from_pairwise_cases(values, group, marginals, use_ranks=False)
            for group in groups
        ]
    return InitialModels(global_models, local_models, rank_models, value_models)


def _build_local_model(
    codes: Codes,
    marginals: Sequence[ColumnMarginal],
    associations: Floats,
    rng: np.random.Generator,
) -> LatentClassModel:
    """Return a model of one column and its closest neighbours, given its row of `associations`."""
    columns = np.argsort(-associations, kind="stable")[: 1 + _NEIGHBOR_COUNT]
    column = columns[0]
    neighbor = columns[1] if len(columns) > 1 else column
    seed_rows = _draw_seed_rows(len(codes), _MAX_LOCAL_CLASSES, rng)
    neighbor_marginal = marginals[neighbor]
    is_code = not neighbor_marginal.is_numeric and neighbor_marginal.state_count > len(seed_rows)
    entropy = compute_code_length(marginals[column].probabilities)
    if is_code and associations[neighbor] > entropy / 2:
        # A code such as a postcode nearly determines the column, so each state gets its own class.
        columns = columns[:2]
        seed_rows = np.unique(codes[:, neighbor], return_index=True)[1]
    return LatentClassModel.from_seeds(codes[seed_rows], columns, marginals)


def _draw_seed_rows(row_count: int, max_classes: int, rng: np.random.Generator) -> Ints:
    """Draw one row index per latent class, for as many classes as `row_count` supports."""
    class_count = min(max_classes, max(row_count // _MIN_ROWS_PER_CLASS, 2))
    return rng.integers(row_count, size=class_count)


def _compute_associations(codes: Codes, marginals: Sequence[ColumnMarginal]) -> Floats:
    """Return the bias-corrected mutual information of each pair of columns; inf on the diagonal."""
    state_counts = np.array([marginal.state_count for marginal in marginals])
    partition = Partition(codes.T.copy())
    data = Dataset(tuple(Variable("", ("",) * count) for count in state_counts), [partition])
    pair_row_counts = np.maximum(count_jointly_observed(partition), 1)
    # The usual bias, degrees of freedom / 2n, grows only logarithmically in a sparse table.
    bias = np.log1p(np.outer(state_counts - 1, state_counts - 1) / (2 * pair_row_counts))
    associations = compute_mutual_information(data) - bias
    np.fill_diagonal(associations, np.inf)
    return associations


def _group_columns(associations: Floats, marginals: Sequence[ColumnMarginal]) -> list[Ints]:
    """Split the columns into groups small enough for one normal model, by their `associations`."""
    costs = np.array(
        [count_dimensions(marginal) / (2 if marginal.is_numeric else 1) for marginal in marginals]
    )
    group_count = int(np.ceil(costs.sum() / _MAX_GROUP_INDICATORS))
    if group_count < 2:
        return [np.arange(len(marginals))]
    pair_associations = associations[np.triu_indices(len(marginals), 1)]
    order = leaves_list(linkage(pair_associations.max() - pair_associations, "average"))
    cost_boundaries = costs.sum() * np.arange(1, group_count) / group_count
    return np.split(order, np.searchsorted(costs[order].cumsum(), cost_boundaries))
