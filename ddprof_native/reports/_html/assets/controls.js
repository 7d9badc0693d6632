// The filters, the switches, and the totals above the flame graph.

import { STATE } from "./data.js";
import { describeWaiting } from "./details.js";
import { button, byId, element, onKeys } from "./dom.js";
import { amount, duration, growth, share } from "./format.js";

const CHOICES_SHOWN = 200;

const option = (value, text) => element("option", { value }, text);

export class Controls {
  constructor(page) {
    this.page = page;
    const { data, view } = page;
    this.menus = new Map([
      [byId("thread"), "thread name"],
      [byId("state"), STATE],
      [byId("endpoint"), data.endpointKey],
    ]);
    for (const [menu, key] of this.menus) {
      menu.parentElement.hidden = !data.labels.has(key);
      if (!data.labels.has(key)) this.menus.delete(menu);
      menu.addEventListener("change", () => {
        this.#filter(key, menu.selectedIndex ? menu.value : null);
      });
    }
    this.#setUpLabels();

    for (const [id, type] of data.types.entries()) {
      // ddtrace declares every type that it could have collected.
      const wanted = type === view.type || type === data.wallTime || type.values.some(Boolean);
      if (wanted) byId("type").append(option(id, type.name));
    }
    byId("widths").parentElement.hidden = !data.compared;
    const on = (id, event, action) =>
      byId(id).addEventListener(event, ({ target }) => action(target));
    on("type", "change", ({ value }) => this.#showType(data.types[value]));
    on("widths", "change", ({ value }) => page.change({ widths: value }));
    on("search", "input", ({ value }) => page.change({ search: value.trim() }));
    byId("search").addEventListener("keydown", ({ key }) => {
      if (key === "Enter") byId("flame").focus();
    });
    on("invert", "click", () => page.change({ inverted: !view.inverted }));
    on("fold", "click", () => page.change({ folded: !view.folded }));
    on("threads-kind", "click", () => this.#showAwaiting(false));
    on("awaiting-kind", "click", () => this.#showAwaiting(true));
    onKeys(document, {
      "/": () => byId("search").select(),
      i: () => byId("invert").click(),
      l: () => byId("fold").click(),
      a: () => this.#showAwaiting(!view.awaiting),
      x: () => this.#clear(),
    });
  }

  #setUpLabels() {
    const [keys, value] = [byId("label-key"), byId("label-value")];
    const taken = new Set(this.menus.values());
    const others = [...this.page.data.labels.keys()].filter((key) => !taken.has(key)).sort();
    keys.parentElement.hidden = !others.length;
    keys.append(option("", "choose"));
    for (const key of others) keys.append(option(key, key));
    keys.addEventListener("change", () => this.#drawLabel());
    value.addEventListener("change", () => {
      const text = value.value;
      value.value = "";
      if (text) this.#filter(keys.value, text);
    });
  }

  /** Whether suspended tasks have any of a type. They have wall time, but no CPU. */
  #awaitedIn(type) {
    const { awaits, setOf } = this.page.data;
    type.awaited ??= type.values.some((value, i) => value && awaits[setOf[i]]);
    return type.awaited;
  }

  #labelsWith(key, value) {
    const labels = new Map(this.page.view.labels);
    if (value === null) labels.delete(key);
    else labels.set(key, value);
    return labels;
  }

  #filter(key, value) {
    const labels = this.#labelsWith(key, value);
    if (key !== STATE || value === null) this.page.change({ labels });
    else this.page.change({ labels, ...this.#kind(value === "awaiting") });
  }

  #kind(awaiting) {
    const { data, view } = this.page;
    const type = awaiting && !this.#awaitedIn(view.type) ? (data.wallTime ?? view.type) : view.type;
    return { awaiting, type };
  }

  #showAwaiting(awaiting) {
    if (awaiting === this.page.view.awaiting || !this.page.data.awaits.includes(1)) return;
    this.page.change({ labels: this.#labelsWith(STATE, null), ...this.#kind(awaiting) });
  }

  #showType(type) {
    const { data, view } = this.page;
    const awaiting = view.awaiting ? this.#awaitedIn(type) : data.isOnlyAwaited(type);
    if (awaiting === view.awaiting) this.page.change({ type });
    else this.page.change({ type, awaiting, labels: this.#labelsWith(STATE, null) });
  }

  #clear() {
    byId("search").value = "";
    const none = { row: null, range: null, merged: null, zoom: [], search: "" };
    this.page.change({ labels: new Map(), ...none });
  }

  /** Draws what depends on the selection. */
  drawFilters() {
    const { data, view } = this.page;
    byId("type").value = data.types.indexOf(view.type);
    for (const [menu, key] of this.menus) {
      const chosen = view.labels.get(key);
      const options = this.#choices(key).map(([value, sum]) =>
        option(value, sum && value !== chosen ? `${value} · ${sum}` : value),
      );
      menu.replaceChildren(option("", "all"), ...options);
      menu.selectedIndex = 1 + options.findIndex(({ value }) => value === chosen);
    }
    this.#drawLabel();
    this.#drawTotals();
  }

  #choices(key) {
    const { data, view, selection } = this.page;
    const wanted = ([value], rank) => rank < CHOICES_SHOWN || value === view.labels.get(key);
    const text = (sum) => (data.compared ? "" : amount(sum, view.type.unit));
    return selection
      .choices(key)
      .filter(wanted)
      .map(([value, sum]) => [value, text(sum)]);
  }

  #drawLabel() {
    const keys = byId("label-key");
    byId("label-value").hidden = !keys.selectedIndex;
    const choices = keys.selectedIndex ? this.#choices(keys.value) : [];
    byId("label-values").replaceChildren(...choices.map(([value, sum]) => option(value, sum)));
  }

  #drawTotals() {
    const { data, view, selection } = this.page;
    const { unit } = view.type;
    const apart = this.#awaitedIn(view.type);
    const total = byId("total");
    byId("kinds").hidden = !apart;
    total.hidden = apart && !data.compared;
    for (const [kind, name] of ["Threads", "Awaiting"].entries()) {
      const choice = byId(`${name.toLowerCase()}-kind`);
      choice.textContent = data.compared ? name : `${name} ${amount(selection.totals[kind], unit)}`;
      choice.ariaPressed = kind === Number(view.awaiting);
      choice.dataset.value = Math.round(selection.totals[kind]);
    }
    const base = selection.baseTotals[Number(view.awaiting)];
    total.dataset.value = Math.round(selection.total);
    total.textContent = amount(selection.total, unit);
    if (data.compared) {
      total.prepend(`${amount(base, unit)} → `);
      total.append(`, ${growth(base, selection.total, unit)}`);
    }
  }

  /** Draws what depends on the tree. */
  drawNotes() {
    const { data, view, selection, root } = this.page;
    byId("invert").ariaPressed = view.inverted;
    byId("fold").ariaPressed = view.folded;
    const notes = [];
    if (view.awaiting && root.value && !data.compared) {
      const sum = amount(root.value, view.type.unit);
      const elapsed = describeWaiting(this.page, root);
      notes.push(`Tasks wait side by side, and ${sum} is their sum.`);
      if (elapsed) notes.push(`The clock moved ${elapsed}.`);
    }
    if (selection.untimed) {
      const left = amount(selection.untimed, view.type.unit);
      notes.push(`The range leaves out ${left} whose samples have no timestamp.`);
    }
    byId("notes").textContent = notes.join(" ");
    this.#drawChips();
  }

  #drawChips() {
    const { data, view } = this.page;
    const chips = [];
    const add = (text, action) => {
      const attributes = { class: "chip", "aria-label": `Remove ${text}`, title: text };
      const remove = () => {
        action();
        byId("flame").focus();
      };
      chips.push(button(attributes, `× ${text}`, remove));
    };
    const without = (name) => () => this.page.change({ [name]: null });
    const inMenus = new Set(this.menus.values());
    for (const [key, value] of view.labels) {
      if (!inMenus.has(key)) add(`${key}: ${value}`, () => this.#filter(key, null));
    }
    for (const [menu, key] of this.menus) menu.classList.toggle("set", view.labels.has(key));
    if (view.request) add(`request: ${duration(view.request.duration)}`, without("request"));
    if (view.row) add(`${view.row.ofTasks ? "task" : "thread"}: ${view.row.name}`, without("row"));
    if (view.range) add(`range: ${duration(view.range[1] - view.range[0])}`, without("range"));
    if (view.merged !== null)
      add(`function: ${data.functions[view.merged].name}`, without("merged"));
    if (view.labels.size || chips.length) chips.push(button({}, "Clear", () => this.#clear()));
    byId("chips").replaceChildren(...chips);
  }

  drawMatches() {
    const { view, selection, found, root } = this.page;
    const matching = found ? root.stacks.filter((stack) => found.stacks[stack]) : [];
    const sum = matching.reduce((sum, stack) => sum + selection.values[stack], 0);
    const text = `${amount(sum, view.type.unit)} (${share(sum, selection.total)})`;
    byId("matches").textContent = found ? (matching.length ? `${text} match` : "No match") : "";
  }
}
