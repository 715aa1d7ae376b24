"""Tests of whether a file, directory or bucket can be written, which leave nothing behind."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from fsspec.implementations.local import LocalFileSystem

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.filesystem import get_file_info, get_filesystem, translate_access_errors

_PROBE_NAME = ".bayes-tasks-check"


def check_write_access(location: str, is_directory: bool) -> bool:
    """Raise InputError if `location`, which need not exist, could not be written.

    Returns:
        Whether that was tested. Of other servers than S3, only the connection can be.
    """
    filesystem, path = get_filesystem(location)
    if "http" in filesystem.protocol:
        raise InputError(f"{location} is a web address, which cannot be written. Choose another.")
    with translate_access_errors(location):
        if isinstance(filesystem, LocalFileSystem):
            _check_local_path(Path(path), is_directory)
            return True
        if "s3" not in filesystem.protocol:
            get_file_info(filesystem, path)
            return False
        # An upload needs the permission to write, and creates no object until it is completed.
        bucket, key, _ = filesystem.split_path(f"{path}/{_PROBE_NAME}" if is_directory else path)
        try:
            upload = filesystem.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
        except FileNotFoundError:
            raise InputError(f"{location}: the bucket does not exist. Create it.") from None
        with suppress(PermissionError):
            filesystem.call_s3(
                "abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"]
            )
    return True


def _check_local_path(path: Path, is_directory: bool) -> None:
    if not is_directory and path.is_dir():
        raise InputError(f"{path} is a directory, but must be a file. Choose another name.")
    directory = path if is_directory else path.parent
    ancestor = next(each for each in (directory, *directory.parents) if os.path.lexists(each))
    if not ancestor.is_dir():
        raise InputError(f"{path} cannot be written: {ancestor} is no directory. Choose another.")
    try:
        # On Linux this file never has a name, so not even the directory's time changes.
        TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Check the permissions of {ancestor}."
        ) from None
