from hypothesis import given
from hypothesis import strategies as st

from millsight.tabular.io.cells import parse_column

NUMBERS = st.lists(st.floats(-1e20, 1e20), min_size=1)
SEPARATORS = st.sampled_from(["point", "comma"])


def format_numbers(numbers, separator):
    return [repr(number).replace(".", "," if separator == "comma" else ".") for number in numbers]


@given(NUMBERS, SEPARATORS)
def test_parse_column_only_numbers_round_trips_exactly(numbers, separator):
    assert parse_column(format_numbers(numbers, separator), separator).numbers.tolist() == numbers


@given(NUMBERS, SEPARATORS)
def test_parse_column_numbers_among_text_round_trips_exactly(numbers, separator):
    values = parse_column([*format_numbers(numbers, separator), "inf", "1,2,3"], separator)
    assert values.numbers[:-2].tolist() == numbers
    assert values.texts[-2:].tolist() == ["inf", "1,2,3"]


def test_factorize_ignores_case_and_spacing():
    names, codes = parse_column(["Oil spot", "", "oil_SPOT", "2"], "point").factorize()
    assert (names, codes.tolist()) == (["2", "Oil spot"], [1, -1, 1, 0])
