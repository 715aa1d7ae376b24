"""Tests of Markov equivalence classes, against enumeration of all small DAGs."""

from collections import defaultdict
from itertools import combinations

import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.network.dag import Dag
from bayes_tasks.network.equivalence import Pattern, Pdag, are_equivalent, hamming_distance
from tests.graphs import enumerate_dags


def find_skeleton_and_colliders(dag):
    skeleton = frozenset(frozenset(arc) for arc in dag.edges)
    colliders = frozenset(
        (frozenset(pair), node)
        for node in dag.nodes
        for pair in combinations(dag.parents(node), 2)
        if frozenset(pair) not in skeleton
    )
    return skeleton, colliders


def enumerate_equivalence_classes(node_count):
    classes = defaultdict(list)
    for parents in enumerate_dags(node_count):
        dag = Dag.from_parents("abcd"[:node_count], parents)
        classes[find_skeleton_and_colliders(dag)].append(dag)
    return list(classes.values())


@pytest.mark.parametrize(("node_count", "dag_count", "pattern_count"), [(3, 25, 11), (4, 543, 185)])
def test_dag_and_pattern_counts_match_the_known_values(node_count, dag_count, pattern_count):
    graphs = [
        Dag.from_parents("abcd"[:node_count], parents) for parents in enumerate_dags(node_count)
    ]
    assert (len(graphs), len({Pattern.of(graph) for graph in graphs})) == (dag_count, pattern_count)


def test_pattern_orients_exactly_the_arcs_common_to_its_dags():
    for members in enumerate_equivalence_classes(4):
        (pattern,) = {Pattern.of(member) for member in members}
        assert set(pattern.arcs) == set.intersection(*(set(member.edges) for member in members))
        assert pattern.to_dag() in members


def test_required_arc_orients_the_arcs_common_to_the_consistent_dags():
    for members in enumerate_equivalence_classes(4):
        for parent, child in members[0].edges:
            consistent_arc_sets = [
                set(dag.edges) for dag in members if (parent, child) in dag.edges
            ]
            required_arcs = [("abcd".index(parent), "abcd".index(child))]
            arcs = Pdag.from_dag(members[0].to_parents("abcd"), required_arcs).arcs
            assert {("abcd"[a], "abcd"[b]) for a, b in arcs} == set.intersection(
                *consistent_arc_sets
            )


def test_hamming_distance_counts_the_pairs_on_which_patterns_differ():
    chain = Dag([("a", "b"), ("b", "c")])
    fork = Dag([("b", "a"), ("b", "c")])
    collider = Dag([("a", "b"), ("c", "b")])
    assert are_equivalent(chain, fork)
    assert not are_equivalent(chain, collider)
    assert hamming_distance(chain, collider) == 2
    assert hamming_distance(chain, Dag([("a", "b")])) == 1


def test_undirected_four_cycle_has_no_dag():
    square = Pattern(tuple("abcd"), (), (("a", "b"), ("b", "c"), ("c", "d"), ("a", "d")))
    with pytest.raises(InputError, match="No DAG"):
        square.to_dag()
