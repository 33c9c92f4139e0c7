"""Positions under a PLC's varying speed, and the process alarms. All strip is simulated.

`ramp` runs a line in real time, with the speed from Mosquitto and from an OPC UA server. `alarms`
gives the coil tracker simulated detections, so it measures the alarms and no model.
"""

import argparse
import math
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from common import Scoreboard
from servers import HOST, MosquittoServer, find_free_port

import millsight
from millsight.core.arrays import Array
from millsight.core.line_records import PROCESS_ALARM_KINDS, AlarmKind, LineAlarm
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.streaming.checkpoint import LineCheckpoint
from millsight.streaming.config import LineConfig
from millsight.streaming.events import ResultReceived
from millsight.streaming.messages import (
    DefectFragment,
    ReadCursor,
    SourcePosition,
    SurfaceSample,
    WindowResult,
)
from millsight.streaming.tracking.coil_tracker import CoilTracker
from millsight.streaming.workers.surface_sample import measure_surface

LINE_RATE_HZ, FRAME_ROWS, HOLE_ROWS = 1000, 100, 24
# Seconds and m/min. At 60 m/min, a row is 1 mm long.
RAMP = (0, 1, 7, 9, 13, 15, 19, 20), (0, 0, 60, 60, 0, 0, 45, 45)
UPDATE_SECONDS = 0.1
MIN_JUDGED_M = 1

COIL_M, WIDTH_MM, RESULT_M = 500, 1250, 5
DETECTIONS_PER_KM = 10, 100, 1000
CLUSTER_FRACTION = 0.1
FAULTY_COIL_COUNT = 200

PlcConnection = tuple[dict[str, Any], Callable[[float], object]]


@contextmanager
def start_mqtt_plc() -> Iterator[PlcConnection]:
    from paho.mqtt.client import CallbackAPIVersion, Client

    client = Client(CallbackAPIVersion.VERSION2)
    with MosquittoServer() as broker:
        port = broker.port
        client.connect_async(HOST, port)
        client.loop_start()
        try:
            settings = {"mqtt": {"host": HOST, "port": port}, "plc": {"speed_topic": "speed"}}
            yield settings, lambda speed: client.publish("speed", speed, retain=True)
        finally:
            client.disconnect()


@contextmanager
def start_opcua_plc() -> Iterator[PlcConnection]:
    from asyncua.sync import Server

    server, url = Server(), f"opc.tcp://{HOST}:{find_free_port()}/"
    server.set_endpoint(url)
    node = server.nodes.objects.add_variable("ns=1;s=speed", "1:speed", 0.0)
    with server:
        yield {"plc": {"url": url, "speed_node": "ns=1;s=speed"}}, node.write_value


def run_ramp(plc: PlcConnection, frames: list[Array]) -> millsight.Coil:
    settings, write_speed = plc
    start_time, finished = math.inf, threading.Event()

    def report_speeds() -> None:
        while not finished.wait(UPDATE_SECONDS):
            write_speed(float(np.interp(time.time() - start_time, *RAMP)))

    def generate_frames() -> Iterator[Array]:
        nonlocal start_time
        start_time = time.time()
        for index, frame in enumerate(frames, 1):
            time.sleep(max(start_time + index * FRAME_ROWS / LINE_RATE_HZ - time.time(), 0))
            yield frame

    reporter = threading.Thread(target=report_speeds)
    reporter.start()
    config = settings | {"pixel_mm": 1, "line_rate_hz": LINE_RATE_HZ}
    try:
        with tempfile.TemporaryDirectory() as directory:
            options = {"config": config, "model": "starter", "store": directory, "live": True}
            return millsight.line(generate_frames(), directory, **options).coils[0]
    finally:
        finished.set()
        reporter.join()


def measure_ramp(_: argparse.Namespace, board: Scoreboard) -> None:
    times = np.arange(RAMP[0][-1] * LINE_RATE_HZ) / LINE_RATE_HZ
    strip_rows = (np.interp(times, *RAMP) / 60).cumsum().astype(int)
    simulation = SimulatedStrip(416, int(strip_rows[-1]) + 1, margin=0, defects_per_megapixel=0)
    strip, hole_rows = simulation.render_frame(0), np.arange(500, strip_rows[-1] - 100, 700)
    for index, row in enumerate(hole_rows):
        column = 60 + 37 * index % 280
        strip[row : row + HOLE_ROWS, column : column + HOLE_ROWS] = 2
    noise = np.random.default_rng(0).integers(0, 3, (len(times), strip.shape[1]), np.uint8)
    frames = np.split(strip[strip_rows] + noise, len(times) // FRAME_ROWS)
    for name, start_plc in (("MQTT", start_mqtt_plc), ("OPC UA", start_opcua_plc)):
        with start_plc() as plc:
            coil = run_ramp(plc, frames)
        centres = np.array([sum(defect.along) / 2 for defect in coil.defects])
        expected = (hole_rows + HOLE_ROWS / 2) / 1000
        errors = abs(centres[:, None] - expected).min(axis=0)
        length_error = 100 * abs(1000 * coil.length / len(strip) - 1)
        relative_errors = (100 * errors / expected)[expected > MIN_JUDGED_M]
        board.show(
            f"{name}: error of the length, {len(strip) / 1000} m, %", length_error, max_value=0.5
        )
        board.show(f"  worst of {len(expected)} positions, mm", 1000 * errors.max())
        board.show(
            f"  worst beyond {MIN_JUDGED_M} m, % of the position",
            relative_errors.max(),
            max_value=0.5,
        )
        board.show("  coverage", coil.coverage, min_value=1)
        board.show("  holds", len(coil.details.get("holds", ())), max_value=0)


def list_surface_samples() -> list[SurfaceSample]:
    """Samples over one period of the simulator's lighting drift of 10 %."""
    strip = SimulatedStrip(512, 16, margin=0, defects_per_megapixel=0)
    samples = (measure_surface(strip.render_frame(index), (0, 512)) for index in range(0, 7500, 15))
    return [sample for sample in samples if sample]


class SimulatedLine:
    """Coils differ in their rate of false detections, their brightness and their texture."""

    def __init__(self, rate_per_km: float, samples: list[SurfaceSample], seed: int) -> None:
        config = LineConfig.model_validate({"pixel_mm": 1, "coils": {"begin": "folder"}})
        checkpoint = LineCheckpoint(fingerprint="", settings_json="")
        self._tracker = CoilTracker(config, checkpoint, "strip", live=False)
        self.rng, self._rate_per_km, self._samples = (
            np.random.default_rng(seed),
            rate_per_km,
            samples,
        )
        self._coil_count = 0

    def generate_detections(self) -> Array:
        """Return positions along and across, in mm. A tenth have up to five close neighbours."""
        count = self.rng.poisson(self._rate_per_km * COIL_M / 1000 * self.rng.lognormal(0, 0.5))
        points = self.rng.uniform((0, 20), (1000 * COIL_M, WIDTH_MM - 20), (count, 2))
        repeats = self.rng.integers(1, 6, count) * (self.rng.random(count) < CLUSTER_FRACTION)
        neighbours = points.repeat(repeats, axis=0)
        return np.concatenate([points, neighbours + self.rng.normal(0, (300, 4), neighbours.shape)])

    def run_coil(self, extra_points: Array | None = None) -> list[LineAlarm]:
        """Return the alarms that are raised on the next coil."""
        self._coil_count += 1
        name, edges = f"{self._coil_count:06}", (0, WIDTH_MM)
        cursor = ReadCursor(SourcePosition(coil=name, coil_sort_key=name))
        points = self.generate_detections()
        if extra_points is not None:
            points = np.concatenate([points, extra_points])
        gain, texture_gain = self.rng.lognormal(0, (0.05, 0.08))
        result_count = COIL_M // RESULT_M
        for index in range(result_count):
            top = 1000 * RESULT_M * index
            result = WindowResult(1000 * RESULT_M, cursor=cursor, model_id="model", edges=edges)
            sample = self._samples[(self._coil_count * result_count + index) % len(self._samples)]
            result.surface = sample._replace(
                brightness=gain * sample.brightness, texture=texture_gain * sample.texture
            )
            for y, x in points[points[:, 0] // result.row_count == index].tolist():
                box = x, y - top, x + 5, y - top + 5
                result.fragments.append(DefectFragment("pit", 0.9, 2, False, box, edges))
            self._tracker.apply_event(ResultReceived("camera", result))
        alarms = self._tracker.drain_writes().alarms
        return [alarm for alarm in alarms if not alarm.cleared_at and not alarm.revision]


def is_raised_by_fifth_mark(line: SimulatedLine) -> bool:
    """The pitch is 0.3 to 5 m, a third of the marks are missing, and each is off by about 1 mm."""
    pitch, start, across = line.rng.uniform((300, 1e5, 50), (5000, 3e5, WIDTH_MM - 50))
    turns = np.flatnonzero(line.rng.random(30) > 1 / 3)[:5]
    marks = np.column_stack([start + pitch * turns, np.full(len(turns), across)])
    alarms = line.run_coil(marks + line.rng.normal(0, 1, marks.shape))
    return any(alarm.kind is AlarmKind.ROLL_MARK for alarm in alarms)


def is_density_raised(line: SimulatedLine, rate_per_km: float) -> bool:
    """Forty defects come at twenty times the usual density."""
    length = 40 / (20 * rate_per_km) * 1e6
    points = line.rng.uniform((2e5, 20), (2e5 + length, WIDTH_MM - 20), (40, 2))
    return any(alarm.kind is AlarmKind.DENSITY for alarm in line.run_coil(points))


def measure_alarms(options: argparse.Namespace, board: Scoreboard) -> None:
    samples = list_surface_samples()
    for seed, rate in enumerate(DETECTIONS_PER_KM, options.seed):
        line, counts = SimulatedLine(rate, samples, seed), Counter[AlarmKind | None]()
        for _ in range(options.coils):
            kinds = {alarm.kind for alarm in line.run_coil()}
            counts.update([*kinds, None] if kinds else [])
        title = f"{rate} false detections a km: of {options.coils} clean coils, with an alarm"
        board.show(title, counts[None])
        for kind in PROCESS_ALARM_KINDS:
            board.show(f"  {kind}", counts[kind])
        trial_count = min(FAULTY_COIL_COUNT, options.coils)
        raised = [is_raised_by_fifth_mark(line) for _ in range(trial_count)]
        board.show(f"  of {trial_count} damaged rolls, raised by the fifth mark", sum(raised))
        raised = []
        for trial in range(trial_count // 10):
            line = SimulatedLine(rate, samples, 1000 * seed + trial)
            for _ in range(5):
                line.run_coil()
            raised.append(is_density_raised(line, rate))
        board.show(f"  of {len(raised)} rises to 20 times the density, raised", sum(raised))


JOBS = {"ramp": measure_ramp, "alarms": measure_alarms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--coils", type=int, default=1000, help="for each rate of detections")
    parser.add_argument("--seed", type=int, default=0)
    options, board = parser.parse_args(), Scoreboard()
    for name in options.jobs:
        JOBS[name](options, board)
    board.exit()


if __name__ == "__main__":
    main()
