"""Strip with defects at known positions, and ways to run a line on it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import sqlalchemy as sa

import millsight
from millsight.imaging.simulation import DEFECT_GENERATORS
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.store.database import Store
from support.common import save_image
from support.servers import wait_until

HOLE_MASK = DEFECT_GENERATORS["hole"](np.random.default_rng(0), 0)


def make_strip_with_holes(rows, holes=(), width=416, **options):
    """`holes` gives the x and y of each one's centre. `options` are for `SimulatedStrip`."""
    options = {"margin": 0, "vignetting": 0, "defects_per_megapixel": 0} | options
    pixels = SimulatedStrip(width, rows, **options).render_frame(0)
    hole_height, hole_width = HOLE_MASK.shape
    for x, y in holes:
        top, left = y - hole_height // 2, x - hole_width // 2
        patch = pixels[top : top + hole_height, left : left + hole_width]
        patch[:] = patch * (1 - HOLE_MASK)
    return pixels


def split_into_frames(pixels, rows=256):
    return [pixels[top : top + rows] for top in range(0, len(pixels), rows)]


def make_frames(rows, holes=(), **options):
    """Return `make_strip_with_holes` as frames of 256 rows."""
    return split_into_frames(make_strip_with_holes(rows, holes, **options))


def write_frames(directory, arrays, start=0):
    for number, frame in enumerate(arrays, start):
        save_image(frame, directory / f"frame{number}.bmp")
    return directory


def run_line(source, directory, model=None, live=False, stop=None, **config):
    config = {"wait_seconds": 0} | config
    store = config.get("store", {}).get("url") or directory / "store.db"
    return millsight.line(
        source, directory / "out", model=model, store=store, live=live, stop=stop, config=config
    )


@contextmanager
def start_line(source, directory, model=None, **config):
    """Run the line on a thread. Leaving the block stops it; the future then has its summary."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_line, source, directory, model, stop=stop, **config)
        try:
            yield future
        finally:
            stop.set()
    future.result()


def get_defect_centres(coil):
    """Return the defects' centres by row. One that the model gave two labels counts once."""
    centres, labelled_centres = [], []
    for defect in sorted(coil.defects, key=lambda defect: defect.box[1]):
        centre = np.add(defect.box[:2], defect.box[2:]) / 2
        labels = [label for other, label in labelled_centres if abs(other - centre).max() < 12]
        assert defect.label not in labels, "one defect was reported twice"
        labelled_centres.append((centre, defect.label))
        if not labels:
            centres.append(centre)
    return centres


def assert_defects_at(coil, holes):
    centres = get_defect_centres(coil)
    assert len(centres) == len(holes), centres
    assert np.allclose(centres, sorted(holes, key=lambda hole: hole[1]), atol=10)


def read_table_rows(store, table):
    if isinstance(store, Store):
        with store.read() as connection:
            return connection.execute(sa.select(table)).all()
    with Store(store) as opened:
        return read_table_rows(opened, table)


def wait_for_row(store, table, **values):
    """Wait until `table` has a row with these column `values`."""

    def has_row():
        with store.read() as connection:
            return connection.execute(sa.select(table).filter_by(**values)).first()

    return wait_until(has_row)
