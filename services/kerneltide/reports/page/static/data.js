// Where views come from: the service's API, or the blobs inside an offline file.

const OFFLINE = document.getElementById("blob-index") !== null;
const REFRESH_MS = 5000;
/** A healthy service may take 5 s to catch up with the log, and 5 s more to list captures. */
const UNANSWERED_MS = 12000;

function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

function apiAddress(view, parameters) {
  return `api/v1/${view}${queryString(parameters)}`;
}

async function api(view, parameters = {}) {
  return (await answer(view, parameters)).json();
}

async function answer(view, parameters) {
  if (OFFLINE) return unpacked((await offlineEntry(view, parameters)).blob);
  const response = await fetch(apiAddress(view, parameters)).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const error = new Error(body.error || `The service answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

let offlineIndex;

async function offlineEntry(view, { workload, capture, rank, host }) {
  offlineIndex ??= unpacked("blob-index").json();
  const found = (await offlineIndex).entries.find(({ view: name, parameters: own }) =>
    name === view && own.workload === workload && own.capture === capture &&
    own.rank === rank?.toString() && (host === undefined || own.host === host));
  if (found) return found;
  const advice = view === "perfetto"
    ? "The traces were too large to include. Use kerneltide export."
    : "This is not in the file. Past 128 captures, a file holds only each rank's latest.";
  throw Object.assign(new Error(advice), { status: 404 });
}

function unpacked(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const links = {
  workload: (name, query = {}) => `#/workload/${encodeURIComponent(name)}${queryString(query)}`,
  // Processes without a rank share their host's address, and differ by their GPU.
  rank: (name, { rank, host, device }, kernel) =>
    `${links.workload(name)}/rank/${rank}${queryString({ host, gpu: rank < 0 ? device : null, kernel })}`,
  capture: (name, { id, logged_ms }, kernel) =>
    `${links.workload(name)}/capture/${id}${queryString({ at: logged_ms || null, kernel })}`,
};

/**
 * A part of a view that loads by itself, and shows that it is loading or has failed.
 * With `refresh` it loads again every few seconds, but holds still while someone is using it.
 * `outdated(shown, latest)` may then give a text that says what is old.
 */
function loaded(load, render, { refresh = false, onChange, outdated } = {}) {
  const element = h("div.stack", { "aria-busy": "true" }, h("p.loading", "Loading…"));
  let [shown, latest, mark] = [null, null, null];
  let used = false;
  const inUse = () => element.matches(":has(:focus-visible, .chart:hover, [data-zoomed])") ||
    (refresh === "until used" && used) || element.contains(getSelection().toString() ? getSelection().anchorNode : null);

  function showLatest() {
    const lists = () => [...element.querySelectorAll("[data-scroll]")];
    const scrolled = new Map(lists().map((list) => [list.dataset.scroll, list.scrollTop]));
    put(element, render(latest.data));
    for (const list of lists()) list.scrollTop = scrolled.get(list.dataset.scroll) ?? 0;
    [shown, mark, used] = [latest, null, false];
    onChange?.(latest.data);
  }

  function markOutdated() {
    const text = !mark && outdated?.(shown.data, latest.data);
    if (!text) return;
    const onclick = (event) => {
      event.stopPropagation();
      showLatest();
    };
    element.prepend((mark = caution(text, h("button", { type: "button", onclick }, "Show the latest"))));
  }

  async function update() {
    const warn = () => element.isConnected && showStatus(`The service is not answering.${shown ? " Showing earlier data." : ""}`);
    const watchdog = refresh && !OFFLINE && setTimeout(warn, UNANSWERED_MS);
    try {
      const data = await load();
      latest = { data, text: refresh ? JSON.stringify(data) : "" };
      if (refresh) showStatus("");
      if (element.isConnected && latest.text !== shown?.text) {
        if (shown && inUse()) markOutdated();
        else showLatest();
      }
    } catch (error) {
      if (shown !== null) showStatus(`${error.message} Showing earlier data.`);
      else put(element, problem(error, error.status === 404 ? null : update));
      if (error instanceof TypeError || error instanceof ReferenceError) console.error(error);
    }
    clearTimeout(watchdog);
    element.removeAttribute("aria-busy");
    disposeDetached();
  }

  async function keepFresh() {
    await update();
    while (refresh && !OFFLINE) {
      await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
      if (!element.isConnected) return;
      if (!document.hidden) await update();
    }
  }

  for (const type of ["click", "input"]) element.addEventListener(type, () => (used = true));
  keepFresh();
  return element;
}

function problem(error, retry) {
  return h("div.card.empty", { role: "alert" },
    h("p", error.message),
    retry && h("button", { type: "button", onclick: retry }, "Try again"));
}

function showStatus(text) {
  put(document.getElementById("status"), text);
}
