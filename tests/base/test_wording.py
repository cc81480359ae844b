from kerneltide.base.wording import counted, missing_ranges, ranges


def test_counts():
    assert [counted(n, "rank") for n in (0, 1, 2048)] == ["0 ranks", "1 rank", "2,048 ranks"]


def test_ranges():
    assert ranges([5, 1, 0, 2, 1, 7, 8]) == "0-2, 5, 7-8"
    assert ranges([]) == ""


def test_missing_ranges_are_the_ranges_of_the_rest():
    for mask in range(64):
        present = {n for n in range(6) if mask >> n & 1}
        assert missing_ranges(present, 6) == ranges(set(range(6)) - present)
    assert missing_ranges([1], 2**62) == f"0, 2-{2**62 - 1}"
