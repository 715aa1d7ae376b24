"""Loading of a stored version as a fitted estimator."""

from bayes_tasks.api.classifier import BayesClassifier
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store


def load_model(store: StoreLike, version: str | int | None = None) -> BayesClassifier:
    """Load a version from a store, with the decision rule that it was trained with.

    Args:
        store: The store's directory or `s3://` URL, or a config's `store`.
        version: The version's name or number, such as `"v3"` or `3`. By default, the version in
            service.

    Returns:
        A fitted classifier.

    Raises:
        InputError: If the store has no such version, or the version's files are corrupt.
    """
    stored_version = Store(store).get_version(None if version is None else str(version))
    return BayesClassifier.of(stored_version.model, stored_version.config)
