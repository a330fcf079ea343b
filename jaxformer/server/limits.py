"""The limits on requests, and the error that a client receives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

MAX_ALTERNATIVES = 3
"""`Translator.precompile` covers a beam of one more than this."""


@dataclass(frozen=True)
class Limits:
    max_characters: int = 20_000
    """Of `q`; for an array, of all its strings."""
    max_attention_characters: int = 2_000
    max_body_bytes: int = 1_000_000
    """Of a request body, not counting an uploaded file."""
    max_file_bytes: int = 10_000_000
    max_file_characters: int = 1_000_000
    """Of a file's translatable text, which compression can make larger than the file."""
    max_open_requests: int = 256
    max_open_files: int = 4
    max_download_bytes: int = 200_000_000
    max_download_count: int = 1_000
    download_ttl_seconds: float = 600
    body_timeout_seconds: float = 60


class ApiError(Exception):
    """Becomes a response with `status_code` and the body `{"error": message}`."""

    def __init__(self, message: str, status_code: int = 400) -> None:
        super().__init__(message)
        self.status_code = status_code


def check_limit(name: str, count: int, limit: int, unit: str, status_code: int = 400) -> None:
    if count > limit:
        raise ApiError(f"{name} has {count:,} {unit}, over the limit of {limit:,}.", status_code)


class ConcurrencyLimit:
    """A semaphore for one event loop that fails with status 429 instead of waiting."""

    def __init__(self, limit: int, unit: str) -> None:
        self._limit, self._unit, self._count = limit, unit, 0

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        if self._count >= self._limit:
            message = f"The server is busy with its limit of {self._limit:,} {self._unit}."
            raise ApiError(f"{message} Try again shortly.", 429)
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
