"""Encoding of a query's evidence and interventions as a network and one row."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from bayes_tasks.core.arrays import MISSING, UNSEEN, Floats
from bayes_tasks.core.errors import InputError, format_items, suggest_name
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.exact import append_leaf_variables
from bayes_tasks.inference.sampling import make_unobserved_rows
from bayes_tasks.network.bayes_net import MAX_GAUSSIAN_VALUE, BayesNet
from bayes_tasks.preprocessing.columns import VariableColumn
from bayes_tasks.preprocessing.node_metadata import INDICATOR_STATES
from bayes_tasks.preprocessing.schema import Schema
lazy from bayes_tasks.io.conversion import to_arrow

# By variable name: a state or a number (hard evidence), or several states of which one holds or
# a likelihood for each state (soft evidence).
Evidence = Mapping[str, Any]

# A normal distribution with this variance has density 1 at its mean.
_UNIT_DENSITY_VARIANCE = 1 / (2 * np.pi)


class EncodedEvidence(NamedTuple):
    """Evidence and interventions in the form that the inference engine takes.

    Attributes:
        network: The network after the interventions, with a leaf for each soft observation.
        row: One row over the variables of `network`.
        log_scale: The logarithm of the factor that was divided out of the likelihoods.
    """

    network: BayesNet
    row: Partition
    log_scale: float

    def is_observed(self, index: int) -> bool:
        """Return whether variable `index` has hard evidence or an intervention."""
        return bool(self.row.codes[index, 0] >= 0)


def encode_evidence(
    network: BayesNet,
    schema: Schema,
    given: Evidence | None,
    targets: Collection[int] = (),
    do: Evidence | None = None,
) -> EncodedEvidence:
    """Encode the evidence `given` and the interventions `do` for a query about `targets`.

    Soft evidence becomes an observed child whose table is the likelihood, scaled to at most 1
    (Pearl, 1988, section 2.2.2). So does evidence on one of `targets`, because inference ignores
    a target's value in the row.
    """
    observations = index_by_variable(network, schema, given)
    interventions = index_by_variable(network, schema, do, "do")
    if conflicts := observations.keys() & interventions.keys():
        name = network.names[min(conflicts)]
        raise InputError(f"{name!r} is in both `given` and `do`. Keep one of them.")
    observations = _find_implied_states(schema, given) | observations
    if interventions:
        network = _apply_interventions(network, schema, interventions)

    row = make_unobserved_rows(network)
    leaves = []
    log_scale = 0.0
    for index, value in (observations | interventions).items():
        name = network.names[index]
        if not network.cardinalities[index]:
            if index in targets:
                raise InputError(f"{name!r} is both queried and given. Remove one of the two.")
            row.codes[index] = 0
            row.numeric_values[index][0] = _parse_finite_number(name, value)
        elif index in targets or is_list_like(value):
            likelihood = _parse_likelihood(schema, index, value)
            scaled = likelihood / likelihood.max()
            leaves.append(((index,), np.stack([scaled, 1 - scaled], axis=1)))
            log_scale += np.log(likelihood.max())
        else:
            row.codes[index] = _encode_state(schema, index, value)
    if leaves:
        network, row = append_leaf_variables(network, row, leaves, 0)
    return EncodedEvidence(network, row, log_scale)


def encode_hard_evidence(
    network: BayesNet, schema: Schema, given: Evidence | None
) -> dict[int, int] | None:
    """Return the state code of each observed variable, by variable index.

    The result is None if `given` has soft evidence or `network` has a Gaussian variable.
    """
    observations = index_by_variable(network, schema, given)
    if network.gaussian_variables or any(map(is_list_like, observations.values())):
        return None
    observations = _find_implied_states(schema, given) | observations
    return {index: _encode_state(schema, index, value) for index, value in observations.items()}


def encode_as_record(schema: Schema, given: Evidence | None) -> Partition | None:
    """Encode `given` as scoring would encode a record, or return None if it has soft evidence."""
    values = {} if given is None else dict(given.items())
    if any(map(is_list_like, values.values())):
        return None
    # The unnamed column makes one row even of empty evidence.
    columns = {"": [None]} | {name: [value] for name, value in values.items()}
    record = schema.encode(to_arrow(columns))
    for index in schema.indicator_indices:
        state = values.get(schema.order[index])
        if not _is_missing(state):
            record.codes[index] = _encode_state(schema, index, state)
    return record


def validate_evidence_probability(log_evidence: float, given: Evidence | None) -> None:
    """Raise InputError if `log_evidence` is -inf (impossible) or NaN (no consistent sample)."""
    names = format_items(() if given is None else given.keys())
    if log_evidence == -np.inf:
        raise InputError(
            f"The evidence on {names} has probability zero in this network, so the posterior is "
            "undefined. Check the values in `given`, or remove some."
        )
    if np.isnan(log_evidence):
        raise InputError(
            f"No sample agreed with the evidence on {names}, which may be impossible. "
            "Raise `samples`, or use an exact method."
        )


def index_by_variable(
    network: BayesNet,
    schema: Schema,
    values: Evidence | None,
    parameter_name: Literal["given", "do"] = "given",
) -> dict[int, Any]:
    """Return `values` keyed by variable index, without the missing values.

    For `given`, the raw values of columns that are not variables are omitted too.
    """
    if values is None:
        return {}
    if not hasattr(values, "items"):
        raise InputError(
            f"`{parameter_name}` is a {type(values).__name__}. Map each variable to its state."
        )
    value_by_index = {}
    for name, value in values.items():
        if parameter_name == "given" and _is_raw_input_value(schema, name, value):
            continue
        index = network.get_index(name)
        if not _is_missing(value):
            value_by_index[index] = value
    return value_by_index


def _is_raw_input_value(schema: Schema, name: str, value: Any) -> bool:
    """Return whether `value` belongs to an input column that only yields other variables.

    Examples are a code column with derived features, and a column that is only present or missing.
    """
    if name not in schema.non_variable_inputs:
        return False
    states = schema.variables[schema.order.index(name)].states if name in schema.order else ()
    is_state = isinstance(value, str) and value in states
    return not (is_state or is_list_like(value))


def _find_implied_states(schema: Schema, given: Evidence | None) -> dict[int, str]:
    """Return the states of the missingness indicators and derived features that `given` implies."""
    if given is None or not (schema.indicator_indices or schema.derivations):
        return {}
    values = dict(given.items())
    states = {}
    for index in sorted(schema.indicator_indices):
        name = schema.variable_columns[index].name
        if name in values:
            states[index] = INDICATOR_STATES[_is_missing(values[name])]
    if not schema.derivations:
        return states

    hard_evidence = {name: value for name, value in values.items() if not is_list_like(value)}
    record = encode_as_record(schema, hard_evidence)
    assert record is not None
    for index, derivation in schema.derivations.items():
        code = record.codes[index, 0]
        if code >= 0:
            states[index] = schema.variables[index].states[code]
        elif code == UNSEEN and derivation.date_component:
            name = derivation.source
            raise InputError(f"{values[name]!r} is no date for {name!r}. Write it as 2024-02-01.")
    return states


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and bool(is_scalar(value) and pd.isna(value))


def _apply_interventions(
    network: BayesNet, schema: Schema, interventions: Mapping[int, Any]
) -> BayesNet:
    """Return `network` with each intervened variable parentless, and density 1 at its value."""
    parents = list(network.parents)
    tables = list(network.tables)
    for index, value in interventions.items():
        name = network.names[index]
        if is_list_like(value):
            raise InputError(f"`do` sets {name!r} to {value!r:.80}. Give it one value.")
        parents[index] = ()
        if state_count := network.cardinalities[index]:
            tables[index] = np.eye(1, state_count, _encode_state(schema, index, value))[0]
        else:
            tables[index] = np.array([_parse_finite_number(name, value), _UNIT_DENSITY_VARIANCE])
    return BayesNet(network.variables, tuple(parents), tuple(tables))


def _parse_likelihood(schema: Schema, index: int, evidence: Any) -> Floats:
    """Return the likelihood of each state of variable `index`, shape (state_count,).

    `evidence` is one state, a collection of possible states, or a mapping of state to likelihood.
    """
    name = schema.order[index]
    states = schema.variables[index].states
    if not hasattr(evidence, "items"):
        values = list(evidence) if is_list_like(evidence) else [evidence]
        is_vector = is_list_like(evidence, allow_sets=False) and len(values) == len(states)
        if is_vector and all(isinstance(value, Real | np.bool_) for value in values):
            example = dict(zip(states, map(float, values), strict=True))
            raise InputError(
                f"The evidence {evidence!r:.80} on {name!r} could be a likelihood for each state, "
                "or states of which one holds. Write likelihoods by state, as in "
                f"{example!r:.200}, and alternatives as a set."
            )
        evidence = dict.fromkeys(values, 1)
    likelihood = np.zeros(len(states))
    for state, value in evidence.items():
        likelihood[_encode_state(schema, index, state)] = _parse_finite_number(name, value)
    if likelihood.min() < 0 or likelihood.max() == 0:
        raise InputError(
            f"The likelihoods of {name!r} must not be negative, nor all zero. Fix {evidence!r}."
        )
    return likelihood


def _encode_state(schema: Schema, index: int, value: Any) -> int:
    """Return the state code of variable `index` for `value`, a state name or a raw table value."""
    variable = schema.variables[index]
    if isinstance(value, str) and value in variable.code_by_state:
        return variable.code_by_state[value]
    code = MISSING
    if index not in schema.indicator_indices and index not in schema.score_indices:
        code = _encode_raw_value(schema.get_variable_column(index), value)
    if code < 0:
        hint = suggest_name(str(value), variable.states)
        raise InputError(f"{variable.name!r} has no state {value!r}. {hint}")
    return code


def _encode_raw_value(column: VariableColumn, value: Any) -> int:
    code = column.encode_scalar(value) if column.supports_scalar_encoding else None
    if code is not None:
        return code
    codes = np.empty(1, np.int16)
    column.encode(column.get_values(to_arrow({column.name: [value]}), column.name), out=codes)
    return int(codes[0])


def _parse_finite_number(variable_name: str, value: Any) -> float:
    with suppress(TypeError, ValueError):
        number = float(value)
        if abs(number) <= MAX_GAUSSIAN_VALUE:
            return number
    raise InputError(
        f"The evidence on {variable_name!r} holds {value!r}. "
        f"Give a finite number within ±{MAX_GAUSSIAN_VALUE:g}."
    )
