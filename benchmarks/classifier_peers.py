"""The peer classifiers. Each takes a frame and labels 0, 1, ...

Fitting returns a function from a frame to probabilities, one column per class seen in training.
"""

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.cross_validation import (
    Floats,
    Ints,
    Predict,
    compute_log_loss,
    make_stratified_folds,
    make_stratified_split,
)


def fit_lightgbm(features: pd.DataFrame, labels: Ints, threads: int = 1) -> Predict:
    """Fit LightGBM at learning rate 0.05: stop early on a fifth of the rows, then refit on all."""
    import lightgbm as lgb

    classes = int(labels.max()) + 1
    options = {"learning_rate": 0.05, "verbose": -1, "num_threads": threads, "seed": 0}
    options |= {"objective": "binary"}
    if classes > 2:
        options |= {"objective": "multiclass", "num_class": classes}

    def make_dataset(indices: Ints | slice) -> lgb.Dataset:
        return lgb.Dataset(_number_columns(features).iloc[indices], labels[indices])

    training, validation = make_stratified_folds(labels, seed=1)[0]
    stop = lgb.early_stopping(50, verbose=False)
    stopped_model = lgb.train(
        options,
        make_dataset(training),
        5000,
        valid_sets=[make_dataset(validation)],
        callbacks=[stop],
    )
    model = lgb.train(options, make_dataset(slice(None)), stopped_model.best_iteration)

    def predict(frame: pd.DataFrame) -> Floats:
        probabilities = np.asarray(model.predict(_number_columns(frame), num_threads=threads))
        return probabilities if classes > 2 else np.column_stack([1 - probabilities, probabilities])

    return predict


def fit_catboost(features: pd.DataFrame, labels: Ints, threads: int = 1) -> Predict:
    """Fit CatBoost at learning rate 0.08: stop early on a fifth of the rows, then refit on all."""
    from catboost import CatBoostClassifier

    categories = _list_categorical_columns(features)
    options = {"learning_rate": 0.08, "cat_features": categories, "thread_count": threads}
    options |= {"random_seed": 0, "verbose": False, "allow_writing_files": False}

    def convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name].cat.codes.astype(str) for name in categories})

    rows = convert_to_text(features)
    training, validation = make_stratified_folds(labels, seed=1)[0]
    validation = validation[np.isin(labels[validation], labels[training])]
    stopped_model = CatBoostClassifier(iterations=2000, early_stopping_rounds=50, **options)
    stopped_model.fit(
        rows.iloc[training], labels[training], eval_set=(rows.iloc[validation], labels[validation])
    )
    model = CatBoostClassifier(iterations=stopped_model.best_iteration_ + 1, **options).fit(
        rows, labels
    )
    return lambda frame: model.predict_proba(convert_to_text(frame), thread_count=threads)


class _CpuTimeLimit:
    """A CatBoost callback that stops the fit when the process's CPU time reaches `deadline`."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    def after_iteration(self, _: object) -> bool:
        return time.process_time() < self.deadline


def evaluate_catboost_with_text(
    train: tuple[pd.DataFrame, Ints],
    test: tuple[pd.DataFrame, Ints],
    text: list[str],
    threads: int,
    is_ordered: bool,
    max_seconds: float | None = None,
) -> tuple[float, float, int]:
    """Return the log loss on `test`, CPU seconds and trees. It stops early on a sixth of `train`.

    Args:
        is_ordered: Whether `train` is in the order of time, and its latest sixth is held out.
        max_seconds: A limit on CPU time. With one, the learning rate is higher, and the model is
            not fitted again on all of `train`.
    """
    from catboost import CatBoostClassifier

    start = time.process_time()
    rows, labels = train
    string_columns = list(rows.select_dtypes(exclude="number"))
    options = {"cat_features": [name for name in string_columns if name not in text]}
    options |= {"text_features": text or None, "random_seed": 0}
    options |= {"learning_rate": 0.3 if max_seconds else 0.08}
    options |= {"thread_count": threads, "verbose": False, "allow_writing_files": False}

    def convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**frame[string_columns].astype(object).fillna("").astype(str))

    rows = convert_to_text(rows)
    training, validation = make_stratified_split(labels, 1 / 6)
    if is_ordered:
        training, validation = np.split(np.arange(len(labels)), [len(training)])
    model = CatBoostClassifier(iterations=2000, early_stopping_rounds=50, **options)
    model.fit(
        rows.iloc[training],
        labels[training],
        eval_set=(rows.iloc[validation], labels[validation]),
        callbacks=[_CpuTimeLimit(start + max_seconds)] if max_seconds else None,
    )
    if not max_seconds:
        model = CatBoostClassifier(iterations=model.best_iteration_ + 1, **options).fit(
            rows, labels
        )
    loss = compute_log_loss(model.predict_proba(convert_to_text(test[0])), test[1])
    return loss, time.process_time() - start, model.tree_count_


def fit_ebm(features: pd.DataFrame, labels: Ints) -> Predict:
    """Fit InterpretML's explainable boosting machine with its defaults, but 4 bags, not 14."""
    from interpret.glassbox import ExplainableBoostingClassifier

    with warnings.catch_warnings(action="ignore"):  # It warns of missing values and many classes.
        model = ExplainableBoostingClassifier(outer_bags=4, n_jobs=1, random_state=0)
        return model.fit(features, labels).predict_proba


def fit_random_forest(features: pd.DataFrame, labels: Ints) -> Predict:
    """Fit 100 trees on one-hot categories. One extra vote keeps every probability above zero."""
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=30, sparse_output=False)
    columns = make_column_transformer(
        (one_hot, _list_categorical_columns(features)), remainder="passthrough"
    )
    model = make_pipeline(columns, RandomForestClassifier(100, random_state=0))
    model.fit(features, labels)
    return lambda frame: (100 * model.predict_proba(frame) + 1 / len(model.classes_)) / 101


def fit_naive_bayes(features: pd.DataFrame, labels: Ints) -> Predict:
    """Fit scikit-learn's CategoricalNB on ten quantile bins, with a state for missing values."""
    encode, state_counts = _make_bin_encoder(features, 10)
    model = CategoricalNB(min_categories=state_counts + 1).fit(encode(features) + 1, labels)
    return lambda frame: model.predict_proba(encode(frame) + 1)


def fit_pyagrum(features: pd.DataFrame, labels: Ints) -> Predict:
    """Fit pyAgrum's classifier as TAN with Laplace smoothing, on five quantile bins.

    It learns from complete rows only, so missing values in training are a state. A missing value
    in a column that had none is left unobserved.
    """
    import pyagrum as gum
    from pyagrum.skbn import createBNClassifier

    gum.setNumberOfThreads(1)
    encode, _ = _make_bin_encoder(features, 5)
    codes = encode(features)
    names = {j: f"x{j}" for j in range(codes.shape[1]) if len(np.unique(codes[:, j])) > 1}
    known = {j: set(codes[:, j]) for j in names}
    training = pd.DataFrame({name: [f"s{c + 1}" for c in codes[:, j]] for j, name in names.items()})
    model = createBNClassifier(learningMethod="TAN", prior="Smoothing", priorWeight=1)
    with warnings.catch_warnings(action="ignore"):  # It warns of a target with many classes.
        model.fit(training, pd.Series([f"c{label:03}" for label in labels], name="y"))
    engine = gum.LazyPropagation(model.bn_)
    engine.addTarget("y")
    order = np.argsort(model.bn_.variable("y").labels())

    def compute_posterior(row: Ints) -> Floats:
        engine.setEvidence({n: f"s{row[j] + 1}" for j, n in names.items() if row[j] in known[j]})
        return engine.posterior("y").toarray()[order]

    return lambda frame: np.array([compute_posterior(row) for row in encode(frame)])


def _number_columns(frame: pd.DataFrame) -> pd.DataFrame:
    # LightGBM rejects punctuation in column names.
    return frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)


def _list_categorical_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes("category"))


def _make_bin_encoder(
    features: pd.DataFrame, bins: int
) -> tuple[Callable[[pd.DataFrame], Ints], Ints]:
    """Return a function from frames to codes, -1 where missing, and each column's state count."""
    bin_edges = {
        name: np.unique(column.quantile(np.arange(1, bins) / bins).dropna())
        for name, column in features.select_dtypes("number").items()
    }

    def encode_column(column: pd.Series) -> Ints:
        if column.name not in bin_edges:
            return column.cat.codes.to_numpy(np.int64)
        return np.where(column.isna(), -1, np.searchsorted(bin_edges[column.name], column))

    state_counts = [
        len(bin_edges[n]) + 1 if n in bin_edges else len(features[n].cat.categories)
        for n in features
    ]
    return lambda frame: np.column_stack([encode_column(frame[name]) for name in frame]), np.array(
        state_counts
    )
