"""The base of every settings model."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from bayes_tasks.core.errors import InputError, suggest_name


class Settings(BaseModel):
    """Immutable, validated settings in which an unknown key is an error."""

    # YAML reads a column or class called 2024 as a number.
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    hint = suggest_name(str(key), cls.model_fields)
                    raise ValueError(f"unknown setting {key!r}. {hint}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str = "") -> Self:
        """Validate `values`, and raise the first error as an `InputError`.

        Args:
            values: The settings, as the user gave them.
            origin: The prefix of the error message, such as a config's path.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            setting = ".".join(str(key) for key in detail["loc"])
            if detail["type"] == "value_error":
                cause = str(detail["ctx"]["error"])
            elif detail["type"] == "missing":
                cause = "this setting is required. Add it."
            else:
                cause = f"{detail['msg']}, not {detail['input']!r:.80}."
            raise InputError(": ".join(filter(None, [origin, setting, cause]))) from None
