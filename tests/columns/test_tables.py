import pickle
import statistics

import numpy as np
import pytest

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.columns.groups import Groups
from kerneltide.events.raw import CpuKind, GpuEvents
from tests.support.random_captures import capture_of, random_capture, rows_of


def test_concat_merges_dictionaries_and_take_keeps_text():
    first = GpuEvents.of(name=["b", "a"], start_ns=[1, 2], grid="1x1x1")
    second = GpuEvents.of(("z", "a"), name=np.array([0, 1]), start_ns=[3, 4], device=1)
    both = GpuEvents.concat([first, GpuEvents.of(), second])
    assert rows_of(both) == rows_of(first) + rows_of(second)
    assert both.take(both.device == 1).compact().strings == ("", "a", "z")
    assert pickle.loads(pickle.dumps(both)) == both != first


def test_sealing_sorts_by_start_then_length_with_calls_inside_operators():
    rows = [
        {"name": "call", "start_ns": 5, "dur_ns": 2, "kind": CpuKind.API},
        {"name": "outer twin", "start_ns": 5, "dur_ns": 2},
        {"name": "inner twin", "start_ns": 5, "dur_ns": 2},
        {"name": "long", "start_ns": 5, "dur_ns": 9},
        {"name": "first", "start_ns": 1, "dur_ns": 1},
    ]
    cpu = capture_of(rows).cpu
    assert cpu.text(cpu.name) == ["first", "long", "outer twin", "inner twin", "call"]


def test_a_captures_id_follows_its_content_and_source_alone():
    capture = random_capture(1)
    assert capture.info.id == random_capture(1).with_info(labels={"by": "another"}).info.id
    others = [random_capture(2), capture.with_source(rank=3), capture.with_source(workload="w")]
    assert len({capture.info.id, *(other.info.id for other in others)}) == 4


@pytest.mark.parametrize("spread", [3, 2**62])
def test_groups_equal_a_dictionary_of_lists(spread):
    rng = np.random.default_rng(0)
    keys = [rng.choice(rng.integers(-spread, spread, 4), 500) for _ in range(3)]
    values = rng.integers(0, max(spread // 1000, 50), 500)
    plain = {}
    for *key, value in zip(*(k.tolist() for k in keys), values.tolist(), strict=True):
        plain.setdefault(tuple(key), []).append(value)
    lists = [plain[key] for key in sorted(plain)]
    groups = Groups(*keys)
    assert list(zip(*(k[groups.first].tolist() for k in keys), strict=True)) == sorted(plain)
    assert groups.sum(values).tolist() == list(map(sum, lists))
    assert groups.median(values).tolist() == [
        (statistics.median_low(v) + statistics.median_high(v)) // 2 for v in lists
    ]


@pytest.mark.parametrize(
    ("text", "ns"), [("1ms", 10**6), (" 1.5 S", 15 * 10**8), ("1h30m", 5400 * 10**9), ("0", 0)]
)
def test_durations(text, ns):
    assert parse_duration_ns(text) == ns


@pytest.mark.parametrize("text", ["", "60", "-1s", "1 fortnight", "1e9s", "s"])
def test_what_is_no_duration(text):
    with pytest.raises(InputError, match="--window"):
        parse_duration_ns(text, "--window")
