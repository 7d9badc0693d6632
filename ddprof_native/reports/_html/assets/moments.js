// Describes one moment in a row of the timeline, and a loop stall.

import { element, facts } from "./dom.js";
import { count, duration } from "./format.js";
import { STATES } from "./rows.js";

const FRAMES_SHOWN = 5;

/** From each list, the sample that most overlaps `time` ± `slack`. The largest overlap is first. */
export function samplesAt({ ends, spans }, lists, time, slack) {
  const overlap = (i) =>
    Math.min(ends[i], time + slack) - Math.max(ends[i] - spans[i], time - slack);
  const found = [];
  for (const samples of lists) {
    let best = -1;
    for (const i of samples) if (overlap(i) >= (best < 0 ? 0 : overlap(best))) best = i;
    if (best >= 0) found.push(best);
  }
  return found.sort((a, b) => overlap(b) - overlap(a));
}

/** `samples` has one for each thread or task in the row at that moment. Describes the first. */
export function describeMoment({ data, stateOf }, samples) {
  const [first] = samples;
  const set = data.setOf[first];
  const among = STATES.map((state, id) => [state, samples.filter((i) => stateOf[i] === id).length])
    .filter(([, number]) => number)
    .map(([state, number]) => `${count(number)} ${state}`);
  const innermost = data.functionsOf(data.stackOf[first]).slice(-FRAMES_SHOWN).reverse();
  const span = data.spans[first] ? ` for ${duration(data.spans[first])}` : "";
  return [
    element("strong", {}, STATES[stateOf[first]] + span),
    facts([
      ["Thread", data.threadNames[data.threadOf[set] - 1]],
      ["Task", data.taskNames[data.taskOf[set] - 1]],
      ["Job of", data.taskNames[data.originOf[set] - 1]],
      ["Endpoint", data.label(set, data.endpointKey)],
      ["Lock", data.label(set, "lock name")],
      ["Deadlock", data.label(set, "deadlock")],
      ["Loop stall", data.label(set, "loop stall")],
      ["In this row", samples.length > 1 && among.join(", ")],
      ...innermost.map(({ name }, depth) => [depth ? "" : "In", name]),
    ]),
  ];
}

/** What held a request up at one moment. */
export function describeLatency({ kinds }, { id, from, to, stretches }, time) {
  const since = time - from;
  const now = stretches.filter(([start, length]) => start <= since && since < start + length);
  const states = [...new Set(now.map(([, , kind]) => kinds[kind]))].join("; ");
  const otherwise =
    time < from ? "before the request" : time > to ? "after the response" : kinds.unknown;
  return [
    element("strong", {}, states || otherwise),
    facts([
      ["Request", id],
      ["Since its start", since >= 0 && duration(since)],
    ]),
  ];
}

/** Names the application's innermost function, as that is the one to fix. */
export function describeStall(data, { from, length, stack, task }) {
  const frames = data.functionsOf(stack);
  const { name } = frames.findLast(({ library, marker }) => !library && !marker) ?? frames.at(-1);
  const who = task ? ` (${data.taskNames[task - 1]})` : "";
  const when = from === undefined ? "" : `, at ${duration(from)}`;
  return `${duration(length)} in ${name}${who}${when}`;
}
