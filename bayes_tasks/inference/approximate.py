"""Monte Carlo posteriors with standard errors, for rows that are too costly to solve exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import MISSING, Floats, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.softmax import softmax
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference import exact
from bayes_tasks.inference.conditioning import generate_seed
from bayes_tasks.inference.sampling import sample_forward, sample_network
from bayes_tasks.network.bayes_net import BayesNet

Sampler = Literal["auto", "forward", "likelihood_weighting", "gibbs"]

_SAMPLES_PER_BATCH = 1 << 17
# Samples times variables.
_VALUES_PER_BATCH = 1 << 24
# Below this effective sample size, or a tenth of the samples if that is less, `auto` uses Gibbs.
_MIN_EFFECTIVE_SAMPLE_SIZE = 100
_CHAIN_COUNT = 50
_MIN_BURN_IN_SWEEPS = 50
# The clique entries that one block of a Gibbs sweep may take, for each variable of the network.
_MAX_BLOCK_COST_PER_VARIABLE = 200
# The number of random blocks from which that cost is estimated.
_COST_SAMPLE_COUNT = 20


class PosteriorEstimate(NamedTuple):
    """Estimated posteriors of the targets, concatenated: a column per state, or mean and variance.

    A row is NaN if no sample was consistent with its evidence.

    Attributes:
        values: Shape (rows, columns).
        standard_errors: The standard errors of `values`.
        log_evidence: Shape (rows,).
        log_evidence_error: The standard error of `log_evidence`.
        effective_sample_sizes: Shape (rows,), by Kish's (1965) formula.
    """

    values: Floats
    standard_errors: Floats
    log_evidence: Floats
    log_evidence_error: Floats
    effective_sample_sizes: Floats


def estimate_posteriors(
    network: BayesNet,
    partition: Partition,
    targets: Sequence[int],
    sampler: Sampler,
    sample_count: int,
    seed: int,
) -> PosteriorEstimate:
    """Estimate the posteriors of `targets` in each row of `partition`, which must not be empty.

    The `sampler` "auto" uses likelihood weighting. It switches to Gibbs sampling in the rows whose
    evidence is so unlikely that a few of the `sample_count` samples carry all the weight.
    """
    estimates = []
    for rows in make_slices(partition.row_count, max(1, _SAMPLES_PER_BATCH // sample_count)):
        report_progress("Simulating", rows.start / partition.row_count)
        batch = partition.take_rows(rows)
        rng = np.random.default_rng([seed, rows.start])
        estimate = _run_importance_sampling(network, batch, targets, sampler, sample_count, rng)
        min_size = min(_MIN_EFFECTIVE_SAMPLE_SIZE, sample_count / 10)
        is_degenerate = estimate.effective_sample_sizes < min_size
        gibbs_rows = np.flatnonzero((sampler == "gibbs") | (is_degenerate & (sampler == "auto")))
        if len(gibbs_rows):
            samples, is_possible = _run_gibbs_sampling(
                network, batch.take_rows(gibbs_rows), targets, sample_count, rng
            )
            values, errors = _summarize_chains(network, targets, samples, is_possible)
            estimate.values[gibbs_rows] = values
            estimate.standard_errors[gibbs_rows] = errors
        estimates.append(estimate)
    return PosteriorEstimate(*map(np.concatenate, zip(*estimates, strict=True)))


def _sample_with_rejection(
    network: BayesNet, partition: Partition, seed: int
) -> tuple[Partition, Floats]:
    """Sample all variables, with a log weight of -inf where they contradict `partition`.

    This is logic sampling (Henrion, 1988).
    """
    for gaussian in network.gaussian_variables:
        if (partition.codes[gaussian] >= 0).any():
            raise InputError(
                "Forward sampling cannot match the observed value of the Gaussian variable "
                f"{network.names[gaussian]!r}. Use the sampler 'likelihood_weighting' or 'gibbs'."
            )
    samples = sample_network(network, partition.row_count, seed)
    is_consistent = ((partition.codes < 0) | (partition.codes == samples.codes)).all(axis=0)
    return samples, np.where(is_consistent, 0.0, -np.inf)


def _run_importance_sampling(
    network: BayesNet,
    partition: Partition,
    targets: Sequence[int],
    sampler: Sampler,
    sample_count: int,
    rng: np.random.Generator,
) -> PosteriorEstimate:
    """Estimate the posteriors of `targets` as self-normalised means of `sample_count` samples.

    The standard errors follow from the delta method: sqrt(Σ w² (f - mean)²).
    """
    sample_proposal = _sample_with_rejection if sampler == "forward" else sample_forward
    sample_rows = np.repeat(np.arange(partition.row_count), sample_count)
    samples = np.empty((len(targets), len(sample_rows)))
    log_weights = np.empty(len(sample_rows))
    for batch in make_slices(len(sample_rows), _VALUES_PER_BATCH // len(network.variables) + 1):
        evidence = partition.take_rows(sample_rows[batch])
        completed, log_weights[batch] = sample_proposal(network, evidence, generate_seed(rng))
        samples[:, batch] = _get_target_values(network, completed, targets)

    weights = log_weights.reshape(partition.row_count, sample_count)
    log_totals = softmax(weights)
    effective_sizes = np.nan_to_num(1 / (weights**2).sum(axis=1))
    means, errors = [], []
    for statistic, is_probability in _iterate_statistics(network, targets, samples, weights):
        mean = (weights * statistic).sum(axis=1)
        error = np.sqrt(((weights * (statistic - mean[:, None])) ** 2).sum(axis=1))
        if is_probability:
            # A state that occurs in none of a few effective samples may still be possible.
            error = np.maximum(error, 1 / (effective_sizes + 2))
        means.append(mean)
        errors.append(error)
    return PosteriorEstimate(
        values=np.reshape(means, (-1, partition.row_count)).T,
        standard_errors=np.reshape(errors, (-1, partition.row_count)).T,
        log_evidence=np.where(effective_sizes > 0, log_totals - np.log(sample_count), np.nan),
        log_evidence_error=np.sqrt(((weights - 1 / sample_count) ** 2).sum(axis=1)),
        effective_sample_sizes=effective_sizes,
    )


def _run_gibbs_sampling(
    network: BayesNet,
    partition: Partition,
    targets: Sequence[int],
    sample_count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Mask]:
    """Run blocked Gibbs sampling (Jensen, Kjaerulff and Kong, 1995) in independent chains.

    Each sweep assigns the variables to random blocks, and resamples the missing values of each
    block jointly with the exact engine. So the chains mix even where deterministic tables would
    fix any single variable.

    Returns:
        The samples of `targets`, shape (targets, rows, chains, sweeps), and whether each chain had
        reached a possible state after the burn-in, shape (rows, chains).
    """
    evidence = partition.take_rows(np.repeat(np.arange(partition.row_count), _CHAIN_COUNT))
    is_missing = evidence.codes < 0
    state, _ = sample_forward(network, evidence, generate_seed(rng))
    block_count = _choose_block_count(network, partition, rng)
    sweep_count = max(sample_count // _CHAIN_COUNT, 1)

    def run_sweep(state: Partition) -> Partition:
        block_by_variable = rng.integers(block_count, size=len(network.variables))
        for block in range(block_count):
            is_resampled = is_missing & (block_by_variable == block)[:, None]
            masked = replace(state, codes=np.where(is_resampled, np.int16(MISSING), state.codes))
            state = exact.sample_missing_values(network, masked, generate_seed(rng))
        return state

    for _ in range(max(sweep_count // 4, _MIN_BURN_IN_SWEEPS)):
        state = run_sweep(state)
    is_possible = exact.compute_row_log_likelihoods(network, state) > -np.inf
    samples = np.empty((len(targets), evidence.row_count, sweep_count))
    for sweep in range(sweep_count):
        state = run_sweep(state)
        samples[..., sweep] = _get_target_values(network, state, targets)
    shape = (partition.row_count, _CHAIN_COUNT)
    return samples.reshape(len(targets), *shape, sweep_count), is_possible.reshape(shape)


def _choose_block_count(network: BayesNet, partition: Partition, rng: np.random.Generator) -> int:
    """Return the smallest power of two for which random Gibbs blocks are cheap to sample."""
    variable_count = len(network.variables)
    max_cost = _MAX_BLOCK_COST_PER_VARIABLE * variable_count
    is_ever_missing = (partition.codes < 0).any(axis=1, keepdims=True)
    block_count = 2
    while block_count < variable_count:
        is_in_block = rng.random((variable_count, _COST_SAMPLE_COUNT)) < 1 / block_count
        patterns = Partition(np.where(is_ever_missing & is_in_block, MISSING, 0).astype(np.int16))
        if exact.compute_row_costs(network, patterns).max() <= max_cost:
            break
        block_count *= 2
    return block_count


def _summarize_chains(
    network: BayesNet, targets: Sequence[int], samples: Floats, is_possible: Mask
) -> tuple[Floats, Floats]:
    """Return the means of the Gibbs `samples` over the possible chains, and their standard errors.

    The errors come from the variance between chains, so slow mixing increases them.
    """
    _, row_count, _, sweep_count = samples.shape
    possible_counts = is_possible.sum(axis=1)
    chain_counts = np.where(possible_counts > 1, possible_counts, np.nan)
    weights = np.repeat(is_possible / chain_counts[:, None] / sweep_count, sweep_count, axis=1)
    means, errors = [], []
    for statistic, is_probability in _iterate_statistics(network, targets, samples, weights):
        mean = (weights * statistic).sum(axis=1)
        chain_means = statistic.reshape(row_count, _CHAIN_COUNT, sweep_count).mean(axis=2)
        sum_of_squares = ((chain_means - mean[:, None]) ** 2 * is_possible).sum(axis=1)
        error = np.sqrt(sum_of_squares / (chain_counts * (chain_counts - 1)))
        if is_probability:
            error = np.maximum(error, 1 / (chain_counts * sweep_count + 2))
        means.append(mean)
        errors.append(error)
    return np.reshape(means, (-1, row_count)).T, np.reshape(errors, (-1, row_count)).T


def _iterate_statistics(
    network: BayesNet, targets: Sequence[int], samples: Floats, weights: Floats
) -> Iterator[tuple[Floats, bool]]:
    """Yield the (rows, samples) values whose weighted mean is each column of the estimate.

    Each comes with a flag for whether that column is a probability.
    """
    for target, values in zip(targets, samples.reshape(len(targets), *weights.shape), strict=True):
        for state in range(network.cardinalities[target]):
            yield (values == state).astype(float), True
        if not network.cardinalities[target]:
            yield values, False
            yield (values - (weights * values).sum(axis=1, keepdims=True)) ** 2, False


def _get_target_values(network: BayesNet, partition: Partition, targets: Sequence[int]) -> Floats:
    """Return the codes or Gaussian values of `targets` in `partition`, shape (targets, rows)."""
    columns = [
        partition.codes[target]
        if network.cardinalities[target]
        else partition.numeric_values[target]
        for target in targets
    ]
    return np.reshape(columns, (len(targets), partition.row_count))
