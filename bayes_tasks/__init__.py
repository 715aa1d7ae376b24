"""Bayesian-network classifiers as Prefect tasks and flows."""

# Prefect imports this package whenever a server or worker starts, so names load on first use.
lazy from bayes_tasks.api.classifier import BayesClassifier
lazy from bayes_tasks.api.imputer import BayesImputer
lazy from bayes_tasks.api.model_loader import load_model
lazy from bayes_tasks.api.network import Network
lazy from bayes_tasks.api.parameters import fit_parameters, parameter_table, update_parameters
lazy from bayes_tasks.api.structure import (
    arc_confidence,
    learn_structure,
    score_structure,
    weigh_structures,
)
lazy from bayes_tasks.core.errors import InputError
lazy from bayes_tasks.io.readers import read_table
lazy from bayes_tasks.network.dag import Dag
lazy from bayes_tasks.network.equivalence import Pattern, are_equivalent, hamming_distance

__all__ = [
    "BayesClassifier",
    "BayesImputer",
    "Dag",
    "InputError",
    "Network",
    "Pattern",
    "arc_confidence",
    "are_equivalent",
    "fit_parameters",
    "hamming_distance",
    "learn_structure",
    "load_model",
    "parameter_table",
    "read_table",
    "score_structure",
    "update_parameters",
    "weigh_structures",
]
