"""Backtests of three real dated tables with the default settings, and what they cost.

    python -m benchmarks.backtests [NAME...] [--pages DIRECTORY]

The cost is in CPU seconds, beside that of one `train` on the whole table, split into its ingest
and the rest. Both run the flows' own code without a Prefect server, and without a cache.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

from bayes_tasks import flows, tasks
from bayes_tasks.lifecycle.backtest.results import Backtest
from benchmarks.unattended.lender import without_prefect
from benchmarks.utilities import get_public_path, print_table


class DatedTable(NamedTuple):
    """The `data` settings of a table, and the `start` and length of its twelve periods."""

    data: dict[str, str]
    start: str
    every: str


TABLES = {
    "flights": DatedTable(
        {"target": "late", "positive": "True", "time": "time_hour"}, "2013-07-17", "2w"
    ),
    "hotel": DatedTable({"target": "customer_type", "time": "arrival_date"}, "2016-09-01", "1mo"),
    "birds": DatedTable(
        {"target": "several", "positive": "True", "time": "date"}, "1994-01-01", "6mo"
    ),
}


def measure_cpu_seconds[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def measure_training(config: dict[str, Any]) -> tuple[float, float]:
    """Return the CPU seconds of the ingest and of the rest of one `train`."""
    ingest = tasks.ingest
    ingest_seconds = []

    def ingest_with_timer(*arguments: Any) -> Any:
        records, seconds = measure_cpu_seconds(lambda: ingest(*arguments))
        ingest_seconds.append(seconds)
        return records

    with patch.object(tasks, "ingest", ingest_with_timer):
        _, total_seconds = measure_cpu_seconds(lambda: flows.train.fn(config))
    return ingest_seconds[0], total_seconds - ingest_seconds[0]


def print_periods(name: str, result: Backtest) -> None:
    rows = [
        {
            "Period": period.start,
            "Version": period.version,
            "Log loss": period.log_loss,
            "Never retrained": period.never_retrained.log_loss,
            "Predicted": period.predicted_rate,
            "Observed": period.observed_rate,
            "Degraded": "yes" if period.degraded else "",
            "Drift": "; ".join(
                f"{drift.subject} ({drift.change})" for drift in period.drifts if drift.drifted
            ),
            "Held back": "" if period.promoted else period.reason,
        }
        for period in result.periods
    ]
    print_table(f"{name}: the rates are those of {result.positive_class!r}", rows)


def run_table(name: str, directory: Path, page_directory: Path) -> dict[str, object]:
    """Print the backtest of the table `name`, and return its row of the summary."""
    table = TABLES[name]
    data = table.data | {"source": str(get_public_path("business") / f"{name}.csv.gz")}
    config = {"name": name, "store": str(directory / name), "data": data}
    page = str(page_directory / f"{name}.html")
    result, seconds = measure_cpu_seconds(
        lambda: flows.backtest.fn(config, table.start, table.every, output=page)
    )
    print_periods(name, result)
    # The backtest has paid for the imports and the loading of kernels.
    ingest_seconds, fit_seconds = measure_training(config)
    periods = result.periods
    return {
        "Table": name,
        "Periods": len(periods),
        "Log loss": result.log_loss,
        "Never retrained": result.never_retrained_log_loss,
        "Baseline": result.baseline_log_loss,
        "Held back": sum(not period.promoted for period in periods),
        "Degraded": sum(period.degraded for period in periods),
        "Drift": sum(bool(period.drifted) for period in periods),
        "Backtest (s)": seconds,
        "Ingest (s)": ingest_seconds,
        "Fit (s)": fit_seconds,
        "Fraction of the limit": seconds / (len(periods) * fit_seconds + ingest_seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(TABLES))
    parser.add_argument("--pages", type=Path, help="The directory to keep the pages in.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory, without_prefect():
        rows = [
            run_table(name, Path(directory), arguments.pages or Path(directory))
            for name in arguments.names or TABLES
        ]
    print_table("Backtests", rows)


if __name__ == "__main__":
    main()
