// What an alert's card shows of its kind: causes, stacks, and who waits for whom.

const CAUSE_NAMES = {
  host: "Host",
  gc: "Garbage collection",
  checkpoint: "Checkpoint",
  sync: "Synchronisation",
  kernel: "Kernel",
  communication: "Communication",
  copy: "Copy",
  unexplained: "Unexplained",
};
const HISTORY_CAPTIONS = {
  step: "How much longer steps take",
  stall: "Time that the long steps add",
  memory: "Memory in use, as a share of its limit",
};

function evidence(alert) {
  const stacks = alert.stacks.map(({ stack, before_ns, after_ns }) => ({ stack, before: before_ns, value: after_ns }));
  const label = "Host time in a step, by stack";
  return [
    alert.waits.length > 0 ? waitsPart(alert) : isFailure(alert) ? failureParts(alert) : causesPart(alert),
    stacks.length > 0 && evidencePart(label, "Since the onset, against the baseline",
      flameGraph({ id: `alert-${alert.id}`, label, tree: flameTree(stacks) })),
  ];
}

function evidencePart(title, note, ...children) {
  return h("section.evidence", { "aria-label": title }, h("div.card-head", h("h3", title), note && h("div.aside", note)), children);
}

function historyFigure(alert) {
  const caption = HISTORY_CAPTIONS[alert.kind] ?? (!isFailure(alert) && "How much slower, by capture");
  return caption && alert.history.length > 1 && h("figure", h("figcaption", caption), driftChart(alert));
}

function causesPart({ id, causes }) {
  const totalUs = sum(causes.map((cause) => cause.added_us));
  const signed = (us) => (us < 0 ? "−" : "+") + duration(Math.abs(us) * 1000);
  const kind = (cause) => CAUSE_NAMES[cause.kind] ?? cause.kind;
  const name = (cause) => nameCell(cause.kind === "unexplained" ? NOTHING : cause.name, cause.stack.join("\n") || cause.name);
  return causes.length > 0 && evidencePart("Causes", "The time that each adds to a step", table({
    id: `causes-${id}`, label: "Causes", rows: causes,
    columns: [
      { title: "Kind", value: kind, cell: kind },
      { title: "Where", value: (cause) => cause.name, cell: name, wide: true },
      numberColumn("Added", (cause) => cause.added_us, signed),
      numberColumn("Of the change", (cause) => cause.added_us / totalUs, (share) => (share >= 0 ? shareCell(share, "bad") : NOTHING), { minor: true }),
    ],
  }));
}

/** Only the late ranks have their stacks open: the others are only waiting. */
function waitsPart({ id, waits }) {
  const group = (wait) => foldable(`${id} ${wait.ranks_label}`, wait.late,
    [badge(wait.late ? "bad" : "plain", wait.late ? "Late" : "Waiting"), " ",
      h("strong", wait.ranks_label ? `Rank${wait.rank_count > 1 ? "s" : ""} ${clipped(wait.ranks_label, 200)}` : "The job"), " ", h("span.muted", wait.where)],
    frameList(wait.stack));
  return evidencePart("Where the ranks are", "Innermost call last", waits.toSorted((a, b) => a.late - b.late).map(group));
}

function failureParts({ kind, causes }) {
  return causes.filter((cause) => kind === "crash" || cause.stack.length).map((cause) =>
    evidencePart(kind === "crash" ? "How it ended" : "Where it is", cause.stack.length > 0 && "Innermost call last",
      frameList(cause.stack), kind === "crash" && h("code.exception", cause.name)));
}

function frameList(stack) {
  return stack.length ? h("ol.frames", stack.map((frame) => h("li", h("code", frame)))) : h("p.muted", "No stack was seen.");
}

/** By key, so that what someone has opened stays open when the view refreshes. */
const unfolded = new Map();

function foldable(key, open, summary, body) {
  return h("details", { open: unfolded.get(key) ?? open, ontoggle: ({ target }) => unfolded.set(key, target.open) }, h("summary", summary), body);
}
