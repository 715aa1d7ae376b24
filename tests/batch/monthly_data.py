"""Monthly snapshots of the same customers, for the tests of batch scoring."""

from tests.flows.project import make_customers
from tests.serverless_flows import score


def make_month(month):
    """Return 300 labelled rows dated to the start of `month`, which in UTC is the month before."""
    return make_customers(300, seed=month).assign(day=f"2026-{month:02}-01T00:30+02:00")


def score_tables(project, **tables):
    """Write each of `tables`, without its labels, to the inbox of `project`, and score them."""
    for name, rows in tables.items():
        project.write_table(f"inbox/{name}.csv", rows.drop(columns="churn"))
    return score(project.config)
