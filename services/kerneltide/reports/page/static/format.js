// Numbers, times and names as people read them.

const NOTHING = "–";
const TIME_KINDS = {
  computation: "Computation",
  exposed_comm: "Exposed communication",
  exposed_memcpy: "Exposed copies",
  idle: "Idle",
};
const PATH_KINDS = {
  computation: "Computation",
  comm: "Communication",
  memcpy: "Copies",
  host: "Host",
  launch: "Launch latency",
  unexplained: "Unexplained",
};

/** Which of a step's two lengths the API's `step_ns` is. */
function stepLength(onGpu) {
  return onGpu
    ? { title: "GPU span", hint: "From a step's first GPU event to its last" }
    : { title: "Step time", hint: "A step's span on the host" };
}

function duration(ns) {
  if (ns === null || ns === undefined) return NOTHING;
  for (const [unit, size] of [["s", 1e9], ["ms", 1e6], ["µs", 1e3]]) {
    const value = Math.abs(ns) / size;
    if (value >= 1) return `${(ns / size).toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/** A moment in a capture, exact enough to tell neighbouring events apart. */
function instant(ns) {
  const [unit, size] = ns < 1e6 ? ["µs", 1e3] : ["ms", 1e6];
  return `${(ns / size).toLocaleString("en-US", { minimumFractionDigits: 3 })} ${unit}`;
}

function percent(share, digits = 1) {
  return Number.isFinite(share) ? `${(share * 100).toFixed(digits)}%` : NOTHING;
}

/** A ratio of 1.25 as "+25.0%". */
function change(ratio) {
  if (!Number.isFinite(ratio)) return NOTHING;
  const size = percent(Math.abs(ratio - 1));
  return size === "0.0%" ? size : (ratio > 1 ? "+" : "−") + size;
}

function whole(number) {
  return number.toLocaleString("en-US");
}

function counted(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Some profilers count from the machine's boot, which would read as 1970. */
function isDate(ms) {
  return ms > 1e12;
}

function moment(ms) {
  if (!isDate(ms)) return `${(ms / 1000).toFixed(1)} s on its own clock`;
  const text = new Date(ms).toISOString();
  const today = !OFFLINE && text.slice(0, 10) === new Date().toISOString().slice(0, 10);
  return `${today ? "" : `${text.slice(0, 10)} `}${text.slice(11, 19)} UTC`;
}

function ago(ms) {
  const seconds = Math.max((Date.now() - ms) / 1000, 0);
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit} ago`;
  }
  return `${Math.floor(seconds)} s ago`;
}

function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

function sourceName({ rank, host }) {
  return rank >= 0 ? `Rank ${rank}` : host || "No rank";
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** Tells whether a rank is in a label such as "0-3,7". */
function inRanks(label, rank) {
  return (label || "").split(",").some((part) => {
    const [, low, high] = /^(\d+)(?:-(\d+))?$/.exec(part.trim()) || [];
    return rank >= Number(low) && rank <= Number(high ?? low);
  });
}
