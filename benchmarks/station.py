"""Station benchmarks: upload rate, queries on a full store, kills, and retraining."""

import asyncio
import json
import shutil
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import sqlalchemy as sa
from accuracy import get_trained_model, measure_false_alarm_rate
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser, measure_command

import millsight
from millsight.core.grading_rules import GradingRules
from millsight.core.line_records import generate_key
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.loader import load_dataset
from millsight.store.coils import save_rules
from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.streaming.regrade import regrade_stored_coil

DEFECT_COUNT, COIL_COUNT, MAX_COIL_DEFECT_COUNT, CROP_COUNT = 1_000_000, 2501, 50_000, 20_000
REVIEW_COUNT = 100


def create_empty_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


@contextmanager
def start_station(
    directory: Path, *serve_options: Any
) -> Iterator[tuple[httpx.Client, psutil.Popen]]:
    command = [
        str(argument) for argument in (*MILLSIGHT_COMMAND, "serve", "--port", 0, *serve_options)
    ]
    with psutil.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[4]
            hooks = {"response": [httpx.Response.raise_for_status]}
            with httpx.Client(base_url=f"{url}/api/v1", timeout=120, event_hooks=hooks) as client:
                # The second line is the sign-in link, whose token authenticates reviews.
                token = process.stdout.readline().strip().partition("token=")[2]
                client.headers["Authorization"] = f"Bearer {token}"
                yield client, process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


async def send_uploads(port: int, files: list[bytes], clients: int, seconds: float) -> list[Any]:
    """Seconds, file and response for each upload. Plain sockets leave the station the CPU."""
    results, end_time, file_cycle = [], time.perf_counter() + seconds, cycle(files)

    async def run_client() -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            while (start_time := time.perf_counter()) < end_time:
                content = next(file_cycle)
                head = "POST /api/v1/pictures HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
                writer.write(f"{head}{len(content)}\r\n\r\n".encode() + content)
                result = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(result.split(b"content-length:")[1].split()[0]))
                assert result.startswith(b"HTTP/1.1 200"), body
                results.append((time.perf_counter() - start_time, content, body))
            writer.close()

    await asyncio.gather(*(run_client() for _ in range(clients)))
    return results


def read_neu_files(options: Namespace) -> list[bytes]:
    return [file.read_bytes() for file in sorted((options.data / "neu-det/test").rglob("*.jpg"))]


def measure_uploads(options: Namespace, board: Scoreboard) -> None:
    files, directory = (
        read_neu_files(options),
        create_empty_directory(options.work / "station-uploads"),
    )
    with start_station(directory, "--store", options.store or directory) as (api, process):
        asyncio.run(send_uploads(api.base_url.port, files, 32, 1))
        start_time = time.perf_counter()
        results = asyncio.run(send_uploads(api.base_url.port, files, 32, options.seconds))
        rate = len(results) / (time.perf_counter() - start_time)
        board.show("images a second, 32 clients, each stored with its file", rate, min_value=400)
        latencies = [
            result[0] for result in asyncio.run(send_uploads(api.base_url.port, files, 1, 6))
        ]
        board.show("one client: median ms", 1000 * statistics.median(latencies))
        board.show("one client: p99 ms", 1000 * np.percentile(latencies, 99), max_value=25)
        board.show("memory in MB", process.memory_info().rss / 1e6)


def measure_kills(options: Namespace, board: Scoreboard) -> None:
    files, directory, acknowledged = (
        read_neu_files(options),
        create_empty_directory(options.work / "station-kills"),
        [],
    )

    async def upload_until_killed(port: int, process: psutil.Popen, seconds: float) -> list[Any]:
        asyncio.get_running_loop().call_later(seconds, process.kill)
        return await send_uploads(port, files, 32, 60)

    for seconds in np.random.default_rng(0).uniform(0.2, 0.6, 20):
        with start_station(directory, "--store", options.store or directory) as (api, process):
            acknowledged += asyncio.run(upload_until_killed(api.base_url.port, process, seconds))
    lost_count = 0
    with start_station(directory, "--store", options.store or directory) as (api, _):
        stored, query = {}, {"limit": 1000}
        while query.get("after", True):
            page = api.get("/pictures", params=query).json()
            stored |= {record["id"]: record | {"time": None} for record in page["items"]}
            query["after"] = page["next"]
        for _, content, body in acknowledged:
            record = json.loads(body) | {"time": None}
            lost_count += (
                stored.get(record["id"]) != record
                or api.get(f"/pictures/{record['id']}/file").content != content
            )
    board.show("images acknowledged over 20 kills", len(acknowledged), min_value=100)
    board.show("of those, records or files lost", lost_count, max_value=0)


def simulate_coil(connection: sa.Connection, size: int, labels: list[str]) -> int:
    rng, started = np.random.default_rng(size), tables.get_utc_now()
    density_rule = {"name": "crowd", "classes": labels[:2], "more_than": 3, "per_m": 10}
    rules = save_rules(
        connection, GradingRules(name="bench", rule=[density_rule], other_classes="release")
    )
    coil = {
        "key": generate_key(),
        "name": f"S{size}",
        "line": "mill",
        "run": "bench",
        "rules_id": rules,
    }
    coil |= {"state": "finished", "started": started, "metric": True, "length": 2000, "width": 1000}
    coil |= {"coverage": 1, "defect_count": 0, "faces": ["top"], "details": {"scale": [1, 0.001]}}
    coil_id = connection.scalar(tables.coils.insert().returning(tables.coils.c.id), coil)
    shared = {"coil_id": coil_id, "face": "top", "camera": "c", "model_id": "m", "harmless": False}
    shared |= {"strip_width": 1000, "found": started, "day": started.date()}
    positions = np.sort(rng.uniform(0, 2e6, size)).tolist(), rng.uniform(0, 980, size).tolist()
    rows = [
        shared
        | {"number": n, "label": labels[n % len(labels)], "score": 0.3 + x % 0.7}
        | {"x0": x, "y0": y, "x1": x + 20, "y1": y + 20, "across_from": x}
        | {"across_to": x + 20, "along_from": y / 1000, "along_to": y / 1000 + 0.02}
        for n, (y, x) in enumerate(zip(*positions, strict=True), 1)
    ]
    connection.execute(tables.defects.insert(), rows)
    regrade_stored_coil(connection, coil_id)
    return coil_id


def fill_store(store: Store, crop_content: bytes) -> None:
    """Copies of one simulated coil over 90 days, and then one that is far worse."""
    labels = [entry.name for entry in millsight.load().classes]
    with store.write() as connection:
        first = simulate_coil(
            connection, (DEFECT_COUNT - MAX_COIL_DEFECT_COUNT) // (COIL_COUNT - 1), labels
        )
        coil = connection.execute(sa.select(tables.coils)).one()._asdict()
        del coil["id"]
        write_copies = [
            coil
            | {"key": f"k{n}", "name": f"C{n:05}"}
            | {"started": coil["started"] - timedelta(90 * (1 - n / COIL_COUNT))}
            for n in range(2, COIL_COUNT)
        ]
        connection.execute(tables.coils.insert(), write_copies)
        for table in (tables.defects, tables.class_counts):
            copied = [column for column in table.c if column.name not in ("id", "coil_id")]
            rows = sa.select(tables.coils.c.id, *copied).order_by(tables.coils.c.id)
            rows = rows.join_from(tables.coils, table, table.c.coil_id == first)
            rows = rows.where(tables.coils.c.id != first)
            connection.execute(table.insert().from_select([table.c.coil_id, *copied], rows))
        simulate_coil(connection, MAX_COIL_DEFECT_COUNT, labels)
    defect_columns = tables.defects.c
    crop = {
        "defect_id": defect_columns.id,
        "x0": defect_columns.x0 - 90,
        "y0": defect_columns.y0 - 90,
        "x1": defect_columns.x0 + 110,
    }
    crop |= {
        "y1": defect_columns.y0 + 110,
        "stored": defect_columns.found,
        "bytes": sa.literal(len(crop_content)),
    }
    crop |= {"kept": sa.false(), "picture": sa.literal(crop_content)}
    last = DEFECT_COUNT - MAX_COIL_DEFECT_COUNT
    recent = defect_columns.id.between(last - CROP_COUNT // 2, last) | (
        defect_columns.id > DEFECT_COUNT - CROP_COUNT // 2
    )
    line = {"name": "mill", "state": "running", "model_id": "m", "updated": tables.get_utc_now()}
    line |= {"coil_id": COIL_COUNT, "rate": 0, "coverage": 1, "position": 2000, "cameras": []}
    with store.write() as connection:
        cropped = sa.select(*crop.values()).where(recent)
        connection.execute(tables.crops.insert().from_select(list(crop), cropped))
        connection.execute(tables.lines.insert(), line)
        if not store.is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum will have, on a plant's server.


def measure_queries(options: Namespace, board: Scoreboard) -> None:
    """An empty store is filled first, which takes minutes."""
    (directory := options.work / "station-queries").mkdir(parents=True, exist_ok=True)
    with Store(options.store or directory) as store:
        with store.read() as connection:
            runs = set(connection.scalars(sa.select(tables.coils.c.run).distinct()))
        if runs - {"bench"}:
            raise SystemExit("this store holds real coils; give an empty one")
        if not runs:
            fill_store(store, read_neu_files(options)[0])
    typical_defect_id = DEFECT_COUNT - MAX_COIL_DEFECT_COUNT
    largest, typical = COIL_COUNT, COIL_COUNT - 1
    paths = f"""/coils /coils?after=200 /coils?text=c0001 /coils?grade=reject /coils?label=crazing
        /coils.csv /trends /trends?label=crazing /coils/{typical} /coils/{largest}
        /coils/{largest}?start=100&end=150 /coils/{largest}/history
        /coils/{typical}/coil.json /coils/{typical}/report.html
        /defects /defects?after=5000 /defects?label=crazing /defects?label=none
        /defects?coil={largest} /defects/{typical_defect_id}/review /defects/{DEFECT_COUNT}/review
        /queue /queue?coil={largest} /lines /models"""
    with start_station(directory, "--store", store.location) as (api, _):

        def show_latency(name: str, *request: str, **content: Any) -> None:
            times = [api.request(*request, **content).elapsed.total_seconds() for _ in range(3)]
            board.show(f"ms, slowest of 3: {name}", 1000 * max(times), max_value=500)

        for path in paths.split():
            show_latency(path, "GET", path)
        for name, defect in (("usual", typical_defect_id), ("worst", DEFECT_COUNT)):
            path = f"/defects/{defect}/review"
            show_latency(f"saving a review, {name} coil", "POST", path, json={"objects": []})


def measure_retraining(options: Namespace, board: Scoreboard) -> None:
    neu, cr7 = options.data / "neu-det", options.data / "cr7-det"
    old, directory = (
        get_trained_model(options, board, "neu-det", 10, "imagenet"),
        create_empty_directory(options.work / "station-loop"),
    )
    samples = load_dataset(cr7 / "train").samples
    selected = [
        samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:REVIEW_COUNT]
    ]
    (shared := directory / "same-pictures").mkdir()
    annotated_images = []
    with start_station(directory, "--model", old.bundle.directory, "--replay", neu / "train") as (
        api,
        _,
    ):
        for sample in selected:
            objects = list(zip(sample.labels, sample.boxes.tolist(), strict=True))
            record = api.post("/pictures", content=sample.path.read_bytes()).json()
            review = {"objects": [{"label": label, "box": box} for label, box in objects]}
            api.post(f"/pictures/{record['id']}/review", json=review)
            shutil.copy(sample.path, shared)
            annotated_images.append(
                AnnotatedImage(sample.path.name, sample.width, sample.height, objects)
            )
        start_time = time.monotonic()
        api.post("/training", json={"minutes": options.minutes})
        while (training := api.get("/training").json())["state"] == "running":
            time.sleep(2)
        if not training["model"]:
            raise SystemExit(training["status"])
        board.show("minutes to retrain and compare", (time.monotonic() - start_time) / 60)
    new = millsight.load(directory / "millsight-models" / training["model"])

    def show_map50(
        data: Path, model: millsight.Model, name: str, min_value: float | None = None
    ) -> float:
        metrics = millsight.evaluate(data / "test", model)
        board.show(
            f"{data.name}: map50, {name}, {metrics['map50_interval']}", metrics["map50"], min_value
        )
        return metrics["map50"]

    before = measure_false_alarm_rate(options, old)
    board.show("clean crops not ok, before", before)
    board.show(
        "clean crops not ok, after",
        measure_false_alarm_rate(options, new),
        max_value=max(before / 2, 0.05),
    )
    show_map50(neu, new, "after", show_map50(neu, old, "before") - 0.03)
    baseline_directory = options.work / f"cr7-det-{REVIEW_COUNT}-pictures-{options.minutes:g}"
    if not (baseline_directory / "manifest.json").exists():
        (shared / "annotations.json").write_bytes(
            encode_coco_json(annotated_images, "CR7-DET's own labels")
        )
        measure_command(
            *MILLSIGHT_COMMAND,
            "train",
            shared,
            "--out",
            baseline_directory,
            "--backbone-weights",
            "imagenet",
            "--minutes",
            options.minutes,
        )
    show_map50(
        cr7, new, "retrained", show_map50(cr7, millsight.load(baseline_directory), "fresh training")
    )


CASES = {
    "uploads": measure_uploads,
    "kills": measure_kills,
    "queries": measure_queries,
    "loop": measure_retraining,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--store", help="a PostgreSQL database kept for this benchmark")
    parser.add_argument("--seconds", type=float, default=15, help="of uploading")
    parser.add_argument("--minutes", type=float, default=10, help="of each training in the loop")
    options = parser.parse_args()
    options.data, options.work = options.data.resolve(), options.work.resolve()
    scoreboard = Scoreboard()
    for case in options.cases:
        CASES[case](options, scoreboard)
    scoreboard.exit()
