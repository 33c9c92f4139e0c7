"""Connected components of a thresholded score map."""

from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array


class PeakComponent(NamedTuple):
    peak: float
    label: int
    x: int
    y: int
    width: int
    height: int


def find_peak_components(values: Array, min_value: float) -> tuple[Array, list[PeakComponent]]:
    """Label the 8-connected areas where the map `values` (H, W) reaches `min_value`.

    Return the label image (H, W) and the components, highest peak first.
    """
    mask = values >= min_value
    count, labels, stats, _ = cv2.connectedComponentsWithStatsWithAlgorithm(
        mask.view(np.uint8), 8, cv2.CV_32S, cv2.CCL_GRANA
    )
    indices = mask.ravel().nonzero()[0]
    maxima = np.full(count, -np.inf, values.dtype)
    np.maximum.at(maxima, labels.take(indices).astype(np.intp), values.take(indices))
    peaks, rectangles = maxima.tolist(), stats[:, :4].tolist()
    order = sorted(range(1, count), key=peaks.__getitem__, reverse=True)
    return labels, [PeakComponent(peaks[label], label, *rectangles[label]) for label in order]
