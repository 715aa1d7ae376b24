"""The Prefect automation that marks a run as Crashed when its heartbeats stop."""

from datetime import timedelta

from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

from bayes_tasks.tasks.run_log import warn_on_error

# A run with this tag sends a heartbeat at this interval. The automation ignores other runs.
HEARTBEAT_TAG = "bayes-tasks-heartbeat"
INTERVAL_SECONDS = 30

# The name of the completed state of a training run after which a version awaits a decision.
HELD_BACK_STATE = "HeldBack"

AUTOMATION_NAME = "bayes-tasks: end dead runs"
_TIMEOUT_SECONDS = 3 * INTERVAL_SECONDS
_HEARTBEAT_EVENT = "prefect.flow-run.heartbeat"
# A run in one of these states sends no more heartbeats.
_IDLE_STATES = (
    "Completed",
    HELD_BACK_STATE,
    "Failed",
    "Cancelled",
    "Crashed",
    "TimedOut",
    "Paused",
    "Suspended",
)
_IDLE_EVENTS = {f"prefect.flow-run.{state}" for state in _IDLE_STATES}


def ensure_crash_automation() -> None:
    """Create the automation if the server lacks it. An existing one keeps the user's changes.

    A refusal, as under a quota of Prefect Cloud, is only a warning: runs work without it.
    """
    with (
        warn_on_error("Creating the automation that ends dead runs"),
        get_client(sync_client=True) as client,
    ):
        automations = client.read_automations_by_name(AUTOMATION_NAME)
        if not automations:
            client.create_automation(_build_automation())
        for automation in automations:
            trigger = automation.trigger
            # Without one of these events, it would try to end the runs that finish in that state.
            if isinstance(trigger, EventTrigger) and not trigger.expect >= _IDLE_EVENTS:
                trigger.expect |= _IDLE_EVENTS
                fields = automation.model_dump(exclude={"id", "owner_resource"})
                client.update_automation(automation.id, AutomationCore(**fields))


def _build_automation() -> AutomationCore:
    trigger = EventTrigger.model_validate(
        {
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.id": f"prefect.tag.{HEARTBEAT_TAG}"},
            "after": {_HEARTBEAT_EVENT},
            "expect": {_HEARTBEAT_EVENT, *_IDLE_EVENTS},
            "for_each": {"prefect.resource.id"},
            "posture": Posture.Proactive,
            "within": timedelta(seconds=_TIMEOUT_SECONDS),
        }
    )
    message = (
        f"No heartbeat for {_TIMEOUT_SECONDS} seconds: the process was killed, or its machine "
        "stopped. Completed steps are kept, and the next run resumes from them."
    )
    action = ChangeFlowRunState(name="Crashed", state=StateType.CRASHED, message=message)
    return AutomationCore(name=AUTOMATION_NAME, trigger=trigger, actions=[action])
