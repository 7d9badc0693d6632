// Draws the flame graph, and handles its mouse and key events.

import { describeFrame, nameOf } from "./details.js";
import { button, byId, element, hideTooltip, onKeys, showTooltip } from "./dom.js";
import { amount, signed } from "./format.js";

const FRAME_HEIGHT = 20;
const MAX_FRAMES = 2500;
const MIN_WIDTH = 3; // pixels
const MIN_NAMED_WIDTH = 24;

/** Boxes as { node, left, width }, in pixels. Children too narrow to see are one box of `slivers`. */
function layOut(top, pixels, minWidth) {
  const scale = pixels / top.width;
  const boxes = [{ node: top, left: 0, width: pixels }];
  for (const box of boxes) {
    if (box.slivers) continue;
    let left = box.left;
    let slivers = 0;
    for (const node of box.node.children) {
      const width = node.width * scale;
      if (width < minWidth) slivers += width;
      else {
        boxes.push({ node, left, width });
        left += width;
      }
    }
    if (slivers >= 1) boxes.push({ node: box.node, left, width: slivers, slivers: true });
    if (boxes.length > MAX_FRAMES) {
      return minWidth * 2 > pixels ? boxes : layOut(top, pixels, minWidth * 2);
    }
  }
  return boxes;
}

function hashOf(text) {
  let hash = 7;
  for (let i = 0; i < text.length; i++) hash = (hash * 31 + text.charCodeAt(i)) % 9973;
  return hash;
}

export class Flame {
  #element = byId("flame");
  #nodes = new WeakMap();
  #frames = new Map();
  #current = null;

  constructor(page) {
    this.page = page;
    const flame = this.#element;
    flame.addEventListener("click", (event) => this.#zoom(this.#nodes.get(event.target)));
    flame.addEventListener("pointerleave", hideTooltip);
    flame.addEventListener("pointermove", (event) => {
      const node = this.#nodes.get(event.target);
      if (node) showTooltip(event, ...describeFrame(page, node, false));
      else hideTooltip();
    });
    onKeys(flame, {
      ArrowUp: () => this.#moveTo(this.#current?.parent),
      ArrowDown: () => this.#moveTo(this.#current?.children.find((n) => this.#frames.has(n))),
      ArrowLeft: () => this.#moveAlong(-1),
      ArrowRight: () => this.#moveAlong(1),
      Enter: () => this.#zoom(this.#current),
      Escape: () => this.#zoom(page.root),
      f: () => this.#current?.parent && page.change({ merged: this.#current.id }),
    });
  }

  draw() {
    const { top, found } = this.page;
    const wasAt = this.#current;
    this.#frames.clear();
    this.#element.classList.toggle("searching", found !== null);
    if (!top.width) {
      this.#current = null;
      this.#element.removeAttribute("aria-activedescendant");
      this.#element.replaceChildren(this.#emptyNote());
      byId("details").replaceChildren();
      return;
    }
    const pixels = Math.max(this.#element.clientWidth - 4, 100);
    const above = top.path.map(({ parent }) => ({ node: parent, left: 0, width: pixels }));
    const frames = document.createDocumentFragment();
    for (const box of above.concat(layOut(top, pixels, MIN_WIDTH))) frames.append(this.#frame(box));
    this.#element.replaceChildren(frames);
    this.#select(this.#frames.has(wasAt) ? wasAt : top);
  }

  /** Scrolls so that what was zoomed into has room below it. */
  reveal() {
    this.#element.scrollTop = (this.page.top.depth - 3) * FRAME_HEIGHT;
  }

  #emptyNote() {
    const { data, view } = this.page;
    const text = data.length ? `No ${view.type.name} in this selection. ` : "There are no samples.";
    const note = element("p", { class: "nothing faint" }, text);
    if (data.length && data.wallTime && view.type !== data.wallTime) {
      const type = data.wallTime;
      note.append(button({}, `Show ${type.name}`, () => this.page.change({ type })));
    }
    return note;
  }

  #frame({ node, left, width, slivers }) {
    const frame = element("div", { class: slivers ? "frame slivers" : "frame" });
    frame.style.left = `${left}px`;
    frame.style.width = `${width}px`;
    frame.style.top = `${(node.depth + (slivers ? 1 : 0)) * FRAME_HEIGHT}px`;
    this.#nodes.set(frame, node);
    if (slivers) return frame;

    const { data, view, top, found } = this.page;
    const name = nameOf(data, node);
    const { unit } = view.type;
    const value = data.compared ? signed(node.value - node.base, unit) : amount(node.value, unit);
    if (width >= MIN_NAMED_WIDTH) frame.textContent = name;
    if (width >= 7 * (name.length + value.length + 3)) frame.append(element("small", {}, value));
    frame.id = `frame-${this.#frames.size}`;
    frame.role = "treeitem";
    frame.ariaLevel = node.depth + 1;
    frame.ariaLabel = `${name}, ${value}`;
    frame.classList.toggle("above", node.depth < top.depth);
    frame.classList.toggle("match", Boolean(found?.functions[node.id]));
    this.#colour(frame, node);
    this.#frames.set(node, frame);
    return frame;
  }

  #colour(frame, { id, value, base }) {
    const code = this.page.data.functions[id];
    if (this.page.data.compared) {
      const change = Math.abs(value - base) / (Math.max(Math.abs(value), Math.abs(base)) || 1);
      frame.classList.add("compared", value > base ? "grew" : value < base ? "shrank" : "same");
      frame.style.setProperty("--change", `${Math.min(100, 100 * change ** 0.75)}%`);
    } else if (!code || code.marker) {
      frame.classList.add("marker");
    } else if (code.library) {
      frame.classList.add("library");
      frame.style.setProperty("--hue", 225 + (hashOf(code.library) % 70));
    } else {
      frame.classList.add("own");
      frame.style.setProperty("--hue", 40 + (hashOf(code.name) % 45));
    }
  }

  #select(node) {
    this.#frames.get(this.#current)?.removeAttribute("aria-selected");
    this.#current = node;
    const frame = this.#frames.get(node);
    frame.ariaSelected = "true";
    this.#element.setAttribute("aria-activedescendant", frame.id);
    byId("details").replaceChildren(...describeFrame(this.page, node, true));
  }

  #moveTo(node) {
    if (!this.#frames.has(node)) return;
    this.#select(node);
    this.#frames.get(node).scrollIntoView({ block: "nearest" });
  }

  #moveAlong(step) {
    const level = [...this.#frames.keys()].filter(({ depth }) => depth === this.#current.depth);
    this.#moveTo(level[level.indexOf(this.#current) + step]);
  }

  #zoom(node) {
    if (!node) return;
    this.#current = node;
    this.page.change({ zoom: node.path.map(({ id }) => id) });
  }
}
