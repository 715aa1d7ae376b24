"""Dirichlet priors: the pseudo-counts that are added to the counts of each table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items, suggest_name
from bayes_tasks.core.settings import Settings
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.adaptive_prior import build_adaptive_prior, sum_out_parents
from bayes_tasks.learning.parameters.estimates import Tables, list_families, normalize_counts
from bayes_tasks.learning.parameters.prior_network import compute_family_prior, covers_family
from bayes_tasks.learning.parameters.regression import build_pooled_prior
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.formats.files import read_network

Prior = Literal["adaptive", "none", "laplace", "m_estimate", "bdeu", "pseudo_counts", "network"]

_DEFAULT_PRIOR_SIZES = {"m_estimate": 2.0, "network": 10.0}
# The priors that use each setting.
_PRIORS_BY_SETTING = {
    "prior_size": ("laplace", "m_estimate", "bdeu", "pseudo_counts", "network"),
    "prior_centre": ("m_estimate",),
    "prior_tables": ("m_estimate", "pseudo_counts"),
    "prior_network": ("m_estimate", "network"),
}
# Keeps a state that never occurred possible under the `marginal` centre.
_UNSEEN_STATE_COUNT = 0.5
_PROBABILITY_SUM_TOLERANCE = 0.02


class PriorSettings(Settings):
    """The type and strength of the prior."""

    prior: Prior = Field(
        "adaptive",
        description="`adaptive` shrinks each table towards one with fewer parents, with the "
        "strength that predicts best. The others are `none`, `laplace`, `m_estimate`, `bdeu`, "
        "`pseudo_counts` and `network`.",
    )
    prior_size: float | None = Field(
        None,
        gt=0,
        allow_inf_nan=False,
        description="The prior's equivalent sample size in rows: per table entry for `laplace` and "
        "for tables that `pseudo_counts` does not list (default 1), per parent configuration for "
        "`m_estimate` (2), per table for `bdeu` (1) and `network` (10).",
    )
    prior_centre: Literal["uniform", "marginal"] | None = Field(
        None,
        description="What `m_estimate` shrinks towards where no probabilities are given: `uniform` "
        "(the default) or the variable's `marginal` frequencies.",
    )
    prior_tables: dict[str, Any] | None = Field(
        None,
        description="By variable, the counts for `pseudo_counts` or the probabilities for "
        "`m_estimate`: a number, a mapping from state to number, or such mappings nested under "
        "the states of each parent in order.",
    )
    prior_network: Path | None = Field(
        None,
        description="A network file that provides the prior probabilities for `network` or "
        "`m_estimate`, and the `fixed` tables.",
    )
    fixed: tuple[str, ...] = Field(
        (),
        description="Variables that keep their tables from `prior_network`. The others are "
        "learned.",
    )

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        for name, priors in _PRIORS_BY_SETTING.items():
            is_used = self.prior in priors or (name == "prior_network" and self.fixed)
            if getattr(self, name) is not None and not is_used:
                raise ValueError(
                    f"the prior {self.prior!r} does not use {name}. "
                    f"Remove it, or set prior to one of {format_items(priors)}."
                )
        if self.prior == "pseudo_counts" and not self.prior_tables:
            raise ValueError("the prior 'pseudo_counts' needs its counts. Set prior_tables.")
        return self

    @property
    def equivalent_sample_size(self) -> float:
        """`prior_size`, or its default for `prior`."""
        return self.prior_size or _DEFAULT_PRIOR_SIZES.get(self.prior, 1.0)

    def to_network_prior(self) -> Self:
        """Return these settings with a `prior` that uses a prior network."""
        return self if self.prior == "m_estimate" else self.model_copy(update={"prior": "network"})


def read_prior_network(settings: PriorSettings) -> BayesNet | None:
    """Return the network in the file `settings.prior_network`, or None if that is not set."""
    return read_network(settings.prior_network) if settings.prior_network else None


def build_priors(
    variables: Sequence[Variable],
    parents: Parents,
    counts: Tables,
    settings: PriorSettings,
    prior_network: BayesNet | None = None,
) -> Tables:
    """Return the pseudo-counts of each variable under `settings`, in the shapes of `counts`.

    With the equivalent sample size s, q parent configurations and r states, a table entry gets:

    - `none`: 0.
    - `laplace`: s.
    - `bdeu`: s / (q r).
    - `m_estimate`: s p, where p comes from `prior_tables`, `prior_network` or `prior_centre`.
    - `pseudo_counts`: its value in `prior_tables`, or s if the variable is not listed.
    - `network`: s P(parents, state) under `prior_network`, or `adaptive` if that lacks the family.
    - `adaptive`: see `build_adaptive_prior`.
    """
    names = [variable.name for variable in variables]
    for name in settings.prior_tables or ():
        if name not in names:
            hint = suggest_name(name, names)
            raise InputError(f"prior_tables names {name!r}, which is not a variable. {hint}")
    if settings.prior not in _PRIORS_BY_SETTING["prior_network"]:
        prior_network = None
    return tuple(
        _build_prior([variables[index] for index in family], family_counts, settings, prior_network)
        for family, family_counts in zip(list_families(parents), counts, strict=True)
    )


def _build_prior(
    family: list[Variable], counts: Floats, settings: PriorSettings, prior_network: BayesNet | None
) -> Floats:
    """Return the pseudo-counts of the last variable of `family`, in the shape of `counts`."""
    child = family[-1]
    size = settings.equivalent_sample_size
    if settings.prior == "none":
        return np.zeros(counts.shape)
    if settings.prior_tables and child.name in settings.prior_tables:
        table = _parse_prior_table(family, settings.prior_tables[child.name])
        if settings.prior == "pseudo_counts":
            return table
        return size * _validate_probabilities(child, table)
    if prior_network is not None and covers_family(prior_network, family):
        parent_probabilities, unit_counts = compute_family_prior(prior_network, family)
        if settings.prior == "network":
            return (size * parent_probabilities)[..., None] * unit_counts
        return size * unit_counts
    is_adaptive = settings.prior in ("adaptive", "network")
    if child.is_gaussian:
        # The Dirichlet priors are defined on states, so they leave a Gaussian its sample moments.
        is_smoothed = is_adaptive or settings.prior_centre == "marginal"
        return build_pooled_prior(counts) if is_smoothed else np.zeros(counts.shape)
    if is_adaptive:
        return build_adaptive_prior(counts)
    if settings.prior == "m_estimate":
        mean_counts = np.ones(counts.shape[-1])
        if settings.prior_centre == "marginal":
            marginal = sum_out_parents(counts, 0)
            mean_counts = np.where(marginal > 0, marginal, _UNSEEN_STATE_COUNT)
        return np.full(counts.shape, size * normalize_counts(mean_counts))
    return np.full(counts.shape, size / counts.size if settings.prior == "bdeu" else size)


def _parse_prior_table(family: list[Variable], value: Any) -> Floats:
    """Return the array for `family` that `value`, an entry of `prior_tables`, describes.

    A nested mapping lists the states of the parents too; a flat one applies to all of them.
    """
    location = f"prior_tables.{family[-1].name}"
    if family[-1].is_gaussian:
        raise InputError(
            f"{location}: a Gaussian variable has no states. Use prior_network for it."
        )
    is_nested = isinstance(value, Mapping) and any(
        isinstance(item, Mapping) for item in value.values()
    )
    table = _parse_nested_mapping(family if is_nested else family[-1:], value, location)
    return np.broadcast_to(table, [variable.state_count for variable in family]).copy()


def _parse_nested_mapping(variables: list[Variable], value: Any, location: str) -> Floats:
    """Return `value` with one axis per variable in `variables`; errors name `location`."""
    if isinstance(value, int | float) and 0 <= value < np.inf:
        return np.full([variable.state_count for variable in variables], float(value))
    if not variables or not isinstance(value, Mapping):
        alternative = f"a mapping from the states of {variables[0].name!r} or " if variables else ""
        raise InputError(
            f"{location} is {value!r:.60}. Set it to {alternative}a number that is zero or more."
        )
    variable, *inner_variables = variables
    items = {_match_state(key, variable, location): item for key, item in value.items()}
    if omitted_states := [state for state in variable.states if state not in items]:
        raise InputError(f"{location} omits {format_items(omitted_states)}. List every state.")
    return np.stack(
        [
            _parse_nested_mapping(inner_variables, items[state], f"{location}.{state}")
            for state in variable.states
        ]
    )


def _match_state(key: object, variable: Variable, location: str) -> str:
    """Return the state of `variable` that `key` names, ignoring case if none matches exactly."""
    # YAML parses the keys 1 and true as a number and a boolean.
    text = str(key)
    if text in variable.states:
        return text
    state = {state.casefold(): state for state in variable.states}.get(text.casefold())
    if state is None:
        hint = suggest_name(text, variable.states)
        raise InputError(f"{location}: {variable.name!r} has no state {key!r}. {hint}")
    return state


def _validate_probabilities(child: Variable, table: Floats) -> Floats:
    """Return `table` normalised, or raise `InputError` if a row does not sum to about 1."""
    if not np.allclose(table.sum(axis=-1), 1, atol=_PROBABILITY_SUM_TOLERANCE):
        raise InputError(
            f"prior_tables.{child.name}: the probabilities of its states do not sum to 1. "
            "Correct them, or set prior to 'pseudo_counts' if they are counts."
        )
    return normalize_counts(table)
