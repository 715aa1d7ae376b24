"""The log-linear model behind the discriminative network, and its fit once its terms are selected.

It is the sum of three components, each with an exponent that is fitted on validation rows: smooth
effects, boosted tables, and generative tables that lower the variance on small data. The last two
are grown in each fold and averaged. Every term lies within a clique of one chordal graph.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.backoff import get_table_shape
from bayes_tasks.classifiers.additive.binned_data import BinnedData, Bins
from bayes_tasks.classifiers.additive.boosting import BoostingRun, refit_boosting_runs
from bayes_tasks.classifiers.additive.random_kdb import KdbStructure, refit_kdb_structures
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.basis import Basis
from bayes_tasks.classifiers.discriminative.binning import Binning
from bayes_tasks.classifiers.discriminative.feature_tables import Scope, list_feature_scopes
from bayes_tasks.classifiers.discriminative.indicator_corrections import (
    compute_indicator_corrections,
)
from bayes_tasks.classifiers.discriminative.joint_distribution import build_network
from bayes_tasks.classifiers.discriminative.pair_selection import Pair
from bayes_tasks.classifiers.discriminative.smooth_effects import EffectPrior, SmoothEffects
from bayes_tasks.classifiers.missing_patterns import find_missing_indicators
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.softmax import softmax
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents

_MAX_CORRECTION_ROWS = 5000


class SmoothPrior(StoredModel):
    """The basis of the smooth effects, and the prior variances of its coefficients.

    Attributes:
        monotone_directions: By feature, 1 or -1 if P(`positive_class`) must rise or fall with it.
        used_features: The features that are in the network.
        variances: For each variance group, about a mean of zero. The intervals use these.
    """

    binning: Binning
    monotone_directions: dict[int, int]
    positive_class: int
    used_features: list[int]
    pairs: list[Pair]
    variances: list[float]

    def build_basis(self) -> Basis:
        """Return the basis of the main effects and of `pairs`."""
        feature_bases = self.binning.build_feature_bases(self.monotone_directions)
        return Basis.from_features(feature_bases, self.pairs)


class LogLinearComponents(NamedTuple):
    """What each component adds to the log class priors."""

    smooth: AdditiveTables
    boosted: AdditiveTables
    generative: AdditiveTables

    def combine(self, log_prior: Floats, exponents: Sequence[float]) -> AdditiveTables:
        """Return `log_prior` plus the components, weighted by `exponents`."""
        intercept = AdditiveTables.from_intercept(log_prior)
        return AdditiveTables.from_weighted_sum(
            [(intercept, 1.0), *zip(self, exponents, strict=True)]
        )


class LogLinearSpec(StoredModel):
    """The terms and hyperparameters that were selected on validation rows.

    Attributes:
        initial_coefficients: The smooth effects on the selection sample, as a warm start.
        effect_variances: The `EffectPrior.variances` of the smooth effects.
        marginal_scale: Their `EffectPrior.marginal_scale`.
        exponents: One for each of the `LogLinearComponents`.
        parent_sets: The parents of the target and of its children.
        parents: The parents of every variable, including the user's required arcs.
    """

    smooth_prior: SmoothPrior
    initial_coefficients: list[list[float]]
    effect_variances: list[list[float]]
    marginal_scale: float
    boosting_runs: list[BoostingRun]
    kdb_structures: list[KdbStructure]
    exponents: list[float]
    parent_sets: dict[int, Scope]
    parents: Parents

    def list_feature_scopes(self, target: int) -> list[Scope]:
        """Return the scope of each variable's table among the features, which omits `target`."""
        variables = self.smooth_prior.binning.variables
        monotone = [variables[feature] for feature in self.smooth_prior.monotone_directions]
        return list_feature_scopes(target, self.parent_sets, self.parents, monotone)

    def list_indicators(self, variables: Sequence[Variable]) -> list[int]:
        """Return the indices of the missing-value indicators in `variables` that have an effect."""
        return [index for index in find_missing_indicators(variables) if index in self.parent_sets]

    def fit_smooth_effects(self, data: BinnedData) -> SmoothEffects:
        """Return the smooth effects, fitted to `data` under their selected prior variances."""
        prior = self.smooth_prior
        effects = SmoothEffects(
            prior.build_basis(),
            data,
            prior.positive_class,
            EffectPrior(np.array(self.effect_variances), self.marginal_scale),
            np.array(self.initial_coefficients),
        )
        effects.fit()
        return effects

    def add_other_components(
        self,
        effects: SmoothEffects,
        completions: Sequence[BinnedData],
        effects_before_em: SmoothEffects | None = None,
    ) -> AdditiveTables:
        """Fit the boosted and generative tables, if any, and return their sum with `effects`.

        Args:
            completions: The labelled rows, once for each draw of their missing values. The boosting
                runs take them in turn; the generative tables are counted in the data of `effects`.
            effects_before_em: The smooth effects with the missing values left missing. The boosting
                runs were grown to reach those, so they start from what EM has changed.
        """
        prior = self.smooth_prior
        data = effects.data
        smooth = effects.to_tables_with_intercept(prior.used_features)
        intercept = AdditiveTables.from_intercept(data.log_prior)
        if not self.boosting_runs:
            return intercept + smooth
        # A monotone feature without an effect is not in the graph, and so can have no term.
        offset = effects.to_tables(prior.monotone_directions.keys() & prior.used_features)
        if effects_before_em:
            free_features = set(prior.used_features).difference(prior.monotone_directions)
            offset += AdditiveTables.from_weighted_sum(
                [
                    (effects.to_tables(free_features), 1),
                    (effects_before_em.to_tables(free_features), -1),
                ]
            )
        initial_model = intercept + offset

        def refit_run(run_index: int) -> tuple[AdditiveTables, float]:
            completion = completions[run_index % len(completions)]
            tables = refit_boosting_runs(completion, initial_model, [self.boosting_runs[run_index]])
            return tables, 1 / len(self.boosting_runs)

        weighted_runs = parallel_map(refit_run, range(len(self.boosting_runs)))
        components = LogLinearComponents(
            smooth=smooth,
            boosted=offset + AdditiveTables.from_weighted_sum(weighted_runs),
            generative=refit_kdb_structures(data, self.kdb_structures),
        )
        return components.combine(data.log_prior, self.exponents)

    def to_network(
        self,
        tables: AdditiveTables,
        feature_tables: Sequence[Floats],
        data: Dataset,
        target: int,
        sample: Partition,
        sample_bins: Bins,
    ) -> BayesNet:
        """Return the network that has the posterior of `tables`; `data` must have its bins.

        Args:
            feature_tables: The table of each of `list_feature_scopes`.
            sample: Rows of `data` in random order, with their missing values.
            sample_bins: The bins of `sample` as `tables` was fitted to them.
        """
        logits = self._sum_logits_by_scope(tables, data.cardinalities, target)
        indicators = self.list_indicators(data.variables)
        compute_corrections = None
        if indicators:
            rows = slice(_MAX_CORRECTION_ROWS)
            probabilities = tables.compute_logits(sample_bins[:, rows])
            softmax(probabilities)
            compute_corrections = partial(
                compute_indicator_corrections,
                sample.take_rows(rows),
                probabilities,
                indicators,
                target,
            )
        tables_by_scope = dict(zip(self.list_feature_scopes(target), feature_tables, strict=True))
        return build_network(
            data,
            target,
            logits,
            self.parent_sets,
            self.parents,
            tables_by_scope,
            compute_corrections,
        )

    def _sum_logits_by_scope(
        self, tables: AdditiveTables, cardinalities: Ints, target: int
    ) -> dict[Scope, Floats]:
        """Return `tables` indexed by the variables' states, summed over terms of equal scope."""
        features = self.smooth_prior.binning.features
        state_bins = [
            feature.get_state_bins(cardinalities[feature.variable]) for feature in features
        ]
        logits: dict[Scope, Floats] = {}
        for family, log_odds in tables.compact().terms:
            # A boosted family may have several axes for one feature.
            family_features = sorted({axis.feature for axis in family})
            open_grid = np.ix_(*(state_bins[feature] for feature in family_features))
            bins_by_feature = dict(zip(family_features, open_grid, strict=True))
            levels = tuple(axis.level_by_bin[bins_by_feature[axis.feature]] for axis in family)
            scope = tuple(features[feature].variable for feature in family_features)
            if scope not in logits:
                logits[scope] = np.zeros(cardinalities[[*scope, target]])
            logits[scope][..., 1:] += log_odds.reshape(*get_table_shape(family), -1)[levels]
        return logits
