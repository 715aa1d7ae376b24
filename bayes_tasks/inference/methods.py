"""One entry point for the inference methods: clustering, conditioning and simulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.settings import Settings
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference import exact
from bayes_tasks.inference.approximate import Sampler, estimate_posteriors
from bayes_tasks.inference.conditioning import MAX_ROW_COST
from bayes_tasks.inference.engine import MAX_CLIQUE_ENTRIES
from bayes_tasks.network.bayes_net import BayesNet

InferenceMethod = Literal["auto", "clustering", "conditioning", "simulation"]

# Up to this elimination cost, conditioning cannot increase the cost of a row by much.
_MAX_ALWAYS_EXACT_COST = 16 * MAX_CLIQUE_ENTRIES


class InferenceSettings(Settings):
    """How posteriors are computed."""

    method: InferenceMethod = Field(
        default="auto",
        description="`clustering` is exact, and rejects a row that needs more than 200 MB. "
        "`conditioning` is exact within `memory_cells`. `simulation` is approximate. `auto` uses "
        "the exact methods for every row within `max_cells`, and simulation for the other rows.",
    )
    max_cells: int = Field(
        default=1 << 31,
        ge=1,
        le=MAX_ROW_COST,
        description="The maximum number of table entries that `auto` processes for one row's "
        "exact posterior. The default takes a few seconds.",
    )
    memory_cells: int = Field(
        default=1 << 16,
        ge=1,
        le=1 << 30,
        description="The maximum number of table entries, at 12 bytes each, that `conditioning` "
        "holds in memory per thread.",
    )
    sampler: Sampler = Field(
        default="auto",
        description="The sampler for `simulation`. `auto` uses likelihood weighting, and Gibbs "
        "sampling for rows whose effective sample size is low.",
    )
    samples: int = Field(
        default=10_000,
        ge=100,
        le=10_000_000,
        description="The number of samples for each simulated row.",
    )
    seed: int = Field(default=0, ge=0, description="The random seed for `simulation`.")


@dataclass(frozen=True)
class InferenceResult:
    """Posteriors with their standard errors.

    Attributes:
        probabilities: For each target, shape (rows, states); mean and variance for a Gaussian
            target. NaN where the evidence is impossible, or no sample was consistent with it.
        standard_errors: The same shapes; 0 in the rows that were solved exactly.
        log_evidence: Shape (rows,); -inf where the evidence is impossible, and NaN where no sample
            was consistent with it.
        log_evidence_error: The standard error of `log_evidence`.
        approximate: Whether each row was simulated.
    """

    probabilities: list[Floats]
    standard_errors: list[Floats]
    log_evidence: Floats
    log_evidence_error: Floats
    approximate: Mask


def infer_posteriors(
    network: BayesNet, partition: Partition, targets: Sequence[int], settings: InferenceSettings
) -> InferenceResult:
    """Return the posteriors of `targets` in each row of `partition`, by `settings.method`.

    The values of `targets` in the rows are not used as evidence.
    """
    widths = [network.cardinalities[target] or 2 for target in targets]
    is_simulated = _select_rows_to_simulate(network, partition, targets, settings)
    errors = np.zeros((partition.row_count, sum(widths)))
    log_evidence_errors = np.zeros(partition.row_count)
    max_entries = settings.memory_cells if settings.method == "conditioning" else MAX_CLIQUE_ENTRIES
    if is_simulated.any():
        values = np.empty_like(errors)
        log_evidence = np.empty(partition.row_count)
        is_exact = ~is_simulated
        values[is_exact], log_evidence[is_exact] = _solve_exactly(
            network, partition.take_rows(is_exact), targets, max_entries
        )
        simulated_rows = partition.take_rows(is_simulated).mask_variables(targets)
        estimate = estimate_posteriors(
            network, simulated_rows, targets, settings.sampler, settings.samples, settings.seed
        )
        values[is_simulated] = estimate.values
        errors[is_simulated] = estimate.standard_errors
        log_evidence[is_simulated] = estimate.log_evidence
        log_evidence_errors[is_simulated] = estimate.log_evidence_error
    else:
        values, log_evidence = _solve_exactly(network, partition, targets, max_entries)
    column_stops = np.cumsum(widths, dtype=np.int64)
    return InferenceResult(
        probabilities=np.split(values, column_stops, axis=1)[:-1],
        standard_errors=np.split(errors, column_stops, axis=1)[:-1],
        log_evidence=log_evidence,
        log_evidence_error=log_evidence_errors,
        approximate=is_simulated,
    )


def is_always_exact(network: BayesNet, settings: InferenceSettings) -> bool:
    """Return whether `settings` solve every row of `network` exactly, whatever its evidence."""
    if settings.method == "auto":
        max_cost = min(settings.max_cells, _MAX_ALWAYS_EXACT_COST)
        return exact.compute_worst_case_cost(network) <= max_cost
    return settings.method != "simulation"


def _select_rows_to_simulate(
    network: BayesNet, partition: Partition, targets: Sequence[int], settings: InferenceSettings
) -> Mask:
    if settings.method == "clustering":
        _validate_clustering_cost(network, partition, targets)
    if settings.method == "auto" and not is_always_exact(network, settings):
        costs = exact.compute_row_costs(network, partition.mask_variables(targets), targets)
        return costs > settings.max_cells
    return np.full(partition.row_count, settings.method == "simulation")


def _validate_clustering_cost(
    network: BayesNet, partition: Partition, targets: Sequence[int]
) -> None:
    if exact.compute_worst_case_cost(network) <= MAX_CLIQUE_ENTRIES:
        return
    costs = exact.compute_row_costs(network, partition.mask_variables(targets), targets)
    max_cost = costs.max(initial=0)
    if max_cost > MAX_CLIQUE_ENTRIES:
        raise InputError(
            f"Clustering would hold {max_cost:.2g} table entries for one row; the limit is "
            f"{MAX_CLIQUE_ENTRIES:.2g}. Use the inference method 'auto'."
        )


def _solve_exactly(
    network: BayesNet, partition: Partition, targets: Sequence[int], max_entries: int
) -> tuple[Floats, Floats]:
    """Return the concatenated posteriors of `targets`, and the log evidence of each row."""
    if len(targets) == 1 and network.cardinalities[targets[0]]:
        return exact.compute_posterior(network, partition, targets[0], max_entries)
    evidence = partition.mask_variables(targets)
    if targets:
        posteriors = np.hstack(exact.compute_marginals(network, evidence, targets, max_entries))
    else:
        posteriors = np.empty((partition.row_count, 0))
    return posteriors, exact.compute_row_log_likelihoods(network, evidence, max_entries)
