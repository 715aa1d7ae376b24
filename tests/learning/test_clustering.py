"""AutoClass clustering."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from bayes_tasks.api.clustering import build_membership_table
from bayes_tasks.learning.clustering import ClusterSettings, find_clusters
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from tests.model_factories import encode_records


def sample_mixture(cluster_count, seed, row_count=900):
    """Return a frame drawn from `cluster_count` clusters, and the cluster of each row.

    It has five categorical and two numeric columns, with 10% of the values missing.
    """
    rng = np.random.default_rng(seed)
    clusters = rng.integers(cluster_count, size=row_count)
    columns = {}
    for name in "abcde":
        modal_codes = rng.permutation(5)[clusters]
        codes = np.where(rng.random(row_count) < 0.7, modal_codes, rng.integers(5, size=row_count))
        columns[name] = np.array(list("vwxyz"))[codes]
    for name in "fg":
        columns[name] = rng.normal(2 * rng.permutation(cluster_count)[clusters], 1)
    frame = pd.DataFrame(columns)
    return frame.mask(rng.random(frame.shape) < 0.1), clusters


@pytest.mark.parametrize(
    ("cluster_count", "binning"),
    [(1, "gaussian"), (2, "quantile"), (3, "gaussian"), (5, "quantile")],
)
@pytest.mark.slow
def test_clustering_recovers_clusters_and_their_count(cluster_count, binning):
    frame, expected_clusters = sample_mixture(cluster_count, seed=cluster_count)
    schema, data = encode_records(frame, binning=binning)
    clustering = find_clusters(data, ClusterSettings(restarts=2))
    membership = build_membership_table(schema, clustering.network, pa.table(frame)).to_pandas()
    assert clustering.network.cardinalities[-1] == cluster_count
    assert max(clustering.scores, key=clustering.scores.get) == cluster_count
    assert adjusted_rand_score(expected_clusters, membership.cluster) > 0.9
    assert_allclose(membership.filter(regex="^p_").sum(axis=1), 1)
    assert (np.diff(clustering.network.tables[-1]) <= 0).all()


def test_single_cluster_score_equals_exact_marginal_likelihood():
    _, data = encode_frame({"cluster": list("aaab")})
    clustering = find_clusters(data, ClusterSettings(clusters=1))
    # The prior is (1.5, 0.5); each row is predicted from those before it.
    assert_allclose(clustering.scores[1], np.log(1.5 / 2 * 2.5 / 3 * 3.5 / 4 * 0.5 / 5))
    assert clustering.network.names == ["cluster", "cluster_"]


def test_notes_report_sampling_and_max_clusters():
    frame, _ = sample_mixture(3, seed=0)
    _, data = encode_records(frame)
    settings = ClusterSettings(max_clusters=2, max_rows=300)
    sampling_note, limit_note = find_clusters(data, settings).notes
    assert "of 900 rows" in sampling_note
    assert "Raise max_clusters" in limit_note
