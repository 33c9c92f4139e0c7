"""The tests' loopback servers, for the benchmarks."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.servers import HOST, MosquittoServer, PostgresServer, WebhookServer, find_free_port

__all__ = [
    "HOST",
    "MosquittoServer",
    "PersistentBroker",
    "PostgresServer",
    "WebhookServer",
    "find_free_port",
]


class PersistentBroker(MosquittoServer):
    """Keeps its subscribers' queues across a stop, so a lost message is the publisher's fault."""

    def __init__(self) -> None:
        super().__init__()
        with self._config_path.open("a") as file:
            file.write(f"persistence true\npersistence_location {self._directory.name}/\n")
            file.write("max_queued_messages 0\n")

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()
