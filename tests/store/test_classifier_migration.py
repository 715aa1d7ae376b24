"""The migration of classifiers and their specifications from formats 1 and 2."""

import json
from pathlib import Path

import numpy as np
import pytest

from bayes_tasks.classifiers.serialization import load_classifier, load_classifier_spec
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.versions import Version


def get_version_directory(store_format, version):
    return Path(__file__).parent / f"format-{store_format}" / "store" / "models" / version


@pytest.mark.parametrize(
    ("store_format", "version", "expected_type", "has_intervals"),
    [
        (1, "v1", "ensemble", False),
        (1, "v2", "mixture", False),
        (1, "v3", "generative", True),
        (2, "v1", "discriminative", True),
        (2, "v2", "ensemble", True),
    ],
)
def test_migrated_files_load_with_their_type(store_format, version, expected_type, has_intervals):
    stored_version = Version(get_version_directory(store_format, version))
    model = Model.load(stored_version.intact("model"))
    assert model.classifier.type_name == expected_type
    assert model.intervals.is_available == has_intervals
    assert load_classifier(stored_version.intact("trial")).type_name == expected_type
    assert load_classifier_spec(stored_version.intact("design.json")).type == expected_type


def test_format_1_ensemble_gets_a_discriminative_member_with_zero_exponents():
    frame_path = get_version_directory(1, "v1") / "model" / "ensemble" / "frame.json"
    stored_exponents = json.loads(frame_path.read_bytes())["pool"]["exponents"]
    ensemble = Version(get_version_directory(1, "v1")).model.classifier.ensemble
    exponents = np.array(ensemble.parameters.pooling.exponents)
    assert exponents[:, :3].tolist() == stored_exponents
    assert not exponents[:, 3].any()
    assert not ensemble.discriminative.features
