import numpy as np
import pytest
import tifffile
from support.common import make_strip_image, save_image

from millsight.runtime import image_source
from millsight.runtime.image_source import (
    assign_job_bit_depth,
    decode_source,
    estimate_job_bit_depth,
)

PIXELS = make_strip_image(0, 32, 32)
EXPOSED = PIXELS.astype(np.uint16) * 257
DIM = EXPOSED // 16
DARK = EXPOSED // 100


def decode_job(sources):
    """Return the mean level of each image, or None where its depth is unreliable."""
    decoded = [decode_source(image, False, None) for image in assign_job_bit_depth(sources)]
    return [int(pixels.mean()) if is_reliable else None for pixels, is_reliable in decoded]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("container", [list, iter])
def test_job_of_files_decodes_each_once_at_one_depth(tmp_path, monkeypatch, suffix, container):
    images = [PIXELS, DIM, EXPOSED, *[DIM] * 12]
    paths = [
        save_image(image, tmp_path / f"{index}.{suffix}") for index, image in enumerate(images)
    ]
    decoded_paths, read_raw_image = [], image_source.read_raw_image

    def record_read(path, *arguments):
        decoded_paths.append(path)
        return read_raw_image(path, *arguments)

    monkeypatch.setattr(image_source, "read_raw_image", record_read)
    levels = decode_job(container(paths))
    assert levels[0] == levels[2] == int(PIXELS.mean())
    assert max(levels[1], *levels[3:]) < 12
    assert sorted(decoded_paths) == sorted(paths)


def test_sequence_with_dim_start_takes_depth_from_later_images():
    assert estimate_job_bit_depth([DIM] * 40 + [EXPOSED] * 40) == 16


def test_iterator_keeps_depth_after_its_sample():
    assert decode_job(iter([EXPOSED] + [DIM] * 40))[-1] < 12


def test_iterator_with_dark_start_recovers_when_light_returns():
    levels = decode_job(iter([DARK] * 16 + [EXPOSED] * 4))
    assert levels == [None] * 16 + [int(PIXELS.mean())] * 4


def test_job_of_8_bit_images_has_no_depth():
    assert estimate_job_bit_depth([PIXELS, "missing.png"]) is None


def test_depth_stated_by_file_overrides_job_estimate(tmp_path):
    tifffile.imwrite(tmp_path / "10.tif", PIXELS.astype(np.uint16) << 2, bitspersample=10)
    assert decode_job([EXPOSED, tmp_path / "10.tif"]) == [int(PIXELS.mean())] * 2
