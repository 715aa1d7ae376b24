"""One month of weekly updates, with a correction, a rollback and late outcomes."""

import pandas as pd

from bayes_tasks.cli import main
from bayes_tasks.flows import evaluate, retrain, score
from tests.flows.project import make_customers


def make_week(number):
    rows = make_customers(1200, seed=number, first_id=10_000 * number, missing_fraction=0.05)
    return rows.assign(
        day=pd.Timestamp("2026-03-01") + pd.to_timedelta(7 * number + rows.index % 7, "D")
    )


def test_month_of_updates_rollback_and_evaluation(project):
    project.configure(data={"time": "day", "keep": ["day"]}, retrain={"method": "update"})
    config = project.config

    # The first week's records make the first model, which scores the first applicants.
    project.write_table("labelled/week-0.csv", make_week(0))
    assert retrain(config).current == "v1"
    march = make_week(3).assign(customer=lambda rows: "M" + rows.customer)
    project.write_table("inbox/applicants.csv", march.drop(columns="churn"))
    assert score(config).version == "v1"

    # Without a change, nothing is trained.
    assert retrain(config).version is None

    # The second week is added to the counts.
    project.write_table("labelled/week-1.csv", make_week(1))
    assert retrain(config).current == "v2"
    assert project.store.current().manifest.updates == "v1"

    # Ten outcomes of the first week were wrong. Counts cannot be subtracted, so it refits.
    corrected = make_week(0)
    corrected.loc[:9, "churn"] = "stayed"
    project.write_table("labelled/week-0.csv", corrected)
    training = retrain(config)
    assert "v2 cannot be updated: 'week-0.csv' changed" in training.why
    assert training.current == "v3"

    # The analyst changes the prior, and it does no harm.
    project.configure(parameters={"prior": "laplace"})
    assert retrain(config).current == "v4"

    # The risk team wants v3 back. The third week does not undo that.
    assert main(["promote", "v3", str(config), "--why", "not signed off"]) == 0
    project.write_table("labelled/week-2.csv", make_week(2))
    training = retrain(config)
    assert (training.version, training.current) == ("v5", "v3")
    assert "The rollback to v3 holds" in training.why

    # New applicants arrive under the same file name, and v3 scores them.
    april = make_week(5)
    project.write_table("inbox/applicants.csv", april.drop(columns="churn"))
    assert score(config).version == "v3"

    # Once the rollback is released, the next week's model goes into service.
    assert main(["promote", str(config), "--release"]) == 0
    project.write_table("labelled/week-3.csv", make_week(3))
    assert retrain(config).current == "v6"

    # Once the outcomes are known, each version is evaluated on its own predictions.
    outcomes = pd.concat([march, april])[["customer", "churn"]]
    evaluation = evaluate(config, str(project.write_table("outcomes.csv", outcomes)))
    assert [(result.period, result.version) for result in evaluation.slices] == [
        ("2026-03", "v1"),
        ("2026-04", "v3"),
    ]
    joined = project.read_posteriors().merge(outcomes).query("model_version == 'v3'")
    accuracy = (joined.prediction == joined.churn).mean()
    assert abs(evaluation.slices[1].evaluation.metrics["accuracy"] - accuracy) < 1e-12

    # The ledger has every event.
    assert [f"{event.kind} {event.version}" for event in project.read_events()] == [
        *("training v1", "promotion v1", "scoring v1"),
        *("training v2", "promotion v2", "training v3", "promotion v3"),
        *("training v4", "promotion v4", "rollback v3", "training v5", "scoring v3"),
        *("release v3", "training v6", "promotion v6"),
    ]
