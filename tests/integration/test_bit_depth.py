"""16-bit images with a model that was trained on 8-bit ones."""

import numpy as np
import pytest
from support.common import make_strip_image, save_image

from millsight.core.errors import ConfigError
from millsight.core.reasons import ReasonCode

CLEAN = make_strip_image(2).astype(np.uint16)
EXPOSED_16_BIT = CLEAN * 257
EXPOSED_12_BIT = CLEAN * 16 + 1
EXPOSED_10_BIT = CLEAN * 4 + 1


def get_verdicts(inspections):
    return [inspection.verdict for inspection in inspections]


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("light_divisor", [16, 100])
def test_inspect_many_underexposed_image_in_job_is_too_dark(starter, container, light_divisor):
    dark = EXPOSED_16_BIT // light_divisor
    inspections = list(starter.inspect_many(container([dark, EXPOSED_16_BIT, dark])))
    assert get_verdicts(inspections) == ["review", "ok", "review"]
    assert inspections[0].code is ReasonCode.TOO_DARK


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("image_count", [1, 20])
def test_inspect_many_wholly_dark_job_is_never_ok(starter, container, image_count):
    inspections = starter.inspect_many(container([EXPOSED_16_BIT // 100] * image_count))
    outcomes = {(inspection.verdict, inspection.code) for inspection in inspections}
    assert outcomes == {("review", ReasonCode.UNKNOWN_BIT_DEPTH)}


def test_inspect_encoded_dark_file_is_not_ok(starter, tmp_path):
    content = save_image(EXPOSED_16_BIT // 100, tmp_path / "dark.png").read_bytes()
    (inspection,) = starter.inspect_encoded([("dark.png", content)])
    assert (inspection.verdict, inspection.code) == ("review", ReasonCode.UNKNOWN_BIT_DEPTH)


def test_inspect_defect_at_unknown_depth_is_still_reported(starter):
    pixels = make_strip_image(1, defect="hole")[0].astype(np.uint16) * 4 + 1
    assert starter.inspect(pixels).verdict == "defect"


def test_inspect_10_bit_image_with_bits_option_is_ok(starter):
    assert starter.with_options(bits=10).inspect(EXPOSED_10_BIT).verdict == "ok"


def test_inspect_12_bit_values_with_16_bits_option_are_too_dark(starter):
    assert starter.with_options(bits=16).inspect(EXPOSED_12_BIT).code is ReasonCode.TOO_DARK


def test_inspect_12_bit_image_with_hot_pixel_is_ok(starter):
    pixels = EXPOSED_12_BIT.copy()
    pixels[7, 7] = 4200
    assert starter.inspect(pixels).verdict == "ok"


def test_with_options_unsupported_bits_raises_config_error(starter):
    with pytest.raises(ConfigError, match="bits must be one of .* not 11"):
        starter.with_options(bits=11)


def test_inspect_black_image_reports_one_region(starter):
    (region,) = starter.inspect(np.zeros((200, 200), np.uint8)).uninspected
    assert (region.box, region.code) == ((0, 0, 200, 200), ReasonCode.TOO_DARK)


def test_inspect_float_image_of_sensor_noise_below_one_grey_level_is_not_ok(starter):
    assert starter.inspect(np.random.default_rng(0).random((200, 200))).verdict == "review"
