// Adds up the samples that the filters and the range let through.

import { ENDPOINT, STATE } from "./data.js";

/** For each set of labels, 1 if it passes every filter but the one on the key `except`. */
export function passingSets(data, view, except) {
  const passing = new Uint8Array(data.setCount).fill(1);
  for (const [key, value] of view.labels) {
    // A request's samples in a window that closed before it was routed have no endpoint.
    if (key === except || (key === ENDPOINT && view.request)) continue;
    const having = data.setsWith(key, value);
    for (let set = 0; set < passing.length; set++) passing[set] &= having[set];
  }
  if (view.request && except !== ENDPOINT) {
    const { number } = view.request;
    for (let set = 0; set < passing.length; set++) passing[set] &= data.requestOf[set] === number;
  }
  if (view.row) {
    const members = new Set(view.row.members);
    const owners = view.row.ofTasks ? [data.taskOf, data.originOf] : [data.threadOf];
    for (let set = 0; set < passing.length; set++) {
      passing[set] &= owners.some((ownerOf) => members.has(ownerOf[set]));
    }
  }
  return passing;
}

/** A sample covers an interval of time, so a range may include only a part of it. */
function partWithin(end, span, from, to) {
  if (!span) return end >= from && end <= to ? 1 : 0;
  return Math.max(0, Math.min(end, to) - Math.max(end - span, from)) / span;
}

/** Thread time and awaiting time are never added together: the view takes one or the other. */
export class Selection {
  constructor(data, view, passing) {
    this.data = data;
    this.view = view;
    this.passing = passing;
    this.values = new Float64Array(data.stackCount);
    this.bases = new Float64Array(data.stackCount);
    this.bySet = new Float64Array(data.setCount); // within the range, whatever the filters
    this.totals = [0, 0]; // of threads, and of awaiting tasks
    this.baseTotals = [0, 0];
    this.untimed = 0; // left out of the range because it has no timestamp
    this.#add();
  }

  #add() {
    const { stackOf, setOf, ends, spans, awaits, baseSamples } = this.data;
    const { type, range } = this.view;
    const shown = Number(this.view.awaiting);
    for (let i = 0; i < setOf.length; i++) {
      let value = type.values[i];
      if (!value) continue;
      const set = setOf[i];
      if (range) {
        if (Number.isNaN(ends[i])) {
          if (this.passing[set] && awaits[set] === shown) this.untimed += value;
          continue;
        }
        value *= partWithin(ends[i], spans[i], range[0], range[1]);
      }
      this.bySet[set] += value;
      if (!this.passing[set]) continue;
      (i < baseSamples ? this.baseTotals : this.totals)[awaits[set]] += value;
      if (awaits[set] === shown) (i < baseSamples ? this.bases : this.values)[stackOf[i]] += value;
    }
  }

  get total() {
    return this.totals[Number(this.view.awaiting)];
  }

  /** What choosing each value of a key would show, as [value, sum], largest first. */
  choices(key) {
    const { data, view } = this;
    const passing = view.labels.has(key) ? passingSets(data, view, key) : this.passing;
    const { values } = data.labels.get(key);
    const [column, sums] = [data.labelColumn(key), new Float64Array(values.length)];
    for (let set = 0; set < column.length; set++) {
      const shown = key === STATE || data.awaits[set] === Number(view.awaiting);
      if (shown && passing[set] && column[set] >= 0) sums[column[set]] += this.bySet[set];
    }
    return values.map((value, id) => [value, sums[id]]).sort((a, b) => b[1] - a[1]);
  }

  /** For how long at least one task awaited in these stacks. Null unless each sample has a time. */
  clockTime(stacks) {
    const { stackOf, setOf, ends, spans, awaits, timed } = this.data;
    if (!timed) return null;
    const [from, to] = this.view.range ?? [-Infinity, Infinity];
    const wanted = new Uint8Array(this.values.length);
    for (const stack of stacks) wanted[stack] = 1;
    const [starts, stops] = [new Float64Array(setOf.length), new Float64Array(setOf.length)];
    let found = 0;
    for (let i = 0; i < setOf.length; i++) {
      if (!(wanted[stackOf[i]] && awaits[setOf[i]] && this.passing[setOf[i]])) continue;
      if (Number.isNaN(ends[i]) && !this.view.range) return null;
      starts[found] = Math.max(ends[i] - spans[i], from);
      stops[found] = Math.min(ends[i], to);
      if (stops[found] > starts[found]) found++;
    }
    return covered(starts.subarray(0, found), stops.subarray(0, found));
  }
}

/** The length of the union of intervals. Sorting starts and stops separately does not change it. */
function covered(starts, stops) {
  starts.sort();
  stops.sort();
  let [length, reached] = [0, -Infinity];
  for (let i = 0; i < starts.length; i++) {
    length += stops[i] - Math.max(starts[i], reached);
    reached = stops[i];
  }
  return length;
}
