"""Embeddings of image patches from a detector's backbone, and clustering them."""

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import BundleError
from millsight.imaging.conversion import convert_to_uint8, resize_image
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.bundle import Bundle
from millsight.runtime.graph_outputs import DetectorOutput
from millsight.runtime.manifest import DetectionStep

PATCH_SIDE = 128
_TILE_SOURCE_SIDE = 256
_MAX_TILE_COUNT = 32
_KMEANS_CRITERIA = (cv2.TERM_CRITERIA_MAX_ITER, 30, 0.0)
_KMEANS_ATTEMPTS = 3


class AppearanceEncoder:
    """Runs the graph of a detector bundle, and ignores its classes. Threads may share it."""

    def __init__(self, bundle: Bundle) -> None:
        step, preprocessing = bundle.manifest.steps[0], bundle.manifest.preprocessing
        if not (isinstance(step, DetectionStep) and preprocessing):
            raise BundleError(
                f"{bundle.directory}: embeddings need a detector, such as the starter, "
                f"and this model is a {bundle.manifest.method}"
            )
        self.bundle = bundle
        self._colour = preprocessing.colour
        self._session = OpenVinoSession(bundle.parts[step.graph], eager=False)

    def encode_patches(self, patches: list[Pixels]) -> tuple[Array, Array]:
        """Return the embeddings (N, D) of the grey `patches`, and their highest scores (N,)."""
        resized = [resize_image(patch, PATCH_SIDE, PATCH_SIDE) for patch in patches]
        batch = np.array([convert_to_uint8(patch, self._colour) for patch in resized])
        outputs = self._session(batch.reshape(len(batch), PATCH_SIDE, PATCH_SIDE, -1))
        output = DetectorOutput.from_outputs(outputs)
        return output.embeddings, output.scores.max(axis=(1, 2))


def cut_tiles(metal: Pixels) -> tuple[list[Pixels], tuple[int, int]]:
    """Return tiles that cover `metal` (H, W), row by row, and the grid's rows and columns."""
    side = max(_TILE_SOURCE_SIDE, (metal.size / _MAX_TILE_COUNT) ** 0.5)
    row_count, column_count = (max(round(length / side), 1) for length in metal.shape)
    tiles = [
        np.ascontiguousarray(tile)
        for band in np.array_split(metal, row_count)
        for tile in np.array_split(band, column_count, axis=1)
    ]
    return tiles, (row_count, column_count)


def cluster_embeddings(embeddings: Array, cluster_count: int) -> Array:
    """Return a k-means cluster index for each of `embeddings` (N, D). It is deterministic."""
    if cluster_count >= len(embeddings):
        return np.arange(len(embeddings))
    cv2.setRNGSeed(0)
    _, indices, _ = cv2.kmeans(
        embeddings.astype(np.float32),
        max(cluster_count, 1),
        np.zeros((len(embeddings), 1), np.int32),
        _KMEANS_CRITERIA,
        _KMEANS_ATTEMPTS,
        cv2.KMEANS_PP_CENTERS,
    )
    return np.asarray(indices).ravel()


def find_representatives(embeddings: Array, count: int) -> list[int]:
    """Return the indices of up to `count` of `embeddings`, each nearest to a k-means centroid."""
    cluster_indices = cluster_embeddings(embeddings, count)
    representatives = []
    for cluster_index in np.unique(cluster_indices):
        members = np.flatnonzero(cluster_indices == cluster_index)
        offsets = embeddings[members] - embeddings[members].mean(axis=0)
        representatives.append(int(members[(offsets**2).sum(axis=1).argmin()]))
    return representatives


def compute_nearest_distances(embeddings: Array, references: Array) -> Array:
    """Return the distance from each of `embeddings` (N, D) to the nearest of `references`."""
    matches = cv2.BFMatcher(cv2.NORM_L2).match(
        embeddings.astype(np.float32), references.astype(np.float32)
    )
    return np.array([match.distance for match in matches])
