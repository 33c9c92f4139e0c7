"""The `[plc]` table of `line.toml`."""

from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, model_validator

from millsight.core.config_files import ConfigPath, PositiveNumber
from millsight.streaming.config_sections import NodeId
from millsight.streaming.publishers.base import ConnectionConfig

SignalName = Literal["speed", "stop", "weld"]
_Topic = Annotated[str, Field(pattern=r"^[^+#]+$")]


class PlcConfig(ConnectionConfig):
    """The PLC's signals. Each is a node of its OPC UA server, or a topic at the `[mqtt]` broker."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    url: str | None = Field(default=None, pattern=r"^opc\.tcp://[^\s/@]+(/\S*)?$")
    """The PLC's OPC UA server, as `opc.tcp://HOST:PORT`. Off loopback, it needs
    `server_certificate_file`."""
    speed_node: NodeId | None = None
    """The node with the strip's speed."""
    stop_node: NodeId | None = None
    """The node that is true while the strip stands still."""
    weld_node: NodeId | None = None
    """The node that becomes true, or counts up, at each weld."""
    speed_topic: _Topic | None = None
    """The topic with the strip's speed."""
    stop_topic: _Topic | None = None
    """The topic that is true while the strip stands still."""
    weld_topic: _Topic | None = None
    """The topic that becomes true, or counts up, at each weld."""
    speed_scale: PositiveNumber = 1
    """The factor from the PLC's unit of speed to metres a minute: 60 for metres a second."""
    update_seconds: Annotated[float, Field(ge=0, le=5)] = 0.5
    """The speed is interpolated between updates that are at most this far apart, and otherwise
    steps."""
    timeout_seconds: Annotated[float, Field(gt=0)] = 5
    """The speed is unknown once `speed_topic` has been silent for this long. `inf` suits a PLC
    that publishes only changes."""
    username: str | None = None
    """The user name at the OPC UA server."""
    password_variable: str | None = None
    """The environment variable that holds that user's password."""
    server_certificate_file: ConfigPath | None = None
    """The OPC UA server's certificate. With it, the connection is signed and encrypted."""
    certificate_file: ConfigPath = "~/.millsight/opcua-certificate.der"
    """The line's own certificate, which the PLC must trust. If neither it nor `key_file` exists, a
    self-signed one is created."""
    key_file: ConfigPath = "~/.millsight/opcua-key.pem"
    """The private key of `certificate_file`."""

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        for name in self.nodes.keys() & self.topics.keys():
            raise ValueError(f"give either {name}_node or {name}_topic, not both")
        if self.nodes and not self.url:
            raise ValueError(f"{next(iter(self.nodes))}_node needs url")
        if bool(self.username) != bool(self.password_variable):
            raise ValueError("username and password_variable must be given together")
        if self.url and not self.server_certificate_file:
            self._require_loopback(
                urlsplit(self.url).hostname or "",
                "the connection would have no encryption or authentication",
                "set server_certificate_file",
            )
        return self

    @property
    def nodes(self) -> dict[SignalName, str]:
        """The node id of each signal that comes over OPC UA."""
        return self._get_addresses("node")

    @property
    def topics(self) -> dict[SignalName, str]:
        """The topic of each signal that comes over MQTT."""
        return self._get_addresses("topic")

    def has_signal(self, name: SignalName) -> bool:
        """Whether the signal `name` has a node or a topic."""
        return name in self.nodes or name in self.topics

    def _get_addresses(self, suffix: str) -> dict[SignalName, str]:
        addresses = {name: getattr(self, f"{name}_{suffix}") for name in get_args(SignalName)}
        return {name: address for name, address in addresses.items() if address}
