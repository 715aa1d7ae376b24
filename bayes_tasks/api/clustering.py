"""The table of each record's cluster memberships."""

import numpy as np
import pyarrow as pa

from bayes_tasks.inference.exact import compute_posterior
from bayes_tasks.learning.clustering import append_hidden_variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.preprocessing.schema import Schema


def build_membership_table(schema: Schema, network: BayesNet, table: pa.Table) -> pa.Table:
    """Return the posterior over the clusters for each row of `table`.

    `network` is a mixture from `find_clusters`, over any subset of the variables of `schema`. The
    columns are `cluster` (from 1), its `probability`, `p_1`, `p_2`... and `log_likelihood`.
    """
    cluster_index = len(network.variables) - 1
    feature_indices = [schema.order.index(name) for name in network.names[:cluster_index]]
    features = schema.encode(table).select_variables(feature_indices)
    posterior = compute_posterior(network, append_hidden_variable(features), cluster_index)
    probabilities = posterior.probabilities

    columns = {
        "cluster": probabilities.argmax(axis=1) + 1,
        "probability": probabilities.max(axis=1),
    }
    for code, state in enumerate(network.variables[cluster_index].states):
        columns[f"p_{state}"] = np.ascontiguousarray(probabilities[:, code])
    columns["log_likelihood"] = posterior.log_evidence
    return pa.table(columns)
