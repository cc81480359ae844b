import csv
import gzip
import io
import json
import re

import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Device
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers.files import NotATrace, read_file

T = 63_872_976_934_000
GEMM = "gemm(float*, int)"
TABLES = {
    "kernel_trace": '"Kind","Agent_Id","Queue_Id","Stream_Id","Kernel_Name","Correlation_Id",'
    '"Start_Timestamp","End_Timestamp","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z",'
    '"Grid_Size_X","Grid_Size_Y","Grid_Size_Z"\n'
    f'"KERNEL_DISPATCH","Agent 3",1,5,"{GEMM}",2,{T + 50},{T + 90},256,1,1,1024,2,1\n'
    f'"KERNEL_DISPATCH","Agent 2",1,5,"{GEMM}",0,{T + 99},{T + 98},256,1,1,1024,2,1\n',
    "memory_copy_trace": '"Kind","Direction","Stream_Id","Source_Agent_Id","Destination_Agent_Id",'
    '"Correlation_Id","Start_Timestamp","End_Timestamp"\n'
    f'"MEMORY_COPY","MEMORY_COPY_DEVICE_TO_HOST",5,"Agent 3","Agent 0",3,{T + 91},{T + 95}\n',
    "hip_api_trace": '"Domain","Function","Process_Id","Thread_Id","Correlation_Id",'
    '"Start_Timestamp","End_Timestamp"\n'
    f'"HIP_RUNTIME_API","hipLaunchKernel",70,71,2,{T + 10},{T + 20}\n',
    "marker_api_trace": '"Domain","Function","Process_Id","Thread_Id","Correlation_Id",'
    '"Start_Timestamp","End_Timestamp"\n'
    f'"MARKER_CORE_API","step 1",70,71,1,{T},{T + 30}\n',
    "agent_info": '"Node_Id","Logical_Node_Id","Agent_Type","Product_Name"\n'
    '0,0,"CPU","EPYC"\n1,1,"CPU","EPYC"\n2,2,"GPU","MI300X"\n3,3,"GPU","MI350X"\n',
}


def _record(kind, correlation, start, end, **more):
    times = {"start_timestamp": T + start, "end_timestamp": T + end}
    ids = {"correlation_id": {"internal": correlation}, "stream_id": {"handle": 5}}
    return {"size": 9, "kind": kind, "operation": 1, "thread_id": 71} | ids | times | more


def _dispatch(agent):
    sizes = {"workgroup_size": {"x": 256, "y": 1, "z": 1}, "grid_size": {"x": 1024, "y": 2, "z": 1}}
    return {"agent_id": {"handle": agent}, "queue_id": {"handle": 1}, "kernel_id": 4} | sizes


def _process(pid=70):
    agents = [(1, -1, "EPYC"), (1, -1, "EPYC"), (2, 0, "MI300X"), (2, 1, "MI350X")]
    copy = {"src_agent_id": {"handle": 103}, "dst_agent_id": {"handle": 100}}
    return {
        "metadata": {"pid": pid, "command": ["--token=planted"]},
        "agents": [
            {"id": {"handle": 100 + i}, "type": kind, "gpu_index": index, "product_name": name}
            for i, (kind, index, name) in enumerate(agents)
        ],
        "strings": {
            "buffer_records": [
                {"kind": "HIP", "operations": ["none", "hipLaunchKernel"]},
                {"kind": "COPY", "operations": ["none", "MEMORY_COPY_DEVICE_TO_HOST"]},
            ],
            "marker_api": [{"key": 1, "value": "step 1"}],
        },
        "kernel_symbols": [{"kernel_id": 4, "kernel_name": "_Z4", "formatted_kernel_name": GEMM}],
        "buffer_records": {
            "hip_api": [_record(0, 2, 10, 20)],
            "marker_api": [_record(7, 1, 0, 30)],
            "memory_copy": [_record(1, 3, 91, 95, **copy)],
            "kernel_dispatch": [
                _record(2, 2, 50, 90, dispatch_info=_dispatch(103)),
                _record(2, 0, 99, 98, dispatch_info=_dispatch(102)),
            ],
        },
    }


def _json(*processes, **layout):
    return json.dumps({"rocprofiler-sdk-tool": processes}, **layout).encode()


def _write_tables(folder, save=str.encode):
    for table, text in TABLES.items():
        (folder / f"70_{table}.csv").write_bytes(save(text))
    return folder / "70_kernel_trace.csv"


@pytest.mark.parametrize("layout", [{}, {"indent": 1, "sort_keys": True}])
def test_json(read, any_chunking, layout):
    capture, notices = read(_json(_process(), **layout))
    cpu, gpu = capture.cpu, capture.gpu
    assert cpu.text(cpu.name) == ["step 1", "hipLaunchKernel"]
    assert (cpu.kind.tolist(), cpu.correlation.tolist()) == (
        [CpuKind.ANNOTATION, CpuKind.API],
        [0, 2],
    )
    assert gpu.text(gpu.name) == [GEMM, "MEMORY_COPY_DEVICE_TO_HOST"]
    assert gpu.kind.tolist() == [GpuKind.KERNEL, GpuKind.MEMCPY]
    assert gpu.text(gpu.grid) == ["1024x2x1/256x1x1", ""]
    assert (gpu.start_ns.tolist(), gpu.dur_ns.tolist()) == ([T + 50, T + 91], [40, 4])
    assert (gpu.device.tolist(), gpu.stream.tolist()) == ([1, 1], [5, 5])
    assert (capture.info.devices, capture.info.source.pid) == ((Device(1, "MI350X"),), 70)
    assert capture.info.dropped == notices == {"negative_duration": 1}
    assert "planted" not in repr(capture)


def test_each_process_is_a_capture(tmp_path):
    (tmp_path / "r.json").write_bytes(_json(_process(70), _process(80)))
    assert [c.info.source.pid for c in read_file(tmp_path / "r.json").captures] == [70, 80]


def test_cut_json_keeps_its_whole_records(read):
    capture, notices = read(_json(_process())[:-30])
    assert (len(capture.gpu), notices) == (2, {"truncated": 1})


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: f"My run\n\n{text},,,\n".replace('"Agent ', '"').encode("utf-8-sig"),
        lambda text: text.replace(",", ";").replace("*; ", "*, ").replace('"', "").encode(),
        lambda text: text.replace(str(T + 50), f'"{T + 50:,}"').rstrip().encode(),
        lambda text: text.replace(",1024,", ',"1,024",').replace('",', ' " , ').encode(),
    ],
)
def test_csv_gives_what_json_gives(tmp_path, read, any_chunking, save):
    (capture,), notices = read_file(_write_tables(tmp_path, save))
    assert capture == read(_json(_process()))[0]
    assert [notice.code for notice in notices] == ["negative_duration"]


def test_a_kernel_trace_alone_numbers_gpus_by_agent(read):
    capture, notices = read(TABLES["kernel_trace"].encode()[:-20], "renamed.txt")
    assert (capture.gpu.device.tolist(), len(capture.cpu), notices) == ([3], 0, {"truncated": 1})


def test_a_row_of_totals_is_no_kernel(read):
    totals = f"Total,,2,10,,2,{2 * T},{2 * T + 9},512,2,2,2048,4,2\n"
    capture, notices = read((TABLES["kernel_trace"] + totals).encode(), "k.csv")
    assert (len(capture.gpu), notices["unreadable"]) == (1, 1)


def test_a_companion_points_at_the_kernel_trace(tmp_path):
    _write_tables(tmp_path)
    with pytest.raises(NotATrace, match=r"kernel_trace\.csv"):
        read_file(tmp_path / "70_hip_api_trace.csv")


def test_times_that_a_spreadsheet_rounded_are_refused(read):
    with pytest.raises(InputError, match="scientific notation"):
        read(TABLES["kernel_trace"].replace(str(T + 50), "6.3873E+13").encode(), "k.csv")


def test_the_readers_are_freed_without_the_garbage_collector(read, builders_left):
    read(_json(_process()))
    read(TABLES["kernel_trace"].encode(), "kernel_trace.csv")
    assert builders_left() == 0


@pytest.mark.parametrize(("delimiter", "ending"), [(",", ".0"), (";", ",0"), (";", ",00")])
def test_whole_numbers_saved_with_a_decimal_point(tmp_path, delimiter, ending):
    def save(text):
        text = re.sub(r'(?m)(?<![^,\n])"?(?:Agent )?(\d+)"?(?=,|$)', r"\1@", text)
        cells = csv.reader(text.splitlines())
        csv.writer(saved := io.StringIO(), delimiter=delimiter).writerows(cells)
        return saved.getvalue().replace("@", ending).encode()

    folders = [tmp_path / name for name in ("clean", "saved")]
    for folder, how in zip(folders, (str.encode, save), strict=True):
        folder.mkdir()
        _write_tables(folder, how)
    clean, saved = (next(folder.glob("*kernel_trace.csv")) for folder in folders)
    assert f"{ending}{delimiter}" in saved.read_text()
    assert read_file(saved).captures == read_file(clean).captures


def test_json_with_its_numbers_as_text(read):
    text = _json(_process())
    assert read(re.sub(rb'(?<=": )(\d+)', rb'"\1"', text)) == read(text)
