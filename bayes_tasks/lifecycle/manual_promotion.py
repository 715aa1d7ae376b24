"""A person's decision to promote a version, to roll back to one, or to release a rollback."""

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.store.store import Store

_DEFAULT_REASON = "Requested by hand."


class Promotion(StoredModel):
    """The result of the `promote` flow.

    Attributes:
        version: The version in service afterwards.
        previous: The version that was in service before; None if there was none.
        is_rollback_active: Whether training is now kept from replacing `version`.
        why: The reason that the ledger has recorded.
        message: The one-line summary.
    """

    version: str
    previous: str | None
    is_rollback_active: bool
    why: str
    message: str


def promote_manually(
    store: Store, version: str | None, reason: str | None, release: bool, run_id: str | None = None
) -> Promotion:
    """Put `version`, if it is given, in service. With `release`, leave no rollback active.

    Args:
        reason: The reason for the ledger.
        run_id: The id of the Prefect flow run, for the ledger.
    """
    version = version and version.strip()
    if not (version or release):
        raise InputError("No version is named. Name one, such as v3, or pass --release.")
    reason = (reason or "").strip() or _DEFAULT_REASON
    with store.open_ledger() as ledger:
        previous_name = ledger.get_current_version()
    is_rollback = bool(version and store.promote_version(version, reason, run_id) == "rollback")
    is_released = release and (is_rollback or not version)
    if is_released:
        store.release_rollback(reason, run_id)

    name = store.get_version().name
    sentences = [f"{name} is in service."]
    if is_released:
        sentences.append(f"Training may replace {name} again.")
    elif is_rollback:
        sentences.append("No training will replace it until you run `promote --release`.")
    return Promotion(
        version=name,
        previous=previous_name,
        is_rollback_active=is_rollback and not is_released,
        why=reason,
        message=" ".join(sentences),
    )
