"""Repeats, snapshots and restarts."""

import gzip
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zstandard
from msgspec.structs import replace

from benchmarks.series import Series
from kerneltide.analysis.baselines import read_baselines
from kerneltide.demo.faults import KernelDrift, SlowGpu, Straggler
from kerneltide.fleet import stored, stored_steps
from kerneltide.fleet.config import DriftConfig, FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import latest_fleet_state
from kerneltide.fleet.state import FleetState, SnapshotError
from kerneltide.fleet.usage.stored import Ledger
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.wire.codec import decode
from tests.support.summaries import by_label, demo_base, demo_rounds, feed, firing, flat, scrape

FROZEN = Path(__file__).parents[1] / "frozen/fleet-snapshot-v1.bin"
FAULTS = (
    KernelDrift(from_round=20),
    SlowGpu(ranks=(2,), from_round=4, until_round=10),
    Straggler(ranks=(1,), from_round=14),
)


def test_windows_count_once_in_any_order_and_across_a_restart():
    first = Series(demo_base()).capture(0)
    windows = [replace(first, index=index, last=index == 3) for index in range(4)]
    fleet = Fleet()
    assert [fleet.add(windows[index], 1) for index in (2, 0, 2, 0)] == [True, True, False, False]
    fleet = Fleet.restore(fleet.config, fleet.snapshot())
    assert [fleet.add(window, 2) for window in windows * 2] == [False, True] * 2 + [False] * 4


def test_the_memory_of_captures_is_bounded_and_keeps_the_newest():
    fleet = Fleet(FleetConfig(metrics=MetricsConfig(max_captures=10)))
    summaries = list(Series(demo_base()).captures(range(30)))
    feed(fleet, summaries)
    assert len(fleet.state.repeats.seen) == 10
    assert not fleet.add(summaries[-10], 0)


def test_restarts_and_repeats_change_no_byte_of_the_state():
    summaries = flat(demo_rounds(24, *FAULTS))
    steady, restarted = feed(Fleet(), summaries), Fleet()
    for at, summary in enumerate(summaries):
        restarted = Fleet.restore(restarted.config, restarted.snapshot())
        feed(restarted, [*summaries[max(at - 2, 0) : at], summary])
    assert restarted.snapshot() == steady.snapshot()
    assert {finding.kind for finding in firing(restarted)} == {"kernel", "straggler", "step"}


def test_alerts_are_exported_at_once_after_a_restart_and_counters_start_from_zero():
    fleet = feed(Fleet(), flat(demo_rounds(24, *FAULTS)))
    metrics = scrape(Fleet.restore(fleet.config, fleet.snapshot()))
    assert metrics["finding_ratio"] == scrape(fleet)["finding_ratio"]
    assert "captures_total" not in metrics


def test_a_baseline_can_be_made_longer_or_shorter_at_a_restart():
    series = Series(demo_base())
    data = feed(Fleet(), series.captures(range(25))).snapshot()
    for captures in (10, 40):
        fleet = Fleet.restore(FleetConfig(drift=DriftConfig(baseline_captures=captures)), data)
        assert not firing(feed(fleet, series.captures(range(25, 45))))
        assert firing(feed(fleet, series.captures(range(45, 51), factors=1.08)))


def test_the_first_released_snapshot_opens_and_carries_on():
    """It was taken in the middle of the 23rd round."""
    fleet = Fleet.restore(FleetConfig(), FROZEN.read_bytes())
    assert sorted(finding.short_name[:9] for finding in firing(fleet)) == ["flash_bwd", "rank 1"]
    assert by_label(scrape(fleet)["fleet_held"], "what")["rounds"] == 1
    healthy = msgspec.msgpack.decode(
        FROZEN.with_name("summaries-after-snapshot-v1.msgpack").read_bytes()
    )
    assert not firing(feed(fleet, map(decode, healthy)))
    assert scrape(fleet)["drift_watched_ratio"][0][1] == 1


def test_a_log_and_baselines_that_the_release_wrote_carry_on(tmp_path):
    """The release's simulator read 21 rounds and stopped. Two more came, the last three slow."""
    packed = FROZEN.with_name("fleet-log.v1.sqlite3.gz").read_bytes()
    (tmp_path / "log.sqlite3").write_bytes(gzip.decompress(packed))
    with closing(EmbeddedLog(tmp_path)) as log:
        (checkpoint,) = latest_fleet_state(log, "demo-simulated")
        (baseline,) = read_baselines(log, FleetConfig(), None, now_ms=0)
    assert checkpoint.next_offset == 42
    assert not firing(Fleet.restore(FleetConfig(), checkpoint.snapshot))
    (found,) = baseline.firing
    # These are the figures that the release gives when it reads on.
    assert (found.short_name, found.ranks) == ("flash_bwd_kernel#c7100f", (1,))
    assert (found.first_window, found.ratio) == (22, pytest.approx(1.2538897246341665, abs=1e-9))


def test_a_snapshot_keeps_every_name_and_value_that_the_release_stored():
    def content(data):
        return msgspec.msgpack.decode(zstandard.decompress(data[17:]))

    def assert_kept(old, new):
        if isinstance(old, dict):
            for key in old:
                assert_kept(old[key], new[key])
        elif isinstance(old, list):
            for pair in zip(old, new[: len(old)], strict=True):
                assert_kept(*pair)
        else:
            assert old == new

    released = FROZEN.read_bytes()
    assert_kept(content(released), content(Fleet.restore(FleetConfig(), released).snapshot()))


def test_every_working_field_is_stored_and_only_by_the_stored_types():
    def structs(root):
        found, todo = {}, [msgspec.inspect.type_info(root)]
        while todo:
            node = todo.pop()
            if isinstance(node, msgspec.inspect.StructType):
                found[node.cls.__name__] = node.cls
            if isinstance(node, msgspec.Struct | tuple):
                todo += node if isinstance(node, tuple) else msgspec.structs.astuple(node)
        return found

    working, kept = structs(FleetState), structs(stored.FleetState)
    assert {name: cls.__struct_fields__ for name, cls in working.items()} == {
        name: cls.__struct_fields__ for name, cls in kept.items()
    }
    modules = {cls.__module__ for cls in kept.values()}
    declared = {stored.__name__, stored_steps.__name__, Ledger.__module__}
    assert {name for name in modules if ".fleet." in name} == declared


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a snapshot"),
        (lambda data: data[:-20], "damaged"),
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], "damaged"),
        (lambda data: data[:16] + b"\x09" + data[17:], "version 9; upgrade"),
    ],
)
def test_a_bad_snapshot_is_refused_with_its_cause(damage, message):
    with pytest.raises(SnapshotError, match=message):
        Fleet.restore(FleetConfig(), damage(FROZEN.read_bytes()))
