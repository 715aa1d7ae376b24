"""Trees (Chow and Liu, 1968) and tree-augmented naive Bayes (Friedman et al., 1997)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.searches.naive_bayes import build_naive_bayes
from bayes_tasks.network.dag import Parents

Pair = tuple[int, int]


class _IncomingArcs(NamedTuple):
    """The best arc from each node into one component: its weight, and the member that it enters."""

    weights: Floats
    children: Ints


class _WeightedArc(NamedTuple):
    parent: int
    child: int
    weight: float


def build_chow_liu_tree(problem: SearchProblem) -> Parents:
    """Return the best graph with one parent per variable, rooted at `problem.target` if any."""
    return _add_best_tree(problem, problem.constraints.required, class_variable=None)


def build_tan(problem: SearchProblem) -> Parents:
    """Return naive Bayes for `problem`, plus the best tree over its features."""
    return _add_best_tree(problem, build_naive_bayes(problem, "tan"), problem.target)


def _add_best_tree(problem: SearchProblem, base: Parents, class_variable: int | None) -> Parents:
    """Return `base` plus the best tree over all variables except `class_variable`.

    If the option `score` is set, each arc must improve that score. Otherwise the tree maximises the
    log-likelihood and spans all the variables that it can.
    """
    variable_count = problem.variable_count
    scorer = problem.build_scorer("loglik")
    gains = np.array(scorer.compute_gains(list(enumerate(base))))
    if class_variable is not None:
        gains[class_variable] = -np.inf
        gains[:, class_variable] = -np.inf
    for child, parents in enumerate(base):
        if required := [parent for parent in parents if parent != class_variable]:
            gains[child] = -np.inf
            gains[child, required[0]] = scorer.total_weight * variable_count
    # Every root gives the same score. The target, or else the earliest column, wins that tie by
    # more than the rounding error.
    root_priorities = np.arange(variable_count, 0, -1.0)
    if problem.target is not None:
        root_priorities[problem.target] = variable_count + 1
    min_gain = scorer.tolerance if problem.options.score else -1
    root_weights = root_priorities * scorer.tolerance / 8 + min_gain
    tree_parents = find_maximum_branching(np.column_stack([gains, root_weights])).tolist()
    tree_arcs = [
        (parent, child) for child, parent in enumerate(tree_parents) if parent < variable_count
    ]
    return problem.constraints.build_graph([*list_arcs(base), *tree_arcs])


def build_spanning_forest(pairs: Iterable[Pair], node_count: int) -> tuple[list[Pair], list[Pair]]:
    """Take `pairs` in order; return those that join two trees, and those that close a cycle."""
    tree_labels = np.arange(node_count)
    forest_pairs: list[Pair] = []
    cycle_pairs: list[Pair] = []
    for x, y in pairs:
        if tree_labels[x] == tree_labels[y]:
            cycle_pairs.append((x, y))
        else:
            forest_pairs.append((x, y))
            tree_labels[tree_labels == tree_labels[y]] = tree_labels[x]
    return forest_pairs, cycle_pairs


def find_maximum_branching(weights: Floats) -> Ints:
    """Return the parent of each of n nodes in the directed forest of maximum weight; n for a root.

    This is the algorithm of Chu and Liu (1965) and Edmonds (1967), in O(n²).

    Args:
        weights: Shape (n, n + 1), indexed [child, parent]. The last column, which must be finite,
            is the weight of having no parent.
    """
    node_count = len(weights)
    # A component is a node, the virtual root `node_count`, or a contracted cycle.
    component_by_node = np.arange(node_count + 1)
    incoming = [
        _IncomingArcs(row, np.full(node_count + 1, child)) for child, row in enumerate(weights)
    ]
    incoming.append(incoming[0])  # A placeholder for the root, which is never read.
    best_arcs: dict[int, _WeightedArc] = {}
    enclosing_cycles: dict[int, int] = {}
    rooted_components = {node_count}
    for start in range(node_count):
        path = [int(component_by_node[start])]
        while (component := path[-1]) not in rooted_components:
            arc_weights, children = incoming[component]
            parent = int(np.where(component_by_node == component, -np.inf, arc_weights).argmax())
            best_arcs[component] = _WeightedArc(parent, int(children[parent]), arc_weights[parent])
            source = int(component_by_node[parent])
            if source in path:
                cycle = path[path.index(source) :]
                del path[-len(cycle) :]
                source = len(incoming)
                enclosing_cycles |= dict.fromkeys(cycle, source)
                component_by_node[np.isin(component_by_node, cycle)] = source
                incoming.append(_contract_cycle(cycle, incoming, best_arcs))
            path.append(source)
        rooted_components.update(path)
    return _expand_cycles(best_arcs, enclosing_cycles, node_count)


def _contract_cycle(
    cycle: list[int], incoming: list[_IncomingArcs], best_arcs: dict[int, _WeightedArc]
) -> _IncomingArcs:
    """Return the best arcs into `cycle`, each weighted net of the cycle's arc that it replaces."""
    weights = np.array([incoming[member].weights - best_arcs[member].weight for member in cycle])
    children = np.array([incoming[member].children for member in cycle])
    best_indices = weights.argmax(axis=0), np.arange(weights.shape[1])
    return _IncomingArcs(weights[best_indices], children[best_indices])


def _expand_cycles(
    best_arcs: dict[int, _WeightedArc], enclosing_cycles: dict[int, int], node_count: int
) -> Ints:
    """Return each node's parent from `best_arcs`, expanding the outermost components first.

    An arc into a component replaces those of the nested components that it enters.
    """
    parents = np.empty(node_count, np.int64)
    replaced_components: set[int] = set()
    for component in sorted(best_arcs, reverse=True):
        if component in replaced_components:
            continue
        arc = best_arcs[component]
        parents[arc.child] = arc.parent
        inner_component = arc.child
        while inner_component != component:
            replaced_components.add(inner_component)
            inner_component = enclosing_cycles[inner_component]
    return parents
