"""Build the report of a clustering run."""

import numpy as np

from bayes_tasks.learning.clustering import Clustering
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.reports.document import Block, Report, Section, Table, Text

_MAX_DISTINCTIVE_STATES = 3


def build_clustering_report(clustering: Clustering) -> Report:
    """Return each cluster's size and distinctive states, and the score of each cluster count."""
    network = clustering.network
    cluster_names = network.variables[-1].states
    cluster_priors = network.tables[-1]
    cluster_records = [
        {
            "Cluster": name,
            "Share": f"{cluster_priors[index]:.1%}",
            "Stands out by": _describe_distinctive_states(network, index),
        }
        for index, name in enumerate(cluster_names)
    ]
    score_records = [
        {"Clusters": cluster_count, "Score": score}
        for cluster_count, score in clustering.scores.items()
    ]
    blocks: list[Block] = [
        *(Text(text=note, tone="note") for note in clustering.notes),
        Table.from_records(cluster_records),
        Table.from_records(score_records, "The log marginal likelihood of each cluster count."),
    ]
    return Report(title="Clustering", sections=[Section(title="Clusters", blocks=blocks)])


def _describe_distinctive_states(network: BayesNet, cluster_index: int) -> str:
    """List the states that are most over-represented in a cluster of `network`'s last variable."""
    cluster_priors = network.tables[-1]
    candidates = []
    for variable, table in zip(network.variables[:-1], network.tables[:-1], strict=True):
        if variable.is_gaussian:
            continue
        excess = table[cluster_index] - cluster_priors @ table
        state = int(np.argmax(excess))
        phrase = f"{variable.name}: {variable.states[state]} ({table[cluster_index, state]:.0%})"
        candidates.append((excess[state], phrase))
    strongest = sorted(candidates, reverse=True)[:_MAX_DISTINCTIVE_STATES]
    return "; ".join(phrase for _, phrase in strongest)
