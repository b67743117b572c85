// What both pages are made of. Text from a checkpoint only ever becomes text nodes and titles.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const main = document.querySelector("main");
const ALARM = "#ff4d94";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

function section(title, note, ...children) {
  main.append(element("h2", {}, title, element("small", {}, note)), ...children);
}

function header(title, facts) {
  document.title = title;
  const cards = Object.entries(facts)
    .filter(([, value]) => value != null)
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  main.append(element("h1", {}, title), element("dl", { className: "facts" }, ...cards));
}

function humanBytes(bytes) {
  const unit = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  if (unit === 0) return `${bytes} B`;
  return `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGTPE"[unit - 1]}iB`;
}

function figure(value) {
  if (value === 0) return "0";
  const isPlain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return isPlain ? String(Number(value.toPrecision(3))) : value.toExponential(2);
}

const percentage = (share) => `${figure(100 * share)}%`;
const describeTensor = (tensor) => `${tensor.dtype} [${tensor.shape.join(", ")}]`;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function groupBy(things, keyOf) {
  const groups = new Map();
  for (const thing of things) {
    const key = keyOf(thing);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(thing);
  }
  return groups;
}

function legend(entries) {
  const swatch = ([name, colour]) =>
    element("span", {}, element("i", { style: `background: ${colour}` }), name);
  return element("div", { className: "legend note" }, ...entries.map(swatch));
}

// The square root lets tails show.
function histogram(counts) {
  const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [picture, path] = [shape("svg"), shape("path")];
  const tallest = largest(counts);
  const bar = (count, i) =>
    count > 0 ? `M${i} 1v${-Math.max(Math.sqrt(count / tallest), 0.05)}h.9V1z` : "";
  picture.setAttribute("viewBox", `0 0 ${counts.length} 1`);
  picture.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("d", counts.map(bar).join(""));
  picture.append(path);
  return picture;
}

// A table that is searched by path and sorted by its titles. A column is {title, value(row)}, with
// show(value, row) if the value needs it.
class Listing {
  static PAGE = 300;

  constructor(rows, columns) {
    this.rows = [...rows].sort((a, b) => naturalOrder(a.path, b.path));
    this.columns = columns.filter(({ value }) => rows.some((row) => value(row) != null));
    this.input = element("input", { type: "search", placeholder: "Search paths" });
    this.input.oninput = () => this.draw(Listing.PAGE);
    this.count = element("span", { className: "note" });
    this.body = element("tbody", {});
    this.more = element("button", {}, "Show more");
    const titles = this.columns.map((column) =>
      element("th", { className: column.style ?? "", onclick: () => this.sort(column) }, column.title));
    const head = element("thead", {}, element("tr", {}, ...titles));
    const table = element("table", { className: "listing" }, head, this.body);
    this.node = element("div", {}, this.input, this.count,
      element("div", { className: "scroll" }, table), this.more);
    this.draw(Listing.PAGE);
  }

  search(text) {
    this.input.value = text;
    this.draw(Listing.PAGE);
    this.input.scrollIntoView({ behavior: "smooth" });
  }

  sort(column) {
    const sign = this.sortedBy === column ? -1 : 1;
    this.sortedBy = sign === 1 ? column : null;
    const order = column.style === "number"
      ? (a, b) => (b ?? -Number.MAX_VALUE) - (a ?? -Number.MAX_VALUE)
      : (a, b) => naturalOrder(a ?? "", b ?? "");
    this.rows.sort((a, b) => sign * order(column.value(a), column.value(b)));
    this.draw(Listing.PAGE);
  }

  draw(limit) {
    const words = this.input.value.toLowerCase().split(" ");
    const found = this.rows.filter((row) =>
      words.every((word) => `${row.path} ${row.parameter ?? ""}`.toLowerCase().includes(word)));
    const cell = (row, { value, show = String, style = "" }) =>
      element("td", { className: style }, value(row) == null ? "" : show(value(row), row));
    const line = (row) =>
      element("tr", { className: row.nan || row.non_finite ? "alarm" : "" },
        ...this.columns.map((column) => cell(row, column)));
    this.body.replaceChildren(...found.slice(0, limit).map(line));
    this.count.textContent = `${found.length} of ${this.rows.length}`;
    this.more.hidden = found.length <= limit;
    this.more.onclick = () => this.draw(limit + Listing.PAGE);
  }
}

const pathColumn = { title: "path", value: (row) => row.path, style: "path" };
const textColumn = (title, value) => ({ title, value });
const numberColumn = (title, value, show = figure) => ({ title, value, show, style: "number" });

function addListing(title, rows, columns) {
  const listing = new Listing(rows, columns);
  if (rows.length > 0) section(title, "", listing.node);
  return listing;
}

// Gives each tile a `box`, in strips along the shorter side that keep the tiles near to squares.
function squarify(tiles, { x, y, width, height }) {
  let left = tiles.reduce((sum, tile) => sum + tile.size, 0);
  for (let first = 0, end = 0; first < tiles.length; first = end) {
    const side = Math.min(width, height);
    const scale = (width * height) / left;
    const skew = (sum, last) => {
      const ratio = (sum * sum * scale) / (side * side);
      return Math.max(tiles[first].size / ratio, ratio / last.size);
    };
    let sum = tiles[end++].size;
    while (end < tiles.length && skew(sum + tiles[end].size, tiles[end]) <= skew(sum, tiles[end - 1])) {
      sum += tiles[end++].size;
    }
    const thickness = (sum * scale) / side;
    const upright = width >= height;
    let along = 0;
    for (const tile of tiles.slice(first, end)) {
      const length = (side * tile.size) / sum;
      tile.box = upright
        ? { x, y: y + along, width: thickness, height: length }
        : { x: x + along, y, width: length, height: thickness };
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    left -= sum;
  }
}

// Rows whose paths start alike lie together. Those too small to see share a tile.
function treemap(rows, sizeOf, colourOf, pick) {
  const [WIDTH, HEIGHT, SMALLEST_AREA, DEEPEST] = [1200, 300, 60, 64];
  const picture = element("div", { className: "treemap" });
  const total = (group) => group.reduce((sum, row) => sum + sizeOf(row), 0);

  function paint(group, prefix, { x, y, width, height }) {
    const name = group.length === 1 ? group[0].path : `${prefix}* (${group.length} tensors)`;
    const size = humanBytes(total(group));
    const key = name.split("/").pop();
    // A narrow tile shows the end of its name, which says more.
    const room = Math.floor(width / 6.4) - 1;
    const label = [key, group.length === 1 ? group[0].parameter : "", size].filter(Boolean)
      .slice(0, Math.floor(height / 16))
      .map((line) => (line.length > room ? `…${line.slice(1 - room)}` : line));
    picture.append(element("div", {
      title: `${name}\n${size}`,
      onclick: () => pick(group.length === 1 ? name : prefix),
      style: `left: ${(100 * x) / WIDTH}%; top: ${(100 * y) / HEIGHT}%;
        width: ${(100 * width) / WIDTH}%; height: ${(100 * height) / HEIGHT}%;
        background: ${colourOf(group[0])}`,
    }, room >= 8 ? label.join("\n ") : ""));
  }

  function divide(group, prefix, box, depth) {
    if (group.length === 1 || box.width * box.height < SMALLEST_AREA || depth === DEEPEST) {
      return paint(group, prefix, box);
    }
    const nextName = (row) => row.path.slice(prefix.length).match(/^[^./]*[./]?/)[0];
    const tiles = [...groupBy(group, nextName)]
      .map(([name, members]) => ({ name, members, size: total(members) }))
      .sort((a, b) => b.size - a.size);
    const smallestSize = (SMALLEST_AREA / 4) * total(group) / (box.width * box.height);
    const firstTiny = tiles.findIndex((tile) => tile.size < smallestSize);
    if (firstTiny >= 0) {
      const members = tiles.splice(firstTiny).flatMap((tile) => tile.members);
      tiles.push({ name: "", members, size: total(members), tiny: true });
    }
    squarify(tiles, box);
    for (const { name, members, tiny, box } of tiles) {
      (tiny ? paint : divide)(members, prefix + name, box, depth + 1);
    }
  }

  const visible = rows.filter((row) => sizeOf(row) > 0);
  if (visible.length > 0) divide(visible, "", { x: 0, y: 0, width: WIDTH, height: HEIGHT }, 0);
  return picture;
}
