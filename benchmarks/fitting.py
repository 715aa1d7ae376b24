"""Fit time beside `LGBMClassifier()` on the public tables, and on extreme table shapes.

python -m benchmarks.fitting [speed|shapes]
"""

import resource
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean

import numpy as np
import pandas as pd

from bayes_tasks import BayesClassifier
from benchmarks.accuracy import load_table, read_table_index
from benchmarks.cross_validation import make_test_folds
from benchmarks.utilities import measure_best_seconds, print_table

METHODS = ("auto", "scorecard", "discriminative")
# Rows, columns and classes.
SHAPES = ((20_000, 1000, 2), (300, 5000, 2), (10_000, 20, 500))


def compare_speed() -> None:
    from lightgbm import LGBMClassifier

    rows: list[dict[str, object]] = []
    ratios: dict[str, list[float]] = {method: [] for method in METHODS}
    for name in read_table_index().query("2500 <= rows <= 62_500").index:
        features, labels = load_table(name)
        train, _ = make_test_folds(labels)[0]
        # LightGBM rejects some characters in names.
        X, y = features.iloc[train].set_axis(range(features.shape[1]), axis=1), labels[train]
        peer_seconds = measure_best_seconds(
            partial(LGBMClassifier(verbose=-1).fit, X, y), repeats=2
        )
        rows.append({"table": name, "rows": len(y), "LightGBM, s": peer_seconds})
        for method in METHODS:
            fit_seconds = measure_best_seconds(
                partial(BayesClassifier(method).fit, X, y), repeats=2
            )
            ratios[method].append(fit_seconds / peer_seconds)
            rows[-1][method] = fit_seconds / peer_seconds
    means = {method: geometric_mean(method_ratios) for method, method_ratios in ratios.items()}
    print_table("A fit, as a multiple of LightGBM's", [*rows, {"table": "geometric mean", **means}])


def fit_shape(rows: int, columns: int, classes: int) -> dict[str, object]:
    rng = np.random.default_rng(0)
    labels, numbers = rng.integers(classes, size=rows), rng.normal(size=(rows, columns))
    numbers[:, :20] += rng.normal(0, 0.5, (classes, 20))[labels]
    start = time.perf_counter()
    BayesClassifier().fit(pd.DataFrame(numbers, copy=False), labels)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    shape = {"rows": rows, "columns": columns, "classes": classes}
    return {**shape, "seconds": seconds, "peak MB": peak // 1024}


def measure_shapes() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        rows = [executor.submit(fit_shape, *shape).result() for shape in SHAPES]
    print_table("The default fit, each in a new process", rows)


def main(arguments: Sequence[str] = ()) -> None:
    if "shapes" not in arguments:
        compare_speed()
    if "speed" not in arguments:
        measure_shapes()


if __name__ == "__main__":
    main(sys.argv[1:])
