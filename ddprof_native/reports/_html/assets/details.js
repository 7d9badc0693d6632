// Describes one frame, for its tooltip and for the side panel.

import { element, facts } from "./dom.js";
import { amount, duration, growth, share } from "./format.js";

const LINES_SHOWN = 4;
const HINT = "Click a frame to zoom, or a function to merge its calls.";

export function nameOf(data, node) {
  if (!node.parent) return "all";
  const { name, module } = data.functions[node.id];
  return name === "<module>" && module ? `${name} ${module}` : name;
}

export const placeOf = ({ file, line }) => (line ? `${file}:${line}` : file);

/** The file and line, without the folders above the library's package. */
function shortPlaceOf(code) {
  const place = placeOf(code);
  const start = code.library ? place.lastIndexOf(`/${code.library}`) : -1;
  return place.slice(start + 1);
}

/** The elapsed time behind a sum over tasks, if known. Too slow for a tooltip: it reads all samples. */
export function describeWaiting({ data, view, selection }, node) {
  if (node.clock === undefined) node.clock = selection.clockTime(node.stacks);
  if (!node.clock) return "";
  const tasks = (node.value / node.clock).toFixed(1);
  return (
    duration(node.clock) + (view.type === data.wallTime ? `, with ${tasks} tasks on average` : "")
  );
}

export function describeFrame(page, node, inFull) {
  const { data, view, selection } = page;
  const { unit } = view.type;
  const part = (value) => `${amount(value, unit)} (${share(value, selection.total)})`;
  const rows = [];
  if (data.compared) {
    rows.push(["Base", amount(node.base, unit)], ["New", amount(node.value, unit)]);
    rows.push(["Change", growth(node.base, node.value, unit)]);
  } else {
    rows.push(["Total", part(node.value)]);
    if (view.awaiting && inFull) rows.push(["Elapsed", describeWaiting(page, node)]);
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
    code ? "" : element("p", { class: "hint faint" }, HINT),
  ];
}
