// Paints the timeline's canvases: a row's states, its stalls, and the links from a task to its jobs.

import { STATE_OF_KIND } from "./breakdown.js";
import { STATES } from "./rows.js";

export const ROW_HEIGHT = 22;

const LAYERS = [...STATES, "dimmed"]; // the last is for what the filters or the search leave out
const MAX_LINKS = 200;
const MAX_GAP = 10_000; // nanoseconds; timestamps are rounded to microseconds

/** `scale` is { from, to, pixels }: the visible interval, and its width. */
export const pixelAt = (scale, time) =>
  ((time - scale.from) * scale.pixels) / (scale.to - scale.from);

function prepare(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

const colourOf = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** For each layer and pixel, how many of the lists' intervals were in that layer, on average. */
function occupancy({ ends, spans }, layerOf, lists, scale) {
  const { pixels } = scale;
  const perTime = pixels / (scale.to - scale.from);
  // Holds each pixel's difference from the one before, so a long sample costs no more to add.
  const steps = LAYERS.map(() => new Float64Array(pixels + 2));
  const stepAt = (layer, x, change) => {
    const whole = Math.floor(x);
    layer[whole] += change * (1 - (x - whole));
    layer[whole + 1] += change * (x - whole);
  };
  for (const samples of lists) {
    for (const i of samples) {
      const right = (ends[i] - scale.from) * perTime;
      const left = spans[i] ? right - spans[i] * perTime : right - 1;
      if (right <= 0 || left >= pixels) continue;
      const layer = steps[layerOf(i)];
      stepAt(layer, Math.max(left, 0), 1);
      stepAt(layer, Math.min(right, pixels), -1);
    }
  }
  for (const layer of steps) for (let x = 1; x < pixels; x++) layer[x] += layer[x - 1];
  return steps;
}

/** Stacks the states in each pixel. Full height is one member, or the most there are at once. */
function paintBand(context, layers, pixels, bottom, height) {
  const stacked = new Float64Array(pixels);
  const sums = stacked.map((_, x) => layers.reduce((sum, layer) => sum + layer[x], 0));
  const most = Math.max(1, ...sums);
  for (const [index, layer] of layers.entries()) {
    context.fillStyle = colourOf(LAYERS[index]);
    for (let x = 0; x < pixels; x++) {
      if (layer[x] < 1e-6) continue;
      // The minimum height keeps even a very brief task visible.
      const size = layer[x] * Math.max(height / most, 2.5 / sums[x]);
      stacked[x] += size;
      context.fillRect(x, bottom - stacked[x], 1, size);
    }
  }
}

/** The layers of a request's latency. What holds it up at the same time shares the height. */
function latencyLayers({ from, stretches }, scale) {
  const ends = stretches.map(([start, length]) => from + start + length);
  const spans = stretches.map(([, length]) => length);
  const layerOf = (i) => STATES.indexOf(STATE_OF_KIND[stretches[i][2]]);
  const layers = occupancy({ ends, spans }, layerOf, [stretches.keys()], scale);
  const sums = layers[0].map((_, x) => layers.reduce((sum, layer) => sum + layer[x], 0));
  return layers.map((layer) => layer.map((value, x) => value / Math.max(sums[x], 1)));
}

export function paintTrack(canvas, { data, passing, found }, rows, row, scale) {
  const context = prepare(canvas, scale.pixels, ROW_HEIGHT);
  // Paint in device pixels. On a screen with a fractional scale, CSS pixels would leave seams.
  const fine = { ...scale, pixels: canvas.width };
  const isLit = (i) => passing[data.setOf[i]] && (!found || found.stacks[data.stackOf[i]]);
  const layersOf = (lists) =>
    occupancy(data, (i) => (isLit(i) ? rows.stateOf[i] : STATES.length), lists, fine);
  const band = (layers, bottom, height) => {
    context.save();
    context.setTransform(1, 0, 0, devicePixelRatio, 0, 0);
    paintBand(context, layers, fine.pixels, bottom, height);
    context.restore();
  };
  const jobs = rows.jobsOf(row).filter((samples) => samples.length);
  if (row.request) {
    band(latencyLayers(row.request, fine), 20, 18);
    const [left, width] = clipped(scale, row.request.from, row.request.to);
    context.strokeStyle = colourOf("text");
    context.strokeRect(left, 1.5, width, ROW_HEIGHT - 3);
  } else if (jobs.length) {
    band(layersOf(rows.samplesOf(row)), 14, 12);
    band(layersOf(jobs), 20, 5);
  } else {
    band(layersOf(rows.samplesOf(row)), 20, 18);
  }
  const members = new Set(row.members);
  context.fillStyle = context.strokeStyle = colourOf("stall");
  for (const stall of rows.stalls) {
    if (stall.from === undefined || !members.has(row.ofTasks ? stall.task : stall.thread)) continue;
    const [left, width] = clipped(scale, stall.from, stall.to);
    context.strokeRect(left + 0.5, 1.5, width - 1, ROW_HEIGHT - 3);
    context.fillRect(left, 1, width, 4);
  }
}

/** The left edge and width of an interval, cut to a little more than the view. */
function clipped(scale, from, to) {
  const within = (time) => Math.min(Math.max(pixelAt(scale, time), -9), scale.pixels + 9);
  return [within(from), Math.max(within(to) - within(from), 2)];
}

/** Joins the samples that touch on one thread into { thread, from, to }. */
function runsOf({ ends, spans, setOf, threadOf }, samples) {
  const [runs, latest] = [[], new Map()];
  for (const i of samples.toSorted((a, b) => ends[a] - ends[b])) {
    const [thread, from] = [threadOf[setOf[i]], ends[i] - spans[i]];
    if (!(from - latest.get(thread)?.to < MAX_GAP)) {
      latest.set(thread, { thread, from });
      runs.push(latest.get(thread));
    }
    latest.get(thread).to = ends[i];
  }
  return runs;
}

/**
 * Outlines a task and its jobs, and joins them. Task 0 clears the canvas. Given a time, it draws
 * only the runs around that time, as a later task may have had the same id and name.
 */
export function paintLinks(canvas, rows, { task, time }, scale, { scrollTop, clientHeight }) {
  const context = prepare(canvas, scale.pixels, clientHeight);
  if (!task || rows.indexOf(task, true) < 0) return; // a request's rows lack others' tasks
  const during = (runs, others) =>
    runs
      .filter((run) => others.some(({ from, to }) => run.to >= from && run.from <= to))
      .slice(0, MAX_LINKS);
  const slack = (scale.to - scale.from) / scale.pixels;
  const asked = [time === undefined ? scale : { from: time - slack, to: time + slack }];
  const allJobs = runsOf(rows.data, rows.jobSamples(task));
  const own = during(
    runsOf(rows.data, rows.taskSamples(task)),
    asked.concat(during(allJobs, asked)),
  );

  context.strokeStyle = colourOf("text");
  context.lineWidth = 1.5;
  const topOf = (member, ofTasks) => rows.indexOf(member, ofTasks) * ROW_HEIGHT - scrollTop;
  const outline = (top, { from, to }) => {
    const [left, width] = clipped(scale, from, to);
    context.strokeRect(left, top + 1, width, ROW_HEIGHT - 2);
    return left;
  };
  const taskTop = topOf(task, true);
  for (const run of own) outline(taskTop, run);
  for (const job of during(allJobs, asked.concat(own))) {
    if (rows.indexOf(job.thread, false) < 0) continue;
    const top = topOf(job.thread, false);
    const left = outline(top, job);
    context.moveTo(left, top + ROW_HEIGHT - 1);
    context.lineTo(left, taskTop + 1);
  }
  context.stroke();
}
