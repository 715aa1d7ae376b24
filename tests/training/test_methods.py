"""Each type of model, from the config through training and the store to a posterior table."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import Network
from bayes_tasks.classifiers.structure_settings import METHODS
from tests.flows.project import make_customers
from tests.serverless_flows import retrain, score, train

pytestmark = pytest.mark.slow

# These differ from the others only in the search that `learn_structure` calls.
SKIPPED_METHODS = {
    "given",
    "tabu",
    "k2",
    "from_order",
    "genetic",
    "tpda",
    "chow_liu",
    "tan",
    "auto",
}


@pytest.fixture
def populated_project(project):
    project.write_table("labelled/a.csv", make_customers(800, missing_fraction=0.1))
    project.test_rows = make_customers(400, seed=7, missing_fraction=0.1)
    project.write_table("inbox/b.csv", project.test_rows.drop(columns="churn"))
    return project


@pytest.mark.parametrize(
    "overrides",
    [
        *({"structure.method": method} for method in METHODS if method not in SKIPPED_METHODS),
        {"data.binning": "gaussian"},
        {"parameters.method": "gradient"},
        {"parameters.method": "bound_collapse", "classifier.robust": "true"},
        {"structure.method": "auto", "classifier.intervals": "0.9", "classifier.query": ["plan"]},
    ],
    ids=lambda overrides: "-".join(map(str, overrides.values())),
)
def test_each_model_type_predicts_from_the_store(populated_project, overrides):
    train(populated_project.config, overrides=overrides)
    score(populated_project.config, overrides=overrides)
    assert (
        populated_project.read_posteriors().prediction == populated_project.test_rows.churn
    ).mean() > 0.66


def test_expert_network_is_fitted_to_records_and_then_updated(project):
    def make_network(fault_rate):
        states = {"fault": ["yes", "no"], "wear": ["high", "low"], "noise": ["loud", "quiet"]}
        tables = {"fault": [fault_rate, 1 - fault_rate], "wear": [[0.8, 0.2], [0.1, 0.9]]}
        arcs = [("fault", "wear"), ("wear", "noise")]
        return Network.from_tables(states, arcs, tables | {"noise": [[0.9, 0.1], [0.2, 0.8]]})

    make_network(0.1).write(project.root / "expert.net")
    # `wear` is a latent variable.
    cases = make_network(0.4).sample(2000, seed=0).drop(columns="wear")
    project.configure(
        data={"target": "fault", "id": [], "mode": "append"},
        structure={"method": "given", "network": "expert.net"},
        parameters={"prior": "network", "prior_network": "expert.net", "prior_size": 1000},
        retrain={"method": "update"},
    )
    for name, known_cases in (("1.csv", cases[:1000]), ("2.csv", cases)):
        project.write_table(f"labelled/{name}", known_cases[-1000:])
        table = pd.read_parquet(retrain(project.config).folder / "parameters.parquet")
        faults = table.query("variable == 'fault' and state == 'yes'")["mean"]
        expected = (100 + (known_cases.fault == "yes").sum()) / (1000 + len(known_cases))
        np.testing.assert_allclose(faults, [expected])
        assert set(table.variable) == {"fault", "wear", "noise"}

    make_network(0.2).write(project.root / "expert.net")
    assert "a training setting changed" in retrain(project.config).why
