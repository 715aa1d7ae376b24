"""Features of codes, dates, text and counts, on simulated data with known probabilities."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks import BayesClassifier, InputError, Network, fit_parameters, read_table
from bayes_tasks.cli.config_template import render_config_template
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.evaluation.mutual_information import rank_informative_columns
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_batch
from tests.model_factories import encode_records, train_model

NOISE_WORDS = [
    f"{onset}{middle}{vowel}"
    for onset in "bdfgklmnprst"
    for middle in ("al", "en", "or")
    for vowel in "aeiou"
]


class Payments(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    probabilities: np.ndarray


def fit_classifier(X, y, **data_settings):
    return BayesClassifier("discriminative", data=data_settings).fit(X, y)


def sample_labels(log_odds, seed=0):
    return np.random.default_rng([seed, 9]).random(len(log_odds)) < expit(np.asarray(log_odds))


def sample_timestamps(rng, row_count, day_count=700):
    seconds = rng.integers(day_count * 86_400, size=row_count)
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")


def simulate_payments(row_count, seed=0):
    """Return rows in which a code, the hour, a word and a count predict `y`; 2% are missing."""
    rng = np.random.default_rng(seed)
    merchant_effects = np.random.default_rng(99).normal(0, 1.2, 300)
    merchants = rng.integers(300, size=row_count)
    timestamps = sample_timestamps(rng, row_count)
    missed_counts = rng.poisson(0.6, row_count).clip(0, 3)
    is_urgent = rng.random(row_count) < 0.2
    remarks = [" ".join(words) for words in rng.choice(NOISE_WORDS, (row_count, 7))]
    X = pd.DataFrame(
        {
            "merchant": [f"M{number * 7919 % 100_003}" for number in merchants],
            "at": timestamps,
            "remark": pd.Series(remarks) + np.where(is_urgent, ", URGENT!", "."),
            "missed": missed_counts,
        }
    )
    log_odds = merchant_effects[merchants] + 2 * (timestamps.hour < 6) + 2.5 * is_urgent
    log_odds = log_odds + 0.8 * missed_counts - 2.5
    X = X.mask(rng.random(X.shape) < 0.02)
    return Payments(X, sample_labels(log_odds, seed), expit(log_odds))


@cache
def get_payment_model(method="discriminative"):
    X, y, _ = simulate_payments(6000)
    return BayesClassifier(method).fit(X, y)


@pytest.mark.parametrize("method", ["discriminative", "ensemble"])
@pytest.mark.slow
def test_log_loss_approaches_that_of_the_true_probabilities(method):
    X, y, probabilities = simulate_payments(4000, seed=1)
    optimal_loss = log_loss(y, probabilities)
    assert log_loss(y, get_payment_model(method).predict_proba(X)) < 1.11 * optimal_loss
    assert log_loss(y, np.full(4000, y.mean())) > 1.45 * optimal_loss


@pytest.mark.slow
def test_predictions_do_not_depend_on_file_format_time_zone_or_case(tmp_path):
    model = get_payment_model()
    X = simulate_payments(300, seed=1).X
    expected = model.predict_proba(X)
    in_tokyo = X["at"].dt.tz_localize("Asia/Tokyo")
    for timestamps in X["at"], in_tokyo, X["at"].dt.strftime("%Y/%m/%d %I:%M %p"):
        frame = X.assign(at=timestamps)
        frame.to_csv(tmp_path / "a.csv", index=False)
        frame.to_parquet(tmp_path / "a.parquet")
        for rows in frame, *(read_table(path) for path in tmp_path.iterdir()):
            assert model.predict_proba(rows) == pytest.approx(expected)
    recased = X.assign(merchant=X["merchant"].str.lower(), remark=X["remark"].str.upper())
    assert model.predict_proba(recased) == pytest.approx(expected)


def test_reasons_and_contributions_name_the_input_columns():
    model = get_payment_model()
    rows = pd.DataFrame(
        {"merchant": None, "at": [None, "2025-03-02 03:10", None], "missed": [0, 0, 9]}
    )
    rows["remark"] = ["Bala dena, URGENT", None, None]
    reasons = model.posterior_table(rows, reasons=1, reasons_for="True")["reason_1"]
    phrases = [reason.rpartition(": ")[0] for reason in reasons[::2]]
    assert phrases == ['remark has "urgent"', "missed = 9"]
    assert reasons[1].startswith("at (hour) ")

    X = simulate_payments(50, seed=1).X
    contributions = model.explain(X)
    assert list(contributions) == [*X, "(base)"]
    expected = model.predict_proba(X)[:, 1]
    assert expit(contributions.sum(axis=1)).tolist() == pytest.approx(expected)

    merchants_only = X[["merchant"]].reindex(columns=[*X])[:3]
    reasons = model.posterior_table(merchants_only, reasons=1)["reason_1"]
    assert [reason.split(":")[0] for reason in reasons] == list("merchant = " + X["merchant"][:3])


@pytest.mark.parametrize("suffix", ["bif", "yaml"])
@pytest.mark.slow
def test_queries_and_exported_networks_match_predictions(tmp_path, suffix):
    model = get_payment_model()
    X = simulate_payments(20, seed=1).X
    path = tmp_path / f"a.{suffix}"
    model.network_.write(path)
    exported = Network.read(path)
    expected = model.predict_proba(X)[:, 1]

    assert exported.posterior(X, "class")["True"].tolist() == pytest.approx(expected)
    for network in model.network_, exported:
        actual = [network.query("class", row).iloc[1] for row in X.to_dict("records")]
        assert actual == pytest.approx(expected)
    samples = exported.sample(30)
    assert exported.schema.encode(pa.Table.from_pandas(samples)).codes[:4].min() >= 0
    with pytest.raises(InputError, match="no date for 'at'"):
        exported.query("class", {"at": "yesterday"})


@pytest.mark.slow
def test_saved_model_omits_rare_values_and_scores_the_same(tmp_path):
    X, y, _ = simulate_payments(3000)
    X.loc[:2, "remark"] = "call zebedee now please"
    X.loc[:2, "merchant"] = "Mquixote"
    model = fit_classifier(X, y).model_
    model.save(tmp_path)

    content = b"".join(path.read_bytes().lower() for path in tmp_path.rglob("*.*"))
    assert b"urgent" in content
    assert b"zebedee" not in content
    assert b"quixote" not in content
    table = pa.Table.from_pandas(X)
    expected = score_batch(model, table, ClassifierSettings()).columns
    assert score_batch(Model.load(tmp_path), table, ClassifierSettings()).columns == expected


@pytest.mark.parametrize("dtype", ["int64", "str", "category"])
@pytest.mark.parametrize("code_count", [40, 600])
@pytest.mark.slow
def test_integers_with_individual_effects_are_encoded_as_codes(dtype, code_count):
    rng = np.random.default_rng(0)
    code_indices = rng.integers(code_count, size=16_000)
    codes = 10_000 + rng.choice(80_000, code_count, replace=False)
    log_odds = rng.normal(size=code_count)[code_indices]
    X = pd.DataFrame({"zip": codes[code_indices]}).astype(dtype)
    y = sample_labels(log_odds)

    model = fit_classifier(X[:12_000], y[:12_000])

    auc = roc_auc_score(y[12_000:], model.predict_proba(X[12_000:])[:, 1])
    assert auc > roc_auc_score(y[12_000:], log_odds[12_000:]) - 0.05
    unseen, missing = model.predict_proba(pd.DataFrame({"zip": [99_999, None]}))
    assert unseen == pytest.approx(missing)
    declared_schema = fit_classifier(X, y, types={"zip": "number"}).model_.schema
    assert declared_schema.input_columns["zip"].data_type == "number"


def test_integer_with_a_smooth_effect_remains_a_number():
    amounts = np.random.default_rng(0).integers(500, size=6000)
    model = fit_classifier(pd.DataFrame({"a": amounts}), sample_labels(amounts / 100 - 2))
    column = model.model_.schema.input_columns["a"]
    assert (column.data_type, column.derived_features) == ("number", ())


def test_unseen_code_gets_the_effect_of_its_prefix():
    rng = np.random.default_rng(0)
    districts = rng.integers(20, size=5000)
    numbers = rng.integers(150, size=5000)
    codes = [
        f"{'ABCDEFGHIJKLMNOPQRST'[district]}K{number:03}"
        for district, number in zip(districts, numbers, strict=True)
    ]
    y = sample_labels(np.linspace(-2, 2, 20)[districts])
    model = fit_classifier(pd.DataFrame({"postcode": codes}), y)
    actual = model.predict_proba(pd.DataFrame({"postcode": ["AK999", "TK999"]}))[:, 1]
    assert actual == pytest.approx(expit([-2, 2]), abs=0.07)


def test_short_texts_are_tokenized_into_character_ngrams():
    rng = np.random.default_rng(0)
    stems = ["".join(words) for words in rng.choice(NOISE_WORDS, (2000, 2))]
    is_company = rng.random(2000) < 0.4
    X = pd.DataFrame({"payee": pd.Series(stems) + np.where(is_company, "corp", "sson")})
    model = fit_classifier(X, sample_labels(np.where(is_company, 2, -2)))
    actual = model.predict_proba(pd.DataFrame({"payee": ["Xyzzycorp", "Xyzzysson"]}))[:, 1]
    assert actual == pytest.approx(expit([2, -2]), abs=0.1)


@pytest.mark.parametrize(
    ("intercept", "word_effect", "informative_count"),
    [(-1, 0.3, 900), (-8.5, 2.5, 30)],
    ids=["common", "rare"],
)
@pytest.mark.slow
def test_word_effects_are_learned_from_many_rows_for_common_and_rare_classes(
    intercept, word_effect, informative_count
):
    row_count = 200_000
    words = np.array([first + second for first in NOISE_WORDS[:10] for second in NOISE_WORDS])
    word_indices = np.random.default_rng(0).integers(len(words), size=(2 * row_count, 8))
    log_odds = intercept + word_effect * (word_indices < informative_count).sum(axis=1)
    X = pd.DataFrame({"remark": [" ".join(row_words) for row_words in words[word_indices]]})
    y = sample_labels(log_odds)

    model = fit_classifier(X[:row_count], y[:row_count])

    test_labels = y[row_count:]
    model_loss = log_loss(test_labels, model.predict_proba(X[row_count:])[:, 1])
    optimal_loss = log_loss(test_labels, expit(log_odds[row_count:]))
    baseline_loss = log_loss(test_labels, np.full(row_count, y.mean()))
    assert baseline_loss - model_loss > 0.4 * (baseline_loss - optimal_loss)


def test_uninformative_columns_and_identifiers_give_no_features():
    X = simulate_payments(3000).X.drop(columns="missed")
    X["serial"] = [f"S{index}" for index in range(3000)]
    schema, _ = encode_records(X.assign(y=np.random.default_rng(1).random(3000) < 0.3), "y")
    assert schema.order == ("y",)
    # The rows are sorted by label, so the prefix of the serial number would leak it.
    schema, _ = encode_records(X[["serial"]].assign(y=np.arange(3000) < 1000), "y")
    assert schema.order == ("y",)


def test_row_is_scored_without_the_labels_of_its_group():
    X, y, _ = simulate_payments(3000)
    X = X[["merchant"]].assign(customer=np.arange(3000))

    def compute_scores(labels):
        table = pa.Table.from_pandas(X.assign(y=labels))
        schema, dataset = encode_records(table, "y", id=["customer"])
        return dataset.partitions[0].numeric_values[schema.order.index("merchant")]

    flipped = y.copy()
    flipped[0] ^= True
    original_scores = compute_scores(y)
    flipped_scores = compute_scores(flipped)
    assert flipped_scores[0] == original_scores[0]
    assert np.nanmax(np.abs(flipped_scores - original_scores)) > 0.1

    # Each merchant has one customer, so a held-out customer's merchant is always unseen.
    grouped = X.assign(y=y, customer=X["merchant"].fillna("none"))
    schema, _ = encode_records(grouped, "y", group=["customer"])
    assert schema.order == ("y",)


@pytest.mark.slow
def test_trend_is_constant_after_the_last_date_and_absent_for_the_time_column():
    timestamps = sample_timestamps(np.random.default_rng(0), 4000, day_count=300)
    X = pd.DataFrame({"at": timestamps})
    y = sample_labels(timestamps.day_of_year / 75 - 3 + 1.5 * (timestamps.day_of_week == 6))
    wednesdays = pd.DataFrame({"at": ["2024-01-03", "2024-10-23", "2025-01-08", "2031-01-08"]})

    first, last, *extrapolated = fit_classifier(X, y).predict_proba(wednesdays)[:, 1]
    assert first < 0.15 < 0.55 < last
    assert extrapolated == pytest.approx([last] * 2, abs=0.03)

    timed_model = fit_classifier(X, y, time="at")
    assert timed_model.model_.schema.order == ("at (weekday)", "class")
    assert np.ptp(timed_model.predict_proba(wednesdays)[:, 1]) == 0


@pytest.mark.slow
def test_distance_between_dates_is_a_feature():
    rng = np.random.default_rng(0)
    timestamps = sample_timestamps(rng, 3000)
    delay_days = rng.integers(30, size=3000)
    order_dates = (timestamps - pd.to_timedelta(delay_days, "D")).strftime("%d.%m.%Y")
    X = pd.DataFrame({"at": timestamps, "ordered": order_dates})
    model = fit_classifier(X, sample_labels(np.where(delay_days > 20, 2, -2)), time="at")

    rows = pd.DataFrame({"at": ["2030-05-30"] * 2, "ordered": ["03.05.2030", "25.05.2030"]})
    assert model.predict_proba(rows)[:, 1] == pytest.approx(expit([2, -2]), abs=0.08)
    message = "'ordered', which the model relies on, holds values unseen"
    with pytest.raises(InputError, match=message):
        model.predict_proba(pd.concat([rows.assign(ordered="in May")] * 20))


def test_ambiguous_dates_give_features_only_with_time_format():
    days = np.random.default_rng(0).integers(1, 13, 1000)
    dates = [f"{day:02}/03/2024" for day in days]
    frame = pd.DataFrame({"on": dates, "y": sample_labels(days - 6)})

    schema, _ = encode_records(frame, "y")
    assert not schema.columns[0].derived_features
    assert "set `time_format`" in schema.columns[0].decision

    schema, _ = encode_records(frame, "y", time_format="%d/%m/%Y")
    assert schema.columns[0].derived_features[0].states[-1].startswith(">= 2024-03-1")


def test_date_that_exists_only_for_one_class_is_reported_as_a_leak():
    X, y, _ = simulate_payments(1000)
    frame = pd.DataFrame({"closed": X["at"].ffill().where(y), "y": y})
    schema, dataset = encode_records(frame, "y")
    strongest = rank_informative_columns(dataset, schema.target)[0]
    assert (strongest.name, strongest.gives_away) == ("closed_missing", True)


@pytest.mark.slow
def test_new_codes_are_drift_but_a_new_date_is_not():
    X, y, _ = simulate_payments(4000)
    X["at"] = X["at"].ffill()
    y = y | sample_labels(X["at"].dt.year * 4 - 2025 * 4 - 1)
    model = train_model(pa.Table.from_pandas(X.assign(Status=y)), "discriminative")
    batch = simulate_payments(800, seed=1).X.assign(at="2027-01-04 12:00")

    def find_drifted_columns(rows):
        statistics = score_batch(model, pa.Table.from_pandas(rows), ClassifierSettings()).statistics
        results = detect_drift(model, statistics)
        return [result.subject for result in results if result.drifted and result.kind == "column"]

    assert "at" in model.column_by_variable.values()
    assert find_drifted_columns(batch) == []
    new_merchants = batch["merchant"].mask(batch.index < 300, "Z")
    assert find_drifted_columns(batch.assign(merchant=new_merchants)) == ["merchant"]


@pytest.mark.parametrize("max_count", [1, 4])
@pytest.mark.parametrize("method", ["discriminative", "ensemble", "tan"])
@pytest.mark.slow
def test_count_outside_the_training_range_gets_the_nearest_state(method, max_count):
    counts = np.random.default_rng(0).poisson(1, 1500).clip(0, max_count)
    y = sample_labels(1.5 * counts - 2)
    model = BayesClassifier(method).fit(pd.DataFrame({"n": counts}), y)
    rows = pd.DataFrame({"n": [-1, 0, max_count, 12]})
    below_range, at_minimum, at_maximum, above_range = model.predict_proba(rows)[:, 1]
    assert below_range == at_minimum < 0.2 < 0.3 < at_maximum == above_range


@pytest.mark.slow
def test_config_template_describes_derived_features(tmp_path):
    X, y, _ = simulate_payments(3000)
    X.assign(fraud=y).to_csv(tmp_path / "a.csv", index=False)
    config = render_config_template(str(tmp_path / "a.csv"), "fraud")
    assert '"merchant": code  # A code' in config
    assert "reads its hour" in config
    assert "Most for 'True': 'urgent'" in config
    assert "A count" in config


@pytest.mark.slow
def test_arc_constraints_apply_to_derived_features():
    X, y, _ = simulate_payments(3000)
    model = BayesClassifier({"method": "given", "edges": ["class -> at", "at -> merchant"]})
    edges = model.fit(X, y).network_.edges
    assert set(edges) == {("class", "at (hour)"), ("at (hour)", "merchant")}
    model = BayesClassifier({"method": "discriminative", "forbidden": ["class -> at"]})
    assert ("class", "at (hour)") not in model.fit(X, y).network_.edges


def test_duplicate_rows_do_not_leak_labels_across_folds():
    X = simulate_payments(700).X[["merchant", "remark"]]
    X = X.assign(ticket=[f"T{index}" for index in range(700)])
    X["y"] = np.random.default_rng(1).random(700) < 0.3
    schema, _ = encode_records(pd.concat([X] * 3), "y")
    assert not any(column.get_derived_features() for column in schema.columns)


def test_code_frequency_is_a_feature():
    row_counts = np.random.default_rng(0).choice([3, 15], 2000, p=[0.7, 0.3])
    shops = np.repeat(np.arange(2000), row_counts)
    is_small_shop = row_counts[shops] < 10
    X = pd.DataFrame({"shop": [f"S{number * 7919 % 100_003}" for number in shops]})
    model = fit_classifier(X, sample_labels(np.where(is_small_shop, 0.5, -2)))
    assert "shop (frequency)" in model.network_.states
    assert model.predict_proba(X)[is_small_shop, 1].mean() > 0.55


def test_steep_effect_over_rare_integers_is_not_encoded_as_a_code():
    ages = np.random.default_rng(0).gamma(6, 7, 30_000).astype(int)
    y = sample_labels(np.clip(ages - 80, 0, 12) / 2 - 3)
    assert list(fit_classifier(pd.DataFrame({"age": ages}), y).network_.states) == ["age", "class"]


@pytest.mark.slow
def test_fit_parameters_with_data_settings_keeps_the_derived_features_of_a_network():
    X, y, _ = simulate_payments(1500)
    network = BayesClassifier("naive_bayes").fit(X[["at"]], y).network_
    rows = X[["at"]].assign(**{"class": y})
    actual = fit_parameters(rows, network, missing=["?"]).table("at (hour)")
    pd.testing.assert_frame_equal(actual, fit_parameters(rows, network).table("at (hour)"))
