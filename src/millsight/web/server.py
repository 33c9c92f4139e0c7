"""`serve`: the station on a port."""

import logging
import mimetypes
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import uvicorn

from millsight.commissioning.loop import CommissioningLoop
from millsight.core.errors import ConfigError
from millsight.core.listeners import create_listener, validate_certificate
from millsight.runtime.backends.devices import resolve_device
from millsight.station.services import Station
from millsight.store.accounts import list_tokens, list_users
from millsight.store.database import Store
from millsight.web.app import create_app
from millsight.web.certificates import SelfSignedCertificate, ensure_certificate
from millsight.web.middleware import is_loopback

logger = logging.getLogger(__name__)

DEFAULT_PORT = 8750


class StationServer:
    """A running station, on its own thread. As a context manager, it closes on exit.

    Attributes:
        url: The address of its pages.
        token: An editor's bearer token until `close`. None where sign-in is required.
        sign_in_url: A link that signs a browser in with `token`, or None.
        self_signed: The certificate that the station generated, if it uses one.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        listener: socket.socket,
        resources: ExitStack,
        token: str | None,
        self_signed: SelfSignedCertificate | None,
    ) -> None:
        host, port = listener.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        elif ":" in host:
            host = f"[{host}]"
        self.url = f"{'https' if config.is_ssl else 'http'}://{host}:{port}"
        self.token = token
        self.sign_in_url = token and f"{self.url}/?token={token}"
        self.self_signed = self_signed
        self._resources = resources
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        logger.info("listening at %s", self.url)

    def wait(self) -> None:
        """Block until the station is closed, or until Ctrl+C."""
        while self._thread.is_alive():
            time.sleep(0.2)  # On Windows, Ctrl+C does not interrupt a join.

    def close(self) -> None:
        """Answer the requests in progress, stop any retraining, and release the port."""
        self._server.should_exit = True
        self._thread.join()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    store: str | Path | None = None,
    model: str | Path | None = None,
    models: str | Path | None = None,
    replay: Sequence[str | Path] = (),
    keep_gb: float = 10,
    sign_in: bool = False,
    allow_hosts: Sequence[str] = (),
    certificate: str | Path | None = None,
    key: str | Path | None = None,
    insecure: bool = False,
    backups: str | Path | None = None,
    commissioning: CommissioningLoop | None = None,
    device: str = "cpu",
) -> StationServer:
    """Start the station in the background, and return at once. `serve().wait()` blocks.

    Args:
        host: The address to listen on. Any but loopback requires sign-in, and uses TLS.
        port: 0 selects a free one.
        store: A SQLite file or a PostgreSQL URL. By default $MILLSIGHT_STORE, or `millsight.db`.
        model: A bundle to use until the next promotion. By default the promoted model, else the
            latest line's, else the starter.
        models: The directory for a copy of each model. By default, beside the store.
        replay: Data sets that retraining trains on besides the reviews, so as not to forget them.
        keep_gb: The limit on the files of unreviewed uploads, in gigabytes.
        sign_in: Whether to require sign-in on loopback too.
        allow_hosts: Further host names to answer to. Any of them requires sign-in.
        certificate: A PEM file for HTTPS. By default self-signed, off loopback.
        key: The certificate's key, as a PEM file without a passphrase.
        insecure: Whether to serve plain HTTP off loopback, for a proxy that terminates TLS.
        backups: The directory for the System page's backups. By default, beside the store.
        commissioning: The result of `commission`, to label and train on the Commission page.
        device: What runs the networks: "cpu", an Intel "gpu" or "npu", or "cuda".
    """
    allowed_hosts = [allow_hosts] if isinstance(allow_hosts, str) else list(allow_hosts)
    resolve_device(device)
    replay_paths = _resolve_replay_paths(replay)
    if not keep_gb >= 0:
        raise ConfigError(f"--keep-gb must be 0 or more, not {keep_gb}")
    _validate_tls_options(certificate, key, insecure)
    # A further host name implies a proxy, and so remote clients.
    requires_sign_in = sign_in or bool(allowed_hosts) or not is_loopback(host)
    if requires_sign_in:
        allowed_hosts += [host, socket.gethostname()]
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say plain text.

    with ExitStack() as resources:
        opened_store = resources.enter_context(Store(store))
        if requires_sign_in:
            _require_account(opened_store)
        listener = resources.enter_context(create_listener(host, port))
        self_signed = None
        if not (certificate or insecure or is_loopback(host)):
            self_signed = ensure_certificate(
                opened_store.get_sibling_directory("tls"), allowed_hosts
            )
            certificate, key = self_signed.certificate_path, self_signed.key_path
        station = Station(
            opened_store,
            Path(models or opened_store.get_sibling_directory("models")).resolve(),
            model_path=model,
            replay_paths=replay_paths,
            requires_sign_in=requires_sign_in,
            max_upload_bytes=keep_gb * 1e9,
            backup_directory=Path(backups).resolve() if backups else None,
            commissioning_loop=commissioning,
            device=device,
        )
        resources.callback(station.close)
        config = uvicorn.Config(
            create_app(station, allowed_hosts),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        token = station.authenticator.owner_token
        return StationServer(config, listener, resources.pop_all(), token, self_signed)


def _resolve_replay_paths(replay: Sequence[str | Path] | Path) -> list[Path]:
    names = [replay] if isinstance(replay, str | Path) else replay
    paths = [Path(name).resolve() for name in names]
    for path in paths:
        if not path.exists():
            raise ConfigError(f"--replay {path}: no such file or directory")
    return paths


def _require_account(store: Store) -> None:
    with store.read() as connection:
        if not (list_users(connection) or list_tokens(connection)):
            raise ConfigError(
                f"this station needs sign-in, and the store {store.name} has no user. "
                "Add one with: millsight users add NAME --role editor"
            )


def _validate_tls_options(
    certificate: str | Path | None, key: str | Path | None, insecure: bool
) -> None:
    if not certificate:
        if key:
            raise ConfigError(f"--key {key} needs --certificate")
        return
    if insecure:
        raise ConfigError("--insecure disables TLS, so it cannot be used with --certificate")
    validate_certificate(certificate, key)
