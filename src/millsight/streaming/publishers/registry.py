"""The registry of publishers."""

from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.config_sections import BaseLineConfig
from millsight.streaming.publishers.base import Publisher, PublisherContext
from millsight.streaming.publishers.mqtt import MqttPublisher
from millsight.streaming.publishers.opcua import OpcUaPublisher
from millsight.streaming.publishers.webhook import WebhookPublisher

PUBLISHERS: dict[str, type[Publisher]] = {
    "mqtt": MqttPublisher,
    "webhook": WebhookPublisher,
    "opcua": OpcUaPublisher,
}
"""A key names the publisher's table in `line.toml`, and its messages in the outbox."""


def open_publisher(
    name: str, config: BaseLineConfig, coil_ids: CoilIdQueue, is_simulated: bool
) -> Publisher:
    """Open the publisher `name`. `PublisherContext` describes the other parameters."""
    return PUBLISHERS[name](PublisherContext(config, coil_ids, is_simulated))
