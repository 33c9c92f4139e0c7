"""A station on a free port, and coils for its store."""

import io
import uuid
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
import sqlalchemy as sa
from PIL import Image

import millsight
from millsight.core.grading_rules import GradingRules
from millsight.core.output import open_output_directory
from millsight.runtime.bundle import MANIFEST_FILE, Bundle, stage_bundle
from millsight.store.coils import save_rules
from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.streaming.regrade import regrade_stored_coil
from support.common import make_strip_image

MARKUP = "=</script><img src=x onerror=alert(1)>"
RULES = {"name": "mill", "rule": [{"name": "pits", "classes": ["pit"], "more_than": 1}]}
CROP_SIZE = 256


def encode_pixels(pixels, image_format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), image_format)
    return file.getvalue()


HOLE_PNG, CLEAN_PNG, DARK_PNG = (
    encode_pixels(make_strip_image(1, defect="hole")[0]),
    encode_pixels(make_strip_image(2)),
    encode_pixels(make_strip_image(3) // 50),
)
CROP_JPEG = encode_pixels(make_strip_image(4, CROP_SIZE, CROP_SIZE, "hole")[0], "JPEG")


@contextmanager
def start_station(store, **options):
    """A client for the API. It has the station's URL as `home`, its `server` and `store`."""
    with (
        millsight.serve(port=0, store=store, **options) as server,
        httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, trust_env=False) as client,
        Store(store) as client.store,
    ):
        client.home, client.server = server.url, server
        if server.token:
            client.headers["Authorization"] = f"Bearer {server.token}"
        yield client


def parse_success_json(response):
    assert response.is_success, response.text
    return response.json()


def get_json(client, path, **query):
    return parse_success_json(client.get(path, params=query))


def post_json(client, path, **body):
    return parse_success_json(client.post(path, json=body))


def upload_image(client, content, name="a.png", **query):
    return parse_success_json(
        client.post("/pictures", params={"name": name, **query}, content=content)
    )


def add_coil(store, name, defects, rules=RULES, started=None, state="finished"):
    """`defects` has a label, score and box for each. A pixel is 1 mm. Returns the coil's id."""
    started = started or tables.get_utc_now()
    coil = {"name": name, "key": uuid.uuid4().hex, "line": "mill", "run": "r", "state": state}
    coil |= {"started": started, "metric": True, "length": 100, "width": 1000, "coverage": 1}
    coil |= {"defect_count": len(defects), "faces": ["top"]}
    coil |= {"details": {"scale": [1, 0.001], "receivers": ["webhook"]}}
    with store.write() as connection:
        coil["rules_id"] = save_rules(connection, GradingRules.model_validate(rules))
        coil_id = connection.scalar(tables.coils.insert().returning(tables.coils.c.id), coil)
        for number, (label, score, (x0, y0, x1, y1)) in enumerate(defects, 1):
            row = {"coil_id": coil_id, "number": number, "label": label, "score": score}
            row |= {"face": "top", "camera": "c", "model_id": "m", "harmless": False}
            row |= {"x0": x0, "y0": y0, "x1": x1, "y1": y1, "strip_width": 1000}
            row |= {"along_from": y0 / 1000, "along_to": y1 / 1000, "found": started}
            row |= {"across_from": x0, "across_to": x1, "day": started.date()}
            insert = tables.defects.insert().returning(tables.defects.c.id)
            left, top = x0 - 100, y0 - 100
            crop = {"x0": left, "y0": top, "x1": left + CROP_SIZE, "y1": top + CROP_SIZE}
            crop |= {"defect_id": connection.scalar(insert, row), "stored": started}
            crop |= {"picture": CROP_JPEG, "bytes": len(CROP_JPEG)}
            connection.execute(tables.crops.insert(), crop)
        regrade_stored_coil(connection, coil_id)
    return coil_id


def make_pit_defects(count, score=0.9):
    return [("pit", score, (300, 1000 * n, 320, 1000 * n + 20)) for n in range(1, count + 1)]


def read_grade_messages(store):
    with store.read() as connection:
        return connection.scalars(sa.select(tables.outbox.c.message).order_by("id")).all()


def read_signalled_grades(store):
    return [message["grade"] for message in read_grade_messages(store)]


def add_line(store, coil_id, name="mill", age_seconds=-3600):
    """By default the status is dated ahead, so that the line never turns silent in a test."""
    row = {"name": name, "state": "running", "model_id": "m", "coil_id": coil_id}
    row |= {"updated": tables.get_utc_now() - timedelta(seconds=age_seconds)}
    row |= {"rate": 612.4, "coverage": 0.9999, "position": 57, "cameras": [], "picture": CROP_JPEG}
    with store.write() as connection:
        connection.execute(tables.lines.delete().filter_by(name=name))
        connection.execute(tables.lines.insert(), row)


def clear_results(store):
    """Delete all but the models and accounts, and restart the ids, so tests can share a station."""
    names = ["lines", "alarms", "outbox", "pictures", "classes", "coils"]
    with store.write() as connection:
        if store.is_sqlite:
            for name in names:
                connection.exec_driver_sql(f"DELETE FROM {name}")
        else:
            connection.exec_driver_sql(f"TRUNCATE {', '.join(names)} RESTART IDENTITY CASCADE")


@pytest.fixture(scope="module")
def sqlite_station(tmp_path_factory):
    with start_station(tmp_path_factory.mktemp("station")) as client:
        yield client


@pytest.fixture
def api(sqlite_station):
    """A client of the module's station, whose store has no results."""
    clear_results(sqlite_station.store)
    return sqlite_station


def make_no_detection_bundle(directory):
    """The starter with thresholds so high that it reports nothing."""
    starter = Bundle.open(None)
    classes = [entry.model_copy(update={"threshold": 1.0}) for entry in starter.manifest.classes]
    with open_output_directory(directory, "train") as output:
        manifest = starter.manifest.model_copy(update={"classes": classes})
        bundle = stage_bundle(output, manifest, starter.parts)
        output.commit(last=MANIFEST_FILE)
    return replace(bundle, directory=directory)
