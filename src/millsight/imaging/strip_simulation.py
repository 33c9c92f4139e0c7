"""An endless simulated strip, frame by frame: edges, wander, lighting, defects and roll marks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.imaging.simulation import DEFECT_GENERATORS, generate_smooth_noise

_MOTTLE_PIXELS = 16
_MAX_DEFECT_LENGTH = 700
_BACKGROUND_GAIN = 0.06
_WANDER_ROWS, _DRIFT_ROWS = 60_000, 120_000


class SimulatedDefect(NamedTuple):
    kind: str
    box: tuple[int, int, int, int]
    """In the camera's columns, and in rows from the strip's start."""
    darkening: Array


@dataclass(frozen=True)
class SimulatedStrip:
    """Frames are deterministic and can be rendered in any order. Sizes are in pixels."""

    width: int = 2048
    frame_rows: int = 512
    margin: int = 96
    """Of background on each side, when the strip runs in the middle."""
    wander: float = 40
    vignetting: float = 0.25
    drift: float = 0.1
    grain: float = 0.022
    mottle: float = 0.005
    streaks: float = 0.004
    defects_per_megapixel: float = 0.1
    kinds: tuple[str, ...] = tuple(DEFECT_GENERATORS)
    roll_pitch: float | None = None
    missing_marks: float = 1 / 3
    seed: int = 0

    def get_left_edge(self, rows: Array | float) -> Array:
        """Return the column of the strip's left edge at `rows`."""
        phase = 2 * np.pi * np.asarray(rows) / _WANDER_ROWS
        return np.asarray(self.margin + min(self.wander, self.margin) * np.sin(phase))

    def generate_defects(self, index: int) -> list[SimulatedDefect]:
        """Return the defects that begin in the frame `index`."""
        rng, top = self._create_rng(0, index), index * self.frame_rows
        usable_width = self.width - 2 * self.margin
        defects = []
        expected_count = self.defects_per_megapixel * usable_width * self.frame_rows / 1e6
        for _ in range(rng.poisson(expected_count)):
            kind, row = str(rng.choice(self.kinds)), top + int(rng.integers(self.frame_rows))
            darkening = DEFECT_GENERATORS[kind](rng, _MAX_DEFECT_LENGTH)
            defects.append(self._position_defect(kind, darkening, row, rng.random()))
        if pitch := self.roll_pitch:
            mark = DEFECT_GENERATORS["hole"](self._create_rng(1, 0), 0)
            first_revolution = math.ceil(top / pitch - 0.5)
            end_revolution = math.ceil((top + self.frame_rows) / pitch - 0.5)
            for revolution in range(first_revolution, end_revolution):
                if self._create_rng(2, revolution).random() >= self.missing_marks:
                    row = int((revolution + 0.5) * pitch)
                    defects.append(self._position_defect("roll mark", mark, row, 0.3))
        return defects

    def render_frame(self, index: int) -> Pixels:
        """Return the frame `index`, (`frame_rows`, `width`)."""
        rows, top = self.frame_rows, index * self.frame_rows
        surface = self._render_surface(index)
        first_index = max(index - math.ceil(_MAX_DEFECT_LENGTH / rows), 0)
        for start_index in range(first_index, index + 1):
            for _, (x0, y0, x1, y1), darkening in self.generate_defects(start_index):
                first, last = max(y0, top), min(y1, top + rows)
                if first < last:
                    gain = 1 - darkening[first - y0 : last - y0]
                    surface[first - top : last - top, x0:x1] *= gain
        along = top + np.arange(rows)[:, None]
        if self.margin:
            left, columns = self.get_left_edge(along), np.arange(2 * self.margin + 2)
            right = left + self.width - 2 * self.margin
            surface[:, : len(columns)] *= np.clip((columns - left) / 2 + 0.5, _BACKGROUND_GAIN, 1)
            columns += self.width - len(columns)
            surface[:, -len(columns) :] *= np.clip((right - columns) / 2 + 0.5, _BACKGROUND_GAIN, 1)
        surface *= (1 - self.vignetting * np.linspace(-1, 1, self.width) ** 2).astype(np.float32)
        surface *= (1 + self.drift * np.sin(2 * np.pi * along / _DRIFT_ROWS)).astype(np.float32)
        return np.asarray(cv2.convertScaleAbs(surface, alpha=135))

    def _create_rng(self, stream_id: int, index: int) -> np.random.Generator:
        return np.random.default_rng((self.seed, stream_id, index))

    def _position_defect(
        self, kind: str, darkening: Array, row: int, relative_position: float
    ) -> SimulatedDefect:
        height, width = darkening.shape
        usable_width = self.width - 2 * self.margin - width - 16
        column = int(self.get_left_edge(row) + 8 + relative_position * usable_width)
        return SimulatedDefect(kind, (column, row, column + width, row + height), darkening)

    def _render_surface(self, index: int) -> Array:
        rows, width = self.frame_rows, self.width
        surface = self.grain * generate_smooth_noise(
            self._create_rng(3, index), rows, width, 1.5, 1.5
        )
        surface += 1 + self.streaks * generate_smooth_noise(self._create_rng(4, 0), 1, width, 1, 5)
        # Frames share the coarse rows at their ends, so the mottle continues without a seam.
        first, skipped = divmod(index * rows, _MOTTLE_PIXELS)
        coarse = np.array(
            [
                self._create_rng(5, row).standard_normal(width // _MOTTLE_PIXELS + 1, np.float32)
                for row in range(first, first + rows // _MOTTLE_PIXELS + 4)
            ]
        )
        mottle = cv2.resize(self.mottle * coarse, None, fx=_MOTTLE_PIXELS, fy=_MOTTLE_PIXELS)
        surface += mottle[_MOTTLE_PIXELS + skipped :][:rows, :width]
        return surface
