import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.coil_metadata import build_search_text, decode_metadata

TEXT = '{\r\n "ID": 4711, "Product": " exposed ", "customer": "Müller", "width_mm": "1250",\r\n'
TEXT += ' "heat": null, "slab": {"strand": 2}}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_decode_metadata_as_people_save_it_gives_clean_values(encoding):
    expected = {"product": "exposed", "customer": "Müller", "width_mm": 1250, "slab": {"strand": 2}}
    assert decode_metadata(f"{TEXT}\0\0".encode(encoding)) == ("4711", expected, None)


@pytest.mark.parametrize(
    ("payload", "expected_error"),
    [
        (TEXT.encode("cp1252"), "not text in UTF-8"),
        (b'{"id": "A", ', "not valid JSON"),
        (b'["A"]', "expected a JSON object"),
        (b'{"width_mm": "1,250"}', "width_mm must be a positive number"),
        (b'{"thickness_mm": NaN}', "thickness_mm must be finite"),
        (b'{"width_mm": true}', "width_mm must be a positive number"),
        (b'{"coils": [{"Product": "a"}]}', "outermost object"),
        (b'{"product": ["a"]}', "product must be text"),
        (b'{"product": "a", "Product": "b"}', "product occurs twice"),
        (b'{"a": ' + b"[" * 20 + b"]" * 20 + b"}", "nested more than 8"),
        (b'{"a": "' + b"x" * 20_000 + b'"}', "exceeds the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_metadata_invalid_payload_names_cause(payload, expected_error):
    assert expected_error in decode_metadata(payload).error


@given(
    st.dictionaries(
        st.sampled_from(["id", "product", "width_mm", "a\0"]),
        st.none() | st.floats() | st.integers() | st.text(st.characters()) | st.lists(st.floats()),
    )
)
def test_decode_metadata_any_object_gives_storable_values(content):
    metadata = decode_metadata(json.dumps(content).encode()).metadata
    json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()
    assert "\0" not in "".join([*metadata, build_search_text(metadata) or ""])


@pytest.mark.parametrize(("text", "expected"), [("0,8", 0.8), ("0,875", 0.875), ("1,25", 1.25)])
def test_decode_metadata_unambiguous_decimal_comma_is_a_number(text, expected):
    payload = json.dumps({"thickness_mm": text}).encode()
    assert decode_metadata(payload) == ("", {"thickness_mm": expected}, None)
