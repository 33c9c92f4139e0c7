"""GenICam cameras, through a GenTL producer and harvesters."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from millsight.core.errors import ConfigError, SourceError, require_packages
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import (
    CameraDisconnected,
    DroppedFrames,
    FrameSource,
    LineSource,
    SourceContext,
    SourceItem,
    SourceItems,
    SourceLocation,
    get_url_scheme,
    resolve_existing_path,
)
from millsight.streaming.sources.genicam_buffers import PixelFormatError, decode_buffer

logger = logging.getLogger(__name__)

_BUFFER_COUNT = 64
_FETCH_SECONDS = 0.05
_RETRY_SECONDS = 1
_GIGE_ID_COUNT = 65535


class GenicamSource(FrameSource):
    """A GenTL producer (`.cti`). It never ends, and reopens a camera that was disconnected."""

    def __init__(self, context: SourceContext) -> None:
        self._producer, self._camera = context.address, context.camera
        self._is_triggered = context.config.encoder is not None

    @staticmethod
    def accepts_source(source: LineSource) -> bool:
        if not isinstance(source, str | Path) or get_url_scheme(source):
            return False
        return Path(source).suffix.lower() == ".cti"

    @staticmethod
    def locate_camera(
        source: LineSource, config: BaseLineConfig, camera: CameraConfig
    ) -> SourceLocation:
        producer = resolve_existing_path(Path(str(source)))
        _validate_row_length(config, camera)
        require_packages("harvesters", extra="cameras", feature="a GenICam camera")
        return SourceLocation(producer, is_live=True)

    def read_items(self, position: SourcePosition) -> SourceItems:
        from tenacity import Retrying, retry_if_exception_type, wait_fixed

        camera, was_opened = self._camera, False
        retry = retry_if_exception_type(ConnectionError)
        for attempt in Retrying(retry=retry, wait=wait_fixed(_RETRY_SECONDS)):
            with attempt:
                try:
                    with _open_acquirer(self._producer, camera) as acquirer:
                        was_opened = True
                        yield None
                        acquirer.start()
                        yield from _fetch_frames(
                            acquirer, camera.silent_seconds, self._is_triggered
                        )
                except Exception as error:  # Producers raise their own exception types.
                    cause = str(error).strip().partition("\n")[0] or type(error).__name__
                    message = f"{self._producer}: camera {camera.name}: {cause}"
                    if not was_opened or isinstance(error, PixelFormatError):
                        raise SourceError(message) from error
                    logger.info("%s; reconnecting", message, exc_info=True)
                    yield CameraDisconnected(cause)
                    raise ConnectionError(message) from error


def _validate_row_length(config: BaseLineConfig, camera: CameraConfig) -> None:
    """A free-running camera takes rows by the clock, so `pixel_mm` does not give their length."""
    if not config.pixel_mm or config.encoder or config.line_rate_hz:
        return
    if camera.kind == "line":
        raise ConfigError(
            f"camera {camera.name}: pixel_mm does not give the length of a row: "
            "set encoder, or speed_m_per_min and line_rate_hz"
        )
    if "overlap_rows" not in camera.model_fields_set:
        raise ConfigError(
            f"camera {camera.name}: pixel_mm does not give the strip's advance per frame: "
            "set overlap_rows, to 0 if frames do not overlap"
        )


@contextmanager
def _open_acquirer(producer: str, camera: CameraConfig) -> Iterator[Any]:
    from harvesters.core import Harvester

    logging.getLogger("harvesters.core").setLevel(logging.CRITICAL)
    harvester = Harvester()
    try:
        harvester.add_file(producer, check_existence=True, check_validity=True)
        harvester.update()
        serials = [str(device.serial_number) for device in harvester.device_info_list]
        if not serials:
            raise SourceError("the producer lists no camera")
        indices = [index for index, serial in enumerate(serials) if camera.serial in (None, serial)]
        if len(indices) != 1:
            raise ConfigError(f"set serial to one of: {', '.join(serials)}")
        acquirer = harvester.create(indices[0])
        acquirer.num_buffers = _BUFFER_COUNT
        for feature, value in camera.features.items():
            try:
                acquirer.remote_device.node_map.get_node(feature).value = value
            except Exception as error:
                raise ConfigError(f"cannot set {feature} to {value!r}: {error}") from error
        yield acquirer
    finally:
        try:
            harvester.reset()
        except Exception:  # A disconnected camera cannot be closed.
            logger.debug("cannot close camera %s", camera.name, exc_info=True)


def count_skipped_frames(previous_id: int, frame_id: int) -> int | None:
    """Count the frames between `previous_id` and `frame_id`. None if the counter was reset.

    GigE Vision 1 counts from 1 to 65,535, and then wraps around.
    """
    if frame_id > previous_id:
        return frame_id - previous_id - 1
    skipped_count = (frame_id - previous_id - 1) % _GIGE_ID_COUNT
    has_wrapped = previous_id <= _GIGE_ID_COUNT and skipped_count < _GIGE_ID_COUNT // 2
    return skipped_count if has_wrapped else None


def _fetch_frames(
    acquirer: Any, timeout_seconds: float, is_triggered: bool
) -> Iterator[SourceItem]:
    """A camera that `is_triggered` by an encoder delivers nothing while the strip stands still."""
    from harvesters.core import Callback

    class IncompleteBufferCounter(Callback):  # type: ignore[misc]
        count = 0

        def emit(self, context: object = None) -> None:
            self.count += 1

    # Harvesters requeues an incomplete buffer and returns None, as it does for a timeout.
    counter = IncompleteBufferCounter()
    acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, counter)
    node_map = acquirer.remote_device.node_map
    previous_id, last_response_time, incomplete_count = None, time.monotonic(), 0
    while True:
        buffer = acquirer.try_fetch(timeout=_FETCH_SECONDS, is_raw=True)
        if counter.count:
            yield DroppedFrames("the camera delivered incomplete frames", counter.count)
            incomplete_count += counter.count
            counter.count, last_response_time = 0, time.monotonic()
        if buffer is None:
            if time.monotonic() - last_response_time > timeout_seconds:
                if not is_triggered:
                    raise TimeoutError(f"no frame for {timeout_seconds:g} s")
                # Bypasses the cache, so it raises if the camera is disconnected.
                node_map.Width.get_value(False, True)
                last_response_time = time.monotonic()
            yield None
            continue
        try:
            frame_id, frame = buffer.frame_id, decode_buffer(buffer, node_map)
        finally:
            buffer.parent.queue_buffer(buffer)
        skipped_count = 0 if previous_id is None else count_skipped_frames(previous_id, frame_id)
        if skipped_count is None:
            yield DroppedFrames("the camera's frame counter was reset", length_known=False)
        elif skipped_count > incomplete_count:
            yield DroppedFrames("the camera dropped frames", skipped_count - incomplete_count)
        previous_id, incomplete_count = frame_id, 0
        yield frame
        last_response_time = time.monotonic()
