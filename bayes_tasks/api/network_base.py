"""The state of a `Network`, and the methods that inspect its graph and tables."""

from collections.abc import Iterable
from functools import cached_property

import pandas as pd
lazy import networkx as nx

from bayes_tasks.api.query_results import StateLabels
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.dataset import Partition
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Dag
from bayes_tasks.preprocessing.schema import Schema
lazy from bayes_tasks.classifiers.base import Classifier
lazy from bayes_tasks.network.visualization.graph_export import to_svg
lazy from bayes_tasks.prediction.decision_rule import DecisionRule

APPROXIMATION_WARNING = "This network is the nearest to the model that scores, and differs from it."

# A notebook shows a larger network as text.
_MAX_DRAWN_VARIABLES = 300


class NetworkBase:
    """A `BayesNet` with the schema that encodes its input."""

    def __init__(self, net: BayesNet, schema: Schema | None = None) -> None:
        self.net = net
        # Set if the model's predictions can differ from the posterior of the target in `net`.
        self._classifier: Classifier | None = None
        # The class priors under which `_classifier` predicts. `net` has them in its tables.
        self._rule: DecisionRule | None = None
        if schema is not None:
            self.schema = schema

    @cached_property
    def schema(self) -> Schema:
        """The encoding of a table's values as the states of the variables."""
        return Schema.from_variables(self.net.variables)

    @property
    def dag(self) -> Dag:
        """The directed acyclic graph over the variable names."""
        return self.net.dag

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The arcs, each as (parent, child)."""
        return self.dag.edges

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        """The state names by variable name. A Gaussian variable has none."""
        return {variable.name: variable.states for variable in self.net.variables}

    @property
    def cuts(self) -> dict[str, tuple[float, ...]]:
        """The inner bin edges of each discretized variable, by variable name."""
        return {
            variable.name: variable.bin_edges
            for variable in self.net.variables
            if variable.bin_edges is not None
        }

    def table(self, variable: str) -> pd.DataFrame:
        """Return the conditional distribution of a variable given its parents.

        Args:
            variable: The variable's name.

        Returns:
            A copy of the table, with a row for each configuration of the discrete parents. The
            columns are the states or, for a Gaussian variable, the mean or intercept, the variance
            and the slopes.

        Raises:
            InputError: If `variable` is unknown.
        """
        index = self.net.get_index(variable)
        table = self.net.tables[index]
        parents = self.net.get_discrete_parents(index)
        row_labels = self._labels.build_index(parents) if parents else None
        if self.net.cardinalities[index]:
            column_labels = self._labels.build_index([index])
        else:
            column_labels = pd.Index(self.net.get_column_labels(index), name=variable)
        matrix = table.reshape(-1, table.shape[-1])
        return pd.DataFrame(matrix, row_labels, column_labels, copy=True)

    def d_separated(
        self, first: str | Iterable[str], second: str | Iterable[str], given: Iterable[str] = ()
    ) -> bool:
        """Test whether the graph implies that two sets of variables are independent.

        Args:
            first: One variable name, or several.
            second: One variable name, or several.
            given: The names of the conditioning variables.

        Returns:
            Whether `given` d-separates `first` from `second`.

        Raises:
            InputError: If a name is unknown, or the three sets are not disjoint.
        """
        first_set = set(self._get_indices(first))
        second_set = set(self._get_indices(second))
        given_set = set(self._get_indices(given))
        if overlap := (first_set & second_set) | ((first_set | second_set) & given_set):
            names = format_items(self.net.names[index] for index in sorted(overlap))
            raise InputError(f"d-separation needs three disjoint sets. Name {names} only once.")
        graph = nx.DiGraph(dict(enumerate(self.net.parents))).reverse()
        return bool(nx.is_d_separator(graph, first_set, second_set, given_set))

    def markov_blanket(self, variable: str) -> list[str]:
        """Return the variables that make one variable independent of all the others.

        Args:
            variable: The variable's name.

        Returns:
            The names of its parents, its children and their other parents.

        Raises:
            InputError: If `variable` is unknown.
        """
        return self.dag.markov_blanket(variable)

    def __repr__(self) -> str:
        return f"<Network of {len(self.net.variables)} variables and {len(self.edges)} arcs>"

    def _repr_svg_(self) -> str | None:
        if len(self.net.variables) > _MAX_DRAWN_VARIABLES:
            return None
        target = self.schema.target
        return to_svg(self.dag, None if target is None else self.net.names[target])

    @cached_property
    def _labels(self) -> StateLabels:
        return StateLabels(self.net, self.schema)

    def _predict_target(self, partition: Partition) -> Floats:
        """Return the probabilities that `score` gives `partition`. `_classifier` must be set."""
        assert self._classifier and self._rule
        return self._rule.adjust_probabilities(self._classifier.predict_proba(partition))

    def _get_indices(self, names: str | Iterable[str]) -> list[int]:
        if isinstance(names, str):
            return [self.net.get_index(names)]
        return [self.net.get_index(name) for name in names]
