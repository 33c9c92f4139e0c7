"""A soak of a line and its station on PostgreSQL, with outages, on simulated strip.

Frames arrive in a directory in real time, as from a frame grabber, with holes at known rows. The
broker, the database and the webhook go away, and the line is killed. Afterwards every row, coil,
hole and message must be there, and memory must be flat. It needs the `dev` extra, Mosquitto and
PostgreSQL's server programs.
"""

import argparse
import json
import math
import shutil
import signal
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import sqlalchemy as sa
from common import BENCHMARK_DIRECTORY, MILLSIGHT_COMMAND, Scoreboard
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image
from servers import HOST, PersistentBroker, PostgresServer, WebhookServer, find_free_port

from millsight.imaging.simulation import DEFECT_GENERATORS
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.store.database import Store
from millsight.store.schema import line as tables

WIDTH, FRAME_ROWS, FRAMES_PER_COIL, FRAMES_PER_HOLE = 416, 256, 20, 3
PIXEL_MM = 1
COIL_LENGTH_M = FRAMES_PER_COIL * FRAME_ROWS * PIXEL_MM / 1000
STRIP = SimulatedStrip(WIDTH, FRAME_ROWS, margin=0, vignetting=0, defects_per_megapixel=0)
HOLE_MASK = DEFECT_GENERATORS["hole"](np.random.default_rng(0), 0)
# Each outage's start and length, as fractions of the soak. The line is not killed within
# MEMORY_SPAN, so that one process lives long enough to show a leak.
OUTAGES = [
    (0.03, 0.02, "broker"),
    (0.07, 0.005, "line"),
    (0.11, 0.02, "database"),
    (0.15, 0.02, "webhook"),
    (0.16, 0.005, "line"),
    (0.30, 0.03, "database"),
    (0.40, 0.05, "broker"),
    (0.50, 0.05, "webhook"),
    (0.62, 0.03, "broker"),
    (0.63, 0.01, "database"),
    (0.75, 0.01, "database"),
    (0.92, 0.005, "line"),
    (0.96, 0.01, "broker"),
]
MEMORY_SPAN = 0.2, 0.91
TIMEOUT_SECONDS = 600
SAMPLE_SECONDS = 5


def log_event(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, flush=True)


def wait_until(condition: Callable[[], Any], timeout: float = TIMEOUT_SECONDS) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def get_hole_centre(frame_index: int) -> tuple[int, int] | None:
    """The column and row of the frame's hole, within the frame."""
    if frame_index % FRAMES_PER_HOLE:
        return None
    return 80 + 37 * frame_index % (WIDTH - 160), 64 + 23 * frame_index % (FRAME_ROWS - 128)


def write_frame(directory: Path, index: int) -> None:
    pixels = STRIP.render_frame(index)
    if centre := get_hole_centre(index):
        height, width = HOLE_MASK.shape
        left, top = centre[0] - width // 2, centre[1] - height // 2
        patch = pixels[top : top + height, left : left + width]
        patch[:] = patch * (1 - HOLE_MASK)
    Image.fromarray(pixels).save(partial_path := directory.parent / "frame.partial", "BMP")
    partial_path.rename(directory / f"{index:06}.bmp")


class Command:
    """A `millsight` command that can be killed with all its processes, and started again."""

    def __init__(self, directory: Path, *arguments: Any) -> None:
        self._directory, self._log_path = directory, directory / f"{arguments[0]}.log"
        self._command = [*MILLSIGHT_COMMAND, *map(str, arguments)]
        self.process: psutil.Popen | None = None
        self.unexpected_exit_count = 0

    def start(self) -> None:
        with self._log_path.open("a") as output:
            self.process = psutil.Popen(
                self._command, cwd=self._directory, stdout=output, stderr=subprocess.STDOUT
            )

    def stop(self) -> None:
        """Send SIGKILL to the main process alone. Its workers must end by themselves."""
        if process := self.process:
            self.process = None
            if process.poll() is None:
                process.kill()
            else:
                self.unexpected_exit_count += 1
            process.wait()

    def measure_megabytes(self) -> float | None:
        with suppress(psutil.NoSuchProcess):
            if process := self.process:
                members = process, *process.children(recursive=True)
                return sum(member.memory_info().rss for member in members) / 1e6
        return None


@contextmanager
def collect_messages(port: int) -> Iterator[list[dict[str, Any]]]:
    """Yield the messages at the broker, which queues them while this client is disconnected."""
    received: list[dict[str, Any]] = []
    subscribed = threading.Event()
    client = Client(CallbackAPIVersion.VERSION2, client_id="soak", clean_session=False)
    topics = [(f"millsight/+/{kind}", 1) for kind in ("defect", "grade", "alarm")]
    client.on_connect = lambda *_: client.subscribe(topics)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _, __, message: received.append(json.loads(message.payload))
    client.reconnect_delay_set(1, 2)
    client.connect(HOST, port)
    client.loop_start()
    subscribed.wait()
    try:
        yield received
    finally:
        client.disconnect()
        client.loop_stop()


class Soak:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self._seconds, self._frame_seconds = 60 * options.minutes, options.frame_seconds
        self._coil_count = max(round(self._seconds / self._frame_seconds / FRAMES_PER_COIL), 1)
        self._directory = directory = options.work.resolve() / "soak"
        shutil.rmtree(directory, ignore_errors=True)
        (directory / "frames").mkdir(parents=True)
        database = stack.enter_context(PostgresServer())
        broker = stack.enter_context(PersistentBroker())
        webhook = stack.enter_context(WebhookServer())
        self._received = {"mqtt": stack.enter_context(collect_messages(broker.port))}
        self._received["webhook"] = webhook.received
        self._store = stack.enter_context(Store(database.url))
        (directory / "line.toml").write_text(
            f"name = 'soak'\npixel_mm = {PIXEL_MM}\nwait_seconds = inf\nheartbeat_seconds = 5\n"
            f"coils = {{ begin = 'length', length_m = {COIL_LENGTH_M} }}\n"
            f"store = {{ url = '{database.url}', patience_seconds = {TIMEOUT_SECONDS} }}\n"
            f"mqtt = {{ host = '{HOST}', port = {broker.port} }}\n"
            f"webhook = {{ url = '{webhook.url}' }}\n"
        )
        line_options = "--out", "out", "--config", "line.toml", "--model", "starter"
        port = find_free_port()
        self._commands = {
            "line": Command(directory, "line", "frames", *line_options),
            "station": Command(directory, "serve", "--store", database.url, "--port", port),
        }
        self._services = {"database": database, "broker": broker, "webhook": webhook}
        self._services |= self._commands
        self._client = stack.enter_context(
            httpx.Client(base_url=f"http://{HOST}:{port}", timeout=120, trust_env=False)
        )
        for command in self._commands.values():
            command.start()
            stack.callback(command.stop)
        self._megabytes: dict[str, list[float]] = defaultdict(list)
        self._is_sampling = False
        self._undetected_kill_count = 0

    def _get_status(self, path: str) -> int | None:
        with suppress(httpx.TransportError):
            return self._client.get(path).status_code
        return None

    def _is_line_running(self) -> bool:
        with suppress(httpx.HTTPError):
            lines = self._client.get("/api/v1/lines").raise_for_status().json()
            return [line["state"] for line in lines] == ["running"]
        return False

    def _is_line_reported_dead(self) -> bool:
        response = self._client.get("/health")
        codes = [problem["code"] for problem in response.json().get("problems", ())]
        return response.status_code == 503 and "line-silent" in codes

    def _write_frames(self, start_time: float) -> None:
        # The frames past the last coil end it.
        for index in range(self._coil_count * FRAMES_PER_COIL + 4):
            time.sleep(max(start_time + index * self._frame_seconds - time.monotonic(), 0))
            write_frame(self._directory / "frames", index)

    def _inject_outages(self) -> None:
        events = [(start, "stop", name) for start, _, name in OUTAGES]
        events += [(start + length, "start", name) for start, length, name in OUTAGES]
        events += [(MEMORY_SPAN[0], "start", "sampling"), (MEMORY_SPAN[1], "stop", "sampling")]
        # Each delay starts after the previous action, so a slow one shortens no outage.
        for (previous, *_), (fraction, action, name) in pairwise([(0,), *sorted(events)]):
            time.sleep((fraction - previous) * self._seconds)
            log_event(f"{action} {name}")
            if name == "sampling":
                self._is_sampling = action == "start"
                continue
            getattr(self._services[name], action)()
            if (action, name) == ("stop", "line"):
                is_detected = wait_until(self._is_line_reported_dead, 60)
                self._undetected_kill_count += not is_detected
            elif name == "line":  # A line does not start during an outage of its store.
                wait_until(self._is_line_running)

    def _delete_inspected_frames(self) -> None:
        """As a frame grabber does: all but the frames of the last two coils that have files."""
        finished_count = len(list(self._directory.glob("out/*/coil.json")))
        for path in (self._directory / "frames").iterdir():
            if int(path.stem) < (finished_count - 2) * FRAMES_PER_COIL:
                path.unlink()

    def run(self) -> None:
        if not wait_until(self._is_line_running):
            raise SystemExit(f"the line did not start: see the logs in {self._directory}")
        log_event(f"{self._coil_count} coils of {FRAMES_PER_COIL} frames")
        start_time = time.monotonic()
        threads = [
            threading.Thread(target=self._write_frames, args=(start_time,), daemon=True),
            threading.Thread(target=self._inject_outages, daemon=True),
        ]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            time.sleep(SAMPLE_SECONDS)
            for path in ("/api/v1/lines", "/api/v1/coils", "/metrics"):
                self._get_status(path)
            self._delete_inspected_frames()
            if self._is_sampling:
                for name, command in self._commands.items():
                    if megabytes := command.measure_megabytes():
                        self._megabytes[name].append(megabytes)
        wait_until(lambda: len(list(self._directory.glob("out/*/coil.json"))) >= self._coil_count)
        wait_until(lambda: not self._read_rows(tables.outbox) and self._is_line_running())

    def _read_rows(self, table: sa.Table) -> list[Any]:
        with self._store.read() as connection:
            return list(connection.execute(sa.select(table)))

    def report(self, board: Scoreboard) -> None:
        all_coils = sorted(self._read_rows(tables.coils), key=lambda coil: coil.id)
        coils = all_coils[: self._coil_count]
        coil_ids = {coil.id for coil in coils}
        defects = [row for row in self._read_rows(tables.defects) if row.coil_id in coil_ids]
        complete_count = sum(coil.state == "finished" and bool(coil.grade) for coil in coils)
        board.show(
            f"of {self._coil_count} coils, missing, interrupted or not graded",
            self._coil_count - complete_count,
            max_value=0,
        )
        board.show("surplus coils", max(len(all_coils) - self._coil_count - 1, 0), max_value=0)
        inspected_rows = sum(1000 * coil.length * coil.coverage / PIXEL_MM for coil in coils)
        row_count = self._coil_count * FRAMES_PER_COIL * FRAME_ROWS
        difference = abs(row_count - round(inspected_rows))
        board.show(f"of {row_count:,} rows, lost or counted twice", difference, max_value=0)
        self._report_holes(board, coils, defects)
        written = [
            json.loads(path.read_bytes()) for path in self._directory.glob("out/*/coil.json")
        ]
        written_counts = {coil["key"]: len(coil["defects"]) for coil in written}
        mismatch_count = sum(written_counts.get(coil.key) != coil.defect_count for coil in coils)
        board.show("coils whose files are missing or differ", mismatch_count, max_value=0)
        self._report_messages(board, coils, defects)
        board.show("kills that /health did not report", self._undetected_kill_count, max_value=0)
        board.show("status of /health at the end", self._get_status("/health") or 999, None, 200)
        for name, sizes in self._megabytes.items():
            sixths = [float(np.median(part)) for part in np.array_split(sizes, 6)]
            print(f"{name}: median MB in each sixth of the span:", *map(round, sixths))
            growth = 100 * (sixths[5] / sixths[1] - 1)
            board.show(f"{name}: growth from the second sixth to the last, %", growth, max_value=5)
        for command in self._commands.values():
            command.stop()
        exit_count = sum(command.unexpected_exit_count for command in self._commands.values())
        board.show("processes that ended by themselves", exit_count, max_value=0)

    def _report_holes(self, board: Scoreboard, coils: list[Any], defects: list[Any]) -> None:
        defects_by_coil_id = defaultdict(list)
        for defect in defects:
            defects_by_coil_id[defect.coil_id].append(defect)
        hole_count = missed_count = duplicate_count = 0
        for index in range(len(coils) * FRAMES_PER_COIL):
            if centre := get_hole_centre(index):
                coil_index, frame_index = divmod(index, FRAMES_PER_COIL)
                x, y = centre[0], centre[1] + frame_index * FRAME_ROWS
                labels = [
                    defect.label
                    for defect in defects_by_coil_id[coils[coil_index].id]
                    if math.dist((2 * x, 2 * y), (defect.x0 + defect.x1, defect.y0 + defect.y1))
                    < 24
                ]
                hole_count += 1
                missed_count += not labels
                duplicate_count += len(set(labels)) < len(labels)
        board.show(f"of {hole_count} holes, not stored at their row", missed_count, max_value=0)
        board.show("holes that are stored twice", duplicate_count, max_value=0)

    def _report_messages(self, board: Scoreboard, coils: list[Any], defects: list[Any]) -> None:
        keys_by_id = {coil.id: coil.key for coil in coils}
        expected = {f"{keys_by_id[row.coil_id]}-defect-{row.number}" for row in defects}
        expected |= {f"{coil.key}-grade-{coil.grade}" for coil in coils}
        for alarm in self._read_rows(tables.alarms):
            expected |= {f"{alarm.key}-raised", f"{alarm.key}-cleared"}
        for receiver, messages in self._received.items():

            def count_missing(messages: list[Any] = messages) -> int:
                return len(expected - set(map(get_message_identity, messages)))

            wait_until(lambda: not count_missing(), 60)
            name = f"{receiver}: of {len(expected)} messages, not received"
            board.show(name, count_missing(), max_value=0)
            ids = [message["id"] for message in messages if message["kind"] != "heartbeat"]
            board.show(f"{receiver}: redelivered with the same id", len(ids) - len(set(ids)))


def get_message_identity(message: dict[str, Any]) -> str:
    """A grade's id has a random part, so its coil and its grade stand for it."""
    if message["kind"] == "grade":
        return f"{message['coil_key']}-grade-{message['grade']}"
    return message["id"]


def measure_cpu_seconds() -> float:
    """Of this process and those that it has waited for, which excludes the database."""
    return sum(psutil.Process().cpu_times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=BENCHMARK_DIRECTORY / "work")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--frame-seconds", type=float, default=2, help="between frames")
    options, board, start_time = parser.parse_args(), Scoreboard(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        soak = Soak(options, stack)
        soak.run()
        soak.report(board)
    cpu_percent = 100 * measure_cpu_seconds() / (time.monotonic() - start_time)
    board.show("CPU without the database and the camera's worker, % of a core", cpu_percent)
    log_event(f"verdict: {'FAILED' if board.has_miss else 'PASSED'}")
    board.exit()


if __name__ == "__main__":
    main()
