"""A lender's month up to today, with a promotion, a batch that drifted and a file that failed."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pandas as pd
import yaml

from bayes_tasks import InputError
from bayes_tasks.flows import evaluate
from benchmarks.unattended.lender import FIRST_DAY, Lender

DAY_COUNT, PROMOTION_DAY, DRIFT_DAY, LABELED_DAY_COUNT = 30, 14, 21, 24


class SimulatedMonth(Lender):
    """Simulates the month on construction. `applied` holds each day's rows with their outcomes."""

    def __init__(self, root):
        super().__init__(root)
        self.day = (datetime.now(UTC) - FIRST_DAY).days - DAY_COUNT
        self.path = root / "loans.yaml"
        self.applied = []
        self.scorings = []
        self.path.write_text(yaml.safe_dump(self.make_config()))
        with self.simulate_time():
            self.train_first_model()
            for day_number in range(1, DAY_COUNT + 1):
                self._simulate_day(day_number)

    def make_config(self, **sections):
        defaults = {
            "name": "loans",
            "evaluate": {"labels": str(self.root / "outcomes")},
            "schedule": {"retrain": "0 1 1 1 *", "score": "0 2 * * *", "evaluate": "0 6 1 1 *"},
        }
        config = super().make_config(**defaults | sections)
        config["data"]["segments"] = ["sex", "home"]
        return config

    def write_csv(self, name, rows):
        path = super().write_csv(name, rows)
        arrival_time = FIRST_DAY + timedelta(self.day, hours=-1)
        os.utime(path, (arrival_time.timestamp(),) * 2)
        return path

    def _simulate_day(self, day_number):
        self.day += 1
        rows = self.make_loans(int(self.rng.integers(350, 450)))
        if day_number == DRIFT_DAY:
            rows["income"] *= 0.6
        self.applied.append(rows)
        self.write_csv(f"inbox/night-{day_number:02}.csv", rows.drop(columns="bad"))
        if day_number == PROMOTION_DAY:
            self.write_csv("labelled/recent.csv", pd.concat(self.applied[:-1]))
            self.retrain()
        if day_number == DAY_COUNT:
            self.write_csv("outcomes/all.csv", pd.concat(self.applied[:LABELED_DAY_COUNT]))
            self.evaluation = evaluate.fn(self.make_config())
            self.write_csv("inbox/branch.csv", self.make_applications().drop(columns="debt"))
        with suppress(InputError):
            self.scorings.append(self.score())
