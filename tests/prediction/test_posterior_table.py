"""The columns of the posterior table, against enumeration and worked examples."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction import value_counts
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import get_posterior_column_names, score_batch
from tests import naive
from tests.model_factories import (
    decode_partition,
    get_loan_model,
    replace_column,
    simulate_loans,
    train_model,
)

ALL_OPTIONS = {
    "reasons": 2,
    "intervals": 0.9,
    "robust": True,
    "abstain_below": 0.7,
    "query": ["Job"],
}


def score_table(model, table, **settings):
    return score_batch(model, table, ClassifierSettings(**settings)).columns


@pytest.mark.parametrize("seed", range(5))
def test_every_column_matches_enumeration(seed):
    network = naive.make_random_network(seed)
    joint = naive.compute_joint(network)
    partition = naive.sample_dataset(network, 40, seed, missing_fraction=0.3).collect()
    model = Model.from_network(network, "x0")
    output = score_table(model, decode_partition(network, partition), query=["x1", "x0"])
    evidence_rows = partition.mask_variables([0]).codes.T
    for actual, evidence in zip(output.to_pylist(), evidence_rows, strict=True):
        posterior = naive.compute_posterior(joint, evidence, 0)
        evidence_without_x1 = np.where(np.arange(len(evidence)) == 1, -1, evidence)
        x1_posterior = naive.compute_posterior(joint, evidence_without_x1, 1)
        likelihood = naive.apply_evidence(joint, evidence).sum()
        marginals = [
            naive.apply_evidence(joint, np.where(mask, evidence, -1)).sum()
            for mask in np.eye(len(evidence))
        ]
        expected = {
            "prediction": f"s{posterior.argmax()}",
            "probability": posterior.max(),
            **{f"p_s{state}": probability for state, probability in enumerate(posterior)},
            "log_likelihood": np.log(likelihood),
            "conflict": np.log(np.prod(marginals) / likelihood),
            "missing": (evidence[1:] < 0).sum(),
            "unseen": 0,
            **{f"p_x1_s{state}": probability for state, probability in enumerate(x1_posterior)},
        }
        assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("class_priors", [None, {"s0": 0.9}])
def test_sampled_posteriors_are_flagged_and_have_calibrated_standard_errors(class_priors):
    network = naive.make_random_network(2, variable_count=8)
    model = Model.from_network(network, "x0")
    partition = naive.sample_dataset(network, 300, missing_fraction=0.6).collect()
    table = decode_partition(network, partition)
    settings = {"query": ["x1"], "class_priors": class_priors}
    exact = score_table(model, table, **settings)
    sampled = score_table(
        model, table, inference={"method": "simulation", "samples": 2000}, **settings
    )
    assert "approximate" not in exact.column_names
    assert all(sampled["approximate"].to_pylist())
    for name in ("p_s0", "p_x1_s0", "log_likelihood"):
        standard_errors = sampled["se_" + name.removeprefix("p_")].to_numpy()
        is_random = standard_errors > 1e-9
        z_scores = np.subtract(sampled[name], exact[name])[is_random] / standard_errors[is_random]
        assert 0.75 < np.sqrt(np.mean(z_scores**2)) < 1.25


def test_conflict_is_null_if_the_marginals_are_intractable(monkeypatch):
    network = naive.make_random_network(2, variable_count=8)
    table = decode_partition(network, naive.sample_dataset(network, 5).collect())
    expected = score_table(Model.from_network(network, "x0"), table)
    monkeypatch.setattr(value_counts, "_MAX_MARGINAL_ENTRIES", 1)
    actual = score_table(Model.from_network(network, "x0"), table)
    assert actual["conflict"].null_count == 5
    assert actual.drop_columns("conflict") == expected.drop_columns("conflict")


def test_conflict_of_gaussian_evidence_uses_mixture_marginals():
    variables = (Variable("species", ("a", "b")), Variable("x"), Variable("y"))
    priors = np.array([0.3, 0.7])
    means_and_variances = np.array([[0.0, 1], [3, 4]])
    tables = (priors, means_and_variances, means_and_variances)
    model = Model.from_network(BayesNet(variables, ((), (0,), (0,)), tables), "species")
    table = pa.table({"x": [-1.0, -1], "y": [4.0, None]})
    complete_row, incomplete_row = score_table(model, table, query=["y"]).to_pylist()
    x_densities = norm.pdf(-1, [0, 3], [1, 2])
    y_densities = norm.pdf(4, [0, 3], [1, 2])
    marginal_product = (priors @ x_densities) * (priors @ y_densities)
    joint_density = priors @ (x_densities * y_densities)
    assert complete_row["conflict"] == pytest.approx(np.log(marginal_product / joint_density))
    assert incomplete_row["conflict"] == pytest.approx(0, abs=1e-12)
    assert incomplete_row["y_mean"] == pytest.approx(3 * incomplete_row["p_b"])


def test_impossible_evidence_flags_its_row_and_does_not_fail_the_batch():
    variables = (Variable("ill", ("no", "yes")), Variable("test", ("low", "high", "off")))
    tables = (np.array([0.5, 0.5]), np.array([[0.8, 0.2, 0], [0.4, 0.6, 0]]))
    model = Model.from_network(BayesNet(variables, ((), (0,)), tables), "ill")
    table = pa.table({"test": ["high", "off"]})
    output, statistics = score_batch(model, table, ClassifierSettings(reasons=1))
    possible_row, impossible_row = output.to_pylist()
    assert possible_row["p_yes"] == pytest.approx(0.75)
    assert possible_row["impossible"] is False
    assert {name: value for name, value in impossible_row.items() if value is not None} == {
        "log_likelihood": -np.inf,
        "missing": 0,
        "unseen": 0,
        "impossible": True,
    }
    assert statistics.impossible_count == 1
    assert statistics.prediction_counts == [0, 1]


def test_evidence_on_two_thousand_variables_does_not_underflow():
    variables = tuple(Variable(f"x{index}", ("a", "b")) for index in range(2001))
    tables = (np.array([0.5, 0.5]), *[np.array([[0.2, 0.8], [0.8, 0.2]])] * 2000)
    model = Model.from_network(BayesNet(variables, ((), *[(0,)] * 2000), tables), "x0")
    table = pa.table({f"x{index}": ["a" if index < 1000 else "b"] for index in range(1, 2001)})
    [row] = score_table(model, table).to_pylist()
    assert row["p_a"] == pytest.approx(16 / 17)
    assert row["log_likelihood"] == pytest.approx(999 * np.log(0.16) + np.log(0.34))


@pytest.mark.parametrize("method", ["tan", "ensemble"])
@pytest.mark.slow
def test_unseen_state_is_counted_and_treated_as_missing(method):
    model = get_loan_model(method, 600)
    batch = simulate_loans(20, seed=1)
    with_unseen = score_table(model, replace_column(batch, "Home", ["boat"] * 20))
    with_absent = score_table(model, batch.drop_columns("Home"))
    assert_allclose(with_unseen["p_bad"], with_absent["p_bad"])
    missing_counts = sum(np.array(batch[name].is_null(), int) for name in ("Income", "Job"))
    assert with_unseen["unseen"].to_pylist() == [1] * 20
    assert with_unseen["missing"].to_pylist() == missing_counts.tolist()
    assert with_absent["missing"].to_pylist() == (missing_counts + 1).tolist()


def test_output_is_independent_of_column_order_and_of_the_target_column():
    model = get_loan_model()
    batch = simulate_loans(50, seed=1)
    reversed_features = batch.select(batch.column_names[:0:-1])
    expected = score_table(model, batch, **ALL_OPTIONS)
    assert score_table(model, reversed_features, **ALL_OPTIONS) == expected


def test_output_schema_is_the_same_for_any_batch():
    model = get_loan_model()
    expected = score_table(model, simulate_loans(30), **ALL_OPTIONS).schema
    assert expected.names == get_posterior_column_names(model, ClassifierSettings(**ALL_OPTIONS))
    for batch in (simulate_loans(0), pa.table({"Income": pa.nulls(2)})):
        assert score_table(model, batch, **ALL_OPTIONS).schema == expected


@pytest.mark.parametrize("class_values", [(True, False), (1, 0), ("Bad ", "Good")])
@pytest.mark.slow
def test_prediction_has_the_data_type_of_the_target(class_values):
    table = simulate_loans(300)
    labels = np.where(np.array(table["Status"]) == "bad", *class_values)
    model = train_model(replace_column(table, "Status", labels), "naive_bayes")
    predictions = score_table(model, table)["prediction"]
    assert predictions.type == pa.array(labels).type
    actual = {str(value).strip() for value in predictions.to_pylist()}
    assert actual == {str(value).strip() for value in class_values}


def test_threshold_and_costs_set_the_prediction():
    model = get_loan_model()
    batch = simulate_loans(400, seed=1)
    p_bad = score_table(model, batch)["p_bad"].to_numpy()
    output = score_table(model, batch, threshold=0.2)
    assert output["prediction"].to_pylist() == np.where(p_bad >= 0.2, "bad", "good").tolist()
    assert_allclose(output["probability"], np.where(p_bad >= 0.2, p_bad, 1 - p_bad))
    equivalent_output = score_table(model, batch, costs={"bad": {"good": 4}})
    assert equivalent_output["prediction"] == output["prediction"]


def test_class_priors_change_the_delivered_probabilities_and_their_statistics():
    model = get_loan_model()
    batch = simulate_loans(400, seed=1)
    unadjusted = score_table(model, batch)["p_bad"].to_numpy()
    output, statistics = score_batch(model, batch, ClassifierSettings(class_priors={"bad": 0.05}))
    delivered = output["p_bad"].to_numpy()
    assert (delivered < unadjusted).all()
    class_index = model.classes.index("bad")
    assert statistics.delivered_probabilities[class_index].mean == pytest.approx(delivered.mean())
    assert statistics.probabilities[class_index].mean == pytest.approx(unadjusted.mean())


def test_prediction_is_null_below_the_abstention_level():
    model = get_loan_model()
    batch = simulate_loans(400, seed=1)
    expected = (score_table(model, batch)["probability"].to_numpy() < 0.8).tolist()
    output, statistics = score_batch(model, batch, ClassifierSettings(abstain_below=0.8))
    assert output["prediction"].is_null().to_pylist() == expected
    assert output["abstained"].to_pylist() == expected
    assert 0 < statistics.abstained_count == sum(expected) < 400


def test_robust_prediction_is_null_exactly_where_the_bounds_overlap():
    output = score_table(get_loan_model(), simulate_loans(400, seed=1), robust=True)
    expected = np.full(400, None)
    expected[output["robust_lower_bad"].to_numpy() > 0.5] = "bad"
    expected[output["robust_upper_bad"].to_numpy() < 0.5] = "good"
    assert output["robust_prediction"].to_pylist() == expected.tolist()
    assert set(expected) == {"bad", "good", None}


def test_unsupported_settings_are_rejected_before_any_row_is_scored():
    imported_model = Model.from_network(naive.make_random_network(0), "x0")
    for model, settings, message in [
        (get_loan_model("aode", 600), {"intervals": 0.9}, "other than aode"),
        (imported_model, {"intervals": 0.9}, "not trained for them"),
        (replace(get_loan_model(), robust=None), {"robust": True}, "Train again"),
        (get_loan_model(), {"query": ["Hoem"]}, "Did you mean 'Home'"),
    ]:
        with pytest.raises(InputError, match=message):
            get_posterior_column_names(model, ClassifierSettings(**settings))
