// Memory over time on one device, and who holds it at the peak.

function bytes(size) {
  for (const [unit, scale] of [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]]) {
    const value = size / scale;
    if (value >= 1) return `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
  }
  return `${size} B`;
}

function memoryPanel({ devices, device_count }) {
  const body = h("div.stack");
  const show = (use) => put(body, h("p", use.text), memoryChart(use), holderTable(use));
  const choice = h("select", { "aria-label": "Device", onchange: () => show(devices[choice.selectedIndex]) },
    devices.map((use) => h("option", `${use.name}, peak ${bytes(use.peak_bytes)}`)));
  const left = device_count > devices.length && ` The ${devices.length} highest peaks of ${whole(device_count)}.`;
  show(devices[0]);
  return h("div.stack", devices.length > 1 && h("div", choice, left), body);
}

function memoryChart(use) {
  const most = Math.max(use.peak_bytes, use.peak_reserved_bytes);
  const [unit, scale] = most >= 2 ** 31 ? ["GiB", 2 ** 30] : most >= 2 ** 21 ? ["MiB", 2 ** 20] : ["KiB", 2 ** 10];
  const line = (name, field, kind, more) => ({
    name,
    x: use.points.map((point) => point.offset_ns / 1e6),
    y: use.points.map((point) => point[field] / scale),
    mode: "lines",
    line: { color: colour(kind), width: 1.5, shape: "hv" },
    ...more,
  });
  return chart(`Memory on ${use.name}`, () => ({
    traces: [
      line("Allocated", "allocated_bytes", "computation", { fill: "tozeroy" }),
      use.peak_reserved_bytes > 0 && line("Reserved", "reserved_bytes", "comm"),
      { name: "Peak", x: [use.peak_offset_ns / 1e6], y: [use.peak_bytes / scale], mode: "markers", marker: { color: colour("bad"), size: 8 }, cliponaxis: false },
    ].filter(Boolean),
    layout: {
      showlegend: true,
      hovermode: "x unified",
      xaxis: { ticksuffix: " ms", hoverformat: ".3f" },
      yaxis: { ticksuffix: ` ${unit}`, hoverformat: ".2f", rangemode: "tozero" },
    },
  }));
}

function holderTable(use) {
  const name = (title, field) => ({ title, value: (row) => row[field], cell: (row) => nameCell(row[field] || NOTHING), wide: true });
  return table({
    id: "memory", label: "Memory at its peak", rows: use.holders, total: use.holder_count,
    search: (row) => `${row.module} ${row.op}`,
    columns: [
      name("Module", "module"),
      name("Operator", "op"),
      numberColumn("Blocks", (row) => row.count || null, (count) => (count ? whole(count) : NOTHING), { minor: true }),
      numberColumn("Held", (row) => row.size_bytes, bytes),
      { title: "Share", value: (row) => row.size_bytes, cell: (row) => shareCell(row.size_bytes / use.peak_bytes, "computation"), number: true, minor: true },
    ],
  });
}
