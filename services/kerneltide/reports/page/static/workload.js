// A workload: its alerts, its ranks side by side, and the analysis of its latest round.

/** More ranks than a table shows at once also get a chart of them all. */
const CHARTED_GPUS = PAGE_ROWS;
/** The API takes no more by their ids. */
const MAX_NAMED_CAPTURES = 32;

function workloadPage(workload, query) {
  // The parts refresh by themselves, so that using one does not hold up the others.
  const overview = sharedForAMoment(() => api("workload", { workload }));
  // A job sends pulses, and may fail, before its first capture.
  const withReport = async (data) => (data.gpus.length ? [await api("report", { workload }), data] : null);
  const report = sharedForAMoment(() => overview().then(withReport));
  const orNothing = (load) => () => load().catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  const ifKnown = (load) => async () => ((await orNothing(overview)()) ? load() : null);
  const steady = steadyOrder();

  function top(data) {
    const size = data.gpus.length > data.sources ? counted(data.gpus.length, "GPU") : counted(data.sources, "rank");
    const note = [size, ...new Set(data.gpus.map((gpu) => gpu.model).filter(Boolean))];
    if (data.watched_share) note.push(`${percent(data.watched_share, 0)} of computation has a baseline`);
    return [
      heading(data.title, [troubleBadge(data.state), simulatedBadge(data.simulated)], note.slice(0, 5).join(" · "), data.gpus.length > 0 && perfettoButton(() => ({ workload }))),
      delayCaution(data.delays),
      workloadAlerts(steady(data.alerts), query),
      agentStatus(data),
      !data.gpus.length && h("p.card.empty", "The log has no recent capture of this workload."),
    ];
  }

  function details([found, { kernel_ratios, with_stacks }]) {
    const parameters = found.captures.length > MAX_NAMED_CAPTURES
      ? { workload, round: found.captures[0].round_id }
      : { workload, capture: found.captures.map(({ id }) => id).join(), at: Math.max(...found.captures.map((c) => c.logged_ms)) };
    return [
      !found.stacks && with_stacks && stacksLink(workload, with_stacks),
      reportTables(found, { workload, kernel: query.kernel, ratios: kernel_ratios }),
      canAskWhatIf(found) && whatIf(found, parameters, query.kernel),
    ];
  }

  return [
    loaded(overview, top, { refresh: true }),
    loaded(ifKnown(report), (data) => data && reportSummary(data[0], reportScope(...data)), { refresh: true }),
    loaded(orNothing(overview), (data) => data && [rankCard(data, query), trendCard(data)], { refresh: true }),
    loaded(orNothing(report), (data) => data && details(data), { refresh: "until used", outdated: oldRound }),
  ];
}

function agentStatus({ not_captured = [], cut_short = [] }) {
  const who = ({ sources, ranks, hosts }) => `${ranks ? `Rank${sources > 1 ? "s" : ""} ${clipped(ranks, 60)}` : "The job"} on ${hosts}`;
  const line = (subject, text) => h("li", h("b", `${subject}: `), text);
  return [
    not_captured.length > 0 && card("Not being captured", null, h("ul.findings", not_captured.map((row) => line(who(row), row.text)))),
    cut_short.length > 0 && card("Captures cut short", "Since the simulator started", h("ul.findings", cut_short.map((row) => line(counted(row.count, "capture"), row.text)))),
  ];
}

/** Says so if the tables that someone is using are no longer those of the latest round. */
function oldRound(shown, latest) {
  const ids = (data) => data?.[0].captures.map(({ id }) => id).join();
  return shown && ids(shown) !== ids(latest) && `These tables are from an earlier round, at ${moment(shown[0].captures[0].start_ms)}.`;
}

/** Parts of a page that need the same view get it from one request. */
function sharedForAMoment(load) {
  let [latest, until] = [null, 0];
  return () => {
    if (performance.now() >= until) {
      until = Infinity;
      latest = load();
      latest.then(() => (until = performance.now() + REFRESH_MS / 2), () => (until = 0));
    }
    return latest;
  };
}

function canAskWhatIf(report) {
  return !OFFLINE && report.timed && report.kernels.length > 0;
}

function reportScope(report, { sources }) {
  const count = report.row_counts.captures;
  const missing = report.missing_ranks ? `; missing: rank${/\D/.test(report.missing_ranks) ? "s" : ""} ${clipped(report.missing_ranks, 60)}` : "";
  if (OFFLINE) return `Over ${counted(count, "capture")}${missing}`;
  const ranks = count < sources ? `${count} of ${counted(sources, "rank")}` : counted(count, "rank");
  const compared = report.compared_ranks > count ? `; waiting compared over ${whole(report.compared_ranks)}` : "";
  return `Latest round, ${moment(report.captures[0].start_ms)}, ${ranks}${compared}`;
}

function rankCard({ name, gpus, alerts }, query) {
  if (!gpus.length) return null;
  const total = (row) => sum(Object.values(row.time_ns || {}));
  const share = (kind) => (row) => (total(row) ? row.time_ns[kind] / total(row) : null);
  const alerted = (row) => alerts.some((alert) => firesOn(alert, row));
  const link = (row) => h("span.named",
    h("a", { href: links.rank(name, row, query.kernel) }, clipped(sourceName(row), 30)),
    alerted(row) && h("span.dot", { role: "img", "aria-label": "has an alert", title: "Has an alert" }));
  const gpu = (row) => [row.host, row.device !== null && `GPU ${row.device}`].filter(Boolean).join(" · ");
  const bar = (row) => ({ name: `${sourceName(row)} · ${gpu(row)}`, tick: clipped(sourceName(row), 12), time_ns: row.time_ns });
  const timed = gpus.filter(total);
  const step = stepLength(timed.length);
  const ratio = (title, field, hint) => gpus.some((row) => row[field]) && numberColumn(title, (row) => row[field], changeCell, { hint, minor: true });
  return card(timed.length ? "GPU time by rank" : "Ranks", timed.length > 0 && legend(TIME_KINDS),
    timed.length > CHARTED_GPUS && breakdownChart("GPU time of every rank", timed.map(bar), false),
    table({
      id: "ranks", label: "Ranks", rows: gpus,
      search: gpus.length > PAGE_ROWS && ((row) => `${sourceName(row)} ${row.host} ${row.model}`),
      marked: (row) => inRanks(query.rank, row.rank),
      columns: [
        { title: "Rank", value: (row) => row.rank, cell: link },
        { title: "GPU", value: gpu, cell: (row) => nameCell(clipped(gpu(row), 40), `${gpu(row)} ${row.model || ""}`), minor: true },
        { title: OFFLINE ? "All captures" : "Latest capture", value: share("computation"), cell: (row) => shareBar(row.time_ns, TIME_KINDS), wide: true },
        numberColumn("Comm", share("exposed_comm"), percent, { minor: true, hint: "Exposed communication" }),
        numberColumn("Idle", share("idle"), percent),
        gpus.some((row) => row.step_ns) && numberColumn(step.title, (row) => row.step_ns, duration, { minor: true, hint: step.hint }),
        ratio("GPU drift", "drift_ratio", "Its typical kernel against its own baseline"),
        ratio("Peers", "peer_ratio", "Its typical kernel against the other ranks"),
      ],
    }));
}

function trendCard({ trend, alerts, sources, gpus }) {
  const lines = trend.map((own) => ({ name: sourceName(own), points: own.step_ns })).filter(({ points }) => points.length > 2);
  const onsetsMs = alerts.filter((alert) => !alert.resolved_ms).map((alert) => alert.onset_ms);
  const note = lines.length < sources ? `${lines.length} of ${counted(sources, "rank")}, by capture` : "By capture";
  const title = gpus.some((row) => row.time_ns) ? "GPU span of a step" : "Step time";
  return lines.length > 0 && card(title, note, stepTrendChart(title, lines, onsetsMs.slice(0, 5)));
}
