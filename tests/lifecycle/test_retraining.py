"""When `retrain` refits, updates and promotes."""

import pandas as pd
import pytest

from bayes_tasks import InputError
from tests.flows.project import make_customers, shuffle_column, with_tan_and_default
from tests.serverless_flows import retrain, train


@pytest.fixture
def trained_project(project, method):
    project.configure(structure={"method": method})
    project.write_table("labelled/1.csv", make_customers(1500))
    assert retrain(project.config).promoted
    return project


def make_new_customers(row_count, **options):
    return make_customers(row_count, seed=1, first_id=10_000, **options)


@with_tan_and_default
@pytest.mark.slow
def test_nothing_is_trained_without_a_change(trained_project):
    (trained_project.root / "labelled/1.csv").rename(trained_project.root / "labelled/renamed.csv")
    trained_project.configure(classifier={"reasons": 2}, data={"keep": ["customer", "churn"]})
    training = retrain(trained_project.config)
    assert training.version is None
    assert "No file or setting has changed" in training.why


@with_tan_and_default
@pytest.mark.slow
def test_challenger_waits_for_enough_new_rows(trained_project):
    trained_project.write_table("labelled/2.csv", make_new_customers(60))
    held_back = retrain(trained_project.config)
    assert (held_back.version, held_back.current) == ("v2", "v1")
    assert "Too few rows" in held_back.why
    trained_project.write_table("labelled/3.csv", make_customers(2500, seed=2, first_id=20_000))
    assert retrain(trained_project.config).promoted
    assert trained_project.store.current().manifest.rows == 1500 + 60 + 2500


@pytest.mark.parametrize("replaces", [False, True])
@with_tan_and_default
@pytest.mark.slow
def test_shuffled_labels_are_not_promoted(trained_project, replaces):
    trained_project.write_table(
        "labelled/1.csv" if replaces else "labelled/2.csv", shuffle_column(make_new_customers(3000))
    )
    training = retrain(trained_project.config)
    assert (training.version, training.current) == ("v2", "v1")
    assert "no clear relation" in training.why


@with_tan_and_default
@pytest.mark.slow
def test_worse_method_is_not_promoted(trained_project):
    trained_project.configure(structure={"method": "given", "edges": [["churn", "plan"]]})
    training = retrain(trained_project.config)
    assert training.current == "v1"
    assert "is worse" in training.why


@pytest.mark.parametrize(
    ("method", "recency"),
    [
        ("auto", {"window": "30d"}),
        ("auto", {"half_life": "10d"}),
        ("tan", {"window": "30d"}),
        ("tan", {"half_life": "10d"}),
        ("tan", {"half_life": "10d", "method": "update"}),
    ],
)
@pytest.mark.slow
def test_recent_model_is_promoted_after_a_concept_shift(project, method, recency):
    def assign_days(frame, start):
        return frame.assign(day=pd.Timestamp(start) + pd.to_timedelta(frame.index % 28, "D"))

    project.configure(data={"time": "day"}, structure={"method": method}, retrain=recency)
    project.write_table("labelled/january.csv", assign_days(make_customers(1500), "2026-01-01"))
    retrain(project.config)
    project.write_table(
        "labelled/april.parquet", assign_days(make_new_customers(1500, flipped=True), "2026-04-01")
    )
    training = retrain(project.config)
    assert training.promoted
    assert training.metrics["auc"] > 0.8


@pytest.mark.slow
def test_ten_updates_equal_one_fit_and_a_correction_forces_a_refit(project):
    records = make_customers(3000).drop(columns="calls")
    structure = {"method": "given", "edges": [["churn", "plan"], ["churn", "region"]]}
    project.configure(structure=structure, retrain={"method": "update", "promote": "manual"})
    for batch in range(10):
        project.write_table(f"labelled/{batch}.csv", records.iloc[300 * batch : 300 * (batch + 1)])
        version = retrain(project.config).version
        project.store.promote_version(version, "test")
    assert project.store.current().manifest.updates == "v9"
    refitted = train(project.config, overrides={"retrain.method": "refit"})
    pd.testing.assert_series_equal(
        project.read_counts("v10"), project.read_counts(refitted.version)
    )
    expected = records.groupby(["churn", "plan"]).size()
    assert sorted(project.read_counts("v10")["plan"]) == sorted(expected)

    project.store.promote_version("v10", "test")
    records.loc[:299, "churn"] = "stayed"
    project.write_table("labelled/0.csv", records.iloc[:300])
    corrected = retrain(project.config)
    assert "v10 cannot be updated: '0.csv' changed" in corrected.why
    expected = records.groupby(["churn", "plan"]).size()
    assert sorted(project.read_counts(corrected.version)["plan"]) == sorted(expected)


@pytest.mark.slow
def test_update_handles_missing_values_new_states_and_fading(project):
    project.configure(retrain={"method": "update", "fading": 0.5})
    project.write_table("labelled/1.csv", make_customers(1000))
    retrain(project.config)
    project.write_table(
        "labelled/2.csv", make_new_customers(1000, missing_fraction=0.2).replace({"west": "abroad"})
    )
    counts = project.read_counts(retrain(project.config).version)
    assert counts["churn"].sum() == pytest.approx(500 + 1000)
    assert counts["region"].xs("abroad", level="state").sum() > 150


@pytest.mark.slow
def test_rows_within_label_delay_are_counted_once_they_mature(project):
    project.configure(data={"time": "day", "label_delay": 10}, retrain={"method": "update"})
    project.write_table(
        "labelled/1.csv", make_customers(1000).assign(day=lambda rows: 1 + rows.index % 20)
    )
    assert project.store.get_version(retrain(project.config).version).manifest.rows == 500
    project.write_table(
        "labelled/2.csv", make_new_customers(1000).assign(day=lambda rows: 21 + rows.index % 20)
    )
    version = retrain(project.config).version
    assert project.store.get_version(version).manifest.updates == "v1"
    assert project.read_counts(version)["churn"].sum() == pytest.approx(1500)


@pytest.mark.slow
def test_update_counts_a_late_file_and_skips_an_unlabeled_one(project):
    project.configure(data={"time": "day", "label_delay": 10}, retrain={"method": "update"})
    project.write_table(
        "labelled/1.csv", make_customers(1000).assign(day=lambda rows: 1 + 20 * (rows.index % 3))
    )
    first_row_count = project.store.get_version(retrain(project.config).version).manifest.rows
    project.write_table("labelled/2.csv", make_new_customers(50).assign(day=5, churn=None))
    skipped = retrain(project.config)
    assert (skipped.version, skipped.current) == (None, "v1")
    project.write_table("labelled/2.csv", make_new_customers(50).assign(day=5))
    counts = project.read_counts(retrain(project.config).version)
    assert counts["churn"].sum() == pytest.approx(first_row_count + 50)


def test_new_snapshot_replaces_the_old_counts(project):
    project.configure(data={"mode": "snapshot"}, retrain={"method": "update"})
    project.write_table("labelled/1.csv", make_customers(1500))
    retrain(project.config)
    project.write_table(
        "labelled/2.csv", make_customers(1500).assign(calls=lambda rows: rows.calls + 1)
    )
    training = retrain(project.config)
    assert "a snapshot replaces what it counted" in training.why
    assert project.read_counts(training.version)["churn"].sum() == pytest.approx(1500)


def test_tiny_table_is_fitted_without_a_holdout(project):
    project.configure(structure={"method": "auto"})
    project.write_table("labelled/1.csv", make_customers(14))
    training = retrain(project.config)
    assert (training.current, training.metrics) == ("v1", {})
    assert project.read_counts("v1")["churn"].sum() == 14


@pytest.mark.parametrize("method", ["refit", "update"])
@pytest.mark.slow
def test_repeated_ids_fail_training_until_data_mode_is_set(project, method):
    project.configure(retrain={"method": method})
    project.write_table("labelled/1.csv", make_customers(300))
    retrain(project.config)
    project.write_table(
        "labelled/2.csv", pd.concat([make_customers(300).head(100), make_new_customers(200)])
    )
    with pytest.raises(InputError, match=r"2\.csv: 100 rows have ids that earlier.*data\.mode"):
        retrain(project.config)
    project.configure(data={"mode": "append"})
    assert project.store.get_version(retrain(project.config).version).manifest.rows == 500


@pytest.mark.parametrize("method", ["refit", "update"])
@pytest.mark.slow
def test_new_class_fails_the_run_until_it_is_mapped_or_accepted(project, method):
    project.configure(retrain={"method": method})
    project.write_table("labelled/1.csv", make_customers(500))
    retrain(project.config)
    project.write_table("labelled/2.csv", make_new_customers(500).replace({"left": "gone"}))
    with pytest.raises(InputError, match=r"new class 'gone'.*data\.classes.*accept_classes"):
        retrain(project.config)
    mapped = retrain(project.config, {"data.classes": {"gone": "left"}})
    assert set(project.store.get_version(mapped.version).model.classes) == {"left", "stayed"}
    accepted = retrain(project.config, {"data.accept_classes": ["gone"]})
    assert set(project.store.get_version(accepted.version).model.classes) == {
        "left",
        "stayed",
        "gone",
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"exclude": ["plan"]}, "uses 'plan', now excluded"),
        ({"target": "plan"}, "predicts 'churn'"),
    ],
)
@with_tan_and_default
@pytest.mark.slow
def test_incomparable_model_needs_a_manual_promotion(trained_project, change, cause):
    trained_project.configure(data=change)
    training = retrain(trained_project.config)
    assert training.current == "v1"
    assert cause in training.why
    assert "`promote`" in training.why


def test_corrupt_version_is_rejected(trained_project):
    (trained_project.store.current().directory / "model/schema.json").write_text("{}")
    with pytest.raises(InputError, match=r"model/schema\.json' changed or went missing"):
        _ = trained_project.store.current().model
    assert train(trained_project.config).current == "v2"
