// The timeline's controls: zoom, pan, search and selection.

const TIMELINE_MAX_PX = 440;
const NARROWEST_NS = 100;
const DETAIL_DELAY_MS = 400;
const TIMELINE_LEGEND = {
  computation: "Computation", comm: "Communication", memcpy: "Copy", "event-op": "Operator",
  "event-annotation": "Annotation", "event-launch": "Launch", "event-wait": "Wait", critical: "On the critical path",
  host: "Path is on the host", launch: "Path is launch latency", unexplained: "Path is unexplained",
};

/** Only the colours that this timeline has. */
function timelineLegend({ data, events }) {
  const kinds = [...new Set(events.kind)].map((kind) => data.kinds[kind]);
  const used = [...kinds.map((kind) => (GPU_KINDS.includes(kind) ? kind : `event-${kind}`)), ...(data.path ? ["critical", "host"] : [])];
  used.push(...["launch", "unexplained"].filter((kind) => data.path?.[kind].start_ns.length));
  // A merged block has one kind, and may hide the others until it is zoomed into.
  return Object.fromEntries(Object.entries(TIMELINE_LEGEND).filter(([name]) => data.merged_events || used.includes(name)));
}

/** Returns {element, find}. `loadPart` gets events that were merged: by range, name or neighbour. */
function timeline(data, kernel, loadPart) {
  const everything = timelineModel(data);
  let model = everything;
  const spanNs = Math.max(data.span_ns, NARROWEST_NS);
  const view = { from: 0, to: spanNs, scroll: 0, selected: -1, found: null, onlyCritical: false };
  const help = "Timeline. W and S zoom, A and D pan, 0 shows all, N and P follow the critical path.";
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": help });
  const scroller = h("div.lanes", { style: { height: `${Math.min(model.height + AXIS_PX, TIMELINE_MAX_PX)}px` } },
    h("div", { style: { height: `${model.height + AXIS_PX}px` } }, canvas));
  const [tip, details, note] = [h("div.tip", { hidden: true }), h("div", { "aria-live": "polite" }), h("span.muted")];
  const hint = "Find an event";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint, value: kernel });
  let [frame, detailTimer, searchTimer, asked] = [0, 0, 0, 0];
  // Events go by their id, since the chosen one may be merged in the part that is drawn.
  let chosenId = -1;
  const load = (parameters) => loadPart(parameters).catch((error) => showStatus(error.message));

  function paint() {
    frame = 0;
    const [width, height, ratio] = [scroller.clientWidth, scroller.clientHeight, devicePixelRatio];
    if (!width) return;
    if (width !== view.width || height !== view.height || ratio !== view.ratio) {
      Object.assign(canvas, { width: width * ratio, height: height * ratio });
      Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    }
    Object.assign(view, { width, height, ratio, gutter: width < 600 ? 84 : 128, scroll: scroller.scrollTop });
    view.palette ??= timelinePalette(model);
    const context = canvas.getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    paintTimeline(context, model, view);
    Object.assign(canvas.dataset, { fromNs: Math.round(view.from), toNs: Math.round(view.to) });
  }

  const repaint = () => (frame ||= requestAnimationFrame(paint));

  function show(from, widthNs) {
    widthNs = Math.min(Math.max(widthNs, NARROWEST_NS), spanNs);
    view.from = Math.min(Math.max(from, 0), spanNs - widthNs);
    view.to = view.from + widthNs;
    if (view.from < model.data.from_ns || view.to > model.data.to_ns + NARROWEST_NS) use(everything);
    clearTimeout(detailTimer);
    if (loadPart && model.data.merged_events) detailTimer = setTimeout(loadDetail, DETAIL_DELAY_MS);
    repaint();
  }

  function zoom(factor, share = 0.5) {
    const widthNs = view.to - view.from;
    const nextNs = Math.max(widthNs * factor, NARROWEST_NS);
    show(view.from + (widthNs - nextNs) * share, nextNs);
  }

  async function loadDetail() {
    const [widthNs, turn] = [view.to - view.from, ++asked];
    if (widthNs * 4 > model.data.to_ns - model.data.from_ns) return;
    const range = { from_ns: Math.floor(Math.max(view.from - widthNs / 2, 0)), to_ns: Math.ceil(view.to + widthNs / 2) };
    const part = await load(range);
    if (part && turn === asked && view.from >= part.from_ns && view.to <= range.to_ns) use(timelineModel(part));
  }

  function use(next) {
    model = next;
    view.selected = model.events.id.indexOf(chosenId);
    describe();
  }

  function mark() {
    const text = search.value;
    view.found = eventsNamed(everything, text);
    describe();
    clearTimeout(searchTimer);
    if (!loadPart || view.found.total === view.found.events.length) return;
    searchTimer = setTimeout(async () => {
      const part = await load({ find: text });
      if (part && text === search.value) view.found = eventsNamed(timelineModel(part), text);
      describe();
    }, DETAIL_DELAY_MS);
  }

  function describe() {
    const [{ events, total }, merged] = [view.found, model.data.merged_events];
    const some = events.length < total ? ` of ${whole(events.length)} that are not merged` : "";
    put(note, [
      search.value ? `${whole(total)} found; Enter goes to the next${some}.` : `${counted(data.total_events, "event")}.`,
      merged > 0 && ` ${whole(merged)} short ones are merged into thin blocks${loadPart ? "; zoom in to see them" : ""}.`,
      data.before_capture > 0 && ` ${counted(data.before_capture, "GPU event")} had been launched before recording began.`,
    ]);
    repaint();
  }

  /** `event` is an index in `from`, which need not be the part that is drawn. */
  async function select(event, from = model) {
    const id = (chosenId = from.events.id[event] ?? -1);
    const explain = (own, i) => put(details, i >= 0 && eventDetails(own, i, (next) => goTo(next, false, own), !loadPart));
    view.selected = model.events.id.indexOf(id);
    explain(from, event);
    repaint();
    if (!loadPart || !(from.events.flags[event] & INCOMPLETE)) return;
    const near = await load({ around: id });
    if (near && id === chosenId) explain(timelineModel(near), near.events.id.indexOf(id));
  }

  function goTo(event, zoomIn = true, from = model) {
    if (event === undefined || event < 0) return;
    const [startNs, durNs] = [from.events.start_ns[event], from.events.dur_ns[event]];
    const widthNs = zoomIn ? Math.max(durNs * 12, 20000) : view.to - view.from;
    const top = from.top(event);
    if (top < view.scroll || top > view.scroll + view.height - AXIS_PX - ROW_PX) scroller.scrollTop = top - ROW_PX * 3;
    select(event, from);
    if (zoomIn || startNs > view.to || startNs + durNs < view.from) show(startNs + durNs / 2 - widthNs / 2, widthNs);
  }

  /** Goes to the next or previous of some events of `from`, which are in time order. */
  function step(from, events, direction) {
    const at = events.findIndex((i) => from.events.id[i] === chosenId);
    const inView = Math.max(events.findIndex((i) => from.events.start_ns[i] >= view.from), 0);
    goTo(events.at(at < 0 ? inView : (at + direction) % events.length), true, from);
  }

  const pan = (share) => show(view.from + (view.to - view.from) * share, view.to - view.from);
  const actions = {
    w: () => zoom(0.6), s: () => zoom(1 / 0.6), a: () => pan(-0.2), d: () => pan(0.2), 0: () => show(0, spanNs),
    n: () => step(model, model.critical, 1), p: () => step(model, model.critical, -1), escape: () => select(-1),
  };
  Object.assign(actions, { "+": actions.w, "=": actions.w, "-": actions.s, arrowleft: actions.a, arrowright: actions.d });
  canvas.addEventListener("keydown", (key) => {
    const action = !(key.ctrlKey || key.metaKey || key.altKey) && actions[key.key.toLowerCase()];
    if (!action) return;
    key.preventDefault();
    action();
  });
  followPointer(canvas, tip, view, () => model, { show, zoom, pan, select, goTo });
  scroller.addEventListener("scroll", repaint);
  search.addEventListener("input", mark);
  search.addEventListener("keydown", (key) => key.key === "Enter" && step(view.found.model, view.found.events, key.shiftKey ? -1 : 1));
  drawOnChange(scroller, () => {
    view.palette = null;
    paint();
  });

  function onlyCritical({ target }) {
    view.onlyCritical = target.checked;
    repaint();
  }

  const button = (text, label, onclick) => h("button", { type: "button", "aria-label": label, title: label, onclick }, text);
  const element = card("Timeline", "Drag to pan; Ctrl and scroll, or W and S, to zoom; double-click to go to an event",
    h("div.toolbar", search,
      h("span.buttons", button("+", "Zoom in", actions.w), button("−", "Zoom out", actions.s), button("All", "Show all", actions[0])),
      data.path && h("label", h("input", { type: "checkbox", onchange: onlyCritical }), "Critical path only"), note),
    h("div.timeline", scroller, tip), legend(timelineLegend(everything)), details);
  mark();
  select(longestOf(model, view.found.total ? view.found.events : model.criticalOnGpu));

  function find(name) {
    search.value = name;
    mark();
    goTo(longestOf(everything, view.found.events), true, everything);
    element.scrollIntoView({ block: "nearest" });
  }

  return { element, find };
}
