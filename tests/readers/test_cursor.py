"""The cursor reads the wording of msgspec's errors. These fail if a new version changes it."""

import pytest

from kerneltide.readers.json.cursor import Cursor, Incomplete, Malformed
from kerneltide.readers.reading import Tally

VALUES = [b'{"a": [1, {"b": "]}"}]}', b"[[], 2]", '"é\\""'.encode(), b"-1.5e3", b"null"]


@pytest.mark.parametrize("value", VALUES)
def test_msgspec_says_where_a_value_ends(value):
    cursor = Cursor(iter([value + b', "next": 1}']), tally := Tally())
    assert cursor.value() == value
    assert not tally.counts, "the value was repaired, not decoded"


@pytest.mark.parametrize(
    ("text", "error"),
    [(b'{"a": [1, ', Incomplete), (b'"ab', Incomplete), (b'{"a": [1 2]}', Malformed)],
)
def test_msgspec_tells_a_value_that_is_cut_short_from_a_wrong_one(text, error):
    with pytest.raises(error):
        Cursor(iter([text]), Tally()).skip()
