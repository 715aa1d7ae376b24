"""A user's project directory for tests of flows: labelled files, an inbox and a config."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from bayes_tasks.reports.run_observer import current_observer
from bayes_tasks.store.store import Store

REPOSITORY_ROOT = Path(__file__).parents[2]

# Runs a test with both values of the `method` fixture.
with_tan_and_default = pytest.mark.parametrize("method", ["tan", "auto"], indirect=True)


def make_customers(row_count, seed=0, first_id=0, flipped=False, missing_fraction=0.0):
    """Return records whose churn depends on plan, region and calls; `flipped` inverts the odds."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "plus", "pro"], row_count),
            "region": rng.choice(["north", "south", "east", "west"], row_count),
            "calls": rng.poisson(12, row_count),
            "paperless": rng.choice(["yes", "no"], row_count),
        }
    )
    log_odds = (
        2.0 * (frame.plan == "basic") - 1.5 * (frame.region == "north") + 0.4 * (frame.calls - 14)
    )
    has_churned = rng.random(row_count) < 1 / (1 + np.exp(log_odds if flipped else -log_odds))
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    frame.insert(
        0, "customer", [f"C{number:06}" for number in range(first_id, first_id + row_count)]
    )
    return frame.assign(churn=np.where(has_churned, "left", "stayed"))


def shuffle_column(frame, column="churn"):
    return frame.assign(**{column: frame[column].sample(frac=1, random_state=1).to_numpy()})


class Project:
    def __init__(self, root):
        self.root = root
        self.config = root / "churn.yaml"
        self.settings = {
            "store": "store",
            "data": {"source": "labelled", "target": "churn", "id": ["customer"]},
            "structure": {"method": "tan"},
            "score": {"source": "inbox", "output": "posteriors", "quiet_seconds": 0},
        }
        (root / "inbox").mkdir()
        self.configure()

    @property
    def store(self):
        return Store(self.root / "store")

    def configure(self, **sections):
        for name, values in sections.items():
            self.settings[name] = self.settings.get(name, {}) | values
        self.config.write_text(yaml.safe_dump(self.settings))

    def write_table(self, name, frame):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write = frame.to_parquet if path.suffix == ".parquet" else frame.to_csv
        write(path, index=False)
        return path

    def list_outputs(self):
        return sorted((self.root / "posteriors").glob("[!.]*"))

    def read_posteriors(self):
        return pd.concat(map(pd.read_parquet, self.list_outputs()), ignore_index=True)

    def read_events(self, *event_types):
        with self.store.open_ledger() as ledger:
            return ledger.list_events(*event_types)

    def read_counts(self, version):
        """Return the Dirichlet counts of `version`, indexed by table entry."""
        table = pd.read_parquet(self.store.get_version(version).directory / "parameters.parquet")
        table["parent_states"] = table.parent_states.map(str)
        return table.set_index(["variable", "parent_states", "state"])["count"].sort_index()


@dataclass
class RunRecorder:
    steps: list = field(default_factory=list)
    reports: list = field(default_factory=list)

    def show_task_result(self, name, state, seconds):
        self.steps.append((name, state))

    def show_report(self, report):
        self.reports.append(report)

    def get_task_names(self, state):
        return {name for name, final_state in self.steps if final_state == state}


@contextmanager
def record_run():
    """Yield a `RunRecorder` that collects each task's final state, and the reports."""
    recorder = RunRecorder()
    token = current_observer.set(recorder)
    try:
        yield recorder
    finally:
        current_observer.reset(token)
