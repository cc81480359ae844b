// The flame graph of a report, for each sort of time that it has.

const STACK_KINDS = {
  "event-call": "Python function", "event-launch": "Module", "event-annotation": "Annotation",
  "event-wait": "Backward pass", "event-op": "Operator", computation: "GPU event",
};
const STACK_TIMES = { gpu_ns: "GPU time", critical_path_ns: "Critical path", idle_ns: "Idle time", host_ns: "Host time" };
let chosenStackTime = "";

function stacksPanel({ stacks, row_counts }) {
  const times = Object.keys(STACK_TIMES).filter((time) => stacks[time]);
  const body = h("div");
  const choice = h("select", { "aria-label": "What the widths show", onchange: () => show(choice.value) },
    times.map((time) => h("option", { value: time, selected: time === chosenStackTime }, STACK_TIMES[time])));

  function show(time) {
    chosenStackTime = time;
    const label = `${STACK_TIMES[time]} by stack`;
    put(body, flameGraph({ id: "report", label, tree: { ...stacks, value: stacks[time] }, kinds: STACK_KINDS }));
  }

  show(choice.value);
  const some = stacks.captures < row_counts.captures ? ` From the ${whole(stacks.captures)} of ${whole(row_counts.captures)} captures with stacks.` : "";
  return h("div.stack",
    h("div.toolbar", choice, h("span.muted", `Callers are above what they call. Backward work is under its forward code.${some}`)), body);
}

/** The latest round seldom has stacks, so the workload's view leads to the last capture that does. */
function stacksLink(workload, capture) {
  return h("p.muted", "For time by module and function, and a flame graph, see ",
    h("a", { href: links.capture(workload, capture) }, "the latest capture with stacks"), `, from ${moment(capture.start_ms)}.`);
}
