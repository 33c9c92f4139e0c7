"""Publishing to an MQTT 5 broker, at least once, and receiving coil ids from it."""

from __future__ import annotations

import json
import logging
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from millsight.core.config_files import ConfigPath
from millsight.core.errors import ConfigError, require_packages
from millsight.core.plant_messages import PlantMessage, build_message
from millsight.streaming.coil_ids import MAX_DELAY_SECONDS
from millsight.streaming.publishers.base import (
    SEND_TIMEOUT_SECONDS,
    ConnectionConfig,
    Port,
    Publisher,
    PublisherConfig,
    PublisherContext,
    qualify_address,
    read_secret_from_env,
)

if TYPE_CHECKING:
    from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
    from paho.mqtt.properties import Properties
    from paho.mqtt.reasoncodes import ReasonCode

logger = logging.getLogger(__name__)

_MAX_QUEUED_MESSAGES = 1000
_KEEPALIVE_SECONDS = 10
_SESSION_EXPIRY_SECONDS = 24 * 3600
_QUOTA_EXCEEDED = 0x97


class MqttBrokerConfig(ConnectionConfig):
    """The connection to an MQTT 5 broker."""

    host: str = Field(min_length=1)
    """The broker's host name or address."""
    port: Port = 1883
    """The broker's port."""
    topic: str = Field(default="millsight", pattern=r"^[^+#]+$")
    """The prefix of each message's topic, which is `TOPIC/NAME/KIND`."""
    username: str | None = None
    """The user name at the broker."""
    password_variable: str | None = None
    """The environment variable that holds the password. Off loopback, it needs `tls`."""
    tls: bool = False
    """Connect with TLS, and verify the broker's certificate."""
    ca_file: ConfigPath | None = None
    """The certificate authorities that verify the broker, in place of the system's. It implies
    `tls`."""

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if self.password_variable and not (self.tls or self.ca_file):
            self._require_loopback(
                self.host, "the password would be sent unencrypted", "set tls = true"
            )
        return self


class MqttConfig(PublisherConfig, MqttBrokerConfig):
    """An MQTT 5 broker that receives each message at QoS 1."""

    def get_destination(self) -> str:
        return qualify_address(self.host, f"{self.host.lower()}:{self.port}/{self.topic}")


def create_client(config: MqttBrokerConfig) -> Client:
    """Return an unconnected client with the credentials and TLS settings of `config`."""
    require_packages("paho", extra="plant", feature="[mqtt]")
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

    # The session outlives a connection, but not the process: older coil ids mark no boundary.
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id=f"millsight{uuid.uuid4().hex[:14]}",
        protocol=MQTTProtocolVersion.MQTTv5,
    )
    if config.username:
        client.username_pw_set(config.username, read_secret_from_env(config.password_variable))
    if config.tls or config.ca_file:
        try:
            client.tls_set(config.ca_file)
        except OSError as error:
            raise ConfigError(f"ca_file {config.ca_file}: {error.strerror or error}") from error
    client.max_queued_messages_set(_MAX_QUEUED_MESSAGES)
    client.reconnect_delay_set(1, 2)
    return client


def _build_session_properties(packet_type: str, expiry_seconds: int) -> Properties:
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    properties = Properties(getattr(PacketTypes, packet_type))  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = expiry_seconds
    return properties


class MqttPublisher(Publisher):
    """The broker's reason code accepts or rejects a message. paho reconnects on its own thread."""

    config_class = MqttConfig

    def __init__(self, context: PublisherContext) -> None:
        config, line_name = context.config.get_table(MqttConfig), context.config.name
        self._topic, self._id_topic = f"{config.topic}/{line_name}", context.config.coils.id_topic
        self._coil_ids = context.coil_ids
        self._connect_attempted = threading.Event()
        self._connect_error = "the broker cannot be reached"
        self._reason_codes: dict[int, ReasonCode] = {}
        # A broker queues only messages of QoS 1 or more for a client that is offline.
        self._ids_are_queued = False
        # An id that arrives before this time may have been delayed on its way.
        self._delayed_until = 0.0
        self._client = client = create_client(config)
        if "heartbeat" in config.send:
            will = build_message(
                "heartbeat", "dead", line_name, context.is_simulated, state="dead", healthy=False
            )
            client.will_set(f"{self._topic}/heartbeat", json.dumps(will), qos=1, retain=True)
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        client.on_subscribe = self._handle_subscribe
        client.on_publish = self._handle_acknowledgement
        client.on_message = self._handle_coil_id
        expiry_seconds = _SESSION_EXPIRY_SECONDS if self._id_topic else 0
        properties = _build_session_properties("CONNECT", expiry_seconds)
        client.connect_async(config.host, config.port, _KEEPALIVE_SECONDS, properties=properties)
        client.loop_start()

    def _handle_connect(
        self, client: Any, _userdata: Any, flags: Any, reason: ReasonCode, *_: Any
    ) -> None:
        if reason.is_failure:
            self._connect_error = f"the broker refused the MQTT 5 connection: {reason}"
        else:
            logger.info("connected to the broker at %s:%s", client.host, client.port)
            self._connect_error = "the connection to the broker was lost"
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._id_topic:
                if self._connect_attempted.is_set():
                    # A broker without the session has restarted, so the plant reconnects too.
                    delay = MAX_DELAY_SECONDS if flags.session_present else _KEEPALIVE_SECONDS
                    self._delayed_until = time.monotonic() + delay
                    if not (flags.session_present and self._ids_are_queued):
                        self._coil_ids.report_loss("the MQTT connection was interrupted")
                client.subscribe(self._id_topic, qos=1)
        self._connect_attempted.set()

    def _handle_connect_failure(self, *_: Any) -> None:
        # paho calls this while it handles the OSError, and does not pass it.
        self._connect_error = f"the broker cannot be reached: {sys.exception()}"
        self._handle_disconnect()

    def _handle_disconnect(self, *_: Any) -> None:
        self._connect_attempted.set()
        if self._id_topic:
            self._coil_ids.set_error("id_topic", f"{self._id_topic}: {self._connect_error}")

    def _handle_subscribe(
        self, _client: Any, _userdata: Any, _packet_id: int, reasons: Any, *_: Any
    ) -> None:
        error = f"{self._id_topic}: the broker refused the subscription: {reasons[0]}"
        self._coil_ids.set_error("id_topic", error if reasons[0].is_failure else None)

    def _handle_acknowledgement(
        self, _client: Any, _userdata: Any, packet_id: int, reason: ReasonCode, *_: Any
    ) -> None:
        self._reason_codes[packet_id] = reason

    def _handle_coil_id(self, _client: Any, _userdata: Any, message: MQTTMessage) -> None:
        self._ids_are_queued = message.qos > 0
        # A retained message was published at an unknown time before the subscription.
        uncertain = message.retain or time.monotonic() < self._delayed_until
        self._coil_ids.put(bytes(message.payload), time.time(), uncertain)

    def send(self, messages: Sequence[PlantMessage]) -> Iterator[str | None]:
        self._connect_attempted.wait(SEND_TIMEOUT_SECONDS)
        if not self._client.is_connected():
            raise ConnectionError(self._connect_error)
        for receipt in [self._publish(message) for message in messages]:
            reason = self._wait_for_acknowledgement(receipt)
            if reason.value == _QUOTA_EXCEEDED:
                raise ConnectionError(f"MQTT reason code: {reason}")
            yield f"MQTT reason code: {reason}" if reason.is_failure else None

    def _publish(self, message: PlantMessage) -> MQTTMessageInfo:
        kind = message["kind"]
        return self._client.publish(
            f"{self._topic}/{kind}", json.dumps(message), qos=1, retain=kind == "heartbeat"
        )

    def _wait_for_acknowledgement(self, receipt: MQTTMessageInfo) -> ReasonCode:
        receipt.wait_for_publish(MAX_DELAY_SECONDS)
        if not receipt.is_published():  # The connection has stalled, so coil ids are late too.
            self._delayed_until = time.monotonic() + SEND_TIMEOUT_SECONDS + 2 * MAX_DELAY_SECONDS
            receipt.wait_for_publish(SEND_TIMEOUT_SECONDS)
        if not receipt.is_published():
            raise TimeoutError(f"the broker sent no acknowledgement in {SEND_TIMEOUT_SECONDS} s")
        return self._reason_codes.pop(receipt.mid)

    def close(self) -> None:
        self._client.disconnect(properties=_build_session_properties("DISCONNECT", 0))
