// The fleet: what is wrong anywhere, and every workload.

const STATES = { running: ["good", "Running"], recent: ["plain", "Recent"], ended: ["plain", "Ended"] };

function fleetPage() {
  const steady = steadyOrder();
  return loaded(() => api("fleet"), ({ workloads, alerts, earlier_alerts: earlier, delays }) => {
    if (!workloads.length) return [delayCaution(delays), noWorkloads()];
    const running = workloads.filter((workload) => workload.state !== "ended");
    const note = `${counted(workloads.length, "workload")}, ${counted(sum(running.map((w) => w.sources)), "rank")}`;
    return [
      heading("Fleet", null, note),
      delayCaution(delays),
      card("Alerts", alerts.length > 0 && alertTotal(workloads, alerts.length), alerts.length
        ? alertLines("firing", steady(alerts))
        : h("p.calm", "No alert is firing.")),
      card("Workloads", legend(TIME_KINDS), workloadTable(workloads)),
      earlier.length > 0 && card("Earlier alerts", `The latest ${whole(earlier.length)}`, alertLines("earlier", earlier)),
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
    row.pages > 0 && badge("bad", counted(row.pages, "alert")),
    row.notices > 0 && badge("warn", counted(row.notices, "notice")),
    (row.not_captured || []).map((found) => notCapturedBadge(found, row.sources)),
    !(row.pages || row.notices || row.not_captured) && (OFFLINE ? NOTHING : badge(...STATES[row.state])),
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
