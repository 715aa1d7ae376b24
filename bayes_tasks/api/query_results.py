"""Query results in their public form: labelled by state, with standard errors if simulated."""

from collections.abc import Sequence

import pandas as pd

from bayes_tasks.core.arrays import Floats
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.schema import Schema


class ApproximateFloat(float):
    """A float that was estimated by simulation, with its `standard_error`."""

    standard_error: float

    def __repr__(self) -> str:
        return f"{float(self):.6g} ± {self.standard_error:.2g} (approximate)"


def attach_standard_error(value: float, standard_error: float | None) -> float:
    """Return `value` as an `ApproximateFloat`, or as a float if `standard_error` is None."""
    if standard_error is None:
        return float(value)
    estimate = ApproximateFloat(value)
    estimate.standard_error = float(standard_error)
    return estimate


class StateLabels:
    """A cache of pandas labels for each variable's states, in the training data's types."""

    def __init__(self, network: BayesNet, schema: Schema) -> None:
        self._network = network
        self._schema = schema
        self._levels: dict[int, pd.Index] = {}

    def build_index(self, variables: Sequence[int]) -> pd.Index:
        """Return an index over the joint states of `variables`, the last varying fastest."""
        if len(variables) == 1:
            # The caller may rename the index, which must not affect the cached one.
            return self._get_level(variables[0]).view()
        return pd.MultiIndex.from_product([self._get_level(index) for index in variables])

    def build_series(
        self, values: Floats, variables: Sequence[int], standard_errors: Floats | None = None
    ) -> pd.Series:
        """Label `values`, the posterior of `variables`. `standard_errors` is None if exact."""
        name = "probability" if self._network.cardinalities[variables[0]] else "moment"
        if standard_errors is not None:
            name = f"approximate {name}"
        series = pd.Series(values, self.build_index(variables), name=name, copy=False)
        series.attrs["approximate"] = standard_errors is not None
        if standard_errors is not None:
            series.attrs["standard_error"] = standard_errors.tolist()
        return series

    def _get_level(self, index: int) -> pd.Index:
        if index not in self._levels:
            variable = self._network.variables[index]
            column = self._schema.variable_columns[index]
            labels = variable.states or ("mean", "variance")
            is_indicator = column.name != variable.name
            if isinstance(column, CategoricalColumn) and not (
                is_indicator or column.representative_values
            ):
                labels = column.state_values.to_pylist()
            self._levels[index] = pd.Index(labels, name=variable.name)
        return self._levels[index]
