"""The ledger's queries, its migration from format 1, and its recovery after a loss."""

import json
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from bayes_tasks import InputError, load_model
from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.cli import main
from bayes_tasks.store import ledger as ledger_module
from bayes_tasks.store.ledger import TABLE_NAMES, FileEntry
from bayes_tasks.store.location import StoreLocation
from bayes_tasks.store.store import Store
from tests.flows.project import REPOSITORY_ROOT, make_customers
from tests.serverless_flows import evaluate, retrain, score

FORMAT_1_FIXTURE = REPOSITORY_ROOT / "tests/store/format-1"


@pytest.fixture
def format_1_project(project):
    """A store from /srv/churn, where v1, v2 and then v3 scored churn.csv into out.parquet."""
    shutil.copytree(FORMAT_1_FIXTURE / "store", project.root / "store")
    shutil.copytree(FORMAT_1_FIXTURE / "records", project.root / "labelled")
    return project


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger(request, tmp_path):
    """An open transaction on an empty ledger, in each database."""
    ledger_url = request.getfixturevalue("postgresql") if request.param == "postgresql" else None
    store = Store(StoreLocation(tmp_path / "store", ledger_url=ledger_url))
    with store.open_ledger(write=True) as ledger:
        yield ledger


def record_scoring(ledger, day, *entries, kind="scoring", version="v1"):
    time = f"2026-01-{day:02}T00:00:00+00:00"
    ledger.record_event(kind, version, "test", entries=entries, time=time)


def get_paths(records):
    return [record.entry.path for record in records]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_scored_entries(project):
    with project.store.open_ledger() as ledger:
        return [record.entry for record in ledger.list_scorings()]


def execute_in_sqlite(path, statement, *parameters):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute(statement, parameters)


def test_table_names_cover_every_table(ledger):
    assert ledger.connection.list_tables() == set(TABLE_NAMES)


def test_limit_selects_the_latest_rows_oldest_first(ledger):
    record_scoring(ledger, 1, FileEntry("a", "1", 5), FileEntry("b", "2", 5))
    record_scoring(ledger, 2, FileEntry("c", "3", 5), kind="trial")
    ledger.record_event("training", "v2", "test", entries=[FileEntry("labelled", "4", 5)])

    assert get_paths(ledger.list_scorings()) == ["a", "b", "c"]
    assert get_paths(ledger.list_scorings(limit=2)) == ["b", "c"]
    assert [event.kind for event in ledger.list_events(limit=2)] == ["trial", "training"]
    assert [event.id for event in ledger.list_events("scoring", limit=5)] == [1]


def test_versions_are_listed_once_in_order_of_first_training(ledger):
    for name in ("v9", "v10", "v9"):
        ledger.record_event("training", name, "test")

    assert ledger.list_versions() == ["v9", "v10"]


@pytest.mark.parametrize("max_parameters", [1, 100])
def test_scorings_are_filtered_by_digest_path_and_output(ledger, monkeypatch, max_parameters):
    monkeypatch.setattr(ledger_module, "_MAX_PARAMETERS", max_parameters)
    record_scoring(ledger, 1, FileEntry("a", "1", 5, "out/a"), FileEntry("b", "2", 5, "out/b"))
    record_scoring(ledger, 2, FileEntry("a", "3", 5), kind="trial")
    record_scoring(ledger, 3, FileEntry("moved", "4", 5, home="/old/store"))

    records = ledger.find_scorings_by_digest(["1", "3", "unknown"])
    assert sorted(record.entry.digest for record in records) == ["1", "3"]
    assert get_paths(ledger.find_scorings_by_path(["a"])) == ["a", "moved"]
    assert get_paths(ledger.find_scorings_by_path(["a", "b"])) == ["a", "b", "moved"]
    assert ledger.find_recorded_outputs(["out/b", "out/c"]) == {"out/b"}


def test_latest_input_time_ignores_repeated_empty_and_trial_inputs(ledger):
    assert ledger.get_latest_input_time() is None
    record_scoring(ledger, 1, FileEntry("a", "1", 5))
    record_scoring(ledger, 2, FileEntry("repeated", "1", 5), FileEntry("empty", "2", 0))
    record_scoring(ledger, 3, FileEntry("b", "3", 5), kind="trial", version="v2")

    assert ledger.get_latest_input_time().startswith("2026-01-01")


def test_reading_a_format_1_store_changes_no_file(format_1_project):
    expected_files = read_files(format_1_project.store.root)

    assert load_model(format_1_project.store.root).method_ == "tan"
    assert len(format_1_project.read_events()) == 9

    assert read_files(format_1_project.store.root) == expected_files


def test_first_write_migrates_the_ledger_and_journals_its_events(format_1_project):
    store = format_1_project.store
    with store.open_ledger() as ledger:
        expected_events = ledger.list_events()
        expected_files = ledger.list_files()
    format_1_project.write_table("inbox/a.csv", make_customers(30).drop(columns="churn"))

    score(format_1_project.config)

    assert json.loads((store.root / "store.json").read_text()) == {"format": 3}
    (store.root / "ledger.sqlite").unlink()
    assert main(["rebuild", str(format_1_project.config)]) == 0
    with store.open_ledger() as ledger:
        assert ledger.list_events()[:9] == expected_events
        assert ledger.list_files()[:6] == expected_files
        summary = BatchSummary.from_json(ledger.list_scorings()[-1].entry.summary)
    assert summary.means["left"] == pytest.approx(format_1_project.read_posteriors().p_left.mean())
    assert sum(summary.predicted.values()) == 30
    assert {"plan", "Predictions"} <= summary.shifts.keys()


@pytest.mark.parametrize(("output_name", "id_escape"), [("out.parquet", ""), ("out.csv", "'")])
def test_format_1_outputs_are_evaluated_after_a_move(format_1_project, output_name, id_escape):
    records = pd.read_csv(FORMAT_1_FIXTURE / "records/churn.csv")
    records["customer"] = "=" + records.customer
    probabilities = pd.read_parquet(FORMAT_1_FIXTURE / "posteriors.parquet").v3
    output = {
        "customer": id_escape + records.customer,
        "prediction": "left",
        "probability": probabilities,
        "p_left": probabilities,
        "p_stayed": 1 - probabilities,
        "log_likelihood": 0.0,
    }
    format_1_project.write_table(output_name, pd.DataFrame(output))
    execute_in_sqlite(
        format_1_project.store.root / "ledger.sqlite",
        "UPDATE inputs SET output = replace(output, 'out.parquet', ?)",
        output_name,
    )
    outcomes_path = format_1_project.write_table("outcomes.csv", records)

    [period] = evaluate(format_1_project.config, str(outcomes_path)).slices

    assert (period.version, period.evaluation.rows) == ("v3", 200)
    expected = log_loss(records.churn == "left", probabilities)
    assert period.evaluation.metrics["log_loss"] == pytest.approx(expected)


def test_unregistered_directory_in_a_format_1_store_is_not_a_lost_ledger(format_1_project):
    store = format_1_project.store
    shutil.copytree(store.model_directory / "v3", store.model_directory / "v4")

    store.promote_version("v2", "test")

    assert store.claim_version_directory().name == "v5"


@pytest.mark.parametrize(
    "destroy_ledger",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"not a database" * 99),
        lambda path: execute_in_sqlite(path, "DELETE FROM events"),
    ],
    ids=["deleted", "empty", "corrupt", "without events"],
)
@pytest.mark.parametrize("has_journal", [True, False])
def test_lost_ledger_blocks_runs_until_it_is_rebuilt(format_1_project, destroy_ledger, has_journal):
    store = format_1_project.store
    if has_journal:
        store.promote_version("v2", "test")
        expected_entries = list_scored_entries(format_1_project)

    destroy_ledger(store.root / "ledger.sqlite")

    for use_store in (retrain, score, lambda config: load_model(store.root)):
        with pytest.raises(InputError, match=r"ledger.*bayes-tasks rebuild"):
            use_store(format_1_project.config)
    assert main(["rebuild", str(format_1_project.config)]) == 0
    with store.open_ledger() as ledger:
        assert ledger.list_versions() == ["v1", "v2", "v3"]
        assert ledger.get_current_version() == ("v2" if has_journal else None)
        assert ledger.is_rollback_active() == has_journal
    if has_journal:
        assert list_scored_entries(format_1_project) == expected_entries


def test_update_after_a_move_counts_no_row_twice(project):
    data_settings = {"id": [], "mode": "append", "time": "day", "label_delay": 10}
    project.configure(data=data_settings, retrain={"method": "update"})
    rows = make_customers(2000).drop(columns="customer")
    rows["day"] = 1 + rows.index // 50
    project.write_table("labelled/1.csv", rows[:1000])
    retrain(project.config)
    (project.root / "labelled").rename(project.root / "mounted")
    project.configure(data={"source": "mounted"})
    project.write_table("mounted/2.csv", rows[1000:])

    training = retrain(project.config)

    manifest = project.store.get_version(training.version).manifest
    assert (manifest.updates, manifest.rows) == ("v1", 1500)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as two users")
def test_two_users_of_one_group_share_a_store():
    def record_event_as(user_id):
        os.setegid(60000)
        os.seteuid(user_id)
        try:
            store = Store(Path(directory, "store"))
            with store.acquire_lock("scoring"), store.open_ledger(write=True) as ledger:
                ledger.record_event("failure", None, f"by {user_id}")
                return [event.why for event in ledger.list_events()]
        finally:
            os.seteuid(0)
            os.setegid(0)

    with TemporaryDirectory() as directory, ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o002))
        Path(directory).chmod(0o777)
        # Triggers the lazy imports, whose files the other users may not be allowed to read.
        with Store(Path(directory, "first")).open_ledger(write=True):
            pass
        record_event_as(60001)
        assert record_event_as(60002) == ["by 60001", "by 60002"]
