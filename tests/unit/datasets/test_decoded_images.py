import io

import numpy as np
import pytest
from PIL import Image

from millsight.datasets.decoded_images import DecodedImageCache
from millsight.datasets.loader import load_dataset
from millsight.imaging.io import read_image
from millsight.runtime.image_source import decode_source


def write_clean_image(root, shape, dtype=np.uint8):
    (root / "good").mkdir()
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    Image.fromarray(pixels).save(root / "good" / "a.png")


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3), (40, 50, 4)])
@pytest.mark.parametrize("colour", [False, True])
def test_read_source_cached_image_equals_its_deleted_file(tmp_path, shape, colour):
    write_clean_image(tmp_path, shape)
    (sample,) = load_dataset(tmp_path, DecodedImageCache(io.BytesIO(), 10**6)).samples
    expected = read_image(sample.path, colour)
    sample.path.unlink()

    np.testing.assert_array_equal(decode_source(sample.read_source(), colour, None)[0], expected)


@pytest.mark.parametrize(("dtype", "max_bytes"), [(np.uint8, 1999), (np.uint16, 10**6)])
def test_read_source_full_cache_or_unstated_depth_returns_path(tmp_path, dtype, max_bytes):
    write_clean_image(tmp_path, (40, 50), dtype)
    (sample,) = load_dataset(tmp_path, DecodedImageCache(io.BytesIO(), max_bytes)).samples

    assert sample.read_source() == sample.path


def test_store_image_interleaved_with_reads_keeps_each_image():
    cache = DecodedImageCache(io.BytesIO(), 100)
    readers = []
    for value in range(3):
        readers.append(cache.store_image(np.full((2, value + 1), value, np.uint8)))
        readers[0]()

    assert [read().tolist() for read in readers] == [[[0]] * 2, [[1, 1]] * 2, [[2, 2, 2]] * 2]
