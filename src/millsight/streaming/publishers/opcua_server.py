"""A read-only OPC UA server: the latest message of each kind as variables, and each as an event."""

import asyncio
import json
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from typing import Any, NamedTuple

from asyncua import Server, ua

from millsight.core.errors import ConfigError
from millsight.core.plant_messages import PlantMessage
from millsight.streaming.publishers.opcua_security import OpcUaCredentials, configure_security

logger = logging.getLogger(__name__)

NAMESPACE = "urn:millsight"
_CALL_TIMEOUT_SECONDS = 60
# Lets subscriptions deliver the last messages before the server stops.
_DRAIN_SECONDS = 0.5


class _VariableSpec(NamedTuple):
    field: str
    default: Any
    """Also gives the variable's type."""


# For each kind of message: the variables of its object.
_VARIABLES = {
    "heartbeat": {
        "Count": _VariableSpec("count", 0),
        "State": _VariableSpec("state", ""),
        "Healthy": _VariableSpec("healthy", False),
        "Coil": _VariableSpec("coil", ""),
        "Position": _VariableSpec("position", 0.0),
        "Rate": _VariableSpec("rate", 0.0),
        "Coverage": _VariableSpec("coverage", 0.0),
    },
    "defect": {
        "Coil": _VariableSpec("coil", ""),
        "Label": _VariableSpec("label", ""),
        "Face": _VariableSpec("face", ""),
        "Score": _VariableSpec("score", 0.0),
        "Along": _VariableSpec("along", [0.0, 0.0]),
        "Across": _VariableSpec("across", [0.0, 0.0]),
    },
    "grade": {"Coil": _VariableSpec("coil", ""), "Grade": _VariableSpec("grade", "")},
    "alarm": {
        "Cause": _VariableSpec("cause", ""),
        "Text": _VariableSpec("text", ""),
        "Active": _VariableSpec("active", False),
    },
}
_COMMON_DEFAULTS = {"Simulated": False, "Json": "", "Id": ""}


class BaseOpcUaServer(ABC):
    """Listens on `host` and `port`, with its event loop on a thread, once it is constructed."""

    def __init__(
        self, host: str, port: int, name: str, credentials: OpcUaCredentials | None
    ) -> None:
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        endpoint = f"opc.tcp://{host}:{port}/"
        try:
            self._run_coroutine(self._start(endpoint, host, name, credentials))
        except (OSError, ConfigError) as error:
            self._loop.call_soon_threadsafe(self._loop.stop)
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(f"cannot serve {endpoint}: {cause}") from error
        logger.info("serving %s", endpoint)

    def close(self) -> None:
        self._run_coroutine(asyncio.sleep(_DRAIN_SECONDS))
        self._run_coroutine(self._server.stop())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(_CALL_TIMEOUT_SECONDS)

    async def _start(
        self, endpoint: str, host: str, name: str, credentials: OpcUaCredentials | None
    ) -> None:
        self._server = server = Server()
        await server.init()
        server.set_endpoint(endpoint)
        server.set_server_name(f"Millsight {name}")
        await configure_security(server, host, credentials)
        self._namespace_index = await server.register_namespace(NAMESPACE)
        root = await server.nodes.objects.add_object(*self._make_node_names("Millsight"))
        await self._add_nodes(root)
        await server.start()

    def _make_node_names(self, *path: str) -> tuple[Any, Any]:
        """Return the id and the browse name of the node at `path` below the root object."""
        node_id = ua.NodeId(".".join(path), self._namespace_index)
        return node_id, ua.QualifiedName(path[-1], self._namespace_index)

    @abstractmethod
    async def _add_nodes(self, root: Any) -> None:
        """Add the server's objects below `root`, before it listens."""


class OpcUaServer(BaseOpcUaServer):
    """The line's server."""

    def publish_message(self, message: PlantMessage) -> None:
        """Write `message` to the variables of its kind, and raise its event."""
        self._run_coroutine(self._write_message(message))

    async def _add_nodes(self, root: Any) -> None:
        self._nodes: dict[tuple[str, str], Any] = {}
        self._active_alarms: dict[str, PlantMessage] = {}
        for kind, variables in _VARIABLES.items():
            parent = await root.add_object(*self._make_node_names(kind.title()))
            defaults = {name: variable.default for name, variable in variables.items()}
            for name, default in (defaults | _COMMON_DEFAULTS).items():
                names = self._make_node_names(kind.title(), name)
                self._nodes[kind, name] = await parent.add_variable(*names, default)
        self._events = await self._server.get_event_generator()

    async def _write_message(self, message: PlantMessage) -> None:
        kind, text = message["kind"], json.dumps(message)
        fields: Mapping[str, Any] = {**message, **message.get("defect", {})}
        if kind == "alarm":
            fields = self._track_alarm(message)
        elif kind == "heartbeat":  # It also lists alarms that cannot pass through the store.
            is_active = bool(self._active_alarms or message.get("alarms"))
            await self._nodes["alarm", "Active"].write_value(is_active)
        for name, (field, default) in _VARIABLES[kind].items():
            value = fields.get(field) or default
            value = list(map(float, value)) if isinstance(default, list) else type(default)(value)
            await self._nodes[kind, name].write_value(value)
        await self._nodes[kind, "Simulated"].write_value(bool(message.get("simulated")))
        await self._nodes[kind, "Json"].write_value(text)
        # Written last, so that a client that sees a new id reads consistent variables.
        await self._nodes[kind, "Id"].write_value(message["id"])
        if kind != "heartbeat":
            await self._events.trigger(message=text)

    def _track_alarm(self, message: PlantMessage) -> PlantMessage:
        """Return the latest alarm that is still active, or `message` if there is none."""
        if message["active"]:
            self._active_alarms[message["alarm"]] = message
        else:
            self._active_alarms.pop(message["alarm"], None)
        return next(reversed(self._active_alarms.values()), message)
