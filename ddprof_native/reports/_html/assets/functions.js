// The table of the most expensive functions within the zoom, or in a diff those that changed most.

import { placeOf } from "./details.js";
import { button, byId, element, onKeys } from "./dom.js";
import { amount, share, signed } from "./format.js";
import { functionTotals } from "./stacks.js";

const FUNCTIONS_SHOWN = 100;

export class FunctionTable {
  #element = byId("functions");
  #order = "self";
  #sums = null;

  constructor(page) {
    this.page = page;
    onKeys(this.#element, { ArrowUp: () => this.#move(-1), ArrowDown: () => this.#move(1) });
  }

  /** Recomputes the sums. Call it when the selection or the zoom has changed. */
  count() {
    const { data, stacks, top, selection } = this.page;
    const changes = selection.values.map((value, stack) => value - selection.bases[stack]);
    this.#sums = functionTotals(data, stacks, top.stacks, changes);
  }

  draw() {
    const { data, found } = this.page;
    const { self, total } = this.#sums;
    const [first, second] = this.#order === "self" ? [self, total] : [total, self];
    const larger = (sums, a, b) => Math.abs(sums[b]) - Math.abs(sums[a]);
    const ids = [...data.functions.keys()]
      .filter((id) => (total[id] || self[id]) && (!found || found.functions[id]))
      .sort((a, b) => larger(first, a, b) || larger(second, a, b))
      .slice(0, FUNCTIONS_SHOWN);
    const headings = [this.#heading("self", "Self"), this.#heading("total", "Total")];
    const focused = this.#element.contains(document.activeElement) && document.activeElement.id;
    const table = element(
      "table",
      {},
      element("thead", {}, element("tr", {}, ...headings, element("th", {}, "Function"))),
      element("tbody", {}, ...ids.map((id, rank) => this.#row(id, rank))),
    );
    this.#element.replaceChildren(table);
    if (focused) byId(focused)?.focus();
  }

  #heading(order, text) {
    const title = this.page.data.compared ? `Δ ${text}` : text;
    const sort = button({ class: "plain", id: `by-${order}` }, title, () => {
      this.#order = order;
      this.draw();
    });
    return element("th", order === this.#order ? { "aria-sort": "descending" } : {}, sort);
  }

  #row(id, rank) {
    const { data, view, top } = this.page;
    const code = data.functions[id];
    const cells = [this.#sums.self[id], this.#sums.total[id]].map((value) => {
      const text = (data.compared ? signed : amount)(value, view.type.unit);
      const part = share(Math.abs(value), Math.max(top.value, top.base));
      const cell = element("td", { class: "metered", title: part }, text);
      cell.style.setProperty("--share", part);
      if (data.compared) cell.classList.add(value > 0 ? "grew" : "shrank");
      return cell;
    });
    // The Tab key stops only at the first row. The arrow keys reach the others.
    const attributes = { class: "plain function", id: `function-${id}`, tabindex: rank ? -1 : 0 };
    const merge = () => this.page.change({ merged: view.merged === id ? null : id });
    const where = code.library || code.file.slice(code.file.lastIndexOf("/") + 1);
    const name = button(attributes, code.name, merge);
    name.title = `${code.name}\n${placeOf(code)}`;
    name.append(" ", element("span", { class: "faint" }, where));
    return element("tr", {}, ...cells, element("td", {}, name));
  }

  #move(step) {
    const names = [...this.#element.querySelectorAll("td button")];
    names[names.indexOf(document.activeElement) + step]?.focus();
  }
}
