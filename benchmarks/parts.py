"""Trigger to verdict for a 1-megapixel image, by each protocol, as the PLC's client measures it.

    python benchmarks/parts.py --model MODEL --images DIRECTORY

`millsight parts`, the client and Mosquitto share two cores. Each time includes reading and decoding
the image, and for a pass the commit to the store. Every image is stored, as by default.
"""

import argparse
import json
import queue
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
import httpx
import numpy as np
import psutil
from common import MILLSIGHT_COMMAND, Scoreboard
from servers import HOST, MosquittoServer, find_free_port

from millsight.core.arrays import Pixels
from millsight.imaging.io import read_image
from millsight.imaging.simulation import generate_clean_strip

SIDE = 1024
HEXAGON = [[200, 0], [SIDE, 0], [SIDE, SIDE - 200], [SIDE - 200, SIDE], [0, SIDE], [0, 200]]
MAX_P99_MS = 50
MAX_IMAGE_COUNT = 50
TIMEOUT_SECONDS = 60

SendTrigger = Callable[[int, bytes], dict[str, Any]]
"""Takes a part's number and its image file, and returns the result message."""


def load_images(directory: Path | None) -> list[Pixels]:
    """Images from `directory`, cropped or mirrored to SIDE x SIDE, or else simulated ones."""
    if directory is None:
        return [generate_clean_strip(np.random.default_rng(seed), SIDE, SIDE) for seed in range(4)]
    paths = sorted(directory.rglob("*.jpg"))[:MAX_IMAGE_COUNT]
    crops = [read_image(path)[:SIDE, :SIDE] for path in paths]
    return [np.pad(crop, [(0, SIDE - side) for side in crop.shape], "symmetric") for crop in crops]


def encode_unique_image(pixels: Pixels, number: int, suffix: str) -> bytes:
    """The lowest bits get noise from the seed `number`, so that no row counts as repeated."""
    pixels = pixels ^ np.random.default_rng(number).integers(0, 2, pixels.shape, np.uint8)
    return cv2.imencode(suffix, pixels)[1].tobytes()


@contextmanager
def connect_http(port: int) -> Iterator[SendTrigger]:
    with httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False) as client:
        client.get("/status")
        yield lambda number, content: client.post(
            "/parts", params={"part": number, "sequence": number}, content=content
        ).json()


@contextmanager
def connect_mqtt(port: int) -> Iterator[SendTrigger]:
    from paho.mqtt.client import CallbackAPIVersion, Client

    client, results = Client(CallbackAPIVersion.VERSION2), queue.SimpleQueue[bytes]()
    client.on_message = lambda _client, _data, message: results.put(message.payload)
    client.connect(HOST, port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe("millsight/mqtt/result")
    client.loop_start()

    def send_trigger(number: int, _content: bytes) -> dict[str, Any]:
        client.publish("millsight/mqtt/trigger", json.dumps({"part": number, "sequence": number}))
        return json.loads(results.get(timeout=TIMEOUT_SECONDS))

    yield send_trigger
    client.disconnect()
    client.loop_stop()


@contextmanager
def connect_opcua(port: int) -> Iterator[SendTrigger]:
    """The handshake by variables, with a subscription that publishes each change at once."""
    from asyncua import ua
    from asyncua.sync import Client

    sequences = queue.SimpleQueue[int]()

    class SequenceListener:
        def datachange_notification(self, _node: Any, value: int, _data: Any) -> None:
            sequences.put(value)

    with Client(f"opc.tcp://{HOST}:{port}/") as client:
        namespace = client.get_namespace_index("urn:millsight")
        part_id, trigger, result_sequence, result = (
            client.get_node(ua.NodeId(f"Parts.{name}", namespace))
            for name in ("PartId", "Trigger", "ResultSequence", "Json")
        )
        client.create_subscription(0, SequenceListener()).subscribe_data_change(result_sequence)

        def send_trigger(number: int, _content: bytes) -> dict[str, Any]:
            values = [str(number), ua.Variant(number, ua.VariantType.UInt32)]
            client.write_values([part_id, trigger], values)
            while sequences.get(timeout=TIMEOUT_SECONDS) != number:
                pass
            return json.loads(result.read_value())

        yield send_trigger


CLIENTS = {"http": connect_http, "mqtt": connect_mqtt, "opcua": connect_opcua}


def measure_protocol(
    protocol: str, images: list[Pixels], options: argparse.Namespace
) -> tuple[list[float], list[dict[str, Any]], float]:
    """Return each part's milliseconds and result, and the cell's CPU seconds for all of them."""
    port, suffix = find_free_port(), f".{options.format}"
    milliseconds, results = [], []
    with ExitStack() as resources:
        directory = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=options.work)))
        if protocol == "mqtt":
            port = resources.enter_context(MosquittoServer()).port
        lines = [f'name = "{protocol}"', f"[{protocol}]", f'host = "{HOST}"', f"port = {port}"]
        lines += ["[[view]]", f"size = [{SIDE}, {SIDE}]"]
        if options.roi:
            lines.append(f"roi = {HEXAGON}")
        if protocol != "http":
            lines += ['source = "."', f'file = "{{part}}{suffix}"']
        (directory / "parts.toml").write_text("\n".join(lines))
        command = [*MILLSIGHT_COMMAND, "parts", "--config", directory / "parts.toml"]
        command += ["--model", options.model, "--store", options.store or directory]
        cell = resources.enter_context(
            subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
        )
        resources.callback(cell.terminate)
        if not cell.stdout.readline():
            raise SystemExit("millsight parts did not start")
        send_trigger = resources.enter_context(CLIENTS[protocol](port))
        first_number = int(time.time())  # A shared store remembers the frames of earlier runs.
        cell_process, start_time = psutil.Process(cell.pid), time.perf_counter()
        start_cpu_seconds = sum(cell_process.cpu_times()[:2])
        for index in range(options.parts):
            number = first_number + index
            content = encode_unique_image(images[index % len(images)], number, suffix)
            if protocol != "http":
                (directory / f"{number}{suffix}").write_bytes(content)
            time.sleep(max(start_time + (index + 1) / options.rate - time.perf_counter(), 0))
            trigger_time = time.perf_counter()
            results.append(send_trigger(number, content))
            milliseconds.append(1000 * (time.perf_counter() - trigger_time))
            (directory / f"{number}{suffix}").unlink(missing_ok=True)
        cpu_seconds = sum(cell_process.cpu_times()[:2]) - start_cpu_seconds
    return milliseconds, results, cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a bundle, or 'starter'")
    parser.add_argument("--images", type=Path, help="JPEG files; by default, simulated strip")
    parser.add_argument("--protocols", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    parser.add_argument("--parts", type=int, default=1000, help="for each protocol")
    parser.add_argument("--rate", type=float, default=10, help="parts a second")
    parser.add_argument("--format", choices=("bmp", "png"), default="bmp")
    parser.add_argument("--roi", action="store_true", help="inspect a hexagon")
    parser.add_argument("--store", help="a PostgreSQL URL; by default, a new SQLite file")
    parser.add_argument("--work", type=Path, help="for the files and the store")
    options = parser.parse_args()
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:2])  # Child processes inherit it.
    images, scoreboard = load_images(options.images), Scoreboard()
    for protocol in options.protocols:
        milliseconds, results, cpu_seconds = measure_protocol(protocol, images, options)
        codes = Counter(result["code"] for result in results)
        print(f"{protocol}: {dict(codes)}")
        pass_times = [
            ms for ms, result in zip(milliseconds, results, strict=True) if result["pass"]
        ]
        cell_times = [result["latency_ms"] for result in results]
        scoreboard.show(f"{protocol}: median within the cell, ms", np.median(cell_times))
        scoreboard.show(f"{protocol}: CPU time for a part, ms", 1000 * cpu_seconds / len(results))
        scoreboard.show(f"{protocol}: median, ms", np.median(milliseconds))
        scoreboard.show(
            f"{protocol}: 99th percentile, ms", np.percentile(milliseconds, 99), None, MAX_P99_MS
        )
        if pass_times:
            name = f"{protocol}: 99th percentile of the passes, ms"
            scoreboard.show(name, np.percentile(pass_times, 99), None, MAX_P99_MS)
        scoreboard.show(f"{protocol}: maximum, ms", max(milliseconds))
        judged_count = codes["ok"] + codes["defect"] + codes["review"]
        scoreboard.show(f"{protocol}: rejects for a fault", len(results) - judged_count, None, 0)
    scoreboard.exit()


if __name__ == "__main__":
    main()
