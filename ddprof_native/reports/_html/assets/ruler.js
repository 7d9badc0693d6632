// The timeline's time axis, its zoom, and the selected range.

import { byId, element, onKeys } from "./dom.js";
import { pixelAt } from "./tracks.js";

const SHORTEST_VIEW = 100_000; // nanoseconds
const TICK_SPACING = 90; // pixels

export class Ruler {
  #typed = null;

  /** `onZoom` is called when the visible interval has changed. */
  constructor(page, onZoom) {
    this.page = page;
    this.onZoom = onZoom;
    this.whole = page.data.duration;
    this.scale = { from: 0, to: this.whole, pixels: 1 };
    for (const id of ["from", "to"]) byId(id).addEventListener("change", () => this.#takeTyped());
    byId("magnify").addEventListener("click", () => this.show(...this.#nextView().interval));
    byId("rows").addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    onKeys(byId("rows"), {
      ArrowLeft: (event) => this.#nudge(-1, event.shiftKey),
      ArrowRight: (event) => this.#nudge(1, event.shiftKey),
      "+": () => this.#zoom(0.5),
      "=": () => this.#zoom(0.5),
      "-": () => this.#zoom(2),
      Escape: () => page.change({ range: null }),
    });
  }

  get #length() {
    return this.scale.to - this.scale.from;
  }

  timeAt({ clientX }) {
    const part = (clientX - byId("axis").getBoundingClientRect().left) / this.scale.pixels;
    return this.scale.from + Math.min(Math.max(part, 0), 1) * this.#length;
  }

  /** Shifts an interval so that it lies within the profile. */
  #fitted(from, to) {
    const length = Math.min(to - from, this.whole);
    const start = Math.min(Math.max(from, 0), this.whole - length);
    return [start, start + length];
  }

  show(from, to) {
    [this.scale.from, this.scale.to] = this.#fitted(from, Math.max(to, from + SHORTEST_VIEW));
    this.onZoom();
  }

  select(one, other) {
    const [from, to] = [Math.min(one, other), Math.max(one, other)];
    this.page.change({ range: to > from ? [from, to] : null });
  }

  /** An empty box means the profile's start or end. Invalid text stays, to be corrected. */
  #takeTyped() {
    const texts = ["from", "to"].map((id) => byId(id).value.trim().replace(",", "."));
    const times = texts.map((text, end) => (text ? text * 1e9 : end * this.whole));
    for (const [end, id] of ["from", "to"].entries())
      byId(id).ariaInvalid = !Number.isFinite(times[end]);
    if (!times.every(Number.isFinite)) return;
    this.#typed = texts.some(Boolean) && times[0] !== times[1] ? times.sort((a, b) => a - b) : null;
    this.page.change({ range: this.#typed });
  }

  #nudge(direction, endOnly) {
    const step = (direction * this.#length) / 20;
    if (!this.page.view.range) {
      this.select(this.scale.from, this.scale.from + 2 * Math.abs(step));
      return;
    }
    const [from, to] = this.page.view.range;
    if (!endOnly) this.select(...this.#fitted(from + step, to + step));
    else if (to + step - from > 1) this.select(from, Math.min(to + step, this.whole));
    const [start, end] = this.page.view.range;
    if (direction > 0 ? end > this.scale.to : start < this.scale.from) this.#pan(step);
  }

  #pan(time) {
    this.show(this.scale.from + time, this.scale.to + time);
  }

  #zoom(factor, around) {
    const { from, to } = this.scale;
    const [start, end] = this.page.view.range ?? [from, to];
    const fixed = around ?? (start + end) / 2;
    if (factor < 1 && this.#length <= SHORTEST_VIEW) return;
    this.show(fixed - (fixed - from) * factor, fixed + (to - fixed) * factor);
  }

  #wheel(event) {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) this.#zoom(1.004 ** event.deltaY, this.timeAt(event));
    else if (sideways) this.#pan((event.deltaX * this.#length) / this.scale.pixels);
    else return;
    event.preventDefault();
  }

  /** The interval of the chosen request, or else of the whole profile. */
  get #subject() {
    const { request } = this.page.view;
    return request ? [request.from, request.to] : [0, this.whole];
  }

  showSubject() {
    const [from, to] = this.#subject;
    const margin = (to - from) / 10;
    this.show(from - margin, to + margin);
  }

  /** What the zoom button does: zoom in on the range or the request, or else show everything. */
  #nextView() {
    const [from, to] = this.page.view.range ?? this.#subject;
    const margin = (to - from) / 10;
    const closer = Math.max(to - from + 2 * margin, SHORTEST_VIEW) < 0.99 * this.#length;
    if (closer) return { text: "Zoom in", interval: [from - margin, to + margin], possible: true };
    const zoomed = this.#length < this.whole;
    return { text: zoomed ? "Zoom out" : "Zoom in", interval: [0, this.whole], possible: zoomed };
  }

  drawAxis() {
    const { from, to, pixels } = this.scale;
    const least = (this.#length * TICK_SPACING) / pixels;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const digits = Math.max(0, 9 - Math.floor(Math.log10(step)));
    const ticks = [];
    for (let n = Math.ceil(from / step); n * step < to && ticks.length < 100; n++) {
      const tick = element("span", {}, `${((n * step) / 1e9).toFixed(digits)} s`);
      tick.style.left = `${pixelAt(this.scale, n * step)}px`;
      if (pixelAt(this.scale, n * step) < pixels - 40) ticks.push(tick);
    }
    byId("axis").replaceChildren(...ticks);
    byId("axis").style.width = `${pixels}px`;
  }

  /** Draws the view's range, or the one that is being dragged. */
  drawRange(range = this.page.view.range) {
    const within = (time) => Math.min(Math.max(pixelAt(this.scale, time), 0), this.scale.pixels);
    const [left, right] = (range ?? [0, 0]).map(within);
    const box = byId("range");
    box.hidden = left === right;
    box.style.left = `${left}px`;
    box.style.width = `${right - left}px`;
    if (range !== this.#typed) {
      this.#typed = range;
      for (const [end, id] of ["from", "to"].entries()) {
        byId(id).value = range ? Number((range[end] / 1e9).toFixed(4)) : "";
        byId(id).ariaInvalid = false;
      }
    }
    const { text, possible } = this.#nextView();
    byId("magnify").textContent = text;
    byId("magnify").disabled = !possible;
  }
}
