"""The prediction log, and the prediction that each outcome is matched with."""

import shutil

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import InputError
from tests.batch.monthly_data import make_month, score_tables
from tests.serverless_flows import evaluate, score


def evaluate_outcomes(project, outcomes):
    return evaluate(project.config, str(project.write_table("outcomes.csv", outcomes)))


@pytest.fixture
def scored_project(trained_project):
    """A project that has scored January to March, and whose outputs were then deleted."""
    score_tables(trained_project, a=make_month(1), b=make_month(2), c=make_month(3))
    shutil.rmtree(trained_project.root / "posteriors")
    return trained_project


@pytest.mark.slow
def test_dated_outcomes_match_the_month_of_their_own_time_zone(scored_project):
    periods = evaluate_outcomes(scored_project, pd.concat([make_month(1), make_month(2)])).slices

    actual = [(period.period, period.evaluation.rows, period.learned) for period in periods]
    assert actual == [("2026-01", 300, True), ("2026-02", 300, False)]


@pytest.mark.slow
def test_undated_outcomes_match_the_latest_prediction(scored_project):
    result = evaluate_outcomes(scored_project, make_month(3)[["customer", "churn"]])

    assert [period.period for period in result.slices] == ["2026-03"]
    assert "300 ids were scored more than once" in result.notes[1]


@pytest.mark.slow
def test_evaluation_uses_the_decision_rule_and_priors_of_the_scoring(trained_project):
    trained_project.configure(classifier={"threshold": {"left": 0.1}})
    rows = make_month(2).query("churn == 'left' or calls > 12")
    score_tables(trained_project, february=rows)
    trained_project.configure(classifier={"threshold": {"left": 0.9}})

    evaluation = evaluate_outcomes(trained_project, rows).slices[0].evaluation

    is_correct = trained_project.read_posteriors().prediction == rows.churn.to_numpy()
    assert evaluation.metrics["accuracy"] == pytest.approx(is_correct.mean())
    class_priors = make_month(1).churn.value_counts(normalize=True)
    expected_log_loss = -np.log(class_priors[rows.churn]).mean()
    assert evaluation.baseline["log_loss"] == pytest.approx(expected_log_loss, rel=0.003)


@pytest.mark.slow
def test_overwritten_single_output_loses_no_prediction(trained_project):
    trained_project.configure(score={"output": "all.csv"})
    # A CSV output escapes these ids, which must still match.
    tables = [
        make_month(month).assign(customer=lambda rows: "=" + rows.customer) for month in (2, 3)
    ]
    for rows in tables:
        score_tables(trained_project, latest=rows)

    periods = evaluate_outcomes(trained_project, pd.concat(tables)).slices

    assert [period.evaluation.rows for period in periods] == [300, 300]


def test_scoring_deletes_expired_predictions(trained_project):
    score_tables(trained_project, february=make_month(2))
    [recent_path] = (trained_project.store.root / "predictions").iterdir()
    expired_path = recent_path.copy(recent_path.with_name("2001" + recent_path.name[4:]))

    score(trained_project.config)

    assert recent_path.exists()
    assert not expired_path.exists()


@pytest.mark.parametrize("positive", [None, "left", "fraud"])
@pytest.mark.slow
def test_accepted_class_that_the_version_lacks_is_left_out(scored_project, positive):
    rows = make_month(2)
    expected = evaluate_outcomes(scored_project, rows[5:]).slices[0].evaluation.confusion
    rows.loc[:4, "churn"] = ["Fraud", "fraud", "scam", "fraud", "fraud"]
    with pytest.raises(InputError, match=r"'Fraud'.*data\.accept_classes"):
        evaluate_outcomes(scored_project, rows)
    data = {"accept_classes": ["fraud"], "classes": {"scam": "fraud"}, "positive": positive}
    scored_project.configure(data=data)

    result = evaluate_outcomes(scored_project, rows)

    assert result.slices[0].evaluation.confusion == expected
    assert any(note.startswith("5 predictions are left out") for note in result.notes)


@pytest.mark.parametrize("columns", [["customer", "churn"], ["customer", "day", "churn"]])
@pytest.mark.slow
def test_positives_only_are_rejected_until_a_default_completes_them(scored_project, columns):
    months = (1, 2, 3) if "day" in columns else (3,)
    rows = pd.concat(map(make_month, months))[columns]
    expected = evaluate_outcomes(scored_project, rows)
    positives = rows[rows.churn == "left"]
    scored_project.configure(data={"positive": "left"})
    with pytest.raises(InputError, match=r"only the positives.*default_outcome to 'stayed'"):
        evaluate_outcomes(scored_project, positives)
    assert evaluate_outcomes(scored_project, positives[:2]).slices
    scored_project.configure(data={"positive": None}, evaluate={"default_outcome": "stayed"})

    actual = evaluate_outcomes(scored_project, positives)

    assert (actual.slices, actual.promise) == (expected.slices, expected.promise)


@pytest.mark.slow
def test_latest_positives_are_left_out_while_their_negatives_are_missing(scored_project):
    complete = pd.concat([make_month(1), make_month(2)])
    expected = evaluate_outcomes(scored_project, complete)
    positives = make_month(3).query("churn == 'left'")
    scored_project.configure(data={"positive": "left"})

    actual = evaluate_outcomes(scored_project, pd.concat([complete, positives]))

    assert [period.period for period in actual.slices] == ["2026-01", "2026-02"]
    assert actual.promise == expected.promise
    assert any(f"latest {len(positives)} outcomes are left out" in note for note in actual.notes)


@pytest.mark.slow
def test_predictions_within_default_after_are_left_out_with_their_positives(scored_project):
    rows = pd.concat([make_month(2), make_month(3)])
    positives = rows[rows.churn == "left"]
    days_since_february = (pd.Timestamp.now() - pd.Timestamp("2026-02-15")).days
    settings = {"default_outcome": "stayed", "default_after": f"{days_since_february}d"}
    scored_project.configure(evaluate=settings)
    periods = evaluate_outcomes(scored_project, positives).slices
    assert [period.period for period in periods] == ["2026-01", "2026-02"]

    scored_project.configure(evaluate={"default_after": "100y"})
    with pytest.raises(InputError, match="No prediction is older"):
        evaluate_outcomes(scored_project, positives)


@pytest.mark.slow
def test_default_hides_neither_unmatched_ids_nor_a_misspelled_class(scored_project):
    positives = make_month(2).query("churn == 'left'")
    scored_project.configure(evaluate={"default_outcome": "staid"})
    with pytest.raises(InputError, match=r"evaluate\.default_outcome: 'staid' is not a class"):
        evaluate_outcomes(scored_project, positives)
    with pytest.raises(InputError, match="none of its outcomes has the id"):
        evaluate_outcomes(scored_project, positives.assign(customer=positives.customer + "X"))
