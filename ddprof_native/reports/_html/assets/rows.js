// The timeline's contents: which rows there are, which samples each has, and the stalls.

import { offsetsOf, STATE } from "./data.js";
import { placeOf } from "./details.js";
import { count, counted, duration } from "./format.js";

/**
 * In the order that a track stacks them. A `queued` task awaits a job that has no worker yet, and
 * one in `loop-wait` is ready to run.
 */
export const STATES = [
  "running",
  "native",
  "on-cpu",
  "gil-wait",
  "queued",
  "loop-wait",
  "blocked",
  "off-cpu",
  "awaiting",
  "unknown",
];

const MIN_POOL_SIZE = 4;

const shortName = (name) => (name.length > 22 ? name.slice(name.lastIndexOf(".") + 1) : name);

/** Returns a function that lists a thread's or task's samples. In `ownerOf`, 0 means no owner. */
function indexSamples({ setOf, ends, spans, wallTime }, ownerOf, owners) {
  const shown = (i) => !Number.isNaN(ends[i]) && (spans[i] > 0 || !wallTime);
  const lengths = new Int32Array(owners + 1);
  for (let i = 0; i < setOf.length; i++)
    if (ownerOf[setOf[i]] && shown(i)) lengths[ownerOf[setOf[i]]]++;
  const offsets = offsetsOf(lengths);
  const [samples, next] = [new Int32Array(offsets.at(-1)), offsets.slice()];
  for (let i = 0; i < setOf.length; i++) {
    if (ownerOf[setOf[i]] && shown(i)) samples[next[ownerOf[setOf[i]]]++] = i;
  }
  return (owner) => samples.subarray(offsets[owner], offsets[owner + 1]);
}

function statesOf(data) {
  const known = (name) => STATES.indexOf(STATES.includes(name) ? name : "unknown");
  const cpu = data.cpuTime;
  if (!data.labels.has(STATE) && cpu && data.wallTime) {
    // Other profilers give no state, but they do say how much of the time was spent on a CPU.
    const [on, off] = [known("on-cpu"), known("off-cpu")];
    return Uint8Array.from(data.spans, (span, i) => (cpu.values[i] * 2 >= span ? on : off));
  }
  const byValue = data.labels.get(STATE)?.values.map(known) ?? [];
  const bySet = data.labelColumn(STATE).map((value) => byValue[value] ?? known("unknown"));
  for (const [set, isReady] of data.setsWith("loop wait", "true").entries()) {
    if (isReady) bySet[set] = known("loop-wait");
  }
  const { offsets, places } = data.stacks;
  const queued = offsets.subarray(1).map((stop) => {
    return data.functions[data.functionAt[places[stop - 1]]].name === "<executor queue>";
  });
  const [states, inQueue] = [new Uint8Array(data.length), known("queued")];
  for (let i = 0; i < states.length; i++) {
    states[i] = queued[data.stackOf[i]] ? inQueue : bySet[data.setOf[i]];
  }
  return states;
}

/** Whether some awaiting time is an estimate, or lost its task at a cap. It is in no row. */
function hasNamelessTasks({ awaits, taskOf }) {
  return awaits.some((isAwaiting, set) => isAwaiting && !taskOf[set]);
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/**
 * A row is { name, members, ofTasks }, and has `children` if it can be opened. The row of a
 * request's latency has no members, but the `request`.
 */
export class Rows {
  #allRows;

  constructor(data) {
    this.data = data;
    const threadOf = data.threadOf.map((thread, set) => (data.awaits[set] ? 0 : thread));
    this.threadSamples = indexSamples(data, threadOf, data.threadNames.length);
    this.taskSamples = indexSamples(data, data.taskOf, data.taskNames.length);
    this.jobSamples = indexSamples(data, data.originOf, data.taskNames.length);
    this.stateOf = statesOf(data);
    this.stalls = this.#findStalls();
    const numbers = (names) => names.map((_, i) => i + 1);
    const threads = this.#threadRows(numbers(data.threadNames));
    const tasks = this.#taskRows(numbers(data.taskNames), hasNamelessTasks(data));
    this.#allRows = [threads, tasks.map((row) => [row])].flatMap((of) => this.#busiestFirst(of));
    this.showRequest(null);
  }

  /** Keeps to the threads and tasks that worked for a request. Null brings back all rows. */
  showRequest(request) {
    this.topRows = request ? this.#rowsOf(request) : this.#allRows;
    this.#listShown();
  }

  /** A waiting task's thread is among them, as it shows what the loop did meanwhile. */
  #rowsOf(request) {
    const { requestOf, threadOf, taskOf, originOf, taskNames } = this.data;
    const sets = [...requestOf.keys()].filter((set) => requestOf[set] === request.number);
    const owners = (...columns) =>
      [...new Set(columns.flatMap((ownerOf) => sets.map((set) => ownerOf[set])))].filter(Boolean);
    const tasks = this.#taskRows(owners(taskOf, originOf), false).map((row) =>
      row.members.length > 1
        ? row
        : { ...row, children: null, note: taskNames[row.members[0] - 1] },
    );
    const latency = { name: "latency", note: duration(request.duration), members: [], request };
    return [latency, ...this.#threadRows(owners(threadOf)).flat(), ...tasks];
  }

  /** A list of rows for each pool. A pool is the threads whose names differ only in numbers. */
  #threadRows(numbers) {
    const rows = numbers
      .map((thread) => this.threadRow(thread))
      .filter(({ members }) => this.threadSamples(members[0]).length);
    const collator = new Intl.Collator("en", { numeric: true });
    rows.sort((a, b) => collator.compare(a.name, b.name));
    const pattern = (name) => name.replace(/ \(pid .*\)$/, "").replace(/\d+/g, "*");
    const pools = grouped(rows, ({ name }) => pattern(name));
    return [...pools].map(([name, threads]) => {
      if (threads.length < MIN_POOL_SIZE) return threads;
      const members = threads.map((row) => row.members[0]);
      const note = counted(members.length, "thread");
      return [{ name, members, ofTasks: false, children: threads, note }];
    });
  }

  /** `more` says that there are tasks besides these, which have no names. */
  #taskRows(tasks, more) {
    const { coroutineOf, functions } = this.data;
    const seen = tasks.filter(
      (task) => this.taskSamples(task).length || this.jobSamples(task).length,
    );
    return [...grouped(seen, (task) => coroutineOf[task - 1])].map(([code, members]) => ({
      name: code
        ? shortName(functions[code - 1].name)
        : members.length < seen.length || more
          ? "other tasks"
          : "all tasks",
      place: code ? `${functions[code - 1].name}\n${placeOf(functions[code - 1])}` : "",
      note: more ? `${count(members.length)}+ tasks` : counted(members.length, "task"),
      members,
      ofTasks: true,
      children: [], // made when it is first opened
    }));
  }

  threadRow(thread) {
    return { name: this.data.threadNames[thread - 1], members: [thread], ofTasks: false };
  }

  taskRow(task) {
    return { name: this.data.taskNames[task - 1], members: [task], ofTasks: true };
  }

  /** Sorts by busy time, with the main thread first. The rows of each list stay together. */
  #busiestFirst(lists) {
    const idle = STATES.indexOf("queued");
    const ranked = lists.map((rows) => {
      let busy = rows[0].name.startsWith("MainThread") ? Number.MAX_VALUE : 0;
      for (const samples of rows.flatMap((row) => this.samplesOf(row).concat(this.jobsOf(row)))) {
        for (const i of samples) if (this.stateOf[i] < idle) busy += this.data.spans[i];
      }
      return { rows, busy };
    });
    return ranked.sort((a, b) => b.busy - a.busy).flatMap(({ rows }) => rows);
  }

  /** The samples of each of a row's members. */
  samplesOf(row) {
    return row.members.map(row.ofTasks ? this.taskSamples : this.threadSamples);
  }

  jobsOf(row) {
    return row.ofTasks ? row.members.map(this.jobSamples) : [];
  }

  toggle(row) {
    if (!row.children) return;
    if (!row.children.length) {
      const start = (samples) => this.data.extent(samples)[0];
      const startOf = (task) =>
        Math.min(start(this.taskSamples(task)), start(this.jobSamples(task)));
      const starts = row.members.map((task) => [startOf(task), task]).sort((a, b) => a[0] - b[0]);
      row.children = starts.map(([, task]) => this.taskRow(task));
    }
    row.open = !row.open;
    for (const child of row.children) child.parent = row;
    this.#listShown();
  }

  #listShown() {
    this.shown = this.topRows.flatMap((top) => (top.open ? [top].concat(top.children) : top));
  }

  /** Where a thread or a task is shown: in its own row if that is open, else in its group's. */
  indexOf(member, ofTasks) {
    return this.shown.findIndex(
      (row) => row.ofTasks === ofTasks && !row.open && row.members.includes(member),
    );
  }

  /**
   * Longest first. Stall numbers repeat between processes, so they are grouped by thread. One that
   * lost all its timestamps has no `from` and `to`, and one that lost any is not `whole`.
   */
  #findStalls() {
    const { setOf, stackOf, spans, ends, threadOf, taskOf, awaits } = this.data;
    if (!this.data.labels.has("loop stall")) return [];
    const numberOf = this.data.labelColumn("loop stall");
    const stalled = [];
    for (const [i, set] of setOf.entries()) {
      if (numberOf[set] >= 0 && !awaits[set] && spans[i] > 0) stalled.push(i);
    }
    const groups = grouped(stalled, (i) => `${threadOf[setOf[i]]} ${numberOf[setOf[i]]}`);
    const stalls = [...groups.values()].map((samples) => {
      const worst = samples.reduce((a, b) => (spans[b] > spans[a] ? b : a));
      const [set, [from, to]] = [setOf[worst], this.data.extent(samples)];
      return {
        ...(from < to && { from, to }),
        length: samples.reduce((sum, i) => sum + spans[i], 0),
        whole: samples.every((i) => !Number.isNaN(ends[i])),
        number: this.data.label(set, "loop stall"),
        thread: threadOf[set],
        task: taskOf[set],
        stack: stackOf[worst],
      };
    });
    return stalls.sort((a, b) => b.length - a.length);
  }
}
