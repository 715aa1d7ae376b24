"""A simulated lender's project, run through the flows' own code but without a Prefect server."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from bayes_tasks import flows, tasks
from bayes_tasks.core.arrays import Floats
from bayes_tasks.store.store import Store
from bayes_tasks.tasks import scoring as scoring_tasks

FIRST_DAY = datetime(2025, 1, 1, 2, tzinfo=UTC)
CUSTOMER_COUNT = 40_000


@contextmanager
def without_prefect() -> Iterator[None]:
    """Make `flow.fn` call each task's plain function. Nothing is cached or published."""
    with ExitStack() as patches:
        task_locations = [(tasks, name) for name in tasks.__all__]
        for module, name in [*task_locations, (scoring_tasks, "import_network")]:
            if function := getattr(getattr(module, name), "fn", None):
                patches.enter_context(patch.object(module, name, function))
        patches.enter_context(patch.object(tasks, "publish_report"))
        patches.enter_context(patch("bayes_tasks.tasks.publishing.emit_event"))
        patches.enter_context(
            patch("bayes_tasks.tasks.publishing.needs_temporary_server", return_value=False)
        )
        yield


class Lender:
    """Applications come every night. About 13% go bad; incomes and the mix of jobs move slowly.

    Customers come back, a few contacts are personal addresses, and `sex` is kept for audits.
    """

    def __init__(self, root: Path, seed: int = 0, method: str = "tan") -> None:
        self.root = root
        self.method = method
        self.rng = np.random.default_rng(seed)
        self.day = 0
        self.unlabelled: list[pd.DataFrame] = []

    @contextmanager
    def simulate_time(self) -> Iterator[None]:
        with without_prefect(), patch("bayes_tasks.store.ledger.datetime") as mock_datetime:
            mock_datetime.now.side_effect = lambda zone: FIRST_DAY + timedelta(self.day)
            yield

    @property
    def store(self) -> Store:
        return Store(self.root / "store")

    def make_config(self, **sections: Any) -> dict[str, Any]:
        data = {"target": "bad", "positive": True, "id": "customer", "group": "customer"}
        data |= {"time": "day", "keep": "sex", "source": str(self.root / "labelled")}
        score = {"source": str(self.root / "inbox"), "output": str(self.root / "out")}
        config: dict[str, Any] = {
            "store": str(self.root / "store"),
            "cache_limit": 0,
            "data": data,
            "structure": {"method": self.method},
            "retrain": {"window": "1y"},
            "score": score | {"quiet_seconds": 0, "expect_every": "1d"},
        }
        for name, overrides in sections.items():
            config[name] = (
                config.get(name, {}) | overrides if isinstance(overrides, dict) else overrides
            )
        return config

    def make_loans(self, rows: int, days: int = 1) -> pd.DataFrame:
        """Return `rows` labelled loans from the last `days` days."""
        rng = self.rng
        ages = rng.integers(days, size=rows)
        years = (self.day - ages) / 365
        season = np.sin(2 * np.pi * years)
        income = rng.lognormal(3.6 + 0.03 * years, 0.45)
        debt = rng.beta(2, 5, rows)
        temporary = rng.random(rows) < 0.25 + 0.03 * season
        home = rng.choice(["rent", "own", "other"], rows, p=[0.45, 0.45, 0.1])
        log_odds = -2.9 - 1.5 * (np.log(income) - 3.6) + 4 * (debt - 0.3) + temporary
        log_odds += 0.6 * (home == "rent") + 0.1 * season
        customers = np.char.add("C", rng.choice(CUSTOMER_COUNT, rows, replace=False).astype(str))
        channel = rng.choice(["web", "branch"], rows)
        loans = pd.DataFrame(
            {
                "customer": customers,
                "day": np.datetime64(FIRST_DAY.date()) + (self.day - ages).astype("m8[D]"),
                "income": np.where(rng.random(rows) < 0.05, np.nan, income.round(1)),
                "debt": debt.round(3),
                "job": np.where(temporary, "temporary", "fixed"),
                "home": home,
                "contact": np.where(rng.random(rows) < 0.003, customers + "@example.org", channel),
                "sex": rng.choice(["f", "m"], rows),
                "reminders": rng.poisson(0.3, rows).clip(max=2),
            }
        )
        probabilities = 1 / (1 + np.exp(-self.adjust_loans(loans, log_odds)))
        return loans.assign(bad=np.where(rng.random(rows) < probabilities, "yes", "no"))

    def adjust_loans(self, loans: pd.DataFrame, log_odds: Floats) -> Floats:
        """Let a subclass change the unlabelled `loans` in place, and return their `log_odds`."""
        return log_odds

    def make_daily_loans(self) -> pd.DataFrame:
        """Return the labelled loans of the current day."""
        return self.make_loans(120)

    def make_applications(self, rows: int = 120) -> pd.DataFrame:
        """Return `rows` unlabelled loans, of customers whose outcomes never arrive."""
        loans = self.make_loans(rows)
        return loans.assign(customer="X" + loans.customer).drop(columns="bad")

    def write_csv(self, name: str, rows: pd.DataFrame) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(path, index=False)
        return path

    def score(self, config: dict[str, Any] | None = None, **options: Any) -> Any:
        return flows.score.fn(config or self.make_config(), **options)

    def retrain(self, config: dict[str, Any] | None = None) -> Any:
        return flows.retrain.fn(config or self.make_config())

    def train_first_model(self, rows: int = 4000) -> None:
        """Train the first model, on the three months before the first scoring run."""
        self.write_csv("labelled/history.csv", self.make_loans(rows, 90))
        self.retrain()

    def score_next_day(self) -> Any:
        """Score the next day's applications, which come from a large branch and a small one."""
        self.day += 1
        loans = self.make_daily_loans()
        town_count = len(loans) // 4
        self.unlabelled.append(loans)
        self.write_csv("inbox/city.csv", loans[town_count:].drop(columns="bad"))
        self.write_csv("inbox/town.csv", loans[:town_count].drop(columns="bad"))
        return self.score()

    def write_outcomes(self) -> Path:
        """Write the outcomes of all applications since the last call as a labelled file."""
        rows = pd.concat(self.unlabelled)
        self.unlabelled = []
        return self.write_csv(f"labelled/{self.day:04}.csv", rows)
