"""Reported metrics estimate the performance on new records, without leakage."""

from itertools import islice

import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

from bayes_tasks import flows
from benchmarks.unattended.lender import without_prefect
from tests.flows.project import REPOSITORY_ROOT, make_customers, shuffle_column
from tests.public_data import get_public_path
from tests.serverless_flows import retrain, score, train

pytestmark = pytest.mark.slow

MAX_LINE_COUNT = 4000

impute = without_prefect()(flows.impute.fn)


@pytest.fixture
def random_label_loans():
    """Loans with 30% missing values and random, balanced labels."""
    loans = pd.concat(map(pd.read_csv, sorted(REPOSITORY_ROOT.glob("data/credit/labelled/*.csv"))))
    features = loans.drop(columns=["applicant", "Status"])
    rng = np.random.default_rng(0)
    features = features.mask(rng.random(features.shape) < 0.3)
    return features.assign(customer=loans.applicant, churn=rng.choice(["a", "b"], len(loans)))


def test_random_labels_get_chance_metrics(project, random_label_loans):
    project.write_table("labelled/noise.csv", random_label_loans)
    project.configure(structure={"method": "auto"})
    metrics = train(project.config).metrics
    # 800 test rows: three standard errors are 0.053.
    assert metrics["accuracy"] == pytest.approx(0.5, abs=0.053)
    assert metrics["log_loss"] > np.log(2) - 0.005


def test_random_labels_get_chance_metrics_in_cross_validation(project, random_label_loans):
    project.write_table("labelled/noise.csv", random_label_loans)
    project.configure(classifier={"folds": 3})
    folds = pd.read_json(train(project.config).folder / "folds.json", typ="series")
    assert folds["rows"] == len(random_label_loans)
    assert folds["metrics"]["accuracy"] == pytest.approx(0.5, abs=0.025)


def test_imputed_table_does_not_leak_the_label(project, random_label_loans):
    project.write_table("labelled/noise.csv", random_label_loans)
    filled = pd.read_parquet(impute(project.config, output="filled.parquet")[0])
    assert not filled[random_label_loans.columns].isna().any().any()
    features = pd.get_dummies(filled.drop(columns=["customer", "churn"])).fillna(-1)
    forest = RandomForestClassifier(30, random_state=0)
    assert cross_val_score(forest, features, filled.churn, cv=3).mean() < 0.525

    project.write_table("labelled/noise.csv", shuffle_column(random_label_loans))
    relabelled = pd.read_parquet(impute(project.config, output="again.parquet")[0])
    pd.testing.assert_frame_equal(relabelled.drop(columns="churn"), filled.drop(columns="churn"))


def test_duplicated_rows_do_not_inflate_the_metrics(project):
    records = make_customers(500, missing_fraction=0.1)
    project.configure(structure={"method": "auto"})
    project.write_table("labelled/a.csv", records)
    original_metrics = train(project.config).metrics
    project.write_table("labelled/a.csv", records.loc[records.index.repeat(30)])
    assert train(project.config).metrics == original_metrics
    # As records of one customer the copies all count, but in one split.
    repeated_metrics = train(
        project.config, overrides={"data.id": [], "data.group": "customer"}
    ).metrics
    assert repeated_metrics["auc"] < original_metrics["auc"] + 0.02
    assert repeated_metrics["log_loss"] > original_metrics["log_loss"] - 0.02


@pytest.mark.parametrize("source", ["synthetic", "telco-churn"])
def test_thirty_snapshots_report_the_metrics_of_one(project, source):
    if source == "telco-churn":
        records = pd.read_csv(get_public_path("tables/telco-churn.csv.gz"))
        project.configure(data={"target": "Churn", "id": []})
    else:
        records = make_customers(400)
    project.configure(data={"mode": "snapshot"})
    project.write_table("labelled/day-1.csv", records)
    single_snapshot_metrics = train(project.config).metrics
    for day in range(2, 31):
        project.write_table(f"labelled/day-{day}.csv", records)
    retraining = retrain(project.config)
    assert retraining.metrics == single_snapshot_metrics
    assert project.store.get_version(retraining.version).manifest.rows == len(records)


def test_time_column_gives_an_out_of_time_auc(project):
    calls = pd.read_csv(get_public_path("tables/bank-marketing.csv.gz"))[::4]
    project.write_table("labelled/calls.parquet", calls.assign(order=range(len(calls))))
    project.configure(data={"target": "y", "id": []}, structure={"method": "auto"})
    random_split_auc = train(project.config, overrides={"data.exclude": ["order"]}).metrics["auc"]
    out_of_time_auc = train(project.config, overrides={"data.time": "order"}).metrics["auc"]
    assert random_split_auc > 0.9
    assert 0.7 < out_of_time_auc < 0.83


@pytest.mark.parametrize(
    ("name", "target", "accuracy"),
    [
        ("adult.csv.gz", "income", 0.83),
        ("vote.csv", "Class", 0.9),
        ("soybean-large.csv", "class", 0.88),
        ("diabetes-130.csv.gz", "readmitted", 0.52),
    ],
)
def test_public_tables_need_only_data_and_target(project, name, target, accuracy):
    with fsspec.open(get_public_path(f"tables/{name}"), compression="infer") as file:
        (project.root / "records.csv").write_bytes(b"".join(islice(file, MAX_LINE_COUNT)))
    source = "records.csv"
    assert train(data=source, target=target).metrics["accuracy"] > accuracy
    table = pd.read_parquet(score(data=source, output="as-is.parquet").outputs[0])
    records = pd.read_csv(source, dtype=str, keep_default_na=False)
    reordered = project.write_table("reordered.csv", records.iloc[:, ::-1])
    reordered_table = pd.read_parquet(
        score(data=str(reordered), output="reordered.parquet").outputs[0]
    )
    assert len(table) == len(records)
    pd.testing.assert_frame_equal(
        table.drop(columns="source"), reordered_table.drop(columns="source")
    )
