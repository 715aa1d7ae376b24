"""Selection of a scorecard: the smooth effects alone, chosen by marginal likelihood.

Pairs are added in rounds. Each round scores the candidates against the residuals of the model so
far, adds the best, and fits all coefficients and variances again. No row is held out.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.basis import Basis
from bayes_tasks.classifiers.discriminative.log_linear import LogLinearSpec
from bayes_tasks.classifiers.discriminative.main_effects import FeatureGraph, MainEffects
from bayes_tasks.classifiers.discriminative.pair_evidence import PairScorer
from bayes_tasks.classifiers.discriminative.pair_selection import MAX_PAIRED_FEATURES, Pair
from bayes_tasks.classifiers.discriminative.smooth_effects import SmoothEffects
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.learning.structure.problem import Deadline
from bayes_tasks.learning.structure.search_options import SearchOptions

_MAX_PAIRS = 30
_MAX_ROUNDS = 3
# Pairs that share a feature may explain the same residuals, which only the next round can tell.
_MAX_NEW_PAIRS_PER_FEATURE = 2
# The number of pairs that pass the first screening, and that are scored exactly in each round.
_MAX_CANDIDATES = 200
_MAX_SCORED_PAIRS = 40
# A Bayes factor of 20.
_MIN_GAIN_NATS = 3.0
# Pairs and dependences get one table entry for each class and row, and at least this many rows.
_MIN_BUDGET_ROWS = 4096
# The rest of the entries are left for the edges that inform missing values.
_PAIR_BUDGET_FRACTION = 0.8
_MAX_ENTRIES_WITH_STRONG_PAIRS = 1 << 16


class _Round(NamedTuple):
    """The `pairs` that were added in one round, and the fitted `probabilities` before it."""

    pairs: list[Pair]
    probabilities: Floats


@dataclass(frozen=True, eq=False)
class ScorecardSelection:
    """The selected scorecard, and the steps that led to it."""

    spec: LogLinearSpec
    main_effects: MainEffects
    effects: SmoothEffects
    rounds: list[_Round]

    def refit_tables(self, train_mask: Mask) -> AdditiveTables:
        """Return the scorecard fitted to the rows in `train_mask`, with the pairs they support.

        A pair that is supported only with the other rows would bias the loss on those downwards.
        """
        train = self.effects.data.take_rows(train_mask)
        unsupported_pairs = []
        for pairs, probabilities in self.rounds:
            scorer = PairScorer(self.main_effects.feature_bases, train, probabilities[train_mask])
            gains = scorer.compute_evidence(np.array(pairs)).gains
            unsupported_pairs += [pairs[index] for index in np.flatnonzero(gains < _MIN_GAIN_NATS)]
        effects = self.effects.refit(train, unsupported_pairs)
        tables = effects.to_tables_with_intercept(self.spec.smooth_prior.used_features)
        return AdditiveTables.from_intercept(train.log_prior) + tables


def select_scorecard(main_effects: MainEffects, options: SearchOptions) -> ScorecardSelection:
    """Add pairs to `main_effects`, and build the graph within the constraints of `options`."""
    effects = main_effects.effects
    data = effects.data
    max_entries = data.class_count * max(data.row_count, _MIN_BUDGET_ROWS)
    scorer = PairScorer(main_effects.feature_bases, data, effects.probabilities)
    candidates = scorer.screen_pairs(_list_candidate_pairs(main_effects), _MAX_CANDIDATES)
    proposals = _propose_pairs(scorer, candidates)
    graph = FeatureGraph(main_effects, options, set(chain(*proposals)))

    pairs: list[Pair] = []
    rounds: list[_Round] = []
    deadline = Deadline(options.time_limit)
    while proposals and deadline.try_start_step(f"Fitting pair effects, round {len(rounds) + 1}"):
        tried_pairs = _limit_overlap(list(proposals))[: _MAX_PAIRS - len(pairs)]
        graph.connect_pairs(tried_pairs, _PAIR_BUDGET_FRACTION * max_entries)
        adjacency = graph.get_adjacency()
        new_pairs = [pair for pair in tried_pairs if adjacency[pair]]
        if not new_pairs:
            break
        rounds.append(_Round(new_pairs, effects.probabilities))
        pairs += new_pairs
        variances = effects.prior.variances
        new_variances = np.tile([[proposals[pair]] for pair in new_pairs], variances.shape[1])
        effects = SmoothEffects(
            Basis.from_features(main_effects.feature_bases, pairs),
            data,
            effects.positive_class,
            effects.prior._replace(variances=np.vstack([variances, new_variances])),
            effects.coefficients,
        )
        effects.tune_variances(round_count=2)
        if len(rounds) == _MAX_ROUNDS or len(pairs) == _MAX_PAIRS:
            break
        is_open = [tuple(pair) not in tried_pairs for pair in candidates.tolist()]
        candidates = candidates[is_open & np.isin(candidates, graph.used_features).all(axis=1)]
        scorer = PairScorer(main_effects.feature_bases, data, effects.probabilities)
        proposals = _propose_pairs(scorer, candidates)

    graph.connect_dependent_features(max_entries)
    # Without these edges, a row with a missing value would get an overconfident posterior.
    graph.connect_pairs(graph.list_strong_pairs(), _MAX_ENTRIES_WITH_STRONG_PAIRS)
    spec = LogLinearSpec(
        smooth_prior=main_effects.to_prior(graph, pairs, effects),
        initial_coefficients=effects.coefficients.tolist(),
        effect_variances=effects.prior.variances.tolist(),
        marginal_scale=effects.prior.marginal_scale,
        boosting_runs=[],
        kdb_structures=[],
        exponents=[1.0, 0.0, 0.0],
        parent_sets=graph.chordal_graph.parent_sets,
        parents=graph.chordal_graph.parents,
    )
    return ScorecardSelection(spec, main_effects, effects, rounds)


def _list_candidate_pairs(main_effects: MainEffects) -> Ints:
    """Return all pairs of the strongest free features, shape (pair_count, 2).

    Missing-value indicators are excluded, since a complete row must not depend on their pairs.
    """
    variables = main_effects.binning.variables
    indicators = main_effects.schema.indicator_indices
    features = [
        feature for feature in main_effects.free_features if variables[feature] not in indicators
    ]
    pairs = combinations(sorted(features[:MAX_PAIRED_FEATURES]), 2)
    return np.array(list(pairs), np.int64).reshape(-1, 2)


def _propose_pairs(scorer: PairScorer, candidates: Ints) -> dict[Pair, float]:
    """Return the prior variance of each of `candidates` that has enough evidence, best first."""
    if not len(candidates):
        return {}
    pairs = scorer.screen_pairs(candidates, _MAX_SCORED_PAIRS)
    gains, variances = scorer.compute_evidence(pairs)
    return {
        tuple(pairs[index].tolist()): float(variances[index])
        for index in np.argsort(-gains, kind="stable")
        if gains[index] >= _MIN_GAIN_NATS
    }


def _limit_overlap(pairs: list[Pair]) -> list[Pair]:
    """Return `pairs` without those that have a feature in too many of the earlier ones."""
    pair_counts: Counter[int] = Counter()
    kept_pairs = []
    for pair in pairs:
        if all(pair_counts[feature] < _MAX_NEW_PAIRS_PER_FEATURE for feature in pair):
            kept_pairs.append(pair)
            pair_counts.update(pair)
    return kept_pairs
