"""Transfer of versions between a bucket and the local directory from which they are read."""

from pathlib import Path

from bayes_tasks.core.atomic_write import write_atomically
from bayes_tasks.io.filesystem import get_filesystem, translate_access_errors
from bayes_tasks.store.checksums import CHECKSUMS_FILE, find_corrupt_files
from bayes_tasks.store.location import MODELS_DIRECTORY, StoreLocation


def upload_version(location: StoreLocation, directory: Path) -> None:
    """Copy the version in `directory` to the store at `location`.

    The checksums are uploaded last, because their presence marks a version as complete.
    """
    paths = [path for path in directory.rglob("*") if path.is_file()]
    paths.sort(key=lambda path: path == directory / CHECKSUMS_FILE)
    for path in paths:
        relative_path = path.relative_to(directory).as_posix()
        location.upload_file(path, f"{MODELS_DIRECTORY}/{directory.name}/{relative_path}")


def download_version(location: StoreLocation, version_name: str, prefix: str = "") -> None:
    """Make the local files of `version_name` whose path starts with `prefix` match the bucket."""
    version_path = f"{MODELS_DIRECTORY}/{version_name}"
    _download_file(location, f"{version_path}/{CHECKSUMS_FILE}")
    for relative_path in find_corrupt_files(location.root / version_path, prefix):
        # The paths come from the bucket, and must not lead out of the version's directory.
        if ".." not in Path(relative_path).parts:
            _download_file(location, f"{version_path}/{relative_path}")


def _download_file(location: StoreLocation, relative_path: str) -> None:
    """Replace the local copy of `relative_path`, or delete it if the bucket has no such file."""
    url = location.get_path(relative_path)
    local_path = location.root / relative_path
    filesystem, remote_path = get_filesystem(url)
    try:
        with (
            translate_access_errors(url),
            write_atomically(local_path, durable=False) as temporary_path,
        ):
            filesystem.get_file(remote_path, str(temporary_path))
    except FileNotFoundError:
        local_path.unlink(missing_ok=True)
