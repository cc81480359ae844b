// A rank, which opens at its latest capture, and a capture.

function rankPage(workload, rank, query) {
  return loaded(() => api("rank", { workload, rank, host: query.host }), ({ captures }) => {
    const onGpu = ({ gpus }) => gpus.some(({ device }) => `${device}` === query.gpu);
    const { id, logged_ms } = captures.findLast(onGpu) || captures.at(-1);
    return capturePage(workload, id, { ...query, at: logged_ms || undefined }, id === captures.at(-1).id);
  });
}

/** `wasLatest` holds even if another capture arrives while this one loads. */
function capturePage(workload, capture, query, wasLatest = false) {
  const parameters = { workload, capture, at: query.at };
  // An old capture is worth showing even when its rank or its workload has gone.
  const optional = (view, own) => api(view, own).catch(() => null);

  async function load() {
    const report = await api("report", parameters);
    const { rank, host } = report.captures[0];
    return [report, ...(await Promise.all([optional("workload", { workload }), optional("rank", { workload, rank, host })]))];
  }

  return loaded(load, ([report, overview, source]) => {
    const [shown] = report.captures;
    const devices = ({ gpus }) => gpus.map(({ device }) => device).join();
    const siblings = (source?.captures || []).filter((other) => shown.rank >= 0 || devices(other) === devices(shown));
    const alerts = (overview?.alerts || []).filter((alert) => firesOn(alert, shown));
    let findInTimeline;
    const drawn = (data) => {
      const made = timeline(data, query.kernel, !OFFLINE && ((part) => api("timeline", { ...parameters, ...part })));
      findInTimeline = made.find;
      return made.element;
    };
    const onKernel = report.timed && ((row) => findInTimeline?.(row.shown_name));
    showTrail([
      [workload, links.workload(workload, { kernel: query.kernel })],
      (shown.rank >= 0 || shown.host) && [sourceName(shown), links.rank(workload, { ...shown, device: shown.gpus[0]?.device }, query.kernel)],
      [`Capture ${shown.id.slice(0, 7)}`, links.capture(workload, shown, query.kernel)],
    ].filter(Boolean));
    return [
      captureHeading(shown, siblings, parameters, query.kernel, report.timed),
      alerts.length > 0 && h("section.card.slim", { "aria-label": "Alerts" }, h("div.alert-lines", alerts.map((alert) => alertLine([alert])))),
      reportSummary(report, "In this capture"),
      report.timed && loaded(() => api("timeline", parameters), drawn),
      reportTables(report, { workload, kernel: query.kernel, onKernel, ratios: wasLatest || shown.id === siblings.at(-1)?.id ? overview?.kernel_ratios : {} }),
      canAskWhatIf(report) && whatIf(report, parameters, query.kernel),
      siblings.length > 1 && card("Captures of this rank", "The latest first",
        captureTable(siblings.toReversed(), { workload, kernel: query.kernel, current: capture })),
    ];
  });
}

function captureHeading(shown, siblings, parameters, kernel, timed) {
  const at = siblings.findIndex(({ id }) => id === shown.id);
  const neighbour = (text, other) => at >= 0 && other && h("a.button", { href: links.capture(parameters.workload, other, kernel) }, text);
  const note = [
    shown.path,
    shown.host,
    shown.gpus.length > 0 && `GPU ${shown.gpus.map(({ device }) => device).join(", ")}`,
    ...new Set(shown.gpus.map((gpu) => gpu.model)),
    timed && `${duration(shown.duration_ns)}${isDate(shown.start_ms) ? ` at ${moment(shown.start_ms)}` : ""}`,
    ...Object.entries(shown.labels).map((pair) => pair.join("=")),
  ];
  return heading(shown.rank >= 0 ? sourceName(shown) : shown.path.split("/").at(-1) || shown.host || "Capture",
    simulatedBadge(shown.simulated), note.filter(Boolean).join(" · "),
    neighbour("‹ Earlier", siblings[at - 1]), neighbour("Later ›", siblings[at + 1]),
    timed && perfettoButton(() => (OFFLINE ? { workload: parameters.workload } : parameters)));
}
