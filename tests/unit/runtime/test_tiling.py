import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.runtime.manifest import STRIDE, PreprocessingConfig
from millsight.runtime.tiling import plan_tiles


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0.3, 1), st.sampled_from([64, 320]))
def test_plan_tiles_covers_image_at_model_scale(width, height, scale, tile):
    layout = plan_tiles(width, height, PreprocessingConfig(colour=False, scale=scale, tile=tile))
    is_covered = np.zeros((layout.height, layout.width), bool)
    for x0, y0, x1, y1 in layout.regions.tolist():
        assert (x1 - x0) % STRIDE == (y1 - y0) % STRIDE == 0
        is_covered[y0:y1, x0:x1] = True
    assert is_covered.all()
    assert abs(layout.width - width * scale) < STRIDE
    assert layout.get_source_box(-1)[2:] == (width, height)
