// Draws an endpoint's latencies on a logarithmic axis.

import { byId, element } from "./dom.js";
import { counted, duration } from "./format.js";

export function drawHistogram({ bars, p50, p99 }, request) {
  const [least, most] = [Math.max(bars[0][0], 0.5), bars.at(-1)[1]];
  const at = (time) => (100 * Math.log(Math.max(time, least) / least)) / Math.log(most / least);
  const tallest = Math.max(...bars.map(([, , requests]) => requests));
  const drawn = bars.map(([from, to, requests]) => {
    const title = `${counted(requests, "request")}, ${duration(from)} to ${duration(to)}`;
    const bar = element("div", { title });
    bar.style.left = `${at(from)}%`;
    bar.style.width = `${at(to) - at(from)}%`;
    // On a linear scale, the slowest 1% would be too low to see.
    bar.style.setProperty("--height", `${100 * Math.sqrt(requests / tallest)}%`);
    bar.classList.toggle("holds", request?.duration >= from && request.duration < to);
    return bar;
  });
  const marks = Object.entries({ p50, p99 }).map(([name, time]) => {
    const mark = element("span", { class: name }, name);
    mark.style.setProperty("--at", `${at(time)}%`);
    return mark;
  });
  const ends = [bars[0][0], bars.at(-1)[1]].map(duration);
  byId("histogram").replaceChildren(...drawn, ...marks);
  byId("histogram").ariaLabel = `Latencies from ${ends.join(" to ")}`;
  byId("extremes").replaceChildren(...ends.map((text) => element("span", {}, text)));
}
