// A table that sorts, searches and shows a long list a page at a time.

const PAGE_ROWS = 15;
const MORE_ROWS = 100;
/** By id, so that a view that refreshes keeps its order and its search. */
const tableStates = new Map();

/**
 * A column is {title, value(row), cell?(row), number?, wide?, minor?, hint?}.
 * `marked` rows are highlighted, and come first until the user sorts.
 */
function table({ id, label, columns, rows, total = rows.length, search, marked = () => false, empty }) {
  if (!rows.length) return h("p.empty", empty || "Nothing here.");
  columns = columns.filter(Boolean);
  if (!tableStates.has(id)) tableStates.set(id, { by: null, down: true, text: "", limit: PAGE_ROWS });
  const state = tableStates.get(id);
  const body = h("tbody");
  const foot = h("div.table-foot");
  const heads = columns.map((column) =>
    h(`th${cellClasses(column)}`, { scope: "col" },
      h("button", { type: "button", title: column.hint, onclick: () => sortBy(column) }, column.title)));

  function sortBy(column) {
    state.down = state.by === column.title ? !state.down : Boolean(column.number);
    state.by = column.title;
    update();
  }

  function update() {
    const words = state.text.toLowerCase().split(/\s+/).filter(Boolean);
    const found = rows.filter((row) => words.every((word) => search(row).toLowerCase().includes(word)));
    const by = columns.find((column) => column.title === state.by);
    found.sort(by ? comparing(by.value, state.down) : (a, b) => marked(b) - marked(a));
    heads.forEach((head, i) =>
      head.setAttribute("aria-sort", columns[i] !== by ? "none" : state.down ? "descending" : "ascending"));
    put(body, found.slice(0, state.limit).map((row) =>
      h(marked(row) ? "tr.marked" : "tr", columns.map((column) =>
        h(`td${cellClasses(column)}`, [column.cell ? column.cell(row) : column.value(row)])))));
    const shown = Math.min(found.length, state.limit);
    put(foot,
      !found.length && "Nothing matches the search.",
      found.length > 0 && shown < total && `${whole(shown)} of ${whole(words.length ? found.length : total)}`,
      shown < found.length && h("button.quiet", { type: "button", onclick: showMore }, "Show more"),
      total > rows.length && ` Only the largest ${whole(rows.length)} are included.`);
  }

  function showMore() {
    state.limit += MORE_ROWS;
    update();
  }

  function onSearch(event) {
    state.text = event.target.value;
    update();
  }

  update();
  const hint = `Search ${label.toLowerCase()}`;
  return h("div.table",
    search && h("input", { type: "search", placeholder: hint, "aria-label": hint, value: state.text, oninput: onSearch }),
    h("div.scroll", h("table", { "aria-label": label }, h("thead", h("tr", heads)), body)),
    foot);
}

function cellClasses({ number, wide, minor }) {
  return (number ? ".number" : "") + (wide ? ".wide" : "") + (minor ? ".minor" : "");
}

/** Rows without a value come last in either direction. */
function comparing(value, down) {
  return (a, b) => {
    const [x, y] = [value(a) ?? null, value(b) ?? null];
    if (x === null || y === null) return (x === null) - (y === null);
    return (typeof x === "string" ? x.localeCompare(y) : x - y) * (down ? -1 : 1);
  };
}

function numberColumn(title, value, format, more = {}) {
  return { title, value, cell: (row) => format(value(row)), number: true, ...more };
}
