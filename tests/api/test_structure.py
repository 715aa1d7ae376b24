"""The public functions that learn, score and weigh structures, mostly on textbook examples."""

from itertools import product
from math import exp

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from bayes_tasks import (
    Dag,
    InputError,
    Network,
    Pattern,
    arc_confidence,
    are_equivalent,
    fit_parameters,
    learn_structure,
    score_structure,
    weigh_structures,
)
from bayes_tasks.network.formats.files import write_network
from tests import naive
from tests.graphs import enumerate_dags
from tests.public_data import get_public_path

ARC = Dag([("X1", "X2")])
NO_ARC = Dag(nodes=["X1", "X2"])


def parse_digit_rows(text):
    """Return a frame with columns X1, X2... from `text`, in which each token is one row."""
    frame = pd.DataFrame([list(row) for row in text.split()], dtype="category")
    return frame.rename(columns=lambda index: f"X{index + 1}")


def sample_frame(network, row_count, missing_fraction=0.0):
    data = naive.sample_dataset(network, row_count, missing_fraction=missing_fraction)
    return pd.DataFrame(
        {
            variable.name: pd.Categorical.from_codes(codes, variable.states)
            for variable, codes in zip(network.variables, data.partitions[0].codes, strict=True)
        }
    )


def enumerate_weighted_rows(tables):
    """Return every row of some binary variables, with its expected count in 10^9 rows as `n`.

    `tables` maps each name to its parents and its probability of being true given their values.
    """
    frame = pd.DataFrame(product([True, False], repeat=len(tables)), columns=list(tables))
    weights = np.full(len(frame), 1e9)
    for name, (parents, table) in tables.items():
        probability = np.array(table)[tuple(1 - frame[parent].to_numpy(int) for parent in parents)]
        weights *= np.where(frame[name], probability, 1 - probability)
    return frame.assign(n=weights)


@pytest.fixture(scope="module")
def mostly_missing_frame():
    """Columns v and w agree in 90% of the rows, three are independent, and 60% are missing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(["a", "b"], (1000, 5)), columns=list("vwxyz"))
    frame["w"] = frame["v"].where(rng.random(1000) < 0.8, frame["w"])
    return frame.mask(rng.random(frame.shape) < 0.6)


def test_bdeu_score_equals_marginal_likelihood_with_and_without_arc():
    data = parse_digit_rows("11 12 11 22 11 21 11 22")
    for dag, expected in [(ARC, 7.21501e-6), (NO_ARC, 6.74650e-6)]:
        actual = exp(score_structure(data, dag, "bdeu", prior_size=4))
        assert actual == pytest.approx(expected, 1e-5)


def test_model_averaging_counts_each_equivalence_class_once():
    data = parse_digit_rows("11 12 11 22 11 21 11 22")
    dags, weights = zip(*weigh_structures(data, score="bdeu", prior_size=4), strict=True)
    assert are_equivalent(dags[0], ARC)
    assert dags[1] == NO_ARC
    assert weights == pytest.approx((0.516779, 0.483221), abs=1e-6)
    networks = [fit_parameters(data, dag, prior="bdeu", prior_size=4) for dag in dags]
    posteriors = [network.query("X2", given={"X1": "1"})["1"] for network in networks]
    assert np.dot(weights, posteriors) == pytest.approx(0.651007, abs=1e-6)


def test_weigh_structures_returns_most_probable_equivalence_classes():
    data = sample_frame(naive.make_random_network(0, 3), 30)
    dags = [Dag.from_parents(list(data), parents) for parents in enumerate_dags(3)]
    scores = {Pattern.of(dag): score_structure(data, dag, "bdeu") for dag in dags}
    expected_patterns = sorted(scores, key=lambda pattern: -scores[pattern])[:4]
    expected_weights = softmax([scores[pattern] for pattern in expected_patterns])
    actual = weigh_structures(data, score="bdeu", networks=4)
    assert [Pattern.of(dag) for dag, _ in actual] == expected_patterns
    assert [weight for _, weight in actual] == pytest.approx(expected_weights)


def test_equivalent_graphs_give_equal_likelihoods():
    data = parse_digit_rows("11 11 11 12 21 21 22")
    for dag in (ARC, Dag([("X2", "X1")])):
        network = fit_parameters(data, dag, prior="bdeu", prior_size=4)
        likelihoods = np.exp(network.log_likelihood(parse_digit_rows("11 12 21 22")))
        assert list(likelihoods) == pytest.approx([4 / 11, 2 / 11, 3 / 11, 2 / 11])
    data = parse_digit_rows("112 221 121 212 111 212 112")
    for arc in (("X1", "X2"), ("X2", "X1")):
        network = fit_parameters(data, Dag([arc, ("X1", "X3")]), prior="none")
        likelihoods = np.exp(network.log_likelihood(parse_digit_rows("111 222")))
        assert list(likelihoods) == pytest.approx([3 / 14, 2 / 21])


def test_causal_order_recovers_heart_disease_network():
    tables = {
        "exercise": ([], 0.7),
        "diet": ([], 0.25),
        "disease": (["exercise", "diet"], [[0.25, 0.45], [0.55, 0.75]]),
        "heartburn": (["diet"], [0.2, 0.85]),
        "pain": (["disease", "heartburn"], [[0.8, 0.6], [0.4, 0.1]]),
        "pressure": (["disease"], [0.85, 0.2]),
    }
    data = enumerate_weighted_rows(tables)
    expected = Dag((parent, name) for name, (parents, _) in tables.items() for parent in parents)
    for method in ("from_order", "k2"):
        assert learn_structure(data, method, order=list(tables), weight="n") == expected


def test_diagnostic_order_adds_two_arcs_to_burglary_network():
    data = enumerate_weighted_rows(
        {
            "burglary": ([], 0.001),
            "earthquake": ([], 0.002),
            "alarm": (["burglary", "earthquake"], [[0.95, 0.95], [0.29, 0.001]]),
            "john": (["alarm"], [0.9, 0.05]),
            "mary": (["alarm"], [0.7, 0.01]),
        }
    )
    order = ["mary", "john", "alarm", "burglary", "earthquake"]
    assert len(learn_structure(data, "from_order", weight="n").edges) == 4
    assert len(learn_structure(data, "from_order", order=order, weight="n").edges) == 6


def test_tan_with_aic_matches_bnclassify_on_car_dataset():
    cars = pd.read_csv(get_public_path("tables/car.csv"), dtype="category")
    smoothing = {"prior": "laplace", "prior_size": 0.01}
    dag = learn_structure(cars, "tan", "aic", target="class")
    network = fit_parameters(cars, dag, **smoothing)
    assert (len(dag.edges), network.net.free_parameter_count) == (9, 131)
    assert network.log_likelihood(cars).sum() == pytest.approx(-13280.39, abs=0.01)
    assert len(learn_structure(cars, "tan", target="class").edges) == 11

    folds = np.random.default_rng(0).permutation(len(cars)) % 10
    correct_count = 0
    for fold in range(10):
        train = cars[folds != fold]
        test = cars[folds == fold]
        network = fit_parameters(train, learn_structure(train, "tan", "aic", "class"), **smoothing)
        predictions = network.posterior(test, "class").idxmax(axis=1).to_numpy()
        correct_count += sum(predictions == test["class"])
    assert correct_count / len(cars) == pytest.approx(0.938, abs=0.01)


def test_structure_is_recovered_when_every_row_has_missing_value():
    data = sample_frame(naive.make_random_network(2, max_parents=2), 20_000)
    incomplete = data.mask(np.arange(len(data))[:, None] % 6 == np.arange(6))
    assert incomplete.dropna().empty
    assert are_equivalent(learn_structure(incomplete), learn_structure(data))


def test_isolated_column_is_kept_and_numeric_column_is_binned():
    rng = np.random.default_rng(0)
    size = rng.normal(size=2000)
    data = pd.DataFrame({"size": size, "large": size > 0, "noise": rng.choice(["a", "b"], 2000)})
    dag = learn_structure(data)
    assert dag.nodes == ["size", "large", "noise"]
    assert [set(arc) for arc in dag.edges] == [{"size", "large"}]


def test_given_method_reads_arcs_from_network_file(tmp_path):
    network = naive.make_random_network(0)
    write_network(network, tmp_path / "network.bif")
    data = sample_frame(network, 20, missing_fraction=0.2)
    assert learn_structure(data, "given", network=tmp_path / "network.bif") == network.dag


@pytest.mark.parametrize("method", ["naive_bayes", "selective_nb", "kdb", "tan"])
def test_classifier_methods_require_target_and_connect_it_to_informative_feature(method):
    data = parse_digit_rows("111 112 221 222 " * 30)
    assert ("X1", "X2") in learn_structure(data, method, target="X1").edges
    with pytest.raises(InputError, match="Name its target"):
        learn_structure(data, method)


def test_arc_confidence_is_high_for_collider_and_intermediate_for_weak_arc():
    data = enumerate_weighted_rows(
        {
            "a": ([], 0.5),
            "b": ([], 0.5),
            "c": (["a", "b"], [[0.9, 0.5], [0.5, 0.1]]),
            "weak": (["a"], [0.53, 0.47]),
        }
    )
    data["n"] /= 500_000
    confidence = arc_confidence(data, weight="n", method="exact", resamples=20)
    assert min(confidence["a", "c"], confidence["b", "c"]) > 0.9
    assert confidence.get(("c", "a"), 0) < 0.1
    assert 0.1 < confidence["a", "weak"] < 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "ensemble"}, "several networks"),
        ({"method": "kbd"}, "Did you mean 'kdb'"),
        ({"max_parent": 2}, "Did you mean 'max_parents'"),
        ({"target": "X3"}, "X3"),
    ],
)
def test_invalid_arguments_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        learn_structure(parse_digit_rows("11 22"), **settings)


@pytest.mark.slow
def test_only_true_arc_has_high_confidence_with_missing_values(mostly_missing_frame):
    confidence = arc_confidence(mostly_missing_frame, method="hill_climb", resamples=20)
    confident_arcs = {arc for arc, fraction in confidence.items() if fraction > 0.6}
    assert confident_arcs == {("v", "w"), ("w", "v")}


def test_bound_collapse_accepts_missing_values_and_equals_k2_without_them(mostly_missing_frame):
    assert learn_structure(mostly_missing_frame, "bound_collapse", "bic").edges == [("v", "w")]
    assert ("v", "w") in learn_structure(mostly_missing_frame, "bound_collapse").edges
    complete = Network(naive.make_random_network(1)).sample(2000)
    assert learn_structure(complete, "bound_collapse") == learn_structure(complete, "k2", "k2")
