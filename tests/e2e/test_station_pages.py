"""The station's Inspect, Coils, Live and Models pages in Chromium."""

import json
import time

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from support.browser import pytestmark  # noqa: F401
from support.servers import wait_until
from support.station import (  # noqa: F401
    CLEAN_PNG,
    HOLE_PNG,
    MARKUP,
    add_coil,
    add_line,
    api,
    get_json,
    make_no_detection_bundle,
    make_pit_defects,
    post_json,
    read_signalled_grades,
    sqlite_station,
    start_station,
    upload_image,
)
from support.station_pages import (
    get_button,
    open_page,  # noqa: F401
    press_keys,
    wait_for_image,
)

from millsight.evaluation.retraining_comparison import RetrainingComparison
from millsight.station import coil_service
from millsight.store import accounts
from millsight.store.models import register_model, save_retraining
from millsight.store.schema import line as tables

# ruff: noqa: F811
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
PASSWORD = "cold rolled coil"


def test_pages_empty_store_say_so(open_page):
    page = open_page("inspect")
    titles = {"Live": "No line", "Coils": "No coils", "Review": "Nothing", "Inspect": "No images"}
    for name, title in titles.items():
        page.click(f"header >> text={name}")
        expect(page.locator(".empty h2")).to_contain_text(title)


def test_inspect_uploads_are_listed_worst_first_as_text(open_page):
    page = open_page("inspect")
    contents = {"clean.png": CLEAN_PNG, "notes.png": b"text", MARKUP: HOLE_PNG}
    files = [{"name": name, "mimeType": "image/png", "buffer": contents[name]} for name in contents]
    page.set_input_files(".drop input", files)
    expect(page.locator(".card .name")).to_have_text([MARKUP, "notes.png", "clean.png"])
    page.click(".card")
    page.click("text=Review this image")
    wait_for_image(page, MARKUP)
    assert page.locator("img").count() == 0


def test_inspect_dropped_directory_keeps_its_name(open_page, tmp_path):
    (tmp_path / "coil 7" / "top").mkdir(parents=True)
    (tmp_path / "coil 7" / "top" / "a.png").write_bytes(CLEAN_PNG)
    page = open_page("inspect")
    page.wait_for_selector(".drop")
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "coil 7")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 600, "y": 120, "data": data}
        )
    expect(page.locator(".card .name")).to_have_text("coil 7/top/a.png")


def test_inspect_upload_failing_on_another_page_is_reported_and_retried(api, open_page):
    page, held_routes = open_page("inspect"), []
    page.route("**/pictures?*", lambda route: held_routes.append(route), times=1)
    page.set_input_files(".drop input", {"name": "a.png", "mimeType": "a/b", "buffer": HOLE_PNG})
    page.click("header >> text=Coils")
    wait_until(lambda: page.evaluate("true") and held_routes)
    held_routes[0].abort()
    expect(page.locator("#errors")).to_contain_text("1 file not inspected. a.png")
    get_button(page, "Retry").click()
    wait_until(lambda: page.evaluate("true") and get_json(api, "/pictures")["items"])


def test_inspect_dismissed_image_is_found_and_shown_as_clean(api, open_page):
    for name in ("dismissed.png", "other.png"):
        upload_image(api, HOLE_PNG, name)
    post_json(api, "/pictures/1/review", objects=[])
    page = open_page("inspect")
    page.select_option("[name=review]", "reviewed")
    get_button(page, "Search").click()
    expect(page.locator(".card")).to_have_text(["reviewed: clean dismissed.png"])


def test_coil_dismissal_is_in_the_history_and_can_be_undone(api, open_page):
    add_coil(api.store, MARKUP, make_pit_defects(2))
    page = open_page("coils")
    page.get_by_role("link", name=MARKUP).click()
    page.click("text=Review its defects")
    wait_for_image(page, f"{MARKUP}, defect 1")
    press_keys(page, "f")
    expect(page.locator("#status")).to_have_text("Saved. The coil's grade is release.")
    page.go_back()
    expect(page.locator(".history td:last-child")).to_contain_text(
        ["The rules gave release", "dismissed defect 1 (pit)", "The rules gave hold"]
    )
    get_button(page, "Undo").click()
    expect(page.locator(".title")).to_have_text(f"{MARKUP} hold")
    assert read_signalled_grades(api.store) == ["hold", "release", "hold"]


def test_coil_override_double_click_stores_one_and_can_be_undone(api, open_page):
    add_coil(api.store, "C1", make_pit_defects(2))
    page = open_page("coils?coil=1")
    page.select_option(".override [name=grade]", "reject")
    page.fill("[name=why]", MARKUP)
    get_button(page, "Override").dblclick()
    expect(page.locator(".title .badge")).to_have_text("reject")
    expect(page.locator(".history")).to_contain_text(f"where the rules gave hold: {MARKUP}")
    get_button(page, "Undo").click()
    expect(page.locator(".title .badge")).to_have_text("hold")
    assert read_signalled_grades(api.store) == ["hold", "reject", "hold"]


def test_coil_override_after_unseen_change_is_refused(api, open_page):
    add_coil(api.store, "C1", make_pit_defects(2))
    page = open_page("coils?coil=1")
    page.select_option(".override [name=grade]", "release")
    page.fill("[name=why]", "looks fine")
    post_json(api, "/coils/1/overrides", grade="reject", why="cracked")
    get_button(page, "Override").click()
    expect(page.locator("#errors")).to_contain_text("coil C1 has changed")
    expect(page.locator(".title .badge")).to_have_text("reject")
    expect(page.locator("[name=why]")).to_have_value("looks fine")


def test_coil_page_follows_the_store_without_a_reload(api, open_page):
    add_line(api.store, add_coil(api.store, "C1", [], state="running"))
    add_coil(api.store, "C2", make_pit_defects(2), {"name": "default"})
    page = open_page("coils?coil=1")
    expect(page.locator(".title .badge")).to_have_text("running")
    add_line(api.store, 1, age_seconds=9)
    expect(page.locator(".title .badge")).to_have_text("interrupted")
    post_json(api, "/coils/2/overrides", grade="release", why="checked")
    page.goto(f"{api.home}/#coils?coil=2")
    expect(page.locator(".title")).to_have_text("C2 release")
    post_json(api, "/defects/1/review", objects=[{"label": "hole", "box": [0, 0, 9, 9]}])
    expect(page.locator(".notice")).to_contain_text("override to release is suspended")


def test_coil_show_steps_through_defects_that_the_map_omits(api, open_page, monkeypatch):
    monkeypatch.setattr(coil_service, "MAX_MAP_DEFECT_COUNT", 1)
    add_coil(api.store, "C1", make_pit_defects(5))
    page = open_page("coils?coil=1")
    for button_name, position in (("Show", 1), ("Next", 2), ("Next", 3), ("Show", 1)):
        get_button(page, button_name).click()
        expect(page.locator(".selected-defect")).to_contain_text(f"{position}.00 m from the head")
    expect(page.locator(".selected-defect")).to_contain_text("20 mm long, 20 mm wide")


def test_coil_printed_page_has_rounded_cut_and_history_but_no_control(api, open_page):
    defects = [("pit", 0.9, (300, 1000, 320, 1022)), ("pit", 0.9, (300, 90067, 320, 90090))]
    add_coil(api.store, "C1", defects, {"name": "default"})
    page = open_page("coils?coil=1")
    page.emulate_media(media="print")
    expect(page.locator(".facts")).to_contain_text("1.03 to 90.06 m")
    expect(page.locator(".history")).to_be_visible()
    expect(page.locator(":is(button, .button, select):visible")).to_have_count(0)


def test_sign_in_link_or_password_enables_overrides(api, open_page):
    with api.store.write() as connection:
        accounts.set_user(connection, "lead", "editor", PASSWORD)
    add_coil(api.store, "C1", [])
    page = open_page("coils?coil=1", token=None)
    page.get_by_role("link", name="Sign in").click()
    page.fill("[name=name]", "lead")
    page.fill("[name=password]", PASSWORD)
    press_keys(page, "Enter")
    expect(page.locator("#account")).to_contain_text("lead, editor")
    get_button(page, "Sign out").click()
    expect(page.locator("#account")).to_have_text("Sign in")
    page.goto(api.server.sign_in_url)
    assert "token" not in page.url
    page.goto(f"{api.home}/#coils?coil=1")
    expect(get_button(page, "Override")).to_be_visible()


def test_live_summary_shows_every_line_and_a_lost_connection(api, open_page):
    coil_id = add_coil(api.store, "C1", make_pit_defects(3))
    add_line(api.store, coil_id)
    add_line(api.store, None, "pickling", age_seconds=9)
    alarm = {"key": "k", "line": "mill", "kind": "lamp", "message": MARKUP}
    with api.store.write() as connection:
        connection.execute(tables.alarms.insert(), alarm | {"raised": tables.get_utc_now()})
    page = open_page("live")
    expect(page.locator(".line-status b")).to_have_text(["ALARM", "NOT INSPECTING"])
    expect(page.locator(".line-status").last).to_be_in_viewport(ratio=1)
    expect(page.locator(".alarms").first).to_contain_text(MARKUP)
    expect(page.locator(".metrics").first).to_contain_text("99.9 %")
    expect(page.locator(".latest a")).to_have_count(3)
    page.context.set_offline(True)
    expect(page.locator(".offline")).to_contain_text("NO CONNECTION")


def add_retrained_model(api, directory, base_model_id):
    metric = {
        "name": "mAP50",
        "old": 0.5,
        "new": 0.6,
        "higher_is_better": True,
        "change": [-0.1, 0.3],
    }
    comparison_set = {"name": "Reviewed pictures", "pictures": 9, "set_thresholds": True}
    comparison_set |= {"figures": [metric], "summary": ["It finds a defect in 8 of 9."]}
    comparison = RetrainingComparison(sets=[comparison_set], concerns=["It no longer knows: pit."])
    bundle = make_no_detection_bundle(directory)
    with api.store.write() as connection:
        register_model(connection, bundle)
        save_retraining(connection, bundle.id, base_model_id, comparison)
    return bundle.id


def test_models_roll_back_double_click_undoes_one_promotion(api, open_page, starter, tmp_path):
    model_id = add_retrained_model(api, tmp_path / "model", starter.id)
    page = open_page("models")
    expect(page.locator(".conclusion")).to_contain_text("cannot tell")
    expect(page.locator(".model li")).to_have_text("It finds a defect in 8 of 9.")
    for expected_id in (model_id, starter.id):
        get_button(page, "Promote").click()
        expect(page.locator(".in-use h2")).to_contain_text(expected_id)
    page.dblclick("text=Roll back")
    expect(page.locator(".in-use h2")).to_contain_text(model_id)
    assert post_json(api, "/rollback")["in_use"] == starter.id


def test_models_restart_during_retraining_is_reported(open_page, tmp_path):
    (tmp_path / "models").mkdir()
    status = {"state": "running", "start_time": time.time(), "message": "epoch 1"}
    (tmp_path / "models" / "retraining.json").write_text(json.dumps(status))
    with start_station(tmp_path, models=tmp_path / "models") as restarted:
        page = open_page("models", station=restarted)
        expect(page.locator(".notice")).to_contain_text("interrupted when the station stopped")
        page.close()


def test_pages_on_a_phone_fit_its_width_and_pass_axe(api, open_page):
    upload_image(api, HOLE_PNG, "a" * 100)
    add_line(api.store, add_coil(api.store, "C" * 60, make_pit_defects(2)))
    post_json(api, "/coils/1/overrides", grade="reject", why="seen")
    page = open_page("sign-in", PHONE | {"bypass_csp": True})
    selectors = {
        "sign-in": ".sign-in",
        "inspect": ".card",
        "live": ".latest a",
        "coils": "table",
        "coils?coil=1": ".history table",
        "review": ".decisions .primary:enabled",
        "models": ".model",
    }
    for fragment, selector in selectors.items():
        page.goto(f"{api.home}/#{fragment}")
        page.wait_for_selector(selector)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, fragment
        results = Axe().run(page)
        assert results.violations_count == 0, results.generate_report()
