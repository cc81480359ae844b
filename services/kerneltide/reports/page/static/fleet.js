// The fleet: what is wrong anywhere, and every workload.

const STATES = {
  running: ["good", "Running"],
  recent: ["plain", "Recent"],
  ended: ["plain", "Ended"],
  silent: ["warn", "No data", "Its agents did not say that it had ended"],
  hung: ["bad", "Hung"],
  crashed: ["bad", "Crashed"],
};

/** These states are shown even beside alerts. */
function troubleBadge(state) {
  return ["hung", "crashed", ...(OFFLINE ? [] : ["silent"])].includes(state) && badge(...STATES[state]);
}

function fleetPage() {
  const steady = steadyOrder();
  return loaded(() => api("fleet"), ({ workloads, alerts, earlier_alerts: earlier, delays }) => {
    if (!workloads.length) return [delayCaution(delays), noWorkloads()];
    const running = workloads.filter((workload) => !["ended", "crashed", "silent"].includes(workload.state));
    const note = `${counted(workloads.length, "workload")}, ${counted(sum(running.map((w) => w.sources)), "rank")}`;
    const firing = incidentsOf(steady(alerts));
    const over = incidentsOf(earlier.filter(({ incident }) => !alerts.some((alert) => alert.incident === incident)));
    return [
      heading("Fleet", null, note, !OFFLINE && h("a", { href: "#/usage" }, "Where the GPU hours go")),
      delayCaution(delays),
      card("Alerts", alerts.length > 0 && alertTotal(workloads, firing.length), alerts.length
        ? alertLines("firing", firing)
        : h("p.calm", "No alert is firing.")),
      card("Workloads", legend(TIME_KINDS), workloadTable(workloads)),
      over.length > 0 && card("Earlier alerts", `The latest ${whole(over.length)}`, alertLines("earlier", over)),
    ];
  }, { refresh: true });
}

function notCapturedBadge({ reason, text, sources }, total) {
  const part = sources < total ? `${whole(sources)} of ${whole(total)} not` : "Not";
  return badge("warn", `${part} captured: ${reason.replaceAll("_", " ")}`, text);
}

function alertTotal(workloads, shown) {
  const [pages, notices] = ["pages", "notices"].map((key) => sum(workloads.map((workload) => workload[key])));
  const total = [pages && counted(pages, "alert"), notices && counted(notices, "notice")].filter(Boolean).join(" and ");
  return shown < pages + notices ? `${total}; the ${whole(shown)} costliest are shown` : total;
}

function delayCaution(delays) {
  return delays?.length > 0 && caution(`${delays.join(" ")} What you see may be out of date.`);
}

function noWorkloads() {
  return h("section.card.empty",
    h("h1", "No captures yet"),
    OFFLINE ? h("p", "The analysis found nothing to show.") : [
      h("p", "They appear here within seconds of being published."),
      h("p", h("code.command", "kerneltide agent TRACES --workload NAME")),
      h("p", "To look around with a simulated job, start ", h("code", "kerneltide run --demo"), "."),
    ]);
}

function workloadTable(workloads) {
  const share = (kind) => (row) => (sum(Object.values(row.time_ns)) ? row.time_ns[kind] / sum(Object.values(row.time_ns)) : null);
  const state = (row) => [
    troubleBadge(row.state),
    row.pages > 0 && badge("bad", counted(row.pages, "alert")),
    row.notices > 0 && badge("warn", counted(row.notices, "notice")),
    (row.not_captured || []).map((found) => notCapturedBadge(found, row.sources)),
    !(row.pages || row.notices || row.not_captured || troubleBadge(row.state)) && (OFFLINE ? NOTHING : badge(...STATES[row.state])),
  ];
  const name = (row) => h("span.named", h("a", { href: links.workload(row.name) }, nameCell(row.name)), simulatedBadge(row.simulated));
  return table({
    id: "workloads", label: "Workloads", rows: workloads.toSorted((a, b) => b.pages - a.pages || (a.state === "ended") - (b.state === "ended")),
    search: workloads.length > 8 && ((row) => row.name),
    columns: [
      { title: "Workload", value: (row) => row.name, cell: name, wide: true },
      { title: "State", value: (row) => -(row.pages * 1000 + row.notices), cell: state },
      numberColumn("Ranks", (row) => row.sources, (n) => (n ? whole(n) : NOTHING), { minor: true }),
      { title: "GPU time", value: share("computation"), cell: (row) => shareBar(row.time_ns, TIME_KINDS), wide: true, minor: true },
      numberColumn("Idle", share("idle"), percent),
      numberColumn("Last report", (row) => row.last_ms, OFFLINE ? moment : age, { minor: true }),
    ],
  });
}
