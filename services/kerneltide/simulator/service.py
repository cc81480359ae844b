"""The simulate stage: windows in, graphs and summaries out."""

from collections import OrderedDict

from kerneltide.events.delivery import Loss
from kerneltide.events.window import Window
from kerneltide.log.consume.stage import Outbox, Stage, origin_of
from kerneltide.log.protocol import Record
from kerneltide.simulator.summary import simulate
from kerneltide.wire.errors import WireError
from kerneltide.wire.pulses import is_pulse, node_of

#: Forgetting a window only costs work: the fleet stage drops its repeat.
_RECENT_WINDOWS = 10_000


class SimulateStage(Stage):
    name = "simulate"
    topics = ("linked",)
    loss_topic = "summaries"

    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[str, int], None] = OrderedDict()

    def pass_on(self, value: bytes, out: Outbox) -> bool:
        if passes := is_pulse(value):
            out.send_encoded("summaries", value, node_of(value).workload.encode())
        return passes

    def handle(self, message: object, record: Record, out: Outbox) -> None:
        if isinstance(message, Loss):
            out.forward(message)
        elif isinstance(message, Window):
            self._simulate(message, record, out)
        else:
            raise WireError(f"a {type(message).__name__} does not belong on the linked topic")

    def _simulate(self, window: Window, record: Record, out: Outbox) -> None:
        window_id = window.capture.id, window.index
        if window_id in self._recent:
            out.count_repeat()
            return
        source = window.capture.source
        try:
            graph, summary = simulate(window)
        except Exception:
            loss = Loss(
                origin=origin_of(record),
                reason="undecodable",
                count=len(window.gpu) + sum(window.lost_gpu.values()),
                unit="gpu_events",
                source=source,
                capture_id=window.capture.id,
            )
            out.report(loss)
            raise
        out.send("graphs", graph, source.key)
        out.send("summaries", summary, source.workload.encode())
        self._recent[window_id] = None
        if len(self._recent) > _RECENT_WINDOWS:
            self._recent.popitem(last=False)
