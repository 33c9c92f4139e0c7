"""Checks on every request before its body is read: Host, Origin, sign-in, size and load."""

import asyncio
import ipaddress
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from millsight.station.authentication import Authenticator
from millsight.store.accounts import UserIdentity
from millsight.store.database import StoreError

API_PREFIX = "/api/v1"
SESSION_COOKIE = "millsight"
STORE_UNAVAILABLE_MESSAGE = "the store cannot be reached or written"
MAX_UPLOAD_BYTES = 128 * 2**20
MAX_JSON_BYTES = 2**20
MAX_REQUEST_COUNT = 256
MAX_BUFFERED_BYTES = 512 * 2**20
_BODY_TIMEOUT_SECONDS = 30
_UPLOAD_PATHS = (f"{API_PREFIX}/pictures", f"{API_PREFIX}/picture-batches", f"{API_PREFIX}/models")
_READ_METHODS = ("GET", "HEAD")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_RESPONSE_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, is the local machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def make_overload_error(cause: str) -> HTTPException:
    """Return a 429 error that gives `cause`, and asks the client to retry."""
    return HTTPException(429, f"{cause}; try again shortly", {"Retry-After": "1"})


def get_request_secret(request: HTTPConnection) -> str:
    """Return the bearer token of `request`, or else its session cookie, or else ""."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.cookies.get(SESSION_COOKIE, "")


def require_editor(identity: UserIdentity | None) -> UserIdentity:
    """Return `identity`, or raise a 401 or 403 error unless it is an editor's."""
    if not identity:
        raise HTTPException(401, "sign in, or send a token", {"WWW-Authenticate": "Bearer"})
    if identity.role != "editor":
        raise HTTPException(403, "only an editor may change anything")
    return identity


class SecurityMiddleware:
    """Sets `request.state.identity`. Anonymous clients are admitted only to loopback names."""

    def __init__(
        self,
        app: ASGIApp,
        allowed_hosts: Iterable[str],
        authenticator: Authenticator,
        count_response: Callable[[int], None],
    ) -> None:
        self._app = app
        self._allowed_hosts = {host.lower() for host in allowed_hosts}
        self._authenticator = authenticator
        self._requires_sign_in = authenticator.requires_sign_in
        self._count_response = count_response
        self._request_count = 0
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count_response(message["status"])
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        request = HTTPConnection(scope)
        max_bytes = MAX_UPLOAD_BYTES if scope["path"] in _UPLOAD_PATHS else MAX_JSON_BYTES
        try:
            self._check_host(request)
            self._check_origin(request)
            await self._check_role(request)
            self._check_capacity(request, max_bytes)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send_with_headers)
        received_bytes, is_body_complete = 0, False

        async def receive_within_limits() -> Message:
            """A body without Content-Length has the same limits, and a stalled one times out."""
            nonlocal received_bytes, is_body_complete
            try:
                async with asyncio.timeout(None if is_body_complete else _BODY_TIMEOUT_SECONDS):
                    message = await receive()
            except TimeoutError:
                detail = f"the request's body stalled for {_BODY_TIMEOUT_SECONDS} seconds"
                raise HTTPException(408, detail) from None
            chunk_bytes = len(message.get("body", b""))
            is_body_complete = not message.get("more_body")
            received_bytes += chunk_bytes
            self._buffered_bytes += chunk_bytes
            self._check_size(received_bytes, max_bytes, expected_bytes=0)
            return message

        self._request_count += 1
        try:
            await self._app(scope, receive_within_limits, send_with_headers)
        finally:
            self._request_count -= 1
            self._buffered_bytes -= received_bytes

    def _check_host(self, request: HTTPConnection) -> None:
        """DNS rebinding can point another site's name at this address, but needs a name."""
        if not self._requires_sign_in and any(name in request.headers for name in _PROXY_HEADERS):
            raise HTTPException(400, "behind a proxy the station needs sign-in; see --allow-host")
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            if is_loopback(host) or host in self._allowed_hosts:
                return
            if self._requires_sign_in and ipaddress.ip_address(host):
                return
        except ValueError:
            pass
        raise HTTPException(400, "the station does not answer to this name; see --allow-host")

    def _check_origin(self, request: HTTPConnection) -> None:
        headers = request.headers
        origin = headers.get("origin")
        is_cross_origin = origin is not None and origin.partition("://")[2] != headers["host"]
        is_cross_origin |= headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        is_link = request.scope["method"] == "GET" and request.scope["path"] == "/"
        if is_cross_origin and not is_link:
            raise HTTPException(403, "requests from other sites' pages are refused")

    async def _check_role(self, request: HTTPConnection) -> None:
        path, is_read = request.scope["path"], request.scope["method"] in _READ_METHODS
        if is_read and (path == "/" or path.startswith("/static/")):
            return
        identity = request.state.identity = await self._authenticate(get_request_secret(request))
        is_public = path == f"{API_PREFIX}/session" or (is_read and path == "/health")
        if is_public or not self._requires_sign_in:
            return
        if not (is_read and identity):
            require_editor(identity)

    async def _authenticate(self, secret: str) -> UserIdentity | None:
        if not secret:
            return None
        if identity := self._authenticator.get_cached_identity(secret):
            return identity
        try:
            return await run_in_threadpool(self._authenticator.load_identity, secret)
        except StoreError:
            raise HTTPException(503, STORE_UNAVAILABLE_MESSAGE) from None

    def _check_capacity(self, request: HTTPConnection, max_bytes: int) -> None:
        content_length = int(request.headers.get("content-length", 0))
        self._check_size(content_length, max_bytes, expected_bytes=content_length)
        if self._request_count >= MAX_REQUEST_COUNT:
            raise make_overload_error(f"{MAX_REQUEST_COUNT} requests are already waiting")

    def _check_size(self, body_bytes: int, max_bytes: int, expected_bytes: int) -> None:
        if body_bytes > max_bytes:
            raise HTTPException(413, f"the request is past the limit of {max_bytes // 2**20} MiB")
        if body_bytes and self._buffered_bytes + expected_bytes > MAX_BUFFERED_BYTES:
            raise make_overload_error("too many uploads are waiting")
