// Charts, drawn by plotly.js, which is loaded only once a view has one.

let chartLibrary;

async function loadChartLibrary() {
  const script = document.createElement("script");
  if (OFFLINE) {
    script.textContent = await unpacked("blob-charts").text();
    document.head.append(script);
  } else {
    await new Promise((resolve, reject) => {
      Object.assign(script, { src: "static/charts.js", onload: resolve, onerror: reject });
      document.head.append(script);
    });
  }
  return window.Plotly;
}

/** plotly.js reads its own markup in labels, links included. */
function chartText(text) {
  return text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** `make` returns {traces, layout}; it runs again when the theme changes. */
function chart(label, make) {
  const element = h("div.chart", { role: "img", "aria-label": label });
  let plotly;

  async function draw() {
    try {
      plotly = await (chartLibrary ??= loadChartLibrary());
    } catch {
      chartLibrary = null;
      put(element, h("p.empty", "The chart library could not be loaded."));
      return;
    }
    if (!element.isConnected) return;
    const { traces, layout } = make();
    const isNew = !element.data;
    await plotly.react(element, traces, chartLayout(element, layout), { displayModeBar: false, showTips: false });
    if (isNew) {
      element.on?.("plotly_relayout", (moved) => element.toggleAttribute("data-zoomed", "xaxis.range[0]" in moved));
    }
  }

  drawOnChange(element, draw, () => plotly?.purge(element));
  return element;
}

function chartLayout(element, own) {
  const axis = { gridcolor: colour("grid"), linecolor: colour("line"), zeroline: false, automargin: true };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 8, r: 12, t: 22, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, namelength: 60 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    showlegend: false,
    uirevision: true,
    ...own,
    xaxis: { ...axis, showgrid: false, ...own.xaxis },
    yaxis: { ...axis, fixedrange: true, showline: false, ticklabelstandoff: 6, ...own.yaxis },
  };
}

/** Times as plotly.js shows them in UTC, whatever the browser's zone. */
function timeAxis(firstMs) {
  return isDate(firstMs)
    ? { at: (ms) => new Date(ms).toISOString().slice(0, -1), axis: { type: "date", nticks: 6 } }
    : { at: (ms) => ms / 1000, axis: { type: "linear", ticksuffix: " s" } };
}

function onsetMarks(at, onsetsMs, label) {
  const line = { color: colour("bad"), width: 1.5, dash: "dot" };
  return {
    shapes: onsetsMs.map((ms) => ({ type: "line", x0: at(ms), x1: at(ms), yref: "paper", y0: 0, y1: 1, line })),
    annotations: onsetsMs.slice(0, 1).map((ms) => ({
      x: at(ms), yref: "paper", y: 1, xanchor: "right", yanchor: "top", xshift: -4, showarrow: false,
      text: chartText(label), font: { color: colour("bad") },
    })),
  };
}

function driftChart(alert) {
  const { at, axis } = timeAxis(alert.onset_ms);
  // Memory is drawn as a share of its limit, and all else as the change from the baseline.
  const [zero, sign] = alert.kind === "memory" ? [0, ""] : [1, "+"];
  const series = (points, name) => ({
    x: points.map(([ms]) => at(ms)),
    y: points.map(([, ratio]) => ratio - zero),
    name: chartText(clipped(alert.short_name, 50)),
    mode: "lines+markers",
    line: { color: colour(name), width: 2 },
    marker: { size: 5 },
  });
  const before = alert.history.filter(([ms]) => ms < alert.onset_ms);
  const since = alert.history.slice(before.length);
  return chart(`${alert.headline}, since ${moment(alert.onset_ms)}`, () => ({
    traces: [
      { ...series([...before.slice(-1), ...since.slice(0, 1)], "bad"), mode: "lines", hoverinfo: "skip" },
      series(before, "computation"),
      series(since, "bad"),
    ],
    layout: {
      xaxis: axis,
      yaxis: { tickformat: `${sign}.0%`, hoverformat: `${sign}.1%`, rangemode: "tozero", zeroline: true, zerolinecolor: colour("line") },
      ...onsetMarks(at, [alert.onset_ms], `onset ${moment(alert.onset_ms)}`),
    },
  }));
}

/** Each line is {name, points: [[time in ms, a step's length in ns]]}. */
function stepTrendChart(title, lines, onsetsMs) {
  const firstMs = Math.min(...lines.map(({ points }) => points[0][0]));
  const { at, axis } = timeAxis(firstMs);
  return chart(`${title} in each capture`, () => ({
    traces: lines.map(({ name, points }, i) => ({
      x: points.map(([ms]) => at(ms)),
      y: points.map(([, ns]) => ns / 1e6),
      name: chartText(name),
      mode: "lines",
      line: { color: colour(`series-${i % 8}`), width: 1.6 },
    })),
    layout: {
      showlegend: lines.length > 1,
      hovermode: "x unified",
      xaxis: axis,
      yaxis: { ticksuffix: " ms", hoverformat: ".2f" },
      ...onsetMarks(at, onsetsMs.filter((ms) => ms >= firstMs), "onset"),
    },
  }));
}

/** Each bar is {name, tick, time_ns}; the tick is a shorter name, for the axis. */
function breakdownChart(label, bars, showlegend = true) {
  const ticked = bars.filter((_, i) => i % Math.ceil(bars.length / 12) === 0);
  const tickvals = ticked.map((bar) => chartText(bar.name));
  const ticktext = ticked.map((bar) => chartText(bar.tick ?? bar.name));
  return chart(label, () => ({
    traces: Object.entries(TIME_KINDS).map(([kind, name]) => ({
      type: "bar",
      name,
      x: bars.map((bar) => chartText(bar.name)),
      y: bars.map((bar) => bar.time_ns[kind] / 1e6),
      marker: { color: colour(kind) },
    })),
    layout: {
      barmode: "stack",
      bargap: bars.length < 6 ? 0.6 : 0.2,
      showlegend,
      hovermode: "x unified",
      xaxis: { type: "category", tickvals, ticktext },
      yaxis: { ticksuffix: " ms", hoverformat: ".2f" },
    },
  }));
}
