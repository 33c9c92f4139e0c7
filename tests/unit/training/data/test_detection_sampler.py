import numpy as np

from millsight.core.boxes import as_boxes
from millsight.training.data.detection_sampler import DetectionSampler
from millsight.training.data.image_cache import TrainingSample


def sample_defective_windows(masked):
    """A dark spot on smooth metal, beside a clean image of striped metal."""
    smooth, mask = np.full((96, 96, 1), 150, np.uint8), np.zeros((96, 96, 1), np.uint8)
    smooth[40:56, 40:56], mask[40:56, 40:56] = 20, 255
    striped = np.full((96, 96, 1), 120, np.uint8)
    striped[:, np.arange(96) % 8 < 4] = 180
    images = [
        TrainingSample(
            smooth, as_boxes([[40, 40, 56, 56]]), np.array([0]), mask if masked else None
        ),
        TrainingSample(striped, as_boxes([]), np.zeros(0, int)),
    ]
    batch = DetectionSampler(images, 96, [0]).sample_batch(0)
    selected = batch.classes[:, 0] == 0
    return batch.tiles[selected, ..., 0].astype(float), batch.boxes[selected, 0]


def has_stripes(tiles):
    return np.ptp(tiles[:, 2], axis=1) > 20


def test_sampler_defect_with_mask_is_pasted_on_clean_images():
    tiles, boxes = sample_defective_windows(masked=True)
    assert 0.2 < has_stripes(tiles).mean() < 0.9
    for tile, box in zip(tiles, boxes, strict=True):
        x, y = ((box[:2] + box[2:]) / 2).astype(int)
        assert tile[y, x] < 0.4 * np.median(tile)


def test_sampler_defect_without_mask_is_never_pasted():
    assert not has_stripes(sample_defective_windows(masked=False)[0]).any()
