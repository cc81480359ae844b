"""Names from traces stay text in every format."""

import csv
import json
import zipfile
from html.parser import HTMLParser
from xml.etree import ElementTree

import openpyxl
import pytest
from markdown_it import MarkdownIt

SCRIPT, FORMULA = "<script>alert(1)</script>", "=cmd(|' /C calc'!A0)"
PLAIN = [SCRIPT, FORMULA, "@SUM(1)", "-2+3", "{=1+1}", "<r>&<t></r>", "_x0041_", "a;=1+1"]
PLAIN += ["[x](javascript:alert(1))", "https://example.org/a", '" onmouseover="x', "`a`|**b**\\"]
AWKWARD = ["bell\x07\x1b[2J\nline\uffff", "long" * 10_000 + "a", "long" * 10_000 + "b"]


@pytest.fixture(params=["report", "compare", "sweep"])
def written(request, kt, trace, tmp_path):
    """Writes each format, with the names as kernels, and as labels or folders."""
    for at, folder in enumerate(["=1+1", "<img src=x>"]):
        steps = [dict.fromkeys(PLAIN + AWKWARD, 100 * (at + 1))] * 2
        trace(f"sweep/{folder}/rank0.json", steps, gpu=SCRIPT + folder)
    labels = "--baseline-label", FORMULA, "--test-label", SCRIPT
    args = {
        "report": ["report", "sweep/=1+1"],
        "sweep": ["report", "sweep"],
        "compare": ["compare", "--baseline", "sweep/=1+1", "--test", "sweep/<img src=x>", *labels],
    }[request.param]
    kinds = ("xlsx", "csv", "md", "html", "json")
    ran = kt(*args, "--top", "50", *(f"--output=out.{kind}" for kind in kinds))
    assert not {"\x1b", "\x07"} & set(ran.out)
    return {kind: tmp_path / f"out.{kind}" for kind in kinds}


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.add(data)


def test_names_stay_text(written):
    page = Markup(written["html"].read_text())
    assert set(PLAIN) <= page.texts
    assert not page.tags & {"script", "img", "a", "link", "r"}
    assert not page.attributes & {"src", "href", "onmouseover"}

    rendered = Markup(MarkdownIt("commonmark").enable("table").render(written["md"].read_text()))
    assert set(PLAIN) <= rendered.texts
    assert not rendered.tags & {"script", "img", "a", "code", "em"}

    with written["csv"].open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {f"'{FORMULA}", SCRIPT, "'-2+3", "a;'=1+1"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]

    kernels = json.loads(written["json"].read_text())["sheets"]["Kernels"]
    assert {row["kernel"] for row in kernels} >= set(PLAIN)
    assert len({row["kernel"] for row in kernels}) == len(PLAIN + AWKWARD)

    book = openpyxl.load_workbook(written["xlsx"])
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]
    assert {cell.value.strip() for cell in cells if cell.data_type == "s"} >= set(PLAIN)
    assert book["Overview"]._charts
    with zipfile.ZipFile(written["xlsx"]) as archive:
        for part in archive.namelist():
            texts = ElementTree.fromstring(archive.read(part)).itertext()
            assert max(map(len, texts), default=0) <= 32_767


def test_awkward_names_come_back_from_a_workbook(kt, sheets, trace):
    trace("a.json", [dict.fromkeys(PLAIN + AWKWARD, 100)] * 2)
    kt("report", "a.json", "-o", "a.xlsx")
    changes = sheets("compare", "--baseline", "a.xlsx", "--test", "a.json")["Kernel_Changes"]
    assert [row["change ms"] for row in changes] == [pytest.approx(0)] * len(PLAIN + AWKWARD)


def test_the_workbooks_chart_stacks_each_ranks_time_from_the_top(kt, tracelens, tmp_path):
    for rank in range(2):
        tracelens(f"job/perf_rank{rank}.xlsx", computation=5 + rank)
    kt("report", "job", "-o", "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    (chart,) = book.active._charts

    def values(reference):
        return [cell.value for (cell,) in book["Chart_Data"][reference.partition("!")[2]]]

    assert (chart.barDir, chart.grouping) == ("bar", "stacked")
    assert chart.x_axis.tagname == "catAx"
    assert chart.y_axis.scaling.min == 0
    assert chart.x_axis.scaling.orientation == "maxMin"
    assert values(chart.series[0].cat.strRef.f) == ["rank 0", "rank 1"]
    assert [values(one.val.numRef.f) for one in chart.series] == [
        [5, 6],
        [2, 2],
        [0, 0],
        [1.5, 1.5],
    ]
