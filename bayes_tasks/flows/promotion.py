"""The flow that changes the version in service on request."""

from typing import Any

from prefect.runtime import flow_run

from bayes_tasks.config import ConfigLike, load_config
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.run_reporting import publish_run
from bayes_tasks.flows.runtime import session
from bayes_tasks.lifecycle.manual_promotion import Promotion, promote_manually
from bayes_tasks.reports.document import Report
from bayes_tasks.store.run_summary import RunSummary
from bayes_tasks.tasks.publishing import publish_event


@config_flow
def promote(
    config: ConfigLike,
    version: str | None = None,
    why: str | None = None,
    release: bool = False,
    overrides: dict[str, Any] | None = None,
) -> Promotion:
    """Put a version into service, roll back to an earlier one, or release a rollback.

    It does not wait for a training or scoring run. It emits the event `model.promoted` if the
    version in service changes.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        version: Such as `v3`. It is a rollback if a later version has served, and then no training
            replaces it until it is released. Naming the current version dismisses one that is held
            back.
        why: The reason, which is recorded in the ledger.
        release: Whether to end a rollback.
        overrides: Settings by dotted name, such as `{"store": "runs/loans"}`.

    Returns:
        The version in service, the one before it, and whether a rollback is active.

    Raises:
        InputError: If `version` does not exist or is corrupt, or there is no rollback to release.
    """
    run_config = load_config(config, overrides)
    with session(run_config, None) as store:
        promotion = promote_manually(store, version, why, release, flow_run.id)
        details = [f"Reason: {promotion.why}"]
        if promotion.version != promotion.previous:
            publish_event(
                "model.promoted", run_config.name, version=promotion.version, why=promotion.why
            )
            details.append(f"It replaces {promotion.previous or 'no version'}.")
        summary = RunSummary(
            flow="promote", message=promotion.message, version=promotion.version, details=details
        )
        publish_run(run_config, summary, Report(title=run_config.name, sections=[]))
        return promotion
