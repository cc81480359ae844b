from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltide.chakra.execution_trace import Wait
from kerneltide.chakra.threads import SIGNAL_SLACK_NS, Span, cut_thread

US = 1000
times = st.integers(0, 200).map(lambda us: us * US)
stretches = st.lists(st.tuples(times, times).map(sorted), max_size=8)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(stretches, stretches, st.lists(times, max_size=5))
def test_pieces_cover_exactly_the_time_that_a_thread_ran(operators, blocked, signals):
    spans = [Span(start, end, i) for i, (start, end) in enumerate(sorted(operators))]
    waits = [Wait("t", start, end, gpu_node=i) for i, (start, end) in enumerate(blocked)]
    chain = cut_thread(0, spans, waits, signals)
    last_ns = max([0, *signals, *(end for _, end in operators + blocked)])
    running = [t for t in range(0, last_ns, US) if not any(a <= t < b for a, b in blocked)]
    assert [t for piece in chain.pieces for t in range(piece.start_ns, piece.end_ns, US)] == running
    started = [(piece.start_ns, piece.node) for piece in chain.pieces if piece.node is not None]
    assert started == [(span.start_ns, span.node) for span in spans]
    resumed = [(piece, wait) for piece in chain.pieces for wait in piece.waits]
    assert sorted(wait.gpu_node for _, wait in resumed) == list(range(len(waits)))
    assert all(piece.start_ns >= wait.to_ns for piece, wait in resumed)
    for signal_ns in signals:
        assert chain.reaching(signal_ns).end_ns <= signal_ns + SIGNAL_SLACK_NS
