"""A random variable: a name and its states."""

from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Variable:
    """A discrete variable or, with no states, a Gaussian one.

    Attributes:
        name: The variable's name.
        states: The names of its states, in the order of their codes.
        bin_edges: For a binned number, one edge fewer than `states`. State `i` holds
            `bin_edges[i - 1] <= x < bin_edges[i]`, and the first and last states are unbounded.
        encoding_rules: Column metadata that network files carry, with further rules that map raw
            values to `states`.
    """

    name: str
    states: tuple[str, ...] = ()
    bin_edges: tuple[float, ...] | None = None
    encoding_rules: str | None = field(default=None, compare=False, repr=False)

    @property
    def state_count(self) -> int:
        return len(self.states)

    @cached_property
    def code_by_state(self) -> dict[str, int]:
        """The index of each state in `states`."""
        return {state: code for code, state in enumerate(self.states)}

    @property
    def is_gaussian(self) -> bool:
        return not self.states
