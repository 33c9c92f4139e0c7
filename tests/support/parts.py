"""Cells with unique names, and images that never repeat."""

import uuid
from itertools import count

import numpy as np
import pytest

import millsight
from millsight.store.database import Store
from millsight.store.filters import PageRequest
from millsight.store.parts import PartFilter, search_parts
from support.common import make_strip_image
from support.station import encode_pixels

_CLEAN_PIXELS, _HOLE_PIXELS = make_strip_image(2), make_strip_image(1, defect="hole")[0]
HOLE_BOX = make_strip_image(1, defect="hole")[1]
_image_numbers = count()


def make_part_pixels(has_hole=False):
    """Each call flips other lowest bits, as sensor noise would."""
    pixels = _HOLE_PIXELS if has_hole else _CLEAN_PIXELS
    return pixels ^ np.random.default_rng(next(_image_numbers)).integers(
        0, 2, pixels.shape, np.uint8
    )


def make_part_png(has_hole=False):
    return encode_pixels(make_part_pixels(has_hole))


def start_cell(database, model, progress=None, **config):
    """The default deadline is too long to expire on a loaded machine."""
    config = {"name": uuid.uuid4().hex, "deadline_ms": 60_000} | config
    cell = millsight.parts(config, model=model, store=database.location, progress=progress)
    cell.name = config["name"]
    return cell


def read_parts(store, cell):
    """The rows of `cell`, oldest first."""
    with store.read() as connection:
        return search_parts(connection, PageRequest(1000), PartFilter(cell=cell.name))[::-1]


@pytest.fixture(scope="module")
def part_store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("parts")) as store:
        yield store
