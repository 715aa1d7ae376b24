"""Drift's false alarms and power, the estimated metrics, and what both add to scoring.

python -m benchmarks.drift [--only simulated|real|cost] [--method auto]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bayes_tasks import flows, read_table
from bayes_tasks.evaluation.drift import compute_rate_change, detect_drift
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import ScoredBatch, build_posterior_table, score_batch
from bayes_tasks.store.store import Store
from benchmarks.unattended.lender import without_prefect
from benchmarks.utilities import get_public_path, print_table

_MONDAY = pd.Timestamp("2026-01-05")
_TRAINING_DAYS = 180
_SETTINGS = ClassifierSettings()
type Change = Callable[[pd.DataFrame], pd.DataFrame]
# Each change of the population, by its name and the column that it changes.
_CHANGES: dict[tuple[str, str], Change] = {
    ("Incomes fall by 40%", "income"): lambda rows: rows.assign(income=rows.income * 0.6),
    ("Incomes fall by 20%", "income"): lambda rows: rows.assign(income=rows.income * 0.8),
    ("Debts rise by 0.1", "debt"): lambda rows: rows.assign(debt=rows.debt + 0.1),
    ("Debts halve", "debt"): lambda rows: rows.assign(debt=rows.debt / 2),
    ("Half of the fixed jobs end", "job"): lambda rows: rows.assign(
        job=rows.job.mask(rows.index % 2 == 0, "temporary")
    ),
}
# Each real table's target, time, days per batch, and a numeric column to lower by 40%.
_TABLES = {
    "flights": ("late", "time_hour", 1, "distance"),
    "hotel": ("customer_type", "arrival_date", 1, "avg_price_per_room"),
    "birds": ("several", "date", 7, "speed"),
}
_REAL_BATCH_COUNT = 28


def simulate_loans(
    rng: np.random.Generator, days: range, rows_per_day: int, change: Change | None = None
) -> pd.DataFrame:
    """Return loans with a weekend effect, a trend, and a `channel` recorded from day 120 on."""
    row_days = np.repeat(days, rows_per_day)
    row_count = len(row_days)
    is_weekend = row_days % 7 >= 5
    income = rng.lognormal(3.6, 0.45, row_count)
    rows = pd.DataFrame(
        {
            "at": _MONDAY + pd.to_timedelta(row_days + rng.random(row_count), "D").floor("min"),
            "income": income.round(1),
            "rent": (income * rng.lognormal(-1.2, 0.3, row_count)).round(1),
            "debt": rng.beta(2, 5, row_count).round(3),
            "job": np.where(rng.random(row_count) < 0.2 + 0.2 * is_weekend, "temporary", "fixed"),
            "channel": pd.Series(rng.choice(["web", "branch"], row_count)).where(row_days >= 120),
        }
    )
    if change:
        rows = change(rows)
    log_odds = -1.5 * (np.log(rows.income) - 3.6) + 4 * (rows.debt - 0.3) + rows.job.eq("temporary")
    log_odds += 0.8 * is_weekend + row_days / 400 - 2.5
    return rows.assign(bad=np.where(rng.random(row_count) < expit(log_odds), "yes", "no"))


def train_model(rows: pd.DataFrame, target: str, time_column: str, method: str) -> Model:
    with TemporaryDirectory() as directory, without_prefect():
        source = Path(directory, "rows.parquet")
        rows.to_parquet(source, index=False)
        store = Path(directory, "store")
        data = {"source": str(source), "target": target, "time": time_column}
        flows.train.fn({"store": str(store), "data": data, "structure": {"method": method}})
        return Store(store).get_version().model


def score_rows(model: Model, rows: pd.DataFrame) -> ScoredBatch:
    return score_batch(model, pa.Table.from_pandas(rows, preserve_index=False), _SETTINGS)


def find_drifted(model: Model, rows: pd.DataFrame) -> list[str]:
    drifts = detect_drift(model, score_rows(model, rows).statistics)
    return [drift.subject for drift in drifts if drift.drifted]


def measure_simulation(method: str) -> None:
    """Print the alarms and estimates of three models, each on the four weeks after its training."""
    days = range(_TRAINING_DAYS, _TRAINING_DAYS + 28)
    counts: dict[str, Counter[str]] = {}
    auc_errors: dict[str, list[float]] = {}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        model = train_model(simulate_loans(rng, range(_TRAINING_DAYS), 60), "bad", "at", method)
        for (name, column), change in [(("None", ""), None), *_CHANGES.items()]:
            count = counts.setdefault(name, Counter())
            for rows_per_day in (100, 1000):
                for day in days[:7] if change else days:
                    night = simulate_loans(rng, range(day, day + 1), rows_per_day, change)
                    drifted = find_drifted(model, night)
                    count[f"alarms {rows_per_day}"] += (
                        column in drifted if change else bool(drifted)
                    )
            count["nights"] += 7 if change else len(days)
            week = simulate_loans(rng, days[:7], 2000, change)
            columns, statistics = score_rows(model, week)
            estimate = statistics.expected_outcomes.estimate_metrics()["auc"].value
            error = estimate - roc_auc_score(week.bad == "yes", columns["p_yes"])
            auc_errors.setdefault(name, []).append(error)
            count["first"] += next(iter(compute_rate_change(model, statistics))) == column
    results = [
        {
            "Change": name,
            "Nights": count["nights"],
            "Alarms, 100 rows": count["alarms 100"],
            "Alarms, 1,000 rows": count["alarms 1000"],
            "Ranked first, of 3": count["first"],
            "Largest error of the AUC": f"{max(auc_errors[name], key=abs):+.3f}",
        }
        for name, count in counts.items()
    ]
    print_table(f"Simulated loans, {method}", results)


def measure_real_tables(method: str) -> None:
    """Print the alarms on the batches that follow the first 60% of each real table."""
    results = []
    for name, (target, time_column, batch_days, column) in _TABLES.items():
        rows = pd.read_csv(get_public_path("business") / f"{name}.csv.gz")
        days = pd.to_datetime(rows[time_column].str[: len("YYYY-MM-DD")])
        batch_indices = (days - days.quantile(0.6).normalize()).dt.days // batch_days
        training = rows[batch_indices < 0]
        model = train_model(training, target, time_column, method)
        batches = [rows[batch_indices == index] for index in range(_REAL_BATCH_COUNT)]
        alarms = [find_drifted(model, batch) for batch in batches]
        changed = (batch.assign(**{column: batch[column] * 0.6}) for batch in batches)
        results.append(
            {
                "Table": name,
                "Rows in a batch": int(np.median([len(batch) for batch in batches])),
                f"Alarms in {_REAL_BATCH_COUNT}": sum(map(bool, alarms)),
                "With a column 40% lower": sum(column in find_drifted(model, b) for b in changed),
                "Training rows drift": bool(find_drifted(model, training)),
                "Subjects": ", ".join(sorted({subject for each in alarms for subject in each})),
            }
        )
    print_table("Real tables", results)


def measure_cost(method: str) -> None:
    """Print the CPU time of reading and scoring a CSV file, and of its statistics and tests."""

    def measure_milliseconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(5):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        return 1000 * min(times)

    def measure_file(path: Path) -> dict[str, object]:
        table = read_table(path)
        statistics = score_batch(model, table, _SETTINGS).statistics
        posteriors = measure_milliseconds(
            lambda: build_posterior_table(model, model.schema.encode(table), _SETTINGS, table)
        )
        total = measure_milliseconds(lambda: score_batch(model, table, _SETTINGS))
        return {
            "Rows": f"{table.num_rows:,}",
            "Reading": measure_milliseconds(lambda: read_table(path)),
            "Posteriors": posteriors,
            "Statistics": total - posteriors,
            "Drift tests": measure_milliseconds(lambda: detect_drift(model, statistics)),
        }

    rng = np.random.default_rng(0)
    model = train_model(simulate_loans(rng, range(_TRAINING_DAYS), 60), "bad", "at", method)
    results = []
    with TemporaryDirectory() as directory:
        for row_count in (100, 65_536):
            path = Path(directory, f"{row_count}.csv")
            simulate_loans(rng, range(200, 201), row_count).to_csv(path, index=False)
            results.append(measure_file(path))
    print_table(f"CPU milliseconds for one batch, {model.classifier.method}", results)


def main() -> None:
    parts = {"simulated": measure_simulation, "real": measure_real_tables, "cost": measure_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.method)


if __name__ == "__main__":
    main()
