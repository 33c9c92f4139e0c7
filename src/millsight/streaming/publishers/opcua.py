"""Publishing through an OPC UA server that runs in the line's process."""

import socket
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from millsight.core.config_files import ConfigPath
from millsight.core.errors import ConfigError, require_packages
from millsight.core.plant_messages import PlantMessage
from millsight.streaming.publishers.base import (
    ConnectionConfig,
    Port,
    Publisher,
    PublisherConfig,
    PublisherContext,
    read_secret_from_env,
)

if TYPE_CHECKING:
    from millsight.streaming.publishers.opcua_security import OpcUaCredentials


class OpcUaServerConfig(ConnectionConfig):
    """The address and the security of an OPC UA server."""

    host: str = "127.0.0.1"
    """The address to listen on. Off loopback, the server needs `username`."""
    port: Port = 4840
    """The port to listen on."""
    username: str | None = None
    """The only user that may connect. It also makes signing and encryption mandatory."""
    password_variable: str | None = None
    """The environment variable that holds that user's password."""
    certificate_file: ConfigPath = "~/.millsight/opcua-certificate.der"
    """The server's certificate. If neither it nor `key_file` exists, a self-signed one is
    created."""
    key_file: ConfigPath = "~/.millsight/opcua-key.pem"
    """The server's private key."""

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if bool(self.username) != bool(self.password_variable):
            raise ValueError("username and password_variable must be given together")
        if not self.username:
            self._require_loopback(
                self.host,
                "the server would have no encryption or authentication",
                "set username and password_variable",
            )
        return self

    def read_credentials(self) -> "OpcUaCredentials | None":
        """Return the server's user, with the password from the environment, if it has one."""
        from millsight.streaming.publishers.opcua_security import OpcUaCredentials

        if not self.username:
            return None
        if not (password := read_secret_from_env(self.password_variable)):
            raise ConfigError(f"the environment variable {self.password_variable} is empty")
        return OpcUaCredentials(self.username, password, self.certificate_file, self.key_file)


class OpcUaConfig(PublisherConfig, OpcUaServerConfig):
    """A read-only OPC UA server with the latest message of each kind."""

    def get_destination(self) -> str:
        return f"{socket.gethostname()}:{self.port}"


class OpcUaPublisher(Publisher):
    """A message is accepted once the server has it, whether or not a client is connected."""

    config_class = OpcUaConfig

    def __init__(self, context: PublisherContext) -> None:
        require_packages("asyncua", extra="plant", feature="[opcua]")
        from millsight.streaming.publishers.opcua_server import OpcUaServer

        config = context.config.get_table(OpcUaConfig)
        credentials = config.read_credentials()
        self._server = OpcUaServer(config.host, config.port, context.config.name, credentials)

    def send(self, messages: Sequence[PlantMessage]) -> Iterator[None]:
        for message in messages:
            self._server.publish_message(message)
            yield None

    def close(self) -> None:
        self._server.close()
