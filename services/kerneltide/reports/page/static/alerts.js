// The drift detector's findings: a line for the fleet, and a card for the workload.

const PLACES_SHOWN = 12;

function isAboutKernel(alert) {
  return alert.kind === "kernel" || alert.kind === "op";
}

function alertLink(alert) {
  const query = isAboutKernel(alert) ? { kernel: alert.short_name } : { rank: alert.ranks_label || null };
  return links.workload(alert.workload, query);
}

function isAskedFor(alert, { kernel, rank }) {
  if (isAboutKernel(alert)) return alert.short_name === kernel;
  return alert.ranks.some((own) => inRanks(rank, own));
}

function firesOn(alert, { rank, host }) {
  const there = alert.ranks.includes(rank) || alert.places.some((place) => place.rank === rank && place.host === host);
  return there && !alert.resolved_ms;
}

function severityBadge(alert) {
  if (alert.resolved_ms) return badge("good", "Resolved");
  return alert.severity === "page" ? badge("bad", "Alert") : badge("warn", "Notice");
}

function alertCost(alert) {
  const each = alert.lost_per_step_ns ? ` (${duration(alert.lost_per_step_ns)})` : "";
  return `${percent(alert.lost_share)} of a step${each}`;
}

function alertLine(alert) {
  const notes = [
    alert.workload,
    alert.ranks_label && `rank${alert.ranks.length > 1 ? "s" : ""} ${alert.ranks_label}`,
    `costs ${alertCost(alert)}`,
    `since ${moment(alert.onset_ms)}`,
  ];
  return h("a.alert-line", { href: alertLink(alert) },
    severityBadge(alert),
    h("span.words", h("strong", alert.text), h("span.muted", notes.filter(Boolean).join(" · "))),
    simulatedBadge(alert.simulated));
}

function alertCard(alert) {
  const kernel = isAboutKernel(alert) ? alert.short_name : null;
  const sources = [...new Map(alert.places.map((place) => [`${place.rank} ${place.host}`, place])).values()];
  const places = sources.slice(0, PLACES_SHOWN).map((place) =>
    h("a.chip", { href: links.rank(alert.workload, place, kernel), title: `${place.host} ${place.uuid}`.trim() }, sourceName(place)));
  const tone = alert.resolved_ms ? "good" : alert.severity === "page" ? "bad" : "warn";
  return h(`section.card.alert.${tone}`, { "aria-label": "Alert" },
    h("div.title", severityBadge(alert), h("h2", alert.text), simulatedBadge(alert.simulated)),
    h("div.columns",
      h("div.stack",
        facts([
          kernel && [alert.kind === "op" ? "Operator" : "Kernel", h("code.clamped", { title: clipped(alert.name, 2000) }, alert.name)],
          alert.kind === "kernel" && alert.op && ["Operator", h("code", alert.op)],
          ["Where", h("span.chips", places, sources.length > PLACES_SHOWN && `of ${counted(alert.place_count, "GPU")}`)],
          ["Costs", alertCost(alert)],
          ["Since", moment(alert.onset_ms)],
          ["Changed", alert.changed],
          alert.resolved_ms && ["Resolved", moment(alert.resolved_ms)],
          !OFFLINE && ["Replay", h("code.command", alert.replay)],
        ])),
      alert.history.length > 1 && h("figure", h("figcaption", "How much slower, by capture"), driftChart(alert))));
}

/** The alert that the address asks for in full, else the costliest; the others as lines. */
function workloadAlerts(alerts, query) {
  const open = alerts.find((alert) => isAskedFor(alert, query)) || alerts.find((alert) => !alert.resolved_ms);
  const others = alerts.filter((alert) => alert !== open);
  return [
    open && alertCard(open),
    others.length > 0 && card(open ? "Other alerts" : "Earlier alerts", null, h("div.alert-lines", others.map(alertLine))),
  ];
}
