"""Interventions, edits, conditional sampling and arc strengths of a `Network`."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import InputError, Network, fit_parameters, parameter_table, update_parameters
from tests import naive
from tests.api.test_gaussian_arcs import TRUTH as LINEAR_GAUSSIAN
from tests.inference.networks import marginalize_joint

BURGLARY = Network.read("data/networks/burglary.yaml")


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, 1000)
    ill = np.where(rng.random(1000) < age / 100, "yes", "no")
    return pd.DataFrame({"age": age, "dose": rng.gamma(2, size=1000), "ill": ill})


@pytest.fixture(scope="module")
def patient_network(patients):
    return fit_parameters(patients, [("age", "ill")], cuts={"age": [30, 60]})


@pytest.mark.parametrize("seed", range(4))
def test_intervention_matches_truncated_factorization(seed):
    network = Network(naive.make_random_network(seed, variable_count=5))
    for intervened, observed, target in list(permutations(range(5), 3))[seed::4]:
        operands = []
        for index, parents in enumerate(network.net.parents):
            table = network.net.tables[index]
            operands += [np.ones_like(table) if index == intervened else table, [*parents, index]]
        expected = np.einsum(*operands, [intervened, observed, target])[1, 0]
        given = {f"x{observed}": "s0"}
        do = {f"x{intervened}": "s1"}
        assert_allclose(network.query(f"x{target}", given, do=do), expected / expected.sum())
        assert network.probability(given, do=do) == pytest.approx(expected.sum())


def test_intervention_matches_pyagrum(tmp_path):
    gum = pytest.importorskip("pyagrum")
    network = Network(naive.make_random_network(3, variable_count=6))
    network.write(tmp_path / "network.xml")
    reference = gum.BayesNet()
    reference.loadBIFXML(str(tmp_path / "network.xml"))
    for cause, effect in permutations(network.states, 2):
        model = gum.CausalModel(reference)
        expected = gum.causalImpact(model, on=effect, doing=cause, values={cause: "s1"})[1]
        assert_allclose(network.query(effect, do={cause: "s1"}), expected.toarray(), atol=1e-6)


def test_gaussian_intervention_changes_only_descendants():
    marginals = LINEAR_GAUSSIAN.marginals(do={"z": 10})
    assert {name: list(marginal) for name, marginal in marginals.items()} == {
        "kind": pytest.approx([0.4, 0.6]),
        "x": pytest.approx([1, 1]),
        "y": pytest.approx([-2, 4]),
        "w": pytest.approx([10, 1]),
    }
    samples = LINEAR_GAUSSIAN.sample(4000, do={"z": 10})
    assert_allclose(samples[["x", "z", "w"]].mean(), [1, 10, 10], atol=0.06)


@pytest.mark.parametrize(
    ("given", "do", "message"),
    [
        ({"Alarm": "True"}, {"Alarm": "False"}, "both `given` and `do`"),
        (None, {"Alarm": ["True", "False"]}, "Give it one value"),
        (None, ["Alarm"], "`do` is a list"),
        ({"Alarm": [0, 1]}, None, r"could be a likelihood.*\{'True': 0.0, 'False': 1.0\}"),
        ({"Alarm": np.array([0.8, 0.1])}, None, "could be a likelihood"),
        ({"Alarm": (True, False)}, None, "could be a likelihood"),
    ],
)
def test_query_rejects_ambiguous_evidence_and_interventions(given, do, message):
    with pytest.raises(InputError, match=message):
        BURGLARY.query("Burglary", given, do=do)


def test_samples_match_posterior_under_improbable_evidence():
    given = {"JohnCalls": "True", "MaryCalls": "True", "Earthquake": {"True": 100, "False": 1}}
    targets = ["Burglary", "Earthquake", "Alarm"]
    samples = BURGLARY.sample(40_000, given=given)
    assert list(samples) == list(BURGLARY.states)
    assert (samples["JohnCalls"] == "True").all()
    frequencies = samples.groupby(targets, observed=False).size() / 40_000
    assert_allclose(frequencies, BURGLARY.query(targets, given), atol=0.008)


def test_sample_rejects_impossible_evidence():
    with pytest.raises(InputError, match="probability zero"):
        BURGLARY.with_table("Burglary", [0, 1]).sample(1, given={"Burglary": "True"})


def test_sampled_numbers_lie_in_sampled_bins(patients, patient_network, tmp_path):
    patient_network.write(tmp_path / "network.yaml")
    for network in (patient_network, Network.read(tmp_path / "network.yaml")):
        bins = network.sample(2000)
        numbers = network.sample(2000, numbers=True)
        assert_allclose(network.log_likelihood(numbers), network.log_likelihood(bins))
        assert numbers["dose"].nunique() == 2000
    numbers = patient_network.sample(2000, numbers=True)
    assert numbers["age"].dtype == "int64"
    assert numbers["age"].between(20, 79).all()
    assert numbers["dose"].median() == pytest.approx(patients["dose"].median(), rel=0.1)
    assert set(patient_network.sample(5, given={"age": 41}, numbers=True)["age"]) == {41}


def test_with_table_preserves_bin_edges_original_network_and_counts(patients, patient_network):
    original = patient_network.table("ill")
    table = pd.DataFrame({"yes": [0.9, 0.5, 0.1], "no": [0.1, 0.5, 0.9]}, original.index[::-1])
    edited = patient_network.with_table("ill", table)
    assert edited.query("ill", {"age": 70})["yes"] == pytest.approx(0.9)
    assert patient_network.table("ill").equals(original)
    assert edited.cuts == patient_network.cuts
    updated = update_parameters(edited, patients)
    assert updated.table("ill").equals(edited.table("ill"))
    counts = parameter_table(updated).groupby("variable")["count"].sum()
    assert (counts["age"], counts["ill"]) == (2000, 0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([0.5, 0.6], "sums to 1.1"),
        ([1, 0, 0], r"Give it \(2,\)"),
        ({"Yes": 1, "No": 0}, "Label it"),
    ],
)
def test_with_table_rejects_invalid_table(table, message):
    with pytest.raises(InputError, match=f"'Burglary'.*{message}"):
        BURGLARY.with_table("Burglary", table)


@pytest.mark.parametrize(
    ("network", "arc"),
    [(BURGLARY, ("Burglary", "Earthquake")), (LINEAR_GAUSSIAN, ("x", "y"))],
    ids=["discrete", "gaussian"],
)
def test_adding_or_reversing_covered_arc_preserves_distribution(network, arc):
    parent, child = arc
    with_arc = network.with_arcs(add=[arc])
    with_reversed_arc = with_arc.with_arcs(add=[f"{child} -> {parent}"], remove=[arc])
    assert arc in with_arc.edges
    assert (child, parent) in with_reversed_arc.edges
    assert arc not in network.edges
    samples = network.sample(200)
    for edited in (with_arc, with_reversed_arc):
        assert_allclose(edited.log_likelihood(samples), network.log_likelihood(samples), atol=1e-7)


def test_removing_arc_marginalizes_parent():
    discrete = BURGLARY.with_arcs(remove=[("Earthquake", "Alarm")])
    expected = BURGLARY.query("Alarm", {"Burglary": "True"})
    assert_allclose(discrete.table("Alarm").loc["True"], expected)
    gaussian = LINEAR_GAUSSIAN.with_arcs(remove=[("y", "z")])
    assert_allclose(gaussian.table("z"), [[2, 5, 2], [4, 1.25, 1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"add": [("JohnCalls", "Burglary")]}, "cycle"),
        ({"remove": [("Alarm", "Burglary")]}, "Check its direction"),
        ({"add": [("Alarms", "Burglary")]}, "Did you mean 'Alarm'"),
        ({"add": ("Alarm", "Burglary")}, "is not an arc"),
    ],
)
def test_with_arcs_rejects_invalid_arcs(changes, message):
    with pytest.raises(InputError, match=message):
        BURGLARY.with_arcs(**changes)


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_fixed_child_table_identifies_hidden_prevalence(method):
    states = {"ill": ["yes", "no"], "test": ["+", "-"]}
    tables = {"ill": [0.5, 0.5], "test": [[0.9, 0.1], [0.2, 0.8]]}
    prior_network = Network.from_tables(states, [("ill", "test")], tables)
    rows = {"test": ["+"] * 410 + ["-"] * 590}
    settings = {"method": method, "prior": "none", "tol": 1e-12, "max_iter": 500, "restarts": 1}
    network = fit_parameters(rows, prior_network, fixed=["test"], **settings)
    assert network.table("test").equals(prior_network.table("test"))
    assert network.query("ill")["yes"] == pytest.approx((0.41 - 0.2) / (0.9 - 0.2), abs=1e-4)
    with pytest.raises(InputError, match="needs a network"):
        fit_parameters(rows, [], fixed=["test"])


def test_from_tables_needs_bin_edges_to_encode_numbers(patients, patient_network):
    dag = patient_network.dag
    tables = {name: patient_network.table(name).to_numpy() for name in patient_network.states}
    renamed_states = patient_network.states | {"age": ["young", "middle", "old"]}
    for rebuilt in (
        Network.from_tables(patient_network.states, dag, tables),
        Network.from_tables(renamed_states, dag, tables, patient_network.cuts),
    ):
        assert_allclose(rebuilt.log_likelihood(patients), patient_network.log_likelihood(patients))
    for records in (patients, patients.astype(str)):
        with pytest.raises(InputError, match=r"'age' holds numbers.*Give it `cuts`"):
            Network.from_tables(renamed_states, dag, tables).posterior(records, "ill")


def test_arc_strength_equals_kl_divergence_after_removal():
    network = Network(naive.make_random_network(2, variable_count=5))
    joint = naive.compute_joint(network.net)
    strengths = network.arc_strength()
    assert strengths.is_monotonic_decreasing
    assert set(strengths.index) == set(network.edges)
    for arc, bits in strengths.items():
        joint_without_arc = naive.compute_joint(network.with_arcs(remove=[arc]).net)
        expected = marginalize_joint(joint * np.log2(joint / joint_without_arc), [])
        assert bits == pytest.approx(expected)
    assert LINEAR_GAUSSIAN.arc_strength()["x", "z"] == pytest.approx(np.log2(5) / 2)
    assert Network.from_tables({"a": "xy"}, [], {"a": [1, 0]}).arc_strength().empty
