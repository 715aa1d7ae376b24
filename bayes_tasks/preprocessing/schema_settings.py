"""The settings for the role of each column and for its encoding as a variable."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, model_validator

from bayes_tasks.io.limits import MAX_STATES
from bayes_tasks.parsing.column_names import normalize_column_name
from bayes_tasks.parsing.read_settings import CoercedString, CoercedStringList, ReadSettings

DeclaredType = Literal["category", "number", "gaussian", "date", "code", "text"]


def _validate_bin_edges(edges: list[float]) -> list[float]:
    if not 0 < len(edges) < MAX_STATES or edges != sorted(set(edges)):
        raise ValueError(
            f"{edges!r:.80} are not valid bin edges. List ascending numbers, each once."
        )
    return edges


BinEdges = Annotated[list[FiniteFloat], AfterValidator(_validate_bin_edges)]


class SchemaSettings(ReadSettings):
    """The role of each column, and how it is encoded as a variable."""

    target: CoercedString | None = Field(None, description="The column to predict.")
    id: CoercedStringList = Field(
        [], description="Columns that identify a record; copied to the output."
    )
    exclude: CoercedStringList = Field([], description="Columns that the model ignores.")
    keep: CoercedStringList = Field(
        [],
        description="Columns to copy to the output; not learned from unless they are in `types`.",
    )
    group: CoercedStringList = Field(
        [], description="Rows with equal values in these columns share a split. Default: `id`."
    )
    time: CoercedString | None = Field(
        None, description="A date column: the latest rows are held out."
    )
    weight: CoercedString | None = Field(None, description="The column of row weights.")
    weights_are: Literal["auto", "counts", "relative"] = Field(
        "auto",
        description="`counts` are numbers of records. `relative` weights, such as a survey's, are "
        "scaled to a mean of 1.",
    )
    positive: CoercedString | None = Field(None, description="The positive class.")
    classes: dict[CoercedString, CoercedString] = Field(
        {}, description="A mapping from other labels in the target column to their classes."
    )
    types: dict[CoercedString, DeclaredType] = Field(
        {}, description="The types of columns whose inferred type is wrong, or that were left out."
    )
    case_sensitive: CoercedStringList = Field(
        [], description="Columns whose states may differ only by case."
    )
    binning: Literal["mdl", "quantile", "gaussian"] = Field(
        "mdl",
        description="Bin numbers where the class changes, at quantiles, or not at all.",
    )
    bins: int = Field(8, ge=2, le=1000, description="The number of quantile bins.")
    max_bins: int = Field(32, ge=2, le=1000, description="The maximum number of bins for `mdl`.")
    cuts: dict[CoercedString, BinEdges] = Field(
        {}, description="Fixed bin edges for numeric columns, such as `{age: [25, 40, 65]}`."
    )
    min_state_rows: int = Field(
        5, ge=1, description="States with fewer rows, and under 1% of the rows, are pooled."
    )
    max_states: int = Field(
        200,
        ge=2,
        le=MAX_STATES,
        description="The maximum number of states of a feature; rarer ones are pooled.",
    )
    indicators: bool = Field(
        True, description="Add a missing indicator where missing values predict the target."
    )

    @property
    def roles(self) -> dict[str, list[str]]:
        """The names of the columns that are not features, by the setting that lists them."""
        single_names = {"target": self.target, "weight": self.weight, "time": self.time}
        roles = {role: [] if name is None else [name] for role, name in single_names.items()}
        roles |= {"id": self.id, "group": self.group, "exclude": self.exclude}
        # A kept column that also has another role, or a type, is governed by that.
        assigned_keys = {
            normalize_column_name(name)
            for names in (*roles.values(), self.declared_types)
            for name in names
        }
        kept_names = [
            name for name in self.keep if normalize_column_name(name) not in assigned_keys
        ]
        return roles | {"keep": kept_names}

    @property
    def declared_types(self) -> dict[str, DeclaredType]:
        """`types`, with `number` for each column in `cuts`."""
        return {**dict.fromkeys(self.cuts, "number"), **self.types}

    @property
    def date_format(self) -> str | None:
        """The preferred `strptime` format of dates, which only a config's `data` section has."""
        return None

    @property
    def named_columns(self) -> list[str]:
        role_names = [name for names in self.roles.values() for name in names]
        return [*super().named_columns, *role_names, *self.declared_types]

    @model_validator(mode="after")
    def _validate_target_role(self) -> Self:
        """Reject a `target` that also has another role."""
        if not self.target:
            return self
        target_key = normalize_column_name(self.target)
        for role, names in self.roles.items():
            if role != "target" and target_key in map(normalize_column_name, names):
                raise ValueError(f"the target {self.target!r} is also under `{role}`. Remove it.")
        return self

    @model_validator(mode="after")
    def _validate_cut_columns(self) -> Self:
        """Reject a column in `cuts` that has a role, or a type other than `number`."""
        conflicts = {
            normalize_column_name(name): f"`{role}`"
            for role, names in self.roles.items()
            for name in names
        }
        for name, declared_type in self.types.items():
            if declared_type != "number":
                conflicts[normalize_column_name(name)] = f"`types` as {declared_type}"
        for name in self.cuts:
            if conflict := conflicts.get(normalize_column_name(name)):
                raise ValueError(f"{name!r} is under `cuts` and {conflict}. Remove one of the two.")
        return self
