"""The public functions that fit and update parameters, mostly on textbook examples."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from bayes_tasks import Dag, InputError, Network, fit_parameters, update_parameters
from tests import naive


def parse_records(header, text):
    """Return a frame with the columns in `header`, from the `; `-separated rows in `text`."""
    return pd.read_csv(StringIO(text.replace("; ", "\n")), sep=" ", names=header.split())


def parse_digit_rows(text):
    """Return a frame with columns X1, X2... from `text`; each token is a row, and ? is missing."""
    rows = [[None if digit == "?" else digit for digit in row] for row in text.split()]
    return pd.DataFrame(rows, columns=["X1", "X2", "X3"][: len(rows[0])])


def make_naive_bayes_dag(frame):
    """Return the naive Bayes graph whose class is the last column of `frame`."""
    return Dag([(frame.columns[-1], feature) for feature in frame.columns[:-1]])


def compute_class_joints(network, target, evidence):
    """Return P(`evidence`, `target` = state) under `network`, by state."""
    states = network.states[target]
    return {state: network.probability(evidence | {target: state}) for state in states}


ARC = Dag([("X1", "X2")])
LOANS = parse_records(
    "owner status income defaulted",
    "yes single 125 no; no married 100 no; no single 70 no; yes married 120 no; "
    "no divorced 95 yes; no married 60 no; yes divorced 220 no; no single 85 yes; "
    "no married 75 no; no single 90 yes",
)
APPLICANT = {"owner": "no", "status": "married", "income": 120}
BANK_CLIENTS = parse_records(
    "income account sex unemployed loan",
    "high high f no yes; high high m no yes; low low m no no; low high f yes yes; "
    "low high m yes yes; low low f yes no; high low m no yes; high low f yes yes; "
    "low mid m yes no; high mid f no yes; low mid f yes no; low mid m no yes",
)


@pytest.fixture
def prior_network():
    return Network.from_tables(
        dict.fromkeys(["X1", "X2", "X3"], ("1", "2")),
        [("X1", "X3"), ("X2", "X3")],
        {
            "X1": [2 / 3, 1 / 3],
            "X2": [3 / 5, 2 / 5],
            "X3": [[[1 / 3, 2 / 3], [3 / 4, 1 / 4]], [[2 / 3, 1 / 3], [1 / 2, 1 / 2]]],
        },
    )


def test_gaussian_naive_bayes_matches_loan_example():
    dag = make_naive_bayes_dag(LOANS)
    network = fit_parameters(LOANS, dag, prior="none", types={"income": "gaussian"})
    assert_allclose(network.table("income").loc[["no", "yes"]], [[110, 2975], [90, 25]])
    joints = compute_class_joints(network, "defaulted", APPLICANT)
    assert joints == approx({"no": 0.00164395, "yes": 0}, rel=1e-5)


def test_m_estimate_with_prior_tables_matches_loan_example():
    network = fit_parameters(
        LOANS,
        make_naive_bayes_dag(LOANS),
        types={"income": "gaussian"},
        prior="m_estimate",
        prior_size=3,
        prior_tables={
            "owner": {"yes": {"no": 1 / 3, "yes": 2 / 3}, "no": {"no": 2 / 3, "yes": 1 / 3}},
            "status": {"yes": 1 / 3, "no": {"married": 2 / 3, "single": 1 / 6, "divorced": 1 / 6}},
        },
    )
    assert network.table("status").loc["yes", "married"] == approx(1 / 6)
    class_priors = network.query("defaulted")
    joints = compute_class_joints(network, "defaulted", APPLICANT)
    likelihoods = {state: joint / class_priors[state] for state, joint in joints.items()}
    assert likelihoods == approx({"yes": 1.35020e-10, "no": 0.00258923}, rel=1e-5, abs=0)


def test_naive_bayes_matches_tennis_example():
    days = parse_records(
        "outlook temperature humidity wind play",
        "S H H F N; S H H T N; O H H F Y; R M H F Y; R C N F Y; R C N T N; O C N T Y; S M H F N; "
        "S C N F Y; R M N F Y; S M N T Y; O M H T Y; O H N F Y; R M H T N",
    )
    network = fit_parameters(days, make_naive_bayes_dag(days), prior="none")
    evidence = {"outlook": "S", "temperature": "C", "humidity": "H", "wind": "T"}
    assert compute_class_joints(network, "play", evidence) == approx({"Y": 1 / 189, "N": 18 / 875})


def test_naive_bayes_matches_bank_example():
    network = fit_parameters(BANK_CLIENTS, make_naive_bayes_dag(BANK_CLIENTS), prior="none")
    client = {"income": "low", "account": "mid", "sex": "f", "unemployed": "no"}
    assert compute_class_joints(network, "loan", client) == approx({"yes": 5 / 256, "no": 1 / 48})


def test_general_network_matches_bank_example():
    arcs = [("sex", "income"), ("unemployed", "income")]
    arcs += [(parent, "loan") for parent in ("income", "unemployed", "account")]
    network = fit_parameters(BANK_CLIENTS, arcs, prior="none")
    assert network.table("income")["high"]["m"].to_dict() == approx({"no": 1 / 2, "yes": 0})
    assert network.query("loan", given={"income": "high"})["yes"] == approx(20 / 21)
    assert fit_parameters(BANK_CLIENTS, arcs).table("income")["high"]["m", "yes"] > 0.01


def test_arc_between_correlated_features_changes_predicted_class():
    counts = {"000": 40, "110": 60, "001": 36, "011": 24, "101": 24, "111": 16}
    rows = parse_digit_rows(" ".join(f"{row} " * count for row, count in counts.items()))
    class_arcs = make_naive_bayes_dag(rows).edges
    for feature_arcs, expected in [([], 0.16 / 0.52), ([("X1", "X2")], 0.40 / 0.76)]:
        network = fit_parameters(rows, class_arcs + feature_arcs, prior="none")
        assert network.query("X3", given={"X1": "0", "X2": "0"}).iloc[0] == approx(expected)


def test_pseudo_counts_prior_accepts_number_or_mapping():
    trials = {"X": ["success"] * 8 + ["failure"] * 2}
    network = fit_parameters(trials, Dag(), prior="pseudo_counts", prior_tables={"X": 3})
    assert network.query("X")["success"] == approx(0.6875)
    unobserved = pd.DataFrame({"X": pd.Categorical([None], list("abc"))})
    counts = {"X": {"c": 4, "a": 2, "b": 2}}
    network = fit_parameters(unobserved, Dag(), prior="pseudo_counts", prior_tables=counts)
    assert_allclose(network.query("X"), [1 / 4, 1 / 4, 1 / 2])


def test_laplace_prior_adds_one_to_each_entry():
    network = fit_parameters(parse_digit_rows("11 11 11 12 21 21 22"), ARC, prior="laplace")
    assert network.query("X1").iloc[0] == approx(5 / 9)
    assert_allclose(network.table("X2").iloc[:, 0], [2 / 3, 3 / 5])
    assert network.probability({"X1": "2", "X2": "1"}) == approx(4 / 15)


def test_bdeu_preserves_uniform_marginal_unlike_laplace():
    rows = parse_digit_rows("12 11 21 22 21 21 12 22")
    assert fit_parameters(rows, ARC, prior="laplace").query("X2").iloc[0] == approx(0.502857, 1e-5)
    assert fit_parameters(rows, ARC, prior="bdeu", prior_size=4).query("X2").iloc[0] == approx(0.5)


def test_prior_network_gives_same_pseudo_counts_from_object_and_file(prior_network, tmp_path):
    path = tmp_path / "prior.bif"
    prior_network.write(path)
    rows = parse_digit_rows("111")
    for settings in [{"prior": prior_network}, {"prior": "network", "prior_network": path}]:
        priors = fit_parameters(rows, prior_network.dag, prior_size=15, **settings).net.priors
        pseudo_counts = np.concatenate([prior.ravel() for prior in priors])
        assert_allclose(pseudo_counts, [10, 5, 9, 6, 2, 4, 3, 1, 2, 1, 1, 1], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_prior_network_gives_pseudo_counts_for_any_structure(seed):
    source = naive.make_random_network(seed)
    dag = naive.make_random_network(seed + 10).dag
    rows = Network(source).sample(5).iloc[:, ::-1]
    fitted = fit_parameters(rows, dag, prior=Network(source), prior_size=7).net
    for child, prior in enumerate(fitted.priors):
        family = [source.get_index(variable.name) for variable in fitted.get_family(child)]
        expected = 7 * np.einsum(naive.compute_joint(source), range(6), family)
        assert_allclose(prior, expected, atol=1e-7)


def test_m_estimate_shrinks_towards_marginal():
    rows = parse_digit_rows("11 11 11 22")
    network = fit_parameters(rows, ARC, prior="m_estimate", prior_centre="marginal", prior_size=4)
    assert_allclose(network.table("X2").iloc[:, 0], [(3 + 3) / 7, (0 + 3) / 5])


def test_em_matches_closed_form_after_one_iteration_and_at_convergence():
    rows = parse_digit_rows("11 1? 11 12 2?")
    settings = {"prior": "bdeu", "prior_size": 4, "start": "uniform"}
    first_iterate = fit_parameters(rows, ARC, max_iter=1, **settings)
    assert first_iterate.query("X1").iloc[0] == approx(2 / 3)
    assert_allclose(first_iterate.table("X2").iloc[:, 0], [7 / 12, 1 / 2])
    converged = fit_parameters(rows, ARC, max_iter=50, tol=0, **settings)
    assert_allclose(converged.table("X2").iloc[:, 0], [3 / 5, 1 / 2])


def test_equivalent_structures_give_same_joint():
    rows = parse_digit_rows("11 11 11 12 21 21 22")
    for dag in (ARC, [("X2", "X1")]):
        network = fit_parameters(rows, dag, prior="bdeu", prior_size=4)
        assert_allclose(network.query(["X1", "X2"]), np.array([4, 2, 3, 2]) / 11)
    rows = parse_digit_rows("112 221 121 212 111 212 112")
    for arc in [("X1", "X2"), ("X2", "X1")]:
        joint = fit_parameters(rows, [arc, ("X1", "X3")], prior="none").query(list(rows))
        assert_allclose(joint.iloc[[0, -1]], [3 / 14, 2 / 21])


def test_adaptive_prior_outperforms_fixed_priors_on_sparse_tables():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(6, size=(3000, 3)), columns=["noise1", "noise2", "cause"])
    rows["effect"] = np.where(rng.random(3000) < 0.7, rows.cause, rng.integers(6, size=3000))
    arcs = [(name, "effect") for name in rows.columns[:3]]
    log_likelihoods = {
        prior: fit_parameters(rows[:500], arcs, prior=prior).log_likelihood(rows[500:]).mean()
        for prior in ("adaptive", "laplace", "bdeu", "m_estimate")
    }
    assert log_likelihoods.pop("adaptive") > max(log_likelihoods.values()) + 0.1


def test_fit_keeps_incomplete_rows_and_isolated_columns():
    rows = pd.DataFrame({"X1": [10, None, 20, 10], "X2": [None, "a", "b", None], "Z": list("pqpq")})
    network = fit_parameters(rows, ARC)
    assert network.states["X1"] == ("10", "20")
    assert_allclose([counts.sum() for counts in network.net.counts], [4, 4, 4])


def test_hidden_variable_is_declared_by_state_count():
    rows = parse_digit_rows("111 " * 30 + "222 " * 30)
    arcs = [("H", name) for name in rows]
    network = fit_parameters(rows, arcs, hidden={"H": 2}, restarts=2)
    assert network.query("X3", given={"X1": "1"}).iloc[0] > 0.9


def test_unconverged_fit_logs_warning(caplog):
    fit_parameters(parse_digit_rows("11 1? ?2 12 2?"), ARC, max_iter=2, start="random")
    assert "Raise max_iter" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "bdue"}, "bdeu"),
        ({"maxiter": 3}, "Did you mean 'max_iter'"),
        ({"prior_size": 3}, "does not use prior_size"),
        ({"prior": "network"}, "Set prior_network"),
        ({"prior": "pseudo_counts"}, "Set prior_tables"),
        ({"prior": "pseudo_counts", "prior_tables": {"X9": 1}}, "'X9', which is not a variable"),
        ({"prior": "pseudo_counts", "prior_tables": {"X1": -1}}, "zero or more"),
        ({"prior": "pseudo_counts", "prior_tables": {"X1": {1: 1}}}, "omits '2'"),
        ({"prior": "pseudo_counts", "prior_tables": {"X1": {3: 1}}}, "no state 3"),
        ({"prior": "m_estimate", "prior_tables": {"X1": 3}}, "do not sum to 1"),
        ({"hidden": {"H": 2}}, "must be in the structure"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        fit_parameters(parse_digit_rows("11 22 11 22"), ARC, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        *({"prior": name} for name in ("adaptive", "none", "laplace", "bdeu", "m_estimate")),
        {"prior": "m_estimate", "prior_centre": "marginal"},
        {"prior": "pseudo_counts", "prior_tables": {"x1": 2}},
    ],
)
@pytest.mark.slow
def test_incremental_updates_equal_single_fit(settings):
    true_network = Network(naive.make_random_network(1))
    rows = true_network.sample(500).astype(str)
    rows["size"] = np.random.default_rng(0).normal(5, 2, 500)
    rows.loc[[120, 333], "x0"] = "z_new"
    arcs = [*true_network.edges, ("x0", "size")]
    types = {"size": "gaussian"}
    actual = fit_parameters(rows[:50], arcs, types=types, **settings)
    for start in range(50, 500, 50):
        actual = update_parameters(actual, rows.iloc[start : start + 50, ::-1], **settings)
    expected = fit_parameters(rows, arcs, types=types, **settings)
    for name in rows:
        pd.testing.assert_frame_equal(actual.table(name), expected.table(name))


def test_fading_discounts_old_counts_but_not_prior():
    network = fit_parameters({"X": list("aaaab")}, Dag(), prior="laplace")
    updated = update_parameters(network, {"X": list("bb")}, fading=0.5, prior="laplace")
    assert_allclose(updated.query("X"), np.array([1 + 2, 1 + 0.5 + 2]) / 6.5)


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_update_with_missing_values_equals_single_fit_if_old_rows_are_complete(method):
    true_network = Network(naive.make_random_network(1))
    old_rows = true_network.sample(200)
    new_rows = true_network.sample(200, seed=1)
    new_rows = new_rows.mask(np.random.default_rng(0).random(new_rows.shape) < 0.3)
    settings = {"prior": "laplace", "method": method, "tol": 1e-13, "max_iter": 200}
    initial = fit_parameters(old_rows, true_network.dag, **settings)
    actual = update_parameters(initial, new_rows, **settings)
    expected = fit_parameters(pd.concat([old_rows, new_rows]), true_network.dag, **settings)
    for name in old_rows:
        assert_allclose(actual.table(name), expected.table(name), atol=1e-4)


def test_network_without_counts_remains_prior_across_updates(prior_network):
    first_rows = parse_digit_rows("111 212")
    updated = update_parameters(prior_network, first_rows, prior_size=15)
    updated = update_parameters(updated, parse_digit_rows("222 221 122"))
    assert_allclose(updated.query("X1"), np.array([10 + 2, 5 + 3]) / 20)
    updated = update_parameters(prior_network, first_rows, prior="m_estimate", prior_size=3)
    assert_allclose(updated.table("X3").iloc[0], np.array([1 + 1, 2]) / 4)


def test_zero_prior_probabilities_persist_until_row_contradicts_them():
    states = dict.fromkeys(["X1", "X2"], ("1", "2"))
    network = Network.from_tables(states, ARC, {"X1": [0.5, 0.5], "X2": np.eye(2)})
    consistent = update_parameters(network, parse_digit_rows("1? ?2 11"))
    assert_allclose(consistent.table("X2"), np.eye(2), atol=1e-12)
    contradicted = update_parameters(network, parse_digit_rows("1? 12"))
    assert contradicted.table("X2").iloc[0, 1] > 0.1


def test_update_combines_gaussian_prior_with_new_rows():
    network = Network.from_tables({"size": None}, [], {"size": [10, 4]})
    updated = update_parameters(network, {"size": [12.0, 14.0]}, prior_size=2)
    assert_allclose(updated.table("size").iloc[0], [11.5, np.var([8, 12, 12, 14])])


@pytest.mark.slow
def test_em_over_max_round_cells_is_rejected_before_first_iteration():
    rng = np.random.default_rng(0)
    complete = pd.DataFrame(rng.choice(["a", "b", "c"], (100, 40))).add_prefix("x")
    dag = Dag(
        (f"x{parent}", f"x{child}") for child in range(40) for parent in rng.permutation(child)[:5]
    )
    draws = rng.random(complete.shape)
    mostly_missing = complete.mask(draws < 0.8)
    mostly_observed = complete.mask(draws < 0.1)
    with pytest.raises(InputError, match=r"so dense that each iteration .* 'bound_collapse'"):
        fit_parameters(mostly_missing, dag)
    assert fit_parameters(mostly_missing, dag, method="bound_collapse").dag == dag
    assert fit_parameters(mostly_observed, dag, max_iter=2).dag == dag
    with pytest.raises(InputError, match="the limit is 10"):
        fit_parameters(mostly_observed, dag, max_round_cells=10)
