"""The run config: one YAML file, composed of the settings that each step reads."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    BaseModel,
    ByteSize,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from bayes_tasks.batch.cron_schedule import validate_cron_expression
from bayes_tasks.batch.input_queue import ScoreSettings
from bayes_tasks.batch.status import StoreStatus, read_status
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.settings import Settings
from bayes_tasks.ingestion.time_axis import Duration
from bayes_tasks.io.config_files import read_config_file
from bayes_tasks.io.filesystem import make_absolute, reject_credentials
from bayes_tasks.io.sql.urls import format_table_location, is_database, is_sqlite
from bayes_tasks.learning.clustering import ClusterSettings
from bayes_tasks.lifecycle.retraining_plan import RetrainSettings
from bayes_tasks.network.formats.files import READABLE_FORMATS, get_network_suffix
from bayes_tasks.parsing.read_settings import CoercedString
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.store.location import StoreLocation
from bayes_tasks.store.store import Store
from bayes_tasks.training.training_config import TrainingConfig

# Each setting that may name a database, and the setting that it then requires.
_DATABASE_SETTINGS = {
    "data.source": "data.query",
    "score.source": "score.query",
    "score.output": "score.table",
    "evaluate.labels": "evaluate.query",
}
# The flows that can be scheduled, and the setting for the input of each.
SOURCE_SETTING_BY_FLOW = {
    "retrain": "data.source",
    "score": "score.source",
    "evaluate": "evaluate.labels",
}
# The keys, in any section, whose text is a path or a URL.
_LOCATION_KEYS = ("source", "output", "labels")


class EvaluateSettings(Settings):
    """The source of the outcomes of scored records."""

    labels: str | None = Field(
        None, description="A file, directory, glob, URL or database of ids and outcomes."
    )
    query: str | None = Field(
        None, description="The SQL query that selects the outcomes from a database."
    )
    default_outcome: CoercedString | None = Field(
        None,
        description="The class of a prediction without an outcome, if `labels` lists only the "
        "positives.",
    )
    default_after: Duration | None = Field(
        None,
        description="The time that an outcome takes to arrive, such as `90d`. Younger predictions "
        "are not evaluated. It needs `default_outcome`.",
    )

    @model_validator(mode="after")
    def _validate_default(self) -> Self:
        if self.default_after and not self.default_outcome:
            raise ValueError("default_after needs default_outcome. Name the class to assume.")
        return self


class ScheduleSettings(Settings):
    """The schedules on which `serve` runs the flows."""

    retrain: str | None = Field(None, description="A cron expression, such as `0 1 * * 0`.")
    score: str | None = Field(None, description="A cron expression, such as `0 2 * * *`.")
    evaluate: str | None = Field(None, description="A cron expression, such as `0 6 * * 1`.")
    timezone: str = Field(
        "UTC",
        description="The time zone of the schedules and of `status`, such as `Europe/Berlin`.",
    )

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except ZoneInfoNotFoundError, OSError:
            raise ValueError(
                f"{name!r} is not a time zone. Use an IANA name, such as Europe/Berlin."
            ) from None
        return name

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def cron_expressions(self) -> dict[str, str]:
        """The cron expression of each scheduled flow, by flow name."""
        return self.model_dump(exclude={"timezone"}, exclude_none=True)


class RunnerSettings(Settings):
    """The executor that processes partitions."""

    kind: Literal["threads", "dask"] = Field(
        "threads", description="Threads of this process, or a Dask cluster."
    )
    address: str | None = Field(
        None, description="A Dask scheduler's address. Without one, a local cluster is started."
    )
    workers: int | None = Field(
        None, ge=1, description="The number of worker processes in a local cluster."
    )

    @model_validator(mode="after")
    def _validate_dask_settings(self) -> Self:
        if self.kind != "dask" and (self.address or self.workers):
            raise ValueError("address and workers apply only to Dask. Set kind: dask.")
        return self


class RunConfig(TrainingConfig):
    """All settings of a run. In one that `load_config` returns, every path is absolute."""

    name: str = Field("default", description="The name of runs, artifacts and deployments.")
    # Declared before `store`, whose validator reads it.
    ledger: str | None = Field(
        None, description="A PostgreSQL database for the ledger and locks, instead of files."
    )
    store: StoreLocation = Field(
        "runs",
        validate_default=True,
        description="The directory of the models, ledger and cache, or `s3://bucket/name`.",
    )
    secrets: dict[str, str] = Field(
        {},
        description="The names of Prefect Secret blocks, keyed by the environment variable that "
        "each one sets or by the database URL whose password it holds.",
    )
    cache_limit: ByteSize = Field(
        ByteSize(5_000_000_000), description="The maximum size of the cache."
    )
    cluster: ClusterSettings = ClusterSettings()
    retrain: RetrainSettings = RetrainSettings()
    score: ScoreSettings = ScoreSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    runner: RunnerSettings = RunnerSettings()

    @field_validator("store", mode="plain", json_schema_input_type=str)
    @classmethod
    def _parse_store(cls, store: object, info: ValidationInfo) -> StoreLocation:
        """Return the location of `store` with the config's `ledger`."""
        if not isinstance(store, StoreLocation | Path | str):
            raise ValueError(f"expected a directory or s3://bucket/name, not {store!r:.80}.")
        return StoreLocation.from_uri(str(store), info.data.get("ledger"))

    @field_serializer("store")
    def _serialize_store(self, store: StoreLocation) -> str:
        return store.uri

    @model_validator(mode="after")
    def _validate_ledger(self) -> Self:
        if self.ledger and (not is_database(self.ledger) or is_sqlite(self.ledger)):
            raise ValueError("ledger must be a PostgreSQL URL, such as postgresql://host/name.")
        for name in filter(None, [self.ledger, *self.secrets]):
            reject_credentials(name)
        if self.store.bucket_url and not self.ledger:
            raise ValueError(
                f"the store {self.store.bucket_url} is a URL, so its ledger and locks need a "
                "database. Add `ledger: postgresql://host/name`, or give a directory."
            )
        return self

    @model_validator(mode="after")
    def _validate_time_settings(self) -> Self:
        if not self.data.time and (self.retrain.window or self.retrain.half_life):
            raise ValueError("retrain.window and half_life need data.time. Name that column.")
        if self.data.time and self.classifier.folds:
            raise ValueError("random folds would mix past and future. Remove classifier.folds.")
        return self

    @model_validator(mode="after")
    def _validate_database_settings(self) -> Self:
        for location_setting, required_setting in _DATABASE_SETTINGS.items():
            location = attrgetter(location_setting)(self)
            required_value = attrgetter(required_setting)(self)
            if is_database(location) and not required_value:
                raise ValueError(
                    f"{location_setting} is a database, so it needs {required_setting}. Add it."
                )
            if required_value and location and not is_database(location):
                raise ValueError(
                    f"{required_setting} is for a database, but {location_setting} is not one. "
                    "Write a URL such as postgresql://host/name or sqlite:///file.db, or remove "
                    f"{required_setting}."
                )
        if self.score.table and not self.score.output:
            raise ValueError("score.table needs score.output. Name the database there.")
        return self

    @property
    def output_location(self) -> str:
        """The directory, file or database table to which posteriors are written."""
        output = self.score.output or self.store.get_path("posteriors")
        return format_table_location(output, self.score.table) if self.score.table else output

    @property
    def classifier_requirements(self) -> tuple[bool, bool]:
        """Whether the classifier must be updatable, and whether it must be a single network."""
        return self.retrain.method == "update", self.classifier.intervals is not None

    @property
    def training_digest(self) -> str:
        """A digest of the settings that affect a model, and of the files that they name.

        Versions store it, so a change to its structure would make every store retrain.
        """
        data_settings = self.data.model_copy(
            update={"source": None, "segments": [], "query": None, "keep": self.data.roles["keep"]}
        )
        retrain_settings = self.retrain.recency, self.retrain.fading, self.classifier_requirements
        step_settings = self.impute, self.structure, self.parameters, self.classifier.robust
        return compute_digest(data_settings, retrain_settings, step_settings)

    @property
    def sources(self) -> list[str]:
        """The locations of the user's records, which no output may overwrite."""
        return list(filter(None, [self.data.source, self.score.source, self.evaluate.labels]))

    def validate_schedules(self) -> None:
        """Raise InputError if a schedule is no cron expression, or its flow has no input."""
        for flow_name, expression in self.schedule.cron_expressions.items():
            validate_cron_expression(expression, flow_name)
            setting = SOURCE_SETTING_BY_FLOW[flow_name]
            if not attrgetter(setting)(self):
                raise InputError(f"schedule.{flow_name} is set, but {setting} is not. Add it.")

    def read_status(self) -> StoreStatus:
        """Return the status of this config's store, inbox and schedules."""
        return read_status(
            Store(self.store),
            self.schedule.cron_expressions,
            self.schedule.zone,
            self.score.source,
            self.score.ready_marker,
        )

    def with_trained_settings(self, trained_config: Mapping[str, Any]) -> RunConfig:
        """Return a copy whose `name`, `data` and `classifier` default to `trained_config`'s.

        A run without a config file thus uses the ids and decision rule of a version's training.
        """
        values = self.model_dump(exclude_unset=True)
        values.setdefault("name", trained_config.get("name", self.name))
        for section in ("data", "classifier"):
            values[section] = trained_config.get(section, {}) | values.get(section, {})
        return RunConfig.parse(values)

    def required(self, setting: str, option: str) -> str:
        """Return the value of the dotted `setting`, which this run cannot do without.

        Raises:
            InputError: It is not set. The message suggests the command-line `option`.
        """
        value = attrgetter(setting)(self)
        if value is None:
            raise InputError(f"{setting} is not set. Add it to the config, or pass {option}.")
        return value


ConfigLike = str | Path | dict[str, Any] | RunConfig | None


def load_config(
    config: ConfigLike = None,
    overrides: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> RunConfig:
    """Return a validated config in which every path is absolute.

    Paths in a file are relative to that file; all others, to the working directory.

    Args:
        config: The path of a YAML file, a mapping of the same content, or a `RunConfig`.
        overrides: Values by dotted name, such as `{"structure.method": "tan"}`.
        options: Further overrides, in which None means "not given".

    Returns:
        The config, with `overrides` and `options` applied.

    Raises:
        InputError: If the file cannot be read, or a setting is unknown or invalid.
    """
    if isinstance(config, str | Path):
        path = Path(config).expanduser().resolve()
        file_values = {"name": path.stem} | read_config_file(path)
        config = _parse_config(file_values, path.parent, origin=str(config))
    values = config.model_dump(exclude_unset=True) if isinstance(config, RunConfig) else config
    given_options = {name: value for name, value in (options or {}).items() if value is not None}
    changes = {**(overrides or {}), **given_options}
    for location_setting, required_setting in _DATABASE_SETTINGS.items():
        if changes.get(location_setting) and not is_database(changes[location_setting]):
            # A file replaces the config's database, so its query or table does not apply.
            changes.setdefault(required_setting, None)
    for name, value in changes.items():
        values = _set_nested_value(values, name.split("."), value)
    return _parse_config(values or {}, Path.cwd())


def _parse_config(values: Mapping[str, Any], base_directory: Path, origin: str = "") -> RunConfig:
    """Validate `values` from the file `origin`, and resolve paths against `base_directory`."""
    config = RunConfig.parse(values, origin)
    if "store" not in config.model_fields_set:
        default_store = StoreLocation(Path("runs", config.name), ledger_url=config.ledger)
        config = config.model_copy(update={"store": default_store})
    return _make_paths_absolute(config, base_directory)


def _set_nested_value(values: Any, keys: list[str], value: Any) -> Any:
    """Return a copy of the nested mapping `values` with `value` at the path `keys`."""
    if not keys:
        return str(value) if isinstance(value, Path) else value
    mapping = values if isinstance(values, Mapping) else {}
    key, *nested_keys = keys
    return {**mapping, key: _set_nested_value(mapping.get(key), nested_keys, value)}


def _make_paths_absolute[Section: BaseModel](section: Section, base_directory: Path) -> Section:
    """Return a copy of `section` with each relative path resolved against `base_directory`."""
    changes: dict[str, object] = {}
    for name in section.model_fields_set:
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            changes[name] = _make_paths_absolute(value, base_directory)
        elif isinstance(value, StoreLocation):
            changes[name] = replace(
                value, root=Path(make_absolute(str(value.root), base_directory))
            )
        elif isinstance(value, Path):
            changes[name] = Path(make_absolute(str(value), base_directory))
        elif value and _is_location_setting(name, value):
            changes[name] = make_absolute(value, base_directory)
    return section.model_copy(update=changes)


def _is_location_setting(name: str, value: Any) -> bool:
    if name == "model":
        # It names either a version or a network file.
        return get_network_suffix(value) in READABLE_FORMATS
    return name in _LOCATION_KEYS
