import random

import pytest

from kerneltide.columns.dictionaries import merged, remembering


@pytest.mark.parametrize("seed", range(20))
def test_merging_equals_sorting_a_set(seed):
    rng = random.Random(seed)
    given = [
        ["".join(rng.choices("aé\0😀", k=rng.randrange(4))) for _ in range(rng.randrange(30))]
        for _ in range(rng.randrange(4))
    ]
    strings, places = merged(*given)
    assert list(strings) == sorted(set().union(*given))
    assert [[strings[at] for at in own] for own in places] == given


def test_only_small_dictionaries_are_remembered():
    remembered = remembering(merged)
    small, large = ("", "gemm"), ("", "gemm" * 40_000)
    assert remembered(small, ("add",)) is remembered(small, ("add",))
    assert remembered(small, ("mul",))[0] == ("", "gemm", "mul")
    assert remembered(large) is not remembered(large)
