// Where the fleet's GPU hours go.

const USAGE_RANGES = { "1h": "Hour", "1d": "Day", "7d": "7 days", "30d": "30 days" };
const USAGE_KINDS = { ...TIME_KINDS, hung: "Hung", unknown: "Unknown" };

function usagePage({ since = "7d", until, by = "workload" }) {
  showTrail([["Usage", "#/usage"]]);
  const choice = (label, options, chosen, query) => h("nav.choices", { "aria-label": label },
    options.map(([value, text]) =>
      h("a", { href: `#/usage${queryString(query(value))}`, "aria-current": value === chosen && "true" }, text)));
  return loaded(() => api("usage", { since, until, by }), ({ title, total, choices, findings, sections, notes }) => {
    const hours = Object.fromEntries(Object.keys(USAGE_KINDS).map((kind) => [kind, total[`${kind}_hours`]]));
    return [
      heading("Usage", simulatedBadge(total.simulated), title,
        choice("Range", Object.entries(USAGE_RANGES), since, (value) => ({ since: value, by })),
        choice("Group by", choices.map((name) => [name, `By ${name}`]), by, (value) => ({ since, until, by: value }))),
      findings.length > 0 && card("All GPUs", legend(USAGE_KINDS, hours),
        h("div.stack", findings.map((text) => h("p", text)), shareBar(hours, USAGE_KINDS))),
      sections.map((section) => card(section.title, null, sectionTable(section))),
      card("About these figures", null, notes.map((note) => h("p.muted", { role: "note" }, note))),
    ];
  });
}
