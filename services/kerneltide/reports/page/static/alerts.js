// The detectors' findings: a line for the fleet, and a card for the workload.

const PLACES_SHOWN = 12;

function isAboutKernel(alert) {
  return alert.kind === "kernel" || alert.kind === "op";
}

function alertLink(alert) {
  const query = isAboutKernel(alert) ? { kernel: alert.short_name } : { rank: alert.ranks_label || null };
  return links.workload(alert.workload, { alert: alert.id, ...query });
}

/** Links without an id name a kernel or ranks. The closest match wins, and one that is firing. */
function askedFor(alerts, { alert: id, kernel, rank }) {
  if (id) return alerts.find((alert) => alert.id === id);
  const onRanks = (alert) => !isAboutKernel(alert) && alert.ranks.some((own) => inRanks(rank, own));
  const matches = alerts.filter((alert) => (isAboutKernel(alert) && alert.short_name === kernel) || onRanks(alert));
  const distance = (alert) => (alert.resolved_ms ? 2 : 0) + (alert.ranks_label === rank ? 0 : 1);
  return matches.toSorted((a, b) => distance(a) - distance(b))[0];
}

function noMatch({ alert, kernel, rank }) {
  const text = alert
    ? `This workload has no alert with the id ${clipped(alert, 40)}. Only its latest 50 resolved alerts are kept.`
    : `This workload has no alert about ${kernel ? clipped(kernel, 80) : `rank ${clipped(rank, 80)}`}.`;
  return caution(text);
}

/** Makes a sorter that keeps alerts where they were first shown, as their costs go up and down. */
function steadyOrder() {
  const firstShown = new Map();
  const group = (alert) => (alert.resolved_ms ? 2 : alert.severity === "page" ? 0 : 1);
  return (alerts) => {
    for (const { id } of alerts) if (!firstShown.has(id)) firstShown.set(id, firstShown.size);
    return alerts.toSorted((a, b) => group(a) - group(b) || (a.resolved_ms ? 0 : firstShown.get(a.id) - firstShown.get(b.id)));
  };
}

function firesOn(alert, { rank, host }) {
  const there = alert.ranks.includes(rank) || alert.places.some((place) => place.rank === rank && place.host === host);
  return there && !alert.resolved_ms;
}

function severityBadge(alert) {
  if (alert.silent) return badge("plain", "No data", "Nothing more has been reported, so it may not have recovered");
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
    alert.ranks_label && `rank${alert.ranks.length > 1 ? "s" : ""} ${clipped(alert.ranks_label, 80)}`,
    `costs ${alertCost(alert)}`,
    `since ${moment(alert.onset_ms)}`,
    alert.resolved_ms && `until ${moment(alert.resolved_ms)}`,
  ];
  return h("a.alert-line", { href: alertLink(alert) },
    severityBadge(alert),
    h("span.words", h("strong", alert.text), h("span.muted", notes.filter(Boolean).join(" · "))),
    simulatedBadge(alert.simulated));
}

function alertLines(name, alerts) {
  return h("div.alert-lines", { "data-scroll": name }, alerts.map(alertLine));
}

function alertCard(alert) {
  const kernel = isAboutKernel(alert) ? alert.short_name : null;
  const sources = [...new Map(alert.places.map((place) => [`${place.rank} ${place.host}`, place])).values()];
  const places = sources.slice(0, PLACES_SHOWN).map((place) =>
    h("a.chip", { href: links.rank(alert.workload, place, kernel), title: `${place.host} ${place.uuid}`.trim() }, sourceName(place)));
  const tone = alert.silent ? "warn" : alert.resolved_ms ? "good" : alert.severity === "page" ? "bad" : "warn";
  return h(`section.card.alert.${tone}`, { "aria-label": "Alert" },
    h("div.title", severityBadge(alert), h("h2", alert.text), simulatedBadge(alert.simulated)),
    h("div.columns",
      h("div.stack",
        facts([
          kernel && [alert.kind === "op" ? "Operator" : "Kernel", h("code.clamped", { title: clipped(alert.name, 2000) }, alert.name)],
          alert.kind === "kernel" && alert.op && ["Operator", h("code", alert.op)],
          ["Where", h("span.chips", places, sources.length > PLACES_SHOWN && `of ${counted(alert.place_count, "GPU")}`)],
          alert.ranks.length > Math.min(sources.length, PLACES_SHOWN) && ["Ranks", clipped(alert.ranks_label, 400)],
          ["Costs", alertCost(alert)],
          ["Since", moment(alert.onset_ms)],
          ["Changed", alert.changed],
          alert.resolved_ms && [alert.silent ? "Expired" : "Resolved", moment(alert.resolved_ms)],
          !OFFLINE && ["Replay", h("code.command", alert.replay)],
        ])),
      alert.history.length > 1 && h("figure", h("figcaption", "How much slower, by capture"), driftChart(alert))));
}

/** The alert that the address asks for in full, or else the first that fires; the others as lines. */
function workloadAlerts(alerts, query) {
  const asks = query.alert || query.kernel || query.rank;
  const open = asks ? askedFor(alerts, query) : alerts.find((alert) => !alert.resolved_ms);
  const others = alerts.filter((alert) => alert !== open);
  const title = open ? "Other alerts" : others.some((alert) => !alert.resolved_ms) ? "Alerts" : "Earlier alerts";
  return [
    open ? alertCard(open) : asks && noMatch(query),
    others.length > 0 && card(title, counted(others.length, "alert"), alertLines("others", others)),
  ];
}
