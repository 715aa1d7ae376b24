"""Small requests: one row beside LightGBM, one query and one file beside pyAgrum, the first fit.

python -m benchmarks.latency [row] [query] [file] [first]
"""

import gzip
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bayes_tasks import BayesClassifier, Network
from benchmarks.accuracy import load_table, read_table_index
from benchmarks.cross_validation import mask_values
from benchmarks.inference import to_pyagrum
from benchmarks.utilities import get_public_path, measure_best_seconds, print_table

TRAINING_ROWS = 5000
REQUEST_COUNT = 20
EVIDENCE_COUNT = 5
FIT_SCRIPT = """
import sys
from bayes_tasks import BayesClassifier
from benchmarks.accuracy import load_table
features, labels = load_table(sys.argv[1])
BayesClassifier().fit(features, labels).predict_proba(features)
"""


def measure_row() -> None:
    from lightgbm import LGBMClassifier

    rows = []
    for name in read_table_index().index:
        features, labels = load_table(name)
        chosen = np.random.default_rng(0).permutation(len(labels))[:TRAINING_ROWS]
        # LightGBM rejects some characters in names, and its threads only slow a single row.
        features = features.iloc[chosen].set_axis(
            map("x{}".format, range(features.shape[1])), axis=1
        )
        labels = labels[chosen]
        ours = BayesClassifier().fit(features, labels)
        theirs = LGBMClassifier(verbose=-1, n_jobs=1).fit(features, labels)
        result: dict[str, Any] = {"table": name, "model": ours.method_}
        for suffix, frame in (("", features), (", blanked", mask_values(features))):
            singles = [frame.iloc[[row_index]] for row_index in range(REQUEST_COUNT)]
            our_value, peer_value = (
                _time_requests(model.predict_proba, singles) for model in (ours, theirs)
            )
            result |= {
                f"ms{suffix}": our_value,
                f"LightGBM, ms{suffix}": peer_value,
                f"ratio{suffix}": our_value / peer_value,
            }
        rows.append(result)
    _print_with_mean("`predict_proba` of one row of a DataFrame", rows)


def measure_query() -> None:
    rows = []
    for path in sorted(get_public_path("networks").glob("*.bif*")):
        network = Network.read(path)
        our_value, peer_value = _time_queries(network)
        name = path.name.partition(".")[0]
        rows.append(
            {
                "network": name,
                "ms": our_value,
                "pyAgrum, ms": peer_value,
                "ratio": our_value / peer_value,
            }
        )
    _print_with_mean(
        f"One query with up to {EVIDENCE_COUNT} observed variables, beside a prepared engine", rows
    )


def measure_file() -> None:
    import pyagrum as gum

    rows = []
    with TemporaryDirectory() as directory:
        for path in sorted(get_public_path("networks").glob("*.bif*")):
            uncompressed_path, data = (
                Path(directory, path.name.removesuffix(".gz")),
                path.read_bytes(),
            )
            uncompressed_path.write_bytes(gzip.decompress(data) if path.suffix == ".gz" else data)
            result: dict[str, Any] = {
                "network": uncompressed_path.stem,
                "ms": _time_requests(Network.read, [uncompressed_path]),
            }
            try:
                peer_value = _time_requests(gum.loadBN, [str(uncompressed_path)])
                rows.append(
                    result | {"pyAgrum, ms": peer_value, "ratio": result["ms"] / peer_value}
                )
            except gum.GumException:
                rows.append(result | {"pyAgrum, ms": "refused"})
    _print_with_mean("Reading a BIF file", rows)


def measure_first_fit() -> None:
    def time_process(name: str, cache: str) -> float:
        start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", FIT_SCRIPT, name], env=environment, check=True)
        return time.perf_counter() - start

    rows = []
    # The second has missing values, which need more kernels.
    for name in ("credit-g", "adult"):
        with TemporaryDirectory() as cache:
            cold, warm = time_process(name, cache), time_process(name, cache)
        rows.append({"table": name, "first, s": cold, "later, s": warm, "ratio": cold / warm})
    _print_with_mean("A process that fits and predicts: the first after installing", rows)


def main() -> None:
    sections = {
        "row": measure_row,
        "query": measure_query,
        "file": measure_file,
        "first": measure_first_fit,
    }
    for name in [name for name in sys.argv[1:] if name in sections] or sections:
        sections[name]()


def _time_queries(network: Network) -> tuple[float, float]:
    """Return our and pyAgrum's mean milliseconds, over queries with evidence from sampled cases."""
    import pyagrum as gum

    net, rng, cases = network.net, np.random.default_rng(0), network.sample(REQUEST_COUNT)
    ours, theirs = [], []
    for _, case in cases.iterrows():
        target, *observed = rng.permutation(len(net.names))[
            : min(EVIDENCE_COUNT + 1, len(net.names) - 1)
        ]
        ours.append((net.names[target], {net.names[v]: case.iloc[v] for v in observed}))
        codes = {int(v): net.variables[v].states.index(case.iloc[v]) for v in observed}
        theirs.append((int(target), codes))
    model = to_pyagrum(net)
    engine = gum.LazyPropagation(model)
    engine.setNumberOfThreads(1)

    def query_pyagrum(request: tuple[int, dict[int, int]]) -> Any:
        engine.setTargets({request[0]})
        engine.setEvidence(request[1])
        return engine.posterior(request[0])

    for our_value, peer_value in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            network.query(*our_value), query_pyagrum(peer_value).tolist(), atol=1e-9
        )
    return _time_requests(lambda request: network.query(*request), ours), _time_requests(
        query_pyagrum, theirs
    )


def _time_requests(handler: Callable[[Any], object], requests: Sequence[Any]) -> float:
    """Return the mean milliseconds that `handler` takes for one of `requests`."""
    times = (measure_best_seconds(partial(handler, request), 5, 0.5) for request in requests)
    return 1000 * mean(times)


def _print_with_mean(title: str, rows: list[dict[str, Any]]) -> None:
    label, *columns = rows[0]
    ratios = {c: mean(row[c] for row in rows if c in row) for c in columns if "ratio" in c}
    print_table(title, [*rows, {label: "mean", **ratios}])


if __name__ == "__main__":
    main()
