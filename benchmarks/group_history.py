"""How often a group's history is selected, on simulated customers with and without an effect.

python -m benchmarks.group_history [--runs N]
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit

from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.feature_extraction.cross_validation import FoldedLabels
from bayes_tasks.preprocessing.feature_extraction.frequency_encoding import FrequencyFitter
from bayes_tasks.preprocessing.feature_extraction.lexicon import find_period_folds
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline
from benchmarks.utilities import print_table

_ROW_COUNT = 2000
_DAY_COUNT = 300


class Scenario(NamedTuple):
    """A population of orders.

    Attributes:
        trend: The change of all log odds from the first day to the last.
        line_count: The rows of each order, which share its day and its label.
        weight_spread: The standard deviation of the logarithm of the row weights.
    """

    customer_count: int = 300
    intercept: float = -1
    trend: float = 0
    line_count: int = 1
    weight_spread: float = 0


_SCENARIOS = {
    "300 customers": Scenario(),
    "few customers return": Scenario(customer_count=3000),
    "2% positives": Scenario(intercept=-4),
    "all rates rise": Scenario(trend=4),
    "five lines to an order": Scenario(line_count=5),
    "uneven weights": Scenario(weight_spread=1),
}


def simulate_selection(scenario: Scenario, effect_size: float, rng: np.random.Generator) -> bool:
    """Return whether the history is selected if customers' log odds vary by `effect_size`."""
    order_count = _ROW_COUNT // scenario.line_count
    days = rng.integers(_DAY_COUNT, size=order_count).astype(float)
    customers = rng.integers(scenario.customer_count, size=order_count)
    effects = effect_size * rng.normal(size=scenario.customer_count)
    log_odds = scenario.intercept + effects[customers] + scenario.trend * (days / _DAY_COUNT - 0.5)
    labels = (rng.random(order_count) < expit(log_odds)).astype(int)
    weights = rng.lognormal(0, scenario.weight_spread, order_count)

    rows = np.arange(order_count).repeat(scenario.line_count)
    timeline = Timeline(days[rows], label_delay=0)
    folds = find_period_folds(timeline.fold_starts, timeline.times)
    folded = FoldedLabels.from_labels(labels[rows], weights[rows] / weights.mean(), folds, 2, None)
    values = ParsedColumn(pa.array(customers[rows]), ParsingRules(), factorize=True)
    fitter = FrequencyFitter(values, folded, timeline)
    return folded.is_predictive(fitter.fit_encoding(with_prefixes=False, may_decay=True))


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="a sixth as many with an effect")
    run_count = parser.parse_args(arguments).runs
    rng = np.random.default_rng(1)
    rows = []
    for name, scenario in _SCENARIOS.items():
        row = {"scenario": name}
        for effect_size in 0, 0.75, 1.5:
            runs = range(run_count // 6 if effect_size else run_count)
            rate = np.mean([simulate_selection(scenario, effect_size, rng) for _ in runs])
            row[f"effect {effect_size}"] = f"{rate:.1%}"
        rows.append(row)
    print_table("Runs in which the history is selected", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
