"""The sequence of checks. One that fails stops only those that depend on it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.classifiers.setting_support import validate_method_settings
from bayes_tasks.config import RunConfig, load_config
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.extras import import_optional_dependency
from bayes_tasks.io.sql.table_writer import check_table_access
from bayes_tasks.io.sql.urls import get_sqlite_path, is_database, is_sqlite, split_table_location
from bayes_tasks.io.write_access import check_write_access
from bayes_tasks.io.writers import is_table_file
from bayes_tasks.network.formats.files import READABLE_FORMATS, get_network_suffix, read_network
from bayes_tasks.prediction.file_scorer import list_output_columns
from bayes_tasks.prediction.model import Model
from bayes_tasks.preflight.sources import (
    CheckWarning,
    check_inbox,
    check_labeled_records,
    check_outcomes,
    validate_class_names,
)
from bayes_tasks.reports.run_summaries import format_count
from bayes_tasks.store.store import Store

SecretLoader = Callable[[Mapping[str, str]], None]


class CheckResult(BaseModel):
    """The result of one check.

    Attributes:
        subject: The setting or the part of the config that was checked.
        status: With `error`, a run would fail.
    """

    subject: str
    status: Literal["ok", "warning", "error"]
    message: str


def run_checks(
    config_path: Path, overrides: dict[str, Any], load_secrets: SecretLoader
) -> list[CheckResult]:
    """Return the results of the checks that apply to the config. Nothing is written.

    Args:
        load_secrets: Makes the config's `secrets` available, or raises InputError.
    """
    try:
        config = load_config(config_path, overrides)
    except InputError as error:
        return [CheckResult(subject="settings", status="error", message=str(error))]
    return _ConfigChecker(config, load_secrets).run_checks()


class _ConfigChecker:
    """The checks of one config. Each returns what it found, or raises what is wrong."""

    def __init__(self, config: RunConfig, load_secrets: SecretLoader) -> None:
        self._config = config
        self._load_secrets = load_secrets
        self._results: list[CheckResult] = []
        self._model: Model | None = None
        self._output_columns: list[str] = []

    def run_checks(self) -> list[CheckResult]:
        config = self._config
        self._run_check("settings", self._check_settings)
        if config.secrets:
            self._run_check("secrets", self._check_secrets)
        if not self._run_check("store", self._check_store):
            return self._results
        store = Store(config.store)
        if config.data.source and config.data.target:
            self._run_check("data.source", lambda: check_labeled_records(config, store))
        self._run_check("model", self._check_model)
        if config.score.source:
            self._run_check("score.source", lambda: check_inbox(self._config, store, self._model))
        if config.score.source or config.score.output:
            self._run_check("score.output", self._check_output)
        if config.evaluate.labels:
            self._run_check("evaluate.labels", lambda: check_outcomes(self._config))
        return self._results

    def _run_check(self, subject: str, check: Callable[[], str]) -> bool:
        """Record the result of `check`, and return whether it is free of errors."""
        try:
            result = CheckResult(subject=subject, status="ok", message=check())
        except CheckWarning as warning:
            result = CheckResult(subject=subject, status="warning", message=str(warning))
        except (InputError, OSError) as error:
            result = CheckResult(subject=subject, status="error", message=str(error))
        self._results.append(result)
        return result.status != "error"

    def _check_settings(self) -> str:
        config = self._config
        if config.data.source:
            config.required("data.target", "--set data.target=COLUMN")
            validate_method_settings(config.structure, config.parameters)
        if config.runner.kind == "dask":
            import_optional_dependency("prefect_dask", "dask", "runner.kind: dask")
        config.validate_schedules()
        return "They are valid."

    def _check_secrets(self) -> str:
        self._load_secrets(self._config.secrets)
        return f"{format_count(len(self._config.secrets), 'Secret block')} can be read."

    def _check_store(self) -> str:
        store = Store(self._config.store)
        version_count = len(store.list_versions())
        check_write_access(store.uri, is_directory=True)
        return f"{store.uri} can be written, and has {format_count(version_count, 'version')}."

    def _check_model(self) -> str:
        config = self._config
        name = config.score.model
        store = Store(config.store)
        if name and get_network_suffix(name) in READABLE_FORMATS:
            target = config.required("data.target", "--set data.target=COLUMN")
            model = Model.from_network(read_network(name), target, config.data)
        elif name or store.current() or not config.data.source:
            version = store.get_version(name)
            version.verify_checksums("model")
            version.validate_target(config.data.target)
            name, model = version.name, version.model
            if not config.data.source:
                config = self._config = config.with_trained_settings(version.config)
        else:
            raise CheckWarning("No version is in service. Scoring fails until one is trained.")
        self._model = model
        validate_class_names(config, model.schema)
        self._output_columns = list_output_columns(model, config.data, config.classifier)
        return f"{name} loads, and the settings apply to it."

    def _check_output(self) -> str:
        output = self._config.output_location
        OutputRegistry(Store(self._config.store)).validate_output(output, [], self._config.sources)
        if is_database(output):
            url, _ = split_table_location(output)
            if is_sqlite(url):
                check_write_access(str(get_sqlite_path(url)), is_directory=False)
            check_table_access(output, self._output_columns)
        elif not check_write_access(output, is_directory=not is_table_file(output)):
            raise CheckWarning(f"{output} can be reached. Only writing would test the permission.")
        return f"{output} can be written."
