"""Combining two graphs by exchanging the parent sets of regions in which they differ."""

from collections.abc import Sequence

from bayes_tasks.learning.structure.constraints import ParentSet
from bayes_tasks.learning.structure.scorer import FamilyScorer
from bayes_tasks.network.dag import Parents, find_ancestors


def merge_best_regions(scorer: FamilyScorer, incumbent: Parents, candidate: Parents) -> Parents:
    """Return the better of `incumbent` and `candidate`, with the other's higher-scoring regions.

    Ties go to `incumbent`, so that a graph changes only where the data supports a change.
    """
    if scorer.score_graph(candidate) > scorer.score_graph(incumbent) + scorer.tolerance:
        merged = list(candidate)
        donor = incumbent
        min_gain = -scorer.tolerance
    else:
        merged = list(incumbent)
        donor = candidate
        min_gain = scorer.tolerance
    for region in find_differing_regions(incumbent, candidate):
        gain = sum(
            scorer.score_family(child, donor[child]) - scorer.score_family(child, merged[child])
            for child in region
        )
        if gain > min_gain:
            merged = replace_region(merged, donor, region)
    return tuple(merged)


def find_differing_regions(first: Parents, second: Parents) -> list[list[int]]:
    """Return the variables whose parents differ between `first` and `second`, grouped into regions.

    A region is a connected component of the arcs that the two graphs orient in opposite directions.
    """
    opposed_neighbors = [
        [parent for parent in first[child] if child in second[parent]]
        + [parent for parent in second[child] if child in first[parent]]
        for child in range(len(first))
    ]
    regions: list[list[int]] = []
    assigned: set[int] = set()
    for variable in range(len(first)):
        if first[variable] != second[variable] and variable not in assigned:
            regions.append(sorted(find_ancestors(opposed_neighbors, [variable])))
            assigned.update(regions[-1])
    return regions


def replace_region(
    graph: Sequence[ParentSet], donor: Parents, region: Sequence[int]
) -> list[ParentSet]:
    """Return `graph` with the parents of `donor` in `region`, or unchanged if that is cyclic."""
    result = list(graph)
    for variable in region:
        result[variable] = donor[variable]
    has_cycle = any(variable in find_ancestors(result, result[variable]) for variable in region)
    return list(graph) if has_cycle else result
