"""`BayesImputer`: the accuracy and types of its fills, and multiple imputation."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from bayes_tasks import BayesImputer, InputError
from bayes_tasks.api.imputation import impute_table
from bayes_tasks.learning.imputation.imputer import Imputer


def add_missing_values(frame, fraction=0.2):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < fraction)


def simulate_bivariate_normal(row_count):
    """Return standard normal columns `x` and `y` with correlation 0.8."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "y": 0.8 * x + 0.6 * rng.normal(size=row_count)})


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e9), (1e200, 0)])
def test_normal_fills_match_linear_regression(scale, offset):
    training_rows = add_missing_values(simulate_bivariate_normal(2000)) * scale + offset
    imputer = BayesImputer().fit(training_rows)
    x = np.linspace(-1.5, 1.5, 9)
    imputed = imputer.transform(pd.DataFrame({"x": x * scale + offset, "y": np.nan}))
    assert_allclose((imputed["y"] - offset) / scale, 0.8 * x, atol=0.15)


def test_fills_capture_additive_nonlinear_and_categorical_dependencies():
    rng = np.random.default_rng(0)
    a = rng.exponential(size=2000)
    b = rng.normal(size=2000)
    towns = rng.integers(100, size=2000)
    complete = pd.DataFrame(
        {
            "a": a,
            "b": b,
            "sum": a + b,
            "square": b**2,
            "income": np.exp(2 * b),
            "town": towns.astype(str),
            "region": [f"r{town % 17}" for town in towns],
        }
    )
    imputer = BayesImputer(data={"types": dict.fromkeys(["town", "region"], "category")})
    imputer.fit(add_missing_values(complete, 0.1))
    for name, max_relative_error in [("sum", 0.05), ("square", 0.25), ("income", 0.1)]:
        expected = complete[name]
        actual = imputer.transform(complete.assign(**{name: np.nan}))[name]
        baseline_error = (expected - expected.median()).abs().median()
        assert (actual - expected).abs().median() < max_relative_error * baseline_error
    regions = imputer.transform(complete.assign(region=None))["region"]
    assert (regions == complete["region"]).mean() > 0.97


def test_transform_preserves_observed_values_dtypes_and_index():
    rng = np.random.default_rng(0)
    level = rng.integers(12, size=300)
    complete = pd.DataFrame(
        {
            "grade": level / 2,
            "count": pd.array(level * 10 + rng.integers(10, size=300), "Int64"),
            "size": pd.Categorical(np.where(level < 6, "small", "large"), ["small", "large"], True),
            "day": [datetime.date(2024, 1 + month, 1) for month in level],
            "constant": 7.0,
            "serial": np.arange(300.0),
            "excluded": level,
            "empty": pd.Categorical([None] * 300, ["a", "b"]),
        }
    ).set_axis(range(1000, 1300))
    incomplete = add_missing_values(complete)
    imputer = BayesImputer(data={"types": {"day": "date"}, "exclude": "excluded"})
    imputed = imputer.fit_transform(incomplete)
    assert imputed["excluded"].equals(incomplete["excluded"])
    assert imputed["empty"].isna().all()
    assert imputed.drop(columns=["excluded", "empty"]).notna().all(axis=None)
    assert (imputed.astype(object) == incomplete.astype(object))[incomplete.notna()].all(axis=None)
    assert imputed["size"].dtype == complete["size"].dtype
    assert imputed["count"].dtype == "Int64"
    assert set(imputed["grade"]) == set(complete["grade"])
    assert (imputed["day"] == complete["day"])[incomplete["day"].isna()].mean() > 0.5


def test_fills_are_independent_of_other_rows_and_survive_save_and_load(tmp_path):
    complete = simulate_bivariate_normal(300)
    incomplete = add_missing_values(complete.assign(sign=np.where(complete.x > 0, "l", "r")))
    imputer = BayesImputer().fit(incomplete)
    expected = imputer.transform(incomplete)
    pd.testing.assert_frame_equal(imputer.transform(incomplete[5:12]), expected[5:12])

    imputer.imputer_.save(tmp_path / "imputer.npz")
    loaded = Imputer.load(tmp_path / "imputer.npz")
    actual = impute_table(imputer.schema_, loaded, pa.table(incomplete), ["sign"]).to_pandas()
    pd.testing.assert_frame_equal(actual[list(incomplete)], expected)
    assert (actual["sign_fill_probability"].notna() == incomplete["sign"].isna()).all()


@pytest.mark.slow
def test_draws_preserve_covariance_unlike_point_estimates():
    complete = simulate_bivariate_normal(3000)
    incomplete = add_missing_values(complete, 0.4)
    draws = BayesImputer().draws(incomplete, 4)
    assert_allclose(np.mean([draw.cov() for draw in draws], axis=0), complete.cov(), atol=0.05)
    assert BayesImputer().fit_transform(incomplete).var().max() < 0.8
    assert ((draws[0] != draws[1]) == incomplete.isna()).mean().min() > 0.99
    assert draws[1].equals(BayesImputer().draws(incomplete, 4)[1])


def test_fit_uses_row_weights():
    rows = pd.DataFrame({"group": ["a"] * 60 + ["b"] * 40 + [None], "n": [1] * 60 + [9] * 41})
    assert BayesImputer(data={"weight": "n"}).fit_transform(rows)["group"].iloc[-1] == "b"


@pytest.mark.slow
def test_wide_table_is_split_with_correlated_columns_together():
    rng = np.random.default_rng(0)
    originals = rng.normal(size=(400, 70))
    complete = np.hstack([originals, originals + rng.normal(0, 0.1, originals.shape)])
    imputer = BayesImputer().fit(complete)
    assert len(imputer.imputer_.rank_models) == 2
    imputed = imputer.transform(np.where(np.arange(140) < 70, np.nan, complete[:50]))
    assert np.abs(imputed - complete[:50])[:, :70].mean() < 0.25


def test_imputer_passes_sklearn_checks_and_works_in_pipeline():
    check_estimator(BayesImputer(), legacy=False)
    complete = simulate_bivariate_normal(200)
    X = add_missing_values(complete).to_numpy()
    y = complete.sum(axis=1)
    assert make_pipeline(BayesImputer(), LinearRegression()).fit(X, y).score(X, y) > 0.85


def test_fit_rejects_table_without_values():
    with pytest.raises(InputError, match="No column can be filled"):
        BayesImputer().fit(np.full((5, 2), np.nan))
