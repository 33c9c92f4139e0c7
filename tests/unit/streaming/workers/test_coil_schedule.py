"""The models that the worker chooses, against the boundary that the tracker places."""

from concurrent.futures import Future

from hypothesis import given
from hypothesis import strategies as st

from millsight.streaming.config import LineConfig
from millsight.streaming.events import CoilIdReceived
from millsight.streaming.messages import CoilAnnouncement, ModelReference, ReadCursor, WindowResult
from millsight.streaming.tracking.boundary_locator import BoundaryLocator
from millsight.streaming.workers.coil_schedule import CoilSchedule

START_TIME = 1_700_000_000


def load_model(path):
    future = Future()
    future.set_result(path)
    return future


@given(st.floats(0.1, 1.5), st.sampled_from([0, 0.33]), st.booleans())
def test_schedule_gives_every_row_the_model_of_its_coil(delay, ahead_m, live):
    coils = {"begin": "signal", "id_file": "unused", "signal_ahead_m": ahead_m}
    config = LineConfig(pixel_mm=1, speed_m_per_min=60, coils=coils)
    schedule, locator = (
        CoilSchedule(config, config.camera[0], load_model),
        BoundaryLocator(config, live),
    )
    schedule.set_models({"bright": ModelReference("id", "bright model")})
    schedule.announce_coil(CoilAnnouncement(START_TIME - 1, None))
    schedule.announce_coil(CoilAnnouncement(START_TIME + delay, "Bright"))
    locator.add_coil_id(CoilIdReceived("B", START_TIME + delay))
    head_row, model_count = float("inf"), 0
    for top in range(0, 2000, 100):
        timestamp, cursor = (
            START_TIME + (top + 100) / 1000,
            ReadCursor(next_unreported_row=top + 100),
        )
        result = WindowResult(100, timestamp, [(timestamp, 0)], cursor, model_id="model")
        schedule.add_window(result)
        models = schedule.select_inspectors(top, top + 100, timestamp)
        for boundary in locator.add_result("camera", result):
            head_row = top + boundary.row_offset
        assert None in models or top >= head_row
        assert "bright model" in models or top + 100 <= head_row
        model_count += len(models)
    assert model_count <= 22
