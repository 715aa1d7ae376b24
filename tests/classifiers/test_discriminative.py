"""The discriminative network: its posterior, its constraints and its intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from bayes_tasks import BayesClassifier, InputError, learn_structure
from bayes_tasks.classifiers.discriminative.feature_tables import list_feature_scopes
from bayes_tasks.classifiers.discriminative.joint_distribution import build_network
from tests import naive
from tests.model_factories import simulate_loans


def simulate_churn(row_count, seed=0):
    """Return X, y and the true risk: a nonlinear effect, its proxy, an interaction, and noise."""
    rng = np.random.default_rng(seed)
    debt = rng.normal(size=row_count)
    X = pd.DataFrame(
        {
            "debt": debt,
            "proxy": debt + rng.normal(0, 0.3, row_count),
            "plan": rng.choice(["a", "b"], row_count),
            "shop": rng.choice(["web", "town"], row_count),
            "noise": rng.choice(list("pqrs"), row_count),
        }
    )
    risk = expit(2 * np.tanh(debt) + np.where((X.plan == "a") == (X.shop == "web"), 1, -1.5))
    return X, np.where(rng.random(row_count) < risk, "left", "stayed"), risk


def fit_discriminative(X, y, **structure):
    structure = {"method": "discriminative", **structure}
    return BayesClassifier(structure, data={"positive": "left"}).fit(X, y)


@pytest.fixture(scope="module")
def model():
    X, y, _ = simulate_churn(3000)
    return fit_discriminative(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_network_posterior_equals_the_softmax_of_the_logits(seed):
    rng = np.random.default_rng(seed)
    source = naive.make_random_network(seed)
    data = naive.sample_dataset(source, 500, seed, missing_fraction=0.1)
    parents = ((), (0,), (0, 1), (0, 1, 2), (0, 2), ())
    logits = {
        scope: rng.normal(size=data.cardinalities[[*scope, 0]])
        for scope in [(1, 2, 3), (2, 4), (1,)]
    }
    parent_sets = dict(enumerate(parents[:5]))
    feature_tables = {}
    for scope in list_feature_scopes(0, parent_sets, parents, monotone_variables=()):
        *parent_shape, state_count = data.cardinalities[list(scope)]
        feature_tables[scope] = rng.dirichlet(np.ones(state_count), parent_shape)
    network = build_network(data, 0, logits, parent_sets, parents, feature_tables)
    joint = naive.compute_joint(network)
    for row in naive.sample_dataset(source, 20, seed).collect().codes.T:
        expected = softmax(sum(table[tuple(row[list(scope)])] for scope, table in logits.items()))
        actual = naive.compute_posterior(joint, np.r_[-1, row[1:]], 0)
        assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_log_loss_is_near_optimal_where_naive_bayes_is_not(model):
    X, y, risk = simulate_churn(5000, seed=1)
    optimal_loss = log_loss(y == "left", risk)
    naive_bayes = BayesClassifier("naive_bayes").fit(*simulate_churn(3000)[:2])
    assert log_loss(y, model.predict_proba(X)) < 1.025 * optimal_loss
    assert log_loss(y, naive_bayes.predict_proba(X)) > 1.2 * optimal_loss
    assert {("plan", "shop"), ("shop", "plan")} & set(model.network_.edges)


def test_missing_feature_is_marginalized_given_its_proxy(model):
    X, y, risk = simulate_churn(5000, seed=1)
    posterior = model.network_.posterior(X.drop(columns="debt"), "class")[model.classes_]
    assert log_loss(y, posterior) < 1.06 * log_loss(y == "left", risk)


def test_class_marginal_matches_the_training_frequency(model):
    _, y, _ = simulate_churn(3000)
    assert model.network_.query("class")["left"] == pytest.approx((y == "left").mean(), abs=0.002)


@pytest.mark.slow
def test_class_dependent_row_weights_shift_the_log_odds():
    X, y, _ = simulate_churn(3000)
    weighted = BayesClassifier("discriminative").fit(X, y, np.where(y == "left", 1.5, 0.5))
    unweighted = BayesClassifier("discriminative").fit(X, y)
    shifts = weighted.explain(X, of="left").sum(axis=1) - unweighted.explain(X, of="left").sum(
        axis=1
    )
    assert shifts.median() == pytest.approx(np.log(3), abs=0.15)


@pytest.mark.slow
def test_structure_satisfies_the_arc_constraints():
    X, y, _ = simulate_churn(1000)
    constraints = {"forbidden": ["plan -> shop", "shop -> plan"], "required": ["noise -> proxy"]}
    edges = set(fit_discriminative(X, y, **constraints).network_.edges)
    assert ("noise", "proxy") in edges
    assert not {("plan", "shop"), ("shop", "plan")} & edges

    dag = fit_discriminative(X, y, max_parents=2).network_.dag
    assert max(len(dag.parents(name)) for name in X) == 2

    tiers = [["class"], ["shop", "proxy"], ["plan", "debt", "noise"]]
    dag = learn_structure(X.assign(**{"class": y}), "discriminative", target="class", tiers=tiers)
    tier_by_name = {name: index for index, names in enumerate(tiers) for name in names}
    assert ("shop", "plan") in dag.edges
    assert all(tier_by_name[parent] <= tier_by_name[child] for parent, child in dag.edges)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_monotone_constraint_holds_for_all_values_of_other_features(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(600, 3)).round(2), columns=["up", "down", "free"])
    X["count"] = rng.integers(0, 5, 600)
    X["kind"] = rng.choice(list("abc"), 600)
    # The true function violates each of the constraints somewhere.
    score = np.sin(2 * X.up) + X.up * X.free + X.up - X.down + X.down**2 / 2 + (X["count"] == 2)
    class_thresholds = [0, 1.5] if seed % 2 else [0]
    y = np.digitize(score + rng.logistic(size=600) / 2, class_thresholds)
    X = X.mask(rng.random(X.shape) < 0.1)
    monotone = {"up": "increasing", "down": "decreasing", "count": "increasing"}
    model = BayesClassifier({"monotone": monotone}, data={"positive": str(y.max())}).fit(X, y)
    for name, direction in monotone.items():
        values = np.arange(5) if name == "count" else np.linspace(-4, 4, 30)
        risk = [model.predict_proba(X[:100].assign(**{name: value}))[:, -1] for value in values]
        steps = np.diff(risk, axis=0) * (1 if direction == "increasing" else -1)
        assert steps.min() > -1e-6
        assert name == "count" or steps.sum(axis=0).mean() > 0.2


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ({"monotone": {"Home": "increasing"}}, "'Home' is not a numeric feature"),
        ({"monotone": {"Incom": "increasing"}}, "Did you mean 'Income'"),
        ({"monotone": {"Income": "increasing"}, "method": "tan"}, "monotone"),
    ],
)
def test_invalid_monotone_constraint_is_rejected(structure, message):
    loans = simulate_loans(200).to_pandas()
    with pytest.raises(InputError, match=message):
        BayesClassifier(structure).fit(loans.drop(columns="Status"), loans["Status"])


@pytest.mark.slow
def test_auto_selects_the_network_unless_the_ensemble_is_clearly_better():
    assert BayesClassifier().fit(*simulate_churn(2000)[:2]).method_ != "ensemble"
    # The distance from an oblique hyperplane cannot be read from any few columns.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 8))
    y = rng.integers(0, 2, 1500)
    X -= 0.95 * y[:, None] * X.mean(axis=1, keepdims=True)
    assert BayesClassifier().fit(X, y).method_ == "ensemble"


@pytest.mark.parametrize("method", ["discriminative", "ensemble"])
@pytest.mark.slow
def test_intervals_cover_the_true_risk(method):
    X, _, risk = simulate_churn(1000, seed=2)
    settings = {"data": {"positive": "left"}, "classifier": {"intervals": 0.9}}
    mean_widths = []
    for row_count in (400, 4000):
        model = BayesClassifier(method, **settings).fit(*simulate_churn(row_count)[:2])
        table = model.posterior_table(X)
        assert table["p_left"].between(table["lower_left"], table["upper_left"]).all()
        assert pd.Series(risk).between(table["lower_left"], table["upper_left"]).mean() > 0.78
        mean_widths.append((table["upper_left"] - table["lower_left"]).mean())
    assert mean_widths[0] < 0.4
    assert mean_widths[1] < 0.6 * mean_widths[0]


@pytest.mark.slow
def test_informative_missing_value_is_not_counted_twice():
    rng = np.random.default_rng(0)
    level = rng.normal(size=4000)
    is_measured = rng.random(4000) < 0.7
    risk = np.where(is_measured, expit(6 * level - 3), 0.05)
    X = pd.DataFrame({"level": np.where(is_measured, level, np.nan), "age": rng.normal(size=4000)})
    y = rng.random(4000) < risk
    actual = BayesClassifier("discriminative").fit(X, y).predict_proba(X)[:, 1]
    assert actual[~is_measured].mean() == pytest.approx(y[~is_measured].mean(), abs=0.01)


def test_duplicate_rows_do_not_cause_overfitting():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 6)))
    y = rng.random(900) < 0.5
    train_rows = np.tile(np.arange(400), 5)
    model = BayesClassifier().fit(X.iloc[train_rows], y[train_rows])
    assert log_loss(y[400:], model.predict_proba(X[400:])) < 1.03 * np.log(2)


@pytest.mark.slow
def test_many_classes_are_separated():
    y = np.repeat(np.arange(140), 5)
    X = pd.DataFrame({"shelf": y // 10, "slot": y % 10 + np.random.default_rng(0).random(700) / 2})
    assert BayesClassifier("discriminative").fit(X, y).score(X, y) > 0.8
