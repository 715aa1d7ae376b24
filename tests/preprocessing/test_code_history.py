"""Codes and groups that are encoded from earlier outcomes, under `data.time`."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from bayes_tasks import BayesClassifier, Network
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_batch
from bayes_tasks.preprocessing.feature_extraction.outcome_index import FoldIndex, TimeIndex
from tests.model_factories import encode_records, train_model

SETTINGS = {"time": "at", "group": ["customer"]}


def simulate_visits(row_count=4000, regime_days=1000):
    """Return visits over 300 days. A customer's risk is drawn anew every `regime_days`."""
    rng = np.random.default_rng(0)
    customers = rng.integers(250, size=row_count)
    days = rng.integers(300, size=row_count)
    regimes = (days + rng.integers(regime_days, size=250)[customers] % 300) // regime_days
    amounts = rng.normal(size=row_count).round(3)
    probabilities = expit(rng.normal(-1, 2.5, (250, 20))[customers, regimes] + amounts / 2)
    return pd.DataFrame(
        {
            "customer": [f"K{number * 7919 % 100_003}" for number in customers],
            "at": pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D"),
            "day": days,
            "amount": amounts,
            "y": rng.random(row_count) < probabilities,
        }
    )


@cache
def get_drifting_model():
    visits = simulate_visits(regime_days=60)
    X = visits[["customer", "at", "amount"]]
    return BayesClassifier("discriminative", data=SETTINGS).fit(X, visits["y"])


@pytest.mark.parametrize("label_delay", [0, 3])
@pytest.mark.parametrize("half_life", [None, 4.0])
def test_time_index_matches_brute_force(label_delay, half_life):
    rng = np.random.default_rng(0)
    tokens, query_tokens = rng.integers(9, size=(2, 200)).astype(np.uint64)
    tokens[tokens == 4] = 5
    times, query_times = rng.integers(-10, 30, (2, 200)).astype(float)
    labels, weights, vectors = rng.integers(3, size=200), rng.random(200), rng.random((3, 2))

    index = TimeIndex.from_rows(tokens, times, label_delay)
    table = index.accumulate_vectors(labels, weights, vectors, half_life)
    actual = index.find_entries(query_tokens, query_times).read_sums(table, half_life)

    ages = query_times[:, None] - times
    is_visible = (query_tokens[:, None] == tokens) & (ages > 0) & (ages >= label_delay)
    decays = 0.5 ** (ages / half_life) if half_life else 1
    assert actual == pytest.approx((is_visible * decays * weights) @ vectors[labels], rel=1e-5)


def test_fold_index_matches_brute_force():
    rng = np.random.default_rng(0)
    tokens = rng.integers(60, size=200).astype(np.uint64)
    folds, labels = rng.integers(5, size=200).astype(float), rng.integers(3, size=200)

    index = FoldIndex.from_rows(tokens, folds)
    table = index.accumulate_vectors(labels, np.ones(200), np.eye(3), None)
    actual = index.find_entries(tokens, folds).read_sums(table, None)

    is_visible = (tokens[:, None] == tokens) & (folds[:, None] != folds)
    assert actual == pytest.approx(1.25 * is_visible @ np.eye(3)[labels])


@pytest.mark.parametrize("time_name", ["at", "day"])
@pytest.mark.slow
def test_history_is_the_shrunk_frequency_of_outcomes_before_the_label_delay(time_name):
    visits = simulate_visits(2500, regime_days=100)
    frame = visits[["customer", time_name, "amount", "y"]]
    schema, dataset = encode_records(frame, "y", time=time_name, group="customer", label_delay="10")
    lexicon = schema.input_columns["customer"].lexicon
    known = visits[visits["day"] <= 289]
    history_index = schema.order.index("customer (history)")

    def compute_expected(rows):
        ages = rows["day"].to_numpy()[:, None] - known["day"].to_numpy()
        is_same_customer = rows["customer"].to_numpy()[:, None] == known["customer"].to_numpy()
        weights = is_same_customer * (ages >= 10) * 0.5 ** (ages / lexicon.half_life)
        (pseudo_count,) = lexicon.pseudo_counts
        prior = known["y"].mean()
        rates = (weights @ known["y"] + pseudo_count * prior) / (weights.sum(axis=1) + pseudo_count)
        return logit(rates) - logit(prior)

    actual = dataset.partitions[0].numeric_values[history_index]
    assert np.abs(actual) == pytest.approx(np.abs(compute_expected(known)), abs=1e-3)
    later = visits[:100].assign(day=330, at=pd.Timestamp("2026-01-01") + pd.Timedelta(days=330))
    actual = schema.encode(pa.Table.from_pandas(later)).numeric_values[history_index]
    assert np.abs(actual) == pytest.approx(np.abs(compute_expected(later)), abs=1e-3)


@pytest.mark.slow
def test_group_history_lowers_the_loss_on_later_rows_unless_it_is_excluded():
    visits = simulate_visits()
    X, y, is_early = visits[["customer", "at", "amount"]], visits["y"], visits["day"] < 220

    def compute_loss(**settings):
        model = BayesClassifier("discriminative", data=SETTINGS | settings)
        return log_loss(
            y[~is_early], model.fit(X[is_early], y[is_early]).predict_proba(X[~is_early])
        )

    assert compute_loss() < 0.75 * compute_loss(exclude=["customer"])


def test_trend_of_all_rows_does_not_make_random_codes_a_feature():
    visits = simulate_visits()
    labels = np.random.default_rng(1).random(len(visits)) < expit(visits["day"] / 50 - 3)
    schema, _ = encode_records(visits[["customer", "at"]].assign(y=labels), "y", **SETTINGS)
    assert schema.order == ("y",)


@pytest.mark.parametrize(("effect_size", "copy_count"), [(0, 1), (0, 8), (0.9, 1)])
def test_history_is_selected_if_and_only_if_groups_differ(effect_size, copy_count):
    """The lines of one order share their label, which is no evidence about the next order."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        customers, days = rng.integers(250, size=(2, 2000 // copy_count))
        log_odds = effect_size * rng.normal(size=250)[customers] - 1
        orders = pd.DataFrame({"customer": customers, "day": days})
        orders["y"] = rng.random(len(orders)) < expit(log_odds)
        lines = orders.loc[orders.index.repeat(copy_count)].reset_index(drop=True)
        lines["line"] = np.arange(len(lines)) % 8
        schema, _ = encode_records(lines, "y", time="day", group="customer")
        assert ("customer (history)" in schema.order) == (effect_size > 0)


def test_codes_of_a_single_snapshot_are_used():
    visits = simulate_visits()[["customer", "y"]].assign(at="2026-01-31")
    schema, dataset = encode_records(visits, "y", time="at")
    scores = dataset.partitions[0].numeric_values[schema.order.index("customer")]
    assert abs(np.corrcoef(np.nan_to_num(scores), visits["y"])[0, 1]) > 0.5


def test_old_history_fades_and_new_customers_are_scored():
    model = get_drifting_model()
    customers = simulate_visits()["customer"].unique()
    rows = pd.DataFrame({"customer": customers, "at": "2026-10-29", "amount": 0.0})
    assert np.ptp(model.predict_proba(rows)[:, 1]) > 0.4

    new_rate = model.predict_proba(rows.assign(customer="new"))[0, 1]
    assert model.predict_proba(rows.assign(at="2031-01-01"))[:, 1] == pytest.approx(new_rate)


def test_history_is_stored_as_hashes_and_scores_each_row_alone(tmp_path):
    model = get_drifting_model()
    X = simulate_visits()[["customer", "amount"]][:40].assign(at="2026-11-10")
    expected = model.predict_proba(X)
    assert model.predict_proba(X[7:8]) == pytest.approx(expected[7:8])

    model.network_.write(tmp_path / "model.bif")
    exported = Network.read(tmp_path / "model.bif")
    assert exported.posterior(X, "y")["True"].tolist() == pytest.approx(expected[:, 1])
    assert exported.query("y", X.iloc[0].to_dict()).tolist() == pytest.approx(expected[0])

    model.model_.save(tmp_path / "saved")
    assert X["customer"][0] not in (tmp_path / "saved" / "schema.json").read_text()
    settings = ClassifierSettings(reasons=2)
    scores = score_batch(Model.load(tmp_path / "saved"), pa.Table.from_pandas(X), settings).columns
    assert scores["p_True"].to_pylist() == pytest.approx(expected[:, 1])
    reasons = [scores[name][0].as_py().partition(":")[0] for name in ("reason_1", "reason_2")]
    assert f"customer = {X['customer'][0]} (history)" in reasons


def test_unseen_code_gets_the_history_of_its_prefix_with_weights_and_many_classes():
    rng = np.random.default_rng(0)
    districts = rng.integers(20, size=2000)
    numbers = rng.integers(100, size=2000)
    codes = pd.Series([f"{chr(65 + d)}K{n:03}" for d, n in zip(districts, numbers, strict=True)])
    X = pd.DataFrame({"postcode": codes.mask(rng.random(2000) < 0.05), "day": np.arange(2000)})
    model = BayesClassifier("naive_bayes", data={"time": "day"})
    model.fit(X, districts, rng.uniform(0.5, 2, 2000))
    assert model.predict(pd.DataFrame({"postcode": ["AK999", "TK999"]})).tolist() == [0, 19]


def test_codes_that_were_new_early_in_training_are_no_drift_later():
    table = pa.Table.from_pandas(simulate_visits(1200)[["customer", "at", "y"]])
    model = train_model(table, "naive_bayes", target="y", time="at")
    statistics = score_batch(model, table, ClassifierSettings()).statistics
    results = [result for result in detect_drift(model, statistics) if result.kind == "column"]
    assert [(result.subject, result.drifted) for result in results] == [("customer", False)]
