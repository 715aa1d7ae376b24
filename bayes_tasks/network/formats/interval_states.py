"""Conversion between bin edges and the names of states that represent numeric intervals."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import inf, nextafter

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.binning import format_bin_names

_NUMBER = r"-?inf|-?\d++(?:\.\d++)?(?:E-?\d++)?"
_WEKA_INTERVAL = re.compile(rf"['\\]*+\(({_NUMBER})-({_NUMBER})[\])]['\\]*+")


def make_interval_variable(
    name: str, edges: Sequence[float], labels: Sequence[str] = ()
) -> Variable:
    """Return the variable whose state `i` is the interval `edges[i] <= x < edges[i + 1]`.

    As in Hugin and Netica, a repeated edge makes a state for that single value. A state without an
    entry in `labels` is named after its interval.
    """
    if len(edges) < 2 or (labels and len(labels) != len(edges) - 1):
        raise InputError(
            f"the node has {len(labels)} states and {len(edges)} interval edges. "
            "It needs one more edge than states."
        )
    intervals = list(pairwise(edges))
    if not all(low <= high for low, high in intervals):
        raise InputError("the interval edges must be numbers in increasing order.")
    bin_edges = tuple(nextafter(high, inf) if low == high else high for low, high in intervals[:-1])
    states = tuple(
        label or _format_interval(low, high)
        for label, (low, high) in zip(labels or [""] * len(intervals), intervals, strict=True)
    )
    return Variable(name, states, bin_edges)


def format_number_label(value: float) -> str:
    """Return `value` as a state name, without a trailing `.0`."""
    return repr(value).removesuffix(".0")


def parse_weka_bin_edges(states: Sequence[str]) -> tuple[float, ...] | None:
    """Return the bin edges of `states` like `'(-inf-5.55]'` and `'(5.55-inf)'`, or else None."""
    matches = [_WEKA_INTERVAL.fullmatch(state) for state in states]
    intervals = [(float(match[1]), float(match[2])) for match in matches if match]
    if len(intervals) < max(len(states), 2):
        return None
    edges = [-inf, *(high for _, high in intervals[:-1]), inf]
    if intervals != list(pairwise(edges)) or any(low >= high for low, high in intervals):
        return None
    # Weka's intervals include their upper edge, whereas bins include their lower edge.
    return tuple(nextafter(edge, inf) for edge in edges[1:-1])


def parse_bin_edges_from_states(states: Sequence[str]) -> tuple[float, ...] | None:
    """Return the bin edges of `states` like `< 90`, `90 to 120` and `>= 120`, or else None."""
    edges = [state.rpartition(" ")[2] for state in states[:-1]]
    if not edges or tuple(states) != format_bin_names(edges):
        return None
    try:
        return tuple(map(float, edges))
    except ValueError:
        return None


def _format_interval(low: float, high: float) -> str:
    if low == high:
        return format_number_label(low)
    if low == -inf:
        return f"< {format_number_label(high)}"
    if high == inf:
        return f">= {format_number_label(low)}"
    return f"{format_number_label(low)} to {format_number_label(high)}"
