"""Build the Network section of a training report: the arcs that matter, and what is left out."""

from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.prediction.explanations.effect_summary import MAX_DIAGRAM_COLUMNS, EffectSummary
from bayes_tasks.prediction.model import Model
from bayes_tasks.reports.document import Block, Diagram, Section, Text, build_truncated_table

MAX_DIAGRAM_DEPENDENCES = 10
MAX_LISTED_ARCS = 40


def build_network_section(model: Model, spec: ClassifierSpec, effects: EffectSummary) -> Section:
    """Return the size of the network of `model`, its diagram, and the arcs' confidence."""
    network = model.classifier.network
    summary = (
        f"{len(network.variables):,} variables, {len(network.dag.edges):,} arcs and "
        f"{network.free_parameter_count:,} free parameters."
    )
    if not model.classifier.is_single_network:
        summary += " It gives likelihoods, and answers queries about other columns."
    blocks: list[Block] = [Text(text=summary), _build_diagram(model, effects)]
    arc_records = [
        {"From": arc.parent, "To": arc.child, "Confidence": f"{arc.confidence:.0%}"}
        for arc in sorted(spec.arc_confidence, key=lambda arc: -arc.confidence)
    ]
    if arc_records:
        caption = "The fraction of bootstrap samples in which each arc was found."
        blocks += build_truncated_table(arc_records, MAX_LISTED_ARCS, caption, detail=True)
    return Section(title="Network", blocks=blocks)


def _build_diagram(model: Model, effects: EffectSummary) -> Diagram:
    """Return the target and the strongest columns, with the strongest arcs among them.

    A node stands for all of a column's variables: its derived features and its missing indicator.
    """
    input_names = [column.input_name for column in model.schema.variable_columns]
    column_arcs = {
        (input_names[parent], input_names[child])
        for parent, child in list_arcs(model.classifier.network.parents)
        if input_names[parent] != input_names[child]
    }
    target = model.target_name
    columns = effects.columns[:MAX_DIAGRAM_COLUMNS]
    nodes = [target, *(column.name for column in columns)]
    strength_by_arc = {}
    for index, column in enumerate(columns, start=1):
        strength = column.strength / (columns[0].strength or 1)
        if (target, column.name) in column_arcs:
            strength_by_arc[0, index] = strength
        elif (column.name, target) in column_arcs:
            strength_by_arc[index, 0] = strength
    dependences = effects.dependences[:MAX_DIAGRAM_DEPENDENCES]
    for dependence in dependences:
        arc = nodes.index(dependence.parent), nodes.index(dependence.child)
        strength_by_arc[arc] = dependence.information / (dependences[0].information or 1)

    caption = (
        "Each arrow points to a column whose table depends on its origin. A blue one is as wide as "
        "the column's effect, and a grey one as the two columns' dependence within a class."
    )
    column_count = len(model.variables_by_column)
    arc_count = len(set(map(frozenset, column_arcs)))
    omissions = []
    if len(columns) < column_count:
        omissions.append(f"{column_count - len(columns):,} of {column_count:,} columns")
    if omitted_arc_count := arc_count - len(strength_by_arc):
        omissions.append(f"{omitted_arc_count:,} of {arc_count:,} arcs between columns")
    if omissions:
        caption += f" Left out as weaker: {' and '.join(omissions)}."
    if not model.classifier.is_single_network:
        caption = f"This is not the scoring model, but the network nearest to it. {caption}"
    return Diagram(
        nodes=nodes,
        arcs=list(strength_by_arc),
        strengths=list(strength_by_arc.values()),
        focus=0,
        caption=caption,
    )
