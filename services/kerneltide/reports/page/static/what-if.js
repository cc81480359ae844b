// Asks the service to replay captures with something made faster or slower.

const WHAT_IF_CHOICES = 300;

function whatIf(report, parameters, kernel) {
  const choices = [];
  const option = (target, name, text, selected) =>
    h("option", { value: choices.push({ target, name, text }) - 1, selected }, clipped(text, 90));
  const named = (target, rows) => rows.slice(0, WHAT_IF_CHOICES).map((row) =>
    option(target, row.name, row.shown_name ?? row.short_name, row.short_name === kernel));
  const subject = h("select", { "aria-label": "What to scale" },
    h("optgroup", { label: "Kernels" }, named("kernel", report.kernels)),
    h("optgroup", { label: "GPU work of operators" }, named("op", report.operators.filter((row) => row.gpu_inclusive_ns))),
    Object.entries(report.owners ?? {}).map(([kind, names]) => names.length > 0 &&
      h("optgroup", { label: `GPU work of ${kind}` }, names.slice(0, WHAT_IF_CHOICES).map((name) => option("op", name, name)))),
    h("optgroup", { label: "Everything of a kind" },
      option("host", null, "all host time"),
      report.kernels.some((row) => row.work === "comm") && option("comm", null, "all communication")));
  const factor = h("input", { type: "number", min: 0, max: 1000, step: "any", value: 0.5, required: true, "aria-label": "Factor" });
  const outcome = h("div", { "aria-live": "polite" });

  function simulate(event) {
    event.preventDefault();
    const { target, name } = choices[subject.value];
    put(outcome, loaded(() => api("what-if", { ...parameters, target, name, factor: factor.value }), whatIfOutcome));
  }

  const scope = report.captures.length > 1
    ? `Simulates ${counted(report.captures.length, "rank")} together, waits in collectives included`
    : "Simulates this capture alone";
  return card("What if", scope,
    h("form.what-if", { onsubmit: simulate, oninput: () => put(outcome) },
      subject, "took", factor, "times as long?", h("button.primary", { type: "submit" }, "Simulate")),
    outcome);
}

function whatIfOutcome({ captures, before, after, replay_error, warnings }) {
  const sentence = (what, field) =>
    `${what} would take ${duration(after[field])} instead of ${duration(before[field])}: ${change(after[field] / before[field])}.`;
  const fullNs = Math.max(...[before, after].map((side) => sum(Object.values(side.critical_path_ns))));
  const line = (title, side) => [h("span.muted", title), h("div", shareBar(side.critical_path_ns, PATH_KINDS, fullNs)), duration(side.total_ns)];
  return h("div.stack.outcome",
    h("div.title",
      h("strong", sentence("The capture", "total_ns")),
      badge("simulated", "Simulated"),
      h("span.muted", `${counted(captures, "capture")}. Simulation error without the change: ${percent(replay_error)}`)),
    before.step_ns ? h("p", sentence("A step's GPU span", "step_ns")) : null,
    warnings.map((text) => h("p.muted", { role: "note" }, text)),
    h("div.compared", line("Critical path now", before), line("With the change", after)),
    legend(PATH_KINDS, after.critical_path_ns));
}
