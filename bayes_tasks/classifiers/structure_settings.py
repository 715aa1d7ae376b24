"""The `structure` section of a config."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bayes_tasks.classifiers.generative_structures import MIXTURE_METHODS, SELECTIVE_METHODS
from bayes_tasks.learning.structure.search import MISSING_VALUE_SEARCHES, SEARCHES, SearchSettings
from bayes_tasks.learning.structure.search_options import make_choice_validator
from bayes_tasks.parsing.read_settings import CoercedString

DISCRIMINATIVE_METHODS = ("scorecard", "discriminative", "ensemble")
METHODS = ("auto", *DISCRIMINATIVE_METHODS, *SELECTIVE_METHODS, *MIXTURE_METHODS, *SEARCHES)
# These accept rows with missing values, and so need no imputation network.
METHODS_WITHOUT_IMPUTATION = frozenset(
    {*DISCRIMINATIVE_METHODS, "selective_nb", *MISSING_VALUE_SEARCHES}
)


class StructureSettings(SearchSettings):
    """How the classifier's structure is found."""

    method: Annotated[str, make_choice_validator(METHODS, "method")] = Field(
        "auto",
        description="The type of classifier, or the search that finds its network: "
        f"{', '.join(f'`{name}`' for name in METHODS)}. `auto` selects "
        "`scorecard` unless `discriminative` or the ensemble is clearly better.",
    )
    monotone: dict[CoercedString, Literal["increasing", "decreasing"]] = Field(
        {},
        description="Numeric columns in which the probability of `data.positive` must be "
        "`increasing` or `decreasing`, whatever the values of the other columns.",
    )
    arc_confidence: bool = Field(
        False, description="Repeat the search on bootstrap samples, and report each arc's support."
    )

    @property
    def arc_constraints(self) -> list[str]:
        """The names of the settings in use that only a directed network can satisfy."""
        list_settings = ("required", "forbidden", "tiers", "order")
        names = [name for name in list_settings if getattr(self, name)]
        if self.max_parents is not None:
            names.append("max_parents")
        return names

    def needs_imputation(self, counted_only: bool) -> bool:
        """Return whether any search needs imputed rows.

        `counted_only` is whether `auto` must select a network that is fitted by counting.
        """
        if self.method == "auto":
            return not self.monotone and (counted_only or bool(self.arc_constraints))
        return self.method not in METHODS_WITHOUT_IMPUTATION

    def expand_derived_features(self, variables_by_column: Mapping[str, Sequence[str]]) -> Self:
        """Return a copy whose arcs name the `variables_by_column` instead of their columns."""

        def expand_names(*names: str) -> tuple[str, ...]:
            return tuple(
                variable for name in names for variable in variables_by_column.get(name, [name])
            )

        def expand_arcs(arcs: Iterable[tuple[Any, ...]]) -> tuple[tuple[Any, ...], ...]:
            return tuple(
                (*endpoints, *attributes)
                for parent, child, *attributes in arcs
                for endpoints in product(expand_names(parent), expand_names(child))
            )

        changes: dict[str, Any] = {
            "tiers": tuple(expand_names(*tier) for tier in self.tiers),
            "order": expand_names(*self.order),
        }
        for setting in ("required", "forbidden", "arc_priors", "edges"):
            if arcs := getattr(self, setting):
                changes[setting] = expand_arcs(arcs)
        return self.model_copy(update=changes)

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        if self.method == "ensemble" and self.arc_constraints:
            raise ValueError(
                f"the ensemble has no arcs for {self.arc_constraints[0]} to constrain. "
                "Remove that setting, or use the method 'auto'."
            )
        if self.method == "auto" and (self.edges is not None or self.network is not None):
            raise ValueError("edges and network specify a fixed structure. Set method to 'given'.")
        if self.monotone and self.method not in ("auto", "scorecard", "discriminative"):
            raise ValueError(
                f"the method {self.method!r} does not support monotone. "
                "Use 'scorecard', 'discriminative' or 'auto'."
            )
        return self
