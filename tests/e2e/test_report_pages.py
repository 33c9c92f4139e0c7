import pytest
from axe_playwright_python.sync_playwright import Axe
from support.browser import MARKUP, chromium, pytestmark  # noqa: F401
from support.common import make_simulated_dataset, make_strip_image, save_image, write_yolo
from support.line import make_strip_with_holes, run_line, split_into_frames

import millsight
from millsight.core.records import Defect, Inspection
from millsight.report import inspection_page
from millsight.report.results import write_results

# The verdict, score, and the class and side of each defect.
RECORDS = {
    "top.png": ("defect", 0.9, [("pit", 10)]),
    "large.png": ("defect", 0.8, [("scale", 30)]),
    "many.png": ("defect", 0.7, [("dent", 5), ("pit", 5), ("pit", 6)]),
    "dark.png": ("review", 0.0, []),
    **{f"clean #{index} & more.png": ("ok", 0.1, []) for index in range(69)},
}


@pytest.fixture(scope="module")
def inspection_report(tmp_path_factory, starter):
    root = tmp_path_factory.mktemp("inspection")
    pixels, inspections = make_strip_image(0, 40, 40), []
    for name, (verdict, score, objects) in RECORDS.items():
        source = save_image(pixels, root / "photos" / name).as_posix()
        defects = tuple(Defect(1, label, score, (0, 0, side, side)) for label, side in objects)
        inspections.append(Inspection(source, "m", verdict, 40, 40, score, defects=defects))
    (output := root / "out").mkdir()
    summary = write_results(inspections, output / "results.jsonl", output / "defects.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspection_page, "MAX_EMBEDDED_IMAGES", 5)
        inspection_page.write_inspection_page(
            output / "report.html", output / "results.jsonl", summary, starter, output, None
        )
    return (output / "report.html").as_uri()


@pytest.fixture(scope="module")
def data_pages(tmp_path_factory, starter):
    root = tmp_path_factory.mktemp("pages")
    images = {"a": (make_strip_image(0), [(MARKUP, (5, 5, 50, 50))])} | make_simulated_dataset(3)
    write_yolo(root / "data", images)
    millsight.check(root / "data", root)
    millsight.evaluate(root / "data", starter, out=root)
    millsight.compare(root / "data", [starter, starter], out=root)
    return root


@pytest.fixture(scope="module")
def coil_report(tmp_path_factory, starter):
    frames = [*split_into_frames(make_strip_with_holes(1024, [(100, 200), (300, 800)])), None]
    directory = tmp_path_factory.mktemp("line")
    summary = run_line(frames, directory, starter, pixel_mm=1, coils={"name": MARKUP})
    return (summary.folders[0] / "report.html").as_uri()


def list_card_names(page):
    return page.locator(".card .name").all_inner_texts()


def click_map(page, row, column):
    plot_width = page.locator("canvas").bounding_box()["width"] - 78
    page.click("canvas", position={"x": 64 + plot_width * row / 1280, "y": 22 + 170 * column / 416})


def test_inspection_report_many_images_are_paged_and_linked(page, inspection_report):
    page.goto(inspection_report)
    assert list_card_names(page)[:4] == ["top.png", "large.png", "many.png", "dark.png"]
    assert page.locator("image[href^='../photos']").count() == 55
    page.click("#next")
    assert len(list_card_names(page)) == 13


def test_inspection_report_filters_select_matching_images(page, inspection_report):
    page.goto(inspection_report)
    page.click(".total.review")
    assert list_card_names(page) == ["dark.png"]
    page.click(".total.review")
    page.select_option("[name=label]", "pit")
    assert list_card_names(page) == ["top.png", "many.png"]
    page.fill("[name=text]", "MANY ")
    assert list_card_names(page) == ["many.png"]


def test_inspection_report_each_sort_order_puts_its_image_first(page, inspection_report):
    page.goto(inspection_report)
    expected = {
        "size": ["large.png", "top.png"],
        "count": ["many.png", "top.png"],
        "class": ["many.png", "top.png"],
        "name": ["clean #0 & more.png", "clean #1 & more.png"],
    }
    for order, names in expected.items():
        page.select_option("[name=sort]", order)
        assert list_card_names(page)[:2] == names


def test_inspection_report_back_restores_filter(page, inspection_report):
    page.goto(inspection_report)
    page.click(".total.defect")
    page.select_option("[name=sort]", "size")
    page.goto("about:blank")
    page.go_back()
    assert list_card_names(page) == ["large.png", "top.png", "many.png"]


def test_inspection_report_dialog_steps_through_filtered_images(page, inspection_report):
    page.goto(inspection_report)
    page.select_option("[name=label]", "pit")
    page.click(".card")
    page.click("#next-image")
    assert "many.png" in page.inner_text("dialog h2")
    assert page.locator("dialog rect.found").count() == 3
    page.keyboard.press("ArrowLeft")
    assert "top.png" in page.inner_text("dialog h2")


@pytest.mark.parametrize("name", ["check.html", "evaluation.html"])
def test_data_page_markup_in_class_name_stays_text(page, data_pages, name):
    page.goto((data_pages / name).as_uri())
    assert MARKUP in "".join(page.locator("table").all_inner_texts())
    assert MARKUP in page.inner_text("#gallery")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [("evaluation.html", "It finds a defect in"), ("comparison.html", "This data cannot separate")],
)
def test_data_page_on_phone_opens_with_conclusion_and_fits(page, data_pages, name, expected):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((data_pages / name).as_uri())
    assert page.inner_text("main").startswith(expected)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_coil_report_click_on_defect_shows_crop_and_size(page, coil_report):
    page.goto(coil_report)
    assert MARKUP in page.inner_text("h1")
    click_map(page, 800, 300)
    assert "0.78" in page.inner_text("#selected-defect")
    assert page.locator("#selected-defect image").count() == 1
    assert "mm long" in page.inner_text(".map-readout")


def test_coil_report_click_on_uninspected_span_shows_its_extent(page, coil_report):
    page.goto(coil_report)
    click_map(page, 1200, 200)
    assert "Not inspected from 1.024 to 1.28 m" in page.inner_text(".map-readout")
    assert "a frame was dropped" in page.inner_text("#uninspected")


def test_coil_report_wheel_zooms_about_pointer(page, coil_report):
    page.goto(coil_report)
    click_map(page, 800, 300)
    page.mouse.wheel(0, -500)
    page.wait_for_function("map.getRange()[0] > 0.5 && map.getRange()[1] < 1")


@pytest.mark.parametrize("name", ["inspection", "coil", "check", "evaluation", "comparison"])
def test_report_on_phone_passes_axe(page, inspection_report, coil_report, data_pages, name):
    urls = {"inspection": inspection_report, "coil": coil_report}
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(urls.get(name) or (data_pages / f"{name}.html").as_uri())
    violations = Axe().run(page).response["violations"]
    assert [(entry["id"], entry["nodes"][0]["html"]) for entry in violations] == []
