"""Structure scores, against their definitions and bnlearn."""

import shutil
import subprocess
from dataclasses import replace
from math import log

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.structure.constraints import add_parent, remove_parent
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.search import SearchSettings
from bayes_tasks.network.formats.files import write_network
from tests import naive

NETWORK = naive.make_random_network(1, variable_count=6, max_states=4)
# So few rows that many parent configurations never occur.
DATA = naive.sample_dataset(NETWORK, 60)
CODES = DATA.partitions[0].codes


def make_scorer(data=DATA, **settings):
    return SearchProblem(data, SearchSettings(**settings)).scorer


def compute_prequential_log_likelihood(make_pseudo_counts):
    """Return Σ log P(row | earlier rows), under the prior that `make_pseudo_counts` gives."""
    total = 0
    for child, parents in enumerate(NETWORK.parents):
        table = make_pseudo_counts([*parents, child]).copy()
        for row in CODES.T:
            counts = table[tuple(row[list(parents)])]
            total += log(counts[row[child]] / counts.sum())
            counts[row[child]] += 1
    return total


def test_bayesian_scores_equal_prequential_log_likelihood(tmp_path):
    rng = np.random.default_rng(0)
    tables = [rng.dirichlet(np.ones(table.shape[-1]), table.shape[:-1]) for table in NETWORK.tables]
    prior_network = replace(NETWORK, tables=tuple(tables))
    prior_path = tmp_path / "prior.bif"
    write_network(prior_network, prior_path)

    def make_k2_prior(family):
        return np.ones(DATA.cardinalities[family])

    def make_bdeu_prior(family):
        return np.full(DATA.cardinalities[family], 3 / DATA.cardinalities[family].prod())

    def make_bd_prior(family):
        return 7 * np.einsum(naive.compute_joint(prior_network), range(6), family)

    cases = [
        ({"score": "k2"}, make_k2_prior),
        ({"score": "bdeu", "prior_size": 3}, make_bdeu_prior),
        ({"score": "bd", "prior_size": 7, "prior_network": prior_path}, make_bd_prior),
    ]
    for settings, make_pseudo_counts in cases:
        expected = compute_prequential_log_likelihood(make_pseudo_counts)
        assert make_scorer(**settings).score_graph(NETWORK.parents) == pytest.approx(expected)


@pytest.mark.parametrize(("score", "penalty"), [("loglik", 0), ("aic", 1), ("bic", log(60) / 2)])
def test_penalized_scores_equal_maximum_log_likelihood_minus_penalty(score, penalty):
    frame = pd.DataFrame(CODES.T).assign(constant=0)
    log_likelihood = 0
    for child, parents in enumerate(NETWORK.parents):
        family_counts = frame.groupby(["constant", *parents, child])[0].transform("size")
        parent_counts = frame.groupby(["constant", *parents])[0].transform("size")
        log_likelihood += np.log(family_counts / parent_counts).sum()
    expected = log_likelihood - penalty * NETWORK.free_parameter_count
    assert make_scorer(score=score).score_graph(NETWORK.parents) == pytest.approx(expected)


@pytest.mark.parametrize("score", ["loglik", "aic", "bdeu", "k2", "bd"])
def test_batched_gains_equal_differences_of_family_scores(score, tmp_path):
    settings = {"score": score, "arc_prior": 0.2, "arc_priors": [("x1", "x0", 0.9)]}
    if score == "bd":
        write_network(NETWORK, tmp_path / "prior.bif")
        settings["prior_network"] = tmp_path / "prior.bif"
    data = naive.sample_dataset(NETWORK, 2000)
    parents = (2, 4)
    (gains,) = make_scorer(data, **settings).compute_gains([(0, parents)])
    scorer = make_scorer(data, **settings)
    for variable in range(1, 6):
        toggle_parent = remove_parent if variable in parents else add_parent
        new_score = scorer.score_family(0, toggle_parent(parents, variable))
        assert gains[variable] == pytest.approx(new_score - scorer.score_family(0, parents))


def test_arc_prior_adds_its_log_odds():
    scorer = make_scorer(arc_prior=0.2, arc_priors=[("x1", "x0", 0.9)])
    difference = scorer.score_family(0, (1, 2)) - make_scorer().score_family(0, (1, 2))
    assert difference == pytest.approx(log(9 / 4))


def test_gaussian_score_equals_normal_log_likelihood_minus_penalty():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=4000)
    values = rng.normal(groups, 1 + groups)
    variables = (Variable("group", ("a", "b")), Variable("value"))
    codes = np.array([groups, np.zeros(4000)], np.int16)
    data = Dataset(variables, [Partition(codes, {1: values})])
    samples = [values[groups == group] for group in (0, 1)]
    log_likelihood = sum(
        norm(sample.mean(), sample.std()).logpdf(sample).sum() for sample in samples
    )
    expected = log_likelihood - 4 * log(4000) / 2
    assert make_scorer(data).score_family(1, (0,)) == pytest.approx(expected, abs=0.01)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with bnlearn")
def test_scores_match_bnlearn(tmp_path):
    pd.DataFrame(CODES.T, columns=NETWORK.names).to_csv(tmp_path / "rows.csv", index=False)
    model_string = ""
    for name in NETWORK.names:
        parents = NETWORK.dag.parents(name)
        model_string += f"[{name}|{':'.join(parents)}]" if parents else f"[{name}]"
    script = f"""
        if (!requireNamespace("bnlearn", quietly = TRUE)) quit()
        rows <- read.csv("rows.csv")
        rows[] <- Map(function(x, size) factor(x, 1:size - 1), rows, c{NETWORK.cardinalities})
        dag <- bnlearn::model2network("{model_string}")
        for (type in c("loglik", "aic", "bic", "bde", "k2"))
            cat(sprintf("%.12f ", bnlearn::score(dag, rows, type)))
    """
    output = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True)
    if not output.strip():
        pytest.skip("needs R with bnlearn")
    actual = [
        make_scorer(score=score).score_graph(NETWORK.parents)
        for score in ("loglik", "aic", "bic", "bdeu", "k2")
    ]
    assert actual == pytest.approx([float(token) for token in output.split()], abs=1e-9)
