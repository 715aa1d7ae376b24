"""A node with its parents: the shape and row labels of its table, and ways to build that table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items, suggest_name
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.canonical_tables import make_deterministic_table


class TableRow(NamedTuple):
    """One row of a table in a file. `labels` are the states of the discrete parents."""

    line: int
    labels: Sequence[str]
    values: Sequence[float]


class Family:
    """A child and its parents. In row order, the last discrete parent varies fastest.

    Attributes:
        discrete_parents: The parents whose states label the rows.
        gaussian_parent_names: The parents that have a slope.
        column_count: The number of states, or that of the intercept, the variance and the slopes.
        shape: The cardinalities of `discrete_parents`, followed by `column_count`.
    """

    def __init__(self, child: Variable, parents: tuple[Variable, ...]) -> None:
        self.child = child
        self.parents = parents
        self.discrete_parents = [parent for parent in parents if not parent.is_gaussian]
        self.gaussian_parent_names = [parent.name for parent in parents if parent.is_gaussian]
        self.column_count = child.state_count or 2 + len(self.gaussian_parent_names)
        self.shape = (*[parent.state_count for parent in self.discrete_parents], self.column_count)
        self.row_count = prod(self.shape[:-1])
        self.entry_count = self.row_count * self.column_count

    @property
    def parent_names(self) -> list[str]:
        return [parent.name for parent in self.parents]

    def iterate_row_labels(self) -> Iterator[tuple[str, ...]]:
        """Yield the states of the discrete parents for each row, in row order."""
        return product(*[parent.states for parent in self.discrete_parents])

    def describe_row(self, row_index: int) -> str:
        """Return a phrase that identifies the row at `row_index` in an error message."""
        if not self.discrete_parents:
            return "the table"
        codes = np.unravel_index(row_index, self.shape[:-1])
        assignments = [
            f"{parent.name} = {parent.states[code]}"
            for parent, code in zip(self.discrete_parents, codes, strict=True)
        ]
        return f"the row for {', '.join(assignments)}"

    def build_table_from_flat(self, values: Sequence[float] | Floats) -> Floats:
        """Return the table whose concatenated rows are `values`."""
        if len(values) != self.entry_count:
            raise InputError(
                f"the table has {len(values):,} numbers, but needs {self.entry_count:,}: "
                f"{self.column_count} for each combination of the parents' states."
            )
        return np.array(values, np.float64).reshape(self.shape)

    def build_table_from_nested(self, values: Any) -> Floats:
        """Return `values`, an array or nested lists of `shape` or of (rows, columns), as floats."""
        try:
            table = np.array(values, np.float64)
        except TypeError, ValueError:
            raise InputError("the table is not an array of numbers. Check its nesting.") from None
        if table.shape not in (self.shape, (self.row_count, self.column_count)):
            axes = ", ".join(variable.name for variable in (*self.discrete_parents, self.child))
            raise InputError(
                f"the table has the shape {table.shape}. Give it {self.shape}, for ({axes})."
            )
        return table

    def build_table_from_outcomes(self, codes: Sequence[int]) -> Floats:
        """Return the deterministic table in which row `i` has the state `codes[i]`."""
        if len(codes) != self.row_count:
            raise InputError(
                f"the node lists {len(codes):,} resulting states, but needs {self.row_count:,}: "
                "one for each combination of the parents' states."
            )
        return make_deterministic_table(np.reshape(codes, self.shape[:-1]), self.column_count)

    def build_table_from_rows(
        self, rows: Iterable[TableRow], default: TableRow | None = None
    ) -> Floats:
        """Return the table of `rows`, which may be in any order. `default` fills the other rows."""
        table = np.empty((self.row_count, self.column_count))
        is_filled = np.zeros(self.row_count, bool)
        for row in rows:
            row_index = self._find_row_index(row)
            if is_filled[row_index]:
                message = f"{self.describe_row(row_index)} is given twice. Remove one."
                raise ParseError(row.line, message)
            self._validate_row_length(row)
            table[row_index] = row.values
            is_filled[row_index] = True
        if default is not None:
            self._validate_row_length(default)
            table[~is_filled] = default.values
        elif not is_filled.all():
            raise InputError(f"{self.describe_row(int(is_filled.argmin()))} is missing. Add it.")
        return table.reshape(self.shape)

    def order_slopes(self, slope_by_parent: Mapping[str, float]) -> list[float]:
        """Return the slope of each Gaussian parent; 0 for one that `slope_by_parent` omits."""
        for name in slope_by_parent:
            if name not in self.gaussian_parent_names:
                raise InputError(
                    f"the node has a slope for {name!r:.80}, which is not among its Gaussian "
                    "parents. Correct the name, or list it as a parent."
                )
        return [slope_by_parent.get(name, 0.0) for name in self.gaussian_parent_names]

    def format_nested_rows(self, rows: list[str], separator: str) -> str:
        """Join the formatted `rows`, with one level of parentheses for each discrete parent."""
        for state_count in reversed(self.shape[:-1]):
            starts = range(0, len(rows), state_count)
            rows = [f"({separator.join(rows[start : start + state_count])})" for start in starts]
        return rows[0]

    def _find_row_index(self, row: TableRow) -> int:
        if len(row.labels) != len(self.discrete_parents):
            parent_names = format_items(parent.name for parent in self.discrete_parents)
            raise ParseError(
                row.line,
                f"this row is labelled [{format_items(row.labels)}], but needs one state for each "
                f"parent in [{parent_names}].",
            )
        row_index = 0
        for parent, label in zip(self.discrete_parents, row.labels, strict=True):
            code = parent.code_by_state.get(label)
            if code is None:
                raise ParseError(row.line, _describe_unknown_state(parent, label))
            row_index = row_index * parent.state_count + code
        return row_index

    def _validate_row_length(self, row: TableRow) -> None:
        if len(row.values) != self.column_count:
            message = f"this row has {len(row.values)} numbers, but needs {self.column_count}."
            raise ParseError(row.line, message)


def get_state_code(variable: Variable, state: str) -> int:
    """Return the code of `state` in `variable`, or raise `InputError`."""
    if state not in variable.code_by_state:
        raise InputError(_describe_unknown_state(variable, state))
    return variable.code_by_state[state]


def format_rows(table: Floats, separator: str = " ") -> list[str]:
    """Return each row of `table` as text, with enough digits for an exact round trip."""
    return [separator.join(map(repr, row)) for row in table.reshape(-1, table.shape[-1]).tolist()]


def _describe_unknown_state(variable: Variable, state: str) -> str:
    return f"{variable.name!r} has no state {state!r:.80}. {suggest_name(state, variable.states)}"
