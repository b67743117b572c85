const HUES = { model: 215, average: 165, optimizer: 36, callback: 270, rng: 95 };
const roleColour = (role, lightness = 72) => `hsl(${HUES[role] ?? 0} ${role in HUES ? 70 : 0}% ${lightness}%)`;

// The same part of each layer has the same shade.
const shades = new Map();
function tensorColour(tensor) {
  const part = tensor.path.replace(/\d/g, "");
  if (!shades.has(part)) shades.set(part, shades.size % 4);
  return tensor.nan > 0 ? ALARM : roleColour(tensor.role, 66 + 5 * shades.get(part));
}

header(report.path, {
  format: report.format + (report.framework ? `, ${report.framework}` : ""),
  "can resume": report.can_resume ? "yes" : "no",
  step: report.step,
  epoch: report.epoch,
  parameters: report.parameters.toLocaleString("en"),
  tensors: report.tensors.length.toLocaleString("en"),
  size: humanBytes(report.bytes),
  stored: humanBytes(report.stored_bytes),
  base: report.base,
});

const MOST_FINDINGS = 8;
for (const [, findings] of groupBy(report.findings, (finding) => finding.kind)) {
  const lines = findings.slice(0, MOST_FINDINGS).map(({ path, message }) => `${path}: ${message}`);
  if (findings.length > MOST_FINDINGS) lines.push(`and ${findings.length - MOST_FINDINGS} more`);
  main.append(element("ul", { className: "alarm" }, ...lines.map((line) => element("li", {}, line))));
}

const ownBytes = (tensor) => ("tied_to" in tensor || tensor.meta ? 0 : tensor.bytes);
const roles = [...groupBy(report.tensors, (tensor) => tensor.role)].map(([role, tensors]) =>
  [`${role} ${humanBytes(tensors.reduce((sum, one) => sum + ownBytes(one), 0))}`, roleColour(role)]);
if (report.tensors.some((tensor) => tensor.nan > 0)) roles.push(["holds NaN", ALARM]);
section("Size", "click a tile to find it in the table",
  treemap(report.tensors, ownBytes, tensorColour, (path) => tensorListing.search(path)), legend(roles));

const tensorListing = addListing("Tensors", report.tensors, [
  { ...pathColumn, show: (path, row) => element("span", {}, path, element("span", { className: "note" },
    row.parameter ? ` of ${row.parameter}` : "tied_to" in row ? ` tied to ${row.tied_to}` : "")) },
  textColumn("type", describeTensor),
  numberColumn("size", (row) => row.bytes, humanBytes),
  ...["min", "max", "mean", "std"].map((name) => numberColumn(name, (row) => row[name])),
  ...["zeros", "nan", "inf"].map((name) => numberColumn(name, (row) => row[name] || null, String)),
  { title: "histogram", value: (row) => row.histogram?.counts,
    show: (counts) => (counts.length > 1 ? histogram(counts) : "") },
]);

addListing("Other values", Object.entries(report.scalars).map(([path, value]) => ({ path, value })), [
  pathColumn,
  { title: "value", value: (row) => JSON.stringify(row.value).slice(0, 500), style: "path" },
]);
