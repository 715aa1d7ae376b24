"""Stores in a real S3 server with a ledger in PostgreSQL, used by stateless workers."""

import os
import random
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks import InputError, load_model, read_table
from bayes_tasks.cli import main
from bayes_tasks.config import load_config
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.store.store import Store
from tests.batch.test_databases import make_applicants
from tests.flows.processes import wait_until
from tests.flows.project import REPOSITORY_ROOT, make_customers, with_tan_and_default
from tests.io.test_urls import check_round_trip
from tests.serverless_flows import evaluate, retrain, score
from tests.servers import SECRET_KEY, execute_sql, insert_rows

KILL_COUNT = int(os.environ.get("BAYES_TASKS_KILLS", 2))

# Retrains and scores, and kills itself after one of its writes to the bucket or to a database.
# `kill_point` is the name of a method or the ordinal of a write.
KILLED_WORKER_SCRIPT = """
import os, signal, sys
from bayes_tasks.io.sql.postgresql import PostgresqlConnection
from bayes_tasks.store.ledger import Ledger
from bayes_tasks.store.location import StoreLocation
from tests.serverless_flows import retrain, score

config, kill_point = sys.argv[1:]
writes = []

def instrument_method(owner, name):
    def call_and_count(*arguments, original=getattr(owner, name)):
        result = original(*arguments)
        writes.append(name)
        if kill_point in (name, str(len(writes))):
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    setattr(owner, name, call_and_count)

write_methods = {
    StoreLocation: ["upload_file", "write_file"],
    Ledger: ["add_claims", "insert_event"],
    PostgresqlConnection: ["append_batches", "commit"],
}
for owner, names in write_methods.items():
    for name in names:
        instrument_method(owner, name)
retrain(config)
score(config)
print(len(writes))
"""


@pytest.fixture
def switch_worker(tmp_path, monkeypatch):
    """A function that moves this process to an empty local cache, and returns its environment."""

    def switch_cache_directory():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))
        return dict(os.environ)

    switch_cache_directory()
    return switch_cache_directory


@pytest.fixture
def remote_project(project, bucket, postgresql, switch_worker, method):
    project.settings |= {"store": f"{bucket}/churn", "ledger": postgresql}
    project.configure(score={"output": None}, structure={"method": method})
    project.write_table("labelled/0.csv", make_customers(300))
    project.write_table("inbox/0.csv", make_applicants(0))
    return project


def open_store(project):
    return Store(load_config(project.config).store)


def list_event_kinds(store):
    with store.open_ledger() as ledger:
        return [event.kind for event in ledger.list_events()]


def list_manifests(store):
    return [version.manifest for version in store.list_versions()]


@pytest.mark.slow
def test_s3_is_written_listed_and_read(bucket):
    s3 = fsspec.filesystem("s3")
    # Web consoles mark a directory with an empty object.
    s3.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="in/")
    check_round_trip(bucket)
    assert find_files(f"{bucket}/empty/", allow_empty=True) == []
    pytest.importorskip("deltalake").write_deltalake(
        f"{bucket}/t", pa.table({"a": [1]}), storage_options={"allow_http": "true"}
    )
    assert read_table(f"{bucket}/t/").to_pydict() == {"a": [1]}


@with_tan_and_default
@pytest.mark.slow
def test_workers_with_empty_caches_share_a_store(remote_project, bucket, switch_worker):
    config = remote_project.config
    assert retrain(config).version == "v1"

    switch_worker()
    [output] = score(config).outputs
    assert output.startswith(f"{bucket}/churn/posteriors/")

    switch_worker()
    expected = load_model(f"{bucket}/churn").predict_proba(make_applicants(0))[:, 0]
    assert read_table(output)["p_left"].to_pylist() == pytest.approx(expected)

    switch_worker()
    assert retrain(config).version is None
    assert [file.status for file in score(config).files] == ["scored before"]
    outcomes_path = remote_project.write_table("outcomes.csv", make_customers(20, first_id=1000))
    assert evaluate(config, str(outcomes_path)).slices[0].evaluation.rows == 20
    with pytest.raises(InputError, match="a store's own files"):
        score(config, output=f"{bucket}/churn/models/a.csv")

    s3 = fsspec.filesystem("s3", use_listings_cache=False)
    for path, content in s3.cat(s3.find(bucket)).items():
        assert "/cache/" not in path
        assert SECRET_KEY.encode() not in content

    # This worker's local copy must not hide a change to the bucket.
    s3.rm(f"{bucket}/churn/models/v1/checksums.json")
    with pytest.raises(InputError, match="went missing"):
        load_model(f"{bucket}/churn")


@pytest.mark.slow
def test_lock_blocks_other_workers_and_its_loss_fails_the_holder(
    remote_project, postgresql, switch_worker
):
    first_store = open_store(remote_project)
    switch_worker()
    second_store = open_store(remote_project)

    def record_failure(store):
        with store.open_ledger(write=True) as ledger:
            ledger.record_event("failure", None, "a\0b")

    def acquire_second_lock():
        with second_store.acquire_lock("scoring"):
            return "acquired"

    advisory_locks = "FROM pg_locks WHERE locktype = 'advisory'"
    sessions_query = (
        "SELECT backend_xmin FROM pg_stat_activity "
        "WHERE datname = current_database() AND state = 'idle in transaction'"
    )
    terminate_holder_query = f"SELECT pg_terminate_backend(pid) {advisory_locks} AND granted"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record_failure, [first_store, second_store] * 4))
        with first_store.acquire_lock("scoring"):
            future = pool.submit(acquire_second_lock)
            # Neither the holder nor the waiter has a snapshot, so an index can be built.
            wait_until(lambda: execute_sql(postgresql, sessions_query) == [(None,), (None,)], 30)
            execute_sql(postgresql, "CREATE TABLE loans (id int)")
            index_url = f"{postgresql}?options=-c%20statement_timeout%3D20s"
            execute_sql(index_url, "CREATE INDEX CONCURRENTLY ON loans (id)")
            assert not future.done()
            execute_sql(postgresql, terminate_holder_query)
            assert future.result(30) == "acquired"
            with pytest.raises(ConnectionError, match="lock"):
                record_failure(first_store)
    assert list_event_kinds(second_store) == ["failure"] * 8


@pytest.mark.slow
def test_format_1_store_is_copied_to_s3_and_its_ledger_is_rebuilt(
    bucket, postgresql, switch_worker, tmp_path
):
    source = shutil.copytree(REPOSITORY_ROOT / "tests/store/format-1/store", tmp_path / "source")
    url = f"{bucket}/copy"
    copy_command = ["copy", str(source), url, "--ledger", postgresql]
    assert main(copy_command) == 0
    assert main(copy_command) == 2

    switch_worker()
    rows = make_customers(50).drop(columns="churn")
    assert (load_model(url).predict_proba(rows) == load_model(source).predict_proba(rows)).all()
    assert list_manifests(Store(url)) == list_manifests(Store(source))

    execute_sql(postgresql, f"DROP SCHEMA {Store(url).location.read_marker().tables} CASCADE")
    with pytest.raises(InputError, match=f"is empty.*rebuild --store {url}"):
        load_model(url)
    assert main(["rebuild", "--store", url]) == 0
    assert main(["query", url]) == 0
    assert list_event_kinds(Store(url)) == [*list_event_kinds(Store(source)), "rebuild"]


def test_directory_store_finds_its_postgresql_ledger_after_a_move(project, postgresql):
    project.write_table("labelled/0.csv", make_customers(300))

    retrain(project.config, {"store": "shared", "ledger": postgresql})

    assert not (project.root / "shared/ledger.sqlite").exists()
    assert load_model(shutil.move("shared", "mounted")).classes_.tolist() == ["left", "stayed"]


def test_store_with_a_sqlite_ledger_rejects_a_second_ledger(project, postgresql):
    project.write_table("labelled/0.csv", make_customers(300))
    retrain(project.config)

    with pytest.raises(InputError, match="bayes-tasks copy"):
        retrain(project.config, {"ledger": postgresql})


@pytest.mark.slow
def test_killed_and_concurrent_workers_deliver_each_row_once(
    remote_project, postgresql, switch_worker
):
    def start_worker(kill_point):
        arguments = [remote_project.config, str(kill_point)]
        return subprocess.Popen(
            [sys.executable, "-c", KILLED_WORKER_SCRIPT, *arguments],
            env=switch_worker(),
            cwd=REPOSITORY_ROOT,
            stdout=subprocess.PIPE,
        )

    def add_batch(batch_index):
        labeled_rows = make_customers(300, batch_index, first_id=10_000 * batch_index)
        remote_project.write_table(f"labelled/{batch_index}.csv", labeled_rows)
        applicants = make_applicants(20 * batch_index).assign(batch=str(batch_index))
        insert_rows(postgresql, "applications", applicants)
        query = f"SELECT * FROM applications WHERE batch = '{batch_index}'"
        remote_project.configure(
            score={"source": postgresql, "query": query, "output": postgresql, "table": "scores"}
        )

    def assert_delivered_once(batch_count):
        scores = pd.DataFrame(
            execute_sql(postgresql, "SELECT customer, model_version FROM scores"),
            columns=["customer", "version"],
        )
        expected_customers = [f"C{1000 + index:06}" for index in range(20 * batch_count)]
        assert sorted(scores.customer) == expected_customers
        store = open_store(remote_project)
        with store.open_ledger() as ledger:
            recorded_versions = [
                event.version for event, entry in ledger.list_scorings() for _ in range(entry.rows)
            ]
        assert sorted(scores.version) == sorted(recorded_versions)
        expected_row_counts = [300 * (index + 1) for index in range(batch_count)]
        assert [manifest.rows for manifest in list_manifests(store)] == expected_row_counts
        assert not store.list_versions()[-1].find_corrupt_files()

    add_batch(0)
    workers = [start_worker("never"), start_worker("never")]
    write_count = max(int(worker.communicate(timeout=300)[0]) for worker in workers)
    assert_delivered_once(1)

    # The margin allows for later runs that make fewer writes than the first.
    reachable_writes = range(1, write_count - 8)
    random_points = random.Random(0).sample(
        reachable_writes, min(KILL_COUNT - 1, len(reachable_writes))
    )
    for batch_index, kill_point in enumerate(["commit", *random_points], 1):
        add_batch(batch_index)
        assert start_worker(kill_point).wait(300) == -signal.SIGKILL
        switch_worker()
        retrain(remote_project.config)
        score(remote_project.config)
        assert_delivered_once(batch_index + 1)
