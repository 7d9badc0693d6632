// Draws the visible rows of the timeline, and handles their mouse and key events.

import { STATE_OF_KIND } from "./breakdown.js";
import { byId, element, hideTooltip, onKeys, showTooltip } from "./dom.js";
import { counted } from "./format.js";
import { describeLatency, describeMoment, describeStall, samplesAt } from "./moments.js";
import { STATES } from "./rows.js";
import { Ruler } from "./ruler.js";
import { paintLinks, paintTrack, ROW_HEIGHT } from "./tracks.js";

const STALLS_LISTED = 200;
const SHORTEST_DRAG = 4; // pixels

export class Timeline {
  #list = byId("rows");
  #spacer = element("div", {});
  #drawn = new Map(); // elements by index among the rows shown
  #current = 0;

  #press = null;

  constructor(page, rows) {
    this.page = page;
    this.rows = rows;
    this.ruler = new Ruler(page, () => this.draw());
    this.#drawLegend();
    this.#listStalls();
    const list = this.#list;
    list.append(this.#spacer);
    list.addEventListener("scroll", () => this.#drawRows());
    new ResizeObserver(() => this.#drawRows()).observe(list);
    list.addEventListener("pointerdown", (event) => this.#pressed(event));
    list.addEventListener("pointermove", (event) => this.#moved(event));
    list.addEventListener("pointerup", (event) => this.#released(event));
    list.addEventListener("pointercancel", () => this.#left());
    list.addEventListener("pointerleave", () => this.#left());
    onKeys(list, {
      ArrowUp: () => this.#moveTo(this.#current - 1),
      ArrowDown: () => this.#moveTo(this.#current + 1),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(rows.shown.length - 1),
      Enter: () => this.#filter(rows.shown[this.#current]),
      " ": () => this.#toggle(this.#current),
    });
  }

  #drawLegend() {
    const stretches = this.page.view.request?.stretches ?? [];
    const ofRequest = new Set(stretches.map(([, , kind]) => STATE_OF_KIND[kind]));
    const names = STATES.filter(
      (name, id) => ofRequest.has(name) || this.rows.stateOf.includes(id),
    );
    byId("legend").replaceChildren();
    for (const name of this.rows.stalls.length ? [...names, "stall"] : names) {
      const item = element("li", { class: "swatched" }, name);
      item.style.setProperty("--colour", `var(--${name})`);
      byId("legend").append(item);
    }
  }

  #listStalls() {
    const { stalls } = this.rows;
    const { data } = this.page;
    const menu = byId("stalls");
    menu.hidden = !stalls.length;
    const texts = stalls.slice(0, STALLS_LISTED).map((stall) => describeStall(data, stall));
    texts.unshift(counted(stalls.length, "loop stall"));
    menu.append(...texts.map((text) => element("option", {}, text)));
    menu.addEventListener("change", () => {
      const stall = stalls[menu.selectedIndex - 1];
      this.stallRange = stall?.whole ? [stall.from, stall.to] : null;
      if (!stall) return this.page.change({ range: null, row: null });
      const row = this.rows.threadRow(stall.thread);
      const type = data.wallTime ?? this.page.view.type;
      this.ruler.show(0, data.duration);
      // A range would leave out the samples that have no timestamp.
      const labels = new Map(stall.whole ? [] : [["loop stall", stall.number]]);
      this.page.change({ range: this.stallRange, row, type, awaiting: false, labels });
    });
  }

  /** Shows the rows and the interval of the view's request, or all if it has none. */
  showRequest() {
    this.rows.showRequest(this.page.view.request);
    this.#current = this.#list.scrollTop = 0;
    this.#drawLegend();
    this.ruler.showSubject();
  }

  /** Repaints every track. */
  draw() {
    for (const each of this.#drawn.values()) each.remove();
    this.#drawn.clear();
    this.#spacer.style.height = `${this.rows.shown.length * ROW_HEIGHT + 4}px`;
    const names = byId("axis").offsetLeft - this.#list.getBoundingClientRect().left;
    this.ruler.scale.pixels = Math.max(Math.floor(this.#list.clientWidth - names - 4), 50);
    this.ruler.drawAxis();
    this.drawRange();
    this.#drawRows();
  }

  drawRange() {
    if (this.page.view.range !== this.stallRange) byId("stalls").selectedIndex = 0;
    this.ruler.drawRange();
  }

  #drawRows() {
    const { scrollTop, clientHeight } = this.#list;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const stop = Math.min(
      Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT),
      this.rows.shown.length,
    );
    for (const [index, each] of this.#drawn) {
      if (index >= first && index < stop) continue;
      each.remove();
      this.#drawn.delete(index);
    }
    for (let index = first; index < stop; index++) {
      if (!this.#drawn.has(index)) this.#drawn.set(index, this.#list.appendChild(this.#row(index)));
      this.#drawn.get(index).classList.toggle("current", index === this.#current);
    }
    this.#list.setAttribute("aria-activedescendant", `row-${this.#current}`);
    this.#link(0);
  }

  #row(index) {
    const row = this.rows.shown[index];
    const name = element(
      "div",
      { class: "name", title: row.place || row.name },
      element("span", { class: "caret faint" }, row.children ? (row.open ? "▾" : "▸") : ""),
      element("span", { class: "title" }, row.name),
      element("span", { class: "faint" }, row.note ?? ""),
    );
    name.addEventListener("click", ({ target }) => {
      this.#current = index;
      if (row.children && target.matches(".caret")) this.#toggle(index);
      else this.#filter(row);
    });
    const track = element("canvas", {});
    paintTrack(track, this.page, this.rows, row, this.ruler.scale);
    const made = element(
      "div",
      { class: "row", id: `row-${index}`, role: "treeitem" },
      name,
      track,
    );
    made.ariaLabel = [row.name, row.note].filter(Boolean).join(", ");
    made.ariaLevel = row.parent ? 2 : 1;
    made.ariaSelected = row === this.page.view.row;
    if (row.children) made.ariaExpanded = Boolean(row.open);
    made.classList.toggle("first-task", row.ofTasks && !this.rows.shown[index - 1]?.ofTasks);
    made.style.top = `${index * ROW_HEIGHT}px`;
    return made;
  }

  /** Links a task to its jobs. If none is hovered, it links the task that the view is filtered by. */
  #link(hovered, time) {
    const { row } = this.page.view;
    const chosen = row?.ofTasks && row.members.length === 1 ? row.members[0] : 0;
    const link = hovered ? { task: hovered, time } : { task: chosen };
    paintLinks(byId("links"), this.rows, link, this.ruler.scale, this.#list);
  }

  #filter(row) {
    this.page.change({ row: row === this.page.view.row || row.request ? null : row });
  }

  #toggle(index) {
    this.rows.toggle(this.rows.shown[index]);
    this.draw();
  }

  #moveTo(index) {
    if (!this.rows.shown[index]) return;
    this.#current = index;
    const [list, top] = [this.#list, index * ROW_HEIGHT];
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
    this.#drawRows();
  }

  /** The samples under the pointer, and the task or origin task of the first of them. */
  #under(event) {
    const { data } = this.page;
    const y = event.clientY - this.#list.getBoundingClientRect().top + this.#list.scrollTop;
    const row = this.rows.shown[Math.floor(y / ROW_HEIGHT)];
    if (!row) return { samples: [], task: 0 };
    const { from, to, pixels } = this.ruler.scale;
    const within = (lists) =>
      samplesAt(data, lists, this.ruler.timeAt(event), (to - from) / pixels);
    const jobs = y % ROW_HEIGHT > 14 ? within(this.rows.jobsOf(row)) : [];
    const samples = jobs.length ? jobs : within(this.rows.samplesOf(row));
    const set = data.setOf[samples[0]];
    return { row, samples, task: data.taskOf[set] || data.originOf[set] || 0 };
  }

  #pressed(event) {
    if (event.target === this.#list) {
      // This may be a press on the resize handle, so let the user set the height.
      this.#list.style.height = `${this.#list.offsetHeight}px`;
      this.#list.style.maxHeight = "70vh";
    }
    if (event.button !== 0 || !event.target.matches("canvas")) return;
    this.#press = { x: event.clientX, time: this.ruler.timeAt(event), dragged: false };
    this.#list.setPointerCapture(event.pointerId);
  }

  #moved(event) {
    const press = this.#press;
    if (press) {
      press.dragged ||= Math.abs(event.clientX - press.x) >= SHORTEST_DRAG;
      if (!press.dragged) return;
      hideTooltip();
      this.ruler.drawRange([press.time, this.ruler.timeAt(event)].sort((a, b) => a - b));
    } else if (event.target.matches("canvas")) {
      const { row, samples, task } = this.#under(event);
      const time = this.ruler.timeAt(event);
      // The tooltip goes below the rows, where it covers no link.
      const place = {
        clientX: event.clientX,
        clientY: this.#list.getBoundingClientRect().bottom - 12,
      };
      if (samples.length) showTooltip(place, ...describeMoment(this.rows, samples));
      else if (row?.request)
        showTooltip(place, ...describeLatency(this.page.data, row.request, time));
      else hideTooltip();
      this.#link(task, time);
    } else {
      this.#left();
    }
  }

  #released(event) {
    const press = this.#press;
    this.#press = null;
    if (press?.dragged) this.ruler.select(press.time, this.ruler.timeAt(event));
    else if (press) {
      const { task } = this.#under(event);
      this.page.change(task ? { row: this.rows.taskRow(task) } : { row: null, range: null });
    }
  }

  #left() {
    if (this.#press) this.ruler.drawRange();
    this.#press = null;
    hideTooltip();
    this.#link(0);
  }
}
