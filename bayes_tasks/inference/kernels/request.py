"""Inputs and outputs of the kernels: the query modes, the evidence and the result arrays."""

from typing import NamedTuple

from bayes_tasks.core.arrays import Codes, Floats, Ints, Mask

# Every mode except COST also computes the probability of the evidence.
COST, LIKELIHOOD, COUNTS, MARGINALS, DRAW, MAXIMIZE = range(6)


class KernelRequest(NamedTuple):
    """A query, expressed as arrays that the kernels can read.

    The *pivot* is a variable, such as the class, for each of whose states the likelihood is
    computed. Its code is 0 in every row, and each further state adds one stride in the tables.

    Attributes:
        mode: One of the modes above.
        max_entries: The maximum total size of the cliques of one component.
        pivot_strides: By family, the pivot's stride; 0 if the family does not contain the pivot.
        marginal_columns: By variable, its first column in `KernelOutput.marginals`, or -1.
        is_kept: By variable, whether to eliminate it even if it has no observed descendant.
        is_needed: By family. A component is skipped unless it contains a needed family.
    """

    mode: int
    max_entries: int
    pivot_strides: Ints
    marginal_columns: Ints
    is_kept: Mask
    is_needed: Mask


class EvidenceBlock(NamedTuple):
    """A copy of a few thousand rows. DRAW and MAXIMIZE fill in the missing `codes` in place."""

    codes: Codes  # (variables, rows)
    numeric_values: Floats  # (Gaussian variables, rows)
    weights: Floats  # (rows,)
    uniforms: Floats  # (variables, rows): uniform random numbers for DRAW.


class KernelOutput(NamedTuple):
    """The arrays in which the kernels accumulate their results."""

    pivot_log_factors: Floats  # (rows, pivot states): the log factors that depend on the pivot.
    shared_log_factors: Floats  # (rows,): the log factors that do not.
    costs: Floats  # (rows,): the clique entries of the components within `max_entries`.
    marginals: Floats  # (rows, columns)
    counts: Floats  # Same layout as `FlatTables.values`.
