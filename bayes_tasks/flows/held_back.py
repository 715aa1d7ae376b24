"""The notice that a version is held back, which every run repeats until somebody decides on it."""

import shlex
from contextlib import suppress
from pathlib import Path

from prefect.context import FlowRunContext

from bayes_tasks.batch.status import find_unpromoted_training
from bayes_tasks.config import RunConfig, load_config
from bayes_tasks.core.errors import InputError
from bayes_tasks.flows.form_wording import format_label
from bayes_tasks.store.run_summary import RunSummary
from bayes_tasks.store.store import Store

_TRAINING_FLOWS = ("train", "retrain")


def add_held_back_notice(config: RunConfig, summary: RunSummary, has_form: bool) -> RunSummary:
    """Return `summary` with advice on the version that is held back, if there is one.

    Args:
        has_form: Whether the run belongs to a deployment, beside which there is one of `promote`.
    """
    with Store(config.store).open_ledger() as ledger:
        training = find_unpromoted_training(ledger)
        current = ledger.get_current_version()
    version = summary.held_back_version or (training and training.version)
    if not version:
        return summary
    updates: dict[str, object] = {}
    if training and not summary.held_back_version and summary.flow in _TRAINING_FLOWS:
        updates = {
            "ending": "needs a look",
            "held_back_version": version,
            "message": f"{version} is still held back. {summary.message}",
            "details": [*summary.details, f"{version}: {training.why}"],
        }
    advice = f"decide on {version}, which is held back. "
    if has_form:
        alternative = f", or {current} to keep that" if current else ""
        advice += (
            f"Start a custom run of the promote deployment. In {format_label('version')} enter "
            f"{version} to serve it{alternative}, and give a {format_label('why')}."
        )
    else:
        advice += f"To serve it, run `{_format_promote_command(config, version)}`"
        if current:
            advice += f"; to keep {current}, name that instead"
        advice += "."
    return RunSummary(**dict(summary) | updates | {"advice": [*summary.advice, advice]})


def _format_promote_command(config: RunConfig, version: str) -> str:
    """Return the shell command that promotes `version` in the store of `config`."""
    context = FlowRunContext.get()
    config_path = (context.parameters or {}).get("config") if context else None
    location = ["--store", config.store.uri]
    if isinstance(config_path, str):
        with suppress(InputError):
            # An override may have named another store than the file does.
            is_same_store = load_config(config_path).store == config.store
            location = [str(Path(config_path).resolve()), *([] if is_same_store else location)]
    return shlex.join(["bayes-tasks", "promote", version, *location])
