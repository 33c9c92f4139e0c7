"""Passing speeds and new coils to the workers from the threads that receive them.

The main loop is bypassed, since it may be waiting for the store.
"""

import threading

from millsight.streaming.messages import (
    CoilAnnouncement,
    SpeedSample,
    WorkerCommand,
    WorkerCommandKind,
)
from millsight.streaming.workers.connection import WorkerConnection


class PlantFeed:
    """Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connections: set[WorkerConnection] = set()
        self._latest_commands: dict[WorkerCommandKind, WorkerCommand] = {}

    def add_connection(self, connection: WorkerConnection) -> None:
        """Feed the worker at `connection`, which is ready, beginning with the present state."""
        with self._lock:
            self._connections.add(connection)
            for command in self._latest_commands.values():
                connection.send_command(command)

    def remove_connection(self, connection: WorkerConnection) -> None:
        """Stop feeding `connection`, whose worker is about to restart."""
        with self._lock:
            self._connections.discard(connection)

    def send_speed(self, sample: SpeedSample) -> None:
        """Send `sample` to every worker."""
        self._send_command(WorkerCommand(kind=WorkerCommandKind.ADD_SPEED, speed=sample))

    def announce_coil(self, announcement: CoilAnnouncement) -> None:
        """Send `announcement` to every worker."""
        kind = WorkerCommandKind.ANNOUNCE_COIL
        self._send_command(WorkerCommand(kind=kind, announcement=announcement))

    def _send_command(self, command: WorkerCommand) -> None:
        with self._lock:
            self._latest_commands[command.kind] = command
            for connection in self._connections:
                connection.send_command(command)
