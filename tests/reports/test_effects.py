"""The sections on how a score is made: effects, their order, heat maps and the worked record."""

import re

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from bayes_tasks.data.dataset import Dataset
from bayes_tasks.prediction.explanations.effect_summary import summarize_effects
from bayes_tasks.reports.sections.effects import build_effects_section
from bayes_tasks.reports.sections.scorecard import build_score_sections
from tests.model_factories import get_loan_model, simulate_loans, train_model

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun"]


def summarize(model, table):
    return summarize_effects(model, Dataset(model.schema.variables, [model.schema.encode(table)]))


def find_blocks(model, table, kind):
    blocks = build_effects_section(summarize(model, table)).blocks
    return {block.caption: block for block in blocks if block.kind == kind}


def test_base_and_tabulated_effects_add_up_to_the_probability():
    table = simulate_loans(1500).drop_null()
    model = train_model(table, "naive_bayes", positive="bad")
    summary = summarize(model, table)
    tables = find_blocks(model, table, "table")
    partition = model.schema.encode(table)
    log_odds = np.full(table.num_rows, summary.bases[0])
    for name, effect_table in tables.items():
        index = model.schema.order.index(name)
        states = model.schema.variables[index].states
        effects = {row[0]: float(row[2]) for row in effect_table.rows}
        assert sorted(effects) == sorted(states)
        log_odds += np.array([effects[state] for state in states])[partition.codes[index]]
    expected = model.classifier.predict_proba(partition)[:, model.classes.index("bad")]
    assert_allclose(log_odds, logit(expected), atol=0.03)


def test_gaussian_column_has_an_effect_for_each_range():
    model = get_loan_model("naive_bayes", binning="gaussian")
    chart = find_blocks(model, simulate_loans(1000), "step_chart")["Income"]
    assert len(chart.labels) == 9
    assert (np.diff(chart.series[0].values[:10]) < 0).all()


def test_months_and_counts_keep_their_order_and_each_frequent_class_has_effects():
    rng = np.random.default_rng(0)
    months, children = rng.integers(6, size=(2, 3000))
    scores = np.column_stack([1 + months % 2, 1 + children % 3 / 2, [1] * 3000, [-1] * 3000])
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    table = pa.table(
        {"y": np.array(list("abcd"))[labels], "month": np.array(MONTHS)[months], "n": children}
    )
    charts = find_blocks(train_model(table, "naive_bayes", target="y"), table, "bar_chart")
    assert charts["month"].labels == MONTHS
    assert charts["n"].labels == list("012345")
    effects = {series.name: series.values for series in charts["month"].series}
    assert sorted(effects) == ["a", "b", "c"]
    assert effects["a"][1] - effects["a"][0] == pytest.approx(1, abs=0.3)
    assert effects["b"][1] < effects["b"][0]


def test_heat_map_covers_every_value():
    rng = np.random.default_rng(0)
    shops = rng.choice(40, 8000, p=np.arange(20, 60) / np.arange(20, 60).sum())
    is_online = rng.random(8000) < 0.5
    labels = rng.random(8000) < expit(3 * (shops >= 36) * (2 * is_online - 1))
    table = pa.table({"y": labels, "shop": [f"s{shop}" for shop in shops], "online": is_online})
    model = train_model(table, "tan", target="y", positive="true", types={"shop": "category"})
    [heat_map] = find_blocks(model, table, "heat_map").values()
    assert len(heat_map.row_labels) == 24
    assert heat_map.row_labels[-1] == "(17 rarer values)"
    assert heat_map.values[heat_map.row_labels.index("s39")][1] > 1.5


@pytest.mark.slow
@pytest.mark.parametrize("target", ["Status", "Home"])
def test_worked_record_has_the_probability_that_the_model_gives_it(target):
    table = simulate_loans(1200)
    model = train_model(table, "scorecard", target=target)
    _, lines, conclusion = build_score_sections(model, summarize(model, table))[0].blocks
    record = {name: table[name].drop_null()[0].as_py() for name in table.column_names}
    conditions = [part for row in lines.rows[1:-1] for part in row[0].split(" and ")]
    for condition in reversed(conditions):
        if match := re.fullmatch(r"(\w+) = (\w+)", condition):
            record[match[1]] = match[2]
        else:
            lower, name, upper = re.fullmatch(
                r"(?:(\S+) <= )?(\w+)(?: < (\S+))?", condition
            ).groups()
            record[name] = float(lower or float(upper or 1) - 1)
    partition = model.schema.encode(pa.Table.from_pylist([record]))
    [probabilities] = model.classifier.predict_proba(partition)
    for index, heading in enumerate(lines.columns[1:], start=1):
        points = [float(row[index]) for row in lines.rows]
        assert sum(points[:-1]) == pytest.approx(points[-1], abs=0.5)
        expected = probabilities[model.classes.index(heading.removeprefix("Points for "))]
        assert f" {expected:.3g}" in conclusion.text
