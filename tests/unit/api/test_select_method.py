from dataclasses import replace

import numpy as np
import pytest
from support.common import (
    make_sample,
)

from millsight.api.train_data import select_method


@pytest.mark.parametrize(
    ("group_count", "has_masks", "settings", "expected"),
    [
        (60, True, {}, "segmenter"),
        (20, True, {}, "detector"),
        (60, False, {}, "detector"),
        (60, True, {"width": 32}, "detector"),
    ],
)
def test_select_method_needs_masks_on_many_parts(group_count, has_masks, settings, expected):
    defective = [make_sample([(0, 0, 9, 9)], "a", group=str(i % group_count)) for i in range(60)]
    defective = [replace(entry, mask=np.ones if has_masks else None) for entry in defective]
    assert select_method(defective + [make_sample()] * 30, settings)[0] == expected


@pytest.mark.parametrize(
    ("boxed_count", "clean_count", "has_label_table", "expected"),
    [
        (0, 30, False, "segmenter"),
        (0, 0, False, "classifier"),
        (0, 0, True, "segmenter"),
        (30, 0, False, "segmenter"),
        (58, 0, False, "detector"),
    ],
)
def test_select_method_image_level_labels(boxed_count, clean_count, has_label_table, expected):
    defective = [
        replace(make_sample([(0, 0, 9, 9)], "ab"[index % 2]), is_image_level=index >= boxed_count)
        for index in range(60)
    ]
    samples = defective + [make_sample()] * clean_count
    assert select_method(samples, {}, has_label_table)[0] == expected
