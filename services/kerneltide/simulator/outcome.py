"""A model's replays, before and after a what-if."""

from typing import NamedTuple

import numpy as np

from kerneltide.events.table import Array
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Solution
from kerneltide.simulator.scaling import Factors


class Outcome(NamedTuple):
    model: Model
    baseline: Solution
    #: The same as `baseline` without a what-if.
    simulated: Solution
    factors: Factors | None


def spans_ns(model: Model, time_ns: Array) -> tuple[Array, Array]:
    """Where each GPU's span begins and ends in a replay.

    A span that takes over from an earlier window begins where that one ended, as measured.
    """
    streams = model.streams
    firsts, gpu = streams.lane_firsts, streams.gpu[streams.lane_firsts]
    first_ns = np.full(len(streams.spans), np.iinfo(np.int64).max)
    np.minimum.at(first_ns, gpu, time_ns[streams.start_point(firsts)])
    opens = np.zeros(len(streams.spans), np.bool_)
    opens[gpu[streams.start_ns[firsts] == streams.from_ns[gpu]]] = True
    from_ns = np.where(opens, first_ns, streams.from_ns)
    to_ns = from_ns.copy()
    np.maximum.at(to_ns, gpu, time_ns[streams.end_point(streams.lane_lasts)])
    return from_ns, to_ns
