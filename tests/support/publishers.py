"""Publishers and dispatchers without a line."""

from contextlib import closing, contextmanager

from millsight.core.plant_messages import build_message
from millsight.store.outbox import OutboxRoute, enqueue_messages
from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.config import LineConfig
from millsight.streaming.publishers.dispatcher import OutboxDispatcher
from millsight.streaming.publishers.registry import open_publisher


def make_message(kind, message_id="id", **content):
    return build_message(kind, message_id, "line", False, **({"coil_key": message_id} | content))


def filter_messages(messages, kind):
    return [message for message in messages if message["kind"] == kind]


def list_message_ids(messages, kind):
    return [message["id"] for message in filter_messages(messages, kind)]


def connect_publisher(name, table, coil_ids=None, **config):
    config = LineConfig.model_validate({name: table} | config)
    return closing(open_publisher(name, config, coil_ids or CoilIdQueue(), False))


@contextmanager
def start_dispatcher(store, name, table, messages=()):
    config = LineConfig.model_validate({name: table, "heartbeat_seconds": 0.05})
    with store.write() as connection:
        enqueue_messages(connection, "line", [name], messages)
    publisher = open_publisher(name, config, CoilIdQueue(), False)
    route = OutboxRoute("line", "run", name)
    dispatcher = OutboxDispatcher(
        store, config, route, publisher, lambda: make_message("heartbeat")
    )
    try:
        yield dispatcher
    finally:
        dispatcher.close(5)
