// Holds the state of the view. After a change, it recomputes and redraws only what depends on it.

import { Controls } from "./controls.js";
import { ENDPOINT, loadData } from "./data.js";
import { byId, hideTooltip, onKeys } from "./dom.js";
import { Findings } from "./findings.js";
import { Flame } from "./flame.js";
import { FunctionTable } from "./functions.js";
import { Requests } from "./requests.js";
import { Rows } from "./rows.js";
import { passingSets, Selection } from "./selection.js";
import { foldLibraries, search } from "./stacks.js";
import { Timeline } from "./timeline.js";
import { callTree } from "./tree.js";

class Page {
  #folded = null;

  constructor(data) {
    this.data = data;
    this.view = {
      type: data.firstType,
      awaiting: data.isOnlyAwaited(data.firstType),
      labels: new Map(), // the value that each key must have
      request: null, // one of the slowest of the endpoint that `labels` has
      row: null, // the timeline's row whose threads or tasks to keep
      range: null, // [from, to], in nanoseconds
      folded: false,
      inverted: false,
      merged: null, // the function that stacks start at
      widths: data.compared ? "both" : "new",
      zoom: [], // a path of functions
      search: "",
    };
    if (!data.endpoints.length) for (const id of ["requests", "requests-keys"]) byId(id).remove();
    const rows = data.timed ? new Rows(data) : null;
    byId("timeline").hidden = !rows?.shown.length;
    this.timeline = rows?.shown.length ? new Timeline(this, rows) : null;
    this.findings = new Findings(this);
    this.controls = new Controls(this);
    this.flame = new Flame(this);
    this.table = new FunctionTable(this);
    this.requests = data.endpoints.length ? new Requests(this) : null;
    this.change({ ...this.view, ...this.requests?.addressed() });
  }

  change(changes) {
    const { data, view } = this;
    const changed = (...names) => names.some((name) => name in changes);
    const filtered = changed("labels", "row", "request");
    const { request } = view;
    const selected = filtered || changed("type", "awaiting", "range");
    const reshaped = changed("folded", "inverted", "merged");
    const rebuilt = selected || reshaped || changed("widths");
    const searched = changed("search", "folded");
    Object.assign(view, changes, reshaped && { zoom: [] });
    if (view.request?.endpoint !== view.labels.get(ENDPOINT)) view.request = null;
    if (request && !view.request && !changed("row")) view.row = null; // its rows go with it

    if (view.folded) this.#folded ??= foldLibraries(data);
    this.stacks = view.folded ? this.#folded : data.stacks;
    if (filtered) this.passing = passingSets(data, view);
    if (selected) this.selection = new Selection(data, view, this.passing);
    if (rebuilt) this.root = callTree(data, this.stacks, this.selection, view);
    if (searched) this.found = search(data, this.stacks, view.search);
    this.top = this.root.descend(view.zoom);

    hideTooltip();
    if (changed("labels", "request")) this.requests?.draw();
    if (view.request !== request) this.timeline?.showRequest();
    if (selected) this.controls.drawFilters();
    if (selected) this.findings.draw();
    if (rebuilt) this.controls.drawNotes();
    this.controls.drawMatches();
    if (filtered || searched) this.timeline?.draw();
    else this.timeline?.drawRange();
    if (rebuilt || changed("zoom")) this.table.count();
    this.table.draw();
    this.flame.draw();
    if (reshaped || changed("zoom")) this.flame.reveal();
  }

  redraw() {
    this.timeline?.draw();
    this.flame.draw();
  }
}

function setUpTheme(redraw) {
  const { dataset } = document.documentElement;
  const show = (dark) => {
    dataset.theme = dark ? "dark" : "light";
    byId("theme").textContent = dark ? "Light" : "Dark";
    redraw();
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.addEventListener("change", () => show(system.matches));
  byId("theme").addEventListener("click", () => show(dataset.theme !== "dark"));
  show(system.matches);
}

async function start() {
  let page = null;
  setUpTheme(() => page?.redraw());
  byId("help").addEventListener("click", () => byId("keys").showModal());
  onKeys(document, { t: () => byId("theme").click(), "?": () => byId("help").click() });
  try {
    const data = await loadData();
    byId("about").textContent = data.about;
    byId("loading").hidden = true;
    document.querySelector("main").hidden = false;
    page = new Page(data);
    addEventListener("resize", () => page.redraw());
  } catch (error) {
    byId("loading").hidden = false;
    byId("loading").textContent = `This report cannot be shown: ${error.message}`;
    throw error;
  }
}

start();
