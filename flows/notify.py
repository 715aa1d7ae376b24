"""An automation that sends drift, promotions and failed runs to a notification block.

PREFECT_API_URL=http://127.0.0.1:4200/api python flows/notify.py slack-webhook/ops
"""

import sys

import bayes_tasks.flows  # noqa: F401 (keeps Prefect's telemetry off)

# isort: split
from prefect import get_client
from prefect.automations import Automation, EventTrigger, SendNotification


def create_automation(block: str) -> Automation:
    """Create the automation for `block`, a saved block's `type/name` like `slack-webhook/ops`."""
    block_type, name = block.split("/")
    with get_client(sync_client=True) as client:
        document = client.read_block_document_by_name(name, block_type)
    failures = {"prefect.flow-run.Failed", "prefect.flow-run.Crashed"}
    return Automation(
        name="bayes-tasks alerts",
        trigger=EventTrigger(expect={"bayes-tasks.*", *failures}),
        actions=[
            SendNotification(
                block_document_id=document.id,
                subject="{{ event.resource.name }}: {{ event.event }}",
                body="{{ event.resource.get('prefect.state-message') or event.payload }}",
            )
        ],
    ).create()


if __name__ == "__main__":
    print(f"Created the automation {create_automation(sys.argv[1]).name!r}.")
