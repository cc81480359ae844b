"""Programs for `machine`, one for each way in which a job can be held up."""


def layers(t, count, gemm, norm=20, think=10, stream=7):
    for _ in range(count):
        with t.span("aten::linear"):
            yield from t.op("aten::mm", "gemm", gemm, stream, think)
        yield from t.op("aten::layer_norm", "norm", norm, stream, think)


def steps(t, body, count=4):
    for number in range(count):
        with t.annotate(f"ProfilerStep#{number}"):
            yield from body()


def host_bound(t):
    yield from steps(t, lambda: layers(t, 25, gemm=100, norm=25, think=140))


def gpu_bound(t):
    yield from steps(t, lambda: layers(t, 25, gemm=120, think=25))


def data_loader(t):
    def step():
        with t.annotate("DataLoader"):
            yield from t.think(3000)
        yield from layers(t, 20, gemm=200)

    yield from steps(t, step)


def synchronising(t):
    def step():
        for wait in (t.sync_stream, t.sync_device, lambda: t.copy_to_host(30)):
            yield from layers(t, 5, gemm=150)
            with t.span("aten::item"):
                yield from wait()
            yield from t.think(200)
        yield from layers(t, 5, gemm=150)
        event = yield from t.record(7)
        yield from layers(t, 3, gemm=150)
        yield from t.sync_event(event)
        yield from t.think(600)
        yield from layers(t, 3, gemm=150)
        yield from t.sync_device(api="cudaFree", then=300)

    yield from steps(t, step)


def overlapped_comm(t, think=10):
    """Data-parallel training: the backward thread reduces each bucket behind its gradients."""

    def step():
        events = []

        def backward(b):
            for _ in range(4):
                yield from layers(b, 5, gemm=150, think=think)
                events.append((yield from b.all_reduce(500)))

        yield from layers(t, 10, gemm=150, think=think)
        yield from t.hand_off("autograd", backward)
        for event in events:
            yield from t.wait_event(event, 7)
            yield from t.op("aten::add_", "adam", 100)
        yield from t.sync_stream()

    yield from steps(t, step)


def hidden_comm(t):
    """The transfer ends long before it is needed, so the recording shows no wait for it."""

    def step():
        yield from layers(t, 2, gemm=150)
        event = yield from t.all_reduce(800)
        yield from layers(t, 10, gemm=150)
        yield from t.wait_event(event, 7)
        yield from layers(t, 2, gemm=150)

    yield from steps(t, step)


def blocked_backward(t):
    """The backward thread waits for the GPU, while the main thread waits for it."""

    def backward(b):
        yield from layers(b, 10, gemm=200)
        yield from b.sync_stream()
        yield from layers(b, 3, gemm=50)

    def step():
        yield from layers(t, 5, gemm=100)
        yield from t.hand_off("autograd", backward)
        yield from t.think(500)

    yield from steps(t, step)


def independent_threads(t):
    def serve(thread, stream, kernel, time):
        for _ in range(40):
            yield from thread.op("aten::mm", kernel, time, stream, think=40)
            yield from thread.sync_stream(stream)

    t.spawn("second", lambda other: serve(other, 8, "norm", 170))
    yield from serve(t, 7, "gemm", 230)


def full_queue(t):
    """With a queue of 128, the host is held back, and so starts its long pause late."""

    def step():
        yield from layers(t, 200, gemm=100)
        yield from t.think(12000)

    yield from steps(t, step, 3)


def graphs(t):
    def step():
        yield from t.think(400)
        yield from t.graph([("gemm", 15), ("norm", 5)] * 40)
        yield from t.copy_to_host(5)

    yield from steps(t, step, 8)


def two_gpus(t):
    def step():
        yield from layers(t, 6, gemm=200, stream=(0, 7))
        yield from layers(t, 6, gemm=20, norm=120, stream=(1, 7))
        yield from t.sync_device(0)
        yield from t.sync_device(1)

    yield from steps(t, step)


def uneven_ranks(t):
    """Rank 1 is held up by its host and rank 2 by a kernel, so the last to arrive can change."""

    def step():
        with t.annotate("DataLoader"):
            yield from t.think(2500 if t.rank == 1 else 300)
        yield from layers(t, 8, gemm=100)
        if t.rank == 2:
            yield from t.op("aten::embedding", "lookup", 3500)
        yield from t.wait_event((yield from t.all_reduce(700)), 7)
        yield from t.op("aten::add_", "adam", 100)
        yield from t.sync_stream()

    yield from steps(t, step, 5)


def side_streams(t):
    """Forks to two streams and joins both. Only the longer one shows in the recorded times."""

    def step():
        yield from t.op("aten::add", "add", 50)
        forked, joins = (yield from t.record(7)), []
        for stream, op, kernel, time in ((8, "norm", "norm", 600), (9, "linear", "gemm", 1000)):
            yield from t.wait_event(forked, stream)
            yield from t.op(f"aten::{op}", kernel, time, stream)
            joins.append((yield from t.record(stream)))
        for event in joins:
            yield from t.wait_event(event, 7)
        yield from t.op("aten::add", "add", 50)

    yield from steps(t, step)


def relayed_wait(t):
    """Stream 9 waits for stream 8 through stream 7, which runs nothing in between."""

    def step():
        yield from t.wait_event((yield from t.record(7)), 8)
        yield from t.op("aten::linear", "gemm", 300, 8)
        yield from t.op("aten::layer_norm", "norm", 800)
        yield from t.wait_event((yield from t.record(8)), 7)
        yield from t.wait_event((yield from t.record(7)), 9)
        yield from t.op("aten::add", "add", 500, 9)
        yield from t.wait_event((yield from t.record(9)), 7)
        yield from t.op("aten::add", "add", 20)

    yield from steps(t, step)


def _waiting(t, wait):
    """Each step waits for its first layers in a way that blocks in no call."""

    def step():
        yield from layers(t, 8, gemm=500)
        with t.annotate("dispatch"):
            yield from wait()
        yield from t.think(300)
        yield from layers(t, 2, gemm=100)

    yield from steps(t, step)


def polls_an_event(t):
    def wait():
        works, record = yield from t.record(7)
        yield from layers(t, 2, gemm=50)
        yield from t.poll(works, 5, **record)

    yield from _waiting(t, wait)


def polls_a_stream_and_sleeps(t):
    yield from _waiting(t, lambda: t.poll(t.host.streams[0, 7][-1:], 70, "cudaStreamQuery"))


def reads_a_pinned_flag(t):
    look = "aten::_local_scalar_dense"
    yield from _waiting(t, lambda: t.poll(t.host.streams[0, 7][-1:], 8, look))


def spins(t):
    yield from _waiting(t, lambda: t.spin(t.host.streams[0, 7][-1:]))


def works_as_long_as_the_gpu(t):
    """Real work that ends near the GPU's, now a little before it and now a little after."""

    def step():
        yield from t.op("aten::mm", "gemm", 1000)
        yield from t.op("aten::layer_norm", "norm", 20)
        with t.annotate("tokenize"):
            yield from t.think(1030)

    yield from steps(t, step, 60)


def checks_an_event_while_it_works(t):
    def step():
        yield from layers(t, 20, gemm=100)
        _, record = yield from t.record(7)
        for _ in range(12):
            yield from t.poll([], 0, **record)
            yield from t.think(250)

    yield from steps(t, step, 8)
