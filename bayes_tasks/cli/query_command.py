"""The `query` command. It never imports Prefect, and imports the engine only when it runs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from bayes_tasks.cli.options import Flag
from bayes_tasks.core.errors import InputError
lazy from bayes_tasks.api.network import Network
lazy from bayes_tasks.cli.query_output import Answer, format_answers
lazy from bayes_tasks.cli.store_commands import load_config_with_secrets
lazy from bayes_tasks.store.store import Store
lazy from bayes_tasks.store.versions import Version

ListOption = Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")]

# STATE:LIKELIHOOD. A state may contain commas, as an interval does, so only a comma after a number
# ends a pair.
_LIKELIHOOD_PATTERN = r"(.+?):([-+.\deE]+)(?:,|$)"
# Top-level keys that a network in YAML cannot have.
_CONFIG_KEY_PATTERN = rb"(?m)^(store|data|classifier|score)\s*:"


def query_network(
    model: Path,
    /,
    *variables: str,
    given: ListOption = None,
    soft: ListOption = None,
    do: ListOption = None,
    joint: Flag = False,
    most_probable: Flag = False,
    sensitivity: Flag = False,
    blanket: Flag = False,
    separated_from: ListOption = None,
    bayes_error: Flag = False,
    method: Literal["auto", "clustering", "conditioning", "simulation"] = "auto",
    sampler: Literal["auto", "forward", "likelihood_weighting", "gibbs"] = "auto",
    samples: int = 10_000,
    seed: int = 0,
    json: Flag = False,
) -> None:
    """Query a network: print posteriors, and the probability of the evidence.

    Args:
        model: A network file or the directory of a version; or a store or a config, for its
            current version. A config gives its own `classifier.class_priors`, as in `score`.
        variables: The variables to query; by default, all that are not given.
        given: Evidence, each as NAME=STATE or NAME=NUMBER.
        soft: Soft evidence, each as NAME=STATE:LIKELIHOOD,STATE:LIKELIHOOD.
        do: Interventions, each as NAME=VALUE: the variable is set regardless of its parents.
        joint: Print the joint posterior of the variables.
        most_probable: Print the most probable joint state of all that are not given.
        sensitivity: Rank the unobserved variables by their information about each variable.
        blanket: Print the Markov blanket of each variable.
        separated_from: Print whether the evidence d-separates the variables from these.
        bayes_error: Print the minimum error rate of predicting each variable from the others.
        method: The inference method. `auto` is exact wherever that is feasible.
        sampler: The sampling algorithm for simulation.
        samples: The number of samples to simulate.
        seed: The seed of the simulation.
        json: Print JSON, with full precision.
    """
    network = _load_network(model)
    given = given or []
    evidence = _parse_assignments(network, given, soft or [])
    observed_names = set(list(evidence)[: len(given)])
    interventions = _parse_assignments(network, do or [], [])
    has_variable_question = sensitivity or blanket or separated_from or bayes_error
    if interventions and (most_probable or has_variable_question):
        raise InputError("--do applies only to posteriors. Remove it, or the other option.")
    if not variables and (joint or has_variable_question):
        raise InputError("This query needs variables. Name them after the network.")
    if separated_from and soft:
        raise InputError("--separated-from accepts only hard evidence. Remove --soft.")

    answers = []
    if most_probable:
        states, probability = network.most_probable(evidence)
        rows = [{"variable": name, "state": state} for name, state in states.items()]
        answers.append(Answer("Most probable explanation", rows=rows))
        answers.append(Answer.from_number("P(explanation | evidence)", probability))
    if separated_from:
        question = f"{', '.join(variables)} d-separated from {', '.join(separated_from)}"
        is_separated = network.d_separated(variables, separated_from, observed_names)
        answers.append(Answer(question, is_separated))
    for name in variables:
        if sensitivity:
            rows = network.sensitivity(name, evidence).reset_index().to_dict("records")
            answers.append(Answer(f"Sensitivity of {name} to findings", rows=rows))
        if blanket:
            answers.append(Answer(f"Markov blanket of {name}", network.markov_blanket(name)))
        if bayes_error:
            error_rate = network.bayes_error(name, samples=samples, seed=seed)
            answers.append(Answer.from_number(f"Bayes error of {name}", error_rate))
    if joint or not answers:
        settings = {"method": method, "sampler": sampler, "samples": samples, "seed": seed}
        fixed_names = {*observed_names, *interventions}
        targets = variables or tuple(name for name in network.states if name not in fixed_names)
        answers += _compute_posteriors(network, targets, joint, evidence, interventions, settings)
    print(format_answers(answers, as_json=json))


def _load_network(path: Path) -> Network:
    """Return the network at `path`. That of a store or a version is verified first."""
    if path.suffix in (".yaml", ".yml") and _is_config(path):
        config = load_config_with_secrets(path, {})
        return Network.of(Store(config.store).get_version().model, config.classifier.class_priors)
    if not (path.is_dir() or path.parts[:1] == ("s3:",)):
        return Network.read(path)
    store = Store(path)
    if not (store.exists or (path / "model").is_dir()):
        return Network.read(path)
    version = store.get_version() if store.exists else Version(path)
    return Network.of(version.model, version.config.get("classifier", {}).get("class_priors"))


def _is_config(path: Path) -> bool:
    return path.is_file() and re.search(_CONFIG_KEY_PATTERN, path.read_bytes()) is not None


def _parse_assignments(network: Network, hard: list[str], soft: list[str]) -> dict[str, Any]:
    """Parse the `NAME=VALUE` strings in `hard` and then `soft` to a mapping for `Network`."""
    values: dict[str, Any] = {}
    for index, assignment in enumerate([*hard, *soft]):
        # Both names and states may contain "=".
        matching_names = [name for name in network.states if assignment.startswith(f"{name}=")]
        name = max(matching_names, key=len, default=assignment.partition("=")[0])
        if "=" not in assignment or name in values:
            raise InputError(f"Cannot use {assignment!r}. Give each variable once, as NAME=STATE.")
        text = assignment[len(name) + 1 :]
        values[name] = text if index < len(hard) else _parse_likelihoods(name, text)
    return values


def _parse_likelihoods(name: str, text: str) -> dict[str, str]:
    if not text or re.sub(_LIKELIHOOD_PATTERN, "", text):
        raise InputError(f"Cannot parse {text!r}. Write {name}=STATE:LIKELIHOOD,STATE:LIKELIHOOD.")
    return dict(re.findall(_LIKELIHOOD_PATTERN, text))


def _compute_posteriors(
    network: Network,
    targets: tuple[str, ...],
    joint: bool,
    evidence: dict[str, Any],
    interventions: dict[str, Any],
    settings: dict[str, Any],
) -> Iterator[Answer]:
    """Yield the posteriors of `targets`, and then the probability of `evidence` if there is any."""
    settings = {**settings, "do": interventions}
    do_terms = [f"do({name}={value})" for name, value in interventions.items()]
    conditions = ["evidence", *do_terms] if evidence else do_terms
    if joint:
        posteriors = [network.query(targets, evidence, **settings)]
    else:
        posteriors = list(network.marginals(targets, evidence, **settings).values())
    for posterior in posteriors:
        names = posterior.index.names
        is_discrete = bool(network.states[names[0]])
        label_key, value_key = ("state", "probability") if is_discrete else ("moment", "value")
        rows = [{label_key: label, value_key: value} for label, value in posterior.items()]
        for row, error in zip(rows, posterior.attrs.get("standard_error", ()), strict=False):
            row["standard error"] = error
        question = _format_probability(names, conditions)
        yield Answer(question, rows=rows, is_approximate=posterior.attrs["approximate"])
    if evidence:
        question = _format_probability(["evidence"], do_terms)
        yield Answer.from_number(question, network.probability(evidence, **settings))
        log_probability = network.probability(evidence, log=True, **settings)
        yield Answer.from_number(f"log {question}", log_probability)


def _format_probability(names: list[str], conditions: list[str]) -> str:
    """Return the notation `P(names | conditions)`, or `P(names)` without conditions."""
    suffix = f" | {', '.join(conditions)}" if conditions else ""
    return f"P({', '.join(names)}{suffix})"
