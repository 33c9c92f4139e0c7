import pytest
from support.commissioning import make_region, make_round_frame, make_state

from millsight.commissioning.readiness import assess_readiness


def assess_counts(found=40, missed=0, alarms=0, passed=100, further_frames=(), **values):
    outcomes = [("pit", "defect")] * found + [("pit", "ok")] * missed
    outcomes += [(None, "review")] * alarms + [(None, "ok")] * passed
    values = {"split": "test", "decision": "confirmed"} | values
    frames, verdicts = list(further_frames), {}
    for index, (label, verdict) in enumerate(outcomes, 100):
        frames.append(make_round_frame(index, [make_region(index, label)] * bool(label), **values))
        verdicts[frames[-1].id] = verdict
    return assess_readiness(make_state(frames), "model", verdicts)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({}, "ready"),
        ({"passed": 72}, "not yet shown"),
        ({"passed": 73}, "ready"),
        ({"found": 4}, "not yet shown"),
        ({"found": 0}, "not yet shown"),
        ({"passed": 0}, "not yet shown"),
        ({"missed": 30}, "not ready"),
        ({"alarms": 10}, "not ready"),
        ({"group": "one coil"}, "not yet shown"),
        ({"split": "train"}, "not yet shown"),
        ({"split": "val"}, "not yet shown"),
        ({"further_frames": [make_round_frame(0, split="test")]}, "not yet shown"),
    ],
)
def test_readiness_verdict_needs_both_intervals_from_independent_test_frames(counts, expected):
    assert assess_counts(**counts).verdict == expected


def test_readiness_with_few_clean_frames_says_how_many_it_takes():
    assert "about 73 independent clean frames" in str(assess_counts(passed=20))
