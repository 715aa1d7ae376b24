"""`bayes-tasks check` finds each kind of fault, raises no false alarm, and changes nothing."""

import json

import fsspec
import pytest

from bayes_tasks.cli import main
from bayes_tasks.io.filesystem import get_filesystem
from tests.flows.project import make_customers
from tests.serverless_flows import score, train
from tests.servers import PASSWORD, execute_sql


@pytest.fixture
def new_project(project):
    project.configure(data={"positive": "left"}, structure={"method": "naive_bayes"})
    project.write_table("labelled/a.csv", make_customers(300))
    project.write_table("inbox/a.csv", make_customers(20, 1, 1000).drop(columns="churn"))
    return project


@pytest.fixture
def trained_project(new_project):
    train(new_project.config)
    return new_project


@pytest.fixture
def run_check(project, capsys):
    def snapshot_files():
        paths = project.root.rglob("*")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def run_check(*assignments):
        """Return the message of each check that is not ok, by its status and subject."""
        files = snapshot_files()
        options = [f"--set={assignment}" for assignment in assignments]
        exit_status = main(["check", str(project.config), "--json", *options])
        assert snapshot_files() == files
        result = json.loads(capsys.readouterr().out)
        findings = {
            f"{check['status']} {check['subject']}": check["message"]
            for check in result["checks"]
            if check["status"] != "ok"
        }
        has_errors = any(key.startswith("error") for key in findings)
        assert (exit_status, result["ok"]) == ((2, False) if has_errors else (0, True))
        return findings

    return run_check


def test_valid_config_passes_before_and_after_training(new_project, run_check):
    assert run_check().keys() == {"warning model"}
    train(new_project.config)
    assert run_check() == {}


@pytest.mark.parametrize(
    ("assignment", "subject", "message"),
    [
        ("structure.methd=tan", "settings", "Did you mean 'method'?"),
        ("schedule.score=0 25 * * *", "settings", "not a cron expression"),
        ("schedule.score=R 2 * * *", "settings", "not a cron expression"),
        ("schedule.evaluate=0 2 * * *", "settings", "evaluate.labels is not"),
        ("classifier.costs={lefd: {stayed: 5}}", "data.source", "Did you mean 'left'?"),
        ("classifier.threshold={lefd: 0.2}", "data.source", "Did you mean 'left'?"),
        ("classifier.class_priors={lefd: 0.2}", "data.source", "Did you mean 'left'?"),
        ("classifier.reasons_for=lefd", "data.source", "Did you mean 'left'?"),
        ("data.positive=lefd", "data.source", "Did you mean 'left'?"),
        ("evaluate.default_outcome=staid", "data.source", "'staid' is not a class"),
        ("data.time=day", "data.source", "no column 'day'"),
        ("data.types={cals: number}", "data.source", "`data.types`"),
        ("data.source=absent", "data.source", "does not exist"),
        ("score.source=absent/*.csv", "score.source", "absent"),
        ("score.output=churn.yaml/out", "score.output", "is no directory"),
        ("score.output=inbox/a.csv", "score.output", "one of the inputs"),
        ("evaluate.labels=inbox", "evaluate.labels", "no column 'churn'"),
        ("store=churn.yaml/store", "store", "churn.yaml"),
    ],
)
def test_fault_is_found_before_any_training(new_project, run_check, assignment, subject, message):
    assert message in run_check(assignment)[f"error {subject}"]


def test_flag_rate_and_shadow_pass_before_and_after_training(new_project, run_check):
    new_project.configure(classifier={"flag_rate": 0.05}, score={"shadow": True})
    assert run_check().keys() == {"warning model"}
    train(new_project.config)
    assert run_check() == {}


def test_class_that_only_late_rows_have_is_accepted(new_project, run_check, monkeypatch):
    monkeypatch.setattr("bayes_tasks.preflight.sources._MAX_ROWS_PER_FILE", 50)
    records = make_customers(300).sort_values("churn", ascending=False)
    new_project.write_table("labelled/a.csv", records)
    assert run_check("classifier.costs={left: {stayed: 5}}").keys() == {"warning model"}


def test_model_in_service_is_checked_against_settings_and_inbox(trained_project, run_check):
    assert "'left'" in run_check("data.source=", "classifier.threshold={lefd: 0.2}")["error model"]
    assert "no version 'v7'" in run_check("score.model=v7")["error model"]
    rows = make_customers(20, 2, 2000).drop(columns=["churn", "calls"])
    trained_project.write_table("inbox/b.csv", rows)
    message = run_check()["error score.source"]
    assert "b.csv: Column 'calls'" in message
    assert "`score.allow_missing`" in message
    assert run_check("score.allow_missing=[calls]") == {}

    score(trained_project.config, overrides={"score.allow_missing": ["calls"]})
    assert run_check().keys() == {"warning score.source"}
    (trained_project.store.current().directory / "model/schema.json").write_text("{}")
    assert "error model" in run_check()


def test_output_table_is_checked_and_not_created(trained_project, run_check, database):
    execute_sql(database, "CREATE TABLE narrow (customer TEXT)")
    output = f"score.output={database}"
    assert "lacks the columns" in run_check(output, "score.table=narrow")["error score.output"]
    assert run_check(output, "score.table=scores") == {}
    with pytest.raises(Exception, match="scores"):
        execute_sql(database, "SELECT * FROM scores")
    score(trained_project.config, overrides={"score.output": database, "score.table": "scores"})
    assert run_check(output, "score.table=scores") == {}
    assert execute_sql(database, "SELECT count(*) FROM scores") == [(20,)]


def test_missing_privilege_on_a_table_is_found(trained_project, run_check, postgresql):
    score(trained_project.config, overrides={"score.output": postgresql, "score.table": "scores"})
    execute_sql(postgresql, f"CREATE ROLE checker LOGIN PASSWORD '{PASSWORD}'")
    execute_sql(postgresql, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO checker")
    output = f"score.output={postgresql.replace('tester', 'checker')}"
    for table in ("scores", "new_scores"):
        findings = run_check(output, f"score.table={table}")
        assert "permission denied" in findings["error score.output"]


def test_bucket_is_checked_and_gets_no_object(new_project, run_check, bucket, monkeypatch):
    assert run_check(f"score.output={bucket}/out").keys() == {"warning model"}
    assert fsspec.filesystem("s3").find(bucket) == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "scoped")
    type(get_filesystem(bucket)[0]).clear_instance_cache()
    try:
        assert "denied" in run_check(f"score.output={bucket}/inbox/out")["error score.output"]
    finally:
        type(get_filesystem(bucket)[0]).clear_instance_cache()


def test_missing_secret_is_found(new_project, run_check, prefect_api):
    assert "does not exist" in run_check("secrets={TOKEN: absent}")["error secrets"]
