"""`BayesImputer`, the scikit-learn transformer that fills missing values."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_extension_array_dtype
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_tasks.api.imputation import draw_imputed_table, impute_table, learn_imputers
from bayes_tasks.api.sklearn_inputs import RandomStateLike, convert_array_to_frame, draw_seed
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.learning.imputation.imputer import Imputer
from bayes_tasks.learning.structure.structural_em import ImputeSettings
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.table_schema import infer_table_schema


class BayesImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """An imputer of categories and numbers, which averages over several Bayesian networks.

    In every method, `X` is a DataFrame, an Arrow table or an array. The result has the same type.

    Args:
        data: The `data` section of a config, such as `{"exclude": ["id"]}`.
        max_rows: The maximum number of rows to fit to. A larger table is sampled.
        random_state: The seed of every random choice, or a NumPy `RandomState` or `Generator`
            from which each fit draws one. None is equivalent to 0.

    Attributes:
        schema_: The inferred type and encoding of each column.
        imputer_: The fitted networks and their weights.

    Examples:
        >>> sizes = pd.DataFrame({"kind": ["cat", "horse"] * 20, "kg": [4.5, 450.5] * 20})
        >>> BayesImputer().fit(sizes).transform(pd.DataFrame({"kind": [None], "kg": [450.5]}))
            kind     kg
        0  horse  450.5
    """

    def __init__(
        self,
        *,
        data: Mapping[str, Any] | None = None,
        max_rows: int = 50_000,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.data = data
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the dependencies between the columns.

        Args:
            X: The training rows, which may have missing values.
            y: Ignored.

        Returns:
            This transformer.

        Raises:
            InputError: If a setting is invalid, or every column is empty or excluded.
        """
        table = self._convert_to_table(X, reset=True)
        self.schema_, imputers = self._fit_imputers(table, imputer_count=1)
        self.imputer_ = imputers[0]
        return self

    def transform(self, X: Any) -> Any:
        """Fill each missing value with the mode of a category or the median of a number.

        Args:
            X: Rows with the columns that `fit` received.

        Returns:
            A copy of `X` with the missing values filled, given the rest of each row.

        Raises:
            ValueError: If the columns differ from those of `fit`.
        """
        check_is_fitted(self)
        table = self._convert_to_table(X)
        imputed = impute_table(self.schema_, self.imputer_, table, confidence_columns=())
        return _convert_to_input_type(imputed, X)

    def draws(self, X: Any, count: int = 5) -> list[Any]:
        """Draw several completions of `X` for multiple imputation.

        Each comes from its own fit to `X`, so they differ by the uncertainty of both the missing
        values and the parameters. The transformer need not be fitted, and is not modified.

        Args:
            X: The rows to complete.
            count: The number of completions.

        Returns:
            `count` copies of `X` with the missing values filled.

        Raises:
            InputError: If `count` is less than 2, or as for `fit`.
        """
        if count < 2:
            raise InputError(f"count is {count!r}. Multiple imputation needs at least 2.")
        # A new instance records the feature names, so that this one stays unchanged.
        table = type(self)()._convert_to_table(X, reset=True)
        schema, imputers = self._fit_imputers(table, count)
        seed = draw_seed(self.random_state)
        completions = []
        for index, imputer in enumerate(imputers):
            imputed = draw_imputed_table(schema, imputer, table, [seed, index])
            completions.append(_convert_to_input_type(imputed, X))
        return completions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _fit_imputers(self, table: pa.Table, imputer_count: int) -> tuple[Schema, list[Imputer]]:
        data_settings = DataSettings.parse(self.data or {}, "data").without_target()
        schema = infer_table_schema(table, data_settings, "imputer")
        dataset = Dataset(schema.variables, [schema.encode(table)])
        settings = ImputeSettings.parse(
            {
                "max_rows": self.max_rows,
                "seed": draw_seed(self.random_state),
                "imputations": imputer_count,
            }
        )
        return schema, learn_imputers(schema, dataset, settings)

    def _convert_to_table(self, X: Any, reset: bool = False) -> pa.Table:
        """Return `X` as an Arrow table. With `reset`, record its columns as the features."""
        if not isinstance(X, pd.DataFrame | pa.Table):
            X = convert_array_to_frame(X)
        names = X.column_names if isinstance(X, pa.Table) else X.columns
        validate_data(self, pd.DataFrame(columns=names), reset=reset, skip_check_array=True)
        return to_arrow(X).rename_columns(list(self.get_feature_names_out()))


def _convert_to_input_type(table: pa.Table, X: Any) -> Any:
    """Return `table` with the container type, column names, index and dtypes of `X`."""
    if isinstance(X, pa.Table):
        return table.rename_columns(X.column_names)
    frame = table.to_pandas()
    if not isinstance(X, pd.DataFrame):
        return np.asarray(frame)
    # The round trip through Arrow drops a categorical's order, and pandas' nullable types.
    for name, input_dtype, dtype in zip(frame.columns, X.dtypes, frame.dtypes, strict=True):
        if isinstance(dtype, pd.CategoricalDtype):
            if getattr(input_dtype, "ordered", False):
                frame[name] = frame[name].cat.as_ordered()
        elif (
            is_extension_array_dtype(input_dtype)
            and input_dtype.kind == dtype.kind
            and input_dtype != dtype
        ):
            frame[name] = frame[name].astype(input_dtype)
    return frame.set_axis(X.index).set_axis(X.columns, axis=1)
