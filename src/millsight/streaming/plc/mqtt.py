"""Receiving the PLC's signals from the MQTT broker."""

import sys
import threading
import time
from typing import Any

from millsight.streaming.plc.config import PlcConfig
from millsight.streaming.plc.signals import PlcSignals, decode_payload
from millsight.streaming.publishers.mqtt import MqttBrokerConfig, create_client

_KEEPALIVE_SECONDS = 2


class MqttSubscriber:
    """It has no persistent session, since a signal that was delayed marks no position."""

    def __init__(self, config: PlcConfig, broker: MqttBrokerConfig, signals: PlcSignals) -> None:
        """Subscribe to the topics of `config` at `broker`, and pass their values to `signals`."""
        self.connect_attempted = threading.Event()
        self._topics, self._signals = config.topics, signals
        self._unique_topics = sorted(set(self._topics.values()))
        self._is_closing = False
        self._disconnect_cause = "the connection to the broker was lost"
        self._client = client = create_client(broker)
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = lambda *_: self._report_outage(self._disconnect_cause)
        client.on_subscribe = self._handle_subscribe
        client.on_message = self._handle_message
        client.connect_async(broker.host, broker.port, _KEEPALIVE_SECONDS)
        client.loop_start()

    def close(self) -> None:
        self._is_closing = True
        self._client.disconnect()
        self._client.loop_stop()

    def _handle_connect(
        self, client: Any, _userdata: Any, _flags: Any, reason: Any, *_: Any
    ) -> None:
        if reason.is_failure:
            self._disconnect_cause = f"the broker refused the MQTT 5 connection: {reason}"
            self._report_outage(self._disconnect_cause)
        else:
            self._disconnect_cause = "the connection to the broker was lost"
            client.subscribe([(topic, 1) for topic in self._unique_topics])

    def _handle_connect_failure(self, *_: Any) -> None:
        # paho calls this while it handles the OSError, and does not pass it.
        self._report_outage(f"the broker cannot be reached: {sys.exception()}")

    def _report_outage(self, cause: str) -> None:
        if not self._is_closing:
            for name, topic in self._topics.items():
                self._signals.set_error(name, f"{topic}: {cause}")
        self.connect_attempted.set()

    def _handle_subscribe(
        self, _client: Any, _userdata: Any, _packet_id: int, reasons: Any, *_: Any
    ) -> None:
        for name, topic in self._topics.items():
            reason = reasons[self._unique_topics.index(topic)]
            error = f"{topic}: the broker refused the subscription: {reason}"
            self._signals.set_error(name, error if reason.is_failure else None)
        self.connect_attempted.set()

    def _handle_message(self, _client: Any, _userdata: Any, message: Any) -> None:
        received_at = time.time()
        for name, topic in self._topics.items():
            if topic != message.topic or not message.payload:  # That only deletes a retained one.
                continue
            if (value := decode_payload(message.payload, name)) is not None:
                self._signals.receive_value(name, value, received_at, bool(message.retain))
