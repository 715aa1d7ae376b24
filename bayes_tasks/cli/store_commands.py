"""The commands that inspect the store or change its current version, without running a flow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bayes_tasks.cli.json_output import print_json
from bayes_tasks.cli.options import ConfigArgument, Flag, JsonOption, StoreOption, build_overrides
from bayes_tasks.core.errors import InputError, format_items
lazy from bayes_tasks.cli.console import print_table
lazy from bayes_tasks.config import RunConfig, load_config
lazy from bayes_tasks.io.writers import is_table_file, write_table
lazy from bayes_tasks.learning.parameters.network_edits import reweight_states
lazy from bayes_tasks.lifecycle.manual_promotion import promote_manually
lazy from bayes_tasks.network.formats.files import (
    READABLE_FORMATS,
    get_network_suffix,
    read_network,
    write_network,
)
lazy from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
lazy from bayes_tasks.prediction.explanations.scorecard import build_scorecard_table
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.store.ledger_rebuild import rebuild_ledger
lazy from bayes_tasks.store.store import Store
lazy from bayes_tasks.store.store_copy import copy_store
lazy from bayes_tasks.store.versions import Manifest
lazy from bayes_tasks.tasks.publishing import publish_command_event
lazy from bayes_tasks.tasks.secrets import load_secrets

_METRIC_BY_HEADING = {"Log loss": "log_loss", "AUC": "auc", "Accuracy": "accuracy"}
_MAX_LISTED_INPUTS = 2


def list_models(
    config: ConfigArgument = None, /, *, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """List the stored versions with their held-out metrics."""
    model_store = _open_store(config, store)
    with model_store.open_ledger() as ledger:
        current_name = ledger.get_current_version()
        is_rollback_active = ledger.is_rollback_active()
    manifests = [version.manifest for version in model_store.list_versions()]
    if as_json:
        print_json(
            {
                "current": current_name,
                "is_rollback_active": is_rollback_active,
                "versions": manifests,
            }
        )
        return
    current_label = "current, held" if is_rollback_active else "current"
    rows: list[dict[str, object]] = [
        {
            "Version": manifest.version,
            "Trained (UTC)": manifest.created[:16].replace("T", " "),
            "Method": manifest.method,
            "Rows": manifest.rows,
            "Tested on": _describe_test_rows(manifest),
            **{heading: manifest.metrics.get(key) for heading, key in _METRIC_BY_HEADING.items()},
            "": current_label if manifest.version == current_name else "",
        }
        for manifest in manifests
    ]
    _print_rows(rows, f"{model_store.uri} holds no model yet.")
    if len(rows) > 1:
        print("Each version was tested on its own rows. `compare` measures two on the same rows.")


def promote_version(
    version: str | None = None,
    config: ConfigArgument = None,
    /,
    *,
    store: StoreOption = None,
    release: bool = False,
    why: str | None = None,
) -> None:
    """Make a version current. A rollback to an older one lasts until it is released.

    Args:
        version: Such as v3. It may also follow the config.
        release: End a rollback, so that training may replace the current version again.
        why: The reason, which is recorded in the ledger.
    """
    if version and version.lower().endswith((".yaml", ".yml")):
        # The config came first.
        second_argument = str(config) if config else None
        config = Path(version)
        version = second_argument
    model_store = _open_store(config, store)
    promotion = promote_manually(model_store, version, why, release)
    print(promotion.message)
    if promotion.version != promotion.previous:
        _publish_promotion_event(model_store, promotion.why)


def show_history(
    config: ConfigArgument = None, /, *, store: StoreOption = None, last: int = 30
) -> None:
    """Show the ledger: every training, promotion, scoring and failure.

    Args:
        last: The number of most recent events to show; 0 shows all.
    """
    model_store = _open_store(config, store)
    rows: list[dict[str, object]] = []
    with model_store.open_ledger() as ledger:
        for event in ledger.list_events(limit=last if last > 0 else None):
            input_names = [Path(entry.path).name for entry in ledger.list_entries(event)]
            rows.append(
                {
                    "Time (UTC)": event.time[:19].replace("T", " "),
                    "Event": event.kind,
                    "Version": event.version,
                    "Inputs": format_items(input_names, _MAX_LISTED_INPUTS),
                    "Why": event.why,
                }
            )
    _print_rows(rows, f"The ledger of {model_store.uri} has no events yet.")


def restore_ledger(config: ConfigArgument = None, /, *, store: StoreOption = None) -> None:
    """Rebuild a lost or corrupt ledger from the store's journal and versions."""
    model_store = _open_store(config, store)
    with model_store.acquire_lock("training"), model_store.acquire_lock("scoring"):
        print(*rebuild_ledger(model_store.location), sep="\n")
    if current := model_store.current():
        print(f"{current.name} is in service.")
    elif model_store.list_versions():
        print("No version is in service. Choose one with `models` and `promote`.")


def copy_to_new_store(source: str, target: str, /, *, ledger: str | None = None) -> None:
    """Copy a store's versions, ledger and predictions to a new directory or bucket.

    Args:
        source: The directory or URL of a store.
        target: A new directory, or s3://bucket/name.
        ledger: The PostgreSQL database for the new store's ledger.
    """
    target_store = Store(load_config({"store": target, "ledger": ledger}).store)
    print(copy_store(_open_store(None, Path(source)), target_store))


def export_network(
    config: ConfigArgument = None,
    /,
    *,
    output: Path,
    model: str | None = None,
    nearest: Flag = False,
    store: StoreOption = None,
) -> None:
    """Write a network as BIF, XMLBIF, Hugin, GeNIe, YAML, DOT or Mermaid, or a scorecard as CSV.

    Args:
        output: The file to write; its suffix names the format. .csv or .parquet gets the lines
            of a scorecard.
        model: A version or a network file, instead of the current version.
        nearest: For a model of several networks, write the single network nearest to it.
    """
    if model and get_network_suffix(model) in READABLE_FORMATS:
        warnings = write_network(read_network(model), output)
    elif is_table_file(output):
        warnings = []
        write_table(build_scorecard_table(*_load_model_and_rule(config, store, model)), output)
    else:
        warnings = _export_model(*_load_model_and_rule(config, store, model), output, nearest)
    print(f"Wrote {output}.", *warnings, sep="\n")


def load_config_with_secrets(config_path: Path | None, overrides: dict[str, Any]) -> RunConfig:
    """Load a config, and its secrets if its ledger is a database that may need them."""
    config = load_config(config_path, overrides)
    if config.secrets and config.ledger:
        load_secrets(config.secrets)
    return config


def _describe_test_rows(manifest: Manifest) -> str | None:
    if manifest.test_rows is None:
        return None
    period = f", {' to '.join(manifest.test_period)}" if manifest.test_period else ""
    return f"{manifest.test_rows:,} rows{period}"


def _open_store(config_path: Path | None, store_path: Path | None) -> Store:
    if store_path and not config_path:
        return Store(store_path.absolute())
    return Store(load_config_with_secrets(config_path, build_overrides(None, store_path)).store)


def _load_model_and_rule(
    config_path: Path | None, store_path: Path | None, version_name: str | None
) -> tuple[Model, DecisionRule]:
    """Return a version's model, and a rule with the class priors that scoring would apply.

    Those come from the config at `config_path`, or without one from the version's own config.
    """
    version = _open_store(config_path, store_path).get_version(version_name)
    if config_path or not store_path:
        settings = load_config(config_path, build_overrides(None, store_path)).classifier
    else:
        settings = ClassifierSettings.parse(version.config.get("classifier", {}), "classifier")
    prior_settings = ClassifierSettings(class_priors=settings.class_priors)
    return version.model, version.model.build_decision_rule(prior_settings)


def _export_model(model: Model, rule: DecisionRule, output: Path, allow_nearest: bool) -> list[str]:
    """Write the network of `model` to `output`, and return warnings about what the file omits."""
    classifier = model.classifier
    if not (classifier.is_single_network or allow_nearest):
        raise InputError(
            f"This version scores by the {classifier.method} method, which is not one network, so "
            "no file would score as it does. Pass --nearest for the nearest network, or train "
            "with structure.method: discriminative."
        )
    network = reweight_states(classifier.network, classifier.target, rule.prior_ratios)
    network = replace(network, variables=model.schema.export_variables)
    warnings = write_network(network, output, model.target_name)
    if not classifier.is_single_network:
        warnings.append("It is the nearest network, which does not make the same predictions.")
    return warnings


def _publish_promotion_event(store: Store, reason: str) -> None:
    version = store.get_version()
    config_name = version.config.get("name", "default")
    publish_command_event("model.promoted", config_name, version=version.name, why=reason)


def _print_rows(rows: list[dict[str, object]], empty_message: str) -> None:
    if rows:
        print_table(rows)
    else:
        print(empty_message)
