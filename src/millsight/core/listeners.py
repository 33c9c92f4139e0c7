"""The socket and the certificate of a server."""

import socket
import ssl
from pathlib import Path

from millsight.core.errors import ConfigError

_BACKLOG = 2048


def create_listener(host: str, port: int) -> socket.socket:
    """Listen on `host` and `port`, or raise `ConfigError` from the system's error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host}, port {port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def validate_certificate(certificate: str | Path, key: str | Path | None) -> None:
    """Raise `ConfigError` unless a server can load `certificate` with `key`."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, "")
    except OSError as error:
        raise ConfigError(
            f"{certificate}: the certificate and its key must be PEM files without a "
            f"passphrase ({error.strerror})"
        ) from error
