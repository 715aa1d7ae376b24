"""The settings of the `data` section of a config."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from bayes_tasks.ingestion.time_axis import Duration
from bayes_tasks.parsing.read_settings import CoercedStringList
from bayes_tasks.preprocessing.schema_settings import SchemaSettings


class DataSettings(SchemaSettings):
    """The source of the labelled records, the roles of their columns, and the split fractions."""

    source: str | None = Field(
        None, description="A file, directory, glob, URL or database of labelled records."
    )
    query: str | None = Field(None, description="The SQL that selects them from a database.")
    mode: Literal["append", "snapshot", "latest"] | None = Field(
        None,
        description="Whether each file adds records, the newest replaces the rest, or the latest "
        "label of each id wins.",
    )
    time_format: str | None = Field(
        None,
        description="The format of dates, such as `%d/%m/%Y`, where it is ambiguous.",
    )
    segments: CoercedStringList = Field(
        [], description="Columns by whose values to report metrics. Their roles do not change."
    )
    label_delay: Duration | None = Field(
        None, description="Rows this close to the latest time are too recent to have a label."
    )
    accept_classes: list[str] = Field(
        [], description="Classes that may be new, or may share no file with the others."
    )
    test_share: float = Field(0.2, ge=0, le=0.45, description="The fraction of rows to test on.")
    validation_share: float = Field(
        0.15, ge=0, le=0.45, description="The fraction of rows on which `auto` selects a model."
    )
    seed: int = Field(0, ge=0, description="The random seed of the split.")

    @model_validator(mode="after")
    def _validate_required_columns(self) -> Self:
        """Reject `label_delay` without `time`, and the mode `latest` without `id`."""
        if self.label_delay and not self.time:
            raise ValueError("label_delay needs data.time. Name the column that dates each row.")
        if self.mode == "latest" and not self.id:
            raise ValueError(
                "mode 'latest' needs data.id. Name the column that identifies a record."
            )
        return self

    @property
    def date_format(self) -> str | None:
        return self.time_format

    @property
    def group_columns(self) -> Sequence[str]:
        """The columns whose values define a group: `group`, or else `id`."""
        return self.group or self.id

    @property
    def passthrough_columns(self) -> list[str]:
        """The columns that scoring copies to its output: `id` and `keep`."""
        return list(dict.fromkeys([*self.id, *self.keep]))

    def without_target(self) -> Self:
        """Return a copy that excludes `target`, for steps whose output must not leak it."""
        changes: dict[str, Any] = {
            "target": None,
            "positive": None,
            "classes": {},
            "label_delay": None,
            "exclude": [*self.exclude, self.target] if self.target else [*self.exclude],
        }
        return self.model_copy(update=changes)
