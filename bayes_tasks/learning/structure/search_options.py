"""The settings that are common to all structure searches."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bayes_tasks.core.errors import suggest_name
from bayes_tasks.core.settings import Settings
from bayes_tasks.inference.elimination_order import MAX_ELIMINATION_COST
from bayes_tasks.learning.structure.scores import SCORES
from bayes_tasks.network.bayes_net import MAX_TABLE_ENTRIES


def make_choice_validator(choices: Collection[str], setting: str) -> AfterValidator:
    """Return a validator that rejects a value of `setting` that is not among `choices`."""

    def validate_choice(name: str) -> str:
        if name not in choices:
            raise ValueError(f"unknown {setting} {name!r}. {suggest_name(name, choices)}")
        return name

    return AfterValidator(validate_choice)


def _parse_arc(arc: Any) -> Any:
    """Return the two ends of `arc`, which is a pair or a string "parent -> child"."""
    ends = [end.strip() for end in arc.split("->")] if isinstance(arc, str) else arc
    if isinstance(ends, list | tuple) and len(ends) != 2:
        raise ValueError(f"{arc!r} is not an arc. Write [parent, child] or 'parent -> child'.")
    return ends


Arc = Annotated[tuple[str, str], BeforeValidator(_parse_arc)]
Probability = Annotated[float, Field(gt=0, lt=1)]


class SearchOptions(Settings):
    """All settings of a structure search except its method."""

    score: Annotated[str, make_choice_validator(SCORES, "score")] | None = Field(
        None,
        description=f"The score to maximise: {', '.join(f'`{name}`' for name in SCORES)}. The "
        "default is `bic`, but `tan` and `chow_liu` keep their whole tree unless a score is set.",
    )
    prior_size: float = Field(
        1.0,
        gt=0,
        allow_inf_nan=False,
        description="The equivalent sample size of the `bdeu` or `bd` prior, in rows.",
    )
    prior_network: Path | None = Field(
        None, description="The network file whose probabilities are the prior of the `bd` score."
    )
    arc_prior: Probability = Field(
        0.5, description="The prior probability of each arc; below 0.5 favours sparse networks."
    )
    arc_priors: tuple[tuple[str, str, Probability], ...] = Field(
        (), description="The prior probabilities of particular arcs: [parent, child, probability]."
    )
    required: tuple[Arc, ...] = Field(
        (), description="Arcs that must be present: [parent, child] or `parent -> child`."
    )
    forbidden: tuple[Arc, ...] = Field((), description="Arcs that must be absent.")
    tiers: tuple[tuple[str, ...], ...] = Field(
        (),
        description="Groups of variables, causes first: no arc leads from a later group to an "
        "earlier one. Variables in no group are unconstrained.",
    )
    order: tuple[str, ...] = Field(
        (),
        description="Variables with parents before children. Every search obeys it; `k2` and "
        "`from_order` complete it with the target and then the other columns.",
    )
    max_parents: int | None = Field(
        None, ge=0, description="The maximum number of parents of a variable."
    )
    max_cells: int = Field(
        1_000_000,
        ge=1,
        le=MAX_TABLE_ENTRIES,
        description="The maximum number of entries in a variable's table.",
    )
    plan_budget: int | None = Field(
        MAX_ELIMINATION_COST,
        ge=1,
        description="The maximum number of table entries that exact inference may need for a row. "
        "The weakest arcs of a learned network are removed until it fits. Null disables the limit.",
    )
    time_limit: float | None = Field(
        600.0,
        gt=0,
        description="Seconds after which a search returns its best network so far, with a warning. "
        "Null disables the limit.",
    )
    effort: float = Field(
        1.0,
        gt=0,
        allow_inf_nan=False,
        description="A multiplier for the number of iterations of `anneal`, `tabu` and `genetic`.",
    )
    significance: Probability = Field(
        0.001,
        description="The significance level of the independence tests of `tpda` and `from_order`.",
    )
    edges: tuple[Arc, ...] | None = Field(None, description="The arcs, for the method `given`.")
    network: Path | None = Field(
        None, description="A network file that provides the arcs, for the method `given`."
    )
    networks: int = Field(
        10, ge=1, description="The maximum number of networks in model averaging."
    )
    resamples: int = Field(
        50, ge=1, description="The number of bootstrap samples for the confidence of arcs."
    )
    seed: int = Field(0, ge=0, description="The seed of every random choice in the search.")

    @model_validator(mode="after")
    def _require_prior_network_for_bd(self) -> Self:
        if (self.score == "bd") != (self.prior_network is not None):
            raise ValueError(
                "the score 'bd' and prior_network require each other. Set both or neither."
            )
        return self
