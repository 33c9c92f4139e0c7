"""The features of each publisher, against real servers and without a line."""

import socket
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.line import read_table_rows
from support.publishers import connect_publisher, list_message_ids, make_message, start_dispatcher
from support.servers import (
    HOST,
    MosquittoServer,
    WebhookServer,
    find_free_port,
    wait_until,
    write_certificate,
)

from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.streaming.coil_ids import CoilIdLoss, CoilIdQueue


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


def test_webhook_rejection_is_set_aside_and_retried(store, monkeypatch):
    monkeypatch.setattr("millsight.streaming.publishers.dispatcher._REJECTION_BACKOFF", (0.2, 0.2))
    grades = [make_message("grade", message_id) for message_id in "abc"]
    with WebhookServer() as server:
        server.status = lambda message: 422 if message["id"] == "a" else 200
        with start_dispatcher(store, "webhook", {"url": server.url}, grades) as dispatcher:
            assert wait_until(lambda: dispatcher.rejection) == "HTTP status 422"
            assert list_message_ids(server.received, "grade")[:3] == ["a", "b", "c"]
            assert [row.message["id"] for row in read_table_rows(store, tables.outbox)] == ["a"]
            server.status = 200
            wait_until(lambda: not dispatcher.rejection)
    assert not read_table_rows(store, tables.outbox)


def test_webhook_server_error_backs_off_while_heartbeats_continue(store, monkeypatch):
    monkeypatch.setattr("millsight.streaming.publishers.dispatcher._FAILURE_BACKOFF", (0.1, 60))
    monkeypatch.setattr("millsight.streaming.publishers.dispatcher._POLL_SECONDS", 0.01)
    grades = [make_message("grade", message_id) for message_id in "ab"]
    with WebhookServer() as server:
        server.status = lambda message: 503 if message["kind"] == "grade" else 200
        started_at = time.monotonic()
        with start_dispatcher(store, "webhook", {"url": server.url}, grades) as dispatcher:
            wait_until(lambda: len(list_message_ids(server.received, "grade")) >= 4)
            assert time.monotonic() - started_at >= 0.1 + 0.2 + 0.4
            assert dispatcher.error == "HTTP status 503"
    assert set(list_message_ids(server.received, "grade")) == {"a"}
    assert len(list_message_ids(server.received, "heartbeat")) > 4
    assert [row.rejection for row in read_table_rows(store, tables.outbox)] == [None, None]


def test_mqtt_message_denied_by_acl_stays_in_outbox(store):
    pytest.importorskip("paho.mqtt.client")
    messages = [make_message("grade"), make_message("defect")]
    with MosquittoServer(acl_file="topic write millsight/line/defect\n") as broker:
        settings = {"host": HOST, "port": broker.port}
        with start_dispatcher(store, "mqtt", settings, messages) as dispatcher:
            assert "Not authorized" in wait_until(lambda: dispatcher.rejection)
            assert "heartbeat rejected" in wait_until(lambda: dispatcher.error)
    assert [row.message["kind"] for row in read_table_rows(store, tables.outbox)] == ["grade"]
    with (
        MosquittoServer() as broker,
        start_dispatcher(store, "mqtt", settings | {"port": broker.port}),
    ):
        wait_until(lambda: not read_table_rows(store, tables.outbox), 5)


@pytest.mark.parametrize(
    ("password", "is_trusted", "expected_error"),
    [
        ("secret", True, None),
        ("wrong", True, "Not authorized"),
        ("secret", False, "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_mqtt_over_tls_verifies_certificate_and_password(
    password, is_trusted, expected_error, certificate, monkeypatch
):
    pytest.importorskip("paho.mqtt.client")
    monkeypatch.setenv("MQTT_PASSWORD", password)
    with MosquittoServer(certificate, password_file="mill:secret\n") as broker:
        settings = {"host": HOST, "port": broker.port, "tls": True, "username": "mill"}
        settings["password_variable"] = "MQTT_PASSWORD"
        settings["ca_file"] = certificate[0] if is_trusted else None
        with connect_publisher("mqtt", settings) as publisher:
            if expected_error:
                with pytest.raises(ConnectionError, match=expected_error):
                    list(publisher.send([make_message("grade")]))
            else:
                assert list(publisher.send([make_message("grade")])) == [None]


def test_webhook_over_https_sends_token_only_to_trusted_receiver(certificate, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "secret")
    with WebhookServer(certificate) as server:
        settings = {"url": server.url, "token_variable": "HOOK_TOKEN"}
        with (
            connect_publisher("webhook", settings) as publisher,
            pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"),
        ):
            list(publisher.send([make_message("grade")]))
        with connect_publisher("webhook", settings | {"ca_file": certificate[0]}) as publisher:
            assert list(publisher.send([make_message("grade")])) == [None]
    assert [headers["Authorization"] for headers in server.headers] == ["Bearer secret"]


@pytest.mark.parametrize("qos", [0, 1])
def test_mqtt_coil_id_sent_during_reconnect_is_uncertain_or_reported_lost(qos):
    publish = pytest.importorskip("paho.mqtt.publish")
    queue, coils = CoilIdQueue(), {"begin": "signal", "id_topic": "plant/coil"}
    queue.set_error("id_topic", "not subscribed")
    with MosquittoServer() as broker:
        settings = {"host": HOST, "port": broker.port}
        with connect_publisher("mqtt", settings, queue, coils=coils) as publisher:
            wait_until(lambda: not queue.get_error())
            publish.single("plant/coil", "A", qos, hostname=HOST, port=broker.port)
            (first,) = wait_until(lambda: list(queue.drain()))
            publisher._client.socket().shutdown(socket.SHUT_RDWR)
            wait_until(queue.get_error)
            publish.single("plant/coil", "B", qos, hostname=HOST, port=broker.port)
            (second,) = wait_until(lambda: list(queue.drain()))
    assert (first.name, first.uncertain) == ("A", False)
    if qos:
        assert (second.name, second.uncertain) == ("B", True)
    else:
        assert isinstance(second, CoilIdLoss)


def test_opcua_with_password_requires_encryption_and_tracks_alarms(
    certificate, tmp_path, monkeypatch
):
    opcua, port = pytest.importorskip("asyncua.sync"), find_free_port()
    from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

    monkeypatch.setenv("OPCUA_PASSWORD", "secret")
    settings = {"port": port, "username": "plc", "password_variable": "OPCUA_PASSWORD"}
    settings |= {"certificate_file": str(tmp_path / "c.der"), "key_file": str(tmp_path / "k.pem")}

    @contextmanager
    def connect_client(password, is_encrypted=True):
        client = opcua.Client(f"opc.tcp://{HOST}:{port}/", timeout=30)
        try:
            if is_encrypted:
                server_certificate = settings["certificate_file"]
                client.set_security(
                    SecurityPolicyBasic256Sha256, *certificate, None, server_certificate
                )
            if password:
                client.set_user("plc")
                client.set_password(password)
            client.connect()
            yield client
        finally:
            client.disconnect()

    with connect_publisher("opcua", settings) as publisher:
        for password, is_encrypted in (("wrong", True), (None, True), ("secret", False)):
            with (
                pytest.raises(opcua.ua.UaError, match="Denied|Rejected|No matching endpoints"),
                connect_client(password, is_encrypted),
            ):
                pass
        with connect_client("secret") as client:
            active, cause = (client.get_node(f"ns=2;s=Alarm.{n}") for n in ("Active", "Cause"))
            states = []
            for alarm, is_active in (("a", True), ("b", True), ("b", False), ("a", False)):
                message = make_message("alarm", alarm=alarm, cause=alarm, active=is_active)
                list(publisher.send([message]))
                states.append((active.read_value(), cause.read_value()))
            with pytest.raises(opcua.ua.UaError, match="BadNotWritable|BadUserAccessDenied"):
                active.write_value(True)
    assert states == [(True, "a"), (True, "b"), (True, "a"), (False, "a")]
    assert Path(settings["key_file"]).stat().st_mode & 0o077 == 0
