// The flame graph: callers above, callees below, and each frame as wide as its time.

const FLAME_ROW_PX = 19;
const FLAME_MAX_PX = 532;
const FLAME_MIN_PX = 0.6;
/** Callers that stay in sight above a frame that is zoomed into. */
const FLAME_CALLER_ROWS = 2;
const FLAME_HELP = "Arrow keys move, Enter zooms in, Backspace zooms out, 0 shows all and / searches.";
/** By id, so that a view that refreshes keeps its zoom and its search. */
const flameStates = new Map();

/**
 * `tree` is {names, name, parent, value, before?, kind?}: a list of names, and columns with a row for each
 * node. `name` is an index in `names`, and `parent` an earlier node or -1. `value` is the node's own time,
 * without its children's. With `before` the graph is a difference, coloured by the change.
 * Otherwise `kind` is an index in the keys of `kinds`, which is {theme colour: words for the legend}.
 */
function flameGraph({ id, label, tree, kinds, format = duration }) {
  const model = flameModel(tree);
  if (!model.width[0]) return h("p.empty", "No time was recorded.");
  if (!flameStates.has(id)) flameStates.set(id, { zoomed: [], text: "" });
  const state = flameStates.get(id);
  const zoomed = flameFollow(model, state.zoomed);
  const view = { zoomed, selected: zoomed, found: null, fills: Object.keys(kinds ?? { "event-op": "" }) };
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `${label}. ${FLAME_HELP}` });
  const heightPx = model.rows * FLAME_ROW_PX;
  const scroller = h("div.lanes", { style: { height: `${Math.min(heightPx, FLAME_MAX_PX)}px` } },
    h("div", { style: { height: `${heightPx}px` } }, canvas));
  const [tip, details, note] = [h("div.tip", { hidden: true }), h("p.flame-details", { "aria-live": "polite" }), h("span.muted", { role: "status" })];
  const search = h("input", { type: "search", placeholder: "Find a frame", "aria-label": "Find a frame", value: state.text });
  let pending = 0;

  function paint() {
    pending = 0;
    const [width, height, ratio] = [scroller.clientWidth, scroller.clientHeight, devicePixelRatio];
    if (!width) return;
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const context = canvas.getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, 0, -scroller.scrollTop * ratio);
    paintFlame(context, model, Object.assign(view, { width, height, scroll: scroller.scrollTop }));
  }

  const repaint = () => (pending ||= requestAnimationFrame(paint));

  function figures(frames) {
    const [now, before] = [model.total, model.before].map((side) => side && sum(frames.map((frame) => side[frame])));
    if (!model.before) return `${format(now)}, ${percent(now / model.total[0])} of all`;
    const step = `${now < before ? "−" : "+"}${format(Math.abs(now - before))}`;
    return `${format(before)} before, ${format(now)} after: ${step} (${!before ? "new" : !now ? "gone" : change(now / before)})`;
  }

  const words = (frame) => [h("strong", clipped(model.name(frame), 400)), " ", h("span.muted", figures([frame]))];

  function select(frame) {
    if (frame === undefined || frame < 0) return;
    view.selected = frame;
    const inSight = (model.width[frame] / model.width[view.zoomed]) * (view.width ?? Infinity) >= 3 &&
      model.left[frame] < model.left[view.zoomed] + model.width[view.zoomed] && model.left[frame] + model.width[frame] > model.left[view.zoomed];
    if (!inSight) zoom(frame);
    const top = model.depth[frame] * FLAME_ROW_PX;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + FLAME_ROW_PX - scroller.clientHeight), top);
    put(details, words(frame));
    repaint();
  }

  function zoom(frame) {
    if (frame === undefined || frame < 0) return;
    view.zoomed = frame;
    state.zoomed = flamePath(model, frame).map(model.name);
    scroller.scrollTop = (model.depth[frame] - FLAME_CALLER_ROWS) * FLAME_ROW_PX;
    select(frame);
  }

  /** Goes up to the first caller that is wider, since zooming to one as wide would change nothing. */
  function zoomOut() {
    let frame = view.zoomed;
    while (frame > 0 && model.width[frame] === model.width[view.zoomed]) frame = model.parent[frame];
    zoom(frame);
  }

  function mark() {
    state.text = search.value;
    view.found = flameMatches(model, search.value);
    const frames = view.found?.outermost;
    put(note, !frames ? "Click a frame to zoom." : !frames.length ? "Nothing matches the search."
      : `${whole(frames.length)} found: ${figures(frames)}. Enter goes to the next.`);
    repaint();
  }

  function nextMatch(direction) {
    const frames = view.found?.outermost ?? [];
    const at = frames.indexOf(view.zoomed);
    zoom(frames.at(at < 0 ? 0 : (at + direction) % frames.length));
  }

  function sibling(direction) {
    // Past a frame with no siblings, the keys go on to the neighbour of its caller.
    for (let frame = view.selected; frame > 0; frame = model.parent[frame]) {
      const siblings = model.children[model.parent[frame]];
      const next = siblings[siblings.indexOf(frame) + direction];
      if (next !== undefined) return select(next);
    }
  }

  function under({ offsetX, offsetY }) {
    const at = model.left[view.zoomed] + (Math.max(offsetX, 0) / view.width) * model.width[view.zoomed];
    return flameAt(model, Math.floor((offsetY + scroller.scrollTop) / FLAME_ROW_PX), at);
  }

  function hover(event) {
    const frame = under(event);
    tip.hidden = frame < 0;
    canvas.style.cursor = frame < 0 ? "default" : "pointer";
    if (frame < 0) return;
    put(tip, words(frame));
    const left = Math.max(Math.min(event.offsetX + 12, view.width - tip.offsetWidth), 0);
    Object.assign(tip.style, { left: `${left}px`, top: `${event.offsetY + 18}px` });
  }

  const actions = new Map(Object.entries({
    ArrowUp: () => select(model.parent[view.selected]), ArrowDown: () => select(model.children[view.selected][0]),
    ArrowLeft: () => sibling(-1), ArrowRight: () => sibling(1), Enter: () => zoom(view.selected), " ": () => zoom(view.selected),
    Backspace: zoomOut, Escape: () => zoom(0), 0: () => zoom(0), "/": () => search.focus(),
  }));
  canvas.addEventListener("keydown", (key) => {
    const action = !(key.ctrlKey || key.metaKey || key.altKey) && actions.get(key.key);
    if (!action) return;
    key.preventDefault();
    action();
  });
  canvas.addEventListener("pointermove", hover);
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("click", (event) => {
    tip.hidden = true;
    zoom(under(event));
  });
  scroller.addEventListener("scroll", repaint);
  search.addEventListener("input", mark);
  search.addEventListener("keydown", (key) => key.key === "Enter" && nextMatch(key.shiftKey ? -1 : 1));
  drawOnChange(scroller, () => {
    if (view.width === undefined) {
      zoom(view.zoomed);
      // A trainer's callers can fill the view, so it opens where the time begins to divide.
      const hidden = flameTrunk(model) - FLAME_MAX_PX / FLAME_ROW_PX / 2;
      if (!view.zoomed && hidden > FLAME_CALLER_ROWS) scroller.scrollTop = hidden * FLAME_ROW_PX;
    }
    paint();
  });
  mark();
  select(zoomed);

  const used = new Set(tree.kind);
  const keys = model.before ? { "flame-slower": "Slower", "flame-same": "Unchanged", "flame-faster": "Faster" }
    : kinds && Object.fromEntries(Object.entries(kinds).filter((_, kind) => used.has(kind)));
  const button = (text, onclick) => h("button", { type: "button", onclick }, text);
  return h("div.stack.flame", { role: "group", "aria-label": label },
    h("div.toolbar", search, h("span.buttons", button("Zoom out", zoomOut), button("Show all", () => zoom(0))), note),
    h("div.timeline", scroller, tip), details, keys && legend(keys));
}

/** Only frames that are in sight and wide enough are visited, so the cost follows the pixels. */
function paintFlame(context, model, view) {
  const [text, onGpu, same, slower, faster, found] = ["text", "on-gpu", "flame-same", "flame-slower", "flame-faster", "found"].map(colour);
  const fills = view.fills.map(colour);
  const scale = view.width / model.width[view.zoomed];
  context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  context.textBaseline = "middle";
  const waiting = [0];
  while (waiting.length) {
    const frame = waiting.pop();
    const from = (model.left[frame] - model.left[view.zoomed]) * scale;
    const left = Math.max(from, 0);
    const width = Math.min(from + model.width[frame] * scale, view.width) - left;
    const top = model.depth[frame] * FLAME_ROW_PX;
    if (width < FLAME_MIN_PX || top > view.scroll + view.height) continue;
    for (const child of model.children[frame]) waiting.push(child);
    if (top + FLAME_ROW_PX < view.scroll) continue;
    const box = [left, top, width > 2 ? width - 1 : width, FLAME_ROW_PX - 1];
    const kind = model.tree.kind?.[frame - 1] ?? 0;
    const faded = view.found && !view.found.marked[frame];
    const solid = frame > 0 && !model.before && !faded;
    context.fillStyle = solid ? fills[kind] : same;
    context.fillRect(...box);
    if (model.before && !faded) {
      const [now, before] = [model.total[frame], model.before[frame]];
      // Full colour from a change of a half; the root brings out smaller ones.
      context.globalAlpha = Math.min(Math.sqrt((2 * Math.abs(now - before)) / Math.max(now, before)), 1);
      context.fillStyle = now > before ? slower : faster;
      context.fillRect(...box);
      context.globalAlpha = 1;
    }
    if (width > 28) {
      context.fillStyle = solid && !view.fills[kind].startsWith("event-") ? onGpu : text;
      context.fillText(clipped(model.name(frame), Math.floor((width - 6) / 6)), left + 4, top + FLAME_ROW_PX / 2, width - 7);
    }
    if (frame !== view.selected && !view.found?.marked[frame]) continue;
    context.strokeStyle = frame === view.selected ? text : found;
    context.lineWidth = 2;
    context.strokeRect(left + 1, top + 1, Math.max(box[2] - 2, 0), box[3] - 2);
  }
}
