"""Opening the connections that `[plc]` describes."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from millsight.core.errors import require_packages
from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.config_sections import BaseLineConfig
from millsight.streaming.messages import SpeedSample
from millsight.streaming.plc.config import PlcConfig
from millsight.streaming.plc.mqtt import MqttSubscriber
from millsight.streaming.plc.signals import PlcSignals
from millsight.streaming.publishers.mqtt import MqttConfig

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_VALUE_TIMEOUT_SECONDS = 2
_POLL_SECONDS = 0.02


@contextmanager
def connect_plc(
    config: BaseLineConfig, coil_ids: CoilIdQueue, on_speed: Callable[[SpeedSample], None]
) -> Iterator[PlcSignals]:
    """Receive the signals of the PLC in `config`, once the first attempt to connect has ended.

    Welds and coil ids go to `coil_ids`, and speeds to `on_speed`. An unreachable PLC raises
    nothing: it is retried, and the signals report it.
    """
    plc = config.get_table(PlcConfig)
    signals = PlcSignals(plc, config.speed_m_per_min, coil_ids, on_speed)
    with ExitStack() as stack:
        attempts = []
        if plc.topics:
            mqtt = MqttSubscriber(plc, config.get_table(MqttConfig), signals)
            stack.callback(mqtt.close)
            attempts.append(mqtt.connect_attempted)
        if plc.nodes or config.coils.id_node:
            require_packages("asyncua", extra="plant", feature="[plc]")
            from millsight.streaming.plc.opcua import OpcUaSubscriber

            opcua = OpcUaSubscriber(plc, config.coils.id_node, signals, coil_ids)
            stack.callback(opcua.close)
            attempts.append(opcua.connect_attempted)
        for attempt in attempts:
            attempt.wait(_CONNECT_TIMEOUT_SECONDS)
        yield signals


def check_plc(config: BaseLineConfig) -> str | None:
    """Return why the `[plc]` of `config` cannot be read, or None if it can. Nothing is written."""
    coil_ids, has_speed = CoilIdQueue(), config.get_table(PlcConfig).has_signal("speed")
    with connect_plc(config, coil_ids, lambda _: None) as signals:
        deadline = time.monotonic() + _FIRST_VALUE_TIMEOUT_SECONDS
        while not (error := signals.get_error() or coil_ids.get_error()):
            if not has_speed or signals.get_speed() is not None:
                return None
            if time.monotonic() > deadline:
                return f"no speed has arrived within {_FIRST_VALUE_TIMEOUT_SECONDS} s"
            time.sleep(_POLL_SECONDS)
        return error
