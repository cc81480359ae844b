"""The roofline chart, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.efficiency.traces import BF16, call, traced
from tests.support.pages import column, opened, settle

TRACES = "chart => chart.data.map(({name, mode, x, y}) => ({name, mode, x, y}))"
MARKUP = '<a href="/x">%{y}</a><img src=x>'


def open_tab(page):
    settle(page)
    page.get_by_role("tab", name="Efficiency").click()
    settle(page)
    return page.get_by_role("img", name="Roofline")


def hover(page, chart, index):
    chart.scroll_into_view_if_needed()
    chart.locator(".scatterlayer .point").nth(index).hover(force=True)
    return page.locator(".hoverlayer")


def test_qwens_operators_lie_under_the_h100s_roof(shared, kt, tmp_path, browser):
    trace = shared / "traces/kineto/h100-qwen.json.gz"
    (gpu,) = kt("analyze", trace, "--format", "json", "--html", "page.html").json["gpus"]
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        chart = open_tab(page)
        roof, *others = chart.evaluate(TRACES)
        assert roof["name"] == "H100 SXM bf16: 989 TFLOP/s, 3,350 GB/s"
        assert (roof["x"][1], roof["y"][1]) == pytest.approx((989 / 3.35, 989))
        families = {trace["name"]: trace for trace in others if trace["mode"] == "markers"}
        gemms = [row for row in gpu["efficiency"] if row["family"] == "gemm"]
        assert families["gemm"]["x"] == pytest.approx([r["flops"] / r["bytes"] for r in gemms])
        assert families["gemm"]["y"] == pytest.approx([r["tflops"] for r in gemms])
        points = [p for one in families.values() for p in zip(one["x"], one["y"], strict=True)]
        assert all(y <= min(989, 3.35 * x) for x, y in points)
        expect(chart.locator(".scatterlayer .point")).to_have_count(len(points))
        # 579 of 989 TFLOP/s is 58.55%.
        reached = re.compile(r"579 TFLOP/s.*58\.[56]% of the roofline, compute-bound")
        expect(hover(page, chart, 1)).to_contain_text(reached)
        table = page.get_by_role("table").filter(has_text="Of roofline")
        assert column(page, table.get_attribute("aria-label"), "Of roofline")[0] == "61.7%"
        expect(page.get_by_role("tabpanel")).to_contain_text("Formulas cover 69.9%")
        expect(page.get_by_role("tabpanel")).to_contain_text("all captured time")


def test_an_unknown_gpu_has_no_roof_and_names_stay_text(kt, tmp_path, browser):
    formula = f"[[efficiency.operators]]\nname = {json.dumps(MARKUP)}\nflops = 'numel(0)'\n"
    (tmp_path / "kerneltide.toml").write_text(formula)
    trace = traced(tmp_path, [call(MARKUP, BF16(512, 512))], gpu=MARKUP)
    kt("analyze", trace, "--html", "page.html")
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        chart = open_tab(page)
        assert [trace["mode"] for trace in chart.evaluate(TRACES)] == ["markers"]
        expect(hover(page, chart, 0)).to_contain_text(MARKUP)
        expect(page.get_by_role("tabpanel")).to_contain_text(f"No peak is known for {MARKUP}")
        expect(page.get_by_role("tabpanel").locator("a, img")).to_have_count(0)
