"""The `Publisher` protocol, and the base of a publisher's table in `line.toml`."""

import ipaddress
import os
import socket
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

from pydantic import Field

from millsight.core.config_files import CASE_INSENSITIVE
from millsight.core.errors import ConfigError
from millsight.core.plant_messages import MessageKind, PlantMessage
from millsight.core.schema import StrictModel
from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.config_sections import BaseLineConfig

SEND_TIMEOUT_SECONDS = 5
Port = Annotated[int, Field(ge=1, le=65535)]
_ConfiguredKind = Annotated[MessageKind, CASE_INSENSITIVE]


class ConnectionConfig(StrictModel):
    """The keys of every table that describes a network connection."""

    insecure: bool = False
    """Allow settings without encryption for a host other than loopback."""

    def _require_loopback(self, host: str, risk: str, remedy: str) -> None:
        if not self.insecure and not is_loopback(host):
            raise ValueError(
                f"host {host!r} is not loopback, and {risk}: {remedy}, "
                "or accept that with insecure = true"
            )


class PublisherConfig(ConnectionConfig):
    """The keys that every publisher's table has."""

    send: tuple[_ConfiguredKind, ...] = ("defect", "grade", "alarm", "heartbeat")
    """The kinds of message to send."""

    @abstractmethod
    def get_destination(self) -> str:
        """Return the address that distinguishes this receiver from another line's."""


@dataclass(frozen=True)
class PublisherContext:
    """The arguments of a `Publisher`."""

    config: BaseLineConfig
    coil_ids: CoilIdQueue
    """Takes the coil ids that arrive over the publisher's connection."""
    is_simulated: bool


class Publisher(Protocol):
    """A connection to one receiver in the plant. Add an implementation to `PUBLISHERS`.

    `OutboxDispatcher` does the ordering, the retries and the heartbeats. Every process of the line
    imports every publisher, so import a client library in `__init__`.
    """

    config_class: ClassVar[type[PublisherConfig]]
    """The schema of its table in `line.toml`."""

    def __init__(self, context: PublisherContext) -> None:
        """Raise `ConfigError` for unusable settings, but not if the receiver is unreachable."""

    def send(self, messages: Sequence[PlantMessage]) -> Iterator[str | None]:
        """Yield, for each of `messages` in order, None if it was accepted or why it was rejected.

        Raise for a failure that is not specific to one message. Two threads may call this at once.
        """

    def close(self) -> None:
        """Release the connection."""


def is_loopback(host: str) -> bool:
    """Whether `host` is this PC. There is no DNS lookup: every name but `localhost` is remote."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def qualify_address(host: str, address: str) -> str:
    """Prefix `address` with this PC's name if `host` is loopback, which differs on each PC."""
    return f"{socket.gethostname()} {address}" if is_loopback(host) else address


def read_secret_from_env(variable: str | None) -> str | None:
    """Return the value of the environment variable named `variable`, which must be set."""
    if not variable:
        return None
    if variable not in os.environ:
        raise ConfigError(f"the environment variable {variable} in the settings is not set")
    return os.environ[variable]
