"""One pass over a directory of unlabelled frames: measurements, embeddings and duplicates."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, ValidationError

from millsight.commissioning.appearance import AppearanceEncoder, cut_tiles
from millsight.commissioning.measurements import ImagingMeasurement, measure_imaging
from millsight.core.arrays import Array
from millsight.core.boxes import Box, as_boxes
from millsight.core.errors import DataError, ImageError
from millsight.core.graph import label_connected_components
from millsight.core.output import replace_file
from millsight.core.parallel import ordered_map
from millsight.core.progress import Progress
from millsight.core.schema import StrictModel
from millsight.datasets.near_duplicates import compute_texture_signature, find_near_duplicates
from millsight.datasets.parts import compute_appearance_features, infer_parts
from millsight.datasets.types import Sample
from millsight.imaging.files import is_image_file, walk_files
from millsight.imaging.io import read_image
from millsight.runtime.image_source import estimate_job_bit_depth
from millsight.runtime.manifest import STRIDE
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.region import find_metal_region

MAX_FRAME_COUNT = 20_000
_CACHE_VERSION = 1
_SIGNATURE_SHAPE = 32, 32


class FrameFeatures(StrictModel):
    """All that is computed from one file. The arrays are bytes, so that JSON can hold them."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    digest: str
    width: int
    height: int
    imaging: ImagingMeasurement
    grid: tuple[int, int]
    """The rows and columns of tiles that cover the metal."""
    tile_scores: list[float]
    tile_embeddings: bytes
    """float16."""
    appearance: list[float]
    signature: bytes
    """int8."""


class _Cache(StrictModel):
    key: str
    features_by_file_key: dict[str, FrameFeatures]


@dataclass(frozen=True, eq=False)
class IndexedFrame:
    path: Path
    features: FrameFeatures

    @property
    def digest(self) -> str:
        return self.features.digest

    @cached_property
    def embeddings(self) -> Array:
        """(tiles, D)."""
        values = np.frombuffer(self.features.tile_embeddings, np.float16)
        return values.reshape(len(self.features.tile_scores), -1)

    def get_tile_index(self, box: Box) -> int:
        """Return the index of the tile that holds the centre of `box`."""
        left, right = self.features.imaging.metal_columns
        row_count, column_count = self.features.grid
        row = int((box[1] + box[3]) / 2 / self.features.height * row_count)
        column = int(((box[0] + box[2]) / 2 - left) / (right - left) * column_count)
        return min(row, row_count - 1) * column_count + min(max(column, 0), column_count - 1)


@dataclass(frozen=True)
class FrameIndex:
    """`frames` are readable and distinct, in natural file order."""

    directory: Path
    frames: list[IndexedFrame]
    groups: list[int]
    """For each frame. Near-duplicates, and neighbouring frames that look alike, share a value."""
    file_count: int
    duplicate_paths: list[Path]
    """Exact copies, which are not in `frames`, and near-duplicates, which are."""
    errors: list[str]
    bits: int | None

    @cached_property
    def embedding_scales(self) -> Array:
        """The deviation of each embedding dimension over all tiles, to divide by."""
        embeddings = np.concatenate([frame.embeddings for frame in self.frames])
        deviations = embeddings.std(axis=0, dtype=np.float32)
        return np.asarray(deviations + 0.1 * deviations.mean() + 1e-6)

    def get_embeddings(self, frame: IndexedFrame) -> Array:
        """Return the standardised embeddings (tiles, D) of `frame`."""
        return np.asarray(frame.embeddings / self.embedding_scales)


def build_frame_index(
    directory: Path,
    encoder: AppearanceEncoder,
    metal: MetalConfig,
    progress: Progress,
    cache_path: Path | None = None,
    excluded_directory: Path | None = None,
) -> FrameIndex:
    """Index the images below `directory`, or a stable random `MAX_FRAME_COUNT` of them.

    Args:
        directory: Is only read.
        encoder: Gives each tile's embedding and score.
        metal: Says where the metal is.
        progress: Receives the fraction done.
        cache_path: A file that keeps the features, so that only new or changed files are read.
        excluded_directory: A subdirectory to skip, such as the output directory.

    Raises:
        DataError: If there is no readable image.
    """
    errors: list[str] = []
    require_frame_directory(directory)
    paths = _list_image_paths(directory, excluded_directory, errors)
    file_count = len(paths)
    if file_count > MAX_FRAME_COUNT:
        sampled = set(sorted(paths, key=_hash_file_name)[:MAX_FRAME_COUNT])
        paths = [path for path in paths if path in sampled]
    bits = estimate_job_bit_depth(paths)
    cache_key = f"{_CACHE_VERSION} {encoder.bundle.id} {bits} {metal.background} {metal.columns}"
    cached = _load_cache(cache_path, cache_key)

    def index_file(path: Path) -> tuple[str, FrameFeatures] | str:
        try:
            status = path.stat()
            name = _hash_file_name(path.relative_to(directory))
            file_key = f"{name} {status.st_size} {status.st_mtime_ns}"
            return file_key, cached.get(file_key) or _compute_features(path, encoder, metal, bits)
        except (ImageError, OSError) as error:
            return f"{path}: {getattr(error, 'strerror', None) or error}"

    features_by_file_key: dict[str, FrameFeatures] = {}
    frame_by_digest: dict[str, IndexedFrame] = {}
    duplicate_paths = []
    results = zip(paths, ordered_map(index_file, paths), strict=True)
    for done_count, (path, result) in enumerate(results, 1):
        progress.advance(done_count / len(paths), "reading the frames")
        if isinstance(result, str):
            errors.append(result)
            continue
        file_key, features = result
        features_by_file_key[file_key] = features
        if frame_by_digest.setdefault(features.digest, IndexedFrame(path, features)).path != path:
            duplicate_paths.append(path)
    if not frame_by_digest:
        cause = f"\n  {errors[0]}" if errors else ""
        raise DataError(f"{directory}: no readable image found; give a directory of frames{cause}")
    if cache_path and features_by_file_key.keys() != cached.keys():
        cache = _Cache(key=cache_key, features_by_file_key=features_by_file_key)
        replace_file(cache_path, cache.model_dump_json().encode())
    frames = list(frame_by_digest.values())
    groups, near_duplicate_paths = _group_frames(frames)
    duplicate_paths += near_duplicate_paths
    return FrameIndex(directory, frames, groups, file_count, duplicate_paths, errors, bits)


def require_frame_directory(directory: Path) -> None:
    """Raise `DataError` unless `directory` is a directory."""
    if not directory.is_dir():
        cause = "it is a file" if directory.exists() else "no such directory"
        raise DataError(f"{directory}: {cause}; give the directory that holds the frames")


def _hash_file_name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def _list_image_paths(
    directory: Path, excluded_directory: Path | None, errors: list[str]
) -> list[Path]:
    names = walk_files(str(directory), lambda error: errors.append(str(error)))
    paths = [Path(name) for name in names if is_image_file(name)]
    if excluded_directory and excluded_directory.resolve().is_relative_to(directory.resolve()):
        prefix = directory / excluded_directory.resolve().relative_to(directory.resolve())
        return [path for path in paths if not path.is_relative_to(prefix)]
    return paths


def _load_cache(cache_path: Path | None, key: str) -> dict[str, FrameFeatures]:
    if cache_path:
        with suppress(FileNotFoundError, ValidationError):
            cache = _Cache.model_validate_json(cache_path.read_bytes())
            if cache.key == key:
                return cache.features_by_file_key
    return {}


def _compute_features(
    path: Path, encoder: AppearanceEncoder, metal: MetalConfig, bits: int | None
) -> FrameFeatures:
    grey = np.ascontiguousarray(read_image(path, False, bits))
    height, width = grey.shape
    if min(height, width) < STRIDE:
        raise ImageError(f"it has {width} x {height} pixels, and a frame needs {STRIDE} a side")
    region = find_metal_region(grey, metal)
    tiles, grid = cut_tiles(grey[:, slice(*region.inner_columns)])
    embeddings, scores = encoder.encode_patches(tiles)
    return FrameFeatures(
        digest=hashlib.sha256(grey.tobytes() + str(grey.shape).encode()).hexdigest()[:16],
        width=width,
        height=height,
        imaging=measure_imaging(grey, region),
        grid=grid,
        tile_scores=scores.astype(float).round(3).tolist(),
        tile_embeddings=embeddings.astype(np.float16).tobytes(),
        appearance=compute_appearance_features(grey).tolist(),
        signature=compute_texture_signature(grey).tobytes(),
    )


def _group_frames(frames: Sequence[IndexedFrame]) -> tuple[list[int], list[Path]]:
    """Return each frame's group, and the paths of the near-duplicates of an earlier frame."""
    samples, signatures, appearances = [], [], []
    for frame in frames:
        features = frame.features
        size = features.width, features.height
        samples.append(Sample(frame.path, *size, as_boxes([]), (), frame.digest))
        signatures.append(np.frombuffer(features.signature, np.int8).reshape(_SIGNATURE_SHAPE))
        appearances.append(np.array(features.appearance))
    copies = find_near_duplicates(samples, signatures)
    index_groups = [*copies, *infer_parts(samples, appearances)]
    links = [(indices[0], index) for indices in index_groups for index in indices[1:]]
    copy_paths = [frames[index].path for indices in copies for index in indices[1:]]
    return label_connected_components(len(frames), links), copy_paths
