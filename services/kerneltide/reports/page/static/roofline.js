// The roofline chart: each operator's rate against its arithmetic per byte, under the GPU's peaks.

/** The rest share the last colour. */
const FAMILY_COLOURS = ["gemm", "attention", "convolution", "elementwise", "softmax", "normalization", "reduction"];

function rate(number) {
  return number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

function pointText(point) {
  const reached = point.bound && `${percent(point.of_peak)} of the roofline, ${point.bound}-bound`;
  return [
    `${clipped(point.op, 70)} in ${point.dtype}`,
    clipped(point.shapes, 70),
    `${duration(point.time_ns)}, ${rate(point.tflops)} TFLOP/s, ${rate(point.gb_per_s)} GB/s`,
    reached,
  ].filter(Boolean).map(chartText).join("<br>");
}

function rooflineChart({ points, roofs }) {
  const ridge = (roof) => (roof.tflops * 1000) / roof.gb_per_s;
  const across = [...points.map((point) => point.flops_per_byte), ...roofs.map(ridge)];
  const [left, right] = [Math.min(...across) / 2, Math.max(...across) * 3];
  const longestNs = Math.max(...points.map((point) => point.time_ns));
  const logAxis = (text) => ({ type: "log", dtick: 1, tickformat: ",~r", showgrid: true, title: { text, standoff: 8 } });
  const roofLine = (roof, i) => ({
    x: [left, ridge(roof), right],
    y: [(left * roof.gb_per_s) / 1000, roof.tflops, roof.tflops],
    name: chartText(`${clipped(roof.name, 40)}: ${rate(roof.tflops)} TFLOP/s, ${rate(roof.gb_per_s)} GB/s`),
    mode: "lines",
    hoverinfo: "skip",
    line: { color: colour("text"), width: 1.5, dash: ["solid", "dash", "dot", "dashdot"][i % 4] },
  });
  const markers = (family) => {
    const own = points.filter((point) => point.family === family);
    const at = FAMILY_COLOURS.indexOf(family);
    return {
      x: own.map((point) => point.flops_per_byte),
      y: own.map((point) => point.tflops),
      hovertext: own.map(pointText),
      hoverinfo: "text",
      name: chartText(family),
      mode: "markers",
      cliponaxis: false,
      marker: {
        size: own.map((point) => 5 + 25 * Math.sqrt(point.time_ns / longestNs)),
        color: colour(`series-${at < 0 ? FAMILY_COLOURS.length : at}`),
        opacity: 0.75,
        line: { color: colour("card"), width: 1 },
      },
    };
  };
  const element = chart("Roofline", () => ({
    traces: [...roofs.map(roofLine), ...[...new Set(points.map((point) => point.family))].map(markers)],
    layout: {
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant" },
      hovermode: "closest",
      xaxis: { ...logAxis("FLOPs per byte"), range: [left, right].map(Math.log10) },
      yaxis: { ...logAxis("TFLOP/s"), fixedrange: false },
    },
  }));
  element.classList.add("roofline");
  return element;
}

/** The chart, then the operators' table and the utilisation. */
function efficiencyPanel(report) {
  const { roofline } = report;
  const cut = roofline.point_count > roofline.points.length ? ` Only the ${roofline.points.length} that take the most time are drawn.` : "";
  const reading = roofline.roofs.length
    ? "The line is the most that the GPU can do: memory limits its slope, and arithmetic its top. "
    : "No peak is known, so there is no roof. ";
  return h("div.stack",
    roofline.points.length > 0 && [
      rooflineChart(roofline),
      h("p.muted", `${reading}Each circle is an operator with one set of shapes; a larger one takes more time.${cut}`),
    ],
    report.sections.filter(isOfEfficiency).map((section) => [h("h3", section.title), sectionTable(section)]));
}

function isOfEfficiency(section) {
  return section.name === "efficiency" || section.name === "step_flops";
}
