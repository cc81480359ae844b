// The execution graph around one event: what it waited for, and what waited for it.

const NEAR = { hops: 2, perColumn: 5, width: 176, height: 38, gapX: 72, gapY: 12 };

/** `isFinal` says that no more of the event's neighbours can be loaded. */
function eventDetails(model, event, select, isFinal) {
  const outcome = model.data.strings[model.events.outcome[event]];
  const wasEarlier = outcome === "before_capture";
  const { start_ns, dur_ns, flags, lane } = model.events;
  const notes = [
    model.lanes[lane[event]].name,
    model.op(event) && model.op(event) !== model.name(event) && `in ${model.op(event)}`,
    `starts at ${instant(start_ns[event])}`,
    `takes ${duration(dur_ns[event])}`,
  ];
  return h("div.stack.event",
    h("div",
      h("div.title",
        h("code.clamped", { title: clipped(model.name(event), 2000) }, model.name(event)),
        flags[event] & CRITICAL ? badge("bad", "On the critical path") : null,
        flags[event] & ANCHORED && !wasEarlier ? badge("warn", "Cause not recorded", "The replay holds it at its measured time") : null),
      h("p.muted", notes.filter(Boolean).join(" · ")),
      wasEarlier ? h("p", "It was launched before recording began, so the trace holds no launch or operator for it.")
        : model.data.reasons[outcome] && h("p", `It has no launch. ${model.data.reasons[outcome]}`),
      flags[event] & INCOMPLETE && isFinal ? h("p", "Some of its neighbours were merged into blocks, and are not in this file.") : null),
    dependencyGraph(model, event, select));
}

/** Columns of events by their distance from the chosen one; critical edges are followed first. */
function neighbourhood(model, event) {
  const seen = new Set([event]);
  const walk = (edgesOf, end) => {
    const columns = [[event]];
    while (columns.length <= NEAR.hops) {
      const edges = columns.at(-1).flatMap((i) => edgesOf.get(i) || []);
      edges.sort((a, b) => (model.edges.flags[b] & CRITICAL) - (model.edges.flags[a] & CRITICAL));
      const next = [...new Set(edges.map((edge) => end[edge]))].filter((i) => !seen.has(i)).slice(0, NEAR.perColumn);
      if (!next.length) break;
      next.forEach((i) => seen.add(i));
      columns.push(next.sort((a, b) => model.events.lane[a] - model.events.lane[b]));
    }
    return columns.slice(1);
  };
  const before = walk(model.incoming, model.edges.source).reverse();
  return [...before, [event], ...walk(model.outgoing, model.edges.target)];
}

function dependencyGraph(model, event, select) {
  const columns = neighbourhood(model, event);
  if (columns.length === 1 && (model.events.flags[event] & INCOMPLETE || model.lanes[model.events.lane[event]].gpu)) return null;
  if (columns.length === 1) return h("p.muted", "Dependencies join GPU events, launches and waits. Choose one of those to see them.");
  const places = new Map(columns.flatMap((column, x) => column.map((i, y) =>
    [i, { x: 2 + x * (NEAR.width + NEAR.gapX), y: 2 + y * (NEAR.height + NEAR.gapY) }])));
  const arrows = [...places.keys()].flatMap((i) => model.outgoing.get(i) || []).map((edge) => {
    const [from, to] = [places.get(model.edges.source[edge]), places.get(model.edges.target[edge])];
    return to && to.x - from.x === NEAR.width + NEAR.gapX && dependencyArrow(model, edge, from, to, event);
  });
  const boxes = [...places].map(([i, { x, y }]) => {
    const onkeydown = (key) => key.key === "Enter" && select(i);
    const kind = GPU_KINDS.includes(model.kind(i)) ? model.kind(i) : `event-${model.kind(i)}`;
    return svg(i === event ? "g.node.chosen" : "g.node",
      { transform: `translate(${x} ${y})`, tabindex: 0, role: "button", onclick: () => select(i), onkeydown },
      svg("title", clipped(model.name(i), 500)),
      svg("rect.box", { width: NEAR.width, height: NEAR.height, rx: 5 }),
      svg("rect", { x: 5, y: 6, width: 4, height: NEAR.height - 12, rx: 2, style: { fill: `var(--${kind})` } }),
      svg("text", { x: 15, y: 16 }, clipped(model.shortName(i), 19)),
      svg("text.note", { x: 15, y: 30 }, clipped(`${duration(model.events.dur_ns[i])} · ${model.lanes[model.events.lane[i]].name}`, 27)));
  });
  const width = columns.length * (NEAR.width + NEAR.gapX) - NEAR.gapX + 4;
  const height = Math.max(...columns.map((column) => column.length)) * (NEAR.height + NEAR.gapY) - NEAR.gapY + 4;
  return h("div.scroll", svg("svg.graph", { width, height, role: "group", "aria-label": "Execution graph around the event" }, arrowHeads(), arrows, boxes));
}

function dependencyArrow(model, edge, from, to, chosen) {
  const [x0, y0, x1, y1] = [from.x + NEAR.width, from.y + NEAR.height / 2, to.x - 2, to.y + NEAR.height / 2];
  const flags = model.edges.flags[edge];
  const kind = model.data.edge_kinds[model.edges.kind[edge]].replace("_", " ");
  const d = `M${x0} ${y0}C${x0 + 40} ${y0} ${x1 - 40} ${y1} ${x1} ${y1}`;
  return [
    svg(`path.edge${flags & CRITICAL ? ".critical" : ""}${flags & INFERRED ? ".inferred" : ""}`,
      { d, "marker-end": "url(#arrow)" }, svg("title", flags & INFERRED ? `${kind}, inferred` : kind)),
    // Further out, the labels of edges that cross would cover each other.
    (y0 === y1 || model.edges.source[edge] === chosen || model.edges.target[edge] === chosen) &&
      svg("text.note.on-edge", { x: (x0 + x1) / 2, y: (y0 + y1) / 2 - 5 }, kind),
  ];
}
