"""Enumeration of all DAGs on a few nodes, for exhaustive tests."""

from functools import cache
from itertools import combinations, permutations, product


@cache
def enumerate_dags(node_count):
    """Return every DAG on `node_count` nodes once, as tuples of sorted parent indices."""
    dags = set()
    for order in permutations(range(node_count)):
        predecessors = [sorted(order[: order.index(node)]) for node in range(node_count)]
        dags.update(product(*map(_list_subsets, predecessors)))
    return sorted(dags)


def _list_subsets(nodes):
    return [subset for size in range(len(nodes) + 1) for subset in combinations(nodes, size)]
