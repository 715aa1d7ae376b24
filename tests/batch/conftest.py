import pytest

from tests.batch.monthly_data import make_month
from tests.serverless_flows import train


@pytest.fixture
def trained_project(project):
    """A project whose v1 was trained on January."""
    project.configure(
        data={"time": "day", "group": "customer"}, structure={"method": "naive_bayes"}
    )
    project.write_table("labelled/1.csv", make_month(1))
    train(project.config)
    return project
