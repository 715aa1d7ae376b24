"""Derived queries, computed as batches: joint posteriors, information gain and Bayes error."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.softmax import softmax
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.information import compute_code_length
from bayes_tasks.inference import exact
from bayes_tasks.inference.conditioning import generate_seed
from bayes_tasks.inference.methods import InferenceResult, InferenceSettings, infer_posteriors
from bayes_tasks.inference.sampling import make_unobserved_rows, sample_network
from bayes_tasks.network.bayes_net import BayesNet

MAX_JOINT_ENTRIES = 100_000

# Both count rows times variables.
_MAX_ENUMERATED_VALUES = 20_000_000
_SAMPLED_VALUES_PER_BATCH = 4_000_000
# Each mixture component of a Gaussian variable is integrated over these z-scores.
_Z_SCORE_GRID = np.linspace(-8, 8, 8001)


def infer_joint_posterior(
    network: BayesNet, evidence: Partition, variables: Sequence[int], settings: InferenceSettings
) -> InferenceResult:
    """Return the joint posterior of `variables`, given the other values in the row `evidence`.

    The result has one target, whose states are the state combinations of `variables`.
    """
    if len(variables) == 1:
        return infer_posteriors(network, evidence, variables, settings)
    _validate_joint_variables(network, variables)
    combinations = _enumerate_states(network, evidence, variables)
    result = infer_posteriors(network, combinations, [], settings)
    probabilities = np.where(np.isnan(result.log_evidence), -np.inf, result.log_evidence)[None]
    log_evidence = softmax(probabilities)
    # The delta method, for independent estimates whose relative errors are `log_evidence_error`.
    variances = (probabilities * np.nan_to_num(result.log_evidence_error)) ** 2
    other_variances = variances.sum() - variances
    errors = np.sqrt(variances * (1 - probabilities) ** 2 + probabilities**2 * other_variances)
    is_approximate = np.array([result.approximate.any()])
    log_evidence[is_approximate & (log_evidence == -np.inf)] = np.nan
    return InferenceResult(
        probabilities=[probabilities],
        standard_errors=[errors],
        log_evidence=log_evidence,
        log_evidence_error=np.sqrt(variances.sum(axis=1)),
        approximate=is_approximate,
    )


def compute_information_gains(
    network: BayesNet, evidence: Partition, target: int, candidates: Sequence[int]
) -> tuple[Floats, float]:
    """Return I(`target`; X | `evidence`) for each discrete X in `candidates`, in bits.

    The second value is the entropy H(`target` | `evidence`), also in bits.
    """
    posterior = exact.compute_posterior(network, evidence, target).probabilities[0]
    is_possible = posterior > 0
    posterior = posterior[is_possible]
    rows = _enumerate_states(network, evidence, [target]).take_rows(is_possible)
    gains = [
        compute_code_length(posterior @ conditional) - posterior @ compute_code_length(conditional)
        for conditional in exact.compute_marginals(network, rows, candidates)
    ]
    return np.maximum(gains, 0) / np.log(2), float(compute_code_length(posterior) / np.log(2))


def compute_bayes_error(
    network: BayesNet, target: int, features: Sequence[int], sample_count: int, seed: int
) -> tuple[float, float | None]:
    """Return E[1 - max P(`target` | `features`)], the minimum error rate of any classifier.

    The values of `features` are enumerated, on a fine grid for one Gaussian feature. If there are
    too many values, `sample_count` rows are sampled instead.

    Returns:
        The error rate, and its standard error or None if the values were enumerated.
    """
    discrete = [feature for feature in features if network.cardinalities[feature]]
    gaussians = [feature for feature in features if not network.cardinalities[feature]]
    if not _can_enumerate_features(network, target, discrete, gaussians):
        errors = _sample_error_probabilities(network, target, features, sample_count, seed)
        return float(errors.mean()), float(errors.std(ddof=1) / np.sqrt(sample_count))
    rows = _enumerate_states(network, make_unobserved_rows(network), discrete)
    for gaussian in gaussians:
        rows = _expand_on_grid(network, rows, gaussian)
    joints = np.exp(exact.compute_class_log_joint(network, rows, target))
    return float((joints.sum(axis=1) - joints.max(axis=1)) @ rows.row_weights), None


def _validate_joint_variables(network: BayesNet, variables: Sequence[int]) -> None:
    names = format_items(network.names[variable] for variable in variables)
    entry_count = prod(network.cardinalities[variable] for variable in variables)
    if not entry_count or len(set(variables)) < len(variables):
        raise InputError(
            f"A joint needs distinct, discrete variables, not {names}. Query them one at a time."
        )
    if entry_count > MAX_JOINT_ENTRIES:
        raise InputError(
            f"The joint of {names} has {entry_count:,} entries; the limit is "
            f"{MAX_JOINT_ENTRIES:,}. Query fewer variables."
        )


def _can_enumerate_features(
    network: BayesNet, target: int, discrete: list[int], gaussians: list[int]
) -> bool:
    if len(gaussians) > 1 or set(gaussians) & set(network.linear_variables):
        return False
    row_count = prod(network.cardinalities[feature] for feature in discrete)
    for gaussian in gaussians:
        component_count = network.tables[gaussian].size // 2
        row_count *= component_count * len(_Z_SCORE_GRID)
    values_per_row = len(network.variables) + network.cardinalities[target]
    return row_count * values_per_row <= _MAX_ENUMERATED_VALUES


def _enumerate_states(network: BayesNet, row: Partition, variables: Sequence[int]) -> Partition:
    """Return one copy of `row` for each state combination of `variables`."""
    shape = [network.cardinalities[variable] for variable in variables]
    rows = row.take_rows(np.zeros(prod(shape), np.int64))
    rows.codes[list(variables)] = np.indices(shape).reshape(len(shape), rows.row_count)
    return rows


def _expand_on_grid(network: BayesNet, partition: Partition, gaussian: int) -> Partition:
    """Return a copy of each row for each grid point of `gaussian`, with trapezoid-rule weights."""
    means, variances = network.tables[gaussian].reshape(-1, 2, 1).transpose(1, 0, 2)
    grid = np.unique(means + np.sqrt(variances) * _Z_SCORE_GRID)
    rows = partition.take_rows(np.repeat(np.arange(partition.row_count), len(grid)))
    rows.codes[gaussian] = 0
    numeric_values = {**rows.numeric_values, gaussian: np.tile(grid, partition.row_count)}
    # The interval between two distant components has no probability mass, so its width is capped.
    max_width = np.sqrt(variances.max()) * (_Z_SCORE_GRID[1] - _Z_SCORE_GRID[0])
    weights = np.tile(np.minimum(np.gradient(grid), max_width), partition.row_count)
    return replace(rows, numeric_values=numeric_values, weights=weights)


def _sample_error_probabilities(
    network: BayesNet, target: int, features: Sequence[int], sample_count: int, seed: int
) -> Floats:
    """Return 1 - max P(`target` | `features`) for `sample_count` rows sampled from `network`."""
    variable_count = len(network.variables)
    non_features = sorted(set(range(variable_count)) - set(features))
    rng = np.random.default_rng(seed)
    errors = np.empty(sample_count)
    for batch in make_slices(sample_count, _SAMPLED_VALUES_PER_BATCH // variable_count + 1):
        samples = sample_network(network, batch.stop - batch.start, generate_seed(rng))
        rows = samples.mask_variables(non_features)
        errors[batch] = 1 - exact.compute_target_probabilities(network, rows, target).max(axis=1)
    return errors
