const STILL = "#c9ced8";
const STRUCTURE = "#b39ddb";
const measured = report.tensors.filter((row) => "changed" in row);
const weights = report.tensors.filter((row) => row.role === "model" || row.role === "average");
// An optimizer's moments always move far, and would wash out the weights.
const mapped = weights.length > 0 ? weights : report.tensors;

const logarithms = (rows, name) => rows.filter((row) => row[name] > 0).map((row) => Math.log10(row[name]));
const drifts = logarithms(mapped, "relative_l2");
const [low, high] = [smallest(drifts), largest(drifts)];
const heat = (share) => `hsl(${56 - 50 * share} 90% ${86 - 36 * share}%)`;

function driftColour(row) {
  if (!("changed" in row)) return row.status === "same" ? STILL : STRUCTURE;
  if (row.non_finite > 0) return ALARM;
  if (row.changed === 0) return STILL;
  const share = high > low ? (Math.log10(row.relative_l2 ?? Infinity) - low) / (high - low) : 1;
  return heat(Math.min(Math.max(share, 0), 1));
}

function driftLegend() {
  const steps = drifts.length === 0 ? [] : high > low ? [0, 0.25, 0.5, 0.75, 1] : [1];
  return legend([
    ["unchanged", STILL],
    ...steps.map((share) => [figure(10 ** (low + share * (high - low))), heat(share)]),
    ...(measured.some((row) => row.non_finite > 0) ? [["NaN or infinity", ALARM]] : []),
    ...(measured.length < report.tensors.length ? [["added, removed or reshaped", STRUCTURE]] : []),
  ]);
}

// A column for each layer, which is the first name that is a number, and a row for each of its
// parts. Where there are too many, a cell shows the worst of several.
function heatMap(rows) {
  const [MOST_COLUMNS, MOST_ROWS, MOST_LABELS] = [128, 80, 32];
  const LAYER = /(?<=^|[./_])\d+(?=[./])/;
  const layerOf = (row) => row.path.match(LAYER)?.[0] ?? "–";
  const layers = [...new Set(rows.map(layerOf))].sort(naturalOrder);
  const step = Math.ceil(layers.length / MOST_COLUMNS);
  const columnOf = new Map(layers.map((layer, i) => [layer, Math.floor(i / step)]));
  const columns = layers.filter((_, i) => i % step === 0);
  const badness = (row) => (row.non_finite > 0 ? Infinity : row.relative_l2 ?? Number.MAX_VALUE);
  const worst = (group) => group.reduce((a, b) => (badness(b) > badness(a) ? b : a));

  const cell = (row) => element("td", {
    title: `${row.path}\nrelative L2: ${row.relative_l2 == null ? "none" : figure(row.relative_l2)}`,
    style: `background: ${driftColour(row)}`,
    onclick: () => tensorListing.search(row.path),
  });
  const line = ([part, group]) => {
    const cells = groupBy(group, (row) => columnOf.get(layerOf(row)));
    return element("tr", {}, element("th", { className: "path" }, part),
      ...columns.map((_, i) => (cells.has(i) ? cell(worst(cells.get(i))) : element("td", {}))));
  };
  const parts = [...groupBy(rows, (row) => row.path.replace(LAYER, "*"))]
    .sort(([, a], [, b]) => badness(worst(b)) - badness(worst(a)));
  const shown = parts.slice(0, MOST_ROWS).sort(([a], [b]) => naturalOrder(a, b));
  const labels = columns.map((layer, i) =>
    element("th", {}, i % Math.ceil(columns.length / MOST_LABELS) === 0 ? layer : ""));
  const table = element("table", { className: "heat" },
    element("tr", {}, element("th", { className: "path" }, "layer"), ...labels), ...shown.map(line));
  const rest = parts.length > MOST_ROWS ? `and ${parts.length - MOST_ROWS} parts that moved less` : "";
  return element("div", { className: "scroll" }, table, element("div", { className: "note" }, rest));
}

function spread(title, name) {
  const BINS = 40;
  const values = logarithms(measured, name);
  if (values.length === 0) return null;
  const [from, to] = [Math.floor(smallest(values)), Math.floor(largest(values)) + 1];
  const counts = Array(BINS).fill(0);
  for (const value of values) ++counts[Math.floor((BINS * (value - from)) / (to - from))];
  const labels = [figure(10 ** from), title, figure(10 ** to)].map((text) => element("span", {}, text));
  return element("div", {}, histogram(counts), element("div", { className: "axis note" }, ...labels));
}

const nameOf = (side) => side.path + (side.subtree ? ` (${side.subtree})` : "");
const statuses = [...groupBy(report.tensors, (row) => row.status)];
header(`${nameOf(report.a)} → ${nameOf(report.b)}`, {
  result: report.equal ? "no differences" : "different",
  step: report.a.step == null || report.b.step == null ? null : `${report.a.step} → ${report.b.step}`,
  ...Object.fromEntries(statuses.map(([status, rows]) => [`tensors: ${status}`, rows.length])),
});
for (const { from, to, count, wrapper } of report.renamings.slice(0, 8)) {
  main.append(element("p", { className: "note" },
    `${wrapper ? "wrapper ignored" : "renamed"}: "${from}" → "${to}" (${count})`));
}

section("Drift by layer", "relative L2 distance",
  heatMap(mapped.filter((row) => "changed" in row)), driftLegend());
section("Size", "of the same tensors, in the same colours",
  treemap(mapped, (row) => row.b?.bytes ?? row.a?.bytes ?? 0, driftColour,
    (path) => tensorListing.search(path)));
section("Spread", "changed tensors, on a logarithmic scale", element("div", { className: "charts" },
  spread("relative L2", "relative_l2"), spread("largest difference", "max_abs"), spread("ULPs", "max_ulps")));

function bothSides(row, describe) {
  const sides = ["a", "b"].filter((side) => side in row).map((side) => describe(row[side]));
  return [...new Set(sides)].join(" → ");
}
const spell = (value) => JSON.stringify(value).slice(0, 200);
const statusColumn = textColumn("status", (row) => row.status);

const tensorListing = addListing("Tensors", report.tensors, [
  pathColumn,
  statusColumn,
  textColumn("type", (row) => bothSides(row, (side) => (side?.dtype ? describeTensor(side) : spell(side)))),
  numberColumn("changed", (row) => row.changed_share, percentage),
  numberColumn("max abs", (row) => row.max_abs),
  numberColumn("relative L2", (row) => row.relative_l2),
  numberColumn("cosine", (row) => row.cosine, (cosine) => cosine.toFixed(6)),
  numberColumn("ULPs", (row) => row.max_ulps),
  numberColumn("NaN/inf", (row) => row.non_finite || null, String),
]);
addListing("Other values", report.scalars, [
  pathColumn,
  statusColumn,
  { title: "value", value: (row) => bothSides(row, spell), style: "path" },
]);
