// An analysis: what it found, where the time went, and its tables.

const WORTH_A_NOTE = 0.05;

function reportSummary(report, scope) {
  const hasTimeline = sum(Object.values(report.time_ns)) > 0;
  const split = (title, timeNs, kinds) => h("div.split", h("h3", title), shareBar(timeNs, kinds), legend(kinds, timeNs));
  const pathTitle = report.what_if.length ? "Critical path, simulated with the change" : "Critical path";
  const told = (report.advice?.items ?? []).map((item) => item.finding);
  return card("Findings", scope,
    h(hasTimeline ? "div.columns" : "div",
      h("div.stack", report.advice && adviceList(report.advice), findingList(report.findings.filter(({ text }) => !told.includes(text)))),
      hasTimeline && h("div.stack",
        split("GPU time", report.time_ns, TIME_KINDS),
        split(pathTitle, report.critical_path_ns, PATH_KINDS))));
}

/** An item carries the finding that says the same, which is then not listed again. */
function adviceList({ title, items, notes }) {
  const line = (label, text) => text && h("p", h("b", `${label}: `), text);
  return h("section.advice", { "aria-label": "What to fix" },
    h("h3", title),
    items.length > 0 && h("ol.findings", items.map((item) => h("li",
      h("div.advice-head", h("strong", item.title), h("span", `The fix ${item.gain}`), h("span.track", h("i", { style: { width: percent(item.share, 2) } }))),
      h("p", `${item.finding} ${item.evidence}`.trim()),
      line("Code", item.owner),
      line("Fix", item.remedy)))),
    notes.map((note) => h("p.muted", note)));
}

/** `context` is {workload, kernel, ratios, onKernel}; `kernel` is a short name to point out. */
function reportTables(report, context) {
  const guilty = report.kernels.find((row) => row.short_name === context.kernel);
  const asksForOperator = !guilty && report.operators.some((row) => row.short_name === context.kernel);
  const hasKernels = report.kernels.length > 0;
  return tabs("Details", [
    hasKernels && ["Kernels", () => kernelTable(report, context)],
    ["Operators", () => withGraphNote(report, operatorTable(report, context.kernel, guilty?.op))],
    report.stacks && ["Flame graph", () => stacksPanel(report)],
    report.sections?.some(isOfEfficiency) && ["Efficiency", () => efficiencyPanel(report)],
    report.idle.length && ["Idle time", () => idleTable(report)],
    report.path.length && ["Critical path", () => withGraphNote(report, pathTable(report))],
    report.graph.nodes.length && ["Execution graph", () => withGraphNote(report, operatorGraph(report.graph))],
    report.memory && ["Memory", () => memoryPanel(report.memory)],
    report.steps.length && ["Steps", () => stepBars(report)],
    ...(report.sections ?? []).filter((section) => !isOfEfficiency(section)).map((section) => [section.title, () => sectionTable(section)]),
    report.stragglers.length && ["Waiting", () => stragglerTable(report)],
    report.captures.length > 1 && ["Captures", () => captureTable(report.captures, context, report.row_counts.captures)],
    report.warnings.length && [`Warnings (${report.row_counts.warnings})`, () => warningTable(report)],
    report.diagnostics.length && ["About", () => h("div.stack", report.diagnostics.map((text) => h("p", text)))],
  ], asksForOperator && hasKernels ? 1 : 0);
}

/** A view by operator says so where graph launches hide much of the work from it. */
function withGraphNote(report, view) {
  const share = report.graph_launch_ns / sum(report.kernels.map((row) => row.total_ns));
  if (!(share >= WORTH_A_NOTE)) return view;
  const text = `${percent(Math.min(share, 1), 0)} of the GPU time comes from graph launches, which name no operator. ` +
    "To see theirs, give analyze a trace of the graph's capture with --graph-capture.";
  return h("div.stack", h("p.muted", { role: "note" }, text), view);
}

/** Any measure's section, drawn from the kinds of its columns. */
function sectionTable({ title, columns, rows, row_count, notes }) {
  const texts = [...columns.keys()].filter((at) => rows.some((row) => typeof row[at] === "string"));
  const column = ({ kind, head, decimals }, at) => {
    const plain = (cell) => (typeof cell !== "number" ? (cell ? "yes" : "no") : Number.isInteger(cell) ? `${cell}` : cell.toFixed(decimals));
    const amount = (cell) => cell.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
    const formats = { duration, share: percent, fineshare: (cell) => percent(cell, 3), count: whole, bytes, amount };
    const format = texts.includes(at) ? (cell) => nameCell(`${cell}`) : formats[kind] ?? plain;
    return {
      title: `${head}`.replace(/^./, (first) => first.toUpperCase()),
      value: (row) => row[at],
      cell: (row) => (row[at] === null ? NOTHING : format(row[at])),
      number: !texts.includes(at),
      wide: kind === "name" || kind === "kernel",
    };
  };
  const search = texts.length > 0 && ((row) => texts.map((at) => row[at]).join(" "));
  return h("div.stack",
    table({ id: `section ${title}`, label: title, rows, total: row_count, search, columns: columns.map(column) }),
    notes.map((note) => h("p.muted", { role: "note" }, note)));
}

function reportTable(report, id, label, options) {
  return table({ id, label, rows: report[id], total: report.row_counts[id], ...options });
}

/** For text whose end tells it apart, such as a Triton kernel's number. */
function uncutCell(text, fullName = text) {
  return h("span.name.wrapped", { title: clipped(fullName, 2000) }, text);
}

function kernelTable(report, { kernel, ratios = {}, onKernel }) {
  const allNs = sum(report.kernels.map((row) => row.total_ns));
  const ratio = (row) => (Object.hasOwn(ratios, row.short_name) ? ratios[row.short_name] : null);
  const name = (row) => onKernel
    ? h("button.link", { type: "button", onclick: () => onKernel(row) }, uncutCell(row.shown_name, row.name))
    : uncutCell(row.shown_name, row.name);
  const table = reportTable(report, "kernels", "Kernels", {
    search: (row) => `${row.name} ${row.shown_name} ${row.short_name} ${row.op}`,
    marked: (row) => row.short_name === kernel,
    columns: [
      { title: "Kernel", value: (row) => row.shown_name, cell: name, wide: true },
      { title: "Operator", value: (row) => row.op, cell: (row) => (row.op ? operatorCell(report, row.op) : NOTHING), wide: true, minor: true },
      numberColumn("Calls", (row) => row.count, whole, { minor: true }),
      numberColumn("Mean", (row) => row.total_ns / row.count, duration, { minor: true }),
      numberColumn("GPU time", (row) => row.total_ns, duration),
      { title: "Share", value: (row) => row.total_ns, cell: (row) => shareCell(row.total_ns / allNs, row.work), number: true, minor: true },
      report.kernels.some(ratio) && numberColumn("Drift", ratio, changeCell, { hint: "Against the baseline" }),
      report.timed && numberColumn("Halving saves", (row) => row.saved_ns, duration, { minor: true, hint: "Simulated for the largest kernels and added up over the GPUs. The GPU may not allow it." }),
    ],
  });
  return report.savings_warning ? h("div.stack", h("p.muted", { role: "note" }, report.savings_warning), table) : table;
}

function operatorText({ operator_texts }, name) {
  return Object.hasOwn(operator_texts, name) ? operator_texts[name] : name;
}

function operatorCell(report, name) {
  return nameCell(operatorText(report, name));
}

function operatorTable(report, shortName, guiltyName) {
  const time = (title, field, hint, minor) => numberColumn(title, (row) => row[field], (ns) => (ns ? duration(ns) : NOTHING), { hint, minor });
  const onGpu = report.gpu_events > 0;
  return reportTable(report, "operators", "Operators", {
    search: (row) => `${operatorText(report, row.name)} ${row.short_name}`,
    marked: (row) => row.short_name === shortName || row.name === guiltyName,
    empty: "No operators were recorded.",
    columns: [
      { title: "Operator", value: (row) => row.name, cell: (row) => operatorCell(report, row.name), wide: true },
      { title: "Kind", value: (row) => (row.annotation ? "annotation" : "operator"), minor: true },
      numberColumn("Calls", (row) => row.count, whole, { minor: true }),
      onGpu && time("GPU, own", "gpu_ns", "Launched directly by it"),
      onGpu && time("GPU, total", "gpu_inclusive_ns", "With what it calls", true),
      report.timed && time("Host, own", "host_ns", "Without what it calls"),
      report.timed && time("Host, total", "host_inclusive_ns", "With what it calls", true),
    ],
  });
}

function timeColumns(rows, kindOf) {
  const allNs = sum(rows.map((row) => row.total_ns));
  return [
    numberColumn("Time", (row) => row.total_ns, duration),
    { title: "Share", value: (row) => row.total_ns, cell: (row) => shareCell(row.total_ns / allNs, kindOf(row)), number: true, minor: true },
  ];
}

/** The causes as the finding names them, and then split by operator where that adds to them. */
function idleTable(report) {
  const causes = (id, label, title) => reportTable(report, id, label, {
    search: (row) => row.text,
    columns: [
      { title, value: (row) => row.text, cell: (row) => uncutCell(row.text), wide: true },
      numberColumn("Waits", (row) => row.count, whole, { hint: "At least this many, where a cause spans several operators" }),
      ...timeColumns(report[id], () => "idle"),
    ],
  });
  return h("div.stack",
    causes("idle_places", "Causes of idle time", "Cause"),
    report.row_counts.idle > report.row_counts.idle_places && causes("idle", "Idle time by operator", "Cause, by operator"));
}

function pathTable(report) {
  return reportTable(report, "path", "Critical path", {
    search: (row) => `${operatorText(report, row.op)} ${PATH_KINDS[row.kind]}`,
    columns: [
      { title: "Operator", value: (row) => row.op, cell: (row) => operatorCell(report, row.op), wide: true },
      { title: "Kind", value: (row) => PATH_KINDS[row.kind] },
      ...timeColumns(report.path, (row) => row.kind),
    ],
  });
}

function stepBars({ steps, gpu_count }) {
  return breakdownChart("GPU time in each step", steps.map((step, i) => ({
    name: `${step.number >= 0 ? `Step ${step.number}` : `#${i + 1}`}${gpu_count > 1 ? `, GPU ${step.device}` : ""}${step.partial ? " (partial)" : ""}`,
    time_ns: step.time_ns,
  })));
}

function stragglerTable(report) {
  return reportTable(report, "stragglers", "Waiting in collectives", {
    columns: [
      { title: "Rank", value: (row) => row.rank, cell: sourceName },
      { title: "Host", value: (row) => row.host, cell: (row) => nameCell(row.host || NOTHING), wide: true, minor: true },
      { title: "Last to arrive", value: (row) => row.collectives_last, cell: (row) => `${row.collectives_last} of ${row.collectives}`, number: true },
      numberColumn("Made others wait", (row) => row.wait_caused_ns, duration),
      numberColumn("The job lost", (row) => row.lost_ns, duration),
      numberColumn("Waited", (row) => row.waited_ns, duration),
    ],
  });
}

function captureTable(captures, { workload, kernel, current }, total) {
  const timeNs = (row) => Object.fromEntries(Object.keys(TIME_KINDS).map((kind) =>
    [kind, sum(row.gpus.map((gpu) => gpu.time_ns[kind]))]));
  const title = (row) => (row.path ? row.path.split("/").slice(-2).join("/") : moment(row.start_ms));
  const labels = (row) => [...Object.entries(row.labels).map((pair) => pair.join("=")), ...(row.with_stacks ? ["with stacks"] : [])].join(" ");
  const step = stepLength(captures.some((row) => row.gpu_events));
  return table({
    id: "captures", label: "Captures", rows: captures, total,
    search: (row) => `${row.path} ${sourceName(row)} ${row.host} ${labels(row)} ${moment(row.start_ms)}`,
    marked: (row) => row.id === current,
    columns: [
      { title: "Capture", value: title, wide: true,
        cell: (row) => h("a", { href: links.capture(workload, row, kernel) }, nameCell(title(row), row.path || row.id)) },
      { title: "Rank", value: (row) => row.rank, cell: (row) => (row.rank >= 0 ? `${row.rank}` : NOTHING) },
      captures.some((row) => row.path && isDate(row.start_ms)) &&
        { title: "Start", value: (row) => row.start_ms, cell: (row) => moment(row.start_ms), minor: true },
      captures.some(labels) && { title: "Labels", value: labels, cell: (row) => nameCell(labels(row)), wide: true, minor: true },
      { title: "GPU time", value: (row) => timeNs(row).idle, cell: (row) => shareBar(timeNs(row), TIME_KINDS), wide: true, minor: true },
      numberColumn(step.title, (row) => (row.steps ? row.step_ns / row.steps : null), duration, { hint: step.hint }),
      numberColumn("Events", (row) => row.cpu_events + row.gpu_events, whole, { minor: true }),
    ],
  });
}

function warningTable(report) {
  return reportTable(report, "warnings", "Warnings", {
    columns: [
      { title: "Where", value: (row) => row.path, cell: (row) => nameCell(row.path), wide: true },
      { title: "Warning", value: (row) => row.text, cell: (row) => h("span.wrapped", row.text), wide: true },
      numberColumn("Count", (row) => row.count, whole),
    ],
  });
}
