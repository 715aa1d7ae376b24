"""Hill climbing by BIC on rows from random linear Gaussian networks, beside the peers.

"Score difference" is the largest difference between our score of a peer's network and its own.
"""

import numpy as np
import pandas as pd

from bayes_tasks import Dag, Network, learn_structure, score_structure
from benchmarks import structure_peers as peers
from benchmarks.utilities import print_table

# Gaussian variables, discrete ones, and rows.
SIZES = [(20, 0, 1_000), (20, 0, 100_000), (50, 0, 10_000), (100, 0, 5_000), (20, 5, 20_000)]
TIMEOUT = 300.0


def sample_random_network(gaussians: int, discrete: int, rows: int) -> pd.DataFrame:
    """Return sampled rows. Each Gaussian has up to three Gaussian parents and one discrete one."""
    rng = np.random.default_rng(0)
    states: dict[str, list[str] | None] = {f"d{v}": ["a", "b", "c"] for v in range(discrete)}
    tables = {name: rng.dirichlet([8] * 3) for name in states}
    arcs = []
    for v in range(gaussians):
        parents = [f"x{u}" for u in rng.choice(v, min(v, rng.integers(4)), replace=False)]
        discrete_parents = [f"d{rng.integers(discrete)}"] if discrete and rng.random() < 0.5 else []
        shape = (3 ** len(discrete_parents), 2 + len(parents))
        table = rng.uniform(0.3, 0.9, shape) * rng.choice([-1, 1], shape)
        table[:, 1] = rng.uniform(0.5, 1.5, len(table))
        states[f"x{v}"], tables[f"x{v}"] = None, table
        arcs += [(parent, f"x{v}") for parent in (*discrete_parents, *parents)]
    frame = Network.from_tables(states, arcs, tables).sample(rows)
    return frame[rng.permutation(frame.columns)]


def compare_searches(gaussians: int, discrete: int, rows: int) -> dict[str, object]:
    frame = sample_random_network(gaussians, discrete, rows)

    def compute_bic(run: peers.Run) -> float:
        return score_structure(frame, Dag(run.arcs), binning="gaussian")

    run_result = peers.time_search(
        lambda: learn_structure(frame, "hill_climb", binning="gaussian").edges
    )
    peer_runs = {
        "PyBNesian": peers.run_pybnesian(frame, TIMEOUT),
        "bnlearn": peers.run_bnlearn(frame, "hc", TIMEOUT),
    }
    finished = [run for run in peer_runs.values() if run]
    fastest = min(finished)
    return (
        {
            "Gaussian, discrete": f"{gaussians}, {discrete}",
            "Rows": f"{rows:,}",
            "Ours, s": run_result.seconds,
        }
        | {f"{peer}, s": run.seconds if run else "stopped" for peer, run in peer_runs.items()}
        | {
            "Speed-up": fastest.seconds / run_result.seconds,
            "Our BIC less the fastest's": round(compute_bic(run_result) - compute_bic(fastest)),
            "Score difference": max(abs(compute_bic(run) - run.score) for run in finished),
        }
    )


def main() -> None:
    learn_structure(sample_random_network(5, 2, 100), "hill_climb", binning="gaussian")
    print_table("Gaussian hill climbing by BIC", [compare_searches(*size) for size in SIZES])


if __name__ == "__main__":
    main()
