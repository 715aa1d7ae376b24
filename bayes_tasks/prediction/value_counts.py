"""Count a batch's values and sum their log marginals, in one pass that needs no inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import MISSING, UNSEEN, Codes, Floats, Ints, as_read_only
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import make_slices, parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.information import compute_state_offsets
from bayes_tasks.inference.exact import compute_row_costs
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors, is_always_exact
from bayes_tasks.inference.prior_marginals import compute_gaussian_mixture, compute_prior_marginals
from bayes_tasks.inference.sampling import make_unobserved_rows
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.scoring_statistics import FIRST_STATE_INDEX

Counts = NDArray[np.int32]

_ROWS_PER_CHUNK = 65_536
# The running sums of this many rows stay in the CPU cache while every variable adds to them.
_ROWS_PER_BLOCK = 2048
# A Gaussian variable whose marginal mixes more normals than this leaves `conflict` empty.
_MAX_MIXTURE_COMPONENTS = 1000
# The table entries that computing the marginals may visit: about one second of work.
_MAX_MARGINAL_ENTRIES = 1 << 28


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """Counts of the feature values in one batch.

    Attributes:
        missing_counts: For each row, the number of columns without a value.
        unseen_counts: For each row, the number of columns with a value unseen in training.
        log_marginal_sums: For each row, the sum of the log marginal probabilities of its values.
        counts_by_variable: Laid out as `ScoringStatistics.value_counts`.
    """

    missing_counts: Counts
    unseen_counts: Counts
    log_marginal_sums: Floats
    counts_by_variable: list[list[int]]


class ValueCounter:
    """Counts the values of every variable of `network` except `target`.

    Args:
        marginals: Each variable's prior distribution.
        column_variables: One variable for each input column; only these add to a row's counts of
            missing and unseen values.
        bin_edges: By variable index, the edges at which numeric values are binned for counting.
    """

    def __init__(
        self,
        network: BayesNet,
        marginals: Sequence[Floats],
        target: int,
        column_variables: Sequence[int],
        bin_edges: Mapping[int, Sequence[float]],
    ) -> None:
        self._features = np.delete(np.arange(len(network.variables), dtype=np.int64), target)
        self._is_column = np.isin(self._features, column_variables)
        self._bin_edges = {index: np.array(edges, np.float64) for index, edges in bin_edges.items()}
        self._mixtures = {}
        log_marginals = []
        for index, (variable, marginal) in enumerate(
            zip(network.variables, marginals, strict=True)
        ):
            # Unseen and missing values contribute nothing. A Gaussian's density is added later.
            if variable.is_gaussian:
                mixture = compute_gaussian_mixture(network, index, _MAX_MIXTURE_COMPONENTS)
                self._mixtures[index] = mixture
                log_marginals.append(np.zeros(FIRST_STATE_INDEX + 1))
            else:
                with np.errstate(divide="ignore"):
                    log_marginals.append(np.append(np.zeros(FIRST_STATE_INDEX), np.log(marginal)))
        self._offsets = compute_state_offsets(np.array([len(logs) for logs in log_marginals]))
        self._log_marginals = np.concatenate(log_marginals)

    def count_values(self, partition: Partition) -> ValueCounts:
        """Return the counts of the values in `partition`, by row and by variable."""
        unobserved_counts = np.zeros((2, partition.row_count), np.int32)
        log_marginal_sums = np.zeros(partition.row_count)

        def count_chunk(rows: slice) -> Ints:
            return _count_codes(
                as_read_only(partition.codes),
                (rows.start, rows.stop),
                self._features,
                self._is_column,
                self._offsets,
                self._log_marginals,
                unobserved_counts,
                log_marginal_sums,
            )

        chunk_counts = parallel_map(count_chunk, make_slices(partition.row_count, _ROWS_PER_CHUNK))
        flat_counts = sum(chunk_counts, np.zeros(self._offsets[-1], np.int64)).tolist()
        counts = [flat_counts[start:stop] for start, stop in pairwise(self._offsets.tolist())]
        for index, edges in self._bin_edges.items():
            values = as_read_only(partition.numeric_values[index])
            counts[index][FIRST_STATE_INDEX:] = _count_by_bin(values, edges).tolist()
        for index, mixture in self._mixtures.items():
            values = as_read_only(partition.numeric_values[index])
            log_marginal_sums += _compute_log_densities(values, mixture)
        missing_counts, unseen_counts = unobserved_counts
        return ValueCounts(missing_counts, unseen_counts, log_marginal_sums, counts)


def compute_tractable_marginals(network: BayesNet, target: int) -> list[Floats]:
    """Return the prior distribution of each variable of `network`.

    If exact inference for all of them is too expensive, the cheapest are computed, that of `target`
    is sampled if necessary, and the rest are NaN. `conflict` is then empty, not approximate.
    """
    settings = InferenceSettings(max_cells=_MAX_MARGINAL_ENTRIES)
    if is_always_exact(network, settings):
        return compute_prior_marginals(network)
    no_evidence = make_unobserved_rows(network)
    variable_count = len(network.variables)
    costs = np.array(
        [compute_row_costs(network, no_evidence, [index])[0] for index in range(variable_count)]
    )
    by_cost = np.argsort(costs, kind="stable")
    tractable = by_cost[costs[by_cost].cumsum() <= _MAX_MARGINAL_ENTRIES]
    # A Gaussian variable has cardinality 0, and its marginal is a mean and a variance.
    marginals = [np.full(size or 2, np.nan) for size in network.cardinalities]
    for index in {target, *tractable.tolist()}:
        result = infer_posteriors(network, no_evidence, [index], settings)
        marginals[index] = result.probabilities[0][0]
    return marginals


@kernel
def _count_codes(
    codes: Codes,
    row_range: tuple[int, int],
    variables: Ints,
    is_column: NDArray[np.bool_],
    offsets: Ints,
    log_marginals: Floats,
    unobserved_counts: Counts,
    log_marginal_sums: Floats,
) -> Ints:
    """Return the counts of `codes` in `row_range`, with each variable's starting at its offset.

    Also adds each row's missing and unseen values to `unobserved_counts`, shape (2, row_count), and
    its log marginals to `log_marginal_sums`.
    """
    counts = np.zeros(offsets[-1], np.int64)
    for start in range(row_range[0], row_range[1], _ROWS_PER_BLOCK):
        stop = min(start + _ROWS_PER_BLOCK, row_range[1])
        missing_counts = unobserved_counts[0, start:stop]
        unseen_counts = unobserved_counts[1, start:stop]
        block_sums = log_marginal_sums[start:stop]
        for position, variable in enumerate(variables):
            block_codes = codes[variable, start:stop]
            first_state = offsets[variable] + FIRST_STATE_INDEX
            for row in range(len(block_codes)):
                entry = np.uint64(first_state + block_codes[row])
                counts[entry] += 1
                block_sums[row] += log_marginals[entry]
            if is_column[position]:
                for row in range(len(block_codes)):
                    missing_counts[row] += block_codes[row] == MISSING
                    unseen_counts[row] += block_codes[row] == UNSEEN
    return counts


@kernel
def _count_by_bin(values: Floats, bin_edges: Floats) -> Ints:
    """Return the number of `values` in each bin, ignoring NaN; a bin includes its lower edge."""
    counts = np.zeros(len(bin_edges) + 1, np.int64)
    for bin_index in range(len(counts)):
        lower_edge = bin_edges[bin_index - 1] if bin_index else -np.inf
        count_at_or_above = 0
        for row in range(len(values)):
            count_at_or_above += values[row] >= lower_edge
        counts[bin_index] = count_at_or_above
        if bin_index:
            counts[bin_index - 1] -= count_at_or_above
    return counts


@kernel
def _compute_log_densities(values: Floats, mixture: Floats) -> Floats:
    """Return the log density of `values` under `mixture`, rows of (weight, mean, variance).

    The result is 0 where a value is NaN.
    """
    log_densities = np.zeros(len(values))
    for component in range(len(mixture)):
        weight = mixture[component, 0]
        mean = mixture[component, 1]
        variance = mixture[component, 2]
        log_scale = np.log(weight) - np.log(2 * np.pi * variance) / 2
        for row in range(len(values)):
            if not np.isnan(values[row]):
                term = log_scale - (values[row] - mean) ** 2 / (2 * variance)
                log_densities[row] = np.logaddexp(log_densities[row], term) if component else term
    return log_densities
