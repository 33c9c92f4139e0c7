"""The station's and the lines' Prometheus metrics."""

import logging
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from millsight.operations.health import HealthLevel, HealthReport
from millsight.store.database import StoreError

logger = logging.getLogger(__name__)

# By their labels, the name and the description of each gauge that is read from the store.
_GAUGES: dict[tuple[str, ...], dict[str, str]] = {
    (): {
        "store_up": "1 if the store can be read.",
        "healthy": "0 if a line, the outbox, a disk or the store has failed.",
        "backup_age_seconds": "The time since the last backup.",
    },
    ("line",): {
        "line_running": "1 if the line is inspecting.",
        "line_silent": "1 if the line has died or hangs.",
        "line_heartbeat_age_seconds": "The time since the line last stored its status.",
        "line_megapixels_per_second": "The line's rate.",
        "line_coverage_ratio": "The inspected fraction of the current coil; 0 unless running.",
        "line_alarms": "Active alarms.",
        "line_lost_cameras": "Cameras that cannot be reached.",
    },
    ("line", "receiver"): {
        "outbox_messages": "Messages that wait to be sent.",
        "outbox_rejected_messages": "Messages that the receiver has rejected.",
        "outbox_oldest_age_seconds": "The age of the oldest waiting message.",
    },
    ("purpose", "line"): {
        "disk_free_bytes": "The free space on the disk.",
        "disk_size_bytes": "The size of the disk.",
    },
}


class StationMetrics(Collector):
    """`registry` holds the station's own metrics, and the lines' from `build_health_report`."""

    def __init__(self, build_health_report: Callable[[], HealthReport]) -> None:
        self._build_health_report = build_health_report
        self.registry = registry = CollectorRegistry()
        self.response_count = Counter(
            "millsight_responses", "HTTP responses.", ["status"], registry=registry
        )
        self.image_count = Counter(
            "millsight_pictures", "Uploads inspected.", ["verdict"], registry=registry
        )
        self.pending_count = Gauge(
            "millsight_pictures_waiting", "Uploads in the queue.", registry=registry
        )
        self.latency = Histogram(
            "millsight_picture_seconds", "From upload to stored.", registry=registry
        )
        self.batch_size = Histogram(
            "millsight_batch_pictures",
            "Size of a batch.",
            buckets=(1, 2, 4, 8, 16),
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the store's gauges. While it is unavailable, only `store_up` has a value."""
        families = {
            name: GaugeMetricFamily(f"millsight_{name}", description, labels=labels)
            for labels, descriptions in _GAUGES.items()
            for name, description in descriptions.items()
        }
        try:
            samples = [("store_up", (), 1.0), *_list_samples(self._build_health_report())]
        except StoreError as error:
            logger.debug("the lines' metrics are omitted: %s", error)
            samples = [("store_up", (), 0), ("healthy", (), 0)]
        for name, label_values, value in samples:
            families[name].add_metric(label_values, value)
        yield from families.values()


def _list_samples(report: HealthReport) -> Iterator[tuple[str, tuple[str, ...], float]]:
    """Yield the gauge's name, the values of its labels and the value, for each sample."""
    yield "healthy", (), report.status is not HealthLevel.FAILED
    if report.backup_age_seconds is not None:
        yield "backup_age_seconds", (), report.backup_age_seconds
    # A series must be unique, so a line hides a part cell of the same name.
    for line in {line.name: line for line in reversed(report.lines)}.values():
        labels: tuple[str, ...] = (line.name,)
        yield "line_running", labels, line.state == "running"
        yield "line_silent", labels, line.state == "silent"
        yield "line_heartbeat_age_seconds", labels, line.heartbeat_age_seconds
        yield "line_alarms", labels, line.alarm_count
        if line.kind == "strip":
            yield "line_megapixels_per_second", labels, line.megapixels_per_second
            yield "line_coverage_ratio", labels, line.coverage
            yield "line_lost_cameras", labels, len(line.lost_cameras)
    for backlog in report.outbox:
        labels = backlog.line, backlog.receiver
        yield "outbox_messages", labels, backlog.message_count
        yield "outbox_rejected_messages", labels, backlog.rejected_count
        yield "outbox_oldest_age_seconds", labels, backlog.oldest_age_seconds
    for disk in report.disks:
        labels = disk.purpose, disk.line or ""
        yield "disk_free_bytes", labels, disk.free_bytes
        yield "disk_size_bytes", labels, disk.total_bytes
