from hypothesis import given
from hypothesis import strategies as st

from cadnode.spreadsheets.cells import escape_formula


@given(st.text("=+-@' \ta1"))
def test_escape_formula_is_reversible_and_leaves_no_formula(text):
    cell = escape_formula(text)
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert cell.removeprefix("'") == text


def test_a_negative_number_stays_a_number():
    assert escape_formula(-1.5) == -1.5
