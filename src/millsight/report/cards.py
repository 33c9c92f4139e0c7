"""What a page's gallery needs to show one image. `drawing.js` draws it."""

import base64
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from millsight.core.arrays import Pixels
from millsight.core.errors import ImageError
from millsight.core.parallel import ordered_map
from millsight.core.records import Defect, Inspection
from millsight.datasets.types import Sample
from millsight.imaging.conversion import encode_jpeg, resize_image
from millsight.imaging.io import read_image

logger = logging.getLogger(__name__)

ImageCard = dict[str, Any]
"""A JSON object. Boxes are arrays, which keeps a page of 100,000 images small."""

_VIEW_SIDE = 480
_OVERVIEW_SIDE = 1100
# In an image larger than this, a defect needs a close-up to be seen.
_LARGE_SIDE = 1000
_MAX_CLOSE_UP_COUNT = 8
_MIN_CLOSE_UP_SIDE = 240
_CLOSE_UP_SCALE = 1.3
_MAX_COLOUR_PIXEL_COUNT = 2**24
_JPEG_QUALITY = 82


def build_inspection_card(record: Inspection, detailed: bool = True) -> ImageCard:
    """Return the card of `record`; with masks and heat map, which are large, if `detailed`."""
    card: ImageCard = {
        "name": record.source,
        "verdict": record.verdict,
        "score": record.score,
        "size": [record.width, record.height],
        "note": record.reason,
        "found": [_encode_defect(defect, detailed) for defect in record.defects],
        "unjudged": [region.box for region in record.uninspected],
    }
    if detailed and record.heat_map:
        card["heat"] = record.heat_map
    return card


def _encode_defect(defect: Defect, detailed: bool) -> list[Any]:
    extras = defect.get_optional_fields() if detailed else {}
    row = [*defect.box, defect.label, defect.score, int(defect.harmless)]
    return [*row, extras] if extras else row


def build_sample_card(sample: Sample) -> ImageCard:
    """Return the card of `sample`, with its labelled boxes."""
    boxes = sample.boxes.round(1).tolist()
    return {
        "name": sample.path.as_posix(),
        "size": [sample.width, sample.height],
        "truth": [[*box, label] for box, label in zip(boxes, sample.labels, strict=True)],
    }


def embed_image_views(cards: Iterable[ImageCard]) -> Iterator[ImageCard]:
    """Yield each of `cards` with JPEGs of its image: an overview, then close-ups if it is large."""
    return ordered_map(_embed_views, cards, get_bytes=lambda card: math.prod(card["size"]))


def _embed_views(card: ImageCard) -> ImageCard:
    width, height = card["size"]
    try:
        pixels = read_image(Path(card["name"]), colour=width * height < _MAX_COLOUR_PIXEL_COUNT)
    except ImageError as error:
        logger.warning("Cannot embed %s in the page: %s", card["name"], error)
        return card
    height, width = pixels.shape[:2]
    if max(width, height) <= _LARGE_SIDE:
        return card | {"views": [_encode_view(pixels, (0, 0, width, height), _VIEW_SIDE)]}
    views = [_encode_view(pixels, (0, 0, width, height), _OVERVIEW_SIDE)]
    for box in [*card.get("found", []), *card.get("truth", [])][:_MAX_CLOSE_UP_COUNT]:
        views.append(_encode_view(pixels, _compute_close_up_box(box, width, height), _VIEW_SIDE))
    return card | {"views": views}


def _compute_close_up_box(
    box: Sequence[float], width: int, height: int
) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = box[:4]
    radius = max(_CLOSE_UP_SCALE * max(x1 - x0, y1 - y0), _MIN_CLOSE_UP_SIDE) / 2
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    return (
        int(max(x - radius, 0)),
        int(max(y - radius, 0)),
        int(min(x + radius, width)),
        int(min(y + radius, height)),
    )


def _encode_view(pixels: Pixels, region: tuple[int, int, int, int], max_side: int) -> list[Any]:
    x0, y0, x1, y1 = region
    scale = min(1, max_side / max(x1 - x0, y1 - y0))
    width, height = max(1, round((x1 - x0) * scale)), max(1, round((y1 - y0) * scale))
    jpeg = encode_jpeg(resize_image(pixels[y0:y1, x0:x1], width, height), _JPEG_QUALITY)
    return [*region, base64.b64encode(jpeg).decode()]
