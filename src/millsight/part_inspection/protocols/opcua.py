"""The handshake as variables, and as a method, of an OPC UA server."""

import asyncio
import json
from collections.abc import Coroutine
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import Any

from asyncua import ua
from asyncua.common.callback import CallbackType

from millsight.core.part_records import PartCode, PartResult
from millsight.part_inspection.config import PartOpcUaConfig
from millsight.part_inspection.inspector import PartInspector, PendingPart
from millsight.part_inspection.sources.base import Failure
from millsight.part_inspection.triggers import create_trigger
from millsight.streaming.publishers.opcua_server import BaseOpcUaServer

_OBJECT_NAME = "Parts"
_STATUS_INTERVAL_SECONDS = 0.25
_SUPERSEDED = Failure(PartCode.SUPERSEDED, "Trigger changed again before the result")
_TYPES = {
    "PartId": "String",
    "Trigger": "UInt32",
    "Ready": "Boolean",
    "Heartbeat": "UInt32",
    "Busy": "Boolean",
    "ResultSequence": "UInt32",
    "Pass": "Boolean",
    "Reject": "Boolean",
    "Code": "UInt16",
    "ResultPartId": "String",
    "Reason": "String",
    "Json": "String",
}
_DEFAULT_BY_TYPE = {"String": "", "Boolean": False, "UInt16": 0, "UInt32": 0}
_INPUTS = ("PartId", "Trigger")
# In the order in which they are cleared. They are set in the reverse order, so that a client that
# sees its number in `ResultSequence` reads that part's values.
_RESULT_VARIABLES = ("ResultSequence", "Pass", "Reject", "Code", "ResultPartId", "Reason", "Json")


def _make_variant(name: str, value: Any = None) -> Any:
    type_name = _TYPES[name]
    value = _DEFAULT_BY_TYPE[type_name] if value is None else value
    return ua.Variant(value, ua.VariantType[type_name])


def _make_arguments(*names: str) -> list[Any]:
    return [
        ua.Argument(name, ua.NodeId(ua.VariantType[_TYPES[name]].value), ValueRank=-1)
        for name in names
    ]


def _get_result_values(result: PartResult) -> dict[str, Any]:
    return {
        "ResultSequence": result.sequence,
        "Pass": result.passed,
        "Reject": not result.passed,
        "Code": result.code.number,
        "ResultPartId": result.part,
        "Reason": result.reason,
        "Json": json.dumps(result.to_dict()),
    }


class OpcUaEndpoint(BaseOpcUaServer):
    """The result variables show the latest trigger's result, or nothing."""

    def __init__(self, config: PartOpcUaConfig, inspector: PartInspector) -> None:
        self._inspector, self._hold_seconds = inspector, config.hold_seconds
        self._nodes: dict[str, Any] = {}
        self._trigger_value = 0
        self._current_part: PendingPart | None = None
        self._shown_part: PendingPart | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._handshake_lock = asyncio.Lock()
        self.address = f"opc.tcp://{config.host}:{config.port}/"
        super().__init__(config.host, config.port, inspector.config.name, config.read_credentials())
        self._loop.call_soon_threadsafe(lambda: self._start_task(self._run_status_loop()))

    def get_problem(self) -> str | None:
        """The server has no problem once it listens."""
        return None

    def close(self) -> None:
        self._run_coroutine(self._stop_tasks())
        super().close()

    async def _add_nodes(self, root: Any) -> None:
        parent = await root.add_object(*self._make_node_names(_OBJECT_NAME))
        for name in _TYPES:
            node_names = self._make_node_names(_OBJECT_NAME, name)
            self._nodes[name] = await parent.add_variable(*node_names, _make_variant(name))
            if name in _INPUTS:
                await self._nodes[name].set_writable()
        sequence_argument = replace(_make_arguments("Trigger")[0], Name="Sequence")
        await parent.add_method(
            *self._make_node_names(_OBJECT_NAME, "Inspect"),
            self._handle_method_call,
            [*_make_arguments("PartId"), sequence_argument],
            _make_arguments("Pass", "Code", "Json"),
        )
        self._server.subscribe_server_callback(CallbackType.PostWrite, self._handle_write)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _stop_tasks(self) -> None:
        await asyncio.sleep(_STATUS_INTERVAL_SECONDS)  # The last answer is on its way to the loop.
        for task in self._tasks:
            task.cancel()
        await self._write_variable("Ready", False)

    async def _write_variable(self, name: str, value: Any = None) -> None:
        """Write `value`, or else the default of its type."""
        now = datetime.now(UTC)
        data_value = ua.DataValue(
            _make_variant(name, value), SourceTimestamp=now, ServerTimestamp=now
        )
        await self._server.write_attribute_value(self._nodes[name].nodeid, data_value)

    def _read_variable(self, name: str) -> Any:
        return self._server.read_attribute_value(self._nodes[name].nodeid).Value.Value

    async def _run_status_loop(self) -> None:
        for heartbeat in count(1):
            status = await asyncio.to_thread(self._inspector.get_status)
            await self._write_variable("Ready", status.ready)
            await self._write_variable("Heartbeat", heartbeat % 2**32)
            await asyncio.sleep(_STATUS_INTERVAL_SECONDS)

    async def _handle_write(self, event: Any, _service: Any) -> None:
        """Runs after all values of a client's request are written, and before its response."""
        if not event.is_external:
            return
        async with self._handshake_lock:
            value = self._read_variable("Trigger")
            # A PLC may write its outputs in every cycle.
            if type(value) is not int or value == self._trigger_value:
                return
            self._trigger_value = value
            trigger = create_trigger("opcua", self._read_variable("PartId"), value)
            await self._clear_result()
            if not value:
                return
            if self._current_part:
                self._current_part.veto = _SUPERSEDED
            self._current_part = part = self._inspector.submit_trigger(trigger)
            await self._write_variable("Busy", True)
            self._start_task(self._show_result(part))

    async def _clear_result(self) -> None:
        self._shown_part = None
        for name in _RESULT_VARIABLES:
            await self._write_variable(name)

    async def _show_result(self, part: PendingPart) -> None:
        values = _get_result_values(await asyncio.wrap_future(part.answer))
        async with self._handshake_lock:
            if part is not self._current_part:
                return
            self._shown_part = part
            for name in reversed(_RESULT_VARIABLES):
                await self._write_variable(name, values[name])
            await self._write_variable("Busy", False)
        await asyncio.sleep(self._hold_seconds)
        async with self._handshake_lock:
            if part is self._shown_part:
                await self._clear_result()

    async def _handle_method_call(self, _parent: Any, part: Any, sequence: Any) -> list[Any]:
        trigger = create_trigger("opcua", part.Value, sequence.Value or None)
        result = await asyncio.wrap_future(self._inspector.submit_trigger(trigger).answer)
        values = _get_result_values(result)
        return [_make_variant(name, values[name]) for name in ("Pass", "Code", "Json")]
