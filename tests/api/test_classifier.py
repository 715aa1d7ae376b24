"""`BayesClassifier` as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import CategoricalNB
from sklearn.utils.estimator_checks import check_estimator

from bayes_tasks import BayesClassifier, Dag, InputError, Network
from tests.model_factories import simulate_loans


@pytest.fixture(scope="module")
def training_data():
    frame = simulate_loans(1500).to_pandas()
    return frame.drop(columns="Status"), frame["Status"]


@pytest.fixture(scope="module")
def tan_model(training_data):
    return BayesClassifier("tan").fit(*training_data)


@pytest.mark.parametrize("method", ["auto", "tan"])
@pytest.mark.slow
def test_classifier_passes_sklearn_checks(method):
    check_estimator(BayesClassifier(method), on_skip=None)


@pytest.mark.slow
def test_integer_weights_equal_shuffled_repeated_rows(training_data):
    X, y = (data[:60] for data in training_data)
    weights = np.arange(60) % 3
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(60), weights))
    weighted = BayesClassifier().fit(X, y, weights)
    repeated = BayesClassifier().fit(X.iloc[rows], y[rows])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_weighted_naive_bayes_matches_sklearn():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([3, 5, 9], 100))
    X = (rng.integers(3, size=(300, 4)) + (y[:, None] == 5) * rng.integers(2, size=(300, 4))) % 3
    weights = rng.uniform(0.5, 3, 300)
    weights /= weights.mean()
    model = BayesClassifier("naive_bayes", parameters={"prior": "laplace"}).fit(X, y, weights)
    # CategoricalNB does not smooth the class priors.
    class_counts = np.array([weights[y == label].sum() + 1 for label in model.classes_])
    reference = CategoricalNB(class_prior=class_counts / class_counts.sum()).fit(X, y, weights)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X))
    assert (model.predict(X) == reference.predict(X)).all()


def test_frames_tables_and_arrays_give_equal_probabilities(training_data):
    X, y = training_data
    model = BayesClassifier("naive_bayes").fit(X, y)
    expected = model.predict_proba(X)
    table = simulate_loans(1500).drop_columns("Status")
    for features in (table, X.to_numpy(), X.to_numpy().tolist(), X.astype({"Home": "category"})):
        actual = BayesClassifier("naive_bayes").fit(features, y).predict_proba(features)
        assert_allclose(actual, expected)
    assert_allclose(model.predict_proba(X.iloc[:, ::-1].assign(extra=1)), expected)


def test_absent_required_column_is_rejected_unless_allowed(training_data, tan_model):
    X, y = training_data
    for batch in (X.drop(columns="Home"), X.assign(Home=None), X.assign(Home="castle")):
        with pytest.raises(InputError, match="'Home', which the model relies on"):
            tan_model.predict_proba(batch)
    with pytest.raises(InputError, match="no column is one of the model's"):
        tan_model.predict(X.add_prefix("old_"))
    tolerant_model = BayesClassifier("tan", allow_missing=["Home"]).fit(X, y)
    actual = tolerant_model.predict_proba(X.drop(columns="Home"))
    assert_allclose(actual[:1], tan_model.predict_proba(X[:1].assign(Home="castle")))


def test_probabilities_do_not_depend_on_other_rows(training_data, tan_model):
    X, _ = training_data
    batch = pd.concat([X[X.Income.isna()][:80], X.dropna()[:20]])
    expected = np.vstack([tan_model.predict_proba(batch[row : row + 1]) for row in range(100)])
    assert_allclose(tan_model.predict_proba(batch), expected, rtol=1e-12)


@pytest.mark.parametrize("labels", [["a10", "a9", "B"], [10.0, 9.0, -1.0], [True, False, True]])
def test_probability_columns_follow_sorted_classes(labels):
    X = pd.DataFrame({"x": list("uvw") * 20})
    y = np.array(labels * 20)
    model = BayesClassifier("naive_bayes").fit(X, y)
    assert model.classes_.tolist() == sorted(set(labels))
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == y).all()
    assert (model.predict(X) == y).all()


def test_classes_equal_distinct_values_of_y():
    y = pd.Series(["NA", "yes", "Yes"] * 20, dtype=pd.CategoricalDtype(["yes", "no", "Yes", "NA"]))
    X = pd.DataFrame({"class": ["a", "b", "c"] * 20})
    model = BayesClassifier("naive_bayes").fit(X, y)
    assert model.classes_.tolist() == ["NA", "Yes", "yes"]
    assert model.predict(X).tolist() == model.posterior_table(X)["prediction"].tolist() == list(y)


def test_classifier_settings_apply_to_predict_and_posterior_table(training_data, tan_model):
    X, y = training_data
    settings = {"threshold": 0.2, "intervals": 0.9}
    model = BayesClassifier("tan", data={"positive": "bad"}, classifier=settings).fit(X, y)
    bad_probabilities = tan_model.predict_proba(X)[:, 0]
    assert (model.predict(X) == np.where(bad_probabilities >= 0.2, "bad", "good")).all()
    table = model.posterior_table(X[10:20], reasons=1)
    assert table.index.tolist() == list(range(10, 20))
    assert_allclose(table["p_bad"], bad_probabilities[10:20])
    assert (table["lower_bad"] < table["upper_bad"]).all()
    assert table["reason_1"].notna().all()


def test_fit_rejects_costs_of_unknown_class(training_data):
    with pytest.raises(InputError, match="no class 'awful'"):
        BayesClassifier("tan", classifier={"costs": {"awful": {"good": 2}}}).fit(*training_data)


def test_given_dag_refers_to_target_by_name_of_y(training_data):
    X, y = training_data
    model = BayesClassifier(Dag([("Home", "Status")]), parameters={"prior": "none"}).fit(X, y)
    expected = (y[X["Home"] == "rent"] == "bad").mean()
    assert model.network_.query("Status", given={"Home": "rent"})["bad"] == pytest.approx(expected)


def test_impossible_row_gets_class_priors_and_warning():
    X = pd.DataFrame({"a": list("xxxy") * 9, "b": list("uuuv") * 9})
    model = BayesClassifier("naive_bayes", parameters={"prior": "none"}).fit(X, [0, 0, 0, 1] * 9)
    with pytest.warns(UserWarning, match="1 rows are impossible"):
        actual = model.predict_proba(pd.DataFrame({"a": ["x", "y"], "b": ["v", "v"]}))
    assert_allclose(actual, [[0.75, 0.25], [0, 1]])


def test_of_wraps_trained_model(training_data, tan_model):
    X, _ = training_data
    wrapped = BayesClassifier.of(tan_model.model_, {})
    assert_allclose(wrapped.predict_proba(X), tan_model.predict_proba(X))
    assert Network.of(tan_model.model_).dag == tan_model.network_.dag
