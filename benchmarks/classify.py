"""Fitting naive Bayes and TAN to a million complete rows, and classifying those rows.

Each library gets the rows in memory in its own form: we a DataFrame of categoricals, scikit-learn
an array of their codes, and bnlearn a data frame of factors. Classifying gives probabilities.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.naive_bayes import CategoricalNB

from bayes_tasks import BayesClassifier, Network
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

ROW_COUNT = 1_000_000
TARGETS = {"alarm": "HYPOVOLEMIA", "insurance": "Accident"}
BNLEARN_FUNCTIONS = {"naive_bayes": "naive.bayes", "tan": "tree.bayes"}


class Timing(NamedTuple):
    fit: float
    classify: float
    accuracy: float


def time_estimator(estimator: Any, X: Any, y: Any) -> Timing:
    estimator.fit(X[:1000], y[:1000]).predict_proba(X[:1000])
    return Timing(
        measure_best_seconds(lambda: estimator.fit(X, y), budget=2),
        measure_best_seconds(lambda: estimator.predict_proba(X), budget=2),
        float(np.mean(estimator.predict(X) == y)),
    )


def time_scikit_learn(X: pd.DataFrame, y: pd.Series) -> Timing:
    codes = np.array([column.cat.codes for _, column in X.items()], np.int64).T
    return time_estimator(CategoricalNB(), codes, y.cat.codes.to_numpy())


def time_bnlearn(file: Path, target: str, method: str) -> Timing:
    command = ["Rscript", Path(__file__).with_suffix(".R"), file, target, BNLEARN_FUNCTIONS[method]]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Timing(*map(float, stdout.split()))


def compare_classifiers(network: str, target: str, file: Path) -> list[dict[str, object]]:
    frame = Network.read(get_public_path(f"networks/{network}.bif")).sample(ROW_COUNT, seed=0)
    csv.write_csv(pa.Table.from_pandas(frame), file)
    X, y = frame.drop(columns=target), frame[target]
    lines = []
    for method in BNLEARN_FUNCTIONS:
        timing = time_estimator(BayesClassifier(method), X, y)
        peers = {"bnlearn": time_bnlearn(file, target, method)}
        if method == "naive_bayes":
            peers["scikit-learn"] = time_scikit_learn(X, y)
        lines += [
            {
                "Rows of": network,
                "Model": method,
                "Peer": name,
                "Fit, s (ours / peer)": f"{timing.fit:.3f} / {peer.fit:.2f}",
                "Classify, s": f"{timing.classify:.3f} / {peer.classify:.2f}",
                "Accuracy": f"{timing.accuracy:.4f} / {peer.accuracy:.4f}",
                "Speed-up, both steps": (peer.fit + peer.classify) / (timing.fit + timing.classify),
            }
            for name, peer in peers.items()
        ]
    return lines


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "rows.csv"
        lines = [line for case in TARGETS.items() for line in compare_classifiers(*case, file)]
    print_table(f"Fit and classify {ROW_COUNT:,} complete rows", lines)


if __name__ == "__main__":
    main()
