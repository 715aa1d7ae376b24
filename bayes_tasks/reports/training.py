"""Build the training report: the model, its performance, its effects and its input columns."""

from collections.abc import Sequence

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.prediction.explanations.effect_summary import EffectSummary
from bayes_tasks.prediction.model import Model
from bayes_tasks.reports.document import (
    Block,
    LineChart,
    Report,
    Section,
    Series,
    Table,
    Text,
    build_truncated_table,
)
from bayes_tasks.reports.sections.effects import build_effects_section
from bayes_tasks.reports.sections.flagging import build_flagging_section
from bayes_tasks.reports.sections.network import build_network_section
from bayes_tasks.reports.sections.performance import build_performance_section
from bayes_tasks.reports.sections.scorecard import build_score_sections

MAX_INFORMATIVE_COLUMNS = 10
MAX_COLUMNS = 2000


def build_training_report(
    model: Model,
    spec: ClassifierSpec,
    evaluation: Evaluation | None,
    effects: EffectSummary,
    run_notes: Sequence[str] = (),
    imputation_trace: Sequence[float] = (),
    title: str = "Training report",
    folds: Evaluation | None = None,
    flag_rate: float | None = None,
) -> Report:
    """Return the report of `model`, which was fitted from `spec`. Empty sections are omitted.

    Args:
        evaluation: The metrics on held-out rows; None if there were none.
        run_notes: Sentences about the run, which open the report.
        imputation_trace: The imputer's objective after each EM iteration.
        folds: The result of cross-validation.
        flag_rate: The value of `classifier.flag_rate`.
    """
    sections = [Section(title="Model", blocks=_build_model_blocks(model, spec, run_notes))]
    if evaluation is not None:
        sections.append(build_performance_section(evaluation, folds))
        sections.append(build_flagging_section(evaluation, flag_rate, model.flag_rates))
    score_section, scorecard_section = build_score_sections(model, effects)
    sections += [score_section, build_effects_section(effects), scorecard_section]
    sections.append(build_network_section(model, spec, effects))
    sections.append(Section(title="Columns", blocks=_build_column_blocks(model, evaluation)))
    convergence_plots = _build_convergence_plots(model, imputation_trace)
    sections.append(Section(title="Convergence", blocks=convergence_plots))
    return Report(title=title, sections=[section for section in sections if section.blocks])


def _build_model_blocks(
    model: Model, spec: ClassifierSpec, run_notes: Sequence[str]
) -> list[Block]:
    classifier = model.classifier
    form = "a single network" if classifier.is_single_network else "several networks, pooled"
    summary = (
        f"{model.target_name!r} is predicted by {classifier.method} ({form}) from "
        f"{len(model.used_variables):,} of {len(model.column_by_variable):,} features."
    )
    blocks: list[Block] = [Text(text=sentence) for sentence in (summary, *run_notes)]
    notes = dict.fromkeys(
        [*model.schema.notes, *spec.selection.notes, *spec.notes, *classifier.notes]
    )
    blocks += [Text(text=note, tone="note") for note in notes if note not in run_notes]
    leaderboard = [
        {
            "Candidate": entry.method,
            "Log loss": entry.log_loss,
            "Standard error": entry.standard_error,
            "Note": entry.note,
        }
        for entry in spec.selection.leaderboard
    ]
    if leaderboard:
        blocks.append(Table.from_records(leaderboard))
    if tradeoff := _describe_ensemble_tradeoff(spec):
        blocks.append(Text(text=tradeoff))
    return blocks


def _describe_ensemble_tradeoff(spec: ClassifierSpec) -> str | None:
    """Compare the ensemble's log loss with the served or the best network's; None without both."""
    losses = {entry.method: entry.log_loss for entry in spec.selection.leaderboard}
    method = spec.method
    if method == "ensemble":
        networks = [name for name in ("scorecard", "discriminative") if name in losses]
        method = min(networks, key=losses.__getitem__, default=method)
    if method == "ensemble" or not {"ensemble", method} <= losses.keys():
        return None
    gain = 1 - losses["ensemble"] / max(losses[method], 1e-12)
    if spec.method == "ensemble":
        return (
            f"The ensemble serves, since its log loss is {gain:.1%} below the network's. To serve "
            f"the network instead, set structure.method to {method}."
        )
    if gain > 0:
        return f"Serving one network costs a little: the ensemble's log loss is {gain:.1%} lower."
    return "Serving one network costs nothing: the ensemble's log loss is no lower."


def _build_column_blocks(model: Model, evaluation: Evaluation | None) -> list[Block]:
    blocks: list[Block] = []
    if evaluation is not None and evaluation.informative:
        informative_columns = evaluation.informative[:MAX_INFORMATIVE_COLUMNS]
        max_score = informative_columns[0].share
        blocks.append(
            Table(
                columns=["Column", "Uncertainty removed"],
                rows=[[column.name, f"{column.share:.1%}"] for column in informative_columns],
                shades=[[0, column.share / max_score] for column in informative_columns],
                caption="The most informative columns, each taken alone.",
                detail=True,
            )
        )
    # Columns that are not features come first, so that a truncated table shows what was excluded.
    columns = sorted(model.schema.columns, key=lambda column: column.role == "feature")
    records = [{"Column": column.name, "What it became": column.decision} for column in columns]
    return blocks + build_truncated_table(records, MAX_COLUMNS)


def _build_convergence_plots(model: Model, imputation_trace: Sequence[float]) -> list[Block]:
    traces = {
        "Fitting the classifier's tables": model.classifier.objective_trace,
        "Fitting the imputation network": imputation_trace,
    }
    return [
        LineChart(
            caption=f"{step}: {len(trace)} iterations. A flat end means convergence.",
            x=list(range(1, len(trace) + 1)),
            series=[Series(values=list(trace))],
            x_title="Iteration",
            y_title="Log posterior",
            from_zero=False,
        )
        for step, trace in traces.items()
        if len(trace) > 1
    ]
