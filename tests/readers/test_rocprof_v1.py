"""rocprof v1's CSV, and the detector on its real runs of three versions of one kernel."""

import gzip

import numpy as np
import pytest

from kerneltide.base.errors import InputError
from kerneltide.readers.files import NotATrace, read_file

MEDIANS_NS = {1: 2_643_698, 2: 2_556_176, 3: 1_929_932}
HEAD = "Index,KernelName,gpu-id,queue-id,pid,grd,wgr,BeginNs,EndNs\n"
ROWS = (
    '0,"gemm<a, b>(int) [clone .kd]",2,1,70,512,256,1000,1500\n1,relu.kd,3,0,71,64,64,1200,1300\n'
)


@pytest.mark.parametrize("version", MEDIANS_NS)
def test_the_real_files_give_their_medians(shared, version):
    (capture,), notices = read_file(shared / f"more-traces/laplacian/version{version}.csv.gz")
    gpu = capture.gpu
    own = gpu.take(gpu.name == gpu.strings.index("laplacian_kernel"))
    assert (notices, len(own), np.median(own.dur_ns)) == ([], 1001, MEDIANS_NS[version])


def cut_into_captures(shared, folder, versions, launches=25):
    """Write the runs one after the other in time, a capture each minute."""
    now_ns = 10**15
    for version in versions:
        path = shared / f"more-traces/laplacian/version{version}.csv.gz"
        head, *lines = gzip.decompress(path.read_bytes()).decode().splitlines()
        rows = [line.split(",") for line in lines if "laplacian_kernel" in line]
        begin = head.split(",").index('"BeginNs"')
        for first in range(0, len(rows) - launches + 1, launches):
            part, now_ns = rows[first : first + launches], now_ns + 60 * 10**9
            shift_ns = now_ns - int(part[0][begin])
            for row in part:
                row[begin : begin + 2] = [str(int(ns) + shift_ns) for ns in row[begin : begin + 2]]
            text = "\n".join([head, *map(",".join, part), ""])
            (folder / f"{now_ns}.csv").write_text(text)


@pytest.mark.parametrize("version", MEDIANS_NS)
def test_one_version_alone_raises_no_alert(shared, tmp_path, kt, version):
    cut_into_captures(shared, tmp_path, [version])
    result = kt("drift", tmp_path, "--format", "json").json
    assert (result["windows"], result["alerts"]) == (40, [])


def test_a_slower_version_alerts_by_its_third_capture(shared, tmp_path, kt):
    cut_into_captures(shared, tmp_path, [3, 2])
    (alert,) = kt("drift", tmp_path, "--format", "json").json["alerts"]
    assert (alert["name"], alert["severity"]) == ("laplacian_kernel", "page")
    assert alert["ratio"] == pytest.approx(MEDIANS_NS[2] / MEDIANS_NS[3], rel=0.01)
    # Windows count from 0, so 40 is the first slow capture.
    assert alert["first_window"] in (40, 41, 42)


def test_each_process_is_a_capture_also_after_a_spreadsheet(tmp_path):
    (clean := tmp_path / "results.csv").write_text(HEAD + ROWS)
    first, second = captures = read_file(clean).captures
    assert (first.info.source.pid, second.info.source.pid) == (70, 71)
    assert first.gpu.text(first.gpu.name) == ["gemm<a, b>(int) [clone .kd]"]
    assert first.gpu.text(first.gpu.grid) == ["512x1x1/256x1x1"]
    assert (first.gpu.device[0], first.gpu.stream[0], first.gpu.dur_ns[0]) == (2, 1, 500)
    saved = "My run\n" + (HEAD + ROWS).replace(",", ";").replace("a; b", "a, b")
    clean.write_bytes(saved.replace(";70;", ";70,0;").replace("\n", "\r\n").encode("utf-16"))
    assert read_file(clean).captures == captures


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Index,KernelName,gpu-id,grd\n0,gemm,2,64\n", "--timestamp on"),
        (HEAD, "lists no kernels"),
        (HEAD + ROWS.replace("1500", "2.0014E+15"), "scientific notation"),
    ],
)
def test_a_file_without_usable_times_is_refused(read, text, cause):
    with pytest.raises(InputError, match=f"results.csv: .*{cause}"):
        read(text.encode(), "results.csv")


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("results.stats.csv", b'"Name","Calls","TotalDurationNs"\n', "give the trace"),
        ("a b.qdstrm", b"\1\2", r"nsys import '\S*a b.qdstrm'"),
        ("1_results.pftrace", b"\n\2", "--output-format rocpd"),
        ("run.ncu-rep", b"NVR\0", "nsys profile"),
    ],
)
def test_a_known_file_that_is_not_read_says_what_to_do(read, name, content, advice):
    with pytest.raises(NotATrace, match=advice):
        read(content, name)
