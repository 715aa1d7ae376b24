"""Ahead-of-time compilation of every kernel, by running each workload on a synthetic table."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bayes_tasks.api.classifier import BayesClassifier
from bayes_tasks.api.imputer import BayesImputer
from bayes_tasks.api.parameters import fit_parameters
from bayes_tasks.api.structure import learn_structure
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.jit import can_cache_kernels
from bayes_tasks.io.readers import read_table

# Some kernels run only on tables of at least 1,000 rows.
_ROW_COUNT = 1200
_STRING_COLUMNS = [f"string{index}" for index in range(12)]
_MISSING_FRACTION = 0.1


def compile_kernels(on_start: Callable[[str], None]) -> None:
    """Fill the kernel cache, calling `on_start` with the name of each workload as it starts."""
    if not can_cache_kernels():
        raise InputError(
            "The kernels cannot be cached: neither the package nor the home directory is writable. "
            "Set NUMBA_CACHE_DIR to a writable directory, for this command and for the runs."
        )
    workloads: dict[str, Callable[[pd.DataFrame], None]] = {
        "reading files": _run_csv_reader,
        "classifiers": _run_classifiers,
        "searches and queries": _run_structure_searches,
        "imputation": _run_imputer,
    }
    for name, run_workload in workloads.items():
        on_start(name)
        run_workload(_make_synthetic_frame())


def _make_synthetic_frame() -> pd.DataFrame:
    """Return a frame with every column type, since kernels are specialized by argument type."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=_ROW_COUNT)
    strings = {name: rng.choice(["a", "b", 'c, "d"'], _ROW_COUNT) for name in _STRING_COLUMNS}
    return pd.DataFrame(strings).assign(
        group=pd.Categorical(np.where(level > 0, "high", "low")),
        level=level,
        noisy_level=level + rng.normal(size=_ROW_COUNT),
        rounded_level=pd.Categorical(level.round(1)),
        code=[f"C{number}" for number in (30 * level).astype(int)],
        level_text=level.round(1).astype(str),
        count=rng.integers(0, 4, _ROW_COUNT),
        is_high=level + rng.normal(size=_ROW_COUNT) > 0,
    )


def _add_missing_values(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.mask(np.random.default_rng(1).random(frame.shape) < _MISSING_FRACTION)


def _run_csv_reader(frame: pd.DataFrame) -> None:
    with TemporaryDirectory() as directory:
        path = Path(directory, "records.csv")
        frame.to_csv(path, index=False)
        read_table(path)


def _run_classifiers(frame: pd.DataFrame) -> None:
    labels = frame.pop("is_high")
    weights = np.linspace(0.5, 1.5, _ROW_COUNT)
    id_columns = {"key": np.arange(_ROW_COUNT), "branch": frame["group"], "name": frame["string0"]}
    frame = _add_missing_values(frame).assign(**id_columns)
    BayesClassifier("ensemble", data={"id": list(id_columns)}).fit(frame, labels).predict(frame)
    BayesClassifier("scorecard", data={"id": list(id_columns)}).fit(frame, labels)
    notes = pd.DataFrame({"note": [f"note {key} is about level {key % 7}" for key in frame["key"]]})
    BayesClassifier("naive_bayes").fit(notes, labels)
    history = BayesClassifier("naive_bayes", data={"time": "key", "group": "code"})
    history.fit(frame, labels).predict(frame)
    # With `robust`, the model gets the baseline that a flow would give it.
    generative = BayesClassifier(
        "tan", data={"binning": "gaussian"}, parameters={"tol": 0.1}, classifier={"robust": True}
    )
    generative.fit(frame, labels, weights).posterior_table(frame)


def _run_structure_searches(frame: pd.DataFrame) -> None:
    narrow = frame[["group", "level", "noisy_level", "is_high"]]
    learn_structure(frame[_STRING_COLUMNS], "hill_climb", "bdeu")
    learn_structure(narrow, "exact")
    dag = learn_structure(narrow, binning="gaussian", effort=0.01)
    incomplete = _add_missing_values(narrow)
    fit_parameters(incomplete, dag, binning="gaussian", max_iter=1, tol=0).sample(1)


def _run_imputer(frame: pd.DataFrame) -> None:
    narrow = frame[["group", "level", "noisy_level", "count"]]
    BayesImputer().fit_transform(_add_missing_values(narrow))
