"""Parameter EM beside pyAgrum, and structural EM beside bnlearn.

bnlearn runs with its fastest imputation method. `--slow` adds its default, which takes minutes.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bayes_tasks import Dag, Network, fit_parameters, learn_structure
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

MISSING_FRACTION = 0.2
ROW_COUNT = 10_000
# pyAgrum would take minutes on all the rows, so its time on these is scaled up.
PYAGRUM_ROWS = {"alarm": 1_000, "hepar2": 200}

STRUCTURAL_EM_SCRIPT = """
suppressMessages(library(bnlearn))
directory <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(directory, "rows.csv"), colClasses = "factor", na.strings = "")
seconds <- system.time(dag <- structural.em(rows, impute = commandArgs(TRUE)[2]))[["elapsed"]]
write.csv(arcs(dag), file.path(directory, "arcs.csv"), row.names = FALSE)
cat(seconds)
"""


def sample_with_missing_values(truth: Network, rows: int) -> pd.DataFrame:
    frame = truth.sample(rows, seed=1)
    return frame.mask(np.random.default_rng(2).random(frame.shape) < MISSING_FRACTION)


def time_pyagrum_iteration(path: Path, frame: pd.DataFrame) -> float:
    """Return the seconds that a second EM iteration adds, which excludes the set-up."""
    import pyagrum

    template = pyagrum.loadBN(str(path))
    learner = pyagrum.BNLearner(frame.astype(object).fillna("?"), template, ["?"])
    learner.useSmoothingPrior(1)
    learner.useEMWithDiffCriterion(1e-12)

    def time_fit(rounds: int) -> float:
        learner.EMsetMaxIter(rounds)
        return measure_best_seconds(lambda: learner.learnParameters(template.dag()), repeats=1)

    return time_fit(2) - time_fit(1)


def compare_em_iteration(name: str) -> dict[str, object]:
    path = get_public_path(f"networks/{name}.bif")
    truth = Network.read(path)
    frame = sample_with_missing_values(truth, ROW_COUNT)

    def time_fit(rounds: int) -> float:
        return measure_best_seconds(
            lambda: fit_parameters(frame, truth.dag, prior="laplace", max_iter=rounds, tol=0), 5
        )

    iteration_seconds = time_fit(10) / 10
    single_iteration_fit_seconds = time_fit(1)
    peer_seconds = (
        time_pyagrum_iteration(path, frame[: PYAGRUM_ROWS[name]]) * ROW_COUNT / PYAGRUM_ROWS[name]
    )
    return {
        "Network": name,
        "pyAgrum, s": peer_seconds,
        "scaled from rows": PYAGRUM_ROWS[name],
        "A tenth of a fit of 10 rounds, s": iteration_seconds,
        "Speed-up": peer_seconds / iteration_seconds,
        "A whole fit of 1 round, s": single_iteration_fit_seconds,
        "Its speed-up": peer_seconds / single_iteration_fit_seconds,
    }


def learn_bnlearn_structure(frame: pd.DataFrame, impute: str) -> tuple[Dag, float]:
    with TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "rows.csv"), index=False)
        Path(directory, "run.R").write_text(STRUCTURAL_EM_SCRIPT)
        seconds = subprocess.check_output(["Rscript", Path(directory, "run.R"), directory, impute])
        return Dag(pd.read_csv(Path(directory, "arcs.csv")).to_numpy().tolist()), float(seconds)


def compare_structural_em(impute_methods: list[str]) -> list[dict[str, object]]:
    """Compare the learned structures. The same EM fits all their tables."""
    truth = Network.read(get_public_path("networks/alarm.bif"))
    frame, held_out = sample_with_missing_values(truth, 20_000), truth.sample(20_000, seed=3)
    structures = {
        f"bnlearn, impute = {impute}": learn_bnlearn_structure(frame, impute)
        for impute in impute_methods
    }
    for label, settings in [("hill_climb", {"method": "hill_climb"}), ("default search", {})]:
        learn_structure(frame[:500], **settings)
        start = time.perf_counter()
        dag = learn_structure(frame, **settings)
        structures[f"bayes-tasks, {label}"] = dag, time.perf_counter() - start
    rows = []
    for label, (dag, seconds) in (structures | {"The true one": (truth.dag, "")}).items():
        fit = fit_parameters(frame, dag).log_likelihood(held_out).mean()
        row = {"Structure": label, "Arcs": len(dag.edges), "Seconds": seconds}
        rows.append(row | {"Held-out log-likelihood per row": f"{fit:.4f}"})
    return rows


def main() -> None:
    rounds = [compare_em_iteration(name) for name in PYAGRUM_ROWS]
    print_table(f"One EM round, {ROW_COUNT:,} rows, {MISSING_FRACTION:.0%} missing values", rounds)
    impute_methods = ["parents", "bayes-lw"] if "--slow" in sys.argv else ["parents"]
    print_table(
        f"Structural EM on alarm, 20,000 rows, {MISSING_FRACTION:.0%} missing values",
        compare_structural_em(impute_methods),
    )


if __name__ == "__main__":
    main()
