"""Frames of a video file, without those that the decoder repaired or guessed."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from millsight.streaming.sources.base import DroppedFrames, Frame
from millsight.streaming.sources.video_packets import create_packet_check

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".avi", ".mp4", ".m4v", ".mkv", ".mov", ".wmv", ".webm", ".mpg", ".mpeg")
# Return an error for a damaged packet, instead of concealing it.
_DECODER_OPTIONS = {"err_detect": "crccheck+bitstream+buffer+explode"}


def is_video(name: str) -> bool:
    """Whether the file `name` has the suffix of a video container."""
    return name.lower().endswith(VIDEO_SUFFIXES)


def read_video(path: Path) -> Iterator[Frame | DroppedFrames]:
    """Yield the frames of the video at `path`, and `DroppedFrames` for lost or damaged ones."""
    import av

    with av.open(str(path.resolve())) as container:
        stream = container.streams.video[0]
        frame_rate = stream.guessed_rate or stream.average_rate or 0
        frame_count = undecoded_count = 0
        previous_time, is_damaged = None, False
        damage = DroppedFrames(f"{path.name}: the video is damaged")
        for frame in _decode_stream(container, stream):
            if frame is None:
                undecoded_count, is_damaged = undecoded_count + 1, True
                continue
            skipped_count = 0
            if frame.time is not None:
                if previous_time is not None:
                    skipped_count = max(round((frame.time - previous_time) * frame_rate) - 1, 0)
                previous_time = frame.time
            # Before the first frame, there is no timestamp to count from.
            missing_count = skipped_count if frame_count else undecoded_count
            if missing_count and is_damaged:
                yield damage._replace(frame_count=missing_count)
            elif missing_count:
                yield DroppedFrames(f"{path.name}: frames were dropped", missing_count)
            elif undecoded_count:
                yield damage._replace(row_count=1)
            frame_count, undecoded_count = frame_count + missing_count + 1, 0
            # Predicted frames inherit damage until the next key frame.
            has_damaged_reference = (is_damaged or skipped_count > 0) and not frame.key_frame
            is_damaged = frame.is_corrupt or has_damaged_reference
            yield damage if is_damaged else _convert_frame(frame)
        # A count that is derived from the duration may be one too high.
        expected_count = stream.frames or round(_get_duration(container, stream) * frame_rate) - 1
        unread_count = expected_count - frame_count
        if not frame_count or undecoded_count or unread_count > 0:
            reason = f"{path.name}: the video is damaged or cut short"
            yield DroppedFrames(reason, max(unread_count, undecoded_count, 1), length_known=False)


def _decode_stream(container: Any, stream: Any) -> Iterator[Any]:
    """Yield frames in display order, and None for each packet that is damaged."""
    import av

    decoder = stream.codec_context
    decoder.options = dict(_DECODER_OPTIONS)
    decoder.thread_count = 1  # With threads, errors arrive late or not at all.
    # FFV1 reports a checksum mismatch only in the log. Other decoders log harmless errors too.
    if is_log_checked := decoder.name == "ffv1":
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
    is_packet_damaged = create_packet_check(decoder.name, decoder.extradata)
    for packet in container.demux(stream):
        if is_packet_damaged and packet.size and is_packet_damaged(bytes(packet)):
            logger.info("%s: the packet at byte %s is damaged", container.name, packet.pos)
            yield None
            continue
        try:
            with av.logging.Capture() as errors:
                frames = packet.decode()
        except av.FFmpegError as error:
            logger.info("%s: the packet at byte %s: %s", container.name, packet.pos, error)
            yield None
            continue
        if packet.is_corrupt or (is_log_checked and errors):
            yield None
        else:
            yield from frames


def _get_duration(container: Any, stream: Any) -> float:
    """Return the duration in seconds, or 0 if the file does not state the video stream's."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0


def _convert_frame(frame: Any) -> Frame:
    array = frame.to_ndarray(format="gray" if frame.format.name == "gray" else "rgb24")
    return Frame(np.rot90(array, round(frame.rotation / 90)))
