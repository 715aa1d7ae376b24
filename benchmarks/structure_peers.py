"""Other libraries' structure searches, each in a process of its own so that it can be stopped.

Every peer maximises BIC. Its time excludes starting up and loading the data.
"""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.peer_process import run_in_peer_process
from benchmarks.utilities import measure_best_seconds

Arcs = list[tuple[str, str]]


class Run(NamedTuple):
    seconds: float
    arcs: Arcs
    score: float = float("nan")


def run_bnlearn(frame: pd.DataFrame, algorithm: str, timeout: float) -> Run | None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "rows.csv"
        codes = {name: column.cat.codes for name, column in frame.select_dtypes("category").items()}
        csv.write_csv(pa.table(frame.assign(**codes)), file)
        score = "bic" if len(codes) == frame.shape[1] else "bic-cg" if codes else "bic-g"
        command = [
            "Rscript",
            str(Path(__file__).with_name("structure.R")),
            str(file),
            algorithm,
            score,
        ]
        try:
            output = subprocess.check_output(command, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
    (seconds, total), *arcs = map(str.split, output.splitlines())
    return Run(float(seconds), [(parent, child) for parent, child in arcs], float(total))


def run_pyagrum(frame: pd.DataFrame, threads: int, timeout: float) -> Run | None:
    return run_in_peer_process(partial(_search_with_pyagrum, frame, threads), timeout)


def run_pybnesian(frame: pd.DataFrame, timeout: float) -> Run | None:
    return run_in_peer_process(partial(_search_with_pybnesian, frame), timeout)


def _search_with_pyagrum(frame: pd.DataFrame, threads: int) -> Run:
    import pyagrum as gum

    learner = gum.BNLearner(frame, ["?"], False)
    learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().setNumberOfThreads(threads)
    names = learner.names()
    return time_search(lambda: [(names[a], names[b]) for a, b in learner.learnDAG().arcs()])


def _search_with_pybnesian(frame: pd.DataFrame) -> Run:
    import pybnesian as pbn

    # It reads categories only as Arrow's plain strings.
    dictionary_type = pa.dictionary(pa.int8(), pa.string())
    states = {
        name: pa.array(c).cast(dictionary_type)
        for name, c in frame.select_dtypes("category").items()
    }
    batch = pa.record_batch({name: states.get(name, frame[name]) for name in frame})
    if len(states) == frame.shape[1]:
        family = pbn.DiscreteBNType()
    else:
        family = pbn.CLGNetworkType() if states else pbn.GaussianNetworkType()
    results = []

    def run_search() -> Arcs:
        results.append(pbn.hc(batch, bn_type=family, score="bic", operators=["arcs"]))
        return results[-1].arcs()

    return time_search(run_search)._replace(score=pbn.BIC(batch).score(results[0]))


def time_search(run_search: Callable[[], Arcs]) -> Run:
    results: list[Arcs] = []
    seconds = measure_best_seconds(lambda: results.append(run_search()), budget=1)
    return Run(seconds, results[0])
