"""Intervals for a network that is fitted by counting, from draws of its tables' posterior."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bayes_tasks.classifiers.intervals import IntervalEstimator, ProbabilityAdjustment
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.inference.exact import compute_target_probabilities
from bayes_tasks.learning.parameters.estimates import Tables, add_tables, expand_states
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.parameters.uncertainty import (
    draw_posterior_network,
    estimate_effective_sample_sizes,
)
from bayes_tasks.network.bayes_net import BayesNet

_DRAW_COUNT = 199
# Every drawn network stays in memory.
_MAX_PARAMETERS = 200_000
_VALUES_PER_CHUNK = 8_000_000
_EXCESS_COUNTS_FILE = "excess_counts.json"


@dataclass(frozen=True, eq=False)
class DirichletIntervals(IntervalEstimator):
    """The posterior over the tables of `network`.

    Attributes:
        excess_counts: For each table and parent configuration, the number of rows by which the
            prior and counts of `network` overstate the evidence.
    """

    network: BayesNet
    target: int
    excess_counts: Tables

    @classmethod
    def fit(
        cls, network: BayesNet, target: int, data: Dataset, settings: ParameterSettings
    ) -> DirichletIntervals:
        """Return the estimator for `network`, which was fitted to `data` under `settings`."""
        return cls(network, target, _compute_excess_counts(network, data, settings))

    def compute_intervals(
        self,
        partition: Partition,
        probabilities: Floats,
        level: float,
        adjust: ProbabilityAdjustment,
    ) -> Floats:
        networks = self._drawn_networks
        class_count = self.network.cardinalities[self.target]
        # A further draw falls below the k-th smallest of n with probability k / (n + 1).
        tail_rank = max(round((1 - level) / 2 * (_DRAW_COUNT + 1)), 1)
        rows_per_chunk = max(_VALUES_PER_CHUNK // (class_count * _DRAW_COUNT), 1)
        bounds = np.empty((2, partition.row_count, class_count))
        for rows in make_slices(partition.row_count, rows_per_chunk):
            chunk = partition.take_rows(rows)
            draws = [
                adjust(compute_target_probabilities(network, chunk, self.target))
                for network in networks
            ]
            sorted_draws = np.stack(draws, axis=-1)
            sorted_draws.sort()
            bounds[:, rows] = sorted_draws[..., tail_rank - 1], sorted_draws[..., -tail_rank]
        bounds[:, np.isnan(probabilities[:, 0])] = np.nan
        return bounds

    def update(
        self, network: BayesNet, data: Dataset, fading: float, settings: ParameterSettings
    ) -> DirichletIntervals:
        assert self.network.counts and network.counts
        faded_counts = [fading * counts for counts in self.network.counts]
        old_counts = expand_states(self.network, faded_counts, network.variables)
        new_counts = tuple(
            total - old for total, old in zip(network.counts, old_counts, strict=True)
        )
        new_excess = _compute_excess_counts(replace(network, counts=new_counts), data, settings)
        excess_counts = tuple(map(np.array, new_excess))
        old_prior_excess = _compute_prior_excess(self.network, settings)
        for total, old, old_prior in zip(
            excess_counts, self.excess_counts, old_prior_excess, strict=True
        ):
            # New states extend the tables at the end of each axis.
            total[tuple(map(slice, old.shape))] += fading * np.maximum(old - old_prior, 0)
        return DirichletIntervals(network, self.target, excess_counts)

    def save(self, directory: Path) -> None:
        flat_counts = [counts.ravel().tolist() for counts in self.excess_counts]
        (directory / _EXCESS_COUNTS_FILE).write_text(json.dumps(flat_counts), "utf-8")

    @classmethod
    def load(cls, directory: Path, network: BayesNet, target: int) -> DirichletIntervals:
        """Read the estimator for `network` that `save` wrote to `directory`."""
        flat_counts = json.loads((directory / _EXCESS_COUNTS_FILE).read_bytes())
        excess_counts = tuple(
            np.reshape(counts, table.shape[:-1])
            for counts, table in zip(flat_counts, network.tables, strict=True)
        )
        return cls(network, target, excess_counts)

    @cached_property
    def _drawn_networks(self) -> list[BayesNet]:
        parameter_count = self.network.free_parameter_count
        if parameter_count > _MAX_PARAMETERS:
            raise InputError(
                f"classifier.intervals: the network has {parameter_count:,} parameters, and the "
                f"limit is {_MAX_PARAMETERS:,}. Lower structure.max_parents, or remove the setting."
            )
        nominal_sizes = estimate_effective_sample_sizes(self.network)
        sample_sizes = [
            size - excess for size, excess in zip(nominal_sizes, self.excess_counts, strict=True)
        ]
        # The seed is fixed, so that a row gets the same interval in every run.
        generators = np.random.default_rng(0).spawn(_DRAW_COUNT)
        return [draw_posterior_network(self.network, sample_sizes, rng) for rng in generators]


def _compute_excess_counts(network: BayesNet, data: Dataset, settings: ParameterSettings) -> Tables:
    """Return the excess counts due to the missing values of `data`, plus those due to the prior."""
    nominal_sizes = estimate_effective_sample_sizes(network)
    actual_sizes = estimate_effective_sample_sizes(network, data)
    missing_value_excess = [
        nominal - actual for nominal, actual in zip(nominal_sizes, actual_sizes, strict=True)
    ]
    return add_tables(missing_value_excess, _compute_prior_excess(network, settings))


def _compute_prior_excess(network: BayesNet, settings: ParameterSettings) -> list[Floats]:
    """Return the weight of each prior of `network` that is no independent evidence.

    The adaptive prior is estimated from the training rows, so it counts as one row at most.
    """
    assert network.priors
    excess_counts = []
    for prior, cardinality in zip(network.priors, network.cardinalities, strict=True):
        excess = np.maximum(prior.sum(axis=-1) - 1, 0)
        is_adaptive = settings.prior == "adaptive" and cardinality > 0
        excess_counts.append(excess if is_adaptive else np.zeros_like(excess))
    return excess_counts
