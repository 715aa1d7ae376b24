"""Loading of stored classifiers and specifications, by the `type` key in their JSON."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from bayes_tasks.classifiers.base import METADATA_FILE, Classifier, ClassifierMetadata
from bayes_tasks.classifiers.discriminative.classifier import (
    DiscriminativeClassifier,
    DiscriminativeSpec,
)
from bayes_tasks.classifiers.ensemble.classifier import EnsembleClassifier, EnsembleSpec
from bayes_tasks.classifiers.generative import GenerativeClassifier, GenerativeSpec
from bayes_tasks.classifiers.mixture import MixtureClassifier, MixtureSpec
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.core.errors import translate_load_errors

_CLASSIFIER_TYPES: dict[str, type[Classifier]] = {
    classifier_type.type_name: classifier_type
    for classifier_type in (
        GenerativeClassifier,
        MixtureClassifier,
        DiscriminativeClassifier,
        EnsembleClassifier,
    )
}
type _AnySpec = Annotated[
    GenerativeSpec | MixtureSpec | DiscriminativeSpec | EnsembleSpec, Field(discriminator="type")
]
_SPEC_ADAPTER: TypeAdapter[ClassifierSpec] = TypeAdapter(_AnySpec)


def load_classifier(directory: Path) -> Classifier:
    """Read the classifier that `Classifier.save` wrote to `directory`."""
    with translate_load_errors(directory, "classifier"):
        metadata = ClassifierMetadata.model_validate_json((directory / METADATA_FILE).read_bytes())
        return _CLASSIFIER_TYPES[metadata.type].from_metadata(metadata, directory)


def load_classifier_spec(path: Path) -> ClassifierSpec:
    """Read the JSON file of a specification at `path`."""
    return _SPEC_ADAPTER.validate_json(path.read_bytes())
