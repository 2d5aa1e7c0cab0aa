// The page's side of `View` in jupyter/view.py. It draws the content that Python sends, and sends back picks.

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PLAY_MS = 900;
const COPIED_MS = 1500;
const CODE_WAIT_MS = 100;

function render({ model, el }) {
  const stage = html("div", "kv-stage");
  const tooltip = html("div", "kv-tooltip", { role: "status", hidden: "" });
  el.classList.add("kv-view");
  el.append(stage, tooltip);
  const send = (pick) => model.send({ pick });
  const scope = () => el.closest(".kv-explorer") ?? el;
  let content = {};
  let frame = 0;
  let player = 0; // the timer that steps through shuffles
  let awaitsFile = false; // a model can have several views, and only the one that asked may download
  let isCopied = false;
  let tallest = 0; // the greatest height that the listing has had
  let stopWaiting = () => {};
  let revealed; // the lines that were last scrolled to
  let drawn; // the JSON text of `content`
  let root; // the explorer, once this view is in it
  let sliders; // from `followSliders`, in the code's view only
  let cursor; // the keyboard's place in a picture

  // Scrolls to any line that is newly highlighted, faulty or selected. A view that is not yet on the page cannot
  // scroll, so this runs again when it gets a size.
  function revealChanges() {
    const body = stage.querySelector(".kv-listing");
    const { listing } = content;
    if (!body?.clientHeight || !listing) return;
    const last = body.lastChild;
    tallest = Math.max(tallest, last ? last.offsetTop + last.offsetHeight : 0);
    stage.style.setProperty("--kv-tallest", `${tallest}px`);
    const marked = { ".kv-lit": listing.lit[0], ".kv-note": Object.values(listing.notes)[0], "[aria-selected=true]": listing.chosen };
    for (const [selector, value] of Object.entries(marked)) {
      if (value && value !== revealed?.[selector]) reveal(body, [...body.querySelectorAll(selector)]);
    }
    revealed = marked;
  }
  const resizing = new ResizeObserver(() => {
    joinExplorer();
    revealChanges();
  });
  resizing.observe(stage);

  function joinExplorer() {
    if (root) return;
    root = el.closest(".kv-explorer");
    if (!root) return;
    root.addEventListener("kv-ahead", onAhead);
    if (el.classList.contains("kv-source")) sliders = followSliders(root, send, (id) => model.widget_manager?.get_model(id));
  }

  // Returns Python's content, or the preview of the slider's stop while Python is still at an earlier stop.
  function wantedContent() {
    const ahead = root?.ahead;
    const kernel = model.get("kernel");
    const isBehind = kernel && ahead && ahead.kernel !== kernel && (ahead.replaces === kernel || ahead.others.includes(kernel));
    if (sliders) root.classList.toggle("kv-behind", Boolean(isBehind));
    return isBehind ? ahead[sliders ? "code" : "grid"] : model.get("content");
  }

  function onAhead() {
    if (sliders && root.ahead) root.ahead.replaces = model.get("kernel");
    if (model.get("kernel")) queueMicrotask(draw); // after the code's view has set `replaces`
  }

  function draw() {
    const wanted = wantedContent();
    if (wanted === drawn) return;
    drawn = wanted;
    content = JSON.parse(drawn);
    const { listing, buttons, panels = [], message } = content;
    const focused = stage.contains(document.activeElement) && document.activeElement.dataset.key;
    const parts = [buttons && drawButtons(buttons), ...panels.map(drawPanel)];
    if (message) parts.push(html("div", `kv-message kv-${message.tone}`, { role: "status" }, ...messageParts(message.text)));
    if (listing) drawListing(stage.querySelector(".kv-code") ?? stage.appendChild(emptyListing()), listing);
    else patchChildren(stage, parts.filter(Boolean));
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(revealChanges); // it measures, so it waits until every view has changed
    tooltip.hidden = true;
    [...stage.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused)?.focus({ preventScroll: true });
    if (player && !stage.querySelector("[data-pick='step next']:not([aria-disabled])")) setPlaying(false);
    labelButtons();
  }

  // New content is drawn at once, unless it should wait briefly to be painted in the same frame as the new code.
  function onContent() {
    if (!model.get("awaits_code")) {
      draw();
      if (content.listing) scope().dispatchEvent(new Event("kv-code"));
      return;
    }
    const drawOnce = () => {
      stopWaiting();
      draw();
    };
    stopWaiting();
    const timer = setTimeout(drawOnce, CODE_WAIT_MS);
    const explorer = scope();
    explorer.addEventListener("kv-code", drawOnce);
    stopWaiting = () => {
      clearTimeout(timer);
      explorer.removeEventListener("kv-code", drawOnce);
    };
  }

  function showState() {
    stage.dataset.state = model.get("state");
  }

  // A redraw makes new buttons, so this sets the labels that depend on the page's own state.
  function labelButtons() {
    stage.querySelector("[data-pick=play]")?.replaceChildren(player ? "Pause" : "Play");
    stage.querySelector("[data-pick=copy]")?.replaceChildren(isCopied ? "Copied" : "Copy as Python");
  }

  function setCopied(value) {
    isCopied = value;
    labelButtons();
  }

  function setPlaying(isPlaying) {
    clearInterval(player);
    player = isPlaying ? setInterval(() => send("step next"), PLAY_MS) : 0;
    if (isPlaying) send("step play");
    labelButtons();
  }

  // Outlines a target and those linked to it in every picture, and shows its tip. With no target, it clears them.
  function point(picture, target) {
    for (const node of scope().querySelectorAll(".kv-pointed")) node.remove();
    tooltip.hidden = !target?.tip;
    if (!target) return;
    picture.style.cursor = target.pick ? "pointer" : "";
    for (const other of target.link == null ? [] : scope().querySelectorAll(".kv-picture > svg")) {
      const d = other.targets().flatMap((t) => (t.link === target.link ? [rectangle(t.x, t.y, t.w, t.h)] : []));
      other.append(svg("path", { d: d.join(""), class: "kv-pointed" }));
    }
    const outline = svg("path", { d: rectangle(target.x, target.y, target.w, target.h), class: "kv-pointed" });
    picture.append(outline);
    tooltip.textContent = target.tip;
    const box = outline.getBoundingClientRect();
    const outer = (tooltip.offsetParent ?? el).getBoundingClientRect();
    const left = box.left + box.width / 2 - outer.left - tooltip.offsetWidth / 2;
    tooltip.style.left = `${Math.max(0, Math.min(left, outer.width - tooltip.offsetWidth))}px`;
    tooltip.style.top = `${box.top - outer.top - tooltip.offsetHeight - 6}px`;
  }

  function onPointer(event) {
    const picture = event.type === "pointermove" && event.target.closest(".kv-picture > svg");
    point(picture, picture ? targetAt(picture, event) : null);
  }

  // A page that is not on HTTPS or localhost has no clipboard, so Python shows the text instead.
  async function copy() {
    try {
      await navigator.clipboard.writeText(content.listing.python);
      setCopied(true);
      setTimeout(setCopied, COPIED_MS, false);
    } catch {
      send("show python");
    }
  }

  function onClick(event) {
    const picture = event.target.closest(".kv-picture > svg");
    const pressed = event.target.closest("[data-pick]");
    const pick = picture ? targetAt(picture, event)?.pick : pressed?.dataset.pick;
    const isSelectingText = pick?.startsWith("line") && !picture && !getSelection().isCollapsed;
    if (!pick || isSelectingText) return;
    awaitsFile ||= pick === "save";
    if (pick === "copy") copy();
    else if (pick === "play") setPlaying(!player);
    else send(pick);
  }

  function onKey(event) {
    const { key, target } = event;
    const direction = DIRECTIONS[key];
    const selects = key === "Enter" || key === " ";
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || !(direction || selects || key === "Escape")) return;
    event.stopPropagation(); // or Jupyter would move to another cell
    if (key === "Escape") send("clear");
    if (target.matches("button")) return;
    event.preventDefault();
    if (target.matches(".kv-listing") && direction?.[1]) send(direction[1] > 0 ? "line next" : "line previous");
    if (!target.targets) return;
    const known = cursor?.key === target.dataset.key && target.targets().find((t) => t.x === cursor.x && t.y === cursor.y);
    const place = known && direction ? targetBeside(target, known, direction) : known || target.targets()[0];
    cursor = { ...place, key: target.dataset.key };
    point(target, place);
    if (selects && place?.pick) send(place.pick);
  }

  function onMessage({ name, text, ahead }) {
    if (ahead) return sliders?.receive(ahead);
    if (awaitsFile) download(name, text);
    awaitsFile = false;
  }

  stage.addEventListener("pointermove", onPointer);
  stage.addEventListener("pointerleave", onPointer);
  stage.addEventListener("focusout", () => point());
  stage.addEventListener("click", onClick);
  stage.addEventListener("keydown", onKey);
  const listeners = Object.entries({ "change:content": onContent, "change:kernel": onContent, "change:state": showState, "msg:custom": onMessage });
  for (const listener of listeners) model.on(...listener);
  showState();
  draw();
  return () => {
    cancelAnimationFrame(frame);
    stopWaiting();
    clearInterval(player);
    resizing.disconnect();
    sliders?.stop();
    root?.removeEventListener("kv-ahead", onAhead);
    content = {};
    stage.replaceChildren();
    for (const listener of listeners) model.off(...listener);
  };
}

// A view of ipywidgets never stops listening for messages, so a model that is used again would keep all its old ones.
function initialize({ model }) {
  model.on("change:closed_models", () => {
    for (const id of model.get("closed_models")) {
      model.widget_manager?.get_model(id).then((found) => found.off("msg:custom"), () => {});
    }
  });
}

export default { initialize, render };
