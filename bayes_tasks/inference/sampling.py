"""Forward sampling: each variable is sampled from its table, in topological order."""

from dataclasses import replace

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import make_slices, parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.engine import copy_row_block
from bayes_tasks.inference.kernels.flat_network import (
    FlatGraph,
    FlatTables,
    compute_log_density,
    get_flat_tables,
    get_layout,
    sample_state,
)
from bayes_tasks.inference.linear_gaussian import get_core_network, sample_linear_variables
from bayes_tasks.network.bayes_net import BayesNet

# Rows times variables.
_VALUES_PER_BLOCK = 100_000


def sample_network(network: BayesNet, row_count: int, seed: int = 0) -> Partition:
    """Return `row_count` independent samples from the joint distribution of `network`."""
    samples, _ = sample_forward(network, make_unobserved_rows(network, row_count), seed)
    return samples


def make_unobserved_rows(network: BayesNet, row_count: int = 1) -> Partition:
    """Return `row_count` rows in which every variable of `network` is missing."""
    codes = np.full((len(network.variables), row_count), MISSING, np.int16)
    numeric_values = {index: np.full(row_count, np.nan) for index in network.gaussian_variables}
    return Partition(codes, numeric_values)


def sample_forward(network: BayesNet, partition: Partition, seed: int) -> tuple[Partition, Floats]:
    """Sample each missing value of `partition` given its parents, ignoring its descendants.

    Linear variables are sampled jointly, given the observed linear variables.

    Returns:
        The completed rows, and each row's log weight: the log probability of its observed values,
        each given its parents (likelihood weighting; Fung and Chang, 1989).
    """
    if network.linear_variables:
        completed_core, log_weights = sample_forward(get_core_network(network), partition, seed)
        completed, log_densities = sample_linear_variables(network, partition, completed_core, seed)
        return completed, log_weights + log_densities
    layout = get_layout(network)
    tables = get_flat_tables(network)
    order = layout.adjacency.bottom_up_order[::-1].copy()
    codes = np.empty(partition.codes.shape, np.int16)
    gaussian_values = np.empty((len(network.gaussian_variables), partition.row_count))
    log_weights = np.zeros(partition.row_count)

    def sample_block(rows: slice) -> None:
        rng = np.random.default_rng([seed, rows.start, 2])
        block_codes, block_values = copy_row_block(network, partition, rows)
        uniforms = rng.random(np.count_nonzero(block_codes < 0))
        normals = rng.normal(size=block_values.shape)
        noise = (uniforms, normals)
        _sample_rows(
            layout.graph, tables, order, block_codes, block_values, noise, log_weights[rows]
        )
        codes[:, rows] = block_codes
        gaussian_values[:, rows] = block_values

    rows_per_block = _VALUES_PER_BLOCK // len(network.variables) + 1
    parallel_map(sample_block, make_slices(partition.row_count, rows_per_block))
    numeric_values = dict(partition.numeric_values)
    numeric_values.update(zip(network.gaussian_variables, gaussian_values, strict=True))
    return replace(partition, codes=codes, numeric_values=numeric_values), log_weights


@kernel
def _sample_rows(
    graph: FlatGraph,
    tables: FlatTables,
    topological_order: Ints,
    codes: Codes,
    numeric_values: Floats,
    noise: tuple[Floats, Floats],
    log_weights: Floats,
) -> None:
    """Fill the missing `codes` and `numeric_values`, and add the observed ones to `log_weights`."""
    members, strides = graph.members, graph.strides
    values = tables.values
    uniforms, normals = noise
    uniform_index = 0
    for variable in topological_order:
        first_member = graph.member_offsets[variable]
        child_member = graph.member_offsets[variable + 1] - 1
        table_offset = graph.table_offsets[variable]
        state_count = graph.cardinalities[variable]
        state_stride = strides[child_member]
        gaussian_index = graph.gaussian_indices[variable]
        for row in range(codes.shape[1]):
            entry = table_offset
            for member in range(first_member, child_member):
                entry += codes[members[member], row] * strides[member]
            code = codes[variable, row]
            if gaussian_index < 0 and code < 0:
                uniform = uniforms[uniform_index]
                uniform_index += 1
                codes[variable, row] = sample_state(
                    values, entry, state_count, state_stride, uniform
                )
            elif gaussian_index < 0:
                log_weights[row] += tables.log_values[entry + code * state_stride]
            elif code < 0:
                deviation = np.sqrt(values[entry + 1]) * normals[gaussian_index, row]
                numeric_values[gaussian_index, row] = values[entry] + deviation
                codes[variable, row] = 0
            else:
                x = numeric_values[gaussian_index, row]
                log_weights[row] += compute_log_density(values, entry, x)
