"""The station's Review page in Chromium."""

import time
import zipfile

import pytest
from playwright.sync_api import expect
from support.browser import pytestmark  # noqa: F401
from support.station import (  # noqa: F401
    CLEAN_PNG,
    HOLE_PNG,
    MARKUP,
    add_coil,
    api,
    get_json,
    make_pit_defects,
    post_json,
    sqlite_station,
    upload_image,
)
from support.station_pages import (
    get_button,
    open_page,  # noqa: F401
    press_keys,
    wait_for_image,
)

from millsight.datasets.loader import load_dataset
from millsight.store import accounts

# ruff: noqa: F811
TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True}


def wait_for_empty_queue(page):
    expect(page.locator(".empty h2")).to_have_text("Nothing waits for review")


def get_saved_objects(api):
    return [review["objects"] for review in get_json(api, "/reviews")["items"][::-1]]


def to_client_point(page, x, y):
    """Convert a point of a 200-pixel image."""
    area = page.locator(".editor image").bounding_box()
    return area["x"] + area["width"] * x / 200, area["y"] + area["height"] * y / 200


def drag_mouse(page, start, end):
    page.mouse.move(*to_client_point(page, *start))
    page.mouse.down()
    page.mouse.move(*to_client_point(page, *end), steps=2)
    page.mouse.up()


def drag_fingers(page, *starts_and_ends):
    paths = [[to_client_point(page, *point) for point in path] for path in starts_and_ends]
    session = page.context.new_cdp_session(page)
    # The fingers rest before they lift. Chromium would otherwise fling, and ignore the next tap.
    move_time = time.time() - 0.2
    for event_type, step in (("touchStart", 0), ("touchMove", 1)):
        points = [
            {"id": index, "x": path[step][0], "y": path[step][1]}
            for index, path in enumerate(paths)
        ]
        session.send(
            "Input.dispatchTouchEvent",
            {"type": event_type, "touchPoints": points, "timestamp": move_time},
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(requestAnimationFrame)")


def test_review_keyboard_relabels_moves_and_adds_a_class(api, open_page):
    [detection] = upload_image(api, HOLE_PNG)["defects"]
    classes, page = get_json(api, "/classes"), open_page("review")
    wait_for_image(page, "a.png")
    press_keys(page, "Shift+Digit2", "ArrowRight", "c")
    page.keyboard.type(f"{MARKUP}\n")
    assert get_json(api, "/classes") == classes  # A class exists only once a review uses it.
    press_keys(page, "b", "Enter")
    wait_for_empty_queue(page)
    [[moved, added]] = get_saved_objects(api)
    assert moved["label"] == classes[1]
    assert moved["box"][::2] == pytest.approx([side + 2 for side in detection["box"][::2]])
    assert added == {"label": MARKUP, "box": [80, 80, 120, 120]}


def test_review_class_chosen_before_drawing_applies_only_to_the_new_box(api, open_page):
    [detection] = upload_image(api, HOLE_PNG)["defects"]
    page = open_page("review")
    wait_for_image(page, "a.png")
    page.locator(".classes button").nth(2).click()
    drag_mouse(page, (10, 10), (40, 25))
    get_button(page, "Save").click()
    wait_for_empty_queue(page)
    [[existing, drawn]] = get_saved_objects(api)
    assert (existing["label"], drawn["label"]) == (detection["label"], get_json(api, "/classes")[2])
    assert drawn["box"] == pytest.approx([10, 10, 40, 25], abs=1)


def test_review_russian_layout_triggers_shortcuts(api, open_page):
    upload_image(api, HOLE_PNG)
    page = open_page("review")
    wait_for_image(page, "a.png")
    page.dispatch_event("body", "keydown", {"key": "\u0430", "code": "KeyF"})
    wait_for_empty_queue(page)
    assert get_saved_objects(api) == [[]]


def test_review_edits_survive_navigation_and_undo_one_at_a_time(api, open_page):
    for name in ("b.png", "a.png"):
        upload_image(api, CLEAN_PNG, name)
    page = open_page("review")
    wait_for_image(page, "a.png")
    press_keys(page, "b", "b", "b", "u", "j")
    wait_for_image(page, "b.png")
    press_keys(page, "k")
    wait_for_image(page, "a.png")
    expect(page.locator(".boxes button")).to_have_count(2)
    page.reload()
    expect(page.locator(".boxes button")).to_have_count(2)


def test_review_stale_save_is_refused_and_shows_the_other_correction(api, open_page):
    upload_image(api, HOLE_PNG)
    page = open_page("review")
    wait_for_image(page, "a.png")
    correction = [{"label": "dent", "box": [1, 2, 30, 40]}]
    post_json(api, "/pictures/1/review", objects=correction)
    press_keys(page, "b", "Enter")
    expect(page.locator("#errors")).to_contain_text("Not saved: this image has changed")
    expect(page.locator(".boxes button")).to_have_text(["dent"])
    assert get_saved_objects(api) == [correction]
    get_button(page, "Undo").click()
    expect(page.locator(".boxes button")).to_have_count(2)


def test_review_failed_save_is_reported_and_keeps_the_edit(api, open_page):
    upload_image(api, CLEAN_PNG)
    page = open_page("review")
    wait_for_image(page, "a.png")
    page.context.set_offline(True)
    press_keys(page, "b", "Enter")
    expect(page.locator("#errors")).to_contain_text("Not saved: The station does not answer")
    page.context.set_offline(False)
    get_button(page, "Save").click()
    wait_for_empty_queue(page)
    expect(page.locator("#errors")).to_be_empty()
    assert [len(objects) for objects in get_saved_objects(api)] == [1]


def test_review_repeated_click_or_key_decides_only_the_displayed_defect(api, open_page):
    add_coil(api.store, "C1", make_pit_defects(4))
    page = open_page("review?coil=1")
    wait_for_image(page, "C1, defect 1")
    get_button(page, "Clean").click()
    wait_for_image(page, "C1, defect 2")
    get_button(page, "Clean").dispatch_event("click", {"detail": 2})
    # The key is pressed again at the moment that the next image appears.
    page.evaluate(
        """new MutationObserver((_, observer) => {
          if (!document.querySelector('.editor[aria-label$="3"]')) return;
          observer.disconnect();
          setTimeout(() => document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "f", bubbles: true})));
        }).observe(document.querySelector(".stage"), {childList: true})"""  # noqa: E501
    )
    press_keys(page, "d")
    wait_for_image(page, "C1, defect 3")
    assert get_saved_objects(api) == [[], None]


def test_review_image_that_fails_to_load_cannot_be_saved(api, open_page):
    upload_image(api, HOLE_PNG)
    page = open_page("models")
    page.route("**/view?*", lambda route: route.abort())
    page.click("header >> text=Review")
    expect(page.locator(".empty h2")).to_have_text("This image cannot be shown")
    press_keys(page, "f")
    expect(get_button(page, "Clean")).to_be_disabled()
    page.unroute("**/view?*")
    get_button(page, "Retry").click()
    wait_for_image(page, "a.png")
    assert get_saved_objects(api) == []


def test_review_group_omits_skipped_and_unticked_images(api, open_page):
    add_coil(api.store, "C1", make_pit_defects(4))
    page = open_page("review?coil=1")
    wait_for_image(page, "C1, defect 1")
    press_keys(page, "j")
    wait_for_image(page, "C1, defect 2")
    press_keys(page, "g")
    page.get_by_role("checkbox", name="C1, defect 3").uncheck()
    get_button(page, "Confirm the ticked images").click()
    wait_for_image(page, "C1, defect 3")
    assert [review["defect_id"] for review in get_json(api, "/reviews")["items"]] == [4, 2]


def test_review_painted_and_erased_mask_reaches_the_export(api, open_page, tmp_path):
    upload_image(api, CLEAN_PNG)
    page = open_page("review")
    wait_for_image(page, "a.png")
    get_button(page, "Paint").click()
    drag_mouse(page, (40, 40), (160, 160))
    get_button(page, "Erase").click()
    drag_mouse(page, (80, 120), (120, 80))
    get_button(page, "Save").click()
    wait_for_empty_queue(page)
    with page.expect_download() as download:
        page.click("text=Export as a data set")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    [sample] = load_dataset(tmp_path).samples
    [mask] = sample.read_class_masks().values()
    assert [mask[60, 60], mask[100, 100], mask[140, 140], mask[60, 140]] == [1, 0, 1, 0]


def test_review_tablet_pinches_and_swipes_without_drawing(api, open_page):
    upload_image(api, CLEAN_PNG)
    page = open_page("review", TABLET)
    wait_for_image(page, "a.png")
    for locator in (page.locator(".editor"), get_button(page, "Save")):
        expect(locator).to_be_in_viewport(ratio=0.99)
    initial_area = page.locator(".editor image").bounding_box()
    drag_fingers(page, [(80, 100), (60, 100)], [(120, 100), (140, 100)])
    zoomed_area = page.locator(".editor image").bounding_box()
    assert zoomed_area["width"] == pytest.approx(2 * initial_area["width"], rel=0.05)
    drag_fingers(page, [(100, 100), (110, 110)])
    assert page.locator(".editor image").bounding_box()["x"] > zoomed_area["x"] + 20
    expect(page.locator(".boxes button")).to_have_count(0)


def test_review_tablet_edits_by_touch_and_buttons_stay_in_position(api, open_page):
    for name, content in (("a.png", HOLE_PNG), ("b.png", CLEAN_PNG)):
        upload_image(api, content, name)
    page = open_page("review?picture=1", TABLET)
    wait_for_image(page, "a.png")
    save_area = get_button(page, "Save").bounding_box()
    get_button(page, "Delete box").tap()
    get_button(page, "Draw").tap()
    drag_fingers(page, [(20, 20), (60, 50)])
    page.wait_for_function(
        "() => document.querySelector('.handle')?.getBoundingClientRect().width > 35"
    )
    drag_fingers(page, [(64, 54), (84, 74)])
    get_button(page, "Save").tap()
    wait_for_image(page, "b.png")
    assert get_button(page, "Save").bounding_box() == save_area
    assert get_saved_objects(api)[0][0]["box"] == pytest.approx([20, 20, 80, 70], abs=1)


def test_review_viewer_is_offered_no_edit(api, open_page):
    with api.store.write() as connection:
        token = accounts.add_token(connection, "screen", "viewer")
    upload_image(api, HOLE_PNG)
    page = open_page("review", token=token)
    expect(page.locator(".stage-heading")).to_contain_text("Only an editor")
    press_keys(page, "b")
    drag_mouse(page, (10, 10), (40, 25))
    expect(page.locator(".boxes button")).to_have_count(1)
    expect(page.locator(".toolbar button")).to_have_text(["Hide", "\u2212", "+", "Back", "Skip"])
