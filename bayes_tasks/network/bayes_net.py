"""The immutable data structure of a Bayesian network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, suggest_name
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.dag import Dag, Parents

# The size limit of one table (400 MB). Structure searches stay far below it.
MAX_TABLE_ENTRIES = 50_000_000
# State codes are 16-bit integers.
MAX_STATES = np.iinfo(np.int16).max
# The largest magnitude of a Gaussian value for which products of squares do not overflow.
MAX_GAUSSIAN_VALUE = 1e75


@dataclass(frozen=True, eq=False)
class BayesNet:
    """Variables, arcs and one conditional table per variable.

    Attributes:
        tables: `tables[i]` has one axis per discrete parent, in the order of `parents[i]`, and a
            last axis over the states of variable `i`. For a Gaussian variable, the last axis holds
            the intercept, the variance, and one slope per Gaussian parent. Only a Gaussian variable
            may have Gaussian parents.
        priors: The Dirichlet pseudo-counts of a learned network, in the shapes of `tables`.
        counts: Its observed or expected counts. They are stored apart from `priors`, so that
            updates are exact. For a Gaussian variable, the last axis of both holds moments (see
            `moments.py`).
        empirical_prior: Whether `priors` was estimated from the data. If so, it does not count as
            evidence for credible intervals.
        origins: By variable name, the value about which its moments are taken, if that is not 0.
        fixed_variables: The variables whose tables were supplied, and are not learned.
    """

    variables: tuple[Variable, ...]
    parents: Parents
    tables: tuple[Floats, ...]
    priors: tuple[Floats, ...] | None = None
    counts: tuple[Floats, ...] | None = None
    empirical_prior: bool = False
    origins: Mapping[str, float] = field(default_factory=dict)
    fixed_variables: frozenset[int] = frozenset()

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @cached_property
    def cardinalities(self) -> tuple[int, ...]:
        """The number of states of each variable; 0 for a Gaussian variable."""
        return tuple(variable.state_count for variable in self.variables)

    @cached_property
    def gaussian_variables(self) -> list[int]:
        return [index for index, variable in enumerate(self.variables) if variable.is_gaussian]

    @cached_property
    def linear_variables(self) -> list[int]:
        """The Gaussian variables that have a Gaussian parent or child, in topological order."""
        return find_linear_variables(self.cardinalities, self.parents)

    @cached_property
    def dag(self) -> Dag:
        return Dag.from_parents(self.names, self.parents)

    @property
    def free_parameter_count(self) -> int:
        parameter_count = 0
        for variable, table in zip(self.variables, self.tables, strict=True):
            parameter_count += table.size
            if not variable.is_gaussian:
                parameter_count -= table.size // variable.state_count  # Each row sums to 1.
        return parameter_count

    def get_discrete_parents(self, variable: int) -> list[int]:
        """Return the discrete parents of `variable`, which index the rows of its table."""
        return [parent for parent in self.parents[variable] if self.cardinalities[parent]]

    def get_gaussian_parents(self, variable: int) -> list[int]:
        """Return the Gaussian parents of `variable`, in the order of its slopes."""
        return [parent for parent in self.parents[variable] if not self.cardinalities[parent]]

    def get_family(self, variable: int) -> list[Variable]:
        """Return the parents of `variable`, followed by `variable` itself."""
        return [self.variables[member] for member in (*self.parents[variable], variable)]

    def get_column_labels(self, variable: int) -> tuple[str, ...]:
        """Return the labels of the last axis of the table of `variable`."""
        if gaussian_parents := self.get_gaussian_parents(variable):
            slope_labels = [f"slope of {self.names[parent]}" for parent in gaussian_parents]
            return ("intercept", "variance", *slope_labels)
        return self.variables[variable].states or ("mean", "variance")

    def get_index(self, name: str) -> int:
        """Return the index of the variable called `name`, or raise `InputError`."""
        try:
            return self._index_by_name[name]
        except KeyError, TypeError:
            hint = suggest_name(name, self.names)
            raise InputError(f"The network has no variable {name!r}. {hint}") from None

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}


def find_linear_variables(cardinalities: Sequence[int] | Ints, parents: Parents) -> list[int]:
    """Return the endpoints of the arcs between Gaussian variables, in topological order.

    A variable is Gaussian if its entry in `cardinalities` is 0.
    """
    gaussian_graph = {}
    for child, child_parents in enumerate(parents):
        if cardinalities[child]:
            continue
        if gaussian_parents := [parent for parent in child_parents if not cardinalities[parent]]:
            gaussian_graph[child] = gaussian_parents
    return list(TopologicalSorter(gaussian_graph).static_order())
