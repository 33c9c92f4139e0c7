import time

import pytest

from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError
from millsight.streaming.coil_ids import CoilId, CoilIdQueue
from millsight.streaming.config import LineConfig
from millsight.streaming.messages import ReadCursor
from millsight.streaming.plc.config import PlcConfig
from millsight.streaming.plc.signals import PlcSignals, decode_payload
from millsight.streaming.sources.base import SourceSpec
from millsight.streaming.workers.camera_worker import CameraWorkerConfig

TOPICS = {"speed_topic": "speed", "stop_topic": "stop", "weld_topic": "weld"}


def create_signals(**settings):
    queue, samples = CoilIdQueue(waits_for_welds=True), []
    return PlcSignals(PlcConfig(**TOPICS, **settings), None, queue, samples.append), queue, samples


@pytest.mark.parametrize(
    "payload", [b"2.5", b" 2.5\r\n\0", b'"2.5"', b'{"value": 2.5}', b'{"Speed": 2.5, "stop": 0}']
)
def test_speed_in_any_spelling_is_scaled(payload):
    signals, _, samples = create_signals(speed_scale=60)
    signals.receive_value("speed", decode_payload(payload, "speed"), time.time(), False)
    assert (signals.get_speed(), samples[-1].speed, signals.get_error()) == (150, 150, None)


@pytest.mark.parametrize(
    "payload", [b"fast", b"-20", b"NaN", b"true", b"null", b'{"v": 1}', b"1,5"]
)
def test_invalid_speed_is_unknown_with_an_error(payload):
    signals, _, samples = create_signals()
    signals.receive_value("speed", 60, time.time(), False)
    signals.receive_value("speed", decode_payload(payload, "speed"), time.time(), False)
    assert samples[-1].speed is None
    assert "the speed is" in signals.get_error()


def test_silent_speed_topic_times_out():
    signals, _, _ = create_signals()
    signals.receive_value("speed", 60, time.time() - 6, False)
    assert signals.get_speed() is None
    assert "no speed has arrived for 5 s" in signals.get_error()


@pytest.mark.parametrize(
    ("values", "seconds_apart", "expected_count"),
    [
        ([False, True, True, False, True], 5, 2),
        (["true", "true"], 5, 2),
        (["true", "true"], 0.1, 1),
        ([57, 57, 58, 58, 59], 5, 2),
    ],
)
def test_weld_as_level_event_or_counter_counts_once(values, seconds_apart, expected_count):
    signals, queue, _ = create_signals()
    for index, value in enumerate(values):
        signals.receive_value("weld", value, index * seconds_apart, is_initial=False)
    assert len(list(queue.drain())) == expected_count


def test_retained_weld_cuts_no_coil():
    signals, queue, _ = create_signals()
    signals.receive_value("weld", True, 0, is_initial=True)
    assert not list(queue.drain())


def test_weld_outage_reports_one_loss():
    signals, queue, _ = create_signals()
    for _ in range(2):
        signals.set_error("weld", "unreachable")
    (entry,) = queue.drain()
    assert not isinstance(entry, CoilId)


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"plc": {"speed_node": "ns=2;s=v"}}, "speed_node needs url"),
        ({"plc": {"url": "opc.tcp://plc.example:4840"}}, "server_certificate_file"),
        ({"plc": {"stop_topic": "s"}, "encoder": {"pulses_per_m": 1}}, "needs an \\[mqtt\\] table"),
        ({"plc": {"url": "opc.tcp://localhost", "speed_node": "i=5"}}, "needs line_rate_hz"),
        ({"coils": {"begin": "weld"}}, "plc.weld_node"),
        ({"product": [{"name": "A b"}, {"name": "a_B"}]}, "several products"),
        ({"product": [{"name": "a", "grading": {"rule": 3}}]}, "product.1.grading.rule"),
    ],
)
def test_config_incomplete_plant_settings_name_the_key(settings, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        parse_config(LineConfig, {"pixel_mm": 1} | settings, "line.toml")


def test_config_reaches_a_worker_process_unchanged():
    products = [{"name": "a", "grading": {"rule": [{"name": "own"}]}}]
    line_config = LineConfig(
        plc={"timeout_seconds": float("inf")},
        grading={"rule": [{"name": "line"}]},
        product=products,
    )
    config = CameraWorkerConfig(
        line_config=line_config,
        camera_index=0,
        source_spec=SourceSpec(kind="files"),
        model_path="",
        cursor=ReadCursor(),
        started_at=0,
    )
    received = CameraWorkerConfig.model_validate_json(config.model_dump_json(exclude_unset=True))
    assert received.line_config == line_config
    assert [rule.name for rule in line_config.product[0].grading.rule] == ["own", "line"]


def test_weld_counter_overflow_reports_a_loss():
    signals, queue, _ = create_signals()
    for index, value in enumerate([254, 255, 0]):
        signals.receive_value("weld", value, 5 * index, is_initial=not index)
    weld, loss = queue.drain()
    assert weld.is_weld and loss.cause == "the weld counter fell from 255 to 0"


def test_config_product_width_needs_no_pixel_size():
    content = {"product": [{"name": "exposed", "nominal_width_mm": 1250}]}
    assert parse_config(LineConfig, content, "line.toml").product[0].nominal_width_mm == 1250
