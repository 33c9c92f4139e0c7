import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support.common import make_strip_image, save_image

from millsight.core.errors import ImageError
from millsight.imaging.bit_depth import has_16_bit_pixels
from millsight.imaging.io import has_unstated_bit_depth, read_image, read_raw_image

GREY = make_strip_image(0, 90, 120, "hole")[0]
GREY_UINT16 = GREY.astype(np.uint16)
RGB = np.dstack([GREY] * 3)


def save_with_inverted_palette(path):
    image = Image.fromarray(255 - GREY)
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    image.save(path)


IMAGE_WRITERS = {
    "grey.png": lambda path: save_image(GREY, path),
    "Ünï 钢.BMP": lambda path: save_image(GREY, path),
    "grey.pgm": lambda path: save_image(GREY, path),
    "rgb.png": lambda path: save_image(RGB, path),
    "rgba.png": lambda path: save_image(np.dstack([RGB, GREY // 2]), path),
    "grey-alpha.png": lambda path: save_image(np.dstack([GREY, GREY // 2]), path),
    "palette.png": save_with_inverted_palette,
    "palette.tif": save_with_inverted_palette,
    "palette.bmp": save_with_inverted_palette,
    "16.png": lambda path: save_image(GREY_UINT16 * 257, path),
    "16.pgm": lambda path: save_image(GREY_UINT16 * 257, path),
    "12-shifted.png": lambda path: save_image(GREY_UINT16 << 4, path),
    "12-rgb.png": lambda path: cv2.imwrite(str(path), np.dstack([GREY_UINT16 << 4] * 3)),
    "12-scaled.tif": lambda path: save_image(np.rint(GREY * (4095 / 255)).astype(np.uint16), path),
    "12-tagged.tif": lambda path: tifffile.imwrite(path, GREY_UINT16 << 4, bitspersample=12),
    "10.TIFF": lambda path: tifffile.imwrite(path, GREY_UINT16 << 2, byteorder=">"),
    "lzw.tif": lambda path: save_image(RGB, path, compression="tiff_lzw"),
    "white-is-zero.tif": lambda path: tifffile.imwrite(path, 255 - GREY, photometric="miniswhite"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.stack([GREY] * 3), photometric="rgb", planarconfig="separate"
    ),
    "float.tif": lambda path: tifffile.imwrite(path, GREY / np.float32(255)),
    "float-255.tif": lambda path: tifffile.imwrite(path, GREY.astype(np.float32)),
    "lossless.webp": lambda path: save_image(RGB, path, lossless=True),
    "really-png.jpg": lambda path: save_image(GREY, path, format="PNG"),
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_read_image_any_format_gives_same_pixels(tmp_path, name):
    IMAGE_WRITERS[name](tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), GREY)
    assert np.array_equal(read_image(tmp_path / name, colour=True), RGB)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_image(GREY, tmp_path / f"rotated.{suffix}", exif=exif)
    with path.open("rb") as file:
        assert np.array_equal(
            read_image(path), ImageOps.exif_transpose(Image.open(file)).convert("L")
        )


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp"])
@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.9])
def test_read_image_truncated_file_raises(tmp_path, suffix, fraction):
    path = save_image(GREY, tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: max(int(path.stat().st_size * fraction), 16)])
    with pytest.raises(ImageError, match="cut short"):
        read_image(path)


@pytest.mark.parametrize("colour", [False, True])
def test_read_image_both_jpeg_decoders_give_same_pixels(tmp_path, colour):
    exif = Image.Exif()
    exif[274] = 1
    tinted = np.dstack([GREY, GREY // 2, 255 - GREY])
    plain, tagged = (
        save_image(tinted, tmp_path / "a.jpg"),
        save_image(tinted, tmp_path / "b.jpg", exif=exif),
    )
    assert np.array_equal(read_image(plain, colour), read_image(tagged, colour))


def test_read_image_oversized_header_raises(tmp_path):
    content = bytearray(save_image(GREY, tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(ImageError, match="limit of 1,000 megapixels"):
        read_image(tmp_path / "huge.png")


def test_read_image_several_pages_raises(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.stack([GREY] * 2), photometric="minisblack")
    with pytest.raises(ImageError, match="2 pages"):
        read_image(tmp_path / "pages.tif")


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_has_unstated_bit_depth_any_format_agrees_with_decoding(tmp_path, name):
    IMAGE_WRITERS[name](tmp_path / name)
    array, bits = read_raw_image(tmp_path / name)
    assert has_unstated_bit_depth(tmp_path / name) == (has_16_bit_pixels(array) and not bits)


def test_read_image_animated_webp_raises(tmp_path):
    frames = [Image.fromarray(255 - GREY)]
    path = save_image(GREY, tmp_path / "animated.webp", save_all=True, append_images=frames)
    with pytest.raises(ImageError, match="2 pages"):
        read_image(path)
