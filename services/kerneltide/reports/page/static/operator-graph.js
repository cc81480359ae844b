// The execution graph folded by operator: a box for each, and an arc for each dependency.

const GRAPH = { row: 38, box: 26, width: 330, arcs: 230 };

function operatorGraph({ nodes, edges }) {
  if (!edges.length) return h("p.empty", "No dependencies between operators were found.");
  const rowOf = new Map(nodes.map((node, row) => [node.name, row]));
  const most = Math.max(...edges.map((edge) => edge.count));
  const arcs = edges.map((edge) => operatorArc(edge, rowOf.get(edge.source), rowOf.get(edge.target), nodes.length, most));

  function focusOn(name) {
    edges.forEach((edge, i) =>
      arcs[i].classList.toggle("faded", name !== null && edge.source !== name && edge.target !== name));
  }

  const largestNs = Math.max(...nodes.map((node) => node.gpu_ns), 1);
  const boxes = nodes.map((node, row) => {
    const [enter, leave] = [() => focusOn(node.name), () => focusOn(null)];
    const place = `translate(${GRAPH.arcs} ${row * GRAPH.row + 2})`;
    return svg("g.node", { transform: place, tabindex: 0, onmouseenter: enter, onfocus: enter, onmouseleave: leave, onblur: leave },
      svg("title", clipped(node.name, 500)),
      svg("rect.box", { width: GRAPH.width, height: GRAPH.box, rx: 5 }),
      svg("rect.weight", { width: (GRAPH.width * node.gpu_ns) / largestNs, height: GRAPH.box, rx: 5 }),
      svg("text", { x: 9, y: 17 }, clipped(node.name, 36)),
      svg("text.figure", { x: GRAPH.width - 8, y: 17 }, duration(node.gpu_ns)));
  });
  const size = { width: GRAPH.width + 2 * GRAPH.arcs, height: nodes.length * GRAPH.row };
  return h("div.stack",
    h("p.muted", "The largest operators, with their GPU time. An arrow leads to work that had to wait for it: " +
      "grey on the same stream, orange across streams or through the host. Thicker is more often."),
    h("div.scroll", svg("svg.graph", { ...size, role: "group", "aria-label": "Execution graph by operator" }, arrowHeads(), arcs, boxes)));
}

/** Edges that lead down run on the right, and those that lead back up on the left. */
function operatorArc(edge, from, to, rows, most) {
  const down = to > from;
  const x = down ? GRAPH.arcs + GRAPH.width : GRAPH.arcs;
  const [y0, y1] = [from * GRAPH.row + (down ? 20 : 10), to * GRAPH.row + (down ? 10 : 20)];
  const reach = (down ? 1 : -1) * (24 + (GRAPH.arcs * 1.15 * Math.abs(to - from)) / Math.max(rows, 8));
  const direct = to === from + 1 && edge.kind === "stream";
  const d = direct
    ? `M${GRAPH.arcs + GRAPH.width / 2} ${from * GRAPH.row + GRAPH.box + 2}V${to * GRAPH.row + 1}`
    : `M${x} ${y0}C${x + reach} ${y0} ${x + reach} ${y1} ${x + (down ? 2 : -2)} ${y1}`;
  return svg(edge.kind === "stream" ? "path.edge" : "path.edge.crossing",
    { d, "stroke-width": 1 + 2 * Math.sqrt(edge.count / most), "marker-end": "url(#arrow)" },
    svg("title", `${clipped(edge.source, 200)} → ${clipped(edge.target, 200)}: ${edge.kind.replace("_", " ")}, ${counted(edge.count, "time")}`));
}

function arrowHeads() {
  const shape = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" };
  return svg("defs", svg("marker", shape, svg("path.head", { d: "M0 0L8 4L0 8z" })));
}
