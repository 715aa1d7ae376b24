"""The `query` command, from its arguments to its output."""

import json
from pathlib import Path

import pytest
from cyclopts import App

from bayes_tasks import Network
from bayes_tasks.cli.query_command import query_network
from bayes_tasks.core.errors import InputError

BURGLARY = Path(__file__).parents[2] / "data/networks/burglary.yaml"


@pytest.fixture
def run_query(capsys):
    """A function that runs the command with space-separated `arguments`, and returns stdout."""

    def run_command(arguments, model=BURGLARY):
        app = App(default_command=query_network, result_action="return_value")
        app([str(model), *arguments.split()])
        return capsys.readouterr().out

    return run_command


def parse_answers(output):
    """Return the rows or the value of each answer in the JSON `output`, by question."""
    return {item["question"]: item.get("rows", item.get("answer")) for item in json.loads(output)}


def test_default_query_prints_every_unobserved_variable(run_query):
    output = run_query("--given JohnCalls=True MaryCalls=true")
    assert "P(Burglary | evidence)\n  state  probability\n  True   0.286323\n" in output
    assert "P(Alarm" in output
    assert "P(JohnCalls" not in output
    assert "P(evidence): 0.00209038" in output
    assert "approximate" not in output


def test_joint_query_with_soft_evidence_matches_api(run_query):
    output = run_query("Burglary Alarm --joint --soft JohnCalls=True:0.8,False:0.1 --json")
    given = {"JohnCalls": {"True": 0.8, "False": 0.1}}
    expected = Network.read(BURGLARY).query(["Burglary", "Alarm"], given)
    rows = parse_answers(output)["P(Burglary, Alarm | evidence)"]
    assert {tuple(row["state"]): row["probability"] for row in rows} == expected.to_dict()


def test_analysis_options_can_be_combined(run_query):
    flags = "--most-probable --sensitivity --blanket --bayes-error --separated-from Earthquake"
    answers = parse_answers(run_query(f"Burglary {flags} --json"))
    assert {row["state"] for row in answers["Most probable explanation"]} == {"False"}
    assert answers["Sensitivity of Burglary to findings"][0]["finding"] == "Alarm"
    assert answers["Markov blanket of Burglary"] == ["Earthquake", "Alarm"]
    assert answers["Bayes error of Burglary"] == pytest.approx(0.001)
    assert answers["Burglary d-separated from Earthquake"] is True


def test_d_separation_conditions_on_evidence(run_query):
    arguments = "Burglary --separated-from Earthquake --given JohnCalls=True"
    assert run_query(arguments).endswith("False\n")
    expected = [{"question": "Burglary d-separated from Earthquake", "answer": False}]
    assert json.loads(run_query(f"{arguments} --json")) == expected


def test_simulated_answers_are_marked_approximate(run_query):
    output = run_query("Alarm --given JohnCalls=True --method simulation")
    assert output.count("(approximate)") == 3
    assert "standard error" in output


def test_special_characters_in_names_are_parsed_and_escaped(run_query, tmp_path):
    states = {"a=b": ["[0,1)", "x:\x1b[2J"], "y": None}
    tables = {"a=b": [0.5, 0.5], "y": [[0, 1], [2, 1]]}
    path = tmp_path / "network.yaml"
    Network.from_tables(states, [("a=b", "y")], tables).write(path)
    assert "mean      0\n" in run_query("y --soft a=b=[0,1):1", path)
    assert "x:\\x1b[2J  0.5\n" in run_query("--given y=1", path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--given Alarm", "NAME=STATE"),
        ("--given Alarm=True Alarm=False", "once"),
        ("--given Alarn=True", "Did you mean 'Alarm'"),
        ("--soft Alarm=True", "STATE:LIKELIHOOD"),
        ("--blanket", "needs variables"),
        ("--samples 1", "samples"),
        ("--do Alarm=True --most-probable", "--do applies only to posteriors"),
        ("Alarm --separated-from Burglary --soft JohnCalls=True:1", "only hard evidence"),
    ],
)
def test_invalid_arguments_raise_input_error(run_query, arguments, message):
    with pytest.raises(InputError, match=message):
        run_query(arguments)


def test_intervention_leaves_ancestors_unchanged(run_query):
    answers = parse_answers(run_query("--do Alarm=True --given MaryCalls=True --json"))
    prior = Network.read(BURGLARY).query("Burglary")["True"]
    rows = answers["P(Burglary | evidence, do(Alarm=True))"]
    assert rows[0]["probability"] == pytest.approx(prior)
    assert answers["P(evidence | do(Alarm=True))"] == pytest.approx(0.7)
    assert not any(question.startswith("P(Alarm") for question in answers)
