"""Build the Effects section of a training report: how each column changes the log odds."""

from collections.abc import Iterator, Sequence

from bayes_tasks.prediction.explanations.effect_summary import (
    MAX_PLOTTED_COLUMNS,
    MISSING_LEVEL_NAME,
    ColumnEffect,
    Curve,
    EffectSummary,
    Level,
)
from bayes_tasks.prediction.explanations.pair_effects import Interaction
from bayes_tasks.reports.document import (
    BarChart,
    Block,
    Chart,
    Color,
    HeatMap,
    Section,
    Series,
    StepChart,
    Table,
    Text,
    format_fraction,
)

MAX_RANKED_COLUMNS = 20
MAX_TABULATED_COLUMNS = 200
MAX_BARS = 12
_Z_90 = 1.645
_CLASS_COLORS: tuple[Color, ...] = ("primary", "secondary", "tertiary")
# The smallest mean contribution to plot, in log odds.
_MIN_PLOTTED_STRENGTH = 0.02


def build_effects_section(summary: EffectSummary) -> Section:
    """Return a ranking of the columns in `summary`, charts of the strongest, and tables of all."""
    if not summary.columns:
        return Section(title="Effects", blocks=[])
    classes = summary.classes
    introduction = (
        f"Effects add to the log odds of {', '.join(map(repr, classes))}. Each is the mean "
        "contribution of the training rows with that value, with a 90% interval. Grey bars show "
        "the fraction of rows."
    )
    blocks: list[Block] = [
        Text(text=introduction, tone="note", detail=True),
        _plot_strengths(summary.columns),
    ]
    for rank, column in enumerate(summary.columns):
        if rank < MAX_PLOTTED_COLUMNS and column.strength >= _MIN_PLOTTED_STRENGTH:
            blocks += _plot_column(column, classes)
    blocks += [_plot_interaction(interaction, classes[0]) for interaction in summary.interactions]
    tabulated = summary.columns[:MAX_TABULATED_COLUMNS]
    note = "Every value and bin of each column, the strongest column first."
    if len(tabulated) < len(summary.columns):
        note += f" These are {len(tabulated):,} of {len(summary.columns):,} columns."
    blocks.append(Text(text=note, tone="note", detail=True))
    for column in tabulated:
        blocks += [_build_table(curve.name, curve.levels, classes) for curve in column.curves]
        if column.codes:
            blocks.append(_build_table(f"{column.name}: strongest codes", column.codes, classes))
        if column.words:
            blocks.append(_build_table(f"{column.name}: strongest words", column.words, classes))
    return Section(title="Effects", blocks=blocks)


def _plot_strengths(columns: Sequence[ColumnEffect]) -> BarChart:
    ranked = columns[:MAX_RANKED_COLUMNS]
    caption = "The columns by the mean size of their contribution."
    if len(ranked) < len(columns):
        caption += f" The {len(ranked)} strongest of {len(columns):,}."
    return BarChart(
        caption=caption,
        labels=[column.name for column in ranked],
        series=[Series(values=[column.strength for column in ranked])],
        axis_title="Log odds",
    )


def _plot_column(column: ColumnEffect, classes: Sequence[str]) -> Iterator[Chart]:
    for curve in column.curves:
        if any(level.fraction for level in curve.levels):
            yield _plot_curve(curve, classes)
    if column.codes:
        caption = f"{column.name}: its strongest codes, of those that enough records have"
        yield _plot_bars(caption, _sort_by_effect(column.codes), classes)
    if words := _sort_by_effect(column.words):
        caption = f"{column.name}: its strongest words, each scored as a text of its own"
        yield _plot_bars(caption, words, classes, "Text score")


def _plot_curve(curve: Curve, classes: Sequence[str]) -> Chart:
    """Plot bins and long ordered lists as steps, and other levels as bars."""
    has_missing = curve.levels[-1].name == MISSING_LEVEL_NAME
    levels = curve.levels
    if curve.edges or (curve.order == "states" and len(levels) - has_missing > MAX_BARS):
        return StepChart(
            caption=curve.name,
            labels=curve.edges or [level.name for level in levels[: len(levels) - has_missing]],
            series=_build_series(levels, classes),
            fractions=[level.fraction or 0 for level in levels],
            y_title="Log odds",
            has_missing=has_missing,
        )
    caption = curve.name
    if curve.order == "none":
        if len(levels) > MAX_BARS:
            caption += f": the {MAX_BARS} most frequent of {len(levels):,} values"
        levels = _sort_by_effect(
            sorted(levels, key=lambda level: -(level.fraction or 0))[:MAX_BARS]
        )
    return _plot_bars(caption, levels, classes)


def _plot_bars(
    caption: str, levels: Sequence[Level], classes: Sequence[str], axis_title: str = "Log odds"
) -> BarChart:
    return BarChart(
        caption=caption,
        labels=[level.name for level in levels],
        series=_build_series(levels, classes),
        axis_title=axis_title,
        fractions=[level.fraction for level in levels if level.fraction is not None],
    )


def _sort_by_effect(levels: Sequence[Level]) -> list[Level]:
    """Return the `levels` that have an effect, in descending effect on the first class."""
    measured = [level for level in levels if set(level.effects) != {None}]
    return sorted(measured, key=lambda level: -(level.effects[0] or 0))


def _build_series(levels: Sequence[Level], classes: Sequence[str]) -> list[Series]:
    """Return a series for each of `classes`, with 90% intervals if `levels` have errors."""
    all_series = []
    for index, (name, color) in enumerate(zip(classes, _CLASS_COLORS, strict=False)):
        effects = [level.effects[index] for level in levels]
        series = Series(name=name if len(classes) > 1 else "", values=effects, color=color)
        if all(level.errors for level in levels):
            for effect, level in zip(effects, levels, strict=True):
                margin = _Z_90 * level.errors[index]
                series.lower.append(None if effect is None else effect - margin)
                series.upper.append(None if effect is None else effect + margin)
        all_series.append(series)
    return all_series


def _plot_interaction(interaction: Interaction, class_name: str) -> HeatMap:
    row_name, column_name = interaction.names
    return HeatMap(
        caption=f"Down: {row_name}. Across: {column_name}. What the pair adds to the log odds of "
        f"{class_name!r}, beyond their own effects.",
        row_labels=interaction.levels[0],
        column_labels=interaction.levels[1],
        values=interaction.effects,
    )


def _build_table(caption: str, levels: Sequence[Level], classes: Sequence[str]) -> Table:
    has_fractions = levels[0].fraction is not None
    rows = []
    for level in levels:
        fraction = [format_fraction(level.fraction or 0)] if has_fractions else []
        effects = ["" if effect is None else f"{effect:+z.2f}" for effect in level.effects]
        rows.append([level.name, *fraction, *effects])
    columns = ["Value", *(["Rows"] if has_fractions else []), *classes]
    return Table(columns=columns, rows=rows, caption=caption, detail=True, is_collapsed=True)
