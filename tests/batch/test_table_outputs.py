"""A database table gets each record once, and a query may read that table before it exists."""

import shutil

import pytest

from bayes_tasks import InputError
from tests.flows.project import make_customers
from tests.serverless_flows import evaluate, score, train
from tests.servers import execute_sql, insert_rows

LABELED_ROWS = make_customers(60, seed=1, first_id=1000)
ROWS = LABELED_ROWS.drop(columns="churn")


@pytest.fixture
def url(project):
    """The SQLite database to whose table `scores` the trained `project` appends."""
    url = f"sqlite:///{project.root}/bank.db"
    project.configure(structure={"method": "naive_bayes"}, score={"output": url, "table": "scores"})
    project.write_table("labelled/1.csv", make_customers(200))
    train(project.config)
    return url


def score_table(project, name, rows, **options):
    project.write_table(f"inbox/{name}", rows)
    return score(project.config, **options)


def read_ids(url, table="scores"):
    return sorted(customer for (customer,) in execute_sql(url, f"SELECT customer FROM {table}"))


def count_rows(url):
    return execute_sql(url, "SELECT count(*) FROM scores")[0][0]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv", ROWS),
        ("a.csv", ROWS[::-1]),
        ("a.csv", ROWS[20:]),
        ("archive/a.csv", ROWS),
        ("b.parquet", ROWS),
    ],
    ids=["grown", "reordered", "rolling window", "moved and grown", "converted and grown"],
)
def test_overlapping_input_appends_only_its_new_records(project, url, name, rows):
    score_table(project, "a.csv", ROWS[:40])
    (project.root / "inbox/a.csv").unlink()

    [result] = score_table(project, name, rows).files

    assert read_ids(url) == list(ROWS.customer)
    assert (result.rows, result.skipped_rows, result.supersedes) == (20, len(rows) - 20, None)
    with project.store.open_ledger() as ledger:
        assert [entry.rows for _, entry in ledger.list_scorings()] == [40, 20]


def test_moved_and_copied_files_are_not_appended_again(project, url):
    project.write_table("inbox/copy.csv", ROWS)
    score_table(project, "a.csv", ROWS)
    (project.root / "inbox/done").mkdir()
    (project.root / "inbox/a.csv").rename(project.root / "inbox/done/renamed.csv")

    assert {file.status for file in score(project.config).files} == {"scored before"}
    assert read_ids(url) == list(ROWS.customer)


def test_snapshots_and_partitions_with_equal_rows_are_appended_whole(project, url):
    project.write_table("inbox/month=1/a.csv", ROWS)
    score(project.config)
    score_table(project, "month=2/a.csv", ROWS)
    assert count_rows(url) == 120

    score_table(project, "march.csv", ROWS.assign(calls=ROWS.calls + 1))
    score_table(project, "april.csv", ROWS.assign(calls=ROWS.calls + ROWS.index % 2))
    assert count_rows(url) == 240


def test_rows_without_ids_are_matched_by_position(project, url):
    project.configure(data={"id": []})
    rows = ROWS.drop(columns="customer")
    for row_count in (3, 40, 60):
        score_table(project, "a.csv", rows[:row_count])
    assert execute_sql(url, 'SELECT "row" FROM scores') == [(index,) for index in range(60)]

    score_table(project, "a.csv", rows[::-1])
    score_table(project, "b.csv", rows[:1])
    assert count_rows(url) == 121


@pytest.mark.slow
def test_grown_file_is_recognized_by_its_bytes_without_record_hashes(project, url):
    for row_count in (20, 40, 60):
        score_table(project, "a.csv", ROWS[:row_count])
        shutil.rmtree(project.store.root / "predictions")

    assert read_ids(url) == list(ROWS.customer)


@pytest.mark.slow
def test_grown_file_is_recognized_after_the_database_has_moved(project, url):
    score_table(project, "a.csv", ROWS[:40])
    (project.root / "bank.db").rename(project.root / "moved.db")
    moved_url = url.replace("bank.db", "moved.db")

    for output in (moved_url, url.replace("bank.db", "new.db")):
        project.configure(score={"output": output})
        score_table(project, "a.csv", ROWS)
        assert read_ids(output) == list(ROWS.customer)


def test_rescore_appends_a_grown_file_whole(project, url):
    score_table(project, "a.csv", ROWS[:40])
    score_table(project, "a.csv", ROWS, rescore=True)

    assert count_rows(url) == 100


@pytest.mark.slow
def test_only_appended_predictions_are_evaluated(project, url):
    score_table(project, "a.csv", ROWS[:40])
    project.write_table("labelled/2.csv", make_customers(100, seed=2, first_id=200))
    project.store.promote_version(train(project.config).version, "test")
    score_table(project, "a.csv", ROWS)

    periods = evaluate(project.config, str(project.write_table("y.csv", LABELED_ROWS))).slices

    assert [(item.version, item.evaluation.rows) for item in periods] == [("v1", 40), ("v2", 20)]


def test_grown_query_result_appends_only_its_new_records(project, url):
    project.configure(score={"source": url, "query": "SELECT * FROM applications ORDER BY calls"})
    for rows in (ROWS[:40], ROWS[40:]):
        insert_rows(url, "applications", rows)
        score(project.config)

    assert read_ids(url) == list(ROWS.customer)


@pytest.mark.parametrize(
    ("database", "id_type", "table"),
    [
        ("sqlite", "integer", "scores"),
        *(("postgresql", name, "risk.scores") for name in ("int", "uuid", "numeric", "char(40)")),
    ],
    indirect=["database"],
)
@pytest.mark.slow
def test_anti_join_scores_each_record_once_from_the_first_run(
    project, url, database, id_type, table
):
    if table.startswith("risk."):
        execute_sql(database, "CREATE SCHEMA risk")
    columns = f"customer {id_type}, plan text, region text, calls int, paperless text"
    execute_sql(database, f"CREATE TABLE applications ({columns})")
    query = f"""SELECT * FROM applications a WHERE NOT EXISTS (
        SELECT 1 FROM {table} s WHERE s.customer = a.customer AND s.scored_at IS NOT NULL)"""
    project.configure(
        score={"source": database, "query": query, "output": database, "table": table}
    )
    rows = ROWS.assign(customer=[f"{index:032}" for index in range(len(ROWS))])

    assert [file.rows for file in score(project.config).files] == [0]
    for new_rows in (rows[:40], rows[40:]):
        insert_rows(database, "applications", new_rows)
        assert [file.rows for file in score(project.config).files] == [len(new_rows)]

    assert read_ids(database, table) == read_ids(database, "applications")


def test_anti_join_against_another_database_than_the_output_is_rejected(project, url):
    score_table(project, "a.csv", ROWS)
    source = url.replace("bank.db", "other.db")
    insert_rows(source, "applications", ROWS)
    query = "SELECT * FROM applications WHERE customer NOT IN (SELECT customer FROM scores)"
    project.configure(score={"source": source, "query": query})

    with pytest.raises(InputError, match="no such table: scores"):
        score(project.config)
