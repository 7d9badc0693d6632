// What is said of one frame, in its tooltip and in the side panel.

import { element, facts } from "./dom.js";
import { amount, counted, duration, growth, share } from "./format.js";

const LINES_SHOWN = 4;

export const nameOf = (data, node) => (node.parent ? data.functions[node.id].name : "all");

export const placeOf = ({ file, line }) => (line ? `${file}:${line}` : file);

/** The file without the folders that every one of its library shares. */
function shortPlaceOf(code) {
  const place = placeOf(code);
  const start = code.library ? place.lastIndexOf(`/${code.library}`) : -1;
  return place.slice(start + 1);
}

/** Such as `20 tasks, 1.00 s on the clock`. It reads every sample, so it is too slow for hovering. */
export function describeWaiting(selection, node) {
  const { tasks, clock } = selection.waiting(node.stacks);
  const who = tasks ? counted(tasks, "task") : "tasks";
  return clock === null ? who : `${who}, during ${duration(clock)} on the clock`;
}

export function describeFrame({ data, view, selection }, node, inFull) {
  const { unit } = view.type;
  const part = (value) => `${amount(value, unit)} (${share(value, selection.total)})`;
  const rows = [];
  if (data.compared) {
    rows.push(["Base", amount(node.base, unit)], ["New", amount(node.value, unit)]);
    rows.push(["Change", growth(node.base, node.value, unit)]);
  } else {
    rows.push(["Total", part(node.value)]);
    if (view.awaiting && inFull) rows.push(["Sum of", describeWaiting(selection, node)]);
    if (node.parent) {
      const lines = node.lines(data.lineAt).slice(0, LINES_SHOWN);
      const shares = lines.map(([line, value]) => `${line} (${share(value, node.value)})`);
      rows.push(["Self", view.inverted ? "" : part(node.self)], ["Lines", shares.join(", ")]);
    }
  }
  const code = data.functions[node.id];
  return [
    element("strong", {}, nameOf(data, node)),
    element("p", { class: "faint" }, code ? shortPlaceOf(code) : view.type.name),
    facts(rows),
  ];
}
