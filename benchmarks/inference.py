"""Inference beside pyAgrum and scikit-learn.

python -m benchmarks.inference [batch] [networks] [complete] [memory] [command]
"""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_tasks import Network, fit_parameters, learn_structure
from bayes_tasks.core.parallel import THREAD_COUNT
from bayes_tasks.network.bayes_net import BayesNet
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

PEER_BYTES = 8 << 30
PEER_SECONDS = 20


def sample_cases(
    network: Network, rows: int, missing_fraction: float, seed: int = 0
) -> pd.DataFrame:
    """Sample `rows` records from `network`, and mask `missing_fraction` of their values."""
    data = network.sample(rows, seed)
    return data.mask(np.random.default_rng(seed).random(data.shape) < missing_fraction)


def to_pyagrum(net: BayesNet) -> Any:
    """Convert `net` to pyAgrum, whose own readers round tables to single precision."""
    import pyagrum as gum

    model = gum.BayesNet()
    for v, size in enumerate(net.cardinalities):
        model.add(gum.LabelizedVariable(f"v{v}", "", size))
    for v, table in enumerate(net.tables):
        for parent in reversed(net.parents[v]):
            model.addArc(parent, v)
        model.cpt(v).fillWith(table.ravel().tolist())
    return model


def compute_pyagrum_posteriors(
    net: BayesNet, data: pd.DataFrame, target: str, seconds: float = np.inf, threads: int = 1
) -> tuple[np.ndarray, float]:
    """Return pyAgrum's posteriors for the rows started within `seconds`, and rows per second."""
    import pyagrum as gum

    target_index = net.get_index(target)
    model = to_pyagrum(net)
    engine = gum.LazyPropagation(model)
    engine.setNumberOfThreads(threads)
    engine.addTarget(target_index)
    codes = np.array([data[name].cat.codes for name in net.names]).T.tolist()
    evidence = [{v: c for v, c in enumerate(row) if c >= 0 and v != target_index} for row in codes]
    posteriors = []
    start = time.perf_counter()
    for row in evidence:
        engine.setEvidence(row)
        posteriors.append(engine.posterior(target_index).tolist())
        if time.perf_counter() - start > seconds:
            break
    return np.array(posteriors), len(posteriors) / (time.perf_counter() - start)


def measure_batch() -> None:
    posteriors = []
    for name in ("alarm", "hepar2"):
        network = Network.read(get_public_path(f"networks/{name}.bif"))
        data = sample_cases(network, 100_000, 0.2)
        for target in network.net.names[3 :: len(network.net.names) // 3]:
            theirs, rate = compute_pyagrum_posteriors(network.net, data[:5000], target, 0.5)
            ours = network.posterior(data, target).to_numpy()[: len(theirs)]
            our_rate = len(data) / measure_best_seconds(partial(network.posterior, data, target), 5)
            row = {"network": name, "target": target}
            posteriors.append(row | _describe_rates(our_rate, rate, np.abs(ours - theirs).max()))
    print_table(
        "One posterior a row: 100,000 rows, 20% missing values, from a DataFrame", posteriors
    )


def measure_networks() -> None:
    rows = []
    for path in sorted(get_public_path("networks").glob("*.bif*")):
        network = Network.read(path)
        target = _find_hardest_target(network)
        for missing_fraction in (0.2, 0.8):
            data = sample_cases(network, 200, missing_fraction)
            ours = network.posterior(data, target).to_numpy()
            our_rate = len(data) / measure_best_seconds(
                partial(network.posterior, data, target), 3, 0.5
            )
            row = {"network": path.name.partition(".")[0], "missing": f"{missing_fraction:.0%}"}
            try:
                theirs, rate = _run_in_subprocess(
                    _run_pyagrum_with_limits, network.net, data, target
                )
                rows.append(
                    row
                    | _describe_rates(our_rate, rate, np.abs(ours[: len(theirs)] - theirs).max())
                )
            except (BrokenProcessPool, MemoryError):
                rows.append(row | {"rows/s": our_rate, "pyAgrum rows/s": "out of time or memory"})
    print_table("Every network: 200 rows, of which pyAgrum does those it starts in 0.3 s", rows)


def measure_complete() -> None:
    from sklearn.naive_bayes import CategoricalNB

    data, rows = Network.read(get_public_path("networks/alarm.bif")).sample(1_000_000), []
    target, features = "INTUBATION", data.drop(columns="INTUBATION")
    codes = np.array([features[name].cat.codes for name in features]).T
    peer = CategoricalNB().fit(codes[:50_000], data[target][:50_000])
    theirs = measure_best_seconds(partial(peer.predict_proba, codes))
    for method in ("naive_bayes", "tan"):
        dag = learn_structure(data[:50_000], method=method, target=target)
        network = fit_parameters(data[:50_000], dag)
        for missing_fraction in (0.0, 0.1):
            masked = features.mask(
                np.random.default_rng(0).random(features.shape) < missing_fraction
            )
            ours = measure_best_seconds(partial(network.posterior, masked, target), 5)
            row = {"model": method, "missing": f"{missing_fraction:.0%}", "seconds": ours}
            comparison = {"scikit-learn's naive Bayes": theirs, "ratio": theirs / ours}
            rows.append(row if missing_fraction else row | comparison)
    print_table("Posteriors of 1,000,000 rows of alarm, from a DataFrame", rows)


def measure_memory() -> None:
    rows = [
        {"network": name, "missing": f"{missing_fraction:.0%}"}
        | _run_in_subprocess(
            _measure_time_and_memory, get_public_path(f"networks/{name}.bif.gz"), missing_fraction
        )
        for name in ("munin1", "link")
        for missing_fraction in (0.2, 0.8)
    ]
    print_table("The widest networks: 1,000 rows, exact, in a process of their own", rows)


def measure_command() -> None:
    def time_command(*arguments: object) -> float:
        command = list(map(str, arguments))
        return measure_best_seconds(
            partial(subprocess.run, command, check=True, capture_output=True), 3, 20
        )

    program, network = (
        Path(sys.executable).with_name("bayes-tasks"),
        get_public_path("networks/alarm.bif"),
    )
    ours = time_command(program, "query", network, "HYPOVOLEMIA", "--given", "BP=LOW")
    theirs = time_command(sys.executable, "-c", "import prefect")
    row = {"query, s": ours, "import prefect, s": theirs, "ratio": ours / theirs}
    print_table("A query at the command line", [row])


def main() -> None:
    sections = {
        "batch": measure_batch,
        "networks": measure_networks,
        "complete": measure_complete,
        "memory": measure_memory,
        "command": measure_command,
    }
    for name in [name for name in sys.argv[1:] if name in sections] or sections:
        sections[name]()


def _describe_rates(ours: float, theirs: float, difference: float) -> dict[str, object]:
    rates = {"rows/s": ours, "pyAgrum rows/s": theirs, "ratio": ours / theirs}
    return {**rates, "largest difference": float(difference)}


def _find_hardest_target(network: Network) -> str:
    """Return the variable with the largest Markov blanket, which allows the least pruning."""
    return max(network.net.names, key=lambda name: len(network.markov_blanket(name)))


def _run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bayes_tasks.api.parameters", "pandas", "pyagrum"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _run_pyagrum_with_limits(
    net: BayesNet, data: pd.DataFrame, target: str
) -> tuple[np.ndarray, float]:
    """Run pyAgrum under resource limits, on one thread or, for slow rows, on all if faster."""
    resource.setrlimit(resource.RLIMIT_AS, (PEER_BYTES, PEER_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PEER_SECONDS, PEER_SECONDS))
    runs = [compute_pyagrum_posteriors(net, data, target, 0.3)]
    if runs[0][1] < 50:
        runs.append(compute_pyagrum_posteriors(net, data, target, 0.3, THREAD_COUNT))
    return max(runs, key=lambda run: run[1])


def _measure_time_and_memory(path: Path, missing_fraction: float) -> dict[str, float]:
    network = Network.read(path)
    data, start = sample_cases(network, 1000, missing_fraction), time.perf_counter()
    posteriors = network.posterior(data, _find_hardest_target(network))
    assert "approximate" not in posteriors.attrs
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


if __name__ == "__main__":
    main()
