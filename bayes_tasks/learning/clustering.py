"""AutoClass (Cheeseman and Stutz, 1996): clustering by naive Bayes with a hidden class."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field
lazy from scipy.special import gammaln

from bayes_tasks.core.arrays import MISSING, Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.settings import Settings
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.em import LogPosterior, run_em
from bayes_tasks.learning.parameters.estimates import (
    compute_counts_log_likelihood,
    estimate_network,
)
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.learning.parameters.origins import choose_origins, shift_dataset, unshift_network
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import center_moments

# The search stops after this many consecutive cluster counts that do not improve the score.
_MAX_COUNTS_WITHOUT_IMPROVEMENT = 2
# Every restart gets a few EM iterations, and only the best one continues.
_RESTART_ITERATIONS = 15
_FINAL_ITERATIONS = 200


class ClusterSettings(Settings):
    """Settings of the search for clusters."""

    clusters: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="The number of clusters. By default, the one with the best score is chosen.",
    )
    max_clusters: int = Field(
        12, ge=1, le=1000, description="The maximum number of clusters to try."
    )
    restarts: int = Field(
        5, ge=0, description="The number of additional random starts for each number of clusters."
    )
    max_rows: int = Field(
        20_000,
        ge=100,
        description="With more rows than this, the clusters are learned from a seeded sample.",
    )
    seed: int = Field(0, ge=0, description="The random seed of the sample and of the starts.")


@dataclass(frozen=True)
class Clustering:
    """The mixture model with the best score.

    Attributes:
        network: Its last variable is the cluster, with states "1", "2"... in decreasing size.
        scores: The Cheeseman-Stutz log marginal likelihood of each cluster count that was tried.
        notes: Messages for the report, about sampling and limits.
    """

    network: BayesNet
    scores: dict[int, float]
    notes: tuple[str, ...] = ()


def find_clusters(data: Dataset, settings: ClusterSettings | None = None) -> Clustering:
    """Fit mixtures with increasing cluster counts to `data`; return the one that scores best."""
    settings = settings or ClusterSettings()
    if not data.variables or not data.row_count:
        raise InputError(
            "There is nothing to cluster. Provide rows with at least one usable column."
        )
    sample = Dataset(data.variables, [data.collect(settings.max_rows, settings.seed)])
    origins = choose_origins(sample)
    sample = shift_dataset(sample, origins)

    max_count = settings.clusters or settings.max_clusters
    networks: dict[int, BayesNet] = {}
    scores: dict[int, float] = {}
    for count in range(settings.clusters or 1, max_count + 1):
        report_progress(f"Trying {count} clusters", count / max_count)
        networks[count], scores[count] = _fit_mixture(sample, count, settings)
        best_count = max(scores, key=scores.__getitem__)
        if count - best_count >= _MAX_COUNTS_WITHOUT_IMPROVEMENT:
            break

    notes = []
    if sample.row_count < data.row_count:
        notes.append(
            f"The clusters were learned from {sample.row_count:,} of {data.row_count:,} rows."
        )
    if best_count == settings.max_clusters and not settings.clusters:
        notes.append(
            f"{best_count} clusters is the limit, and more may fit better. Raise max_clusters."
        )
    network = unshift_network(_sort_clusters_by_size(networks[best_count]), origins)
    return Clustering(network, scores, tuple(notes))


def append_hidden_variable(partition: Partition) -> Partition:
    """Return `partition` with one more variable, which is missing in every row."""
    codes = np.pad(partition.codes, [(0, 1), (0, 0)], constant_values=MISSING)
    return replace(partition, codes=codes)


def _fit_mixture(
    data: Dataset, cluster_count: int, settings: ClusterSettings
) -> tuple[BayesNet, float]:
    """Return the mixture of `cluster_count` clusters that EM fits to `data`, and its score."""
    name = "cluster"
    while name in data.names:
        name += "_"
    cluster = Variable(name, tuple(str(index + 1) for index in range(cluster_count)))
    partitions = data.transform_partitions(append_hidden_variable).partitions
    extended_data = Dataset((*data.variables, cluster), partitions)
    cluster_index = len(data.variables)
    parents = (*((cluster_index,) for _ in data.variables), ())
    restart_settings = ParameterSettings(
        prior="m_estimate",
        prior_centre="marginal",
        max_iter=_RESTART_ITERATIONS,
        restarts=settings.restarts if cluster_count > 1 else 0,
        seed=settings.seed,
    )
    network = fit_network(extended_data, parents, restart_settings).network
    assert network.priors is not None
    objective = LogPosterior.from_dataset(extended_data, parents, network.priors)
    network = run_em(network, objective, _FINAL_ITERATIONS, restart_settings.tol).network
    return network, _compute_cheeseman_stutz_score(network, objective)


def _compute_cheeseman_stutz_score(network: BayesNet, objective: LogPosterior) -> float:
    """Return log P(D') + log P(D | θ) - log P(D' | θ), where θ is the tables of `network`.

    D is the data of `objective`, and D' is complete data with the expected counts of D.
    """
    log_posterior, expected_counts = objective.run_e_step(network)
    observed_log_likelihood = log_posterior - compute_counts_log_likelihood(
        objective.priors, network
    )
    log_marginal_likelihood = sum(
        _compute_log_normalizer(variable, prior + counts) - _compute_log_normalizer(variable, prior)
        for variable, prior, counts in zip(
            network.variables, objective.priors, expected_counts, strict=True
        )
    )
    completed_log_likelihood = compute_counts_log_likelihood(expected_counts, network)
    return log_marginal_likelihood + observed_log_likelihood - completed_log_likelihood


def _compute_log_normalizer(variable: Variable, counts: Floats) -> float:
    """Return the log normalising constant of the conjugate distribution with parameters `counts`.

    That distribution is a Dirichlet for a discrete `variable`, and a normal-inverse-gamma for a
    Gaussian one.
    """
    if not variable.is_gaussian:
        return float(gammaln(counts).sum() - gammaln(counts.sum(axis=-1)).sum())
    weight, _, scatter = center_moments(counts)
    sum_of_squares = np.maximum(scatter[..., 0, 0], np.finfo(float).tiny)
    log_scale = (weight * np.log(np.pi * sum_of_squares) + np.log(weight)) / 2
    return float((gammaln(weight / 2) - log_scale).sum())


def _sort_clusters_by_size(network: BayesNet) -> BayesNet:
    """Return `network` with the states of its cluster variable in decreasing probability."""
    assert network.priors is not None and network.counts is not None
    order = np.argsort(-network.tables[-1], kind="stable")
    priors = tuple(prior[order] for prior in network.priors)
    counts = tuple(table[order] for table in network.counts)
    return estimate_network(network, priors, counts)
