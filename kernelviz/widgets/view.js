// Draws what Python sends: code, panels or a message. Users' text only ever goes in as text nodes.

const SVG = "http://www.w3.org/2000/svg";

function html(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS(SVG, tag);
  for (const name in attributes) node.setAttribute(name, attributes[name]);
  node.append(...children);
  return node;
}

function drawCode({ heading, lines, colours, notes }) {
  const listing = html("div", "kv-listing");
  lines.forEach((pieces, index) => {
    const spans = pieces.map(([kind, text]) => {
      const span = html("span", kind && `kv-${kind}-token`, text);
      span.style.color = colours[kind] ?? "";
      return span;
    });
    const note = notes[index + 1];
    const number = html("span", "kv-line-number", String(index + 1));
    listing.append(html("div", note ? "kv-line kv-faulty" : "kv-line", number, html("span", "kv-line-text", ...spans)));
    if (note) listing.append(html("div", "kv-note", note));
  });
  const mark = html("span", "kv-stale-mark", "stale: the last kernel that built");
  return html("div", "kv-code", html("div", "kv-heading", html("span", "", heading), mark), listing);
}

function linePath(x1, y1, x2, y2, style) {
  let path = `M${x1} ${y1}L${x2} ${y2}`;
  if (style.includes("arrow")) {
    const scale = 5 / Math.hypot(x1 - x2, y1 - y2);
    const [dx, dy] = [(x1 - x2) * scale, (y1 - y2) * scale];
    path += `M${x2 + dx - dy / 2} ${y2 + dy + dx / 2}L${x2} ${y2}L${x2 + dx + dy / 2} ${y2 + dy - dx / 2}`;
  }
  return path;
}

function drawShapes({ width, height, boxes = [], texts = [], lines = [] }) {
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width });
  const above = [];
  let crosses = "";
  for (const [x, y, w, h, fill, label, tip, link, pick, mark] of boxes) {
    const rect = svg("rect", { x, y, width: w, height: h, fill });
    if (tip) rect.dataset.tip = tip;
    if (link != null) rect.dataset.link = link;
    if (pick) rect.dataset.pick = pick;
    picture.append(rect);
    if (mark === "chosen") above.push(svg("rect", { x, y, width: w, height: h, class: "kv-chosen" }));
    if (mark === "cross") crosses += `M${x + w / 4} ${y + h / 4}l${w / 2} ${h / 2}m0 ${-h / 2}l${-w / 2} ${h / 2}`;
    if (label) {
      // A translucent fill shows the page, so its label takes the page's text colour.
      const style = fill.length > 7 ? "kv-label kv-on-page" : "kv-label";
      above.push(svg("text", { x: x + w / 2, y: y + h / 2, class: style }, label));
    }
  }
  picture.append(svg("path", { d: crosses, class: "kv-stroke-grid" }), ...above);
  for (const style of ["faint arrow", "thin arrow", "grid", "rule", "arrow"]) {
    const d = lines.filter((line) => line[4] === style).map((line) => linePath(...line));
    picture.append(svg("path", { d: d.join(""), class: `kv-stroke-${style.split(" ")[0]}` }));
  }
  for (const [x, y, text, anchor, style] of texts) {
    picture.append(svg("text", { x, y, "text-anchor": anchor, class: `kv-${style}-text` }, text));
  }
  return picture;
}

function drawLegendEntry([label, fills, mark]) {
  const isArrow = mark.includes("arrow");
  const swatch = drawShapes({
    width: isArrow ? 22 : 11 * fills.length,
    height: 11,
    boxes: fills.map((fill, n) => [11 * n, 0, 11, 11, fill, "", "", null, null, mark]),
    lines: isArrow ? [[0, 6, 20, 6, mark]] : [],
  });
  return html("span", "kv-legend-entry", ...(isArrow || fills.length ? [swatch] : []), label);
}

function drawPanel(panel) {
  const picture = drawShapes(panel);
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", `${panel.title}: ${panel.caption}`);
  picture.style.minWidth = `${0.8 * panel.width}px`;
  const node = html(
    "div",
    "kv-panel",
    html("div", "kv-title", panel.title),
    html("div", "kv-caption", panel.caption),
    ...(panel.height ? [html("div", "kv-picture", picture)] : []),
    html("div", "kv-legend", ...panel.legend.map(drawLegendEntry)),
  );
  node.style.flex = `${panel.width} 1 ${0.85 * panel.width}px`;
  node.style.maxWidth = `${1.25 * panel.width}px`;
  return node;
}

function render({ model, el }) {
  const stage = html("div", "kv-stage");
  const tooltip = html("div", "kv-tooltip");
  el.classList.add("kv-view");
  el.append(stage, tooltip);
  let frame = 0;
  let revealed;

  // A new finding may be far down a long file. A view that is not yet on the page cannot scroll, so it tries again.
  function revealNote() {
    const [listing, note] = [stage.querySelector(".kv-listing"), stage.querySelector(".kv-note")];
    if (!listing?.clientHeight || note?.textContent === revealed) return;
    revealed = note?.textContent;
    if (note) listing.scrollTop = note.offsetTop - listing.clientHeight / 2;
  }
  const resizing = new ResizeObserver(revealNote);
  resizing.observe(stage);

  function draw() {
    frame = 0;
    const { code, panels = [], message } = model.get("content");
    const scrolled = stage.querySelector(".kv-listing")?.scrollTop ?? 0;
    stage.replaceChildren(...panels.map(drawPanel));
    if (code) {
      stage.append(drawCode(code));
      stage.querySelector(".kv-listing").scrollTop = scrolled;
      revealNote();
    }
    if (message) {
      stage.append(html("div", `kv-message kv-${message.tone}`, message.text));
      stage.lastChild.setAttribute("role", "status");
    }
    stage.classList.toggle("kv-stale", model.get("stale"));
    tooltip.hidden = true;
  }

  // A drag can send several updates between two frames; only the last is drawn.
  function drawSoon() {
    frame ||= requestAnimationFrame(draw);
  }

  function hover(event) {
    const { tip, link } = event.target.dataset ?? {};
    const scope = el.closest(".kv-explorer") ?? el;
    for (const node of scope.querySelectorAll(".kv-linked")) node.remove();
    if (link !== undefined) {
      for (const rect of scope.querySelectorAll(`rect[data-link="${link}"]`)) {
        const place = Object.fromEntries(["x", "y", "width", "height"].map((name) => [name, rect.getAttribute(name)]));
        rect.parentNode.append(svg("rect", { ...place, class: "kv-linked" }));
      }
    }
    tooltip.hidden = !tip;
    if (tip) {
      tooltip.textContent = tip;
      const [box, outer] = [event.target.getBoundingClientRect(), el.getBoundingClientRect()];
      const left = box.left + box.width / 2 - outer.left - tooltip.offsetWidth / 2;
      tooltip.style.left = `${Math.max(0, Math.min(left, outer.width - tooltip.offsetWidth))}px`;
      tooltip.style.top = `${box.top - outer.top - tooltip.offsetHeight - 6}px`;
    }
  }

  stage.addEventListener("pointerover", hover);
  stage.addEventListener("pointerleave", hover);
  stage.addEventListener("click", ({ target }) => target.dataset?.pick && model.send({ pick: target.dataset.pick }));
  model.on("change:content", drawSoon);
  model.on("change:stale", drawSoon);
  draw();
  return () => {
    cancelAnimationFrame(frame);
    resizing.disconnect();
    model.off("change:content", drawSoon);
    model.off("change:stale", drawSoon);
  };
}

export default { render };
