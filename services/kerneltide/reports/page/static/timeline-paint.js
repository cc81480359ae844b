// Paints a timeline. The cost follows the pixels on the screen, not the events in the capture.

const AXIS_PX = 40;
const LABEL_MIN_PX = 34;
const GPU_KINDS = ["computation", "comm", "memcpy"];
const MAX_ARROWS = 200;

function timelinePalette(model) {
  const names = ["text", "muted", "grid", "line", "card", "sunken", "critical", "host", "launch", "unexplained", "on-gpu", "found"];
  const palette = Object.fromEntries(names.map((name) => [name, colour(name)]));
  palette.fills = model.data.kinds.map((kind) => colour(GPU_KINDS.includes(kind) ? kind : `event-${kind}`));
  palette.inks = model.data.kinds.map((kind) => palette[GPU_KINDS.includes(kind) ? "on-gpu" : "text"]);
  palette.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  return palette;
}

/** `view` is {from, to, width, height, gutter, scroll, selected, found, onlyCritical, palette}. */
function paintTimeline(context, model, view) {
  const scale = (view.width - view.gutter) / (view.to - view.from);
  const x = (ns) => view.gutter + (ns - view.from) * scale;
  const visible = (row) => row.top + row.px > view.scroll && row.top < view.scroll + view.height;
  context.clearRect(0, 0, view.width, view.height);
  context.font = view.palette.font;
  context.textBaseline = "middle";
  context.save();
  context.beginPath();
  context.rect(0, AXIS_PX, view.width, view.height);
  context.clip();
  context.translate(0, AXIS_PX - view.scroll);
  paintLanes(context, model, view);
  context.beginPath();
  context.rect(view.gutter, view.scroll, view.width, view.height);
  context.clip();
  for (const row of model.blockRows.filter(visible)) paintBlocks(context, model, view, row, x);
  for (const row of model.rows.filter(visible)) paintRow(context, model, view, row, x, scale);
  paintFound(context, view.found.model, view, x);
  if (view.selected >= 0) paintSelection(context, model, view, x);
  context.restore();
  paintAxis(context, view, x);
  paintCriticalStrip(context, model, view, x);
}

function paintLanes(context, model, view) {
  model.lanes.forEach((lane, i) => {
    context.fillStyle = view.palette.sunken;
    if (i % 2 === 0) context.fillRect(0, lane.top - LANE_GAP_PX / 2, view.width, lane.rows * lane.rowPx + LANE_GAP_PX);
    context.fillStyle = lane.gpu ? view.palette.text : view.palette.muted;
    context.fillText(clipped(lane.name, 20), 8, Math.max(lane.top, Math.min(view.scroll, lane.top + (lane.rows - 1) * lane.rowPx)) + lane.rowPx / 2, view.gutter - 14);
  });
}

function paintRow(context, model, view, row, x, scale) {
  const { start_ns, dur_ns, kind, flags } = model.events;
  const { fills, inks, critical } = view.palette;
  for (let i = firstPast(row, view.from); i < row.to && start_ns[i] < view.to;) {
    const left = Math.max(x(start_ns[i]), view.gutter);
    const width = Math.max(Math.min(x(start_ns[i] + dur_ns[i]), view.width) - left, 1);
    const isCritical = flags[i] & CRITICAL;
    context.globalAlpha = view.onlyCritical && !isCritical ? 0.22 : 1;
    context.fillStyle = fills[kind[i]];
    context.fillRect(left, row.top, width > 3 ? width - 1 : width, row.px - 1);
    if (width > LABEL_MIN_PX) {
      context.fillStyle = inks[kind[i]];
      context.fillText(clipped(model.shortName(i), Math.floor((width - 6) / 6.4)), left + 4, row.top + row.px / 2 - 1, width - 7);
    }
    if (isCritical) {
      context.fillStyle = critical;
      context.fillRect(left, row.top + row.px - 3.5, width, 2.5);
    }
    // Whatever else ends within this pixel would only be painted over.
    i = width > 1 ? i + 1 : firstPast(row, view.from + (left + 1 - view.gutter) / scale, i + 1);
  }
  context.globalAlpha = 1;
}

function paintBlocks(context, model, view, row, x) {
  const { start_ns, dur_ns, busy_ns, kind } = model.blocks;
  for (let i = firstPast(row, view.from); i < row.to && start_ns[i] < view.to; i++) {
    const left = Math.max(x(start_ns[i]), view.gutter);
    context.globalAlpha = Math.min(0.25 + busy_ns[i] / (dur_ns[i] || 1), 1) * (view.onlyCritical ? 0.22 : 0.8);
    context.fillStyle = view.palette.fills[kind[i]];
    context.fillRect(left, row.top + 3, Math.max(Math.min(x(start_ns[i] + dur_ns[i]), view.width) - left, 1), row.px - 7);
  }
  context.globalAlpha = 1;
}

function paintFound(context, model, view, x) {
  const { start_ns, dur_ns } = model.events;
  const painted = new Map();
  context.strokeStyle = view.palette.found;
  context.lineWidth = 2;
  for (const i of view.found.events) {
    if (start_ns[i] > view.to) break;
    const [left, right, top] = [x(start_ns[i]), x(start_ns[i] + dur_ns[i]), model.top(i)];
    if (right < (painted.get(top) ?? view.gutter)) continue;
    painted.set(top, right + 2);
    const from = Math.max(left, view.gutter - 4);
    context.strokeRect(from, top, Math.min(right, view.width + 4) - from, model.lanes[model.events.lane[i]].rowPx - 1);
  }
}

function paintSelection(context, model, view, x) {
  const { start_ns, dur_ns, lane } = model.events;
  const middle = (i) => model.top(i) + model.lanes[lane[i]].rowPx / 2;
  const near = (ns) => Math.max(Math.min(x(ns), 1e5), -1e5);
  const chosen = view.selected;
  context.strokeStyle = context.fillStyle = view.palette.text;
  context.lineWidth = 2;
  const left = near(start_ns[chosen]);
  context.strokeRect(left, model.top(chosen) - 1, near(start_ns[chosen] + dur_ns[chosen]) - left, model.lanes[lane[chosen]].rowPx + 1);
  context.lineWidth = 1;
  for (const edge of [...(model.incoming.get(chosen) || []), ...(model.outgoing.get(chosen) || [])].slice(0, MAX_ARROWS)) {
    const [source, target] = [model.edges.source[edge], model.edges.target[edge]];
    if (lane[source] === lane[target]) continue;
    // GPU work holds back a call's return, and anything else a start.
    const returns = model.lanes[lane[source]].gpu && !model.lanes[lane[target]].gpu;
    const arrivesNs = start_ns[target] + (returns ? dur_ns[target] : 0);
    const [x0, x1] = [near(Math.min(start_ns[source] + dur_ns[source], arrivesNs)), near(arrivesNs)];
    context.beginPath();
    context.moveTo(x0, middle(source));
    context.bezierCurveTo((x0 + x1) / 2, middle(source), (x0 + x1) / 2, middle(target), x1, middle(target));
    context.stroke();
    context.fillRect(x1 - 2, middle(target) - 2, 4, 4);
  }
}

function paintAxis(context, view, x) {
  const rough = ((view.to - view.from) * 110) / (view.width - view.gutter);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((times) => times * power >= rough) * power, 1);
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]].find(([, ns]) => view.to >= ns * 2) || ["ns", 1];
  const digits = Math.max(Math.ceil(Math.log10(size / step) - 1e-9), 0);
  for (let ns = Math.ceil(view.from / step) * step; ns < view.to; ns += step) {
    context.fillStyle = view.palette.line;
    context.fillRect(x(ns), 4, 1, 16);
    context.fillStyle = view.palette.muted;
    if (x(ns) < view.width - 56) context.fillText(`${(ns / size).toFixed(digits)} ${unit}`, x(ns) + 5, 12);
  }
}

/** One strip above the lanes: the path's GPU work, launch latency and unexplained waits, on the host's colour. */
function paintCriticalStrip(context, model, view, x) {
  const path = model.data.path;
  if (!path) return;
  context.fillStyle = view.palette.critical;
  context.fillText("Critical path", 8, 29, view.gutter - 14);
  const fill = (style, fromNs, toNs) => {
    const left = Math.max(x(fromNs), view.gutter);
    const right = Math.max(Math.min(x(toNs), view.width), left + 1);
    context.fillStyle = style;
    context.fillRect(left, 24, right - left, 10);
    return right;
  };
  if (path.to_ns < view.from || path.from_ns > view.to) return;
  fill(view.palette.host, path.from_ns, path.to_ns);
  for (const kind of ["launch", "unexplained"]) {
    const { start_ns, dur_ns } = path[kind];
    start_ns.forEach((fromNs, i) => {
      const toNs = fromNs + dur_ns[i];
      if (toNs > view.from && fromNs < view.to && x(toNs) - x(fromNs) > 0.5) fill(view.palette[kind], fromNs, toNs);
    });
  }
  const { blocks, events } = model;
  for (let i = 0; i < blocks.lane.length; i++) {
    const endNs = blocks.start_ns[i] + blocks.dur_ns[i];
    if (!blocks.critical_ns[i] || !GPU_KINDS.includes(model.data.kinds[blocks.kind[i]]) || endNs < view.from) continue;
    context.globalAlpha = Math.min(blocks.critical_ns[i] / blocks.dur_ns[i], 1);
    fill(view.palette.fills[blocks.kind[i]], blocks.start_ns[i], endNs);
  }
  context.globalAlpha = 1;
  let painted = view.gutter;
  for (const i of model.criticalOnGpu) {
    const endNs = events.start_ns[i] + events.dur_ns[i];
    if (events.start_ns[i] > view.to) break;
    if (x(endNs) >= painted) painted = fill(view.palette.fills[events.kind[i]], events.start_ns[i], endNs);
  }
}
