// The progress bar, the rate charts, and the columns of past runs.

import { blank, svg } from "./dom.js";
import { clock, rate } from "./format.js";

/** `parts` are [class, amount]. */
export function bar(parts) {
  const total = parts.reduce((sum, [, amount]) => sum + amount, 0) || 1;
  let x = 0;
  const boxes = parts.map(([name, amount]) => {
    const width = (100 * amount) / total;
    x += width;
    return svg(`rect.${name}`, { x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg.bar", { "aria-hidden": true }, boxes);
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.9999);
}

/** `names` are the keys of `points` to draw, each a rate. */
export function chart(points, names, width) {
  if (points.length < 2) return blank("The chart fills while the server runs.");
  const [height, left, top, bottom] = [140, 38, 8, 20];
  const highest = roundUp(Math.max(...points.flatMap((p) => names.map((name) => p[name]))) || 1);
  const [first, last] = [points[0].at, points.at(-1).at];
  const x = (at) => left + ((at - first) / (last - first)) * (width - left);
  const y = (value) => top + (1 - value / highest) * (height - top - bottom);
  const grid = [0, highest / 2, highest].map((value) => [
    svg("line.grid", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, rate(value)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, index) => {
    const at = first + ((last - first) * index) / 2;
    return svg("text", { x: x(at), y: height - 3, "text-anchor": anchor }, clock(at * 1000));
  });
  const lines = names.map((name) => {
    const path = points.map((p) => `${x(p.at).toFixed(1)},${y(p[name]).toFixed(1)}`).join(" ");
    return svg(
      `g.${name}`,
      svg("polygon", { points: `${left},${y(0)} ${path} ${width},${y(0)}` }),
      svg("polyline", { points: path }),
    );
  });
  const label = `${names.join(" and ")} a second`;
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    grid, times, lines);
}

/** `values` are {amount, tone, title}, oldest first. `written` makes text of an amount. */
export function columns(values, written, width, ends) {
  const [height, left, top, bottom] = [110, 46, 8, 20];
  const highest = roundUp(Math.max(...values.map((value) => value.amount), 1));
  const step = (width - left) / Math.max(values.length, 8);
  const y = (amount) => top + (1 - amount / highest) * (height - top - bottom);
  const grid = [0, highest].map((amount) => [
    svg("line.grid", { x1: left, x2: width, y1: y(amount), y2: y(amount) }),
    svg("text", { x: left - 8, y: y(amount) + 4, "text-anchor": "end" }, written(amount)),
  ]);
  const boxes = values.map(({ amount, tone, title }, index) => {
    // A run with nothing still shows, or a failed one would leave only a gap.
    const tall = Math.max(y(0) - y(amount), 2);
    const x = width - (values.length - index - 0.25) * step;
    return svg(`rect.${tone}`, { x, y: y(0) - tall, width: step * 0.75, height: tall, rx: 1.5 }, svg("title", title));
  });
  const first = Math.min(width - (values.length - 0.25) * step, width - 170);
  return svg("svg.columns", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, grid, boxes,
    ends[0] !== ends[1] && svg("text", { x: first, y: height - 3 }, ends[0]),
    svg("text", { x: width, y: height - 3, "text-anchor": "end" }, ends[1]));
}
