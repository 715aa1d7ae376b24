"""Migration of a version's classifier files from formats 1 and 2 to format 3.

Those formats have one layout for all classifiers, with null or empty values for the keys that do
not apply. Format 3 has a `type` key and only that type's keys and files, under standard names.

An ensemble of format 1 has three members and no discriminative one. It gets an empty fourth member
with zero exponents, which leaves its predictions unchanged.
"""

import json
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from bayes_tasks.store.migrations.json_files import edit_json

Document = dict[str, Any]

_EMPTY_SMOOTH_PRIOR: Document = {
    "binning": {"features": [], "bin_fractions": [], "bin_values": [], "change_points": {}},
    "monotone_directions": {},
    "positive_class": 0,
    "used_features": [],
    "pairs": [],
    "variances": [],
}


def upgrade_classifier(directory: Path) -> None:
    """Upgrade classifier.json in `directory`, and the ensemble's files if it has any."""
    with edit_json(directory / "classifier.json") as metadata:
        _rename_keys(metadata, trace="objective_trace", gaps="missing_patterns")
        smooth_prior = metadata.pop("smooth", None)
        single_type = "discriminative" if smooth_prior else "generative"
        metadata["type"] = metadata.pop("pooled") or single_type
    if smooth_prior:
        _upgrade_smooth_prior(smooth_prior)
    if metadata["type"] == "ensemble":
        _upgrade_ensemble(directory / "ensemble", is_format_1=smooth_prior is None)
    if metadata["type"] in ("discriminative", "ensemble"):
        _write_json(directory / "smooth_prior.json", smooth_prior or _EMPTY_SMOOTH_PRIOR)


def upgrade_intervals(directory: Path) -> None:
    """Move the interval estimator of the model in `directory` to its own files."""
    with edit_json(directory / "scoring.json") as metadata:
        excess_counts = metadata.pop("rows_lost")
        has_laplace_draws = metadata.pop("has_deviations", False)
        metadata["has_intervals"] = excess_counts is not None or has_laplace_draws
    if excess_counts is not None:
        _write_json(directory / "excess_counts.json", excess_counts)
    if has_laplace_draws:
        _rename_tables(directory, "deviations", "laplace_draws")
        features_path = directory / "laplace_features.json"
        (directory / "deviations.bins.json").rename(features_path)
        with edit_json(features_path) as features:
            _upgrade_features(features)


def upgrade_classifier_spec(path: Path) -> None:
    """Upgrade the design.json at `path`."""
    with edit_json(path) as spec:
        if "leaderboard" in spec:  # Format 1.
            spec["choice"] = {"leaderboard": spec.pop("leaderboard")}
        _rename_keys(spec, choice="selection")
        components = spec.pop("members")
        log_linear = spec.pop("log_linear", None)
        ensemble = spec.pop("ensemble")
        if log_linear:
            _upgrade_log_linear(log_linear)
        if ensemble:
            _rename_keys(ensemble, runs="boosting_runs", networks="kdb_structures")
            _upgrade_pooled_members(ensemble, is_format_1=log_linear is None)
            if log_linear is None:
                log_linear = _create_empty_log_linear(spec["parents"])
                _add_unit_exponents(ensemble["kdb_structures"])
            spec.update(type="ensemble", log_linear=log_linear, ensemble=ensemble)
        elif log_linear:
            spec.update(type="discriminative", log_linear=log_linear)
        elif components:
            spec.update(type="mixture", components=components)
        else:
            spec.update(type="generative")


def _upgrade_ensemble(directory: Path, is_format_1: bool) -> None:
    parameters_path = (directory / "frame.json").rename(directory / "parameters.json")
    with edit_json(parameters_path) as parameters:
        _upgrade_pooled_members(parameters, is_format_1)
        _rename_keys(parameters, smooth="student_t")
        student_t = parameters["student_t"]
        _rename_keys(student_t, numbers="feature_indices", values="bin_values", centres="centers")
    _rename_tables(directory, "tuned", "boosted")
    if is_format_1:
        # One family without axes, whose one entry has zero log odds.
        log_odds = [0.0] * (len(parameters["log_prior"]) - 1)
        _write_json(directory / "discriminative.json", [[]])
        pq.write_table(pa.table({"log_odds": log_odds}), directory / "discriminative.parquet")
    else:
        _rename_tables(directory, "network", "discriminative")


def _upgrade_pooled_members(ensemble: Document, is_format_1: bool) -> None:
    """Upgrade the features and the pooling rule, which a fitted `ensemble` shares with its spec."""
    _upgrade_features(ensemble["features"])
    _rename_keys(ensemble, pool="pooling")
    _rename_keys(ensemble["pooling"], stakes="feature_importances")
    if is_format_1:
        for knot_exponents in ensemble["pooling"]["exponents"]:
            knot_exponents.append(0.0)


def _upgrade_log_linear(log_linear: Document) -> None:
    _rename_keys(
        log_linear,
        smooth="smooth_prior",
        coefficients="initial_coefficients",
        runs="boosting_runs",
        networks="kdb_structures",
        families="parent_sets",
    )
    _upgrade_smooth_prior(log_linear["smooth_prior"])
    variances = log_linear["smooth_prior"]["variances"]
    log_linear["effect_variances"] = [[variance] for variance in variances]
    log_linear["marginal_scale"] = 0.0


def _create_empty_log_linear(parents: list[list[int]]) -> Document:
    return {
        "smooth_prior": _EMPTY_SMOOTH_PRIOR,
        "initial_coefficients": [],
        "effect_variances": [],
        "marginal_scale": 0.0,
        "boosting_runs": [],
        "kdb_structures": [],
        "exponents": [],
        "parent_sets": {},
        "parents": parents,
    }


def _add_unit_exponents(kdb_structures: list[list[Any]]) -> None:
    """Pair each family with an exponent of 1. Format 1 has the real ones only in its tables."""
    for families in kdb_structures:
        families[:] = [[family, 1.0] for family in families]


def _upgrade_smooth_prior(prior: Document) -> None:
    _rename_keys(
        prior, directions="monotone_directions", event="positive_class", used="used_features"
    )
    _rename_keys(prior["binning"], shares="bin_fractions", values="bin_values")
    prior["binning"]["change_points"] = {}
    _upgrade_features(prior["binning"]["features"])


def _upgrade_features(features: list[Document]) -> None:
    for feature in features:
        _rename_keys(feature, cuts="bin_edges")


def _rename_keys(document: Document, **new_names: str) -> None:
    for old_name, new_name in new_names.items():
        document[new_name] = document.pop(old_name)


def _rename_tables(directory: Path, old_stem: str, new_stem: str) -> None:
    for suffix in (".json", ".parquet"):
        (directory / f"{old_stem}{suffix}").rename(directory / f"{new_stem}{suffix}")


def _write_json(path: Path, document: Any) -> None:
    path.write_text(json.dumps(document), "utf-8")
