"""Queries, drawings and exports of a model have the class priors that scoring applies."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import BayesClassifier, Network, load_model
from bayes_tasks.cli.query_command import query_network
from bayes_tasks.cli.store_commands import export_network
from bayes_tasks.learning.parameters.network_edits import reweight_states
from tests import naive
from tests.flows.project import make_customers
from tests.inference.networks import add_zero_entries
from tests.model_factories import get_loan_model, simulate_loans
from tests.serverless_flows import train

CONFIG = {"classifier": {"class_priors": {"bad": 0.05}}}


@pytest.mark.parametrize("seed", range(6))
def test_reweighted_joint_matches_enumeration_for_any_variable(seed):
    network = add_zero_entries(naive.make_random_network(seed, variable_count=7), seed)
    for variable, state_count in enumerate(network.cardinalities):
        ratios = np.random.default_rng(seed).uniform(0.1, 5, state_count)
        expected = np.moveaxis(naive.compute_joint(network), variable, -1) * ratios
        actual = naive.compute_joint(reweight_states(network, variable, ratios))
        assert_allclose(np.moveaxis(actual, variable, -1), expected / expected.sum(), atol=1e-15)


@pytest.mark.parametrize("method", ["discriminative", "tan", "ensemble"])
@pytest.mark.slow
def test_network_gives_the_probabilities_of_the_estimator(method):
    classifier = BayesClassifier.of(get_loan_model(method, 600), CONFIG)
    network, target = classifier.network_, classifier.model_.target_name
    records = simulate_loans(20, 1).to_pandas().drop(columns=target).dropna()
    expected = classifier.predict_proba(records)
    assert_allclose(network.posterior(records, target)[classifier.classes_], expected)
    posterior = network.query(target, given=records.iloc[0].to_dict())
    assert_allclose(posterior[classifier.classes_], expected[0])
    assert network.query(target)["bad"] == pytest.approx(0.05, abs=0.005)


def test_query_columns_have_the_class_priors():
    model = get_loan_model("tan", 600)
    classifier = BayesClassifier.of(model, CONFIG)
    records = simulate_loans(20, 1).to_pandas().drop(columns=model.target_name).dropna()
    actual = classifier.posterior_table(records, query=["Home"])["p_Home_rent"]
    assert_allclose(actual, classifier.network_.posterior(records, "Home")["rent"])
    assert not np.allclose(actual, Network.of(model).posterior(records, "Home")["rent"])


@pytest.mark.slow
def test_stored_version_is_queried_and_exported_with_its_class_priors(project, capsys):
    project.write_table("labelled/1.csv", make_customers(300))
    project.configure(classifier={"class_priors": {"left": 0.05}})
    version_directory = train(project.config).folder
    store_directory = project.store.root
    export_network(store=store_directory, output=project.root / "exported.yaml")
    for path in (store_directory, version_directory, version_directory / "model", "exported.yaml"):
        capsys.readouterr()
        query_network(project.root / path, "churn", json=True)
        [answer] = json.loads(capsys.readouterr().out)
        assert {"state": "left", "probability": pytest.approx(0.05)} in answer["rows"]
    for network in (Network.read(version_directory), load_model(store_directory).network_):
        assert network.query("churn")["left"] == pytest.approx(0.05)

    project.configure(classifier={"class_priors": {"left": 0.4}})
    query_network(project.config, "churn", json=True)
    [answer] = json.loads(capsys.readouterr().out)
    assert {"state": "left", "probability": pytest.approx(0.4)} in answer["rows"]
