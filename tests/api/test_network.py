"""Queries of a `Network`: textbook examples, comparison with enumeration, and invalid input."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy, norm

from bayes_tasks import Network, fit_parameters
from bayes_tasks.core.errors import InputError
from tests import naive
from tests.inference.networks import make_grid_network, marginalize_joint

YES = "yes"


def make_binary_network(edges, **yes_probabilities):
    """Return a yes/no network from "parent child" `edges` and each P(yes | parents)."""
    tables = {
        name: np.stack([probability, 1 - np.array(probability)], axis=-1)
        for name, probability in yes_probabilities.items()
    }
    return Network.from_tables(dict.fromkeys(tables, (YES, "no")), map(str.split, edges), tables)


def query_yes(network, variable, *observed):
    """Return the probability that `variable` is yes, given that all of `observed` are."""
    return network.query(variable, dict.fromkeys(observed, YES))[YES]


@pytest.fixture
def burglary():
    return make_binary_network(
        ["burglary alarm", "earthquake alarm", "alarm john", "alarm mary"],
        burglary=0.001,
        earthquake=0.002,
        alarm=[[0.95, 0.95], [0.29, 0.001]],
        john=[0.9, 0.05],
        mary=[0.7, 0.01],
    )


@pytest.fixture
def gaussian_mixture():
    states = {"species": "ab", "length": None}
    tables = {"species": [0.5, 0.5], "length": [[15, 4], [12, 4]]}
    return Network.from_tables(states, [("species", "length")], tables)


def test_football_posterior_matches_textbook():
    network = make_binary_network(["wins hosts"], wins=0.35, hosts=[0.75, 0.3])
    assert query_yes(network, "wins", "hosts") == pytest.approx(0.573770, abs=1e-6)


def test_heart_disease_posteriors_match_textbook():
    network = make_binary_network(
        [
            "exercise disease",
            "diet disease",
            "disease high",
            "diet burn",
            "burn pain",
            "disease pain",
        ],
        exercise=0.7,
        diet=0.25,
        disease=[[0.25, 0.45], [0.55, 0.75]],
        high=[0.85, 0.2],
        burn=[0.2, 0.85],
        pain=[[0.8, 0.4], [0.6, 0.1]],
    )
    assert query_yes(network, "disease") == pytest.approx(0.49)
    assert query_yes(network, "high") == pytest.approx(0.5185)
    assert query_yes(network, "disease", "high") == pytest.approx(0.803279, abs=1e-6)
    actual = query_yes(network, "disease", "high", "diet", "exercise")
    assert actual == pytest.approx(0.586207, abs=1e-6)


def test_burglary_posteriors_match_textbook(burglary):
    given = {"john": YES, "mary": YES, "alarm": YES, "burglary": "no", "earthquake": "no"}
    assert burglary.probability(given) == pytest.approx(0.000628111, rel=1e-5)
    assert query_yes(burglary, "burglary", "john") == pytest.approx(0.0164438, rel=1e-5)
    assert query_yes(burglary, "burglary", "john", "mary") == pytest.approx(0.286323, rel=1e-5)
    assert query_yes(burglary, "john", "burglary") == pytest.approx(0.8575)
    assert query_yes(burglary, "burglary", "alarm") == pytest.approx(0.376026, rel=1e-5)
    explained_away = query_yes(burglary, "burglary", "alarm", "earthquake")
    assert explained_away == pytest.approx(0.00326842, rel=1e-5)


@pytest.mark.parametrize(
    "edges",
    [
        ["cloudy sprinkler", "cloudy rain", "sprinkler wet", "rain wet"],
        ["smokes bronchitis", "smokes cancer", "cancer xray", "bronchitis tired", "cancer tired"],
    ],
)
@pytest.mark.slow
def test_every_method_matches_enumeration_on_loopy_network(edges):
    rng = np.random.default_rng(0)
    arcs = [edge.split() for edge in edges]
    names = list(dict.fromkeys(name for arc in arcs for name in arc))
    shapes = {name: [2 for _, child in arcs if child == name] for name in names}
    tables = {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()}
    network = make_binary_network(edges, **tables)
    codes = [-1] * (len(names) - 1) + [0]
    expected = naive.compute_posterior(naive.compute_joint(network.net), codes, 1)
    given = {names[-1]: YES}
    for settings in ({"method": "clustering"}, {"method": "conditioning", "memory_cells": 6}):
        actual = network.query(names[1], given, **settings)
        assert_allclose(actual, expected)
        assert not actual.attrs["approximate"]
    for sampler in ("forward", "likelihood_weighting", "gibbs"):
        actual = network.query(names[1], given, method="simulation", sampler=sampler)
        assert actual.attrs["approximate"]
        assert "approximate" in actual.name
        assert abs(actual[YES] - expected[0]) < 4 * actual.attrs["standard_error"][0] < 0.05


def test_gaussian_decision_boundary_and_bayes_error_match_textbook(gaussian_mixture):
    assert_allclose(gaussian_mixture.query("species", {"length": 13.5}), [0.5, 0.5])
    assert gaussian_mixture.bayes_error("species") == pytest.approx(0.226627, abs=1e-6)
    moments = gaussian_mixture.query("length").to_dict()
    assert moments == pytest.approx({"mean": 13.5, "variance": 6.25})


def test_bayes_error_of_several_gaussians_has_standard_error():
    normals = [[0, 1], [1, 1]]
    tables = {"c": [0.5, 0.5], "x": normals, "y": normals}
    network = Network.from_tables({"c": "ab", "x": None, "y": None}, ["cx", "cy"], tables)
    error_rate = network.bayes_error("c")
    assert abs(error_rate - norm.cdf(-(0.5**0.5))) < 4 * error_rate.standard_error < 0.002
    assert "approximate" in str(error_rate)
    assert network.bayes_error("c", using=["x"]) == pytest.approx(norm.cdf(-0.5), abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_queries_with_hard_and_soft_evidence_match_enumeration(seed):
    network = Network(naive.make_random_network(seed))
    likelihood = np.arange(network.net.cardinalities[1]) * 1.5 + 0.5
    given = {"x0": "s1", "x1": dict(zip(network.states["x1"], likelihood, strict=True))}
    prior = naive.compute_joint(network.net)
    joint = naive.apply_evidence(prior, [1, -1, -1, -1, -1, -1])
    joint = joint * likelihood.reshape(-1, 1, 1, 1, 1)
    assert network.probability(given) == pytest.approx(joint.sum())

    posterior = joint / joint.sum()
    expected = marginalize_joint(posterior, [4, 1, 0]).ravel()
    assert_allclose(network.query(["x4", "x1", "x0"], given), expected)
    for name, marginal in network.marginals(network.states, given).items():
        assert_allclose(marginal, marginalize_joint(posterior, [int(name[1])]))

    mode = np.unravel_index(posterior.argmax(), posterior.shape)
    states, probability = network.most_probable(given)
    assert states == {f"x{index}": f"s{mode[index]}" for index in range(1, 6)}
    assert probability == pytest.approx(posterior.max())

    for name, row in network.sensitivity("x3", given).iterrows():
        pair = marginalize_joint(posterior, [3, int(name[1])])
        bits = entropy(pair.ravel(), np.outer(pair.sum(1), pair.sum(0)).ravel(), base=2)
        assert list(row) == pytest.approx([bits, bits / entropy(pair.sum(1), base=2)], abs=1e-12)
    assert network.bayes_error("x2") == pytest.approx(1 - prior.max(axis=2).sum())
    assert network.probability({"x5": ["s0", "s1"]}) == pytest.approx(prior[..., :2].sum())


def test_standard_error_of_simulated_joint_matches_observed_error():
    network = Network(make_grid_network(3))
    given = {"x8": "0"}
    exact = network.query(["x0", "x4"], given)
    estimates = [
        network.query(["x0", "x4"], given, method="simulation", samples=400, seed=seed)
        for seed in range(80)
    ]
    reported_error = np.mean([estimate.attrs["standard_error"] for estimate in estimates], axis=0)
    observed_error = np.sqrt(np.mean((np.array(estimates) - exact.array) ** 2, axis=0))
    assert_allclose(observed_error, reported_error, rtol=0.3)


def test_d_separation_matches_conditional_independence():
    network = Network(naive.make_random_network(2, variable_count=5, max_parents=2))
    joint = naive.compute_joint(network.net)
    outcomes = set()
    for (first, second), given in product(combinations(range(5), 2), range(5)):
        if given in (first, second):
            continue
        p = marginalize_joint(joint, [first, second, given])
        is_independent = np.allclose(p * p.sum((0, 1)), p.sum(1)[:, None] * p.sum(0), atol=1e-12)
        assert network.d_separated(f"x{first}", f"x{second}", [f"x{given}"]) == is_independent
        outcomes.add(is_independent)
    assert outcomes == {True, False}


def test_markov_blanket_includes_children_and_their_parents(burglary):
    assert burglary.markov_blanket("burglary") == ["earthquake", "alarm"]


def test_posterior_matches_columns_by_name_and_treats_unknown_states_as_missing(burglary):
    data = pd.DataFrame(
        {"note": 1, "Mary": [YES, None, "perhaps"], "john": YES, "burglary": "no"}, index=[7, 8, 9]
    )
    posterior = burglary.posterior(data, "burglary")
    assert list(posterior.index) == [7, 8, 9]
    assert list(posterior) == [YES, "no"]
    assert_allclose(posterior[YES], [0.286323, 0.0164438, 0.0164438], rtol=1e-5)
    expected = burglary.probability({"john": YES, "burglary": "no"}, log=True)
    assert_allclose(burglary.log_likelihood(pa.table(data))[1:], expected)


def test_simulated_posterior_reports_standard_errors(burglary):
    posterior = burglary.posterior({"john": [YES, "no"]}, "mary", method="simulation")
    assert posterior.attrs["approximate"] == [True, True]
    error = abs(posterior[YES][0] - query_yes(burglary, "mary", "john"))
    assert error < 4 * posterior.attrs["standard_error"][0]


def test_impossible_evidence_gives_nan_in_batch_and_error_in_query():
    network = make_binary_network(["a b", "b c"], a=0.5, b=[1, 0], c=[0.9, 0.2])
    data = pd.DataFrame({"a": [YES, YES], "b": ["no", YES]})
    assert_allclose(network.posterior(data, "c"), [[np.nan, np.nan], [0.9, 0.1]])
    given = {"a": YES, "b": "no"}
    assert network.probability(given) == 0
    for method in (network.query, network.sensitivity):
        with pytest.raises(InputError, match="probability zero"):
            method("c", given)
    with pytest.raises(InputError, match="probability zero"):
        network.most_probable(given)


def test_posterior_marginalizes_absent_columns_in_long_chain():
    tables = {"n0": 0.5} | {f"n{index}": (0.999, 0.001) for index in range(1, 400)}
    edges = [f"n{index} n{index + 1}" for index in range(399)]
    network = make_binary_network(edges, **tables)
    posterior = network.posterior(pd.DataFrame({"n399": [YES]}), "n0")
    assert posterior[YES][0] == pytest.approx(0.5 + 0.998**399 / 2)


def test_impute_preserves_observed_values_and_index(burglary):
    data = pd.DataFrame({"alarm": [YES, "no"], "john": [None, YES], "id": [3, 4]}, index=["p", "q"])
    imputed = burglary.impute(data, marks=True)
    assert imputed[list(data)].equals(data.fillna(YES))
    assert_allclose(imputed["john_fill_probability"], [0.9, np.nan])
    assert isinstance(burglary.impute(pa.table(data)), pa.Table)


def test_samples_are_reproducible_and_typed(gaussian_mixture):
    samples = gaussian_mixture.sample(20_000, seed=1)
    assert samples.equals(gaussian_mixture.sample(20_000, seed=1))
    assert list(samples["species"].cat.categories) == ["a", "b"]
    assert_allclose(samples.groupby("species", observed=True)["length"].mean(), [15, 12], atol=0.1)


def test_fitted_network_labels_states_with_training_types():
    data = pd.DataFrame({"size": [10, 10, 20, 20], "sold": [True, True, True, False]})
    network = fit_parameters(data, [("size", "sold")], prior="none")
    for size in (20, 20.0, "20", np.int8(20)):
        assert network.query("sold", {"size": size})[True] == pytest.approx(0.5)
    assert network.query("size", {"sold": False})[20] == pytest.approx(1)
    assert network.table("sold").loc[10, True] == 1


def test_write_and_read_round_trip(burglary, tmp_path):
    burglary.write(tmp_path / "burglary.bif")
    restored = Network.read(tmp_path / "burglary.bif")
    assert restored.dag == burglary.dag
    assert restored.table("alarm").equals(burglary.table("alarm"))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda network: network.query("burglar"), "Did you mean 'burglary'"),
        (
            lambda network: network.query("alarm", {"john": "yess"}),
            "no state 'yess'. Did you mean 'yes'",
        ),
        (lambda network: network.query("alarm", {"john": {YES: -1}}), "must not be negative"),
        (lambda network: network.query("alarm", {"john": {YES: "much"}}), "finite number"),
        (lambda network: network.query("alarm", ["john"]), "given"),
        (lambda network: network.query("alarm", metod="auto"), "Did you mean 'method'"),
        (lambda network: network.query(["alarm", "alarm"]), "distinct"),
        (lambda network: network.query([]), "names no variable"),
        (lambda network: network.d_separated("john", "mary", "john"), "only once"),
        (lambda network: network.posterior({"other": [1]}, "alarm"), "None of the columns"),
        (lambda network: network.sample(-1), "at least 0"),
        (
            lambda _: make_binary_network(["a b"], a=0.5, b=0.5),
            r"'b'.*shape \(2,\). Give it \(2, 2\)",
        ),
        (lambda _: make_binary_network([], a=1.5), "'a'.*between 0 and 1"),
        (lambda _: make_binary_network(["a b"], a=0.5), "No states are given for 'b'"),
    ],
)
def test_invalid_arguments_raise_input_error(burglary, invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call(burglary)


def test_query_results_share_no_mutable_state():
    network = make_binary_network(["a b"], a=0.2, b=[0.9, 0.1])
    first = network.query("a", {"b": YES})
    first.iloc[0] = 7
    first.index.name = "renamed"
    network.query("b")
    assert first.tolist() == pytest.approx([7, 4 / 13])
    second = network.query("a", {"b": YES})
    assert second.index.name == "a"
    assert second[YES] == pytest.approx(9 / 13)
