"""Scoring from PostgreSQL into PostgreSQL, beside a plain read and write with the same driver.

`python -m benchmarks.databases [MILLIONS]`. It starts its own server, as the tests do.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import adbc_driver_postgresql.dbapi as adbc
import yaml

from bayes_tasks import flows
from benchmarks.flows import measure_command, run_prefect_server
from benchmarks.utilities import print_table
from tests.servers import PASSWORD, execute_sql, run_postgresql

LOANS = """
SELECT setseed(0.5);
CREATE TABLE loans AS SELECT *,
    CASE WHEN random() < 0.1 + 0.3 * (home = 'rent')::int + amount / 9000 THEN 'bad' ELSE 'good' END
    AS status
FROM (SELECT n::bigint AS id,
    (ARRAY['rent', 'owner', 'parents', 'other'])[1 + floor(random() * 4)] AS home,
    (ARRAY['married', 'single', 'widow'])[1 + floor(random() * 3)] AS marital,
    (ARRAY['fixed', 'freelance', 'part time', NULL])[1 + floor(random() * 4)] AS job,
    (ARRAY['no', 'yes'])[1 + floor(random() * 2)] AS records,
    floor(18 + random() * 50)::int AS age, floor(random() * 30)::int AS seniority,
    floor(6 + random() * 60)::int AS months, floor(35 + random() * 90)::int AS expenses,
    CASE WHEN random() < 0.9 THEN random() * 400 END AS income,
    random() * 9000 AS assets, random() * 3000 AS amount, random() * 5000 AS price
    FROM generate_series(1, {rows}) AS n) AS features
"""
QUERY = "SELECT * FROM loans"
ROUNDS = 2


def main(millions: str = "5") -> None:
    os.environ["PGPASSWORD"] = PASSWORD
    with tempfile.TemporaryDirectory() as directory, chdir(directory), run_postgresql() as address:
        url = f"{address}/postgres"
        execute_sql(url, LOANS.format(rows=int(float(millions) * 1e6)))
        execute_sql(url, "VACUUM ANALYZE loans")
        config = {
            "data": {"source": url, "query": f"{QUERY} WHERE id <= 50000", "target": "status"}
            | {"id": ["id"]},
            "structure": {"method": "tan"},
            "score": {"source": url, "query": QUERY, "output": url, "table": "scores"},
        }
        Path("loans.yaml").write_text(yaml.safe_dump(config))
        with run_prefect_server():
            flows.train("loans.yaml")
            command_seconds, peak = measure_command("score", "loans.yaml")
            lines = [compare_with_plain_job(url) for _ in range(ROUNDS)]
    print_table(f"Scoring {millions}M rows of 14 columns in PostgreSQL", lines)
    print(f"The command took {command_seconds:.1f} s, and {peak:.0f} MB at its peak.")


def compare_with_plain_job(url: str) -> dict[str, object]:
    """Time the flow beside a job that fetches the same rows and writes the same output table."""
    with adbc.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM scores")
        posteriors = cursor.fetch_arrow_table()

    def run_plain_job() -> None:
        with adbc.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(QUERY)
            assert sum(map(len, cursor.fetch_record_batch())) == len(posteriors)
            cursor.adbc_ingest("scores", posteriors, "append")
            connection.commit()

    def measure_seconds(job: Callable[[], object]) -> float:
        execute_sql(url, "TRUNCATE scores")
        execute_sql(url, "CHECKPOINT")
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    plain_seconds = measure_seconds(run_plain_job)
    flow_seconds = measure_seconds(lambda: flows.score("loans.yaml", rescore=True, refresh=True))
    return {
        "Flow, s": flow_seconds,
        "Plain, s": plain_seconds,
        "Ratio": flow_seconds / plain_seconds,
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
