"""Conditional tables among the features, ignoring the class, smoothed for sparse counts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.ndimage import gaussian_filter

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.information import compute_conditional_information
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.estimates import normalize_counts
from bayes_tasks.learning.parameters.priors import PriorSettings, build_priors
from bayes_tasks.network.dag import Parents

# The variable index of each axis of a table.
Scope = tuple[int, ...]

# An entry's ratio of observed to expected counts is shrunk towards 1 with the weight of this many
# rows, and of three times as many for each further parent.
_PSEUDO_COUNT = 0.5
# The kernel width over a numeric variable, as a fraction of its bins, before scaling by row count.
_BANDWIDTH = 0.3
# The weight of the `adaptive` prior in each parent configuration.
_PRIOR_ROWS_PER_STATE = 2.0


class FeatureTables(NamedTuple):
    """The initial table of each variable, and the pseudo-counts that EM adds to expected counts."""

    tables: list[Floats]
    priors: list[Floats]


def list_feature_scopes(
    target: int,
    parent_sets: Mapping[int, Scope],
    parents: Parents,
    monotone_variables: Collection[int],
) -> list[Scope]:
    """Return, for each variable, the scope of its table among the features: (*parents, it).

    No table depends on `target`, and none links one of `monotone_variables` to another feature,
    even along a required arc: either would add evidence that the effects do not contain.
    `parent_sets` and `parents` are as in `LogLinearSpec`.
    """
    independent_variables = {target, *monotone_variables}
    scopes = []
    for child, all_parents in enumerate(parents):
        candidates = () if child in independent_variables else parent_sets.get(child, all_parents)
        feature_parents = [parent for parent in candidates if parent not in independent_variables]
        scopes.append((*feature_parents, child))
    return scopes


def estimate_feature_tables(
    data: Dataset, scopes: Sequence[Scope], target: int, settings: PriorSettings
) -> FeatureTables:
    """Return the table of each variable's scope in `scopes`, from the available cases in `data`.

    A prior that `settings` names gives Dirichlet posterior means. `adaptive` gives back-off
    smoothing that also shares counts between neighbouring bins, and those tables as the means of
    the priors. The frequencies of `target` belong to the effects, and never take the named prior.
    """
    tables = _estimate_smoothed_tables(data, scopes)
    priors = [_PRIOR_ROWS_PER_STATE * table.shape[-1] * table for table in tables]
    if settings.prior != "adaptive":
        counts = tuple(count_families(data, scopes))
        feature_parents = tuple(scope[:-1] for scope in scopes)
        named_priors = build_priors(data.variables, feature_parents, counts, settings)
        for variable, prior in enumerate(named_priors):
            if variable != target:
                priors[variable] = prior
                tables[variable] = normalize_counts(prior + counts[variable])
    return FeatureTables(tables, priors)


def _estimate_smoothed_tables(data: Dataset, families: Sequence[Scope]) -> list[Floats]:
    """Return P(last variable | the others) for each of `families`.

    Each table is built up one parent at a time, the most informative parent first.
    """
    sorted_families = _sort_parents_by_information(data, families)
    prefixes = [
        (*family[:parent_count], family[-1])
        for family in sorted_families
        for parent_count in range(len(family))
    ]
    prefix_counts = iter(count_families(data, prefixes))
    tables = []
    for sorted_family, family in zip(sorted_families, families, strict=True):
        table = normalize_counts(next(prefix_counts) + 0.5)
        for parent_count in range(1, len(sorted_family)):
            prefix = (*sorted_family[:parent_count], sorted_family[-1])
            is_ordered = np.array([data.variables[index].bin_edges is not None for index in prefix])
            table = _add_parent_axis(table[..., None, :], next(prefix_counts), is_ordered)
        tables.append(table.transpose([sorted_family.index(variable) for variable in family]))
    return tables


def _sort_parents_by_information(data: Dataset, families: Sequence[Scope]) -> list[Scope]:
    """Return `families` with parents in descending order of mutual information with the child."""
    arcs = [(parent, family[-1]) for family in families for parent in family[:-1]]
    arc_counts = iter(count_families(data, arcs))
    sorted_families = []
    for *parents, child in families:
        offsets = np.array([0, data.cardinalities[child]])
        information = {
            parent: compute_conditional_information(next(arc_counts)[None], offsets)[0]
            for parent in parents
        }
        sorted_families.append((*sorted(parents, key=lambda parent: -information[parent]), child))
    return sorted_families


def _add_parent_axis(table: Floats, counts: Floats, is_ordered: Mask) -> Floats:
    """Return `table` times the smoothed ratio of `counts` to the counts that `table` predicts.

    Along the axes where `is_ordered` is true, neighbouring bins share their counts.
    """
    scott_factor = (counts.sum() + 1) ** (-1 / (counts.ndim + 4))
    widths = _BANDWIDTH * scott_factor * is_ordered * counts.shape
    observed = gaussian_filter(counts, widths)
    expected = gaussian_filter(counts.sum(axis=-1, keepdims=True) * table, widths)
    entries_per_window = np.maximum(np.sqrt(2 * np.pi) * widths, 1).prod()
    pseudo_count = _PSEUDO_COUNT * 3 ** (counts.ndim - 2) / entries_per_window
    return normalize_counts(table * (observed + pseudo_count) / (expected + pseudo_count))
