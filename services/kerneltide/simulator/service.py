"""The simulate stage: windows in, graphs and summaries out."""

from collections import OrderedDict

from kerneltide.events.delivery import Loss
from kerneltide.events.window import Window
from kerneltide.log.loop_stage import Outbox, Stage
from kerneltide.log.protocol import Record
from kerneltide.simulator.summary import simulate

#: Forgetting a window only costs work: the fleet stage drops its repeat.
_RECENT_WINDOWS = 10_000


class SimulateStage(Stage):
    name = "simulate"
    topics = ("linked",)
    loss_topic = "summaries"

    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[str, int], None] = OrderedDict()

    def handle(self, message: object, record: Record, out: Outbox) -> None:
        if isinstance(message, Loss):
            out.send("summaries", message, _workload_key(message))
        elif isinstance(message, Window):
            self._simulate(message, out)
        else:
            raise TypeError(f"a {type(message).__name__} does not belong on the linked topic")

    def _simulate(self, window: Window, out: Outbox) -> None:
        window_id = window.capture.id, window.index
        if window_id in self._recent:
            out.count_repeat()
            return
        source = window.capture.source
        try:
            graph, summary = simulate(window)
        except Exception:
            out.count_lost("undecodable", "gpu_events", len(window.gpu))
            raise
        out.send("graphs", graph, source.key)
        out.send("summaries", summary, source.workload.encode())
        self._recent[window_id] = None
        if len(self._recent) > _RECENT_WINDOWS:
            self._recent.popitem(last=False)


def _workload_key(loss: Loss) -> bytes | None:
    return loss.source.workload.encode() if loss.source else None
