"""A store that release 0.1.0 wrote keeps opening. Never write the files in format-1/ again."""

import shutil

import pandas as pd
import pytest

from bayes_tasks import InputError
from bayes_tasks.store.store import Store
from tests.flows.project import REPOSITORY_ROOT, make_customers
from tests.serverless_flows import retrain, score

FIXTURE = REPOSITORY_ROOT / "tests/store/format-1"


@pytest.fixture
def released_project(project):
    """Trained on churn.csv: v1 is an ensemble, v2 AODE, and v3, the current one, a TAN."""
    shutil.copytree(FIXTURE / "store", project.root / "store")
    for directory in ("labelled", "inbox"):
        shutil.copytree(FIXTURE / "records", project.root / directory, dirs_exist_ok=True)
    project.configure(retrain={"method": "update"})
    return project


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_version_gives_the_released_posteriors(released_project, version):
    table = pd.read_parquet(score(released_project.config, model=version).outputs[0])
    expected = pd.read_parquet(FIXTURE / "posteriors.parquet")[version]
    pd.testing.assert_series_equal(table.p_left, expected, check_names=False, rtol=1e-5)


def test_retraining_recognizes_stored_files_settings_and_rows(released_project):
    assert retrain(released_project.config).version is None
    released_project.write_table(
        "labelled/again.csv", pd.read_csv(FIXTURE / "records/churn.csv").head(9)
    )
    with pytest.raises(InputError, match="9 rows have ids"):
        retrain(released_project.config)
    released_project.write_table("labelled/again.csv", make_customers(100, first_id=5000))
    assert (
        released_project.store.get_version(
            retrain(released_project.config).version
        ).manifest.updates
        == "v3"
    )


def test_store_of_a_later_format_is_rejected(released_project):
    (released_project.root / "store/store.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="newer bayes-tasks"):
        Store(released_project.root / "store")
