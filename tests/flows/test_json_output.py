"""`--json`: stdout holds one JSON document and nothing else."""

import json

import pytest

from bayes_tasks.cli import main
from bayes_tasks.cli.json_output import print_json
from tests.flows.project import make_customers


@pytest.fixture
def run_command(project, capsys):
    def run_command(name, *options, exit_status=0):
        assert main([name, str(project.config), *options, "--json"]) == exit_status
        # `parse_constant` is called for NaN and Infinity, which are not JSON.
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run_command


def test_commands_print_their_results(project, run_command):
    assert "holds no model" in run_command("score", exit_status=2)["error"]
    assert run_command("models")["versions"] == []
    customers = make_customers(400)
    project.write_table("labelled/a.csv", customers[:300])
    project.write_table("inbox/a.csv", customers[300:].drop(columns="churn"))
    project.write_table("outcomes.csv", customers[300:][["customer", "churn"]])
    project.configure(schedule={"score": "0 2 * * *", "timezone": "Europe/Berlin"})

    training = run_command("train")
    assert (training["version"], training["promoted"]) == ("v1", True)
    assert training["metrics"] == project.store.current().manifest.metrics
    assert run_command("retrain")["version"] is None
    (file,) = run_command("score")["files"]
    assert (file["rows"], file["output"]) == (100, str(project.list_outputs()[0]))
    (period,) = run_command("evaluate", "--labels", "outcomes.csv")["slices"]
    assert period["evaluation"]["rows"] == 100
    models = run_command("models")
    assert (models["current"], models["versions"][0]["rows"]) == ("v1", 300)

    status = run_command("status", "--output", "status.html")
    assert (status["current"]["version"], status["zone"]) == ("v1", "Europe/Berlin")
    assert status["schedules"][0]["next_run_time"][11:16] == "02:00"
    assert status["daily_totals"][0]["row_count"] == 100
    assert status["warnings"] == []


def test_non_finite_numbers_become_null(capsys):
    print_json({"auc": float("nan"), "loss": float("inf"), "name": "Zoë"})
    assert json.loads(capsys.readouterr().out) == {"auc": None, "loss": None, "name": "Zoë"}
