"""Flows that read from a database and write to one."""

import pandas as pd
import pytest

from bayes_tasks import InputError, load_model
from bayes_tasks.batch import receipts
from bayes_tasks.config import load_config
from tests.flows.project import make_customers, with_tan_and_default
from tests.serverless_flows import evaluate, retrain, score
from tests.servers import execute_sql, insert_rows


def make_applicants(first_index):
    return make_customers(20, seed=first_index, first_id=1000 + first_index).drop(columns="churn")


@pytest.fixture
def sql_project(project, database, method):
    project.configure(structure={"method": method})
    insert_rows(database, "loans", make_customers(300))
    insert_rows(database, "applications", make_applicants(0))
    project.configure(
        data={"source": database, "query": "SELECT * FROM loans"},
        score={"source": database, "query": "SELECT * FROM applications"}
        | {"output": database, "table": "scores"},
    )
    retrain(project.config)
    return project


@with_tan_and_default
def test_query_result_is_trained_on_and_scored_once_in_any_row_order(sql_project, database):
    reversed_queries = {
        "data.query": "SELECT * FROM loans ORDER BY customer DESC",
        "score.query": "SELECT * FROM applications ORDER BY customer DESC",
    }
    assert retrain(sql_project.config, overrides=reversed_queries).version is None
    assert [file.rows for file in score(sql_project.config).files] == [20]
    assert [
        file.status for file in score(sql_project.config, overrides=reversed_queries).files
    ] == ["scored before"]
    written = pd.DataFrame(
        execute_sql(database, "SELECT customer, p_left FROM scores ORDER BY customer")
    )
    assert list(written[0]) == list(make_applicants(0).customer)
    expected = load_model(sql_project.store.root).predict_proba(make_applicants(0))[:, 0]
    assert list(written[1]) == pytest.approx(expected)
    insert_rows(database, "outcomes", make_customers(20, first_id=1000)[["customer", "churn"]])
    sql_project.configure(evaluate={"labels": database, "query": "SELECT * FROM outcomes"})
    assert evaluate(sql_project.config).slices[0].evaluation.rows == 20
    score(sql_project.config, rescore=True)
    assert execute_sql(database, "SELECT count(*) FROM scores") == [(40,)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_next_run_records_a_delivery_that_crashed_after_its_commit(
    sql_project, database, monkeypatch
):
    with monkeypatch.context() as patches:
        patches.setattr(receipts, "_record_receipts", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            score(sql_project.config)
    assert (
        execute_sql(database, "SELECT count(*) FROM scores"),
        sql_project.read_events("scoring"),
    ) == (
        [(20,)],
        [],
    )
    # The next run has a new model and new rows to score.
    insert_rows(database, "loans", make_customers(100, 1, first_id=300))
    sql_project.store.promote_version(retrain(sql_project.config).version, "test")
    execute_sql(database, "DELETE FROM applications")
    insert_rows(database, "applications", make_applicants(20))
    score(sql_project.config)
    counts = execute_sql(
        database, "SELECT model_version, count(*) FROM scores GROUP BY 1 ORDER BY 1"
    )
    assert counts == [("v1", 20), ("v2", 20)]
    assert [event.version for event in sql_project.read_events("scoring")] == ["v1", "v2"]


def test_query_and_database_settings_require_each_other(project):
    for overrides, message in [
        ({"score.query": "SELECT 1"}, "score.source is not one"),
        ({"score.source": "sqlite:///a.db"}, "needs score.query"),
        ({"score.output": "postgresql://127.0.0.1/a"}, "needs score.table"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config(project.config, overrides)
    project.configure(score={"source": "sqlite:///a.db", "query": "SELECT 1"})
    assert load_config(project.config).score.source == f"sqlite:///{project.root}/a.db"
    assert load_config(project.config, {"score.source": "a.csv"}).score.query is None
