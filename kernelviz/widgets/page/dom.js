// Helpers that make and update DOM nodes. The user's text enters the page only as text nodes or attributes.
// jupyter/view.py joins this folder's scripts into one module, so they need no imports.

function element(node, attributes, children) {
  for (const name in attributes) if (attributes[name] != null) node.setAttribute(name, attributes[name]);
  node.append(...children);
  return node;
}

function html(tag, className, attributes = {}, ...children) {
  return element(document.createElement(tag), { class: className, ...attributes }, children);
}

function svg(tag, attributes, ...children) {
  return element(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Makes the children of `parent` match `wanted`. Nodes that already match are kept, since laying out new text is slow.
function patchChildren(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => (present[index] ? patch(present[index], node) : parent.append(node)));
  for (const node of present.slice(wanted.length)) node.remove();
}

function patch(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.dataset?.key !== wanted.dataset?.key) return node.replaceWith(wanted);
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const name of wanted.getAttributeNames()) {
    const value = wanted.getAttribute(name);
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (wanted.targets || node.targets) node.targets = wanted.targets;
  patchChildren(node, [...wanted.childNodes]);
}

// A refused button stays focusable, so that pressing it can say why.
function button({ label, pick, tip, is_on, is_refused, detail, is_alert }, attributes = {}) {
  const state = { "aria-pressed": is_on, "aria-disabled": is_refused || null, "data-pick": pick, "data-key": pick };
  const extra = detail ? [html("small", is_alert ? "kv-alert" : "", {}, detail)] : [];
  return html("button", "kv-press", { type: "button", title: tip || null, ...state, ...attributes }, label, ...extra);
}

function drawButtons(groups) {
  const drawGroup = ([name, buttons]) => {
    const label = name ? [html("span", "kv-group-name", {}, name)] : [];
    return html("span", "kv-group", { role: "group", "aria-label": name || null }, ...label, ...buttons.map((b) => button(b)));
  };
  return html("div", "kv-groups", {}, ...groups.map(drawGroup));
}

// Returns the nodes of a message. A line that starts with a tab is code to copy, which one click selects whole.
function messageParts(text) {
  const parts = text.split(/\n\t(.*)\n?/);
  return parts.map((part, position) => (position % 2 ? html("code", "kv-to-copy", {}, part) : part));
}
