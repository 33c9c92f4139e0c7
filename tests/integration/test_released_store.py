"""A store of release 0.1.0 migrates with all its rows, and its interrupted line resumes."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
from base64 import urlsafe_b64encode
from contextlib import closing, contextmanager
from datetime import datetime

import httpx
import pytest
import sqlalchemy as sa
from support.released import (
    BUNDLE_DIRECTORY,
    INFERENCE_TOLERANCES,
    RELEASE_DIRECTORY,
    assert_contains,
    read_released_json,
)
from support.servers import PostgresServer, WebhookServer

import millsight

STATION = read_released_json("station.json")
LINE_RUN = read_released_json("line_run.json")
MESSAGES = read_released_json("messages.json")
MODEL = BUNDLE_DIRECTORY / "detect"


def read_model_id(bundle):
    return json.loads((bundle / "manifest.json").read_text("utf-8"))["id"]


def restore_installation(directory):
    """Copy the stored files, and give the store the paths that release 0.1.0 would have there."""
    source = shutil.copytree(RELEASE_DIRECTORY / "frames", directory / "frames").resolve()
    store = shutil.copy(RELEASE_DIRECTORY / "store.db", directory)
    (directory / "out" / ".millsight").mkdir(parents=True)
    (directory / "out" / ".millsight" / "line-run").write_text(LINE_RUN["name"])
    with closing(sqlite3.connect(store)) as database, database:
        for bundle in (MODEL, BUNDLE_DIRECTORY / "detect_map"):
            values = (str(bundle), read_model_id(bundle))
            database.execute("UPDATE models SET path = ? WHERE id = ?", values)
        state = json.loads(database.execute("SELECT state FROM checkpoints").fetchone()[0])
        path = urlsafe_b64encode(os.fsencode(source)).decode()
        origin = json.dumps({"kind": "files", "path": path, "live": False}, separators=(",", ":"))
        identity = "\n".join([state["settings"], read_model_id(MODEL), origin])
        state["identity"] = hashlib.sha256(identity.encode()).hexdigest()
        state["cameras"]["top"]["cursor"]["mark"]["newest"] = time.time() + 1
        database.execute("UPDATE checkpoints SET state = ?", [json.dumps(state)])
    return store


def copy_to_postgresql(store, url):
    """Create the released schema, and fill it with the rows of the SQLite file `store`."""
    source_engine = sa.create_engine(f"sqlite:///{store}", poolclass=sa.NullPool)
    engine = sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    metadata = sa.MetaData()
    metadata.reflect(source_engine)
    with source_engine.connect() as source, engine.begin() as destination:
        destination.exec_driver_sql((RELEASE_DIRECTORY / "postgresql.sql").read_text())
        for table in metadata.sorted_tables:
            for column in table.columns:
                if isinstance(column.type, sa.JSON):
                    column.type = sa.JSON(none_as_null=True)
            if rows := [row._asdict() for row in source.execute(table.select())]:
                destination.execute(table.insert(), rows)
            if rows and isinstance(rows[0].get("id"), int):
                sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                destination.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))


@contextmanager
def open_client(store, directory):
    with (
        millsight.serve(port=0, store=store, models=directory / "models", sign_in=True) as server,
        httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=60) as client,
    ):
        client.headers["Authorization"] = f"Bearer {STATION['token']}"
        yield client


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def installation(request, tmp_path_factory):
    """The released store's location, and the directory with its line's files."""
    directory = tmp_path_factory.mktemp("released")
    store = restore_installation(directory)
    if request.param == "sqlite":
        yield store, directory
    else:
        with PostgresServer() as server:
            copy_to_postgresql(store, server.url)
            yield server.url, directory


@pytest.fixture(scope="module")
def answers(installation):
    """What the station returns for each recorded request, before anything is written."""
    with open_client(*installation) as client:
        return {path: client.get(path).raise_for_status().json() for path in STATION["answers"]}


@pytest.fixture(scope="module")
def resumed_run(installation, answers):
    """The summary of the resumed line, and the messages that its webhook received."""
    store, directory = installation
    with WebhookServer() as webhook:
        config = LINE_RUN["config"] | {"wait_seconds": 0, "webhook": {"url": webhook.url}}
        options = {"config": config, "model": millsight.load(MODEL), "store": store}
        summary = millsight.line(directory / "frames", directory / "out", **options)
    return summary, webhook.received


@pytest.fixture(scope="module")
def client(installation, resumed_run):
    with open_client(*installation) as client:
        yield client


def test_station_released_store_gives_recorded_answers(answers):
    # A line that has fallen silent inspects nothing.
    lines = [line | {"coverage": 0, "rate": 0} for line in STATION["answers"]["/lines"]]
    assert_contains(answers, STATION["answers"] | {"/lines": lines}, ignored=("silent_seconds",))


def test_line_released_checkpoint_resumes_to_recorded_coil(resumed_run):
    summary, _ = resumed_run
    actual = json.loads((summary.folders[-1] / "coil.json").read_text("utf-8"))
    expected = read_released_json("coil.json")
    # The key and the start time are the stored ones only if the coil was continued.
    assert_contains(actual, expected, ignored=("ended", "text"), tolerances=INFERENCE_TOLERANCES)


def test_line_released_outbox_is_delivered_unchanged(resumed_run):
    with closing(
        sqlite3.connect(f"file:{RELEASE_DIRECTORY / 'store.db'}?immutable=1", uri=True)
    ) as database:
        rows = database.execute("SELECT message FROM outbox ORDER BY id").fetchall()
    expected = [json.loads(message) for (message,) in rows]
    delivered = [message for message in resumed_run[1] if message["kind"] != "heartbeat"]
    assert len(expected) > 5
    assert_contains(delivered[: len(expected)], expected)


@pytest.mark.parametrize("kind", ["defect", "grade", "alarm", "heartbeat"])
def test_line_new_message_has_released_fields(kind, resumed_run):
    expected = [message for message in MESSAGES if message["kind"] == kind][-1]
    actual = [message for message in resumed_run[1] if message["kind"] == kind][-1]
    assert actual["format"] == 1
    assert datetime.fromisoformat(actual["time"]) > datetime.fromisoformat(expected["time"])
    assert not expected.keys() - actual.keys()
    assert not expected.get("defect", {}).keys() - actual.get("defect", {}).keys()


def test_regrade_released_rules_gives_stored_grade(installation, answers):
    expected = STATION["answers"]["/coils/2/coil.json"]
    coil = millsight.regrade(expected["coil"], store=installation[0])
    assert coil.grade == expected["by_rules"]
    assert_contains(coil.to_dict()["defects"], expected["defects"])


def test_sign_in_released_password_is_accepted(client):
    credentials = {"name": STATION["user"], "password": STATION["password"]}
    assert client.post("/session", json=credentials).json()["role"] == "editor"


def test_rollback_released_history_restores_previous_model(client):
    models = client.post("/rollback").raise_for_status().json()
    assert (models["in_use"], models["previous"]) == (read_model_id(MODEL), None)


def test_shift_report_released_store_counts_the_defects_of_its_coils(client):
    coils = [
        client.get(f"/coils/{coil['id']}/coil.json").json()
        for coil in client.get("/coils").json()["items"]
    ]
    expected_count = sum(not defect["harmless"] for coil in coils for defect in coil["defects"])
    query = {"since": "2000-01-01", "until": "2100-01-01"}
    totals = client.get("/reports/shift", params=query).json()["totals"]
    assert (totals["coils"], totals["defects"]) == (len(coils), expected_count)
    assert expected_count > 0
