"""From a mask to boxes."""

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Box

# Parts of a mask this close together are one defect: thin cracks break up when thresholded.
_MAX_GAP = 5


def extract_mask_boxes(mask: Array, x_offset: int = 0) -> list[Box]:
    """Return a box for each connected part of a boolean `mask` whose first column is `x_offset`."""
    x_start, y_start, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    mask = mask[y_start : y_start + height, x_start : x_start + width]
    dilated = cv2.dilate(mask.astype(np.uint8), np.ones((_MAX_GAP, _MAX_GAP), np.uint8))
    # Several times faster than connectedComponentsWithStats, which visits every pixel again.
    contours, hierarchy = cv2.findContours(dilated, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outlines = [contours[index] for index in np.flatnonzero(hierarchy[0, :, 3] < 0).tolist()]
    if len(outlines) == 1:
        return [(x_offset + x_start, y_start, x_offset + x_start + width, y_start + height)]
    _, components = cv2.connectedComponents(dilated)
    windows = {components[c[0, 0, 1], c[0, 0, 0]]: cv2.boundingRect(c) for c in outlines}
    boxes: list[Box] = []
    for component, (x, y, width, height) in sorted(windows.items()):
        window = np.s_[y : y + height, x : x + width]
        pixels = (components[window] == component) & mask[window]
        left, top, box_width, box_height = cv2.boundingRect(pixels.view(np.uint8))
        x0, y0 = x_offset + x_start + x + left, y_start + y + top
        boxes.append((x0, y0, x0 + box_width, y0 + box_height))
    return boxes
