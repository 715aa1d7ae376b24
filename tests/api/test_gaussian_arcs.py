"""Conditional linear Gaussian networks: structure, parameters, classification and files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayes_tasks import (
    BayesClassifier,
    InputError,
    Network,
    fit_parameters,
    hamming_distance,
    learn_structure,
    parameter_table,
    score_structure,
    update_parameters,
)
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.counting import counts
from bayes_tasks.learning.structure import gaussian_likelihood
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.search import SearchSettings
from bayes_tasks.network.storage import load_network, save_network
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from tests.learning.datasets import LazyPartition

TRUTH = Network.from_tables(
    {"kind": ["a", "b"], "x": None, "y": None, "z": None, "w": None},
    [("x", "z"), ("kind", "z"), ("y", "z"), ("z", "w")],
    {
        "kind": [0.4, 0.6],
        "x": [1, 1],
        "y": [-2, 4],
        "z": [[0, 1, 2, -1], [3, 0.25, 1, -0.5]],
        "w": [5, 1, 0.5],
    },
)
ROWS = TRUTH.sample(2000)
INCOMPLETE_ROWS = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.25)
GAUSSIAN = {"binning": "gaussian"}


def assert_same_tables(actual, expected, **tolerances):
    for name in expected.states:
        assert_allclose(actual.table(name), expected.table(name), **tolerances)


def test_coefficients_intervals_and_score_match_least_squares():
    rows = ROWS[["z", "w"]][:30]
    network = fit_parameters(rows, [("z", "w")], prior="none", **GAUSSIAN)
    regression = stats.linregress(rows.z, rows.w)
    variance = ((rows.w - regression.intercept - regression.slope * rows.z) ** 2).sum() / 28
    assert_allclose(network.table("w").iloc[0], [regression.intercept, variance, regression.slope])

    table = parameter_table(network).set_index("state")
    intervals = table.loc[["intercept", "slope of z"], ["lower", "upper"]]
    coefficients = np.array([[regression.intercept], [regression.slope]])
    standard_errors = np.array([[regression.intercept_stderr], [regression.stderr]])
    assert_allclose(intervals, coefficients + standard_errors * stats.t.ppf([0.05, 0.95], 28))

    expected_score = network.log_likelihood(rows).sum() - 5 * np.log(30) / 2
    assert score_structure(rows, network.dag, **GAUSSIAN) == pytest.approx(expected_score)


@pytest.mark.parametrize("method", ["anneal", "ges", "exact", "k2", "tpda", "bound_collapse"])
def test_search_recovers_gaussian_arcs(method):
    assert hamming_distance(learn_structure(ROWS, method, **GAUSSIAN), TRUTH.dag) == 0


def test_structural_em_recovers_gaussian_arcs():
    assert hamming_distance(learn_structure(INCOMPLETE_ROWS, **GAUSSIAN), TRUTH.dag) == 0


def test_constraints_apply_to_gaussian_parents():
    dag = learn_structure(ROWS, "hill_climb", max_parents=1, forbidden=["z -> w"], **GAUSSIAN)
    assert max(len(dag.parents(node)) for node in dag.nodes) == 1
    assert ("z", "w") not in dag.edges
    with pytest.raises(InputError, match="cannot be a parent of a discrete one"):
        learn_structure(ROWS, required=["x -> kind"], **GAUSSIAN)


@pytest.mark.slow
def test_em_and_gradient_ascent_converge_near_true_tables():
    settings = {"tol": 1e-11, "max_iter": 500, **GAUSSIAN}
    em_network = fit_parameters(INCOMPLETE_ROWS, TRUTH.dag, method="em", **settings)
    gradient_network = fit_parameters(INCOMPLETE_ROWS, TRUTH.dag, method="gradient", **settings)
    assert_same_tables(em_network, gradient_network, atol=2e-3)
    assert_same_tables(em_network, TRUTH, atol=0.15, rtol=0.08)
    unadjusted_widths = parameter_table(em_network).eval("upper - lower")
    adjusted_widths = parameter_table(em_network, INCOMPLETE_ROWS).eval("upper - lower")
    assert (adjusted_widths >= unadjusted_widths).all()
    assert adjusted_widths.sum() > 1.02 * unadjusted_widths.sum()


@pytest.mark.parametrize("rows", [ROWS, INCOMPLETE_ROWS], ids=["complete", "incomplete"])
@pytest.mark.slow
def test_large_offsets_lose_no_precision(rows, tmp_path):
    shifted_rows = rows.assign(x=rows.x + 1e9, z=rows.z - 3e9)
    assert learn_structure(shifted_rows, **GAUSSIAN) == learn_structure(rows, **GAUSSIAN)
    expected = update_parameters(fit_parameters(rows[:1000], TRUTH.dag, **GAUSSIAN), rows[1000:])
    shifted = fit_parameters(shifted_rows[:1000], TRUTH.dag, **GAUSSIAN)
    save_network(shifted.net, tmp_path)
    actual = update_parameters(Network(load_network(tmp_path), shifted.schema), shifted_rows[1000:])
    assert_allclose(actual.table("z").iloc[:, 1:], expected.table("z").iloc[:, 1:], rtol=1e-4)
    assert_allclose(actual.log_likelihood(shifted_rows), expected.log_likelihood(rows), atol=1e-3)
    assert_allclose(actual.arc_strength(), expected.arc_strength(), rtol=1e-3)


def test_value_whose_square_overflows_is_rejected():
    rows = ROWS.assign(x=np.where(ROWS.index == 7, -1e200, ROWS.x))
    message = r"column 'x' holds -1e\+200.*Rescale"
    with pytest.raises(InputError, match=message):
        learn_structure(rows, **GAUSSIAN)
    with pytest.raises(InputError, match=message):
        fit_parameters(rows, TRUTH.dag, **GAUSSIAN)
    with pytest.raises(InputError, match="finite number within"):
        TRUTH.query("z", {"x": 1e200})


def test_update_equals_single_fit():
    initial = fit_parameters(ROWS[:500], TRUTH.dag, **GAUSSIAN)
    expected = fit_parameters(ROWS, TRUTH.dag, **GAUSSIAN)
    assert_same_tables(update_parameters(initial, ROWS[500:]), expected)


def test_update_uses_network_without_counts_as_prior():
    assert_same_tables(update_parameters(TRUTH, ROWS[:5], prior_size=1e9), TRUTH, atol=1e-6)


def test_collinear_constant_and_rare_values_give_finite_tables():
    rows = ROWS[:40].assign(y=2 * ROWS.x[:40], w=3.0, kind=["a"] * 38 + ["b"] * 2)
    types = dict.fromkeys("xyzw", "gaussian")
    for prior in ("none", "adaptive"):
        network = fit_parameters(rows, TRUTH.dag, prior=prior, types=types)
        assert np.isfinite(network.log_likelihood(rows)).all()
        assert np.isfinite(parameter_table(network)[["lower", "upper"]]).all(axis=None)
    assert {"x", "y"} in map(set, learn_structure(rows, types=types).edges)


@pytest.mark.slow
def test_classifier_detects_class_that_only_changes_correlation():
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 1], 800)
    x = rng.normal(size=800)
    rows = pd.DataFrame({"x": x, "y": labels * x + rng.normal(0, 0.2, 800)})
    rows = rows.mask(rng.random(rows.shape) < 0.03)
    model = BayesClassifier("tan", data=GAUSSIAN, classifier={"intervals": 0.9})
    table = model.fit(rows[:500], labels[:500]).posterior_table(rows[500:], reasons=1)
    assert model.score(rows[500:], labels[500:]) > 0.87
    assert table["conflict"].notna().all()


@pytest.mark.parametrize("suffix", [".yaml", ".net"])
def test_slopes_round_trip_exactly_through_files(tmp_path, suffix):
    rows = ROWS.rename(columns={"x": "x: 1"})
    expected = fit_parameters(rows, [("x: 1", "z"), *TRUTH.edges[2:]], **GAUSSIAN)
    expected.write(tmp_path / f"network{suffix}")
    actual = Network.read(tmp_path / f"network{suffix}")
    assert actual.edges == expected.edges
    assert_same_tables(actual, expected, rtol=0)


def test_hugin_reader_parses_linear_mean_expressions(tmp_path):
    def read_table_row(mean):
        nodes = "continuous node A {} continuous node B {} continuous node C {}"
        roots = "potential (A) {data = normal (0, 1);} potential (B) {data = (normal (-1e-2, 1));}"
        path = tmp_path / "network.net"
        path.write_text(f"{nodes} {roots} potential (C | A B) {{data = normal ({mean}, 2);}}")
        return Network.read(path).table("C").iloc[0].tolist()

    assert read_table_row("1.5 + -2e-1 * B + A") == [1.5, 2, 1, -0.2]
    assert read_table_row("-A - 3") == [-3, 2, -1, 0]
    for invalid_mean, message in [
        ("A * B", "cannot parse"),
        ("1 2", "cannot parse"),
        ("2 * D", "a slope for 'D'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table_row(invalid_mean)


def test_scores_are_independent_of_gram_matrix_cache(monkeypatch):
    expected = score_structure(ROWS, TRUTH.dag, **GAUSSIAN)
    monkeypatch.setattr(gaussian_likelihood, "_MAX_GRAM_ENTRIES", 0)
    assert score_structure(ROWS, TRUTH.dag, **GAUSSIAN) == pytest.approx(expected, abs=1e-7)
    assert hamming_distance(learn_structure(ROWS, **GAUSSIAN), TRUTH.dag) == 0


def test_row_weights_equal_repeated_rows():
    weights = np.arange(300) % 7
    repeated = ROWS[:300].iloc[np.repeat(range(300), weights)]
    weighted = ROWS[:300].assign(n=weights)
    expected = score_structure(repeated, TRUTH.dag, **GAUSSIAN)
    assert score_structure(weighted, TRUTH.dag, weight="n", **GAUSSIAN) == pytest.approx(expected)
    network = fit_parameters(weighted, TRUTH.dag, weight="n", **GAUSSIAN)
    assert_same_tables(network, fit_parameters(repeated, TRUTH.dag, **GAUSSIAN))


def test_streamed_score_equals_in_memory_score(monkeypatch):
    monkeypatch.setattr(counts, "MAX_RESIDENT_VALUES", 0)
    _, data = encode_frame(ROWS, **GAUSSIAN)
    sources = [
        LazyPartition(data.partitions[0].take_rows(rows)) for rows in (slice(700), slice(700, None))
    ]
    problem = SearchProblem(Dataset(data.variables, sources), SearchSettings())
    assert problem.counter.is_streaming
    expected = score_structure(ROWS, TRUTH.dag, **GAUSSIAN)
    assert problem.scorer.score_graph(TRUTH.net.parents) == pytest.approx(expected, abs=1e-7)
