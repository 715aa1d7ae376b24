"""The mechanism that migrates the files of versions, tested with a step of its own."""

import json
import shutil

import pytest

from bayes_tasks import InputError, Network
from bayes_tasks.prediction.format_version import FORMAT_VERSION
from bayes_tasks.store.migrations import version_files
from bayes_tasks.store.migrations.json_files import edit_json
from bayes_tasks.store.migrations.version_files import FileMigration
from bayes_tasks.store.store import Store
from tests.flows.project import REPOSITORY_ROOT, make_customers
from tests.serverless_flows import train


def add_test_key(path):
    with edit_json(path) as document:
        document["migrated"] = True


@pytest.fixture
def extra_migration(monkeypatch):
    migration = FileMigration(FORMAT_VERSION, "config.json", add_test_key)
    migrations = [*version_files.VERSION_MIGRATIONS, migration]
    monkeypatch.setattr(version_files, "VERSION_MIGRATIONS", migrations)


@pytest.fixture(params=["format-1", "format-2"])
def released_store(request, tmp_path):
    fixture = REPOSITORY_ROOT / "tests/store" / request.param
    return Store(shutil.copytree(fixture / "store", tmp_path / "store"))


@pytest.fixture
def trained_version(project):
    project.write_table("labelled/1.csv", make_customers(300))
    train(project.config)
    return project.store.current()


def test_old_version_is_migrated_in_a_copy(released_store, extra_migration):
    version = released_store.current()

    assert version.config["migrated"]
    assert "migrated" not in json.loads((version.directory / "config.json").read_bytes())
    assert version.find_corrupt_files() == []


def test_version_of_the_current_format_is_read_in_place(trained_version, extra_migration):
    assert trained_version.format_version == FORMAT_VERSION
    assert "migrated" not in trained_version.config
    assert trained_version.intact("model") == trained_version.directory / "model"


def test_corrupt_entry_does_not_block_the_migration_of_others(released_store):
    version = released_store.current()
    (version.directory / "records/schema.json").write_text("corrupt")

    assert version.model.classes
    with pytest.raises(InputError, match="changed or went missing"):
        version.intact("records")


def test_model_for_scoring_is_migrated_into_the_shared_cache(released_store):
    version = released_store.current()

    artifact = released_store.get_model_artifact(version)

    assert artifact.folder.parent == released_store.cache.artifact_directory
    assert released_store.get_model_artifact(version) == artifact


@pytest.mark.parametrize("subdirectory", ["", "model"])
def test_network_is_read_from_the_directory_of_an_old_version(released_store, subdirectory):
    version = released_store.current()

    network = Network.read(version.directory / subdirectory)

    assert version.manifest.target in network.states


def test_model_of_a_later_format_is_rejected(trained_version, tmp_path):
    model_directory = shutil.copytree(trained_version.directory / "model", tmp_path / "model")
    (model_directory / "format.json").write_text(json.dumps({"format": FORMAT_VERSION + 1}))

    with pytest.raises(InputError, match="newer bayes-tasks"):
        Network.read(model_directory)
