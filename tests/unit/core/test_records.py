import json

import pytest

from millsight.core.errors import DataError
from millsight.core.reasons import ReasonCode
from millsight.core.records import Defect, Inspection, Region

BOX = (0, 0, 10.5, 20)
REVIEW = Inspection(
    "a.png",
    "model",
    "review",
    20,
    20,
    0.1,
    reason="too dark; saturated",
    uninspected=(Region(BOX, "too dark"), Region(BOX, "saturated")),
    code=ReasonCode.TOO_DARK,
)
DEFECT = Inspection(
    "invalid \udcff name.png",
    "model",
    "defect",
    20,
    20,
    0.9,
    "pit",
    defects=(Defect(1, "pit", 0.9, BOX, mask=[[0, 0, 1, 1, 0, 1]], area=0.5),),
    probabilities={"pit": 0.9},
)
ERROR = Inspection("b.png", "model", "error", reason="too dark", code=ReasonCode.UNREADABLE)


@pytest.mark.parametrize("inspection", [REVIEW, DEFECT, ERROR], ids=["review", "defect", "error"])
def test_from_dict_after_json_round_trip_is_equal(inspection):
    assert Inspection.from_dict(json.loads(json.dumps(inspection.to_dict()))) == inspection


def test_to_dict_has_code_beside_each_reason():
    record = REVIEW.to_dict()
    assert record["code"] == "too_dark"
    assert record["uninspected"][1] == {"box": [*BOX], "reason": "saturated", "code": "saturated"}


@pytest.mark.parametrize("inspection", [REVIEW, DEFECT, ERROR], ids=["review", "defect", "error"])
def test_from_dict_record_without_codes_infers_them(inspection):
    record = inspection.to_dict()
    for entry in (record, *record["uninspected"]):
        del entry["code"]
    assert Inspection.from_dict(record) == inspection


def test_from_dict_unknown_code_and_key_are_accepted():
    record = REVIEW.to_dict() | {"code": "added_later", "another_key": 1}
    assert Inspection.from_dict(record).code is ReasonCode.OTHER


def test_from_dict_newer_format_raises_data_error():
    with pytest.raises(DataError, match="format 2"):
        Inspection.from_dict(REVIEW.to_dict() | {"format": 2})
