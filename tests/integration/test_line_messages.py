"""The messages that a running line sends to real receivers."""

import json
import threading

import pytest
from support.line import make_strip_with_holes, read_table_rows, run_line, write_frames
from support.publishers import filter_messages
from support.servers import HOST, MosquittoServer, WebhookServer, find_free_port, wait_until

import millsight
from millsight import MillsightError
from millsight.core.progress import Progress
from millsight.store.database import Store
from millsight.store.overrides import override_grade
from millsight.store.schema import line as tables

FRAME = make_strip_with_holes(1200, [(200, 500)])


# A repeated frame would count as a frozen camera.
SECOND_FRAME = make_strip_with_holes(1200, [(200, 500)], seed=1)


def test_line_with_unavailable_webhook_delivers_at_next_start(starter, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "secret")
    store = Store(tmp_path / "store.db")
    with WebhookServer() as server:

        def generate_frames():
            server.answering.clear()
            yield from (FRAME, SECOND_FRAME)
            wait_until(lambda: [d for d in read_table_rows(store, tables.defects) if d.y0 > 1100])
            server.status = 503
            server.answering.set()
            wait_until(lambda: read_table_rows(store, tables.alarms))

        settings = {"webhook": {"url": server.url, "token_variable": "HOOK_TOKEN"}}
        first = run_line(generate_frames(), tmp_path, starter, **settings)
        pending = [row.message for row in read_table_rows(store, tables.outbox)]
        assert first.undelivered == len(pending) > len(first.coils[0].defects)
        server.status, server.received, server.headers = 200, [], []
        assert (
            run_line([make_strip_with_holes(400)], tmp_path, starter, **settings).undelivered == 0
        )
    stored = [message for message in server.received if message["kind"] != "heartbeat"]
    assert stored[: len(pending)] == pending
    assert [message["grade"] for message in filter_messages(server.received, "grade")] == [
        "hold",
        "release",
    ]
    assert pending[0]["id"] in [headers["Idempotency-Key"] for headers in server.headers]
    assert server.headers[0]["Authorization"] == "Bearer secret"
    assert server.received[-1]["state"] == "stopped"


def test_line_with_mqtt_outage_redelivers_and_holds_coil(starter, tmp_path):
    mqtt = pytest.importorskip("paho.mqtt.client")
    received, store, subscribed = [], Store(tmp_path / "store.db"), threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: received.append(
        json.loads(message.payload) | {"topic": message.topic}
    )
    client.on_connect = lambda *_: client.subscribe("millsight/#", qos=1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.reconnect_delay_set(0.01, 0.01)  # Back before the line is, so it misses nothing.
    with MosquittoServer() as broker:
        client.connect(HOST, broker.port)
        client.loop_start()
        client.publish("plant/coil", "4711", qos=1, retain=True).wait_for_publish()

        def generate_frames():
            wait_until(lambda: len(filter_messages(received, "heartbeat")) > 3)
            yield FRAME
            wait_until(lambda: filter_messages(received, "defect"))
            broker.stop()
            yield SECOND_FRAME
            wait_until(lambda: len(read_table_rows(store, tables.alarms)) == 2)
            broker.start()
            wait_until(lambda: not read_table_rows(store, tables.outbox))

        settings = {"mqtt": {"host": HOST, "port": broker.port}, "heartbeat_seconds": 0.1}
        coils = {"begin": "signal", "id_topic": "plant/coil"}
        (coil,) = run_line(generate_frames(), tmp_path, starter, coils=coils, **settings).coils
        (grade,) = wait_until(lambda: filter_messages(received, "grade"))
        client.disconnect()
    assert (grade["topic"], grade["coil"], grade["grade"]) == (
        "millsight/line/grade",
        "4711",
        "hold",
    )
    expected_ids = {f"{coil.key}-defect-{defect.id}" for defect in coil.defects}
    assert {message["id"] for message in filter_messages(received, "defect")} == expected_ids
    alarms = [alarm for alarm in filter_messages(received, "alarm") if alarm["cause"] == "receiver"]
    assert [alarm["active"] for alarm in alarms] == [True, False]
    assert "coil-id-lost" in [reason.rule for reason in coil.grading.reasons]


def test_line_with_opcua_serves_events_and_read_only_variables(starter, tmp_path):
    opcua, port, events = pytest.importorskip("asyncua.sync"), find_free_port(), []

    class EventHandler:
        def event_notification(self, event):
            events.append(json.loads(event.Message.Text))

    def generate_frames():
        with opcua.Client(f"opc.tcp://{HOST}:{port}/", timeout=30) as client:
            namespace_index = client.get_namespace_index("urn:millsight")
            client.create_subscription(20, EventHandler()).subscribe_events()
            yield from (FRAME, None, SECOND_FRAME)
            wait_until(
                lambda: {message["kind"] for message in events} == {"defect", "alarm", "grade"}
            )
            grade = client.get_node(f"ns={namespace_index};s=Grade.Grade")
            assert grade.read_value() == "hold"
            assert client.get_node(f"ns={namespace_index};s=Heartbeat.Count").read_value() > 0
            with pytest.raises(Exception, match="BadNotWritable|BadUserAccessDenied"):
                grade.write_value("release")

    coils = {"begin": "length", "length_m": 1}
    run_line(generate_frames(), tmp_path, starter, pixel_mm=1, coils=coils, opcua={"port": port})
    assert filter_messages(events, "defect")[0]["defect"]["along"][0] == pytest.approx(
        0.483, abs=0.01
    )


def test_heartbeat_with_blocked_output_is_unhealthy(starter, tmp_path, monkeypatch):
    monkeypatch.setattr("millsight.streaming.status._STALL_SECONDS", 0.7)

    class BlockedOutput(Progress):
        def advance(self, *_):
            wait_until(find_stall_heartbeats, 20)

    def find_stall_heartbeats():
        return [
            heartbeat for heartbeat in server.received if "blocked" in str(heartbeat.get("alarms"))
        ]

    def generate_frames():
        yield make_strip_with_holes(1200)
        wait_until(find_stall_heartbeats)

    with WebhookServer() as server:
        config = {"webhook": {"url": server.url}, "heartbeat_seconds": 0.1}
        options = {"model": starter, "store": tmp_path, "progress": BlockedOutput()}
        millsight.line(generate_frames(), tmp_path / "out", config=config, **options)
    assert {
        (heartbeat["state"], heartbeat["healthy"]) for heartbeat in find_stall_heartbeats()
    } == {("running", False)}


def test_simulator_marks_every_message_and_renames_plant_coil(starter, tmp_path):
    (tmp_path / "id.txt").write_text("4711")
    coils = {"begin": "signal", "id_file": str(tmp_path / "id.txt")}
    simulator = {"width": 512, "frames": 2, "defects_per_megapixel": 5}
    with WebhookServer() as server:
        settings = {"coils": coils, "simulator": simulator, "webhook": {"url": server.url}}
        run_line("simulator", tmp_path, starter, **settings)
    assert {"heartbeat", "grade", "defect"} <= {message["kind"] for message in server.received}
    assert {message["simulated"] for message in server.received} == {True}
    assert filter_messages(server.received, "grade")[0]["coil"] == "simulated-4711"


def test_lines_with_one_name_deliver_only_their_own_messages(starter, tmp_path):
    def run_with_webhook(directory, server):
        webhook = {"url": server.url, "send": ["grade"]}
        store = {"url": str(tmp_path / "store.db")}
        return run_line(
            [make_strip_with_holes(400)],
            tmp_path / directory,
            starter,
            webhook=webhook,
            store=store,
        )

    with WebhookServer() as first_server, WebhookServer() as second_server:
        first_server.status = 503
        (first,) = run_with_webhook("first", first_server).coils
        with Store(tmp_path / "store.db") as store, store.write() as connection:
            override_grade(connection, first, "reject", "someone", "dented")
        second = run_with_webhook("second", second_server)
        assert [message["coil_key"] for message in second_server.received] == [second.coils[0].key]
        assert second.undelivered == 0
        first_server.status, first_server.received = 200, []
        run_with_webhook("first-again", first_server)
    assert [message["grade"] for message in first_server.received] == [
        "release",
        "reject",
        "release",
    ]


def test_restart_after_crash_clears_alarms_and_signals_abandoned_coil(starter, tmp_path):
    store = Store(tmp_path / "store.db")

    def generate_frames():
        yield from (make_strip_with_holes(1200), None, make_strip_with_holes(1200, seed=1))
        wait_until(lambda: filter_messages(server.received, "alarm"))
        raise RuntimeError("power cut")

    with WebhookServer() as server:
        with pytest.raises(MillsightError, match="power cut"):
            run_line(generate_frames(), tmp_path, starter, webhook={"url": server.url})
        run_line([], tmp_path, starter, webhook={"url": server.url}, pixel_mm=1)
    assert [alarm["active"] for alarm in filter_messages(server.received, "alarm")] == [True, False]
    assert [grade["grade"] for grade in filter_messages(server.received, "grade")] == ["hold"]
    assert all(alarm.cleared for alarm in read_table_rows(store, tables.alarms))


def test_grade_message_after_appended_strip_keeps_reject_override(starter, tmp_path):
    source = write_frames(tmp_path / "frames", [make_strip_with_holes(400)])
    with WebhookServer() as server:
        webhook = {"url": server.url, "send": ["grade"]}
        (coil,) = run_line(source, tmp_path, starter, webhook=webhook).coils
        with Store(tmp_path / "store.db") as store, store.write() as connection:
            override_grade(connection, coil, "reject", "someone", "dented")
        write_frames(source, [make_strip_with_holes(400, seed=1)], start=1)
        run_line(source, tmp_path, starter, webhook=webhook)
    assert [(message["length"], message["grade"]) for message in server.received[1:]] == [
        (400, "reject"),
        (800, "reject"),
    ]
