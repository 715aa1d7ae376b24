"""Each fault of the two-year simulation, on a lender that has run for a fortnight."""

import shutil

import pytest

from benchmarks.unattended.faults import LABEL_FAULTS, PROJECT_FAULTS, SCORING_FAULTS
from benchmarks.unattended.lender import Lender


@pytest.fixture(scope="module", params=["tan", "auto"])
def trained_lender(request, tmp_path_factory):
    lender = Lender(tmp_path_factory.mktemp("lender"), method=request.param)
    with lender.simulate_time():
        lender.train_first_model(1500)
        lender.day = 14
        lender.write_csv("labelled/first.csv", lender.make_loans(1500, 14))
        assert lender.retrain().promoted
        assert not lender.score_next_day().drifted + lender.score_next_day().drifted
    return lender


@pytest.fixture
def lender(trained_lender, tmp_path):
    root = shutil.copytree(trained_lender.root, tmp_path / "a lender")
    lender = Lender(root, seed=1, method=trained_lender.method)
    lender.day = trained_lender.day
    with lender.simulate_time():
        yield lender


@pytest.mark.parametrize("fault", SCORING_FAULTS + PROJECT_FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.slow
def test_injected_fault_is_handled(fault, lender):
    assert fault(lender)


@pytest.mark.parametrize("fault", LABEL_FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.slow
def test_label_fault_blocks_promotion(fault, lender):
    lender.day = 30
    lender.write_csv("labelled/second.csv", lender.make_loans(1500, 14))
    assert fault(lender)
    assert lender.store.current().name == "v2"


@pytest.mark.parametrize("leaks", [False, True])
@pytest.mark.slow
def test_leak_is_detected_in_a_column_that_the_holdout_model_never_saw(lender, leaks):
    lender.write_csv("labelled/long ago.csv", lender.make_loans(9000, 200))
    lender.store.promote_version(lender.retrain().version, "test")
    lender.day = 30
    rows = lender.make_loans(1500, 14)
    rows["new"] = lender.rng.integers(2, size=1500)
    rows.loc[leaks & (rows.bad == "yes") & (rows.new == 1), "reminders"] = 3
    lender.write_csv("labelled/second.csv", rows)
    training = lender.retrain()
    assert training.promoted != leaks
    assert ("'reminders' has become too good" in training.why) == leaks
