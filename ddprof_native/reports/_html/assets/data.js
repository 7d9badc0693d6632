// Unpacks what data.py embedded in the page, and looks up labels.

import { byId } from "./dom.js";

export const STATE = "thread state";
export const ENDPOINT = "trace endpoint";

export async function loadData() {
  const index = JSON.parse(byId("index").textContent);
  const bytes = await inflate(byId("columns").textContent);
  byId("columns").remove();
  let offset = index.textBytes;
  const text = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  const columns = {};
  for (const layout of index.columns) {
    columns[layout.name] = readColumn(bytes.subarray(offset), layout);
    offset += layout.length * layout.width;
  }
  return new Data(index, text, columns);
}

async function inflate(base64) {
  const binary = atob(base64);
  const packed = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) packed[i] = binary.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** A column is stored as every value's lowest byte, then every value's second, and so on. */
function readColumn(bytes, { length, width, least }) {
  const column = width < 4 && least === 0 ? new Int32Array(length) : new Float64Array(length);
  column.fill(least);
  for (let plane = 0; plane < width; plane++) {
    const [start, weight] = [plane * length, 256 ** plane];
    for (let i = 0; i < length; i++) column[i] += bytes[start + i] * weight;
  }
  return column;
}

/** Turns the lengths of consecutive lists into where each starts, and where the last ends. */
export function offsetsOf(lengths) {
  const offsets = new Int32Array(lengths.length + 1);
  for (let i = 0; i < lengths.length; i++) offsets[i + 1] = offsets[i] + lengths[i];
  return offsets;
}

/** Nanoseconds from the first timestamp, or NaN for a sample that has none. */
function endsOf(steps) {
  const ends = new Float64Array(steps.length);
  let microseconds = 0;
  for (let i = 0; i < steps.length; i++) {
    microseconds += steps[i];
    ends[i] = microseconds ? (microseconds - 1) * 1000 : Number.NaN;
  }
  return ends;
}

/**
 * A sample is an index into `stackOf`, `setOf`, `ends`, `spans` and each type's `values`. In a
 * diff, the first `baseSamples` are the base's. A set of labels is an index into `threadOf`,
 * `taskOf`, `originOf` and `requestOf`, which count from 1, with 0 for none. A place in a stack is
 * an index into `functionAt` and `lineAt`. requests.py describes `endpoints` and `parts`.
 */
class Data {
  #labelColumns = new Map();

  constructor(index, text, { depths, places, sizes, keys, texts, steps, ...columns }) {
    Object.assign(this, columns); // those that need no conversion, under data.py's names
    this.about = index.about;
    this.compared = index.baseSamples !== null;
    this.baseSamples = index.baseSamples ?? 0;
    this.types = index.types.map((type, i) => ({ ...type, values: columns[`values${i}`] }));
    this.firstType = this.types[index.firstType];
    this.wallTime = this.types[index.wallType]; // undefined if the profile has none
    this.cpuTime = this.types[index.cpuType];
    this.functions = index.functions.map(([name, file, line, module, library, marker]) => {
      return { name, file, line, module, library, marker };
    });
    this.stacks = { offsets: offsetsOf(depths), places };
    this.stackCount = depths.length;

    this.labels = new Map(text.labels.map(([key, values], id) => [key, { id, values }]));
    this.pairs = { offsets: offsetsOf(sizes), keys, values: texts };
    this.setCount = sizes.length;
    this.threadNames = index.threads;
    this.taskNames = text.tasks;
    this.awaits = this.setsWith(STATE, "awaiting");
    this.endpoints = text.requests?.endpoints ?? [];
    this.endpointNotes = text.requests?.notes;
    this.findings = text.findings;
    this.parts = text.requests?.parts;
    this.kinds = text.requests?.kinds; // of latency, in words

    this.length = this.stackOf.length;
    this.ends = endsOf(steps);
    this.spans = this.wallTime?.values.map((v) => Math.max(v, 0)) ?? new Uint8Array(this.length);
    this.#startAtZero();
  }

  #startAtZero() {
    const [first, last] = this.extent(this.ends.keys());
    for (let i = 0; i < this.ends.length; i++) this.ends[i] -= first;
    for (const { name, requests } of this.endpoints) {
      for (const request of requests) {
        const from = last > first ? request.start - first : Number.NaN;
        Object.assign(request, { endpoint: name, from, to: from + request.duration });
      }
    }
    this.timed = last > first;
    this.duration = this.timed ? last - first : 0;
  }

  /** From the start of the first of these samples to the end of the last. It skips the untimed. */
  extent(samples) {
    const { ends, spans } = this;
    let [from, to] = [Infinity, -Infinity];
    for (const i of samples) {
      if (ends[i] - spans[i] < from) from = ends[i] - spans[i];
      if (ends[i] > to) to = ends[i];
    }
    return [from, to];
  }

  /** For each set, the index of its value among the key's values, or -1. */
  labelColumn(key) {
    if (!this.#labelColumns.has(key)) {
      const column = new Int32Array(this.setCount).fill(-1);
      const { offsets, keys, values } = this.pairs;
      const id = this.labels.get(key)?.id;
      for (let set = 0; set < this.setCount; set++) {
        for (let pair = offsets[set]; pair < offsets[set + 1]; pair++) {
          if (keys[pair] === id) column[set] = values[pair];
        }
      }
      this.#labelColumns.set(key, column);
    }
    return this.#labelColumns.get(key);
  }

  label(set, key) {
    return this.labels.get(key)?.values[this.labelColumn(key)[set]];
  }

  /** For each set, 1 if it has this label. */
  setsWith(key, value) {
    const wanted = this.labels.get(key)?.values.indexOf(value) ?? -1;
    return new Uint8Array(this.labelColumn(key).map((each) => each >= 0 && each === wanted));
  }

  /** Whether suspended tasks have all of a type, as with the waits for asyncio's locks. */
  isOnlyAwaited({ values }) {
    const { awaits, setOf } = this;
    return values.every((value, i) => !value || awaits[setOf[i]]) && values.some(Boolean);
  }

  /** The functions of a stack, root first. */
  functionsOf(stack) {
    const { offsets, places } = this.stacks;
    const own = places.subarray(offsets[stack], offsets[stack + 1]);
    return Array.from(own, (place) => this.functions[this.functionAt[place]]);
  }

  get endpointKey() {
    return [ENDPOINT, "endpoint"].find((key) => this.labels.has(key));
  }
}
