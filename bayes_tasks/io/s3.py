"""An S3 file system that distinguishes absent from denied keys under prefix-scoped credentials."""

from contextlib import suppress
from typing import Any

from s3fs import S3FileSystem


class PrefixScopedS3(S3FileSystem):
    """s3fs's file system, which asks for a listing when HeadObject is denied.

    Unless the credentials may list the whole bucket, S3 replies 403 for an absent key too.
    """

    async def _info(self, path: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return await super()._info(path, *args, **kwargs)
        except PermissionError:
            if await self._is_absent(path):
                raise FileNotFoundError(path) from None
            raise

    async def _is_absent(self, path: str) -> bool:
        """Return whether listings show that `path` is neither a key nor a prefix of keys."""
        bucket, key, _ = self.split_path(path)
        key = key.rstrip("/")
        if not key or await self._find_first_key(bucket, f"{key}/"):
            return False
        # A policy for `inbox/*` denies the prefix `inbox`, which is then meant as a directory.
        with suppress(PermissionError):
            return await self._find_first_key(bucket, key) != key
        return True

    async def _find_first_key(self, bucket: str, prefix: str) -> str | None:
        page = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        return next((entry["Key"] for entry in page.get("Contents", [])), None)
