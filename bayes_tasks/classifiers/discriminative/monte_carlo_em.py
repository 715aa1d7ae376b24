"""Monte Carlo EM (Wei and Tanner, 1990) for the log-linear model, under its own network.

Fitted with a zero effect for each missing value, the model credits a correlated feature with the
effect of the missing one. So the E-step draws the missing values from the current network, given
each row's observed values and label, and computes the exact expected counts among the features.
The M-step refits the effects to the draws, and makes the tables among the features the Dirichlet
posterior means of those counts.

Missing values that predict the class given the other features are not missing at random, so they
are not drawn. They keep the zero effect, and their indicator carries their evidence.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedData
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.feature_tables import estimate_feature_tables
from bayes_tasks.classifiers.discriminative.log_linear import LogLinearSpec
from bayes_tasks.classifiers.folds import sample_labeled_rows
from bayes_tasks.classifiers.probabilities import compute_log_losses
from bayes_tasks.core.arrays import MISSING, Floats, marginalize_table
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.inference.exact import (
    compute_target_probabilities,
    sample_missing_values,
)
from bayes_tasks.learning.parameters.em import LogPosterior, NetworkFit, run_em
from bayes_tasks.learning.parameters.estimates import (
    Tables,
    add_tables,
    list_families,
    normalize_counts,
)
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.bayes_net import BayesNet

_MAX_FITTING_ROWS = 500_000
# A limit on rows times variables in the expected counts.
_MAX_COUNTED_VALUES = 2_000_000
_MAX_OBJECTIVE_ROWS = 5000
# In log odds. Up to this, an indicator's missing values are taken to be missing at random.
_MAX_IGNORABLE_SHIFT = 0.5
_MAX_DRAWS = 4
# Beyond this many drawn rows, further draws would not lower the Monte Carlo error noticeably.
_SUFFICIENT_DRAWN_ROWS = 10_000
# The default `parameters.tol` is far below the Monte Carlo error, and a larger one would stop too
# early, since the objective is flat along the credit of correlated features. So EM has converged
# when the posteriors of the completed rows are this near their limit: in nats for each row, in nats
# over all rows, or as a fraction of the first step.
_MAX_REMAINING_NATS = 5e-5
_MAX_TOTAL_REMAINING_NATS = 0.05
_MAX_REMAINING_FRACTION = 0.003
# A step that exceeds this fraction of the previous one is Monte Carlo error.
_MAX_STEP_RATIO = 0.8


class _Statistics(NamedTuple):
    """The labelled rows for each draw of their missing values, and the expected counts."""

    completions: list[BinnedData]
    counts: Tables


class LogLinearFitter:
    """Fits the terms of `spec` and their network to `data`, which must have the bins of `spec`.

    Attributes:
        sample: The labelled rows that the effects are fitted to.
        tables: The effects. Until `fit_network` has run, a missing value has a zero effect.
    """

    def __init__(
        self, spec: LogLinearSpec, data: Dataset, target: int, settings: ParameterSettings
    ) -> None:
        self._spec = spec
        self._data = data
        self._target = target
        self._settings = settings
        self._scopes = spec.list_feature_scopes(target)
        # Counting the whole dataset needs the memory that the sample will take.
        self._feature_tables = estimate_feature_tables(data, self._scopes, target, settings)
        self.sample = sample_labeled_rows(data, target, _MAX_FITTING_ROWS, settings.seed)
        binning = spec.smooth_prior.binning
        class_count = data.variables[target].state_count
        self._rows = binning.bin_partition(self.sample.partition, target, class_count)
        self._initial_effects = spec.fit_smooth_effects(self._rows)
        self._effects = self._initial_effects
        self.tables = spec.add_other_components(self._initial_effects, [self._rows])
        self._steps: list[float] = []
        self._drawn_features: list[int] = []
        self._incomplete_rows = np.empty(0, np.int64)

    def fit_network(self) -> NetworkFit:
        """Return the network after EM; its trace is empty if there is no missing value to draw.

        The objective is the log-likelihood of the labels given the observed values.
        """
        network = self._build_network(self.tables, self._feature_tables.tables, self._rows)
        self._drawn_features = self._select_drawn_features(network)
        variables = self._spec.smooth_prior.binning.variables
        drawn_variables = [variables[feature] for feature in self._drawn_features]
        is_missing = self.sample.partition.codes[drawn_variables] < 0
        self._incomplete_rows = np.flatnonzero(is_missing.any(axis=0))
        if not len(self._incomplete_rows):
            return NetworkFit(network, [], converged=True)
        max_iter, tol = self._settings.max_iter, self._settings.tol
        if tol == ParameterSettings.model_fields["tol"].default:
            is_stationary = partial(self._is_stationary, is_missing.mean(axis=1).max())
            fit = run_em(network, self, max_iter, 0, is_stationary)
        else:
            fit = run_em(network, self, max_iter, tol)
        outcome = "converged" if fit.converged else "stopped"
        note = (
            f"EM drew {is_missing.sum():,} missing values in {len(self._incomplete_rows):,} rows "
            f"from the model's own network, and {outcome} at iteration {len(fit.trace)}."
        )
        return replace(fit, notes=(note,))

    def run_e_step(self, network: BayesNet) -> tuple[float, _Statistics]:
        """Return the objective, the draws and the expected counts under `network`."""
        draw_count = min(_MAX_DRAWS, ceil(_SUFFICIENT_DRAWN_ROWS / len(self._incomplete_rows)))
        # Every iteration reuses these seeds, so that it changes with the network and not by chance.
        seeds = np.random.SeedSequence(self._settings.seed).generate_state(draw_count).tolist()
        completions = [self._draw_completion(network, seed) for seed in seeds]
        _, counts = self._counting_objective.run_e_step(network)
        return self._compute_objective(network), _Statistics(completions, counts)

    def run_m_step(self, network: BayesNet, statistics: _Statistics) -> BayesNet:
        """Return the network, with the structure of `network`, that is fitted to `statistics`."""
        completions, family_counts = statistics
        families = list_families(network.parents)
        counts = map(marginalize_table, family_counts, families, self._scopes, strict=True)
        alphas = add_tables(self._feature_tables.priors, list(counts))
        feature_tables = list(map(normalize_counts, alphas))
        self._effects = self._effects.refit(_pool_completions(completions))
        tables = self._spec.add_other_components(self._effects, completions, self._initial_effects)
        self._steps.append(_compute_divergence(self.tables, tables, completions[0]))
        self.tables = tables
        return self._build_network(tables, feature_tables, completions[0])

    def _is_stationary(self, missing_rate: float) -> bool:
        """Return whether further M-steps would be negligible, or only Monte Carlo error.

        Each step is the previous one times the fraction of missing information (Dempster, Laird and
        Rubin, 1977), which `missing_rate` approximates. A divergence is a squared distance.
        """
        steps = self._steps
        if len(steps) > 1 and steps[-1] > _MAX_STEP_RATIO * steps[-2]:
            return True
        tolerance = max(
            _MAX_REMAINING_NATS,
            _MAX_TOTAL_REMAINING_NATS / self._rows.row_count,
            _MAX_REMAINING_FRACTION * steps[0],
        )
        return steps[-1] * missing_rate**2 <= tolerance * (1 - missing_rate) ** 2

    @cached_property
    def _counting_objective(self) -> LogPosterior:
        variables = self._data.variables
        max_rows = _MAX_COUNTED_VALUES // len(variables)
        rows = self._data.drop_binned_values().collect(max_rows, self._settings.seed)
        # Only its counts are used, so the prior is irrelevant.
        priors = tuple(np.zeros(1) for _ in variables)
        return LogPosterior.from_dataset(Dataset(variables, [rows]), self._spec.parents, priors)

    def _select_drawn_features(self, network: BayesNet) -> list[int]:
        """Return the features in `network`, except those that are not missing at random."""
        codes = self.sample.partition.codes
        indicated_rows = {
            np.packbits(codes[indicator] == 1).tobytes()
            for indicator in self._spec.list_indicators(self._data.variables)
            if self._compute_indicator_shift(network, indicator) > _MAX_IGNORABLE_SHIFT
        }
        prior = self._spec.smooth_prior
        variables = prior.binning.variables
        return [
            feature
            for feature in prior.used_features
            if np.packbits(codes[variables[feature]] == MISSING).tobytes() not in indicated_rows
        ]

    def _compute_indicator_shift(self, network: BayesNet, indicator: int) -> float:
        """Return how far the labels of the rows that set `indicator` are from missing at random.

        That is the largest difference, in log odds, between their class counts and those that
        `network` predicts by marginalization alone.
        """
        partition = self.sample.partition
        rows = np.flatnonzero(partition.codes[indicator] == 1)[:_MAX_OBJECTIVE_ROWS]
        incomplete = partition.take_rows(rows)
        # The indicator of a column that is missing in the same rows would predict their labels.
        incomplete.codes[self._spec.list_indicators(self._data.variables)] = MISSING
        incomplete.codes[indicator] = 0
        weights = self._rows.weights[rows]
        probabilities = compute_target_probabilities(network, incomplete, self._target)
        expected_counts = (probabilities * weights[:, None]).sum(axis=0)
        actual_counts = np.bincount(self._rows.labels[rows], weights, self._rows.class_count)
        return float(np.ptp(np.log((actual_counts + 1) / (expected_counts + 1))))

    def _draw_completion(self, network: BayesNet, seed: int) -> BinnedData:
        """Return the labelled rows with their missing values drawn from `network`."""
        rows = self._incomplete_rows
        codes = sample_missing_values(network, self.sample.partition.take_rows(rows), seed).codes
        bins = self._rows.bins.copy()
        for index in self._drawn_features:
            feature = self._spec.smooth_prior.binning.features[index]
            state_bins = feature.get_state_bins(network.cardinalities[feature.variable])
            bins[index, rows] = state_bins[codes[feature.variable]]
        return replace(self._rows, bins=bins)

    def _compute_objective(self, network: BayesNet) -> float:
        """Return the weighted sum of log P(label | observed values) over the first rows."""
        partition = self.sample.partition.take_rows(slice(_MAX_OBJECTIVE_ROWS))
        probabilities = compute_target_probabilities(network, partition, self._target)
        labels = partition.codes[self._target]
        losses = compute_log_losses(probabilities[np.arange(len(labels)), labels])
        return -float((losses * self._rows.weights[:_MAX_OBJECTIVE_ROWS]).sum())

    def _build_network(
        self, tables: AdditiveTables, feature_tables: Sequence[Floats], rows: BinnedData
    ) -> BayesNet:
        return self._spec.to_network(
            tables, feature_tables, self._data, self._target, self.sample.partition, rows.bins
        )


def _compute_divergence(first: AdditiveTables, second: AdditiveTables, rows: BinnedData) -> float:
    """Return the mean symmetrized KL divergence between two models' posteriors on `rows`."""
    bins = rows.bins[:, :_MAX_OBJECTIVE_ROWS]
    first_logs, second_logs = (log_softmax(model.compute_logits(bins)) for model in (first, second))
    products = (np.exp(first_logs) - np.exp(second_logs)) * (first_logs - second_logs)
    return float(np.average(products.sum(axis=1), weights=rows.weights[:_MAX_OBJECTIVE_ROWS])) / 2


def _pool_completions(completions: Sequence[BinnedData]) -> BinnedData:
    """Return the rows of all `completions` with their weights divided among the copies.

    A row that is the same in all of them appears once.
    """
    first, *others = completions
    if not others:
        return first
    is_drawn = np.any([(other.bins != first.bins).any(axis=0) for other in others], axis=0)
    drawn_rows = np.flatnonzero(is_drawn)
    rows = np.concatenate([np.arange(first.row_count), np.tile(drawn_rows, len(others))])
    pooled = first.take_rows(rows)
    return replace(
        pooled,
        bins=np.hstack([first.bins, *(other.bins.take(drawn_rows, axis=1) for other in others)]),
        weights=pooled.weights / np.where(is_drawn[rows], len(completions), 1),
    )
