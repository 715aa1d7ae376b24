"""Build the section on what changed between two versions: metrics, decisions and effects."""

from collections.abc import Sequence

from bayes_tasks.evaluation.effect_changes import EffectChange
from bayes_tasks.evaluation.paired_metrics import PairedMetric
from bayes_tasks.lifecycle.version_comparison import VersionComparison
from bayes_tasks.reports.document import (
    BarChart,
    Block,
    Section,
    Series,
    Table,
    Text,
    build_truncated_table,
    format_fraction,
)
from bayes_tasks.reports.run_summaries import format_percentage
from bayes_tasks.reports.sections.performance import METRICS

COMPARISON_TITLE = "What changed"
_MAX_DECISION_CHANGES = 10
_MAX_PLOTTED_EFFECTS = 4
_MAX_SHADOW_COMPARISONS = 3


def build_comparison_section(comparison: VersionComparison) -> Section:
    """Return the metrics, the changed decisions and the moved effects of `comparison`."""
    blocks = [
        *(Text(text=note, tone="warning") for note in comparison.notes),
        _build_metric_block(comparison),
        *_build_decision_blocks(comparison),
        *_build_effect_blocks(comparison),
    ]
    return Section(title=COMPARISON_TITLE, blocks=blocks)


def build_shadow_section(comparisons: Sequence[VersionComparison]) -> Section:
    """Return the metrics and decisions of versions on trial against those that served."""
    blocks: list[Block] = []
    for comparison in reversed(comparisons[-_MAX_SHADOW_COMPARISONS:]):
        blocks.append(Text(text=f"{comparison.new} on trial, while {comparison.old} served:"))
        blocks += [_build_metric_block(comparison), *_build_decision_blocks(comparison)]
    return Section(title="Shadow", blocks=blocks)


def _build_metric_block(comparison: VersionComparison) -> Block:
    old, new = comparison.old, comparison.new
    if not comparison.metrics:
        return Text(text=f"Too few labelled rows are new to both {old} and {new} to measure them.")
    records = [
        {
            "Metric": METRICS[name][0],
            old: metric.old,
            new: metric.new,
            "Difference": f"{metric.difference.value:+z.4f} ± "
            f"{metric.difference.high - metric.difference.value:.4f}",
            "Better": _name_better_version(comparison, metric, METRICS[name][1] == "higher"),
        }
        for name, metric in comparison.metrics.items()
    ]
    caption = (
        f"{old} and {new} on the same {comparison.rows:,} rows, which neither measured model had "
        "seen. The differences are paired, with 95% intervals."
    )
    if comparison.holdout_versions:
        caption += f" For {' and '.join(comparison.holdout_versions)}, that is the holdout model."
    return Table.from_records(records, caption)


def _name_better_version(
    comparison: VersionComparison, metric: PairedMetric, is_higher_better: bool
) -> str:
    difference = metric.difference
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return comparison.new if (difference.value > 0) == is_higher_better else comparison.old


def _build_decision_blocks(comparison: VersionComparison) -> list[Block]:
    sample = f"{comparison.decision_rows:,} labelled rows"
    if not comparison.decisions:
        return [Text(text=f"No decision changes on {sample}.")]
    total = sum(change.fraction for change in comparison.decisions)
    records = [
        {
            f"{comparison.old} predicts": change.old,
            f"{comparison.new} predicts": change.new,
            "Rows": change.rows,
            "Of all": format_percentage(change.fraction),
        }
        for change in comparison.decisions
    ]
    caption = f"{format_percentage(total)} of the decisions change, on {sample}."
    return build_truncated_table(records, _MAX_DECISION_CHANGES, caption)


def _build_effect_blocks(comparison: VersionComparison) -> list[Block]:
    effects = comparison.effects
    if not effects:
        return [Text(text="No column's effect has moved.")]
    has_several_classes = len({effect.class_name for effect in effects}) > 1
    records = []
    for effect in effects:
        record: dict[str, object] = {"Column": effect.column, "Change": f"{effect.size:.2f}"}
        if has_several_classes:
            record["Class"] = effect.class_name
        if level := max(effect.levels, key=lambda level: level.importance, default=None):
            feature = "" if effect.feature == effect.column else f"{effect.feature}: "
            record["Most at"] = f"{feature}{level.value} ({format_fraction(level.fraction)})"
            record[comparison.old] = f"{level.old:+z.2f}"
            record[comparison.new] = f"{level.new:+z.2f}"
        records.append(record)
    subject = "a class" if has_several_classes else repr(effects[0].class_name)
    caption = (
        f"The effects on the log odds of {subject} that moved most. Change is the root mean square "
        "over the rows. Beside it is the value that moved most, with its fraction of the rows."
    )
    plotted = [effect for effect in effects if effect.levels][:_MAX_PLOTTED_EFFECTS]
    charts = [_plot_effect_change(comparison, effect) for effect in plotted]
    return [Table.from_records(records, caption), *charts]


def _plot_effect_change(comparison: VersionComparison, effect: EffectChange) -> BarChart:
    levels = effect.levels
    return BarChart(
        caption=f"{effect.feature}: its effect on {effect.class_name!r} in both versions",
        labels=[level.value for level in levels],
        series=[
            Series(name=comparison.old, values=[level.old for level in levels], color="muted"),
            Series(name=comparison.new, values=[level.new for level in levels]),
        ],
        axis_title="Log odds",
        fractions=[level.fraction for level in levels],
    )
