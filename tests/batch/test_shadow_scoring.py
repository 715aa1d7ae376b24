"""`score.shadow`: a second version scores each input as a trial, and `evaluate` compares them."""

import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks.config import load_config
from bayes_tasks.reports.outcomes import build_outcome_report
from bayes_tasks.reports.renderers.markdown import to_markdown
from bayes_tasks.store.run_summary import list_run_summaries
from tests.flows.project import make_customers
from tests.serverless_flows import evaluate, retrain, score, train

pytestmark = pytest.mark.slow


@pytest.fixture
def shadow_project(project):
    """A project in which v1, which ignores `calls`, serves, and v2, which uses it, does not."""
    project.configure(structure={"method": "naive_bayes"}, retrain={"promote": "manual"})
    project.write_table("labelled/1.csv", make_customers(1000))
    train(project.config, overrides={"data.exclude": ["calls"]})
    assert not retrain(project.config).promoted
    return project


def get_last_summary(project):
    return list_run_summaries(project.store, 1)[0]


def test_evaluate_compares_the_versions_on_the_rows_that_both_scored(shadow_project):
    project = shadow_project
    earlier, rows = make_customers(200, 1, 5000), make_customers(500, 2, 6000)
    project.write_table("inbox/earlier.csv", earlier.drop(columns="churn"))
    score(project.config)
    project.configure(score={"shadow": True})
    project.write_table("inbox/a.csv", rows[:300].drop(columns="churn"))
    project.write_table("inbox/b.csv", rows[300:].drop(columns="churn"))

    score(project.config)

    assert get_last_summary(project).details == ["Shadow: v2 scored 500 rows as a trial."]
    delivered = project.read_posteriors()
    assert delivered.model_version.tolist() == ["v1"] * 700
    assert [day.row_count for day in load_config(project.config).read_status().daily_totals] == [
        700
    ]

    project.write_table("outcomes.csv", pd.concat([earlier, rows]).sample(frac=1, random_state=0))
    evaluation = evaluate(project.config, "outcomes.csv")

    (comparison,) = evaluation.comparisons
    assert (comparison.old, comparison.new, comparison.rows) == ("v1", "v2", 500)
    old = rows.merge(delivered)
    new = rows.merge(pd.read_parquet(project.store.root / "trials/v2"))
    for name, measure in {"log_loss": log_loss, "auc": roc_auc_score}.items():
        metric = comparison.metrics[name]
        expected = [measure(table.churn == "left", table.p_left) for table in (old, new)]
        assert [metric.old, metric.new] == pytest.approx(expected)
    changed_count = sum(change.rows for change in comparison.decisions)
    assert changed_count == (old.prediction != new.prediction).sum()
    summary = get_last_summary(project)
    assert summary.version == "v1"
    assert summary.message.startswith("700 predictions of v1 ")
    assert "v2 on trial: clearly better" in summary.message
    assert "v2 on trial, while v1 served" in to_markdown(build_outcome_report(evaluation))


def test_failure_of_the_shadow_version_does_not_fail_the_delivery(shadow_project):
    shadow_project.configure(score={"shadow": True})
    rows = make_customers(100, 1, 5000).drop(columns=["churn", "calls"])
    shadow_project.write_table("inbox/a.csv", rows)

    score(shadow_project.config)

    summary = get_last_summary(shadow_project)
    assert summary.ending == "done"
    assert "Column 'calls', which the model relies on, is absent" in summary.details[0]
    assert len(shadow_project.read_posteriors()) == 100
