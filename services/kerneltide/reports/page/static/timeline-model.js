// A timeline's columns, indexed for drawing: rows in time order, and each event's edges.

const CRITICAL = 1;
const ANCHORED = 2;
const INFERRED = 4;
const INCOMPLETE = 8;
const ROW_PX = 18;
const LANE_GAP_PX = 8;

function timelineModel(data) {
  const { events, blocks, edges } = data;
  const lanes = [];
  let height = LANE_GAP_PX;
  for (const lane of data.lanes) {
    const rowPx = lane.gpu && lane.rows < 3 ? ROW_PX + 6 : ROW_PX;
    lanes.push({ ...lane, top: height, rowPx });
    height += lane.rows * rowPx + LANE_GAP_PX;
  }
  const top = (columns, i) => lanes[columns.lane[i]].top + columns.depth[i] * lanes[columns.lane[i]].rowPx;
  // Operators and annotations only enclose the path's steps.
  const isStep = data.kinds.map((kind) => kind !== "op" && kind !== "annotation");
  const critical = events.flags.flatMap((flags, i) => (flags & CRITICAL && isStep[events.kind[i]] ? [i] : []));
  critical.sort((a, b) => events.start_ns[a] - events.start_ns[b]);
  const incoming = new Map();
  const outgoing = new Map();
  const note = (map, event, edge) => (map.has(event) ? map.get(event).push(edge) : map.set(event, [edge]));
  edges.source.forEach((source, edge) => {
    note(outgoing, source, edge);
    note(incoming, edges.target[edge], edge);
  });
  return {
    data, events, blocks, edges, lanes, height, critical, incoming, outgoing,
    // By kind, since the lane that gathers those past the limit can hold both.
    criticalOnGpu: critical.filter((i) => GPU_KINDS.includes(data.kinds[events.kind[i]])),
    rows: rowsOf(events, lanes, top),
    blockRows: rowsOf(blocks, lanes, top),
    top: (i) => top(events, i),
    name: (i) => data.strings[events.name[i]],
    shortName: (i) => (lanes[events.lane[i]].gpu && data.shown_names[events.name[i]]) || data.strings[events.name[i]],
    op: (i) => data.strings[events.op[i]],
    kind: (i) => data.kinds[events.kind[i]],
  };
}

/** Events come sorted by lane, depth and start, so each row is one stretch of them. */
function rowsOf(columns, lanes, top) {
  const rows = [];
  // The latest end so far in each row never falls, so it can be searched where events overlap.
  const reach = new Float64Array(columns.lane.length);
  for (let i = 0; i < reach.length; i++) {
    const isNew = !i || columns.lane[i] !== columns.lane[i - 1] || columns.depth[i] !== columns.depth[i - 1];
    if (isNew) rows.push({ from: i, top: top(columns, i), px: lanes[columns.lane[i]].rowPx, reach });
    reach[i] = Math.max(isNew ? 0 : reach[i - 1], columns.start_ns[i] + columns.dur_ns[i]);
    rows.at(-1).to = i + 1;
  }
  return rows;
}

/** The first event of a row, from `from` on, that ends after `ns`. */
function firstPast(row, ns, from = row.from) {
  let to = row.to;
  while (from < to) {
    const middle = (from + to) >> 1;
    if (row.reach[middle] > ns) to = middle;
    else from = middle + 1;
  }
  return from;
}

/** The event or block under a point, or the first within `slackNs` of it; -1 if there is none. */
function indexAt(rows, columns, y, ns, slackNs) {
  const row = rows.find(({ top, px }) => y >= top && y < top + px);
  if (!row) return -1;
  for (const slack of [0, slackNs]) {
    const i = firstPast(row, ns - slack);
    if (i < row.to && columns.start_ns[i] <= ns + slack) return i;
  }
  return -1;
}

function longestOf(model, indices) {
  return indices.reduce((best, i) => (best < 0 || model.events.dur_ns[i] > model.events.dur_ns[best] ? i : best), -1);
}

/** Marks the strings that are this name or short name, or else those that have the text in them. */
function namesLike({ strings, short_names, shown_names }, text) {
  const names = strings.map((name, i) => [name, short_names[i] || "", shown_names[i] || ""]);
  const exact = names.map((all) => all.includes(text));
  if (exact.includes(true)) return exact;
  return names.map((all) => all.some((own) => own.toLowerCase().includes(text.toLowerCase())));
}

/** Returns {model, events, total}. The events are in time order; the total counts merged ones too. */
function eventsNamed(model, text) {
  const hits = text ? namesLike(model.data, text) : [];
  const events = model.events.name.flatMap((name, i) => (hits[name] ? [i] : []));
  events.sort((a, b) => model.events.start_ns[a] - model.events.start_ns[b]);
  return { model, events, total: events.length + sum(model.data.merged_by_name.filter((_, name) => hits[name])) };
}
