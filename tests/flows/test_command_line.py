"""The commands, from their arguments to their exit status and output."""

from pathlib import Path

import pandas as pd
import pytest

from bayes_tasks import Network
from bayes_tasks.cli import main
from tests.flows.project import make_customers


def test_init_train_score_and_export_work_with_the_generated_config(project, capsys):
    project.write_table("people.csv", make_customers(400))
    assert main(["init", "people.csv", "--target", "churn", "--set", "data.id=customer"]) == 0
    assert main(["train", "people.yaml", "--store", "s", "--set", "structure.method=tan"]) == 0
    assert main(["score", "--data", "people.csv", "--store", "s", "--output", "out.csv"]) == 0
    assert main(["export", "--store", "s", "--output", "net.bif"]) == 0
    assert main(["models", "--store", "s"]) == 0
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in ("Performance", "report.html", "out.csv", "current"))
    table = pd.read_csv("out.csv")
    assert len(table.customer) == 400
    exported = Network.read("net.bif").posterior(pd.read_csv("people.csv"), "churn")
    pd.testing.assert_series_equal(exported["left"], table.p_left, check_names=False)

    assert main(["train", "people.yaml", "--store", "e", "--set", "structure.method=ensemble"]) == 0
    assert "not the scoring model" in Path("e/models/v1/report.html").read_text()
    export = ["export", "--store", "e", "--output", "nearest.bif"]
    assert main(export) != 0 and not Path("nearest.bif").exists()
    assert "--nearest" in capsys.readouterr().err
    assert main([*export, "--nearest"]) == 0 and "churn" in Network.read("nearest.bif").states


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, [], "does not exist"),
        ("", [], "empty"),
        ("plan,churn\n", [], "no rows"),
        ("plan,churn\n" + "a,left\nb,left\n" * 50, [], "only one class"),
        ("plan,chrun\n" + "a,left\nb,stayed\n" * 50, [], "Did you mean 'chrun'?"),
        ("plan,churn\n", ["--set", "structure.methd=tan"], "Did you mean 'method'?"),
        ("plan,churn\n", ["--set", "structure.method=tam"], "'tan'"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(
    project, capsys, content, arguments, message
):
    if content is not None:
        (project.root / "a.csv").write_text(content)
    assert main(["train", "--data", "a.csv", "--target", "churn", "--store", "s", *arguments]) == 2
    stderr = capsys.readouterr().err
    assert stderr.count("error: ") == 1
    assert message in stderr.partition("error: ")[2]
    assert not [
        path for path in project.root.glob("s/**/*") if path.is_file() and path.stat().st_size
    ]


def test_password_in_a_url_is_rejected_and_never_printed(project, capsys):
    assert main(["train", "--data", "s3://me:hunter2@bucket/a.csv", "--target", "churn"]) == 2
    assert "hunter2" not in "".join(capsys.readouterr())
