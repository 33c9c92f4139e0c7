"""The imaging check: what to fix at the camera before any frame is labelled."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from millsight.commissioning.frame_index import MAX_FRAME_COUNT, FrameIndex, IndexedFrame
from millsight.core.arrays import Array
from millsight.core.text import escape_surrogates
from millsight.runtime.metal.config import MetalConfig

FindingStatus = Literal["ok", "note", "fix"]

# A fault counts once this fraction of the frames shows it. Fewer may be strip ends or defects.
_MIN_FAULT_FRACTION = 0.15
_MIN_LEVEL = 40
_MAX_SATURATED_FRACTION = 0.05
_MAX_LEVEL_RATIO = 2.5
_MIN_DETAIL = 1.0
_MAX_RELATIVE_NOISE = 0.08
_MIN_LIGHT_RATIO = 0.7
_MIN_METAL_FRACTION = 0.5
_MAX_DUPLICATE_FRACTION = 0.1
_MIN_FRAME_COUNT = 200
_MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class ImagingFinding:
    """The result of one check. `status` is "ok", "note" or "fix"."""

    topic: str
    status: FindingStatus
    message: str
    examples: tuple[str, ...] = ()
    """The names of frames that show the problem."""

    def __str__(self) -> str:
        examples = f" See {', '.join(self.examples)}." if self.examples else ""
        return f"{self.status:<4}  {self.topic}: {self.message}{examples}"


def check_imaging(index: FrameIndex, metal: MetalConfig) -> list[ImagingFinding]:
    """Return a finding on each topic for the frames of `index`, which `metal` was applied to."""
    # In a dark or saturated frame, the other measurements would only repeat that fault.
    exposed = [
        frame
        for frame in index.frames
        if frame.features.imaging.level >= _MIN_LEVEL
        and frame.features.imaging.saturated_fraction <= _MAX_SATURATED_FRACTION
    ]
    findings = [_check_files(index), _check_exposure(index.frames)]
    for topic, check in (
        ("focus", _check_focus),
        ("noise", _check_noise),
        ("lighting", _check_lighting),
    ):
        unmeasured = ImagingFinding(topic, "note", "Not measured: no frame is well exposed.")
        findings.append(check(exposed) if exposed else unmeasured)
    return [*findings, _check_edges(index.frames, metal), _check_duplicates(index)]


def _collect_values(frames: list[IndexedFrame], name: str) -> Array:
    return np.array([getattr(frame.features.imaging, name) for frame in frames], float)


def _format_names(paths: list[Path]) -> tuple[str, ...]:
    return tuple(escape_surrogates(path.name) for path in paths[:_MAX_EXAMPLE_COUNT])


def _name_lowest(frames: list[IndexedFrame], values: Array) -> tuple[str, ...]:
    return _format_names([frames[index].path for index in np.argsort(values)])


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.0f} %"


def _check_files(index: FrameIndex) -> ImagingFinding:
    sizes = Counter((frame.features.width, frame.features.height) for frame in index.frames)
    width, height = sizes.most_common(1)[0][0]
    sentences = [f"{len(index.frames):,} frames of {width} x {height} pixels."]
    if len(sizes) > 1:
        sentences[0] = f"{len(index.frames):,} frames, most often of {width} x {height} pixels."
    if len({size[0] for size in sizes}) > 1:
        sentences.append("Their widths differ: use frames of one magnification for one model.")
    if index.file_count > MAX_FRAME_COUNT:
        sentences.append(f"They are a random part of the {index.file_count:,} files.")
    if len(index.frames) < _MIN_FRAME_COUNT:
        sentences.append(f"Record {_MIN_FRAME_COUNT} or more, from several coils or batches.")
    if index.errors:
        example = escape_surrogates(index.errors[0])
        sentences.append(f"Unreadable and left out: {len(index.errors):,}, such as {example}.")
    return ImagingFinding("frames", "note" if sentences[1:] else "ok", " ".join(sentences))


def _check_exposure(frames: list[IndexedFrame]) -> ImagingFinding:
    levels = _collect_values(frames, "level")
    saturation = _collect_values(frames, "saturated_fraction")
    if (fraction := float(np.mean(levels < _MIN_LEVEL))) >= _MIN_FAULT_FRACTION:
        message = (
            f"{_format_percent(fraction)} of the frames are too dark (under {_MIN_LEVEL} of 255), "
            "which hides faint defects. Add light, open the aperture or expose for longer."
        )
        return ImagingFinding("exposure", "fix", message, _name_lowest(frames, levels))
    if (fraction := float(np.mean(saturation > _MAX_SATURATED_FRACTION))) >= _MIN_FAULT_FRACTION:
        message = (
            f"{_format_percent(fraction)} of the frames have pure white areas, in which no defect "
            "can be seen. Expose for less time, or tilt the lamp away from the direct reflection."
        )
        return ImagingFinding("exposure", "fix", message, _name_lowest(frames, -saturation))
    low, median, high = np.percentile(levels, [5, 50, 95])
    if high > _MAX_LEVEL_RATIO * low:
        message = (
            f"The metal's brightness varies from {low:.0f} to {high:.0f} of 255. The model allows "
            "for that. If the product did not change, check the lamp and the automatic exposure."
        )
        return ImagingFinding("exposure", "note", message, _name_lowest(frames, levels))
    return ImagingFinding("exposure", "ok", f"The metal's brightness is about {median:.0f} of 255.")


def _check_focus(frames: list[IndexedFrame]) -> ImagingFinding:
    details = _collect_values(frames, "detail")
    if np.isnan(details).all():
        return ImagingFinding("focus", "note", "Not measured: the metal is too narrow.")
    if (fraction := float(np.mean(details < _MIN_DETAIL))) >= _MIN_FAULT_FRACTION:
        if _check_noise(frames).status == "fix":
            return ImagingFinding("focus", "note", "Not measured: noise hides the metal's grain.")
        message = (
            f"{_format_percent(fraction)} of the frames show almost no grain of the metal. Unless "
            "it is polished, focus the lens and clean its window."
        )
        return ImagingFinding("focus", "fix", message, _name_lowest(frames, details))
    return ImagingFinding("focus", "ok", "The grain of the metal is visible.")


def _check_noise(frames: list[IndexedFrame]) -> ImagingFinding:
    ratios = _collect_values(frames, "noise") / _collect_values(frames, "level")
    message = f"Pixel noise is about {100 * np.median(ratios):.1f} % of the brightness."
    if np.median(ratios) > _MAX_RELATIVE_NOISE:
        message += " That hides faint defects. Lower the camera's gain, and add light instead."
        return ImagingFinding("noise", "fix", message, _name_lowest(frames, -ratios))
    return ImagingFinding("noise", "ok", message)


def _check_lighting(frames: list[IndexedFrame]) -> ImagingFinding:
    profiles = _collect_values(frames, "profile")
    profile = np.median(profiles / np.maximum(profiles.mean(axis=1, keepdims=True), 1), axis=0)
    ratio = float(profile.min() / max(profile.max(), 1e-6))
    if ratio >= _MIN_LIGHT_RATIO:
        message = f"It is even across the strip, within {_format_percent(1 - ratio)}."
        return ImagingFinding("lighting", "ok", message)
    side = ("left side", "middle", "right side")[3 * int(profile.argmin()) // len(profile)]
    message = (
        f"The {side} of the strip gets only {_format_percent(ratio)} of the light of its brightest "
        "lane. Align or clean the lamp, or turn on the camera's flat-field correction."
    )
    return ImagingFinding("lighting", "fix", message)


def _check_edges(frames: list[IndexedFrame], metal: MetalConfig) -> ImagingFinding:
    edge_counts = _collect_values(frames, "edge_count")
    bright_fraction = _collect_values(frames, "has_bright_background").mean()
    if metal.background == "dark" and bright_fraction > 0.5 > np.mean(edge_counts > 0):
        message = "The background beside the strip is bright. Run again with --background bright."
        return ImagingFinding("edges", "fix", message)
    widths = np.diff(_collect_values(frames, "metal_columns")).ravel()
    metal_fraction = float(np.median(widths / [frame.features.width for frame in frames]))
    if metal_fraction < _MIN_METAL_FRACTION and not metal.columns:
        message = (
            f"The metal fills only {_format_percent(metal_fraction)} of the frame's width. A "
            "narrower field of view would show smaller defects."
        )
        return ImagingFinding("edges", "note", message)
    both_fraction, one_fraction = (float(np.mean(edge_counts == count)) for count in (2, 1))
    if both_fraction >= 1 - _MIN_FAULT_FRACTION:
        return ImagingFinding("edges", "ok", "Both edges of the strip are in view.")
    if metal.background == "none":
        return ImagingFinding("edges", "ok", "The whole view counts as metal.")
    message = (
        f"{_format_percent(both_fraction)} of the frames show both edges of the strip, and "
        f"{_format_percent(one_fraction)} show one. Metal outside the view is not inspected: "
        "widen the view, unless other cameras cover it."
    )
    return ImagingFinding("edges", "note", message)


def _check_duplicates(index: FrameIndex) -> ImagingFinding:
    count = len(index.duplicate_paths)
    if not count:
        return ImagingFinding("duplicates", "ok", "No frame repeats another.")
    message = f"Frames that repeat another: {count:,}. They never count as independent evidence."
    status: FindingStatus = "note"
    if count > _MAX_DUPLICATE_FRACTION * min(index.file_count, MAX_FRAME_COUNT):
        status = "fix"
        message += " Record only while the strip moves, and check the camera's trigger."
    return ImagingFinding("duplicates", status, message, _format_names(index.duplicate_paths))
