"""The `score` flow: its inputs, outputs and failures."""

import shutil
import threading
import time

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from bayes_tasks import InputError
from tests.flows.project import REPOSITORY_ROOT, Project, make_customers
from tests.serverless_flows import score, train


@pytest.fixture(scope="module")
def store_with_model(tmp_path_factory):
    first = Project(tmp_path_factory.mktemp("trained"))
    first.write_table("labelled/a.csv", make_customers(1000, missing_fraction=0.05))
    train(first.config)
    return first.root


@pytest.fixture
def trained_project(project, store_with_model):
    for directory in ("store", "labelled"):
        shutil.copytree(store_with_model / directory, project.root / directory)
    return project


def make_applicants(row_count, first_id=0):
    return make_customers(row_count, seed=first_id + 5, first_id=first_id).drop(columns="churn")


def get_statuses(scoring):
    return {file.name: file.status for file in scoring.files}


def test_posterior_table_has_one_row_per_input_row_in_order(trained_project):
    rows = make_applicants(50).assign(customer=[f"{n:05}" for n in range(50)])
    rows.loc[3, "plan"], rows.loc[4, "region"] = None, "moon"
    path = trained_project.write_table("inbox/tonight.csv", rows)
    trained_project.configure(data={"keep": ["plan"]})
    score(trained_project.config)
    table = trained_project.read_posteriors()
    assert list(table) == [
        *("source", "row", "customer", "plan", "prediction", "probability", "p_left", "p_stayed"),
        *("log_likelihood", "conflict", "missing", "unseen", "model_version"),
    ]
    assert list(table.customer) == list(rows.customer)
    assert list(table.row) == list(range(50))
    assert (set(table.source), set(table.model_version)) == ({str(path)}, {"v1"})
    assert (list(np.flatnonzero(table.missing)), list(np.flatnonzero(table.unseen))) == ([3], [4])
    np.testing.assert_allclose(table.p_left + table.p_stayed, 1)


def test_each_file_is_scored_once_and_no_output_is_overwritten(trained_project):
    trained_project.write_table("inbox/customers.csv", make_applicants(30))
    score(trained_project.config)
    assert get_statuses(score(trained_project.config)) == {"customers.csv": "scored before"}
    trained_project.write_table("inbox/customers.csv", make_applicants(20, first_id=100))
    score(trained_project.config)
    assert (
        len(trained_project.list_outputs()),
        trained_project.read_posteriors().customer.nunique(),
    ) == (2, 50)


def test_new_model_rescores_only_on_request_and_keeps_the_old_output(trained_project):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    score(trained_project.config)
    train(trained_project.config, overrides={"parameters.prior": "laplace"})
    assert get_statuses(score(trained_project.config)) == {"a.csv": "scored before"}
    score(trained_project.config, rescore=True)
    score(trained_project.config, rescore=True)
    assert trained_project.read_posteriors().model_version.value_counts().to_dict() == {
        "v1": 30,
        "v2": 30,
    }


def test_moved_project_does_not_rescore_its_inbox(trained_project, tmp_path_factory):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    score(trained_project.config)
    moved = shutil.copytree(trained_project.root, tmp_path_factory.mktemp("moved") / "project")
    assert get_statuses(score(moved / "churn.yaml")) == {"a.csv": "scored before"}


@pytest.mark.parametrize(
    "corrupt_export",
    [
        lambda rows: rows.drop(columns="plan"),
        lambda rows: rows.assign(plan=None),
        lambda rows: rows.assign(plan="x"),
    ],
)
def test_export_without_a_used_column_is_rejected(trained_project, corrupt_export):
    trained_project.write_table("inbox/a.csv", corrupt_export(make_applicants(200)))
    with pytest.raises(InputError, match=r"a\.csv.*'plan'.*allow_missing"):
        score(trained_project.config)
    assert not trained_project.list_outputs()
    trained_project.configure(score={"allow_missing": ["plan"]})
    score(trained_project.config)
    assert len(trained_project.read_posteriors()) == 200


def test_growing_file_is_deferred(trained_project):
    path = trained_project.write_table("inbox/a.csv", make_applicants(30))
    trained_project.configure(score={"quiet_seconds": 1})
    stop_event = threading.Event()

    def append_until_stopped():
        while not stop_event.is_set():
            with path.open("a") as file:
                file.write("C9,pro,east,3,no\n")
            time.sleep(0.02)

    copier = threading.Thread(target=append_until_stopped)
    copier.start()
    try:
        assert get_statuses(score(trained_project.config)) == {"a.csv": "waiting"}
    finally:
        stop_event.set()
        copier.join()
    assert get_statuses(score(trained_project.config)) == {"a.csv": "scored"}


def test_file_is_deferred_until_its_ready_marker_exists(trained_project):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    trained_project.configure(score={"ready_marker": ".go"})
    assert get_statuses(score(trained_project.config)) == {"a.csv": "waiting"}
    (trained_project.root / "inbox/a.csv.go").touch()
    assert get_statuses(score(trained_project.config)) == {"a.csv": "scored"}


def test_expect_every_fails_a_run_without_new_input(trained_project):
    assert not score(trained_project.config).files
    trained_project.configure(score={"expect_every": "1d"})
    with pytest.raises(InputError, match="no new file has come"):
        score(trained_project.config)
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    score(trained_project.config)
    score(trained_project.config)
    with trained_project.store.open_ledger(write=True) as ledger:
        ledger.connection.execute("UPDATE events SET time = '2020-01-01T02:00:00+00:00'")
    with pytest.raises(InputError, match="since 2020-01-01"):
        score(trained_project.config)


@pytest.mark.parametrize("output", ["inbox", "inbox/out", "inbox/all.parquet"])
def test_outputs_inside_the_inbox_are_not_read_as_inputs(trained_project, output):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    trained_project.configure(score={"output": output})
    score(trained_project.config)
    assert list(get_statuses(score(trained_project.config))) == ["a.csv"]


@pytest.mark.parametrize("output", ["inbox/a.csv", "labelled/a.csv"])
def test_input_is_never_overwritten(trained_project, output):
    trained_project.write_table("inbox/a.csv", make_applicants(30))
    train(trained_project.config)
    before = (trained_project.root / output).read_bytes()
    with pytest.raises(InputError, match="one of the inputs"):
        score(trained_project.config, output=output)
    assert (trained_project.root / output).read_bytes() == before


def test_single_csv_output_escapes_formulas(trained_project):
    trained_project.write_table(
        "inbox/a.csv", make_applicants(3).assign(customer=["=1+1", "-5", "+"])
    )
    trained_project.write_table("inbox/b.parquet", make_applicants(2).assign(customer=[7, 8]))
    table = pd.read_csv(score(trained_project.config, output="all.csv").outputs[0], dtype=str)
    assert list(table.customer) == ["'=1+1", "-5", "+", "7", "8"]
    assert list(table.row) == ["0", "1", "2", "0", "1"]


def test_kept_column_cannot_shadow_an_output_column(trained_project):
    trained_project.write_table("inbox/a.csv", make_applicants(3).assign(probability=1))
    with pytest.raises(InputError, match="'probability', which the output uses"):
        score(trained_project.config, overrides={"data.keep": ["probability"]})


def test_drift_is_reported(trained_project):
    baseline_rows = make_customers(500, seed=3, missing_fraction=0.05).drop(columns="churn")
    trained_project.write_table("inbox/a.csv", baseline_rows)
    assert not score(trained_project.config).drifted
    trained_project.write_table("inbox/b.csv", baseline_rows.assign(calls=baseline_rows.calls + 5))
    assert "calls" in score(trained_project.config).drifted


def test_expert_network_scores_a_case_file(project):
    cases = pd.DataFrame({"JohnCalls": ["True", "True"], "MaryCalls": ["True", None]})
    network = str(REPOSITORY_ROOT / "data/networks/burglary.yaml")
    options = {"model": network, "overrides": {"data.target": "Burglary", "score.quiet_seconds": 0}}
    scoring = score(data=str(project.write_table("cases.csv", cases)), **options)
    table = pd.read_parquet(scoring.outputs[0])
    np.testing.assert_allclose(table.p_True, [0.286323, 0.0164438], rtol=1e-5)
    with pytest.raises(InputError, match="no column is one of the model's"):
        score(data=str(project.write_table("other.csv", make_applicants(3))), **options)


def test_empty_input_gets_the_schema_of_other_outputs(trained_project):
    rows = make_applicants(20).assign(customer=range(20))
    trained_project.write_table("inbox/1.parquet", pd.DataFrame([], columns=rows.columns))
    trained_project.write_table("inbox/2.parquet", rows)
    score(trained_project.config)
    trained_project.write_table("inbox/3.csv", rows[:0])
    score(trained_project.config)
    first, *others = map(pq.read_schema, trained_project.list_outputs())
    assert others == [first, first] and first.field("customer").type == "int64"
