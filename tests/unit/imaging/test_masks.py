import numpy as np

from millsight.imaging.masks import mask_to_polygons, polygons_to_mask


def test_mask_to_polygons_scales_and_offsets_contour_to_region():
    polygons = mask_to_polygons(np.ones((1, 2), bool), (10, 20, 18, 28))
    assert polygons == [[11, 22, 11, 26, 17, 26, 17, 22]]


def test_mask_to_polygons_no_foreground_gives_no_polygon():
    assert mask_to_polygons(np.zeros((4, 4), bool), (0, 0, 4, 4)) == []
    assert mask_to_polygons(np.zeros((0, 4), bool), (0, 0, 4, 0)) == []


def test_polygons_to_mask_after_mask_to_polygons_keeps_hole_and_parts():
    mask = np.zeros((40, 60), bool)
    mask[5:30, 5:30] = mask[10:20, 40:55] = True
    mask[12:22, 12:22] = False
    polygons = mask_to_polygons(mask, (0, 0, 60, 40))
    assert len(polygons) == 3
    assert (polygons_to_mask([polygons], 60, 40) != mask).sum() <= 4
