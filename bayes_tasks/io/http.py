"""An HTTP file system in which only the statuses 404 and 410 mean that a file is absent."""

from http import HTTPStatus
from typing import Any

from aiohttp import ClientResponseError
from fsspec.implementations.http import HTTPFileSystem

_ABSENT_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class StrictHttp(HTTPFileSystem):
    """fsspec's HTTP file system, whose `info` would turn any failure into `FileNotFoundError`."""

    async def _info(self, url: str, **kwargs: Any) -> Any:
        try:
            return await super()._info(url, **kwargs)
        except FileNotFoundError as error:
            cause = error.__cause__
            is_absent = isinstance(cause, ClientResponseError) and cause.status in _ABSENT_STATUSES
            if cause is None or is_absent:
                raise
            raise cause from None
