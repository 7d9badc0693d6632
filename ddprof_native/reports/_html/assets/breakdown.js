// Sets the parts of an endpoint's typical request beside those of its slowest, and of a chosen one.

import { byId, element } from "./dom.js";
import { counted, duration, share } from "./format.js";

const LEAST_SHARE = 0.01; // of some column; smaller parts are summed

/** The timeline's state whose colour each kind of latency has. */
export const STATE_OF_KIND = {
  cpu: "running",
  gil: "gil-wait",
  queue: "queued",
  loop: "loop-wait",
  wait: "awaiting",
  unknown: "unknown",
};

const colourOfPart = ({ kind }) => `var(--${STATE_OF_KIND[kind]})`;

export function partName(part) {
  const name = element("span", { class: "swatched" }, part.text);
  name.style.setProperty("--colour", colourOfPart(part));
  return [name, " ", element("span", { class: "faint" }, part.place)];
}

function columnsOf(endpoint, request) {
  const columns = [
    ["Typical", "Requests that took about as long as the median", endpoint.typical],
    [endpoint.slowestHeading, "Their mean", endpoint.slowest],
    ["This one", `Request ${request?.id}`, request?.parts ?? []],
  ];
  return columns
    .filter(([, , parts]) => parts.length)
    .map(([heading, title, parts]) => ({
      heading,
      title,
      times: new Map(parts.map(([part, time]) => [part, time])),
      details: new Map(parts.map(([part, , details]) => [part, new Map(details)])),
      whole: parts.reduce((sum, [, time]) => sum + time, 0),
    }));
}

function timeCell(time, whole, colour) {
  if (!time) return element("td", { class: "faint" }, "–");
  const cell = element("td", { class: "metered", title: share(time, whole) }, duration(time));
  cell.style.setProperty("--share", share(time, whole));
  cell.style.setProperty("--colour", colour);
  return cell;
}

export function drawBreakdown(parts, endpoint, request) {
  const columns = columnsOf(endpoint, request);
  // By share, as what matters to a typical request may be nothing beside the slowest.
  const weight = (id) =>
    Math.max(...columns.map(({ times, whole }) => (times.get(id) ?? 0) / whole));
  const own = (id) => (request && columns.at(-1)?.times.get(id)) || 0;
  const ids = [...new Set(columns.flatMap(({ times }) => [...times.keys()]))];
  const main = ids.filter((id) => weight(id) >= LEAST_SHARE);
  const rest = ids.filter((id) => weight(id) < LEAST_SHARE);
  main.sort((a, b) => own(b) - own(a) || weight(b) - weight(a));

  const row = (cellOf, ...name) =>
    element("tr", {}, ...columns.map(cellOf), element("td", {}, ...name));
  const detailRow = (id, detail) => {
    // A column has a detail only if it is much of that row, so a blank is not 0.
    const cell = ({ details }) => {
      const time = details.get(id)?.get(detail);
      return element("td", {}, time ? duration(time) : "");
    };
    const made = row(cell, `${parts[detail].text} ${parts[detail].place}`);
    made.className = "detail faint";
    return made;
  };
  const rows = main.flatMap((id) => {
    const cell = ({ times, whole }) => timeCell(times.get(id), whole, colourOfPart(parts[id]));
    const below = new Set(columns.flatMap(({ details }) => [...(details.get(id)?.keys() ?? [])]));
    return [row(cell, ...partName(parts[id])), ...[...below].map((each) => detailRow(id, each))];
  });
  if (rest.length) {
    const sum = (times) => rest.reduce((sum, id) => sum + (times.get(id) ?? 0), 0);
    const cell = ({ times, whole }) => timeCell(sum(times), whole, "var(--unknown)");
    rows.push(row(cell, counted(rest.length, "smaller part")));
  }
  const headings = columns.map(({ heading, title }) => element("th", { title }, heading));
  const latency = row(({ whole }) => element("td", {}, duration(whole)), "Latency");
  byId("breakdown").replaceChildren(
    element("thead", {}, element("tr", {}, ...headings, element("th", {}, "Spent on"))),
    element("tbody", {}, latency, ...rows),
  );
}
