"""Two years of nightly scoring and fortnightly retraining, with every known fault injected.

`python -m benchmarks.two_years [SEED...]`. Each fault must be detected, without false alarms.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from bayes_tasks import InputError, flows
from bayes_tasks.batch.outcome_join import OutcomeEvaluation
from bayes_tasks.reports.document import Figure
from bayes_tasks.reports.renderers import figures
from benchmarks.unattended.faults import LABEL_FAULTS, PROJECT_FAULTS, SCORING_FAULTS
from benchmarks.unattended.lender import Lender
from benchmarks.unattended.moving_lender import (
    MISTYPED_DAY,
    MISTYPED_YEAR,
    SHIFT_DAY,
    MovingLender,
)
from benchmarks.utilities import print_table

DAY_COUNT = 730
RETRAINING_INTERVAL_DAYS = 14
# By then, most of the 30 days that `evaluate` checks have shifted, and no model has adapted.
SHIFT_EVALUATION_DAY = SHIFT_DAY + RETRAINING_INTERVAL_DAYS

PROMOTED = "Valid challengers promoted"
NO_ALARM = "Valid scoring runs without an alarm"
REQUIRED_FRACTIONS = {PROMOTED: 0.95, NO_ALARM: 0.98}

_NO_FIGURE = Figure(uri="data:image/svg+xml;base64,AA==", caption="")


class Outcome(NamedTuple):
    """Whether the `scenario` had the expected result, and the product's `message` about it."""

    scenario: str
    passed: bool
    message: str = ""


class Simulation:
    """The two years of one `lender`, with every prediction and outcome so far."""

    def __init__(self, lender: Lender) -> None:
        self.lender = lender
        self.delivered: list[pd.DataFrame] = []
        self.outcomes: list[pd.DataFrame] = []

    def run_scenarios(self) -> Iterator[Outcome]:
        lender = self.lender
        lender.train_first_model()
        fault_cycles = zip(
            cycle(SCORING_FAULTS), cycle(LABEL_FAULTS), cycle(PROJECT_FAULTS), strict=False
        )
        for number, (scoring_fault, label_fault, project_fault) in enumerate(fault_cycles, start=1):
            first_day = lender.day + 1
            yield from (self._score_night() for _ in range(RETRAINING_INTERVAL_DAYS))
            days = range(first_day, lender.day + 1)
            self.outcomes.append(pd.read_csv(lender.write_outcomes())[["customer", "day", "bad"]])
            yield from self._check_live_metrics(days)

            due_faults = {
                scoring_fault: number > 1,
                label_fault: number % 3 == 0,
                project_fault: number % 4 == 0,
            }
            for fault in filter(due_faults.get, due_faults):
                name = fault.__name__.removeprefix("inject_").replace("_", " ").capitalize()
                yield Outcome(name, fault(lender))

            training = lender.retrain()
            yield Outcome(PROMOTED, training.promoted, training.why)
            if MISTYPED_DAY in days:
                notes = " ".join(lender.store.get_version(training.version).records.summary.notes)
                yield Outcome("Mistyped date in training", f"({MISTYPED_YEAR}-" in notes, notes)
            for path in (lender.root / "out").glob("*"):
                path.unlink()
            if lender.day >= DAY_COUNT:
                break
        evaluation = self._evaluate_outcomes()
        yield Outcome("`evaluate` matches scikit-learn", self._matches_reference(evaluation))
        yield Outcome("No degradation once the model has adapted", not _is_degraded(evaluation))

    def _score_night(self) -> Outcome:
        try:
            scoring = self.lender.score_next_day()
        except InputError as error:
            return Outcome(NO_ALARM, False, str(error))
        tables = pd.concat(map(pd.read_parquet, scoring.outputs))
        loans = self.lender.unlabelled[-1][["customer", "day", "bad"]]
        self.delivered.append(tables[["customer", "model_version", "p_yes"]].merge(loans))
        return Outcome(NO_ALARM, not scoring.drifted, scoring.message)

    def _check_live_metrics(self, days: range) -> Iterator[Outcome]:
        """Run `evaluate` if the mistyped date or the shift has just reached the outcomes."""
        if MISTYPED_DAY in days:
            evaluation = self._evaluate_outcomes()
            is_named = any(f"{MISTYPED_YEAR}-" in note for note in evaluation.notes)
            yield Outcome("Mistyped date in `evaluate`", is_named and not _is_degraded(evaluation))
        if SHIFT_EVALUATION_DAY in days:
            yield Outcome("Degradation by the shift", _is_degraded(self._evaluate_outcomes()))

    def _evaluate_outcomes(self) -> OutcomeEvaluation:
        labels = self.lender.write_csv("outcomes.csv", pd.concat(self.outcomes))
        return flows.evaluate.fn(self.lender.make_config(), str(labels))

    def _matches_reference(self, evaluation: OutcomeEvaluation) -> bool:
        """Return whether `evaluation` has scikit-learn's log loss on the delivered tables."""
        results = {(part.period, part.version): part.evaluation for part in evaluation.slices}
        delivered = pd.concat(self.delivered)
        months = delivered.groupby([delivered.day.dt.strftime("%Y-%m"), "model_version"])
        for key, rows in months:
            expected_loss = log_loss(rows.bad == "yes", rows.p_yes, labels=[False, True])
            is_equal = np.isclose(results[key].metrics["log_loss"], expected_loss, rtol=1e-9)
            if not (is_equal and results[key].rows == len(rows)):
                return False
        return True


def _is_degraded(evaluation: OutcomeEvaluation) -> bool:
    return bool(evaluation.promise and evaluation.promise.is_broken)


def run_seed(seed: int) -> list[str]:
    """Print the results of one simulation, and return the scenarios that fell short."""
    attempts: Counter[str] = Counter()
    successes: Counter[str] = Counter()
    with TemporaryDirectory() as directory:
        lender = MovingLender(Path(directory, "lender"), seed)
        # Drawing the charts of each version's report would take longer than its fit.
        with lender.simulate_time(), patch.object(figures, "draw_figure", return_value=_NO_FIGURE):
            for scenario, passed, message in Simulation(lender).run_scenarios():
                attempts[scenario] += 1
                successes[scenario] += passed
                if not passed:
                    print(f"Day {lender.day}, missed: {scenario}. {message}", flush=True)
    names = sorted(attempts, key=lambda name: name not in REQUIRED_FRACTIONS)
    rows = [{"Scenario": name, "Times": attempts[name], "Right": successes[name]} for name in names]
    print_table(f"Two years unattended, seed {seed}", rows)
    return [
        name for name in names if successes[name] < REQUIRED_FRACTIONS.get(name, 1) * attempts[name]
    ]


def main() -> None:
    shortfalls = [name for seed in sys.argv[1:] or ["0"] for name in run_seed(int(seed))]
    if shortfalls:
        raise SystemExit(f"Short of the target: {'; '.join(dict.fromkeys(shortfalls))}.")


if __name__ == "__main__":
    main()
