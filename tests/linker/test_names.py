from kerneltide.events.vendors import Work
from kerneltide.linker import names


def test_remembered_names_are_bounded_and_stay_right(monkeypatch):
    monkeypatch.setattr(names, "_CACHED_BYTES", 1000)
    work = names.Names([], []).work
    for number in range(500):
        assert work(f"gemm_{number}") == Work.COMPUTATION != work(f"ncclKernel_{number}")
        assert sum(map(len, work.__self__)) < 1020
