// Incidents and their findings: a line for the fleet, and a card for the workload.

const PLACES_SHOWN = 12;
const HOSTS_SHOWN = 4;
const KIND_NAMES = { step: "Steps", stall: "Stall", kernel: "Kernel", op: "Operator", gpu: "GPU", straggler: "Straggler" };

function isFailure(alert) {
  return ["hang", "crash", "memory"].includes(alert.kind);
}

function isAboutKernel(alert) {
  return alert.kind === "kernel" || alert.kind === "op";
}

function alertLink(alert) {
  const onEveryRank = alert.kind === "step" || alert.kind === "stall";
  const query = isAboutKernel(alert) ? { kernel: alert.short_name } : { rank: (!onEveryRank && alert.ranks_label) || null };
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
  const group = (alert) => (alert.resolved_ms ? 3 : alert.severity !== "page" ? 2 : isFailure(alert) ? 0 : 1);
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
  return !isFailure(alert) && `${percent(alert.lost_share)} of ${alert.share_of}${each}`;
}

/** Lists of one incident's findings, each with its lead first, in the order of their first findings. */
function incidentsOf(alerts) {
  const place = (alert) => (alert.resolved_ms ? 2 : 0) + (alert.severity === "page" ? 0 : 1);
  return [...Map.groupBy(alerts, (alert) => alert.incident).values()].map((findings) => findings.toSorted((a, b) => place(a) - place(b)));
}

function incidentCost(findings) {
  return `${counted(findings.length, "finding")} that together cost ${percent(Math.max(...findings.map((each) => each.incident_lost_share)))}`;
}

/** A detector puts names of code between backticks. */
function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));
}

function afterHeadline(alert) {
  const rest = alert.text.slice(alert.headline.length + 1).trim();
  return rest && withCode(rest);
}

function alertLine(findings, mark = severityBadge) {
  const [alert] = findings;
  const notes = [
    alert.workload,
    alert.ranks_label && `rank${alert.ranks.length > 1 ? "s" : ""} ${clipped(alert.ranks_label, 80)}`,
    findings.length > 1 ? incidentCost(findings) : alertCost(alert) && `costs ${alertCost(alert)}`,
    `since ${moment(alert.onset_ms)}`,
    alert.resolved_ms && `until ${moment(alert.resolved_ms)}`,
  ];
  return h("a.alert-line", { href: alertLink(alert) },
    mark(alert),
    h("span.words", h("strong", withCode(alert.headline)), afterHeadline(alert) && h("span", afterHeadline(alert)),
      h("span.muted", notes.filter(Boolean).join(" · "))),
    simulatedBadge(alert.simulated));
}

function alertLines(name, incidents, mark) {
  return h("div.alert-lines", { "data-scroll": name }, incidents.map((findings) => alertLine(findings, mark)));
}

/** `incident` is all the findings of the alert's incident. */
function alertCard(alert, incident) {
  const kernel = isAboutKernel(alert) ? alert.short_name : null;
  const sources = [...new Map(alert.places.map((place) => [`${place.rank} ${place.host}`, place])).values()];
  const places = sources.slice(0, PLACES_SHOWN).map((place) =>
    h("a.chip", { href: links.rank(alert.workload, place, kernel), title: `${place.host} ${place.uuid}`.trim() }, sourceName(place)));
  // A firing finding has the colour of its incident, whichever finding leads that.
  const shown = alert.resolved_ms ? alert : incident[0];
  const tone = shown.silent ? "warn" : shown.resolved_ms ? "good" : shown.severity === "page" ? "bad" : "warn";
  const [rest, others] = [afterHeadline(alert), incident.filter((each) => each !== alert)];
  const hosts = [...new Set(alert.places.map((place) => place.host).filter(Boolean))];
  const mark = (each) => (each.resolved_ms ? severityBadge(each) : badge("plain", each === incident[0] ? "Main cause" : KIND_NAMES[each.kind] ?? each.kind));
  return h(`section.card.alert.${tone}`, { "aria-label": "Alert" },
    h("div.title", severityBadge(shown), h("h2", withCode(alert.headline)), simulatedBadge(alert.simulated)),
    rest && h("p.alert-text", rest),
    h("div.columns",
      h("div.stack",
        facts([
          kernel && [alert.kind === "op" ? "Operator" : "Kernel", h("code.clamped", { title: clipped(alert.name, 2000) }, alert.name)],
          alert.kind === "kernel" && alert.op && ["Operator", h("code", alert.op)],
          alert.module && ["Module", h("code", alert.module)],
          ["Where", h("span.chips", places, sources.length > PLACES_SHOWN && `of ${counted(alert.place_count, alert.places[0].device < 0 ? "rank" : "GPU")}`)],
          alert.ranks.length > Math.min(sources.length, PLACES_SHOWN) && ["Ranks", clipped(alert.ranks_label, 400)],
          [hosts.length > 1 ? "Hosts" : "Host", hosts.slice(0, HOSTS_SHOWN).join(", ") + (alert.host_count > HOSTS_SHOWN ? ` and ${whole(alert.host_count - Math.min(hosts.length, HOSTS_SHOWN))} more` : "")],
          ["Costs", alertCost(alert)],
          ["Since", moment(alert.onset_ms)],
          ["Changed", alert.changed],
          alert.resolved_ms && [alert.silent ? "Expired" : "Resolved", moment(alert.resolved_ms)],
          !OFFLINE && !isFailure(alert) && ["Replay", h("code.command", alert.replay)],
        ])),
      historyFigure(alert)),
    evidence(alert),
    others.length > 0 && evidencePart("The same incident", incidentCost(incident), alertLines("incident", others.map((each) => [each]), mark)));
}

/** The alert that the address asks for in full, or else the first that fires; other incidents as lines. */
function workloadAlerts(alerts, query) {
  const [asks, incidents] = [query.alert || query.kernel || query.rank, incidentsOf(alerts)];
  const open = asks ? askedFor(alerts, query) : incidents.map(([lead]) => lead).find((alert) => !alert.resolved_ms);
  const others = incidents.filter((findings) => !findings.includes(open));
  const title = open ? "Other alerts" : others.some(([lead]) => !lead.resolved_ms) ? "Alerts" : "Earlier alerts";
  return [
    open ? alertCard(open, incidents.find((findings) => findings.includes(open))) : asks && noMatch(query),
    others.length > 0 && card(title, counted(others.length, "alert"), alertLines("others", others)),
  ];
}
