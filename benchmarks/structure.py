"""Structure search on rows sampled from known networks: its speed, and the networks it finds.

By default it times hill climbing. `python -m benchmarks.structure networks` compares the networks
found, which takes about ten minutes.

"BIC" is the score less that of the true network, so it is positive where a search finds a better
one. "Distance" is the structural Hamming distance to the true pattern.
"""

import sys
from statistics import geometric_mean, mean

import numpy as np
import pandas as pd

from bayes_tasks.api.network import Network
from bayes_tasks.api.structure import learn_structure, score_structure
from bayes_tasks.core.parallel import THREAD_COUNT
from bayes_tasks.network.dag import Dag
from bayes_tasks.network.equivalence import hamming_distance
from benchmarks import structure_peers as peers
from benchmarks.utilities import get_public_path, print_table

HILL_CLIMBING_CASES = [
    *((name, 100_000) for name in ("alarm", "insurance", "hailfinder", "hepar2")),
    ("andes", 20_000),
    ("alarm", 1_000_000),
]
STANDARD = ["asia", "sachs", "child", "insurance", "alarm"]
STANDARD += ["water", "hailfinder", "hepar2", "win95pts", "andes"]
# None of the default search's constants was chosen on these.
UNTUNED = ["mildew", "barley", "pathfinder", "munin1", "pigs"]
METHODS = ["hill_climb", "tabu", "ges", "genetic", "anneal", "tpda", "k2", "from_order", "chow_liu"]
LOADING_SECONDS = 6.0
SEARCH_TIMEOUT = 300.0


class Sample:
    """Rows of a known network. Most files list causes first, which shuffled columns conceal."""

    def __init__(self, name: str, rows: int, shuffled: bool = False) -> None:
        network = Network.read(next(get_public_path("networks").glob(f"{name}.bif*")))
        frame = network.sample(rows, seed=1).apply(lambda c: c.cat.remove_unused_categories())
        order = np.random.default_rng(1).permutation(frame.columns) if shuffled else frame.columns
        self.frame: pd.DataFrame = frame[order]
        self.truth = network.net.dag
        self._true_score = score_structure(self.frame, self.truth)

    def run_search(self, method: str) -> peers.Run:
        return peers.time_search(lambda: learn_structure(self.frame, method, "bic").edges)

    def compute_score(self, run: peers.Run) -> int:
        return round(score_structure(self.frame, Dag(run.arcs)) - self._true_score)

    def compute_distance(self, run: peers.Run) -> int:
        return hamming_distance(Dag(run.arcs), self.truth)


def compare_hill_climbing() -> None:
    rows, speedups, bic_differences = [], [], []
    for name, count in HILL_CLIMBING_CASES:
        sample = Sample(name, count)
        our_run = sample.run_search("hill_climb")
        first = peers.run_pybnesian(sample.frame, SEARCH_TIMEOUT)
        # A peer that is stopped has had time to load the rows and still beat the first.
        timeout = LOADING_SECONDS + 1.5 * first.seconds if first else SEARCH_TIMEOUT
        peer_runs = {
            "PyBNesian": first,
            "bnlearn": peers.run_bnlearn(sample.frame, "hc", timeout),
            "pyAgrum": peers.run_pyagrum(sample.frame, THREAD_COUNT, timeout),
        }
        fastest = min(filter(None, peer_runs.values()))
        speedups.append(fastest.seconds / our_run.seconds)
        bic_differences.append(sample.compute_score(our_run) - sample.compute_score(fastest))
        rows.append(
            {"Network": name, "Rows": f"{count:,}", "Ours, s": our_run.seconds}
            | {f"{peer}, s": run.seconds if run else "stopped" for peer, run in peer_runs.items()}
            | {"Speed-up": speedups[-1], "Our BIC less the fastest's": bic_differences[-1]}
        )
    means = {
        "Speed-up": geometric_mean(speedups),
        "Our BIC less the fastest's": mean(bic_differences),
    }
    print_table(
        "Hill climbing by BIC", [*rows, {"Network": "mean (of ratios: geometric)", **means}]
    )


def compare_default_search(title: str, names: list[str], count: int, shuffled: bool) -> None:
    rows = []
    for name in names:
        sample = Sample(name, count, shuffled)
        our_run = sample.run_search("auto")
        row = {
            "Network": name,
            "BIC": sample.compute_score(our_run),
            "Distance": sample.compute_distance(our_run),
        }
        if tabu := peers.run_bnlearn(sample.frame, "tabu", SEARCH_TIMEOUT):
            row |= {
                "tabu BIC": sample.compute_score(tabu),
                "tabu distance": sample.compute_distance(tabu),
            }
        row["Seconds"] = our_run.seconds
        if not shuffled and (climb := peers.run_bnlearn(sample.frame, "hc", SEARCH_TIMEOUT)):
            row["hc seconds"] = climb.seconds
        rows.append(row)
    totals = pd.DataFrame(rows).dropna().sum(numeric_only=True).to_dict()
    print_table(title, [*rows, {"Network": "total", **totals}])


def compare_methods() -> None:
    samples = [Sample(name, 100_000, shuffled=True) for name in STANDARD]
    rows = []
    for method in METHODS:
        runs = [(sample, sample.run_search(method)) for sample in samples]
        scores = [sample.compute_score(run) for sample, run in runs]
        rows.append(
            {
                "Method": method,
                "Total BIC": f"{sum(scores):,}",
                "At least the true BIC": f"{sum(score >= 0 for score in scores)} of {len(scores)}",
                "Total distance": sum(sample.compute_distance(run) for sample, run in runs),
                "Total seconds": sum(run.seconds for _, run in runs),
            }
        )
    print_table("Every search on the ten networks: 100,000 rows, shuffled columns", rows)


def main() -> None:
    compare_hill_climbing()


def compare_networks() -> None:
    title = "The default search beside bnlearn"
    compare_default_search(f"{title}: 100,000 rows", STANDARD, 100_000, shuffled=False)
    compare_default_search(
        f"{title}: 100,000 rows, shuffled columns", STANDARD, 100_000, shuffled=True
    )
    compare_default_search(
        f"{title}: other networks, 5,000 rows, shuffled", UNTUNED, 5000, shuffled=True
    )
    compare_methods()


if __name__ == "__main__":
    compare_networks() if sys.argv[1:] == ["networks"] else main()
