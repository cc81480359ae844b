from collections import Counter

import numpy as np
import pytest

from kerneltide.events.simulation import IdleCauses
from kerneltide.events.words import Words, block, marked
from kerneltide.linker.capture import link
from tests.support.random_captures import random_capture


def test_words_are_marked_by_the_truth_of_any_result():
    assert marked(["", "ab", "b"], lambda word: word[1:]).tolist() == [False, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_ranking_equals_the_plain_loop(seed):
    words, rng = Words(next(iter(link(random_capture(seed))))), np.random.default_rng(seed)
    chosen = rng.integers(len(words.strings), size=3)
    parts = [
        block(device, *rng.choice(chosen, (3, size)), *rng.integers(1, 4, (2, size)))
        for device, size in [(1, 20), (0, 0), (0, 15), (1, 30)]
    ]
    counts, totals_ns = Counter(), Counter()
    for device, *codes, count, total_ns in np.concatenate(parts, axis=1).T.tolist():
        key = (device, *(words.strings[code] for code in codes))
        counts[key] += count
        totals_ns[key] += total_ns
    keys = sorted(counts, key=lambda key: (-totals_ns[key], key))
    rows = [(*key, counts[key], totals_ns[key]) for key in keys]
    columns = dict(zip(IdleCauses.columns(), zip(*rows, strict=True), strict=True))
    table, expected = words.ranked(IdleCauses, parts, amounts=2), IdleCauses.of(**columns)
    assert table == expected
    assert table.strings == expected.strings
