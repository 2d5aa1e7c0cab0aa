// Listings: code with its margins, marks and findings.

function drawLine(pieces, number, { colours, chosen, lit, changed, margins, notes, numbers }) {
  const spans = pieces.map(([kind, text]) => html("span", kind && `kv-${kind}-token`, { style: kind ? `color:${colours[kind]}` : null }, text));
  const chips = (margins[number] ?? []).map(([text, isWasteful, tip]) =>
    html("span", isWasteful ? "kv-chip kv-wasteful" : "kv-chip", { title: tip }, text),
  );
  const states = { "kv-faulty": notes[number], "kv-lit": lit.includes(number), "kv-changed": changed.includes(number) };
  return html(
    "div",
    ["kv-line", ...Object.keys(states).filter((name) => states[name])].join(" "),
    { "data-pick": `line ${number}`, role: "option", "aria-selected": number === chosen },
    html("span", "kv-line-number", {}, numbers[number - 1] ?? String(number)),
    html("span", "kv-line-text", {}, ...spans),
    ...(chips.length ? [html("span", "kv-margin", {}, ...chips)] : []),
  );
}

// Replaces only the lines that look different, since an edit changes few of them.
function drawLines(body, listing) {
  listing.lines.forEach((pieces, index) => {
    const number = index + 1;
    const { chosen, lit, changed, margins, notes } = listing;
    const look = JSON.stringify([pieces, number === chosen, lit.includes(number), changed.includes(number), margins[number], notes[number], listing.numbers[index]]);
    const old = body.children[index];
    if (old?.look === look) return;
    const note = notes[number] ? [html("div", "kv-note", { "data-pick": `finding ${number}` }, notes[number])] : [];
    const row = Object.assign(html("div", null, {}, drawLine(pieces, number, listing), ...note), { look });
    if (old) old.replaceWith(row);
    else body.append(row);
  });
  while (body.children.length > listing.lines.length) body.lastChild.remove();
}

function emptyListing() {
  const body = html("div", "kv-listing", { tabindex: 0, role: "listbox" });
  return html("div", "kv-code", {}, html("div", "kv-heading"), body, html("div", "kv-keys"));
}

function drawListing(code, listing) {
  const [top, body, bottom] = code.children;
  body.setAttribute("aria-label", listing.heading);
  drawLines(body, listing);
  patchChildren(top, [
    html("span", "kv-launches", {}, listing.heading),
    html("span", "kv-stale-mark", {}, "stale: the last kernel that built"),
    ...listing.buttons.map((b) => button(b)),
  ]);
  const key = [
    ["kv-changed", listing.changed.length, "changed by the last edit"],
    ["kv-lit", listing.lit.length, listing.lit_means],
    ["kv-plain", Object.keys(listing.margins).length, "margin: the cost of one warp's request, on average"],
  ].flatMap(([style, count, text]) => (count ? [html("span", `kv-key ${style}`, {}, text)] : []));
  patchChildren(bottom, key);
}

// Scrolls the listing, and never the page, to show the first of these lines and as many more as fit.
function reveal(body, lines) {
  if (!lines.length) return;
  const top = lines[0].offsetTop - 40;
  const bottom = lines.at(-1).offsetTop + lines.at(-1).offsetHeight + 4;
  body.scrollTop = Math.min(Math.max(body.scrollTop, bottom - body.clientHeight), top);
}

function download(name, text) {
  const url = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  html("a", "", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
