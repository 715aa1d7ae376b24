"""The first step of every log-linear model: the main effects, and the graph that they start."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bayes_tasks.classifiers.discriminative.basis import Basis, FeatureBasis
from bayes_tasks.classifiers.discriminative.binning import Binning
from bayes_tasks.classifiers.discriminative.chordal_graph import ChordalGraph, Edge
from bayes_tasks.classifiers.discriminative.log_linear import SmoothPrior
from bayes_tasks.classifiers.discriminative.pair_selection import Pair, find_dependent_pairs
from bayes_tasks.classifiers.discriminative.smooth_effects import SmoothEffects
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Partition
from bayes_tasks.learning.structure.constraints import Constraints
from bayes_tasks.learning.structure.search_options import SearchOptions
from bayes_tasks.preprocessing.schema import Schema

# Over all tables. More would gain little, and make a file of many megabytes.
MAX_TOTAL_ENTRIES = 1 << 18
_MAX_MISSING_RATE = 0.4
# Effect sizes are standard deviations in log odds. A feature with a smaller one gets no arcs.
_MIN_EFFECT_SIZE = 0.015
# Two effects induce a dependence that grows with the product of their sizes. Above this product,
# the features get an edge that can cancel it.
_STRONG_PRODUCT = 1.0
_MAX_STRONG_FEATURES = 40
# The table entries that a dependence may add for each class and each nat that it explains.
_ENTRIES_PER_DEPENDENCE_NAT = 8.0


@dataclass(frozen=True, eq=False)
class MainEffects:
    """One smooth effect for each feature of `binning`, with tuned prior variances.

    Attributes:
        monotone_directions: By feature, 1 or -1 if its effect must be increasing or decreasing.
    """

    schema: Schema
    binning: Binning
    monotone_directions: dict[int, int]
    feature_bases: list[FeatureBasis]
    effects: SmoothEffects

    @classmethod
    def fit(
        cls,
        partition: Partition,
        binning: Binning,
        schema: Schema,
        direction_by_variable: Mapping[int, int],
    ) -> MainEffects:
        """Fit the labelled `partition`; `direction_by_variable` has each monotone variable."""
        assert schema.target is not None
        report_progress("Fitting main effects")
        classes = schema.variables[schema.target].states
        positive_class = classes.index(schema.positive) if schema.positive else 0
        directions = {
            feature: direction_by_variable[variable]
            for feature, variable in enumerate(binning.variables)
            if variable in direction_by_variable
        }
        data = binning.bin_partition(partition, schema.target, len(classes))
        feature_bases = binning.build_feature_bases(directions)
        effects = SmoothEffects(Basis.from_features(feature_bases), data, positive_class)
        effects.tune_variances(round_count=4)
        return cls(schema, binning, directions, feature_bases, effects)

    @cached_property
    def effect_sizes(self) -> Floats:
        """The standard deviation of each feature's effect over the rows."""
        return self.effects.compute_effect_sizes()

    @cached_property
    def ranked_features(self) -> Ints:
        """All features, in descending order of effect size."""
        return np.argsort(-self.effect_sizes, kind="stable")

    @cached_property
    def free_features(self) -> Ints:
        """Those of `ranked_features` that may have an edge to another feature.

        That excludes the monotone ones, and those whose many missing values are informative and
        must not be inferred.
        """
        columns = self.schema.variable_columns
        variables = self.binning.variables
        has_indicator = np.array([bool(columns[index].indicator) for index in variables])
        is_isolated = has_indicator & (self.effects.data.missing_rates > _MAX_MISSING_RATE)
        is_isolated[list(self.monotone_directions)] = True
        return self.ranked_features[~is_isolated[self.ranked_features]]

    def to_prior(
        self, graph: FeatureGraph, pairs: list[Pair], effects: SmoothEffects
    ) -> SmoothPrior:
        """Return the prior of the main effects in `graph` and of `pairs`, as in `effects`."""
        return SmoothPrior(
            binning=self.binning,
            monotone_directions=self.monotone_directions,
            positive_class=self.effects.positive_class,
            used_features=graph.used_features,
            pairs=pairs,
            variances=effects.compute_second_moments().tolist(),
        )


class FeatureGraph:
    """A `ChordalGraph` that is grown by feature index.

    Attributes:
        used_features: The features that are connected to the target, in ascending order.
        free_features: Those of `MainEffects.free_features` that are connected to the target.
    """

    def __init__(
        self, main_effects: MainEffects, options: SearchOptions, paired_features: Collection[int]
    ) -> None:
        """Connect the features that have an effect, or are in `paired_features`, to the target."""
        schema = main_effects.schema
        assert schema.target is not None
        self._data = main_effects.effects.data
        self._effect_sizes = main_effects.effect_sizes
        self._variables = main_effects.binning.variables
        self._monotone_features = list(main_effects.monotone_directions)
        self._plan_budget = options.plan_budget or np.inf
        rebinned_variables = main_effects.binning.discretizer.transform_schema(schema).variables
        self.chordal_graph = ChordalGraph(Constraints(rebinned_variables, options), schema.target)
        candidates = [
            self._variables[feature]
            for feature in main_effects.ranked_features.tolist()
            if feature in paired_features or self._effect_sizes[feature] > _MIN_EFFECT_SIZE
        ]
        added_variables = self.chordal_graph.add_variables(candidates, self._plan_budget)
        is_used = np.isin(self._variables, added_variables)
        self.used_features: list[int] = np.flatnonzero(is_used).tolist()
        self.free_features: Ints = main_effects.free_features[is_used[main_effects.free_features]]

    def get_adjacency(self) -> Mask:
        """Return which features may share a term. A monotone one is not even adjacent to itself."""
        adjacency = self.chordal_graph.get_adjacency(self._variables)
        adjacency[self._monotone_features] = False
        adjacency[:, self._monotone_features] = False
        return adjacency

    def list_strong_pairs(self) -> list[Pair]:
        """Return the pairs of free features whose effect sizes have a large product, best first."""
        sizes = self._effect_sizes.tolist()
        pairs = combinations(self.free_features[:_MAX_STRONG_FEATURES].tolist(), 2)
        products = {(first, second): sizes[first] * sizes[second] for first, second in pairs}
        strong_pairs = [pair for pair, product in products.items() if product > _STRONG_PRODUCT]
        return sorted(strong_pairs, key=lambda pair: -products[pair])

    def connect_pairs(self, pairs: Iterable[Pair], max_entries: float) -> None:
        """Add an edge for each of `pairs` in turn, within `max_entries` over all tables."""
        edges = (Edge(self._variables[first], self._variables[second]) for first, second in pairs)
        self.chordal_graph.add_edges(edges, self._limit_entries(max_entries))

    def connect_priced_pairs(
        self, nats_by_pair: Mapping[Pair, float], entries_per_nat: float, max_entries: float
    ) -> None:
        """Add an edge for each pair that adds at most `entries_per_nat` for each class and nat."""
        price = entries_per_nat * self._data.class_count
        edges = (
            Edge(self._variables[first], self._variables[second], price * nats)
            for (first, second), nats in nats_by_pair.items()
        )
        self.chordal_graph.add_edges(edges, self._limit_entries(max_entries))

    def connect_dependent_features(self, max_entries: float) -> list[Pair]:
        """Add the edges that inform missing values, and return all clearly dependent pairs."""
        information_by_pair = find_dependent_pairs(self._data, self.free_features)
        self.connect_priced_pairs(information_by_pair, _ENTRIES_PER_DEPENDENCE_NAT, max_entries)
        return list(information_by_pair)

    def _limit_entries(self, max_entries: float) -> float:
        return min(max_entries, self._plan_budget, MAX_TOTAL_ENTRIES)
