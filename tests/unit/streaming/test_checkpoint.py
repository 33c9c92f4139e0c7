import json

from millsight.streaming.checkpoint import LineCheckpoint

BOX = [1.0, 2.0, 3.0, 4.0]
FRAGMENT = {
    "label": "pit",
    "score": 0.5,
    "strength": 1.5,
    "harmless": True,
    "box": BOX,
    "edges": [5.0, 6.0],
    "crop_box": BOX,
    "crop": "_9j_",
    "mask": [[1.0, 2.0, 3.0, 4.0, 1.0, 4.0]],
    "area": 7.0,
    "repeated_area": 1.0,
}
TRACK = {"best": FRAGMENT, "camera": "a", "model": "m", "box": BOX, "ends": [[BOX, BOX]], "area": 6}
GAP = {
    "fault": "unjudged",
    "reason": "blurred",
    "code": "blurred",
    "rows": [1, 2],
    "columns": [3, 4],
    "length_known": False,
}
COIL = {
    "key": "k",
    "name": "A",
    "order": "1",
    "started": "2026-01-01T00:00:00Z",
    "ended": "2026-01-02T00:00:00Z",
    "state": "interrupted",
    "head_seen": False,
    "uncertain_ends": ["head"],
    "limit": 9,
    "reached": {"a": 8},
    "tracks": {"top": [TRACK]},
    "gaps": {"a/blurred": [1, GAP]},
    "widths": {"top": [[0, 8, 400]]},
    "rows_by_width": {"top": {"400": 8}},
    "edge_sums": {"top": {"50": [8, 80, 3280]}},
    "views": {"top": [0, 500]},
    "defect_count": 2,
    "stretch_count": 1,
    "unseen_rows": {"a": 1},
    "models": ["m"],
    "screening": {"tiles": 3},
    "holds": {"coil-id-lost": "text"},
    "metadata": {"product": "exposed"},
    "rules_id": "r",
    "product_model_id": "m",
    "other_model_rows": 3,
    "nominal_width_mm": 1250,
    "welds": {"head": 0.5},
}
POSITION = {
    "file": "A/2.png",
    "coil": "A",
    "order": "1",
    "newest": 1.5,
    "first": "A/1.png",
    "number": 1,
    "row": 4,
    "shape": [4, 500],
    "bits": 12,
    "metadata": ["A", {"product": "exposed"}, None],
}
CAMERA = {
    "cursor": {"mark": POSITION, "covered": 8, "floor": 5},
    "order": "1",
    "row": 8,
    "overlap": 2,
    "edges": [10, 410],
    "bounded": [True, True],
}
CHECKPOINT = {
    "format": 1,
    "identity": "hash",
    "settings": "{}",
    "attempt": "id",
    "coil_count": 1,
    "coils": [COIL],
    "cameras": {"a": CAMERA},
    "coil_id_error": "text",
    "surface_references": {"a/exposed": {"count": 9, "levels": [1], "noises": [2]}},
}


def test_checkpoint_round_trip_keeps_every_stored_key():
    checkpoint = LineCheckpoint.model_validate_json(json.dumps(CHECKPOINT))
    assert json.loads(checkpoint.model_dump_json()) == CHECKPOINT
