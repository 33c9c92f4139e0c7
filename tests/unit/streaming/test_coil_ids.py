import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.streaming.coil_ids import CoilIdLoss, CoilIdQueue, decode_coil_id, parse_payload


@given(
    st.text("AZ09-_/ÄÖÜßéŠ€", min_size=1, max_size=30),
    st.sampled_from(["", "\r\n", "\nsecond line ä", "\0\0"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
)
def test_decode_coil_id_gives_right_name_or_error(name, ending, encoding):
    decoded, error = decode_coil_id(f"{name}-1{ending}".encode(encoding))
    if name.isascii() or encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert (decoded, error) == (f"{name}-1", None)
    else:
        assert error and decoded.isprintable()


@pytest.mark.parametrize(
    ("payload", "expected_name", "is_valid"),
    [
        (b"{6f9619ff-8b86}", "{6f9619ff-8b86}", True),
        (b'\n{\n"id": "A 1", "product": "p"}', "A 1", True),
        (b'{"id": "A", "product": ', "A", False),
        (b'{"product": "p"}', "unnamed-", False),
        (b"{id: A}", "unnamed-", False),
    ],
)
def test_parse_payload_text_or_json_always_names_a_coil(payload, expected_name, is_valid):
    name, _, metadata = parse_payload(payload)
    assert name.startswith(expected_name)
    assert (not metadata or not metadata.error) == is_valid


def pair_with_welds(*events):
    """Each event is a time, and an id or None for a weld."""
    queue = CoilIdQueue(waits_for_welds=True)
    for time, name in events:
        if name:
            queue.put(name.encode(), time, uncertain=False)
        else:
            queue.put_weld(time)
    return [
        "lost" if isinstance(entry, CoilIdLoss) else (entry.name, entry.is_weld)
        for entry in queue.drain()
    ]


def test_queue_id_before_weld_names_the_coil_after_it():
    events = (1, "A"), (2, "A"), (10, None), (11, "B"), (20, None)
    assert pair_with_welds(*events) == [("A", True), ("B", True)]


def test_queue_id_just_after_weld_names_the_running_coil():
    assert pair_with_welds((10, None), (10.1, "A")) == [("", True), ("A", False)]


def test_queue_weld_without_id_does_not_shift_later_ids():
    assert pair_with_welds((10, None), (15, "B"), (20, None)) == [("", True), ("B", True)]


def test_queue_two_ids_without_weld_report_a_loss():
    assert pair_with_welds((1, "A"), (5, "B"), (10, None)) == ["lost", ("B", True)]


def test_parse_payload_json_encoded_twice_is_an_error():
    _, _, parsed = parse_payload(rb'"{\"id\": \"A\", \"product\": \"exposed\"}"')
    assert parsed.error == "expected a JSON object"


def test_queue_addition_without_product_keeps_the_error_of_the_upcoming_coil():
    queue = CoilIdQueue(waits_for_welds=True)
    for payload in (b'{"id": "A", "product": "exposed",', b'{"id": "A", "heat": "H"}'):
        queue.put(payload, 1, uncertain=False)
    queue.put_weld(2)
    (coil_id,) = queue.drain()
    assert "not valid JSON" in coil_id.metadata.error
