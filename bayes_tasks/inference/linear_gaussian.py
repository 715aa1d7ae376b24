"""Decomposition of conditional linear Gaussian networks (Lauritzen and Wermuth, 1989).

The endpoints of arcs between Gaussian variables are the *linear* variables. Their discrete parents
are *switches*, and the network without the linear variables is the *core*. Given the switches, the
linear variables are jointly normal and independent of the core. A row is therefore expanded into
one *case* for each state combination of its relevant unobserved switches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices, parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.elimination_order import flatten_ragged
from bayes_tasks.inference.kernels.regressions import (
    SAMPLE,
    RegressionBatch,
    Regressions,
    solve_regressions,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import count_moments

# Cases times variables: the limit for one row, and the approximate size of one batch.
MAX_CASE_ENTRIES = 1 << 26
CASE_ENTRIES_PER_BATCH = 1 << 20


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A network, split into its core and its linear variables.

    Attributes:
        core: The network in which each linear variable keeps its index, and has a single state.
        switch_children: For each switch, the indices of its children in `linear_variables`.
    """

    core: BayesNet
    regressions: Regressions
    switch_children: dict[int, list[int]]


@dataclass(frozen=True, eq=False)
class CaseBatch:
    """The cases of consecutive rows.

    Attributes:
        rows: The rows' range in their partition.
        case_offsets: The index of each row's first case.
        case_rows: The row of each case, relative to `rows.start`.
        partition: The cases, as evidence for the core.
        numeric_values: The values of the linear variables, shape (rows, variables).
        is_active: Whether each of those is observed or queried, or an ancestor of such a variable.
    """

    regressions: Regressions
    rows: slice
    case_offsets: Ints
    case_rows: Ints
    partition: Partition
    numeric_values: Floats
    is_active: Mask

    def run_kernel(
        self, mode: int, weights: Floats | None = None, noise: Floats | None = None
    ) -> RegressionBatch:
        """Run `solve_regressions` in `mode`. MOMENTS needs `weights`, and SAMPLE needs `noise`."""
        case_count = len(self.case_rows)
        variable_count = self.numeric_values.shape[1]
        moment_count = 0 if weights is None else self.regressions.moment_offsets[-1]
        batch = RegressionBatch(
            codes=np.array(self.partition.codes, np.int16, order="C"),
            case_rows=self.case_rows,
            numeric_values=self.numeric_values,
            is_active=self.is_active,
            weights=np.empty(0) if weights is None else weights,
            noise=np.empty((0, 0)) if noise is None else noise,
            log_densities=np.empty(case_count),
            means=np.empty((case_count, variable_count)),
            variances=np.empty((case_count, variable_count)),
            moments=np.zeros(moment_count),
        )
        solve_regressions(self.regressions, batch, mode)
        return batch

    def compute_log_totals(self, log_joints: Floats) -> Floats:
        """Return the log-sum-exp of `log_joints` over the cases of each row."""
        return np.logaddexp.reduceat(log_joints, self.case_offsets)

    def compute_case_posteriors(self, log_joints: Floats) -> Floats:
        """Return each case's posterior within its row, from `log_joints`; 0 in impossible rows."""
        log_totals = np.nan_to_num(self.compute_log_totals(log_joints), neginf=0)
        return np.exp(log_joints - log_totals[self.case_rows])

    def average_cases(self, case_posteriors: Floats, values: Floats) -> Floats:
        """Return each row's mean of `values`, (cases, columns), weighted by `case_posteriors`."""
        weights = case_posteriors[:, None]
        return np.add.reduceat(np.where(weights > 0, values, 0) * weights, self.case_offsets)

    def find_best_cases(self, scores: Floats) -> Ints:
        """Return the index of each row's case with the highest of `scores`."""
        return np.lexsort((-scores, self.case_rows))[self.case_offsets]


_decomposition_cache: WeakKeyDictionary[BayesNet, Decomposition] = WeakKeyDictionary()


def get_decomposition(network: BayesNet) -> Decomposition:
    """Return the decomposition of `network`, which is cached for its lifetime."""
    if network not in _decomposition_cache:
        _decomposition_cache[network] = _decompose_network(network)
    return _decomposition_cache[network]


def get_core_network(network: BayesNet) -> BayesNet:
    """Return the core of `network`, or `network` itself if it has no linear variables."""
    return get_decomposition(network).core if network.linear_variables else network


def count_cases(network: BayesNet, partition: Partition, queried: Sequence[int] = ()) -> Floats:
    """Return the number of cases in each row of `partition` for the posteriors of `queried`."""
    _, is_active = _extract_evidence(network, partition, queried)
    _, case_counts = _find_missing_switches(network, partition, is_active)
    return case_counts


def iterate_case_batches(
    network: BayesNet, partition: Partition, queried: Sequence[int] = ()
) -> Iterator[CaseBatch]:
    """Yield the cases of `partition` for the posteriors of `queried`, in batches.

    Raises:
        InputError: A row exceeds `MAX_CASE_ENTRIES`. This is raised before the first batch.
    """
    variable_count = len(network.variables)
    numeric_values, is_active = _extract_evidence(network, partition, queried)
    missing_switches, case_counts = _find_missing_switches(network, partition, is_active)
    if case_counts.max(initial=0) * variable_count > MAX_CASE_ENTRIES:
        raise InputError(
            f"Exact inference would enumerate {case_counts.max():.2g} state combinations of the "
            "Gaussian variables' discrete parents for one row; the limit is "
            f"{MAX_CASE_ENTRIES // variable_count:,}. Observe more of those parents, or use the "
            "inference method 'auto' or 'simulation'."
        )
    regressions = get_decomposition(network).regressions
    batch_indices = (case_counts.cumsum() - case_counts) * variable_count // CASE_ENTRIES_PER_BATCH
    _, batch_starts = np.unique(batch_indices, return_index=True)
    for start, stop in pairwise([*batch_starts.tolist(), partition.row_count]):
        rows = slice(start, stop)
        batch_case_counts = case_counts[rows].astype(np.int64)
        case_offsets = batch_case_counts.cumsum() - batch_case_counts
        case_rows = np.repeat(np.arange(stop - start), batch_case_counts)
        cases = partition.take_rows(start + case_rows)
        # A case's index within its row is a mixed-radix number with one digit per missing switch.
        combinations = np.arange(len(case_rows)) - case_offsets[case_rows]
        for switch, is_missing in missing_switches.items():
            expanded = np.flatnonzero(is_missing[rows][case_rows])
            quotients, states = np.divmod(combinations[expanded], network.cardinalities[switch])
            combinations[expanded] = quotients
            cases.codes[switch, expanded] = states
        yield CaseBatch(
            regressions, rows, case_offsets, case_rows, cases, numeric_values[rows], is_active[rows]
        )


def sample_linear_variables(
    network: BayesNet, evidence: Partition, completed_core: Partition, seed: int
) -> tuple[Partition, Floats]:
    """Sample the missing linear variables, given those in `evidence` and the `completed_core`.

    Returns:
        The completed rows, and each row's log density of its observed linear variables.
    """
    numeric_values, is_active = _extract_evidence(network, evidence, ())
    regressions = get_decomposition(network).regressions

    def sample_batch(rows: slice) -> RegressionBatch:
        one_case_per_row = np.arange(rows.stop - rows.start)
        cases = CaseBatch(
            regressions=regressions,
            rows=rows,
            case_offsets=one_case_per_row,
            case_rows=one_case_per_row,
            partition=completed_core.take_rows(rows),
            numeric_values=numeric_values[rows],
            is_active=is_active[rows],
        )
        noise = np.random.default_rng([seed, rows.start, 3]).normal(size=cases.numeric_values.shape)
        return cases.run_kernel(SAMPLE, noise=noise)

    rows_per_batch = CASE_ENTRIES_PER_BATCH // len(network.variables) + 1
    row_slices = make_slices(completed_core.row_count, rows_per_batch) or [slice(0, 0)]
    batches = parallel_map(sample_batch, row_slices)
    samples = np.hstack([batch.means.T for batch in batches])
    completed_values = dict(completed_core.numeric_values)
    completed_values.update(zip(network.linear_variables, samples, strict=True))
    log_densities = np.concatenate([batch.log_densities for batch in batches])
    return replace(completed_core, numeric_values=completed_values), log_densities


def _decompose_network(network: BayesNet) -> Decomposition:
    variables = list(network.variables)
    parents = list(network.parents)
    tables = list(network.tables)
    switch_children: dict[int, list[int]] = {}
    for linear_index, variable in enumerate(network.linear_variables):
        variables[variable] = Variable(network.names[variable], ("",))
        parents[variable] = ()
        tables[variable] = np.ones(1)
        for switch in network.get_discrete_parents(variable):
            switch_children.setdefault(switch, []).append(linear_index)
    core = BayesNet(tuple(variables), tuple(parents), tuple(tables))
    return Decomposition(core, _flatten_regressions(network), switch_children)


def _flatten_regressions(network: BayesNet) -> Regressions:
    linear_indices = {variable: index for index, variable in enumerate(network.linear_variables)}
    switch_lists = []
    member_lists = []
    flat_tables = []
    moment_counts = []
    for variable in network.linear_variables:
        switches = network.get_discrete_parents(variable)
        members = [variable, *network.get_gaussian_parents(variable)]
        table = network.tables[variable]
        expected_shape = (*(network.cardinalities[switch] for switch in switches), 1 + len(members))
        if table.shape != expected_shape:
            raise ValueError(
                f"The table of {network.names[variable]!r} has shape {table.shape}; "
                f"expected {expected_shape}."
            )
        log_peaks = -0.5 * np.log(2 * np.pi * table[..., 1:2])
        columns = [table[..., :2], log_peaks, table[..., 2:]]
        switch_lists.append(switches)
        member_lists.append([linear_indices[member] for member in members])
        flat_tables.append(np.concatenate(columns, axis=-1).ravel())
        moment_counts.append(log_peaks.size * count_moments(len(members)))
    switch_offsets, flat_switches = flatten_ragged(switch_lists)
    member_offsets, flat_members = flatten_ragged(member_lists)
    return Regressions(
        switch_offsets=switch_offsets,
        switches=flat_switches,
        cardinalities=np.array(network.cardinalities, np.int64),
        member_offsets=member_offsets,
        members=flat_members,
        table_offsets=np.cumsum([0, *map(len, flat_tables[:-1])]),
        values=np.concatenate(flat_tables),
        moment_offsets=np.cumsum([0, *moment_counts]),
    )


def _extract_evidence(
    network: BayesNet, partition: Partition, queried: Sequence[int]
) -> tuple[Floats, Mask]:
    """Return `CaseBatch.numeric_values` and `CaseBatch.is_active` for all rows of `partition`."""
    numeric_values = np.full((len(network.linear_variables), partition.row_count), np.nan)
    for linear_index, variable in enumerate(network.linear_variables):
        if variable in partition.numeric_values:
            values = partition.numeric_values[variable]
            is_observed = (partition.codes[variable] >= 0) & np.isfinite(values)
            np.copyto(numeric_values[linear_index], values, where=is_observed)
    is_active = ~np.isnan(numeric_values)
    is_active[np.isin(network.linear_variables, queried)] = True
    regressions = get_decomposition(network).regressions
    for child in reversed(range(len(is_active))):
        start, stop = regressions.member_offsets[child : child + 2]
        parents = regressions.members[start + 1 : stop]
        is_active[parents] |= is_active[child]
    return numeric_values.T.copy(), is_active.T.copy()


def _find_missing_switches(
    network: BayesNet, partition: Partition, is_active: Mask
) -> tuple[dict[int, Mask], Floats]:
    """Find the switches that each row of `partition` must enumerate.

    Returns:
        By switch, the rows in which it is missing and has an active child; and each row's number
        of cases.
    """
    missing_switches = {}
    case_counts = np.ones(partition.row_count)
    for switch, children in get_decomposition(network).switch_children.items():
        codes = partition.codes[switch]
        state_count = network.cardinalities[switch]
        # The kernel does not check bounds.
        if codes.max(initial=0) >= state_count:
            raise ValueError(f"The codes of {network.names[switch]!r} exceed its number of states.")
        is_missing = (codes < 0) & is_active[:, children].any(axis=1)
        missing_switches[switch] = is_missing
        case_counts[is_missing] *= state_count
    return missing_switches, case_counts
