"""Signals from a PLC over OPC UA and MQTT, and an alarm's way to the plant and back."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support.line import make_strip_with_holes, read_table_rows, run_line, wait_for_row
from support.plc import NODES, OpcUaPlc, connect_mqtt_plc
from support.servers import (
    HOST,
    MosquittoServer,
    PostgresServer,
    WebhookServer,
    find_free_port,
    wait_until,
)
from support.station import get_json, post_json, start_station

from millsight.api.alarms import acknowledge_alarm, list_alarms
from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.streaming.coil_ids import CoilId, CoilIdQueue
from millsight.streaming.config import LineConfig
from millsight.streaming.plc.connections import check_plc, connect_plc
from millsight.streaming.publishers.opcua_security import OpcUaCredentials


@pytest.fixture(scope="module")
def secure_plc(tmp_path_factory):
    """A PLC that requires encryption and a password, and the `[plc]` table for it."""
    directory = tmp_path_factory.mktemp("plc")
    certificate, key = str(directory / "plc.der"), str(directory / "plc.pem")
    with (
        OpcUaPlc(OpcUaCredentials("line", "secret", certificate, key)) as plc,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("PLC_PASSWORD", "secret")
        table = {
            "url": plc.url,
            "username": "line",
            "password_variable": "PLC_PASSWORD",
            "server_certificate_file": certificate,
            "certificate_file": str(directory / "line.der"),
            "key_file": str(directory / "line.pem"),
        }
        yield plc, table


@contextmanager
def collect_messages(table):
    table = table | {f"{name}_node": NODES[name] for name in ("speed", "stop", "weld")}
    coils = {"begin": "weld", "id_node": NODES["coil"]}
    config = LineConfig(pixel_mm=1, line_rate_hz=1000, plc=table, coils=coils)
    queue = CoilIdQueue(waits_for_welds=True)
    with connect_plc(config, queue, lambda _: None) as signals:
        wait_until(lambda: signals.get_speed() is not None)
        yield signals, queue


def test_opcua_speed_stop_weld_and_metadata_arrive(secure_plc):
    plc, table = secure_plc
    with collect_messages(table) as (signals, queue):
        plc.write("coil", '{"id": "B", "product": "exposed"}')
        plc.write("speed", 90.0)
        wait_until(lambda: signals.get_speed() == 90)
        for name, value in (("weld", True), ("weld", False), ("stop", True)):
            plc.write(name, value)
        wait_until(lambda: signals.get_speed() == 0)
        (weld,) = wait_until(lambda: list(queue.drain()))
    assert (weld.name, weld.is_weld, weld.metadata.metadata) == ("B", True, {"product": "exposed"})


def test_opcua_outage_is_reported_and_recovered_from(secure_plc):
    plc, table = secure_plc
    with collect_messages(table) as (signals, queue):
        plc.stop()
        assert plc.url in wait_until(signals.get_error)
        plc.start()
        wait_until(lambda: not signals.get_error())
    assert sum(not isinstance(entry, CoilId) for entry in queue.drain()) == 1


def test_check_plc_unknown_node_names_it(secure_plc):
    table = secure_plc[1] | {"speed_node": "ns=2;s=misspelt"}
    assert "misspelt" in check_plc(LineConfig(pixel_mm=1, line_rate_hz=1000, plc=table))


def test_unreachable_plc_holds_the_coil_and_loses_nothing(starter, tmp_path):
    plc = {"url": f"opc.tcp://{HOST}:{find_free_port()}", "speed_node": NODES["speed"]}
    frames = [make_strip_with_holes(400)]
    (coil,) = run_line(frames, tmp_path, starter, pixel_mm=1, line_rate_hz=1000, plc=plc).coils
    assert (coil.length, coil.coverage) == (0.4, 1)
    assert [reason.rule for reason in coil.grading.reasons] == ["plc"]
    assert plc["url"] in read_table_rows(tmp_path / "store.db", tables.alarms)[0].message


def test_mqtt_stop_speed_and_weld_give_the_coils_length(starter, tmp_path):
    """At half its highest speed, the camera shows each row of the strip twice."""
    store, strip = Store(tmp_path / "store.db"), make_strip_with_holes(2400, [(200, 650)])

    def take_frames(rows):
        for top in range(0, len(rows), 200):
            time.sleep(0.1)  # The camera's exposure.
            yield strip[rows[top : top + 200]]

    def set_speed(publish, speed):
        publish("plc", json.dumps({"speed": speed}))
        seen_at = wait_for_row(store, tables.lines, speed=speed).updated
        # The camera has paused, and its clock follows within a second.
        wait_until(lambda: (read_table_rows(store, tables.lines)[0].updated - seen_at).seconds)

    def generate_frames(publish):
        for name, first_row in (("A", 0), ("B", 600), ("C", 1800)):
            publish("id", name)
            publish("plc", json.dumps({"weld": first_row}))
            yield from take_frames(np.arange(first_row, first_row + 600).repeat(2))
            if name == "B":
                set_speed(publish, 0)
                yield from take_frames(np.full(1000, 1200))
                set_speed(publish, 60)
                yield from take_frames(np.arange(1200, 1800).repeat(2))

    with MosquittoServer() as broker, connect_mqtt_plc(broker) as publish:
        publish("plc", '{"speed": 60, "weld": 0}', retain=True)
        publish("id", "A", retain=True)
        config = {
            "mqtt": {"host": HOST, "port": broker.port, "send": []},
            "plc": {"speed_topic": "plc", "weld_topic": "plc", "timeout_seconds": float("inf")},
            "coils": {"begin": "weld", "id_topic": "id", "weld_length_m": 0.4},
        }
        frames = generate_frames(publish)
        coils = run_line(frames, tmp_path, starter, pixel_mm=1, line_rate_hz=2000, **config).coils
    assert [coil.name for coil in coils] == ["A", "B", "C"]
    assert coils[1].length == pytest.approx(1.2, abs=0.11)
    assert (coils[1].grading.reasons, coils[1].coverage) == ([], 1)
    assert coils[1].defects  # The hole, which the weld excuses.


def test_roll_alarm_on_postgresql_is_raised_mid_coil_and_acknowledged(starter, tmp_path):
    holes = [(200, 150 + 400 * turn) for turn in range(5)]

    def list_messages(kind, **fields):
        expected = ({"kind": kind} | fields).items()
        return [message for message in webhook.received if expected <= message.items()]

    def generate_frames(station):
        yield make_strip_with_holes(3200, holes)
        (alarm,) = wait_until(lambda: get_json(station, "/alarms", active=True)["items"])
        assert alarm["details"]["rolls"] == ["pinch roll"]
        username = post_json(station, f"/alarms/{alarm['id']}/acknowledgement")["acknowledged_by"]
        assert acknowledge_alarm(alarm["id"], store=database.url, who="b")["cleared"] is None
        wait_until(lambda: list_messages("alarm", acknowledged_by=username, active=True))
        wait_until(lambda: list_messages("heartbeat", healthy=True, alarms=[alarm["message"]]))

    (tmp_path / "id.txt").write_text('{"id": "A", "customer": "Müller\\u0000", "heat": 7}', "utf-8")
    with (
        PostgresServer() as database,
        WebhookServer() as webhook,
        start_station(database.url) as station,
    ):
        config = {
            "store": {"url": database.url},
            "webhook": {"url": webhook.url},
            "heartbeat_seconds": 0.1,
            "coils": {"begin": "signal", "id_file": str(tmp_path / "id.txt")},
            "roll": [{"name": "pinch roll", "circumference_mm": 400}],
        }
        run_line(generate_frames(station), tmp_path, starter, pixel_mm=1, **config)
        assert get_json(station, "/coils", heat="7", text="müller")["items"]
        (alarm,) = list_alarms(store=database.url, cleared=True)
    assert alarm["cleared"] and alarm["acknowledged_by"] != "b"
