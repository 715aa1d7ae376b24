"""The settings that control how files are read and their values parsed."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from bayes_tasks.core.settings import Settings


def _coerce_to_string(value: Any) -> Any:
    # YAML parses a class called yes or true as a boolean.
    return str(value) if isinstance(value, bool) else value


def _coerce_to_list(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return [value]
    return value or []


CoercedString = Annotated[str, BeforeValidator(_coerce_to_string)]
CoercedStringList = Annotated[list[CoercedString], BeforeValidator(_coerce_to_list)]


class ReadSettings(Settings):
    """Options for reading files. An option that is not set is detected for each file."""

    encoding: str | None = Field(None, description="Encoding of CSV files, such as `cp1252`.")
    delimiter: str | None = Field(None, description="The character between CSV fields, or `tab`.")
    quote: str | None = Field(
        None, max_length=1, description="The character that quotes CSV fields; empty for none."
    )
    sheet: str | None = Field(None, description="The sheet to read in a workbook with several.")
    skip_lines: int | None = Field(None, ge=0, description="Number of lines above the header.")
    header: bool | None = Field(None, description="Whether the first row holds column names.")
    columns: CoercedStringList = Field(
        [], description="Column names, for CSV files without a usable header."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal separator.")
    missing: CoercedStringList = Field(
        [], description="Additional tokens that denote a missing value, such as `-200`."
    )
    missing_in: dict[CoercedString, CoercedStringList] = Field(
        {}, description="Additional missing-value tokens, by column name."
    )
    not_missing: CoercedStringList = Field(
        [], description="Tokens that never denote a missing value, such as `NA`."
    )
    skip_ragged_rows: bool = Field(
        False, description="Skip CSV rows with too few or too many fields instead of failing."
    )
    doubtful_rows: Literal["refuse", "keep", "skip"] = Field(
        "refuse", description="The action for a CSV row that may be a header, a total or a note."
    )

    @property
    def named_columns(self) -> list[str]:
        """The column names that the settings mention, which a header is expected to contain."""
        return [*self.columns, *self.missing_in]

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None
        return encoding and codecs.lookup(encoding).name

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '\r\n"'):
            raise ValueError(f"{delimiter!r} is not a delimiter. Give one character, or `tab`.")
        return delimiter
