"""The handshake by each protocol, against a real broker and with real clients."""

import json
import queue
import ssl
from contextlib import contextmanager

import httpx
import pytest
from asyncua import ua
from asyncua.sync import Client as OpcUaClient
from paho.mqtt.client import CallbackAPIVersion
from paho.mqtt.client import Client as MqttClient
from support.parts import make_part_png, part_store, read_parts, start_cell  # noqa: F401
from support.servers import HOST, MosquittoServer, find_free_port, wait_until, write_certificate

# ruff: noqa: F811
CLEARED = {"ResultSequence": 0, "Pass": False, "Reject": False, "Code": 0}


@pytest.fixture(scope="module")
def broker():
    with MosquittoServer() as server:
        yield server


@pytest.fixture(scope="module")
def cell(part_store, starter, broker, tmp_path_factory):
    """A part's result waits until `write_frame` has been called for it."""
    directory, opcua_port = tmp_path_factory.mktemp("frames"), find_free_port()
    config = {"name": "press", "view": [{"source": str(directory), "file": "{part}.png"}]}
    config |= {"mqtt": {"host": HOST, "port": broker.port}, "http": {"port": find_free_port()}}
    config |= {"opcua": {"port": opcua_port, "hold_seconds": 3600}}

    def write_frame(part, has_hole=False):
        (directory / f"{part}.png").write_bytes(make_part_png(has_hole))

    with start_cell(part_store, starter, **config) as cell:
        cell.write_frame = write_frame
        yield cell


@contextmanager
def connect_mqtt(broker, kind):
    """A client whose `messages` are those of `kind` from the cell."""
    client = MqttClient(CallbackAPIVersion.VERSION2)
    client.messages = queue.Queue()
    client.on_message = lambda _, __, message: client.messages.put(json.loads(message.payload))
    client.connect(HOST, broker.port)
    client.subscribe(f"millsight/press/{kind}")
    client.loop_start()
    yield client
    client.disconnect()
    client.loop_stop()


def send_mqtt_trigger(client, part, sequence, **options):
    content = json.dumps({"part": part, "sequence": sequence})
    client.publish("millsight/press/trigger", content, **options)
    return client.messages.get(timeout=60)


class Plc:
    def __init__(self, client):
        self.client, self.namespace = client, client.get_namespace_index("urn:millsight")

    def get_node(self, path):
        return self.client.get_node(ua.NodeId(path, self.namespace))

    def read_values(self, *names):
        nodes = [self.get_node(f"Parts.{name}") for name in names]
        return dict(zip(names, self.client.read_values(nodes), strict=True))

    def write_trigger(self, part, sequence):
        """In one request, with the trigger first."""
        nodes = [self.get_node("Parts.Trigger"), self.get_node("Parts.PartId")]
        self.client.write_values(nodes, [ua.Variant(sequence, ua.VariantType.UInt32), part])

    def wait_for_result(self, sequence):
        wait_until(lambda: self.read_values("ResultSequence")["ResultSequence"] == sequence)
        return tuple(self.read_values("ResultPartId", "Pass", "Reject", "Code", "Busy").values())


@pytest.fixture(scope="module")
def plc(cell):
    with OpcUaClient(cell.addresses[0]) as client:
        yield Plc(client)


def test_opcua_trigger_clears_previous_verdict_before_write_returns(cell, plc):
    cell.write_frame("A")
    plc.write_trigger("A", 1)
    assert plc.wait_for_result(1) == ("A", True, False, 1, False)
    plc.write_trigger("B", 2)
    assert plc.read_values("Busy", *CLEARED) == CLEARED | {"Busy": True}
    cell.write_frame("B", has_hole=True)
    assert plc.wait_for_result(2) == ("B", False, True, 2, False)


def test_opcua_cyclic_write_keeps_result_and_zero_clears_it(cell, plc):
    cell.write_frame("C")
    plc.write_trigger("C", 3)
    plc.wait_for_result(3)
    plc.write_trigger("C", 3)
    assert plc.read_values("Pass", "Busy") == {"Pass": True, "Busy": False}
    plc.write_trigger("C", 0)
    assert plc.read_values(*CLEARED) == CLEARED


def test_opcua_overlapping_trigger_rejects_earlier_part(cell, plc, part_store):
    plc.write_trigger("D", 4)
    plc.write_trigger("E", 5)
    cell.write_frame("D")
    rows = wait_until(lambda: [row for row in read_parts(part_store, cell) if row["part"] == "D"])
    assert (rows[0]["code"], plc.read_values(*CLEARED)) == ("superseded", CLEARED)
    cell.write_frame("E")
    assert plc.wait_for_result(5)[:2] == ("E", True)


def test_opcua_unacknowledged_result_is_cleared(cell, plc, monkeypatch):
    monkeypatch.setattr(cell._endpoints[0], "_hold_seconds", 0.01)
    cell.write_frame("F")
    plc.write_trigger("F", 6)
    wait_until(lambda: plc.read_values("Busy", *CLEARED) == CLEARED | {"Busy": False})


def test_opcua_method_returns_verdict(cell, plc):
    cell.write_frame("G")
    method = plc.get_node("Parts.Inspect").nodeid
    is_pass, code, text = plc.get_node("Parts").call_method(method, "G", 7)
    assert (is_pass, code, json.loads(text)["sequence"]) == (True, 1, 7)


def test_opcua_client_cannot_write_verdict(plc):
    with pytest.raises(ua.UaStatusCodeError):
        plc.get_node("Parts.Pass").write_value(True)


def test_opcua_status_shows_ready_and_heartbeat(plc):
    first = plc.read_values("Heartbeat")
    wait_until(lambda: plc.read_values("Heartbeat") != first)
    assert plc.read_values("Ready") == {"Ready": True}


def test_mqtt_trigger_gets_result_with_its_sequence(cell, broker):
    cell.write_frame("H")
    with connect_mqtt(broker, "result") as client:
        result = send_mqtt_trigger(client, "H", 8)
    assert (result["part"], result["sequence"], result["pass"]) == ("H", 8, True)


def test_mqtt_invalid_trigger_is_rejected(cell, broker):
    with connect_mqtt(broker, "result") as client:
        result = send_mqtt_trigger(client, "", 9)
    assert (result["sequence"], result["pass"], result["code"]) == (9, False, "invalid_trigger")


def test_mqtt_status_is_retained(cell, broker):
    with connect_mqtt(broker, "status") as client:
        assert client.messages.get(timeout=60)["ready"]


def test_mqtt_cell_ignores_retained_trigger_and_reconnects(part_store, starter, tmp_path):
    (tmp_path / "new.png").write_bytes(make_part_png())
    with MosquittoServer() as broker:
        with connect_mqtt(broker, "result") as client:
            client.publish("millsight/kiln/trigger", "{", 1, retain=True).wait_for_publish()
        config = {"name": "kiln", "view": [{"source": str(tmp_path), "file": "{part}.png"}]}
        mqtt = {"host": HOST, "port": broker.port}
        with start_cell(part_store, starter, mqtt=mqtt, **config) as cell:
            for is_restarted in (False, True):
                if is_restarted:
                    broker.stop()
                    assert "MQTT" in wait_until(lambda: cell.get_status().problems)[0]
                    broker.start()
                    wait_until(lambda: cell.get_status().ready)
                with connect_mqtt(broker, "result") as client:
                    client.subscribe("millsight/kiln/result")
                    client.publish("millsight/kiln/trigger", "new")
                    assert client.messages.get(timeout=60)["part"] == "new"
    assert [row["part"] for row in read_parts(part_store, cell)] == ["new", "new"]


def test_http_json_trigger_uses_view_source(cell):
    cell.write_frame("I")
    response = httpx.post(cell.addresses[1], json={"part": "I", "sequence": 10}, trust_env=False)
    assert (response.json()["sequence"], response.json()["pass"]) == (10, True)


@pytest.fixture(scope="module")
def https_client(part_store, starter, tmp_path_factory):
    certificate, key = write_certificate(tmp_path_factory.mktemp("certificate"))
    http = {"port": find_free_port(), "certificate_file": certificate, "key_file": key}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARTS_TOKEN", "secret")
        cell = start_cell(part_store, starter, http=http | {"token_variable": "PARTS_TOKEN"})
    options = {"verify": ssl.create_default_context(cafile=certificate), "trust_env": False}
    options |= {"headers": {"Authorization": "Bearer secret"}, "timeout": 60}
    with cell, httpx.Client(base_url=f"https://{HOST}:{http['port']}", **options) as client:
        yield client


def test_http_body_is_image(https_client):
    result = https_client.post("/parts?part=J%C3%96&sequence=11", content=make_part_png()).json()
    assert (result["part"], result["sequence"], result["pass"]) == ("JÖ", 11, True)


def test_http_form_has_image_by_view(https_client):
    files = {"view": make_part_png(has_hole=True)}
    assert https_client.post("/parts", data={"part": "K"}, files=files).json()["code"] == "defect"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer other"}, 401),
        ({"Origin": "https://page.example"}, 403),
        ({"Content-Type": "multipart/form-data"}, 400),
    ],
)
def test_http_refused_request_is_reject(https_client, headers, status):
    response = https_client.post("/parts?part=L", content=make_part_png(), headers=headers)
    assert (response.status_code, response.json()["pass"]) == (status, False)


def test_http_status_reports_ready(https_client):
    assert https_client.get("/status").json()["ready"]
