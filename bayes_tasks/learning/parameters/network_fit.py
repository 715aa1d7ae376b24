"""Fitting the tables of a known structure, and updating them with new rows."""

import logging
from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np
from pydantic import Field

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.elimination_order import MAX_ELIMINATION_COST
from bayes_tasks.inference.exact import compute_row_costs, compute_worst_case_cost
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.bounds import compute_collapsed_counts
from bayes_tasks.learning.parameters.em import (
    LogPosterior,
    NetworkFit,
    compute_log_posterior,
    run_em,
)
from bayes_tasks.learning.parameters.estimates import (
    Tables,
    add_tables,
    estimate_network,
    expand_states,
    list_families,
    replace_free_tables,
)
from bayes_tasks.learning.parameters.gradient_ascent import run_gradient_ascent
from bayes_tasks.learning.parameters.initialization import (
    StartMethod,
    estimate_initial_network,
    fill_empty_counts,
    generate_starts,
)
from bayes_tasks.learning.parameters.origins import (
    Origins,
    choose_origins,
    shift_dataset,
    shift_network,
    unshift_network,
)
from bayes_tasks.learning.parameters.prior_network import compute_conditional_table
from bayes_tasks.learning.parameters.priors import PriorSettings, build_priors, read_prior_network
from bayes_tasks.network.bayes_net import MAX_TABLE_ENTRIES, BayesNet
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)


# `max_round_cells` applies to this many incomplete rows, and scales up in proportion.
_COST_LIMIT_ROWS = 10_000
_COST_SAMPLE_ROWS = 200
# An iteration that processes this many table entries takes several seconds.
_SLOW_ITERATION_ENTRIES = 1 << 30


class ParameterSettings(PriorSettings):
    """Settings of parameter estimation. On complete data, every method counts the rows once."""

    method: Literal["em", "gradient", "bound_collapse"] = Field(
        "em",
        description="How missing values are handled: soft `em`, `gradient` ascent on the same "
        "objective, or `bound_collapse`, which takes one pass.",
    )
    max_iter: int = Field(
        50, ge=1, description="The maximum number of iterations of EM or gradient ascent."
    )
    tol: float = Field(
        1e-6,
        ge=0,
        description="Stop when the relative change of the objective is below this. With 0, EM runs "
        "all `max_iter` iterations.",
    )
    max_round_cells: int | None = Field(
        1 << 32,
        ge=1,
        description="The maximum number of table entries that one iteration may process for up to "
        "10,000 incomplete rows, and in proportion for more. The default takes about ten seconds. "
        "It applies only to structures over the default `plan_budget`. Null disables the limit.",
    )
    start: StartMethod = Field(
        "available",
        description="The initial tables: `available` estimates each from the rows that observe all "
        "its variables; the others are `uniform` and `random`.",
    )
    restarts: int = Field(
        0, ge=0, description="The number of additional runs from random tables; the best is kept."
    )
    seed: int = Field(0, ge=0, description="The seed of the random starts.")
    use_unlabelled: bool = Field(
        False,
        description="Also learn from rows without a target value, treating it as a missing value.",
    )


def fit_network(
    data: Dataset,
    parents: Parents,
    settings: ParameterSettings | None = None,
    prior_network: BayesNet | None = None,
) -> NetworkFit:
    """Fit one table per variable of `data` for the structure `parents`.

    No row is dropped, and a variable may be missing in every row. `prior_network`, if given, is
    used in place of the file `settings.prior_network`.
    """
    settings = settings or ParameterSettings()
    validate_structure(data.variables, parents)
    prior_network = prior_network or read_prior_network(settings)
    if settings.prior == "network" and prior_network is None:
        raise InputError("The prior 'network' needs a network file. Set prior_network.")
    origins = choose_origins(data)
    unfitted = _build_unfitted_network(data.variables, parents, settings, prior_network)
    if prior_network is not None:
        prior_network = shift_network(prior_network, origins)
    fit = _fit_tables(
        shift_network(unfitted, origins), shift_dataset(data, origins), settings, prior_network
    )
    return _unshift_fit(fit, origins, unfitted)


def update_network(
    network: BayesNet,
    data: Dataset,
    fading: float = 1.0,
    settings: ParameterSettings | None = None,
) -> NetworkFit:
    """Multiply the counts of `network` by `fading`, add those of `data`, and estimate the tables.

    `data` may have states that `network` lacks. A network without counts, such as one read from a
    file, serves as the prior network. Missing values are handled by EM on the new rows only.
    """
    settings = settings or ParameterSettings()
    if not 0 <= fading <= 1:
        raise InputError(
            f"fading is {fading!r}. Set it to a fraction between 0 and 1; 1 keeps all old counts."
        )
    if data.names != network.names:
        raise InputError(
            f"The new rows have the variables {format_items(data.names)}, but the network has "
            f"{format_items(network.names)}. Encode them with the network's schema."
        )
    if network.priors is None or network.counts is None:
        return fit_network(data, network.parents, settings.to_network_prior(), network)
    validate_structure(data.variables, network.parents)
    choose_origins(data)  # Rejects values that are too large; the network keeps its origins.
    expanded = _expand_network(network, data.variables, settings)
    origins = network.origins
    fit = _update_tables(
        network, shift_network(expanded, origins), shift_dataset(data, origins), fading, settings
    )
    return _unshift_fit(fit, origins, expanded)


def validate_structure(variables: tuple[Variable, ...], parents: Parents) -> None:
    """Raise `InputError` if a table for `parents` cannot be built, before any is allocated."""
    for child, parent_indices in zip(variables, parents, strict=True):
        parent_variables = [variables[index] for index in parent_indices]
        gaussian_names = [parent.name for parent in parent_variables if parent.is_gaussian]
        if gaussian_names and not child.is_gaussian:
            raise InputError(
                f"The Gaussian variable {gaussian_names[0]!r} cannot be a parent of "
                f"{child.name!r}, which is discrete. Bin it, or reverse that arc."
            )
        entry_count = prod(member.state_count or 1 for member in (*parent_variables, child))
        if entry_count > MAX_TABLE_ENTRIES:
            parent_names = format_items(parent.name for parent in parent_variables)
            raise InputError(
                f"The table of {child.name!r} given {parent_names} would have {entry_count:,} "
                f"entries; the limit is {MAX_TABLE_ENTRIES:,}. Give it fewer parents, or merge "
                "states."
            )


def _build_unfitted_network(
    variables: tuple[Variable, ...],
    parents: Parents,
    settings: ParameterSettings,
    prior_network: BayesNet | None,
) -> BayesNet:
    """Return a network with the fixed tables of `prior_network` and empty arrays for the others."""
    if settings.fixed and prior_network is None:
        raise InputError("`fixed` needs a network to take those tables from. Set prior_network.")
    network = BayesNet(variables, parents, (), empirical_prior=settings.prior == "adaptive")
    fixed_variables = frozenset(map(network.get_index, settings.fixed))
    tables = []
    for variable in range(len(variables)):
        if prior_network is not None and variable in fixed_variables:
            tables.append(compute_conditional_table(prior_network, network.get_family(variable)))
        else:
            tables.append(np.empty((0, len(network.get_column_labels(variable)))))
    return replace(network, tables=tuple(tables), fixed_variables=fixed_variables)


def _expand_network(
    network: BayesNet, variables: tuple[Variable, ...], settings: ParameterSettings
) -> BayesNet:
    """Return `network` over `variables`, with its fixed tables extended to their new states."""
    fixed_variables = network.fixed_variables | set(map(network.get_index, settings.fixed))
    expanded = replace(network, variables=variables, fixed_variables=fixed_variables)
    tables = list(network.tables)
    for variable in sorted(fixed_variables):
        tables[variable] = compute_conditional_table(network, expanded.get_family(variable))
    return replace(expanded, tables=tuple(tables))


def _unshift_fit(fit: NetworkFit, origins: Origins, unshifted: BayesNet) -> NetworkFit:
    """Return `fit` in the original coordinates, with the exact fixed tables of `unshifted`."""
    network = unshift_network(fit.network, origins)
    tables = replace_free_tables(unshifted, network.tables).tables
    return replace(fit, network=replace(network, tables=tables))


def _fit_tables(
    network: BayesNet, data: Dataset, settings: ParameterSettings, prior_network: BayesNet | None
) -> NetworkFit:
    """Estimate the free tables of `network` from `data` by `settings.method`."""
    families = list_families(network.parents)
    available_counts = tuple(count_families(data, families))
    counts, symmetric_variables = fill_empty_counts(data, network.parents, available_counts)
    priors = build_priors(data.variables, network.parents, counts, settings, prior_network)
    if not data.has_missing_values:
        return _fit_from_counts(network, priors, available_counts)
    if settings.method == "bound_collapse":
        return _fit_from_counts(network, priors, compute_collapsed_counts(data, families, priors))
    if settings.prior_tables or (prior_network and settings.prior in ("network", "m_estimate")):
        # A user's prior already makes the states of a hidden variable differ.
        symmetric_variables = []
    objective = LogPosterior.from_dataset(data, network.parents, priors)
    initial = estimate_initial_network(network, priors, counts)
    starts = generate_starts(
        initial, symmetric_variables, settings.start, settings.restarts, settings.seed
    )
    fits = (_maximize_posterior(start, objective, settings) for start in starts)
    return max(fits, key=lambda fit: fit.trace[-1])


def _update_tables(
    network: BayesNet, expanded: BayesNet, data: Dataset, fading: float, settings: ParameterSettings
) -> NetworkFit:
    """Estimate the free tables of `expanded`, which is `network` with the states of `data`."""
    assert network.counts is not None
    families = list_families(network.parents)
    available_counts = count_families(data, families)
    faded_counts = [fading * table for table in network.counts]
    old_counts = expand_states(network, faded_counts, data.variables)
    counts = add_tables(old_counts, available_counts)
    priors = _update_priors(network, data.variables, counts, settings)
    if not data.has_missing_values:
        return _fit_from_counts(expanded, priors, counts)
    if settings.method == "bound_collapse":
        new_counts = compute_collapsed_counts(data, families, add_tables(priors, old_counts))
        return _fit_from_counts(expanded, priors, add_tables(old_counts, new_counts))
    objective = LogPosterior.from_dataset(data, network.parents, priors)
    constant_counts = add_tables(objective.constant_counts, old_counts)
    objective = replace(objective, constant_counts=constant_counts)
    start = estimate_initial_network(expanded, priors, counts)
    return _maximize_posterior(start, objective, settings)


def _update_priors(
    network: BayesNet, variables: tuple[Variable, ...], counts: Tables, settings: ParameterSettings
) -> Tables:
    """Return the priors for an update of `network` to `variables` and `counts`.

    Priors depend on the number of states, and some on the counts. So a stored prior that `settings`
    reproduce is rebuilt, as one fit on all rows would build it. Any other stored prior is kept.
    """
    assert network.priors is not None and network.counts is not None
    prior_network = read_prior_network(settings)
    if prior_network is not None:
        prior_network = shift_network(prior_network, network.origins)
    rebuilt_priors = build_priors(variables, network.parents, counts, settings, prior_network)
    if network.empirical_prior and settings.prior == "adaptive":
        return rebuilt_priors
    reproduced_priors = build_priors(
        network.variables, network.parents, network.counts, settings, prior_network
    )
    kept_priors = expand_states(network, network.priors, variables, fill=rebuilt_priors)
    return tuple(
        rebuilt if np.allclose(reproduced, stored, rtol=1e-9, atol=0) else kept
        for rebuilt, kept, reproduced, stored in zip(
            rebuilt_priors, kept_priors, reproduced_priors, network.priors, strict=True
        )
    )


def _fit_from_counts(network: BayesNet, priors: Tables, counts: Tables) -> NetworkFit:
    network = estimate_network(network, priors, counts)
    return NetworkFit(network, [compute_log_posterior(network, priors, counts)], converged=True)


def _maximize_posterior(
    start: BayesNet, objective: LogPosterior, settings: ParameterSettings
) -> NetworkFit:
    _check_iteration_cost(start, objective.incomplete_data, settings.max_round_cells)
    run_optimizer = run_gradient_ascent if settings.method == "gradient" else run_em
    return run_optimizer(start, objective, settings.max_iter, settings.tol)


def _check_iteration_cost(
    network: BayesNet, incomplete_data: Dataset, max_entries: int | None
) -> None:
    """Raise `InputError` if an E-step on `incomplete_data` would exceed `max_entries`.

    The cost is estimated from elimination orders, without running inference.
    """
    if compute_worst_case_cost(network) <= MAX_ELIMINATION_COST or not incomplete_data.row_count:
        return
    row_count = incomplete_data.row_count
    discrete_variables = np.flatnonzero(network.cardinalities).tolist()
    sample = incomplete_data.collect(_COST_SAMPLE_ROWS)
    entry_count = row_count * compute_row_costs(network, sample, discrete_variables).mean()
    cost_text = (
        f"each iteration over the {row_count:,} rows with missing values processes about "
        f"{entry_count:.2g} table entries"
    )
    limit = max_entries * max(row_count / _COST_LIMIT_ROWS, 1) if max_entries else np.inf
    if entry_count > limit:
        raise InputError(
            f"The structure is so dense that {cost_text}; the limit is {limit:.2g}. Remove arcs, "
            "set parameters.method to 'bound_collapse', or raise parameters.max_round_cells."
        )
    if entry_count > _SLOW_ITERATION_ENTRIES:
        logger.warning("The structure is dense: %s, so the fit may take minutes.", cost_text)
