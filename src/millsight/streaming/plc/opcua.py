"""Receiving the PLC's signals and coil ids from its OPC UA server."""

import asyncio
import logging
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from millsight.core.errors import ConfigError
from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.plc.config import PlcConfig, SignalName
from millsight.streaming.plc.signals import PlcSignals
from millsight.streaming.publishers.base import read_secret_from_env
from millsight.streaming.publishers.opcua_security import create_missing_certificate

logger = logging.getLogger(__name__)

_PUBLISHING_INTERVAL_MS = 20
_QUEUE_SIZE = 50
_REQUEST_TIMEOUT_SECONDS = 2
_SESSION_TIMEOUT_MS = 30_000
_CHECK_INTERVAL_SECONDS = 0.5
_CLOCK_SAMPLE_COUNT = 100
_MAX_DELIVERY_SECONDS = 0.25


class OpcUaSubscriber:
    """Subscribes on a thread of its own, and reconnects until it is closed."""

    def __init__(
        self, config: PlcConfig, id_node: str | None, signals: PlcSignals, coil_ids: CoilIdQueue
    ) -> None:
        """Pass the nodes of `config` to `signals`, and the node `id_node` to `coil_ids`."""
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)
        self.connect_attempted = threading.Event()
        self._config, self._signals, self._coil_ids = config, signals, coil_ids
        self._password = read_secret_from_env(config.password_variable)
        self._application_uri = _prepare_certificates(config)
        self._nodes = dict[SignalName | None, str](config.nodes.items())
        """By signal, or by None for the coil id."""
        if id_node:
            self._nodes[None] = id_node
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLE_COUNT)
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._keep_subscribed())
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(2 * _REQUEST_TIMEOUT_SECONDS)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop), suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    async def _keep_subscribed(self) -> None:
        while True:
            client = Client(str(self._config.url), _REQUEST_TIMEOUT_SECONDS)
            try:
                await self._connect(client)
                await self._subscribe(client)
                self.connect_attempted.set()
                while True:  # A subscription is silent while nothing changes.
                    await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
                    await client.nodes.server_state.read_value()
            except Exception as error:  # asyncua raises its own exception types.
                logger.debug("cannot read %s", self._config.url, exc_info=True)
                for name in self._nodes:
                    self._set_error(
                        name, f"{self._config.url}: {str(error) or type(error).__name__}"
                    )
                self.connect_attempted.set()
            finally:
                with suppress(Exception):
                    await client.disconnect()
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)

    async def _connect(self, client: Client) -> None:
        config = self._config
        client.session_timeout = _SESSION_TIMEOUT_MS
        if config.server_certificate_file:
            client.application_uri = self._application_uri
            await client.set_security(
                security_policies.SecurityPolicyBasic256Sha256,
                Path(config.certificate_file).expanduser(),
                Path(config.key_file).expanduser(),
                server_certificate=str(Path(config.server_certificate_file).expanduser()),
            )
        if config.username:
            client.set_user(config.username)
            client.set_password(self._password or "")
        await client.connect()

    async def _subscribe(self, client: Client) -> None:
        self._names_by_node: dict[Any, SignalName | None] = {}
        self._received_names: set[SignalName | None] = set()
        subscription = await client.create_subscription(_PUBLISHING_INTERVAL_MS, self)
        for name, node_id in self._nodes.items():
            try:
                node = client.get_node(node_id)
                self._names_by_node[node.nodeid] = name
                await subscription.subscribe_data_change(
                    node, queuesize=_QUEUE_SIZE, sampling_interval=0
                )
            except ua.UaError as error:
                raise ConnectionError(f"node {node_id}: {error}") from error

    def datachange_notification(self, node: Any, value: Any, data: Any) -> None:
        """Called by asyncua with the new `value` of `node`, whose status and time are in `data`."""
        received_at, name = time.time(), self._names_by_node[node.nodeid]
        data_value = data.monitored_item.Value
        if not data_value.StatusCode.is_good():
            self._received_names.discard(name)
            self._set_error(name, f"node {self._nodes[name]}: {data_value.StatusCode.name}")
            return
        is_initial = name not in self._received_names
        self._received_names.add(name)
        if name is None:
            payload = (
                value if isinstance(value, bytes) else str(value or "").encode(errors="replace")
            )
            self._coil_ids.put(payload, received_at, uncertain=is_initial)
            self._set_error(name, None)
            return
        # A boundary must not precede results that are already assigned, so welds keep their time.
        if name != "weld" and data_value.SourceTimestamp and not is_initial:
            received_at -= self._estimate_delay(
                received_at - data_value.SourceTimestamp.timestamp()
            )
        self._signals.receive_value(name, value, received_at, is_initial)

    def _estimate_delay(self, clock_offset: float) -> float:
        """The smallest recent offset from the PLC's clock is that of a value without delay."""
        self._clock_offsets.append(clock_offset)
        return min(clock_offset - min(self._clock_offsets), _MAX_DELIVERY_SECONDS)

    def _set_error(self, name: SignalName | None, error: str | None) -> None:
        if name is None:
            self._coil_ids.set_error("id_node", error)
        else:
            self._signals.set_error(name, error)


def _prepare_certificates(config: PlcConfig) -> str:
    """Return the application URI of the line's certificate, which is created if it is missing."""
    if not config.server_certificate_file:
        return ""
    path = Path(config.server_certificate_file).expanduser()
    try:
        asyncio.run(uacrypto.load_certificate(path))
        path, key_path = (Path(p).expanduser() for p in (config.certificate_file, config.key_file))
        create_missing_certificate(path, key_path, socket.gethostname())
        certificate = asyncio.run(uacrypto.load_certificate(path))
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return str(names.get_values_for_type(x509.UniformResourceIdentifier)[0])
    except (OSError, ValueError, IndexError, x509.ExtensionNotFound) as error:
        raise ConfigError(f"[plc]: the certificate {path} cannot be used: {error}") from error
