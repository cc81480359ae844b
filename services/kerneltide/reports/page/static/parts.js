// Small pieces that several views share.

function card(title, aside, ...children) {
  return h("section.card", { "aria-label": title },
    h("div.card-head", h("h2", title), aside && h("div.aside", aside)), children);
}

function badge(kind, text, title) {
  return h(`span.badge.${kind}`, { title }, text);
}

function simulatedBadge(simulated) {
  return simulated && badge("simulated", "Simulated data", "Generated, not measured on a GPU");
}

function heading(title, badges, note, ...actions) {
  return h("div.heading",
    h("div", h("div.title", h("h1", title), badges), note && h("p.muted", note)),
    h("div.actions", actions));
}

/** A line that says why the view may not be what its reader expects. */
function caution(...children) {
  return h("p.caution", { role: "note" }, children);
}

function facts(pairs) {
  return h("dl.facts", pairs.filter((pair) => pair?.[1]).map(([name, value]) =>
    h("div", h("dt", name), h("dd", value))));
}

function nameCell(shortName, fullName = shortName) {
  return h("span.name", { title: clipped(fullName, 2000) }, shortName);
}

/** One bar of parts, as long as its share of `fullNs`. */
function shareBar(timeNs, kinds, fullNs) {
  const totalNs = sum(Object.values(timeNs || {}));
  if (!totalNs) return NOTHING;
  const parts = Object.entries(kinds).filter(([kind]) => timeNs[kind] > 0);
  const words = ([kind, name]) => `${name} ${percent(timeNs[kind] / totalNs)}`;
  const style = { width: percent(totalNs / (fullNs || totalNs), 3) };
  return h("div.bar", { role: "img", "aria-label": parts.map(words).join(", "), style }, parts.map((part) =>
    h("span", { title: words(part), style: { flexGrow: timeNs[part[0]] / totalNs, background: `var(--${part[0]})` } })));
}

function legend(kinds, timeNs) {
  const totalNs = sum(Object.values(timeNs || {}));
  return h("ul.legend", Object.entries(kinds).filter(([kind]) => !timeNs || timeNs[kind] > totalNs / 2000).map(([kind, name]) =>
    h("li", h("i", { style: { background: `var(--${kind})` } }), name,
      timeNs && h("b", percent(timeNs[kind] / totalNs)))));
}

function shareCell(share, kind) {
  const style = { width: percent(Math.min(share, 1), 2), background: `var(--${kind})` };
  return h("span.share", h("span.track", h("i", { style })), percent(share));
}

/** A change that is worth a look stands out. */
function changeCell(ratio) {
  return h(ratio >= 1.03 ? "span.worse" : "span.muted", change(ratio));
}

function findingList(findings) {
  return h("ul.findings", findings.map(({ kind, text }) => h(`li.finding-${kind}`, text)));
}

/** `panels` are [title, make]; a panel is made when it is first shown. */
function tabs(label, panels, first = 0) {
  panels = panels.filter(Boolean);
  const body = h("div.panel", { role: "tabpanel" });
  const buttons = panels.map(([title], i) =>
    h("button", { type: "button", role: "tab", onclick: () => show(i), onkeydown: (e) => onKey(e, i) }, title));

  function show(index) {
    buttons.forEach((button, i) => {
      button.setAttribute("aria-selected", i === index);
      button.tabIndex = i === index ? 0 : -1;
    });
    body.setAttribute("aria-label", panels[index][0]);
    put(body, panels[index][1]());
  }

  function onKey(event, index) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = (index + step + panels.length) % panels.length;
    show(next);
    buttons[next].focus();
  }

  show(Math.min(first, panels.length - 1));
  return h("section.card", { "aria-label": label }, h("div.tabs", { role: "tablist", "aria-label": label }, buttons), body);
}

function perfettoButton(parameters) {
  async function download({ currentTarget: button }) {
    button.disabled = true;
    try {
      const href = URL.createObjectURL(await (await answer("perfetto", parameters())).blob());
      h("a", { href, download: "kerneltide.perfetto.json" }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (error) {
      showStatus(error.message);
    }
    button.disabled = false;
  }
  const title = "Open the file in the Perfetto UI";
  return h("button", { type: "button", title, onclick: download }, "Download for Perfetto");
}
