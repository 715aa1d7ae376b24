"""Low-latency posterior of one variable in one row.

For a small query, allocating the kernels' buffers takes far longer than running the kernels. This
module allocates them once per network, so that a query only writes its evidence into them.
"""

from collections.abc import Mapping
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from bayes_tasks.core.arrays import MISSING, Floats
from bayes_tasks.core.jit import bind_kernel_arguments
from bayes_tasks.inference.elimination_order import OrderingBuffers
from bayes_tasks.inference.engine import MAX_CLIQUE_ENTRIES
from bayes_tasks.inference.kernels.buckets import allocate_elimination_buffers
from bayes_tasks.inference.kernels.cliques import EliminationContext
from bayes_tasks.inference.kernels.components import allocate_search_buffers, find_components
from bayes_tasks.inference.kernels.elimination import eliminate_components
from bayes_tasks.inference.kernels.flat_network import get_flat_tables, get_layout
from bayes_tasks.inference.kernels.lookup import allocate_lookup_buffers, look_up_observed_families
from bayes_tasks.inference.kernels.request import (
    MARGINALS,
    EvidenceBlock,
    KernelOutput,
    KernelRequest,
)
from bayes_tasks.network.bayes_net import BayesNet


def compute_single_row_posterior(
    network: BayesNet, evidence: Mapping[int, int], target: int
) -> Floats | None:
    """Return P(`target` | `evidence`) in a discrete `network`. `evidence` maps variables to codes.

    Returns None if the caller must use `infer_posteriors`: when `evidence` is impossible, includes
    `target`, or needs more than `MAX_CLIQUE_ENTRIES`.
    """
    if target in evidence:
        return None
    pool = _engine_pools.setdefault(network, [])
    try:
        engine = pool.pop()  # This is atomic, so concurrent threads get separate engines.
    except IndexError:
        engine = _SingleRowEngine(network)
    posterior = engine.compute_posterior(evidence, target)
    pool.append(engine)
    return posterior


class _SingleRowEngine:
    """The three kernels of `solve_within_budget`, bound to the buffers of one row."""

    def __init__(self, network: BayesNet) -> None:
        layout = get_layout(network)
        tables = get_flat_tables(network)
        variable_count = len(network.variables)
        request = KernelRequest(
            mode=MARGINALS,
            max_entries=min(layout.elimination_cost, MAX_CLIQUE_ENTRIES),
            pivot_strides=layout.get_strides(None),
            marginal_columns=np.full(variable_count, -1),
            is_kept=np.zeros(variable_count, bool),
            is_needed=tables.has_zeros.copy(),
        )
        evidence = EvidenceBlock(
            codes=np.empty((variable_count, 1), np.int16),
            numeric_values=np.empty((0, 0)),
            weights=np.ones(1),
            uniforms=np.empty((0, 0)),
        )
        output = KernelOutput(
            pivot_log_factors=np.zeros((1, 1)),
            shared_log_factors=np.zeros(1),
            costs=np.zeros(1),
            marginals=np.zeros((1, max(network.cardinalities))),
            counts=np.empty(0),
        )
        self._cardinalities = network.cardinalities
        self._request = request
        self._codes = evidence.codes[:, 0]
        self._log_factors = output.shared_log_factors
        self._marginal = output.marginals[0]

        arrays = (layout.graph, tables, request, evidence, output)
        self._look_up_observed_families = bind_kernel_arguments(
            partial(look_up_observed_families, *arrays, *allocate_lookup_buffers(1, 1))
        )
        search_buffers, components = allocate_search_buffers(variable_count, 1, variable_count)
        search_inputs = (layout.adjacency, request, evidence.codes, output.shared_log_factors)
        self._find_components = bind_kernel_arguments(
            partial(find_components, *search_inputs, search_buffers, components)
        )
        buffers = allocate_elimination_buffers(variable_count, request.max_entries)
        context = EliminationContext(*arrays, *buffers)
        ordering_buffers = OrderingBuffers.allocate(variable_count)
        deferred = np.empty((variable_count, 3))
        self._eliminate_components = bind_kernel_arguments(
            partial(eliminate_components, context, ordering_buffers, components, deferred)
        )

    def compute_posterior(self, evidence: Mapping[int, int], target: int) -> Floats | None:
        """Return P(`target` | `evidence`), or None if it is impossible or exceeds the budget."""
        self._codes.fill(MISSING)
        self._marginal.fill(0)
        self._log_factors[0] = 0
        for variable, code in evidence.items():
            self._codes[variable] = code

        # Besides the target's component, only those with zeros matter: they can make the evidence
        # impossible.
        request = self._request
        was_needed = request.is_needed[target]
        request.marginal_columns[target] = 0
        request.is_kept[target] = True
        request.is_needed[target] = True
        self._look_up_observed_families()
        self._find_components()
        deferred_count = self._eliminate_components()
        request.marginal_columns[target] = -1
        request.is_kept[target] = False
        request.is_needed[target] = was_needed

        if deferred_count or self._log_factors[0] == -np.inf:
            return None
        return self._marginal[: self._cardinalities[target]].copy()


_engine_pools: WeakKeyDictionary[BayesNet, list[_SingleRowEngine]] = WeakKeyDictionary()
