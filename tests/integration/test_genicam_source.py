"""GenICam cameras, against the simulated producer in the `genicam` package."""

from contextlib import closing
from itertools import islice

import pytest
from support.sources import (
    find_genicam_producer,
)

from millsight.core.errors import SourceError
from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources import genicam
from millsight.streaming.sources.base import (
    CameraDisconnected,
    Frame,
    SourceContext,
)
from millsight.streaming.sources.genicam import GenicamSource


def open_camera(camera, **config):
    config = LineConfig.model_validate({"camera": [camera]} | config)
    source = GenicamSource(SourceContext(find_genicam_producer(), config))
    return closing(source.read_items(SourcePosition()))


@pytest.mark.parametrize(("pixel_format", "channel_count"), [("Mono8", 1), ("RGBa8", 4)])
def test_genicam_source_applies_features(pixel_format, channel_count):
    features = {"PixelFormat": pixel_format, "Width": 200}
    with open_camera({"serial": "1", "features": features}) as items:
        assert next(filter(None, items)).array.shape == (400, 200, channel_count)


def test_genicam_source_with_silent_free_running_camera_reconnects(monkeypatch):
    monkeypatch.setattr(genicam, "_RETRY_SECONDS", 0)
    camera = {"serial": "0", "features": {"AcquisitionFrameRate": 1.0}, "silent_seconds": 0.1}
    with open_camera(camera) as items:
        disconnections = (item for item in items if isinstance(item, CameraDisconnected))
        assert [item.reason for item in islice(disconnections, 2)] == ["no frame for 0.1 s"] * 2


def test_genicam_source_with_silent_triggered_camera_waits():
    camera = {"serial": "0", "features": {"AcquisitionFrameRate": 1.0}, "silent_seconds": 0.1}
    with open_camera(camera, pixel_mm=1, encoder={"pulses_per_m": 1000}) as items:
        assert isinstance(next(filter(None, items)), Frame)


@pytest.mark.parametrize(
    ("camera", "cause"),
    [({}, "set serial to one of: 0, 1, 2"), ({"serial": "0", "features": {"Wdth": 1}}, "set Wdth")],
)
def test_genicam_source_with_invalid_settings_raises(camera, cause):
    with open_camera(camera) as items, pytest.raises(SourceError, match=cause):
        next(items)
