"""The handshake as one HTTP request for each part, in a minimal ASGI application."""

import asyncio
import hmac
import json
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import uvicorn
from python_multipart import create_form_parser

from millsight.core.errors import ConfigError
from millsight.core.listeners import create_listener, validate_certificate
from millsight.part_inspection.config import HttpConfig
from millsight.part_inspection.inspector import PartInspector
from millsight.part_inspection.sources.base import MAX_FILE_BYTES
from millsight.part_inspection.triggers import Trigger, create_trigger, parse_trigger_message
from millsight.streaming.publishers.base import read_secret_from_env

_MAX_BUFFERED_BYTES = 4 * MAX_FILE_BYTES
_MAX_FORM_FILE_COUNT = 64
_BODY_TIMEOUT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 3600

Receive = Callable[[], Awaitable[Any]]


class _RequestError(Exception):
    """The request is refused before it becomes a trigger."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class HttpEndpoint:
    """Serves `POST /parts` and `GET /status`, on a thread of its own."""

    def __init__(self, config: HttpConfig, inspector: PartInspector) -> None:
        self._inspector, self._buffered_bytes = inspector, 0
        self._token = (read_secret_from_env(config.token_variable) or "").strip()
        if config.token_variable and not self._token:
            raise ConfigError(f"the environment variable {config.token_variable} is empty")
        if config.certificate_file:
            validate_certificate(config.certificate_file, config.key_file)
        server_config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
            ssl_certfile=config.certificate_file,
            ssl_keyfile=config.key_file,
        )
        server_config.load()
        listener = create_listener(config.host, config.port)
        host = f"[{config.host}]" if ":" in config.host else config.host
        scheme = "https" if config.certificate_file else "http"
        self.address = f"{scheme}://{host}:{config.port}/parts"
        self._server = uvicorn.Server(server_config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def get_problem(self) -> str | None:
        """Return why no trigger can arrive, if that is so."""
        return None if self._thread.is_alive() else "the HTTP server has stopped"

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    async def _handle_request(
        self, scope: Any, receive: Receive, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        try:
            status, content = await self._route_request(scope, receive)
        except _RequestError as error:
            status = error.status
            content = {"pass": False, "verdict": "reject", "detail": str(error)}
        body = json.dumps(content).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"cache-control", b"no-store"),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _route_request(self, scope: Any, receive: Receive) -> tuple[int, dict[str, Any]]:
        arrival_time, headers = time.monotonic(), dict(scope["headers"])
        self._check_client(headers)
        route = scope["method"], scope["path"]
        if route == ("GET", "/status"):
            status = await asyncio.to_thread(self._inspector.get_status)
            return 200 if status.ready else 503, status.to_dict()
        if route != ("POST", "/parts"):
            raise _RequestError(404, "the operations are POST /parts and GET /status")
        body = await self._read_body(receive)
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        trigger = self._parse_trigger(query, headers.get(b"content-type", b""), body)
        part = self._inspector.submit_trigger(replace(trigger, arrival_time=arrival_time))
        return 200, (await asyncio.wrap_future(part.answer)).to_dict()

    def _check_client(self, headers: Mapping[bytes, bytes]) -> None:
        if b"origin" in headers:
            raise _RequestError(403, "requests from web pages are refused")
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        is_valid = hmac.compare_digest(token.strip(), self._token.encode())
        if self._token and not (is_valid and scheme.lower() == b"bearer"):
            raise _RequestError(401, "send the token as Authorization: Bearer TOKEN")

    async def _read_body(self, receive: Receive) -> bytes:
        chunks: list[bytes] = []
        byte_count = 0
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    chunks.append(message["body"])
                    byte_count += len(chunks[-1])
                    self._buffered_bytes += len(chunks[-1])
                    if byte_count > MAX_FILE_BYTES:
                        raise _RequestError(413, f"the body exceeds {MAX_FILE_BYTES >> 20} MiB")
                    if self._buffered_bytes > _MAX_BUFFERED_BYTES:
                        raise _RequestError(429, "too many uploads are in progress")
                    if not message["more_body"]:
                        return b"".join(chunks)
            raise _RequestError(400, "the connection ended within the body")
        except TimeoutError:
            raise _RequestError(408, f"the body took over {_BODY_TIMEOUT_SECONDS} s") from None
        finally:
            self._buffered_bytes -= byte_count

    def _parse_trigger(self, query: dict[str, str], content_type: bytes, body: bytes) -> Trigger:
        images: dict[str, bytes] = {}
        if content_type.lower().startswith(b"multipart/"):
            fields, images = _parse_form(content_type, body)
            query = fields | query
        elif body.lstrip().startswith(b"{") or content_type.startswith(b"application/json"):
            if "part" not in query:
                return parse_trigger_message("http", body)
        elif body:
            images[self._inspector.config.default_image_view] = body
        trigger = create_trigger("http", query.get("part"), query.get("sequence"))
        return replace(trigger, images=images)


def _parse_form(content_type: bytes, body: bytes) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the text fields and the files of a multipart `body`, each by field name."""
    fields: dict[str, str] = {}
    files: dict[str, bytes] = {}

    def add_field(field: Any) -> None:
        fields[field.field_name.decode()] = (field.value or b"").decode()

    def add_file(file: Any) -> None:
        if (name := file.field_name.decode()) in files or len(files) >= _MAX_FORM_FILE_COUNT:
            raise ValueError("send one file for each view")
        files[name] = file.file_object.getvalue()

    try:
        options = {"MAX_MEMORY_FILE_SIZE": MAX_FILE_BYTES}
        parser = create_form_parser({"Content-Type": content_type}, add_field, add_file, options)
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise _RequestError(400, f"the form cannot be read: {error}") from error
    return fields, files
