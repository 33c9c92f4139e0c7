"""Seeded mutations of each format's files give checked samples or a `DataError`."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from support.common import make_strip_image, write_text_file
from support.labels import HEIGHT, LAYOUT_WRITERS, WIDTH

from millsight.core.errors import DataError
from millsight.datasets.formats.registry import FORMATS
from millsight.datasets.loader import load_dataset

MUTATION_COUNT = 80
IMAGES = {
    "a": (make_strip_image(0, HEIGHT, WIDTH), [("pit", (3, 5, 20, 31)), ("dent", (30, 2, 50, 9))]),
    "b": (make_strip_image(1, HEIGHT, WIDTH), []),
}
TOKEN_PATTERN = re.compile(rb'\[[^\[\]]*\]|\{[^{}]*\}|"[^"]*"|[\w.]+')
REPLACEMENTS = [
    *b"""0 -1 1e308 1e999 NaN null true [] {} "" "x" [[]] [null] {"a":[]} 1e-320 .. " ,""".split(),
    b"",
    b"9" * 30,
    b"\0",
    b"\xff",
    b"[" * 3000,
]
# The shapes that the layout writers do not produce: a text to find, and its replacement.
FURTHER_SHAPES = {
    "cvat": (
        "<box",
        '<mask label="m" rle="1, 3, 2" left="7" top="4" width="3" height="2"/><tag label="t"/>'
        '<ellipse label="e" cx="9" cy="9" rx="4" ry="2" rotation="5"/>'
        '<polyline label="l" points="1,1;9,9"/><box',
    ),
    "coco": (
        '"bbox"',
        '"segmentation": {"size": [40, 60], "counts": [5, 5, 2390]}, "bbox"',
    ),
    "labelme": (
        '"shapes": [{',
        '"flags": {"f": true}, "shapes": [{"label": "c", "shape_type": "circle", '
        '"points": [[9, 9], [9, 12]]}, {"label": "p", "points": [[1, 1], [9, 1], [1, 9]]}, {',
    ),
    "label-studio": (
        '"result": [{',
        '"result": [{"value": {"points": [[1, 1], [30, 1], [1, 30]], "polygonlabels": ["p"]}}, '
        '{"value": {"choices": ["c"]}}, {',
    ),
}


def mutate_content(content, rng):
    if rng.random() < 0.7:
        start, end = rng.choice(
            [match.span() for match in TOKEN_PATTERN.finditer(content)] or [(0, 0)]
        )
        return content[:start] + rng.choice(REPLACEMENTS) + content[end:]
    start, end = sorted(rng.choices(range(len(content) + 1), k=2))
    middle = rng.choice([b"", content[start:end] * 2, rng.randbytes(2)])
    return content[:start] + middle + content[end:]


def write_seed_files(root, format_name):
    LAYOUT_WRITERS[format_name](root, IMAGES)
    if format_name == "yolo":
        write_text_file(root / "data.yaml", "path: .\ntrain: [train.txt]\nnames: {0: pit, 1: dent}")
        write_text_file(root / "train.txt", "images/a.png\nimages/b.png")
        write_text_file(root / "groups.csv", "image,group\na.png,1\nb.png,2")
    paths = sorted(root.rglob("*.*"))
    paths = [path for path in paths if path.suffix != ".png" or "Segmentation" in path.parent.name]
    if format_name in FURTHER_SHAPES:
        for path in paths:
            path.write_text(path.read_text().replace(*FURTHER_SHAPES[format_name], 1))
    return paths


@pytest.mark.timeout(120)
@pytest.mark.parametrize("format_name", FORMATS)
def test_load_dataset_mutated_label_file_gives_samples_or_data_error(tmp_path, format_name):
    paths = write_seed_files(tmp_path, format_name)
    assert len(load_dataset(tmp_path).samples) == len(IMAGES)
    rng = random.Random(0)
    for _ in range(MUTATION_COUNT):
        path = rng.choice(paths)
        original = path.read_bytes()
        path.write_bytes(mutate_content(original, rng))
        with suppress(DataError):
            for sample in load_dataset(tmp_path).samples:
                assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()
                assert np.array_equal(sample.boxes, sample.boxes.clip(0, [WIDTH, HEIGHT] * 2))
                assert sample.read_class_masks().keys() == set(sample.labels)
        path.write_bytes(original)
