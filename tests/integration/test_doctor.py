import numpy as np
import pytest
from support.line import make_frames, write_frames
from support.servers import HOST, MosquittoServer, WebhookServer, find_free_port
from support.station import add_line

import millsight
from millsight.store.database import Store


def run_doctor(tmp_path, source=None, seconds=0, **config):
    config = {"wait_seconds": 0} | config
    store = tmp_path / "store.db"
    report = millsight.doctor(source, config=config, model="starter", store=store, seconds=seconds)
    return report, {check.subject: check for check in report.checks}


def test_doctor_measures_the_rate_and_fails_a_speed_beyond_it(tmp_path):
    source = write_frames(tmp_path / "frames", make_frames(512))
    report, checks = run_doctor(tmp_path, source, 0.2, pixel_mm=0.5, speed_m_per_min=1e9)
    rows_per_minute = 60e6 * report.megapixels_per_second / 416
    assert report.max_speed_m_per_min == pytest.approx(rows_per_minute * 0.0005, abs=4)
    assert (checks["camera camera"].status, checks["rate"].status) == ("ok", "failed")
    assert "could be inspected" not in checks["rate"].text
    assert list(tmp_path.iterdir()) == [source]


def test_doctor_running_line_skips_the_rate(tmp_path):
    with Store(tmp_path / "store.db") as store:
        add_line(store, None)
    report, checks = run_doctor(tmp_path, seconds=10)
    assert report.megapixels_per_second is None
    assert "would slow the line mill" in checks["rate"].text


@pytest.mark.parametrize(
    ("frames", "expected_status", "expected_text"),
    [
        ([], "failed", "no frames found"),
        ([np.full((64, 64), 3, np.uint8)], "warning", "dark"),
        ([np.full((64, 64), 255, np.uint8)], "warning", "saturated"),
        (2 * make_frames(64), "warning", "frozen"),
    ],
)
def test_doctor_faulty_camera_names_the_fault(tmp_path, frames, expected_status, expected_text):
    (source := tmp_path / "frames").mkdir()
    check = run_doctor(tmp_path, write_frames(source, frames))[1]["camera camera"]
    assert check.status == expected_status
    assert expected_text in check.text


def test_doctor_reachable_receivers_pass_and_get_no_message(tmp_path):
    with MosquittoServer() as broker, WebhookServer() as webhook:
        mqtt, opcua = {"host": HOST, "port": broker.port}, {"port": find_free_port()}
        _, checks = run_doctor(tmp_path, mqtt=mqtt, webhook={"url": webhook.url}, opcua=opcua)
    assert [checks[name].status for name in ("mqtt", "webhook", "opcua")] == 3 * ["ok"]
    assert webhook.received == []


def test_doctor_unusable_receivers_fail_without_showing_secrets(tmp_path):
    with MosquittoServer(password_file="user:password\n") as broker:
        mqtt, opcua = {"host": HOST, "port": broker.port}, {"port": broker.port}
        webhook = {"url": f"http://{HOST}:{find_free_port()}/?token=secret"}
        report, checks = run_doctor(tmp_path, mqtt=mqtt, webhook=webhook, opcua=opcua)
    assert [checks[name].status for name in ("mqtt", "webhook", "opcua")] == 3 * ["failed"]
    assert "Not authorized" in checks["mqtt"].text
    assert "token=secret" not in str(report.to_dict())


def test_doctor_unreachable_plc_and_missing_product_model_fail(tmp_path):
    plc = {"url": f"opc.tcp://{HOST}:{find_free_port()}", "weld_node": "ns=2;s=Weld"}
    product = [{"name": "bright", "model": str(tmp_path / "missing")}]
    _, checks = run_doctor(tmp_path, plc=plc, coils={"begin": "weld"}, product=product)
    assert checks["PLC"].status == checks["model of bright"].status == "failed"


def test_doctor_damaged_store_fails(tmp_path):
    (tmp_path / "store.db").write_text("not a database, but long enough to have a header")
    assert run_doctor(tmp_path)[1]["store"].status == "failed"


def test_doctor_invalid_settings_fail_with_the_key(tmp_path):
    report, checks = run_doctor(tmp_path, pixel=1)
    assert report.status == "failed"
    assert "pixel: unknown key" in checks["settings"].text
