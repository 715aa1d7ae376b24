"""Queries and exported networks give the same probabilities as the classifier."""

from functools import cache

import numpy as np
import pandas as pd
import pyagrum
import pyarrow as pa
import pytest

from bayes_tasks import BayesClassifier, InputError, Network
from tests.model_factories import simulate_loans


def simulate_applications(row_count, seed=0):
    """Return loans with awkward columns.

    They have rare categories, mixed case, a custom missing-value token, codes that look like
    numbers, and a flag that is either present or missing.
    """
    rng = np.random.default_rng(seed)
    frame = simulate_loans(row_count, seed).to_pandas()
    is_bad = frame["Status"] == "bad"

    def draw_mask(probability):
        return rng.random(row_count) < probability

    is_rare = draw_mask(0.02 + 0.2 * is_bad)
    rare_branches = [f"r{number}" for number in rng.integers(0, 150, row_count)]
    return frame.assign(
        Branch=frame["Branch"].mask(is_rare, rare_branches),
        Home=frame["Home"].mask(draw_mask(0.1), frame["Home"].str.upper()),
        Job=frame["Job"].mask(draw_mask(0.1 * is_bad), "unsaid"),
        Code=np.where(
            draw_mask(0.2 + 0.3 * is_bad), "345.10", rng.choice(["345.1", "V1"], row_count)
        ),
        Flagged=np.where(draw_mask(0.1 + 0.3 * is_bad), "x", None),
    )


@cache
def fit_classifier(method):
    rows = simulate_applications(1200)
    settings = {"missing_in": {"Job": ["unsaid"]}, "types": {"Branch": "category"}}
    return BayesClassifier(method, data=settings).fit(rows.drop(columns="Status"), rows["Status"])


@pytest.mark.parametrize("method", ["discriminative", "ensemble", "aode"])
@pytest.mark.slow
def test_target_query_matches_predict_proba(method):
    model = fit_classifier(method)
    network = model.network_
    rows = simulate_applications(1200).drop(columns="Status")[:25]
    rows = rows.assign(Job=rows["Job"].mask(rows["Job"] == "unsaid"))
    probabilities = model.predict_proba(rows)
    posteriors = network.posterior(rows, "Status")[model.classes_]
    assert posteriors.to_numpy() == pytest.approx(probabilities)
    for given, expected in zip(rows.to_dict("records"), probabilities, strict=True):
        for actual in (network.query("Status", given), network.marginals(given=given)["Status"]):
            assert actual[model.classes_].tolist() == pytest.approx(expected, abs=1e-6)


def test_soft_evidence_on_ensemble_warns_about_nearest_network(caplog):
    given = {"Home": {"rent", "owner"}}
    fit_classifier("discriminative").network_.query("Status", given)
    assert not caplog.text
    fit_classifier("ensemble").network_.query("Status", given)
    assert "nearest" in caplog.text


@pytest.mark.parametrize("suffix", ["bif", "xmlbif", "net", "xdsl", "dne", "yaml"])
def test_exported_network_matches_predict_proba(tmp_path, suffix):
    model = fit_classifier("discriminative")
    rows = simulate_applications(300, seed=1)
    assert model.model_.schema.input_columns["Branch"].pooled_hashes
    path = tmp_path / f"loans.{suffix}"
    model.network_.write(path)
    actual = Network.read(path).posterior(rows, "Status")[model.classes_]
    assert actual.to_numpy() == pytest.approx(model.predict_proba(rows), abs=1e-9)
    # The file does not disclose the pooled values.
    pooled_values = set(rows["Branch"]) - set(model.network_.states["Branch"])
    assert pooled_values.isdisjoint(path.read_text().split('"'))


def test_pyagrum_reproduces_probabilities_with_missing_values(tmp_path):
    model = fit_classifier("discriminative")
    schema = model.model_.schema
    rows = simulate_applications(40, seed=1).drop(columns="Status")
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)
    path = tmp_path / "loans.bif"
    model.network_.write(path)
    engine = pyagrum.LazyPropagation(pyagrum.loadBN(str(path)))
    codes = schema.encode(pa.Table.from_pandas(rows)).codes
    for row_codes, expected in zip(codes.T, model.posterior_table(rows)["p_bad"], strict=True):
        code_by_name = dict(zip(schema.order, row_codes.tolist(), strict=True))
        engine.setEvidence({name: code for name, code in code_by_name.items() if code >= 0})
        assert engine.posterior("Status")[{"Status": "bad"}] == pytest.approx(expected, abs=1e-6)


def test_corrupt_column_metadata_is_rejected(tmp_path):
    path = tmp_path / "loans.yaml"
    fit_classifier("discriminative").network_.write(path)
    path.write_text(path.read_text().replace('reading: "{', 'reading: "[', 1))
    with pytest.raises(InputError, match=r"Node '\w+': the metadata on how its values are encoded"):
        Network.read(path).posterior(pd.DataFrame({"Age": [30]}), "Status")
