"""Selection of the log-linear model's graph, terms and exponents on validation folds."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedData, BinnedFold
from bayes_tasks.classifiers.additive.boosting import grow_boosting_runs
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.classifiers.additive.random_kdb import (
    KdbStructure,
    fit_random_kdb,
    refit_kdb_structures,
)
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.basis import Basis
from bayes_tasks.classifiers.discriminative.log_linear import (
    LogLinearComponents,
    LogLinearSpec,
)
from bayes_tasks.classifiers.discriminative.main_effects import (
    MAX_TOTAL_ENTRIES,
    FeatureGraph,
    MainEffects,
)
from bayes_tasks.classifiers.discriminative.pair_selection import (
    Pair,
    find_interacting_pairs,
)
from bayes_tasks.classifiers.discriminative.smooth_effects import SmoothEffects
from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.progress import report_progress
from bayes_tasks.learning.structure.problem import Deadline
from bayes_tasks.learning.structure.search_options import SearchOptions

# The rest of the entries are left for the edges that inform missing values.
_INTERACTION_BUDGET_FRACTION = 0.7
# The table entries that an interaction may add for each class and each nat that it explains.
_ENTRIES_PER_INTERACTION_NAT = 250.0
_MAX_SMOOTH_PAIRS = 40
# From this many rows on, generative tables do not lower the loss.
MAX_GENERATIVE_ROWS = 5000
_MAX_KDB_PARENTS = 2
# For the smooth, boosted and generative components.
_PRIOR_EXPONENTS = np.array([0.35, 0.4, 0.3])
_EXPONENT_REGULARIZATION = 80.0


class LogLinearSelection(NamedTuple):
    """The selected model, and its fit to the training rows of each fold."""

    spec: LogLinearSpec
    fold_tables: list[AdditiveTables]


class _PairStructure(NamedTuple):
    """What the graph allows, by feature index.

    Attributes:
        adjacency: Which features may share a table. A monotone one is not even adjacent to itself.
        smooth_pairs: The pairs that get a smooth effect.
    """

    graph: FeatureGraph
    adjacency: Mask
    dependent_pairs: list[Pair]
    smooth_pairs: list[Pair]


def select_log_linear(
    folds: Folds, main_effects: MainEffects, options: SearchOptions
) -> LogLinearSelection:
    """Select the model on `folds`, to all of whose rows `main_effects` was fitted."""
    initial_effects = main_effects.effects
    data = initial_effects.data
    directions = main_effects.monotone_directions
    binned_folds = [data.split_rows(mask) for mask in folds.validation_masks]
    structure = _select_pairs(main_effects, options)

    report_progress("Fitting pair effects")
    effects = SmoothEffects(
        Basis.from_features(main_effects.feature_bases, structure.smooth_pairs),
        data,
        initial_effects.positive_class,
        initial_effects.prior,
        initial_effects.coefficients,
    )
    effects.tune_variances(round_count=2)
    effects.fit()

    # Boosting may not use monotone features, and takes their effects as a fixed offset.
    monotone_effects = effects.to_tables(directions.keys() & structure.graph.used_features)
    initial_model = AdditiveTables.from_intercept(data.log_prior) + monotone_effects
    boosted_by_fold = grow_boosting_runs(
        binned_folds,
        [initial_model] * len(binned_folds),
        structure.adjacency,
        options.seed,
        Deadline(options.time_limit),
    )

    def fit_fold(fold_index: int) -> tuple[KdbStructure, LogLinearComponents]:
        train = binned_folds[fold_index].train
        kdb_structure: KdbStructure = []
        generative = refit_kdb_structures(train, [])
        if data.row_count < MAX_GENERATIVE_ROWS:
            rng = np.random.default_rng([options.seed, fold_index])
            kdb_structure, generative = fit_random_kdb(
                train, structure.adjacency, rng, _MAX_KDB_PARENTS
            )
        train_mask = ~folds.validation_masks[fold_index]
        smooth = _refit_smooth_effects(effects, train, train_mask, main_effects, structure)
        boosted = monotone_effects + boosted_by_fold[fold_index]
        return kdb_structure, LogLinearComponents(smooth, boosted, generative)

    fold_results = parallel_map(fit_fold, range(len(binned_folds)))
    kdb_structures, components_by_fold = zip(*fold_results, strict=True)
    exponents = _fit_component_exponents(components_by_fold, binned_folds, data.log_prior)
    spec = LogLinearSpec(
        smooth_prior=main_effects.to_prior(structure.graph, structure.smooth_pairs, effects),
        initial_coefficients=effects.coefficients.tolist(),
        effect_variances=effects.prior.variances.tolist(),
        marginal_scale=effects.prior.marginal_scale,
        boosting_runs=[tables.families for tables in boosted_by_fold],
        kdb_structures=list(kdb_structures),
        exponents=exponents,
        parent_sets=structure.graph.chordal_graph.parent_sets,
        parents=structure.graph.chordal_graph.parents,
    )
    fold_tables = [
        components.combine(data.log_prior, exponents) for components in components_by_fold
    ]
    return LogLinearSelection(spec, fold_tables)


def _select_pairs(main_effects: MainEffects, options: SearchOptions) -> _PairStructure:
    """Grow the graph from the residuals and effect sizes of `main_effects`."""
    effects = main_effects.effects
    interacting_pairs = find_interacting_pairs(
        effects.data, effects.probabilities, main_effects.free_features
    )
    graph = FeatureGraph(main_effects, options, set(chain(*interacting_pairs)))
    max_entries = min(options.plan_budget or np.inf, MAX_TOTAL_ENTRIES)
    interaction_entries = _INTERACTION_BUDGET_FRACTION * max_entries
    graph.connect_priced_pairs(interacting_pairs, _ENTRIES_PER_INTERACTION_NAT, interaction_entries)
    graph.connect_pairs(graph.list_strong_pairs(), interaction_entries)
    dependent_pairs = graph.connect_dependent_features(max_entries)

    adjacency = graph.get_adjacency()
    distinct_pairs = dict.fromkeys([*interacting_pairs, *dependent_pairs])
    smooth_pairs = [pair for pair in distinct_pairs if adjacency[pair]][:_MAX_SMOOTH_PAIRS]
    return _PairStructure(graph, adjacency, dependent_pairs, smooth_pairs)


def _refit_smooth_effects(
    effects: SmoothEffects,
    train: BinnedData,
    train_mask: Mask,
    main_effects: MainEffects,
    structure: _PairStructure,
) -> AdditiveTables:
    """Return `effects` refitted to `train`, with only the pairs that `train` itself supports.

    A pair that is significant only with the validation rows would bias their loss downwards.
    """
    probabilities = main_effects.effects.probabilities[train_mask]
    interacting_pairs = find_interacting_pairs(train, probabilities, main_effects.free_features)
    supported_pairs = {*list(interacting_pairs)[:_MAX_SMOOTH_PAIRS], *structure.dependent_pairs}
    unsupported_pairs = [pair for pair in structure.smooth_pairs if pair not in supported_pairs]
    fold_effects = effects.refit(train, unsupported_pairs)
    return fold_effects.to_tables_with_intercept(structure.graph.used_features)


def _fit_component_exponents(
    components_by_fold: Sequence[LogLinearComponents],
    folds: Sequence[BinnedFold],
    log_prior: Floats,
) -> list[float]:
    """Return the exponent of each component, fitted on the validation rows of all `folds`."""
    logits_by_fold = [
        [component.compute_logits(fold.validation.bins) for component in components]
        for components, fold in zip(components_by_fold, folds, strict=True)
    ]
    exponents = fit_exponents(
        logits=np.hstack(logits_by_fold).transpose(0, 2, 1),
        offsets=log_prior[:, None],
        labels=np.hstack([fold.validation.labels for fold in folds]),
        weights=np.hstack([fold.validation.weights for fold in folds]),
        prior_exponents=_PRIOR_EXPONENTS,
        regularization=_EXPONENT_REGULARIZATION,
        max_iterations=30,
    )
    return exponents.tolist()
