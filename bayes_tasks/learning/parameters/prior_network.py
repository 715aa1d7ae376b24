"""The distribution that a prior network assigns to any family of the data's variables.

Variables and states are matched by name, so the prior network may have other arcs, variables and
states than the data. A `family` lists the parents and then the child.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.exact import compute_expected_counts, compute_marginals
from bayes_tasks.inference.prior_marginals import compute_prior_joint
from bayes_tasks.inference.sampling import make_unobserved_rows
from bayes_tasks.learning.parameters.estimates import normalize_counts
from bayes_tasks.learning.parameters.origins import shift_network
from bayes_tasks.learning.parameters.regression import estimate_gaussian_table
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import compute_row_moments, pack_moments, unpack_moments

# The probability of a state that the prior network lacks.
_UNKNOWN_STATE_PROBABILITY = 1e-3
# The weight of a parent configuration with probability zero, so that its table row is kept.
_IMPOSSIBLE_CONFIGURATION_WEIGHT = 1e-9


class FamilyPrior(NamedTuple):
    """The distribution of one family under a prior network.

    Attributes:
        parent_probabilities: The probability of each configuration of the discrete parents.
        unit_counts: The expected counts of one row in each configuration: the probabilities of a
            discrete child, or the moments of a Gaussian one.
    """

    parent_probabilities: Floats
    unit_counts: Floats


def compute_family_joint(network: BayesNet, family: Sequence[Variable]) -> Floats:
    """Return the joint distribution of the discrete `family` in `network`, one axis per variable.

    It is uniform over the variables that `network` lacks.
    """
    joint = compute_prior_joint(network, _match_variables(network, family))
    return _align_states(joint, network, family)


def covers_family(network: BayesNet, family: Sequence[Variable]) -> bool:
    """Return whether `network` has the child and all Gaussian variables of `family`."""
    return all(
        variable.name in network.names
        for variable in family
        if variable.is_gaussian or variable is family[-1]
    )


def compute_conditional_table(network: BayesNet, family: Sequence[Variable]) -> Floats:
    """Return P(child | parents) of `family` under `network`, whatever its arcs are."""
    child = network.get_index(family[-1].name)
    network_labels = [(variable.name, variable.states) for variable in network.get_family(child)]
    if network_labels == [(variable.name, variable.states) for variable in family]:
        return network.tables[child]
    if not family[-1].is_gaussian:
        return compute_family_prior(network, family).unit_counts
    origins = {
        variable.name: _compute_mean(network, network.get_index(variable.name))
        for variable in family
        if variable.is_gaussian
    }
    moments = compute_family_prior(shift_network(network, origins), family).unit_counts
    table = estimate_gaussian_table(moments)
    offsets = np.array(list(origins.values()))
    table[..., 0] += offsets[-1] - table[..., 2:] @ offsets[:-1]
    return table


def compute_family_prior(network: BayesNet, family: Sequence[Variable]) -> FamilyPrior:
    """Return the distribution of `family` under `network`, for which `covers_family` must hold."""
    *parents, child = family
    has_gaussian_parent = any(parent.is_gaussian for parent in parents)
    if child.is_gaussian and (network.linear_variables or has_gaussian_parent):
        return _normalize_moments(_compute_expected_moments(network, family))
    matched_parents = _match_variables(network, parents)
    [child_index] = _match_variables(network, [child])
    if not child.is_gaussian and set(matched_parents) != set(network.parents[child_index]):
        joint = compute_family_joint(network, family)
        parent_probabilities = joint.sum(axis=-1) + _IMPOSSIBLE_CONFIGURATION_WEIGHT
        return FamilyPrior(parent_probabilities, normalize_counts(joint))
    mixture = _mix_table_rows(network, child_index, matched_parents)
    if child.is_gaussian:
        return _normalize_moments(_align_states(mixture, network, parents))
    joint = _align_states(mixture, network, family)
    return FamilyPrior(joint.sum(axis=-1), normalize_counts(joint))


def _mix_table_rows(network: BayesNet, child: int, parents: list[int]) -> Floats:
    """Return the expected counts of `child` by configuration of `parents`, for one row in total.

    They mix the rows of the child's table over those of its parents that `parents` lacks.
    """
    table = network.tables[child]
    if network.variables[child].is_gaussian:
        table = compute_row_moments(table[..., :1], table[..., 1:, None])
    all_parents = list(dict.fromkeys([*parents, *network.parents[child]]))
    child_axis = len(all_parents)
    table_axes = [*map(all_parents.index, network.parents[child]), child_axis]
    output_axes = [*map(all_parents.index, parents), child_axis]
    weights = compute_prior_joint(network, all_parents) + _IMPOSSIBLE_CONFIGURATION_WEIGHT
    operands: list[Any] = [weights, range(child_axis), table, table_axes]
    return np.einsum(*operands, output_axes)


def _compute_expected_moments(network: BayesNet, family: Sequence[Variable]) -> Floats:
    """Return the expected moments under `network` of a `family` whose child is Gaussian.

    They are read from the expected counts of an auxiliary Gaussian child of the whole family, which
    is observed and has zero slopes.
    """
    *parents, child = family
    discrete_parents = [parent for parent in parents if not parent.is_gaussian]
    gaussian_parents = [parent for parent in parents if parent.is_gaussian]
    axes = _match_variables(network, discrete_parents)
    gaussians = _match_variables(network, [child, *gaussian_parents])
    table = np.zeros([*(network.cardinalities[axis] for axis in axes), 2 + len(gaussians)])
    table[..., 1] = 1
    extended_network = BayesNet(
        (*network.variables, Variable("")),
        (*network.parents, (*axes, *gaussians)),
        (*network.tables, table),
    )
    auxiliary = len(network.variables)
    row = make_unobserved_rows(extended_network)
    row.codes[auxiliary] = 0
    row.numeric_values[auxiliary][0] = 0.0
    products = unpack_moments(compute_expected_counts(extended_network, row).counts[auxiliary])
    moments = pack_moments(np.delete(np.delete(products, 1, axis=-1), 1, axis=-2))
    overall_moments = moments.reshape(-1, moments.shape[-1]).sum(axis=0)
    is_possible = moments[..., :1] > 0
    moments = np.where(is_possible, moments, _IMPOSSIBLE_CONFIGURATION_WEIGHT * overall_moments)
    return _align_states(moments, network, discrete_parents)


def _normalize_moments(moments: Floats) -> FamilyPrior:
    return FamilyPrior(moments[..., 0], moments / moments[..., :1])


def _compute_mean(network: BayesNet, variable: int) -> float:
    return float(compute_marginals(network, make_unobserved_rows(network), [variable])[0][0, 0])


def _match_variables(network: BayesNet, variables: Sequence[Variable]) -> list[int]:
    """Return the indices in `network` of those `variables` that it has, and check their types."""
    matches = {
        network.get_index(variable.name): variable
        for variable in variables
        if variable.name in network.names
    }
    for index, variable in matches.items():
        _check_compatible(network.variables[index], variable)
    return list(matches)


def _align_states(joint: Floats, network: BayesNet, family: Sequence[Variable]) -> Floats:
    """Reindex `joint` from the states in `network` to those in `family`.

    Each variable that `network` lacks gets a new, uniform axis.
    """
    for axis, variable in enumerate(family):
        if variable.name not in network.names:
            joint = np.repeat(np.expand_dims(joint, axis), variable.state_count, axis)
            joint = joint / variable.state_count
            continue
        code_by_state = network.variables[network.get_index(variable.name)].code_by_state
        unknown_state = _UNKNOWN_STATE_PROBABILITY * joint.sum(axis=axis, keepdims=True)
        indices = [code_by_state.get(state, -1) for state in variable.states]
        joint = np.concatenate([joint, unknown_state], axis=axis).take(indices, axis=axis)
    return joint


def _check_compatible(prior_variable: Variable, data_variable: Variable) -> None:
    """Raise `InputError` unless both variables are Gaussian or they have a state in common."""
    if prior_variable.is_gaussian and data_variable.is_gaussian:
        return
    if not set(prior_variable.states) & set(data_variable.states):
        raise InputError(
            f"{data_variable.name!r} has {format_items(data_variable.states) or 'numbers'} in the "
            f"data but {format_items(prior_variable.states) or 'numbers'} in the prior network. "
            "Make them agree."
        )
