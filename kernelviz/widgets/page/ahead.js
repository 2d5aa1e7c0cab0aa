// Follows the pointer on the explorer's sliders, and paints the previews of their stops that look_ahead.py sends.

const REST_MS = 120;

const sliderIdOf = (node) => node.closest?.(".kv-factor")?.className.match(/kv-slider-(\w+)/)?.[1];

// Each message makes JupyterLab redraw its kernel's status, which costs a frame. So a move to a stop that the page can
// paint is sent to Python only when the slider rests. Returns `flush`, which sends such a move at once, and `end`,
// which restores the slider's own methods.
function holdBackMoves(slider, canPaint) {
  const original = Object.getPrototypeOf(slider);
  let timer = 0;
  const flush = () => {
    if (timer) original.save_changes.call(slider);
    clearTimeout(timer);
    timer = 0;
  };
  slider.save_changes = () => {
    clearTimeout(timer);
    timer = setTimeout(flush, REST_MS);
    if (!canPaint(slider.get("index"))) flush();
  };
  // Python's echo of an earlier move must not pull the handle back.
  slider.set_state = (state) => {
    const { index, ...others } = state;
    original.set_state.call(slider, timer ? others : state);
  };
  const end = () => {
    flush();
    delete slider.save_changes;
    delete slider.set_state;
  };
  return { flush, end };
}

// Sets `root.ahead` to the stop to paint in place of what Python last sent, and tells the views by a "kv-ahead" event.
function followSliders(root, send, modelOf) {
  const stops = new Map();
  const listening = new AbortController();
  const listen = (target, type, listener) => target.addEventListener(type, listener, { capture: true, signal: listening.signal });
  let followed; // the id of the slider whose stops Python is building
  let movedTo; // the index that it has moved to since then
  let isHeld = false;
  let moves; // that slider's moves that are held back

  function show(stop) {
    root.ahead = stop && { ...stop, others: [...stops.values()].map((other) => other.kernel) };
    for (const number of root.querySelectorAll(".kv-loop > :is(.kv-extent, .kv-number)")) {
      const text = stop?.numbers[number.parentNode.querySelector(".kv-loop-name").textContent.trim()];
      if (text === undefined) delete number.dataset.ahead;
      else if (text !== number.dataset.ahead) number.dataset.ahead = text;
    }
    root.dispatchEvent(new Event("kv-ahead"));
  }

  function discard() {
    moves?.end();
    stops.clear();
    followed = movedTo = moves = undefined;
    if (root.ahead) show(undefined);
  }

  const handles = new MutationObserver((changes) => {
    for (const { target, oldValue } of changes) {
      const slider = sliderIdOf(target);
      const index = target.getAttribute("aria-valuenow");
      if (!slider || slider !== followed || index === oldValue) continue;
      movedTo = Number(index);
      show(stops.get(movedTo));
    }
  });
  handles.observe(root, { subtree: true, attributeFilter: ["aria-valuenow"], attributeOldValue: true });

  function onApproach({ target }) {
    const slider = sliderIdOf(target);
    if (!slider || slider === followed || isHeld) return;
    discard();
    followed = slider;
    send(`ahead ${slider}`);
    modelOf(slider)?.then((found) => {
      if (followed === slider) moves ??= holdBackMoves(found, (index) => stops.has(index));
    }, () => {});
  }

  function onRelease() {
    moves?.flush();
    if (isHeld) send("release");
    isHeld = false;
  }

  listen(root, "pointerover", onApproach);
  listen(root, "focusin", onApproach);
  listen(root, "focusout", () => moves?.flush());
  listen(root, "keydown", onApproach);
  listen(root, "pointerdown", ({ target }) => {
    moves?.flush();
    onApproach({ target });
    isHeld = Boolean(target.closest(".slider-container"));
    if (isHeld) send("grab");
  });
  listen(window, "pointerup", onRelease);
  listen(window, "pointercancel", onRelease);

  return {
    // Python sends a slider's stops one by one, and later just its id to say that they are out of date.
    receive(stop) {
      if (stop.slider !== followed) return;
      if (stop.index === undefined) return discard();
      stops.set(stop.index, stop);
      if (stop.index === movedTo) show(stop);
    },
    stop() {
      handles.disconnect();
      moves?.end();
      listening.abort();
      delete root.ahead;
    },
  };
}
