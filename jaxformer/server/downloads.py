"""Translated files, held in memory until they expire."""

import asyncio
import secrets
from typing import NamedTuple

from jaxformer.server.limits import ApiError, Limits


class Download(NamedTuple):
    name: str
    content: bytes


class DownloadStore:
    """Deletes the oldest files first when it is full. Use it from the event loop only."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._downloads: dict[str, Download] = {}

    def add_download(self, download: Download) -> str:
        """Returns the random token that `get_download` needs."""
        limits, downloads, token = self._limits, self._downloads, secrets.token_urlsafe(24)
        downloads[token] = download
        while len(downloads) > 1 and (
            len(downloads) > limits.max_download_count
            or sum(len(content) for _, content in downloads.values()) > limits.max_download_bytes
        ):
            del downloads[next(iter(downloads))]
        asyncio.get_running_loop().call_later(
            limits.download_ttl_seconds, downloads.pop, token, None
        )
        return token

    def get_download(self, token: str) -> Download:
        if token not in self._downloads:
            raise ApiError("This file has expired or never existed. Translate it again.", 404)
        return self._downloads[token]
