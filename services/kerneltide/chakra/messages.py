"""What `link` and `convert` tell the user."""

from collections import Counter

from kerneltide.base.plain import shortened
from kerneltide.chakra.convert import Conversion
from kerneltide.chakra.execution_trace import ExecutionTrace
from kerneltide.chakra.join import CORRELATION, HOST_ONLY
from kerneltide.chakra.simulation import Simulated
from kerneltide.chakra.timing import DEVICE_ONLY
from kerneltide.chakra.transfers import NOT_IN_ASTRA_SIM
from kerneltide.events.losses import REASONS

_LINKS = {
    "rf_id": 'operators linked by rf_id = "Record function id"',
    "external_id": 'operators linked by rf_id = "External id"',
    "order": "operators linked by per-thread order and name",
    HOST_ONLY: "operators only in the host trace, kept without a duration",
    DEVICE_ONLY: "operators only in the device trace, added without their tensors",
    CORRELATION: "GPU events linked to their launch by correlation id",
}
_LANE_WIDTH = 24


def describe_links(trace: ExecutionTrace) -> list[str]:
    links = Counter(node.link for node in trace.nodes if node.link)
    lines = [f"{links.pop(link):>9,} {text}" for link, text in _LINKS.items() if link in links]
    lines += [
        f"{count:>9,} GPU events kept without a launch ({reason}): {REASONS[reason].help}"
        for reason, count in sorted(links.items())
    ]
    if trace.kerneltide and trace.kerneltide.other_step:
        lines.append("The traces are of different steps of the run, with the same operators.")
    return lines


def describe_conversion(conversion: Conversion) -> str:
    nodes = conversion.nodes
    on_gpu = sum("stream" in node.attributes for node in nodes)
    transfers = sum("comm_size" in node.attributes for node in nodes)
    return f"{len(nodes):,} nodes, of which {on_gpu:,} are on a GPU and {transfers:,} communicate"


def conversion_warnings(conversion: Conversion) -> list[str]:
    sizeless = sum(node.attributes.get("comm_size") == 0 for node in conversion.nodes)
    refused = sum(node.attributes.get("comm_type") in NOT_IN_ASTRA_SIM for node in conversion.nodes)
    counted = (
        (conversion.broken_dependencies, "dependencies were left out, since they made a cycle"),
        (conversion.unknown_transfers, "transfers of unknown kind or peer became computation"),
        (conversion.unknown_groups, "process groups lack their members, which ASTRA-sim needs"),
        (refused, "collectives are a reduce, gather, scatter or barrier, which ASTRA-sim lacks"),
        (sizeless, "transfers have a comm_size of 0, since none was recorded"),
    )
    return [f"{count:,} {text}" for count, text in counted if count]


def describe_simulation(run: Simulated) -> list[str]:
    """Ends count from the first event of the trace."""
    heads = ("nodes", "busy us", "measured end us", "simulated end us")
    lines = [" " * _LANE_WIDTH + "".join(f"{head:>18}" for head in heads)]
    for lane in run.lanes:
        numbers = (lane.nodes, lane.busy_us, lane.measured_end_us, lane.simulated_end_us)
        name = shortened(lane.name, _LANE_WIDTH)
        lines.append(f"{name:<{_LANE_WIDTH}}" + "".join(f"{n:>18,}" for n in numbers))
    total = f"Simulated {run.simulated_us:,} us, measured {run.measured_us:,} us"
    if run.anchored:
        lines.append(
            f"Anchored at their recorded starts, for lack of a cause: {run.anchored:,} nodes,"
            f" {run.anchored_us:,} us. Other simulators leave these waits out."
        )
    return [*lines, f"{total} ({run.error:+.2%})."]
