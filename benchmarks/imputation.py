"""Imputation of masked values in real tables, beside scikit-learn's imputers.

Further arguments name other public tables to measure in place of the default ten.
"""

import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from bayes_tasks import BayesImputer
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

TABLES = (
    "adult",
    "bank-marketing",
    "credit-g",
    "heart-cleveland",
    "mushroom",
    "penguins",
    "segment",
    "soybean-large",
    "telco-churn",
    "vote",
)
MAX_ROWS = 3_000
MASKED_FRACTION = 0.2

Imputer = Callable[[pd.DataFrame], pd.DataFrame]


def load_features(name: str) -> pd.DataFrame:
    """Return a sample of table `name` without its target. Few distinct numbers are categories."""
    entry = pd.read_csv(get_public_path("tables/index.csv"), index_col="name").loc[name]
    frame = pd.read_csv(
        get_public_path(f"tables/{entry.file}"), na_values=["?", " "], low_memory=False
    )
    frame = frame.drop(columns=entry.target).sample(frac=1, random_state=0)[:MAX_ROWS]
    frame = frame.loc[:, frame.nunique().between(2, len(frame) / 2) | (frame.dtypes == "float64")]
    frame = frame.loc[:, frame.nunique() > 1]
    categorical_columns = [
        c for c in frame if frame[c].dtype.kind not in "if" or frame[c].nunique() <= 8
    ]
    return frame.astype(dict.fromkeys(categorical_columns, "category")).reset_index(drop=True)


def impute_with_bayes_imputer(frame: pd.DataFrame) -> pd.DataFrame:
    return BayesImputer().fit_transform(frame)


def impute_mode_or_median(frame: pd.DataFrame) -> pd.DataFrame:
    modes = {name: column.mode()[0] for name, column in frame.select_dtypes("category").items()}
    return frame.fillna(modes | frame.select_dtypes("number").median().to_dict())


def impute_nearest_neighbors(frame: pd.DataFrame) -> pd.DataFrame:
    """Apply KNNImputer to one-hot categories and standardised numbers."""
    categories, numbers = frame.select_dtypes("category"), frame.select_dtypes("number")
    blocks = {
        name: pd.get_dummies(column, dtype=float).mask(column.isna(), axis=0)
        for name, column in categories.items()
    }
    scaled = (numbers - numbers.mean()) / numbers.std()
    wide = pd.concat(blocks | {name: scaled[[name]] for name in scaled}, axis=1)
    wide[:] = KNNImputer().fit_transform(wide.to_numpy())
    filled = {name: wide[name].idxmax(axis=1) for name in categories}
    filled |= {name: wide[name, name] * c.std() + c.mean() for name, c in numbers.items()}
    return pd.DataFrame(filled)


def impute_chained_regressions(frame: pd.DataFrame) -> pd.DataFrame:
    """Apply IterativeImputer to category codes. One-hot columns would only predict one another."""
    categories = frame.select_dtypes("category")
    codes = {name: column.cat.codes.mask(column.isna()) for name, column in categories.items()}
    imputer = IterativeImputer(random_state=0).set_output(transform="pandas")
    filled = imputer.fit_transform(frame.assign(**codes))
    for name, column in categories.items():
        states = column.cat.categories
        filled[name] = states[filled[name].round().clip(0, len(states) - 1).astype(int)]
    return filled


IMPUTERS = {
    "bayes-tasks": impute_with_bayes_imputer,
    "Mode or median": impute_mode_or_median,
    "KNNImputer": impute_nearest_neighbors,
    "IterativeImputer": impute_chained_regressions,
}


def evaluate_imputer(truth: pd.DataFrame, impute: Imputer) -> tuple[float, float, float]:
    """Return the accuracy on masked categories, the standardised error on numbers, and seconds."""
    hidden = (np.random.default_rng(0).random(truth.shape) < MASKED_FRACTION) & truth.notna()
    masked, runs = truth.mask(hidden), []
    seconds = measure_best_seconds(lambda: runs.append(impute(masked)), budget=1)
    filled = runs[0]
    hits, errors = [], []
    for name, column in truth.items():
        expected, actual = column[hidden[name]], filled[name][hidden[name]]
        if column.dtype == "category":
            hits += list(expected.to_numpy(object) == actual.to_numpy(object))
        else:
            errors += list((expected - actual).abs() / column.std())
    return 100 * np.mean(hits or np.nan), np.mean(errors or np.nan), seconds


def main() -> None:
    warnings.filterwarnings("ignore", "\\[IterativeImputer\\] Early stopping")
    impute_with_bayes_imputer(load_features("penguins"))
    results = {
        name: {
            method: evaluate_imputer(load_features(name), impute)
            for method, impute in IMPUTERS.items()
        }
        for name in sys.argv[1:] or TABLES
    }
    titles = (
        f"Imputation: percent of hidden categories filled correctly ({MASKED_FRACTION:.0%} hidden)",
        "Imputation: mean absolute error of hidden numbers, in standard deviations",
        f"Imputation: seconds, on at most {MAX_ROWS:,} rows",
    )
    for metric_index, title in enumerate(titles):
        rows = [
            {"Table": name}
            | {method: float(metrics[metric_index]) for method, metrics in by_method.items()}
            for name, by_method in results.items()
        ]
        print_table(title, [row for row in rows if not np.isnan(row["bayes-tasks"])])


if __name__ == "__main__":
    main()
