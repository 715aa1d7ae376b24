"""The public functions that fit, update and tabulate the parameters of a network."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from bayes_tasks.api.network import Network
from bayes_tasks.api.table_validation import validate_input_table
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.variable import Variable
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.learning.parameters.em import NetworkFit
from bayes_tasks.learning.parameters.network_fit import (
    ParameterSettings,
    fit_network,
    update_network,
)
from bayes_tasks.learning.parameters.parameter_table import build_parameter_table
from bayes_tasks.learning.parameters.priors import read_prior_network
from bayes_tasks.network.dag import Dag
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.columns import Column
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.table_schema import infer_table_schema

logger = logging.getLogger(__name__)


def fit_parameters(
    data: Any,
    dag: Dag | Network | Iterable[Sequence[str]],
    *,
    hidden: Mapping[str, int] | None = None,
    **settings: Any,
) -> Network:
    """Fit a table for every column under a given structure, by EM if values are missing.

    Args:
        data: The records, as a DataFrame or an Arrow table.
        dag: The structure, or its arcs. Columns that it does not name get no arcs. A `Network`
            supplies its arcs, its states and bin edges, and the tables that `fixed` names.
        hidden: The state count of each variable that is in `dag` but is never observed.
        **settings: Settings of a config's `parameters` section, such as `prior`, `max_iter` and
            `tol`, and of its `data` section, such as `types` and `weight`. `prior` or
            `prior_network` may be a `Network`.

    Returns:
        The fitted network. A warning is logged if the fit has not converged.

    Raises:
        InputError: If a setting or `hidden` is invalid, or `dag` names an unknown column.

    Examples:
        >>> rows = {"rain": ["yes", "yes", "no"], "wet": ["yes", "yes", "no"]}
        >>> network = fit_parameters(rows, Dag([("rain", "wet")]), prior="laplace")
        >>> network.table("wet").loc["yes"].to_dict()
        {'no': 0.25, 'yes': 0.75}
    """
    schema_options = {
        key: settings.pop(key) for key in SchemaSettings.model_fields if key in settings
    }
    fit_settings, prior_network = _parse_parameter_settings(settings)
    table = to_arrow(data)
    template = None
    if isinstance(dag, Network):
        template = dag
        dag = template.dag
    elif not isinstance(dag, Dag):
        dag = Dag(dag)
    if not prior_network and (fit_settings.fixed or fit_settings.prior == "network"):
        prior_network = template

    if template and not (schema_options or hidden):
        schema = _extend_schema(template, table)
        dataset = _encode_dataset(schema, table)
    elif declared := _collect_declared_columns(table, dag, hidden or {}, template or prior_network):
        schema_settings = SchemaSettings.parse(schema_options)
        schema = infer_table_schema(table, schema_settings, "network", declared)
        dataset = _encode_dataset(schema, table)
    else:
        schema, dataset = encode_frame(table, **schema_options)

    prior = prior_network.net if prior_network else None
    fit = fit_network(dataset, dag.to_parents(dataset.names), fit_settings, prior)
    _warn_if_unconverged(fit, fit_settings)
    return Network(fit.network, schema)


def update_parameters(network: Network, data: Any, fading: float = 1.0, **settings: Any) -> Network:
    """Add new records to the counts of a network.

    Args:
        network: The network to update. One without counts, such as one read from a file, is a
            prior with an equivalent sample size of `prior_size`.
        data: The new records, as a DataFrame or an Arrow table.
        fading: The factor by which the old counts are multiplied first.
        **settings: Settings of a config's `parameters` section. Use the prior settings of the
            original fit.

    Returns:
        A new network. `network` is unchanged.

    Raises:
        InputError: If `fading` or a setting is invalid, or no column matches a variable.
    """
    defaults = {"prior": "network"} if network.net.counts is None else {}
    fit_settings = ParameterSettings.parse(defaults | settings)
    table = to_arrow(data)
    schema = _extend_schema(network, table)
    fit = update_network(network.net, _encode_dataset(schema, table), fading, fit_settings)
    _warn_if_unconverged(fit, fit_settings)
    return Network(fit.network, schema)


def parameter_table(network: Network, data: Any = None, level: float = 0.9) -> pd.DataFrame:
    """Return every table entry with its prior, count, posterior mean and credible interval.

    Args:
        network: The network.
        data: The records that `network` was fitted to. Pass them if they have missing values, or
            the intervals will be too narrow.
        level: The probability mass of each interval.

    Returns:
        One row per entry, with the columns `variable`, `parent_states`, `state`, `prior`, `count`,
        `mean`, `lower` and `upper`. A table that was not learned has no numbers but `mean`.

    Raises:
        InputError: If `level` is not between 0 and 1, or no column of `data` matches a variable.
    """
    dataset = None if data is None else _encode_dataset(network.schema, data)
    return build_parameter_table(network.net, dataset, level).to_pandas()


def _parse_parameter_settings(options: dict[str, Any]) -> tuple[ParameterSettings, Network | None]:
    """Return the parsed `options`, and the prior network that they give as an object or a path."""
    options = dict(options)
    if isinstance(options.get("prior"), Network):
        options |= {"prior": "network", "prior_network": options["prior"]}
    if not isinstance(options.get("prior_network"), Network):
        settings = ParameterSettings.parse(options)
        from_file = read_prior_network(settings)
        return settings, Network(from_file) if from_file else None
    prior_network = options.pop("prior_network")
    settings = ParameterSettings.parse(options)
    if settings.prior not in ("network", "m_estimate") and not settings.fixed:
        raise InputError("prior_network is not used. Set prior to 'network' or 'm_estimate'.")
    return settings, prior_network


def _extend_schema(network: Network, table: pa.Table) -> Schema:
    return network.schema.extend_states([validate_input_table(network.schema, table)])


def _encode_dataset(schema: Schema, data: Any) -> Dataset:
    return Dataset(schema.variables, [schema.encode(validate_input_table(schema, data))])


def _collect_declared_columns(
    table: pa.Table, dag: Dag, hidden: Mapping[str, int], network: Network | None
) -> list[Column]:
    """Return the columns whose states come from `network` or `hidden`, and not from `table`."""
    hidden_variables = []
    for name, state_count in hidden.items():
        is_observed = name in table.column_names and table[name].null_count < table.num_rows
        if is_observed or name not in dag.nodes or state_count < 2:
            raise InputError(
                f"hidden: {name!r} must be in the structure, have no values in the data, and have "
                "at least two states. Fix its name or its number of states."
            )
        hidden_variables.append(Variable(name, tuple(map(str, range(1, state_count + 1)))))
    network_columns = network.schema.extend_states([table]).input_columns if network else {}
    used_names = {*match_columns(network_columns, table.column_names), *dag.nodes} - hidden.keys()
    shared_columns = [
        column.copy_with(indicator=None)
        for name, column in network_columns.items()
        if name in used_names
    ]
    return [*shared_columns, *Schema.from_variables(hidden_variables).columns]


def _warn_if_unconverged(fit: NetworkFit, settings: ParameterSettings) -> None:
    if settings.tol and not fit.converged:
        logger.warning(
            "The fit had not converged after %d iterations. Raise max_iter.", settings.max_iter
        )
