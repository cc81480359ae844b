import random
from collections import defaultdict
from itertools import combinations

import pytest

from kerneltide.reports.exports.perfetto import tracks


@pytest.mark.parametrize("nest", [False, True])
def test_spans_on_a_track_never_partly_overlap_however_many_tracks_there_are(nest):
    draw = random.Random(1)
    starts = draw.choices(range(5000), k=2000)
    spans = sorted(((s, s + draw.randint(400, 440)) for s in starts), key=lambda s: (s[0], -s[1]))
    lane, placed = tracks.Lane(nest), defaultdict(list)
    for span in spans:
        placed[lane.place(*span)].append(span)
    most_at_once = max(sum(start <= at < end for start, end in spans) for at, _ in spans[::5])
    assert tracks.SEARCHED_TRACKS < len(placed) < 1.1 * most_at_once
    for own in placed.values():
        for (_, end), (later_start, later_end) in combinations(own, 2):
            assert later_start >= end or (nest and later_end <= end)


def test_a_span_is_offered_to_few_tracks_even_if_all_overlap(monkeypatch):
    offers = []
    monkeypatch.setattr(tracks._Track, "take", lambda *offer: offers.append(offer))
    lane = tracks.Lane(nest=False)
    assert [lane.place(start, start + 10**6) for start in range(500)] == list(range(500))
    assert len(offers) <= 500 * (tracks.SEARCHED_TRACKS + 1)
