"""`Network`, with the methods that create, write and edit one."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_tasks.api.network_base import APPROXIMATION_WARNING
from bayes_tasks.api.network_queries import QueryMixin
from bayes_tasks.api.network_records import RecordsMixin
from bayes_tasks.api.table_validation import align_probability_table
from bayes_tasks.core.errors import InputError, suggest_name
from bayes_tasks.core.settings import Settings
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.structure.search_options import Arc
from bayes_tasks.network.dag import Dag
from bayes_tasks.network.formats.files import read_network, write_network
from bayes_tasks.network.formats.interval_states import parse_bin_edges_from_states
from bayes_tasks.network.parsing.family import Family
from bayes_tasks.network.parsing.network_builder import build_network, validate_nested_table
lazy from bayes_tasks.learning.parameters import network_edits
lazy from bayes_tasks.prediction.decision_rule import ClassifierSettings
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.store.migrations.version_files import migrate_model_directory
lazy from bayes_tasks.store.versions import Version

logger = logging.getLogger(__name__)


class _ArcChanges(Settings):
    """The validated arguments of `Network.with_arcs`."""

    add: tuple[Arc, ...]
    remove: tuple[Arc, ...]


class Network(QueryMixin, RecordsMixin):
    """An immutable Bayesian network of discrete and Gaussian variables.

    Create one with `read`, `from_tables` or `fit_parameters`. The methods share these parameters:

    - `data` is a DataFrame or an Arrow table, whose columns are matched to variables by name.
    - `given` maps each observed variable to a state or a number, to a list of states of which one
      holds, or to a likelihood for each state (soft evidence).
    - `do` maps variables to the values that an intervention sets, which removes their parents.
    - `settings` are `method`, `max_cells`, `memory_cells`, `sampler`, `samples` and `seed`.

    Args:
        net: The variables, parents and tables.
        schema: The encoding of input values as states. By default it is derived from `net`.

    Examples:
        >>> network = Network.from_tables(
        ...     {"rain": ["yes", "no"], "wet": ["yes", "no"]},
        ...     [("rain", "wet")],
        ...     {"rain": [0.2, 0.8], "wet": [[0.9, 0.1], [0.1, 0.9]]},
        ... )
        >>> network.query("rain", given={"wet": "yes"}).round(3).to_dict()
        {'yes': 0.692, 'no': 0.308}
    """

    @classmethod
    def of(cls, model: Model, class_priors: Mapping[str, float] | None = None) -> Network:
        """Return the network of a trained model.

        Args:
            model: The model, such as `BayesClassifier.model_`.
            class_priors: The target's marginal, as in the `classifier` section. By default, that
                of training.

        Returns:
            A network whose posteriors of the target equal the predictions of `model`, even if
            that is an ensemble.
        """
        classifier = model.classifier
        settings = ClassifierSettings.parse({"class_priors": class_priors}, "classifier")
        rule = model.build_decision_rule(settings)
        net = network_edits.reweight_states(
            classifier.network, classifier.target, rule.prior_ratios
        )
        network = cls(net, model.schema)
        network._rule = rule
        if not classifier.is_single_network or classifier.missing_patterns.counts:
            network._classifier = classifier
        return network

    @classmethod
    def read(cls, path: str | Path) -> Network:
        """Read a network from a file or a stored version.

        Args:
            path: A file whose suffix names its format, or the directory of a version.

        Returns:
            The network. That of a version has the `class_priors` that it was trained with.

        Raises:
            InputError: If the format is unknown or the content is invalid.
        """
        if not Path(path).is_dir():
            return cls(read_network(path))
        model_directory = Path(path, "model")
        if not model_directory.is_dir():
            model_directory = Path(path)
        model = Model.load(migrate_model_directory(model_directory))
        is_version = (model_directory.parent / "manifest.json").is_file()
        config = Version(model_directory.parent).config if is_version else {}
        return cls.of(model, config.get("classifier", {}).get("class_priors"))

    @classmethod
    def from_tables(
        cls,
        states: Mapping[str, Sequence[object] | None],
        edges: Dag | Iterable[Sequence[str]],
        tables: Mapping[str, Any],
        cuts: Mapping[str, Sequence[float]] | None = None,
    ) -> Network:
        """Build a network from nested lists or arrays.

        Args:
            states: The states of each variable, or None for a Gaussian variable.
            edges: A `Dag`, or the arcs as (parent, child).
            tables: The table of each variable. It has one axis for each discrete parent, in the
                order of `edges`, and a last axis over the variable's states. For a Gaussian
                variable, the last axis holds the mean or intercept, the variance, and a slope for
                each Gaussian parent.
            cuts: The inner bin edges of each variable that discretizes numbers. States that are
                named like learned bins (`< 9`, `9 to 12`, `>= 12`) need none.

        Returns:
            The network.

        Raises:
            InputError: If a variable is not in `states`, the arcs form a cycle, or a table has
                the wrong shape or invalid probabilities.
        """
        dag = Dag(edges.edges if isinstance(edges, Dag) else edges, states)
        cuts = cuts or {}
        for name in (*dag.nodes, *tables, *cuts):
            if name not in states:
                raise InputError(f"No states are given for {name!r}. {suggest_name(name, states)}")
        if not states:
            raise InputError("The network has no variables. Give at least one in `states`.")
        variables = [_build_variable(name, states[name], cuts.get(name)) for name in states]
        return cls(build_network(variables, dag, tables))

    def write(self, path: str | Path) -> None:
        """Write the network to a file, and log a warning for whatever the format cannot hold.

        Args:
            path: The output file, whose suffix names the format.

        Raises:
            InputError: If the format is unknown or cannot represent the network.
        """
        warnings = write_network(replace(self.net, variables=self.schema.export_variables), path)
        if self._classifier:
            warnings = [*warnings, APPROXIMATION_WARNING]
        for warning in warnings:
            logger.warning("%s: %s", path, warning)

    def with_table(self, variable: str, table: Any) -> Network:
        """Return a copy with the table of one variable replaced.

        Args:
            variable: The variable's name.
            table: An array laid out as for `from_tables`, or a DataFrame, Series or mapping with
                the labels that `table` returns, in any order.

        Returns:
            The new network.

        Raises:
            InputError: If `variable` is unknown, or `table` has the wrong shape, wrong labels or
                invalid probabilities.
        """
        index = self.net.get_index(variable)
        *parents, child = self.net.get_family(index)
        try:
            aligned = align_probability_table(table, self.table(variable))
            validated = validate_nested_table(Family(child, tuple(parents)), aligned)
        except InputError as error:
            raise InputError(f"Variable {variable!r}: {error}") from None
        return Network(network_edits.replace_table(self.net, index, validated), self.schema)

    def with_arcs(
        self, add: Iterable[Sequence[str]] = (), remove: Iterable[Sequence[str]] = ()
    ) -> Network:
        """Return a copy with arcs added or removed.

        Each changed table is P(variable | its new parents) in this network, so a new arc has no
        effect until `fit_parameters` or `with_table` gives it one.

        Args:
            add: The arcs to add, each as (parent, child) or `"parent -> child"`.
            remove: The arcs to remove, in the same form.

        Returns:
            The new network.

        Raises:
            InputError: If a variable is unknown, an arc in `remove` does not exist, or the result
                has a cycle.
        """
        changes = _ArcChanges.parse({"add": add, "remove": remove})
        for arc in (*changes.add, *changes.remove):
            self._get_indices(arc)  # Rejects unknown names.
        for parent, child in changes.remove:
            if parent not in self.dag.parents(child):
                raise InputError(
                    f"There is no arc {parent!r} -> {child!r} to remove. Check its direction."
                )
        kept_arcs = [arc for arc in self.edges if arc not in changes.remove]
        parents = Dag([*kept_arcs, *changes.add]).to_parents(self.net.names)
        return Network(network_edits.replace_parents(self.net, parents), self.schema)

    def arc_strength(self) -> pd.Series:
        """Return the Kullback-Leibler divergence that removing each arc would cause.

        Returns:
            Bits per row, indexed by (parent, child), the strongest arc first.
        """
        strengths = network_edits.compute_arc_strengths(self.net)
        names = self.net.names
        arcs = [(names[parent], names[child]) for parent, child in strengths]
        index = pd.MultiIndex.from_tuples(arcs, names=["parent", "child"])
        bits = pd.Series(list(strengths.values()), index, float, name="bits")
        return bits.sort_values(ascending=False, kind="stable")


def _build_variable(
    name: str, states: Sequence[object] | None, bin_edges: Sequence[float] | None
) -> Variable:
    """Return a variable. If `bin_edges` is None, they are parsed from the names of `states`."""
    state_names = () if states is None else tuple(map(str, states))
    if bin_edges is None:
        return Variable(name, state_names, parse_bin_edges_from_states(state_names))
    return Variable(name, state_names, tuple(map(float, bin_edges)))
