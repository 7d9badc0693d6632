// The tables of deadlocks, lock contention and exceptions. A row shows its samples in the graph.

import { byId, element, onKeys } from "./dom.js";

export class Findings {
  #rows = []; // each entry that can be chosen, with its button
  #chosen = null;
  #before = null; // the type that was shown, to go back to

  constructor(page) {
    this.page = page;
    for (const finding of page.data.findings) {
      byId(finding.id === "deadlocks" ? "stuck" : "findings").append(this.#list(finding));
    }
    for (const section of [byId("stuck"), byId("findings")]) {
      if (section.children.length) onKeys(section, { Escape: () => this.#choose(null) });
      else section.remove();
    }
  }

  #list({ id, title, entries, notes }) {
    const body = element("tbody", {}, ...entries.map((entry) => this.#row(entry)));
    const choices = [...body.querySelectorAll("button")];
    for (const choice of choices.slice(1)) choice.tabIndex = -1;
    const step = (by) => (event) => choices[choices.indexOf(event.target) + by]?.focus();
    onKeys(body, { ArrowUp: step(-1), ArrowDown: step(1) });
    return element(
      "div",
      { id, class: "list" },
      element("h2", {}, title),
      element("table", { "aria-label": title }, body),
      element("p", { class: "faint" }, notes.join(" ")),
    );
  }

  #row(entry) {
    const { amount, share, text, detail } = entry;
    const canChoose = Boolean(this.#typeOf(entry));
    const name = canChoose ? element("button", { type: "button", class: "plain" }, text) : text;
    const row = element(
      "tr",
      { class: entry.isPart ? "part" : "whole" },
      element("td", {}, amount),
      element("td", { class: "faint" }, share),
      element("td", {}, name, " ", element("span", { class: "faint" }, detail)),
    );
    if (!canChoose) return row;
    this.#rows.push([entry, name]);
    row.addEventListener("click", () => {
      name.focus();
      this.#choose(entry === this.#chosen ? null : entry);
    });
    return row;
  }

  #typeOf(entry) {
    return this.page.data.types.find(({ name }) => name === entry.type);
  }

  /** Other filters go, as the table's figures are those of the whole profile. */
  #choose(entry) {
    if (!entry && !this.#chosen) return;
    const { type, awaiting } = this.page.view;
    if (!this.#chosen) this.#before = { type, awaiting };
    this.#chosen = entry;
    const shown = entry ? { type: this.#typeOf(entry), awaiting: entry.awaiting } : this.#before;
    const whole = { request: null, row: null, range: null, merged: null, zoom: [] };
    this.page.change({ ...whole, ...shown, labels: new Map(entry?.labels) });
  }

  draw() {
    const { view } = this.page;
    const isShown = (entry) =>
      this.#typeOf(entry) === view.type && entry.labels.every(([k, v]) => view.labels.get(k) === v);
    if (this.#chosen && !isShown(this.#chosen)) this.#chosen = null;
    for (const [entry, choice] of this.#rows) choice.ariaPressed = entry === this.#chosen;
  }
}
