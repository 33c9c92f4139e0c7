import numpy as np
import pytest
import tifffile
from support.line import split_into_frames
from support.sources import (
    STRIP_PIXELS,
    list_dropped,
    read_directory,
    stack_frames,
)

from millsight.imaging.io import read_raw_image
from millsight.streaming.sources import tiff
from millsight.streaming.sources.base import (
    DroppedFrames,
    Frame,
)
from millsight.streaming.sources.frame_files import read_multi_frame_file


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(tiff, "_MAX_PAGE_PIXEL_COUNT", 1000)
    monkeypatch.setattr(tiff, "_RUN_BYTES", 10_000)


@pytest.fixture(
    params=[{}, {"byteorder": ">"}, {"compression": "lzw", "rowsperstrip": 50}, {"tile": (48, 64)}]
)
def layout(request):
    return request.param


@pytest.fixture
def multi_page_path(tmp_path):
    with tifffile.TiffWriter(tmp_path / "pages.tif") as writer:
        for frame in split_into_frames(STRIP_PIXELS, 160):
            writer.write(frame)
    return tmp_path / "pages.tif"


@pytest.mark.parametrize(
    "pixels", [STRIP_PIXELS, (STRIP_PIXELS.astype(np.uint16) << 4) + 1], ids=["8", "12"]
)
def test_read_tiff_with_long_page_yields_runs(layout, pixels, short_runs, tmp_path):
    tifffile.imwrite(tmp_path / "long.TIF", pixels, **layout)
    items = read_directory(tmp_path / "long.TIF")
    assert sum(isinstance(item, Frame) for item in items) > 5
    assert np.array_equal(stack_frames(items).squeeze(), pixels) and not list_dropped(items)


def test_read_tiff_with_truncated_long_page_reports_remaining_rows(layout, short_runs, tmp_path):
    path = tmp_path / "long.tif"
    tifffile.imwrite(path, STRIP_PIXELS, **layout)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    items = read_directory(path)
    (dropped,) = list_dropped(items)
    assert len(stack_frames(items)) + dropped.row_count == len(STRIP_PIXELS)


def test_read_tiff_with_several_pages_yields_each_as_frame(multi_page_path):
    frames = list(read_multi_frame_file(multi_page_path))
    assert len(frames) == 4 and np.array_equal(stack_frames(frames).squeeze(), STRIP_PIXELS)


def test_read_tiff_with_missing_pages_reports_gap_of_unknown_length(multi_page_path):
    with tifffile.TiffFile(multi_page_path) as file:
        third_page_offset = file.pages[2].offset
    multi_page_path.write_bytes(multi_page_path.read_bytes()[:third_page_offset])
    assert list_dropped(read_directory(multi_page_path)) == [
        DroppedFrames("pages.tif: the file is cut short after page 2", length_known=False)
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("max_pixel_count", [1000, 10**6])
def test_read_tiff_with_palette_and_orientation_agrees_with_single_page(
    orientation, max_pixel_count, tmp_path, monkeypatch
):
    monkeypatch.setattr(tiff, "_MAX_PAGE_PIXEL_COUNT", max_pixel_count)
    monkeypatch.setattr(tiff, "_RUN_BYTES", 10_000)
    options = {
        "photometric": "palette",
        "colormap": np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1)),
        "extratags": [(274, "H", 1, orientation, False)],
    }
    tifffile.imwrite(tmp_path / "single.tif", STRIP_PIXELS, **options)
    tifffile.imwrite(tmp_path / "pages.tif", np.stack([STRIP_PIXELS] * 2), **options)
    expected = np.vstack([read_raw_image(tmp_path / "single.tif")[0]] * 2)
    assert np.array_equal(
        np.vstack([f.array for f in read_multi_frame_file(tmp_path / "pages.tif")]),
        expected,
    )
