"""The scorecard: its pair selection, its lines, and their agreement with what scores."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from bayes_tasks import BayesClassifier, InputError, read_table
from bayes_tasks.io.writers import write_table
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.explanations.scorecard import build_scorecard_table
from tests.classifiers.synthetic_data import compute_log_loss, make_dataset, train_classifier


def simulate_accounts(row_count, seed=0):
    """Return X, y and the true log odds, which have the pairs plan x shop and debt x age."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.normal(size=row_count).round(2),
            "age": rng.normal(size=row_count).round(2),
            "calls": rng.integers(0, 5, row_count),
            "plan": rng.choice(["a", "=b"], row_count),
            "shop": rng.choice(["web", "town"], row_count),
            "noise": rng.choice(list("pqrs"), row_count),
        }
    )
    is_mismatch = (X.plan == "a") == (X.shop == "web")
    log_odds = X.debt * (1 + 0.6 * X.age) + 0.3 * X.calls + np.where(is_mismatch, 0.5, -1.5)
    return X, np.where(rng.random(row_count) < expit(log_odds), "left", "stayed"), log_odds


def fit_scorecard(X, y, weights=None, classifier=None, **structure):
    structure = {"method": "scorecard", **structure}
    model = BayesClassifier(structure, data={"positive": "left"}, classifier=classifier)
    return model.fit(X, y, weights)


def match_lines(lines, X):
    """Return which of `lines` apply to each row of `X`, shape (line_count, row_count)."""
    matches = np.ones((len(lines), len(X)), bool)
    for line_matches, line in zip(matches, lines.to_dict("records"), strict=True):
        for prefix in ("", "other_"):
            name, value, lower, upper = (
                line[prefix + field] for field in ("column", "value", "lower", "upper")
            )
            if name in (None, "(base)"):
                continue
            is_match = (
                X[name] == value if np.isnan(lower) else X[name].between(lower, upper, "left")
            )
            line_matches &= is_match.to_numpy()
    return matches


def sum_lines(lines, X):
    return lines["log_odds"].to_numpy() @ match_lines(lines, X)


def list_pairs(model):
    lines = model.get_scorecard().dropna(subset="other_column")
    return set(map(frozenset, zip(lines["column"], lines["other_column"], strict=True)))


@pytest.fixture(scope="module")
def model():
    return fit_scorecard(*simulate_accounts(3000)[:2])


def test_true_pairs_are_selected_and_the_loss_is_near_optimal(model):
    X, y, log_odds = simulate_accounts(5000, seed=1)
    assert list_pairs(model) == {frozenset(["plan", "shop"]), frozenset(["debt", "age"])}
    assert log_loss(y, model.predict_proba(X)) < 1.03 * log_loss(y == "left", expit(log_odds))


def test_lines_add_up_to_the_log_odds(model):
    X = simulate_accounts(200, seed=1)[0]
    X.loc[0, ["debt", "calls"]] = [-100, 9]
    lines = model.get_scorecard()
    assert lines["column"][0] == "(base)"
    assert set(lines["class"]) == {"left"}
    assert_allclose(sum_lines(lines, X), logit(model.predict_proba(X)[:, 0]), atol=1e-8)
    assert_allclose(2 ** (lines["points"] / 20), np.exp(lines["log_odds"]))


def test_contribution_is_the_main_line_plus_half_of_each_pair_line(model):
    X = simulate_accounts(50, seed=1)[0]
    lines = model.get_scorecard()
    is_pair = lines["other_column"].notna()
    contributions = model.explain(X)
    for name in ["(base)", *X]:
        has_column = (lines["column"] == name) | (lines["other_column"] == name)
        main_effect = sum_lines(lines[has_column & ~is_pair], X)
        expected = main_effect + sum_lines(lines[has_column & is_pair], X) / 2
        assert_allclose(contributions[name], expected, atol=1e-8)


def test_lines_add_up_with_missing_indicators_weights_and_class_priors():
    X, y, _ = simulate_accounts(1500)
    rng = np.random.default_rng(2)
    is_missing = rng.random((3, 1500)) < np.where(y == "left", 0.35, 0.05)
    X["flag"] = "x"
    incomplete = X.assign(
        debt=X.debt.mask(is_missing[0]),
        noise=X.noise.mask(is_missing[1]),
        flag=X.flag.mask(is_missing[2]),
    )
    priors = {"class_priors": {"left": 0.1, "stayed": 0.9}}
    model = fit_scorecard(incomplete, y, rng.uniform(0.5, 1.5, 1500), priors)
    lines = model.get_scorecard()
    assert set(lines["column"][lines["value"] == "(missing)"]) == {"debt", "noise", "flag"}
    assert_allclose(sum_lines(lines, X), logit(model.predict_proba(X)[:, 0]), atol=1e-8)


def test_softmax_of_the_lines_gives_the_probabilities_of_many_classes():
    X, y, _ = simulate_accounts(1500)
    model = fit_scorecard(X, np.where((y == "stayed") & (X.calls > 2), "paused", y))
    lines = model.get_scorecard()
    scores = [sum_lines(lines[lines["class"] == name], X) for name in model.classes_]
    assert_allclose(softmax(scores, axis=0).T, model.predict_proba(X), atol=1e-8)


def test_pairs_satisfy_arc_and_monotone_constraints():
    X, y, _ = simulate_accounts(1500)
    forbidden = ["plan -> shop", "shop -> plan"]
    model = fit_scorecard(X, y, forbidden=forbidden, monotone={"debt": "increasing"})
    assert not list_pairs(model)
    assert model.get_scorecard().query("column == 'debt'")["log_odds"].is_monotonic_increasing


def test_shuffled_labels_with_missing_values_score_at_chance():
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(3000, 8))).mask(rng.random((3000, 8)) < 0.4)
    y = rng.random(3000) < 0.5
    model = BayesClassifier("scorecard").fit(X[:1000], y[:1000])
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 1.02 * np.log(2)


def test_correlated_rows_of_a_group_are_not_counted_as_independent():
    rng = np.random.default_rng(4)
    groups = np.arange(150, dtype=np.uint64).repeat(30)
    group_columns = rng.integers(0, 2, 150), *rng.integers(0, 4, (6, 150))
    visits = rng.integers(0, 20, 4500)
    data = make_dataset(*(column[groups] for column in group_columns), visits, groups=groups)
    test_rows = make_dataset(rng.integers(0, 2, 2000), *rng.integers(0, 4, (7, 2000))).collect()
    assert compute_log_loss(train_classifier(data, "scorecard"), test_rows) < np.log(2) + 0.05


def test_csv_has_every_line_and_no_formula(model, tmp_path):
    write_table(build_scorecard_table(model.model_, DecisionRule()), tmp_path / "lines.csv")
    actual = pd.read_csv(tmp_path / "lines.csv")
    expected = model.get_scorecard()
    assert_allclose(actual.select_dtypes("number"), expected.select_dtypes("number"))
    assert set(actual["value"][actual["column"] == "plan"]) == {"a", "'=b"}


def test_other_methods_have_no_scorecard():
    with pytest.raises(InputError, match="method: scorecard"):
        BayesClassifier("naive_bayes").fit(*simulate_accounts(100)[:2]).get_scorecard()


@pytest.mark.slow
def test_missing_value_is_not_inferred_from_independent_columns_with_strong_effects():
    """The class is the majority of five votes. A missing vote is independent of the others."""
    votes = np.random.default_rng(0).random((2000, 5)) < 0.5
    X = pd.DataFrame(np.where(votes, "for", "against"), columns=list("abcde"))
    y = votes.sum(axis=1) > 2
    model = BayesClassifier("scorecard").fit(X, y)
    for observed in (["a"], ["a", "b"], ["a", "c", "e"]):
        expected = X.assign(y=y).groupby(observed)["y"].transform("mean")
        probabilities = [
            model.network_.query("class", given=record).iloc[1]
            for record in X[observed][:8].to_dict("records")
        ]
        assert_allclose(probabilities, expected[:8], atol=0.02)


@pytest.mark.slow
def test_few_rows_of_many_weak_columns_score_better_than_logistic_regression():
    """Naive Bayes is the true model, and logistic regression needs more rows to match it."""
    rng = np.random.default_rng(0)
    y = rng.random(2100) < 0.5
    X = np.where(rng.random((2100, 30)) < np.where(y, 0.62, 0.38)[:, None], "yes", "no")
    model = BayesClassifier("scorecard").fit(pd.DataFrame(X[:100]), y[:100])
    loss = log_loss(y[100:], model.predict_proba(pd.DataFrame(X[100:])))
    regression = LogisticRegression().fit(X[:100] == "yes", y[:100])
    assert loss < log_loss(y[100:], regression.predict_proba(X[100:] == "yes"))


@pytest.mark.slow
def test_contributions_of_many_classes_are_shapley_values_of_the_lines():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=(2, 3000))
    logits = rng.normal(size=(3, 3))[codes[0]] + rng.normal(size=(3, 3))[codes[1]]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    states = np.array(["p", "q", "r"])
    model = BayesClassifier("scorecard").fit(pd.DataFrame(states[codes.T], columns=["a", "b"]), y)
    grid = pd.DataFrame({"a": states.repeat(3), "b": np.tile(states, 3)})
    lines = model.get_scorecard()
    scores = [sum_lines(lines[lines["class"] == str(label)], grid) for label in range(3)]
    log_odds = logit(softmax(scores, axis=0)[0]).reshape(3, 3)
    solo_effects = log_odds.mean(axis=1, keepdims=True) - log_odds.mean()
    expected = (solo_effects + log_odds - log_odds.mean(axis=0)) / 2
    contributions = model.explain(grid, of=0)
    assert_allclose(contributions.sum(axis=1), log_odds.ravel(), atol=1e-6)
    assert_allclose(contributions["a"], expected.ravel(), atol=0.08)


@pytest.mark.slow
def test_demo_serves_a_small_scorecard_with_the_points_in_the_readme():
    root = Path(__file__).parents[2]
    loans = read_table(root / "data/credit/labelled").to_pandas()
    model = BayesClassifier(data={"positive": "bad", "id": ["applicant"]})
    model.fit(loans.drop(columns="Status"), loans["Status"])
    assert sum(table.size for table in model.model_.classifier.network.tables) <= 10_000
    lines = model.get_scorecard()
    applicant = read_table(root / "data/credit/inbox").to_pandas()[:1]
    points = lines["points"][match_lines(lines, applicant)[:, 0]]
    table = re.search(r"(?s)\| Base .*?\n\n", (root / "README.md").read_text("utf-8"))[0]
    expected = map(int, re.findall(r"(?<=[|,] )[-+]?\d+(?=,| \|)", table))
    assert_allclose(sorted(points), sorted(expected), atol=1)
