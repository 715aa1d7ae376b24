"""Which tasks a run takes from the cache, and which it computes again."""

import os
import shutil

import pandas as pd
import pytest

from bayes_tasks.flows import retrain, run, score, train
from tests.flows.project import make_customers, record_run

STRUCTURE_TASKS = {"Ingest", "Impute (EM)", "Learn structure"}
FITTING_TASKS = {"Fit parameters", "Evaluate", "Build model"}


@pytest.fixture
def trained_project(project):
    project.write_table("labelled/a.csv", make_customers(600, missing_fraction=0.1))
    project.write_table("inbox/tonight.csv", make_customers(40, seed=9).drop(columns="churn"))
    train(project.config)
    return project


def train_and_list_computed_tasks(project, **arguments):
    with record_run() as recorder:
        train(project.config, **arguments)
    return recorder.get_task_names("Completed") & (STRUCTURE_TASKS | FITTING_TASKS)


def test_identical_run_is_fully_cached_and_adds_no_version(trained_project):
    trained_project.configure(score={"output": "all.csv"})
    score(trained_project.config)
    with record_run() as recorder:
        second_run = run(trained_project.config)
    assert recorder.get_task_names("Cached") == STRUCTURE_TASKS | FITTING_TASKS | {"Classify"}
    assert second_run.training.version == "v1"
    assert len(recorder.reports) == 2


def test_new_prior_reruns_only_fitting_and_later_tasks(trained_project):
    assert (
        train_and_list_computed_tasks(trained_project, overrides={"parameters.prior": "laplace"})
        == FITTING_TASKS
    )
    assert trained_project.store.current().name == "v2"


@pytest.mark.parametrize("method", ["auto", "tan"])
def test_imputation_network_is_learned_only_for_a_structure_search(project, method):
    project.write_table("labelled/a.csv", make_customers(300, missing_fraction=0.1))
    report = train(project.config, overrides={"structure.method": method}).folder / "report.json"
    assert any(project.store.cache.artifact_directory.glob("*/imputer")) == (method == "tan")
    assert ("imputation network" in report.read_text()) == (method == "tan")


def test_refresh_recomputes_every_task_and_reuses_the_version(trained_project):
    assert (
        train_and_list_computed_tasks(trained_project, refresh=True)
        == STRUCTURE_TASKS | FITTING_TASKS
    )
    assert [version.name for version in trained_project.store.list_versions()] == ["v1"]


def test_cache_key_depends_on_file_content_and_not_on_mtime(trained_project):
    path = trained_project.root / "labelled/a.csv"
    os.utime(path, (1e9, 1e9))
    assert not train_and_list_computed_tasks(trained_project)
    path.write_text(path.read_text().replace("north", "south", 20))
    os.utime(path, (1e9, 1e9))
    assert train_and_list_computed_tasks(trained_project) == STRUCTURE_TASKS | FITTING_TASKS


def test_corrupt_and_deleted_artifacts_are_rebuilt(trained_project):
    artifacts = trained_project.store.cache.artifact_directory
    partition = next(artifacts.glob("*/training-*.arrow"))
    content = bytearray(partition.read_bytes())
    content[len(content) // 2] ^= 1
    partition.write_bytes(content)
    shutil.rmtree(next(artifacts.glob("*/design.json")).parent)
    assert train_and_list_computed_tasks(trained_project) == {"Ingest", "Learn structure"}
    assert not train_and_list_computed_tasks(trained_project)


def test_cache_is_pruned_and_no_model_depends_on_it(trained_project):
    before = pd.read_parquet(score(trained_project.config, output="before.parquet").outputs[0])
    train(trained_project.config, overrides={"cache_limit": 0})
    assert not list(trained_project.store.cache.artifact_directory.iterdir())
    shutil.rmtree(trained_project.store.cache.root)
    after = pd.read_parquet(score(trained_project.config, output="after.parquet").outputs[0])
    pd.testing.assert_frame_equal(before, after)


def test_store_contains_no_pickle(trained_project):
    score(trained_project.config)
    for path in trained_project.store.root.rglob("*"):
        if path.is_file() and path.stat().st_size:
            header = path.read_bytes()[:15]
            assert header.startswith((b"{", b"[", b"PAR1", b"ARROW1", b"SQLite", b"<!")), path
            assert (
                path.parent != trained_project.store.cache.record_directory
                or b'"type":"json"' in path.read_bytes()
            )


def test_retraining_without_a_change_runs_no_training_task(trained_project):
    with record_run() as recorder:
        assert retrain(trained_project.config).version is None
    assert [name for name, _ in recorder.steps] == ["Find inputs", "Publish report"]
