"""Steps of distributed jobs for `machine`. Each calls `late()` where a rank may be held up."""

from functools import partial

from tests.support.programs import layers


def blocking(t, late, think=10, meetings=1, end="sync"):
    yield from late()
    for _ in range(meetings):
        yield from layers(t, 12 // meetings, gemm=400, think=think)
        yield from t.wait_event((yield from t.all_reduce(300)), 7)
    yield from layers(t, 3, gemm=200, think=think)
    yield from _end(t, end)


def buckets(t, late, transfer=500, think=10, late_at=0, end="sync"):
    """Data-parallel training: each bucket is reduced behind the rest of the backward pass."""
    yield from t.think(500)
    events = []
    for bucket in range(4):
        if bucket == late_at:
            yield from late()
        yield from layers(t, 4, gemm=300, think=think)
        events.append((yield from t.all_reduce(transfer)))
    for event in events:
        yield from t.wait_event(event, 7)
        yield from t.op("aten::add_", "adam", 100)
    yield from _end(t, end)


def prefetching(t, late):
    """Sharded training: the next layer's weights are gathered during this layer."""
    yield from late()
    event = yield from t.all_reduce(600)
    for _ in range(5):
        yield from t.wait_event(event, 7)
        event = yield from t.all_reduce(600)
        yield from layers(t, 3, gemm=300)
    yield from t.wait_event(event, 7)
    yield from t.sync_stream()


def long_overlap(t, late):
    """One transfer, with 4 ms of computation to hide behind."""
    yield from late()
    yield from layers(t, 2, gemm=300)
    event = yield from t.all_reduce(500)
    yield from layers(t, 10, gemm=380)
    yield from t.wait_event(event, 7)
    yield from layers(t, 2, gemm=300)
    yield from t.sync_stream()


def grid(t, late):
    """Pairs of ranks share each layer, and gradients are reduced across the pairs."""
    pair = [t.rank // 2 * 2, t.rank // 2 * 2 + 1]
    across = range(t.rank % 2, len(t.world.hosts), 2)
    yield from late()
    events = []
    for _ in range(3):
        yield from layers(t, 4, gemm=300)
        yield from t.wait_event((yield from t.all_reduce(150, 21, pair)), 7)
        events.append((yield from t.all_reduce(600, 20, across)))
    yield from t.wait_event(events[-1], 7)
    yield from t.op("aten::add_", "adam", 100)
    yield from t.sync_stream()


def _end(t, how):
    if how == "sync":
        yield from t.sync_stream()
    elif how == "spin":
        yield from t._wait_for(t.host.streams[0, 7][-1:])


SHAPES = {
    "blocking": blocking,
    "many blocking": partial(blocking, meetings=6),
    "host-bound blocking": partial(blocking, think=300, meetings=3),
    "never synchronises": partial(blocking, meetings=2, end=""),
    "spins": partial(blocking, end="spin"),
    "buckets": buckets,
    "late in the last bucket": partial(buckets, late_at=3),
    "transfer-bound buckets": partial(buckets, transfer=1800),
    "late behind a transfer": partial(buckets, transfer=1800, late_at=2),
    "host-bound buckets": partial(buckets, think=250),
    "buckets, never synchronises": partial(buckets, end=""),
    "prefetching": prefetching,
    "long overlap": long_overlap,
    "grid": grid,
}
