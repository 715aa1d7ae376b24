"""Which inputs a scoring run reads, and which files it may overwrite."""

import shutil

import pytest

from bayes_tasks import InputError, flows
from benchmarks.unattended.lender import without_prefect
from tests.batch.monthly_data import make_month, score_tables
from tests.serverless_flows import score


def list_statuses(scoring):
    return [file.status for file in scoring.files]


@pytest.mark.slow
def test_input_named_like_an_output_is_scored_once(trained_project):
    trained_project.configure(score={"output": "inbox"})
    trained_project.write_table("inbox/export-0123456789ab.parquet", make_month(2))

    assert list_statuses(score(trained_project.config)) == ["scored"]
    assert list_statuses(score(trained_project.config)) == ["scored before"]


@pytest.mark.slow
def test_copy_of_a_store_does_not_overwrite_the_outputs_of_the_original(trained_project):
    store_copy = shutil.copytree(trained_project.store.root, trained_project.root / "copy")
    score_tables(trained_project, february=make_month(2))

    with pytest.raises(InputError, match="did not write it"):
        score(trained_project.config, overrides={"store": store_copy})


def test_output_may_not_overwrite_an_input(trained_project):
    input_path = trained_project.write_table("inbox/a.csv", make_month(2))

    with without_prefect(), pytest.raises(InputError, match="one of the inputs"):
        flows.impute.fn(trained_project.config, output=str(input_path))


def test_output_may_not_overwrite_a_file_of_the_store(trained_project):
    trained_project.write_table("inbox/a.csv", make_month(2))

    with pytest.raises(InputError, match="a store's own files"):
        score(trained_project.config, output="store/models/v1/parameters.parquet")


def test_remounted_inbox_is_not_scored_again(trained_project):
    score_tables(trained_project, february=make_month(2))
    (trained_project.root / "inbox").rename(trained_project.root / "mounted")

    scoring = score(trained_project.config, data="mounted", output="other")

    assert list_statuses(scoring) == ["scored before"]


def test_input_is_scored_again_for_another_output_directory(trained_project):
    score_tables(trained_project, february=make_month(2))

    assert list_statuses(score(trained_project.config, output="other")) == ["scored"]


def test_grown_input_supersedes_its_output_after_the_project_has_moved(trained_project):
    rows = make_month(2)
    [first_output] = score_tables(trained_project, february=rows[:200]).outputs
    moved_root = trained_project.root / "moved"
    moved_root.mkdir()
    for name in ("churn.yaml", "inbox", "posteriors", "store"):
        (trained_project.root / name).rename(moved_root / name)
    trained_project.write_table("moved/inbox/february.csv", rows.drop(columns="churn"))

    [result] = score(moved_root / "churn.yaml").files

    assert result.supersedes == first_output


def test_files_split_by_a_column_do_not_drift(trained_project):
    tables_by_region = dict(list(make_month(2).groupby("region")))

    assert not score_tables(trained_project, **tables_by_region).drifted


def test_repeated_content_does_not_satisfy_expect_every(trained_project):
    trained_project.configure(score={"output": "all.csv", "expect_every": "1d"})
    score_tables(trained_project, february=make_month(2))
    with trained_project.store.open_ledger(write=True) as ledger:
        ledger.execute_sql("UPDATE events SET time = '2020-01-01T02:00:00+00:00'")

    with pytest.raises(InputError, match="since 2020-01-01"):
        score(trained_project.config)
