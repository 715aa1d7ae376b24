"""How long `status` takes on three years of daily runs: `python -m benchmarks.status`.

One day is really scored and evaluated. The ledger then gets a copy of it for each other day, with
a promotion every week, and the inbox keeps every file. Two columns drift on that day, so that the
page has their charts too.
"""

import resource
import subprocess
import sys
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from bayes_tasks import flows
from bayes_tasks.batch.live_metrics import list_daily_outcomes
from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.store.ledger import FileEntry
from bayes_tasks.store.run_summary import list_run_summaries
from benchmarks.unattended.lender import FIRST_DAY, Lender

DAY_COUNT = 3 * 365
REPEATS = 5


def simulate_three_years(root: Path) -> Path:
    lender = Lender(root)
    with lender.simulate_time():
        lender.train_first_model()
        lender.day += 1
        rows = lender.make_loans(800)
        rows = rows.assign(income=rows.income / 2, debt=rows.debt / 2)
        lender.unlabelled.append(rows)
        lender.write_csv("inbox/city.csv", rows[:600].drop(columns="bad"))
        lender.write_csv("inbox/town.csv", rows[600:].drop(columns="bad"))
        lender.score()
        flows.evaluate.fn(lender.make_config(), str(lender.write_outcomes()))
    (outcome,), (summary,) = (
        list_daily_outcomes(lender.store),
        list_run_summaries(lender.store, 1, "score"),
    )
    with lender.store.open_ledger(write=True) as ledger:
        entries = [entry for _, entry in ledger.list_scorings()]
        for day in range(2, DAY_COUNT + 1):
            timestamp = FIRST_DAY + timedelta(day)
            copies = [_copy_entry(entry, timestamp.date()) for entry in entries]
            for entry, copy in zip(entries, copies, strict=True):
                Path(copy.path).hardlink_to(entry.path)
            ledger.record_event("scoring", "v1", "", None, copies, timestamp.isoformat())
            ledger.add_run(
                "score", summary.model_copy(update={"time": timestamp}).model_dump_json()
            )
            dated = outcome.model_copy(update={"day": timestamp.date()})
            ledger.set_outcomes(dated.day.isoformat(), "v1", dated.model_dump_json())
            if day % 7 == 0:
                ledger.record_event("promotion", "v1", "", time=timestamp.isoformat())
    config = root / "lender.yaml"
    config.write_text(yaml.safe_dump(lender.make_config(schedule={"score": "0 2 * * *"})))
    return config


def _copy_entry(entry: FileEntry, day: date) -> FileEntry:
    summary = BatchSummary.from_entry(entry).model_copy(update={"median_day": day})
    path = entry.path.replace(".csv", f"-{day}.csv")
    return replace(entry, path=path, summary=summary.model_dump_json())


def main() -> None:
    with TemporaryDirectory() as directory:
        config, page = simulate_three_years(Path(directory)), Path(directory, "status.html")
        command = [sys.executable, "-m", "bayes_tasks", "status", config, "--output", page]
        elapsed, cpu_seconds = [], []
        for _ in range(REPEATS):
            start, before = time.perf_counter(), _get_child_cpu_seconds()
            subprocess.run(command, check=True, capture_output=True)
            elapsed.append(time.perf_counter() - start)
            cpu_seconds.append(_get_child_cpu_seconds() - before)
        print(
            f"status --output on {DAY_COUNT:,} days: {median(elapsed):.2f} s, "
            f"{median(cpu_seconds):.2f} s of CPU, a page of {page.stat().st_size / 1000:.0f} kB"
        )


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
