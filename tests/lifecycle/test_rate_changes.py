"""A lasting change of the positive rate is accepted; immature and swapped labels are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.serverless_flows import retrain

pytestmark = pytest.mark.slow

ROW_COUNT = 1500


def make_month(month, intercept):
    """Return customers of `month` in 2026 whose log odds of churn are `intercept` on average."""
    rng = np.random.default_rng(month)
    usage = rng.integers(-2, 3, ROW_COUNT)
    return pd.DataFrame(
        {
            "customer": [f"C{month}-{index}" for index in range(ROW_COUNT)],
            "day": [f"2026-{month:02}-{1 + index % 28:02}" for index in range(ROW_COUNT)],
            "usage": usage,
            "churn": np.where(rng.random(ROW_COUNT) < expit(intercept + usage), "left", "stayed"),
        }
    )


def hide_positives(rows, fraction):
    is_hidden = np.random.default_rng(0).random(len(rows)) < fraction
    return rows.assign(churn=rows.churn.mask(is_hidden, "stayed"))


def retrain_with_month(project, month, rows):
    project.write_table(f"labelled/{month}.csv", rows)
    return retrain(project.config)


@pytest.fixture(params=[{"time": "day"}, {"exclude": ["day"]}], ids=["dated", "undated"])
def monthly_project(project, request):
    """A project whose v1 was trained on three months with an intercept of -1.7."""
    project.configure(data=request.param, structure={"method": "naive_bayes"})
    for month in (1, 2):
        project.write_table(f"labelled/{month}.csv", make_month(month, -1.7))
    retrain_with_month(project, 3, make_month(3, -1.7))
    return project


@pytest.mark.parametrize(("intercept", "held_back_count"), [(0.3, 1), (-3.0, 2)])
def test_lasting_change_is_accepted_and_stays_accepted(monthly_project, intercept, held_back_count):
    months = range(4, 6 + held_back_count)
    trainings = [
        retrain_with_month(monthly_project, month, make_month(month, intercept)) for month in months
    ]
    assert [training.promoted for training in trainings] == [False] * held_back_count + [True, True]
    assert "has lasted since v2" in trainings[held_back_count].why


def test_manual_promotion_accepts_a_change(monthly_project):
    held_back = retrain_with_month(monthly_project, 4, make_month(4, 0.3))
    monthly_project.store.promote_version(held_back.version, "The rise is real.")
    assert retrain_with_month(monthly_project, 5, make_month(5, 0.3)).promoted


def test_one_faulty_month_is_not_confirmed_by_a_normal_one(monthly_project):
    retrain_with_month(monthly_project, 4, make_month(4, 1.5))
    assert "broke" in retrain_with_month(monthly_project, 5, make_month(5, -1.7)).why


def test_change_that_goes_on_growing_holds_back_one_challenger(monthly_project):
    assert not retrain_with_month(monthly_project, 4, make_month(4, -0.6)).promoted
    assert retrain_with_month(monthly_project, 5, make_month(5, 1.5)).promoted


def test_immature_labels_after_a_real_rise_stay_blocked(monthly_project):
    retrain_with_month(monthly_project, 4, make_month(4, 0.3))
    rows = hide_positives(make_month(5, 0.3), 0.85)
    assert "broke" in retrain_with_month(monthly_project, 5, rows).why


def test_change_is_remembered_while_the_training_rates_catch_up(monthly_project):
    """May's rate is within `max_rate_ratio` of April's, but not of that of all training rows."""
    assert retrain_with_month(monthly_project, 4, make_month(4, -1.3)).promoted
    assert retrain_with_month(monthly_project, 5, make_month(5, -0.8)).promoted


def test_swapped_labels_stay_blocked(monthly_project):
    for month in (4, 5, 6):
        rows = make_month(month, -1.7).replace({"left": "stayed", "stayed": "left"})
        assert "broke" in retrain_with_month(monthly_project, month, rows).why


def test_labels_that_are_still_maturing_stay_blocked(monthly_project):
    """Each month reveals a further tenth of the positives of every earlier month."""
    for month in (4, 5, 6, 7):
        for earlier_month in range(4, month + 1):
            rows = hide_positives(
                make_month(earlier_month, -1.7), 0.7 - 0.1 * (month - earlier_month)
            )
            monthly_project.write_table(f"labelled/{earlier_month}.csv", rows)
        assert "broke" in retrain(monthly_project.config).why
