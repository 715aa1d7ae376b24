"""Expectation maximisation (Dempster, Laird and Rubin, 1977) for networks with missing values.

The objective is log P(data | θ) + Σ a log θ, where a is the prior's pseudo-counts, so the fitted
tables are posterior means.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Protocol, Self

import numpy as np

from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.inference.exact import compute_expected_counts
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.estimates import (
    Tables,
    add_tables,
    compute_counts_log_likelihood,
    estimate_network,
    list_families,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents

_UNCONVERGED_NOTE = "EM had not converged by its last iteration. Raise parameters.max_iter."


@dataclass(frozen=True)
class NetworkFit:
    """A fitted network and the record of its optimisation.

    Attributes:
        trace: The objective at the start of each iteration.
        converged: Whether the objective met the tolerance before the iteration limit.
        notes: Messages for the report.
    """

    network: BayesNet
    trace: list[float]
    converged: bool
    notes: tuple[str, ...] = ()

    def list_report_notes(self, tol: float) -> list[str]:
        """Return `notes`, and a warning if the fit missed a tolerance `tol` other than zero."""
        if self.converged or not tol:
            return list(self.notes)
        return [*self.notes, _UNCONVERGED_NOTE]


class EmObjective[Statistics](Protocol):
    """The two steps that `run_em` alternates."""

    def run_e_step(self, network: BayesNet) -> tuple[float, Statistics]:
        """Return the objective's value and the statistics of the data under `network`."""

    def run_m_step(self, network: BayesNet, statistics: Statistics, /) -> BayesNet:
        """Return `network` with its tables fitted to `statistics`."""


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """The objective of EM: the log posterior of a network's tables, up to a constant.

    Attributes:
        priors: The pseudo-counts of each table.
        constant_counts: The counts that no iteration changes: those of the complete rows and, in
            an update, those of the earlier data.
        incomplete_data: The rows with missing values.
    """

    priors: Tables
    constant_counts: Tables
    incomplete_data: Dataset

    @classmethod
    def from_dataset(cls, data: Dataset, parents: Parents, priors: Tables) -> Self:
        """Return the objective for the structure `parents`; count the complete rows of `data`."""
        complete_data = data.transform_partitions(_select_complete_rows)
        incomplete_data = data.transform_partitions(_select_incomplete_rows)
        complete_counts = tuple(count_families(complete_data, list_families(parents)))
        return cls(priors, complete_counts, incomplete_data)

    def run_e_step(self, network: BayesNet) -> tuple[float, Tables]:
        """Return the objective and the expected counts under the tables of `network`."""
        statistics = reduce(
            add, self.incomplete_data.map_partitions(partial(compute_expected_counts, network))
        )
        constant_term = compute_log_posterior(network, self.priors, self.constant_counts)
        expected_counts = add_tables(self.constant_counts, statistics.counts)
        return statistics.log_likelihood + constant_term, expected_counts

    def run_m_step(self, network: BayesNet, expected_counts: Tables) -> BayesNet:
        """Return `network` with the posterior means given `expected_counts` as its tables."""
        return estimate_network(network, self.priors, expected_counts)


def compute_log_posterior(network: BayesNet, priors: Tables, counts: Tables) -> float:
    """Return the objective of `network` under `priors` for complete rows with these `counts`."""
    # Without a prior, a variance is divided by n minus the number of coefficients. This term makes
    # that unbiased estimate the maximum.
    bias_correction = sum(
        np.log(table[..., 1]).sum() * (table.shape[-1] - 1) / 2
        for variable, table, prior in zip(network.variables, network.tables, priors, strict=True)
        if variable.is_gaussian and not prior.any()
    )
    log_likelihood = compute_counts_log_likelihood(add_tables(priors, counts), network)
    return log_likelihood + float(bias_correction)


def run_em[Statistics](
    start: BayesNet,
    objective: EmObjective[Statistics],
    max_iter: int,
    tol: float,
    is_stationary: Callable[[], bool] = lambda: False,
) -> NetworkFit:
    """Alternate E-steps and M-steps from the tables of `start`.

    Stops after `max_iter` iterations, or when the relative change of `objective` is below `tol`,
    or when `is_stationary` returns True after an M-step.
    """
    network = start
    trace: list[float] = []
    converged = False
    while len(trace) < max_iter and not converged:
        value, statistics = objective.run_e_step(network)
        network = objective.run_m_step(network, statistics)
        trace.append(value)
        report_progress(f"EM iteration {len(trace)}: objective {value:,.1f}", len(trace) / max_iter)
        converged = _has_converged(trace, tol) or is_stationary()
    return NetworkFit(network, trace, converged)


def _has_converged(trace: list[float], tol: float) -> bool:
    return len(trace) > 1 and abs(trace[-1] - trace[-2]) < tol * max(abs(trace[-1]), 1)


def _select_complete_rows(partition: Partition) -> Partition:
    return partition.take_rows(partition.codes.min(axis=0) >= 0)


def _select_incomplete_rows(partition: Partition) -> Partition:
    return partition.take_rows(partition.codes.min(axis=0) < 0)
