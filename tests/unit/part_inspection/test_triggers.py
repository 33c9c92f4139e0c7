import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.part_inspection.triggers import parse_trigger_message


@pytest.mark.parametrize(
    ("content", "part", "sequence"),
    [
        (b'{"part": "A 1", "sequence": 7, "other": 1}', "A 1", 7),
        (b'{"part": 12, "sequence": "7"}', "12", 7),
        (b"\xef\xbb\xbf0012\r\n\0\0", "0012", None),
        (b'"A1"', "A1", None),
        (b"01\x1d21", "01\\x1d21", None),
    ],
)
def test_parse_trigger_message_reads_part_and_sequence(content, part, sequence):
    trigger = parse_trigger_message("mqtt", content)
    assert (trigger.part, trigger.sequence, trigger.error) == (part, sequence, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"sequence": 7}', "no part id"),
        (b'{"part": "A", "sequence": true}', "sequence must be"),
        (b'{"part": "A", "sequence": -1}', "sequence must be"),
        (b'{"part": "A"', "cannot be read"),
        (b"\xff\xfe", "cannot be read"),
        (b"[" * 50_000, "cannot be read"),
        (b"A" * 101, "limit of 100"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_parse_trigger_message_with_invalid_content_gives_cause(content, cause):
    assert cause in parse_trigger_message("mqtt", content).error


@given(st.text(st.characters()), st.none() | st.integers() | st.text() | st.floats())
def test_parse_trigger_message_gives_storable_text(part, sequence):
    content = json.dumps({"part": part, "sequence": sequence}).encode()
    trigger = parse_trigger_message("mqtt", content)
    assert f"{trigger.part}{trigger.error}".isprintable()
