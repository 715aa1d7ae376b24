"""Structure searches: optimality, constraints, limits and determinism."""

import logging
import os
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.progress import subscribe_to_progress
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.elimination_order import compute_elimination_cost
from bayes_tasks.learning.counting import counts
from bayes_tasks.learning.structure import problem as problem_module
from bayes_tasks.learning.structure import search as search_module
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.search import (
    LOCAL_SEARCHES,
    SEARCHES,
    SearchSettings,
    search_structure,
)
from bayes_tasks.learning.structure.searches import dynamic_programming
from bayes_tasks.learning.structure.searches.hill_climb import (
    climb_to_local_optimum,
    run_hill_climbing,
)
from bayes_tasks.learning.structure.searches.trees import find_maximum_branching
from bayes_tasks.network.dag import Dag, sort_topologically
from bayes_tasks.network.equivalence import are_equivalent
from tests import naive
from tests.graphs import enumerate_dags
from tests.learning.datasets import LazyPartition, make_dataset

LEARNING_METHODS = [name for name in SEARCHES if name != "given"]


def sample_random_dataset(seed, variable_count=6, row_count=2000):
    return naive.sample_dataset(naive.make_random_network(seed, variable_count), row_count, seed)


def learn_graph(data, method, target=0, start=None, **settings):
    return search_structure(data, SearchSettings(method=method, **settings), target, start)


def make_scorer(data, **settings):
    return SearchProblem(data, SearchSettings(**settings)).scorer


@pytest.fixture
def disabled_annealing(monkeypatch):
    """Make the exact search find every family itself, without candidates from annealing."""
    monkeypatch.setattr(dynamic_programming, "run_annealing", lambda problem: problem.start)


@pytest.mark.usefixtures("disabled_annealing")
@pytest.mark.parametrize(("seed", "score"), list(enumerate(["bic", "aic", "bdeu", "k2", "bic"])))
@pytest.mark.slow
def test_exact_search_matches_enumeration_and_bounds_other_searches(seed, score):
    data = sample_random_dataset(seed, variable_count=5, row_count=60 * 3**seed)
    scorer = make_scorer(data, score=score)
    best_score = max(map(scorer.score_graph, enumerate_dags(5)))
    score_by_method = {
        method: scorer.score_graph(learn_graph(data, method, score=score))
        for method in LEARNING_METHODS
        if (method, score) != ("ges", "k2")
    }
    assert score_by_method["exact"] == pytest.approx(best_score, abs=1e-8)
    assert max(score_by_method.values()) <= best_score + 1e-8


@pytest.mark.usefixtures("disabled_annealing")
def test_exact_search_matches_enumeration_under_constraints_and_arc_priors():
    data = sample_random_dataset(7, variable_count=4, row_count=100)
    settings = {"required": ["x3 -> x1"], "max_parents": 2, "arc_priors": [("x0", "x2", 0.999999)]}
    scorer = make_scorer(data, **settings)
    allowed_dags = [dag for dag in enumerate_dags(4) if 3 in dag[1] and max(map(len, dag)) <= 2]
    best_score = max(map(scorer.score_graph, allowed_dags))
    graph = learn_graph(data, "exact", **settings)
    assert scorer.score_graph(graph) == pytest.approx(best_score, abs=1e-8)
    assert 0 in graph[2]


def test_exact_search_warns_when_parent_sets_are_truncated(monkeypatch, caplog):
    monkeypatch.setattr(dynamic_programming, "_MAX_FAMILIES", 100)
    learn_graph(sample_random_dataset(0), "exact")
    assert "every set of up to 2 parents" in caplog.text


def test_exact_search_rejects_too_many_variables():
    with pytest.raises(InputError, match="at most 25 variables"):
        learn_graph(make_dataset([2] * 26, np.zeros((26, 2))), "exact")


@pytest.mark.parametrize("seed", range(4))
def test_default_search_reaches_global_optimum(seed):
    data = sample_random_dataset(seed, variable_count=10, row_count=5000)
    scorer = make_scorer(data)
    expected = scorer.score_graph(learn_graph(data, "exact", max_parents=4))
    actual = scorer.score_graph(search_structure(data, SearchSettings(max_parents=4)))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("method", sorted(LOCAL_SEARCHES))
def test_local_search_returns_local_optimum(method):
    data = sample_random_dataset(3, variable_count=4)
    scorer = make_scorer(data)
    graph = learn_graph(data, method)
    for other in enumerate_dags(4):
        changed_arcs = set(list_arcs(graph)) ^ set(list_arcs(other))
        if len({frozenset(arc) for arc in changed_arcs}) == 1:
            assert scorer.score_graph(other) <= scorer.score_graph(graph) + 1e-6


@pytest.mark.parametrize("method", ["anneal", "ges", "exact", "tpda", "genetic"])
@pytest.mark.parametrize("seed", [1, 2, 5])
def test_search_finds_true_equivalence_class_in_large_sample_limit(method, seed):
    network = naive.make_random_network(seed, variable_count=6, max_parents=2)
    joint = naive.compute_joint(network)
    codes = np.indices(joint.shape, np.int16).reshape(joint.ndim, -1)
    data = Dataset(network.variables, [Partition(codes, weights=joint.ravel() * 1e8)])
    assert are_equivalent(Dag.from_parents(network.names, learn_graph(data, method)), network.dag)


@pytest.mark.parametrize("method", LEARNING_METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_search_satisfies_all_constraints(method, seed):
    data = sample_random_dataset(seed, variable_count=7)
    unconstrained_arcs = list_arcs(learn_graph(data, method))
    forbidden = [arc for arc in unconstrained_arcs[::2] if arc not in ((5, 1), (4, 1))]
    graph = learn_graph(
        data,
        method,
        start=((1, 2, 3), *[(6,)] * 5, ()),
        required=["x5 -> x1", "x4 -> x1"],
        forbidden=[(f"x{parent}", f"x{child}") for parent, child in forbidden],
        tiers=[["x3", "x4"], ["x2", "x6"]],
        max_parents=2,
        max_cells=27,
    )
    assert len(sort_topologically(graph)) == 7
    assert graph[1] == (4, 5)
    assert set(list_arcs(graph)).isdisjoint([*forbidden, (2, 3), (2, 4), (6, 3), (6, 4)])
    assert max(map(len, graph)) <= 2


@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_high_cardinality_tables_stay_within_max_cells(method):
    codes = np.random.default_rng(0).integers(1000, size=12_000)
    data = make_dataset([2, 1000, 1000, 1000], [codes % 2, codes, codes[::-1], (codes + 1) % 1000])
    graph = learn_graph(data, method, score="loglik", max_cells=5000, effort=0.1)
    assert list_arcs(graph)
    for child, parents in enumerate(graph):
        assert data.cardinalities[[*parents, child]].prod() <= 5000


def test_given_structure_over_max_cells_is_rejected_without_reading_rows():
    data = replace(make_dataset([1000] * 5, np.zeros((5, 1))), partitions=[None])
    with pytest.raises(InputError, match=r"'x4' .* 1,000,000,000,000,000 entries"):
        learn_graph(data, "given", edges=[(f"x{parent}", "x4") for parent in range(4)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"required": ["x0 -> x1", "x1 -> x0"]}, "cycle"),
        ({"required": ["x0 -> x1"], "forbidden": ["x0 -> x1"]}, "rules out"),
        ({"required": ["x0 -> x1"], "tiers": [["x1"], ["x0"]]}, "rules out"),
        ({"required": ["x0 -> x1"], "max_parents": 0}, "max_parents is 0"),
        ({"required": ["x0"]}, "not an arc"),
        ({"forbidden": ["x0 -> X1"]}, "Did you mean 'x1'"),
        ({"tiers": [["x0"], ["x0"]]}, "twice"),
        ({"method": "hillclimb"}, "Did you mean 'hill_climb'"),
        ({"score": "bde"}, "Did you mean 'bdeu'"),
        ({"score": "bd"}, "prior_network"),
        ({"method": "ges", "score": "k2"}, "equal for equivalent graphs"),
        ({"required": ["x0 -> x1"], "plan_budget": 3}, "Require fewer arcs"),
        ({"edges": ["x0 -> x1"]}, "Set method to 'given'"),
        ({"method": "tan"}, "Name its target"),
        ({"method": "given"}, "edges or network"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        search_structure(sample_random_dataset(0, 3, 10), SearchSettings.parse(settings))


def test_naive_bayes_warns_when_constraints_forbid_arcs_from_target(caplog):
    graph = learn_graph(sample_random_dataset(0, 3), "naive_bayes", tiers=[["x1", "x2"], ["x0"]])
    assert graph == ((), (), ())
    assert "no arc from the target" in caplog.text


def test_hill_climbing_crosses_plateau():
    data = sample_random_dataset(0, variable_count=4, row_count=5000)
    problem = SearchProblem(data, SearchSettings())
    final_score = problem.scorer.score_graph(run_hill_climbing(problem))
    plateau_score = problem.scorer.score_graph(climb_to_local_optimum(problem, problem.start))
    assert final_score > plateau_score + 1


def test_settings_round_trip_through_json():
    settings = SearchSettings(required=["a -> b"], tiers=[["a"]], arc_priors=[("a", "b", 0.9)])
    assert SearchSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize("method", ["hill_climb", "tan", "tpda"])
def test_graph_is_pruned_to_plan_budget(method):
    data = sample_random_dataset(1, variable_count=9, row_count=20_000)
    unpruned = learn_graph(data, method)
    budget = compute_elimination_cost(data.cardinalities, unpruned) * 2 // 3
    pruned = learn_graph(data, method, plan_budget=budget)
    assert compute_elimination_cost(data.cardinalities, pruned) <= budget
    assert set() < set(list_arcs(pruned)) < set(list_arcs(unpruned))


@pytest.mark.parametrize("method", [*sorted(LOCAL_SEARCHES), "exact", "tpda", "k2", "from_order"])
def test_time_limit_returns_best_graph_so_far(method, monkeypatch, caplog):
    data = sample_random_dataset(1, variable_count=9)
    scorer = make_scorer(data)
    final_score = scorer.score_graph(learn_graph(data, method, effort=0.1))
    # Each call to `monotonic` advances the time by one second.
    monkeypatch.setattr(problem_module, "time", SimpleNamespace(monotonic=count().__next__))
    messages = []
    with subscribe_to_progress(lambda message, fraction: messages.append(message)):
        graph = learn_graph(data, method, time_limit=2 if method == "k2" else 5)
    assert 0 < len(messages) <= 5
    assert scorer.score_graph([()] * 9) < scorer.score_graph(graph) != final_score
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_annealing_starts_no_round_after_the_time_limit(monkeypatch):
    monkeypatch.setattr(problem_module, "time", SimpleNamespace(monotonic=count().__next__))
    step_count = count()
    try_start_step = problem_module.Deadline.try_start_step

    def count_step(*arguments):
        assert next(step_count) < 200
        return try_start_step(*arguments)

    monkeypatch.setattr(problem_module.Deadline, "try_start_step", count_step)
    assert any(
        learn_graph(sample_random_dataset(1, variable_count=4), "anneal", effort=1e6, time_limit=50)
    )


@pytest.mark.parametrize("method", [name for name in LEARNING_METHODS if name != "naive_bayes"])
def test_gaussian_variable_becomes_leaf_under_its_true_parent(method):
    rng = np.random.default_rng(0)
    discrete_data = make_dataset([2] * 4, rng.integers(2, size=(4, 1000)))
    codes = np.vstack([discrete_data.partitions[0].codes, np.zeros(1000, np.int16)])
    values = 1e4 + rng.normal(3 * codes[2], 1)
    data = Dataset((*discrete_data.variables, Variable("g")), [Partition(codes, {4: values})])
    graph = learn_graph(data, method, score="bic")
    assert set(graph[4]) - {0} == {2}
    assert all(4 not in parents for parents in graph)


@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_search_handles_single_and_constant_variables(method):
    assert learn_graph(make_dataset([2], [[0, 1]]), method) == ((),)
    data = make_dataset([2, 1, 2], [[0, 1] * 20, [0] * 40, [0, 1] * 20])
    arcs = list_arcs(learn_graph(data, method))
    assert {0, 2} in map(set, arcs)
    assert len(arcs) == (2 if method in ("naive_bayes", "tan") else 1)


@pytest.mark.parametrize("method", ["hill_climb", "tan", "ges"])
def test_streamed_search_scores_as_high_as_in_memory_search(method, monkeypatch):
    data = sample_random_dataset(2, row_count=6000)
    in_memory_graph = learn_graph(data, method)
    sources = [
        LazyPartition(data.partitions[0].take_rows(slice(start, start + 2000)))
        for start in range(0, 6000, 2000)
    ]
    monkeypatch.setattr(counts, "MAX_RESIDENT_VALUES", 1000)
    monkeypatch.setattr(search_module, "_MAX_SAMPLE_VALUES", 18_000)
    streamed_graph = learn_graph(Dataset(data.variables, sources), method)
    scorer = make_scorer(data)
    assert scorer.score_graph(streamed_graph) >= scorer.score_graph(in_memory_graph) - 1e-6


@pytest.mark.parametrize("seed", range(20))
def test_maximum_branching_weight_matches_networkx(seed):
    rng = np.random.default_rng(seed)
    weights = np.where(rng.random((9, 9)) < 0.3, -np.inf, rng.normal(0.5, 1, (9, 9)))
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(
        (parent, child, weight)
        for (child, parent), weight in np.ndenumerate(weights)
        if parent != child and weight > 0
    )
    weights = np.column_stack([weights, np.zeros(9)])
    parents = find_maximum_branching(weights)
    branching = tuple((parent,) if parent < 9 else () for parent in parents)
    assert len(sort_topologically(branching)) == 9
    expected = nx.maximum_branching(graph).size("weight")
    assert weights[np.arange(9), parents].sum() == pytest.approx(expected)


@pytest.mark.slow
def test_result_is_independent_of_hash_seed_and_thread_count():
    methods = ["anneal", "genetic", "ges", "tpda"]
    expected = [learn_graph(sample_random_dataset(4, 8), method) for method in methods]
    script = (
        "import bayes_tasks.core.parallel as parallel; parallel.THREAD_COUNT = 1\n"
        "from bayes_tasks.learning.structure.search import SearchSettings, search_structure\n"
        "from tests.naive import make_random_network, sample_dataset\n"
        "data = sample_dataset(make_random_network(4, 8), 2000, 4)\n"
        f"print([search_structure(data, SearchSettings(method=name), 0) for name in {methods}])"
    )
    root = Path(__file__).parents[2]
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, env=environment)
    assert output.decode().strip() == str(expected)
