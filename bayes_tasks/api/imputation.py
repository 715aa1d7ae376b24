"""Imputation of a table's missing values, from a network or from a fitted `Imputer`.

`_fill_missing_values` is the one driver. Each public function gives it a callback that predicts
the fills of a batch of rows.
"""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.api.date_fills import decode_dates, replace_sentinels, restore_sentinels
from bayes_tasks.api.fill_values import ColumnFills, merge_fills
from bayes_tasks.core.arrays import MISSING, Floats, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.inference.exact import compute_marginals
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.preprocessing.columns import NumericColumn, VariableColumn
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.states import POOLED_STATE
lazy from bayes_tasks.learning.imputation.imputer import (
    MEDIAN_LEVEL,
    Imputer,
    group_rows_by_column,
    to_value_matrix,
)
lazy from bayes_tasks.learning.structure.structural_em import ImputeSettings

# The quantiles that represent a numeric distribution. The middle one is the median.
_QUANTILE_COUNT = 41
_QUANTILE_LEVELS = (np.arange(_QUANTILE_COUNT)[None] + 0.5) / _QUANTILE_COUNT

# Rows are imputed in batches whose working arrays hold about this many floats.
_MAX_BATCH_FLOATS = 4_000_000
_IMPUTER_FLOATS_PER_VALUE = 40


class _Fills(NamedTuple):
    """The fills of one column in one batch, for the rows in which that column is missing.

    Attributes:
        values: State codes or numbers; NaN leaves a value missing.
        confidence: Probabilities or, for a Gaussian column, standard deviations.
    """

    values: Floats | Ints
    confidence: Floats | float = np.nan


def learn_imputers(schema: Schema, data: Dataset, settings: ImputeSettings) -> list[Imputer]:
    """Fit `settings.imputations` imputers to the feature columns of `data`.

    If there are several, each gets Bayesian-bootstrap row weights, so that they differ by the
    uncertainty of the parameters.
    """
    feature_indices = _get_feature_indices(schema)
    columns = [schema.get_variable_column(index) for index in feature_indices]
    data = data.select_variables(feature_indices)
    if not data.variables:
        raise InputError(
            "No column can be filled, because all were excluded. To use one, name it in data.types."
        )
    partition = data.collect(settings.max_rows, settings.seed)
    state_counts = [
        None if index in partition.numeric_values else variable.state_count
        for index, variable in enumerate(data.variables)
    ]
    is_multiple = settings.imputations > 1
    imputers: list[Imputer] = []
    for rng in np.random.default_rng(settings.seed).spawn(settings.imputations):
        report_progress("Fitting the imputer", len(imputers) / settings.imputations)
        bootstrap_weights = rng.standard_exponential(partition.row_count) if is_multiple else 1
        weights = partition.row_weights * bootstrap_weights
        values = _to_imputer_values(columns, partition)
        imputers.append(Imputer.fit(values, state_counts, weights, rng, is_multiple))
    return imputers


def impute_with_network(
    schema: Schema,
    network: BayesNet,
    table: pa.Table,
    confidence_columns: Collection[str] | None = None,
) -> pa.Table:
    """Fill each missing value of `table` from its posterior under `network`, given its row.

    `network` may cover any subset of the variables of `schema`. The target and the missingness
    indicators are neither read nor filled. A row with probability zero keeps its missing values.
    `confidence_columns` is as for `impute_table`.
    """
    schema_indices = [schema.order.index(name) for name in network.names]
    is_feature = np.isin(schema_indices, _get_feature_indices(schema))
    features = np.flatnonzero(is_feature).tolist()
    partition = schema.encode(table).select_variables(schema_indices)
    partition = partition.mask_variables(np.flatnonzero(~is_feature).tolist())
    columns = [schema.get_variable_column(schema_indices[index]) for index in features]
    missing_mask = partition.codes[features] == MISSING
    incomplete_columns = np.flatnonzero(missing_mask.any(axis=1)).tolist()
    targets = [features[index] for index in incomplete_columns]

    def predict_fills(rows: Ints) -> Iterator[tuple[int, _Fills]]:
        posteriors = compute_marginals(network, partition.take_rows(rows), targets)
        for index, posterior in zip(incomplete_columns, posteriors, strict=True):
            values, confidence = _choose_fills(columns[index], posterior[missing_mask[index, rows]])
            yield index, _Fills(np.where(np.isnan(confidence), np.nan, values), confidence)

    floats_per_row = sum(network.cardinalities[index] + 2 for index in targets)
    return _fill_missing_values(
        table,
        columns,
        missing_mask,
        predict_fills,
        _decode_network_values,
        floats_per_row,
        confidence_columns,
    )


def impute_table(
    schema: Schema,
    imputer: Imputer,
    table: pa.Table,
    confidence_columns: Collection[str] | None = None,
) -> pa.Table:
    """Fill each missing value of `table` with the mode of a category or the median of a number.

    Each of `confidence_columns` gains a column `<name>_fill_probability`, or `<name>_fill_sd` if
    it is Gaussian, which is null where the input has a value. None selects the columns that had,
    or may have had, missing values in training, so that every batch has the same columns.
    """
    columns, values, missing_mask = _encode_features(schema, table)
    quantile_levels = [
        _QUANTILE_LEVELS if _needs_confidence(column, confidence_columns) else MEDIAN_LEVEL
        for column in columns
    ]

    def predict_fills(rows: Ints) -> Iterator[tuple[int, _Fills]]:
        missing_rows = group_rows_by_column(missing_mask.T[rows])
        queries = {index: (missing_rows[index], quantile_levels[index]) for index in missing_rows}
        for index, prediction in imputer.predict(values[rows], queries).items():
            column = columns[index]
            if isinstance(column, NumericColumn):
                yield index, _choose_median_fills(column, restore_sentinels(column, prediction))
            else:
                yield index, _choose_fills(column, prediction)

    floats_per_row = _IMPUTER_FLOATS_PER_VALUE * len(columns)
    return _fill_missing_values(
        table,
        columns,
        missing_mask,
        predict_fills,
        _decode_imputer_values,
        floats_per_row,
        confidence_columns,
    )


def draw_imputed_table(
    schema: Schema, imputer: Imputer, table: pa.Table, seed: Sequence[int]
) -> pa.Table:
    """Fill the missing values of each row of `table` with one joint random draw.

    `seed` is combined with a checksum of the values, so different tables get independent draws.
    """
    columns, values, missing_mask = _encode_features(schema, table)
    rng = np.random.default_rng([*seed, zlib.crc32(values.tobytes())])
    allowed_states = [
        np.array([state != POOLED_STATE or len(column.states) == 1 for state in column.states])
        for column in columns
    ]

    def draw_fills(rows: Ints) -> Iterator[tuple[int, _Fills]]:
        batch_mask = missing_mask.T[rows]
        draws = imputer.draw_missing_values(values[rows], batch_mask, allowed_states, rng)
        for index, column in enumerate(columns):
            yield index, _Fills(restore_sentinels(column, draws[batch_mask[:, index], index]))

    floats_per_row = _IMPUTER_FLOATS_PER_VALUE * len(columns)
    return _fill_missing_values(
        table, columns, missing_mask, draw_fills, _decode_imputer_values, floats_per_row, ()
    )


def _fill_missing_values(
    table: pa.Table,
    columns: Sequence[VariableColumn],
    missing_mask: Mask,
    predict_fills: Callable[[Ints], Iterator[tuple[int, _Fills]]],
    decode_values: Callable[[VariableColumn, Floats], pa.Array],
    floats_per_row: int,
    confidence_columns: Collection[str] | None,
) -> pa.Table:
    """Predict the fills of the incomplete rows in batches, and merge them into `table`.

    Args:
        table: The input rows.
        columns: The columns to fill.
        missing_mask: The values to fill, shape (column_count, row_count).
        predict_fills: Takes the row indices of a batch, and yields (column index, fills).
        decode_values: Converts a column's fills to its Arrow type, and NaN to null.
        floats_per_row: The working memory of `predict_fills`, which determines the batch size.
        confidence_columns: As for `impute_table`.
    """
    values = np.full(missing_mask.shape, np.nan)
    confidence = np.full(missing_mask.shape, np.nan)
    incomplete_rows = np.flatnonzero(missing_mask.any(axis=0))
    batch_size = _MAX_BATCH_FLOATS // max(floats_per_row, 1) + 1
    for batch in make_slices(len(incomplete_rows), batch_size):
        rows = incomplete_rows[batch]
        for index, fills in predict_fills(rows):
            missing_rows = rows[missing_mask[index, rows]]
            values[index, missing_rows] = fills.values
            confidence[index, missing_rows] = fills.confidence

    column_fills = [
        ColumnFills(
            column,
            decode_values(column, values[index]),
            confidence[index] if _needs_confidence(column, confidence_columns) else None,
        )
        for index, column in enumerate(columns)
    ]
    return merge_fills(table, column_fills)


def _get_feature_indices(schema: Schema) -> list[int]:
    """Return the indices of the variables that are input columns, except the target."""
    other_indices = {schema.target, *schema.indicator_indices, *schema.derivations}
    return [index for index in range(len(schema.order)) if index not in other_indices]


def _needs_confidence(column: VariableColumn, confidence_columns: Collection[str] | None) -> bool:
    if confidence_columns is None:
        return column.missing_rate != 0
    return column.name in confidence_columns


def _encode_features(schema: Schema, table: pa.Table) -> tuple[list[VariableColumn], Floats, Mask]:
    """Return the feature columns, their values for an `Imputer`, and the mask of missing values.

    The values have shape (row_count, column_count), and the mask (column_count, row_count).
    """
    feature_indices = _get_feature_indices(schema)
    partition = schema.encode(table).select_variables(feature_indices)
    columns = [schema.get_variable_column(index) for index in feature_indices]
    return columns, _to_imputer_values(columns, partition), partition.codes == MISSING


def _to_imputer_values(columns: Sequence[VariableColumn], partition: Partition) -> Floats:
    """Return `partition`, whose variables are `columns`, as an array (row_count, column_count)."""
    values = to_value_matrix(partition)
    for index, column in enumerate(columns):
        if column.data_type == "binned_date":
            values[:, index] = replace_sentinels(column, values[:, index])
    return values


def _choose_fills(column: VariableColumn, posterior: Floats) -> _Fills:
    """Choose a state for each row of `posterior`, or the mean if `column` is Gaussian."""
    if column.data_type == "gaussian":
        means, variances = posterior.T
        return _Fills(means, np.sqrt(np.maximum(variances, 0)))
    if isinstance(column, NumericColumn) and column.representative_values:
        # The mode of several nearly equal bins may be an extreme one, unlike the median.
        codes = (posterior.cumsum(axis=1) >= 0.5).argmax(axis=1)
    else:
        is_pooled = [state == POOLED_STATE for state in column.states]
        codes = np.where(is_pooled, -1, posterior).argmax(axis=1)
    return _Fills(codes, posterior[np.arange(len(codes)), codes])


def _choose_median_fills(column: NumericColumn, quantiles: Floats) -> _Fills:
    """Choose the median of each row of `quantiles`, with the probability of the median's bin."""
    median_index = quantiles.shape[1] // 2
    medians = quantiles[:, median_index]
    if column.data_type == "gaussian":
        return _Fills(medians, quantiles.std(axis=1))
    bins = np.searchsorted(column.bin_edges or (), quantiles, side="right")
    return _Fills(medians, (bins == bins[:, median_index, None]).mean(axis=1))


def _decode_states(column: VariableColumn, codes: Floats) -> pa.Array:
    return column.state_values.take(pa.array(codes, from_pandas=True).cast(pa.int64()))


def _decode_network_values(column: VariableColumn, values: Floats) -> pa.Array:
    """Convert `values`, which are state codes unless `column` is Gaussian, to an Arrow array."""
    if column.data_type == "gaussian":
        return pa.array(values, from_pandas=True)
    return _decode_states(column, values)


def _decode_imputer_values(column: VariableColumn, values: Floats) -> pa.Array:
    """Convert `values`, which are state codes unless `column` is numeric, to its Arrow type."""
    if not isinstance(column, NumericColumn):
        return _decode_states(column, values)
    if column.is_date:
        return decode_dates(column, values)
    # Rounding errors can put an average of equal numbers just outside the training range.
    values = np.clip(values, *column.value_range)
    value_type = pa.type_for_alias(column.value_type)
    if pa.types.is_integer(value_type):
        values = values.round()
    return pa.array(values, from_pandas=True).cast(value_type, safe=False)
