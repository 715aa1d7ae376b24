"""The default classifier beside CatBoost, EBM, LightGBM and other peers, on every public table.

    python -m benchmarks.accuracy [--cache DIRECTORY] [--sets NAME ...] [--classifiers NAME ...]
        [--only accuracy|reasons]

Slow peers are stopped after `TIMEOUT_SECONDS` on a table, and are compared on those that they
finished. Every classifier gets the same stratified five-fold split. Small tables use all five folds
and large ones the first few. Each test fold is scored twice: as it is, and with a fifth of its
values masked. Each classifier is also fitted with 30% of the training values removed.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_tasks import BayesClassifier, read_table
from bayes_tasks.core.arrays import Ints
from benchmarks import classifier_peers as peers
from benchmarks.cross_validation import ONE_NETWORK, Learner, Predict, Scores, cross_validate
from benchmarks.peer_process import run_in_peer_process
from benchmarks.utilities import get_public_path, print_table

DEFAULT_METHOD = "auto"
TIMEOUT_SECONDS = {"pyAgrum": 30, "CatBoost": 600, "EBM": 3000}


def fit_bayes_classifier(features: pd.DataFrame, labels: Ints, method: str = "auto") -> Predict:
    return BayesClassifier(method).fit(features, labels).predict_proba


OUR_LEARNERS: dict[str, Learner] = {
    DEFAULT_METHOD: fit_bayes_classifier,
    **{
        method: partial(fit_bayes_classifier, method=method)
        for method in ("scorecard", "discriminative", "ensemble", "tan")
    },
}
LEARNERS: dict[str, Learner] = {
    **OUR_LEARNERS,
    "CatBoost": peers.fit_catboost,
    "EBM": peers.fit_ebm,
    "LightGBM": peers.fit_lightgbm,
    "random forest": peers.fit_random_forest,
    "naive Bayes": peers.fit_naive_bayes,
    "pyAgrum": peers.fit_pyagrum,
}


def load_table(name: str) -> tuple[pd.DataFrame, Ints]:
    """Return the features of the public table `name`, with text as categories, and its labels."""
    entry = read_table_index().loc[name]
    path = get_public_path("tables") / entry["file"]
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    labels = pd.factorize(frame.pop(entry["target"]), sort=True)[0]
    numeric = frame.select_dtypes("number").columns
    return frame.astype({c: float if c in numeric else "category" for c in frame}), labels


def compute_scores(learner: str, name: str, cache: Path | None) -> Scores:
    """Return the scores of `learner` on table `name`, or {} on a timeout. `cache` holds peers'."""
    cache_path = (
        cache / f"{name}, {learner}.json" if cache and learner not in OUR_LEARNERS else None
    )
    if cache_path and cache_path.exists():
        return json.loads(cache_path.read_text())
    task = partial(cross_validate, LEARNERS[learner], *load_table(name))
    scores = (
        (run_in_peer_process(task, TIMEOUT_SECONDS[learner]) or {})
        if learner in TIMEOUT_SECONDS
        else task()
    )
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(scores))
    return scores


def compare_accuracy(names: Sequence[str], learners: Sequence[str], cache: Path | None) -> None:
    scores = {
        (classifier, name): compute_scores(classifier, name, cache)
        for name in names
        for classifier in learners
    }
    results = pd.DataFrame.from_dict({key: s for key, s in scores.items() if s}, orient="index")
    per_table = [
        {"table": name}
        | {
            classifier: scores[classifier, name].get("log loss", "out of time")
            for classifier in learners
        }
        for name in names
    ]
    print_table("Log loss on each table", per_table)
    single_network_fractions = results.pop(ONE_NETWORK)
    summary = []
    for classifier in results.index.unique(0):
        classifier_results = results.loc[classifier]
        means = {metric: f"{mean:.4g}" for metric, mean in classifier_results.mean().items()}
        summary.append({"classifier": classifier, "tables": len(classifier_results), **means})
        for method in sorted(
            {DEFAULT_METHOD, "scorecard", "discriminative"} & {*learners} - {classifier}
        ):
            losses = classifier_results["log loss"]
            method_losses = results.loc[method, "log loss"][classifier_results.index]
            change = method_losses.mean() / losses.mean() - 1
            wins = (method_losses < losses).sum()
            median_change = (method_losses / losses).median() - 1
            summary[-1][f"{method} against it"] = (
                f"{change:+.1%}, median {median_change:+.1%}, lower on {wins}"
            )
    print_table("Means over the tables that each classifier finished", summary)
    if DEFAULT_METHOD in learners:
        table_count = (single_network_fractions[DEFAULT_METHOD] > 0.5).sum()
        print(f"auto serves one network in most folds of {table_count} tables.")


def compare_reasons() -> None:
    """Print how often two seeds give the same first reason, on the demo's last 1,000 loans."""
    loans = read_table("data/credit/labelled").to_pandas().drop(columns="applicant")
    labels = loans.pop("Status")
    rows = []
    for method in ("discriminative", "ensemble"):
        models = (BayesClassifier(method, random_state=seed) for seed in range(4))
        tables = [
            model.fit(loans[:-1000], labels[:-1000]).posterior_table(
                loans[-1000:], reasons=1, reasons_for="bad"
            )
            for model in models
        ]
        riskiest = tables[0]["p_bad"].nlargest(100).index
        first_reasons = [table["reason_1"][riskiest].str.split().str[0] for table in tables]
        agreement = np.mean([(a == b).mean() for a, b in combinations(first_reasons, 2)])
        rows.append({"method": method, "same first reason, %": 100 * agreement})
    print_table("Pairs of seeds, on the riskiest tenth", rows)


def read_table_index() -> pd.DataFrame:
    return pd.read_csv(get_public_path("tables") / "index.csv", index_col="name")


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the peers' scores")
    parser.add_argument("--sets", nargs="+", help="these tables only")
    parser.add_argument("--only", choices=["accuracy", "reasons"])
    parser.add_argument("--classifiers", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    options = parser.parse_args(arguments)
    if options.only in (None, "accuracy"):
        compare_accuracy(
            options.sets or list(read_table_index().index), options.classifiers, options.cache
        )
    if options.only in (None, "reasons"):
        compare_reasons()


if __name__ == "__main__":
    main(sys.argv[1:])
