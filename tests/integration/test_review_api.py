"""The station's HTTP API for reviews and classes, on SQLite and on PostgreSQL."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.servers import wait_until
from support.station import (  # noqa: F401
    CLEAN_PNG,
    DARK_PNG,
    HOLE_PNG,
    MARKUP,
    add_coil,
    api,
    get_json,
    make_pit_defects,
    post_json,
    read_signalled_grades,
    sqlite_station,
    upload_image,
)
from support.station_api import (  # noqa: F401
    FIRST_PIT,
    NEW_PIT,
    client,
    list_queued_ids,
    postgres,
    postgres_station,
    review_defect,
)

from millsight.datasets.loader import load_dataset
from millsight.station import regrade
from millsight.store.images import delete_image_files, list_excess_files
from millsight.store.schema.station import reviews

# ruff: noqa: F811
# Each lies within the other's crop.
ADJACENT_PITS = [("pit", 0.9, (300, 1000, 320, 1020)), ("pit", 0.9, (340, 1000, 360, 1020))]
SECOND_PIT_IN_FIRST_CROP = {"label": "pit", "box": [140, 100, 160, 120], "defect": 2}
FIRST_PIT_IN_SECOND_CROP = {"label": "pit", "box": [60, 100, 80, 120], "defect": 1}


def get_defects_by_number(client):
    defects = get_json(client, "/coils/1")["defects"]
    return {defect["id"]: (defect["label"], defect["along"]) for defect in defects}


def export_dataset(client, directory):
    zipfile.ZipFile(io.BytesIO(client.get("/reviews/data-set.zip").content)).extractall(directory)
    dataset = load_dataset(directory)
    assert dataset.problems == []
    return dataset.samples


def export_annotations(client):
    """The labels of each exported image, by file name."""
    archive = zipfile.ZipFile(io.BytesIO(client.get("/reviews/data-set.zip").content))
    coco = json.loads(archive.read("annotations.json"))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return {
        image["file_name"]: [
            names[entry["category_id"]]
            for entry in coco["annotations"]
            if entry["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def test_get_queue_uninspected_upload_is_first(client):
    for content in (HOLE_PNG, CLEAN_PNG, DARK_PNG):
        upload_image(client, content)
    queued_ids = list_queued_ids(client)
    assert queued_ids[0] == 3 and sorted(queued_ids) == [1, 2, 3]


def test_get_queue_defects_are_grouped_by_priority(client):
    rules = {"name": "r", "rule": [{"name": "pits", "classes": ["pit"], "more_than": 1}]}
    unknown = ("unknown", 0.6, (300, 500, 320, 520))
    add_coil(client.store, "many", [unknown, *make_pit_defects(30)], rules)
    add_coil(client.store, "few", make_pit_defects(2), rules)
    groups = get_json(client, "/queue")["groups"]
    assert [(group["why"], group["waiting"], len(group["items"])) for group in groups] == [
        ("unknown defect", 1, 1),
        ("near a grading limit", 2, 2),
        ("", 30, 24),
    ]


def test_review_image_keeps_the_record_and_earlier_reviews(client):
    record = upload_image(client, HOLE_PNG)
    post_json(client, "/pictures/1/review", objects=[])
    post_json(client, "/pictures/1/review", objects=[NEW_PIT])
    target = get_json(client, "/pictures/1/review")
    assert [review["latest"] for review in target["reviews"]] == [False, True]
    assert target["objects"] == [NEW_PIT]
    assert get_json(client, "/pictures/1")["defects"] == record["defects"] != []


def test_review_box_outside_image_is_refused_and_adds_no_class(api):
    upload_image(api, HOLE_PNG)
    objects = [{"label": "lost", "box": [300, 0, 400, 9]}]
    response = api.post("/pictures/1/review", json={"objects": objects})
    assert response.status_code == 422 and "200 x 200" in response.text
    assert "lost" not in get_json(api, "/classes")


def test_review_outdated_version_returns_409(client):
    upload_image(client, HOLE_PNG)
    version = get_json(client, "/pictures/1/review")["version"]
    post_json(client, "/pictures/1/review", objects=[NEW_PIT], based_on=version)
    response = client.post("/pictures/1/review", json={"objects": [], "based_on": version})
    assert response.status_code == 409
    assert get_json(client, "/pictures/1/review")["objects"] == [NEW_PIT]


def test_review_same_version_sent_concurrently_is_stored_once(client):
    add_coil(client.store, "C1", make_pit_defects(2))
    body = {"objects": [], "based_on": get_json(client, "/defects/1/review")["version"]}
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda _: client.post("/defects/1/review", json=body), range(4))
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]


@pytest.mark.parametrize(("keeps_neighbour", "expected_status"), [(True, 200), (False, 409)])
def test_review_version_follows_changes_from_another_crop(api, keeps_neighbour, expected_status):
    add_coil(api.store, "C1", ADJACENT_PITS)
    version = get_json(api, "/defects/2/review")["version"]
    review_defect(api, 1, [FIRST_PIT, SECOND_PIT_IN_FIRST_CROP][: 1 + keeps_neighbour])
    response = api.post("/defects/2/review", json={"objects": [], "based_on": version})
    assert response.status_code == expected_status


def test_review_defect_set_aside_leaves_the_coil(client):
    add_coil(client.store, "C1", make_pit_defects(2))
    assert review_defect(client, 1, None)["grade"] == "hold"
    assert (list(get_defects_by_number(client)), list_queued_ids(client)) == ([1, 2], [2])


def test_review_defect_dismissal_regrades_and_signals(client):
    add_coil(client.store, "C1", make_pit_defects(2))
    assert review_defect(client, 1, [])["grade"] == "release"
    assert get_defects_by_number(client) == {2: ("pit", [2, 2.02])}
    assert get_json(client, "/defects/1")["label"] == "pit"
    assert read_signalled_grades(client.store) == ["hold", "release"]


def test_review_defect_partly_visible_keeps_its_hidden_extent(api):
    add_coil(api.store, "C1", [*make_pit_defects(1), ("scratch", 0.9, (350, 1050, 360, 5000))])
    boxes = [entry["box"] for entry in get_json(api, "/defects/1/review")["objects"]]
    assert boxes == [[100, 100, 120, 120], [150, 150, 160, 256]]
    review_defect(api, 1, [])
    assert get_defects_by_number(api) == {2: ("scratch", [1.05, 5])}
    review_defect(api, 2, [{"label": "scratch", "box": [100, 90, 110, 256], "defect": 2}])
    assert get_defects_by_number(api)[2] == ("scratch", [pytest.approx(1.04), 5])


def test_review_defect_new_box_becomes_a_defect_of_the_coil(client):
    add_coil(client.store, "C1", make_pit_defects(1))
    assert review_defect(client, 1, [FIRST_PIT, NEW_PIT | {"label": "PIT"}])["grade"] == "hold"
    assert get_defects_by_number(client)[-1] == ("pit", pytest.approx([0.9, 0.91]))


def test_review_defect_number_outside_crop_returns_422(api):
    add_coil(api.store, "C1", make_pit_defects(2))
    assert api.post("/defects/2/review", json={"objects": [FIRST_PIT]}).status_code == 422


def test_review_large_coil_is_regraded_after_the_response(client, monkeypatch):
    monkeypatch.setattr(regrade, "MAX_INLINE_DEFECT_COUNT", 1)
    add_coil(client.store, "C1", make_pit_defects(2))
    assert review_defect(client, 1, [])["grade"] is None
    wait_until(lambda: not get_json(client, "/coils/1")["regrade_pending"])
    assert get_json(client, "/coils/1")["grade"] == "release"
    assert read_signalled_grades(client.store) == ["hold", "release"]


@pytest.mark.parametrize(
    "objects", [None, [], [FIRST_PIT | {"label": "dent", "box": [90, 90, 130, 130]}, NEW_PIT]]
)
def test_undo_review_restores_defects_grade_and_queue(client, objects):
    add_coil(client.store, "C1", ADJACENT_PITS)
    expected = get_defects_by_number(client), "hold", list_queued_ids(client)
    grade = post_json(client, f"/reviews/{review_defect(client, 1, objects)['id']}/undo")["grade"]
    assert (get_defects_by_number(client), grade, list_queued_ids(client)) == expected
    assert read_signalled_grades(client.store)[-1] == "hold"
    assert export_annotations(client) == {}


def test_undo_review_of_image_restores_each_earlier_state(api):
    upload_image(api, HOLE_PNG)
    post_json(api, "/pictures/1/review", objects=[NEW_PIT])
    post_json(api, "/pictures/1/review", objects=[])
    assert api.post("/reviews/1/undo").status_code == 409
    post_json(api, "/reviews/2/undo")
    assert api.post("/reviews/2/undo").status_code == 409
    assert get_json(api, "/pictures/1/review")["objects"] == [NEW_PIT]
    assert list_queued_ids(api) == []
    post_json(api, "/reviews/1/undo")
    assert list_queued_ids(api) == [1]


def test_undo_review_after_later_change_to_its_neighbour_returns_409(api):
    add_coil(api.store, "C1", ADJACENT_PITS)
    review_defect(api, 1, [FIRST_PIT, SECOND_PIT_IN_FIRST_CROP])
    review_defect(api, 2, [FIRST_PIT_IN_SECOND_CROP])
    assert api.post("/reviews/1/undo").status_code == 409
    assert list(get_defects_by_number(api)) == [1]


def test_get_coil_history_lists_gradings_reviews_undos_and_overrides(client):
    add_coil(client.store, "C1", make_pit_defects(2))
    username = review_defect(client, 1, [])["who"]
    post_json(client, "/reviews/1/undo")
    post_json(client, "/coils/1/overrides", grade="reject", why="seen")
    events = get_json(client, "/coils/1/history")["items"][::-1]
    assert [(event["kind"], event["grade"], event["can_undo"]) for event in events] == [
        ("grading", "hold", False),
        ("review", None, False),
        ("grading", "release", False),
        ("undo", None, False),
        ("grading", "hold", False),
        ("override", None, True),
    ]
    [change] = events[1]["review"]["changes"]
    assert (events[1]["who"], change["number"], change["action"]) == (username, 1, "dismissed")
    assert events[0]["reasons"][0].startswith("pits")


def test_get_coil_history_review_without_stored_changes_shows_its_dismissal(api):
    add_coil(api.store, "C1", make_pit_defects(2))
    review_defect(api, 1, [])
    with api.store.write() as connection:
        connection.execute(reviews.update().values(changes=None))
    [event] = [event for event in get_json(api, "/coils/1/history")["items"] if event["review"]]
    assert (event["review"]["changes"][0]["action"], event["can_undo"]) == ("dismissed", False)


def test_add_class_other_spelling_returns_the_existing_name(api):
    post_json(api, "/classes", name="Roll  Mark")
    assert post_json(api, "/classes", name="roll_mark") == {"name": "Roll  Mark"}
    assert get_json(api, "/classes")[-1] == "Roll  Mark"


def test_remove_class_succeeds_only_for_an_unused_added_class(client):
    model_classes = get_json(client, "/classes")
    upload_image(client, CLEAN_PNG)
    post_json(client, "/pictures/1/review", objects=[NEW_PIT])
    post_json(client, "/classes", name="scra")
    names = ["scra", "scra", "pit", model_classes[0]]
    statuses = [client.delete("/classes", params={"name": name}).status_code for name in names]
    assert statuses == [204, 404, 409, 409]
    assert get_json(client, "/classes") == [*model_classes, "pit"]


def test_delete_image_files_keeps_reviewed_ones(client):
    for _ in range(2):
        upload_image(client, CLEAN_PNG)
    post_json(client, "/pictures/1/review", objects=[])
    with client.store.write() as connection:
        for image_ids in list_excess_files(connection, 0):
            delete_image_files(connection, image_ids)
    assert [item["has_file"] for item in get_json(client, "/pictures")["items"]] == [False, True]
    assert get_json(client, "/queue") == {"groups": [], "reviewed": 1}


def test_export_reviews_loads_with_latest_labels_and_source_names(client, tmp_path):
    for content, name in ((HOLE_PNG, "coil 7/top/a.png"), (CLEAN_PNG, MARKUP), (DARK_PNG, "c")):
        upload_image(client, content, name)
    roll_mark = {"label": "Roll  Mark", "box": [10, 20, 30, 999]}
    for image_id, objects in ((1, []), (1, [roll_mark]), (2, []), (3, None)):
        post_json(client, f"/pictures/{image_id}/review", objects=objects)
    samples = export_dataset(client, tmp_path)
    assert [(sample.labels, sample.boxes.tolist()) for sample in samples] == [
        (("Roll  Mark",), [[10, 20, 30, 200]]),
        ((), []),
    ]
    assert samples[0].path.name == "picture-1-coil_7_top_a.png"


def test_export_reviews_defect_dismissed_later_is_absent_from_neighbours_crop(client):
    add_coil(client.store, "C1", ADJACENT_PITS)
    review_defect(client, 1, [FIRST_PIT, SECOND_PIT_IN_FIRST_CROP])
    review_defect(client, 2, [FIRST_PIT_IN_SECOND_CROP | {"label": "dent"}])
    assert export_annotations(client) == {"defect-1.jpg": ["dent"], "defect-2.jpg": ["dent"]}
