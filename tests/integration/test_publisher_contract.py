"""What every class in `PUBLISHERS` must do. A new publisher needs an entry in `RECEIVERS`."""

import json
import threading
from contextlib import contextmanager

import pytest
from support.line import read_table_rows
from support.publishers import list_message_ids, make_message, start_dispatcher
from support.servers import HOST, MosquittoServer, WebhookServer, find_free_port, wait_until

from millsight.store.database import Store
from millsight.store.outbox import enqueue_messages
from millsight.store.schema import line as tables
from millsight.streaming.publishers.registry import PUBLISHERS

# Each receiver yields the publisher's table, and a context manager that subscribes once the
# publisher is open and yields the growing list of received messages.


@contextmanager
def start_webhook_receiver():
    @contextmanager
    def open_subscription():
        yield server.received

    with WebhookServer() as server:
        yield {"url": server.url}, open_subscription


@contextmanager
def start_mqtt_receiver():
    mqtt = pytest.importorskip("paho.mqtt.client")

    @contextmanager
    def open_subscription():
        received, subscribed = [], threading.Event()
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, message: received.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect(HOST, broker.port)
        client.subscribe("millsight/line/#", qos=1)
        client.loop_start()
        wait_until(subscribed.is_set)
        yield received
        client.disconnect()

    with MosquittoServer() as broker:
        yield {"host": HOST, "port": broker.port}, open_subscription


@contextmanager
def start_opcua_receiver():
    opcua, port, received = pytest.importorskip("asyncua.sync"), find_free_port(), []

    class SubscriptionHandler:
        def event_notification(self, event):
            received.append(json.loads(event.Message.Text))

        def datachange_notification(self, node, value, data):
            if value:
                received.append(json.loads(value))

    @contextmanager
    def open_subscription():
        with opcua.Client(f"opc.tcp://{HOST}:{port}/", timeout=30) as client:
            subscription = client.create_subscription(20, SubscriptionHandler())
            subscription.subscribe_events()
            subscription.subscribe_data_change(client.get_node("ns=2;s=Heartbeat.Json"))
            yield received

    yield {"port": port}, open_subscription


RECEIVERS = {
    "mqtt": start_mqtt_receiver,
    "webhook": start_webhook_receiver,
    "opcua": start_opcua_receiver,
}


class ConnectedPublisher:
    def __init__(self, name, store, dispatcher, publisher, received):
        self.name, self.store, self.dispatcher = name, store, dispatcher
        self.publisher, self.received = publisher, received

    def deliver(self, messages):
        """Return the ids received, once the outbox is empty and the last one has arrived."""
        self.received.clear()
        with self.store.write() as connection:
            enqueue_messages(connection, "line", [self.name], messages)
        self.dispatcher.wake()
        wait_until(lambda: not read_table_rows(self.store, tables.outbox))
        wait_until(lambda: messages[-1] in self.received)
        return list_message_ids(self.received, "grade")


@pytest.fixture(scope="module", params=PUBLISHERS)
def connected(request, tmp_path_factory):
    name = request.param
    with (
        Store(tmp_path_factory.mktemp(name)) as store,
        RECEIVERS[name]() as (table, open_subscription),
        start_dispatcher(store, name, table) as dispatcher,
        open_subscription() as received,
    ):
        yield ConnectedPublisher(name, store, dispatcher, dispatcher._publisher, received)


def test_publisher_delivers_messages_in_order(connected):
    messages = [make_message("grade", f"order-{index}") for index in range(12)]
    assert connected.deliver(messages) == list_message_ids(messages, "grade")


def test_publisher_redelivers_unconfirmed_message_with_same_id(connected, monkeypatch):
    send = connected.publisher.send

    def send_and_lose_confirmation(messages):
        if messages[0]["kind"] == "heartbeat":
            return send(messages)
        monkeypatch.undo()
        list(send(messages[:1]))
        raise ConnectionError("the confirmation was lost")

    monkeypatch.setattr(connected.publisher, "send", send_and_lose_confirmation)
    messages = [make_message("grade", message_id) for message_id in "ab"]
    assert connected.deliver(messages) == ["a", "a", "b"]


def test_publisher_sends_heartbeats_without_storing_them(connected):
    connected.received.clear()
    wait_until(lambda: len(list_message_ids(connected.received, "heartbeat")) >= 2)
    assert not read_table_rows(connected.store, tables.outbox)
    assert connected.dispatcher.error is None
