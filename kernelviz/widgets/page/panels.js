// Panels: the boxes, cells, lines and texts of scenes/scene.py, as SVG.

const MARKS = ["cross", "absent", "axis", "chosen", "alert"];
const LINE_STYLES = ["faint arrow", "thin arrow", "grid", "rule", "arrow", "alert arrow"];
const LABEL_CHARACTER = 8.5 * 0.62; // the width in pixels, as Python's `text_width` estimates it
const MIN_SCALE = 0.88; // the labels of a smaller picture could not be read
const MAX_SCALE = 1.15;

const isTranslucent = (fill) => fill.length > "#rrggbb".length;
const isUpright = (label, w, h) => h > w && label.length > 2 && label.length * LABEL_CHARACTER > w;
const rounded = (number) => Math.round(number * 100) / 100;
const rectangle = (x, y, w, h) => `M${rounded(x)} ${rounded(y)}H${rounded(x + w)}V${rounded(y + h)}H${rounded(x)}z`;

function linePath(x1, y1, x2, y2, style) {
  let path = `M${x1} ${y1}L${x2} ${y2}`;
  if (style.includes("arrow")) {
    const scale = 5 / Math.hypot(x1 - x2, y1 - y2);
    const [dx, dy] = [(x1 - x2) * scale, (y1 - y2) * scale];
    path += `M${x2 + dx - dy / 2} ${y2 + dy + dx / 2}L${x2} ${y2}L${x2 + dx + dy / 2} ${y2 + dy - dx / 2}`;
  }
  return path;
}

// A page is slow to style a thousand elements, so all the shapes of one kind are one path.
class Paths extends Map {
  add(kind, d) {
    this.set(kind, (this.get(kind) ?? "") + d);
  }
}

// Returns the paths for a table of cells, with a gap wherever the next cell is of another kind.
function drawCells([x, y, width, height, kinds, table]) {
  const gap = Math.min(0.8, width / 6, height / 6);
  const paths = new Paths();
  table.forEach((line, row) =>
    line.forEach((kind, column) => {
      if (kind < 0) return;
      const w = line[column + 1] === kind ? width : width - gap;
      const h = table[row + 1]?.[column] === kind ? height : height - gap;
      paths.add(kinds[kind][0], rectangle(x + column * width, y + row * height, w, h));
    }),
  );
  return [...paths].map(([fill, d]) => svg("path", { d, fill, class: "kv-fill" }));
}

function drawBoxes(boxes) {
  const fills = new Paths();
  const marks = new Paths();
  const labels = [];
  for (const [x, y, w, h, fill, label, , , , mark] of boxes) {
    const gap = Math.min(0.8, w / 4, h / 4);
    fills.add(fill, rectangle(x + gap / 2, y + gap / 2, w - gap, h - gap));
    const cross = `M${x + w / 4} ${y + h / 4}l${w / 2} ${h / 2}m0 ${-h / 2}l${-w / 2} ${h / 2}`;
    if (mark) marks.add(mark, mark === "cross" ? cross : rectangle(x, y, w, h));
    if (!label) continue;
    // A translucent fill shows the page, so its label takes the page's text colour.
    const style = isTranslucent(fill) ? "kv-label kv-on-page" : "kv-label";
    const middle = { x: x + w / 2, y: y + h / 2 };
    const transform = isUpright(label, w, h) ? `rotate(-90 ${middle.x} ${middle.y})` : null;
    labels.push(svg("text", { ...middle, transform, class: style }, label));
  }
  const backgroundsFirst = [...fills].sort(([a], [b]) => isTranslucent(b) - isTranslucent(a));
  return [
    ...backgroundsFirst.map(([fill, d]) => svg("path", { d, fill, class: "kv-fill" })),
    ...MARKS.filter((mark) => marks.has(mark)).map((mark) => svg("path", { d: marks.get(mark), class: `kv-mark-${mark}` })),
    ...labels,
  ];
}

// Returns the cells and boxes that can be pointed at. Later ones lie on top.
function targetsOf({ boxes = [], cells }) {
  const targets = [];
  if (cells) {
    const [left, top, w, h, kinds, table, rows, columns, pick] = cells;
    rows.forEach(([name, offset, start], row) =>
      columns.forEach((column, place) => {
        if (table[row][place] < 0) return;
        const [, who, link] = kinds[table[row][place]];
        const tip = `${name}${offset + column}]: ${who}`;
        targets.push({ x: left + place * w, y: top + row * h, w, h, tip, link, pick: `${pick} ${start + column}` });
      }),
    );
  }
  for (const [x, y, w, h, , , tip, link, pick] of boxes) if (tip || pick) targets.push({ x, y, w, h, tip, link, pick });
  return targets;
}

function drawShapes(panel) {
  const { width, height, boxes = [], texts = [], lines = [], cells } = panel;
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width }, ...(cells ? drawCells(cells) : []), ...drawBoxes(boxes));
  for (const style of LINE_STYLES) {
    const d = lines.filter((line) => line[4] === style).map((line) => linePath(...line));
    if (d.length) picture.append(svg("path", { d: d.join(""), class: `kv-stroke-${style.split(" ")[0]}` }));
  }
  for (const [x, y, text, anchor, style, colour] of texts) {
    picture.append(svg("text", { x, y, "text-anchor": anchor, class: `kv-${style}-text`, style: colour ? `fill:${colour}` : null }, text));
  }
  let targets;
  picture.targets = () => (targets ??= targetsOf(panel));
  return picture;
}

function drawLegendEntry([label, fills, mark]) {
  const isLine = LINE_STYLES.includes(mark);
  const swatch = drawShapes({
    width: isLine ? 22 : 11 * fills.length,
    height: 11,
    boxes: fills.map((fill, n) => [11 * n, 0, 11, 11, fill, "", "", null, null, mark]),
    lines: isLine ? [[0, 6, 20, 6, mark]] : [],
  });
  return html("span", "kv-legend-entry", {}, ...(isLine || fills.length ? [swatch] : []), label);
}

function drawPicture(layout, label, key) {
  const picture = drawShapes(layout);
  element(picture, { role: "application", "aria-label": label, tabindex: 0, "data-key": key }, []);
  picture.style.minWidth = `${MIN_SCALE * layout.width}px`;
  picture.style.maxWidth = `${MAX_SCALE * layout.width}px`;
  return picture;
}

// If a panel also has a narrow layout, both go in the page, and the style sheet shows the one that fits.
function drawLayouts(panel, position) {
  const label = `${panel.title}: ${panel.caption}. Arrow keys move, and Enter chooses.`;
  const box = html("div", "kv-picture", {}, drawPicture(panel, label, `panel ${position}`));
  if (panel.narrow) {
    box.append(drawPicture(panel.narrow, label, `narrow panel ${position}`));
    box.classList.add("kv-two-layouts");
    box.style.fontSize = `${MIN_SCALE * panel.width + 4}px`; // passes the width to a container query, as 1em
  }
  return box;
}

function drawPanel(panel, position) {
  const node = html(
    "div",
    "kv-panel",
    {},
    html("div", panel.is_alert ? "kv-title kv-alert" : "kv-title", {}, panel.title),
    html("div", panel.is_prose ? "kv-caption kv-prose" : "kv-caption", {}, panel.caption),
    ...(panel.height ? [drawLayouts(panel, position)] : []),
    html("div", "kv-legend", {}, ...panel.legend.map(drawLegendEntry)),
    html("div", "kv-footer", {}, panel.footer),
  );
  node.style.flex = `${panel.width} 1 ${MIN_SCALE * panel.width + 1}px`;
  node.style.maxWidth = `${MAX_SCALE * panel.width}px`;
  return node;
}

function targetAt(picture, { clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(picture.getScreenCTM().inverse());
  return picture.targets().findLast((t) => t.x <= x && x < t.x + t.w && t.y <= y && y < t.y + t.h);
}

// Returns the nearest target in the direction (dx, dy), preferring those straight ahead.
function targetBeside(picture, from, [dx, dy]) {
  const middle = (t) => [t.x + t.w / 2, t.y + t.h / 2];
  const [x0, y0] = middle(from);
  let best = from;
  let bestDistance = Infinity;
  for (const target of picture.targets()) {
    const [x, y] = middle(target);
    const ahead = (x - x0) * dx + (y - y0) * dy;
    const distance = ahead + 3 * Math.abs((x - x0) * dy + (y - y0) * dx);
    if (ahead > 0.5 && distance < bestDistance) {
      best = target;
      bestDistance = distance;
    }
  }
  return best;
}
