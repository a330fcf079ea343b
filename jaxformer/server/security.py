"""What applies to every request: Host and Origin checks, the body limit, headers and logging."""

import asyncio
import hashlib
import hmac
import ipaddress
import logging
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxformer.errors import UserError
from jaxformer.server.limits import ApiError, Limits
from jaxformer.server.protocol import make_error_response

logger = logging.getLogger(__name__)

_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_RESPONSE_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    """Who may use the server.

    Args:
        host: The address that the server listens on.
        api_key: The key that requests must carry, or None.
        allowed_hosts: The names, besides those of loopback, that a Host header may hold.
    """

    host: str = "127.0.0.1"
    api_key: str | None = None
    allowed_hosts: Collection[str] = ()

    def __post_init__(self) -> None:
        if not self.api_key and (self.allowed_hosts or not is_loopback(self.host)):
            option = "--allow-host" if is_loopback(self.host) else f"--host {self.host}"
            raise UserError(
                f"{option} lets other machines use the server, so it needs an API key. "
                "Set JAXFORMER_API_KEY, or pass --api-key."
            )

    def check_headers(self, headers: Headers) -> None:
        """Stops another site's page from using the server through its visitor's browser."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self.allowed_hosts or is_loopback(self.host):
            name = _get_hostname(host)
            if not is_loopback(name) and name not in map(_get_hostname, self.allowed_hosts):
                raise ApiError("The Host header is not localhost or an --allow-host name.", 403)
        if not self.api_key and origin is not None and origin.lower().partition("://")[2] != host:
            raise ApiError("Requests from another origin need a server with an API key.", 403)

    def check_key(self, key: object) -> None:
        if not self.api_key:
            return
        if not key:
            raise ApiError("This server needs an API key (api_key).", 403)
        if not hmac.compare_digest(_hash_key(str(key)), _hash_key(self.api_key)):
            raise ApiError("The API key is wrong.", 403)


class SecurityMiddleware:
    """Enforces `policy` and the body limits, and turns each exception into an error response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy, limits: Limits) -> None:
        self._app, self._policy, self._limits = app, policy, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                message = {**message, "headers": [*message["headers"], *_RESPONSE_HEADERS]}
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._policy.check_headers(headers)
            receive = self._limit_body(scope, headers, receive)
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = make_error_response(*_describe_error(error))
            if not has_started:
                await response(scope, receive, send_with_headers)

    def _limit_body(self, scope: Scope, headers: Headers, receive: Receive) -> Receive:
        """Checks the declared size now, and the actual size and the timeout during the read."""
        limits = self._limits
        max_bytes = limits.max_body_bytes
        message = f"The request body is over the limit of {max_bytes:,} bytes."
        if scope["path"] == "/translate_file":
            max_bytes += limits.max_file_bytes
            message = f"The file is over the limit of {limits.max_file_bytes:,} bytes."
        if int(headers.get("content-length", 0)) > max_bytes:
            raise ApiError(message, 413)
        byte_count = 0
        deadline: float | None = asyncio.get_running_loop().time() + limits.body_timeout_seconds

        async def receive_within_limits() -> Message:
            nonlocal byte_count, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    event = await receive()
            except TimeoutError:
                seconds = limits.body_timeout_seconds
                raise ApiError(f"The request body took over {seconds:g} s.", 408) from None
            byte_count += len(event.get("body", b""))
            if byte_count > max_bytes:
                raise ApiError(message, 413)
            deadline = deadline if event.get("more_body") else None
            return event

        return receive_within_limits


def _describe_error(error: Exception) -> tuple[str, int]:
    """Returns the client's message and status code, and logs an unexpected `error`."""
    if isinstance(error, ApiError):
        return str(error), error.status_code
    if isinstance(error, UserError):
        return str(error), 400
    # An exception's message can quote user text. Its type and its frames cannot.
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error(f"A request failed with {type(error).__name__}:\n{frames}")
    return "The server failed on this request. Its log has the traceback.", 500


def _get_hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _hash_key(key: str) -> bytes:
    """Digests have one length, so comparing them does not reveal the key's length."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
