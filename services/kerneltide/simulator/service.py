"""The simulate stage: windows in, graphs and summaries out."""

from collections import OrderedDict

from msgspec.structs import replace

from kerneltide.events.delivery import Loss
from kerneltide.events.window import Window, lost_window
from kerneltide.log import set_aside
from kerneltide.log.consume.stage import Outbox, Stage, origin_of
from kerneltide.log.consume.trials import Trials
from kerneltide.log.protocol import Record
from kerneltide.simulator.summary import simulate
from kerneltide.wire import codec
from kerneltide.wire.errors import WireError

#: Forgetting a window only costs work: the fleet stage drops its repeat.
_RECENT_WINDOWS = 10_000


class SimulateStage(Stage):
    name = "simulate"
    topics = ("linked",)
    loss_topic = "summaries"

    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[str, int], None] = OrderedDict()
        self.trials: Trials = Trials()
        #: Ids of captures. Their further windows get no trial.
        self._set_aside: set[str] = set()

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
        if self._is_set_aside(window, record, out):
            lost = window.own_host_events, len(window.gpu)
            out.count_lost(set_aside.REASON, "cpu_events", lost[0])
            out.count_lost(set_aside.REASON, "gpu_events", lost[1])
            empty = lost_window(window.capture, window.index, set_aside.REASON, *lost)
            window = replace(empty, last=window.last)
        try:
            graph, summary = simulate(window)
        except MemoryError:
            raise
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

    def _is_set_aside(self, window: Window, record: Record, out: Outbox) -> bool:
        capture = window.capture
        is_suspect = self.trials.are_on(record.partition.number) and capture.events
        if is_suspect and capture.id not in self._set_aside:
            cause = self.trials.failure(_simulate_alone, codec.encode(window))
            if cause:
                out.set_aside(capture, record, cause)
                self._set_aside.add(capture.id)
        return capture.id in self._set_aside


def _simulate_alone(data: bytes) -> None:
    for message in simulate(codec.decode_as(data, Window)):
        codec.encode(message)
