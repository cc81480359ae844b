import pytest

from kerneltide.fleet.findings import EVERY_KERNEL, EVERY_OPERATOR, Finding, Place
from kerneltide.reports.page.fleet_views import alert_view


@pytest.mark.parametrize(
    ("kind", "name", "ranks", "start"),
    [
        ("straggler", "rank 2", (2,), "Rank 2 keeps the others waiting"),
        ("straggler", "ranks 2-3", (2, 3), "Ranks 2-3 keep the others waiting"),
        ("op", "aten::mm", (0,), "Operator aten::mm is 10% slower"),
        ("op", EVERY_OPERATOR, (0,), "All operators are 10% slower"),
        ("kernel", "gemm", (0,), "Kernel gemm is 10% slower"),
        ("gpu", "GPU 1", (1,), "All kernels are 10% slower on GPU 1"),
        ("gpu", EVERY_KERNEL, (0, 1, 2), "All kernels are 10% slower on 3 of 8 GPUs"),
    ],
)
def test_an_alert_reads_as_a_sentence(kind, name, ranks, start):
    places = tuple(Place(rank=rank, host="node", device=0, uuid="") for rank in ranks)
    when = {"places": places, "peer_count": 8, "onset_ns": 0, "fired_ns": 0, "first_window": 0}
    finding = Finding(
        workload="w", kind=kind, name=name, first_places=places, ranks=ranks, ratio=1.1, **when
    )
    assert alert_view(finding)["text"].startswith(start)
