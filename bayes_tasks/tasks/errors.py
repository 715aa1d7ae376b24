"""The error of a task that has results for some of its files."""

from bayes_tasks.store.cache import Artifact


class PartialFailureError(Exception):
    """A task failed for some of its files. `artifact` holds its results for the others."""

    def __init__(self, message: str, artifact: Artifact | None = None) -> None:
        super().__init__(message)
        self.artifact = artifact
