// The view of requests: the table of endpoints, and the slowest requests of the one that is chosen.

import { drawBreakdown, partName } from "./breakdown.js";
import { ENDPOINT } from "./data.js";
import { byId, element, onKeys } from "./dom.js";
import { count, duration, share } from "./format.js";
import { drawHistogram } from "./histogram.js";
import { passingSets, Selection } from "./selection.js";

export class Requests {
  #listed = null; // the endpoint whose requests are in the list

  constructor(page) {
    this.page = page;
    const { endpoints, endpointNotes } = page.data;
    byId("endpoints").tBodies[0].append(...endpoints.map((each) => this.#endpointRow(each)));
    byId("doubts").textContent = endpointNotes.join(" ");
    for (const id of ["endpoints", "slowest"]) makeWalkable(byId(id).tBodies[0]);
    onKeys(byId("requests"), { Escape: () => this.#stepBack() });
    addEventListener("hashchange", () => {
      if (!this.#isAddressed()) page.change(this.addressed());
    });
  }

  get #endpoint() {
    return this.#named(this.page.view.labels.get(ENDPOINT));
  }

  #named(name) {
    return this.page.data.endpoints.find((each) => each.name === name);
  }

  /** The endpoint and the request that the address names, as far as this profile has them. */
  #readAddress() {
    const wanted = new URLSearchParams(location.hash.slice(1));
    const endpoint = this.#named(wanted.get("endpoint"));
    const request = endpoint?.requests.find(({ id }) => id === wanted.get("request")) ?? null;
    return [endpoint, request];
  }

  #isAddressed() {
    const [endpoint, request] = this.#readAddress();
    return endpoint === this.#endpoint && request === this.page.view.request;
  }

  /** The changes to the view that show what the address names. */
  addressed() {
    return this.#changesFor(...this.#readAddress());
  }

  #writeAddress() {
    // To rewrite an address that means the same would add an entry that Back cannot get past.
    if (this.#isAddressed()) return;
    const { request } = this.page.view;
    const fields = new URLSearchParams();
    if (this.#endpoint) fields.set("endpoint", this.#endpoint.name);
    if (request) fields.set("request", request.id);
    location.hash = `${fields}`;
  }

  #choose(endpoint, request = null) {
    this.page.change(this.#changesFor(endpoint, request));
  }

  #changesFor(endpoint, request) {
    const labels = new Map(request ? [] : this.page.view.labels);
    if (endpoint) labels.set(ENDPOINT, endpoint.name);
    else labels.delete(ENDPOINT);
    return { labels, request, zoom: [], ...(request && this.#wholeOf(request)) };
  }

  /** A view that hides nothing of a request, and opens on threads or tasks, as it took its time. */
  #wholeOf(request) {
    const { data, view } = this.page;
    const type = data.wallTime ?? view.type;
    const whole = { type, row: null, range: null, merged: null, awaiting: false };
    const trial = { ...whole, labels: new Map(), request };
    const [threads, tasks] = new Selection(data, trial, passingSets(data, trial)).totals;
    // A framework's frames would push the handler's out of sight.
    if (!view.request) whole.folded = true;
    return { ...whole, awaiting: tasks > threads && threads < request.duration / 2 };
  }

  #stepBack() {
    if (this.page.view.request) return this.#choose(this.#endpoint);
    byId("endpoints").querySelector("[aria-pressed=true]")?.focus();
    this.#choose(undefined);
  }

  #endpointRow(endpoint) {
    const { name, p50, p99, cpu } = endpoint;
    const [wait, place] = endpoint.wait;
    const figures = [count(endpoint.count), duration(p50), duration(p99)];
    return choiceRow(
      name,
      () => this.#choose(endpoint === this.#endpoint ? undefined : endpoint),
      ...figures.map((text) => element("td", {}, text)),
      element("td", { class: "extra" }, cpu === null ? "–" : duration(cpu)),
      element("td", { class: "extra" }, wait, " ", element("span", { class: "faint" }, place)),
    );
  }

  #requestRow(endpoint, request) {
    const { data, view } = this.page;
    const [part, time] = request.parts[0] ?? [];
    const largest = part === undefined ? [] : partName(data.parts[part]);
    const row = choiceRow(
      duration(request.duration),
      () => this.#choose(endpoint, request === view.request ? null : request),
      element("td", {}, request.from >= 0 ? `${(request.from / 1e9).toFixed(2)} s` : "–"),
      element("td", {}, ...largest),
    );
    if (time)
      row.lastChild.title = `${share(time, request.duration)}: ${row.lastChild.textContent}`;
    return row;
  }

  draw() {
    const { data, view } = this.page;
    const endpoint = this.#endpoint;
    this.#writeAddress();
    byId("requests").classList.toggle("chosen", Boolean(endpoint));
    byId("spread").hidden = byId("explained").hidden = !endpoint;
    markChoice(byId("endpoints").tBodies[0], data.endpoints.indexOf(endpoint));
    if (!endpoint) return;

    const list = byId("slowest").tBodies[0];
    if (endpoint !== this.#listed) {
      this.#listed = endpoint;
      list.replaceChildren(...endpoint.requests.map((each) => this.#requestRow(endpoint, each)));
      byId("none-slowest").hidden = endpoint.requests.length > 0;
    }
    markChoice(list, endpoint.requests.indexOf(view.request));
    drawHistogram(endpoint, view.request);
    drawBreakdown(data.parts, endpoint, view.request);
  }
}

/** The button is for the keyboard. Its clicks reach the row, like those anywhere else in it. */
function choiceRow(text, action, ...cells) {
  const choice = element("button", { type: "button", class: "plain function", title: text }, text);
  const row = element("tr", {}, element("td", {}, choice), ...cells);
  row.addEventListener("click", () => {
    choice.focus();
    action();
  });
  return row;
}

/** The Tab key stops only at the chosen row, or else the first. The arrow keys reach the others. */
function markChoice(body, chosen) {
  for (const [index, choice] of body.querySelectorAll("button").entries()) {
    choice.ariaPressed = index === chosen;
    choice.tabIndex = index === Math.max(chosen, 0) ? 0 : -1;
  }
  const [row, list] = [body.rows[chosen], body.closest(".list")];
  if (!row) return;
  // scrollIntoView() would move the whole page too.
  const [least, most] = [row.offsetTop + row.offsetHeight - list.clientHeight, row.offsetTop];
  list.scrollTop = Math.min(Math.max(list.scrollTop, least), most - body.offsetTop);
}

function makeWalkable(body) {
  const focus = (row) => row?.querySelector("button").focus();
  onKeys(body, {
    ArrowUp: ({ target }) => focus(target.closest("tr").previousSibling),
    ArrowDown: ({ target }) => focus(target.closest("tr").nextSibling),
    Home: () => focus(body.firstChild),
    End: () => focus(body.lastChild),
  });
}
