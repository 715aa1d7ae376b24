"""A drift that lasts for several runs is one episode, with one event."""

from datetime import date, timedelta
from unittest.mock import patch

import pytest

from bayes_tasks import InputError
from bayes_tasks.batch.drift_episodes import DriftEpisodes
from bayes_tasks.batch.scoring_run import ScoringRun
from bayes_tasks.evaluation.drift import Drift
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from benchmarks.unattended.lender import FIRST_DAY, Lender

MONDAY, TUESDAY = date(2026, 1, 5), date(2026, 1, 6)


def make_run(row_count=500, **p_values):
    drifts = [
        Drift(
            kind="predictions" if subject == "Predictions" else "column",
            subject=subject,
            shift=0.2,
            p_value=p_value,
            change="",
            drifted=p_value < 1e-4,
        )
        for subject, p_value in p_values.items()
    ]
    return ScoringRun(None, [], ScoringStatistics(row_count=row_count), drifts, [])


@pytest.mark.parametrize(
    ("run", "expected_first_days", "needs_event"),
    [
        (make_run(income=0), {"income": MONDAY}, False),
        (make_run(income=0.001), {"income": MONDAY}, False),
        (make_run(row_count=5, income=0.5), {"income": MONDAY}, False),
        (make_run(income=0.5), {}, False),
        (make_run(income=0, Predictions=0), {"income": MONDAY, "Predictions": TUESDAY}, False),
        (make_run(income=0.5, Predictions=0), {"Predictions": TUESDAY}, True),
        (make_run(income=0, debt=0), {"income": MONDAY, "debt": TUESDAY}, True),
    ],
    ids=["again", "borderline", "few rows", "ended", "its effect", "other cause", "other column"],
)
def test_run_after_a_drift_of_income(run, expected_first_days, needs_event):
    episodes = DriftEpisodes.from_run({"income": MONDAY}, run, TUESDAY)
    assert (episodes.first_days, episodes.needs_event) == (expected_first_days, needs_event)


@pytest.mark.slow
def test_continuing_drift_names_its_first_day_and_emits_one_event(tmp_path):
    lender = Lender(tmp_path, method="naive_bayes")

    def score_next_day(income_factor, **settings):
        lender.day += 1
        rows = lender.make_applications(400)
        lender.write_csv("inbox/night.csv", rows.assign(income=rows.income * income_factor))
        return lender.score(lender.make_config(score=settings))

    with lender.simulate_time():
        lender.train_first_model(2000)
        with patch("bayes_tasks.tasks.publishing.emit_event") as emit_event:
            with pytest.raises(InputError, match="is held"):
                score_next_day(0.5, on_drift="hold")
            with pytest.raises(InputError):
                score_next_day(0.5, model="v9")
            continued = score_next_day(0.5)
            assert emit_event.call_count == 1
            assert score_next_day(1).drifted == []
            restarted = score_next_day(0.5)

    first_day = FIRST_DAY.date() + timedelta(1)
    assert continued.drift_since["income"] == first_day
    assert "continuing drift in income" in continued.message
    assert f"since {first_day}" in continued.message
    assert restarted.drift_since["income"] == first_day + timedelta(4)
    assert [call.args[0] for call in emit_event.call_args_list] == ["bayes-tasks.drift"] * 2
