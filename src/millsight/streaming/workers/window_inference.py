"""Running the model on a line-scan window, or on a batch of an area camera's frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.boxes import Box
from millsight.core.coils import Span
from millsight.core.errors import ConfigError, ImageError
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import ReasonCode
from millsight.core.records import Defect, translate_mask
from millsight.imaging.conversion import encode_jpeg
from millsight.imaging.masks import compute_area_fraction_below
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.region import get_view_columns
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult
from millsight.streaming.config import LineConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import (
    BORDER_ROWS,
    DefectFragment,
    FrameExposure,
    InspectionGap,
    WindowResult,
    translate_box,
)
from millsight.streaming.workers.exposures import is_continuous
from millsight.streaming.workers.lit_rows import split_lit_rows
from millsight.streaming.workers.repeated_rows import discard_repeated_fragments
from millsight.streaming.workers.window_buffer import StripWindow

_MIN_CROP_SIDE, _MAX_CROP_SIDE = 256, 512
_CROP_CONTEXT = 96
_MIN_PART_ROWS = 128
_JPEG_QUALITY = 90
_PREVIEW_WIDTH = 512
_SCREENING_COUNTS = ("tiles", "passed", "audited", "missed")
_BUILT_IN_SCORE_RATIO = 2.0
_LAMP_CODES = (
    ReasonCode.TOO_DARK,
    ReasonCode.DARK_LANE,
    ReasonCode.DARK_ROWS,
    ReasonCode.SATURATED,
)


def get_line_preprocessing(bundle: Bundle) -> PreprocessingConfig:
    """Return the preprocessing of `bundle`. Raise `ConfigError` if a line cannot use the model."""
    manifest = bundle.manifest
    if manifest.task not in ("detection", "anomaly") or not manifest.preprocessing:
        raise ConfigError(
            f"{bundle.directory}: a line needs a model that says where defects are, "
            f"which {manifest.method} does not"
        )
    return manifest.preprocessing


def _get_metal_config(model: ImageModel, camera: CameraConfig) -> MetalConfig | None:
    """The keys that `camera` sets explicitly override the bundle's."""
    config = model.pipeline.preprocessing.metal
    overrides = camera.model_dump(
        include={"background", "columns", "even_lighting"}, exclude_unset=True
    )
    if camera.kind == "line" and not get_line_preprocessing(model.bundle).metal:
        overrides = {"cover_background": True, "even_lighting": True} | overrides
    if config and overrides.get("background", config.background) != config.background:
        overrides["cover_background"] = True  # The network was not trained on this background.
    if overrides:
        return (config or MetalConfig()).model_copy(update=overrides)
    return config


class WindowInspector:
    """Immutable, so several threads may share it."""

    def __init__(
        self, model: ImageModel, config: LineConfig, camera: CameraConfig, live: bool
    ) -> None:
        """Adapt `model` to `camera`, on the line in `config`, whose source may be `live`."""
        self.preprocessing = get_line_preprocessing(model.bundle)
        self._model, self.is_line_camera = model, camera.kind == "line"
        self._metal_config = _get_metal_config(model, camera)
        # Compiling a graph for a static shape takes a core for long enough to delay live results.
        model = model.with_options(metal=self._metal_config, specialize=not live)
        if camera.kind == "line":  # Its windows are so many that the audit needs no spot checks.
            model = model.with_options(audit_rate=config.screen.audit_share, spot_check=False)
        self._pipeline = model.pipeline
        self._stores_crops = bool(config.store.crop_megabytes)
        self._thresholds: list[float] = np.maximum(self._pipeline.thresholds, 1e-6).tolist()

    def inspect(self, windows: Sequence[StripWindow], with_preview: bool) -> WindowResult:
        """Inspect `windows`, `with_preview` or without: one of a line camera, or area frames."""
        if self.is_line_camera:
            return self.inspect_window(windows[0], with_preview)
        return self.inspect_exposures(windows, with_preview)

    def inspect_window(self, window: StripWindow, with_preview: bool) -> WindowResult:
        """Complete and return the result of a line-scan `window`, `with_preview` or without."""
        result, parts = window.result, window.parts
        pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
        self._describe_view(result, pixels, with_preview)
        if step_row := window.step_row:  # As one image, the narrower coil would look unlit.
            result.has_width_step = True
            self._inspect_part(result, pixels[:step_row], result.window_top)
            self._inspect_part(result, pixels[step_row:], result.window_top + step_row)
        else:
            self._inspect_rows(result, pixels, result.window_top)
        discard_repeated_fragments(result)
        return result

    def _inspect_rows(self, result: WindowResult, pixels: Pixels, first_row: int) -> None:
        """Add the outcome for `pixels`, whose first row is row `first_row` of `result`."""
        # A fragment below its threshold may continue a scratch from one window into the next.
        score_thresholds = self._pipeline.thresholds * self._pipeline.fragment_threshold_ratio
        for start, end, code in split_lit_rows(pixels):
            top, bottom = first_row + start, first_row + end
            if code:
                result.gaps.append(InspectionGap.from_code(AlarmKind.LAMP, code, (top, bottom)))
            elif bottom > 0:
                result.pixel_count += (bottom - max(top, 0)) * pixels.shape[1]
                (outcome,) = self._pipeline.run_chunk(
                    [pixels[start:end]], score_thresholds, check_stuck_rows=False
                )
                if isinstance(outcome, PipelineResult) and outcome.strip_ends:
                    # Within one continuous strip, rows without strip are a gap.
                    outcome = replace(outcome, uninspected=outcome.uninspected + outcome.strip_ends)
                self._add_outcome(result, outcome, pixels[start:end], top)

    def _inspect_part(self, result: WindowResult, pixels: Pixels, first_row: int) -> None:
        """As `_inspect_rows`, but rows that are too few for the model are mirrored below."""
        if (end_row := first_row + len(pixels)) <= 0:
            return
        fragment_count, gap_count = len(result.fragments), len(result.gaps)
        padding = [(0, max(_MIN_PART_ROWS - len(pixels), 0))] + [(0, 0)] * (pixels.ndim - 1)
        self._inspect_rows(result, np.pad(pixels, padding, "symmetric"), first_row)
        result.fragments[fragment_count:] = [
            replace(fragment, box=(*fragment.box[:3], min(fragment.box[3], end_row)))
            for fragment in result.fragments[fragment_count:]
            if fragment.box[1] < end_row
        ]
        for gap in result.gaps[gap_count:]:
            gap.rows = min(gap.rows[0], end_row), min(gap.rows[1], end_row)

    def inspect_exposures(self, windows: Sequence[StripWindow], with_preview: bool) -> WindowResult:
        """Return one result, `with_preview` or without, for the area frames in `windows`.

        Each frame is inspected as `inspect` would.
        """
        frames = [window.parts[0] for window in windows]
        result = replace(windows[-1].result, row_count=sum(map(len, frames)), arrivals=[])
        result.pixel_count = result.row_count * frames[0].shape[1]
        self._describe_view(result, frames[-1], with_preview)
        outcomes = self._pipeline.run_chunk(
            [*frames], self._pipeline.thresholds, check_stuck_rows=False
        )
        exposures, bottom = result.exposures, 0
        fragments: list[DefectFragment] | None = None
        for window, frame, outcome in zip(windows, frames, outcomes, strict=True):
            top, bottom = bottom, bottom + len(frame)
            result.arrivals.append((window.result.arrivals[-1][0], bottom - result.row_count))
            fragment_start = len(result.fragments)
            edges = self._add_outcome(result, outcome, frame, top)
            previous_fragments, fragments = fragments, result.fragments[fragment_start:]
            if not edges:
                continue
            if fragments:
                continues = (
                    window.preceding_rows is not None
                    and _may_cross_border(previous_fragments, fragments, top)
                    and is_continuous(window.preceding_rows, frame)
                )
                exposures.append(FrameExposure(top, bottom, edges, len(fragments), continues))
                continue
            last = exposures[-1] if exposures else None
            if last and last.bottom == top and last.edges == edges and not last.fragment_count:
                top = exposures.pop().top
            exposures.append(FrameExposure(top, bottom, edges, 0, False))
        discard_repeated_fragments(result)
        return result

    def _describe_view(self, result: WindowResult, pixels: Pixels, with_preview: bool) -> None:
        width = pixels.shape[1]
        result.model_id, result.view_columns = self._model.id, (0, width)
        if self._metal_config:
            result.view_columns = get_view_columns(width, self._metal_config)
        if with_preview:
            step = -(-width // _PREVIEW_WIDTH)
            result.preview = encode_jpeg(pixels[::step, ::step], _JPEG_QUALITY)

    def _add_outcome(
        self, result: WindowResult, outcome: PipelineResult | ImageError, pixels: Pixels, top: int
    ) -> Span | None:
        """Add the `outcome` for `pixels`, whose first row is row `top` of `result`.

        Return the strip's edges, or None if `pixels` show no strip.
        """
        height, width = pixels.shape[:2]
        if isinstance(outcome, ImageError):
            rows, code = (top, top + height), ReasonCode.UNREADABLE
            result.gaps.append(InspectionGap(AlarmKind.IMAGE_QUALITY, str(outcome), rows, code))
            return None
        shows_strip = True
        for region in outcome.uninspected:
            x0, y0, x1, y1 = translate_box(region.box, 0, top)
            fault = AlarmKind.LAMP if region.code in _LAMP_CODES else AlarmKind.IMAGE_QUALITY
            result.gaps.append(InspectionGap(fault, region.reason, (y0, y1), region.code, (x0, x1)))
            if fault is AlarmKind.LAMP and region.box == (0, 0, width, height):
                shows_strip = False
        if outcome.screening:
            for name in _SCREENING_COUNTS:
                count = int(getattr(outcome.screening, name))
                result.screening[name] = result.screening.get(name, 0) + count
        metal = outcome.metal_region
        if outcome.built_in_defects or len(outcome.detections):
            defects = self._model.list_defects(outcome)
            crops: dict[Box, bytes] = {}
            for defect, ratio in zip(defects, self._compute_score_ratios(outcome), strict=True):
                centre_row = (defect.box[1] + defect.box[3]) / 2
                edges = metal.get_edges(centre_row) if metal else (0, width)
                fragment = _create_fragment(defect, ratio, edges, top)
                if ratio >= 1 and self._stores_crops:
                    crop_box = _add_crop(crops, defect.box, pixels)
                    fragment.crop = crops[crop_box]
                    fragment.crop_box = translate_box(crop_box, 0, top)
                    if defect.mask:
                        fragment.mask = translate_mask(defect.mask, -crop_box[0], -crop_box[1])
                result.fragments.append(fragment)
        elif not shows_strip:
            return None
        result.edges = metal.get_edges(height / 2) if metal else (0, width)
        result.bounded = metal.bounded if metal else (False, False)
        return result.edges

    def _compute_score_ratios(self, outcome: PipelineResult) -> list[float]:
        """Return `DefectFragment.score_ratio` for the built-in defects, then the detections."""
        ratios = [_BUILT_IN_SCORE_RATIO] * len(outcome.built_in_defects)
        detections = outcome.detections
        for score, index in zip(
            detections.scores.tolist(), detections.classes.tolist(), strict=True
        ):
            if self._model.task == "detection":
                ratios.append(score / self._thresholds[index])
            else:
                ratios.append(1 + score)
        return ratios


def _create_fragment(defect: Defect, score_ratio: float, edges: Span, top: int) -> DefectFragment:
    box = translate_box(defect.box, 0, top)
    fragment = DefectFragment(
        defect.label, defect.score, score_ratio, defect.harmless, box, edges, area=defect.area
    )
    if defect.area and defect.mask and box[1] < 0:
        new_fraction = compute_area_fraction_below(defect.mask, -top)
        fragment.repeated_area = defect.area * (1 - new_fraction)
    return fragment


def _may_cross_border(
    above: list[DefectFragment] | None, below: list[DefectFragment], border_row: int
) -> bool:
    """Whether a fragment `below` the border meets one `above` it. None means unknown."""
    starting = [fragment for fragment in below if fragment.box[1] <= border_row + BORDER_ROWS]
    if above is None:
        return bool(starting)
    return any(
        upper.label == lower.label and upper.box[0] <= lower.box[2] and upper.box[2] >= lower.box[0]
        for lower in starting
        for upper in above
        if upper.box[3] >= border_row - BORDER_ROWS
    )


def _add_crop(crops: dict[Box, bytes], box: Box, pixels: Pixels) -> Box:
    """Return the key of an entry of `crops` that shows `box` and its context, adding it if new."""
    height, width = pixels.shape[:2]
    margin = _CROP_CONTEXT / 2
    left, top = max(box[0] - margin, 0), max(box[1] - margin, 0)
    right, bottom = min(box[2] + margin, width), min(box[3] + margin, height)
    for other in crops:
        if other[0] <= left and other[1] <= top and other[2] >= right and other[3] >= bottom:
            return other
    x0, y0, x1, y1 = crop_box = _compute_crop_box(box, width, height)
    crops[crop_box] = encode_jpeg(pixels[y0:y1, x0:x1], _JPEG_QUALITY)
    return crop_box


def _compute_crop_box(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """Return the box of the crop for the defect at `box`, in an image of `width` by `height`."""
    spans = []
    for low, high, limit in ((box[0], box[2], width), (box[1], box[3], height)):
        side = min(max(int(high - low) + _CROP_CONTEXT, _MIN_CROP_SIDE), _MAX_CROP_SIDE, limit)
        start = min(max(int(low + high - side) // 2, 0), limit - side)
        spans.append((start, start + side))
    (x0, x1), (y0, y1) = spans
    return x0, y0, x1, y1
