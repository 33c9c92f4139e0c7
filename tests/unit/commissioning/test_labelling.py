from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commissioning import make_region, make_round_frame, make_state

from millsight.commissioning import catalogue, labelling
from millsight.commissioning.label_audit import find_suspect_labels
from millsight.commissioning.labelling import FrameObject
from millsight.commissioning.state import CommissioningState
from millsight.core.errors import ConfigError, DataError, MillsightError
from millsight.core.records import Defect, Inspection
from millsight.store.request_errors import ConflictError

FRAME_ID = make_round_frame(0).id
NAMES = st.sampled_from(["pit", "Pit", "scale", "dent"])
CHANGES = st.one_of(
    st.tuples(st.just(catalogue.add_class), NAMES),
    st.tuples(st.just(catalogue.delete_class), NAMES),
    st.tuples(st.sampled_from([catalogue.rename_class, catalogue.merge_classes]), NAMES, NAMES),
    st.tuples(st.just(catalogue.set_harmless), NAMES, st.booleans()),
    st.tuples(st.just(labelling.label_candidates), st.just([1]), NAMES),
    st.tuples(st.just(labelling.confirm_frames), st.just([FRAME_ID]), st.none() | NAMES),
)


def make_single_frame_state(label=None, **values):
    return make_state([make_round_frame(0, [make_region(1, label)], **values)])


@given(st.lists(CHANGES, max_size=8))
def test_changes_without_dismissal_never_make_a_frame_clean(changes):
    state = make_single_frame_state()
    for change, *arguments in changes:
        with suppress(MillsightError):
            state = change(state, *arguments)
    for frame in state.iterate_labelled("train"):
        assert frame.regions[0].label
    assert set(state.frames[FRAME_ID].labels) <= {entry.name for entry in state.classes}


def test_confirmed_frame_is_used_only_once_its_candidate_is_dismissed():
    state = labelling.confirm_frames(make_single_frame_state(), [FRAME_ID])
    assert not list(state.iterate_labelled("train"))
    [frame] = labelling.label_candidates(state, [1], None).iterate_labelled("train")
    assert frame.labels == []


def test_frame_with_dismissed_candidates_is_unused_until_confirmed():
    state = labelling.label_candidates(make_single_frame_state(), [1], None)
    assert state.frames[FRAME_ID].status == "open"


def test_delete_class_turns_its_objects_into_candidates():
    state = catalogue.delete_class(make_single_frame_state("pit", decision="confirmed"), "PIT")
    assert state.frames[FRAME_ID].status == "waiting"


def test_merge_then_rename_moves_labels_and_keeps_former_names():
    state = catalogue.merge_classes(make_single_frame_state("pit"), "pit", "scale")
    state = catalogue.rename_class(state, "scale", "mark")
    assert state.frames[FRAME_ID].labels == ["mark"]
    assert catalogue.map_former_names(state.classes) == dict.fromkeys(
        ["pit", "scale", "mark"], "mark"
    )


@pytest.mark.parametrize("name", ["good", "OK", "__ignore__", "?", " ", "a\0", "x" * 101])
def test_add_class_with_reserved_or_invalid_name_raises(name):
    with pytest.raises(ConfigError):
        catalogue.add_class(make_state([]), name)


def test_rename_class_to_existing_name_raises():
    with pytest.raises(ConflictError, match="merge"):
        catalogue.rename_class(make_state([]), "pit", "SCALE")


def test_label_frame_with_box_outside_frame_raises():
    with pytest.raises(ConfigError, match="no area"):
        labelling.label_frame(
            make_single_frame_state(), FRAME_ID, [FrameObject("pit", (200, 0, 300, 9))]
        )


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "frames": 3}', '{"format": 2}'])
def test_load_state_from_foreign_file_raises_error_naming_it(tmp_path, content):
    (tmp_path / "labels.json").write_text(content)
    with pytest.raises(DataError, match="labels.json"):
        CommissioningState.load(tmp_path / "labels.json")


@pytest.mark.parametrize(
    ("label", "detected_label", "split", "expected"),
    [
        (None, "pit", "train", ["The model sees pit where nothing is labelled."]),
        ("scale", "pit", "train", ["The model sees pit where the label is scale."]),
        ("pit", "pit", "train", []),
        (None, "pit", "test", []),
    ],
)
def test_find_suspect_labels_lists_contradictions_outside_test_frames(
    label, detected_label, split, expected
):
    regions = [make_region(1, label)] if label else []
    state = make_state([make_round_frame(0, regions, split=split, decision="confirmed")])
    defects = (Defect(1, detected_label, 0.95, (12, 12, 22, 22)),) if detected_label else ()
    records = {FRAME_ID: Inspection("0.png", "model", "defect", defects=defects)}
    assert [suspect.message for suspect in find_suspect_labels(state, records)] == expected


@pytest.mark.parametrize(("detected_count", "expected_count"), [(7, 1), (2, 0)])
def test_find_suspect_labels_lists_misses_only_of_a_model_that_has_few(
    detected_count, expected_count
):
    frames = [make_round_frame(n, [make_region(n, "pit")], decision="confirmed") for n in range(8)]
    defects = (Defect(1, "pit", 0.95, (12, 12, 22, 22)),)
    records = {
        frame.id: Inspection(frame.name, "model", "ok", defects=defects * (index < detected_count))
        for index, frame in enumerate(frames)
    }
    assert len(find_suspect_labels(make_state(frames), records)) == expected_count
