"""Probability bounds over all completions of the missing values, and Bound and Collapse estimates.

The bounds assume nothing about why values are missing (Ramoni and Sebastiani, 1997 and 2001).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import MISSING, Floats, Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.estimates import Tables, normalize_counts
from bayes_tasks.network.bayes_net import MAX_TABLE_ENTRIES


class _SplitCounts(NamedTuple):
    """The counts of one family, each in the shape of its table.

    Attributes:
        complete: The rows that observe the whole family.
        supporting: The incomplete rows that could be completed to the entry.
        opposing: The incomplete rows that could be completed to another state of the child under
            the entry's parent configuration.
    """

    complete: Floats
    supporting: Floats
    opposing: Floats


def count_with_missing_state(data: Dataset, families: Sequence[Sequence[int]]) -> list[Floats]:
    """Return the counts of `families` in `data`, with "missing" as each axis's extra last state."""
    for family in families:
        if np.prod(data.cardinalities[list(family)] + 1.0) > MAX_TABLE_ENTRIES:
            raise InputError(
                f"{data.names[family[-1]]!r} has too many parents to count each pattern of missing "
                "values. Give it fewer parents, or use EM."
            )
    variables = tuple(
        variable if variable.is_gaussian else Variable(variable.name, (*variable.states, "?"))
        for variable in data.variables
    )
    recoded = data.transform_partitions(partial(_encode_missing_as_state, data.cardinalities))
    return count_families(Dataset(variables, recoded.partitions), families)


def compute_probability_bounds(counts: Floats, prior: Floats | float) -> tuple[Floats, Floats]:
    """Return the minimum and maximum posterior mean of each table entry over all completions.

    With pseudo-counts a from `prior` and complete-case counts n, the lower bound is
    (a + n) / (Σ(a + n) + L) and the upper bound is (a + n + U) / (Σ(a + n) + U). U counts the
    incomplete rows that could be completed to the entry, and L those that could be completed to
    another state of the child. `counts` comes from `count_with_missing_state`.
    """
    complete, supporting, opposing = _split_counts(counts)
    alphas = prior + complete
    totals = alphas.sum(axis=-1, keepdims=True)
    lower = np.divide(
        alphas, totals + opposing, out=np.zeros(alphas.shape), where=totals + opposing > 0
    )
    upper = np.divide(
        alphas + supporting, totals + supporting, out=np.ones(alphas.shape), where=totals > 0
    )
    return lower, upper


def compute_collapsed_counts(
    data: Dataset, families: Sequence[Sequence[int]], priors: Sequence[Floats | float]
) -> Tables:
    """Return counts of `families` whose posterior means under `priors` are the collapsed estimates.

    This takes one pass over `data`. A Gaussian variable has no bounds, so it gets the moments of
    the rows in which its family is complete.
    """
    tables = []
    all_counts = count_with_missing_state(data, families)
    for family, counts, prior in zip(families, all_counts, priors, strict=True):
        if data.cardinalities[family[-1]]:
            tables.append(_collapse_bounds(counts, prior))
        else:
            tables.append(counts[(slice(-1),) * (counts.ndim - 1)])
    return tuple(tables)


def _collapse_bounds(counts: Floats, prior: Floats | float) -> Floats:
    """Return the counts whose posterior mean under `prior` is the Bound and Collapse estimate.

    The estimate mixes the extreme completions of `counts`, in which one state gets every row that
    it can, weighted by the complete-case estimates.
    """
    complete, supporting, _ = _split_counts(counts)
    alphas = prior + complete
    totals = alphas.sum(axis=-1, keepdims=True) + supporting
    weights = np.divide(
        normalize_counts(alphas), totals, out=np.zeros(alphas.shape), where=totals > 0
    )
    table = normalize_counts(alphas * weights.sum(axis=-1, keepdims=True) + weights * supporting)
    # The smallest sample size at which no entry falls below its complete-case count.
    min_sizes = np.divide(alphas, table, out=np.zeros(alphas.shape), where=table > 0)
    sample_sizes = min_sizes.max(axis=-1, keepdims=True)
    sample_sizes = np.where(sample_sizes > 0, sample_sizes, supporting.any(axis=-1, keepdims=True))
    return np.maximum(table * sample_sizes - prior, 0)


def _split_counts(counts: Floats) -> _SplitCounts:
    """Split `counts`, from `count_with_missing_state`, into complete and incomplete rows."""
    complete = counts[(slice(-1),) * counts.ndim]
    # A row whose parent is missing is compatible with every state of that parent.
    compatible = counts
    for axis in range(counts.ndim - 1):
        parent_observed, parent_missing = np.split(compatible, [-1], axis=axis)
        compatible = parent_observed + parent_missing
    child_observed = compatible[..., :-1] - complete
    child_missing = compatible[..., -1:]
    if complete.shape[-1] > 1:
        opposing = child_observed.sum(axis=-1, keepdims=True) - child_observed + child_missing
    else:
        opposing = np.zeros(complete.shape)
    return _SplitCounts(complete, child_observed + child_missing, opposing)


def _encode_missing_as_state(cardinalities: Ints, partition: Partition) -> Partition:
    missing_codes = np.where(cardinalities > 0, cardinalities, MISSING)
    missing_codes = missing_codes.astype(partition.codes.dtype)
    codes = np.where(partition.codes < 0, missing_codes[:, None], partition.codes)
    return replace(partition, codes=codes)
