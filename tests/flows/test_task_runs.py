"""What the flows take from Prefect: retries, secrets, logging and published reports."""

import logging
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from prefect.blocks.system import Secret

from bayes_tasks import InputError
from bayes_tasks.flows import cluster, impute, score, train
from bayes_tasks.prediction.file_scorer import FileScorer
from tests import serverless_flows
from tests.batch.test_score_flow import make_applicants
from tests.flows.project import make_customers, record_run
from tests.servers import PASSWORD, insert_rows


@pytest.fixture
def trained_project(project):
    project.write_table("labelled/a.csv", make_customers(300))
    serverless_flows.train(project.config)
    return project


def test_invalid_file_fails_the_run_after_the_others_and_is_retried(trained_project):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    (trained_project.root / "inbox/b.parquet").write_bytes(b"PAR1 cut off")
    trained_project.write_table("inbox/c.csv", make_applicants(30, first_id=100))
    with record_run() as recorder, pytest.raises(InputError, match=r"b\.parquet"):
        score(trained_project.config)
    assert len(trained_project.read_posteriors()) == 60
    assert [step for step in recorder.steps if step[1] == "Failed"] == [("Classify", "Failed")]
    assert "b.parquet" in trained_project.read_events("failure")[-1].why
    trained_project.write_table("inbox/b.parquet", make_applicants(30, first_id=200))
    score(trained_project.config)
    assert (
        trained_project.read_posteriors().customer.nunique()
        == len(trained_project.read_posteriors())
        == 90
    )


@pytest.mark.parametrize(("error", "attempts"), [(OSError("timeout"), 2), (InputError("bad"), 1)])
def test_only_io_errors_are_retried(trained_project, monkeypatch, error, attempts):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    calls = []
    score_file = FileScorer.score_file

    def fail_first_call(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise error
        return score_file(*arguments)

    monkeypatch.setattr(FileScorer, "score_file", fail_first_call)
    state = score(trained_project.config, return_state=True)
    assert (len(calls), state.is_completed()) == (attempts, attempts == 2)


def test_reports_name_skipped_lines_and_files(project):
    for name, rows in {
        "labelled/a.csv": make_customers(300),
        "inbox/b.csv": make_applicants(20),
    }.items():
        path = project.write_table(name, rows)
        path.write_text(f"Customers\n{path.read_text()}({len(rows)} rows)\n")
        path.with_suffix(".tmp").touch()
    with record_run() as recorder:
        train(project.config)
        score(project.config)
    for report, name, last_line in zip(recorder.reports, "ab", (303, 23), strict=True):
        report_json = report.model_dump_json()
        assert (
            f"{name}.csv: left out line 1 (above the table); line {last_line} (a note)."
            in report_json
        )
        assert f"Passed over as unfinished: '{name}.tmp'." in report_json


def test_clusters_are_written_for_each_row(project):
    true_clusters = np.repeat(["a", "b", "c"], 200)
    rng = np.random.default_rng(0)
    noisy = {f"x{n}": np.where(rng.random(600) < 0.9, true_clusters, "z") for n in range(5)}
    path = project.write_table("records.csv", pd.DataFrame(noisy))
    table = pd.read_parquet(cluster(data=str(path), output="members.parquet")[0])
    assert list(table.row) == list(range(600))
    assert pd.crosstab(true_clusters, table.cluster).max(axis=1).sum() > 590
    assert table.cluster.nunique() == 3


def test_password_from_a_secret_block_is_never_stored_or_logged(
    trained_project, postgresql, monkeypatch, caplog
):
    insert_rows(postgresql, "applications", make_applicants(20))
    source = {"source": postgresql, "query": "SELECT * FROM applications"}
    trained_project.configure(score=source | {"output": postgresql, "table": "scores"})
    monkeypatch.setenv("PGPASSWORD", "wrong")
    trained_project.configure(secrets={postgresql: "bank-password"})
    with pytest.raises(InputError, match="Secret block"):
        score(trained_project.config)
    Secret(value=PASSWORD).save("bank-password")
    with record_run() as recorder:
        assert score(trained_project.config).files[0].rows == 20
    files = [path.read_bytes() for path in trained_project.root.rglob("*") if path.is_file()]
    log_output = f"{caplog.text} {recorder.reports}".encode()
    assert not [
        content for content in (log_output, *files) if PASSWORD[:4].encode() + b" " in content
    ]


def test_logging_configuration_is_restored_after_a_run(project, monkeypatch):
    train(project.config, data=make_customers(100))
    package = logging.getLogger("bayes_tasks")
    assert (package.handlers, package.level, package.propagate) == ([], logging.NOTSET, True)
    script = (
        "import logging, bayes_tasks.flows; logging.getLogger('bayes_tasks.x').warning('visible')"
    )
    # The command line, which other tests run in this process, silences Prefect's console.
    monkeypatch.delenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", raising=False)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "visible" in result.stderr


def test_multiple_imputation_copies_differ_only_in_missing_values(project):
    records = make_customers(300, missing_fraction=0.2)
    project.write_table("labelled/a.csv", records)
    (written,) = impute(project.config, output="drawn.parquet", overrides={"impute.imputations": 3})
    copies = pd.read_parquet(written).groupby("imputation")
    assert copies.size().to_dict() == {1: 300, 2: 300, 3: 300}
    first, second = (copies.get_group(k)[records.columns].reset_index(drop=True) for k in (1, 2))
    differs = (first != second).drop(columns="churn")
    assert differs.any(axis=None) and not (differs & records.notna()[differs.columns]).any(
        axis=None
    )
