"""Build the sections on how a score is made: the formula, a worked record, a scorecard's lines."""

from collections.abc import Sequence
from math import isinf

import numpy as np

from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.explanations.effect_summary import EffectSummary
from bayes_tasks.prediction.explanations.scorecard import (
    BASE_NAME,
    POINTS_PER_LOG_ODDS,
    Condition,
    list_scorecard_lines,
)
from bayes_tasks.prediction.model import Model
from bayes_tasks.reports.document import Block, Section, Table, Text

MAX_LINES = 2000
_MISSING_VALUE = "(missing)"

# The points of each class that has lines, by a line's two conditions.
_PointsByLine = dict[tuple[Condition, Condition], dict[str, float]]


def build_score_sections(model: Model, effects: EffectSummary) -> tuple[Section, Section]:
    """Return the section on how a score is made, and that of the lines, empty for most models."""
    blocks: list[Block] = [Text(text=_describe_formula(effects), detail=True)]
    line_blocks: list[Block] = []
    if model.classifier.method == "scorecard":
        points_by_line: _PointsByLine = {}
        for line in list_scorecard_lines(model, DecisionRule()):
            points_by_line.setdefault((line.condition, line.other), {})[line.class_name] = (
                line.points
            )
        blocks += _build_worked_example(model, points_by_line, effects.classes)
        line_blocks = _build_line_blocks(model, points_by_line, effects.classes)
    return (
        Section(title="How a score is made", blocks=blocks),
        Section(title="Scorecard", blocks=line_blocks),
    )


def _describe_formula(effects: EffectSummary) -> str:
    bases = "; ".join(
        f"{base:+.2f} for {name!r}, a probability of {1 / (1 + np.exp(-base)):.1%}"
        for name, base in zip(effects.classes, effects.bases, strict=True)
    )
    return (
        f"A record's log odds start from the base: {bases}. Each column adds its contribution, as "
        "shown under Effects: +0.7 doubles the odds, and -0.7 halves them. The probability is "
        "1 / (1 + exp(-sum)), before any classifier.class_priors. A missing value is averaged over."
    )


def _build_line_blocks(
    model: Model, points_by_line: _PointsByLine, explained_classes: Sequence[str]
) -> list[Block]:
    classes = _select_classes(points_by_line, explained_classes)
    rows = [
        [_format_line(model, line), *(f"{points[name]:+z.1f}" for name in classes)]
        for line, points in list(points_by_line.items())[:MAX_LINES]
    ]
    note = (
        "Add up the points of the lines that a complete record matches. 20 points double the odds. "
        "`export --output scorecard.csv` writes every line and class, unrounded."
    )
    caption = f"All {len(rows):,} lines"
    if len(rows) < len(points_by_line):
        caption = f"The first {len(rows):,} of {len(points_by_line):,} lines"
    columns = ["Line", *(f"Points for {name}" for name in classes)]
    return [
        Text(text=note, detail=True),
        Table(columns=columns, rows=rows, caption=caption, detail=True, is_collapsed=True),
    ]


def _build_worked_example(
    model: Model, points_by_line: _PointsByLine, explained_classes: Sequence[str]
) -> list[Block]:
    """Return the lines that an invented record matches, and the steps to its probabilities."""
    typical_states = {
        name: _select_typical_state(model, index) for index, name in enumerate(model.schema.order)
    }
    matched = {
        line: points
        for line, points in points_by_line.items()
        if all(_is_satisfied(model, typical_states, condition) for condition in line)
    }
    all_classes = list(next(iter(matched.values())))
    totals = {name: sum(points[name] for points in matched.values()) for name in all_classes}
    classes = _select_classes(points_by_line, explained_classes)
    rows = [
        [_format_line(model, line), *(f"{points[name]:+z.1f}" for name in classes)]
        for line, points in matched.items()
    ]
    rows.append(["Total", *(f"{totals[name]:+z.1f}" for name in classes)])

    odds = {name: np.exp(total / POINTS_PER_LOG_ODDS) for name, total in totals.items()}
    if len(all_classes) == 1:
        [name] = classes
        conclusion = (
            f"The odds of {name!r} are 2^({totals[name]:.1f} / 20) = {odds[name]:.3g}, so its "
            f"probability is {odds[name]:.3g} / (1 + {odds[name]:.3g}) = "
            f"{odds[name] / (1 + odds[name]):.3g}."
        )
    else:
        odds_sum = sum(odds.values())
        probabilities = ", ".join(f"{odds[name] / odds_sum:.3g} for {name!r}" for name in classes)
        conclusion = (
            f"Each class gets 2^(total / 20), divided by the sum of that over all "
            f"{len(all_classes)} classes, {odds_sum:.3g}. The probabilities are {probabilities}."
        )
    caption = (
        "This model is a scorecard, in which 20 points double the odds. An invented record, with "
        "the median or the most frequent value in each column, matches these lines."
    )
    columns = ["Line", *(f"Points for {name}" for name in classes)]
    return [
        Table(columns=columns, rows=rows, caption=caption, detail=True),
        Text(text=conclusion, detail=True),
    ]


def _select_classes(points_by_line: _PointsByLine, explained_classes: Sequence[str]) -> list[str]:
    """Return the classes to show: the one that has lines, or else `explained_classes`."""
    classes = list(next(iter(points_by_line.values())))
    return classes if len(classes) == 1 else list(explained_classes)


def _select_typical_state(model: Model, variable_index: int) -> int:
    """Return the median bin or the most frequent state of a variable; for an indicator, present."""
    if variable_index in model.schema.indicator_indices:
        return 0
    marginal = model.marginals[variable_index]
    if model.schema.variables[variable_index].bin_edges is None:
        return int(marginal.argmax())
    return int(np.searchsorted(marginal.cumsum(), 0.5))


def _is_satisfied(model: Model, state_by_name: dict[str, int], condition: Condition) -> bool:
    """Return whether a complete record whose variables have these states meets `condition`."""
    if condition.value == _MISSING_VALUE:
        return False
    if condition.column not in state_by_name:
        return True
    index = model.schema.order.index(condition.column)
    variable = model.schema.variables[index]
    state = state_by_name[condition.column]
    if condition.lower is None or condition.upper is None:
        [value] = model.schema.decode_values(index, np.array([state])).to_pylist()
        return bool(condition.value == (variable.states[state] if value is None else value))
    if variable.bin_edges is None:
        [number] = parse_numbers(to_string_array([variable.states[state]]), ".")
    else:
        number = (-np.inf, *variable.bin_edges)[state]
    return bool(condition.lower <= number < condition.upper)


def _format_line(model: Model, line: tuple[Condition, Condition]) -> str:
    return " and ".join(_format_condition(model, part) for part in line if part.column is not None)


def _format_condition(model: Model, condition: Condition) -> str:
    """Return text such as `Job = fixed` or `90 <= Income < 110`."""
    name, value, lower, upper = condition
    if name == BASE_NAME and value is None and lower is None:
        return "Base"
    if lower is None or upper is None:
        return f"{name} = {value}"
    schema = model.schema
    index = schema.order.index(str(name))

    def format_bound(bound: float) -> str:
        column = schema.numeric_columns.get(index)
        if column and column.is_date:
            return str(column.format_values(np.array([bound]))[0])
        return f"{bound:.15g}"

    if index in schema.score_indices:
        name = f"score of {name}"
    lower_text = "" if isinf(lower) else f"{format_bound(lower)} <= "
    upper_text = "" if isinf(upper) else f" < {format_bound(upper)}"
    return f"{lower_text}{name}{upper_text}"
