"""The `promote` flow, and the state and advice of runs while a version is held back."""

import shlex

import pytest
from prefect import get_client

from bayes_tasks import InputError
from bayes_tasks.cli import main
from bayes_tasks.flows import heartbeats, promote, retrain
from bayes_tasks.store.run_summary import list_run_summaries
from tests import serverless_flows
from tests.flows.project import make_customers


@pytest.fixture
def due_project(project):
    """A project in which v1 serves, and whose next retraining is held back."""
    project.configure(structure={"method": "naive_bayes"}, retrain={"promote": "manual"})
    project.write_table("labelled/1.csv", make_customers(300))
    serverless_flows.train(project.config)
    project.write_table("labelled/2.csv", make_customers(300, 1, 1000))
    return project


def read_last_advice(project):
    return " ".join(list_run_summaries(project.store, 1)[0].advice)


def test_runs_are_held_back_until_the_advised_command_is_run(due_project):
    first, second = (retrain(due_project.config, return_state=True) for _ in range(2))
    assert (first.name, first.result().version) == ("HeldBack", "v2")
    assert (second.name, second.result().version) == ("HeldBack", None)
    assert second.message.startswith("v2 is still held back. Nothing to train")
    assert "`" not in first.message
    command = shlex.split(read_last_advice(due_project).split("`")[1])
    assert command == ["bayes-tasks", "promote", "v2", str(due_project.config)]

    assert main(command[1:]) == 0
    assert retrain(due_project.config, return_state=True).name == "Completed"
    assert read_last_advice(due_project) == ""


def test_naming_the_current_version_dismisses_the_held_back_one(due_project):
    serverless_flows.retrain(due_project.config)
    serverless_flows.score(due_project.config)
    assert f"promote v2 --store {due_project.store.uri}`" in read_last_advice(due_project)
    promotion = promote(due_project.config, "v1", why="v2 is no better")
    assert (promotion.version, promotion.is_rollback_active) == ("v1", False)
    serverless_flows.retrain(due_project.config)
    assert read_last_advice(due_project) == ""


def test_trial_is_not_held_back(due_project):
    state = retrain(due_project.config, changes="data.seed=1", return_state=True)
    assert (state.name, state.result().version) == ("Completed", "v2")


def test_rollback_and_release_do_not_wait_for_other_runs(due_project):
    serverless_flows.retrain(due_project.config)
    config, store = due_project.config, due_project.store
    store.promote_version("v2", "test")
    with store.acquire_lock("training"), store.acquire_lock("scoring"):
        rollback = promote(config, " V1 ", why="complaints")
        assert (rollback.version, rollback.previous) == ("v1", "v2")
        assert rollback.is_rollback_active
        assert not promote(config, "", why="resolved", release=True).is_rollback_active
    events = due_project.read_events("rollback", "release")
    assert [(event.version, event.why) for event in events] == [
        ("v1", "complaints"),
        ("v1", "resolved"),
    ]
    for arguments, message in [
        ({}, "No version is named"),
        ({"version": "v9"}, "no version 'v9'"),
        ({"release": True}, "no active rollback"),
    ]:
        with pytest.raises(InputError, match=message):
            promote(config, **arguments)
    assert store.current().name == "v1"


def test_existing_automation_learns_the_held_back_state_and_keeps_its_changes(monkeypatch):
    monkeypatch.setattr(heartbeats, "AUTOMATION_NAME", "of an earlier release")
    with monkeypatch.context() as patches:
        patches.setattr(heartbeats, "_IDLE_EVENTS", {"prefect.flow-run.Completed"})
        patches.setattr(heartbeats, "_TIMEOUT_SECONDS", 600)
        heartbeats.ensure_crash_automation()
    heartbeats.ensure_crash_automation()
    with get_client(sync_client=True) as client:
        (automation,) = client.read_automations_by_name(heartbeats.AUTOMATION_NAME)
    assert "prefect.flow-run.HeldBack" in automation.trigger.expect
    assert automation.trigger.within.total_seconds() == 600
