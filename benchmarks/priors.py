"""Which prior predicts best on real tables, and how often credible intervals hold the truth."""

import numpy as np
import pandas as pd

from bayes_tasks import Network, fit_parameters, read_table
from bayes_tasks.api.parameters import parameter_table
from bayes_tasks.inference.exact import compute_target_probabilities
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import ingest_table
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.learning.structure.search import SearchSettings, search_structure
from bayes_tasks.learning.structure.structural_em import (
    ImputeSettings,
    complete_dataset,
    learn_imputation_network,
)
from benchmarks.utilities import get_public_path, print_table

MAX_ROWS = 6_000
STRUCTURES = ("naive_bayes", "tan", "hill_climb")
PRIORS = {
    "adaptive": ParameterSettings(),
    "laplace": ParameterSettings(prior="laplace"),
    "m_estimate, marginal": ParameterSettings(prior="m_estimate", prior_centre="marginal"),
    "bdeu 1": ParameterSettings(prior="bdeu"),
    "bdeu 10": ParameterSettings(prior="bdeu", prior_size=10),
}


def compute_log_losses(file: str, target: str) -> pd.DataFrame:
    """Return the log loss by structure and prior, on a held-out third of `file`."""
    table = read_table(get_public_path(f"tables/{file}"))
    table = table.take(np.random.default_rng(0).permutation(table.num_rows)[:MAX_ROWS])
    split = table.num_rows * 2 // 3
    no_holdout = DataSettings(target=target, test_share=0, validation_share=0)
    (records,) = ingest_table(table[:split], no_holdout)
    schema, data = records.schema, records.get_dataset(DataSplit.TRAINING)
    held_out, target_index = schema.encode(table[split:]), schema.target
    held_out = held_out.take_rows(held_out.codes[target_index] >= 0)
    tree = learn_imputation_network(
        data, ImputeSettings(rounds=0), schema.indicator_indices
    ).network
    losses = pd.DataFrame(index=STRUCTURES, columns=list(PRIORS), dtype=float)
    for method in STRUCTURES:
        parents = search_structure(
            complete_dataset(tree, data), SearchSettings(method=method), target_index
        )
        for name, settings in PRIORS.items():
            result = compute_target_probabilities(
                fit_network(data, parents, settings).network, held_out, target_index
            )
            true_class_probabilities = result[
                np.arange(held_out.row_count), held_out.codes[target_index]
            ]
            losses.loc[method, name] = -np.log(true_class_probabilities).mean()
    return losses


def compute_interval_coverage(
    truth: Network, rows: int, missing_fraction: float, seed: int
) -> float:
    frame = truth.sample(rows, seed)
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < missing_fraction)
    result = parameter_table(fit_parameters(frame, truth.dag), frame)
    return parameter_table(truth)["mean"].between(result.lower, result.upper).mean()


def main() -> None:
    index = pd.read_csv(get_public_path("tables/index.csv"))
    mean = sum(map(compute_log_losses, index.file, index.target, strict=True)) / len(index)
    rows = mean.rename_axis("Structure").reset_index().to_dict("records")
    print_table(f"Mean held-out log loss by prior, over {len(index)} tables", rows)
    rows = []
    for name in ("child", "insurance", "alarm", "hepar2"):
        truth = Network.read(get_public_path(f"networks/{name}.bif"))
        coverages = {
            f"{size:,} rows, {missing_fraction:.0%} missing values": float(
                100 * compute_interval_coverage(truth, size, missing_fraction, seed=1)
            )
            for size in (2_000, 20_000)
            for missing_fraction in (0, 0.3)
        }
        rows.append({"Network": name} | coverages)
    print_table("Percent of table entries inside their 90% interval", rows)


if __name__ == "__main__":
    main()
