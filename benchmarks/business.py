"""Tables with codes, dates and text, beside CatBoost.

    python -m benchmarks.business [--sets NAME ...] [--only accuracy|time|classes|noise|memory]

Each table is tested on a stratified third and, if it has a time, on its latest third. Both
libraries get its codes as categories. CatBoost also gets text features, and each date as a number,
an hour, a weekday and a month. `--no-catboost` leaves out CatBoost, which takes most of the time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bayes_tasks import BayesClassifier
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.parallel import THREAD_COUNT
from benchmarks.classifier_peers import evaluate_catboost_with_text
from benchmarks.cross_validation import compute_log_loss, make_stratified_split
from benchmarks.peer_process import run_in_peer_process
from benchmarks.utilities import get_public_path, print_table

WORDS = np.array(
    [f"{a}{b}{c}{d}" for a in "bdfgklmnprst" for b in "aeiou" for c in "lmnrst" for d in "aeiou"]
)
_TRAIN_AND_MEASURE = """
import resource, sys
from bayes_tasks.flows import train
train(data=sys.argv[1], target="fraud", overrides={"store": sys.argv[2]})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


# The `data` settings of the tables that can be split by time. `Tuna.id` numbers the purchases of
# each household, but in the order of their brands, so its split is a severe change of class rates.
_TIME_SETTINGS = {
    "flights": {"time": "time_hour"},
    "hotel": {"time": "arrival_date"},
    "birds": {"time": "date"},
    "tuna": {"time": "Tuna.id", "group": "Tuna.hid"},
}
_SPECIES_COUNT = 35
_MAX_SPECIES_SECONDS = 240


class BusinessTable:
    """A table and its split. With `is_out_of_time`, `train` is in the order of time."""

    def __init__(self, name: str, is_out_of_time: bool = False) -> None:
        entry = _read_table_index().loc[name]
        self.text, self.dates = entry["text"].split(), entry["dates"].split()
        frame = pd.read_csv(get_public_path("business") / f"{name}.csv.gz")
        self.labels = pd.factorize(frame.pop(entry["target"]), sort=True)[0]
        self.features = frame.astype(dict.fromkeys(entry["codes"].split(), "category"))
        self.train, self.test = make_stratified_split(self.labels, 1 / 3)
        self.data_settings = _TIME_SETTINGS[name] if is_out_of_time else {}
        if is_out_of_time:
            times = frame[self.data_settings["time"]].to_numpy()
            order = times.argsort(kind="stable")
            is_earlier = times[order] < times[order[2 * len(order) // 3]]
            self.train, self.test = order[is_earlier], order[~is_earlier]

    def evaluate_default(self, features: pd.DataFrame, labels: Ints) -> tuple[float, str]:
        model = BayesClassifier(data=self.data_settings)
        model.fit(features.iloc[self.train], labels[self.train])
        result = model.predict_proba(features.iloc[self.test])
        return compute_log_loss(result, labels[self.test]), model.method_

    def evaluate_catboost(self, max_seconds: float | None = None) -> tuple[float, float, int]:
        """Return CatBoost's log loss, CPU seconds and tree count."""
        rows = self.features.drop(columns=self.dates)
        for name in self.dates:
            timestamps = pd.to_datetime(self.features[name], utc=True).dt
            components = {
                "hour": timestamps.hour,
                "weekday": timestamps.day_of_week,
                "month": timestamps.month,
            }
            components["number"] = timestamps.as_unit("s").astype("int64")
            rows = rows.assign(
                **{f"{name} {component}": values for component, values in components.items()}
            )
        datasets = [
            (rows.iloc[indices], self.labels[indices]) for indices in (self.train, self.test)
        ]
        result = run_in_peer_process(
            partial(
                evaluate_catboost_with_text,
                *datasets,
                self.text,
                THREAD_COUNT,
                bool(self.data_settings),
                max_seconds,
            )
        )
        assert result
        return result


def compare_accuracy(names: Sequence[str], is_out_of_time: bool, with_catboost: bool) -> None:
    warm_up_table = BusinessTable("survey")
    warm_up_table.evaluate_default(
        warm_up_table.features, warm_up_table.labels
    )  # Loads the kernels.
    rows, changes = [], []
    for name in names:
        table = BusinessTable(name, is_out_of_time)
        start = time.process_time()
        loss, method = table.evaluate_default(table.features, table.labels)
        end = time.process_time()
        peer_loss = peer_seconds = np.nan
        if with_catboost:
            peer_loss, peer_seconds, _ = table.evaluate_catboost()
        changes.append(loss / peer_loss - 1)
        losses = {"ours": loss, "CatBoost": peer_loss, "change": f"{changes[-1]:+.1%}"}
        seconds = {"our CPU s": end - start, "its CPU s": peer_seconds}
        rows.append({"table": name, "serves": method, **losses, **seconds})
    split = "out of time" if is_out_of_time else "on a random third"
    print_table(f"Log loss {split}; the median change is {np.median(changes):+.1%}", rows)


def compare_many_classes(with_catboost: bool) -> None:
    """Predict the most frequent species of `birds` from the remarks alone."""
    table = BusinessTable("birds")
    frame = table.features.dropna(subset=["remarks", "species"])
    frame = frame[frame["species"].isin(frame["species"].value_counts().index[:_SPECIES_COUNT])]
    table.features, table.dates = frame[["remarks"]], []
    table.labels = pd.factorize(frame["species"], sort=True)[0]
    table.train, table.test = make_stratified_split(table.labels, 1 / 3)

    tf_idf = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(alpha=0.3))
    models = {"ours": (BayesClassifier(), table.features), "TF-IDF": (tf_idf, frame["remarks"])}
    test_labels = table.labels[table.test]
    rows = []
    for name, (model, features) in models.items():
        start = time.process_time()
        model.fit(features.iloc[table.train], table.labels[table.train])
        probabilities = model.predict_proba(features.iloc[table.test])
        metrics = {
            "log loss": compute_log_loss(probabilities, test_labels),
            "accuracy": np.mean(probabilities.argmax(axis=1) == test_labels),
        }
        rows.append({"model": name, **metrics, "CPU s": time.process_time() - start})
    if with_catboost:
        loss, seconds, tree_count = table.evaluate_catboost(_MAX_SPECIES_SECONDS)
        rows.append({"model": f"CatBoost, {tree_count} trees", "log loss": loss, "CPU s": seconds})
    print_table(f"The {_SPECIES_COUNT} most frequent species of birds, from the remarks", rows)


def compare_noise(names: Sequence[str]) -> None:
    rows = []
    rng = np.random.default_rng(0)
    for name in names:
        table = BusinessTable(name)
        base_loss = table.evaluate_default(table.features, table.labels)[0]
        noise = _make_noise_columns(len(table.labels), 2000, rng)
        noisy = table.evaluate_default(table.features.join(noise), table.labels)[0]
        labels = rng.permutation(table.labels)
        class_priors = np.bincount(labels[table.train]) / len(table.train)
        chance = -np.log(class_priors[labels[table.test]]).mean()
        shuffled = table.evaluate_default(table.features, labels)[0]
        changes = {
            "random columns added": noisy / base_loss,
            "shuffled, against chance": shuffled / chance,
        }
        rows.append({"table": name} | {key: f"{ratio - 1:+.2%}" for key, ratio in changes.items()})
    print_table("Change in log loss", rows)


def measure_memory(class_count: int) -> None:
    rng = np.random.default_rng(0)
    rows = 1_000_000
    frame = _make_noise_columns(rows, 100_000, rng)
    effects: Floats = rng.normal(size=100_000)[pd.factorize(frame["random code"])[0]]
    log_odds = effects + 2 * frame["random words"].str.contains(WORDS[0]) - 2
    labels = (rng.random(rows) < expit(log_odds)).astype(int)
    if class_count > 2:
        # A third of the rows have their code's class, and a third that of their first word.
        codes = pd.factorize(frame["random code"])[0]
        words = pd.factorize(frame["random words"].str[:4])[0]
        choices = [codes, words, rng.integers(class_count, size=rows)]
        labels = np.choose(rng.integers(3, size=rows), choices) % class_count
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "payments.parquet")
        start = time.perf_counter()
        frame.assign(fraud=labels).to_parquet(path)
        command = [sys.executable, "-c", _TRAIN_AND_MEASURE, str(path), f"{directory}/store"]
        stdout = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    result = {"seconds": time.perf_counter() - start, "peak MB": float(stdout.split()[-1])}
    title = f"Training on a million rows with 100,000 codes, a date, text and {class_count} classes"
    print_table(title, [result])


def _make_noise_columns(rows: int, codes: int, rng: np.random.Generator) -> pd.DataFrame:
    seconds = pd.to_timedelta(rng.integers(1000 * 86_400, size=rows), "s")
    return pd.DataFrame(
        {
            "random code": [f"K{number}" for number in rng.integers(codes, size=rows)],
            "random date": pd.Timestamp("2020-01-01") + seconds,
            "random words": [" ".join(words) for words in rng.choice(WORDS, (rows, 12))],
        }
    )


def _read_table_index() -> pd.DataFrame:
    return pd.read_csv(
        get_public_path("business") / "index.csv", index_col="name", keep_default_na=False
    )


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", help="these tables only")
    parser.add_argument("--only", choices=["accuracy", "time", "classes", "noise", "memory"])
    parser.add_argument("--catboost", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args(arguments)
    names = options.sets or list(_read_table_index().index)
    if options.only in (None, "accuracy"):
        compare_accuracy(names, False, options.catboost)
    timed_names = [name for name in names if name in _TIME_SETTINGS]
    if options.only in (None, "time") and timed_names:
        compare_accuracy(timed_names, True, options.catboost)
    if options.only in (None, "classes") and "birds" in names:
        compare_many_classes(options.catboost)
    if options.only in (None, "noise"):
        compare_noise(names)
    if options.only in (None, "memory"):
        for class_count in (2, 50):
            measure_memory(class_count)


if __name__ == "__main__":
    main(sys.argv[1:])
