// Shows the HTML that the kernel made, and tells it of clicks and typing. Over a plot, it finds the trial under the pointer.

const FIELDS = 6; // See `Marks.packed`.
const NEAR_PX = 12;
// Ticks of a second are counted, and not time, since a busy browser holds back ticks and messages alike.
const SILENT_TICKS = 8;
const UNHEARD_TICKS = 3;

function element(tag, className, parent) {
  const made = tag === "svg" ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  made.setAttribute("class", className);
  return parent.appendChild(made);
}

// Changing the page in place, so that focus, typing, an open menu and scrolling all survive an update

const identity = (node) => [node.nodeName, node.dataset?.key, node.dataset?.act, node.dataset?.value].join();

function morph(old, wanted) {
  let at = old.firstChild;
  for (const node of [...wanted.childNodes]) {
    let same = at;
    while (same && identity(same) !== identity(node)) same = same.nextSibling;
    if (!same) {
      old.insertBefore(node, at);
      continue;
    }
    while (at !== same) old.removeChild((at = at.nextSibling).previousSibling);
    at = same.nextSibling;
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (same.nodeValue !== node.nodeValue) same.nodeValue = node.nodeValue;
      continue;
    }
    for (const { name } of [...same.attributes]) if (!node.hasAttribute(name)) same.removeAttribute(name);
    for (const { name, value } of node.attributes) if (same.getAttribute(name) !== value) same.setAttribute(name, value);
    if (!node.dataset.picture) morph(same, node);
  }
  while (at) [at] = [at.nextSibling, at.remove()];
}

// Plots

function* segments(all) {
  for (let at = 0; at < all.length; at += FIELDS) {
    const from = all[at + 3] ? at - FIELDS : at;
    yield { trial: all[at], x0: all[from + 1], y0: all[from + 2], x1: all[at + 1], y1: all[at + 2], from, at };
  }
}

function nearest(marks, x, y, width, height) {
  let found = null;
  let least = NEAR_PX;
  for (const each of segments(marks)) {
    const [dx, dy] = [(each.x1 - each.x0) * width, (each.y1 - each.y0) * height];
    const [px, py] = [(x - each.x0) * width, (y - each.y0) * height];
    const along = Math.min(1, Math.max(0, (px * dx + py * dy) / (dx * dx + dy * dy || 1)));
    const distance = Math.hypot(px - along * dx, py - along * dy);
    if (distance <= least) {
      const end = along < 0.5 ? each.from : each.at;
      [least, found] = [distance, { trial: each.trial, step: marks[end + 4], value: marks[end + 5] }];
    }
  }
  return found;
}

function trialsIn(marks, [left, top, right, bottom]) {
  const found = new Set();
  for (const { trial, x0, y0, x1, y1 } of segments(marks)) {
    const [from, to] = [Math.max(x0, left), Math.min(x1, right)];
    const heights = [from, to].map((x) => y0 + ((y1 - y0) * (x - x0)) / (x1 - x0 || 1));
    if (from <= to && Math.max(...heights) >= top && Math.min(...heights) <= bottom) found.add(trial);
  }
  return [...found];
}

// Fills `el` with a picture, and returns the function that shows its next frame.
function plot(el, send, tipOf) {
  const content = element("div", "js-content", el);
  const [overlay, tip] = [element("svg", "js-overlay", el), element("div", "js-tip", el)];
  const picture = () => content.querySelector("img");
  let [marks, frame, start, box, hovered] = [[], null, null, null, null];

  const place = (event) => {
    const { left, top, width, height } = picture().getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height, width, height];
  };
  const draw = () => {
    const [width, height] = [picture()?.clientWidth ?? 0, picture()?.clientHeight ?? 0];
    const [shapes, chosen] = [[], Number(el.dataset.chosen)];
    for (const { trial, x0, y0, x1, y1, from, at } of hovered || chosen >= 0 ? segments(marks) : []) {
      const kind = trial === chosen ? "js-marked" : trial === hovered?.trial ? "js-hovered" : "";
      if (kind && from !== at) {
        shapes.push(`<path class="${kind}" d="M${x0 * width} ${y0 * height}L${x1 * width} ${y1 * height}"/>`);
      } else if (kind && !marks[at + FIELDS + 3]) {
        shapes.push(`<circle class="${kind}" cx="${x1 * width}" cy="${y1 * height}" r="6"/>`);
      }
    }
    if (box) {
      const [x, y, right, bottom] = box.map((each, n) => each * (n % 2 ? height : width));
      shapes.push(`<rect x="${x}" y="${y}" width="${right - x}" height="${bottom - y}"/>`);
    }
    overlay.innerHTML = shapes.join("");
    tip.hidden = !hovered;
  };

  el.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.target !== picture() || !marks.length) return;
    event.preventDefault();
    el.setPointerCapture(event.pointerId);
    start = place(event);
  });
  el.addEventListener("pointermove", (event) => {
    if (!picture()) return;
    const [x, y, width, height] = place(event);
    if (start && (box || Math.hypot((x - start[0]) * width, (y - start[1]) * height) > 5)) {
      box = [Math.min(x, start[0]), Math.min(y, start[1]), Math.max(x, start[0]), Math.max(y, start[1])];
    }
    hovered = box ? null : nearest(marks, x, y, width, height);
    if (hovered) {
      const here = Number.isNaN(hovered.step) ? "" : `\nat step ${hovered.step}: ${+hovered.value.toPrecision(5)}`;
      tip.textContent = tipOf(el, hovered.trial) + here;
      const [side, room] = x < 0.5 ? ["left", x] : ["right", 1 - x];
      tip.style.cssText = `${side}: ${room * width + 14}px; top: ${Math.max(0, y * height - 30)}px`;
    }
    draw();
  });
  el.addEventListener("pointerup", (event) => {
    const hit = start && !box && picture() && nearest(marks, ...place(event));
    if (box) send(el, "brush", { frame, box, trials: trialsIn(marks, box) });
    if (hit) send(el, "choose", hit.trial);
    start = box = null;
    draw();
  });
  el.addEventListener("pointerleave", () => {
    hovered = null;
    draw();
  });
  el.addEventListener("load", draw, true);
  new ResizeObserver(draw).observe(el);

  return (next) => {
    if (next && next.frame !== frame) {
      const { buffer, byteOffset, byteLength } = next.marks;
      marks = byteLength ? new Float32Array(buffer.slice(byteOffset, byteOffset + byteLength)) : [];
      [frame, content.innerHTML] = [next.frame, next.html];
    }
    draw();
  };
}

// After a reload, JupyterLab no longer knows which output the kernel's updates of the saved copy are for.
function updateSavedCopy(manager, id, html) {
  for (const cell of manager.context?.model?.cells ?? []) {
    for (let n = 0; n < (cell.outputs?.length ?? 0); n++) {
      const old = String(cell.outputs.get(n).data["text/html"] ?? "");
      if (old !== html && old.slice(0, 100).includes(id)) {
        const output = cell.outputs.get(n).toJSON();
        cell.outputs.set(n, { ...output, data: { ...output.data, "text/html": html } });
      }
    }
  }
}

async function render({ model, el }) {
  const manager = model.widget_manager;
  const feed = await manager.get_model(model.get("feed_id"));
  const [root, unheard] = [element("div", "js-root", el), element("div", "js-unheard", el)];
  const browser = Math.random().toString(36).slice(2);
  const [tips, plots, typed] = [new Map(), new WeakMap(), new WeakMap()];
  let [sent, acted, silentTicks, unheardTicks, isPressed, shown] = [0, 0, 0, 0, false, null];

  const pageOf = (node) => node.closest("[data-page]")?.dataset.page;
  const heard = () => feed.get("page").heard[browser] ?? 0;
  const send = (node, act, value) => {
    feed.send({ page: pageOf(node), act, value, browser, number: ++sent });
    if (act !== "hello" && act !== "see") acted = sent;
    return sent;
  };
  const tipOf = (node, trial) => tips.get(`${pageOf(node)} ${trial}`) ?? `Trial ${trial}`;

  // The kernel reads only the pictures that are in view.
  const inView = new Set();
  const watcher = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) isIntersecting ? inView.add(target) : inView.delete(target);
    for (const page of new Set(changes.map(({ target }) => target.closest("[data-page]")).filter(Boolean))) {
      send(page, "see", [...inView].filter((each) => page.contains(each)).map((each) => each.dataset.see));
    }
  });

  const judge = () => {
    const hasEnded = manager.kernel === null || manager.kernel?.status === "dead" || feed.comm_live === false;
    const isGone = hasEnded || (feed.get("beat") > 0 && silentTicks >= SILENT_TICKS);
    root.classList.toggle("js-gone", isGone);
    if (heard() >= acted) unheardTicks = 0;
    unheard.textContent = isGone || unheardTicks < UNHEARD_TICKS ? "" :
      "The kernel has not answered yet. If a cell is running, this takes effect when it ends.";
  };
  const show = () => {
    judge();
    if (isPressed) return; // What is changed between a press and its release is never clicked.
    const { html } = feed.get("page");
    if (html !== shown) {
      const focused = root.getRootNode().activeElement;
      const wanted = document.createElement("template");
      wanted.innerHTML = shown = html;
      morph(root, wanted.content);
      if (focused?.dataset.act && !focused.isConnected) {
        [...root.querySelectorAll("button")].find((each) => identity(each) === identity(focused))?.focus({ preventScroll: true });
      }
    }
    for (const field of root.querySelectorAll("[data-field]")) {
      const isBeingTyped = (typed.get(field) ?? 0) > heard();
      if (!isBeingTyped && field.value !== field.dataset.text) field.value = field.dataset.text;
    }
    for (const each of root.querySelectorAll("[data-see]")) watcher.observe(each);
    for (const each of root.querySelectorAll("[data-picture]")) {
      if (!plots.has(each)) plots.set(each, plot(each, send, tipOf));
      plots.get(each)(feed.get("pictures")[each.dataset.picture]);
    }
  };

  const type = (field) => typed.set(field, send(field, "type", [field.dataset.field, field.value]));
  root.addEventListener("input", ({ target }) => (target.dataset.lazy ? typed.set(target, Infinity) : type(target)));
  const commit = (field) => typed.get(field) === Infinity && type(field);
  root.addEventListener("focusout", ({ target }) => commit(target));
  root.addEventListener("keydown", ({ key, target }) => {
    if (key !== "Enter") return;
    commit(target);
    if (target.dataset.enter) send(target, target.dataset.enter, "");
  });
  root.addEventListener("pointerdown", ({ target }) => {
    if (target.closest("select, [type=range]")) return; // An open menu swallows the release; a slider shows as it moves.
    isPressed = true;
    const done = new AbortController();
    const release = () => (done.abort(), setTimeout(() => ((isPressed = false), show())));
    for (const name of ["pointerup", "pointercancel", "contextmenu"]) window.addEventListener(name, release, done);
  });
  root.addEventListener("click", (event) => {
    const target = event.target.closest("[data-act]");
    if (target?.dataset.act === "copy") {
      getSelection().selectAllChildren(target.previousElementSibling);
      document.execCommand("copy"); // The clipboard's own interface needs HTTPS.
      target.textContent = "Copied";
    } else if (target) {
      if (target.matches(".js-tab")) {
        // The kernel may take a moment to import what the tab needs.
        for (const tab of target.parentNode.children) tab.setAttribute("aria-pressed", tab === target);
      }
      send(target, target.dataset.act, target.dataset.value);
    }
  });
  root.dataset.lmSuppressShortcuts = "true"; // Else Enter would edit the cell.

  const save = () => updateSavedCopy(manager, model.get("copy_id"), feed.get("saved"));
  const listeners = {
    "change:page": show,
    "change:pictures": show,
    "change:beat": () => ((silentTicks = 0), judge()),
    "change:saved": save,
    "msg:custom": (added) => added.tips.forEach(([trial, words]) => tips.set(`${added.page} ${trial}`, words)),
  };
  Object.entries(listeners).forEach(([name, listener]) => feed.on(name, listener));
  const ticking = setInterval(() => (silentTicks++, unheardTicks++, judge()), 1000);
  show();
  send(root, "hello");
  setTimeout(save);
  return () => {
    clearInterval(ticking);
    watcher.disconnect();
    Object.entries(listeners).forEach(([name, listener]) => feed.off(name, listener));
  };
}

export default { render };
