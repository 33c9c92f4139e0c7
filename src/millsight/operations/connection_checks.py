"""The checks of `doctor` on receivers and the PLC. They send nothing that a plant could act on."""

import errno
import socket
import ssl
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from millsight.core.errors import ConfigError, MillsightError, require_packages
from millsight.core.listeners import create_listener
from millsight.operations.checks import CheckResult
from millsight.operations.health import HealthLevel
from millsight.streaming.config import LineConfig
from millsight.streaming.plc.connections import check_plc
from millsight.streaming.publishers.base import (
    SEND_TIMEOUT_SECONDS,
    PublisherConfig,
    read_secret_from_env,
)
from millsight.streaming.publishers.mqtt import MqttConfig, create_client
from millsight.streaming.publishers.opcua import OpcUaConfig
from millsight.streaming.publishers.webhook import WebhookConfig


def check_receivers(config: LineConfig, is_line_running: bool) -> Iterator[CheckResult]:
    """Check each receiver in `config`. If `is_line_running`, the line holds its own ports."""
    if not config.publisher_configs:
        yield CheckResult("receivers", HealthLevel.OK, "none is configured")
    for name, table in config.publisher_configs.items():
        try:
            yield CheckResult(name, HealthLevel.OK, _check_receiver(table, is_line_running))
        except (MillsightError, OSError, ValueError) as error:
            yield CheckResult(name, HealthLevel.FAILED, str(error))


def check_plc_signals(config: LineConfig) -> Iterator[CheckResult]:
    """Check that the PLC in `config`, if there is one, can be read."""
    if not (config.plc.nodes or config.plc.topics or config.coils.id_node):
        return
    try:
        cause = check_plc(config)
    except MillsightError as error:
        cause = str(error)
    status = HealthLevel.FAILED if cause else HealthLevel.OK
    yield CheckResult("PLC", status, cause or "its signals can be read")


def _check_receiver(table: PublisherConfig, is_line_running: bool) -> str:
    if isinstance(table, MqttConfig):
        return _check_broker(table)
    if isinstance(table, WebhookConfig):
        return _check_webhook(table)
    if isinstance(table, OpcUaConfig):
        return _check_opcua_port(table, is_line_running)
    return "this kind of receiver has no check"


def _check_broker(config: MqttConfig) -> str:
    client, address = create_client(config), f"{config.host}:{config.port}"
    reasons: list[Any] = []
    client.on_connect = lambda _client, _userdata, _flags, reason, *_: reasons.append(reason)
    deadline = time.monotonic() + SEND_TIMEOUT_SECONDS
    try:
        client.connect(config.host, config.port)
    except OSError as error:
        raise ConnectionError(f"cannot connect to the broker at {address}: {error}") from error
    while not reasons and time.monotonic() < deadline and not client.loop(timeout=0.1):
        pass
    client.disconnect()
    if not reasons:
        raise ConnectionError(f"{address} did not answer as an MQTT 5 broker")
    if reasons[0].is_failure:
        raise ConnectionError(f"the broker at {address} refused the connection: {reasons[0]}")
    return f"the broker at {address} accepts the connection"


def _check_webhook(config: WebhookConfig) -> str:
    read_secret_from_env(config.token_variable)
    url = urlsplit(config.url)
    is_encrypted = url.scheme == "https"
    port = url.port or (443 if is_encrypted else 80)
    address = f"{url.hostname}:{port}"  # The rest of the URL may hold a secret.
    try:
        with socket.create_connection((url.hostname, port), SEND_TIMEOUT_SECONDS) as connection:
            if is_encrypted:
                context = ssl.create_default_context(cafile=config.ca_file)
                context.wrap_socket(connection, server_hostname=url.hostname).close()
    except OSError as error:
        raise ConnectionError(f"cannot connect to {address}: {error}") from error
    return f"{address} accepts a connection; no request was sent"


def _check_opcua_port(config: OpcUaConfig, is_line_running: bool) -> str:
    require_packages("asyncua", extra="plant", feature="[opcua]")
    config.read_credentials()
    address = f"{config.host}:{config.port}"
    try:
        create_listener(config.host, config.port).close()
    except ConfigError as error:
        if is_line_running and getattr(error.__cause__, "errno", None) == errno.EADDRINUSE:
            return f"{address} is in use, as expected while the line runs"
        raise
    return f"the server can listen on {address}"
