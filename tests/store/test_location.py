"""Parsing of store locations, and their independence of earlier configs."""

from pathlib import Path

import pytest

from bayes_tasks import InputError
from bayes_tasks.config import load_config
from bayes_tasks.store.location import StoreLocation
from bayes_tasks.store.store import Store

# Never connected to.
LEDGER_URL = "postgresql://127.0.0.1/ledger"


@pytest.mark.parametrize("uri", ["s3://models/credit/", Path("s3://models/credit").absolute()])
def test_bucket_gets_a_local_cache_directory(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    location = StoreLocation.from_uri(uri)

    assert location.uri == "s3://models/credit"
    assert location.root.parent == tmp_path / "bayes-tasks"


def test_file_url_names_a_directory(tmp_path):
    assert StoreLocation.from_uri(tmp_path.as_uri()) == StoreLocation(tmp_path)


@pytest.mark.parametrize(
    "store", ["s3://models/credit", Path("s3://models/credit"), "ftp://127.0.0.1/credit"]
)
def test_url_without_a_ledger_database_is_rejected(store):
    with pytest.raises(InputError, match=r"(?i)give a directory"):
        load_config({"store": store})


def test_loading_a_config_does_not_affect_other_references_to_its_store(tmp_path):
    sqlite_config = load_config({"store": tmp_path})

    postgresql_config = load_config({"store": tmp_path, "ledger": LEDGER_URL})

    assert Store(postgresql_config.store).location.ledger_url == LEDGER_URL
    assert Store(sqlite_config.store).location.ledger_url is None
    assert Store(tmp_path).location.ledger_url is None


@pytest.mark.parametrize("values", [{}, {"store": "runs/a"}, {"store": "s3://models/credit"}])
def test_location_survives_reloading_and_serializes_as_its_uri(values):
    config = load_config(values | {"ledger": LEDGER_URL})

    assert config.store.ledger_url == LEDGER_URL
    assert load_config(config).store == config.store
    assert config.with_trained_settings({}).store == config.store
    assert config.model_dump(mode="json")["store"] == config.store.uri
