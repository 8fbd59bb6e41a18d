// Shows HTML that the kernel made, and tells it of clicks. Over a plot, it finds the trial under the pointer.

const FIELDS = 6; // See `Marks.packed`.
const NEAR_PX = 12;

function element(tag, className, parent) {
  const made = tag === "svg" ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  made.setAttribute("class", className);
  return parent.appendChild(made);
}

function* segments(model) {
  const data = model.get("marks");
  const all = new Float32Array(data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength));
  for (let at = 0; at < all.length; at += FIELDS) {
    const from = all[at + 3] ? at - FIELDS : at;
    yield { trial: all[at], x0: all[from + 1], y0: all[from + 2], x1: all[at + 1], y1: all[at + 2], all, from, at };
  }
}

function nearest(model, x, y, width, height) {
  let found = null;
  let least = NEAR_PX;
  for (const each of segments(model)) {
    const [dx, dy] = [(each.x1 - each.x0) * width, (each.y1 - each.y0) * height];
    const [px, py] = [(x - each.x0) * width, (y - each.y0) * height];
    const along = Math.min(1, Math.max(0, (px * dx + py * dy) / (dx * dx + dy * dy || 1)));
    const distance = Math.hypot(px - along * dx, py - along * dy);
    if (distance <= least) {
      const end = along < 0.5 ? each.from : each.at;
      [least, found] = [distance, { trial: each.trial, step: each.all[end + 4], value: each.all[end + 5] }];
    }
  }
  return found;
}

function trialsIn(model, [left, top, right, bottom]) {
  const found = new Set();
  for (const { trial, x0, y0, x1, y1 } of segments(model)) {
    const [from, to] = [Math.max(x0, left), Math.min(x1, right)];
    const heights = [from, to].map((x) => y0 + ((y1 - y0) * (x - x0)) / (x1 - x0 || 1));
    if (from <= to && Math.max(...heights) >= top && Math.min(...heights) <= bottom) found.add(trial);
  }
  return [...found];
}

function explore(model, el, tips) {
  const [overlay, tip] = [element("svg", "js-overlay", el), element("div", "js-tip", el)];
  const picture = () => el.querySelector("img");
  let start = null;
  let box = null;
  let hovered = null;

  const place = (event) => {
    const { left, top, width, height } = picture().getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height, width, height];
  };
  const draw = () => {
    const [width, height] = [picture()?.clientWidth ?? 0, picture()?.clientHeight ?? 0];
    const shapes = [];
    for (const { trial, x0, y0, x1, y1, all, from, at } of segments(model)) {
      const kind = trial === model.get("chosen") ? "js-marked" : trial === hovered?.trial ? "js-hovered" : "";
      if (kind && from !== at) {
        shapes.push(`<path class="${kind}" d="M${x0 * width} ${y0 * height}L${x1 * width} ${y1 * height}"/>`);
      } else if (kind && !all[at + FIELDS + 3]) {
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
    if (event.button !== 0 || event.target !== picture()) return;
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
    hovered = box ? null : nearest(model, x, y, width, height);
    if (hovered) {
      const here = Number.isNaN(hovered.step) ? "" : `\nat step ${hovered.step}: ${+hovered.value.toPrecision(5)}`;
      tip.textContent = (tips.get(hovered.trial) ?? `Trial ${hovered.trial}`) + here;
      const [side, room] = x < 0.5 ? ["left", x] : ["right", 1 - x];
      tip.style.cssText = `${side}: ${room * width + 14}px; top: ${Math.max(0, y * height - 30)}px`;
    }
    draw();
  });
  el.addEventListener("pointerup", (event) => {
    const hit = start && !box && picture() && nearest(model, ...place(event));
    if (box) model.send({ act: "brush", value: { frame: model.get("frame"), box, trials: trialsIn(model, box) } });
    if (hit) model.send({ act: "choose", value: hit.trial });
    start = box = null;
    draw();
  });
  el.addEventListener("pointerleave", () => {
    hovered = null;
    draw();
  });
  el.addEventListener("load", draw, true);
  model.on("change:chosen change:frame", draw);
  const resizing = new ResizeObserver(draw);
  resizing.observe(el);
  return () => resizing.disconnect();
}

export default () => {
  const tips = new Map();
  return {
    initialize({ model }) {
      if (model.get("marks") === undefined) return;
      model.on("msg:custom", (added) => added.forEach(([trial, words]) => tips.set(trial, words)));
      setTimeout(() => model.send({ act: "hello" }));
    },
    render({ model, el }) {
      const content = element("div", "js-content", el);
      let isPressed = false;
      let shown = null;
      // What is replaced between a press and its release is never clicked.
      const show = () => {
        if (isPressed || shown === model.get("html")) return;
        const { act, value } = content.contains(document.activeElement) ? document.activeElement.dataset : {};
        const scrolled = [...content.querySelectorAll(".js-scroll")].map((each) => [each.scrollLeft, each.scrollTop]);
        content.innerHTML = shown = model.get("html");
        content.querySelectorAll(".js-scroll").forEach((each, n) => each.scrollTo(...(scrolled[n] ?? [0, 0])));
        const same = (each) => each.dataset.act === act && each.dataset.value === value;
        [...content.querySelectorAll("button")].find(same)?.focus({ preventScroll: true });
      };
      const release = () => setTimeout(() => ((isPressed = false), show()));
      el.addEventListener("pointerdown", () => {
        isPressed = true;
        window.addEventListener("pointerup", release, { once: true });
      });
      el.addEventListener("click", (event) => {
        const target = event.target.closest("[data-act]");
        if (target?.dataset.act === "copy") {
          getSelection().selectAllChildren(target.previousElementSibling);
          document.execCommand("copy"); // The clipboard's own interface needs HTTPS.
          target.textContent = "Copied";
        } else if (target) {
          model.send({ act: target.dataset.act, value: target.dataset.value });
        }
      });
      el.dataset.lmSuppressShortcuts = "true"; // Else Enter would edit the cell.
      model.on("change:html", show);
      show();
      return model.get("marks") === undefined ? undefined : explore(model, el, tips);
    },
  };
};
