// Addresses, the trail, the theme and ages.

function showTrail(steps) {
  const all = [["Fleet", "#/fleet"], ...steps];
  put(document.getElementById("trail"), all.map(([text, href], i) =>
    h("a", { href, "aria-current": i === all.length - 1 && "page" }, text)));
  document.title = [...steps.map(([text]) => text).reverse(), "kerneltide"].join(" · ");
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function pageAt(hash) {
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash);
  const [section, workload, kind, id] = path.split("/").map(decoded);
  const query = Object.fromEntries(new URLSearchParams(search));
  showTrail(workload ? [[workload, links.workload(workload)]] : []);
  if (!section && OFFLINE) return loaded(() => api("fleet"), offlineStart);
  if (!section || section === "fleet") return fleetPage();
  if (section === "usage" && !OFFLINE) return usagePage(query);
  if (section === "workload" && workload) {
    if (!kind) return workloadPage(workload, query);
    if (kind === "rank" && id) return rankPage(workload, id, query);
    if (kind === "capture" && id) return capturePage(workload, id, query);
  }
  return problem(new Error("There is no view at this address."));
}

/** A file opens at the first view that has more than one thing to choose from. */
function offlineStart({ workloads }) {
  if (workloads.length !== 1) return fleetPage();
  const workload = workloads[0].name;
  return loaded(() => api("report", { workload }), ({ captures, warnings }) => {
    if (captures.length === 1 && warnings.every(({ path }) => path === captures[0].path)) {
      return capturePage(workload, captures[0].id, {});
    }
    showTrail([[workload, links.workload(workload)]]);
    return workloadPage(workload, {});
  });
}

function route() {
  const view = document.getElementById("view");
  tableStates.clear();
  showStatus("");
  put(view, pageAt(location.hash));
  disposeDetached();
  scrollTo(0, 0);
  view.focus({ preventScroll: true });
}

function setUpTheme() {
  const [root, button] = [document.documentElement, document.getElementById("theme")];
  const system = matchMedia("(prefers-color-scheme: dark)");
  // Browsers may refuse storage to a local file; the choice then lasts until a reload.
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  const apply = (theme) => {
    root.dataset.theme = theme || (system.matches ? "dark" : "light");
    put(button, root.dataset.theme === "dark" ? "Light" : "Dark");
    redrawAll();
  };
  const applyStored = () => apply(stored((storage) => storage.getItem("kerneltide-theme")));
  button.addEventListener("click", () => {
    apply(root.dataset.theme === "dark" ? "light" : "dark");
    stored((storage) => storage.setItem("kerneltide-theme", root.dataset.theme));
  });
  system.addEventListener("change", applyStored);
  applyStored();
}

/** A time as its age, which goes on counting while no data changes. */
function age(ms) {
  return h("time.age", { datetime: new Date(ms).toISOString() }, ago(ms));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time.age")) put(time, ago(Date.parse(time.dateTime)));
}, 1000);
setUpTheme();
addEventListener("hashchange", route);
route();
