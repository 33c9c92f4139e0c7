"""Triggers and results through an MQTT 5 broker.

Nothing is retained or queued but the status: an old trigger or an old verdict must never arrive.
"""

import json
import socket
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from millsight.core.part_records import CellStatus, PartResult
from millsight.part_inspection.inspector import PartInspector
from millsight.part_inspection.triggers import parse_trigger_message
from millsight.streaming.publishers.mqtt import MqttBrokerConfig, create_client

_KEEPALIVE_SECONDS = 5
_STATUS_INTERVAL_SECONDS = 1
_CONNECT_TIMEOUT_SECONDS = 5


class MqttEndpoint:
    """paho reconnects on its own thread, each time with a clean session."""

    def __init__(self, config: MqttBrokerConfig, inspector: PartInspector) -> None:
        self._inspector = inspector
        self._topic = f"{config.topic}/{inspector.config.name}"
        self._broker = f"{config.host}:{config.port}"
        self.address = f"MQTT topic {self._topic}/trigger at {self._broker}"
        self._problem: str | None = "not yet connected"
        self._is_attempted, self._is_closed = threading.Event(), threading.Event()
        self._client = client = create_client(config)
        will = CellStatus(inspector.config.name, ("the cell has lost its connection",))
        client.will_set(f"{self._topic}/status", json.dumps(will.to_dict()), qos=1, retain=True)
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        client.on_subscribe = self._handle_subscribe
        client.on_message = self._handle_trigger
        client.suppress_exceptions = True  # An exception would end paho's thread.
        client.connect_async(config.host, config.port, _KEEPALIVE_SECONDS, clean_start=True)
        client.loop_start()
        self._is_attempted.wait(_CONNECT_TIMEOUT_SECONDS)
        self._status_thread = threading.Thread(target=self._run_status_loop, daemon=True)
        self._status_thread.start()

    def get_problem(self) -> str | None:
        """Return why no trigger can arrive, if that is so."""
        return self._problem and f"the MQTT broker at {self._broker}: {self._problem}"

    def close(self) -> None:
        self._is_closed.set()
        self._status_thread.join()
        with suppress(RuntimeError):  # There is no connection.
            self._publish_status().wait_for_publish(_STATUS_INTERVAL_SECONDS)
        self._client.disconnect()
        self._client.loop_stop()

    def _set_problem(self, problem: str | None) -> None:
        self._problem = problem
        self._is_attempted.set()

    def _handle_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, *_: Any) -> None:
        from paho.mqtt.subscribeoptions import SubscribeOptions

        if reason.is_failure:
            self._set_problem(f"it refused the connection: {reason}")
            return
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = SubscribeOptions(qos=0, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        client.subscribe(f"{self._topic}/trigger", options=options)

    def _handle_connect_failure(self, *_: Any) -> None:
        # paho calls this while it handles the OSError, and does not pass it.
        self._set_problem(f"it cannot be reached: {sys.exception()}")

    def _handle_disconnect(self, *_: Any) -> None:
        self._set_problem(self._problem or "the connection was lost")

    def _handle_subscribe(self, _client: Any, _data: Any, _id: int, reasons: Any, *_: Any) -> None:
        (reason,) = reasons
        self._set_problem(f"it refused the subscription: {reason}" if reason.is_failure else None)

    def _handle_trigger(self, _client: Any, _data: Any, message: Any) -> None:
        if message.retain or not message.payload:  # An empty message deletes a retained one.
            return
        trigger = parse_trigger_message("mqtt", message.payload)
        self._inspector.submit_trigger(trigger).answer.add_done_callback(self._publish_result)

    def _publish_result(self, answer: Future[PartResult]) -> None:
        # At QoS 1, paho and the broker would deliver a verdict after a reconnection.
        self._client.publish(f"{self._topic}/result", json.dumps(answer.result().to_dict()), qos=0)

    def _run_status_loop(self) -> None:
        while not self._is_closed.is_set():
            if not self._problem:
                self._publish_status()
            self._is_closed.wait(_STATUS_INTERVAL_SECONDS)

    def _publish_status(self) -> Any:
        message = self._inspector.get_status().to_dict() | {"time": datetime.now(UTC).isoformat()}
        return self._client.publish(f"{self._topic}/status", json.dumps(message), retain=True)
